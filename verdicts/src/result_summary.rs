//! Reduces a cell's result to what `blame`, `bisect` and `survey` need: whether the cell failed, and with
//! which failures.

use itertools::Itertools;
use kernelyard_model::{Cause, CellOutcome, CellResult, CheckResult, JobKind, Outcome};
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum ResultSummary {
    Running,
    Ended {
        /// The titles of the checks that passed.
        passed: Vec<String>,
        failed: Vec<Failed>,
        /// Whether a test or a bench could not run.
        is_cut_short: bool,
    },
    /// The cell gave no usable result, for this reason.
    Unusable(String),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Failed {
    pub failure: Failure,
    /// The title of the check that failed.
    pub check: String,
    pub job: JobKind,
    pub cause: Cause,
    pub summary: String,
}

/// The identity of a failure, which is equal for two cells that fail for the same cause even if the
/// wording differs.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Failure {
    cause: Cause,
    /// Distinguishes failures whose cause is too general: the check's title, or the normalised
    /// summary.
    mark: Option<String>,
}

impl ResultSummary {
    pub(crate) fn of(result: &CellResult) -> Self {
        let Some(outcome) = result.outcome else { return Self::Running };
        if !result.is_sound() && result.failure().is_none() {
            let reason = result.reason.as_deref().unwrap_or_default();
            return Self::Unusable(format!("{outcome}: {reason}"));
        }
        let with =
            |outcome| result.checks.iter().filter(move |check| check.outcome == Some(outcome));
        Self::Ended {
            passed: with(Outcome::Passed).map(CheckResult::title).collect(),
            failed: with(Outcome::Failed).map(|check| Failed::of(check, result)).collect(),
            is_cut_short: outcome == CellOutcome::Built,
        }
    }

    /// Returns whether another run of the same work would end in the same way. Tests can be flaky,
    /// and time and memory depend on what else was running.
    pub(crate) fn repeats(result: &CellResult) -> bool {
        match Self::of(result).failed().first() {
            Some(failed) => {
                failed.job == JobKind::Build
                    && ![Cause::Timeout, Cause::OutOfMemory].contains(&failed.cause)
            }
            None => result.is_sound() && result.checks.iter().all(|check| check.name.is_build()),
        }
    }

    pub(crate) fn failed(&self) -> &[Failed] {
        match self {
            Self::Ended { failed, .. } => failed,
            Self::Running | Self::Unusable(_) => &[],
        }
    }

    /// Returns the details of `failure`, if this result has that failure.
    pub(crate) fn with(&self, failure: &Failure) -> Option<&Failed> {
        self.failed().iter().find(|failed| failed.failure == *failure)
    }

    /// Returns whether this result passed the check in which `other` failed.
    pub(crate) fn clears(&self, other: &Failed) -> bool {
        matches!(self, Self::Ended { passed, .. } if passed.contains(&other.check))
    }
}

impl Failed {
    fn of(check: &CheckResult, result: &CellResult) -> Self {
        // Use the check's own diagnosis, which does not depend on the other cells of the run.
        let own = check.diagnosis.as_ref();
        let cause = own.map_or(Cause::Unknown, |diagnosis| diagnosis.cause);
        let summary = own
            .map(|diagnosis| &diagnosis.summary)
            .or(check.reason.as_ref())
            .cloned()
            .unwrap_or_default();
        let mark = match cause {
            Cause::Unknown => Some(wording(&summary, result)),
            Cause::TestFailure | Cause::Timeout => Some(check.title()),
            _ => None,
        };
        let revised = result.diagnosis.as_ref().filter(|_| result.failure() == Some(check));
        Self {
            failure: Failure { cause, mark },
            check: check.title(),
            job: check.name.job_kind(),
            cause: revised.map_or(cause, |diagnosis| diagnosis.cause),
            summary,
        }
    }
}

/// Returns `summary` without the words that differ between cells: numbers, paths and the cell's
/// axis values.
fn wording(summary: &str, result: &CellResult) -> String {
    let words = summary.split(|c: char| c.is_whitespace() || "=,:;()[]\"'`".contains(c));
    let varies = |word: &str| {
        word.contains(|c: char| c.is_ascii_digit() || c == '/')
            || result.cell.axes.values().any(|value| value == word.trim_end_matches('.'))
    };
    words.filter(|word| !word.is_empty() && !varies(word)).join(" ")
}
