//! What the API reports: runs and their conclusions, compatibility tables, histories and the fleet.
//!
//! Serialised, these types are the output of `--json`.

mod comparison;
mod conclusions;
mod fleet;
mod gating;
mod history;
mod movement;
mod origin;
mod plan;
mod run;
mod schedules;
mod support;
mod table;
mod time_left;
mod tokens;

pub use crate::{
    comparison::{
        Comparison, ComparisonOutcome, Difference, DifferenceKind, Interval, KernelChange,
        MetricComparison, SinceLast,
    },
    conclusions::{Boundary, Conclusions, Culprit, RunKind, SkippedVersion},
    fleet::{Backlog, Fleet, FleetGpu, FleetNode, FleetPool, Launch, LaunchState, Standing},
    gating::{Effect, GateVerdict, GatedCell, Gating},
    history::{Acceptance, ChangeFinding, Changes, RunLabel, SeriesChange, Track},
    movement::Movement,
    origin::Origin,
    plan::{Coverage, Exclusion, Explanation},
    run::{Priority, Run, RunState, RunSummary, Tally},
    schedules::{ScheduledPlan, Timetable},
    support::{
        ClaimVerdict, Condition, EarlierRun, ExcludedCells, JudgedClaim, Limit, MappedAxis,
        MappedValue, PublishedMap, RandomChecks, SupportMap, SurveyedCell, SurveyedFailure,
    },
    table::{
        Breakage, Entry, Evidence, Inference, Mark, Marks, Overview, Provenance, Table, TableEntry,
        VersionRange,
    },
    time_left::time_left,
    tokens::{Role, Token},
};
