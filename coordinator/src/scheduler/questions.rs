//! The one loop behind every question: ask it, start the trials that are missing, and end the
//! run when it has an answer.

use std::collections::HashSet;

use itertools::Itertools;
use kernelyard_matrix::{Outcome, QuestionKind, RunId, RunState};
use kernelyard_verdicts::{Next, Question, Room, TrialResult, next};
use sqlx::Result;

use super::batch::Batch;
use crate::store::{Depth, Progress};

impl Batch<'_> {
    pub(super) async fn ask(&mut self, run: RunId) -> Result<()> {
        let Some(Progress { question, has_queue, has_open_cells }) = self.tx.progress(run).await?
        else {
            return Ok(());
        };
        // Asking reads every result, so it waits until something may come of it.
        let is_early = match question {
            QuestionKind::Plan => has_queue || has_open_cells,
            // It is to tell of its first block at once.
            QuestionKind::Gate => has_queue && !self.pressing.remove(&run),
            _ => has_queue,
        };
        if is_early {
            return Ok(());
        }
        let (question, results) = self.state_of(run).await?;
        self.refresh().await?;
        let mut trials = match next(&question, &results, Room::IdleSlots(self.roster.idle_slots()))
        {
            Next::Try(trials) => trials,
            Next::Answer(answer) => {
                tracing::info!(%run, verdict = %answer.verdict, "a run has finished");
                self.metrics.runs_ended.with_label_values(&[answer.verdict.to_string()]).inc();
                self.end_jobs(run, "the run had its answer").await?;
                return self.tx.end_run(run, RunState::Finished, Some(&answer), self.now).await;
            }
        };
        let mut started: HashSet<_> = results.iter().map(|result| result.key.clone()).collect();
        trials.retain(|trial| started.insert(trial.key()));
        self.start(run, &trials, results.len()).await
    }

    pub(super) async fn cancel(
        &mut self,
        run: RunId,
        reason: &str,
        by: Option<&str>,
    ) -> Result<()> {
        // A run that was submitted in this very batch has no trials yet.
        self.ask(run).await?;
        if self.tx.progress(run).await?.is_none() {
            return Ok(());
        }
        self.metrics.runs_ended.with_label_values(&[RunState::Cancelled.to_string()]).inc();
        tracing::info!(%run, by, "a run was cancelled");
        self.tx.note_canceller(run, by).await?;
        self.end_jobs(run, reason).await?;
        let (question, results) = self.state_of(run).await?;
        let answer = match next(&question, &results, Room::Closed) {
            Next::Answer(answer) => Some(*answer),
            Next::Try(_) => None,
        };
        self.tx.end_run(run, RunState::Cancelled, answer.as_ref(), self.now).await
    }

    async fn end_jobs(&mut self, run: RunId, reason: &str) -> Result<()> {
        let unended = self.tx.unended_jobs(run).await?;
        self.cut_short(&unended.iter().collect_vec(), Outcome::Cancelled, reason).await
    }

    async fn state_of(&mut self, run: RunId) -> Result<(Question, Vec<TrialResult>)> {
        let question = self.tx.question(run).await?;
        let mut results = self.tx.results(run, Depth::Outcomes).await?;
        if question.looks_into(&results) {
            results = self.tx.results(run, Depth::Kernels).await?;
        }
        Ok((question, results))
    }
}
