//! A result, cut down to what tells one failure from another.

use std::{collections::BTreeSet, fmt, sync::LazyLock};

use itertools::Itertools;
use kernelyard_matrix::{
    Cause, CellResult, Check, CheckResult, JobKind, Outcome, TestOutcome, fingerprint,
};
use regex::Regex;
use serde::{Deserialize, Serialize};

/// One of a cell's checks. Several may have one title.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) struct Place {
    pub check: Check,
    pub title: String,
    nth: usize,
}

/// Equal for two runs of a cell that fail in the same way.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) struct Symptom {
    pub place: Place,
    pub sign: Sign,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(super) enum Sign {
    /// With how many of that name come before it.
    Test(String, usize),
    /// A digest of the first error.
    Words(String),
}

/// One run of a cell.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Take {
    /// A digest of its versions and packages.
    pub packages: String,
    /// The checks that passed or failed.
    ran: BTreeSet<Place>,
    pub symptoms: BTreeSet<Symptom>,
    /// Why a check did neither, unless that is the project's own doing.
    pub excuse: Option<String>,
}

impl Take {
    pub(super) fn of(result: &CellResult) -> Self {
        let is = |outcome| move |(_, check): &(Place, &CheckResult)| check.outcome == Some(outcome);
        let failed = places(result).filter(is(Outcome::Failed));
        let symptoms: BTreeSet<_> = failed
            .flat_map(|(place, check)| {
                signs(check).into_iter().map(move |sign| Symptom { place: place.clone(), sign })
            })
            .collect();
        let passed = places(result).filter(is(Outcome::Passed)).map(|(place, _)| place);
        // A tool of the node's own comes with its path.
        let tools = result.facts.tools.values().map(|it| it.split(" at ").next()).collect_vec();
        Self {
            packages: fingerprint(&(tools, &result.facts.packages)),
            ran: passed.chain(symptoms.iter().map(|it| it.place.clone())).collect(),
            symptoms,
            excuse: result.reason.clone().filter(|_| result.failure().is_none()),
        }
    }

    pub(super) fn fails(&self, place: &Place) -> bool {
        self.symptoms.iter().any(|it| it.place == *place)
    }

    /// Nothing, if its check did not run.
    pub(super) fn shows(&self, symptom: &Symptom) -> Option<bool> {
        self.ran.contains(&symptom.place).then(|| self.symptoms.contains(symptom))
    }
}

impl Symptom {
    pub(super) fn is_on_device(&self) -> bool {
        self.place.check.job_kind() == JobKind::Device
    }

    pub(super) fn check_in<'a>(&self, result: &'a CellResult) -> Option<&'a CheckResult> {
        places(result).find(|(place, _)| *place == self.place).map(|(_, check)| check)
    }

    pub(super) fn is_first_in(&self, result: &CellResult) -> bool {
        let Sign::Test(name, _) = &self.sign else { return true };
        let mut tests = self.check_in(result).into_iter().flat_map(|check| &check.tests);
        tests.find(|it| it.outcome == TestOutcome::Failed).is_some_and(|it| it.name == *name)
    }

    /// Whether that very test or check has passed, and not merely failed in another way.
    pub(super) fn is_cleared_in(&self, result: &CellResult) -> bool {
        self.check_in(result).is_some_and(|check| match &self.sign {
            Sign::Test(name, nth) => {
                let test = check.tests.iter().filter(|it| it.name == *name).nth(*nth);
                test.is_some_and(|it| it.outcome == TestOutcome::Passed)
            }
            Sign::Words(_) => check.outcome == Some(Outcome::Passed),
        })
    }
}

impl fmt::Display for Symptom {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.sign {
            Sign::Test(name, _) => write!(f, "`{name}`"),
            Sign::Words(_) => f.write_str(&self.place.title),
        }
    }
}

fn places(result: &CellResult) -> impl Iterator<Item = (Place, &CheckResult)> {
    result.checks.iter().enumerate().map(|(at, check)| {
        let title = check.title();
        let nth = result.checks[..at].iter().filter(|it| it.title() == title).count();
        (Place { check: check.name, title, nth }, check)
    })
}

fn signs(check: &CheckResult) -> Vec<Sign> {
    let namesakes = check.tests.iter().into_group_map_by(|test| &test.name).into_values();
    let failed = namesakes
        .flat_map(|all| all.into_iter().enumerate())
        .filter(|(_, it)| it.outcome == TestOutcome::Failed);
    // A bench that has failed has done so for another reason than those that it skips.
    let tests = failed
        .filter(|_| check.name == Check::Test)
        .map(|(nth, test)| Sign::Test(test.name.clone(), nth))
        .collect_vec();
    if !tests.is_empty() {
        return tests;
    }
    let lines = check.diagnosis.iter().flat_map(|it| {
        // Without a rule to point at the error, it is somewhere in the end of the log.
        let is_vague = matches!(it.cause, Cause::Unknown | Cause::TestFailure | Cause::Timeout);
        [&it.rule, &it.summary].into_iter().chain(it.evidence.iter().take(if is_vague {
            usize::MAX
        } else {
            1
        }))
    });
    vec![Sign::Words(fingerprint(&lines.chain(&check.reason).map(|it| steady(it)).collect_vec()))]
}

/// Without what differs between two runs of one error, or moves when lines are added above it.
fn steady(line: &str) -> String {
    static PASSING: LazyLock<Regex> = LazyLock::new(|| {
        let kinds = [
            // The folders of an absolute path, and a passing file.
            r"\B/(?:[^\s/]+/)+|tmpxft_[\w-]+|cmTC_\w+|\bcc\w{6}\.[os]\b",
            // A date, a time of day, and a length of time.
            r"\d{4}-\d\d-\d\d|\b\d\d:\d\d:\d\d[.,]?\d*|\d[\d.]* ?(?:[mun]?s|sec|seconds)\b",
            // A place in a file.
            r"\b(?::\d+)+|\(\d+(?:,\d+)?\):|\bline \d+",
            // A build's progress.
            r"\[ *\d+%\]|\[\d+/\d+\]",
            // An address, an offset and a process.
            r"0x[0-9a-f]{9,}|\+0x[0-9a-f]+|==\d+==|(?i:\bpid[ =:]*\d+)",
        ];
        Regex::new(&kinds.join("|")).expect("a valid pattern")
    });
    PASSING.replace_all(line, "").split_whitespace().join(" ")
}

#[cfg(test)]
mod tests {
    use super::steady;

    #[test]
    fn an_error_is_the_same_wherever_it_has_moved_and_no_other_is() {
        let same = |one, other| steady(one) == steady(other);
        assert!(same("src/a.cu(7): error: no `x`", "src/a.cu(19): error: no `x`"));
        assert!(same("/w/3.1/a.cpp:7:2: error, in 0.5 s", "/w/12.1/a.cpp:70:5: error, in 12 s"));
        assert!(!same("src/a.cu(7): error: no `x`", "test/a.cu(7): error: no `x`"));
        assert!(same("==71==ERROR at 0x7ffd5e1c3a40", "==902==ERROR at 0x7ffc00000008"));
        assert!(!same("want 0x10, got 0x11", "want 0x10, got 0xdead"));
        assert!(!same("failures: 1 of 10", "failures: 7 of 10"));
    }
}
