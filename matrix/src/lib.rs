//! The matrix file, its expansion into cells, and the words that all of kernelyard shares.
//!
//! Everything here is a plain function of data: this crate reads no file but the time zones.

mod answer;
mod arch;
mod audit;
pub mod axis;
mod bench;
mod cell;
mod comparison;
mod cover;
mod covering;
mod device_code;
mod diagnosis;
mod event;
mod expansion;
mod explanation;
mod file;
mod fleet;
mod gating;
mod gpu;
mod history;
mod init;
mod installation;
mod job;
mod kernel;
mod measurement;
mod needs;
mod node;
mod os;
mod outcome;
mod pattern;
mod pinned;
mod plan;
mod planning;
mod platform;
mod policy;
mod printable;
pub mod recipes;
mod region;
mod resolution;
mod reuse;
mod rule;
mod run;
mod schedule;
mod selector;
mod settings;
mod setup;
mod spelling;
mod stored;
mod supply;
mod table;
mod template;
#[cfg(test)]
mod tests;
mod toolkit;
mod trust;
mod unsupplied;
mod version;

pub use answer::{Boundary, Conclusions, Culprit, Detour, QuestionKind};
pub use arch::Arch;
pub use audit::AuditFinding;
pub use bench::{Bench, FigurePattern, Threshold};
pub use cell::{Axes, Cell, CellId};
pub use comparison::{
    Comparison, Contrast, Difference, DifferenceKind, Interval, KernelChange, Pace, SinceLast,
};
pub use covering::Cover;
pub use device_code::DeviceCode;
pub use diagnosis::{Cause, Change, Cure, Diagnosis};
pub use event::Event;
pub use expansion::{Choice, PlanError};
pub use explanation::Explanation;
pub use file::{MatrixFile, Problem, UnreadAxis};
pub use fleet::{
    Backlog, Fleet, FleetGpu, FleetNode, FleetPool, Launch, LaunchState, Role, Standing, Token,
};
pub use gating::{Effect, GateVerdict, GatedCell, Gating};
pub use gpu::{Gpu, GpuNeed};
pub use history::{Acceptance, ChangeFinding, Changes, Movement, RunLabel, SeriesChange, Track};
pub use init::first_file;
pub use installation::Installation;
pub use job::{
    Assignment, AttemptId, Audit, Format, HealthFailure, JobId, JobKind, JobSpec, Step,
    fingerprint, is_secret_name,
};
pub use kernel::Kernel;
pub use measurement::{Better, Conditions, Measurement, Throttle};
pub use needs::{Needs, Resources};
pub use node::{Node, NodeToolkit};
pub use os::{Backend, Os};
pub use outcome::{CellOutcome, Check, Outcome, Require, TestOutcome, Verdict, count_each};
pub use pinned::{PinnedFile, Planner};
pub use plan::{Coverage, Exclusion, Plan, PlannedCell};
pub use platform::Platform;
pub use policy::Amendments;
pub use printable::printable;
pub use reuse::{BuildCache, CachedBuild, InputFingerprint, Reuse};
pub use rule::{CureForm, LogPattern, Rank, Rule};
pub use run::{
    Activity, Adjustments, AuditEntry, CellResult, CheckResult, Facts, Mismatch, Origin, Priority,
    Run, RunId, RunState, RunSummary, Tally, TestResult,
};
pub use schedule::{Schedule, ScheduledPlan, Timetable};
pub use selector::Selector;
pub use setup::{ArchChoice, Cmake, Compiler, Layout, Packages, Provision, Setup, Vendor};
pub use spelling::{BadValue, nearest, suggest, time_with_unit};
pub use stored::{FromStored, missing_recipe};
pub use supply::{Catalogue, Supply};
pub use table::{Breakage, Entry, Mark, Marks, Overview, Square, Stamp, Table, VersionRange};
pub use template::{Template, Variable};
pub use toolkit::{Family, Toolkit};
pub use trust::{Confinement, Trust, TrustedSetups};
pub use version::Version;

/// The environment variable that holds a token. No program that an agent starts is to see it.
pub const TOKEN_VARIABLE: &str = "KERNELYARD_TOKEN";

/// Begins the line of a log after which its check was done again. Only what follows it counts.
pub const STARTS_OVER: &str = "[kernelyard starts over: ";
