//! A gate's assessment of a change. These types are serialised as the output of `gate --json`.

use itertools::Itertools;
use kernelyard_model::{Cell, CellId, Diagnosis, words};
use serde::{Deserialize, Serialize};

use crate::{KernelChange, MetricComparison, Origin};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Gating {
    /// While the run is in progress, the verdict is None unless the gate is already certain to
    /// block.
    pub verdict: Option<GateVerdict>,
    /// Why there is no verdict, or else anything unusual about the gate as a whole.
    pub notes: Vec<String>,
    pub base: Origin,
    /// The cells that have been judged.
    pub cells: Vec<GatedCell>,
    /// The metrics that are significantly slower, the worst first.
    pub regressions: Vec<MetricComparison>,
    /// The metrics whose outcome is undecided. Neither these nor `kernels` block the change.
    pub undecided: Vec<MetricComparison>,
    pub kernels: Vec<KernelChange>,
    /// How many cells the change's plan excludes.
    #[serde(default)]
    pub excluded: u32,
    /// The cells that were not run, because the change touches none of their `paths`.
    #[serde(default)]
    pub left_out: Vec<Cell>,
}

impl Gating {
    /// Returns the cells that have something to report.
    pub fn noteworthy(&self) -> impl Iterator<Item = &GatedCell> {
        self.cells.iter().filter(|cell| cell.change != Effect::None || cell.reason.is_some())
    }

    /// Returns the titles of the removed checks across all cells, without duplicates.
    pub fn removed_checks(&self) -> Vec<&str> {
        self.cells
            .iter()
            .flat_map(|cell| &cell.removed_checks)
            .map(String::as_str)
            .unique()
            .collect()
    }

    pub fn skipped_tests(&self) -> Vec<&str> {
        let names = self.cells.iter().flat_map(|cell| &cell.skipped_tests);
        names.map(String::as_str).unique().collect()
    }

    pub fn missing_tests(&self) -> Vec<&str> {
        let names = self.cells.iter().flat_map(|cell| &cell.missing_tests);
        names.map(String::as_str).unique().collect()
    }

    pub fn blocks_for_lost_tests(&self) -> bool {
        self.cells.iter().any(|cell| {
            let lost = cell.skipped_tests.len() + cell.missing_tests.len();
            lost > 0 && cell.change == Effect::New && cell.check_title.is_none()
        })
    }

    pub fn altered_checks(&self) -> Vec<&str> {
        self.cells
            .iter()
            .flat_map(|cell| &cell.altered_checks)
            .map(String::as_str)
            .unique()
            .collect()
    }
}

words! {
    pub enum GateVerdict {
        Pass,
        Block,
        /// The gate could not reach a verdict.
        Error,
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct GatedCell {
    #[serde(flatten)]
    pub cell: Cell,
    pub change: Effect,
    /// The reason for the value of `change`.
    pub reason: Option<String>,
    /// The title of the check that decided the result. `diagnosis` says why that check failed.
    pub check_title: Option<String>,
    pub diagnosis: Option<Diagnosis>,
    /// The trials that were run to judge the cell. Their logs are part of the run.
    pub trials: Vec<CellId>,
    /// The titles of the checks that the change removes. They still run, as the base's
    /// `kernelyard.toml` defines them.
    pub removed_checks: Vec<String>,
    pub altered_checks: Vec<String>,
    /// The tests that ran on the base and that the change skips. `missing_tests` lists those that
    /// it removes.
    #[serde(default)]
    pub skipped_tests: Vec<String>,
    #[serde(default)]
    pub missing_tests: Vec<String>,
}

words! {
    /// The effect of a change on a cell, with the most serious first.
    pub enum Effect { New, Error, Flaky, Existing, Allowed, Removed, Fixed, None }
}
