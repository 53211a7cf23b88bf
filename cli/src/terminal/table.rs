//! A compatibility table as a grid of words, and what it comes to.

use console::style;
use itertools::Itertools;
use jiff::Timestamp;
use kernelyard_dashboards::table::{column_titles, common_depth, mark, rows, title, words};
use kernelyard_matrix::{Mark, Square, Table};

use super::{columns, header, painted, plain, stack};

pub(crate) fn page(table: &Table, along: Option<&str>, now: Timestamp) -> String {
    let lines = |all: Vec<String>| all.iter().map(|it| plain(it) + "\n").join("");
    let sections = match (words::answer(table, now), along) {
        (Some(answer), _) => vec![lines(answer)],
        (None, Some(axis)) => {
            match table.ranges.iter().filter(|it| it.axis == axis).map(words::range).collect_vec() {
                none if none.is_empty() => {
                    vec![lines(vec![format!("No value of {axis} is a version.")])]
                }
                ranges => vec![lines(ranges)],
            }
        }
        (None, None) => vec![grid(table), lines(words::summary(table, now))],
    };
    let title = format!("{}\n", style(plain(&title(table))).bold());
    stack([title].into_iter().chain(sections))
}

pub(super) fn grid(table: &Table) -> String {
    let (Table { row_axes, column_axes, .. }, depth) = (table, common_depth(table));
    let word = |square: Option<&Square>| {
        let is_telling = |it: &&Square| {
            it.outcome == Mark::Failed || it.outcome == Mark::Passed && depth.is_none()
        };
        let check = square.filter(is_telling).and_then(|it| it.example.check);
        let check = check.map(|check| format!(" {}", style(format!("({check})")).dim()));
        format!("{}{}", painted(mark(square)), check.unwrap_or_default())
    };

    let over = (!column_axes.is_empty()).then(|| {
        [vec![String::new(); row_axes.len()], header([column_axes.join(", ").as_str()])].concat()
    });
    let titles = column_titles(table).collect_vec();
    let head = header(row_axes.iter().chain(&titles).map(String::as_str));
    let body = rows(table).map(|(row, squares)| {
        row.iter().map(|value| plain(value)).chain(squares.into_iter().map(word)).collect()
    });
    let depth = depth.map(|check| {
        format!("{}\n", style(format!("(passed: every check through {check})")).dim())
    });
    columns(over.into_iter().chain([head]).chain(body)) + &depth.unwrap_or_default()
}
