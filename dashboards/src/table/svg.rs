//! Pictures for a README: a table, and a badge.

use itertools::Itertools;
use kernelyard_matrix::{Mark, Marks, Table};
use maud::{Markup, html};

use super::{headings, mark, rows, sign, signed, title};
use crate::phrases::{one_line, outcomes};

/// Of a letter of the monospaced font at 12 px, whose width is thus known without measuring.
const LETTER: f64 = 7.3;
const PAD: f64 = 8.0;
const LINE: f64 = 26.0;
const FONT: &str = "DejaVu Sans Mono,Menlo,Consolas,monospace";

/// It brings its own background, and so suits a dark page too.
pub fn picture(table: &Table) -> String {
    let square = |it| (signed(it), Some(mark(it)));
    let plain = |it: &str| (one_line(it), None);
    let head = headings(table).map(|it| plain(&it)).collect_vec();
    let body = rows(table).map(|(heading, squares)| {
        heading.iter().map(|it| plain(it)).chain(squares.into_iter().map(square)).collect_vec()
    });
    let head = if head.is_empty() { vec![plain("No such set-up has been run.")] } else { head };
    let lines = [head].into_iter().chain(body).collect_vec();
    let widest = |at: usize| lines.iter().map(|line| width(&line[at].0)).fold(0.0, f64::max);
    let mut edges = vec![4.0];
    (0..lines[0].len()).for_each(|at| edges.push(edges[at] + widest(at)));
    let size = [edges[edges.len() - 1] + 4.0, LINE * lines.len() as f64 + 8.0];
    frame(
        size,
        &title(table),
        &html! {
            rect x="0.5" y="0.5" width=(size[0] - 1.0) height=(size[1] - 1.0) rx="6" fill="#fff" stroke="#d5d9de" {}
            @for (row, line) in lines.iter().enumerate() {
                @let top = 4.0 + LINE * row as f64;
                @for ((text, mark), (left, right)) in line.iter().zip(edges.iter().tuple_windows()) {
                    @let [ink, paper] = mark.map_or(["#1c2128", "none"], colours);
                    rect x=(left + 1.0) y=(top + 1.0) width=(right - left - 2.0) height=(LINE - 2.0) rx="4" fill=(paper) {}
                    text x=(left + PAD) y=(top + 17.0) fill=(ink) font-weight=[(row == 0).then_some("bold")] { (text) }
                }
            }
        },
    )
}

/// It is green only if every cell has passed.
pub(crate) fn badge(label: &str, tally: &Marks) -> String {
    let (label, worst) = (one_line(label), tally.keys().next().copied().unwrap_or(Mark::Untested));
    let words = match (worst, tally.values().sum::<u32>()) {
        (_, 0) => worst.to_string(),
        (Mark::Passed | Mark::Built, _) => outcomes(tally),
        (_, all) => format!("{} of {all} {worst}", tally[&worst]),
    };
    let words = format!("{} {words}", sign(worst));
    let (left, right) = (width(&label), width(&words));
    frame(
        [left + right, 20.0],
        &format!("{label}: {words}"),
        &html! {
            rect width=(left + right) height="20" rx="4" fill="#3d444d" {}
            rect x=(left) width=(right) height="20" rx="4" fill=(colours(worst)[0]) {}
            rect x=(left) width="6" height="20" fill=(colours(worst)[0]) {}
            text x=(PAD) y="14" fill="#fff" { (label) }
            text x=(left + PAD) y="14" fill="#fff" { (words) }
        },
    )
}

fn frame([width, height]: [f64; 2], title: &str, content: &Markup) -> String {
    let svg = html! {
        svg xmlns="http://www.w3.org/2000/svg" width=(width) height=(height) role="img" font-family=(FONT) font-size="12" {
            title { (one_line(title)) }
            (content)
        }
    };
    svg.into_string() + "\n"
}

fn width(text: &str) -> f64 {
    (console::measure_text_width(text) as f64 * LETTER + 2.0 * PAD).ceil()
}

/// The ink and the paper.
fn colours(mark: Mark) -> [&'static str; 2] {
    match mark {
        Mark::Passed => ["#17692f", "#e3f4e7"],
        Mark::Built => ["#0b5c8a", "#e2f0f9"],
        Mark::Failed => ["#b3202c", "#fde8e8"],
        Mark::Mixed | Mark::Error | Mark::NotRun | Mark::Cancelled => ["#7d5200", "#fcf1d6"],
        Mark::Excluded | Mark::Untested => ["#59636e", "#f1f3f5"],
    }
}
