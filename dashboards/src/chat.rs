//! Chat messages about scheduled runs, in the markup of Slack's webhooks.
//!
//! All text from a project is escaped and formatted as code, so that it cannot mention anybody.

use itertools::Itertools;
use kernelyard_model::RunId;
use kernelyard_reports::{Boundary, Difference, DifferenceKind, Run, RunSummary, SinceLast};

use crate::{
    Site,
    phrases::{flips_at, gist, moved, one_line, short},
    survey::new_break,
};

const MOST_LINES: usize = 10;

/// Returns whether a difference is worth a message even if the verdict has not changed.
pub fn is_news(difference: &Difference) -> bool {
    use DifferenceKind::{Fixed, NewlyFailing, Slower};
    matches!(difference.kind, NewlyFailing | Fixed | Slower)
}

pub fn firing(site: &Site, run: &Run, since: &SinceLast) -> String {
    let line = |difference: &Difference| {
        let result = run.cells.iter().find(|result| result.cell.id == difference.cell);
        let is_red = difference.kind == DifferenceKind::NewlyFailing && difference.test.is_none();
        let diagnosis = result.and_then(|result| result.diagnosis.as_ref()).filter(|_| is_red);
        let why = diagnosis.map(|diagnosis| format!("{}: {}", diagnosis.cause, diagnosis.summary));
        let words = [
            result.map(|result| result.cell.to_string()),
            Some(difference.title()),
            why,
            moved(difference),
        ];
        format!(
            "• {}: {}",
            difference.kind,
            words.iter().flatten().map(|word| code(word)).join(" · ")
        )
    };
    let news = since.differences.iter().filter(|difference| is_news(difference)).collect_vec();
    let more = news.get(MOST_LINES..).filter(|rest| !rest.is_empty());
    let more = more.map(|rest| format!("• and {} more", rest.len()));
    let head = format!("{}: {}", title(site, &run.summary), code(&gist(run)));
    [head].into_iter().chain(news.into_iter().take(MOST_LINES).map(line)).chain(more).join("\n")
}

/// Reports a scheduled survey. Its first line has the first release that breaks the project.
pub fn survey(site: &Site, run: &Run) -> String {
    let others = run.conclusions.boundaries.iter().skip(1).take(MOST_LINES);
    let others = others.map(|boundary| format!("• {}", code(&new_break(boundary))));
    [format!("{}: {}", title(site, &run.summary), code(&gist(run)))]
        .into_iter()
        .chain(others)
        .join("\n")
}

pub fn refusal(project: &str, plan: &str, why: &str) -> String {
    format!("{} {} cannot start: {}", code(project), code(plan), code(why))
}

/// Formats the result of a bisection. `along` is the name of an axis, or `commit`.
pub fn bisection(site: &Site, run: &Run, cell: &str, along: &str) -> String {
    let boundary = |boundary: &Boundary| {
        format!(
            "it {} {}, after {}",
            flips_at(boundary),
            code(short(&boundary.after)),
            code(short(&boundary.before))
        )
    };
    let conclusions = &run.conclusions;
    let answers = conclusions.boundaries.iter().map(boundary);
    let answer = answers.chain(conclusions.note.as_deref().map(code)).take(MOST_LINES).join("; ");
    format!("{} has bisected {} by {along}: {answer}", title(site, &run.summary), code(cell))
}

fn title(site: &Site, run: &RunSummary) -> String {
    let names = [&run.project].into_iter().chain(&run.plan).map(|name| code(name)).join(" ");
    format!("{names}, {}", link(site, run.id))
}

fn link(site: &Site, run: RunId) -> String {
    site.run(run).map_or(format!("run {run}"), |url| format!("<{}|run {run}>", escape(&url)))
}

/// Formats `text` as code. Backticks become apostrophes, because a Slack code span cannot contain
/// one.
fn code(text: &str) -> String {
    format!("`{}`", escape(&one_line(text).replace('`', "'")))
}

fn escape(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;")
}

#[cfg(test)]
mod tests {
    #[test]
    fn no_text_gets_out_of_its_span() {
        assert_eq!(super::code("`<!channel>\n@all &"), "`'&lt;!channel&gt; @all &amp;`");
    }
}
