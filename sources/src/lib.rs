//! Takes content-addressed snapshots of folders and commits, and unpacks them safely. Also mirrors
//! remote repositories, and archives build trees for transfer between nodes.

pub mod archive;
mod checkout;
mod commits;
mod copy;
mod git;
mod git_folder;
mod head;
mod history;
mod ignored;
mod index;
mod lfs;
mod manifest;
mod mirror;
mod parts;
mod repository;
mod snapshot;
mod submodules;
#[cfg(test)]
mod tests;
mod trees;

use std::{io, path::PathBuf};

pub use commits::Commits;
pub use copy::ChangeTime;
pub use head::Head;
pub use history::History;
pub use index::Author;
pub use manifest::{Digest, Manifest};
pub use mirror::{Login, Mirror, Refs};
pub use snapshot::Snapshot;
pub use submodules::{Exporter, SubmoduleError};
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
    #[error("cannot read the patterns of files to leave out: {0}")]
    Patterns(ignore::Error),
    #[error("cannot run git: {0}")]
    NoGit(io::Error),
    #[error("`git {command}` failed: {complaint}")]
    Git { command: String, status: Option<i32>, complaint: String },
    #[error("cannot check out {subject}: {cause}")]
    Checkout { subject: String, cause: String },
    #[error("{} needs a git filter on this machine, which an untrusted change may not run", .0.display())]
    UntrustedFilter(PathBuf),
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
    #[error("{0:?} is not a regular file, folder or symlink inside the build tree")]
    Escape(PathBuf),
    #[error("{0}")]
    History(String),
    #[error("the merge has conflicts in {}", .0.join(", "))]
    Conflict(Vec<String>),
    #[error("cannot fetch from {url}: {cause}")]
    Fetch { url: String, cause: String },
    #[error("the submodule `{path}` {cause}")]
    Submodule { path: String, cause: SubmoduleError },
    #[error("not a valid snapshot: {0}")]
    Malformed(String),
}

impl Error {
    fn at(path: impl Into<PathBuf>) -> impl FnOnce(io::Error) -> Self {
        |cause| Self::Io { path: path.into(), cause }
    }

    /// Adds what was being checked out to an error from git.
    fn in_checkout(self, subject: &str) -> Self {
        match self {
            Self::Git { complaint, .. } => {
                Self::Checkout { subject: subject.to_owned(), cause: complaint }
            }
            error => error,
        }
    }

    fn in_checkout_of(commit: &str) -> impl FnOnce(Self) -> Self {
        move |error| error.in_checkout(&format!("the commit {commit:.10}"))
    }

    /// Returns whether git could not do its work, as opposed to a fault in the source or in a
    /// commit's name.
    pub fn is_from_git(&self) -> bool {
        matches!(
            self,
            Self::NoGit(_) | Self::Git { .. } | Self::Checkout { .. } | Self::UntrustedFilter(_)
        )
    }
}
