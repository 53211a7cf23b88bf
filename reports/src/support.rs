//! The map that a survey makes of the set-ups that a project supports.

use indexmap::IndexMap;
use jiff::Timestamp;
use kernelyard_model::{Axes, Cause, CellId, Check, RunId, Version, words};
use serde::{Deserialize, Serialize};

use crate::{Mark, Run};

/// The cells that have one of the listed values on every listed axis.
pub type Condition = IndexMap<String, Vec<String>>;

/// A cell is expected to work unless it is excluded, or is within one of the limits.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SupportMap {
    /// The version of this JSON form. Adding a field does not change it.
    pub format: u32,
    /// The set-ups that work, in words. None if no cell has passed.
    pub statement: Option<String>,
    /// The last check that the working cells have passed.
    pub through: Check,
    /// How many cells the matrix has, apart from the excluded ones.
    pub cell_count: u32,
    /// Whether the command narrowed the survey, or the survey stopped early.
    pub partial: bool,
    pub axes: Vec<MappedAxis>,
    /// The values that every cell has on the built-in axes that are not among `axes`.
    pub fixed: Axes,
    pub excluded: Vec<ExcludedCells>,
    pub limits: Vec<Limit>,
    pub random_checks: RandomChecks,
    pub claims: Vec<JudgedClaim>,
    /// A plan for `kernelyard.toml`, with a passing cell at each boundary.
    pub guard_plan: Option<String>,
    /// The result of each cell that has been run.
    pub results: Vec<SurveyedCell>,
}

impl SupportMap {
    pub const FORMAT: u32 = 1;
    /// The most cells that a map may have.
    pub const MAX_CELLS: usize = 1_000_000;
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct MappedAxis {
    pub name: String,
    /// Whether the axis has every release of its tools, and not the values of `kernelyard.toml`.
    pub widened: bool,
    /// Whether the axis lacks some of the values that `kernelyard.toml` lists.
    pub narrowed: bool,
    /// The versions of one tool follow each other, the oldest first.
    pub values: Vec<MappedValue>,
}

impl MappedAxis {
    /// Returns the value that a cell has on this axis.
    pub fn value_in(&self, cell: &Axes) -> Option<&MappedValue> {
        let value = cell.get(&self.name)?;
        self.values.iter().find(|own| own.value == *value)
    }

    /// Splits the values into the versions of each tool. A value without a version stands alone.
    pub fn groups(&self) -> impl Iterator<Item = &[MappedValue]> {
        self.values.chunk_by(|one, next| {
            let (one, next) = (one.split(), next.split());
            one.0 == next.0 && one.1.is_some() && next.1.is_some()
        })
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct MappedValue {
    pub value: String,
    /// What the value resolves to, such as `4.5.1` for `latest`.
    pub release: String,
    /// Whether any cell with this value works. None if that is not known.
    pub works: Option<bool>,
    /// Whether no newer release of the tool can be installed.
    pub newest: bool,
}

impl MappedValue {
    /// Splits the release into a name and a version. `sm_80` counts as version 80 of `sm_`.
    pub fn split(&self) -> (&str, Option<Version>) {
        let name = self.release.trim_end_matches(|c: char| c.is_ascii_digit() || c == '.');
        match (Version::split(&self.release), self.release[name.len()..].parse()) {
            ((_, None), Ok(number)) => (name, Some(number)),
            (whole, _) => whole,
        }
    }

    pub fn version(&self) -> Option<Version> {
        self.split().1
    }
}

/// Cells that the survey may not run.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ExcludedCells {
    pub when: Condition,
    /// The reason that `kernelyard.toml` gives. None if the cells cannot be installed, or were not
    /// asked for.
    pub reason: Option<String>,
}

/// Set-ups that fail for one cause.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Limit {
    /// The condition in words, such as `CMake before 3.18`.
    pub title: String,
    pub when: Condition,
    /// Whether the survey has run the cells that could have shown the condition to be wrong.
    pub confirmed: bool,
    /// A failed cell within the condition.
    pub failed: SurveyedCell,
    /// The passed cell that is most like `failed`.
    pub passed: Option<SurveyedCell>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SurveyedCell {
    pub id: CellId,
    pub axes: Axes,
    /// The check that failed, or else the last one that passed.
    pub check: Check,
    pub failure: Option<SurveyedFailure>,
    /// Set if another run has produced the result.
    pub earlier: Option<EarlierRun>,
}

impl SurveyedCell {
    pub fn mark(&self) -> Mark {
        if self.failure.is_some() { Mark::Failed } else { Mark::Passed }
    }

    /// Returns the run that has the cell's logs, given the survey's own run.
    pub fn run(&self, survey: RunId) -> RunId {
        self.earlier.as_ref().map_or(survey, |earlier| earlier.run)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SurveyedFailure {
    pub cause: Cause,
    pub summary: String,
    pub remedy: Option<String>,
    /// A digest that is equal for cells that fail in the same way.
    pub key: String,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct EarlierRun {
    pub run: RunId,
    pub commit: Option<String>,
    pub dirty: bool,
    pub at: Timestamp,
}

impl From<&crate::RunSummary> for EarlierRun {
    fn from(run: &crate::RunSummary) -> Self {
        let (commit, dirty) = (run.origin.commit.clone(), run.origin.dirty);
        Self { run: run.id, commit, dirty, at: run.submitted_at }
    }
}

/// The cells that were drawn at random and run after the map had been made.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct RandomChecks {
    pub drawn: u32,
    pub agreed: u32,
}

/// A minimum version that the project's build files state, and what the map says of it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct JudgedClaim {
    pub axis: String,
    /// The minimum as a value of the axis, such as `3.18` or `cuda-12.0`.
    pub minimum: String,
    pub file: String,
    pub verdict: ClaimVerdict,
    /// The release that the claim could name instead.
    pub works_from: Option<String>,
    pub summary: String,
}

words! {
    pub enum ClaimVerdict { Holds, TooLow, TooHigh, Untested }
}

/// A map with its run. The fields are among those of a run's JSON, so that either can be read as this.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct PublishedMap {
    pub project: String,
    pub id: RunId,
    pub plan: Option<String>,
    pub commit: Option<String>,
    pub dirty: bool,
    pub submitted_at: Timestamp,
    pub support: SupportMap,
}

impl PublishedMap {
    /// The name of the map's file in a site.
    pub const FILE: &str = "support.json";

    pub fn of(run: &Run) -> Option<Self> {
        let Run { summary, conclusions, .. } = run;
        Some(Self {
            support: conclusions.support.clone()?,
            project: summary.project.clone(),
            id: summary.id,
            plan: summary.plan.clone(),
            commit: summary.origin.commit.clone(),
            dirty: summary.origin.dirty,
            submitted_at: summary.submitted_at,
        })
    }

    pub fn run(&self) -> EarlierRun {
        let (commit, dirty) = (self.commit.clone(), self.dirty);
        EarlierRun { run: self.id, commit, dirty, at: self.submitted_at }
    }
}
