//! Formats the result of `survey` for the terminal.

use console::style;
use itertools::Itertools;
use kernelyard_dashboards::survey;
use kernelyard_reports::{ClaimVerdict, JudgedClaim, Limit, SurveyedCell};

use super::{answers::listed, by_reason, columns, paint, plain, report::Report, seconds, stack};

pub(crate) fn page(report: &Report) -> String {
    let (run, conclusions) = (&report.run.summary, &report.run.conclusions);
    let note = conclusions.note.iter().map(|note| plain(note) + "\n").join("");
    let Some((map, ended_at)) = conclusions.support.as_ref().zip(run.ended_at) else {
        return stack([report.title(), report.cells(), note, report.conclusion()]);
    };
    let breaks = conclusions
        .boundaries
        .iter()
        .map(|own| format!("{}\n", style(plain(&survey::new_break(own))).red().bold()));
    let statement = format!("{}\n", style(plain(&survey::statement(map))).bold());
    let plan = map
        .guard_plan
        .iter()
        .map(|plan| format!("This plan for kernelyard.toml guards each boundary:\n\n{plan}"));
    let skipped = by_reason(conclusions.skipped.iter().map(|own| (&own.reason, own.value.clone())));
    let skipped = skipped
        .map(|(reason, values)| format!("left out {}: {}\n", listed(&values), plain(reason)));
    let time = seconds(ended_at.duration_since(run.submitted_at).as_secs_f64());
    let end = format!("{note}{} It ran for {time}.\n", survey::effort(conclusions, map));
    let sections = [report.title(), report.cells(), breaks.collect(), statement].into_iter();
    let sections = sections.chain(map.limits.iter().map(|own| limit(report, own)));
    stack(
        sections
            .chain([map.claims.iter().map(claim).collect()])
            .chain(plan)
            .chain([skipped.collect(), end]),
    )
}

fn limit(report: &Report, Limit { title, confirmed, failed, passed, .. }: &Limit) -> String {
    let doubt =
        if *confirmed { String::new() } else { format!(" ({})", style("not confirmed").yellow()) };
    let cause = failed
        .failure
        .iter()
        .map(|own| format!("  {}: {}\n", own.cause, plain(&own.summary)))
        .join("");
    let row = |(outcome, cell): (&str, &SurveyedCell)| {
        let logs = report.command("logs", cell.run(report.run.summary.id), &cell.id);
        vec![format!("  {}", paint(outcome)), plain(&survey::setup(&cell.axes)), logs]
    };
    let cells = [("failed", failed)].into_iter().chain(passed.iter().map(|cell| ("passed", cell)));
    format!(
        "{} fails in {}{doubt}\n{cause}{}",
        style(plain(title)).bold(),
        failed.check,
        columns(cells.map(row))
    )
}

fn claim(JudgedClaim { verdict, summary, .. }: &JudgedClaim) -> String {
    let text = style(plain(summary));
    format!("{}\n", if *verdict == ClaimVerdict::Holds { text } else { text.yellow() })
}
