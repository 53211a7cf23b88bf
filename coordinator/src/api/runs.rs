//! The `Runs` service.

use std::time::{Duration, Instant};

use futures::{StreamExt, TryStreamExt, stream};
use itertools::Itertools;
use kernelyard_matrix::{Check, Explanation, Origin, Plan, Run, RunState};
use kernelyard_proto::{
    Numbered, encode_all, required,
    v1::{self, runs_server::Runs},
};
use kernelyard_verdicts::Question;
use tonic::{Request, Response, Status};

use super::{Api, Reply, Stream, check_name, unavailable};
use crate::{
    scheduler::Event,
    store::{NewRun, StoredTrial},
    submission::{self, invalid},
};

const WATCH_EVERY: Duration = Duration::from_millis(100);

#[tonic::async_trait]
impl Runs for Api {
    async fn plan(&self, request: Request<v1::PlanRequest>) -> Reply<v1::PlanResponse> {
        let agents = self.0.agents().await?;
        let (plan, explanations) =
            submission::expand(request.get_ref(), &agents, &self.0.cache).await?;
        let downloads = submission::downloads(&plan, &agents, &self.0.cache).await;
        let cells = plan.cells.into_iter().map(|cell| v1::PlannedCell {
            caveat: submission::caveat(&cell, &agents),
            checks: cell.steps.iter().map(|step| step.check.number()).collect(),
            cell: Some(cell.cell.into()),
            setup: Some(cell.setup.into()),
        });
        Ok(Response::new(v1::PlanResponse {
            plan: plan.name,
            cells: cells.collect(),
            excluded: encode_all(plan.excluded),
            downloads,
            coverage: plan.coverage.map(Into::into),
            explanations: encode_all(explanations),
        }))
    }

    async fn submit(&self, request: Request<v1::SubmitRequest>) -> Reply<v1::SubmitResponse> {
        let v1::SubmitRequest { key, project, plan, origin } = request.into_inner();
        check_name("the submission key", &key)?;
        check_name("the project's name", &project)?;
        let origin: Origin = required(origin)?;
        self.check_source(&origin.source).await?;
        let request = plan.ok_or_else(|| invalid("the plan is missing"))?;
        let agents = self.0.agents().await?;
        let (mut plan, explanations) = submission::expand(&request, &agents, &self.0.cache).await?;
        check_not_empty(&plan, &explanations)?;

        let (name, excluded) = (plan.name.clone(), std::mem::take(&mut plan.excluded));
        let question = Question::Plan { source: origin.source.clone(), plan };
        let run = NewRun { key: key.clone(), project, plan: name, origin, question, excluded };
        self.0.scheduler.send(Event::Submit(run.into())).await?;
        let run = self.0.store.read().await?.run_with_key(&key).await.map_err(unavailable)?;
        let run = run.ok_or_else(|| Status::internal("the run was not stored"))?;
        Ok(Response::new(v1::SubmitResponse { run: run.to_string() }))
    }

    async fn get_run(&self, request: Request<v1::GetRunRequest>) -> Reply<v1::Run> {
        Ok(Response::new(self.view(&request.get_ref().run).await?.into()))
    }

    type WatchRunStream = Stream<v1::Run>;

    async fn watch_run(&self, request: Request<v1::GetRunRequest>) -> Reply<Self::WatchRunStream> {
        let first = self.view(&request.get_ref().run).await?;
        let later = stream::try_unfold(
            (self.clone(), first.clone(), WATCH_EVERY),
            |(api, seen, mut pause)| async move {
                let next = api.next_view(&seen, &mut pause).await?;
                Ok(next.map(|run| (run.clone(), (api, run, pause))))
            },
        );
        Ok(Response::new(stream::iter([Ok(first)]).chain(later).map_ok(v1::Run::from).boxed()))
    }

    async fn list_runs(
        &self,
        request: Request<v1::ListRunsRequest>,
    ) -> Reply<v1::ListRunsResponse> {
        let v1::ListRunsRequest { project, limit } = request.into_inner();
        let runs =
            self.0.store.read().await?.runs(project.as_deref(), limit.unwrap_or(u32::MAX)).await;
        Ok(Response::new(v1::ListRunsResponse { runs: encode_all(runs.map_err(unavailable)?) }))
    }

    async fn cancel_run(&self, request: Request<v1::GetRunRequest>) -> Reply<v1::RunSummary> {
        let run = self.summary(&request.get_ref().run).await?.id;
        self.0.scheduler.send(Event::Cancel(run)).await?;
        Ok(Response::new(self.summary(&run.to_string()).await?.into()))
    }

    async fn get_cell(&self, request: Request<v1::GetCellRequest>) -> Reply<v1::GetCellResponse> {
        let v1::GetCellRequest { run, cell } = request.into_inner();
        let StoredTrial { trial, jobs } = self.trial(&run, &cell).await?;
        let (mut tx, mut specs) = (self.0.store.read().await?, Vec::new());
        for job in jobs {
            specs.push(tx.spec(job.id).await.map_err(unavailable)?.into());
        }
        Ok(Response::new(v1::GetCellResponse { result: Some(trial.result.into()), jobs: specs }))
    }

    type ReadLogStream = Stream<v1::LogPiece>;

    async fn read_log(&self, request: Request<v1::ReadLogRequest>) -> Reply<Self::ReadLogStream> {
        let v1::ReadLogRequest { run, cell, check } = request.into_inner();
        let only = check.map(Check::from_number).transpose()?;
        let pieces = self.logs(&run, &cell, only).await?;
        Ok(Response::new(stream::iter(pieces).map(Ok).boxed()))
    }
}

impl Api {
    /// Waits for the run to differ from `seen`. There is nothing after its end.
    async fn next_view(&self, seen: &Run, pause: &mut Duration) -> Result<Option<Run>, Status> {
        if seen.summary.state != RunState::Running {
            return Ok(None);
        }
        loop {
            tokio::time::sleep(*pause).await;
            let start = Instant::now();
            let run = self.view(&seen.summary.id.to_string()).await?;
            // A large run is looked at less often, so that watching takes a bounded share of a core.
            *pause = WATCH_EVERY.max(start.elapsed() * 10);
            if run != *seen {
                return Ok(Some(run));
            }
        }
    }
}

/// A run of nothing would pass.
fn check_not_empty(plan: &Plan, explanations: &[Explanation]) -> Result<(), Status> {
    if !plan.cells.is_empty() {
        return Ok(());
    }
    let left_out = explanations.iter().filter_map(|it| it.left_out.as_ref());
    let reasons =
        plan.excluded.iter().map(|it| &it.reason).chain(left_out).unique().take(5).join("; ");
    Err(invalid(match reasons.as_str() {
        "" => "the plan has no cell; `kernelyard plan --why AXIS=VALUE` says why".to_owned(),
        _ => format!("every cell is excluded: {reasons}"),
    }))
}
