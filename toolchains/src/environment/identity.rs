//! Computes digests of an environment, to detect whether it has changed.

use std::{
    fs::{self, Metadata},
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

use itertools::Itertools;
use kernelyard_model::fingerprint;

use super::Environment;
use crate::names_in;

/// The paths that change when software is installed into an OS, by its package manager or by hand.
const SIGNS_OF_INSTALLING: [&str; 12] = [
    "/var/lib/dpkg/status",
    "/var/lib/rpm/Packages",
    "/var/lib/rpm/rpmdb.sqlite",
    "/usr/lib/sysimage/rpm/rpmdb.sqlite",
    "/var/lib/pacman/local",
    "/usr/local/bin",
    "/usr/local/include",
    "/usr/local/lib",
    "/usr/local/lib/cmake",
    "/usr/local/lib64",
    "/usr/local/share",
    "/opt",
];

impl Environment {
    /// Returns a digest of everything that affects compilation: the OS, the toolkits, the
    /// compilers, and the entries of `folders`. Nodes with the same software have the same digest.
    pub fn compilers_digest<'a>(&self, folders: impl IntoIterator<Item = &'a str>) -> String {
        let others = self
            .toolchains
            .iter()
            .filter(|toolchain| !toolchain.manifest.title.starts_with("cmake-"));
        let manifests = others.map(|toolchain| &toolchain.manifest).collect_vec();
        let tools = self.tools.iter().filter(|(name, _)| *name != "cmake").collect_vec();
        let paths = folders.into_iter().chain(SIGNS_OF_INSTALLING);
        let contents =
            paths.filter_map(|path| Some((path, contents(&self.on_node(Path::new(path))?))));
        fingerprint(&(manifests, tools, contents.collect_vec()))
    }

    /// Returns a digest of the whole environment, and of the files that the cell sees at `paths`.
    /// Does blocking I/O.
    pub fn digest(&self, paths: &[String]) -> String {
        let manifests = self.toolchains.iter().map(|toolchain| &toolchain.manifest).collect_vec();
        let searched = self.variables.get("PATH").into_iter().flat_map(|list| list.split(':'));
        let paths = paths.iter().map(String::as_str).chain(searched).chain(SIGNS_OF_INSTALLING);
        let file_states = paths.map(|path| (path, self.file_state(Path::new(path)))).collect_vec();
        fingerprint(&(file_states, manifests, &self.variables, &self.tools))
    }

    /// Translates a path as the cell sees it into a path on the node. Returns None for a path
    /// inside a toolchain or an image.
    pub fn on_node(&self, path: &Path) -> Option<PathBuf> {
        let path = self.sandbox.on_node(path)?;
        (!self.toolchains().any(|toolchain| path.starts_with(toolchain))).then_some(path)
    }

    /// Returns a file's resolved path, size and timestamps, or None if it does not exist. ctime is
    /// included because a copy can keep the mtime of the file that it replaces, but not the ctime.
    fn file_state(&self, path: &Path) -> Option<(String, u64, [i64; 4])> {
        let real = self.on_node(path)?.canonicalize().ok()?;
        let file = real.metadata().ok()?;
        Some((
            crate::text(real),
            file.len(),
            [file.mtime(), file.mtime_nsec(), file.ctime(), file.ctime_nsec()],
        ))
    }
}

/// Describes a file by its digest, or a folder by the names, sizes and targets of its entries.
fn contents(path: &Path) -> Vec<String> {
    let describe = |name| {
        let entry = path.join(&name);
        let size = entry.metadata().ok().filter(Metadata::is_file).map(|file| file.len());
        format!("{name:?} {size:?} {:?}", entry.read_link().ok())
    };
    match fs::read(path) {
        Ok(bytes) => vec![fingerprint(&String::from_utf8_lossy(&bytes))],
        Err(_) => names_in(path).map(describe).sorted().collect(),
    }
}

#[cfg(test)]
mod tests {
    use kernelyard_model::Trust;

    use super::*;
    use crate::{
        Sandbox,
        sandbox::{Root, SandboxKind},
    };

    #[test]
    fn installing_a_package_changes_the_environments_digest() {
        let root = tempfile::tempdir().unwrap();
        let way = SandboxKind::Bubblewrap {
            bwrap: "bwrap".into(),
            root: Root::Folder(root.path().into()),
        };
        let environment =
            Environment { sandbox: Sandbox::new(way, Trust::Trusted), ..Default::default() };
        let digests = || [environment.digest(&[]), environment.compilers_digest([])];
        fs::create_dir_all(root.path().join("var/lib/dpkg")).unwrap();
        fs::write(root.path().join("var/lib/dpkg/status"), "Package: g++").unwrap();
        let before = digests();
        assert_eq!(digests(), before);
        fs::write(root.path().join("var/lib/dpkg/status"), "Package: g++\nPackage: zlib").unwrap();
        assert!(digests().iter().all(|digest| !before.contains(digest)));
    }
}
