//! Which axes go down and across a table, and the order of its headings.

use std::collections::HashMap;

use itertools::Itertools;
use kernelyard_matrix::{Cell, Version, axis, suggest};
use kernelyard_proto::v1;

use crate::frame::Entry;

/// More than this many columns do not fit a terminal.
const MOST_COLUMNS: usize = 7;
/// Stands for an axis that a cell's file did not have.
const NO_VALUE: &str = "-";

pub(crate) struct Layout {
    rows: Side,
    columns: Side,
}

struct Side {
    axes: Vec<String>,
    /// Each heading, with its position.
    headings: HashMap<Vec<String>, u32>,
}

pub(crate) fn check_axes<'a>(
    mut named: impl Iterator<Item = &'a str>,
    entries: &[Entry],
) -> Result<(), String> {
    let known = entries
        .iter()
        .flat_map(|entry| entry.cell.resolved.keys())
        .map(String::as_str)
        .unique()
        .collect_vec();
    match named.find(|axis| !known.contains(axis)) {
        Some(axis) => Err(format!("unknown axis `{axis}`; {}", suggest(axis, known))),
        None => Ok(()),
    }
}

impl Layout {
    /// If no side is given, every cell gets a square of its own.
    pub(crate) fn new(mut rows: Vec<String>, mut columns: Vec<String>, entries: &[Entry]) -> Self {
        let all = entries.iter().map(|entry| &entry.cell).collect_vec();
        let declared = all.iter().flat_map(|cell| cell.axes.keys()).unique().collect_vec();
        let breadth = |axis: &str| all.iter().map(|cell| cell.value(axis)).unique().count();
        let free = declared
            .iter()
            .copied()
            .filter(|&axis| !rows.contains(axis) && !columns.contains(axis));
        let mut varying = free.clone().filter(|axis| breadth(axis) > 1).cloned().collect_vec();
        let fixed = free.cloned().collect_vec();

        if columns.is_empty() && varying.len() + rows.len() > 1 {
            let narrow = varying.iter().positions(|axis| breadth(axis) <= MOST_COLUMNS);
            let across = narrow.max_by_key(|&position| varying[position] == axis::CMAKE);
            columns.extend(across.map(|position| varying.remove(position)));
        }
        let mut down = all.clone();
        if rows.is_empty() {
            rows = if varying.is_empty() { fixed } else { varying };
            // Rows that nobody asked for are not worth showing if they are excluded throughout.
            if !entries.iter().all(Entry::is_excluded) {
                down = entries
                    .iter()
                    .filter(|entry| !entry.is_excluded())
                    .map(|entry| &entry.cell)
                    .collect();
            }
        }
        Self { rows: Side::new(rows, &down), columns: Side::new(columns, &all) }
    }

    pub(crate) fn place(&self, cell: &Cell) -> Option<(u32, u32)> {
        self.rows.position(cell).zip(self.columns.position(cell))
    }

    pub(crate) fn into_table(self, project: String, squares: Vec<v1::Square>) -> v1::Table {
        let ((row_axes, rows), (column_axes, columns)) =
            (self.rows.into_parts(), self.columns.into_parts());
        v1::Table { project, row_axes, column_axes, rows, columns, squares }
    }
}

impl Side {
    fn new(axes: Vec<String>, cells: &[&Cell]) -> Self {
        let orders = axes.iter().map(|axis| order(axis, cells)).collect_vec();
        let rank = |heading: &Vec<String>| {
            heading.iter().zip(&orders).map(|(value, order)| order[value.as_str()]).collect_vec()
        };
        let headings =
            cells.iter().map(|cell| heading(&axes, cell)).unique().sorted_by_cached_key(rank);
        Self { headings: headings.zip(0..).collect(), axes }
    }

    fn position(&self, cell: &Cell) -> Option<u32> {
        self.headings.get(&heading(&self.axes, cell)).copied()
    }

    fn into_parts(self) -> (Vec<String>, Vec<v1::Heading>) {
        let headings = self.headings.into_iter().sorted_by_key(|&(_, position)| position);
        (self.axes, headings.map(|(values, _)| v1::Heading { values }).collect())
    }
}

fn heading(axes: &[String], cell: &Cell) -> Vec<String> {
    axes.iter().map(|axis| cell.value(axis).unwrap_or(NO_VALUE).to_owned()).collect()
}

/// Versions go from old to new, with words such as `latest` last. Other axes keep the file's order.
fn order<'a>(axis: &str, cells: &[&'a Cell]) -> HashMap<&'a str, usize> {
    let mut values =
        cells.iter().map(|cell| cell.value(axis).unwrap_or(NO_VALUE)).unique().collect_vec();
    if [axis::OS, axis::CMAKE, axis::TOOLKIT, axis::COMPILER, axis::DRIVER].contains(&axis) {
        values.sort_by_key(|value| Version::split(value));
    }
    values.into_iter().zip(0..).collect()
}
