//! The decision logic of each run kind: plan, blame, bisect, compare, gate and survey.
//!
//! Each run kind is a pure function from the results so far to either more trials or a final
//! answer. The coordinator starts any missing trials and calls the function again, so no run kind
//! needs its own code to survive a restart or to be cancelled.

mod bisect;
mod blame;
mod causes;
mod compare;
mod cure;
mod gate;
mod history;
mod kernels;
mod plan;
mod result_summary;
mod shards;
mod siblings;
mod since;
mod support;
mod survey;
mod suspects;
mod table;
#[cfg(test)]
mod tests;

use std::borrow::Cow;

use jiff::Timestamp;
use kernelyard_matrix::{PinnedFile, Plan, PlannedCell};
use kernelyard_model::{
    CellOutcome, CellResult, Diagnosis, JobSpec, Trust, Verdict, count_each, fingerprint,
};
use kernelyard_reports::{Conclusions, RunKind, Tally};
use serde::{Deserialize, Serialize};

pub use crate::{
    bisect::{Bisection, Span},
    blame::Blame,
    compare::{Compare, Terms},
    cure::Curing,
    gate::{ChangedFiles, Gate, Proposal},
    history::{History, HistoryBuilder},
    shards::{Merged, Mismatch},
    since::{LOOK_BACK, since_last, wants_kernels},
    support::{Assessment, Expectation, Installed, standing_map},
    survey::{Minimum, Survey},
    table::{Pivot, Reach, standing},
};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Question {
    pub file: PinnedFile,
    pub asks: Asks,
    /// Set if the run has only one shard of the cells.
    #[serde(default)]
    sharding: Option<shards::Sharding>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Asks {
    /// Does every cell of this plan work on this source? With `cure`: what fixes the cells that
    /// fail?
    Plan {
        source: String,
        plan: Plan,
        cure: Option<Curing>,
        #[serde(default)]
        is_suite: bool,
    },
    /// Which axis values explain the failures of a run?
    Blame(Blame),
    /// Between which versions or commits does a failure appear or disappear?
    Bisect(Bisection),
    /// Is a head slower than its base?
    Compare(Compare),
    /// Does a change break or slow down anything, compared with its base?
    Gate(Gate),
    /// With which releases of its tools does the project work?
    Survey(Box<Survey>),
}

impl Question {
    pub fn new(file: PinnedFile, asks: Asks) -> Self {
        Self { file, asks, sharding: None }
    }

    pub fn kind(&self) -> RunKind {
        match self.asks {
            Asks::Plan { .. } => RunKind::Plan,
            Asks::Blame(_) => RunKind::Blame,
            Asks::Bisect(_) => RunKind::Bisect,
            Asks::Compare(_) => RunKind::Compare,
            Asks::Gate(_) => RunKind::Gate,
            Asks::Survey(_) => RunKind::Survey,
        }
    }

    /// Returns the time from which the run must be evaluated with [`Capacity::OutOfTime`].
    pub fn deadline(&self) -> Option<Timestamp> {
        match &self.asks {
            Asks::Survey(survey) => survey.deadline,
            _ => None,
        }
    }

    /// Returns the run's trust level. Only a gate can be untrusted, and no other run kind is ever
    /// derived from a gate.
    pub fn trust(&self) -> Trust {
        match &self.asks {
            Asks::Gate(gate) => gate.trust,
            _ => Trust::Trusted,
        }
    }

    /// Returns whether these results must be loaded again in full, with their tests, metrics and
    /// kernels.
    pub fn looks_into(&self, results: &[TrialResult]) -> bool {
        let have_ended =
            !results.is_empty() && results.iter().all(|trial| trial.result.outcome.is_some());
        match self.asks {
            Asks::Plan { .. } => {
                have_ended && results.iter().any(|trial| siblings::is_on_one_gpu(&trial.result))
            }
            Asks::Compare(_) => have_ended,
            Asks::Gate(_) => true,
            Asks::Blame(_) | Asks::Bisect(_) | Asks::Survey(_) => false,
        }
    }
}

/// One cell on one source, with a purpose.
#[derive(Clone, Debug)]
pub struct Trial<'a> {
    pub cell: Cow<'a, PlannedCell>,
    pub source: &'a str,
    pub purpose: Purpose,
}

impl Trial<'_> {
    /// Identifies the trial within a run. A run starts only one trial per key.
    pub fn key(&self) -> String {
        fingerprint(&(&self.cell.cell.id, self.source, self.purpose))
    }

    /// Returns a fingerprint of the trial's jobs, which is equal for trials that do the same work
    /// in any run and under any name.
    pub fn work(&self) -> String {
        fingerprint(&self.cell.jobs(self.source).iter().map(JobSpec::key).collect::<Vec<_>>())
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, strum::Display, strum::EnumString)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum Purpose {
    /// A cell exactly as planned.
    Plan,
    /// A failed cell with a cure applied.
    Cure,
    Blame,
    Bisect,
    /// A cell that is built and benchmarked together with its base.
    Compare,
    /// A failed cell, run on the base.
    Base,
    /// A failed cell, run again on the change.
    Rerun,
    /// A cell of a survey, as far as `discover`.
    Configure,
    Survey,
    /// A cell that a survey has drawn at random, to check its map.
    RandomCheck,
    /// A cell of a survey, on a source whose minimum version has been lowered.
    BelowMinimum,
}

/// A trial that has been started, with its result so far.
#[derive(Clone, Debug)]
pub struct TrialResult {
    pub key: String,
    pub purpose: Purpose,
    pub result: CellResult,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Answer {
    pub verdict: Verdict,
    pub tally: Tally,
    pub conclusions: Conclusions,
    /// The diagnoses that other cells or cures have extended, by trial key. They are stored with
    /// their trials.
    #[serde(skip)]
    pub diagnoses: Vec<(String, Diagnosis)>,
}

impl Answer {
    /// Adds a note to the gate, if the run is one, or else to the run.
    fn add_note(&mut self, note: String) {
        match (&mut self.conclusions.gate, &mut self.conclusions.note) {
            (Some(gating), _) => gating.notes.insert(0, note),
            (None, Some(earlier)) => *earlier = format!("{note}; {earlier}"),
            (None, none) => *none = Some(note),
        }
    }

    /// Builds the answer for a run kind that passes if it reaches a conclusion, whether or not its
    /// trials passed.
    fn of_inquiry(
        is_answered: bool,
        results: &[TrialResult],
        capacity: Capacity,
        conclusions: Conclusions,
    ) -> Box<Self> {
        let tally = count_each(results.iter().filter_map(|trial| trial.result.outcome));
        // Cancelled trials of a cancelled run do not count as builds, because most of them never
        // started.
        let unbegun = tally.get(&CellOutcome::Cancelled).filter(|_| capacity == Capacity::Closed);
        let mut conclusions = count_work(conclusions, results);
        conclusions.builds = conclusions.builds.saturating_sub(*unbegun.unwrap_or(&0));
        Box::new(Self {
            verdict: if is_answered && capacity != Capacity::Closed {
                Verdict::Pass
            } else {
                Verdict::Inconclusive
            },
            tally,
            conclusions,
            diagnoses: Vec::new(),
        })
    }
}

/// Counts each trial in `builds`, or in `reused` if the trial used a cached build from an earlier
/// run.
fn count_work(conclusions: Conclusions, results: &[TrialResult]) -> Conclusions {
    let reused = results.iter().filter(|trial| trial.result.reused_from().is_some()).count() as u32;
    let builds = results.len() as u32 - reused;
    Conclusions { builds, reused: conclusions.reused + reused, ..conclusions }
}

#[derive(Debug)]
pub enum Next<'a> {
    /// The trials that the run needs, whether or not they have started. The run is evaluated again
    /// when any of them ends.
    Try(Vec<Trial<'a>>),
    Answer(Box<Answer>),
}

/// How much more work the fleet can take right now.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Capacity {
    IdleSlots(usize),
    /// The run's deadline has passed, so it may start no more trials.
    OutOfTime,
    /// The run is over and every trial has ended, so the answer must come from the existing
    /// results.
    Closed,
}

pub fn next<'a>(question: &'a Question, results: &[TrialResult], capacity: Capacity) -> Next<'a> {
    let mut next = match &question.asks {
        Asks::Plan { source, plan, cure, is_suite } => {
            let cure = cure.map(|curing| cure::CureSearch {
                file: &question.file,
                source,
                curing,
                capacity,
            });
            let mut next = plan::next(source, plan, cure, results);
            if let Next::Answer(answer) = &mut next {
                answer.conclusions.is_suite = *is_suite;
            }
            next
        }
        Asks::Blame(blame) => blame.next(&question.file, results, capacity),
        Asks::Bisect(bisection) => bisection.next(results, capacity),
        Asks::Compare(compare) => compare.next(results, capacity),
        Asks::Gate(gate) => gate.next(results, capacity),
        Asks::Survey(survey) => survey.next(&question.file, results, capacity),
    };
    if let (Some(sharding), Next::Answer(answer)) = (&question.sharding, &mut next) {
        answer.add_note(sharding.note());
    }
    next
}
