//! Agents that are gone, and what becomes of their jobs, their trees and their nodes.

use jiff::SignedDuration;
use sqlx::Result;

use super::batch::Batch;
use crate::store::{JobState, Setback};

/// How long a node without an agent is still listed.
const NODES_KEEP: SignedDuration = SignedDuration::from_hours(7 * 24);

impl Batch<'_> {
    /// For an agent that has died or fallen silent.
    pub(super) async fn lose_agent(&mut self, id: &str) -> Result<()> {
        if let Some(agent) = self.tx.agent(id).await? {
            tracing::warn!(node = agent.node.name, "an agent has been lost");
        }
        self.part_with(id, Setback::Lost, "its agent was lost").await
    }

    /// For one that has taken its leave.
    pub(super) async fn dismiss_agent(&mut self, id: &str) -> Result<()> {
        self.part_with(id, Setback::Interrupted, "its agent was stopped").await
    }

    async fn part_with(&mut self, agent: &str, setback: Setback, reason: &str) -> Result<()> {
        for job in self.tx.jobs_on(agent).await? {
            let setback = if job.has_begun { setback } else { Setback::Interrupted };
            self.retry_or_give_up(&job, setback, reason).await?;
        }
        // Its trees are gone with it.
        for build in self.tx.builds_held_by(agent).await? {
            debug_assert_eq!(build.state, JobState::Ended);
            self.rebuild(&build, &build.class, reason).await?;
        }
        self.has_lost_agents = true;
        self.tx.note_parting(agent, setback).await?;
        self.tx.forget_agent(agent).await
    }

    pub(super) async fn forget_old_nodes(&mut self) -> Result<()> {
        self.tx.forget_nodes(self.owner.name(), self.now - NODES_KEEP).await
    }
}
