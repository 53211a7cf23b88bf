//! Diagnosing a failed check, where the way in which it ended may say more than its log.

use itertools::Itertools;
use kernelyard_matrix::{
    Cause, Cell, Check, CheckResult, Diagnosis, Facts, Rank, Rule, TestOutcome, axis,
};

use crate::{Book, Log, blanks::Scene, evidence, matching, tidy::Text};

pub fn diagnose(
    book: &Book,
    cell: &Cell,
    check: &CheckResult,
    facts: &Facts,
    log: &str,
) -> Diagnosis {
    let mut cell = cell.clone();
    for axis in [axis::CMAKE, axis::COMPILER] {
        cell.resolved.extend(facts.tools.get(axis).map(|exact| (axis.to_owned(), exact.clone())));
    }
    let scene = Scene { cell: Some(cell), facts: facts.clone() };
    let reason = check.reason.clone().unwrap_or_default();
    let plain = |cause, evidence| Diagnosis::plain(cause, &reason, evidence);

    let mut objections = facts.mismatches.iter().filter(|it| it.fatal && it.check == check.name);
    if let Some(first) = objections.next() {
        let evidence = objections.map(ToString::to_string);
        let evidence = evidence.chain(facts.audit.iter().map(ToString::to_string)).collect();
        let objection = Text::new(&format!("audit error: {first}"));
        let ruled = matching::diagnose(book, &objection, &scene, |_| true);
        let waiver = "If that is as it should be, set `audit = \"warn\"` under [discover].";
        let remedy = Some(ruled.remedy.as_deref().into_iter().chain([waiver]).join(" "));
        return Diagnosis {
            rule: ruled.rule,
            remedy,
            cures: ruled.cures,
            ..plain(first.cause, evidence)
        };
    }

    let text = read(book, log, facts);
    if check.timed_out {
        let remedy = Some(format!("If it needs longer, raise the `timeout` of {}.", check.name));
        return Diagnosis { remedy, ..plain(Cause::Timeout, evidence::tail(&text.lines)) };
    }
    // What a program prints as it runs is its own affair, unless a rule is sure of it.
    let is_running = matches!(check.name, Check::Test | Check::Bench);
    let is_own = |rule: &Rule| book.chapters()[0].entries.iter().any(|it| it.rule == *rule);
    let is_apt = |rule: &Rule| match is_running {
        _ if is_own(rule) => true,
        true => rule.rank <= Rank::Normal && shows_at_run_time(rule.cause),
        false => rule.rank <= Rank::Vague,
    };
    let ruled = matching::diagnose(book, &text, &scene, is_apt);
    if ruled.cause != Cause::None {
        return ruled;
    }
    let failed =
        check.tests.iter().filter(|test| test.outcome == TestOutcome::Failed).collect_vec();
    let output = failed.first().and_then(|test| evidence::test_output(&text.lines, &test.name));
    let output = output.or_else(|| evidence::test_messages(&failed));
    let is_test = check.name == Check::Test || !failed.is_empty();
    let cause = if is_test { Cause::TestFailure } else { Cause::Unknown };
    plain(cause, output.unwrap_or_else(|| evidence::tail(&text.lines)))
}

/// Paths are given as the project knows them, so one error reads the same in every cell.
fn read(book: &Book, log: &str, facts: &Facts) -> Text {
    // It opens with its command, and a script may spell out errors that it never prints.
    let log =
        log.strip_prefix("$ ").and_then(|rest| rest.split_once('\n')).map_or(log, |(_, rest)| rest);
    let folder = facts.source_folder.as_ref();
    let relative = folder.map(|folder| log.replace(&format!("{folder}/"), "").replace(folder, "."));
    let mut reader = Log::new(book);
    reader.feed(relative.as_deref().unwrap_or(log).as_bytes());
    reader.into_text()
}

fn shows_at_run_time(cause: Cause) -> bool {
    !matches!(cause, Cause::SourceError | Cause::TestFailure | Cause::Timeout | Cause::Unknown)
}
