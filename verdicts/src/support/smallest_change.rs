//! Finds the smallest change to a machine's tools with which a project is expected to build.

use itertools::Itertools;
use kernelyard_model::{Axes, Version, axis};
use kernelyard_reports::{MappedAxis, SupportMap};

use super::{
    assessment::{Installed, releases_on},
    lookup::{Choice, Lookup},
};

/// The axes that a change may touch, from the easiest to the hardest.
const CHANGEABLE: [&str; 3] = [axis::CMAKE, axis::COMPILER, axis::TOOLKIT];
/// The most set-ups for which the search is made again, because the change so far does not suit them.
const MOST_SEARCHES: usize = 8;

/// How many tools change, how many of those must be installed, how hard they are to change, and how many
/// releases away the new ones are. Costs are compared in that order.
type Cost = [usize; 4];

/// For each axis, the value that replaces the machine's, if any.
type Change<'a, 'c> = Vec<Option<&'c Choice<'a>>>;

/// Returns a change that makes the first of `setups` work, and as many of the others as can be made to.
/// The set-ups have the same tools, and differ on the project's own axes.
pub(super) fn smallest_change<'a>(
    lookup: &Lookup<'a>,
    setups: &[&Vec<&Choice<'a>>],
    installed: &Installed,
) -> Option<Axes> {
    let axes = &lookup.map.axes;
    let options = axes
        .iter()
        .zip(setups[0])
        .map(|(axis, own)| options(lookup, axis, own, installed))
        .collect_vec();
    let combinations = options.iter().multi_cartesian_product().take(SupportMap::MAX_CELLS);
    let cost = |combination: &Vec<&(_, Cost)>| -> Cost {
        std::array::from_fn(|at| combination.iter().map(|(_, cost)| cost[at]).sum())
    };
    let changes = combinations
        .sorted_by_cached_key(cost)
        .map(|own| own.into_iter().map(|(choice, _)| choice.as_ref()).collect());
    let changes: Vec<Change> = changes.collect();
    let works = |change: &Change, setup: &[&Choice]| {
        lookup
            .find(&change.iter().zip(setup).map(|(new, own)| new.unwrap_or(own)).collect_vec())
            .works()
    };

    let (mut suited, mut searches) = (vec![setups[0]], 0);
    let mut best = changes.iter().find(|change| works(change, setups[0]))?;
    for &setup in &setups[1..] {
        suited.push(setup);
        if !works(best, setup) {
            searches += 1;
            let mut others = changes.iter().filter(|_| searches <= MOST_SEARCHES);
            match others.find(|change| suited.iter().rev().all(|setup| works(change, setup))) {
                Some(change) => best = change,
                None => _ = suited.pop(),
            }
        }
    }
    Some(
        axes.iter()
            .zip(best)
            .filter_map(|(axis, new)| Some((axis.name.clone(), (*new)?.release.clone())))
            .collect(),
    )
}

/// Returns what can take the place of `own`. The first option is to keep it.
fn options<'a>(
    lookup: &Lookup<'a>,
    axis: &'a MappedAxis,
    own: &Choice,
    installed: &Installed,
) -> Vec<(Option<Choice<'a>>, Cost)> {
    let effort = CHANGEABLE.iter().position(|name| *name == axis.name);
    let place = |release: &str| {
        axis.values.iter().filter(|value| value.split() < Version::split(release)).count()
    };
    let steps = |release: &str| match Version::split(&own.release) {
        // For a tool that is missing, the newest release is best.
        (_, None) => axis.values.len() - place(release),
        (tool, _) if tool == Version::split(release).0 => {
            place(release).abs_diff(place(&own.release))
        }
        _ => 2 * axis.values.len() - place(release),
    };
    let working = axis.values.iter().filter(|value| {
        value.works == Some(true) && !value.version().is_some_and(|own| own.is_candidate())
    });
    let present = releases_on(&axis.name, installed).map(|release| (release, 0));
    let others = present
        .chain(working.map(|value| (value.release.clone(), 1)))
        .filter(|(release, _)| *release != own.release);
    let changes = others.filter_map(|(release, to_install)| {
        let cost = [1, to_install, effort?, steps(&release)];
        Some((Some(lookup.choice(axis, &release)), cost))
    });
    [(None, [0; 4])].into_iter().chain(changes).collect()
}
