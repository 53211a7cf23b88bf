//! Compatibility: the newest result of each cell, and what many of them add up to.

use std::collections::BTreeMap;

use indexmap::IndexMap;
use jiff::Timestamp;
use serde::Serialize;

use crate::{
    Axes, Cause, Cell, CellOutcome, CellResult, Check, Exclusion, Outcome, Run, RunId, RunSummary,
    spelling::words,
};

words! {
    /// What a table says of one cell or of several, that which weighs most first.
    pub enum Mark { Failed, Mixed, Error, NotRun, Cancelled, Untested, Built, Passed, Excluded }
}

impl Mark {
    pub fn works(self) -> bool {
        matches!(self, Self::Built | Self::Passed)
    }
}

impl From<Option<CellOutcome>> for Mark {
    fn from(outcome: Option<CellOutcome>) -> Self {
        match outcome {
            Some(CellOutcome::Passed) => Self::Passed,
            Some(CellOutcome::Built) => Self::Built,
            Some(CellOutcome::Failed) => Self::Failed,
            Some(CellOutcome::Error) => Self::Error,
            Some(CellOutcome::NotRun) => Self::NotRun,
            Some(CellOutcome::Cancelled) => Self::Cancelled,
            None => Self::Untested,
        }
    }
}

/// How many cells have each mark.
pub type Marks = BTreeMap<Mark, u32>;

/// Where a result comes from.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Stamp {
    pub run: RunId,
    pub commit: Option<String>,
    pub dirty: bool,
    /// When that run was submitted.
    pub at: Timestamp,
}

impl From<&RunSummary> for Stamp {
    fn from(run: &RunSummary) -> Self {
        let (commit, dirty) = (run.origin.commit.clone(), run.origin.dirty);
        Self { run: run.id, commit, dirty, at: run.submitted_at }
    }
}

/// One cell in one run.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Entry {
    pub cell: Cell,
    pub outcome: Mark,
    /// Where it failed, or how far it has passed.
    pub check: Option<Check>,
    pub cause: Option<Cause>,
    pub reason: Option<String>,
    pub remedy: Option<String>,
    pub allow_failure: Option<String>,
    #[serde(flatten)]
    pub stamp: Stamp,
}

impl Entry {
    /// Its cells in their order, and then those that it has excluded.
    pub fn all_of(run: &Run) -> impl Iterator<Item = Self> {
        let bare = |cell: &Cell, outcome, reason: Option<&String>| {
            let (check, cause, remedy, allow_failure) = Default::default();
            let (cell, reason, stamp) = (cell.clone(), reason.cloned(), (&run.summary).into());
            Self { cell, outcome, check, cause, reason, remedy, allow_failure, stamp }
        };
        let result = move |it: &CellResult| {
            let diagnosis = it.diagnosis.as_ref();
            Self {
                check: match it.outcome {
                    Some(CellOutcome::Passed) => it.checks.last().map(|check| check.name),
                    Some(CellOutcome::Built) => {
                        let missed = it
                            .checks
                            .iter()
                            .filter(|it| it.outcome != Some(Outcome::Passed))
                            .map(|it| it.name)
                            .min();
                        it.checks
                            .iter()
                            .map(|check| check.name)
                            .filter(|&name| Some(name) < missed)
                            .max()
                    }
                    Some(CellOutcome::Failed) => it.failure().map(|check| check.name),
                    _ => None,
                },
                cause: diagnosis.map(|it| it.cause),
                remedy: diagnosis.and_then(|it| it.remedy.clone()),
                allow_failure: it.allow_failure.clone(),
                ..bare(
                    &it.cell,
                    it.outcome.into(),
                    diagnosis.map(|it| &it.summary).or(it.reason.as_ref()),
                )
            }
        };
        let exclusion = move |it: &Exclusion| bare(&it.cell, Mark::Excluded, Some(&it.reason));
        run.cells.iter().map(result).chain(run.excluded.iter().map(exclusion))
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Table {
    pub project: String,
    /// Absent unless it is of one branch or tag.
    pub git_ref: Option<String>,
    /// All on which a plan has been run, the latest first.
    pub refs: Vec<String>,
    pub row_axes: Vec<String>,
    pub column_axes: Vec<String>,
    /// Each has a value for each of its side's axes, as the file spells it.
    pub rows: Vec<Vec<String>>,
    pub columns: Vec<Vec<String>>,
    /// Row by row. One that is not listed is untested.
    pub squares: Vec<Square>,
    pub ranges: Vec<VersionRange>,
    /// Of its oldest result and of its newest, or the one of all.
    pub span: Vec<Stamp>,
    /// If no cell that was asked for has been run: the nearest that have.
    pub nearest: Vec<Entry>,
    /// All that there is to choose from, whatever was asked for.
    pub axes: IndexMap<String, Vec<String>>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Square {
    pub row: u32,
    pub column: u32,
    pub outcome: Mark,
    pub tally: Marks,
    /// The cell that weighs most; among equals, that which was taken least far, and longest ago.
    pub example: Entry,
}

/// The versions of one tool that have been run. It says nothing of any between them.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct VersionRange {
    pub axis: String,
    /// The row that it is about; empty for the whole table.
    pub when: Axes,
    /// The check up to which all that work have passed.
    pub through: Option<Check>,
    /// Of those that work.
    pub oldest: Option<String>,
    pub newest: Option<String>,
    /// Those between the two that are not known to.
    pub holes: Vec<String>,
    /// All of them, the oldest first.
    pub versions: IndexMap<String, Mark>,
}

/// How a branch stands.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Overview {
    pub project: String,
    #[serde(rename = "ref")]
    pub git_ref: Option<String>,
    /// All on which a plan has been run, the latest first.
    pub refs: Vec<String>,
    pub tally: Marks,
    /// The cells that have failed, or had an error.
    pub broken: Vec<Breakage>,
    pub latest: Option<Stamp>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Breakage {
    #[serde(flatten)]
    pub entry: Entry,
    /// The first run in which it was so, after the last in which it was not.
    pub since: Stamp,
    pub last_good: Option<Stamp>,
}
