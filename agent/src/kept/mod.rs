//! Keeps what later builds on this node can start from: copies of sources, configured build
//! folders, and the memory that compilers have needed. Any of it may disappear at any time.

mod configuration;
mod peaks;
mod source_copy;
mod source_watch;

use std::{
    cmp::Reverse,
    fs, io,
    path::{Path, PathBuf},
    time::{Duration, SystemTime},
};

use itertools::Itertools;
use kernelyard_model::fingerprint;

pub(crate) use self::{configuration::KeptConfiguration, peaks::Peak, source_copy::SourceCopy};
use crate::{scratch::Scratch, workspace::unique};

/// Older entries are not used, because a build can depend on inputs that were not detected.
const OLDEST: Duration = Duration::from_secs(7 * 24 * 60 * 60);

/// The folder of kept things, which all agents with the same home share.
#[derive(Clone)]
pub(crate) struct Kept {
    folder: PathBuf,
    workspace: PathBuf,
    boot: String,
}

/// A kind of kept thing. Each entry is a folder, which appears and disappears by being renamed.
#[derive(Clone, Copy)]
struct Kind {
    name: &'static str,
    most: usize,
}

impl Kept {
    /// `boot` identifies the running kernel. Nothing is synced to disk, so an entry from before a
    /// restart could be incomplete.
    pub(crate) fn beside(workspace: &Path, boot: &str) -> Self {
        Self {
            folder: workspace.with_file_name("kept"),
            workspace: workspace.into(),
            boot: boot.into(),
        }
    }

    /// Removes everything, in the background.
    pub(crate) fn clear(&self) {
        let _ = self.claim(&self.folder);
    }

    /// Returns the entries with this key, newest first.
    fn find(&self, kind: Kind, key: &str) -> impl Iterator<Item = PathBuf> + use<> {
        let stem = self.stem(key);
        let has_key = move |path: &Path| {
            path.file_name().is_some_and(|name| name.to_string_lossy().starts_with(&stem))
        };
        self.entries(kind)
            .filter(move |(path, is_young)| *is_young && has_key(path))
            .map(|(path, _)| path)
    }

    /// Creates a folder for a new entry.
    fn draft(&self) -> io::Result<Scratch> {
        let draft = Scratch(self.workspace.join(unique("kept")));
        fs::create_dir(&draft.0).map(|()| draft)
    }

    /// Turns a draft into an entry, and removes the entries that are too old or too many.
    fn add(&self, kind: Kind, key: &str, draft: &Scratch) -> io::Result<()> {
        let folder = self.folder.join(kind.name);
        fs::create_dir_all(&folder)?;
        fs::rename(&draft.0, folder.join(unique(&self.stem(key))))?;
        for (place, (path, is_young)) in self.entries(kind).enumerate() {
            if place >= kind.most || !is_young {
                let _ = self.claim(&path);
            }
        }
        Ok(())
    }

    /// Takes an entry for this agent alone. Fails if another agent was quicker.
    fn claim(&self, entry: &Path) -> io::Result<Scratch> {
        let path = self.workspace.join(unique("kept"));
        fs::rename(entry, &path).map(|()| Scratch(path))
    }

    /// Returns each entry, newest first, and whether it is young enough to use.
    fn entries(&self, kind: Kind) -> impl Iterator<Item = (PathBuf, bool)> + use<> {
        let entries = self.folder.join(kind.name).read_dir().into_iter().flatten().flatten();
        let dated = entries
            .filter_map(|entry| Some((entry.metadata().ok()?.modified().ok()?, entry.path())));
        dated
            .sorted_by_key(|(time, _)| Reverse(*time))
            .map(|(time, path)| (path, time + OLDEST > SystemTime::now()))
    }

    fn stem(&self, key: &str) -> String {
        fingerprint(&(&self.boot, key))
    }
}
