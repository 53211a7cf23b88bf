//! Applies one batch of scheduler events in one transaction. The time is passed in, and all other
//! state comes from the store.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use itertools::Itertools;
use jiff::Timestamp;
use kernelyard_model::RunId;
use sqlx::Result;
use tokio::sync::RwLock;

use super::{Event, fair_share::FairShare};
use crate::{
    Timing,
    metrics::Metrics,
    notifier::Notifier,
    owner::Owner,
    registry::{NodeRegistry, Offer},
    store::{RetryReason, Tx},
    token_cache::TokenCache,
};

const SWEEP_EVERY: Duration = Duration::from_millis(400);

/// The state that the scheduler keeps up to date for the API to read.
#[derive(Clone)]
pub(crate) struct Shared {
    /// Do not wait on the network while holding this lock, because that would block the scheduler.
    pub registry: Arc<RwLock<NodeRegistry>>,
    pub notifier: Notifier,
    pub token_cache: TokenCache,
}

/// The scheduler's state between batches. Losing it only restarts some timers.
pub(crate) struct Decider {
    pub shared: Shared,
    pub(super) owner: Owner,
    pub(super) timing: Timing,
    pub(super) metrics: Metrics,
    pub(super) due: Due,
    fair_share: FairShare,
    /// The last journal entry that the node registry reflects. None after a failed batch, which
    /// forces a full reload.
    revision: Option<i64>,
    last_commit: Option<Timestamp>,
    last_sweep: Timestamp,
}

/// The runs that needed an evaluation after the last batch.
#[derive(Default)]
pub(super) struct Due {
    pub runs: Vec<RunId>,
    /// How many slots that batch left idle.
    pub idle_slots: usize,
}

pub(super) struct Batch<'a> {
    pub tx: &'a mut Tx,
    /// The registry lags behind `tx` until [`Self::refresh`] is called.
    pub registry: &'a mut NodeRegistry,
    pub now: Timestamp,
    pub owner: &'a Owner,
    pub timing: Timing,
    pub metrics: &'a Metrics,
    pub fair_share: &'a mut FairShare,
    pub with_new_results: BTreeSet<RunId>,
    /// The runs with new results in which a job has failed, or an urgent job has ended.
    pub pressing: BTreeSet<RunId>,
    pub has_lost_agents: bool,
    /// Whether this batch also does the work that is needed only a few times a second.
    pub has_swept: bool,
}

impl Decider {
    pub(crate) fn new(owner: Owner, timing: Timing, offers: Vec<Offer>, metrics: Metrics) -> Self {
        let registry = Arc::new(NodeRegistry::new(timing, offers, Timestamp::MIN).into());
        let shared =
            Shared { registry, notifier: Notifier::default(), token_cache: TokenCache::default() };
        let (due, fair_share, revision, last_commit) = Default::default();
        Self {
            shared,
            owner,
            timing,
            metrics,
            due,
            fair_share,
            revision,
            last_commit,
            last_sweep: Timestamp::MIN,
        }
    }

    pub(super) async fn decide(
        &mut self,
        mut tx: Tx,
        now: Timestamp,
        events: &[Event],
    ) -> Result<()> {
        let registry = &mut *self.shared.registry.clone().write_owned().await;
        registry.now = now;
        // After a failure, only a batch that writes shows that the database works again.
        if self.last_commit.is_some() && self.revision.is_none() {
            tx.force_a_write();
        }
        let revision = self.catch_up(&mut tx, registry).await?;
        let Self { ref owner, timing, ref metrics, ref mut fair_share, last_commit, .. } = *self;
        // If no coordinator was listening for a while, the agents' silence is not their fault, so
        // all leases are renewed.
        if last_commit.is_none_or(|last| last + timing.lease / 2 < now) {
            tx.renew_every_lease(owner.name(), now + timing.lease).await?;
            fair_share.forget_waits();
        }
        let (with_new_results, pressing, has_lost_agents, has_swept) = Default::default();
        let mut batch = Batch {
            tx: &mut tx,
            registry,
            now,
            owner,
            timing,
            metrics,
            fair_share,
            with_new_results,
            pressing,
            has_lost_agents,
            has_swept,
        };
        batch.apply_all(events).await?;
        if events.is_empty() || !(self.last_sweep..self.last_sweep + SWEEP_EVERY).contains(&now) {
            batch.sweep().await?;
            self.last_sweep = now;
        }
        let due = batch.conclude().await?;

        let revision = tx.write_journal().await?.unwrap_or(revision);
        tx.commit().await?;
        (self.revision, self.last_commit, self.due) = (Some(revision), Some(now), due);
        self.shared.notifier.tell(registry, revision);
        Ok(())
    }

    /// Brings the node registry up to date with the journal, and returns its new revision.
    async fn catch_up(&mut self, tx: &mut Tx, registry: &mut NodeRegistry) -> Result<i64> {
        let known = match self.revision.take() {
            Some(revision) => tx.changes_since(revision).await?,
            None => None,
        };
        if known.as_ref().is_none_or(|(changes, _)| changes.tokens) {
            self.shared.token_cache.clear();
        }
        match known {
            Some((changes, revision)) => {
                registry.read(tx, self.owner.name(), &changes).await.map(|()| revision)
            }
            None => {
                registry.read_all(tx, self.owner.name()).await?;
                tx.revision().await
            }
        }
    }
}

impl Batch<'_> {
    pub(super) async fn refresh(&mut self) -> Result<()> {
        let changes = self.tx.take_unread();
        self.registry.read(self.tx, self.owner.name(), &changes).await
    }

    /// Applies the events in order. Nearly all events are heartbeats and results, which are
    /// independent of each other, so consecutive ones are stored together.
    async fn apply_all(&mut self, events: &[Event]) -> Result<()> {
        let is_common = |event: &Event| matches!(event, Event::Heard { .. } | Event::Results(_));
        for some in events.chunk_by(|one, next| is_common(one) && is_common(next)) {
            if !is_common(&some[0]) {
                self.apply(&some[0]).await?;
                continue;
            }
            let results = some.iter().filter_map(|event| {
                if let Event::Results(event) = event { Some(&**event) } else { None }
            });
            self.hear(some).await?;
            self.receive(&results.collect_vec()).await?;
        }
        Ok(())
    }

    async fn conclude(&mut self) -> Result<Due> {
        if self.has_lost_agents {
            self.forget_old_nodes().await?;
        }
        loop {
            while let Some(run) = self.with_new_results.pop_first() {
                self.note_new_results(run).await?;
            }
            self.place().await?;
            if self.with_new_results.is_empty() {
                break;
            }
        }
        self.refresh().await?;
        let runs = self.tx.runs_to_evaluate(self.owner.name()).await?;
        let idle_slots = if runs.is_empty() { 0 } else { self.registry.idle_slots() };
        Ok(Due { runs, idle_slots })
    }

    async fn apply(&mut self, event: &Event) -> Result<()> {
        let owner = self.owner.name();
        match event {
            Event::Submit(run, first) => self.submit(run, first).await,
            Event::Evaluated(run, evaluation) => self.apply_evaluation(*run, evaluation).await,
            Event::Cancel(run, by) => {
                self.cancel(*run, "the run was cancelled", by.as_deref()).await
            }
            Event::CatchUp | Event::Heard { .. } | Event::Results(_) => Ok(()),
            Event::Left { agent } => self.dismiss_agent(agent).await,
            Event::Died { agent } => self.lose_agent(agent).await,
            Event::Unhealthy { attempt, gpus, after_use } => {
                match self.tx.job_of(*attempt).await? {
                    Some(job) => self.quarantine_gpus(&job, gpus, *after_use).await,
                    None => Ok(()),
                }
            }
            Event::TreeMissing(attempt) => self.replace_tree(*attempt).await,
            Event::Drain { node, reason, by } => {
                tracing::info!(node, reason, by, "a node is to drain");
                self.tx.drain_node(owner, node, reason.as_deref(), by.as_deref()).await
            }
            Event::Resume { node } => self.resume(node).await,
            Event::HandedBack { attempt, reason } => match self.tx.job_of(*attempt).await? {
                Some(job) => self.retry_or_give_up(&job, RetryReason::Interrupted, reason).await,
                None => Ok(()),
            },
        }
    }

    /// Removes agents whose leases have expired, and cancels local runs whose process has died.
    async fn sweep(&mut self) -> Result<()> {
        let me = self.owner;
        self.has_swept = true;
        self.registry.prune_prefetches();
        for agent in self.tx.silent_agents(me.name(), self.now).await? {
            self.lose_agent(&agent).await?;
        }
        for owner in self.tx.active_owners().await?.iter().filter(|owner| me.has_outlived(owner)) {
            for run in self.tx.running_runs(owner).await? {
                self.cancel(run, "the process that ran it has died", None).await?;
            }
            self.tx.forget_owner(owner).await?;
        }
        Ok(())
    }
}
