//! The commit that a working tree started from.

use std::path::Path;

use jiff::Timestamp;

use crate::{Author, Commits, Error, checkout, git::Git, repository::Repository};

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
    /// Returns None before the first commit. The paths in `left_out` do not count as changes.
    pub(crate) fn of<'a>(folder: &Path, author: &Author, left_out: impl Iterator<Item = &'a String>) -> Result<Option<Self>, Error> {
        let git = Git::at(folder);
        let Some(commit) = git.lookup(&["rev-parse", "--verify", "--quiet", "HEAD"])? else {
            return Ok(None);
        };
        let git_ref = git.lookup(&["symbolic-ref", "--quiet", "HEAD"])?.or_else(|| {
            // It fails if the commit has no tag.
            let tag = git.text(&["describe", "--tags", "--exact-match"]).ok()?;
            Some(format!("refs/tags/{tag}"))
        });
        let exceptions = left_out.map(|path| format!(":(exclude,literal){path}"));
        let pathspecs: Vec<_> = [".".to_owned()].into_iter().chain(exceptions).collect();
        let dirty = has_edits(folder, &pathspecs, author)?;
        Ok(Some(Self { committed_at: Commits(folder).date(&commit)?, commit, git_ref, dirty }))
    }

    /// Whether `file` is in a repository, and differs from its last commit.
    pub fn lacks_edits_of(file: &Path, author: &Author) -> Result<bool, Error> {
        let (Some(folder), Some(name)) = (file.parent(), file.file_name()) else {
            return Ok(false);
        };
        Ok(Repository::holds(folder)?
            && has_edits(folder, &[format!("./{}", name.display())], author)?)
    }
}

fn has_edits(folder: &Path, pathspecs: &[String], author: &Author) -> Result<bool, Error> {
    let mut status = vec!["status", "--porcelain", "--untracked-files=normal"];
    status.extend(pathspecs.iter().map(String::as_str));
    // To compare a file, git runs the filter that `.gitattributes` names, in submodules too.
    let git = match author {
        Author::Trusted => Git::at(folder),
        Author::Untrusted { .. } => {
            status.insert(1, "--ignore-submodules=dirty");
            checkout::without_filters(Git::at(folder))?
        }
    };
    Ok(!git.output(&status)?.is_empty())
}
