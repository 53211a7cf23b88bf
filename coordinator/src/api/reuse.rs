//! Lets a build reuse the results of a cached build. The coordinator knows which builds had the
//! same spec, but only the node can tell whether they had the same toolchains and files.

use jiff::SignedDuration;
use kernelyard_model::{
    BuildCache, CheckResult, DeviceCode, GpuNeed, InputFingerprint, JobId, JobKind, Reuse,
    fingerprint,
};
use kernelyard_proto::v1;
use tonic::Status;

use super::{Api, check_name, unavailable};
use crate::{
    access::Caller,
    scheduler::{Event, Results},
    store::{CacheEpoch, RunnableJob, Tx},
    submission::invalid,
};

/// Older results are not reused, because a build can depend on inputs that were not detected.
pub(super) const RESULT_RETENTION: SignedDuration = SignedDuration::from_hours(7 * 24);

pub(super) fn reuse_unless(fresh: bool) -> Reuse {
    if fresh { Reuse::Fresh } else { Reuse::Allowed }
}

impl Api {
    pub(super) async fn build_cache_for(
        &self,
        build: &RunnableJob,
    ) -> Result<Option<BuildCache>, Status> {
        let mut tx = self.services.store.read().await?;
        let recall = async {
            let Some(CacheEpoch { key: cache_epoch, is_clean }) =
                cache_epoch(&mut tx, build).await?
            else {
                return Ok(None);
            };
            let mut cached_builds = Vec::new();
            if !self.is_tree_needed(&mut tx, build).await? {
                let since = tx.now().await? - RESULT_RETENTION;
                cached_builds = tx.cached_builds((&key(build), &cache_epoch), since).await?;
            }
            Ok(Some(BuildCache {
                run: build.job.run,
                project: build.job.project.clone(),
                cache_epoch,
                cached_builds,
                is_clean,
                is_fleet: self.services.owner.is_fleet(),
            }))
        };
        recall.await.map_err(unavailable)
    }

    /// Returns the project whose compiler cache an attempt may read and write.
    pub(super) async fn compiler_cache_of(
        &self,
        caller: &Caller,
        ticket: Option<v1::Ticket>,
    ) -> Result<String, Status> {
        let build = self.held(caller, ticket).await?;
        let mut tx = self.services.store.read().await?;
        match cache_epoch(&mut tx, &build).await.map_err(unavailable)? {
            Some(_) if build.spec.setup.confinement.is_none() => Ok(build.job.project.clone()),
            _ => Err(Status::permission_denied("this job may not use the compiler cache")),
        }
    }

    /// Ends `build` with the results of the cached build `earlier`. Returns false if `earlier` is
    /// no longer a cached build for it.
    pub(super) async fn reuse_cached_build(
        &self,
        build: &RunnableJob,
        earlier: JobId,
    ) -> Result<bool, Status> {
        let cached_builds =
            self.build_cache_for(build).await?.into_iter().flat_map(|cache| cache.cached_builds);
        if !cached_builds.into_iter().any(|cached| cached.job == earlier) {
            return Ok(false);
        }
        let found = self.services.store.read().await?.results_of_build(earlier).await;
        let (checks, facts) = found.map_err(unavailable)?;
        let results = Results {
            attempt: build.job.attempt(),
            first_step: 0,
            checks: checks.into_iter().map(|check| CheckResult { seconds: 0.0, ..check }).collect(),
            short_logs: Default::default(),
            facts,
            disk_full: false,
            reused_from: Some(earlier),
        };
        self.services.scheduler.send(Event::Results(results.into())).await.map(|()| true)
    }

    pub(super) async fn store_cached_build(
        &self,
        build: &RunnableJob,
        input_fingerprint: &InputFingerprint,
    ) -> Result<(), Status> {
        check_name("an input fingerprint's digest", &input_fingerprint.digest)?;
        if input_fingerprint.paths.len() > InputFingerprint::MOST_PATHS {
            return Err(invalid(format!(
                "an input fingerprint can have at most {} paths",
                InputFingerprint::MOST_PATHS
            )));
        }
        let mut tx = self.services.store.write().await?;
        let store = async {
            let Some(CacheEpoch { key: cache_epoch, is_clean: false }) =
                cache_epoch(&mut tx, build).await?
            else {
                return Ok(());
            };
            let now = tx.now().await?;
            tx.forget_cached_builds(now - RESULT_RETENTION).await?;
            tx.add_cached_build(
                (&key(build), &cache_epoch),
                build.job.attempt(),
                input_fingerprint,
                now,
            )
            .await?;
            tx.commit().await
        };
        store.await.map_err(unavailable)
    }

    /// Removes the cached builds that have the same spec as a failed build, because the failure
    /// puts their results in doubt.
    pub(super) async fn invalidate_cached_builds(
        &self,
        failed: &RunnableJob,
    ) -> Result<(), Status> {
        if failed.spec.kind != JobKind::Build || failed.spec.setup.programs.is_empty() {
            return Ok(());
        }
        let mut tx = self.services.store.write().await?;
        tx.withdraw_cached_builds(&key(failed)).await.map_err(unavailable)?;
        tx.commit().await.map_err(unavailable)
    }

    /// Returns whether a device job needs this build's tree. The cache keeps only results, which
    /// are enough if the dependent tests are bound to a node that has no GPU for them.
    async fn is_tree_needed(
        &self,
        tx: &mut Tx,
        RunnableJob { job, .. }: &RunnableJob,
    ) -> sqlx::Result<bool> {
        let line = job.agent.as_ref().and_then(|agent| self.services.shared.notifier.line(agent));
        let Some(line) = line.filter(|_| !job.class.ships) else { return Ok(true) };
        for device in tx.dependents(&[job.id]).await? {
            // The device code that the build will contain is not known yet.
            let need = device.class.needs.gpus.map(|need| GpuNeed {
                code: DeviceCode { binary: Vec::new(), ptx: Vec::new(), ..need.code },
                ..need
            });
            let gpus = need.map_or(0, |need| need.among(&line.node.gpus, 1).len());
            let spec = tx.spec(device.id).await?;
            if spec.steps.iter().any(|step| !spec.lacks_gpus(step, gpus)) {
                return Ok(true);
            }
        }
        Ok(false)
    }
}

/// Returns the job's cache epoch, or None if the job must not use the build cache.
async fn cache_epoch(
    tx: &mut Tx,
    RunnableJob { job, spec, .. }: &RunnableJob,
) -> sqlx::Result<Option<CacheEpoch>> {
    if spec.kind != JobKind::Build || tx.is_rerun(job.id).await? {
        return Ok(None);
    }
    tx.cache_epoch(job.run).await
}

fn key(build: &RunnableJob) -> String {
    fingerprint(&(&build.job.project, build.spec.key()))
}
