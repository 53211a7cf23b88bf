//! Picks the cells of the next round, so that each settles as many probes as possible.

use std::{cmp::Reverse, collections::HashSet};

use itertools::Itertools;

use super::{
    Map, Seen,
    map::Region,
    probes::{Probe, Probes},
    space::all_hold,
};

/// The most cells that are compared for one probe.
const SAMPLE: usize = 500;
/// A round tests the corners of one rule with at most this many cells, since one surprise makes the
/// others pointless.
const CELLS_PER_RULE: usize = 2;

pub(in crate::survey) struct Picker<'a, F> {
    pub map: &'a Map<'a>,
    probes: Probes,
    is_allowed: F,
    /// The cells that would tell nothing new at the map's depth.
    done: HashSet<usize>,
    /// The cells that have only been configured. Running one of them further is no new build.
    begun: HashSet<usize>,
}

impl<'a, F: Fn(usize) -> bool> Picker<'a, F> {
    pub(in crate::survey) fn new(map: &'a Map<'a>, is_allowed: F) -> Self {
        let (done, begun): (Vec<_>, _) = map
            .observations
            .iter()
            .partition(|own| own.seen != Seen::Passed || own.depth >= map.depth);
        let [done, begun] = [done, begun]
            .map(|own: Vec<&super::Observation>| own.iter().map(|own| own.cell).collect());
        Self { map, probes: map.probes(), is_allowed, done, begun }
    }

    /// Returns up to `count` of the cells without which the map cannot be believed. The corners wait
    /// for the values, because each new result may move them.
    pub(in crate::survey) fn necessary(&self, count: usize) -> Vec<usize> {
        match self.settle(&self.probes.values, count, usize::MAX) {
            none if none.is_empty() => {
                self.settle(&self.probes.corners, count, CELLS_PER_RULE.max(count / 4))
            }
            cells => cells,
        }
    }

    pub(in crate::survey) fn has_tried_every_value(&self) -> bool {
        self.settle(&self.probes.values, 1, usize::MAX).is_empty()
    }

    pub(in crate::survey) fn spare(&self, count: usize) -> Vec<usize> {
        self.settle(&self.probes.spare, count, usize::MAX)
    }

    fn settle(&self, probes: &[Probe], count: usize, per_rule: usize) -> Vec<usize> {
        let mut picks = Vec::new();
        for probe in probes {
            if picks.len() >= count {
                break;
            }
            let of_rule = picks.iter().filter(|&&cell| {
                probe.region == Some(self.map.regions[cell]) && probe.region != Some(Region::Works)
            });
            if of_rule.count() < per_rule && !picks.iter().any(|&cell| self.settles(cell, probe)) {
                picks.extend(self.best_for(probe, &picks));
            }
        }
        picks
    }

    fn settles(&self, cell: usize, Probe { region, terms }: &Probe) -> bool {
        region.map_or(self.map.is_usable(cell), |region| self.map.regions[cell] == region)
            && all_hold(terms, self.map.space.row(cell))
    }

    fn best_for(&self, probe: &Probe, picks: &[usize]) -> Option<usize> {
        let Map { space, observations, .. } = self.map;
        let seed = observations.len() + picks.len();
        let fitting = (0..space.len()).filter(|&cell| {
            self.settles(cell, probe) && !self.done.contains(&cell) && (self.is_allowed)(cell)
        });
        let sample = fitting
            .k_smallest_by_key(SAMPLE, |&cell| (!self.begun.contains(&cell), scatter(cell, seed)));
        let Probes { values, corners, spare } = &self.probes;
        let open = [values, corners, spare].map(|probes| {
            let alike = probes.iter().filter(|other| other.region == probe.region);
            alike.filter(|other| !picks.iter().any(|&cell| self.settles(cell, other))).collect_vec()
        });
        sample.min_by_key(|&cell| {
            let row = space.row(cell);
            let gains = open
                .each_ref()
                .map(|probes| probes.iter().filter(|other| all_hold(&other.terms, row)).count());
            (self.map.risk(row), Reverse((self.begun.contains(&cell), gains)))
        })
    }
}

/// Returns a number that looks random. It is SplitMix64's output function.
pub(super) fn scatter(item: usize, seed: usize) -> u64 {
    let mut bits = (item as u64 ^ (seed as u64).rotate_left(32))
        .wrapping_add(1)
        .wrapping_mul(0x9e37_79b9_7f4a_7c15);
    bits = (bits ^ (bits >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    bits = (bits ^ (bits >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
    bits ^ (bits >> 31)
}
