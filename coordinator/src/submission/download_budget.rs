//! Decides which of a survey's releases fit into a download budget.

use itertools::Itertools;
use kernelyard_matrix::PlannedCell;
use kernelyard_model::Version;
use kernelyard_toolchains::Recipe;

use super::forecast::{missing, sizes};
use crate::Services;

const SIZES_AT_ONCE: usize = 16;
/// What a toolchain counts as in a budget, if no size is known for any release of its tool.
const UNKNOWN_SIZE: u64 = 500_000_000;

/// Returns, for each group of cells, whether its toolchains can be downloaded within `budget` bytes.
///
/// The toolchains are counted in order, up to the first that does not fit. The size of a later one would
/// be too small, because it leaves out the packages that it shares with the earlier ones.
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
