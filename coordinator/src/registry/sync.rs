//! Keeps the node registry in step with the database.

use std::sync::Arc;

use itertools::Itertools;
use jiff::Timestamp;
use kernelyard_model::{AttemptId, Gpu, JobId, Node};
use sqlx::Result;

use super::{DesiredState, NodeRegistry, Resource};
use crate::{
    member::{Load, Member, MemberKey},
    store::{Changes, Job, RunnableJob, Tx},
};

impl NodeRegistry {
    /// Discards the registry's contents, and reloads everything from the database.
    pub(crate) async fn read_all(&mut self, tx: &mut Tx, owner: &str) -> Result<()> {
        let unnotified =
            self.seats.drain().map(|(agent, _)| agent).chain(self.unnotified.drain()).collect();
        *self = Self {
            unnotified,
            ..Self::new(self.timing, std::mem::take(&mut self.offers), self.now)
        };
        let (names, jobs) = (tx.node_names(owner).await?, tx.busy_jobs(owner).await?);
        self.read_nodes(tx, owner, &names).await?;
        self.read_jobs(tx, owner, &jobs).await?;
        self.read_offers(tx).await
    }

    pub(crate) async fn read(&mut self, tx: &mut Tx, owner: &str, changes: &Changes) -> Result<()> {
        if !changes.nodes.is_empty() {
            self.read_nodes(tx, owner, &changes.nodes.iter().cloned().collect_vec()).await?;
        }
        if changes.pools {
            self.read_offers(tx).await?;
        }
        self.read_jobs(tx, owner, &changes.jobs().collect_vec()).await
    }

    async fn read_nodes(&mut self, tx: &mut Tx, owner: &str, names: &[String]) -> Result<()> {
        self.unhealthy = tx.unhealthy_gpus(owner).await?;
        for name in names {
            let from_it =
                self.members.range(MemberKey::new((name.clone(), None))..).map(|(seat, _)| seat);
            let seats = from_it.take_while(|seat| seat.0 == *name).cloned().collect_vec();
            seats.iter().for_each(|seat| self.unseat(seat));
        }
        tx.members(owner, names).await?.into_iter().for_each(|member| self.seat(member));
        Ok(())
    }

    async fn read_jobs(&mut self, tx: &mut Tx, owner: &str, jobs: &[JobId]) -> Result<()> {
        jobs.iter().for_each(|&job| self.release(job));
        for (runnable_job, keeps_tree) in tx.runnable_jobs(owner, jobs).await? {
            self.assign(runnable_job, keeps_tree);
        }
        Ok(())
    }

    async fn read_offers(&mut self, tx: &mut Tx) -> Result<()> {
        let states = tx.pool_states().await?;
        for offer in &mut self.offers {
            offer.state = offer.state_among(&states);
        }
        Ok(())
    }

    fn seat(&mut self, member: Member) {
        let seat = MemberKey::new((member.node.name.clone(), member.agent.clone()));
        let Some(agent) = member.agent.clone() else {
            return drop(self.members.insert(seat, member));
        };
        // The agent may have been registered under another node name.
        self.seats.get(&agent).cloned().inspect(|former| self.unseat(former));
        self.machines.entry(member.node.machine.clone()).or_default().insert(seat.clone());
        self.seats.insert(agent.clone(), seat.clone());
        self.members.insert(seat, member);
        self.recount(agent);
    }

    fn unseat(&mut self, seat: &MemberKey) {
        let Some(Member { agent: Some(agent), node, .. }) = self.members.remove(seat) else {
            return;
        };
        self.with_slots.remove(seat);
        self.with_gpus.remove(seat);
        if self
            .machines
            .get_mut(&node.machine)
            .is_some_and(|seats| seats.remove(seat) && seats.is_empty())
        {
            self.machines.remove(&node.machine);
        }
        self.seats.remove(&agent);
        self.unnotified.insert(agent);
    }

    /// Adds a job to its agent's desired state, because the job is running, or its build tree must
    /// be kept, or both.
    pub(crate) fn assign(&mut self, runnable_job: RunnableJob, keeps_tree: bool) {
        let (job, Some(agent)) = (&runnable_job.job, runnable_job.job.agent.clone()) else {
            return;
        };
        self.remove_prefetch(job.id);
        self.holders.insert(job.id, agent.clone());
        let desired_state = self.desired_state.entry(agent.clone()).or_default();
        desired_state.trees.extend(keeps_tree.then(|| (job.id, job.attempt())));
        if job.is_running() {
            self.unbegun.extend((!job.has_begun).then_some(job.id));
            *self.shares.entry(share_of(job)).or_default() += job.gpus.len().max(1);
            desired_state.runnable_jobs.insert(job.id, Arc::new(runnable_job));
        }
        self.recount(agent);
    }

    fn release(&mut self, job: JobId) {
        self.remove_prefetch(job);
        let Some(agent) = self.holders.remove(&job) else { return };
        let Some(DesiredState { runnable_jobs, trees }) = self.desired_state.get_mut(&agent) else {
            return;
        };
        trees.remove(&job);
        if let Some(RunnableJob { job, .. }) = runnable_jobs.remove(&job).as_deref() {
            self.unbegun.remove(&job.id);
            self.shares.entry(share_of(job)).and_modify(|share| *share -= job.gpus.len().max(1));
        }
        if runnable_jobs.is_empty() && trees.is_empty() {
            self.desired_state.remove(&agent);
        }
        self.recount(agent);
    }

    fn recount(&mut self, agent: String) {
        let Some(seat) = self.seats.get(&agent) else { return };
        let Some(member) = self.members.get_mut(seat) else { return };
        member.load =
            load(&member.node, self.desired_state.get(&agent).unwrap_or(&DesiredState::default()));
        let has_gpus = member.load.gpus.len() < member.node.gpus.len();
        for (seats, has_room) in
            [(&mut self.with_slots, member.idle_slots() > 0), (&mut self.with_gpus, has_gpus)]
        {
            if has_room {
                seats.insert(seat.clone())
            } else {
                seats.remove(seat)
            };
        }
        self.unnotified.insert(agent);
    }

    pub(crate) fn hear(&mut self, agent: &str, now: Timestamp) {
        if let Some(member) = self.seats.get(agent).and_then(|seat| self.members.get_mut(seat)) {
            member.heard_at = now;
        }
    }

    /// Notes that the agent has started the attempt. Returns true the first time.
    pub(crate) fn begin(&mut self, agent: &str, attempt: AttemptId) -> bool {
        self.desired_state_of(agent)
            .is_some_and(|desired_state| desired_state.runnable_job(attempt).is_some())
            && self.unbegun.remove(&attempt.job)
    }

    /// Returns the agents that have connected, left or been given a new desired state since the
    /// last call.
    pub(crate) fn take_unnotified(&mut self) -> Vec<String> {
        std::mem::take(&mut self.unnotified).into_iter().collect()
    }
}

fn share_of(job: &Job) -> (String, Resource) {
    (job.project.clone(), Resource::for_gpus(job.gpus.len()))
}

/// Returns the load that `desired_state` puts on `node`.
fn load(node: &Node, desired_state: &DesiredState) -> Load {
    let jobs = || desired_state.runnable_jobs.values().map(|runnable_job| &runnable_job.job);
    let is_held = |gpu: &&Gpu| {
        node.locked_gpus.contains(&gpu.id) || jobs().any(|job| job.gpus.contains(&gpu.id))
    };
    Load {
        jobs: jobs().count() as u32,
        slots: jobs().filter(|job| job.gpus.is_empty()).count() as u32,
        sharing: jobs()
            .map(|job| job.class.sharing(job.gpus.len() as u32))
            .max()
            .unwrap_or_default(),
        gpus: node.gpus.iter().filter(is_held).map(Gpu::key).collect(),
    }
}
