//! How jobs end, and what follows for the jobs that depend on them.

use kernelyard_matrix::Outcome;
use sqlx::Result;

use super::{Class, batch::Batch};
use crate::store::Job;

const MAX_ATTEMPTS: u32 = 3;

impl Batch<'_> {
    /// Ends a running job whose checks all have results, and lets its device jobs run or not.
    pub(super) async fn end_if_complete(&mut self, job: &Job) -> Result<()> {
        let checks = self.tx.checks(job.id).await?;
        if checks.iter().any(|check| check.outcome.is_none()) {
            return Ok(());
        }
        self.tx.end_job(job.id, self.now).await?;
        self.to_ask.insert(job.run);

        let obstacle = checks.iter().find(|check| check.outcome != Some(Outcome::Passed));
        let class = Class::Device(job.agent.clone().unwrap_or_default());
        for dependent in self.tx.dependents(job.id).await? {
            match obstacle {
                None => self.tx.unblock(dependent.id, &class).await?,
                Some(check) => {
                    self.cut_short(&dependent, Outcome::NotRun, &check.as_obstacle()).await?
                }
            }
        }
        Ok(())
    }

    /// Ends one job without its agent's word. Results that it has delivered stay.
    pub(super) async fn cut_short(
        &mut self,
        job: &Job,
        outcome: Outcome,
        reason: &str,
    ) -> Result<()> {
        self.tx.end_checks(job.id, outcome, reason).await?;
        self.to_ask.insert(job.run);
        self.tx.end_job(job.id, self.now).await
    }

    /// Ends a build job and its device jobs for the same reason.
    pub(super) async fn abandon(
        &mut self,
        build: &Job,
        outcome: Outcome,
        reason: &str,
    ) -> Result<()> {
        for job in self.tx.dependents(build.id).await?.iter().chain([build]) {
            self.cut_short(job, outcome, reason).await?;
        }
        Ok(())
    }

    /// Its build trees are gone with it, so whatever still needs one starts over from the build.
    pub(super) async fn lose_agent(&mut self, agent: &str) -> Result<()> {
        for build in self.tx.builds_held_by(agent).await? {
            if build.attempts >= MAX_ATTEMPTS {
                let reason = format!("its agent was lost {MAX_ATTEMPTS} times");
                self.abandon(&build, Outcome::Error, &reason).await?;
                continue;
            }
            for job in self.tx.dependents(build.id).await?.iter().chain([&build]) {
                self.tx.restart_job(job.id, self.now).await?;
            }
        }
        self.tx.forget_agent(agent).await
    }
}
