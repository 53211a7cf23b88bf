//! Keeps lanes in order while their ranks change.
//!
//! Starting a job changes its project's share, and with it the rank of all that project's lanes.
//! There can be a lane for each agent, so lanes that keep their order among themselves form a
//! group, and only the groups are sorted again.

use std::{cmp::Reverse, hash::Hash};

use itertools::Itertools;

/// The groups, and the lanes in each, are in reverse order, so that the next lane is cheap to remove.
pub(super) struct LaneOrder<L> {
    groups: Vec<Vec<L>>,
    /// The rest of the group whose lane was taken last.
    open: Vec<L>,
}

impl<L> LaneOrder<L> {
    pub(super) fn new<G: Hash + Eq, R: Ord>(
        mut lanes: Vec<L>,
        group: impl Fn(&L) -> G,
        rank: impl Fn(&L) -> R,
    ) -> Self {
        lanes.sort_by_cached_key(|lane| Reverse(rank(lane)));
        let groups = lanes.into_iter().into_group_map_by(group).into_values().collect();
        let mut order = Self { groups, open: Vec::new() };
        order.rank_again(None, rank);
        order
    }

    /// Removes the lane with the lowest rank.
    pub(super) fn take<R: Ord>(&mut self, rank: impl Fn(&L) -> R) -> Option<L> {
        if let Some(own) = self.open.last().map(&rank) {
            let at = self
                .groups
                .partition_point(|group| group.last().is_some_and(|lane| rank(lane) > own));
            self.groups.insert(at, std::mem::take(&mut self.open));
        }
        self.open = self.groups.pop()?;
        self.open.pop()
    }

    /// Restores the order after the ranks have changed. `rest` is what remains of the last lane.
    pub(super) fn rank_again<R: Ord>(&mut self, rest: Option<L>, rank: impl Fn(&L) -> R) {
        if let Some(lane) = rest {
            self.open.insert(self.open.partition_point(|other| rank(other) > rank(&lane)), lane);
        }
        self.groups.sort_by_cached_key(|group| Reverse(group.last().map(&rank)));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lanes_come_in_the_order_that_sorting_all_of_them_would_give() {
        let mut random = fastrand::Rng::with_seed(24);
        let mut all = (0..300).map(|job| (random.usize(..5), job)).collect_vec();
        let rank = |shares: [u32; 5]| move |&(project, job): &(usize, u32)| (shares[project], job);
        let mut shares = [0; 5];
        let mut order = LaneOrder::new(all.clone(), |lane| lane.0, rank(shares));
        while let Some(first) = all.iter().copied().position_min_by_key(rank(shares)) {
            let (project, job) = all.swap_remove(first);
            assert_eq!(order.take(rank(shares)), Some((project, job)));
            if random.bool() {
                shares[project] += 1;
                let rest = random.bool().then(|| (project, job + 300));
                all.extend(rest);
                order.rank_again(rest, rank(shares));
            }
        }
        assert_eq!(order.take(rank(shares)), None);
    }
}
