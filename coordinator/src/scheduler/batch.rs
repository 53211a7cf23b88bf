//! Deciding one batch of events. The time is passed in, and all else comes from the store.

use std::collections::BTreeSet;

use jiff::Timestamp;
use kernelyard_matrix::RunId;
use sqlx::Result;

use super::{Event, Results, turns::Turns};
use crate::{
    Timing,
    metrics::Metrics,
    owner::Owner,
    roster::Roster,
    store::{Setback, Tx},
};

/// What the scheduler remembers between batches. Losing it only restarts some waits.
pub(crate) struct Decider {
    pub(super) owner: Owner,
    pub(super) timing: Timing,
    pub(super) metrics: Metrics,
    pub(super) turns: Turns,
    last_commit: Option<Timestamp>,
}

pub(super) struct Batch<'a> {
    pub tx: &'a mut Tx,
    pub now: Timestamp,
    pub owner: &'a Owner,
    pub timing: Timing,
    pub metrics: &'a Metrics,
    pub turns: &'a mut Turns,
    /// Runs that have new results.
    pub to_ask: BTreeSet<RunId>,
    /// Those of them in which a job has failed, or an urgent one has ended.
    pub pressing: BTreeSet<RunId>,
}

impl Decider {
    pub(crate) fn new(owner: Owner, timing: Timing, metrics: Metrics) -> Self {
        Self { owner, timing, metrics, turns: Turns::default(), last_commit: None }
    }

    pub(super) async fn decide(
        &mut self,
        mut tx: Tx,
        now: Timestamp,
        events: &[Event],
    ) -> Result<()> {
        let Self { ref owner, timing, ref metrics, ref mut turns, last_commit } = *self;
        // Agents cannot be blamed for a silence in which nobody was listening.
        if last_commit.is_none_or(|last| last + timing.lease / 2 < now) {
            tx.renew_every_lease(owner.name(), now + timing.lease).await?;
            turns.forget_waits();
        }
        let (to_ask, pressing) = Default::default();
        Batch { tx: &mut tx, now, owner, timing, metrics, turns, to_ask, pressing }
            .decide(events)
            .await?;
        tx.commit().await?;
        self.last_commit = Some(now);
        Ok(())
    }
}

impl Batch<'_> {
    async fn decide(mut self, events: &[Event]) -> Result<()> {
        for event in events {
            self.apply(event).await?;
        }
        self.sweep().await?;
        loop {
            while let Some(run) = self.to_ask.pop_first() {
                self.ask(run).await?;
            }
            self.place().await?;
            if self.to_ask.is_empty() {
                return Ok(());
            }
        }
    }

    pub(super) async fn roster(&mut self) -> Result<Roster> {
        self.tx.roster(self.owner.name(), self.timing, self.now).await
    }

    async fn apply(&mut self, event: &Event) -> Result<()> {
        let owner = self.owner.name();
        match event {
            Event::Submit(run) => {
                if self.tx.run_with_key(&run.key).await?.is_none() {
                    let id = self.tx.insert_run(run, owner, self.now).await?;
                    tracing::info!(run = %id, project = run.project, "a run was submitted");
                    self.to_ask.insert(id);
                }
                Ok(())
            }
            Event::Cancel(run) => self.cancel(*run, "the run was cancelled").await,
            Event::Heard { id, agent, running } => {
                let lease = (self.now, self.now + self.timing.lease);
                self.tx.renew_lease(owner, id, agent, lease).await?;
                if running.is_empty() { Ok(()) } else { self.tx.mark_begun(id, running).await }
            }
            Event::Left { agent } => self.dismiss_agent(agent).await,
            Event::Died { agent } => self.lose_agent(agent).await,
            Event::Results(results) => {
                let Results { attempt, first_step, checks, facts, disk_full } = &**results;
                let Some(job) = self.tx.job_of(*attempt).await? else { return Ok(()) };
                self.tx.record_facts(job.id, facts).await?;
                for (step, check) in (*first_step..=u32::MAX).zip(checks) {
                    self.tx.record_check(job.id, step, check).await?;
                }
                self.end_if_complete(&job, *disk_full).await
            }
            Event::Sick { attempt, gpus, after_use } => match self.tx.job_of(*attempt).await? {
                Some(job) => self.quarantine_gpus(&job, gpus, *after_use).await,
                None => Ok(()),
            },
            Event::Drain { node, reason } => {
                tracing::info!(node, reason, "a node is to drain");
                self.tx.drain_node(owner, node, reason.as_deref()).await
            }
            Event::Resume { node } => self.resume(node).await,
            Event::HandedBack { attempt, reason } => match self.tx.job_of(*attempt).await? {
                Some(job) => self.retry_or_give_up(&job, Setback::Interrupted, reason).await,
                None => Ok(()),
            },
        }
    }

    /// Deals with agents whose leases have run out, and with local runs whose process has died.
    async fn sweep(&mut self) -> Result<()> {
        let me = self.owner;
        for agent in self.tx.silent_agents(me.name(), self.now).await? {
            self.lose_agent(&agent).await?;
        }
        for owner in self.tx.active_owners().await?.iter().filter(|owner| me.has_outlived(owner)) {
            for run in self.tx.running_runs(owner).await? {
                self.cancel(run, "the process that ran it has died").await?;
            }
            self.tx.forget_owner(owner).await?;
        }
        Ok(())
    }
}
