//! Formats the answer of `doctor --against` for the terminal.

use console::style;
use itertools::Itertools;
use kernelyard_dashboards::{short, survey, table::words};
use kernelyard_model::Cause;
use kernelyard_reports::PublishedMap;
use kernelyard_verdicts::{Assessment, Expectation};

use super::{columns, plain};

pub(crate) fn page(map: &PublishedMap, assessment: &Assessment) -> String {
    let Assessment {
        expectation,
        tested,
        setup,
        cause,
        reason,
        remedy,
        advice,
        evidence,
        depends_on,
        not_mapped,
        ..
    } = assessment;
    let commit = map
        .commit
        .iter()
        .map(|commit| {
            format!(", commit {}{}", short(commit), if map.dirty { "+changes" } else { "" })
        })
        .join("");
    let title = format!("{}, surveyed on {}{commit}", map.project, map.submitted_at.strftime("%F"));
    let verb = if map.support.through.configures() { "configure" } else { "build" };
    let answer = match (expectation, tested) {
        (Expectation::Works, true) => {
            style(format!("It will {verb} here: the survey has run these versions.")).green()
        }
        (Expectation::Works, false) => style(format!("It is expected to {verb} here.")).green(),
        (Expectation::Fails, true) => {
            style(format!("It will not {verb} here: the survey has run these versions.")).red()
        }
        (Expectation::Fails, false) => style(format!("It is not expected to {verb} here.")).red(),
        (Expectation::Depends, _) => style(format!(
            "It is expected to {verb} here in some of its configurations, but not in this one:"
        ))
        .yellow(),
        (Expectation::Unknown, _) => {
            style(format!("The map cannot tell whether it will {verb} here.")).yellow()
        }
    };
    let row = |name: &str, text: String| vec![format!("  {name}"), plain(&text)];
    let why = reason.iter().map(|reason| {
        cause
            .iter()
            .filter(|cause| **cause != Cause::Unknown)
            .map(|cause| format!("{cause}: "))
            .join("")
            + reason
    });
    let rows = [row("set-up", survey::setup(setup))].into_iter().filter(|_| !setup.is_empty());
    let rows = rows
        .chain(why.map(|why| row("why", why)))
        .chain(evidence.iter().filter(|_| !tested).map(|own| row("evidence", words::evidence(own))))
        .chain(advice.iter().map(|advice| row("smallest change", format!("use {advice}"))))
        .chain(
            remedy.iter().filter(|_| advice.is_none()).map(|remedy| row("remedy", remedy.clone())),
        )
        .chain(depends_on.iter().map(|axis| {
            row("depends on", format!("{axis}; choose its value with --where {axis}=VALUE"))
        }))
        .chain((!not_mapped.is_empty()).then(|| row("not surveyed", survey::setup(not_mapped))));
    let statement = plain(&survey::statement(&map.support));
    format!("{}\n{statement}\n\n{}\n{}", style(plain(&title)).bold(), answer.bold(), columns(rows))
}
