//! Assembles a run for clients, from its stored results and its jobs' current activity.

use std::collections::HashMap;

use itertools::Itertools;
use kernelyard_model::{Activity, CellResult};
use kernelyard_proto::ProjectScope;
use kernelyard_reports::{Gating, Run, RunKind, RunState, RunSummary};
use kernelyard_verdicts::{Asks, Purpose, Question, Survey};
use tonic::Status;

use super::{Api, unavailable};
use crate::{
    registry::NodeRegistry,
    store::{Depth, Job, JobState, StoredTrial, Tx, decoded},
    submission::invalid,
};

impl Api {
    pub(super) async fn summary(&self, name: &str) -> Result<RunSummary, Status> {
        find(&mut self.services.store.read().await?, name, &self.scope).await
    }

    pub(super) async fn plans_run(&self, name: &str) -> Result<RunSummary, Status> {
        match self.summary(name).await? {
            run if run.question == RunKind::Plan => Ok(run),
            RunSummary { id, question, .. } => Err(invalid(format!(
                "run {id} was started by `{question}`; give the number of a run started by `kernelyard run`"
            ))),
        }
    }

    pub(super) async fn view(&self, name: &str, depth: Depth) -> Result<Run, Status> {
        let mut tx = self.services.store.read().await?;
        let summary = find(&mut tx, name, &self.scope).await?;
        // A damaged run is shown as far as it can be read, so that it does not block the project's
        // tables.
        let trials = decoded(tx.trials(summary.id, depth).await).map_err(unavailable)?;
        let conclusions = decoded(tx.conclusions(summary.id).await).map_err(unavailable)?;
        let excluded = decoded(tx.exclusions(summary.id).await).map_err(unavailable)?;
        let flaw = trials.as_ref().err().or(conclusions.as_ref().err()).or(excluded.as_ref().err());
        let note = flaw.map(|flaw| format!("the run's record cannot be used: {flaw}"));
        let (mut trials, excluded) = (trials.unwrap_or_default(), excluded.unwrap_or_default());
        let mut conclusions = conclusions.unwrap_or_default();
        conclusions.note = conclusions.note.or(note);
        // Another process may own the run, and that process has its own agents.
        let mut foreign = None;
        let owner = tx.owner_of(summary.id).await.map_err(unavailable)?;
        if summary.state == RunState::Running && owner != self.services.owner.name() {
            let registry = NodeRegistry::new(
                self.services.timing,
                Vec::new(),
                tx.now().await.map_err(unavailable)?,
            );
            foreign.insert(registry).read_all(&mut tx, &owner).await.map_err(unavailable)?;
        }
        if summary.question == RunKind::Gate && summary.state == RunState::Running {
            conclusions.gate = gating(&mut tx, &summary).await.map_err(unavailable)?;
        }
        if summary.question == RunKind::Bisect
            && let Ok(Question { asks: Asks::Bisect(bisection), .. }) =
                decoded(tx.question(summary.id).await).map_err(unavailable)?
        {
            let positions = bisection.positions();
            trials.sort_by_key(|stored| positions.get(&stored.trial.result.cell.id));
        }
        drop(tx);
        let own = if summary.state == RunState::Running {
            Some(self.services.registry().await)
        } else {
            None
        };
        let (registry, mut waits) = (foreign.as_ref().or(own.as_deref()), HashMap::new());
        let mut cell = |StoredTrial { trial, jobs }| {
            let unended = jobs.iter().find(|job: &&Job| job.state != JobState::Ended);
            let activity = unended.zip(registry).map(|(job, registry)| match &job.agent {
                Some(_) => self.activity(job, registry),
                None => {
                    waits.entry(job.lane.clone()).or_insert_with(|| wait(job, registry)).clone()
                }
            });
            CellResult { activity, ..trial.result }
        };
        let is_own = |StoredTrial { trial, .. }: &StoredTrial| match summary.question {
            RunKind::Gate => trial.purpose == Purpose::Plan,
            RunKind::Survey => Survey::is_shown(trial),
            _ => trial.purpose != Purpose::Cure,
        };
        let (own, others): (Vec<_>, _) = trials.into_iter().partition(is_own);
        let [cells, trials] =
            [own, others].map(|trials| trials.into_iter().map(&mut cell).collect());
        Ok(Run { summary, cells, excluded, trials, conclusions })
    }

    pub(super) fn activity(&self, job: &Job, registry: &NodeRegistry) -> Activity {
        match &job.agent {
            Some(agent) => self
                .services
                .activities
                .get(agent, job.attempt())
                .unwrap_or_else(|| Activity::new("running")),
            None => wait(job, registry),
        }
    }

    pub(super) async fn trial(
        &self,
        run: &str,
        cell: &str,
        depth: Depth,
    ) -> Result<StoredTrial, Status> {
        let mut tx = self.services.store.read().await?;
        let run = find(&mut tx, run, &self.scope).await?;
        let named = tx.trials_of_cell(run.id, cell, depth).await.map_err(unavailable)?;
        named.into_iter().exactly_one().map_err(|named| {
            let problem = if named.count() == 0 { "no cell" } else { "several cells" };
            let id = run.id;
            Status::not_found(format!(
                "run {id} has {problem} starting with `{cell}`; `kernelyard show {id}` lists them"
            ))
        })
    }
}

/// Returns a gate's assessment, or what is already certain of it while the gate is running.
pub(super) async fn gating(tx: &mut Tx, run: &RunSummary) -> sqlx::Result<Option<Gating>> {
    if run.question != RunKind::Gate {
        return Ok(None);
    } else if run.state != RunState::Running {
        return Ok(decoded(tx.conclusions(run.id).await)?.unwrap_or_default().gate);
    }
    let Asks::Gate(gate) = tx.question(run.id).await?.asks else { return Ok(None) };
    Ok(Some(gate.so_far(&tx.results(run.id, Depth::Metrics).await?)))
}

fn wait(job: &Job, registry: &NodeRegistry) -> Activity {
    let wait = registry.wait_of(&job.class);
    let (stranded, why) = (wait.is_err(), wait.unwrap_or_else(|stranded| stranded.why));
    Activity { waiting: true, stranded, ..Activity::new(format!("waiting: {why}")) }
}

async fn find(tx: &mut Tx, name: &str, scope: &ProjectScope) -> Result<RunSummary, Status> {
    if name == "latest" {
        let latest = tx.runs(scope.0.as_deref(), 1).await.map_err(unavailable)?.pop();
        return latest
            .ok_or_else(|| Status::not_found("there is no run yet; `kernelyard run` starts one"));
    }
    let id = name
        .parse()
        .map_err(|_| invalid(format!("`{name}` is not a run; give its number, or `latest`")))?;
    let missing =
        || Status::not_found(format!("there is no run {id}; `kernelyard runs` lists them"));
    let run = tx.run(id).await.map_err(unavailable)?.ok_or_else(missing)?;
    scope.check(&run.project).map(|()| run)
}
