//! Lists the ways in which the conditions may still be wrong, each as the cells that would tell.

use std::collections::{BTreeMap, BTreeSet};

use super::{Condition, Seen, When, cell_set::CellSet, index::Index, pairs};

/// Doubts of one kind beyond this many wait for a later round, which bounds time and memory.
const MAX_DOUBTS: usize = 512;

/// Running any one cell of a set settles that doubt, or changes the conditions.
pub(super) struct Doubts {
    /// That a condition covers too much: these cells should fail.
    pub trials: Vec<Trial>,
    /// That the conditions cover too little: these cells should pass.
    pub rivals: Vec<CellSet>,
    /// For each condition.
    pub confirmed: Vec<bool>,
}

#[derive(Default)]
pub(super) struct Trial {
    pub doubts: Vec<CellSet>,
    /// How many cells are worth running for it at once.
    pub stake: usize,
}

impl Doubts {
    pub(super) fn new(index: &Index, seen: &[Seen], conditions: &[Condition]) -> Self {
        let mut doubts = Self {
            trials: Vec::new(),
            rivals: Vec::new(),
            confirmed: vec![true; conditions.len()],
        };
        let untried = CellSet::matching(seen.len(), |cell| seen[cell] == Seen::Untried);
        if untried.is_empty() {
            return doubts;
        }
        let pairs = pairs::never_passed(index, seen);
        let regions: Vec<_> = conditions.iter().map(|found| index.select(&found.when)).collect();
        let (covered, shared) = index.overlap(regions.iter());
        let open = untried.without(&pairs::hopeless(index, seen, &pairs));
        let field = Field {
            index,
            passed: CellSet::matching(seen.len(), |cell| seen[cell] == Seen::Passed),
            failed: CellSet::matching(seen.len(), |cell| matches!(seen[cell], Seen::Failed(_))),
            outside: open.without(&covered),
            open,
            shared,
        };

        // A pair that never passed may be the real cause of its failed cells, or be hidden by them.
        let mut contested = index.none();
        for cells in pairs.iter().map(|pair| pair.cells(index)) {
            if cells.meets(&field.outside) {
                contested = contested.or(&cells.and(&field.failed));
                if doubts.rivals.len() < MAX_DOUBTS {
                    doubts.rivals.push(cells.and(&field.outside));
                }
            }
        }

        let witnesses = witnesses(index, seen, conditions, &regions);
        let mut capacity = MAX_DOUBTS;
        for (at, Condition { when, .. }) in conditions.iter().enumerate() {
            let (region, witnesses) = (&regions[at], &witnesses[at]);
            let (mut trial, mut wider) = (Trial::default(), Vec::new());
            if capacity > 0 {
                trial = field.too_wide(when, region, witnesses);
            }
            // A guess from one cell is likely to fall, and its edges with it.
            if capacity > 0 && (trial.doubts.is_empty() || witnesses.len() > 1) {
                wider = field.too_narrow(when, region);
            }
            let settled = capacity > 0 && trial.doubts.is_empty() && wider.is_empty();
            doubts.confirmed[at] = !region.meets(&untried)
                || settled && witnesses.len() > 1 && !witnesses.meets(&contested);
            capacity = capacity.saturating_sub(trial.doubts.len() + wider.len());
            doubts.rivals.extend(wider);
            doubts.trials.push(trial);
        }
        doubts
    }
}

/// For each condition, the cells with its failure that no other condition of that failure covers.
fn witnesses(
    index: &Index,
    seen: &[Seen],
    conditions: &[Condition],
    regions: &[CellSet],
) -> Vec<CellSet> {
    let mut by_failure = BTreeMap::<_, Vec<_>>::new();
    for (condition, region) in conditions.iter().zip(regions) {
        by_failure.entry(condition.failure).or_default().push(region);
    }
    let mut witnesses = Vec::new();
    // The conditions are sorted by failure, so this keeps their order.
    for (failure, regions) in by_failure {
        let failed = CellSet::matching(seen.len(), |cell| seen[cell] == Seen::Failed(failure));
        let alone = failed.without(&index.overlap(regions.iter().copied()).1);
        witnesses.extend(regions.iter().map(|region| region.and(&alone)));
    }
    witnesses
}

/// The whole matrix, as the results and the conditions divide it.
struct Field<'a> {
    index: &'a Index<'a>,
    passed: CellSet,
    failed: CellSet,
    /// Untried, and worth trying.
    open: CellSet,
    /// Open, and covered by no condition.
    outside: CellSet,
    /// Covered by several conditions.
    shared: CellSet,
}

impl Field<'_> {
    /// For each value that the condition might gain, the cells that it would gain.
    fn too_narrow(&self, when: &When, region: &CellSet) -> Vec<CellSet> {
        // One cell alone is most likely flaky, and not worth a try of every value of every axis.
        if region.len() == 1 && when.len() > 2 {
            return Vec::new();
        }
        let mut doubts = Vec::new();
        for &(axis, _) in when {
            let across = self.index.select_across(when, axis);
            let (passed, outside) = (across.and(&self.passed), across.and(&self.outside));
            let values = self.index.having[axis].iter();
            let values = values.filter(|having| having.meets(&outside) && !having.meets(&passed));
            doubts.extend(values.map(|having| having.and(&outside)).take(MAX_DOUBTS));
        }
        doubts
    }

    /// For each part of the condition that has yet to be seen to fail, the cells to try.
    fn too_wide(&self, when: &When, region: &CellSet, witnesses: &CellSet) -> Trial {
        if !region.meets(&self.open) {
            return Trial::default();
        }
        let index = self.index;
        let unnamed = (0..index.axes()).filter(|axis| when.iter().all(|term| term.0 != *axis));
        let unnamed: Vec<_> = unnamed.collect();
        if when.len() > 2 && witnesses.len() < when.len() {
            let neighbours = self.neighbours(witnesses, &unnamed);
            if !neighbours.is_empty() {
                return Trial { stake: neighbours.len(), doubts: neighbours };
            }
        }

        let mut doubts = Vec::new();
        let mut doubt = |part: CellSet| {
            if doubts.len() < MAX_DOUBTS && !part.meets(witnesses) {
                doubts.extend(self.telling(&part));
            }
        };
        // Each combination of the values that it names.
        let named = |cell: usize| when.iter().map(|term| index.cells[cell][term.0]).collect();
        let mut met: BTreeSet<Vec<_>> = witnesses.iter().map(named).collect();
        let combinations = region.and(&self.open);
        let combinations = combinations.iter().filter(|&cell| met.insert(named(cell)));
        for cell in combinations {
            let having = when.iter().map(|&(axis, _)| &index.having[axis][index.cells[cell][axis]]);
            doubt(having.fold(region.clone(), |part, having| part.and(having)));
        }
        // Each value of the other axes.
        let others = || unnamed.iter().flat_map(|&axis| &index.having[axis]);
        others().for_each(|having| doubt(region.and(having)));
        for (axis, values) in when {
            for part in values.iter().map(|&value| region.and(&index.having[*axis][value])) {
                if when.len() == 1 {
                    // Or it might stand for a fault of two axes.
                    others().for_each(|having| doubt(part.and(having)));
                } else if let Some(witness) = part.and(witnesses).iter().next() {
                    // Or this value might owe its place to one flaky cell, or to a third axis.
                    for &other in &unnamed {
                        doubt(part.without(&index.having[other][index.cells[witness][other]]));
                    }
                }
            }
        }
        // The more failures it alone explains, the less likely a pass that wastes the round.
        Trial { doubts, stake: witnesses.len().max(1) }
    }

    /// The cells of `part` to try. A failure says most where no other condition expects one.
    fn telling(&self, part: &CellSet) -> Option<CellSet> {
        let open = part.and(&self.open);
        let alone = open.without(&self.shared);
        if !alone.is_empty() {
            return Some(alone);
        }
        (!open.is_empty() && !part.meets(&self.failed)).then_some(open)
    }

    /// For each of `axes`, the cells that differ from a witness on it and on as little else as can
    /// be. Long conditions are too many to refute one by one: this shows which axes matter.
    fn neighbours(&self, witnesses: &CellSet, axes: &[usize]) -> Vec<CellSet> {
        let index = self.index;
        let Some(witness) = witnesses.iter().next() else { return Vec::new() };
        let alike = |axis: usize| &index.having[axis][index.cells[witness][axis]];
        let usable = self.open.or(&self.passed).or(&self.failed);
        let nearest = |&axis: &usize| {
            let closer = |near: CellSet, other| match near.meets(alike(other)) {
                true => near.and(alike(other)),
                false => near,
            };
            let named_first = (0..index.axes()).filter(|axis| !axes.contains(axis));
            named_first.chain(axes.iter().copied()).fold(usable.without(alike(axis)), closer)
        };
        let untold = |near: &CellSet| !near.is_empty() && near.without(&self.open).is_empty();
        axes.iter().map(nearest).filter(untold).collect()
    }
}
