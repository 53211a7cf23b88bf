//! Which agent gets which job. It goes by classes of needs, and never reads the whole queue.

use std::{cmp::Reverse, collections::HashMap};

use itertools::Itertools;
use kernelyard_matrix::{JobKind, Needs, Outcome, fingerprint};
use serde::{Deserialize, Serialize};
use sqlx::Result;

use super::batch::Batch;
use crate::store::{Agent, Job};

/// Jobs of one class fit the same agents.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Class {
    Build(Needs),
    /// A build tree holds absolute paths, so a device job stays with the agent that has it.
    Device(String),
}

impl Class {
    /// The agents that should get such a job, busy or not; or why there is none.
    pub(crate) fn takers<'a>(&self, agents: &'a [Agent]) -> Result<Vec<&'a Agent>, String> {
        let (able, reasons): (Vec<_>, Vec<_>) = agents
            .iter()
            .map(|agent| match self {
                Self::Build(needs) => needs.unmet_by(&agent.node).map_or(Ok(agent), Err),
                Self::Device(holder) if *holder == agent.id => Ok(agent),
                Self::Device(_) => Err("the agent that has its build tree is gone".to_owned()),
            })
            .partition_result();
        if agents.is_empty() {
            return Err("no agent is connected".to_owned());
        } else if able.is_empty() {
            return Err(reasons.iter().unique().take(3).join("; "));
        }
        // The tests will run where the build does, so it goes to the GPUs if there are any.
        let has_gpus =
            |agent: &&Agent| matches!(self, Self::Build(needs) if needs.has_gpus_on(&agent.node));
        Ok(if able.iter().any(has_gpus) {
            able.into_iter().filter(has_gpus).collect()
        } else {
            able
        })
    }
}

impl Batch<'_> {
    /// Fills free slots, and ends the jobs that have waited too long for a fitting agent.
    pub(super) async fn place(&mut self) -> Result<()> {
        let owner = self.decider.owner.name().to_owned();
        let mut agents = self.tx.agents(&owner).await?;
        loop {
            let heads = self.tx.queue_heads(&owner).await?;
            let mut stranded = HashMap::new();
            let (mut placeable, mut overdue) = (Vec::new(), Vec::new());
            for (job, class) in heads.iter().filter_map(|job| Some((job, job.class.as_ref()?))) {
                match class.takers(&agents) {
                    Ok(takers) => placeable.extend(idlest(&takers).map(|agent| (job, agent))),
                    Err(why) => {
                        let class = fingerprint(class);
                        let since = self.decider.stranded.get(&class).copied().unwrap_or(self.now);
                        stranded.insert(class, since);
                        if self.now.duration_since(since).unsigned_abs() >= self.decider.patience {
                            overdue.push((job, why));
                        }
                    }
                }
            }
            self.decider.stranded = stranded;

            let next = placeable.into_iter().min_by_key(|(job, _)| rank(job));
            if next.is_none() && overdue.is_empty() {
                return Ok(());
            }
            for (job, why) in overdue {
                self.abandon(job, Outcome::NotRun, &why).await?;
            }
            if let Some((job, agent)) = next {
                self.tx.claim(job, agent, self.now).await?;
                let chosen = agent.id.clone();
                agents
                    .iter_mut()
                    .filter(|agent| agent.id == chosen)
                    .for_each(|agent| agent.busy += 1);
            }
        }
    }
}

fn idlest<'a>(agents: &[&'a Agent]) -> Option<&'a Agent> {
    let free = |agent: &&Agent| agent.node.slots.saturating_sub(agent.busy);
    agents.iter().copied().filter(|agent| free(agent) > 0).max_by_key(free)
}

/// Device jobs go before builds: each finishes a cell and frees a tree.
fn rank(job: &Job) -> impl Ord + use<> {
    (Reverse(job.priority), job.kind != JobKind::Device, job.id)
}
