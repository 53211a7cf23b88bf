//! Gives a tree its copy of the source. A large copy is kept after the job, and the next job only
//! rewrites the files that differ.

use std::{
    fs::{self, Permissions},
    io,
    os::unix::fs::{MetadataExt, PermissionsExt},
    path::{Path, PathBuf},
    sync::Arc,
};

use kernelyard_sources::{ChangeTime, Digest, Manifest};

use super::{Kept, Kind};
use crate::{scratch::remove, source::Source, transfer::TransferError};

const KIND: Kind = Kind { name: "sources", most: 16 };
/// A smaller source is written as quickly as it is checked.
const FEWEST_FILES: usize = 100;
const FILES: &str = "files";
const MANIFEST: &str = "manifest";
const RECORD: &str = "record";

/// The `source` folder of a tree. It is moved to the kept things when this value is dropped.
pub(crate) struct SourceCopy {
    folder: PathBuf,
    /// None if the copy must not be kept, nor be made from a kept one.
    kept: Option<Kept>,
    written: Option<Written>,
}

/// The last time that the folder was a true copy.
struct Written {
    source: Arc<Source>,
    time: ChangeTime,
    /// A job could put another folder in its place.
    inode: u64,
}

impl SourceCopy {
    pub(crate) fn at(folder: PathBuf, kept: Option<Kept>) -> Self {
        Self { folder, kept, written: None }
    }

    /// Removes whatever differs from `source`, and returns what is missing. Does blocking I/O.
    pub(crate) fn prune(&mut self, source: &Source) -> Manifest {
        let pruned = match self.take_written() {
            Some(own) => {
                source.manifest.prune_copy(&self.folder, &own.source.manifest, own.time).ok()
            }
            None => self.take_kept(source),
        };
        pruned.unwrap_or_else(|| {
            remove(&self.folder);
            source.manifest.clone()
        })
    }

    /// Writes the files that [`Self::prune`] has found missing. Does blocking I/O.
    pub(crate) fn complete(
        &mut self,
        source: Arc<Source>,
        missing: &Manifest,
    ) -> Result<(), TransferError> {
        missing.unpack(source.blobs(), &self.folder)?;
        if let Some(kept) = self.kept_for(&source) {
            fs::set_permissions(&self.folder, Permissions::from_mode(0o755))?;
            source.manifest_file()?;
            let (time, inode) = (ChangeTime::next(&kept.workspace)?, self.folder.metadata()?.ino());
            self.written = Some(Written { source, time, inode });
        }
        Ok(())
    }

    fn kept_for(&self, source: &Source) -> Option<&Kept> {
        self.kept.as_ref().filter(|_| source.manifest.count() >= FEWEST_FILES)
    }

    fn take_written(&mut self) -> Option<Written> {
        let folder = self.folder.symlink_metadata().ok().filter(fs::Metadata::is_dir);
        self.written
            .take()
            .filter(|written| folder.is_some_and(|folder| folder.ino() == written.inode))
    }

    fn take_kept(&self, source: &Source) -> Option<Manifest> {
        let kept = self.kept_for(source)?;
        let entry = kept.find(KIND, &source.likeness).find_map(|entry| kept.claim(&entry).ok())?;
        let read = |name| fs::read(entry.0.join(name)).ok();
        let (digest, time): (Digest, _) = rmp_serde::from_slice(&read(RECORD)?).ok()?;
        let other = match digest == source.digest {
            true => None,
            false => Some(Manifest::decode(&[read(MANIFEST)?]).ok()?),
        };
        remove(&self.folder);
        fs::rename(entry.0.join(FILES), &self.folder).ok()?;
        source
            .manifest
            .prune_copy(&self.folder, other.as_ref().unwrap_or(&source.manifest), time)
            .ok()
    }
}

impl Drop for SourceCopy {
    fn drop(&mut self) {
        if let Some((written, kept)) = self.take_written().zip(self.kept.as_ref())
            && let Err(error) = keep(&self.folder, &written, kept)
        {
            tracing::debug!("cannot keep a copy of the source: {error}");
        }
    }
}

fn keep(folder: &Path, Written { source, time, .. }: &Written, kept: &Kept) -> io::Result<()> {
    let draft = kept.draft()?;
    let record = rmp_serde::to_vec(&(&source.digest, time)).map_err(io::Error::other)?;
    fs::write(draft.0.join(RECORD), record)?;
    fs::hard_link(source.manifest_file()?, draft.0.join(MANIFEST))?;
    fs::rename(folder, draft.0.join(FILES))?;
    kept.add(KIND, &source.likeness, &draft)
}
