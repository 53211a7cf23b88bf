//! From the log of a failed check to a cause and the lines that matter.

mod evidence;
#[cfg(test)]
mod tests;

use kernelyard_matrix::{Cause, Check, CheckResult, Diagnosis, Facts, TestOutcome};

/// Says what is sure from the way in which the check ended, and `unknown` otherwise.
pub fn diagnose(check: &CheckResult, facts: &Facts, log: &str) -> Diagnosis {
    // Paths are given as the project knows them, so one error reads the same in every cell.
    let relative = facts
        .source_folder
        .as_ref()
        .map(|folder| log.replace(&format!("{folder}/"), "").replace(folder, "."));
    let lines = evidence::readable_lines(relative.as_deref().unwrap_or(log));
    let reason = check.reason.clone().unwrap_or_default();
    let failed_test = check.tests.iter().find(|test| test.outcome == TestOutcome::Failed);
    let diagnosis = |cause, rule: &str, summary, evidence| Diagnosis {
        cause,
        rule: rule.to_owned(),
        summary,
        evidence,
        remedy: None,
    };

    let mut objections = facts.mismatches.iter().filter(|it| it.fatal && it.check == check.name);
    if let Some(first) = objections.next() {
        let evidence = objections.map(ToString::to_string);
        let evidence = evidence.chain(facts.findings.iter().map(ToString::to_string)).collect();
        let remedy =
            Some("if that is as it should be, set `audit = \"warn\"` under [discover]".into());
        Diagnosis { remedy, ..diagnosis(first.cause, "audit", reason, evidence) }
    } else if check.timed_out {
        let remedy = Some(format!("if it needs longer, raise the `timeout` of {}", check.name));
        Diagnosis { remedy, ..diagnosis(Cause::Timeout, "timeout", reason, evidence::tail(&lines)) }
    } else if check.name == Check::Test {
        let output = failed_test.and_then(|test| evidence::test_output(&lines, &test.name));
        let evidence = output.unwrap_or_else(|| evidence::tail(&lines));
        diagnosis(Cause::TestFailure, "test-failure", reason, evidence)
    } else if let Some(error) = evidence::first_error(&lines).filter(|_| check.name != Check::Bench)
    {
        diagnosis(Cause::Unknown, "unknown", error.headline, error.lines)
    } else {
        diagnosis(Cause::Unknown, "unknown", reason, evidence::tail(&lines))
    }
}
