//! Predicts which of a plan's cells this fleet cannot finish, and what it must download.

use std::collections::HashMap;

use itertools::Itertools;
use kernelyard_matrix::{Plan, PlannedCell};
use kernelyard_model::{Backend, Node, fingerprint};
use kernelyard_proto::v1;
use kernelyard_toolchains::Recipe;
use tokio::time::timeout;

use super::INDEX_LIMIT;
use crate::{Services, class::Class, registry::NodeRegistry};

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
pub(super) fn missing(cells: &[PlannedCell], registry: &NodeRegistry) -> Vec<Recipe> {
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

pub(super) async fn sizes(recipes: &[Recipe], services: &Services) -> Vec<Option<u64>> {
    if recipes.is_empty() {
        return Vec::new();
    }
    let sizes = timeout(INDEX_LIMIT, services.cache.download_sizes(recipes)).await;
    sizes.ok().and_then(Result::ok).unwrap_or_else(|| vec![None; recipes.len()])
}
