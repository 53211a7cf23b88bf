//! Predicts which of a plan's cells this fleet cannot finish, and what it must download.

use std::collections::HashMap;

use itertools::Itertools;
use kernelyard_matrix::{Plan, PlannedCell};
use kernelyard_model::{Backend, Node, Version, fingerprint};
use kernelyard_proto::v1;
use kernelyard_toolchains::Recipe;
use tokio::time::timeout;

use super::INDEX_LIMIT;
use crate::{Services, class::Class, registry::NodeRegistry};

const SIZES_AT_ONCE: usize = 16;
/// What a toolchain counts as in a budget, if no size is known for any release of its tool.
const UNKNOWN_SIZE: u64 = 500_000_000;

/// Returns, for each cell, why it could not run to completion on these agents, if there is a
/// reason.
pub(crate) fn caveats(plan: &Plan, registry: &NodeRegistry, is_fleet: bool) -> Vec<Option<String>> {
    let mut known = HashMap::new();
    let of = |cell: &PlannedCell| {
        let classes = Class::of_jobs(cell, is_fleet);
        let kind = fingerprint(&(&classes, &cell.unpinned, &cell.unsupplied));
        known.entry(kind).or_insert_with(|| caveat(cell, &classes, registry)).clone()
    };
    plan.cells.iter().map(of).collect()
}

fn caveat(cell: &PlannedCell, classes: &[Class], registry: &NodeRegistry) -> Option<String> {
    if let Some(why) = &cell.unsupplied {
        return Some(format!("will not run: {why}"));
    }
    if let Some(why) = &cell.unpinned {
        return Some(format!("will be an error: {why}"));
    }
    if let Err(unschedulable) = registry.eligible(&classes[0]) {
        return Some(format!("will not run: {}", unschedulable.why));
    }
    classes[1..].iter().find_map(|class| {
        let need = class.needs.gpus.as_ref().filter(|need| !need.is_optional)?;
        match registry.eligible(class) {
            Ok(eligible) if eligible.gpus == need.count => None,
            Ok(_) => {
                let objection = registry.objection(class, need.count);
                let why =
                    objection.unwrap_or_else(|| format!("no node has {} × {need}", need.count));
                Some(format!("will only be built: {why}"))
            }
            Err(unschedulable) => Some(format!("its tests will wait: {}", unschedulable.why)),
        }
    })
}

/// Returns the toolchains that the cells need and that no agent has installed.
fn missing(cells: &[PlannedCell], registry: &NodeRegistry) -> Vec<Recipe> {
    let sandboxes = vec![Backend::Bubblewrap, Backend::Docker];
    let bare = Node { sandboxes, has_roots: true, ..Node::default() };
    let can_run = |cell: &&PlannedCell| cell.unpinned.is_none() && cell.unsupplied.is_none();
    let recipes = cells.iter().filter(can_run).flat_map(|cell| {
        let class = Class::of_jobs(cell, false).remove(0);
        let node = match registry
            .eligible(&class)
            .map(|eligible| registry.taking(&class, eligible).next())
        {
            Ok(Some(member)) => Some(&*member.node),
            Err(_) if registry.connected().next().is_some() => None,
            _ => Some(&bare),
        };
        node.into_iter()
            .flat_map(|node| cell.setups().flat_map(|setup| Recipe::all_for(setup, node)))
            .collect_vec()
    });
    let is_missing = |recipe: &Recipe| {
        let name = recipe.name();
        !registry.connected().any(|member| member.node.installed.contains(&name))
    };
    recipes.sorted().dedup().filter(is_missing).collect()
}

pub(crate) async fn downloads(plan: &Plan, services: &Services) -> Vec<v1::Download> {
    let recipes = missing(&plan.cells, &*services.registry().await);
    let download =
        |(recipe, bytes): (&Recipe, _)| v1::Download { toolchain: recipe.to_string(), bytes };
    recipes.iter().zip(sizes(&recipes, services).await).map(download).collect()
}

async fn sizes(recipes: &[Recipe], services: &Services) -> Vec<Option<u64>> {
    if recipes.is_empty() {
        return Vec::new();
    }
    let sizes = timeout(INDEX_LIMIT, services.cache.download_sizes(recipes)).await;
    sizes.ok().and_then(Result::ok).unwrap_or_else(|| vec![None; recipes.len()])
}

/// Takes the groups of cells in order, and returns for each whether its toolchains can be downloaded
/// within `budget` bytes. Toolchains share packages, so after one that does not fit, none does.
pub(crate) async fn within_downloads(
    groups: &[Vec<PlannedCell>],
    budget: u64,
    services: &Services,
) -> Vec<bool> {
    let needed = {
        let registry = services.registry().await;
        groups.iter().map(|cells| missing(cells, &registry)).collect_vec()
    };
    let recipes = needed.iter().flatten().unique_by(|recipe| recipe.name()).cloned().collect_vec();
    let tool = |recipe: &Recipe| Version::split(&recipe.to_string()).0.to_owned();
    // Finding a size takes a solver run, so the sizes far beyond the budget are not asked for.
    let mut asked = 0;
    let fitting = loop {
        asked = recipes.len().min(asked + SIZES_AT_ONCE);
        let sizes = sizes(&recipes[..asked], services).await;
        let largest = recipes
            .iter()
            .zip(&sizes)
            .filter_map(|(recipe, size)| Some((tool(recipe), (*size)?)))
            .into_grouping_map()
            .max();
        let guessed = recipes.iter().zip(sizes).map(|(recipe, size)| {
            size.or(largest.get(&tool(recipe)).copied()).unwrap_or(UNKNOWN_SIZE)
        });
        let totals = guessed.scan(0, |total, size| {
            *total += size;
            Some(*total)
        });
        let fitting = totals.take_while(|&total| total <= budget).count();
        if fitting < asked || asked == recipes.len() {
            break &recipes[..fitting];
        }
    };
    needed.iter().map(|own| own.iter().all(|recipe| fitting.contains(recipe))).collect()
}
