//! Prints a compatibility table and its summary.

use console::style;
use itertools::Itertools;
use kernelyard_dashboards::{
    Clock,
    table::{Captions, column_titles, mark, rows, title, words},
};
use kernelyard_reports::{Mark, Table, TableEntry};

use super::{columns, header, painted, plain, stack};

pub(crate) fn page(table: &Table, along: Option<&str>, clock: Clock) -> String {
    let lines = |all: Vec<String>| all.iter().map(|line| plain(line) + "\n").join("");
    let sections = match (words::answer(table, clock), along) {
        (Some(answer), _) => vec![lines(answer)],
        (None, Some(_)) if let Some([statement, _]) = words::statement(table) => {
            vec![lines(vec![statement])]
        }
        (None, Some(axis)) => {
            match table
                .ranges
                .iter()
                .filter(|range| range.axis == axis)
                .map(words::range)
                .collect_vec()
            {
                none if none.is_empty() => {
                    vec![lines(vec![format!("No value of {axis} is a version.")])]
                }
                ranges => vec![lines(ranges)],
            }
        }
        (None, None) => vec![grid(table), lines(words::summary(table, clock))],
    };
    let title = format!("{}\n", style(plain(&title(table))).bold());
    stack([title].into_iter().chain(sections))
}

pub(super) fn grid(table: &Table) -> String {
    if table.squares.is_empty() {
        return String::new();
    }
    let (Table { row_axes, column_axes, .. }, captions) = (table, Captions::of(table));
    let word = |entry: Option<&TableEntry>| {
        let remarks = entry.into_iter().flat_map(|entry| {
            let failed_in = entry.example.check.filter(|_| entry.outcome == Mark::Failed);
            let check = captions.depth(entry).or(failed_in).map(|check| format!("({check})"));
            let expected = words::expectation(entry)
                .map(|text| if entry.outcome == Mark::Mixed { format!("({text})") } else { text });
            expected.into_iter().chain(check).chain(captions.origins(entry))
        });
        let remarks = remarks.map(|remark| style(remark).dim().to_string());
        [painted(mark(entry))].into_iter().chain(remarks).join(" ")
    };

    let over = (!column_axes.is_empty()).then(|| {
        [vec![String::new(); row_axes.len()], header([column_axes.join(", ").as_str()])].concat()
    });
    let titles = column_titles(table).collect_vec();
    let head = header(row_axes.iter().chain(&titles).map(String::as_str));
    let body = rows(table).map(|(row, entries)| {
        row.iter().map(|value| plain(value)).chain(entries.into_iter().map(word)).collect()
    });
    let depth = captions.common_depth().map(|check| {
        format!("{}\n", style(format!("(passed: every check through {check})")).dim())
    });
    columns(over.into_iter().chain([head]).chain(body)) + &depth.unwrap_or_default()
}
