//! Decides which of an agent's jobs run, when it has taken more jobs than it has slots.
//!
//! A job without a slot may run its `discover` meanwhile. A failure there is then reported early,
//! instead of after the compiles of the other cells.

use std::{collections::BTreeMap, sync::Arc};

use kernelyard_model::{Assignment, AttemptId, Check, JobKind, JobSpec};
use kernelyard_proto::v1;
use kernelyard_toolchains::Recipe;
use tokio::sync::{Semaphore, SemaphorePermit, watch};

use crate::Agent;

/// How many jobs an agent takes if it configures them in advance.
pub(crate) const MOST_JOBS: u32 = 32;
/// A source with more files is not configured in advance, because each job needs its own copy.
const MOST_FILES: usize = 5000;

/// Whether a job is a build, and its attempt. Device jobs thus sort first, as they do in the
/// coordinator's queue.
type Rank = (bool, AttemptId);

pub(crate) struct Slots {
    count: usize,
    /// The jobs that need a slot, and whether each one has it.
    jobs: watch::Sender<BTreeMap<Rank, bool>>,
    /// Limits the jobs that run `discover` without a slot.
    configuring: Semaphore,
}

/// One job's claim to a slot, which ends when this value is dropped.
pub(crate) struct Claim {
    slots: Arc<Slots>,
    rank: Rank,
}

impl Slots {
    pub(crate) fn new(count: u32) -> Arc<Self> {
        let count = count as usize;
        Arc::new(Self { count, jobs: Default::default(), configuring: Semaphore::new(count) })
    }

    /// Returns None for a job that holds a GPU, because such a job needs no slot.
    pub(crate) fn claim(self: &Arc<Self>, assignment: &Assignment) -> Option<Claim> {
        let rank = (assignment.spec.kind == JobKind::Build, assignment.attempt);
        assignment.gpus.is_empty().then(|| self.claim_at(rank))
    }

    pub(crate) fn claim_at(self: &Arc<Self>, rank: Rank) -> Claim {
        self.change(|jobs| _ = jobs.insert(rank, false));
        Claim { slots: self.clone(), rank }
    }

    /// Changes the jobs, and then gives the free slots to those with the lowest rank.
    fn change(&self, change: impl FnOnce(&mut BTreeMap<Rank, bool>)) {
        self.jobs.send_modify(|jobs| {
            change(jobs);
            let free = self.count - jobs.values().filter(|has_slot| **has_slot).count();
            let waiting = jobs.values_mut().filter(|has_slot| !**has_slot);
            waiting.take(free).for_each(|has_slot| *has_slot = true);
        });
    }

    /// Returns how many jobs have a slot.
    pub(crate) fn in_use(&self) -> u32 {
        self.jobs.borrow().len().min(self.count) as u32
    }
}

impl Claim {
    pub(crate) fn has_slot(&self) -> bool {
        self.slots.jobs.borrow().get(&self.rank) == Some(&true)
    }

    pub(crate) async fn wait_for_slot(&self) {
        let mut jobs = self.slots.jobs.subscribe();
        while !self.has_slot() && jobs.changed().await.is_ok() {}
    }

    /// Waits until the job may begin. Returns a permit if the job begins without a slot. Such a job
    /// must wait for a slot before its second step.
    pub(crate) async fn wait_to_begin(
        &self,
        agent: &Agent,
        ticket: &v1::Ticket,
        spec: &JobSpec,
    ) -> Option<SemaphorePermit<'_>> {
        let in_advance = async {
            let permit = self.slots.configuring.acquire().await.ok()?;
            is_cheap_to_configure(agent, ticket, spec).await.then_some(permit)
        };
        tokio::select! {
            biased;
            () = self.wait_for_slot() => None,
            Some(permit) = in_advance => Some(permit),
        }
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        self.slots.change(|jobs| _ = jobs.remove(&self.rank));
    }
}

/// Returns whether the job begins with `discover`, and can get there without installing a
/// toolchain or copying a large source.
async fn is_cheap_to_configure(agent: &Agent, ticket: &v1::Ticket, spec: &JobSpec) -> bool {
    spec.steps.first().is_some_and(|step| step.check == Check::Discover)
        && agent.disk.has_ample_room()
        && Recipe::count_missing(&spec.setup, &agent.toolbox.node()) == 0
        && (agent.sources.get(agent, Some(ticket), &spec.source).await)
            .is_ok_and(|source| source.manifest.count() <= MOST_FILES)
}

#[cfg(test)]
mod tests {
    use kernelyard_model::JobId;

    use super::*;

    #[test]
    fn a_free_slot_goes_to_a_device_job_and_then_to_the_oldest_build() {
        let slots = Slots::new(1);
        let claim =
            |is_build, job| slots.claim_at((is_build, AttemptId { job: JobId(job), number: 1 }));
        let mut claims = vec![claim(true, 1), claim(true, 3), claim(true, 2), claim(false, 4)];
        let mut order = Vec::new();
        while !claims.is_empty() {
            assert_eq!(slots.in_use(), 1);
            let running: Vec<_> = claims.extract_if(.., |claim| claim.has_slot()).collect();
            order.push(Vec::from_iter(running.iter().map(|claim| claim.rank.1.job.0)));
        }
        assert_eq!(order, [[1], [4], [2], [3]]);
    }
}
