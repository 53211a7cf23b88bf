//! The types for reusing cached builds from earlier runs.

use crate::{JobId, RunId, words};

words! {
    /// Whether a run may reuse cached builds.
    #[derive(Default)]
    pub enum Reuse {
        #[default]
        Allowed,
        /// The run reuses nothing, and later runs of its project reuse nothing older than this run.
        Fresh,
        /// The run reuses nothing from other runs, nor they from it, but its cells share their objects.
        Clean,
        /// The run reuses nothing, and has no effect on what other runs reuse.
        Never,
    }
}

/// The inputs of a build that its job's spec does not describe: the exact toolchains, and the
/// node's files.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct InputFingerprint {
    /// A digest of the toolchains, and of the state of the files in `paths`.
    pub digest: String,
    /// The node's files that the build depended on, by their paths as the cell sees them.
    pub paths: Vec<String>,
}

/// An earlier job that had the same spec and passed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct CachedBuild {
    pub job: JobId,
    pub input_fingerprint: InputFingerprint,
}

/// The cached builds and cache keys that the coordinator gives to a build before it starts.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct BuildCache {
    /// The project's name. Each project has its own compiler cache.
    pub project: String,
    /// The build's run, whose cells share their downloads.
    pub run: RunId,
    /// The cache epoch, which changes with each `--fresh` run of the project.
    pub cache_epoch: String,
    /// The candidates for reuse, newest first. Empty if tests need the build's tree.
    pub cached_builds: Vec<CachedBuild>,
    /// Whether agents share their compiler caches through the coordinator.
    pub is_fleet: bool,
    /// Whether the epoch is this run's alone, so that nothing is worth keeping for later runs.
    pub is_clean: bool,
}

impl InputFingerprint {
    pub const MOST_PATHS: usize = 10_000;
}
