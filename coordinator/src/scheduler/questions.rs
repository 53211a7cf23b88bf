//! The one loop behind every question: ask it, start the trials that are missing, and end the
//! run when it has an answer.

use std::collections::HashSet;

use itertools::Itertools;
use kernelyard_matrix::{
    JobKind, Needs, Outcome, QuestionKind, RunId, RunState, RunSummary, fingerprint,
};
use kernelyard_verdicts::{Next, Purpose, Question, Room, Trial, TrialResult, next};
use sqlx::Result;

use super::batch::Batch;
use crate::{
    class::Class,
    roster::Roster,
    store::{Depth, NewJob},
};

impl Batch<'_> {
    pub(super) async fn ask(&mut self, run: RunId) -> Result<()> {
        // Asking reads every result, so it waits until the run has nothing left in the queue.
        // But a gate is to tell of its first block at once.
        let has_queue = self.tx.has_queued_jobs(run).await?;
        if has_queue && !self.pressing.remove(&run) {
            return Ok(());
        }
        let Some(summary) = self.running(run).await? else { return Ok(()) };
        if has_queue && summary.question != QuestionKind::Gate {
            return Ok(());
        }
        let (question, results) = self.state_of(run).await?;
        let roster = self.roster().await?;
        let trials = match next(&question, &results, Room::IdleSlots(roster.idle_slots())) {
            Next::Try(trials) => trials,
            Next::Answer(answer) => {
                tracing::info!(%run, verdict = %answer.verdict, "a run has finished");
                self.metrics.runs_ended.with_label_values(&[answer.verdict.to_string()]).inc();
                self.end_jobs(run, "the run had its answer").await?;
                return self.tx.end_run(run, RunState::Finished, Some(&answer), self.now).await;
            }
        };
        let mut started: HashSet<_> = results.iter().map(|result| result.key.clone()).collect();
        for trial in &trials {
            if started.insert(trial.key()) {
                self.start(&summary, trial, results.len(), &roster).await?;
            }
        }
        Ok(())
    }

    pub(super) async fn cancel(&mut self, run: RunId, reason: &str) -> Result<()> {
        // A run that was submitted in this very batch has no trials yet.
        self.ask(run).await?;
        if self.running(run).await?.is_none() {
            return Ok(());
        }
        self.metrics.runs_ended.with_label_values(&[RunState::Cancelled.to_string()]).inc();
        self.end_jobs(run, reason).await?;
        let (question, results) = self.state_of(run).await?;
        let answer = match next(&question, &results, Room::Closed) {
            Next::Answer(answer) => Some(*answer),
            Next::Try(_) => None,
        };
        self.tx.end_run(run, RunState::Cancelled, answer.as_ref(), self.now).await
    }

    /// `round` tells apart the times that the question has asked for trials.
    async fn start(
        &mut self,
        run: &RunSummary,
        trial: &Trial<'_>,
        round: usize,
        roster: &Roster,
    ) -> Result<()> {
        let is_urgent = matches!(trial.purpose, Purpose::Base | Purpose::Rerun);
        let [class, mut on_device] = [JobKind::Build, JobKind::Device].map(|kind| Class {
            is_urgent,
            ..Class::new(&trial.cell, kind, self.owner.is_fleet())
        });
        on_device.least_gpus = roster.gpus_for(&on_device);
        // Equal builds of one round are shared, unless they must take place on different nodes.
        let takers = roster.takers(&class).map(|takers| takers.members).unwrap_or_default();
        let takers = takers.iter().map(|member| &member.agent).collect_vec();
        let (spec, needs) = (trial.cell.build_job(trial.source), class.needs.clone());
        let key = fingerprint(&(&spec, round, takers, class.ships, Needs { gpus: None, ..needs }));
        let build = NewJob { run, key, spec: &spec, class: &class, build: None };
        let build = self.tx.insert_job(build, self.now).await?;

        let mut jobs = vec![build.id];
        if let Some(spec) = &trial.cell.device_job(trial.source) {
            let job =
                NewJob { run, key: trial.key(), spec, class: &on_device, build: Some(build.id) };
            jobs.push(self.tx.insert_job(job, self.now).await?.id);
        }
        self.tx.insert_trial(run.id, trial, &jobs).await?;

        if let Some(why) = trial.cell.refusal() {
            self.abandon(&build, Outcome::NotRun, why).await?;
        } else if let Some(why) = &trial.cell.unpinned {
            self.abandon(&build, Outcome::Error, why).await?;
        }
        Ok(())
    }

    async fn end_jobs(&mut self, run: RunId, reason: &str) -> Result<()> {
        for job in self.tx.unended_jobs(run).await? {
            self.cut_short(&job, Outcome::Cancelled, reason).await?;
        }
        Ok(())
    }

    async fn running(&mut self, run: RunId) -> Result<Option<RunSummary>> {
        Ok(self.tx.run(run).await?.filter(|run| run.state == RunState::Running))
    }

    async fn state_of(&mut self, run: RunId) -> Result<(Question, Vec<TrialResult>)> {
        let question = self.tx.question(run).await?;
        let mut results = self.results(run, Depth::Outcomes).await?;
        if question.looks_into(&results) {
            results = self.results(run, Depth::Kernels).await?;
        }
        Ok((question, results))
    }

    async fn results(&mut self, run: RunId, depth: Depth) -> Result<Vec<TrialResult>> {
        Ok(self.tx.trials(run, depth).await?.into_iter().map(|stored| stored.trial).collect())
    }
}
