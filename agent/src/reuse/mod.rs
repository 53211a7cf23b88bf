//! Not doing again what has been done: a whole build, or the compiling of one file.

mod compiler_cache;
mod downloads;
mod inputs;

use std::{sync::Arc, time::SystemTime};

use itertools::Itertools;
use kernelyard_matrix::{Imprint, JobKind, JobSpec, Memory};
use kernelyard_proto::{persist, v1};

pub(crate) use self::compiler_cache::CompilerCache;
use self::inputs::Inputs;
use crate::{Agent, blocking, workbench::Workbench};

/// Nothing, if the job is to be done from scratch. Only of a build by CMake is it known what it reads.
pub(crate) async fn recall(agent: &Agent, ticket: &v1::Ticket, spec: &JobSpec) -> Option<Memory> {
    if spec.kind != JobKind::Build || spec.steps.is_empty() || spec.setup.programs.is_empty() {
        return None;
    }
    let ask = || async { agent.coordinator.link().recall(ticket.clone()).await };
    persist(ask).await.ok()?.into_inner().memory?.try_into().ok()
}

/// Ends the job with the results of a precedent, if nothing that it depended on has changed.
/// Otherwise there is work to do, and the workbench is given back.
pub(crate) async fn unless_taken_over(
    agent: &Agent,
    ticket: &v1::Ticket,
    memory: &Memory,
    workbench: Workbench,
) -> Option<Workbench> {
    let precedents = memory.precedents.clone();
    let find = move || {
        let holds = |it: &Imprint| workbench.environment.digest(&it.paths) == it.digest;
        (precedents.iter().find(|it| holds(&it.imprint)).map(|it| it.job), workbench)
    };
    // Not in place: a mount that hangs would then keep the agent from stopping.
    let (precedent, workbench) = blocking(find).await;
    let Some(job) = precedent else { return Some(workbench) };
    let request = v1::TakeOverRequest { ticket: Some(ticket.clone()), job: job.0 };
    let ask = || async { agent.coordinator.link().take_over(request.clone()).await };
    let is_taken = persist(ask).await.is_ok_and(|answer| answer.get_ref().is_taken);
    (!is_taken).then_some(workbench)
}

/// When a build began, and what was installed then.
#[derive(Clone)]
pub(crate) struct Outset {
    time: SystemTime,
    installed: String,
}

impl Outset {
    pub(crate) async fn now(workbench: Arc<Workbench>) -> Self {
        let time = SystemTime::now();
        Self { time, installed: blocking(move || workbench.environment.digest(&[])).await }
    }
}

/// What a build has depended on; or why that cannot be told. It blocks.
pub(crate) fn imprint(
    spec: &JobSpec,
    workbench: &Workbench,
    outset: &Outset,
) -> Result<Imprint, String> {
    if !spec.secrets.is_empty() {
        return Err("it was given secrets".to_owned());
    }
    let inputs = Inputs::of(spec, workbench).ok_or("CMake has left no record of it")?;
    if let Some(sign) = downloads::sign(spec, &workbench.tree, inputs.in_tree(workbench)) {
        return Err(format!("it may have downloaded something, going by {sign}"));
    }
    let paths = inputs.on_node(workbench).map(|path| path.display().to_string()).collect_vec();
    if paths.len() > Imprint::MOST_PATHS {
        return Err(format!("it has read over {} of the node's files", Imprint::MOST_PATHS));
    }
    // First the digest, so that no change falls between the two.
    let digest = workbench.environment.digest(&paths);
    if let Some(path) = inputs.changed_since(outset.time, workbench) {
        return Err(format!("{} changed meanwhile", path.display()));
    }
    if workbench.environment.digest(&[]) != outset.installed {
        return Err("something was installed on the node meanwhile".to_owned());
    }
    Ok(Imprint { digest, paths })
}
