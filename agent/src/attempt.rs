//! One try at a job: get ready, then do its checks in order.

use std::sync::Arc;

use kernelyard_matrix::{Assignment, CheckResult, Facts, JobSpec, Outcome, Step};
use kernelyard_toolchains::Environment;

use crate::{Agent, check, invocation::Invocation, log::Log, outbox::Outbox, workspace::Tree};

/// `tree` is the one to work in, or why the job cannot be done.
pub(crate) async fn run(agent: Arc<Agent>, assignment: Assignment, tree: Result<Arc<Tree>, &str>) {
    let (outbox, courier) = Outbox::new(agent.coordinator.clone(), assignment.attempt);
    let work = async move {
        let facts = Facts { node: Some(agent.name.clone()), ..Facts::default() };
        let mut attempt = Attempt { agent: &agent, spec: &assignment.spec, outbox, facts };
        let ending = match tree {
            Ok(tree) => attempt.work_in(&tree).await,
            Err(reason) => Err(reason.to_owned()),
        };
        if let Err(reason) = ending {
            attempt.give_up(&reason);
        }
    };
    tokio::join!(work, courier);
}

struct Attempt<'a> {
    agent: &'a Agent,
    spec: &'a JobSpec,
    outbox: Outbox,
    facts: Facts,
}

impl Attempt<'_> {
    /// An error is the node's or a download's fault, and comes before any check has begun.
    async fn work_in(&mut self, tree: &Arc<Tree>) -> Result<(), String> {
        let Self { agent, spec, outbox, facts } = self;
        let environment =
            Environment::prepare(&spec.setup, &agent.host, &agent.cache, &outbox.progress())
                .await
                .map_err(|error| error.to_string())?;
        facts.tools.clone_from(&environment.tools);
        facts.packages.clone_from(&environment.packages);

        outbox.announce("copying the source");
        let _turn = tree.take_turn(agent, &spec.source).await.map_err(|error| error.to_string())?;
        facts.source_folder = Some(tree.source().display().to_string());
        let lease = agent
            .inventory
            .lease(spec, &agent.cache, || outbox.announce("waiting for a GPU"))
            .await;
        let lease = lease.map_err(|error| format!("cannot lock a GPU: {error}"))?;
        facts.gpus.clone_from(&lease.gpus);

        if spec.steps.is_empty() {
            outbox.deliver(0, Vec::new(), facts);
        }
        let mut blocker: Option<CheckResult> = None;
        for (position, step) in spec.steps.iter().enumerate() {
            let pending = pending(step);
            // Tests do not depend on each other, nor do benches.
            let blocked = blocker.as_ref().filter(|blocker| blocker.name != step.check);
            let result = match (blocked, lease.gpus.get(..step.gpus as usize)) {
                (Some(blocker), _) => pending.ended(Outcome::NotRun, blocker.as_obstacle()),
                (None, None) => pending
                    .ended(Outcome::NotRun, agent.inventory.shortage(spec, step, &agent.name)),
                (None, Some(gpus)) => {
                    outbox.announce(pending.title());
                    let invocation = Invocation::new(
                        spec,
                        position,
                        tree,
                        &environment,
                        gpus,
                        agent.parallelism,
                    );
                    check::run(pending, step, &invocation, Log::new(outbox, position), gpus).await
                }
            };
            if matches!(result.outcome, Some(Outcome::Failed | Outcome::Error)) {
                blocker.get_or_insert_with(|| result.clone());
            }
            outbox.deliver(position, vec![result], facts);
        }
        Ok(())
    }

    fn give_up(self, reason: &str) {
        tracing::info!(reason, "a job ends in an error");
        let mut results = self.spec.steps.iter().map(pending);
        let first = results.next().map(|first| first.ended(Outcome::Error, reason));
        let obstacle = first.as_ref().map(CheckResult::as_obstacle).unwrap_or_default();
        let rest = results.map(|result| result.ended(Outcome::NotRun, &obstacle));
        self.outbox.deliver(0, first.into_iter().chain(rest).collect(), &self.facts);
    }
}

fn pending(step: &Step) -> CheckResult {
    CheckResult::pending(step.check, step.label.clone())
}
