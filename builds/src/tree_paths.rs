//! The folders and files of a build tree, and reading a file that a job may have replaced.

use std::{
    fs, io,
    path::{Path, PathBuf},
};

use kernelyard_model::{Check, JobSpec};

/// The paths of the files and folders in a tree, either on the node or in a sandbox.
#[derive(Clone)]
pub struct TreePaths(PathBuf);

impl TreePaths {
    pub fn at(path: PathBuf) -> Self {
        Self(path)
    }

    pub fn path(&self) -> &Path {
        &self.0
    }

    /// Returns the job and then its base, if any, each with its own tree. The two folder names have
    /// the same length, because a path's length shifts a program's stack and so affects its
    /// timings.
    pub fn sides<'a>(&self, spec: &'a JobSpec) -> Vec<(&'a JobSpec, Self)> {
        match &spec.base {
            None => vec![(spec, self.clone())],
            Some(base) => {
                vec![(spec, Self(self.0.join("head"))), (base, Self(self.0.join("base")))]
            }
        }
    }

    /// Returns whether `path`, with symlinks resolved, is a regular file or a folder inside the
    /// tree.
    pub fn holds(&self, path: &Path) -> bool {
        let real = path.canonicalize().ok().zip(self.0.canonicalize().ok());
        real.is_some_and(|(path, tree)| path.starts_with(tree) && (path.is_file() || path.is_dir()))
    }

    /// Removes pipes, other special files, and symlinks that lead outside, from the top level of
    /// the tree. The agent opens these entries by name, outside any sandbox, so a symlink planted
    /// by a job could lead it to the node's files, and a pipe would hang it.
    pub fn remove_unsafe_entries(&self) -> io::Result<()> {
        for entry in self.0.read_dir()? {
            let (path, kind) = entry.and_then(|entry| Ok((entry.path(), entry.file_type()?)))?;
            if !(kind.is_dir() || kind.is_file() || self.holds(&path)) {
                fs::remove_file(path)?;
            }
        }
        Ok(())
    }

    /// The folder of symlinks to the stub libraries that replace NVIDIA's driver.
    pub fn driver_stubs(&self) -> PathBuf {
        self.path().join("driver-stubs")
    }

    /// An empty file whose timestamp records when the build began.
    pub fn build_start(&self) -> PathBuf {
        self.path().join("build-start")
    }

    /// The script through which the build runs compilers.
    pub fn launcher(&self) -> PathBuf {
        self.path().join("launch")
    }

    pub fn source(&self) -> PathBuf {
        self.path().join("source")
    }

    pub fn build(&self) -> PathBuf {
        self.path().join("build")
    }

    /// The prefix that the project is installed into.
    pub fn install(&self) -> PathBuf {
        self.path().join("install")
    }

    /// The folder that holds the wheel of a Python project.
    pub fn wheels(&self) -> PathBuf {
        self.build().join("dist")
    }

    /// The folder that has an installation prefix for each dependency.
    pub fn dependencies(&self) -> PathBuf {
        self.path().join("dependencies")
    }

    /// The source of the dependency that is being built.
    pub fn dependency_source(&self) -> PathBuf {
        self.path().join("dependency-source")
    }

    pub fn home(&self) -> PathBuf {
        self.path().join("home")
    }

    pub fn tmp(&self) -> PathBuf {
        self.path().join("tmp")
    }

    pub fn output(&self, check: Check, position: usize) -> PathBuf {
        self.path().join(format!("{check}-{position}.out"))
    }
}

/// Returns the text of a plain file, and an empty text for anything else.
pub fn read_text(path: &Path) -> String {
    // Symlinks are not followed, because they could lead out of a sandbox.
    let bytes = (path.is_file() && !path.is_symlink()).then(|| fs::read(path).ok()).flatten();
    String::from_utf8_lossy(&bytes.unwrap_or_default()).into_owned()
}
