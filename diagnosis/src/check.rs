//! Diagnoses a failed check from its log and from the way it ended, such as a timeout or an audit
//! finding.

use std::borrow::Cow;

use itertools::Itertools;
use kernelyard_matrix::{Rank, Rule};
use kernelyard_model::{
    AuditFinding, Cause, Cell, CheckResult, Diagnosis, Facts, STARTS_OVER, TestOutcome, axis,
};

use crate::{
    Log, RuleSet, errors::errors_in, evidence, failure::Failure, placeholders::FailureContext,
    tidy::Text,
};

pub fn diagnose(
    rule_set: &RuleSet,
    cell: &Cell,
    check: &CheckResult,
    facts: &Facts,
    log: &str,
) -> Diagnosis {
    let diagnosis = first_failure(rule_set, cell, check, facts, log);
    if !check.name.is_build() {
        return diagnosis;
    }
    // Errors are collected from the whole log, not only from the parts that were kept for the
    // rules.
    let errors = errors_in(&console::strip_ansi_codes(&relative(log, facts)));
    Diagnosis { errors, ..diagnosis }
}

fn first_failure(
    rule_set: &RuleSet,
    cell: &Cell,
    check: &CheckResult,
    facts: &Facts,
    log: &str,
) -> Diagnosis {
    let mut cell = cell.clone();
    for axis in [axis::CMAKE, axis::COMPILER] {
        cell.resolved.extend(facts.tools.get(axis).map(|exact| (axis.to_owned(), exact.clone())));
    }
    let scene =
        FailureContext { cell: Some(cell), facts: facts.clone(), command: command(log).to_owned() };
    let reason = check.reason.clone().unwrap_or_default();
    let plain = |cause, evidence| Diagnosis::plain(cause, &reason, evidence);

    let mut objections =
        facts.mismatches.iter().filter(|mismatch| mismatch.fatal && mismatch.check == check.name);
    if let Some(first) = objections.next() {
        let evidence = objections.map(ToString::to_string);
        let evidence = evidence.chain(facts.audit.iter().map(ToString::to_string)).collect();
        let objection = Text::captured(&format!("audit error: {first}"));
        let ruled = Failure::new(rule_set, &objection, &scene).diagnose(|_| true);
        let ruled = ruled.unwrap_or_else(|| plain(Cause::Unknown, Vec::new()));
        let waiver = first.finding.map(|finding| {
            format!("If this is intended, set `waive = [\"{finding}\"]` under [discover].")
        });
        let is_unused = matches!(first.finding, Some(AuditFinding::Unused(_)));
        let rule = if ruled.cause == Cause::Unknown { first.cause.to_string() } else { ruled.rule };
        let advice = ruled
            .remedy
            .or_else(|| is_unused.then(|| "Turn the project's GPU code on.".to_owned()));
        let remedy = Some(advice.iter().chain(&waiver).join(" "));
        return Diagnosis { rule, remedy, cures: ruled.cures, ..plain(first.cause, evidence) };
    }

    let text = read(rule_set, log, facts);
    if check.timed_out {
        let remedy = Some(format!("If it needs longer, raise the `timeout` of {}.", check.name));
        return Diagnosis { remedy, ..plain(Cause::Timeout, evidence::tail(&text.lines)) };
    }
    // A test or benchmark may print anything, so only the project's own rules and confident
    // built-in rules apply to its output.
    let is_running = !check.name.is_build();
    let is_apt = |rule: &Rule| match is_running {
        true => rule.rank <= Rank::Normal && shows_at_run_time(rule.cause),
        false => rule.rank <= Rank::Vague,
    };
    let failure = Failure::new(rule_set, &text, &scene);
    let quoted = || failure.without_cause().filter(|_| !is_running);
    if let Some(diagnosis) = failure.diagnose(is_apt).or_else(quoted) {
        return diagnosis;
    }
    let failed =
        check.tests.iter().filter(|test| test.outcome == TestOutcome::Failed).collect_vec();
    let first_error = |output: &str| {
        let output = Text::captured(output);
        Some(Failure::new(rule_set, &output, &scene).without_cause()?.evidence)
    };
    let output =
        failed.first().and_then(|test| evidence::test_output(&text.lines, &test.name, first_error));
    let output = output.or_else(|| evidence::test_messages(&failed));
    let is_test = check.name.yields_tests() || !failed.is_empty();
    let cause = if is_test { Cause::TestFailure } else { Cause::Unknown };
    plain(cause, output.unwrap_or_else(|| evidence::tail(&text.lines)))
}

fn read(rule_set: &RuleSet, log: &str, facts: &Facts) -> Text {
    let mut reader = Log::new(rule_set);
    reader.feed(relative(log, facts).as_bytes());
    Text::captured(&reader.into_string())
}

/// Returns the command line that opens the log of a check.
fn command(log: &str) -> &str {
    log.lines().next().filter(|line| line.starts_with("$ ")).unwrap_or_default()
}

/// Returns the output of the check's last pass, with paths made relative to the source, so that an
/// error reads the same in every cell.
fn relative<'a>(log: &'a str, facts: &Facts) -> Cow<'a, str> {
    let again = log.rsplit_once(STARTS_OVER).and_then(|(_, rest)| rest.split_once('\n'));
    let log = again.map_or(log, |(_, rest)| rest);
    // Skip the command line that opens the log, because a script may contain error texts that it
    // never prints.
    let log =
        log.strip_prefix("$ ").and_then(|rest| rest.split_once('\n')).map_or(log, |(_, rest)| rest);
    match &facts.source_folder {
        Some(folder) => log.replace(&format!("{folder}/"), "").replace(folder, ".").into(),
        None => log.into(),
    }
}

/// Returns whether `cause` can be diagnosed from the output of a test or benchmark. `DiskFull` is
/// left out because the agent checks the disk itself.
fn shows_at_run_time(cause: Cause) -> bool {
    !matches!(
        cause,
        Cause::SourceError | Cause::TestFailure | Cause::Timeout | Cause::Unknown | Cause::DiskFull
    )
}
