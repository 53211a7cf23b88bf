//! The `lock` command, which writes the exact packages of a project's toolchains to a file.

use std::{fs, io::Write, os::unix::fs::PermissionsExt, path::Path};

use itertools::Itertools;
use kernelyard_agent::{Folders, Options, Reach, program};
use kernelyard_matrix::{LockFile, LockedToolchain, MatrixFile};
use kernelyard_model::Setup;
use kernelyard_proto::{decode_all, v1};
use kernelyard_toolchains::{Cache, Toolbox};

use super::CommandResult;
use crate::{
    arguments::{self, Cells},
    failure::{Exit, Failure},
    project::Project,
    session::Session,
    terminal::{self, count, plain, progress},
};

pub(super) async fn lock(url: Option<String>, arguments: arguments::Lock) -> CommandResult {
    let project = Project::open_without_lock(Cells::at(arguments.path))?;
    let interrupted = program::interruption();
    let solved = interrupted.run_until_cancelled(solve(url, &project)).await;
    let new = solved.ok_or_else(|| Failure::infra_error("interrupted"))??;

    let path = &project.lock_file;
    let old = fs::read_to_string(path).ok().and_then(|text| LockFile::parse(&text).ok());
    let old = old.as_ref().map_or(&[][..], LockFile::toolchains);
    replace(path, &new.to_toml())
        .map_err(|why| Failure::infra_error(format!("cannot write {}: {why}", path.display())))?;
    terminal::print(format!(
        "{}Locked {} in {}.\n",
        differences(old, new.toolchains()),
        count(new.toolchains().len(), "toolchain"),
        path.strip_prefix(".").unwrap_or(path).display()
    ))?;
    Ok(Exit::Success)
}

async fn solve(url: Option<String>, project: &Project) -> Result<LockFile, Failure> {
    let setups = setups(url, project).await?;
    let Folders { home, cache } = Folders::from_env();
    let toolbox = Toolbox::probe(Cache::new(cache).on(Reach::from_env().host(&home))).await?;
    let (spinner, progress) = progress::of_installations();
    let solved = toolbox.solve(&setups, &progress).await;
    spinner.finish_and_clear();
    Ok(LockFile::new(solved?.into_iter().map(|(recipe, packages)| {
        let (tool, release) =
            recipe.tool().map(|(tool, release)| (tool.to_owned(), release.cloned())).unzip();
        LockedToolchain {
            tool,
            release: release.flatten(),
            title: recipe.title(),
            platform: recipe.platform(),
            packages,
        }
    })))
}

/// Returns the set-ups of the cells of every plan that follows the lock file.
async fn setups(url: Option<String>, project: &Project) -> Result<Vec<Setup>, Failure> {
    let file = MatrixFile::parse(&project.request.file).unwrap_or_default();
    let plans = file
        .plans()
        .map(Some)
        .pad_using(1, |_| None)
        .filter(|plan| file.uses_lock(*plan))
        .collect_vec();
    let session = Session::open(url).await?;
    let ask = async {
        let mut cells = Vec::new();
        for plan in plans {
            let request = v1::PlanRequest {
                plan: plan.map(str::to_owned),
                without_downloads: true,
                ..project.request.clone()
            };
            cells.extend(session.connection.runs().plan(request).await?.into_inner().cells);
        }
        Ok(cells)
    };
    let cells = session.with_agent(Options::default(), ask).await?;
    if let Some(why) = cells
        .iter()
        .filter_map(|cell| cell.caveat.as_ref())
        .find(|why| why.starts_with("will be an error"))
    {
        return Err(Failure::infra_error(format!("nothing was locked, because a cell {why}")));
    }
    Ok(decode_all(cells.into_iter().flat_map(|cell| cell.setups).collect())?)
}

/// Writes the file in one step, so that an interruption leaves the old one.
fn replace(path: &Path, text: &str) -> std::io::Result<()> {
    let path = std::path::absolute(path)?;
    let mut file = tempfile::Builder::new()
        .permissions(fs::Permissions::from_mode(0o666))
        .tempfile_in(path.parent().unwrap_or(&path))?;
    file.write_all(text.as_bytes())?;
    file.persist(path)?;
    Ok(())
}

/// Returns a line for each toolchain that was added, updated or removed.
fn differences(old: &[LockedToolchain], new: &[LockedToolchain]) -> String {
    let has = |list: &[LockedToolchain], own: &LockedToolchain| {
        list.iter().any(|other| (&other.title, other.platform) == (&own.title, own.platform))
    };
    let changed = new
        .iter()
        .filter(|own| !old.contains(own))
        .map(|own| (if has(old, own) { "updated" } else { "added" }, own));
    let removed = old.iter().filter(|own| !has(new, own)).map(|own| ("removed", own));
    changed
        .chain(removed)
        .map(|(verb, own)| format!("{verb} {} ({})\n", plain(&own.title), own.platform))
        .join("")
}
