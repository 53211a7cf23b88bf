//! What git knows of a folder. Without git, or outside a repository, that is nothing.

use std::{
    ffi::OsStr,
    io::{Read, Write},
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
    process::{Command, Stdio},
};

/// The commit that a working tree started from.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Head {
    pub commit: String,
    /// Such as `refs/heads/main`; when detached, a tag if there is one.
    pub git_ref: Option<String>,
    /// Whether the folder has changes that the commit lacks.
    pub dirty: bool,
}

pub(crate) fn head(folder: &Path) -> Option<Head> {
    Some(Head {
        commit: line(folder, &["rev-parse", "--verify", "HEAD"])?,
        git_ref: line(folder, &["symbolic-ref", "--quiet", "HEAD"]).or_else(|| {
            let tag = line(folder, &["describe", "--tags", "--exact-match"])?;
            Some(format!("refs/tags/{tag}"))
        }),
        dirty: !output(folder, &["status", "--porcelain", "--untracked-files=normal", "."])?
            .is_empty(),
    })
}

/// The tracked files, those of submodules too. They count even where an ignore rule matches them.
pub(crate) fn tracked(folder: &Path) -> Vec<PathBuf> {
    let listing = output(folder, &["ls-files", "-z", "--recurse-submodules"]).unwrap_or_default();
    let names = listing.split(|&byte| byte == 0).filter(|name| !name.is_empty());
    names.map(|name| folder.join(OsStr::from_bytes(name))).collect()
}

pub(crate) fn line(folder: &Path, arguments: &[&str]) -> Option<String> {
    Some(String::from_utf8(output(folder, arguments)?).ok()?.trim().to_owned())
}

fn output(folder: &Path, arguments: &[&str]) -> Option<Vec<u8>> {
    at_most(folder, arguments, "", usize::MAX)
}

/// Stops reading one byte past `limit`. `input` must be short, as it is written before any is read.
pub(crate) fn at_most(
    folder: &Path,
    arguments: &[&str],
    input: &str,
    limit: usize,
) -> Option<Vec<u8>> {
    let mut git = command(folder, arguments);
    let mut git =
        git.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn().ok()?;
    // If it has not listened, its exit status says so.
    let _ = git.stdin.take()?.write_all(input.as_bytes());
    let mut bytes = Vec::new();
    let read = git.stdout.take()?.take((limit as u64).saturating_add(1)).read_to_end(&mut bytes);
    let is_whole = git.wait().ok()?.success() && read.is_ok();
    (is_whole || bytes.len() > limit).then_some(bytes)
}

pub(crate) fn command(folder: &Path, arguments: &[&str]) -> Command {
    let mut command = Command::new("git");
    command.arg("--no-optional-locks").args(arguments).current_dir(folder);
    command
}
