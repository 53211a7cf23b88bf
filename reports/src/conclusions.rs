//! The findings of `blame`, `bisect` and other runs, beyond the results of their cells.

use indexmap::IndexMap;
use kernelyard_model::{Cause, CellId, words};
use serde::{Deserialize, Serialize};

use crate::{Comparison, Gating, MetricComparison, SupportMap};

words! {
    /// The run kind, named after the command that starts such a run.
    pub enum RunKind { Plan, Blame, Bisect, Compare, Gate, Survey }
}

/// A failure that `blame` or `survey` has found, with the simplest condition on the axes under which it
/// happens.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Culprit {
    /// The condition: a cell fails if, on every axis here, it has one of the listed values.
    pub when: IndexMap<String, Vec<String>>,
    pub cause: Cause,
    /// Whether every other explanation has been ruled out.
    pub confirmed: bool,
    pub summary: String,
    /// How many cells of the matrix meet the condition. `seen` counts those that were seen to fail.
    pub cell_count: u32,
    pub seen: u32,
    /// A cell that was seen to fail. If its logs belong to an earlier run, `example_run` names that
    /// run.
    pub example: CellId,
    pub example_run: Option<kernelyard_model::RunId>,
}

/// Two versions or commits, the older first, of which exactly one has the failure.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Boundary {
    pub before: String,
    pub after: String,
    /// True if `after` fails, and false if `before` does.
    pub breaks: bool,
    pub cause: Cause,
    pub summary: String,
    /// The values between `before` and `after`, none of which gave a conclusive result.
    pub between: Vec<String>,
}

/// A version or commit that a bisection or a survey skipped, and the reason.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SkippedVersion {
    pub value: String,
    pub reason: String,
}

/// The findings of a finished run, apart from the results of its cells.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Conclusions {
    /// How many trials this run ran itself.
    pub builds: u32,
    /// How many results were reused from earlier runs.
    pub reused: u32,
    pub findings: Vec<Culprit>,
    pub boundaries: Vec<Boundary>,
    pub skipped: Vec<SkippedVersion>,
    /// Each GPU that is slower than its siblings, against the middle one of them.
    pub laggards: Vec<MetricComparison>,
    /// Whether this is a run of the built-in benchmark suite, which examines the nodes.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_suite: bool,
    pub comparison: Option<Comparison>,
    /// The gate's state. Unlike the other fields, this one is also set while the run is in
    /// progress.
    pub gate: Option<Gating>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub support: Option<SupportMap>,
    /// Why there is no finding, no boundary, or nothing to compare.
    pub note: Option<String>,
}
