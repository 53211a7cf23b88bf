//! Chooses a cell's current result. That is the newest result, unless it did not get as far as the
//! check of an earlier failure.

use std::collections::HashSet;

use indexmap::IndexMap;
use itertools::Itertools;
use kernelyard_matrix::Selector;
use kernelyard_model::Check;
use kernelyard_reports::{Entry, Mark, Provenance};

/// How far a cell got in one result.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reach {
    /// The cell has not ended, or was cancelled.
    Nothing,
    /// The cell had an error, or no node could run it.
    Trouble,
    Excluded,
    /// The cell passed every check up to and including this one.
    Works(Check),
    Fails(Check),
}

impl Reach {
    pub fn of(entry: &Entry) -> Self {
        let check = entry.check.unwrap_or(Check::Discover);
        match entry.outcome {
            Mark::Passed | Mark::Built => Self::Works(check),
            Mark::Failed | Mark::Mixed => Self::Fails(check),
            Mark::Error | Mark::NotRun => Self::Trouble,
            Mark::Excluded => Self::Excluded,
            Mark::Cancelled | Mark::Untested | Mark::Expected => Self::Nothing,
        }
    }

    fn is_telling(self) -> bool {
        !matches!(self, Self::Nothing | Self::Trouble)
    }

    /// Picks the current result among the results of one set-up, which must be ordered newest
    /// first.
    ///
    /// A failure stays current until its check passes, so neither a run without a GPU nor an outage
    /// clears it. A pass stays current through an outage only on the same source, because it says
    /// nothing about a later commit.
    pub fn standing<'a, T: Copy>(
        results: &[(Self, T)],
        provenance: impl Fn(T) -> &'a Provenance,
    ) -> Option<T> {
        // Results from before an exclusion no longer count.
        let since = results.iter().take_while_inclusive(|(reach, _)| *reach != Self::Excluded);
        let mut passed = HashSet::<Check>::new();
        for &(reach, result) in since.clone() {
            match reach {
                Self::Fails(check) if !passed.iter().any(|later| later.includes(check)) => {
                    return Some(result);
                }
                Self::Works(check) => _ = passed.insert(check),
                _ => {}
            }
        }
        let mut ended = since.filter(|(reach, _)| *reach != Self::Nothing);
        let &(_, newest) = ended.clone().next().or(results.first())?;
        let pass = ended.find(|(reach, _)| matches!(reach, Self::Works(_))).map(|&(_, pass)| pass);
        let pass = pass.filter(|&pass| provenance(pass).has_source_of(provenance(newest)));
        Some(pass.unwrap_or(newest))
    }
}

/// Returns the current result of each cell that matches `only`. `entries` must be ordered newest
/// first.
pub fn standing(entries: &[Entry], only: &Selector) -> Vec<Entry> {
    let mut cells = IndexMap::<_, Vec<_>>::new();
    entries.iter().for_each(|entry| cells.entry(&entry.cell.id).or_default().push(entry));
    let stands = |results: Vec<&Entry>| {
        let matching = results.iter().copied().filter(|entry| only.matches(&entry.cell));
        let mut entry = of_one_cell(matching)?.clone();
        let present = &of_one_cell(results.into_iter())?.cell.resolved;
        // If a value such as `latest` now resolves to another release, show the old result under
        // its release number.
        for (axis, value) in &mut entry.cell.axes {
            if let Some(was) = entry.cell.resolved.get(axis)
                && present.get(axis) != Some(was)
            {
                value.clone_from(was);
            }
        }
        Some(entry)
    };
    cells.into_values().filter_map(stands).collect()
}

/// Returns one cell's current result. Once the cell has a result with different releases, results
/// with the earlier releases no longer count.
fn of_one_cell<'a>(newest_first: impl Iterator<Item = &'a Entry>) -> Option<&'a Entry> {
    let mut results = newest_first.map(|entry| (Reach::of(entry), entry)).collect_vec();
    if let Some(&(_, newest)) = results.iter().find(|(reach, _)| reach.is_telling()) {
        results.retain(|(reach, entry)| {
            !reach.is_telling() || entry.cell.setup() == newest.cell.setup()
        });
    }
    Reach::standing(&results, |entry| &entry.stamp)
}
