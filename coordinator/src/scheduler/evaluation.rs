//! Evaluates a run: works out from its results which trials to start next, or what its answer is.
//!
//! This can take seconds for a large run. The evaluation therefore reads a snapshot and computes on
//! its own thread, and the scheduler only applies the outcome.

use std::collections::HashSet;

use itertools::Itertools;
use kernelyard_matrix::PlannedCell;
use kernelyard_model::{RunId, Verdict};
use kernelyard_reports::{Conclusions, Tally};
use kernelyard_verdicts::{Answer, Capacity, Next, Purpose, Question, Trial, TrialResult, next};

use crate::{
    Error,
    store::{Depth, LastResults, Store},
};

#[derive(Clone)]
pub(crate) struct Evaluation {
    /// The revision of the run whose results were read.
    pub(super) revision: i64,
    /// How many trials the run had at that revision.
    pub(super) trial_count: usize,
    pub(super) action: Action,
}

#[derive(Clone)]
pub(super) enum Action {
    /// Start these trials, which the run does not have yet. There may be none.
    Start(Vec<NewTrial>),
    /// End the run. A cancelled run may have no answer.
    End(Option<Box<Answer>>),
}

/// A [`Trial`] that owns its data.
#[derive(Clone)]
pub(super) struct NewTrial {
    cell: PlannedCell,
    source: String,
    purpose: Purpose,
    /// Trials with a lower place start earlier.
    pub place: usize,
}

impl NewTrial {
    pub(super) fn as_trial(&self) -> Trial<'_> {
        let cell = std::borrow::Cow::Borrowed(&self.cell);
        Trial { cell, source: &self.source, purpose: self.purpose }
    }
}

impl Evaluation {
    /// Evaluates a run that is about to be submitted, so that it is stored together with its first trials.
    pub(crate) fn first(question: &Question, last: &LastResults, idle_slots: usize) -> Self {
        let mut action = next_action(question, &[], Capacity::IdleSlots(idle_slots));
        if let Action::Start(trials) = &mut action {
            let sorted = trials.iter_mut().sorted_by_key(|trial| last.rank(&trial.cell.cell.id));
            sorted.enumerate().for_each(|(place, trial)| trial.place = place);
        }
        Self { revision: 0, trial_count: 0, action }
    }

    pub(super) async fn of_run(
        store: &Store,
        run: RunId,
        idle_slots: usize,
    ) -> Result<Self, Error> {
        let mut tx = store.read().await?;
        let (revision, is_cancelling) = tx.run_revision(run).await?;
        let question = tx.question(run).await?;
        let mut results = tx.results(run, Depth::Outcomes).await?;
        if question.looks_into(&results) {
            results = tx.results(run, Depth::Kernels).await?;
        }
        let capacity = match question.deadline() {
            _ if is_cancelling => Capacity::Closed,
            Some(deadline) if deadline <= tx.now().await? => Capacity::OutOfTime,
            _ => Capacity::IdleSlots(idle_slots),
        };
        drop(tx);

        let trial_count = results.len();
        let action =
            tokio::task::spawn_blocking(move || next_action(&question, &results, capacity));
        let action = match action.await {
            Ok(action) => action,
            // Evaluating the run again would panic again.
            Err(error) if error.is_panic() => no_verdict(&error.to_string()),
            // The process is shutting down, and the run stays marked for the next coordinator.
            Err(_) => std::future::pending().await,
        };
        Ok(Self { revision, trial_count, action })
    }
}

fn next_action(question: &Question, results: &[TrialResult], capacity: Capacity) -> Action {
    match next(question, results, capacity) {
        Next::Answer(answer) => Action::End(Some(answer)),
        Next::Try(_) if capacity == Capacity::Closed => Action::End(None),
        Next::Try(trials) => {
            let mut started: HashSet<_> = results.iter().map(|result| result.key.clone()).collect();
            let missing = trials.into_iter().filter(|trial| started.insert(trial.key()));
            let owned = |Trial { cell, source, purpose }| NewTrial {
                cell: cell.into_owned(),
                source: source.to_owned(),
                purpose,
                place: 0,
            };
            let missing: Vec<_> = missing.map(owned).collect();
            // Without a job left to end, the run would never be evaluated again.
            if missing.is_empty() && results.iter().all(|trial| trial.result.outcome.is_some()) {
                return no_verdict("the run has nothing left to try");
            }
            Action::Start(missing)
        }
    }
}

fn no_verdict(reason: &str) -> Action {
    let note = Some(format!("kernelyard failed to compute this run's verdict: {reason}"));
    Action::End(Some(Box::new(Answer {
        verdict: Verdict::Inconclusive,
        tally: Tally::new(),
        conclusions: Conclusions { note, ..Conclusions::default() },
        diagnoses: Vec::new(),
    })))
}
