//! Reads `kernelyard.toml`, and expands it into a plan: the cells to run, each with its steps.
//!
//! Everything here is a plain function of data. The only files that this crate reads are the time zones.

mod config;
mod covering;
mod expansion;
mod lock;
mod plan;
mod selectors;
#[cfg(test)]
mod tests;

pub use crate::{
    config::{
        MatrixFile, Problem, UnreadAxis,
        budget::Budget,
        cover::Cover,
        event::Event,
        plans::ScheduledSurvey,
        rule::{CureTemplate, LogPattern, Rank, Rule},
        schedule::Schedule,
    },
    expansion::{
        Choice, PlanError,
        pinned::{CellError, PinnedFile, Planner},
        supply::{Supply, Unavailable},
        wide_matrix::WideMatrix,
        widening::Widening,
    },
    lock::{LockFile, LockedToolchain},
    plan::{
        Plan, PlannedCell,
        confinement::TrustedSetups,
        needs::{Needs, Resources},
        policy::CheckChanges,
        shards::{assign_shards, toolkit_count},
    },
    selectors::Selector,
};
