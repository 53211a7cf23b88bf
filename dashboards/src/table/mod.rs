//! Renders a compatibility table as HTML, Markdown, CSV, JSON, SVG or a badge.

mod badge;
mod html;
mod sheet;
mod svg;
mod text;
pub mod words;

use itertools::Itertools;
use kernelyard_model::Check;
use kernelyard_reports::{Entry, Mark, Table, TableEntry};

pub use self::{
    badge::{badge, badge_of_table},
    html::page,
    sheet::{Json, csv, rows_as_csv},
    svg::picture,
    text::markdown,
};
pub(crate) use self::{
    html::{Legend, grid, has_page},
    text::markdown_grid,
};
use crate::phrases::{filtered, ref_name};

/// Returns each row's heading and its table entries, one per column. An untested entry is None.
pub fn rows(table: &Table) -> impl Iterator<Item = (&[String], Vec<Option<&TableEntry>>)> {
    let mut entries = table.squares.iter().peekable();
    (0..).zip(&table.rows).map(move |(row, heading)| {
        let columns = 0..table.columns.len() as u32;
        (
            &heading[..],
            columns
                .map(|column| entries.next_if(|entry| (entry.row, entry.column) == (row, column)))
                .collect(),
        )
    })
}

pub fn mark(entry: Option<&TableEntry>) -> Mark {
    entry.map_or(Mark::Untested, |entry| entry.outcome)
}

/// Decides which remarks are shown once for the whole table, and which on each table entry because
/// they differ.
pub struct Captions {
    /// The last check of the passed table entries, if they all share it and no entry got further.
    depth: Option<Check>,
    depths_differ: bool,
    /// Whether some table entries come from commits and others from uncommitted changes.
    sources_differ: bool,
}

impl Captions {
    pub fn of(table: &Table) -> Self {
        let passed = table.squares.iter().filter(|entry| entry.outcome == Mark::Passed);
        let least =
            passed.filter_map(|entry| entry.example.check).min_by_key(|check| check.depth());
        let depths_differ = least
            .is_some_and(|least| table.squares.iter().any(|entry| entry.example.is_past(least)));
        let sources_differ = !table.squares.iter().map(|entry| entry.uncommitted).all_equal();
        Self { depth: least.filter(|_| !depths_differ), depths_differ, sources_differ }
    }

    /// Returns the last check of all passed table entries, or None if each entry shows its own.
    pub fn common_depth(&self) -> Option<Check> {
        self.depth
    }

    /// Returns the last check of a table entry, if the table's entries differ in their last check.
    pub fn depth(&self, entry: &TableEntry) -> Option<Check> {
        entry.example.check.filter(|_| self.depths_differ && entry.outcome != Mark::Expected)
    }

    /// Returns `imported` for a table entry that kernelyard did not run, and `+changes` for one with
    /// uncommitted changes if other entries have none.
    pub fn origins(&self, entry: &TableEntry) -> impl Iterator<Item = String> + use<> {
        let changes = (self.sources_differ && entry.uncommitted).then_some("+changes");
        entry
            .example
            .stamp
            .imported
            .then_some("imported")
            .into_iter()
            .chain(changes)
            .map(str::to_owned)
    }

    /// Returns a table entry's own remarks, such as `through compile` and `+changes`.
    pub(crate) fn remarks(&self, entry: &TableEntry) -> impl Iterator<Item = String> + use<> {
        let depth = self.depth(entry).map(|check| words::depth(&entry.example, check));
        depth.into_iter().chain(self.origins(entry))
    }
}

/// Returns a table's title, such as `saxpy on main, where toolkit=cuda`.
pub fn title(table: &Table) -> String {
    let name = [table.project.as_str()].into_iter().chain(table.git_ref.as_deref().map(ref_name));
    let scope = [
        Some(name.format(" on ").to_string()),
        table.run.map(|run| format!("run {run}")),
        table.filter.as_deref().map(filtered),
        has_uncommitted(table).then(|| "with uncommitted changes".to_owned()),
    ];
    scope.iter().flatten().join(", ")
}

fn has_uncommitted(table: &Table) -> bool {
    table.squares.iter().any(|entry| entry.uncommitted)
}

pub fn column_titles(table: &Table) -> impl Iterator<Item = String> {
    table
        .columns
        .iter()
        .map(|values| if values.is_empty() { "outcome".to_owned() } else { values.join(", ") })
}

/// Returns the header row for formats that have no second row for the names of the column axes.
fn headings(table: &Table) -> impl Iterator<Item = String> {
    let across = table.column_axes.join(", ");
    let columns =
        column_titles(table).map(move |title| format!("{across} {title}").trim().to_owned());
    table.row_axes.iter().cloned().chain(columns)
}

/// Returns the result whose page a table entry links to.
pub(crate) fn linked(table_entry: Option<&TableEntry>) -> Option<&Entry> {
    table_entry.map(|table_entry| &table_entry.example).filter(|entry| has_page(entry))
}

fn signed(entry: Option<&TableEntry>) -> String {
    format!("{} {}", sign(mark(entry)), mark(entry))
}

/// Returns the symbol for an outcome, so that outcomes are never distinguished by colour alone.
fn sign(mark: Mark) -> &'static str {
    match mark {
        Mark::Passed => "✓",
        Mark::Built => "○",
        Mark::Failed => "✕",
        Mark::Mixed => "◐",
        Mark::Error | Mark::NotRun | Mark::Cancelled => "!",
        Mark::Excluded => "–",
        Mark::Expected => "≈",
        Mark::Untested => "·",
    }
}
