//! Deciding one batch of events. The time is passed in, and all else comes from the store.

use std::{
    collections::{BTreeSet, HashMap},
    time::Duration,
};

use jiff::{SignedDuration, Timestamp};
use kernelyard_matrix::RunId;
use sqlx::Result;

use super::Event;
use crate::{owner::Owner, store::Tx};

/// How long an agent may stay silent before its work goes to another.
pub(super) const LEASE: SignedDuration = SignedDuration::from_secs(30);

/// What the scheduler remembers between batches. Losing it only restarts some waits.
pub(super) struct Decider {
    pub owner: Owner,
    /// How long a class of jobs waits for an agent that can take it.
    pub patience: Duration,
    /// Since when each such class has been waiting, by its fingerprint.
    pub stranded: HashMap<String, Timestamp>,
    last_batch: Option<Timestamp>,
}

pub(super) struct Batch<'a> {
    pub tx: &'a mut Tx,
    pub now: Timestamp,
    pub decider: &'a mut Decider,
    /// Runs that have new results.
    pub to_ask: BTreeSet<RunId>,
}

impl Decider {
    pub(super) fn new(owner: Owner, patience: Duration) -> Self {
        Self { owner, patience, stranded: HashMap::new(), last_batch: None }
    }

    pub(super) async fn decide(
        &mut self,
        tx: &mut Tx,
        now: Timestamp,
        events: Vec<Event>,
    ) -> Result<()> {
        // Agents cannot be blamed for a silence in which nobody was listening.
        if self.last_batch.replace(now).is_none_or(|last| now.duration_since(last) > LEASE / 2) {
            tx.renew_every_lease(self.owner.name(), now + LEASE).await?;
            self.stranded.clear();
        }
        let mut batch = Batch { tx, now, decider: self, to_ask: BTreeSet::new() };
        for event in events {
            batch.apply(event).await?;
        }
        batch.sweep().await?;
        loop {
            while let Some(run) = batch.to_ask.pop_first() {
                batch.ask(run).await?;
            }
            batch.place().await?;
            if batch.to_ask.is_empty() {
                return Ok(());
            }
        }
    }
}

impl Batch<'_> {
    async fn apply(&mut self, event: Event) -> Result<()> {
        let owner = self.decider.owner.name();
        match event {
            Event::Submit(run) => {
                if self.tx.run_with_key(&run.key).await?.is_none() {
                    let id = self.tx.insert_run(&run, owner, self.now).await?;
                    tracing::info!(run = %id, project = run.project, "a run was submitted");
                    self.to_ask.insert(id);
                }
                Ok(())
            }
            Event::Cancel(run) => self.cancel(run, "the run was cancelled").await,
            Event::Heard { agent, node } => {
                self.tx.renew_lease(owner, &agent, &node, self.now + LEASE).await
            }
            Event::Left { agent } => self.lose_agent(&agent).await,
            Event::Results { attempt, first_step, checks, facts } => {
                let Some(job) = self.tx.job_of(attempt).await? else { return Ok(()) };
                self.tx.record_facts(job.id, &facts).await?;
                for (step, check) in (first_step..=u32::MAX).zip(&checks) {
                    self.tx.record_check(job.id, step, check).await?;
                }
                self.end_if_complete(&job).await
            }
        }
    }

    /// Deals with agents whose leases have run out, and with local runs whose process has died.
    async fn sweep(&mut self) -> Result<()> {
        let me = self.decider.owner.clone();
        for agent in self.tx.agents(me.name()).await? {
            if agent.lease_until < self.now {
                tracing::warn!(node = agent.node.name, "an agent has fallen silent");
                self.lose_agent(&agent.id).await?;
            }
        }
        for owner in self.tx.active_owners().await?.iter().filter(|owner| me.has_outlived(owner)) {
            for run in self.tx.running_runs(owner).await? {
                self.cancel(run, "the process that ran it has died").await?;
            }
            for agent in self.tx.agents(owner).await? {
                self.tx.forget_agent(&agent.id).await?;
            }
        }
        Ok(())
    }
}
