//! Assigns queued jobs to agents, and ends the jobs that no agent can take. Placement works lane by
//! lane, and never reads the whole queue.

use std::{
    cmp::Reverse,
    collections::{HashMap, VecDeque},
    sync::Arc,
};

use itertools::Itertools;
use kernelyard_model::{JobId, JobKind, Node, Outcome, Setup};
use kernelyard_toolchains::Recipe;
use sqlx::Result;

use super::{
    batch::Batch,
    lane_order::LaneOrder,
    prefetching::prefetched_among,
    reservations::{Opening, Reservations, Search},
};
use crate::{
    class::Class,
    registry::{EligibleNodes, Resource, Unschedulable},
    store::{Job, JobState, RunnableJob},
};

/// The least and the most jobs that one query reads from a lane.
const READ_AHEAD: [u32; 2] = [4, 256];

/// The queued jobs of one project, priority and class.
struct Lane {
    head: Job,
    eligible: EligibleNodes,
    search: Search,
    /// The jobs read so far, starting with `head`. They are read only once there is room for
    /// `head`.
    ahead: VecDeque<RunnableJob>,
    /// How many jobs to read next, or 0 once the lane's last job has been read.
    stride: u32,
}

impl Batch<'_> {
    pub(super) async fn place(&mut self) -> Result<()> {
        let mut lanes = self.lanes().await?;
        self.read_heads(&mut lanes).await?;
        let rescues = self.fair_share.rescues(lanes.iter().map(|lane| &lane.head), self.now);
        let rescue = |job: &Job| rescues.iter().position(|&id| id == job.id);
        let rank = |batch: &Self, Lane { head, eligible, .. }: &Lane| {
            let share = batch.fair_share.rank(batch.registry, head, *eligible);
            (rescue(head).unwrap_or(usize::MAX), share)
        };
        let group = |Lane { head, eligible, .. }: &Lane| {
            (head.project.clone(), Resource::for_gpus(eligible.gpus as usize))
        };
        let mut lanes = LaneOrder::new(lanes, group, |lane| rank(self, lane));
        let (mut reservations, mut claims) = (Reservations::default(), Vec::new());
        while let Some(mut lane) = lanes.take(|lane| rank(self, lane)) {
            let Some((job, node)) = self.start_head(&mut lane, &reservations) else {
                reservations.keep_for(self.registry, &lane.head.class, lane.eligible);
                if self.has_swept {
                    self.prefetch(&lane.head, lane.eligible).await?;
                }
                continue;
            };
            self.fair_share.record(&job, job.gpus.len(), rescue(&job).is_some(), self.now);
            self.read_ahead(&mut lane, JobId(job.id.0 + 1)).await?;
            claims.push((job, node));
            let next = lane.ahead.front().map(|next| next.job.clone());
            lanes.rank_again(next.map(|head| Lane { head, ..lane }), |lane| rank(self, lane));
        }

        let claims = claims.iter().map(|(job, node)| (job, &**node)).collect_vec();
        self.tx.claim(self.owner.name(), &claims, self.now).await?;
        // The node registry already has these claims.
        self.tx.take_unread();
        if self.registry.offers.is_empty() {
            return Ok(());
        }
        self.tx
            .note_work(&claims.iter().flat_map(|(job, _)| &job.agent).unique().collect_vec())
            .await
    }

    /// Assigns the lane's first job, or one that an agent has fetched, to the best agent that has
    /// room. Only the node registry is updated, not the database.
    fn start_head(
        &mut self,
        lane: &mut Lane,
        reservations: &Reservations,
    ) -> Option<(Job, Arc<Node>)> {
        let head = lane.ahead.front()?;
        let mut openings = reservations.openings(
            self.registry,
            (&lane.head.class, lane.eligible),
            &mut lane.search,
        );
        let (best, mut runnable_job) = match prefetched_among(&openings, &head.job, self.registry) {
            Some((best, fetched)) => {
                lane.ahead.retain(|other| other.job.id != fetched.job.id);
                (best, fetched)
            }
            None => {
                let costs = openings.iter().map(|opening| cost(opening, &head.spec.setup));
                (costs.position_min()?, lane.ahead.pop_front()?)
            }
        };
        let Opening { member, gpus } = openings.swap_remove(best);

        let (job, node) = (&mut runnable_job.job, member.node.clone());
        (job.state, job.attempts, job.has_begun) = (JobState::Running, job.attempts + 1, false);
        job.agent.clone_from(&member.agent);
        job.gpus =
            gpus.iter().take(lane.eligible.gpus as usize).map(|gpu| gpu.id.clone()).collect();
        tracing::debug!(job = job.id.0, node = node.name, "a job has been placed");
        let waited = self.now.duration_since(job.queued_at).as_secs_f64();
        self.metrics.wait_seconds.with_label_values(&[job.class.kind.to_string()]).observe(waited);

        let job = job.clone();
        self.registry.assign(runnable_job, job.class.kind == JobKind::Build && !job.class.ships);
        Some((job, node))
    }

    /// Reads the first job of each lane that has room, in one query. There can be thousands of such
    /// lanes, because each device job that must stay on its build's agent has its own.
    async fn read_heads(&mut self, lanes: &mut [Lane]) -> Result<()> {
        let (unreserved, mut open) = (Reservations::default(), HashMap::new());
        for lane in lanes {
            let need = (&lane.head.class, lane.eligible);
            if !unreserved.openings(self.registry, need, &mut lane.search).is_empty() {
                open.insert(lane.head.id, lane);
            }
        }
        for (head, has_more) in self.tx.queued_among(open.keys().copied().collect()).await? {
            if let Some(lane) = open.get_mut(&head.job.id) {
                (lane.ahead, lane.stride) =
                    ([head].into(), if has_more { READ_AHEAD[0] } else { 0 });
            }
        }
        Ok(())
    }

    async fn read_ahead(&mut self, lane: &mut Lane, first: JobId) -> Result<()> {
        if lane.ahead.is_empty() && lane.stride > 0 {
            lane.ahead = self
                .tx
                .queued(self.owner.name(), &lane.head.lane, first, lane.stride)
                .await?
                .into();
            let is_last = lane.ahead.len() < lane.stride as usize;
            // The database does not have this batch's claims yet.
            lane.ahead.retain(|next| !self.registry.is_assigned(next.job.id));
            lane.stride = if is_last { 0 } else { (lane.stride * 2).min(READ_AHEAD[1]) };
        }
        Ok(())
    }

    /// Returns the lanes that some agent or pool can serve, after moving or ending the jobs that
    /// are stuck.
    async fn lanes(&mut self) -> Result<Vec<Lane>> {
        loop {
            self.refresh().await?;
            let heads = self.tx.queue_heads(self.owner.name()).await?;
            self.fair_share.keep_only(&heads);
            let (mut lanes, mut has_changed) = (Vec::new(), false);
            for head in heads {
                let eligible = self.registry.eligible(&head.class);
                if eligible.as_ref().map_or(true, |eligible| eligible.are_avoided)
                    && self.move_elsewhere(&head).await?
                {
                    has_changed = true;
                    continue;
                }
                match eligible {
                    Ok(eligible) => {
                        self.fair_share.clear_unschedulable(&head);
                        let (search, ahead, stride) = Default::default();
                        lanes.push(Lane { head, eligible, search, ahead, stride });
                    }
                    Err(stranded) => has_changed |= self.end_if_overdue(&head, stranded).await?,
                }
            }
            if !has_changed {
                return Ok(lanes);
            }
        }
    }

    async fn end_if_overdue(
        &mut self,
        job: &Job,
        Unschedulable { why, is_held_back, patience }: Unschedulable,
    ) -> Result<bool> {
        if self.fair_share.mark_unschedulable(job, self.now) + patience > self.now {
            return Ok(false);
        }
        // Tests whose GPUs the fleet has lost or withheld end as errors. As not-run, they would
        // leave the cell built and the run passing.
        let is_withheld =
            job.class.kind == JobKind::Device && (is_held_back || job.class.least_gpus > 0);
        let outcome =
            if is_withheld || job.attempts > 0 { Outcome::Error } else { Outcome::NotRun };
        self.abandon(job, outcome, &why).await.map(|()| true)
    }

    /// Moves a device job that is bound to its build tree, by rebuilding on another node. Returns
    /// whether it did.
    async fn move_elsewhere(&mut self, job: &Job) -> Result<bool> {
        let (Some(build), Some(holder)) = (job.build, &job.class.holder) else { return Ok(false) };
        // Do not move a shared build tree, because its other jobs may run fine where they are.
        if !self.registry.has_other_place(&job.class)
            || self.tx.dependents(&[build]).await?.len() > 1
        {
            return Ok(false);
        }
        let mut class = Class { kind: JobKind::Build, alone: false, ..job.class.unbound() };
        class.avoid.extend(self.registry.agent(holder).map(|member| member.node.name.clone()));
        let build = self.tx.job(build).await?;
        self.rebuild(&build, &class, "its tests had to move to another node").await?;
        Ok(true)
    }
}

/// Ranks an opening, lowest first. Toolchain downloads cost most, followed by using a GPU node's
/// CPUs, or GPUs that a larger job could have had.
fn cost(Opening { member, gpus }: &Opening, setup: &Setup) -> impl Ord + use<> {
    let downloads = Recipe::count_missing(setup, &member.node);
    let waste =
        if gpus.is_empty() { usize::from(!member.node.gpus.is_empty()) } else { gpus.len() };
    (downloads, waste, Reverse(member.idle_slots()))
}
