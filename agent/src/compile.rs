//! Runs a compile with what makes it fast: the compiler cache, and tokens from the node's pool of CPUs.

use std::{convert::Infallible, future::pending, sync::Arc, time::Duration};

use kernelyard_model::CheckResult;
use kernelyard_proto::v1;

use crate::{
    Agent, blocking,
    check::RunningCheck,
    cpu_pool::Pipes,
    invocation::Invocation,
    process_tree,
    workbench::{CompilerCache, Side, Workbench},
};

const MEASURE_EVERY: Duration = Duration::from_secs(2);

/// Runs the side's step `at`, which `check` has been prepared for.
pub(crate) async fn launch(
    agent: &Agent,
    ticket: &v1::Ticket,
    (Side { spec, workbench }, at): (&Side<'_>, usize),
    check: &mut RunningCheck<'_>,
) -> CheckResult {
    let mut cache = None;
    if let Some(own) = &workbench.compiler_cache {
        cache = own.turn_on(&check.invocation.env, workbench, (&agent.coordinator, ticket)).await;
    }
    let pipes = cache.as_ref().and_then(|_| Pipes::create(&workbench.tree).ok());
    if let Some(cache) = &cache {
        if cache.covers_all && pipes.is_some() {
            let cpus = Some(agent.cpu_pool.cpus());
            check.invocation = Invocation::with_parallelism(spec, at, workbench, &[], cpus);
        }
        check.invocation.env.extend(cache.variables.clone());
    }
    let serve = async {
        match pipes {
            Some(pipes) => agent.cpu_pool.serve(pipes, &workbench.peak).await,
            None => pending().await,
        }
    };
    let result = tokio::select! {
        result = check.launch() => result,
        never = serve => match never {},
        never = measure_memory(workbench) => match never {},
    };
    if let Some(tally) = cache.and_then(|_| CompilerCache::tally(&workbench.tree)) {
        check.log.write(format!("[{tally}]\n").as_bytes());
    }
    result
}

async fn measure_memory(workbench: &Arc<Workbench>) -> Infallible {
    loop {
        tokio::time::sleep(MEASURE_EVERY).await;
        let mark = workbench.mark.clone();
        workbench.peak.observe(blocking(move || process_tree::largest_peak(&mark)).await);
    }
}
