//! Which of a cell's results stands: its newest, but for one that has not come as far as a failure.

use std::collections::HashMap;

use indexmap::IndexMap;
use itertools::Itertools;
use kernelyard_matrix::{Check, Entry, Mark, Selector};

/// How much a result says of its cell.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reach {
    /// It has not ended, or was cancelled.
    Nothing,
    /// The fleet has failed it.
    Trouble,
    Excluded,
    /// Up to and including this check.
    Works(Check),
    Fails(Check),
}

impl Reach {
    /// Their places here are stored.
    pub const ALL: [Self; 11] = {
        use Check::{Bench, Compile, Discover, Test};
        use Reach::{Excluded, Fails, Nothing, Trouble, Works};
        [
            Nothing,
            Trouble,
            Excluded,
            Works(Discover),
            Fails(Discover),
            Works(Compile),
            Fails(Compile),
            Works(Test),
            Fails(Test),
            Works(Bench),
            Fails(Bench),
        ]
    };

    pub fn of(entry: &Entry) -> Self {
        let check = entry.check.unwrap_or(Check::Discover);
        match entry.outcome {
            Mark::Passed | Mark::Built => Self::Works(check),
            Mark::Failed | Mark::Mixed => Self::Fails(check),
            Mark::Error | Mark::NotRun => Self::Trouble,
            Mark::Excluded => Self::Excluded,
            Mark::Cancelled | Mark::Untested => Self::Nothing,
        }
    }

    fn is_telling(self) -> bool {
        !matches!(self, Self::Nothing | Self::Trouble)
    }

    /// Of one set-up's results, the newest first. A night without a GPU has not mended a test, nor an outage anything.
    pub fn standing<T: Copy>(results: &[(Self, T)]) -> Option<T> {
        // What came before an exclusion is over.
        let since = results.iter().take_while_inclusive(|it| it.0 != Self::Excluded);
        let mut mended = None;
        for &(reach, result) in since.clone() {
            match reach {
                Self::Fails(check) if Some(check) > mended => return Some(result),
                Self::Works(check) => mended = mended.max(Some(check)),
                _ => {}
            }
        }
        let first = since.min_by_key(|it| (!matches!(it.0, Self::Works(_)), it.0 == Self::Nothing));
        first.map(|it| it.1)
    }
}

/// The entry that stands, of each cell that matches. The newest of `entries` come first.
pub fn standing(entries: &[Entry], only: &Selector) -> Vec<Entry> {
    let (mut present, mut matching) = (HashMap::new(), IndexMap::<_, Vec<_>>::new());
    for (reach, entry) in entries.iter().map(|it| (Reach::of(it), it)) {
        if reach.is_telling() {
            present.entry(&entry.cell.id).or_insert(&entry.cell.resolved);
        }
        if only.matches(&entry.cell) {
            matching.entry(&entry.cell.id).or_default().push((reach, entry));
        }
    }
    let stands = |mut results: Vec<(Reach, &Entry)>| {
        if let Some(&(_, newest)) = results.iter().find(|it| it.0.is_telling()) {
            results.retain(|it| it.1.cell.resolved == newest.cell.resolved);
        }
        let mut entry = Reach::standing(&results)?.clone();
        // What `latest` once stood for is not to be shown under that name.
        for (axis, value) in &mut entry.cell.axes {
            if let Some((was, now)) = entry.cell.resolved.get(axis).zip(present.get(&entry.cell.id))
                && now.get(axis) != Some(was)
            {
                value.clone_from(was);
            }
        }
        Some(entry)
    };
    matching.into_values().filter_map(stands).collect()
}
