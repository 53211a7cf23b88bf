//! Fetches the build tree and the toolchains of a job that the agent will probably get, while its
//! GPUs still run other jobs.

use std::sync::Arc;

use kernelyard_model::{Assignment, AttemptId};
use kernelyard_toolchains::{Environment, Progress};
use tokio::task::JoinSet;

use crate::{Agent, run_packages::RunLink, shipping, workspace::Tree};

/// The download for one attempt, which stops when this value is dropped.
pub(crate) struct Prefetch {
    attempt: AttemptId,
    build: Option<AttemptId>,
    task: JoinSet<Option<Arc<Tree>>>,
}

impl Prefetch {
    pub(crate) fn start(agent: Arc<Agent>, next: Assignment) -> Self {
        let (attempt, build) = (next.attempt, next.build);
        Self { attempt, build, task: JoinSet::from_iter([fetch(agent, next)]) }
    }

    pub(crate) fn is_for(&self, assignment: &Assignment) -> bool {
        (self.attempt, self.build) == (assignment.attempt, assignment.build)
    }

    /// Waits for the tree. Returns None if it could not be fetched; the attempt then tries again,
    /// and reports any error.
    pub(crate) async fn tree(mut self) -> Option<Arc<Tree>> {
        self.task.join_next().await?.ok()?
    }

    pub(crate) async fn stop(mut self) {
        self.task.shutdown().await;
    }
}

async fn fetch(
    agent: Arc<Agent>,
    Assignment { attempt, spec, .. }: Assignment,
) -> Option<Arc<Tree>> {
    let (ticket, tree) = (agent.ticket(attempt), agent.workspace.tree(&spec));
    shipping::fetch(&agent, &ticket, tree.clone()).await.ok()?;
    tree.places().remove_unsafe_entries().ok()?;
    let run = RunLink { coordinator: &agent.coordinator, ticket: &ticket };
    let (source, progress): (_, Progress) = (tree.places().source(), Arc::new(drop));
    // The attempt prepares its environment again, and reports any error.
    let _ = Environment::prepare(&spec.setup, &agent.toolbox, &source, Some(&run), &progress).await;
    tracing::info!(%attempt, "a queued job has been fetched in advance");
    Some(tree)
}
