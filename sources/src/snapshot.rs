//! Taking a snapshot of a folder as it is now: uncommitted edits in, ignored files out.

use std::{
    collections::BTreeMap,
    fs::{self, Metadata},
    os::unix::fs::PermissionsExt,
    path::{Component, Path, PathBuf},
};

use ignore::WalkBuilder;

use crate::{
    Digest, Error, MAX_FILE_BYTES, MAX_FILES, MAX_TOTAL_BYTES, Manifest,
    git::{self, Head},
    manifest::Entry,
};

#[derive(Clone, Debug)]
pub struct Snapshot {
    root: PathBuf,
    pub manifest: Manifest,
    pub head: Option<Head>,
}

impl Snapshot {
    /// `leave_out` names what is no source though it may lie inside, unless git tracks it.
    pub fn take(folder: &Path, leave_out: &[&Path]) -> Result<Self, Error> {
        let root = folder.canonicalize().map_err(Error::at(folder))?;
        if !root.is_dir() {
            return Err(Error::NotAFolder(root));
        }
        let mut manifest = Manifest::default();
        for (path, metadata) in list(&root, leave_out)? {
            let entry = if metadata.is_symlink() {
                Entry::Link(utf8(&fs::read_link(&path).map_err(Error::at(&path))?)?)
            } else {
                let digest = Digest::of_file(&path).map_err(Error::at(&path))?;
                let executable = metadata.permissions().mode() & 0o100 != 0;
                if executable { Entry::Executable(digest) } else { Entry::File(digest) }
            };
            manifest.entries.insert(utf8(path.strip_prefix(&root).unwrap_or(&path))?, entry);
        }
        if manifest.entries.is_empty() {
            return Err(Error::Empty(root));
        }
        Ok(Self { head: git::head(&root), root, manifest })
    }

    /// Each blob, and a file that held it when the snapshot was taken.
    pub fn blobs(&self) -> BTreeMap<Digest, PathBuf> {
        let entries = self.manifest.entries.iter();
        entries
            .filter_map(|(name, entry)| Some((entry.blob()?.clone(), self.root.join(name))))
            .collect()
    }

    /// Links, with their targets, that lead elsewhere or nowhere in a copy of the tree.
    pub fn links_that_leave(&self) -> impl Iterator<Item = (&str, &str)> {
        self.manifest.entries.iter().filter_map(|(name, entry)| {
            let Entry::Link(target) = entry else { return None };
            let step = |depth: usize, part| match part {
                Component::Normal(_) => Some(depth + 1),
                Component::CurDir => Some(depth),
                Component::ParentDir => depth.checked_sub(1),
                Component::RootDir | Component::Prefix(_) => None,
            };
            let depth = Path::new(target).components().try_fold(name.matches('/').count(), step);
            depth.is_none().then_some((name.as_str(), target.as_str()))
        })
    }
}

/// The files and links of the tree. Limits are checked here, before anything is read.
fn list(root: &Path, leave_out: &[&Path]) -> Result<BTreeMap<PathBuf, Metadata>, Error> {
    let leave_out: Vec<_> = leave_out.iter().filter_map(|path| path.canonicalize().ok()).collect();
    let in_repository = root.ancestors().any(|folder| folder.join(".git").exists());
    let walk = WalkBuilder::new(root)
        .hidden(false)
        .ignore(false)
        .current_dir(root)
        .parents(in_repository)
        .require_git(in_repository)
        .filter_entry(move |entry| {
            entry.file_name() != ".git" && !leave_out.iter().any(|path| path == entry.path())
        })
        .build();
    let walked = walk.map(|entry| entry.map(ignore::DirEntry::into_path).map_err(Error::Walk));
    // The index may be behind: a tracked file can be gone, or lie behind what is now a link.
    let is_in_place = |path: &PathBuf| {
        path.symlink_metadata().is_ok()
            && path
                .parent()
                .is_some_and(|parent| parent.canonicalize().is_ok_and(|real| real == parent))
    };
    let tracked = git::tracked(root).into_iter().filter(is_in_place);

    let (mut files, mut bytes) = (BTreeMap::new(), 0);
    for path in walked.chain(tracked.map(Ok)) {
        let path = path?;
        let metadata = path.symlink_metadata().map_err(Error::at(&path))?;
        if files.contains_key(&path) || !(metadata.is_file() || metadata.is_symlink()) {
            continue;
        }
        if metadata.len() > MAX_FILE_BYTES {
            return Err(Error::FileTooLarge(path));
        }
        bytes += metadata.len();
        files.insert(path, metadata);
        if files.len() > MAX_FILES || bytes > MAX_TOTAL_BYTES {
            return Err(Error::TooLarge);
        }
    }
    Ok(files)
}

fn utf8(path: &Path) -> Result<String, Error> {
    path.to_str().map(str::to_owned).ok_or_else(|| Error::NotUtf8(path.to_owned()))
}
