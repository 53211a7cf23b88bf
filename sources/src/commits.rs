//! How the commits of a repository descend from each other.

use std::{collections::HashSet, path::Path};

use crate::{Error, git};

const MAX_COMMITS: usize = 1000;

/// Those of the repository in which this folder lies.
pub struct Commits<'a>(pub &'a Path);

impl Commits<'_> {
    /// The full id of what `name` stands for.
    pub fn commit(&self, name: &str) -> Result<String, Error> {
        let commit = format!("{name}^{{commit}}");
        let id = git::line(self.0, &["rev-parse", "--verify", "--end-of-options", &commit]);
        id.ok_or_else(|| {
            Error::History(format!("git knows no commit `{name}` in {}", self.0.display()))
        })
    }

    /// Where `head` has left `name`; then the commits before that, the newest first.
    pub fn base_and_ancestors(&self, head: &str, name: &str) -> Result<Vec<String>, Error> {
        let ends = [self.commit(name)?, self.commit(head)?];
        let base = git::line(self.0, &["merge-base", &ends[0], &ends[1]]).ok_or_else(|| {
            Error::History(format!(
                "git finds no commit that {head} and `{name}` share; if the clone is shallow, fetch all of it"
            ))
        })?;
        let most = format!("--max-count={MAX_COMMITS}");
        let all = git::line(self.0, &["rev-list", "--topo-order", &most, &base]).unwrap_or(base);
        Ok(all.lines().map(str::to_owned).collect())
    }

    /// A file as `commit` has it, through that commit's own links. Little is read past `limit`.
    pub fn file(&self, commit: &str, path: &str, limit: usize) -> Option<Vec<u8>> {
        const HEADER: &[u8] = b"blob\n";
        let ask = ["cat-file", "--batch=%(objecttype)", "--follow-symlinks"];
        let said =
            git::at_most(self.0, &ask, &format!("{commit}:{path}\n"), HEADER.len() + limit + 1)?;
        let file = said.strip_prefix(HEADER)?;
        Some(file.strip_suffix(b"\n").unwrap_or(file).to_vec())
    }

    /// The commits from the older of two to the newer, along first parents; and whether `from` is the newer.
    pub fn span(&self, from: &str, to: &str) -> Result<(Vec<String>, bool), Error> {
        let mut ends = [self.commit(from)?, self.commit(to)?];
        let base = git::line(self.0, &["merge-base", &ends[0], &ends[1]]);
        let is_backwards = Some(&ends[0]) != base.as_ref();
        ends.sort_by_key(|end| Some(end) != base.as_ref());
        let [older, newer] = ends;
        if Some(&older) != base.as_ref() {
            return Err(Error::History(format!(
                "neither of `{from}` and `{to}` descends from the other"
            )));
        }
        let range = format!("{older}..{newer}");
        let list =
            |how| git::line(self.0, &["rev-list", how, "--reverse", &range]).unwrap_or_default();
        // If the older was merged in from the side, what came before that merge does not have it.
        let (line, heirs) = (list("--first-parent"), list("--ancestry-path"));
        let heirs: HashSet<_> = heirs.lines().collect();
        let later = line.lines().filter(|commit| heirs.contains(commit)).map(str::to_owned);
        let commits: Vec<_> = [older].into_iter().chain(later).collect();
        match commits.len() {
            0..=MAX_COMMITS => Ok((commits, is_backwards)),
            count => Err(Error::History(format!(
                "the span has {count} commits, and the limit is {MAX_COMMITS}"
            ))),
        }
    }
}
