//! The matrix file, its expansion into cells, and the words that all of kernelyard shares.
//!
//! Everything here is a plain function of data: this crate does no I/O.

pub mod axis;
mod cell;
mod expansion;
mod file;
mod job;
mod node;
mod outcome;
mod pattern;
mod plan;
mod run;
mod selector;
mod settings;
mod setup;
mod spelling;
mod supply;
mod template;
#[cfg(test)]
mod tests;
mod version;

pub use cell::{Axes, Cell, CellId};
pub use expansion::{Choice, PlanError};
pub use file::{MatrixFile, Problem};
pub use job::{Assignment, AttemptId, Format, JobId, JobKind, JobSpec, Step, fingerprint};
pub use node::{Gpu, GpuNeed, Needs, Node, NodeToolkit};
pub use outcome::{CellOutcome, Check, Outcome, Require, TestOutcome, Verdict};
pub use plan::{Exclusion, Plan, PlannedCell};
pub use run::{
    Activity, Cause, CellResult, CheckResult, Diagnosis, Facts, Measurement, Origin, Run, RunId,
    RunState, RunSummary, Tally, TestResult,
};
pub use selector::Selector;
pub use setup::{Arch, Cmake, Compiler, Family, Setup, Toolkit, Vendor};
pub use spelling::{BadValue, suggest};
pub use supply::{Catalogue, Components, Supply, Tool};
pub use template::{Template, Variable};
pub use version::Version;
