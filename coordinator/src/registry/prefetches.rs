//! Tracks the queued jobs whose build trees and toolchains busy agents fetch in advance.
//!
//! A prefetch books nothing and is not stored. Any agent may still get the job, and losing a
//! prefetch costs only a download.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
};

use itertools::Itertools;
use jiff::Timestamp;
use kernelyard_model::JobId;

use super::{EligibleNodes, NodeRegistry};
use crate::{
    class::{Class, Sharing},
    member::Member,
    store::RunnableJob,
};

/// The most prefetches in a fleet, which bounds the scheduler's work on them.
const MOST: usize = 256;

#[derive(Default)]
pub(super) struct Prefetches {
    by_agent: HashMap<String, BTreeMap<JobId, Arc<RunnableJob>>>,
    /// The agent of each job, and when it was told.
    by_job: HashMap<JobId, (String, Timestamp)>,
}

impl NodeRegistry {
    /// Returns the jobs that `agent` fetches, oldest first. Each has the number of its next attempt.
    pub(crate) fn prefetches_of(&self, agent: &str) -> impl Iterator<Item = &Arc<RunnableJob>> {
        self.prefetches.by_agent.get(agent).into_iter().flat_map(BTreeMap::values)
    }

    pub(crate) fn prefetched_since(&self, job: JobId) -> Option<Timestamp> {
        self.prefetches.by_job.get(&job).map(|(_, since)| *since)
    }

    pub(crate) fn prefetch_count(&self) -> usize {
        self.prefetches.by_job.len()
    }

    /// Returns the agents that should fetch another job of `class`, each once for every such job.
    /// An agent fetches as many jobs as its GPUs could run at once.
    pub(crate) fn prefetchers(&self, class: &Class, eligible: EligibleNodes) -> Vec<String> {
        let members = self.taking(class, eligible).filter(|member| self.may_prefetch(member));
        let places = members.flat_map(|member| {
            let agent = member.agent.as_deref().unwrap_or_default();
            let most = class.gpus_on(&member.node, eligible.gpus).len() / eligible.gpus as usize;
            (self.prefetches_of(agent).count()..most).map(|_| agent.to_owned())
        });
        places.take(MOST - self.prefetch_count()).collect()
    }

    pub(crate) fn add_prefetch(&mut self, agent: String, mut next: RunnableJob) {
        next.job.attempts += 1;
        self.prefetches.by_job.insert(next.job.id, (agent.clone(), self.now));
        self.prefetches.by_agent.entry(agent.clone()).or_default().insert(next.job.id, next.into());
        self.unnotified.insert(agent);
    }

    pub(super) fn remove_prefetch(&mut self, job: JobId) {
        let Some((agent, _)) = self.prefetches.by_job.remove(&job) else { return };
        let jobs = self.prefetches.by_agent.entry(agent.clone()).or_default();
        jobs.remove(&job);
        if jobs.is_empty() {
            self.prefetches.by_agent.remove(&agent);
        }
        self.unnotified.insert(agent);
    }

    /// Ends the prefetches of the agents that may no longer have any.
    pub(crate) fn prune_prefetches(&mut self) {
        let is_over = |agent| !self.agent(agent).is_some_and(|member| self.may_prefetch(member));
        let over = self.prefetches.by_job.iter().filter(|(_, (agent, _))| is_over(agent));
        for job in over.map(|(job, _)| *job).collect_vec() {
            self.remove_prefetch(job);
        }
    }

    /// A download would disturb a benchmark, or a job that must run alone.
    fn may_prefetch(&self, member: &Member) -> bool {
        member.load.sharing == Sharing::Any
            && member.hold(self.now).is_none()
            && !member.node.short_of_disk
            && self.is_listening(member)
    }
}
