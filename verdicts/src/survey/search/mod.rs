//! The search behind `survey`, on numbers alone. It explains the failures so far by a few rules, and
//! picks the cells that are most likely to show those rules to be wrong or incomplete.

mod map;
mod picks;
mod probes;
mod rules;
mod space;

use itertools::Itertools;

pub(super) use self::{
    map::Map,
    picks::Picker,
    rules::{Rule, explain},
    space::{Space, Term},
};

/// The result of one trial.
#[derive(Clone, Copy, Debug)]
pub(super) struct Observation {
    /// The index of the cell in the [`Space`].
    pub cell: usize,
    pub seen: Seen,
    /// The depth of the check that failed, or else of the last check that the trial was to run.
    pub depth: usize,
    /// Whether the result is of an earlier survey, whose source may have been different.
    pub is_carried: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Seen {
    Passed,
    /// Cells with the same number have the same failure.
    Failed(usize),
    Unusable,
}

impl Observation {
    /// Whether the cell has passed the checks at `depth`. A cell that fails to compile has configured.
    pub(super) fn clears(&self, depth: usize) -> bool {
        match self.seen {
            Seen::Passed => self.depth >= depth,
            Seen::Failed(_) => self.depth > depth,
            Seen::Unusable => false,
        }
    }
}

/// Draws `count` cells that have not been run, uniformly. The draw depends only on the results so far.
pub(super) fn draw(map: &Map, count: usize, is_allowed: impl Fn(usize) -> bool) -> Vec<usize> {
    let run: std::collections::HashSet<_> = map.observations.iter().map(|own| own.cell).collect();
    let left = (0..map.space.len())
        .filter(|&cell| !run.contains(&cell) && map.is_usable(cell) && is_allowed(cell));
    left.k_smallest_by_key(count, |&cell| picks::scatter(cell, run.len())).collect()
}
