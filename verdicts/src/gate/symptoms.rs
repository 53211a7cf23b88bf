//! Reduces a cell's result to symptoms, which distinguish one failure from another.

use std::{cmp::Ordering, collections::BTreeSet, fmt, sync::LazyLock};

use itertools::Itertools;
use kernelyard_model::{
    Cause, CellResult, Check, CheckResult, Diagnosis, Outcome, TestOutcome, TestResult, fingerprint,
};
use regex::Regex;
use serde::{Deserialize, Serialize};

use super::messages::{Message, lacks_network_or_secret, relevant_lines, without_volatile_parts};

/// The most lines of a test's message that are shown as evidence.
const MOST_LINES: usize = 12;

/// Identifies one of a cell's checks. `nth` distinguishes checks with the same title.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct CheckKey {
    pub check: Check,
    pub title: String,
    nth: usize,
}

/// A check sorts after those that it needs. Its title begins with its kind.
impl Ord for CheckKey {
    fn cmp(&self, other: &Self) -> Ordering {
        (self.check.depth(), &self.title, self.nth).cmp(&(
            other.check.depth(),
            &other.title,
            other.nth,
        ))
    }
}

impl PartialOrd for CheckKey {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

/// The identity of a failure, which is equal for two runs of a cell that fail in the same way.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) struct Symptom {
    pub place: CheckKey,
    pub sign: FailureSignature,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(super) enum FailureSignature {
    /// A failed test: its name, and the number of earlier tests with that name.
    Test(String, usize),
    /// One build error: its digest, and the number of earlier errors with the same digest.
    Error(String, usize),
    /// A digest of the diagnosis, used if the diagnosis matches none of the listed errors.
    Words(String),
}

/// What one run of a cell showed.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Repetition {
    /// A digest of the tool versions and packages that were used.
    pub packages: String,
    /// The checks that passed or failed.
    ran: BTreeSet<CheckKey>,
    pub symptoms: BTreeSet<Symptom>,
    /// The symptoms that are caused by a missing network or secret.
    #[serde(default)]
    pub deprived: BTreeSet<Symptom>,
    /// The message of each failed test, as one digest per line.
    #[serde(default)]
    messages: Vec<(Symptom, Message)>,
    /// The reason, if any, why a check gave no information about the project.
    pub excuse: Option<String>,
}

impl Repetition {
    pub(super) fn of(result: &CellResult) -> Self {
        let is =
            |outcome| move |(_, check): &(CheckKey, &CheckResult)| check.outcome == Some(outcome);
        let failed = places(result).filter(is(Outcome::Failed));
        let (mut symptoms, mut deprived, mut messages) =
            (BTreeSet::new(), BTreeSet::new(), Vec::new());
        let mut excuse = result.reason.clone().filter(|_| result.failure().is_none());
        for (place, check) in failed {
            for (sign, message) in signs(check) {
                let symptom = Symptom { place: place.clone(), sign };
                if let Some(line) = missing_network_or_secret_line(check, message) {
                    excuse.get_or_insert(format!(
                        "it seems to lack the network or a secret ({line})"
                    ));
                    deprived.insert(symptom.clone());
                }
                if matches!(symptom.sign, FailureSignature::Test(..)) {
                    messages.push((symptom.clone(), Message::of(message.unwrap_or_default())));
                }
                symptoms.insert(symptom);
            }
        }
        messages.sort();
        let passed = places(result).filter(is(Outcome::Passed)).map(|(place, _)| place);
        // A tool that was found on the node has its path after its version. The path is ignored.
        let tools = result.facts.tools.values().map(|tool| tool.split(" at ").next()).collect_vec();
        Self {
            packages: fingerprint(&(tools, &result.facts.packages)),
            ran: passed.chain(symptoms.iter().map(|symptom| symptom.place.clone())).collect(),
            symptoms,
            deprived,
            messages,
            excuse,
        }
    }

    pub(super) fn fails(&self, place: &CheckKey) -> bool {
        self.symptoms.iter().any(|symptom| symptom.place == *place)
    }

    /// Returns whether this repetition has the symptom. Returns None if the symptom's check did not
    /// run, or could not get far enough to show it.
    pub(super) fn shows(&self, symptom: &Symptom) -> Option<bool> {
        let hides_it = |other: &Symptom| {
            other.place == symptom.place
                && (other == symptom || !matches!(other.sign, FailureSignature::Test(..)))
        };
        let has_run = self.ran.contains(&symptom.place) && !self.deprived.iter().any(hides_it);
        has_run.then(|| self.symptoms.contains(symptom))
    }

    pub(super) fn message(&self, symptom: &Symptom) -> Option<&Message> {
        let at = self.messages.binary_search_by(|(own, _)| own.cmp(symptom)).ok()?;
        Some(&self.messages[at].1)
    }
}

impl Symptom {
    pub(super) fn is_on_device(&self) -> bool {
        !self.place.check.is_build()
    }

    /// Whether the symptom is a test that failed to configure, compile or import something, which
    /// it would do on every try.
    pub(super) fn is_deterministic_in(&self, result: &CellResult) -> bool {
        static OF_A_BUILD: LazyLock<Regex> = LazyLock::new(|| {
            let pattern = r"(?mx) Configuring\ incomplete,\ errors\ occurred | CMake\ Generate\ step\ failed
                | \*\*\*\ \[.*\.o\]\ Error\ [12]\b | FAILED:\ .*\.o\b | ld\ returned\ 1\ exit\ status
                | \b(ModuleNotFoundError|SyntaxError): | ImportError\ while\ importing";
            Regex::new(pattern).expect("a valid pattern")
        });
        self.check_in(result).is_some_and(|check| {
            let cause = check.diagnosis.as_ref().map(|diagnosis| diagnosis.cause);
            let own = signs(check)
                .into_iter()
                .find(|(sign, _)| *sign == self.sign)
                .and_then(|(_, text)| text);
            // A download or a killed compiler can fail a build by chance.
            !matches!(cause, Some(Cause::Network | Cause::OutOfMemory))
                && own.is_some_and(|text| OF_A_BUILD.is_match(text))
        })
    }

    /// Returns the title of the symptom's check and the name of its test, if one test can be run alone to show it.
    pub(super) fn as_test(&self) -> Option<(&str, &str)> {
        let FailureSignature::Test(name, _) = &self.sign else { return None };
        (self.place.check.yields_tests() && name != TestResult::CRASH)
            .then_some((&self.place.title, name))
    }

    pub(super) fn check_in<'a>(&self, result: &'a CellResult) -> Option<&'a CheckResult> {
        places(result).find(|(place, _)| *place == self.place).map(|(_, check)| check)
    }

    /// Returns a diagnosis for this symptom. The check's own diagnosis describes its first failure,
    /// which may be a different one.
    pub(super) fn diagnosis_in(&self, result: &CellResult) -> Option<Diagnosis> {
        let check = self.check_in(result)?;
        let first = check.diagnosis.as_ref()?;
        let all = signs(check);
        let own = all.iter().find(|(sign, _)| *sign == self.sign).map(|(_, text)| *text);
        Some(match (&self.sign, own) {
            (FailureSignature::Words(_), _) => first.clone(),
            (FailureSignature::Test(..), Some(_)) if all.len() == 1 => first.clone(),
            (FailureSignature::Test(name, _), message) => {
                let lines = message.flatten().unwrap_or_default().lines().rev().take(MOST_LINES);
                let mut evidence = lines.map(str::to_owned).collect_vec();
                evidence.reverse();
                Diagnosis::plain(Cause::TestFailure, &format!("`{name}` failed"), evidence)
            }
            (FailureSignature::Error(..), Some(Some(error))) if !is_diagnosed(first, error) => {
                Diagnosis::plain(Cause::Unknown, error, vec![error.to_owned()])
            }
            (FailureSignature::Error(..), _) => first.clone(),
        })
    }

    /// Returns whether the symptom's test or check passed in `result`. Failing in another way does
    /// not count.
    pub(super) fn is_cleared_in(&self, result: &CellResult) -> bool {
        self.check_in(result).is_some_and(|check| match &self.sign {
            FailureSignature::Test(name, nth) => {
                let test = check.tests.iter().filter(|test| test.name == *name).nth(*nth);
                // A bench lists only the benchmarks that had an error.
                test.map_or(check.name.yields_metrics() && check.has_metrics(), |test| {
                    test.outcome == TestOutcome::Passed
                })
            }
            FailureSignature::Error(..) | FailureSignature::Words(_) => {
                check.outcome == Some(Outcome::Passed)
            }
        })
    }
}

impl fmt::Display for Symptom {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.sign {
            FailureSignature::Test(name, _) => write!(f, "`{name}`"),
            FailureSignature::Error(..) | FailureSignature::Words(_) => {
                f.write_str(&self.place.title)
            }
        }
    }
}

fn places(result: &CellResult) -> impl Iterator<Item = (CheckKey, &CheckResult)> {
    result.checks.iter().enumerate().map(|(at, check)| {
        let title = check.title();
        let nth = result.checks[..at].iter().filter(|earlier| earlier.title() == title).count();
        (CheckKey { check: check.name, title, nth }, check)
    })
}

/// Lists the failures in a check, each with its own text if it has any: a test's message or an
/// error's line.
fn signs(check: &CheckResult) -> Vec<(FailureSignature, Option<&str>)> {
    let namesakes = check.tests.iter().into_group_map_by(|test| &test.name).into_values();
    let failed = namesakes
        .flat_map(|all| all.into_iter().enumerate())
        .filter(|(_, test)| test.outcome == TestOutcome::Failed);
    let mut signs = failed
        .map(|(nth, test)| {
            (FailureSignature::Test(test.name.clone(), nth), test.message.as_deref())
        })
        .collect_vec();
    // A bench without metrics may have failed for other reasons besides its benchmarks' errors.
    if !signs.is_empty() && (check.name.yields_tests() || check.has_metrics()) {
        return signs;
    }

    let errors = check.diagnosis.iter().flat_map(|diagnosis| &diagnosis.errors);
    let alike = errors.into_group_map_by(|error| fingerprint(&without_volatile_parts(error)));

    for (digest, errors) in alike {
        let numbered = errors.into_iter().enumerate();
        signs
            .extend(numbered.map(|(nth, error)| {
                (FailureSignature::Error(digest.clone(), nth), Some(&**error))
            }));
    }
    let is_listed = |first: &Diagnosis| first.errors.iter().any(|error| is_diagnosed(first, error));
    if !check.diagnosis.as_ref().is_some_and(is_listed) {
        signs.push((FailureSignature::Words(words(check)), None));
    }
    signs
}

/// The most characters that an entry of a diagnosis's `errors` has.
const ERROR_WIDTH: usize = 300;

/// Whether `error` is among the lines that the diagnosis has found.
fn is_diagnosed(diagnosis: &Diagnosis, error: &str) -> bool {
    let lines = diagnosis.evidence.iter().take(if is_vague(diagnosis) { 1 } else { 4 });
    // Only the start of a long line can be compared: the list of errors drops its end, and the
    // evidence its middle.
    let starts = lines.filter_map(|line| line.trim().split('…').next());
    let mut starts = starts.map(|start| format!("{start:.ERROR_WIDTH$}"));
    starts.any(|start| !start.is_empty() && error.starts_with(&start))
}

/// Returns whether no rule located the error, so that the evidence is just the end of the log.
fn is_vague(diagnosis: &Diagnosis) -> bool {
    matches!(diagnosis.cause, Cause::Unknown | Cause::TestFailure | Cause::Timeout)
}

fn words(check: &CheckResult) -> String {
    let lines = check.diagnosis.iter().flat_map(|diagnosis| {
        let count = if is_vague(diagnosis) { usize::MAX } else { 1 };
        [&diagnosis.rule, &diagnosis.summary]
            .into_iter()
            .chain(diagnosis.evidence.iter().take(count))
    });
    fingerprint(&lines.chain(&check.reason).map(|line| without_volatile_parts(line)).collect_vec())
}

/// Returns the line, if any, that shows a failure to be caused by a missing network or secret.
/// `own` is the failure's own text, if the check has several failures.
fn missing_network_or_secret_line<'a>(
    check: &'a CheckResult,
    own: Option<&'a str>,
) -> Option<&'a str> {
    let diagnosis = check.diagnosis.as_ref()?;
    let evidence = diagnosis.evidence.iter().map(|line| line.trim());
    let is_network = diagnosis.cause == Cause::Network;
    match own.filter(|_| !check.name.is_build()) {
        Some(message) => relevant_lines(message).into_iter().find(|line| {
            lacks_network_or_secret(line)
                || is_network && evidence.clone().next().is_some_and(|first| line.contains(first))
        }),
        None => evidence
            .clone()
            .find(|line| is_network || is_vague(diagnosis) && lacks_network_or_secret(line)),
    }
}

#[cfg(test)]
mod tests {
    use kernelyard_model::shortened;

    use super::*;

    #[test]
    fn a_long_error_is_recognised_in_the_evidence() {
        for length in [10, 500, 5000] {
            let line = format!("a.cu(1): error: {}", "x".repeat(length));
            let diagnosis = Diagnosis::plain(Cause::SourceError, "", vec![shortened(&line, 1000)]);
            assert!(is_diagnosed(&diagnosis, &format!("{line:.300}")), "{length}");
            assert!(!is_diagnosed(&diagnosis, &format!("b{line:.299}")), "{length}");
        }
    }
}
