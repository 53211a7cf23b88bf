//! The folders in which toolchains are assembled, and to which they are moved to be removed.

use std::{
    fs, io,
    path::{Path, PathBuf},
};

use tempfile::TempDir;
use tokio::task::block_in_place;

use super::{Cache, footprint::bytes_in, names_in};
use crate::{Error, Lock};

const UNFINISHED: &str = ".kernelyard-unfinished.";

/// A folder that is removed unless it is renamed.
pub(super) struct Staging(PathBuf);

impl Cache {
    /// The caller holds the lock on `name`.
    pub(super) fn stage(&self, name: &str) -> Result<Staging, Error> {
        let staging = self.root.join("staging");
        fs::create_dir_all(&staging).map_err(Error::at(&staging))?;
        self.sweep_staging(Some(name));
        let folder = TempDir::with_prefix_in(format!("{name}{UNFINISHED}"), &staging);
        Ok(Staging(folder.map_err(Error::at(staging))?.keep()))
    }

    /// Removes what killed installers have left, and returns its size. The caller may hold one lock.
    pub(super) fn sweep_staging(&self, held: Option<&str>) -> u64 {
        let (staging, mut bytes) = (self.root.join("staging"), 0);
        for leftover in names_in(&staging) {
            // Whatever is not named as we name things may be somebody's own.
            let Some((owner, _)) = leftover.split_once(UNFINISHED) else { continue };
            let unowned = Lock::try_take(&self.lock_path(owner)).ok().flatten();
            if Some(owner) == held || unowned.is_some() {
                let leftover = Staging(staging.join(&leftover));
                bytes += block_in_place(|| bytes_in(leftover.path()));
            }
        }
        bytes
    }
}

impl Staging {
    pub(super) fn path(&self) -> &Path {
        &self.0
    }
}

impl Drop for Staging {
    fn drop(&mut self) {
        // It may hold gigabytes, and the thread's other tasks must go on meanwhile.
        if let Err(error) = block_in_place(|| fs::remove_dir_all(&self.0))
            && error.kind() != io::ErrorKind::NotFound
        {
            tracing::warn!(%error, "cannot remove {}", self.0.display());
        }
    }
}
