//! Formats a diagnosis for the terminal: its cause, evidence and remedy, and the results of its
//! cures.

use console::style;
use itertools::Itertools;
use kernelyard_model::{Cause, Change, Cure, Diagnosis};

use super::plain;

/// Formats a diagnosis on its own, as `explain` prints it.
pub(crate) fn alone(diagnosis: &Diagnosis) -> String {
    let untried = diagnosis.cures.iter().filter(|cure| cure.change.is_in_place());
    let untried = untried.map(|cure| format!("  try: {}", one_line(&cure.change)));
    let lines = [headline(diagnosis)].into_iter().chain(body(diagnosis)).chain(untried);
    lines.map(|line| line + "\n").collect()
}

/// Returns the first line of a diagnosis, such as `cmake-too-old (cublas-device): FindCUDA asks for
/// …`.
pub(crate) fn headline(Diagnosis { cause, rule, summary, .. }: &Diagnosis) -> String {
    let is_telling = *rule != cause.to_string() && *cause != Cause::Unknown;
    if !is_telling && matches!(cause, Cause::TestFailure | Cause::Timeout) {
        return plain(summary);
    }
    let rule = if is_telling { format!(" ({})", plain(rule)) } else { String::new() };
    format!("{}{}: {}", style(cause).bold(), style(rule).dim(), plain(summary))
}

/// Returns the lines of the evidence and the remedy.
pub(crate) fn body(diagnosis: &Diagnosis) -> impl Iterator<Item = String> {
    let evidence =
        diagnosis.evidence.iter().map(|line| format!("  {} {}", style("│").dim(), plain(line)));
    evidence.chain(diagnosis.remedy.iter().map(|remedy| format!("  help: {}", plain(remedy))))
}

/// Returns the result of each cure that `--cure` considered. A confirmed cure comes with the lines
/// to paste.
pub(crate) fn trials(cures: &[Cure], logs_of: impl Fn(&Cure) -> String) -> Vec<String> {
    let lines = |cure: &Cure| {
        let (change, reason) = (&cure.change, plain(cure.reason.as_deref().unwrap_or_default()));
        match (cure.confirmed, &cure.reason) {
            (None, None) => Vec::new(),
            (None, Some(_)) => vec![format!("  cure not tried: {}: {reason}", in_words(change))],
            (Some(false), _) => vec![
                format!("  cure {}: {}", style("not confirmed").yellow(), in_words(change)),
                format!("      {reason}  {}", logs_of(cure)),
            ],
            (Some(true), _) => {
                let indent = |lines: Vec<String>| {
                    lines.into_iter().map(|line| format!("      {}", plain(&line)))
                };
                let (shell, file) = (change.shell_lines(), change.file_lines());
                let or = if shell.is_empty() { "" } else { "or, " };
                let heading = (!file.is_empty()).then(|| format!("    {or}in kernelyard.toml:"));
                let title = format!("  {}", confirmation(change));
                [title]
                    .into_iter()
                    .chain(indent(shell))
                    .chain(heading)
                    .chain(indent(file))
                    .collect()
            }
        }
    };
    cures.iter().flat_map(lines).collect()
}

/// Returns the confirmed cure if there is one. Otherwise returns the remedy and the cures that did
/// not work.
pub(crate) fn doctor_advice(diagnosis: &Diagnosis) -> Vec<String> {
    if let Some(cure) = diagnosis.cures.iter().find(|cure| cure.confirmed == Some(true)) {
        let lines = cure.change.shell_lines().into_iter().map(|line| format!("  {}", plain(&line)));
        return [confirmation(&cure.change)].into_iter().chain(lines).collect();
    }
    let vain = diagnosis.cures.iter().filter(|cure| cure.confirmed == Some(false)).map(|cure| {
        format!(
            "  not confirmed: {}; {}",
            in_words(&cure.change),
            plain(cure.reason.as_deref().unwrap_or_default())
        )
    });
    // The log comes from the doctor's probe and not from the user's project, so show its evidence
    // only if the cause is unknown.
    let known = if diagnosis.cause == Cause::Unknown { 0 } else { diagnosis.evidence.len() };
    body(diagnosis).skip(known).chain(vain).collect()
}

fn confirmation(change: &Change) -> String {
    format!("cure {}: {}", style("confirmed").green().bold(), plain(&change.as_confirmed()))
}

fn in_words(change: &Change) -> String {
    plain(&change.to_string())
}

/// Returns the commands for a change that installs nothing, on one line.
fn one_line(change: &Change) -> String {
    let lines = change.shell_lines();
    plain(
        &lines.iter().map(|line| line.trim_start_matches("# ").trim_end_matches(" ...")).join("; "),
    )
}
