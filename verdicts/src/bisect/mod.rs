//! Bisection: finds the two versions or commits between which a failure appears or disappears.

mod candidates;
mod points;
mod search;

use std::{borrow::Cow, collections::HashMap};

use itertools::Itertools;
use kernelyard_matrix::{PinnedFile, PlanError};
use kernelyard_model::{BadValue, CellId, CellResult};
use serde::{Deserialize, Serialize};

pub use self::candidates::Span;
use self::{
    candidates::Candidate,
    points::{BisectionPoints, Point},
    search::Mark,
};
use crate::{Answer, Capacity, Next, Purpose, Trial, TrialResult, result_summary::ResultSummary};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Bisection {
    /// The candidates, oldest first.
    candidates: Vec<Candidate>,
    /// Whether to follow the newest end's failure, and not the oldest end's, if both ends fail.
    is_backwards: bool,
    /// Whether to try every candidate.
    all: bool,
    /// The most trials that may run at once.
    slots: Option<usize>,
    /// The results of earlier runs, keyed by `Trial::work`.
    known: HashMap<String, ResultSummary>,
}

impl Bisection {
    pub fn new(
        file: &PinnedFile,
        span: &Span,
        all: bool,
        slots: Option<usize>,
    ) -> Result<Self, PlanError> {
        let (candidates, is_backwards) = span.candidates(&file.planner()?)?;
        let (had, lacking): (Vec<_>, Vec<_>) =
            candidates.iter().partition(|candidate| candidate.cell.is_ok());
        if had.len() < 2 {
            let had = had
                .first()
                .map_or("nothing".to_owned(), |candidate| format!("only {}", candidate.value));
            let reasons = lacking.iter().filter_map(|candidate| candidate.cell.as_ref().err());
            let help = reasons
                .map(|why| why.0.as_str())
                .unique()
                .take(3)
                .chain(["give a wider span"])
                .join("; ");
            return Err(
                BadValue::new(format!("{had} is available between --from and --to"), help).into()
            );
        }
        Ok(Self { candidates, is_backwards, all, slots, known: HashMap::new() })
    }

    /// Returns the position of each candidate's cell, counted from the oldest.
    pub fn positions(&self) -> HashMap<&CellId, usize> {
        let cells = self.candidates.iter().filter_map(|candidate| candidate.cell.as_ref().ok());
        cells.map(|planned| &planned.cell.id).zip(0..).collect()
    }

    /// Returns the `Trial::work` of every trial that this bisection might start.
    pub fn works(&self) -> Vec<String> {
        self.points(&[]).iter().map(|point| point.trial.work()).unique().collect()
    }

    /// Reuses an earlier result, unless one is already known for the same work or the result might
    /// not repeat.
    pub fn remember(&mut self, result: &CellResult) {
        if ResultSummary::repeats(result) {
            self.known.entry(result.work.clone()).or_insert(ResultSummary::of(result));
        }
    }

    pub(crate) fn next(&self, results: &[TrialResult], capacity: Capacity) -> Next<'_> {
        let points = self.points(results);
        let line = BisectionPoints::new(&points, self.is_backwards, self.all);
        let marks = line.marks();
        let running = results.iter().filter(|trial| trial.result.outcome.is_none()).count();
        let probes = match capacity {
            Capacity::Closed | Capacity::OutOfTime => None,
            Capacity::IdleSlots(idle) => {
                let allowed = self.slots.map(|slots| slots.saturating_sub(running));
                if self.all {
                    let untried = marks.iter().positions(|mark| *mark == Mark::Untried);
                    let is_open = running > 0 || marks.contains(&Mark::Untried);
                    is_open.then(|| untried.take(allowed.unwrap_or(usize::MAX)).collect())
                } else {
                    search::probes(&marks, idle.min(allowed.unwrap_or(idle)))
                }
            }
        };
        match probes {
            Some(probes) => {
                // Commits with an identical source need only one trial.
                let trials = probes.into_iter().map(|at| points[at].trial.clone());
                Next::Try(trials.unique_by(Trial::work).collect())
            }
            None => {
                let conclusions = line.conclude(&self.candidates);
                Next::Answer(Answer::of_inquiry(
                    line.ends_agree(&self.candidates) || !conclusions.boundaries.is_empty(),
                    results,
                    capacity,
                    conclusions,
                ))
            }
        }
    }

    fn points(&self, results: &[TrialResult]) -> Vec<Point<'_>> {
        let trials = self.candidates.iter().enumerate().filter_map(|(position, candidate)| {
            let cell = Cow::Borrowed(candidate.cell.as_ref().ok()?);
            let trial = Trial { cell, source: &candidate.source, purpose: Purpose::Bisect };
            Some((position, trial.work(), trial))
        });
        let trials = trials.collect_vec();
        // Results are matched by key, since `Trial::work` can change in an upgrade while the run is under way.
        let by_key: HashMap<_, _> =
            results.iter().map(|trial| (&trial.key, &trial.result)).collect();
        let by_work: HashMap<_, _> = trials
            .iter()
            .filter_map(|(_, work, trial)| Some((work.clone(), *by_key.get(&trial.key())?)))
            .collect();
        let points = trials.into_iter().map(|(position, work, trial)| {
            let known = self.known.get(&work).cloned();
            let is_reused = known.is_some();
            let result_summary =
                known.or_else(|| by_work.get(&work).copied().map(ResultSummary::of));
            Point { position, trial, result_summary, is_reused }
        });
        points.collect()
    }
}
