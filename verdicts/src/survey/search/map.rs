//! Applies a set of rules to every cell.

use std::collections::HashSet;

use itertools::Itertools;

use super::{Observation, Rule, Seen, Space, Term};

/// After this many trials without a result, a value or a combination is not tried again.
pub(super) const MOST_ATTEMPTS: usize = 2;

pub(in crate::survey) struct Map<'a> {
    pub space: &'a Space,
    pub observations: &'a [Observation],
    /// The depth of the last check that a cell must pass to count as working.
    pub depth: usize,
    pub rules: Vec<Rule>,
    /// The region of each cell.
    pub(super) regions: Vec<Region>,
    /// The values, as `(axis, value)`, that have given a result.
    proven: HashSet<(usize, u16)>,
    /// The other values that have been tried.
    suspects: HashSet<(usize, u16)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Region {
    Works,
    /// The rule with this index decides how the cell fails.
    Rule(u16),
    /// The cell is within unrelated rules, so that running it would test none of them.
    Shared,
    /// The cell is not expected to give a result.
    Unusable,
}

impl<'a> Map<'a> {
    pub(in crate::survey) fn new(
        space: &'a Space,
        observations: &'a [Observation],
        rules: Vec<Rule>,
        depth: usize,
    ) -> Self {
        let values = |cell: usize| space.row(cell).iter().copied().enumerate();
        let has_result =
            |own: &&Observation| own.clears(depth) || matches!(own.seen, Seen::Failed(_));
        let with_result: HashSet<_> =
            observations.iter().filter(has_result).map(|own| own.cell).collect();
        let proven: HashSet<_> = with_result.iter().flat_map(|&cell| values(cell)).collect();
        let wasted =
            observations.iter().filter(|own| own.seen == Seen::Unusable && own.depth <= depth);
        let wasted = wasted.map(|own| own.cell).filter(|cell| !with_result.contains(cell));
        let unproven = |cell| values(cell).filter(|value| !proven.contains(value));
        let suspects = wasted.clone().flat_map(unproven).collect();
        let mut blamed =
            wasted.clone().filter_map(|cell| unproven(cell).exactly_one().ok()).counts();
        blamed.retain(|_, attempts| *attempts >= MOST_ATTEMPTS);

        let region = |row: &[u16]| match blamed.keys().any(|&(axis, value)| row[axis] == value) {
            true => Region::Unusable,
            false => region(&rules, row),
        };
        let mut regions = space.rows().map(region).collect_vec();
        wasted.for_each(|cell| regions[cell] = Region::Unusable);
        Self { space, observations, depth, rules, regions, proven, suspects }
    }

    /// Rates how likely a cell is to give no result. A suspect value is best tried among proven ones, so
    /// that another trial without a result can be blamed on it.
    pub(super) fn risk(&self, row: &[u16]) -> usize {
        let values = row.iter().copied().enumerate();
        match !self.suspects.is_empty()
            && values.clone().any(|value| self.suspects.contains(&value))
        {
            true => values.filter(|value| !self.proven.contains(value)).count(),
            false => 0,
        }
    }

    pub(in crate::survey) fn works(&self, cell: usize) -> bool {
        !self.rules.iter().any(|rule| rule.covers(self.space.row(cell)))
    }

    pub(super) fn is_usable(&self, cell: usize) -> bool {
        self.regions[cell] != Region::Unusable
    }

    /// Returns the indices of the observations that have passed all checks up to the map's depth.
    pub(in crate::survey) fn passes(&self) -> impl Iterator<Item = usize> + Clone {
        self.observations.iter().positions(|own| own.clears(self.depth) && self.works(own.cell))
    }

    /// Returns the indices of the observations whose failure only this rule explains.
    pub(in crate::survey) fn failures_of(
        &self,
        rule: usize,
    ) -> impl Iterator<Item = usize> + Clone {
        let Rule { failure, .. } = self.rules[rule];
        self.observations.iter().positions(move |own| {
            let row = self.space.row(own.cell);
            let alike =
                self.rules.iter().positions(|other| other.failure == failure && other.covers(row));
            own.seen == Seen::Failed(failure)
                && (alike.eq([rule]) || self.regions[own.cell] == Region::Rule(rule as u16))
        })
    }

    /// Returns the usable cells that differ from `row` only by an older version on `axis`, the nearest first.
    pub(in crate::survey) fn older_cells(
        &self,
        row: &[u16],
        axis: usize,
    ) -> impl Iterator<Item = usize> {
        (self.space.group_of(axis, row[axis]).low..row[axis])
            .rev()
            .filter_map(move |value| self.cell_with(row, axis, value))
    }

    /// Returns the cell that differs from `row` by this value, if it is usable.
    pub(super) fn cell_with(&self, row: &[u16], axis: usize, value: u16) -> Option<usize> {
        let mut moved = row.to_vec();
        moved[axis] = value;
        self.space.find(&moved).filter(|&cell| self.is_usable(cell))
    }

    pub(in crate::survey) fn row_of(&self, observation: usize) -> &'a [u16] {
        self.space.row(self.observations[observation].cell)
    }
}

/// Among several rules, those of the earliest check decide. If they name the same axes, the narrowest does.
fn region(rules: &[Rule], row: &[u16]) -> Region {
    let mut covering = rules.iter().enumerate().filter(|(_, rule)| rule.covers(row));
    let Some(mut deciding) = covering.next() else { return Region::Works };
    let axes = |rule: &Rule| rule.terms.iter().map(|term| term.axis).collect_vec();
    let size =
        |rule: &Rule| rule.terms.iter().map(|term: &Term| term.values().len()).product::<usize>();
    // The rules are sorted by depth.
    for other in covering.take_while({
        let depth = deciding.1.depth;
        move |(_, rule)| rule.depth == depth
    }) {
        if axes(other.1) != axes(deciding.1) {
            return Region::Shared;
        } else if size(other.1) < size(deciding.1) {
            deciding = other;
        }
    }
    Region::Rule(deciding.0 as u16)
}
