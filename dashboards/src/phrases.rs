//! Formats the phrases that the terminal, comments, pages and chat messages share.

use std::{collections::BTreeMap, fmt::Display};

use bytesize::ByteSize;
use itertools::Itertools;
use jiff::Timestamp;
use kernelyard_metrics::Quantity;
use kernelyard_model::{CellId, CellOutcome, CellResult, Node, Verdict, count_each, shortened};
use kernelyard_reports::{
    Boundary, ChangeFinding, Culprit, Difference, Effect, GateVerdict, Gating, Interval,
    MetricComparison, Overview, Provenance, Run, RunKind, RunState, RunSummary, SeriesChange,
};

pub const CONFIDENCE: &str = "With 99% confidence, every interval contains the true change.";

const MOST_WIDTH: usize = 300;
/// The most changed inputs to list, since dozens of packages can change at once.
const MOST_MOVEMENTS: usize = 4;

/// Formats a slowdown, such as `gemm: 2 ms → 2.2 ms, +10.0% (+9.1% to +10.8%)`.
pub fn slowdown(metric: &MetricComparison) -> String {
    let metrics = [metric.base, metric.head]
        .into_iter()
        .flatten()
        .map(|value| Quantity(value, &metric.unit))
        .join(" → ");
    let change = metric.change.zip(metric.interval).map(|(change, interval)| {
        let [change, low, high] =
            [change, interval.low, interval.high].map(|fraction| fraction * 100.0);
        format!(", {change:+.1}% ({low:+.1}% to {high:+.1}%)")
    });
    format!("{}: {metrics}{}", metric.title(), change.unwrap_or_default())
}

/// Lists each undecided metric with the reason, once for all cells.
pub fn undecided(gating: &Gating) -> impl Iterator<Item = String> {
    let line = |metric: &MetricComparison| {
        metric.bench.iter().chain([&metric.name]).chain(&metric.note).join(": ")
    };
    gating.undecided.iter().map(line).unique()
}

/// Formats a gate's counts, such as `1 new, 2 existing, 9 unchanged`.
pub fn tally(gating: &Gating) -> String {
    let effects = count_each(gating.cells.iter().map(|cell| cell.change));
    let left_out = Some(gating.left_out.len()).filter(|&count| count > 0);
    let others = left_out.map(|count| format!("{count} left out")).into_iter();
    changes(gating.regressions.len(), &effects)
        .chain(others)
        .chain(excluded(gating.excluded as usize))
        .join(", ")
}

/// Formats the counts behind a run's verdict. Cells that passed would hide what blocks a gate or
/// fails a comparison.
pub fn run_counts(run: &RunSummary) -> String {
    match changes(run.slower as usize, &run.effects).join(", ") {
        none if none.is_empty() => outcomes(&run.tally),
        some => some,
    }
}

fn changes(slower: usize, effects: &BTreeMap<Effect, u32>) -> impl Iterator<Item = String> {
    let cells = effects.iter().map(|(&effect, count)| format!("{count} {}", effect_name(effect)));
    (slower > 0).then(|| format!("{slower} slower")).into_iter().chain(cells)
}

pub(crate) fn effect_name(effect: Effect) -> String {
    if effect == Effect::None { "unchanged".to_owned() } else { effect.to_string() }
}

fn excluded(cells: usize) -> Option<String> {
    (cells > 0).then(|| format!("{cells} excluded"))
}

/// Formats a run's cell counts, such as `9 passed, 1 failed, 2 excluded`.
pub fn cell_counts(run: &Run) -> String {
    let tally = Some(outcomes(&run.summary.tally)).filter(|text| !text.is_empty());
    [tally.unwrap_or("no cells".to_owned())]
        .into_iter()
        .chain(excluded(run.excluded.len()))
        .join(", ")
}

/// Returns the caveat that must precede a pass, such as `6 of 9 cells were not tested. `, or an
/// empty string if there is none.
pub fn untested(run: &Run) -> String {
    let RunSummary { tally, verdict, .. } = &run.summary;
    match tally.get(&CellOutcome::Built).filter(|_| *verdict == Some(Verdict::Pass)) {
        Some(built) => {
            let cells = count(tally.values().sum::<u32>() as usize, "cell");
            format!("{built} of {cells} {} not tested. ", if *built == 1 { "was" } else { "were" })
        }
        None => String::new(),
    }
}

pub(crate) fn axes_of(gating: &Gating, id: Option<&CellId>) -> String {
    gating.cells.iter().filter(|gated| Some(&gated.cell.id) == id).map(|gated| &gated.cell).join("")
}

/// Describes the inputs that changed for a cell that has started or stopped failing.
pub fn moved(difference: &Difference) -> Option<String> {
    let (source, toolchain): (Vec<_>, Vec<_>) = difference
        .moved
        .iter()
        .partition(|movement| ["commit", "source"].contains(&movement.what.as_str()));
    let which = match (source.is_empty(), toolchain.is_empty()) {
        (true, true) => return None,
        (false, true) => "the source",
        (true, false) => "the toolchain",
        (false, false) => "both source and toolchain",
    };
    Some(format!("{which} changed: {}", difference.moved.iter().take(MOST_MOVEMENTS).join(", ")))
}

/// Names the runs on either side of a finding and what changed between them, such as `runs 3 and 5:
/// toolkit 12.8 → 12.9`. `steps` are the finding's steps.
pub fn runs_around(finding: &ChangeFinding, steps: &[&SeriesChange]) -> String {
    let runs = format!("runs {} and {}", finding.last_before, finding.first_after);
    match &finding.moved[..] {
        // An imported table does not record the source or toolchain of its runs.
        [] if steps.iter().all(|step| step.cell.is_none()) => runs,
        [] => format!("{runs}, on the same source, toolchain, driver and node"),
        moved => format!("{runs}: {}", moved.iter().join("; ")),
    }
}

/// Formats a blame result, such as `fails when cmake is 3.10 or 3.12 and toolkit is cuda-13`.
pub fn fails_when(Culprit { when, .. }: &Culprit) -> String {
    let terms = when.iter().map(|(axis, any)| format!("{axis} is {}", any.join(" or ")));
    match when.is_empty() {
        true => "fails in every cell".to_owned(),
        false => format!("fails when {}", terms.format(" and ")),
    }
}

/// Returns a phrase such as `breaks at`, to be followed by the newer of the boundary's two values.
pub fn flips_at(Boundary { breaks, between, .. }: &Boundary) -> String {
    let change = if *breaks { "breaks" } else { "is fixed" };
    format!("{change} {}", if between.is_empty() { "at" } else { "at or before" })
}

/// Lists where a node can run cells: `host`, unless the node refuses that, and then its sandboxes.
pub fn sandboxes(node: &Node) -> impl Iterator<Item = String> {
    let host = (!node.sandboxed_only).then(|| "host".to_owned());
    host.into_iter().chain(node.sandboxes.iter().map(ToString::to_string))
}

/// Formats counts of outcomes, such as `9 passed, 1 failed`.
pub(crate) fn outcomes(tally: &BTreeMap<impl Display, u32>) -> String {
    tally.iter().map(|(outcome, cells)| format!("{cells} {outcome}")).join(", ")
}

/// Describes the first new failure or, without one, the first slowdown that blocks a gate.
pub fn first_block(gating: &Gating) -> Option<String> {
    let new = gating.cells.iter().find(|gated| gated.change == Effect::New);
    let new =
        new.map(|gated| format!("{}: {}", gated.cell, gated.reason.as_deref().unwrap_or_default()));
    new.or_else(|| gating.regressions.first().map(slowdown))
}

/// Summarises a plan run, a gate or a survey in one line, with the most important fact first.
pub fn gist(run: &Run) -> String {
    let (summary, gating) = (&run.summary, run.conclusions.gate.as_ref());
    let counts = gating.map_or_else(|| cell_counts(run), tally);
    let block =
        gating.filter(|gating| gating.verdict == Some(GateVerdict::Block)).and_then(first_block);
    let unsound = run.cells.iter().filter(|cell| cell.outcome != Some(CellOutcome::Passed));
    let unsound = unsound.sorted_by_key(|cell| cell.outcome == Some(CellOutcome::Built));
    let reasons = unsound.filter_map(|cell| cell.reason.as_ref());
    let note = gating
        .iter()
        .flat_map(|gating| &gating.notes)
        .chain(&run.conclusions.note)
        .chain(reasons)
        .next();
    match (summary.state, block, summary.verdict) {
        (RunState::Running, Some(why), _) => format!("Blocked: {why}"),
        (_, Some(why), _) => format!("Blocked ({counts}): {why}"),
        (RunState::Running, ..) => "Running".to_owned(),
        (RunState::Cancelled, ..) => "Cancelled".to_owned(),
        _ if let Some(first) = run.conclusions.boundaries.first() => {
            format!("Fail: {}", crate::survey::new_break(first))
        }
        (.., Some(Verdict::Pass)) if let Some(map) = &run.conclusions.support => {
            run.conclusions.note.clone().unwrap_or_else(|| crate::survey::statement(map))
        }
        (.., Some(Verdict::Pass)) => format!("{}Pass: {counts}", untested(run)),
        (.., Some(Verdict::Fail)) => format!("Fail: {counts}"),
        _ => format!("No verdict: {}", note.unwrap_or(&counts)),
    }
}

/// Abbreviates a commit id to ten characters. Any other value is returned unchanged.
pub fn short(value: &str) -> &str {
    let is_commit = value.len() >= 40 && value.bytes().all(|byte| byte.is_ascii_hexdigit());
    if is_commit { &value[..10] } else { value }
}

pub(crate) fn one_line(text: &str) -> String {
    let line = text.replace(|c: char| c.is_control() || matches!(c, '\u{2028}' | '\u{2029}'), " ");
    shortened(&line, MOST_WIDTH)
}

pub fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

pub fn seconds(seconds: f64) -> String {
    match seconds.round() as u64 {
        0..10 => format!("{seconds:.1}s"),
        whole => humantime::format_duration(std::time::Duration::from_secs(whole)).to_string(),
    }
}

/// Formats a relative change, such as `+5.2%` for 0.052. A tenfold increase or more is shown as a
/// factor, and an increase from zero as `∞`.
pub fn percent(change: f64) -> String {
    match change {
        1e6.. => "∞".to_owned(),
        9.0.. => format!("×{:.0}", change + 1.0),
        _ => format!("{:+.1}%", change * 100.0),
    }
}

/// Formats an interval, such as `+9.1% to +10.8%`.
pub fn interval(Interval { low, high }: Interval) -> String {
    format!("{} to {}", percent(low), percent(high))
}

/// Formats a size, such as `85.9 GB`.
pub fn size(bytes: u64) -> String {
    ByteSize(bytes).display().si().to_string()
}

/// How times are shown.
#[derive(Clone, Copy)]
pub enum Clock {
    /// Relative to this time, for output that is read at once.
    Now(Timestamp),
    /// As dates in UTC, for output that is kept.
    Dates,
}

impl Clock {
    pub(crate) fn when(self, at: Timestamp) -> String {
        match self {
            Self::Now(now) => age(at, now),
            Self::Dates => at.strftime("%F").to_string(),
        }
    }
}

/// Formats a time relative to `now`, such as `3 days ago`.
fn age(at: Timestamp, now: Timestamp) -> String {
    let seconds = now.duration_since(at).as_secs();
    let units = [
        (365 * 86_400, "year"),
        (30 * 86_400, "month"),
        (86_400, "day"),
        (3600, "hour"),
        (60, "minute"),
    ];
    match units.into_iter().find(|(length, _)| seconds.abs() >= *length) {
        Some((length, unit)) if seconds > 0 => {
            format!("{} ago", count((seconds / length) as usize, unit))
        }
        Some((length, unit)) => format!("in {}", count((-seconds / length) as usize, unit)),
        None if seconds < -1 => "within a minute".to_owned(),
        None => "just now".to_owned(),
    }
}

/// Formats a run's commit, such as `1a2b3c4d5e+changes`. Returns None outside git.
pub(crate) fn commit(provenance: &Provenance) -> Option<String> {
    Some(format!(
        "{}{}",
        short(provenance.commit.as_ref()?),
        if provenance.dirty { "+changes" } else { "" }
    ))
}

/// Names the filter of a table or a page, as in `where toolkit=cuda`.
pub fn filtered(conditions: &str) -> String {
    format!("where {conditions}")
}

/// Returns a sentence such as `2 cells are excluded.`, or None if no cell is excluded.
pub(crate) fn exclusions(cells: u32) -> Option<String> {
    let verb = if cells == 1 { "is" } else { "are" };
    (cells > 0).then(|| format!("{} {verb} excluded.", count(cells as usize, "cell")))
}

/// Returns a phrase such as `cuda-11.0, cmake 3.5 not run`, or None if every axis value has been
/// run.
pub(crate) fn values_not_run(overview: &Overview, most: usize) -> Option<String> {
    let mut names = overview.not_run.iter().flat_map(|(axis, values)| {
        // A bare version number needs the name of its axis.
        values.iter().map(move |value| match value.starts_with(char::is_alphabetic) {
            true => value.clone(),
            false => format!("{axis} {value}"),
        })
    });
    let first = names.by_ref().take(most).join(", ");
    let more = Some(names.count()).filter(|&more| more > 0).map(|more| format!(" and {more} more"));
    (!first.is_empty()).then(|| format!("{first}{} not run", more.unwrap_or_default()))
}

/// Returns the short name of a branch or tag, such as `main` for `refs/heads/main`.
pub fn ref_name(full: &str) -> &str {
    ["refs/heads/", "refs/tags/", "refs/remotes/", "refs/"]
        .iter()
        .find_map(|prefix| full.strip_prefix(prefix))
        .unwrap_or(full)
}

/// Returns a cell's state or outcome as one word.
pub fn state(result: &CellResult) -> String {
    let is_queued = result.activity.as_ref().is_some_and(|activity| activity.waiting);
    result.outcome.map_or_else(
        || if is_queued { "queued" } else { "running" }.to_owned(),
        |outcome| outcome.to_string(),
    )
}

/// Returns a run's state or verdict as one word.
pub fn result(run: &RunSummary) -> String {
    let is_inquiry = matches!(run.question, RunKind::Blame | RunKind::Bisect | RunKind::Survey);
    match (run.state, run.verdict) {
        (RunState::Finished, Some(Verdict::Pass)) if is_inquiry => "answered".to_owned(),
        (RunState::Finished, Some(Verdict::Fail)) if run.question == RunKind::Gate => {
            "blocked".to_owned()
        }
        (RunState::Finished, Some(verdict)) => verdict.to_string(),
        (state, _) => state.to_string(),
    }
}

/// Lists where a run came from, who submitted and who cancelled it, and whether the project's tables
/// leave it out.
pub fn people(run: &RunSummary) -> impl Iterator<Item = String> {
    let submitted = run.submitted_by.as_ref().map(|name| format!("submitted by {name}"));
    let cancelled = run.cancelled_by.as_ref().map(|name| format!("cancelled by {name}"));
    let outside = run.unofficial.then(|| {
        "left out of tables and badges, which need the project's token and a commit of its repository"
            .to_owned()
    });
    let arrival = match (run.imported, run.merged) {
        (true, _) => Some("imported from a job that kernelyard did not run".to_owned()),
        (_, true) => Some("merged from bundles".to_owned()),
        _ => None,
    };
    arrival.into_iter().chain(submitted).chain(cancelled).chain(outside)
}
