//! Tells the node's own files from those of a cell's tree and toolchains, and lists the node's
//! folders. A folder's time changes when a file is added or removed, so no search has to be repeated.

use std::{
    collections::BTreeMap,
    fs::Metadata,
    os::unix::fs::MetadataExt,
    path::{Component, Path, PathBuf},
};

use kernelyard_model::InputFingerprint;
use walkdir::WalkDir;

use crate::{Configuration, TreePaths};

/// The files that a cell can see.
pub struct CellFiles<'a> {
    /// The tree, at its path on the node.
    pub tree: &'a TreePaths,
    /// The tree, at the path where the cell sees it.
    pub seen: &'a TreePaths,
    /// The environment that the cell's toolchains have set.
    pub variables: &'a BTreeMap<String, String>,
    pub toolkit_roots: Vec<&'a Path>,
    pub on_node: Box<PathOnNode<'a>>,
}

/// Returns the node's path for a path that the cell sees, unless it is a toolchain's or an image's.
type PathOnNode<'a> = dyn Fn(&Path) -> Option<PathBuf> + 'a;

impl CellFiles<'_> {
    /// Whether `path` belongs to the node, and can matter to a build.
    pub(crate) fn belongs_to_node(&self, path: &Path) -> bool {
        !is_volatile(path) && !path.starts_with(self.seen.path()) && (self.on_node)(path).is_some()
    }

    /// Returns `top` and the folders below it that `is_entered` accepts, as the cell sees them. The
    /// walk stops once there are too many paths for the build to be reused.
    pub(crate) fn below(
        &self,
        top: &Path,
        depth: usize,
        is_entered: impl Fn(&str) -> bool,
    ) -> Vec<PathBuf> {
        let mut walk = FolderWalk { depth, is_entered, above: Vec::new(), found: Vec::new() };
        if let Some(real) = (self.on_node)(top).filter(|_| self.belongs_to_node(top)) {
            walk.enter(&real, &top.components().collect::<PathBuf>());
        }
        walk.found
    }

    /// Returns the files up to `depth` levels below `top`, unless `top` belongs to a system package
    /// or a toolkit.
    pub(crate) fn files_in(&self, top: &Path, depth: usize) -> Vec<PathBuf> {
        let mut toolkits = self.toolkit_roots.iter();
        let is_loose = self.belongs_to_node(top)
            && !is_packaged(top)
            && !toolkits.any(|root| top.starts_with(root));
        let Some(real) = (self.on_node)(top).filter(|_| is_loose) else {
            return Vec::new();
        };
        let walk = WalkDir::new(&real).follow_links(true).min_depth(1).max_depth(depth);
        let files = walk.into_iter().flatten().filter(|entry| entry.file_type().is_file());
        let seen = files.filter_map(|file| Some(top.join(file.path().strip_prefix(&real).ok()?)));
        seen.take(InputFingerprint::MOST_PATHS + 1).collect()
    }

    /// Returns the node's include folders and their subfolders. Subfolders in /usr are left out,
    /// because the list of installed packages covers them.
    pub fn include_folders(&self, record: &Configuration) -> Vec<PathBuf> {
        let tops =
            record.includes.iter().filter(|top| top.is_absolute() && self.belongs_to_node(top));
        let with_those_below = |top: &PathBuf| {
            let depth = if is_packaged(top) { 0 } else { usize::MAX };
            [vec![top.clone()], self.below(top, depth, |_| true)].concat()
        };
        tops.flat_map(with_those_below).collect()
    }
}

/// A walk that follows a symlink only if its name is accepted. `WalkDir` would first resolve each of
/// the thousands of symlinks in a folder such as /usr/lib.
struct FolderWalk<F> {
    depth: usize,
    is_entered: F,
    /// The device and inode of each folder that the walk is in, so that a loop ends.
    above: Vec<(u64, u64)>,
    found: Vec<PathBuf>,
}

impl<F: Fn(&str) -> bool> FolderWalk<F> {
    fn enter(&mut self, real: &Path, seen: &Path) {
        let Some(folder) = real.metadata().ok().filter(Metadata::is_dir) else { return };
        let id = (folder.dev(), folder.ino());
        if self.above.contains(&id) || self.found.len() > InputFingerprint::MOST_PATHS {
            return;
        }
        self.found.push(seen.to_owned());
        if self.above.len() == self.depth {
            return;
        }
        self.above.push(id);
        for entry in real.read_dir().into_iter().flatten().flatten() {
            let (name, is_file) =
                (entry.file_name(), entry.file_type().is_ok_and(|kind| kind.is_file()));
            if !is_file && (self.is_entered)(&name.to_string_lossy()) {
                self.enter(&entry.path(), &seen.join(name));
            }
        }
        self.above.pop();
    }
}

pub(crate) fn is_packaged(path: &Path) -> bool {
    path.starts_with("/usr") && !path.starts_with("/usr/local") && !escapes_top_folder(path)
}

/// Returns whether `path` is in a place that changes all the time and holds no build inputs.
pub(crate) fn is_volatile(path: &Path) -> bool {
    ["/dev", "/proc", "/sys"].iter().any(|top| path.starts_with(top))
        || ["/", "/tmp"].iter().any(|top| path == Path::new(top))
}

/// Returns whether `path` leaves its top folder through `..`, as /usr/lib/../../opt does.
fn escapes_top_folder(path: &Path) -> bool {
    let step = |depth: &mut i32, part| {
        *depth += if part == Component::ParentDir { -1 } else { 1 };
        Some(*depth)
    };
    path.components().skip(1).scan(0, step).any(|depth| depth == 0)
}

#[cfg(test)]
mod tests {
    use std::{fs, os::unix::fs::symlink};

    use itertools::Itertools;

    use super::*;

    #[test]
    fn a_walk_follows_accepted_symlinks_to_its_depth_and_ends_at_a_loop() {
        let top = tempfile::tempdir().unwrap();
        for folder in ["lib/cmake/deep", "other/share"] {
            fs::create_dir_all(top.path().join(folder)).unwrap();
        }
        fs::write(top.path().join("lib/file"), "").unwrap();
        for (target, link) in [("other", "linked"), ("..", "lib/loop"), ("file", "lib/alias")] {
            symlink(target, top.path().join(link)).unwrap();
        }
        let is_entered = |name: &str| name != "other";
        let mut walk = FolderWalk { depth: 2, is_entered, above: Vec::new(), found: Vec::new() };
        walk.enter(top.path(), Path::new("/x"));
        let found = walk.found.iter().map(|path| path.display().to_string()).sorted().join(" ");
        assert_eq!(found, "/x /x/lib /x/lib/cmake /x/linked /x/linked/share");
    }
}
