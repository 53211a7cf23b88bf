//! What a comparison of a base with a head finds, and how a run differs from the last of its plan.

use serde::{Deserialize, Serialize};

use crate::{CellId, Kernel, Origin, RunId, Threshold, spelling::words};

words! {
    /// A head's against its base's, the one that weighs most last.
    pub enum Pace { Same, Faster, Undecided, Slower }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Comparison {
    /// Absent for files.
    pub base: Option<Origin>,
    /// That of the benchmark which weighs most; absent if there is none.
    pub outcome: Option<Pace>,
    pub benchmarks: Vec<Contrast>,
    pub kernels: Vec<KernelChange>,
    /// How many kernels were compared.
    pub kernel_count: u32,
}

impl Comparison {
    pub fn of(benchmarks: Vec<Contrast>) -> Self {
        let outcome = benchmarks.iter().map(|it| it.outcome).max();
        Self { base: None, outcome, benchmarks, kernels: Vec::new(), kernel_count: 0 }
    }

    pub fn has_regressed(&self) -> bool {
        self.outcome == Some(Pace::Slower) || self.kernels.iter().any(|it| it.worse)
    }
}

/// One figure, base against head.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Contrast {
    /// Both are absent for files.
    pub cell: Option<CellId>,
    pub bench: Option<String>,
    pub name: String,
    pub unit: String,
    pub outcome: Pace,
    pub threshold: Threshold,
    /// The medians over the processes of each side, and how many these were.
    pub base: Option<f64>,
    pub head: Option<f64>,
    pub base_processes: u32,
    pub head_processes: u32,
    /// Of the figure itself: 0.05 if the head's is 5 % more.
    pub change: Option<f64>,
    /// Absent if the processes are too few for one.
    pub interval: Option<Interval>,
    /// Why it is undecided.
    pub note: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Interval {
    pub low: f64,
    pub high: f64,
}

/// A kernel whose spills or occupancy have changed.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct KernelChange {
    pub cell: CellId,
    /// Whether it spills more, or its occupancy has fallen.
    pub worse: bool,
    /// Absent if the kernel is new.
    pub before: Option<Kernel>,
    pub after: Kernel,
}

/// A run, set against the earlier ones of its plan.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct SinceLast {
    /// The last of them; absent if there is none.
    pub run: Option<RunId>,
    pub differences: Vec<Difference>,
    pub kernels: Vec<KernelChange>,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Difference {
    pub cell: CellId,
    /// The run in which it was otherwise.
    pub against: RunId,
    pub change: Turn,
    /// Such as `compile` or `bench saxpy`.
    pub check: String,
    /// With neither, it is about the cell.
    pub test: Option<String>,
    pub figure: Option<String>,
    /// For what is slower or faster.
    pub before: Option<f64>,
    pub after: Option<f64>,
    pub unit: Option<String>,
}

words! {
    pub enum Turn { NewlyFailing, Slower, Flaky, Fixed, Faster }
}
