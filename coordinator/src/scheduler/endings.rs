//! How jobs end, and what follows for the jobs that depend on them.

use kernelyard_matrix::{Cause, CheckResult, Outcome};
use sqlx::Result;

use super::batch::Batch;
use crate::{
    class::Class,
    store::{Job, Setback},
};

impl Batch<'_> {
    /// Ends a running job whose checks all have results, unless an error earns it another try.
    pub(super) async fn end_if_complete(&mut self, job: &Job, disk_full: bool) -> Result<()> {
        let checks = self.tx.checks(job.id).await?;
        if checks.iter().any(|check| check.outcome.is_none()) {
            return Ok(());
        }
        match checks.iter().find(|check| check.outcome == Some(Outcome::Error)) {
            Some(CheckResult { reason, diagnosis, .. }) => {
                let is_disk = diagnosis.as_ref().is_some_and(|it| it.cause == Cause::DiskFull);
                let setback = if disk_full || is_disk { Setback::DiskFull } else { Setback::Error };
                if self.retry(job, setback, reason.as_deref().unwrap_or_default()).await? {
                    return Ok(());
                }
            }
            None => self.judge_nodes(job).await?,
        }
        self.end(job).await?;

        let obstacle = checks.iter().find(|check| check.outcome != Some(Outcome::Passed));
        if obstacle.is_some() || job.class.is_urgent {
            self.pressing.insert(job.run);
        }
        for dependent in self.tx.dependents(job.id).await? {
            match obstacle {
                None => {
                    let holder = job.agent.clone().filter(|_| !job.class.ships);
                    let class = Class { holder, ..dependent.class.clone() };
                    self.tx.enqueue(&dependent, &class, self.now).await?;
                }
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
        self.end(job).await
    }

    /// Ends a job, and any that depend on it, for the same reason.
    pub(super) async fn abandon(
        &mut self,
        job: &Job,
        outcome: Outcome,
        reason: &str,
    ) -> Result<()> {
        for job in self.tx.dependents(job.id).await?.iter().chain([job]) {
            self.cut_short(job, outcome, reason).await?;
        }
        Ok(())
    }

    async fn end(&mut self, job: &Job) -> Result<()> {
        self.metrics.jobs_ended.with_label_values(&[job.class.kind.to_string()]).inc();
        self.to_ask.insert(job.run);
        self.tx.end_job(job, self.now).await
    }
}
