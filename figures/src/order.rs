//! The order of a table's runs, from their names if those have one, and else from its rows.

use std::collections::BTreeSet;

use indexmap::{IndexMap, IndexSet};
use itertools::Itertools;
use kernelyard_matrix::RunLabel;

pub(crate) struct Order {
    /// The oldest first.
    pub runs: IndexSet<RunLabel>,
    /// The place among them of each name.
    pub places: Vec<usize>,
    pub is_of_rows: bool,
}

impl Order {
    /// `names` come with the first line that has each, and `series` list them by their index.
    pub(crate) fn of(
        names: &IndexMap<String, u64>,
        series: impl Iterator<Item = Vec<usize>>,
    ) -> Result<Self, String> {
        let labels = labels(names)?;
        let texts = || names.keys().map(String::as_str);
        let counted = texts().map(|name| {
            let stem = name.trim_end_matches(|c: char| c.is_ascii_digit());
            Some((stem, name[stem.len()..].parse::<u64>().ok()?))
        });
        let counted =
            counted.collect::<Option<Vec<_>>>().filter(|it| it.iter().map(|it| it.0).all_equal());

        let indices = 0..labels.len();
        let has_own = matches!(labels[0], RunLabel::Number(_)) || texts().all(is_iso_date);
        let (order, is_of_rows) = match counted {
            _ if has_own => (indices.sorted_by_key(|&it| &labels[it]).collect(), false),
            Some(counted) => (indices.sorted_by_key(|&it| counted[it]).collect(), false),
            None => (by_rows(&labels, series)?, true),
        };
        let runs: IndexSet<_> = order.into_iter().map(|it| labels[it].clone()).collect();
        let places = labels.iter().filter_map(|label| runs.get_index_of(label)).collect();
        Ok(Self { runs, places, is_of_rows })
    }
}

/// Numbers, if most are. A spreadsheet may have made 7 into `7.0`, or 1007 into `1,007`.
fn labels(names: &IndexMap<String, u64>) -> Result<Vec<RunLabel>, String> {
    let whole = |name: &str| {
        let digits =
            name.split_once(['.', ',']).map_or(name.to_owned(), |(whole, rest)| match rest {
                "0" | "00" => whole.to_owned(),
                _ if rest.len() == 3 && !whole.starts_with('0') => format!("{whole}{rest}"),
                _ => String::new(),
            });
        digits.parse().ok().map(RunLabel::Number)
    };
    if names.keys().filter_map(|name| whole(name)).count() * 2 <= names.len() {
        return Ok(names.keys().cloned().map(RunLabel::Text).collect());
    }
    let numbers = names.iter().map(|(name, line)| {
        whole(name).ok_or_else(|| {
            format!("line {line}: `{name}` is no whole number, as the other runs are")
        })
    });
    numbers.collect()
}

fn is_iso_date(name: &str) -> bool {
    name.bytes().take(10).map(|it| if it.is_ascii_digit() { b'0' } else { it }).eq(*b"0000-00-00")
}

/// An order that keeps that of every series.
fn by_rows(
    labels: &[RunLabel],
    series: impl Iterator<Item = Vec<usize>>,
) -> Result<Vec<usize>, String> {
    let pairs = series.flat_map(|runs| runs.into_iter().unique().tuple_windows());
    let pairs: Vec<(usize, usize)> = pairs.unique().collect();
    let mut waits_for = pairs.iter().counts_by(|&(_, later)| later);
    let followers = pairs.into_iter().into_group_map();
    let mut ready: BTreeSet<_> =
        (0..labels.len()).filter(|run| !waits_for.contains_key(run)).collect();
    let mut order = Vec::new();
    while let Some(run) = ready.pop_first() {
        order.push(run);
        for &later in followers.get(&run).into_iter().flatten() {
            if *waits_for.entry(later).and_modify(|count| *count -= 1).or_default() == 0 {
                ready.insert(later);
            }
        }
    }
    match waits_for.into_iter().filter(|&(_, count)| count > 0).min() {
        None => Ok(order),
        Some((run, _)) => Err(format!(
            "the series do not agree on the order of the runs around `{}`; sort the rows with the oldest first, or number the runs",
            labels[run]
        )),
    }
}
