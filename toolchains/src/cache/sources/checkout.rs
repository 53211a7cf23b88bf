//! Checks out a dependency's git repository.

use tokio::process::Command;

use super::{InstallContext, wheels::run_confined};
use crate::Error;

/// An abbreviated commit cannot be fetched by itself, so the script falls back on all the branches and tags.
const SCRIPT: &str = r#"set -e
git init --quiet "$3"
cd "$3"
git remote add origin "$1"
git fetch --quiet --depth 1 origin "$2" 2>/dev/null || git fetch --quiet --tags origin
git rev-parse --quiet --verify "$2^{commit}" >/dev/null || { echo "the repository has no such commit" >&2; exit 1; }
git checkout --quiet --detach "$2"
git submodule --quiet update --init --recursive"#;

/// Git is confined like a job, so that a URL cannot lead it to a file that jobs may not read.
pub(super) async fn check_out(
    site: InstallContext<'_>,
    url: &str,
    commit: &str,
) -> Result<(), Error> {
    let mut git = Command::new("sh");
    git.args(["-c", SCRIPT, "kernelyard", url, commit]).arg(site.folder.join("root"));
    git.env("GIT_TERMINAL_PROMPT", "0").env("GIT_ALLOW_PROTOCOL", "https:http:git:ssh:file");
    run_confined(site, &git).await.map(drop)
}
