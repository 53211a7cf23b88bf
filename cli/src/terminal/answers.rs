//! Formats the results of `blame` and `bisect` for the terminal.

use console::style;
use itertools::Itertools;
use kernelyard_dashboards::{fails_when, flips_at, short};
use kernelyard_reports::{Boundary, Conclusions, Culprit, RunState};

use super::{by_reason, count, plain, report::Report, stack};

/// Lists of values stop after this many.
const MOST_VALUES: usize = 8;

pub(crate) fn blame(report: &Report) -> String {
    let findings = &report.run.conclusions.findings;
    let finding = |culprit: &Culprit| {
        let Culprit { cause, confirmed, summary, cell_count, seen, example, example_run, .. } =
            culprit;
        let standing =
            if *confirmed { style("confirmed").green() } else { style("not confirmed").yellow() };
        let logs = report.command("logs", example_run.unwrap_or(report.run.summary.id), example);
        format!(
            "{} ({standing})\n  {cause}: {}\n  {}, {seen} seen to fail  {logs}\n",
            style(plain(&fails_when(culprit))).bold(),
            plain(summary),
            count(*cell_count as usize, "cell"),
        )
    };
    let run = report.run.summary.id;
    let note = match findings.iter().all(|culprit| culprit.confirmed) {
        true => String::new(),
        false => format!(
            "Other explanations are still possible; `kernelyard blame {run}` continues the search.\n"
        ),
    };
    page(report, findings.iter().map(finding).chain([note]))
}

pub(crate) fn bisection(report: &Report) -> String {
    let Conclusions { boundaries, skipped, .. } = &report.run.conclusions;
    let boundary = |boundary: &Boundary| {
        let Boundary { before, after, breaks, cause, summary, between } = boundary;
        let (was, is) = if *breaks {
            ("does not have this failure", "does")
        } else {
            ("has this failure", "does not")
        };
        let warning =
            between.first().map(|_| format!("  skipped between them: {}\n", listed(between)));
        format!(
            "{}: {} {was}, and {} {is}\n  {cause}: {}\n{}",
            style(plain(&format!("it {} {}", flips_at(boundary), short(after)))).bold(),
            plain(short(before)),
            plain(short(after)),
            plain(summary),
            warning.unwrap_or_default(),
        )
    };
    let skipped_versions =
        by_reason(skipped.iter().map(|skipped| (&skipped.reason, skipped.value.clone())));
    let skipped_versions = skipped_versions
        .map(|(reason, values)| format!("skipped {}: {}\n", listed(&values), plain(reason)));
    page(report, boundaries.iter().map(boundary).chain([skipped_versions.collect()]))
}

fn page(report: &Report, answer: impl Iterator<Item = String>) -> String {
    let (run, conclusions) = (&report.run.summary, &report.run.conclusions);
    let note = conclusions.note.iter().map(|note| plain(note) + "\n");
    let answer = note.chain(answer).filter(|_| run.state != RunState::Running);
    let end = match run.state {
        RunState::Running => report.conclusion(),
        state => format!(
            "{} {}{}.\n",
            if state == RunState::Cancelled { "Cancelled after" } else { "It took" },
            count(conclusions.builds as usize, "build"),
            match conclusions.reused {
                0 => String::new(),
                reused => format!(", and {} of earlier runs", count(reused as usize, "result")),
            },
        ),
    };
    let sections = [report.title(), report.cells()].into_iter().chain(answer).chain([end]);
    stack(sections)
}

pub(super) fn listed(values: &[String]) -> String {
    let more = values.len().checked_sub(MOST_VALUES + 1).map(|more| format!("{} more", more + 1));
    plain(
        &values
            .iter()
            .take(MOST_VALUES)
            .map(|value| short(value).to_owned())
            .chain(more)
            .join(", "),
    )
}
