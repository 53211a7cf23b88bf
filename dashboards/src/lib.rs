//! What people and other programs read of a run, outside the terminal. Users' text stays text in all of it.

pub mod junit;
pub mod markdown;

use itertools::Itertools;
use kernelyard_figures::Quantity;
use kernelyard_matrix::{CellId, Contrast, Difference, Effect, Gating};

/// Dozens of packages can move at once.
const MOST_MOVEMENTS: usize = 4;

/// Such as `gemm: 2 ms → 2.2 ms, +10.0% (+9.1% to +10.8%)`.
pub fn slowdown(it: &Contrast) -> String {
    let figures =
        [it.base, it.head].into_iter().flatten().map(|value| Quantity(value, &it.unit)).join(" → ");
    let change = it.change.zip(it.interval).map(|(change, interval)| {
        let [change, low, high] = [change, interval.low, interval.high].map(|it| it * 100.0);
        format!(", {change:+.1}% ({low:+.1}% to {high:+.1}%)")
    });
    format!(
        "{}: {figures}{}",
        it.bench.iter().chain([&it.name]).join(": "),
        change.unwrap_or_default()
    )
}

/// Each figure that was not decided, with the reason, and once for all cells.
pub fn undecided(gating: &Gating) -> impl Iterator<Item = String> {
    let line = |it: &Contrast| it.bench.iter().chain([&it.name]).chain(&it.note).join(": ");
    gating.undecided.iter().map(line).unique()
}

/// Such as `1 new, 2 existing, 9 unchanged`.
pub fn tally(gating: &Gating) -> String {
    let effects = gating.cells.iter().map(|it| it.change).sorted().dedup_with_count();
    let cells = effects.map(|(count, effect)| match effect {
        Effect::None => format!("{count} unchanged"),
        _ => format!("{count} {effect}"),
    });
    let slower = Some(gating.regressions.len()).filter(|&count| count > 0);
    slower.map(|count| format!("{count} slower")).into_iter().chain(cells).join(", ")
}

fn axes_of(gating: &Gating, id: Option<&CellId>) -> String {
    gating.cells.iter().filter(|it| Some(&it.cell.id) == id).map(|it| &it.cell).join("")
}

/// What has moved under a cell that has begun or ceased to fail.
pub fn moved(it: &Difference) -> Option<String> {
    let (source, toolchain): (Vec<_>, Vec<_>) =
        it.moved.iter().partition(|it| ["commit", "source"].contains(&it.what.as_str()));
    let which = match (source.is_empty(), toolchain.is_empty()) {
        (true, true) => return None,
        (false, true) => "the source",
        (true, false) => "the toolchain",
        (false, false) => "both source and toolchain",
    };
    Some(format!("{which} moved: {}", it.moved.iter().take(MOST_MOVEMENTS).join(", ")))
}
