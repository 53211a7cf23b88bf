//! Renders a compatibility table as HTML: the grid that the web pages share, and a self-contained
//! file.

use jiff::Timestamp;
use kernelyard_reports::{Entry, Mark, Provenance, Table, TableEntry};
use maud::{DOCTYPE, Markup, PreEscaped, Render, html};

use super::{Captions, column_titles, linked, mark, rows, title, words};
use crate::{
    Site,
    phrases::{Clock, commit},
    style::{STYLE, chip, sentence},
};

/// Renders the grid. `square` renders one table entry, given its row and column headings and its
/// content.
pub(crate) fn grid(
    table: &Table,
    render: impl Fn([&[String]; 2], Option<&TableEntry>) -> Markup,
) -> Markup {
    let across = table.column_axes.join(", ");
    // On a narrow screen, one heading with all of a row's values replaces the separate headings.
    let is_stacked = table.row_axes.len() > 1;
    html! {
        .scroll tabindex="0" role="region" aria-label="Table of set-ups" {
            table.grid.stackable[is_stacked] {
                thead { tr {
                    @if is_stacked { th.axis.stacked scope="col" { @for axis in &table.row_axes { span { (axis) } } } }
                    @for axis in &table.row_axes { th.axis scope="col" { (axis) } }
                    @for title in column_titles(table) { th scope="col" { small { (across) } (title) } }
                } }
                tbody {
                    @for (row, entries) in rows(table) { tr {
                        @if is_stacked { th.stacked scope="row" { @for value in row { span { (value) } } } }
                        @for value in row { th scope="row" { (value) } }
                        @for (column, entry) in table.columns.iter().zip(entries) { td { (render([row, column], entry)) } }
                    } }
                }
            }
        }
    }
}

/// Returns whether the entry's cell has a page. Only a cell that has been run has one.
pub(crate) fn has_page(entry: &Entry) -> bool {
    ![Mark::Excluded, Mark::Expected].contains(&entry.outcome)
}

/// The facts that most table entries share, which are shown once for the whole table.
pub(crate) struct Legend<'a> {
    newest: Option<&'a Provenance>,
    captions: Captions,
    clock: Clock,
}

impl<'a> Legend<'a> {
    pub(crate) fn of(table: &'a Table, clock: Clock) -> Self {
        Self { newest: table.span.last(), captions: Captions::of(table), clock }
    }

    /// Renders a table entry with its cause and, if it is not from the newest run, its commit and
    /// age.
    pub(crate) fn face(&self, table_entry: Option<&TableEntry>, href: Option<String>) -> Markup {
        let example = table_entry.map(|table_entry| &table_entry.example);
        let details = table_entry.into_iter().flat_map(|table_entry| {
            words::detail(table_entry).into_iter().chain(self.captions.remarks(table_entry))
        });
        let older = example.filter(|entry| has_page(entry) && Some(&entry.stamp) != self.newest);
        let is_expected_to_fail =
            table_entry.is_some_and(|own| own.outcome == Mark::Expected && own.failing > 0);
        html! {
            a.square.(mark(table_entry)).to-fail[is_expected_to_fail] href=[href] title=[example.map(|result| words::entry(result, self.clock).replace('`', ""))] {
                (chip(mark(table_entry)))
                @for detail in details { small { (detail) } }
                @if let Some(Entry { stamp: provenance, .. }) = older {
                    @if let Some(commit) = commit(provenance) { small { (commit) } }
                    small { (self.clock.when(provenance.at)) }
                }
            }
        }
    }
}

impl Render for Legend<'_> {
    fn render(&self) -> Markup {
        html! { p.quiet {
            @if let Some(provenance) = self.newest { "From " (words::source(provenance, self.clock)) ", unless a table entry says otherwise. " }
            @if let Some(check) = self.captions.common_depth() { (words::common_depth(check)) }
        } }
    }
}

pub fn page(table: &Table, site: &Site, now: Timestamp) -> String {
    let link = |entry: Option<&TableEntry>| {
        let example = linked(entry)?;
        site.public().cell(example.stamp.run, &example.cell.id)
    };
    let sentences =
        words::answer(table, Clock::Dates).unwrap_or_else(|| words::summary(table, Clock::Dates));
    let legend = Legend::of(table, Clock::Dates);
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'";
                title { (title(table)) }
                style { (PreEscaped(STYLE)) }
            }
            body { main {
                h1 { (title(table)) }
                p.quiet { "As of " (now.strftime("%Y-%m-%d %H:%M UTC")) }
                @if !table.squares.is_empty() { (grid(table, |_, entry| legend.face(entry, link(entry)))) (legend) }
                ul.sentences { @for text in sentences { li { (sentence(text)) } } }
            } }
        }
    };
    page.into_string() + "\n"
}
