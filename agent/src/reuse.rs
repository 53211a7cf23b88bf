//! Reuses a cached build from an earlier run, if the build's inputs have not changed.

use std::{
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    sync::Arc,
    time::{Duration, SystemTime},
};

use itertools::Itertools;
use kernelyard_builds::{Inputs, NoInputs};
use kernelyard_model::{BuildCache, InputFingerprint, JobKind, JobSpec, fingerprint};
use kernelyard_proto::{persist, v1};

use crate::{Agent, blocking, workbench::Workbench};

/// Asks the coordinator for the cached builds that this job might reuse. Returns None if the job
/// must be built from scratch. Only CMake builds qualify, because only their inputs are known.
pub(crate) async fn recall(
    agent: &Agent,
    ticket: &v1::Ticket,
    spec: &JobSpec,
) -> Option<BuildCache> {
    if spec.kind != JobKind::Build || spec.steps.is_empty() || spec.setup.programs.is_empty() {
        return None;
    }
    let ask = || async { agent.coordinator.link().recall(ticket.clone()).await };
    persist(ask).await.ok()?.into_inner().build_cache?.try_into().ok()
}

/// Ends the job with the results of a cached build whose inputs are unchanged, and returns None. If
/// there is no such build, returns the workbench so that the job can run.
pub(crate) async fn reuse_cached_build(
    agent: &Agent,
    ticket: &v1::Ticket,
    build_cache: &BuildCache,
    workbench: Workbench,
) -> Option<Workbench> {
    let cached_builds = build_cache.cached_builds.clone();
    let find = move || {
        let holds =
            |candidate: &InputFingerprint| digest(&workbench, &candidate.paths) == candidate.digest;
        (
            cached_builds
                .iter()
                .find(|build| holds(&build.input_fingerprint))
                .map(|build| build.job),
            workbench,
        )
    };
    // Use a blocking thread. Otherwise a hung mount would keep the agent from stopping.
    let (cached_build, workbench) = blocking(find).await;
    let Some(job) = cached_build else { return Some(workbench) };
    let request = v1::TakeOverRequest { ticket: Some(ticket.clone()), job: job.0 };
    let ask = || async { agent.coordinator.link().take_over(request.clone()).await };
    let is_taken = persist(ask).await.is_ok_and(|answer| answer.get_ref().is_taken);
    (!is_taken).then_some(workbench)
}

/// The time when a build began, and a digest of what was installed then.
#[derive(Clone)]
pub(crate) struct BuildStart {
    time: SystemTime,
    installed: String,
}

impl BuildStart {
    pub(crate) async fn now(workbench: Arc<Workbench>) -> Self {
        let time = SystemTime::now();
        Self { time, installed: blocking(move || workbench.environment.digest(&[])).await }
    }
}

/// Returns a digest of the toolchains and of `paths`. It also covers whether the build sees a GPU,
/// because a project that targets the local GPU builds something else without one.
pub(crate) fn digest(workbench: &Workbench, paths: &[String]) -> String {
    fingerprint(&(workbench.environment.digest(paths), workbench.build_sees_gpu))
}

/// Why a build cannot be reused.
#[derive(Debug, thiserror::Error)]
pub(crate) enum NotReusable {
    #[error("it was given secrets")]
    Secrets,
    #[error(transparent)]
    NoInputs(#[from] NoInputs),
    #[error("the project {0}, and nothing records what that reads")]
    Unrecorded(String),
    #[error("it has read over {} of the node's files", InputFingerprint::MOST_PATHS)]
    TooMany,
    #[error("{} changed meanwhile", .0.display())]
    Changed(PathBuf),
    #[error("something was installed on the node meanwhile")]
    Installed,
    #[error(transparent)]
    Script(#[from] kernelyard_toolchains::Error),
}

/// Computes the input fingerprint of a finished build, or says why the build cannot be reused.
pub(crate) async fn input_fingerprint(
    spec: JobSpec,
    workbench: Arc<Workbench>,
    outset: BuildStart,
) -> Result<InputFingerprint, NotReusable> {
    if !spec.secrets.is_empty() {
        return Err(NotReusable::Secrets);
    }
    let mut output = String::new();
    if let Some(script) = workbench.system.inputs_script(&workbench.tree) {
        output = workbench.environment.ask_for_inputs(script, &workbench.seen.build()).await?;
    }
    blocking(move || {
        let inputs = workbench.system.inputs(&spec, &workbench.files(), &output)?;
        fingerprint_of(inputs, &workbench, &outset)
    })
    .await
}

pub(crate) fn fingerprint_of(
    inputs: Inputs,
    workbench: &Workbench,
    outset: &BuildStart,
) -> Result<InputFingerprint, NotReusable> {
    let paths = inputs.paths.iter().map(|path| path.display().to_string()).collect_vec();
    if paths.len() > InputFingerprint::MOST_PATHS {
        return Err(NotReusable::TooMany);
    }
    // The digest is taken before the times are read, so that no change falls between the two.
    let digest = digest(workbench, &paths);
    if workbench.environment.digest(&[]) != outset.installed {
        return Err(NotReusable::Installed);
    }
    // An installer can give a file an old modification time, but not an old change time.
    let changed_at = |path: &Path| {
        let file = workbench.environment.on_node(path)?.metadata().ok()?;
        Some(SystemTime::UNIX_EPOCH + Duration::new(file.ctime() as u64, file.ctime_nsec() as u32))
    };
    if let Some(path) = inputs.paths.into_iter().find(|path| changed_at(path) >= Some(outset.time))
    {
        return Err(NotReusable::Changed(path));
    }
    let is_plain = workbench.adjustments().plain_compile;
    match inputs
        .unrecorded
        .or(is_plain.then(|| "compiles only without kernelyard's flags".to_owned()))
    {
        Some(what) => Err(NotReusable::Unrecorded(what)),
        None => Ok(InputFingerprint { digest, paths }),
    }
}
