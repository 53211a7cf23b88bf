//! A compatibility table as a grid of words.

use std::{collections::HashMap, fmt};

use console::style;
use itertools::Itertools;
use kernelyard_matrix::Check;
use kernelyard_proto::{Numbered, v1};

use super::{columns, header, paint, plain};

/// A table with its untested squares filled in.
pub(crate) struct Grid<'a> {
    table: &'a v1::Table,
    squares: HashMap<(u32, u32), Square<'a>>,
}

#[derive(Clone, Copy)]
pub(crate) struct Square<'a> {
    pub outcome: &'a str,
    pub check: Option<Check>,
    pub reason: Option<&'a str>,
    pub cells: u32,
}

const UNTESTED: Square = Square { outcome: "untested", check: None, reason: None, cells: 0 };

impl<'a> Grid<'a> {
    pub(crate) fn new(table: &'a v1::Table) -> Self {
        let squares = table.squares.iter().map(|square| {
            let check = square.check.and_then(|check| Check::from_number(check).ok());
            let (outcome, reason, cells) =
                (&square.outcome, square.reason.as_deref(), square.cells);
            ((square.row, square.column), Square { outcome, check, reason, cells })
        });
        Self { table, squares: squares.collect() }
    }

    pub(crate) fn rows(
        &self,
    ) -> impl Iterator<Item = (&'a v1::Heading, impl Iterator<Item = (&'a v1::Heading, Square<'a>)>)>
    {
        (0..).zip(&self.table.rows).map(move |(row, heading)| {
            let square = move |(column, heading)| {
                (heading, self.squares.get(&(row, column)).copied().unwrap_or(UNTESTED))
            };
            (heading, (0..).zip(&self.table.columns).map(square))
        })
    }
}

impl fmt::Display for Grid<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let v1::Table { row_axes, column_axes, .. } = self.table;
        // If all that passed went equally far, that is said once.
        let passed = self.squares.values().filter(|square| square.outcome == "passed");
        let depth = passed.filter_map(|square| square.check).all_equal_value().ok();
        let word = |square: Square| match square
            .check
            .filter(|_| square.outcome != "passed" || depth.is_none())
        {
            Some(check) => {
                format!("{} {}", paint(square.outcome), style(format!("({check})")).dim())
            }
            None => paint(square.outcome).to_string(),
        };

        let over = (!column_axes.is_empty()).then(|| {
            [vec![String::new(); row_axes.len()], header([column_axes.join(", ").as_str()])]
                .concat()
        });
        let titles = self.table.columns.iter().map(|column| column.values.join(", ")).collect_vec();
        let titles = titles.iter().map(|title| if title.is_empty() { "outcome" } else { title });
        let head = header(row_axes.iter().map(String::as_str).chain(titles));
        let body = self.rows().map(|(row, squares)| {
            row.values
                .iter()
                .map(|value| plain(value))
                .chain(squares.map(|(_, square)| word(square)))
                .collect()
        });
        f.write_str(&columns(over.into_iter().chain([head]).chain(body)))?;
        depth.map_or(Ok(()), |check| {
            writeln!(f, "{}", style(format!("(passed: every check through {check})")).dim())
        })
    }
}
