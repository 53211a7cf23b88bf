//! Compatibility tables: the newest result of each cell, and summaries of those results.

use std::collections::BTreeMap;

use indexmap::IndexMap;
use jiff::Timestamp;
use kernelyard_model::{
    Axes, Cause, Cell, CellId, CellOutcome, CellResult, Check, Diagnosis, Outcome, RunId, words,
};
use serde::Serialize;

use crate::{Exclusion, Origin, Run, RunSummary};

words! {
    /// The outcome that a table shows for one or more cells, with the highest precedence first.
    pub enum Mark { Failed, Mixed, Error, NotRun, Cancelled, Untested, Expected, Built, Passed, Excluded }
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

/// The provenance of a result: its run, commit and time.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Provenance {
    pub run: RunId,
    pub commit: Option<String>,
    pub dirty: bool,
    /// The digest of the run's snapshot.
    #[serde(skip)]
    pub source: String,
    /// When the run was submitted.
    pub at: Timestamp,
    /// Whether the run records a job that kernelyard did not run.
    pub imported: bool,
}

impl Provenance {
    pub fn new(run: RunId, origin: &Origin, at: Timestamp) -> Self {
        let (commit, source) = (origin.commit.clone(), origin.source.clone());
        Self { run, commit, dirty: origin.dirty, source, at, imported: false }
    }

    /// Whether both runs were made on the same commit and the same files.
    pub fn has_source_of(&self, other: &Self) -> bool {
        (&self.commit, &self.source) == (&other.commit, &other.source)
    }
}

impl From<&RunSummary> for Provenance {
    fn from(run: &RunSummary) -> Self {
        Self { imported: run.imported, ..Self::new(run.id, &run.origin, run.submitted_at) }
    }
}

/// The result of one cell in one run.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Entry {
    pub cell: Cell,
    pub outcome: Mark,
    /// The check in which the cell failed or was stopped, or else the last check that it passed.
    pub check: Option<Check>,
    pub cause: Option<Cause>,
    pub reason: Option<String>,
    pub remedy: Option<String>,
    pub allow_failure: Option<String>,
    /// Set only for an `expected` cell that a table shows as an example.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub inference: Option<Inference>,
    #[serde(flatten)]
    pub stamp: Provenance,
}

/// What a survey expects of a cell that has not been run, and why.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Inference {
    pub works: bool,
    pub from: Vec<Evidence>,
    /// The command that runs the cell or, if that cannot be installed, the nearest one.
    pub confirm: String,
}

/// A cell that has been run, and from which another's outcome is inferred.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Evidence {
    pub run: RunId,
    pub cell: CellId,
    pub axes: Axes,
    pub outcome: Mark,
}

impl Entry {
    /// Whether the cell has failed, or is expected to.
    pub fn fails(&self) -> bool {
        self.outcome == Mark::Failed || self.outcome == Mark::Expected && self.cause.is_some()
    }

    /// Whether the cell has reached a deeper check than `check`.
    pub fn is_past(&self, check: Check) -> bool {
        self.check.is_some_and(|reached| !check.includes(reached))
    }

    /// Returns an entry for each of the run's cells in order, and then for each excluded cell.
    pub fn all_of(run: &Run) -> impl Iterator<Item = Self> {
        let bare = |cell: &Cell, outcome, reason: Option<&String>| {
            let (check, cause, remedy, allow_failure, inference) = Default::default();
            let (cell, reason, stamp) = (cell.clone(), reason.cloned(), (&run.summary).into());
            Self { cell, outcome, check, cause, reason, remedy, allow_failure, inference, stamp }
        };
        let result = move |result: &CellResult| {
            let diagnosis = result.diagnosis.as_ref();
            Self {
                check: match result.outcome {
                    Some(CellOutcome::Passed) => {
                        result.checks.iter().map(|check| check.name).max_by_key(|name| name.depth())
                    }
                    Some(CellOutcome::Built) => {
                        let missed = result
                            .checks
                            .iter()
                            .filter(|check| check.outcome != Some(Outcome::Passed));
                        let is_whole =
                            |name: &Check| missed.clone().all(|check| !name.includes(check.name));
                        result
                            .checks
                            .iter()
                            .map(|check| check.name)
                            .filter(is_whole)
                            .max_by_key(|name| name.depth())
                    }
                    Some(CellOutcome::Failed) => result.failure().map(|check| check.name),
                    // A cell that was stopped has still passed the checks before the one that was
                    // stopped.
                    Some(_) => {
                        let passed = result
                            .checks
                            .iter()
                            .take_while(|check| check.outcome == Some(Outcome::Passed))
                            .count();
                        result.checks.get(passed).filter(|_| passed > 0).map(|check| check.name)
                    }
                    None => None,
                },
                cause: diagnosis.map(|diagnosis| diagnosis.cause),
                remedy: diagnosis.and_then(|diagnosis| diagnosis.remedy.clone()),
                allow_failure: result.allow_failure.clone(),
                ..bare(
                    &result.cell,
                    result.outcome.into(),
                    diagnosis.map(Diagnosis::summary_with_cure).as_ref().or(result.reason.as_ref()),
                )
            }
        };
        let exclusion = move |exclusion: &Exclusion| {
            bare(&exclusion.cell, Mark::Excluded, Some(&exclusion.reason))
        };
        run.cells.iter().map(result).chain(run.excluded.iter().map(exclusion))
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Table {
    pub project: String,
    /// Set only if the table covers one branch or tag.
    pub git_ref: Option<String>,
    /// Set only if the table covers one run.
    pub run: Option<RunId>,
    /// The conditions that selected the cells, if any.
    pub filter: Option<String>,
    /// All refs on which a plan has been run, the latest first.
    pub refs: Vec<String>,
    pub row_axes: Vec<String>,
    pub column_axes: Vec<String>,
    /// The row headings. Each heading here and in `columns` has one value per axis, as written in
    /// `kernelyard.toml`.
    pub rows: Vec<Vec<String>>,
    pub columns: Vec<Vec<String>>,
    /// The table entries, row by row. A position that is not listed is untested.
    pub squares: Vec<TableEntry>,
    /// How many cells are excluded, including those that have no table entry.
    pub excluded: u32,
    pub ranges: Vec<VersionRange>,
    /// The provenance of the oldest and newest results, or a single item if they are the same.
    pub span: Vec<Provenance>,
    /// If none of the requested cells has been run, the most similar cells that have been.
    pub nearest: Vec<Entry>,
    /// All axes and values that can be chosen, regardless of the filter.
    pub axes: IndexMap<String, Vec<String>>,
    /// If the table shows a survey's map, the set-ups that work, in words. It then has no `ranges`.
    pub statement: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TableEntry {
    pub row: u32,
    pub column: u32,
    pub outcome: Mark,
    pub tally: Marks,
    /// How many of the cells have failed, or are expected to.
    pub failing: u32,
    /// Whether any result in this entry comes from uncommitted changes.
    pub uncommitted: bool,
    /// The cell whose mark has the highest precedence. A tie goes to the cell that got least far,
    /// and then to the oldest result.
    pub example: Entry,
}

/// The versions of one tool that have been run. The range implies nothing about versions between
/// them.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct VersionRange {
    pub axis: String,
    /// The row that the range describes. Empty if it describes the whole table.
    pub when: Axes,
    /// The check up to which the versions are compared: the last that all working cells reached.
    pub through: Option<Check>,
    /// `oldest` and `newest` are the ends of the range of working versions.
    pub oldest: Option<String>,
    pub newest: Option<String>,
    /// The versions between `oldest` and `newest` that are not known to work.
    pub holes: Vec<String>,
    /// The versions that work up to `through`, and have failed in a later check.
    pub failing_later: Vec<String>,
    /// The mark of every version, the oldest first.
    pub versions: IndexMap<String, Mark>,
}

/// The current state of a branch: how many cells pass, and which are broken.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Overview {
    pub project: String,
    #[serde(rename = "ref")]
    pub git_ref: Option<String>,
    /// The conditions that selected the cells, if any.
    #[serde(rename = "where")]
    pub filter: Option<String>,
    /// All refs on which a plan has been run, the latest first.
    pub refs: Vec<String>,
    /// Counts the cells that are not excluded.
    pub tally: Marks,
    pub excluded: u32,
    /// For each axis, the values in `kernelyard.toml` that no cell has run with.
    pub not_run: IndexMap<String, Vec<String>>,
    /// The cells that have failed or had an error, the most recently broken first.
    pub broken: Vec<Breakage>,
    pub latest: Option<Provenance>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Breakage {
    #[serde(flatten)]
    pub entry: Entry,
    /// The oldest run since which the cell has been continuously broken in this way.
    pub since: Provenance,
    pub last_good: Option<Provenance>,
}
