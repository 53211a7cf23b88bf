//! Splits tests into shards that take about equally long.

use std::{cmp::Reverse, collections::BTreeMap};

use itertools::Itertools;
use kernelyard_model::Shard;

/// Returns the tests of one shard. Each of the `groups` stays together, and the result does not
/// depend on their order. A test without an earlier time counts as an average one.
pub(crate) fn tests_of(
    shard: Shard,
    groups: Vec<Vec<String>>,
    milliseconds: &BTreeMap<String, u64>,
) -> Vec<String> {
    let usual = milliseconds.values().fold(0, |sum: u64, &time| sum.saturating_add(time))
        / milliseconds.len().max(1) as u64;
    let time_of =
        |name: &String| u128::from(milliseconds.get(name).copied().unwrap_or(usual).max(1));
    let groups = groups.into_iter().map(|group| {
        (Reverse(group.iter().map(time_of).sum::<u128>()), group.into_iter().sorted().collect_vec())
    });
    let (mut loads, mut own) = (vec![0; shard.count as usize], Vec::new());
    for (Reverse(time), group) in groups.sorted() {
        let lightest = loads.iter().position_min().unwrap_or(0);
        loads[lightest] += time;
        if lightest == shard.index as usize {
            own.extend(group);
        }
    }
    own
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_test_is_in_one_shard_and_the_long_ones_are_spread() {
        let groups = ["a", "b", "c d", "e", "new"]
            .map(|group| group.split(' ').map(str::to_owned).collect_vec());
        let times = [("a", 90), ("b", 10), ("c", 20), ("d", 20), ("e", 10)]
            .map(|(name, time)| (name.to_owned(), time))
            .into();
        let split = |count, groups: &[Vec<String>]| {
            (0..count)
                .map(|index| tests_of(Shard { index, count }, groups.to_vec(), &times).join(" "))
                .collect_vec()
        };
        assert_eq!(split(2, &groups), ["a", "c d new b e"]);
        assert_eq!(split(2, &groups.iter().rev().cloned().collect_vec()), split(2, &groups));
        assert_eq!(split(6, &groups), ["a", "c d", "new", "b", "e", ""]);
    }
}
