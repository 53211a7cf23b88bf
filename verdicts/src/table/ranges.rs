//! Finds the oldest and the newest version that work on an axis, and the versions between them that
//! do not.

use std::collections::BTreeMap;

use indexmap::IndexMap;
use itertools::Itertools;
use kernelyard_model::{Axes, Check, Version, axis};
use kernelyard_reports::{Entry, Mark, Table, VersionRange};

/// Returns the ranges of the whole table and then, if there is exactly one column axis, each row's
/// ranges on that axis.
pub(super) fn of(table: &Table, places: &BTreeMap<(u32, u32), Vec<&Entry>>) -> Vec<VersionRange> {
    let all = places.values().flatten().copied().collect_vec();
    let across = table.column_axes.iter().exactly_one().ok().map(String::as_str);
    let axes = across.into_iter().chain(axis::VERSIONED).unique();
    let mut ranges = axes.flat_map(|axis| along(axis, &all, &Axes::new())).collect_vec();
    ranges.retain(|range| range.versions.len() > 1 || Some(range.axis.as_str()) == across);
    if let Some(axis) = across.filter(|_| table.rows.len() > 1) {
        for (row, heading) in (0..).zip(&table.rows) {
            let own = places
                .range((row, 0)..(row + 1, 0))
                .flat_map(|place| place.1)
                .copied()
                .collect_vec();
            let when = table.row_axes.iter().cloned().zip(heading.iter().cloned()).collect();
            ranges.extend(along(axis, &own, &when));
        }
    }
    ranges
}

/// Returns one range for each tool on the axis, using the releases that were actually run. `system`
/// belongs to no range.
fn along(axis: &str, entries: &[&Entry], when: &Axes) -> Vec<VersionRange> {
    let mut tools = BTreeMap::<_, BTreeMap<_, Vec<_>>>::new();
    for entry in entries {
        let Some(value) = entry.cell.resolved.get(axis) else { continue };
        if let (tool, Some(version)) = Version::split(value) {
            tools.entry(tool).or_default().entry((version, value)).or_default().push(*entry);
        }
    }
    let range = |cells: BTreeMap<(Version, &String), Vec<&Entry>>| {
        let working = cells.values().flatten().filter(|entry| entry.outcome.works());
        let through = working.filter_map(|entry| entry.check).min_by_key(|check| check.depth());
        let (mut versions, mut failing_later) = (IndexMap::new(), Vec::new());
        for ((_, value), own) in cells {
            let mark = sum(&own.iter().map(|entry| mark_at(through, entry)).collect_vec());
            if mark.works() && own.iter().any(|entry| entry.outcome == Mark::Failed) {
                failing_later.push(value.clone());
            }
            versions.insert(value.clone(), mark);
        }
        let ends = versions.values().positions(|mark| mark.works()).minmax().into_option();
        let name = |at: usize| versions.get_index(at).map(|version| version.0.clone());
        let between = ends.into_iter().flat_map(|(oldest, newest)| oldest..newest);
        VersionRange {
            axis: axis.to_owned(),
            when: when.clone(),
            through,
            oldest: ends.and_then(|bounds| name(bounds.0)),
            newest: ends.and_then(|bounds| name(bounds.1)),
            failing_later,
            holes: between.filter(|&at| !versions[at].works()).filter_map(name).collect(),
            versions,
        }
    };
    tools
        .into_values()
        .map(range)
        .filter(|range| range.versions.values().any(|&mark| mark != Mark::Excluded))
        .collect()
}

/// Returns a cell's outcome at the check `depth`. A cell that got past that check has passed it,
/// whatever happened later.
fn mark_at(depth: Option<Check>, entry: &Entry) -> Mark {
    let is_past = depth.is_some_and(|check| entry.is_past(check));
    if is_past && !entry.outcome.works() { Mark::Passed } else { entry.outcome }
}

/// Combines the outcomes of one version, which works if it worked in some set-up and failed in
/// none.
fn sum(marks: &[Mark]) -> Mark {
    let working = marks.iter().copied().filter(|mark| mark.works()).min();
    match (marks.contains(&Mark::Failed), working) {
        (true, Some(_)) => Mark::Mixed,
        (_, Some(mark)) => mark,
        (_, None) => marks.iter().copied().min().unwrap_or(Mark::Untested),
    }
}
