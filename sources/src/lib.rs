//! Content-addressed snapshots of source trees: taking one, and laying one out again.
//! And the archives in which build trees travel.

pub mod archive;
mod commits;
mod git;
mod history;
mod manifest;
mod mirror;
mod snapshot;
mod submodules;
#[cfg(test)]
mod tests;
mod trees;

use std::{io, path::PathBuf};

pub use commits::Commits;
pub use history::History;
pub use manifest::{Digest, Manifest};
pub use mirror::{Login, Mirror, Refs};
pub use snapshot::Snapshot;
pub use submodules::Exporter;
pub use trees::Export;

pub const MAX_FILE_BYTES: u64 = 256 << 20;
pub const MAX_TOTAL_BYTES: u64 = 2 << 30;
const MAX_FILES: usize = 200_000;
pub const MAX_TREE_BYTES: u64 = 16 << 30;
const MAX_TREE_FILES: usize = 1_000_000;

const IGNORE_ADVICE: &str = "list what the build does not need in .gitignore";

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot access {}: {cause}", path.display())]
    Io { path: PathBuf, cause: io::Error },
    #[error("cannot list the source: {0}")]
    Walk(ignore::Error),
    #[error("{} is not a folder", .0.display())]
    NotAFolder(PathBuf),
    #[error("{} holds no file that is not ignored; check the .gitignore files in and above it", .0.display())]
    Empty(PathBuf),
    #[error("{0:?} is not UTF-8; rename it, or list it in .gitignore")]
    NotUtf8(PathBuf),
    #[error("{} is larger than {} MiB; {IGNORE_ADVICE}", .0.display(), MAX_FILE_BYTES >> 20)]
    FileTooLarge(PathBuf),
    #[error("the source has more than {MAX_FILES} files or {} GiB; {IGNORE_ADVICE}", MAX_TOTAL_BYTES >> 30)]
    TooLarge,
    #[error("it has more than {MAX_TREE_FILES} files or {} GiB; `same_node = true` keeps it in place", MAX_TREE_BYTES >> 30)]
    TreeTooLarge,
    #[error("{0:?} is no plain file of the tree")]
    Escape(PathBuf),
    #[error("{0}")]
    History(String),
    #[error("cannot fetch from {url}: {cause}")]
    Fetch { url: String, cause: String },
    #[error("the submodule `{path}` {trouble}")]
    Submodule { path: String, trouble: String },
    #[error("not a valid snapshot: {0}")]
    Malformed(String),
}

impl Error {
    fn at(path: impl Into<PathBuf>) -> impl FnOnce(io::Error) -> Self {
        |cause| Self::Io { path: path.into(), cause }
    }
}
