//! Moves a run from submission to its end: marks it for evaluation, and applies each evaluation.

use itertools::Itertools;
use kernelyard_model::{Outcome, RunId};
use kernelyard_reports::{RunKind, RunState};
use sqlx::Result;

use super::{
    batch::Batch,
    evaluation::{Action, Evaluation},
};
use crate::store::{NewRun, Progress};

impl Batch<'_> {
    pub(super) async fn submit(&mut self, run: &NewRun, first: &Evaluation) -> Result<()> {
        if self.tx.run_with_key(&run.key).await?.is_some() {
            return Ok(());
        }
        let id = self.tx.insert_run(run, self.owner.name(), self.now).await?;
        tracing::info!(run = %id, project = run.project, by = run.submitter.name, "a run was submitted");
        self.apply_evaluation(id, first).await
    }

    pub(super) async fn note_new_results(&mut self, run: RunId) -> Result<()> {
        let Some(Progress { question, has_queue, has_open_cells }) = self.tx.progress(run).await?
        else {
            return Ok(());
        };
        // An evaluation reads every result of the run, so it is put off until it can have an
        // effect.
        let is_early = match question {
            RunKind::Plan => has_queue || has_open_cells,
            // A gate reports its first blocking failure at once.
            RunKind::Gate => has_queue && !self.pressing.remove(&run),
            _ => has_queue,
        };
        self.tx.revise_run(run, !is_early).await
    }

    pub(super) async fn apply_evaluation(
        &mut self,
        run: RunId,
        evaluation: &Evaluation,
    ) -> Result<()> {
        if self.tx.progress(run).await?.is_none() {
            return Ok(());
        }
        let (revision, is_cancelling) = self.tx.run_revision(run).await?;
        let is_current = revision == evaluation.revision && !self.with_new_results.contains(&run);
        match &evaluation.action {
            // Trials are still useful if newer results have arrived. Discarding them would starve a
            // run whose results arrive faster than it is evaluated.
            Action::Start(trials) => {
                if is_cancelling || self.tx.trial_count(run).await? != evaluation.trial_count {
                    return Ok(());
                }
                if is_current {
                    self.tx.mark_evaluated(run).await?;
                }
                self.refresh().await?;
                self.start(run, trials, evaluation.trial_count).await
            }
            Action::End(_) if !is_current => Ok(()),
            Action::End(answer) => {
                let (state, label) = match answer.as_ref().filter(|_| !is_cancelling) {
                    Some(answer) => {
                        tracing::info!(%run, verdict = %answer.verdict, "a run has finished");
                        (RunState::Finished, answer.verdict.to_string())
                    }
                    None => (RunState::Cancelled, RunState::Cancelled.to_string()),
                };
                self.metrics.runs_ended.with_label_values(&[label]).inc();
                self.end_jobs(run, "the run already had its verdict").await?;
                self.tx.end_run(run, state, answer.as_deref(), self.now).await
            }
        }
    }

    /// Stops the run's jobs. Its next evaluation ends the run, with the results that it has.
    pub(super) async fn cancel(
        &mut self,
        run: RunId,
        reason: &str,
        by: Option<&str>,
    ) -> Result<()> {
        if self.tx.begin_cancelling(run, by).await? {
            tracing::info!(%run, by, "a run was cancelled");
            self.end_jobs(run, reason).await?;
        }
        Ok(())
    }

    async fn end_jobs(&mut self, run: RunId, reason: &str) -> Result<()> {
        let unended = self.tx.unended_jobs(run).await?;
        self.end_early(&unended.iter().collect_vec(), Outcome::Cancelled, reason).await
    }
}
