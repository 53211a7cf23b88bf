//! Renders a compatibility table as Markdown, such as for a README.

use itertools::Itertools;
use kernelyard_reports::{Mark, Table, TableEntry};

use super::{Captions, headings, linked, rows, signed, title, words};
use crate::{
    Clock, Site,
    markdown::{code, prose},
};

pub fn markdown(table: &Table, site: &Site) -> String {
    let sentences =
        |all: Vec<String>| all.iter().map(|sentence| format!("- {}\n", prose(sentence))).join("");
    let heading = format!("### {}", prose(&title(table)));
    match words::answer(table, Clock::Dates) {
        Some(answer) => format!("{heading}\n\n{}", sentences(answer)),
        None => {
            let below = sentences(words::summary(table, Clock::Dates));
            format!("{heading}\n\n{}\n{below}", markdown_grid(table, &site.public()))
        }
    }
}

pub(crate) fn markdown_grid(table: &Table, site: &Site) -> String {
    // Markdown has no legend, so each passed table entry names its last check.
    let captions = Captions::of(table);
    let details = |table_entry: &TableEntry| {
        let common = captions.common_depth().filter(|_| table_entry.outcome == Mark::Passed);
        let common = common.map(|check| words::depth(&table_entry.example, check));
        let all = words::detail(table_entry)
            .into_iter()
            .chain(common)
            .chain(captions.remarks(table_entry));
        Some(all.format(", ").to_string()).filter(|text| !text.is_empty())
    };
    let render = |table_entry: Option<&TableEntry>| {
        let word = signed(table_entry);
        let url = linked(table_entry).and_then(|entry| site.cell(entry.stamp.run, &entry.cell.id));
        let word = url.map_or(word.clone(), |url| format!("[{word}](<{url}>)"));
        [word].into_iter().chain(table_entry.and_then(details)).join(": ")
    };
    let line = |fields: Vec<String>| format!("| {} |\n", fields.join(" | "));
    let head = headings(table).map(|heading| field(&heading)).collect_vec();
    let rule = vec!["---".to_owned(); head.len()];
    let body = rows(table).map(|(heading, entries)| {
        heading.iter().map(|value| field(value)).chain(entries.into_iter().map(render)).collect()
    });
    [head, rule].into_iter().chain(body).map(line).collect()
}

/// Escapes `text` for a Markdown table. A `|` ends a field even inside a code span. Parsers
/// disagree about a backslash just before an escaped `|`, so a space is put between them.
fn field(text: &str) -> String {
    code(text).replace("\\|", "\\ |").replace('|', "\\|")
}
