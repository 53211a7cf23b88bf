//! Formats a gate's verdict as Markdown, for a CI job summary or a pull request comment.
//!
//! All text from a project is formatted as code, so that it is not read as markup and cannot
//! mention anybody.

use itertools::Itertools;
use kernelyard_model::RunId;
use kernelyard_reports::{Effect, GateVerdict, GatedCell, Gating, RunSummary};

use crate::{
    Site,
    phrases::{axes_of, one_line, short, slowdown, tally, undecided},
};

/// Forges accept comments of up to 65,535 characters.
pub(crate) const MOST_BYTES: usize = 60_000;
const MOST_ITEMS: usize = 20;

pub fn gate(run: &RunSummary, gating: &Gating) -> String {
    gate_within(MOST_BYTES, &Site::default(), run, gating)
}

/// Formats the verdict in about `room` bytes. Text is cut only between sections, because the
/// content of half a code span would be read as markup.
pub(crate) fn gate_within(room: usize, site: &Site, run: &RunSummary, gating: &Gating) -> String {
    let verdict = match gating.verdict {
        Some(GateVerdict::Pass) => "✅ Pass",
        Some(GateVerdict::Block) => "❌ Blocked",
        Some(GateVerdict::Error) => "⚠️ No verdict",
        None => "⏳ Running",
    };
    let base = gating
        .base
        .commit
        .iter()
        .map(|commit| format!(" against {}", code(short(commit))))
        .join("");
    let plan = run.plan.iter().map(|plan| format!(", plan {},", code(plan))).join("");
    let name = format!("run {}", run.id);
    let name = site.run(run.id).map_or(name.clone(), |url| format!("[{name}](<{url}>)"));
    let counts = Some(tally(gating)).filter(|text| !text.is_empty());
    let head = format!(
        "## kernelyard: {verdict}\n\n{}{plan} {name}{base}{}.\n",
        code(&run.project),
        counts.map(|counts| format!(": {counts}")).unwrap_or_default()
    );
    let notes = gating.notes.iter().map(|note| format!("> {}\n", code(note)));

    let with = |effect| gating.cells.iter().filter(move |gated| gated.change == effect);
    let cell = |gated: &GatedCell| code(&gated.cell.to_string());
    let reasoned = |gated: &GatedCell| {
        [cell(gated)].into_iter().chain(gated.reason.as_deref().map(code)).join(": ")
    };
    let slower = gating.regressions.iter().map(|regression| {
        format!(
            "{} in {}",
            code(&slowdown(regression)),
            code(&axes_of(gating, regression.cell.as_ref()))
        )
    });
    let kernels = gating
        .kernels
        .iter()
        .filter(|kernel| kernel.worse)
        .map(|kernel| format!("{} for {}", code(&kernel.after.name), code(&kernel.after.arch)));
    let lists = [
        list("Slower", slower),
        list("Not judged", with(Effect::Error).map(reasoned)),
        list("Tests that the change skips", gating.skipped_tests().into_iter().map(code)),
        list("Tests that the change no longer runs", gating.missing_tests().into_iter().map(code)),
        list("Cells that the change removes", with(Effect::Removed).map(cell)),
        list(
            "Checks that the change removes, which were still run",
            gating.removed_checks().into_iter().map(code),
        ),
        list("Checks that the change alters", gating.altered_checks().into_iter().map(code)),
        list("Kernels with a new spill or a lower occupancy", kernels.unique()),
        list("Metrics that are undecided", undecided(gating).map(|line| code(&line))),
        list(
            "Passed, with a remark",
            with(Effect::None).filter(|gated| gated.reason.is_some()).map(reasoned),
        ),
        list("Flaky", with(Effect::Flaky).map(reasoned)),
        list("Failing on the base too", with(Effect::Existing).map(reasoned)),
        list("Allowed to fail", with(Effect::Allowed).map(reasoned)),
        list("Fixed", with(Effect::Fixed).map(cell)),
    ];

    let alike = with(Effect::New).into_group_map_by(|gated| {
        (&gated.reason, gated.diagnosis.as_ref().map(|diagnosis| &diagnosis.summary))
    });
    let more = alike.len().checked_sub(MOST_ITEMS).filter(|&more| more > 0);
    let more =
        more.map(|more| format!("And {more} other new failures: `kernelyard show {}`\n", run.id));
    let failures = alike
        .into_iter()
        .sorted_by_key(|(how, _)| *how)
        .map(|(_, cells)| failure(site, run.id, &cells));
    let mut page = head;
    for section in
        notes.chain(failures.take(MOST_ITEMS)).chain(more).chain(lists.into_iter().flatten())
    {
        if page.len() + section.len() > room {
            return page + &format!("\nThere is more: `kernelyard show {}`\n", run.id);
        }
        page += &format!("\n{section}");
    }
    page
}

fn failure(site: &Site, run: RunId, cells: &[&GatedCell]) -> String {
    let mut lines =
        vec![format!("### New: {}\n", code(cells[0].reason.as_deref().unwrap_or_default()))];
    if let Some(diagnosis) = &cells[0].diagnosis {
        lines.push(format!(
            "**{}**: {}\n",
            diagnosis.cause,
            code_in_full(&diagnosis.summary_with_cure())
        ));
        // An indented line is a code block, whatever the line contains.
        lines.extend(diagnosis.evidence.iter().map(|line| format!("    {}", one_line(line))));
        lines.extend(
            diagnosis.remedy.iter().map(|remedy| format!("\nRemedy: {}", code_in_full(remedy))),
        );
    }
    let place = |GatedCell { cell, .. }: &&GatedCell| {
        let link = site.cell(run, &cell.id).map(|url| format!("[log](<{url}>), "));
        let link = link.unwrap_or_default();
        format!("{}: {link}`kernelyard logs {run} {}`", code(&cell.to_string()), cell.id)
    };
    format!("{}\n\nIn:\n\n{}", lines.join("\n").trim_end(), items(cells.iter().map(place)))
}

fn list(title: &str, entries: impl Iterator<Item = String>) -> Option<String> {
    Some(items(entries))
        .filter(|text| !text.is_empty())
        .map(|items| format!("### {title}\n\n{items}"))
}

fn items(mut entries: impl Iterator<Item = String>) -> String {
    let first = entries.by_ref().take(MOST_ITEMS).collect_vec();
    let more =
        Some(entries.count()).filter(|&more| more > 0).map(|more| format!("and {more} more"));
    first.into_iter().chain(more).map(|item| format!("- {item}\n")).collect()
}

pub(crate) fn code(text: &str) -> String {
    code_in_full(&one_line(text))
}

/// Formats `text` as a code span without shortening it. The fence is longer than any run of
/// backticks in the text, so that the text cannot end the span.
pub(crate) fn code_in_full(text: &str) -> String {
    let text = text.replace(char::is_control, " ");
    let longest = text.split(|c| c != '`').map(str::len).max().unwrap_or(0);
    let (fence, pad) =
        ("`".repeat(longest + 1), if longest > 0 || text.is_empty() { " " } else { "" });
    format!("{fence}{pad}{text}{pad}{fence}")
}

#[cfg(test)]
mod tests {
    use super::code;

    #[test]
    fn no_text_gets_out_of_its_span() {
        assert_eq!(code("@all <b>\n# x"), "`@all <b> # x`");
        assert_eq!(code("`a`` @all"), "``` `a`` @all ```");
    }
}
