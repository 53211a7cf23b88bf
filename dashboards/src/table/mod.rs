//! A compatibility table in each of its formats.

mod html;
mod sheet;
mod svg;
mod text;
pub mod words;

use itertools::Itertools;
use kernelyard_matrix::{Check, Entry, Mark, Square, Table};

pub use self::{
    html::page,
    sheet::{Json, csv, rows_as_csv},
    svg::picture,
    text::markdown,
};
pub(crate) use self::{
    html::{Legend, grid, has_page},
    svg::badge,
};
use crate::phrases::ref_name;

/// Each row with its heading, and a place for each column, which is empty if it is untested.
pub fn rows(table: &Table) -> impl Iterator<Item = (&[String], Vec<Option<&Square>>)> {
    let mut squares = table.squares.iter().peekable();
    (0..).zip(&table.rows).map(move |(row, heading)| {
        let columns = 0..table.columns.len() as u32;
        (
            &heading[..],
            columns
                .map(|column| squares.next_if(|it| (it.row, it.column) == (row, column)))
                .collect(),
        )
    })
}

pub fn mark(square: Option<&Square>) -> Mark {
    square.map_or(Mark::Untested, |it| it.outcome)
}

/// How far all that have passed were taken, if that is the same.
pub fn common_depth(table: &Table) -> Option<Check> {
    let passed = table.squares.iter().filter(|it| it.outcome == Mark::Passed);
    passed.filter_map(|it| it.example.check).all_equal_value().ok()
}

/// Such as `saxpy on main`.
pub fn title(table: &Table) -> String {
    [table.project.as_str()].into_iter().chain(table.git_ref.as_deref().map(ref_name)).join(" on ")
}

pub fn column_titles(table: &Table) -> impl Iterator<Item = String> {
    table.columns.iter().map(|it| if it.is_empty() { "outcome".to_owned() } else { it.join(", ") })
}

/// The first line of a format that has no second for the axes that go across.
fn headings(table: &Table) -> impl Iterator<Item = String> {
    let across = table.column_axes.join(", ");
    let columns = column_titles(table).map(move |it| format!("{across} {it}").trim().to_owned());
    table.row_axes.iter().cloned().chain(columns)
}

/// The cell whose page a square leads to.
pub(crate) fn linked(square: Option<&Square>) -> Option<&Entry> {
    square.map(|it| &it.example).filter(|it| has_page(it))
}

fn signed(square: Option<&Square>) -> String {
    format!("{} {}", sign(mark(square)), mark(square))
}

/// A mark is never told by its colour alone.
fn sign(mark: Mark) -> &'static str {
    match mark {
        Mark::Passed => "✓",
        Mark::Built => "○",
        Mark::Failed => "✕",
        Mark::Mixed => "◐",
        Mark::Error | Mark::NotRun | Mark::Cancelled => "!",
        Mark::Excluded => "–",
        Mark::Untested => "·",
    }
}
