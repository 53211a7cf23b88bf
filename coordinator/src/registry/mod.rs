//! The node registry: the fleet's nodes, their agents, their jobs, and whether they are drained or
//! quarantined.
//!
//! The scheduler keeps the registry in memory, so that the cost of placing a job does not grow with
//! the fleet.

mod eligible;
mod offers;
mod prefetches;
mod sync;
mod view;

use std::{
    collections::{BTreeMap, BTreeSet, HashMap, HashSet},
    ops::Bound,
    sync::Arc,
};

use jiff::Timestamp;
use kernelyard_model::{AttemptId, Gpu, JobId};

use crate::{
    member::{Member, MemberKey},
    store::UnhealthyGpus,
};

pub(crate) use self::{
    eligible::{EligibleNodes, Unschedulable},
    offers::Offer,
};
use crate::{Timing, store::RunnableJob};

const MOST_COUNTED: usize = 256;

/// The jobs that one agent should be running, and the build trees that it should keep.
#[derive(Clone, Debug, Default)]
pub(crate) struct DesiredState {
    pub runnable_jobs: BTreeMap<JobId, Arc<RunnableJob>>,
    pub trees: BTreeMap<JobId, AttemptId>,
}

impl DesiredState {
    pub(crate) fn runnable_job(&self, attempt: AttemptId) -> Option<&Arc<RunnableJob>> {
        self.runnable_jobs
            .get(&attempt.job)
            .filter(|runnable_job| runnable_job.job.attempts == attempt.number)
    }
}

/// A resource that is shared fairly among projects.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Resource {
    Slots,
    Gpus,
}

impl Resource {
    pub(crate) fn for_gpus(count: usize) -> Self {
        if count > 0 { Self::Gpus } else { Self::Slots }
    }
}

pub(crate) struct NodeRegistry {
    pub now: Timestamp,
    pub offers: Vec<Offer>,
    timing: Timing,
    members: BTreeMap<MemberKey, Member>,
    /// Indexes of the connected agents: by id, by machine, and by whether they may have free slots
    /// or GPUs.
    seats: HashMap<String, MemberKey>,
    machines: HashMap<String, BTreeSet<MemberKey>>,
    with_slots: BTreeSet<MemberKey>,
    with_gpus: BTreeSet<MemberKey>,
    unhealthy: UnhealthyGpus,
    /// The desired state of each agent, and the agent of each job.
    desired_state: HashMap<String, DesiredState>,
    holders: HashMap<JobId, String>,
    /// The running jobs that their agents have not yet reported as started.
    unbegun: HashSet<JobId>,
    shares: HashMap<(String, Resource), usize>,
    prefetches: prefetches::Prefetches,
    /// The agents that have not yet been notified of a change.
    unnotified: HashSet<String>,
}

impl NodeRegistry {
    pub(crate) fn new(timing: Timing, offers: Vec<Offer>, now: Timestamp) -> Self {
        let (members, seats, machines, with_slots, with_gpus, unhealthy) = Default::default();
        let (desired_state, holders, unbegun, shares, prefetches, unnotified) = Default::default();
        Self {
            now,
            offers,
            timing,
            members,
            seats,
            machines,
            with_slots,
            with_gpus,
            unhealthy,
            desired_state,
            holders,
            unbegun,
            shares,
            prefetches,
            unnotified,
        }
    }

    pub(crate) fn members(&self) -> impl Iterator<Item = &Member> + Clone {
        self.members.values()
    }

    pub(crate) fn connected(&self) -> impl Iterator<Item = &Member> + Clone {
        self.members().filter(|member| member.agent.is_some())
    }

    pub(crate) fn agent(&self, id: &str) -> Option<&Member> {
        self.members.get(self.seats.get(id)?)
    }

    pub(crate) fn at(&self, seat: &MemberKey) -> &Member {
        &self.members[seat]
    }

    /// Returns the agents after `after` that may have some of `resource` free. It omits none that
    /// has, but may include some that have not.
    pub(crate) fn with_room<'a>(
        &'a self,
        resource: Resource,
        after: Option<&MemberKey>,
    ) -> impl Iterator<Item = &'a MemberKey> + use<'a> {
        let seats = if resource == Resource::Gpus { &self.with_gpus } else { &self.with_slots };
        seats.range::<MemberKey, _>((
            after.map_or(Bound::Unbounded, Bound::Excluded),
            Bound::Unbounded,
        ))
    }

    pub(crate) fn key_of(&self, agent: &str) -> Option<&MemberKey> {
        self.seats.get(agent)
    }

    pub(crate) fn desired_state_of(&self, agent: &str) -> Option<&DesiredState> {
        self.desired_state.get(agent)
    }

    /// Returns the attempt's job, if this is the job's current attempt and it is running.
    pub(crate) fn runnable_job(&self, attempt: AttemptId) -> Option<&Arc<RunnableJob>> {
        self.desired_state.get(self.holders.get(&attempt.job)?)?.runnable_job(attempt)
    }

    pub(crate) fn is_assigned(&self, job: JobId) -> bool {
        self.holders.contains_key(&job)
    }

    /// Returns whether any agent on the member's machine has booked `gpu`, or has found it locked.
    pub(crate) fn is_booked(&self, member: &Member, gpu: &Gpu) -> bool {
        let (key, mut neighbours) =
            (gpu.key(), self.machines.get(&member.node.machine).into_iter().flatten());
        neighbours.any(|seat| self.at(seat).load.gpus.contains(&key))
    }

    pub(crate) fn health_failure(&self, member: &Member, gpu: &Gpu) -> Option<&String> {
        self.unhealthy.get(&member.node.machine)?.get(&gpu.key())
    }

    /// Returns how much of `resource` the project holds.
    pub(crate) fn share(&self, project: &str, resource: Resource) -> usize {
        self.shares.get(&(project.to_owned(), resource)).copied().unwrap_or(0)
    }

    /// Returns whether the agent has been heard from recently. An agent that has missed a heartbeat
    /// may be dead, and would hold up a job until its lease expired.
    pub(crate) fn is_listening(&self, member: &Member) -> bool {
        member.agent.is_some() && member.heard_at + self.timing.lease / 2 >= self.now
    }

    /// Counts the idle slots. In a large fleet, the count stops at more agents than any run could
    /// use.
    pub(crate) fn idle_slots(&self) -> usize {
        let open = self.with_slots.iter().map(|seat| self.at(seat));
        let open = open.filter(|member| member.hold(self.now).is_none()).take(MOST_COUNTED);
        open.map(|member| member.idle_slots() as usize).sum()
    }
}
