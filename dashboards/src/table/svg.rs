//! Renders a compatibility table as an SVG image for a README. Badges share the drawing code.

use itertools::Itertools;
use kernelyard_reports::{Mark, Table, TableEntry};
use maud::{Markup, html};

use super::{Captions, headings, mark, rows, signed, title, words};
use crate::phrases::{Clock, exclusions, one_line};

/// The width of one character at 12 px. The font is monospaced, so text needs no measuring.
const LETTER: f64 = 7.3;
pub(super) const PAD: f64 = 8.0;
const LINE: f64 = 26.0;
const FONT: &str = "DejaVu Sans Mono,Menlo,Consolas,monospace";

/// Renders the table as SVG. The image has its own background, so it also suits a dark page.
pub fn picture(table: &Table) -> String {
    let captions = Captions::of(table);
    let render = |entry: Option<&TableEntry>| {
        let remarks = entry.into_iter().flat_map(|entry| captions.remarks(entry));
        let expected = entry.and_then(words::expectation);
        ([signed(entry)].into_iter().chain(expected).chain(remarks).join(" "), Some(mark(entry)))
    };
    let plain = |text: &str| (one_line(text), None);
    let head = headings(table).map(|heading| plain(&heading)).collect_vec();
    let body = rows(table).map(|(heading, entries)| {
        heading
            .iter()
            .map(|value| plain(value))
            .chain(entries.into_iter().map(render))
            .collect_vec()
    });
    let head = if head.is_empty() { vec![plain("No such set-up has been run.")] } else { head };
    let lines = [head].into_iter().chain(body).collect_vec();
    let widest = |at: usize| lines.iter().map(|line| width(&line[at].0)).fold(0.0, f64::max);
    let mut edges = vec![4.0];
    (0..lines[0].len()).for_each(|at| edges.push(edges[at] + widest(at)));
    // The title goes above the grid, and the notes below it.
    let title = one_line(&title(table));
    let notes = captions.common_depth().map(words::common_depth).into_iter();
    let notes = notes
        .chain(exclusions(table.excluded))
        .chain(words::span(table, Clock::Dates))
        .collect_vec();
    let texts = notes.iter().chain([&title]).map(|text| 4.0 + width(text));
    let top = |line: usize| 4.0 + LINE * line as f64;
    let size = [
        texts.fold(edges[edges.len() - 1], f64::max) + 4.0,
        top(1 + lines.len() + notes.len()) + 4.0,
    ];
    frame(
        size,
        &title,
        &html! {
            rect x="0.5" y="0.5" width=(size[0] - 1.0) height=(size[1] - 1.0) rx="6" fill="#fff" stroke="#d5d9de" {}
            @for (line, text) in [(0, &title)].into_iter().chain((1 + lines.len()..).zip(&notes)) {
                text x=(4.0 + PAD) y=(top(line) + 17.0) fill="#59636e" { (text) }
            }
            @for (row, line) in lines.iter().enumerate() {
                @let top = top(1 + row);
                @for ((text, mark), (left, right)) in line.iter().zip(edges.iter().tuple_windows()) {
                    @let [ink, paper] = mark.map_or(["#1c2128", "none"], colours);
                    rect x=(left + 1.0) y=(top + 1.0) width=(right - left - 2.0) height=(LINE - 2.0) rx="4" fill=(paper) {}
                    text x=(left + PAD) y=(top + 17.0) fill=(ink) font-weight=[(row == 0).then_some("bold")] { (text) }
                }
            }
        },
    )
}

pub(super) fn frame([width, height]: [f64; 2], title: &str, content: &Markup) -> String {
    let svg = html! {
        svg xmlns="http://www.w3.org/2000/svg" width=(width) height=(height) role="img" font-family=(FONT) font-size="12" {
            title { (one_line(title)) }
            (content)
        }
    };
    svg.into_string() + "\n"
}

pub(super) fn width(text: &str) -> f64 {
    (console::measure_text_width(text) as f64 * LETTER + 2.0 * PAD).ceil()
}

/// Returns the text colour and the background colour for an outcome.
pub(super) fn colours(mark: Mark) -> [&'static str; 2] {
    match mark {
        Mark::Passed => ["#17692f", "#e3f4e7"],
        Mark::Built => ["#0b5c8a", "#e2f0f9"],
        Mark::Failed => ["#b3202c", "#fde8e8"],
        Mark::Mixed | Mark::Error | Mark::NotRun | Mark::Cancelled => ["#7d5200", "#fcf1d6"],
        Mark::Excluded | Mark::Untested | Mark::Expected => ["#59636e", "#f1f3f5"],
    }
}
