//! Remembers how much memory the largest compiler of a build has needed.

use std::{
    fs, io,
    sync::atomic::{AtomicU64, Ordering::Relaxed},
};

use super::{Kept, Kind};

const KIND: Kind = Kind { name: "peaks", most: 256 };
const FILE: &str = "bytes";
/// What a compiler is assumed to need, unless one has been seen to need more.
const LEAST_BYTES: u64 = 512 << 20;

/// The peak for one project and set-up. A new peak is stored when this value is dropped.
#[derive(Default)]
pub(crate) struct Peak {
    /// Where the peak is stored, if anywhere.
    place: Option<(Kept, String)>,
    stored: u64,
    bytes: AtomicU64,
}

impl Peak {
    pub(crate) fn recall(kept: &Kept, key: String) -> Self {
        let peaks = kept
            .find(KIND, &key)
            .filter_map(|entry| fs::read_to_string(entry.join(FILE)).ok()?.parse().ok());
        let stored = peaks.fold(LEAST_BYTES, u64::max);
        Self { place: Some((kept.clone(), key)), stored, bytes: stored.into() }
    }

    pub(crate) fn bytes(&self) -> u64 {
        self.bytes.load(Relaxed).max(LEAST_BYTES)
    }

    pub(crate) fn observe(&self, bytes: u64) {
        self.bytes.fetch_max(bytes, Relaxed);
    }

    fn store(&self) -> io::Result<()> {
        let Some((kept, key)) = &self.place else { return Ok(()) };
        let draft = kept.draft()?;
        fs::write(draft.0.join(FILE), self.bytes().to_string())?;
        kept.add(KIND, key, &draft)
    }
}

impl Drop for Peak {
    fn drop(&mut self) {
        if self.bytes() > self.stored {
            // Without the record, the next build learns the peak again.
            let _ = self.store();
        }
    }
}
