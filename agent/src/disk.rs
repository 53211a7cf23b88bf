//! Watches the disk that an agent's jobs share, and picks the job to stop when it is full.

use std::{
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use bytesize::ByteSize;
use walkdir::WalkDir;

use crate::kept::Kept;

const USUAL_MIN_FREE: ByteSize = ByteSize::mb(500);
const LONGEST_CLEARING: Duration = Duration::from_secs(10);

#[derive(Clone)]
pub(crate) struct Disk {
    workspace: PathBuf,
    min_free: u64,
    kept: Kept,
    /// When a job last found the disk full.
    last_full: Arc<Mutex<Option<Instant>>>,
}

impl Disk {
    pub(crate) fn new(workspace: &Path, min_free: Option<ByteSize>, kept: Kept) -> Self {
        let min_free = min_free.unwrap_or(USUAL_MIN_FREE).0;
        Self { workspace: workspace.to_owned(), min_free, kept, last_full: Arc::default() }
    }

    /// Returns the free space. If that is getting low, what is kept for later builds makes room.
    pub(crate) fn free_bytes(&self) -> u64 {
        let free =
            rustix::fs::statvfs(&self.workspace).map_or(0, |disk| disk.f_bavail * disk.f_frsize);
        if free / 4 < self.min_free {
            self.kept.clear();
        }
        free
    }

    /// Returns whether free space is so low that the agent should take no more jobs.
    pub(crate) fn is_short(&self) -> bool {
        self.free_bytes() < self.min_free
    }

    /// Returns whether the disk has room for more trees than the agent has slots.
    pub(crate) fn has_ample_room(&self) -> bool {
        self.free_bytes() / 10 >= self.min_free
    }

    /// Returns whether a write since `start` may have failed for lack of space. The job that filled
    /// the disk may be gone by now.
    pub(crate) fn has_been_full_since(&self, start: Instant) -> bool {
        let mut last_full = self.last_full.lock().expect("nothing panics under this lock");
        if self.free_bytes() < self.min_free / 5 {
            *last_full = Some(Instant::now());
        }
        *last_full >= Some(start)
    }

    /// Waits a short while for free space. The tree that filled the disk is removed in the
    /// background, and the next job may arrive before that is done.
    pub(crate) async fn wait_for_room(&self) {
        let start = Instant::now();
        while self.is_short() && start.elapsed() < LONGEST_CLEARING {
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
    }

    /// Returns whether the disk is full and `tree` is the tree whose removal would free the most
    /// space.
    pub(crate) fn is_filled_by(&self, tree: &Path) -> bool {
        if !self.has_been_full_since(Instant::now()) {
            return false;
        }
        let trees =
            self.workspace.read_dir().into_iter().flatten().flatten().map(|entry| entry.path());
        let largest = trees.map(|tree| (bytes_in(&tree), tree)).max();
        largest.is_some_and(|(bytes, largest)| largest == tree && bytes >= self.min_free / 5)
    }
}

pub(crate) fn bytes_in(folder: &Path) -> u64 {
    let files =
        WalkDir::new(folder).into_iter().flatten().filter_map(|entry| entry.metadata().ok());
    files.map(|file| file.blocks() * 512).sum()
}
