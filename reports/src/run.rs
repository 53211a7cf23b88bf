//! A run and its summary.

use std::collections::BTreeMap;

use jiff::Timestamp;
use kernelyard_model::{CellOutcome, CellResult, RunId, Trust, Verdict, words};
use serde::Serialize;

use crate::{Conclusions, Effect, Exclusion, Origin, RunKind};

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Run {
    #[serde(flatten)]
    pub summary: RunSummary,
    pub cells: Vec<CellResult>,
    pub excluded: Vec<Exclusion>,
    /// The extra cells that the run tried: changed cells for cures, those that a gate ran to
    /// judge its cells, or those that a survey only configured or ran below a minimum version.
    pub trials: Vec<CellResult>,
    /// Empty until the run has ended.
    #[serde(flatten)]
    pub conclusions: Conclusions,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct RunSummary {
    pub id: RunId,
    pub project: String,
    pub question: RunKind,
    pub plan: Option<String>,
    pub priority: Priority,
    pub trust: Trust,
    #[serde(flatten)]
    pub origin: Origin,
    pub state: RunState,
    pub verdict: Option<Verdict>,
    /// Empty until the run has ended.
    pub tally: Tally,
    /// For a gate that has ended, how many cells the change has had each effect on.
    pub effects: BTreeMap<Effect, u32>,
    /// For a gate or a comparison that has ended, how many metrics are slower.
    pub slower: u32,
    pub submitted_at: Timestamp,
    pub ended_at: Option<Timestamp>,
    /// The name and id of a token, or `the coordinator`. This and `cancelled_by` are None for a
    /// local run.
    pub submitted_by: Option<String>,
    pub cancelled_by: Option<String>,
    /// Whether the run is left out of tables, because it was not submitted with its project's token
    /// or its commit is not in the project's repository.
    pub unofficial: bool,
    /// Whether the run was made elsewhere and came in bundles, which hold no source.
    pub merged: bool,
    /// Whether the run records a job that kernelyard did not run.
    pub imported: bool,
}

impl RunSummary {
    /// Returns why the run's cells cannot be run again from what is stored of it, if that is so.
    pub fn why_not_repeatable(&self) -> Option<String> {
        let why = match (self.imported, self.merged) {
            (true, _) => "was imported, so kernelyard does not know how to run it",
            (_, true) => {
                "was merged from bundles, which hold no source; check out its commit, and select the cells \
                 with `kernelyard run --where`"
            }
            _ => return None,
        };
        Some(format!("run {} {why}", self.id))
    }
}

/// How many cells ended with each outcome.
pub type Tally = BTreeMap<CellOutcome, u32>;

words! {
    /// Decides which jobs are scheduled first. By default, pull requests are high and nightly runs
    /// are low.
    #[derive(Default)]
    pub enum Priority {
        Low,
        #[default]
        Normal,
        High,
    }
}

words! {
    pub enum RunState { Running, Finished, Cancelled }
}
