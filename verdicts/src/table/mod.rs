//! Builds a compatibility table from the results of many runs.

mod layout;
mod nearest;
mod ranges;
mod standing;
#[cfg(test)]
mod tests;

use std::{
    cmp::Reverse,
    collections::{BTreeMap, HashMap},
};

use indexmap::IndexMap;
use itertools::Itertools;
use kernelyard_matrix::Selector;
use kernelyard_model::{BadValue, Cell, Check, count_each};
use kernelyard_reports::{Entry, Mark, Table, TableEntry};

use self::layout::Layout;
pub use self::standing::{Reach, standing};

/// The most entries in a table. Crossing two large axes could otherwise take more memory than all
/// the results.
const MAX_TABLE_ENTRIES: usize = 1_000_000;

/// The rows, columns and filter of a table. Empty rows or columns are chosen from the axes that
/// vary.
#[derive(Clone, Debug, Default)]
pub struct Pivot {
    pub rows: Vec<String>,
    pub columns: Vec<String>,
    pub only: Selector,
}

impl Pivot {
    /// Builds the table from `entries`, which must be ordered newest first.
    pub fn table(self, entries: &[Entry]) -> Result<Table, BadValue> {
        let Self { rows, columns, only } = self;
        if let Some(axis) = rows.iter().chain(&columns).duplicates().next() {
            return Err(BadValue::new(
                format!("`{axis}` is chosen twice"),
                "use each axis once, as either a row or a column",
            ));
        }
        let only = only.in_case_of(entries.iter().map(|entry| &entry.cell));
        let sides = rows.iter().chain(&columns).map(|axis| Selector::exactly(axis, ""));
        let named = sides.fold(only.clone(), |all, side| all.and(&side));
        named.check_spelling(entries.iter().map(|entry| &entry.cell))?;

        // The run with the most cells best shows the order of the values in `kernelyard.toml`.
        let widths = entries.iter().counts_by(|entry| entry.stamp.run);
        let widest_first = entries.iter().sorted_by_key(|entry| Reverse(widths[&entry.stamp.run]));
        let cells = widest_first.map(|entry| &entry.cell).unique_by(|cell| &cell.id).collect_vec();
        let ranks: HashMap<_, _> = cells.iter().map(|cell| &cell.id).zip(0..).collect();
        let runs = entries.iter().map(|entry| entry.stamp.run).unique();
        let ages: HashMap<_, usize> = runs.zip(0..).collect();
        let recency = |entry: &Entry| Reverse(ages[&entry.stamp.run]);
        let mut chosen = standing(entries, &only);
        chosen.sort_by_cached_key(|entry| ranks[&entry.cell.id]);

        let layout = Layout::new(rows, columns, &chosen);
        if layout.size() > MAX_TABLE_ENTRIES {
            let help = "choose fewer axes, or narrow it down";
            return Err(BadValue::new("the table would have over a million entries", help));
        }
        let mut places = BTreeMap::<_, Vec<_>>::new();
        for (place, entry) in
            chosen.iter().filter_map(|entry| Some((layout.place(&entry.cell)?, entry)))
        {
            places.entry(place).or_default().push(entry);
        }
        let span = chosen.iter().minmax_by_key(|entry| recency(entry)).into_option();
        let span = span.into_iter().flat_map(|(oldest, newest)| [&oldest.stamp, &newest.stamp]);
        let excluded = chosen.iter().filter(|entry| entry.outcome == Mark::Excluded).count();
        let is_untried = excluded == chosen.len();
        let mut table = Table {
            squares: places
                .iter()
                .map(|(&place, entries)| table_entry(place, entries, recency))
                .collect(),
            excluded: excluded as u32,
            nearest: if is_untried { nearest::to(&only, entries) } else { Vec::new() },
            axes: choices(&cells),
            filter: only.text(),
            span: span.dedup().cloned().collect(),
            ..layout.into_table()
        };
        table.ranges = ranges::of(&table, &places);
        Ok(table)
    }
}

fn table_entry(
    (row, column): (u32, u32),
    entries: &[&Entry],
    recency: impl Fn(&Entry) -> Reverse<usize>,
) -> TableEntry {
    // Excluded cells count only if the table entry has no other cells.
    let telling = entries.iter().max_set_by_key(|entry| entry.outcome != Mark::Excluded);
    let tally = count_each(telling.iter().map(|entry| entry.outcome));
    let example = telling.iter().min_by_key(|entry| {
        (!entry.fails(), entry.outcome, entry.check.map(Check::depth), recency(entry))
    });
    let uncommitted = telling.iter().any(|entry| entry.stamp.dirty);
    let example = Entry::clone(example.expect("a square has a cell"));
    let failing = telling.iter().filter(|entry| entry.fails()).count() as u32;
    let is_uniform = failing == 0 || failing as usize == telling.len();
    let outcome = match tally.contains_key(&Mark::Expected) {
        // If any cell is inferred, the entry must not look as if it had been run.
        true if is_uniform => Mark::Expected,
        false if tally.len() == 1 => example.outcome,
        _ => Mark::Mixed,
    };
    TableEntry { row, column, outcome, tally, failing, uncommitted, example }
}

fn choices(cells: &[&Cell]) -> IndexMap<String, Vec<String>> {
    let values = |axis: &String| {
        let having = cells.iter().copied().filter(|cell| cell.value(axis).is_some()).collect_vec();
        (axis.clone(), layout::in_order(axis, &having).into_iter().map(str::to_owned).collect())
    };
    cells.iter().flat_map(|cell| cell.axes.keys()).unique().map(values).collect()
}
