//! Snapshots of a working tree's past commits, read from git's objects. The tree is never touched.

use std::path::{Path, PathBuf};

use crate::{
    Error, Export,
    trees::{Submodule, Trees},
};

/// The past of one folder of a repository.
pub struct History {
    folder: PathBuf,
    trees: Trees,
    /// The submodules that a snapshot went without, since the working tree has done away with them.
    pub lost_modules: Vec<String>,
}

impl History {
    pub fn new(folder: &Path, scratch: &Path) -> Self {
        Self { folder: folder.to_owned(), trees: Trees::new(scratch), lost_modules: Vec::new() }
    }

    /// The folder as `commit` has it.
    pub fn snapshot(&mut self, commit: &str) -> Result<Export, Error> {
        let mut export = Export::default();
        self.add(&mut export, "", commit)?;
        Ok(export)
    }

    fn add(&mut self, export: &mut Export, prefix: &str, commit: &str) -> Result<(), Error> {
        let modules = self.trees.add(export, (&self.folder.join(prefix), commit), prefix)?;
        // One that is not checked out is empty in the working tree too.
        for Submodule { path, commit } in modules {
            if self.folder.join(&path).join(".git").exists() {
                self.add(export, &format!("{path}/"), &commit)?;
            } else if !self.folder.join(&path).read_dir().is_ok_and(|mut it| it.next().is_none()) {
                self.lost_modules.push(path);
            }
        }
        Ok(())
    }
}
