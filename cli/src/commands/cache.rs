//! The `cache` command, which lists, prunes and fills this machine's toolchain cache.

use std::{collections::HashSet, path::Path};

use itertools::Itertools;
use jiff::Timestamp;
use kernelyard_agent::{Folders, Options, Reach, program};
use kernelyard_dashboards::size;
use kernelyard_model::{Setup, fingerprint};
use kernelyard_proto::decode_all;
use kernelyard_toolchains::{Cache, Environment, Listed, Removed, Toolbox};
use serde_json::json;

use super::CommandResult;
use crate::{
    arguments::{self, CacheCommand, Cells, Prune},
    failure::{Exit, Failure},
    project::Project,
    session::Session,
    terminal::{self, count, listing, plain, progress},
};

pub(super) async fn cache(url: Option<String>, arguments: arguments::Cache) -> CommandResult {
    let Folders { home, cache } = Folders::from_env();
    let cache = Cache::new(cache).on(Reach::from_env().host(&home));
    match arguments.command {
        None | Some(CacheCommand::List) => list(&cache, arguments.json).await,
        Some(CacheCommand::Prune(limits)) => prune(&cache, limits, arguments.json).await,
        Some(CacheCommand::Fill(cells)) => {
            let interrupted = program::interruption();
            let filled = interrupted.run_until_cancelled(fill(&cache, url, cells)).await;
            let exit = filled.ok_or_else(|| Failure::infra_error("interrupted"))??;
            list(&cache, arguments.json).await.and(Ok(exit))
        }
    }
}

async fn list(cache: &Cache, as_json: bool) -> CommandResult {
    let (limit, (toolchains, bytes)) = (Cache::limit()?, cache.list().await);
    let last_used =
        |toolchain: &Listed| Timestamp::try_from(toolchain.last_used).unwrap_or_default();
    if as_json {
        let toolchains = toolchains.iter().map(|toolchain| {
            let Listed { name, title, bytes, packages, .. } = toolchain;
            let last_used = last_used(toolchain);
            json!({ "name": name, "title": title, "bytes": bytes, "used_at": last_used, "packages": packages })
        });
        let toolchains = toolchains.collect_vec();
        terminal::print_json(&json!({ "toolchains": toolchains, "bytes": bytes, "limit": limit }))?;
        return Ok(Exit::Success);
    }
    let rows = toolchains.iter().map(|toolchain| {
        let time = terminal::local_time(last_used(toolchain));
        vec![size(toolchain.bytes), time, plain(&toolchain.title)]
    });
    terminal::print(format!(
        "{}{} in {}, of at most {}.\n",
        listing(["size", "last used", "toolchain"], rows),
        count(toolchains.len(), "toolchain"),
        size(bytes),
        size(limit),
    ))?;
    Ok(Exit::Success)
}

async fn prune(
    cache: &Cache,
    Prune { down_to, unused_for }: Prune,
    as_json: bool,
) -> CommandResult {
    let Removed { titles, bytes, in_use } =
        cache.prune(down_to.map(|size| size.0), unused_for.unwrap_or_default()).await?;
    if as_json {
        terminal::print_json(
            &json!({ "removed": titles, "freed_bytes": bytes, "in_use": in_use }),
        )?;
        return Ok(Exit::Success);
    }
    let removed = titles.iter().map(|title| format!("removed {}\n", plain(title)));
    let kept = in_use.iter().map(|title| format!("kept {}, which is in use\n", plain(title)));
    terminal::print(format!("{}Freed {}.\n", removed.chain(kept).join(""), size(bytes)))?;
    Ok(Exit::Success)
}

/// Prepares each cell's environment in the same way as a run, so that everything a run needs gets
/// cached.
async fn fill(cache: &Cache, url: Option<String>, cells: Cells) -> CommandResult {
    let (project, session) = (Project::open(cells)?, Session::open(url).await?);
    let ask = async { Ok(session.connection.runs().plan(project.request.clone()).await?) };
    let cells = session.with_agent(Options::default(), ask).await?.into_inner().cells;
    if cells.is_empty() {
        return Err(Failure::bad_input("the plan has no cell; `kernelyard plan` says why"));
    }
    let (setups, unsupplied): (Vec<_>, Vec<_>) = cells
        .into_iter()
        .flat_map(|cell| match cell.setups.is_empty() {
            true => vec![Err(cell.caveat.unwrap_or_default())],
            false => cell.setups.into_iter().map(Ok).collect(),
        })
        .partition_result();
    let setups: Vec<Setup> = decode_all(setups)?;

    let toolbox = Toolbox::probe(cache.clone()).await?;
    let (spinner, progress) = progress::of_installations();
    // Keep every toolchain in use until the end, so that installing a later one cannot evict an
    // earlier one.
    let (mut held, mut environments, mut problems) = (HashSet::new(), Vec::new(), unsupplied);
    for setup in setups.iter().unique_by(fingerprint) {
        let prepare = async {
            let environment =
                Environment::prepare(setup, &toolbox, &project.source, None, &progress).await?;
            toolbox.fetch_ccache(setup, &progress).await.map(|()| environment)
        };
        match prepare.await {
            Ok(environment) => {
                let before = held.len();
                held.extend(environment.toolchains().map(Path::to_owned));
                environments.extend((held.len() > before).then_some(environment));
            }
            Err(error) => problems.push(error.to_string()),
        }
    }
    spinner.finish_and_clear();
    problems.iter().unique().for_each(terminal::warn);
    Ok(if problems.is_empty() { Exit::Success } else { Exit::NoVerdict })
}
