//! Lets agents fetch what a queued job needs while their GPUs still run other jobs, so that a GPU
//! is not booked during the download.

use std::time::Duration;

use sqlx::Result;

use super::{batch::Batch, reservations::Opening};
use crate::{
    registry::{EligibleNodes, NodeRegistry},
    store::{Job, RunnableJob},
};

/// How long later jobs of a lane may overtake a job that waits for the agent that has fetched it.
const LONGEST_OVERTAKING: Duration = Duration::from_secs(5 * 60);

impl Batch<'_> {
    /// Distributes the first jobs of a lane that has to wait among its eligible agents.
    pub(super) async fn prefetch(&mut self, head: &Job, eligible: EligibleNodes) -> Result<()> {
        if !head.class.ships || eligible.gpus == 0 {
            return Ok(());
        }
        let agents = self.registry.prefetchers(&head.class, eligible);
        if agents.is_empty() {
            return Ok(());
        }
        let most = (agents.len() + self.registry.prefetch_count()) as u32;
        let mut jobs = self.tx.queued(self.owner.name(), &head.lane, head.id, most).await?;
        jobs.retain(|RunnableJob { job, .. }| {
            !self.registry.is_assigned(job.id) && self.registry.prefetched_since(job.id).is_none()
        });
        agents
            .into_iter()
            .zip(jobs)
            .for_each(|(agent, job)| self.registry.add_prefetch(agent, job));
        Ok(())
    }
}

/// Finds an opening whose agent has fetched a job that may start in place of `head`. Returns the
/// opening's index and that job.
pub(super) fn prefetched_among(
    openings: &[Opening],
    head: &Job,
    registry: &NodeRegistry,
) -> Option<(usize, RunnableJob)> {
    let may_overtake = registry.prefetched_since(head.id)? + LONGEST_OVERTAKING > registry.now;
    let fetched = openings.iter().enumerate().flat_map(|(index, opening)| {
        let agent = opening.member.agent.as_deref().unwrap_or_default();
        registry.prefetches_of(agent).map(move |next| (index, next))
    });
    let (index, next) = fetched
        .filter(|(_, next)| next.job.id == head.id || may_overtake && next.job.lane == head.lane)
        .min_by_key(|(_, next)| next.job.id)?;
    let mut queued = RunnableJob::clone(next);
    queued.job.attempts -= 1;
    Some((index, queued))
}
