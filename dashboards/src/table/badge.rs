//! Renders an SVG badge that summarises a branch's results in one line.

use itertools::Itertools;
use kernelyard_reports::{Mark, Overview, Table};
use maud::html;

use super::{
    sign,
    svg::{PAD, colours, frame, width},
};
use crate::phrases::{filtered, one_line, outcomes, values_not_run};

/// The most axis values that a badge lists as not run.
const MOST_VALUES: usize = 3;

/// Renders a badge that counts the cells of a table, apart from those that are only expected.
pub fn badge_of_table(table: &Table, label: Option<String>) -> String {
    let (project, filter, excluded) = (table.project.clone(), table.filter.clone(), table.excluded);
    let mut overview = Overview { project, filter, excluded, ..Overview::default() };
    let counts = table.squares.iter().flat_map(|entry| &entry.tally);
    for (&mark, cells) in
        counts.filter(|(mark, _)| ![Mark::Excluded, Mark::Expected].contains(mark))
    {
        *overview.tally.entry(mark).or_default() += cells;
    }
    badge(&overview, label)
}

/// Renders a badge, which is green only if every cell has passed. The default label is the project
/// and the filter.
pub fn badge(overview: &Overview, label: Option<String>) -> String {
    let Overview { project, filter, tally, excluded, .. } = overview;
    let filter = filter.as_deref().map(filtered);
    // The title names the filter even if the label does not.
    let (label, unnamed_filter) = match label {
        Some(label) => (label, filter),
        None => ([project].into_iter().chain(&filter).join(" "), None),
    };
    let worst = tally.keys().next().copied().unwrap_or(Mark::Untested);
    let not_run = values_not_run(overview, MOST_VALUES);
    let count = match (worst, tally.values().sum::<u32>()) {
        (_, 0) => Some(worst.to_string()),
        (Mark::Passed | Mark::Built, _) => Some(outcomes(tally)),
        (Mark::NotRun, _) if not_run.is_some() => None,
        (_, all) => Some(format!("{} of {all} {worst}", tally[&worst])),
    };
    let words = format!("{} {}", sign(worst), count.into_iter().chain(not_run).join(", "));
    let [label, words] = [label, words].map(|text| one_line(&text));
    let excluded = (*excluded > 0).then(|| format!("{excluded} excluded"));
    let title = [format!("{label}: {words}")].into_iter().chain(excluded).chain(unnamed_filter);
    let (left, right) = (width(&label), width(&words));
    frame(
        [left + right, 20.0],
        &title.format(", ").to_string(),
        &html! {
            rect width=(left + right) height="20" rx="4" fill="#3d444d" {}
            rect x=(left) width=(right) height="20" rx="4" fill=(colours(worst)[0]) {}
            rect x=(left) width="6" height="20" fill=(colours(worst)[0]) {}
            text x=(PAD) y="14" fill="#fff" { (label) }
            text x=(left + PAD) y="14" fill="#fff" { (words) }
        },
    )
}
