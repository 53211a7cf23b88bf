//! Checks the objects in a backup or restore against their digests and against the database.

use std::collections::{HashMap, HashSet};

use itertools::Itertools;
use kernelyard_model::RunId;
use kernelyard_sources::Digest;
use object_store::path::Path;

use crate::{
    Error,
    objects::{BLOBS, LOGS, LogId, Objects, StoredSource, log_piece},
    store::Tx,
};

/// The intact objects that have been copied, and what was wrong with the others.
#[derive(Default)]
pub(super) struct Inventory {
    blobs: HashSet<Digest>,
    /// The offset and the length of each piece, by the folder of its log.
    logs: HashMap<Path, Vec<(u64, u64)>>,
    faults: Vec<String>,
}

/// The objects that a database refers to, each with a run that needs it.
pub(super) struct Expected {
    sources: Vec<(RunId, String)>,
    logs: Vec<(RunId, LogId)>,
}

impl Expected {
    pub(super) async fn by(tx: &mut Tx) -> Result<Self, Error> {
        // The first schema does not record which logs are in the object store.
        let knows_logs = tx.has_table("short_logs").await?;
        let logs = if knows_logs { tx.kept_logs().await? } else { Vec::new() };
        Ok(Self { sources: tx.kept_sources().await?, logs })
    }

    /// Drops the objects that have since been pruned, which are those that `now` no longer expects.
    pub(super) fn still(mut self, now: &Self) -> Self {
        let sources: HashSet<_> = now.sources.iter().map(|(_, source)| source).collect();
        let logs: HashSet<_> = now.logs.iter().map(|(_, log)| log.folder()).collect();
        self.sources.retain(|(_, source)| sources.contains(source));
        self.logs.retain(|(_, log)| logs.contains(&log.folder()));
        self
    }
}

impl Inventory {
    /// Returns whether objects under this path can be verified, and must therefore be read whole. A
    /// build tree is instead verified by the agent that downloads it, and rebuilt if necessary.
    pub(super) fn checks(path: &Path) -> bool {
        [BLOBS, LOGS].iter().any(|kind| path.prefix_matches(&Path::from(*kind)))
    }

    /// Records the object, and returns whether it is intact and should be copied.
    pub(super) fn admit(&mut self, path: &Path, data: &[u8]) -> bool {
        let name = path.filename().unwrap_or_default();
        let is_blob = path.prefix_matches(&BLOBS.into());
        let digest = is_blob.then(|| Digest::of(data));
        if digest.as_ref().map_or(data.is_empty(), |digest| digest.as_str() != name) {
            let flaw = if data.is_empty() { "empty" } else { "damaged" };
            self.faults.push(format!("the object {path} is {flaw}"));
            return false;
        }
        if let Some(digest) = digest {
            self.blobs.insert(digest);
        } else if let Some((offset, text)) = log_piece(name, data) {
            let folder = path.parts().take(path.parts().count() - 1).collect();
            self.logs.entry(folder).or_default().push((offset, text.len() as u64));
        }
        true
    }

    /// Returns a message for each damaged object, and for each incomplete source or log.
    pub(super) async fn faults(
        mut self,
        expected: Expected,
        objects: &Objects,
    ) -> Result<Vec<String>, Error> {
        for (run, source) in expected.sources.into_iter().sorted() {
            let mut manifest = None;
            if let Some(digest) = source.parse().ok().filter(|digest| self.blobs.contains(digest)) {
                let stored = objects.source(&digest).await?.ok();
                let is_copied = |stored: &StoredSource| {
                    stored.parts.iter().all(|part| self.blobs.contains(part))
                };
                manifest = stored.filter(is_copied).map(|stored| stored.manifest);
            }
            let Some(manifest) = manifest else {
                self.faults.push(format!("the source of run {run} is missing"));
                continue;
            };
            let mut missing = manifest.files().filter(|(_, digest)| !self.blobs.contains(digest));
            if let Some((name, _)) = missing.next() {
                let others = Some(missing.count())
                    .filter(|&count| count > 0)
                    .map(|count| format!(" and {count} more"));
                self.faults.push(format!(
                    "the source of run {run} lacks `{name}`{}",
                    others.unwrap_or_default()
                ));
            }
        }
        for (run, log) in expected.logs {
            let pieces = self.logs.remove(&log.folder()).unwrap_or_default().into_iter().sorted();
            let mut pieces = pieces.peekable();
            let is_there = pieces.peek().is_some();
            if pieces
                .try_fold(0, |end, (offset, length)| (offset == end).then_some(end + length))
                .is_none()
                || !is_there
            {
                self.faults.push(format!(
                    "a log of run {run} is missing or incomplete, at {}",
                    log.folder()
                ));
            }
        }
        Ok(self.faults)
    }
}
