//! The commit that a working tree started from.

use std::path::Path;

use jiff::Timestamp;

use crate::{Author, Commits, Error, checkout, git::Git};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Head {
    pub commit: String,
    /// The committer's date.
    pub committed_at: Option<Timestamp>,
    /// Such as `refs/heads/main`; when detached, a tag if there is one.
    pub git_ref: Option<String>,
    /// Whether the folder has changes that the commit lacks.
    pub dirty: bool,
}

impl Head {
    /// Returns None before the first commit.
    pub(crate) fn of(folder: &Path, author: &Author) -> Result<Option<Self>, Error> {
        let git = Git::at(folder);
        let Some(commit) = git.lookup(&["rev-parse", "--verify", "--quiet", "HEAD"])? else {
            return Ok(None);
        };
        let git_ref = git.lookup(&["symbolic-ref", "--quiet", "HEAD"])?.or_else(|| {
            // It fails if the commit has no tag.
            let tag = git.text(&["describe", "--tags", "--exact-match"]).ok()?;
            Some(format!("refs/tags/{tag}"))
        });
        let mut status = vec!["status", "--porcelain", "--untracked-files=normal", "."];
        // To compare a file, git runs the filter that `.gitattributes` names, in submodules too.
        let git = match author {
            Author::Trusted => git,
            Author::Untrusted { .. } => {
                status.insert(1, "--ignore-submodules=dirty");
                checkout::without_filters(git)?
            }
        };
        let dirty = !git.output(&status)?.is_empty();
        Ok(Some(Self { committed_at: Commits(folder).date(&commit)?, commit, git_ref, dirty }))
    }
}
