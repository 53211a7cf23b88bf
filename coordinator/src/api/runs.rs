//! The `Runs` gRPC service, which submits, reads, follows and cancels runs.

use std::time::{Duration, Instant};

use futures::{StreamExt, TryStreamExt, stream};
use kernelyard_model::{CellResult, Check, RunId, Trust};
use kernelyard_proto::{
    Numbered, ProjectScope, encode_all,
    v1::{self, runs_server::Runs},
};
use kernelyard_reports::{Acceptance, Run, RunState, RunSummary};
use tonic::{Request, Response, Status};

use super::{Api, Reply, Stream, check_name, logs::LogOptions, unavailable, views};
use crate::{
    scheduler::Event,
    store::{Depth, JobState, StoredTrial},
    submission,
};

const WATCH_EVERY: Duration = Duration::from_millis(100);

#[tonic::async_trait]
impl Runs for Api {
    async fn plan(&self, request: Request<v1::PlanRequest>) -> Reply<v1::PlanResponse> {
        let without_downloads = request.get_ref().without_downloads;
        let pinned =
            submission::pin(request.into_inner(), &self.services, Trust::Trusted, false).await?;
        let (_, plan, explanations) = pinned.expand().await?;
        let downloads = match without_downloads {
            true => Vec::new(),
            false => submission::downloads(&plan, &self.services).await,
        };
        let caveats = submission::caveats(
            &plan,
            &*self.services.registry().await,
            self.services.owner.is_fleet(),
        );
        let cells = plan.cells.into_iter().zip(caveats).map(|(cell, caveat)| v1::PlannedCell {
            caveat,
            checks: cell.steps.iter().map(|step| step.check.number()).collect(),
            setups: encode_all(cell.setups().filter(|_| cell.unsupplied.is_none()).cloned()),
            cell: Some(cell.cell.into()),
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
        let api = self.answering(&request);
        Ok(Response::new(api.start(api.plan_run(request.into_inner()).await?).await?))
    }

    async fn retry(&self, request: Request<v1::RetryRequest>) -> Reply<v1::SubmitResponse> {
        let api = self.answering(&request);
        Ok(Response::new(api.start(api.retry_run(request.into_inner()).await?).await?))
    }

    async fn blame(&self, request: Request<v1::BlameRequest>) -> Reply<v1::SubmitResponse> {
        let api = self.answering(&request);
        Ok(Response::new(api.start(api.blame_run(request.into_inner()).await?).await?))
    }

    async fn bisect(&self, request: Request<v1::BisectRequest>) -> Reply<v1::SubmitResponse> {
        let api = self.answering(&request);
        Ok(Response::new(api.start(api.bisect_run(request.into_inner()).await?).await?))
    }

    async fn compare(&self, request: Request<v1::CompareRequest>) -> Reply<v1::SubmitResponse> {
        let api = self.answering(&request);
        Ok(Response::new(api.start(api.compare_run(request.into_inner()).await?).await?))
    }

    async fn gate(&self, request: Request<v1::GateRequest>) -> Reply<v1::SubmitResponse> {
        let api = self.answering(&request);
        Ok(Response::new(api.start(api.gate_run(request.into_inner()).await?).await?))
    }

    async fn survey(&self, request: Request<v1::SurveyRequest>) -> Reply<v1::SubmitResponse> {
        let api = self.answering(&request);
        Ok(Response::new(api.start(api.survey_run(request.into_inner()).await?).await?))
    }

    async fn get_run(&self, request: Request<v1::GetRunRequest>) -> Reply<v1::Run> {
        let api = self.answering(&request);
        let v1::GetRunRequest { run, kernels, brief } = request.into_inner();
        let depth = match (brief, kernels) {
            (true, _) => Depth::Brief,
            (_, false) => Depth::Metrics,
            (_, true) => Depth::Kernels,
        };
        Ok(Response::new(api.view(&run, depth).await?.into()))
    }

    async fn get_file(&self, request: Request<v1::GetFileRequest>) -> Reply<v1::GetFileResponse> {
        let run = self.answering(&request).summary(&request.get_ref().run).await?.id;
        let text = self.services.store.read().await?.file(run).await.map_err(unavailable)?;
        Ok(Response::new(v1::GetFileResponse { text }))
    }

    type WatchRunStream = Stream<v1::Run>;

    async fn watch_run(
        &self,
        request: Request<v1::WatchRunRequest>,
    ) -> Reply<Self::WatchRunStream> {
        let api = self.answering(&request);
        let first = api.view(&request.get_ref().run, Depth::Outcomes).await?;
        let later = stream::try_unfold(
            (api, first.clone(), WATCH_EVERY),
            |(api, seen, mut pause)| async move {
                let next = api.next_view(&seen, &mut pause).await?;
                api.caller.confirm(&api.services).await?;
                Ok(next.map(|run| (run.clone(), (api, run, pause))))
            },
        );
        Ok(Response::new(stream::iter([Ok(first)]).chain(later).map_ok(v1::Run::from).boxed()))
    }

    async fn list_runs(
        &self,
        request: Request<v1::ListRunsRequest>,
    ) -> Reply<v1::ListRunsResponse> {
        let scope = ProjectScope::of(&request);
        let v1::ListRunsRequest { project, limit, after } = request.into_inner();
        project.iter().try_for_each(|project| scope.check(project))?;
        let project = project.or(scope.0);
        let after = after.map_or(Ok(RunId(0)), |id| id.parse()).map_err(submission::invalid)?;
        let mut tx = self.services.store.read().await?;
        let runs = tx.runs_after(after, project.as_deref(), limit.unwrap_or(u32::MAX)).await;
        Ok(Response::new(v1::ListRunsResponse { runs: encode_all(runs.map_err(unavailable)?) }))
    }

    async fn cancel_run(&self, request: Request<v1::CancelRunRequest>) -> Reply<v1::RunSummary> {
        let api = self.answering(&request);
        let RunSummary { id: run, project, submitted_by, .. } =
            api.summary(&request.get_ref().run).await?;
        if submitted_by != api.caller_name() {
            api.check_may_overrule(&project)?;
        }
        let mut decisions = self.services.scheduler.decisions();
        self.services.scheduler.send(Event::Cancel(run, api.caller_name())).await?;
        loop {
            match self.summary(&run.to_string()).await? {
                RunSummary { state: RunState::Running, .. } => decisions.next().await,
                ended => return Ok(Response::new(ended.into())),
            }
        }
    }

    async fn get_cell(&self, request: Request<v1::GetCellRequest>) -> Reply<v1::GetCellResponse> {
        let api = self.answering(&request);
        let v1::GetCellRequest { run, cell } = request.into_inner();
        let summary = api.summary(&run).await?;
        let StoredTrial { trial, jobs } =
            self.trial(&summary.id.to_string(), &cell, Depth::Metrics).await?;
        let (mut tx, mut specs) = (self.services.store.read().await?, Vec::new());
        for job in &jobs {
            specs.push(tx.spec(job.id).await.map_err(unavailable)?.into());
        }
        let (id, mut gated) = (&trial.result.cell.id, None);
        if trial.result.outcome.is_some() {
            let gating = views::gating(&mut tx, &summary).await.map_err(unavailable)?;
            let mut cells = gating.into_iter().flat_map(|gating| gating.cells);
            gated = cells
                .find(|gated| gated.cell.id == *id || gated.trials.contains(id))
                .map(Into::into);
        }
        let activity = match jobs.iter().find(|job| job.state != JobState::Ended) {
            Some(job) => Some(self.activity(job, &*self.services.registry().await)),
            None => None,
        };
        let result = Some(CellResult { activity, ..trial.result }.into());
        Ok(Response::new(v1::GetCellResponse {
            result,
            jobs: specs,
            run: Some(summary.into()),
            gated,
        }))
    }

    async fn accept(&self, request: Request<v1::AcceptRequest>) -> Reply<v1::AcceptResponse> {
        let api = self.answering(&request);
        let v1::AcceptRequest { run, series, reason, undo } = request.into_inner();
        if !reason.is_empty() {
            check_name("the reason", &reason)?;
        }
        let RunSummary { id: run, project, .. } = api.plans_run(&run).await?;
        api.check_may_overrule(&project)?;
        let accepted_by = api.caller_name();
        tracing::info!(%run, by = accepted_by, undo, "a finding's acceptance has been changed");
        let mut tx = self.services.store.write().await?;
        if !undo {
            let accepted_at = tx.now().await.map_err(unavailable)?;
            tx.accept(&Acceptance { run, series, reason, accepted_at, accepted_by })
                .await
                .map_err(unavailable)?;
        } else if !tx.withdraw_acceptance(run).await.map_err(unavailable)? {
            return Err(Status::not_found(format!("nothing has been accepted at run {run}")));
        }
        tx.commit().await.map_err(unavailable)?;
        Ok(Response::new(v1::AcceptResponse {}))
    }

    async fn list_acceptances(
        &self,
        request: Request<v1::ListAcceptancesRequest>,
    ) -> Reply<v1::ListAcceptancesResponse> {
        ProjectScope::of(&request).check(&request.get_ref().project)?;
        let found = self.services.store.read().await?.acceptances(&request.get_ref().project).await;
        let acceptances = encode_all(found.map_err(unavailable)?);
        Ok(Response::new(v1::ListAcceptancesResponse { acceptances }))
    }

    async fn prune(&self, request: Request<v1::PruneRequest>) -> Reply<v1::PruneResponse> {
        let age = request.into_inner().older_than.and_then(|age| age.try_into().ok());
        let age = age.ok_or_else(|| submission::invalid("the age is missing"))?;
        let now = self.services.store.read().await?.now().await.map_err(unavailable)?;
        let mut pruned = self.services.prune(age, now).await?;
        pruned.bytes += self.services.prune_uploads(age, now).await?;
        Ok(Response::new(pruned))
    }

    type ReadArtifactStream = Stream<v1::ArtifactPiece>;

    async fn read_artifact(
        &self,
        request: Request<v1::ReadArtifactRequest>,
    ) -> Reply<Self::ReadArtifactStream> {
        let api = self.answering(&request);
        api.artifact(request.into_inner()).await.map(Response::new)
    }

    type ReadLogStream = Stream<v1::LogPiece>;

    async fn read_log(&self, request: Request<v1::ReadLogRequest>) -> Reply<Self::ReadLogStream> {
        let api = self.answering(&request);
        let v1::ReadLogRequest { run, cell, check, follow } = request.into_inner();
        let only = check.map(Check::from_number).transpose()?;
        let jobs =
            api.trial(&run, &cell, Depth::Brief).await?.jobs.iter().map(|job| job.id).collect();
        Ok(Response::new(api.logs(jobs, LogOptions { only, follow })))
    }
}

impl Api {
    /// Waits for the run to differ from `seen`, and returns it. Returns None if `seen` has already
    /// ended.
    async fn next_view(&self, seen: &Run, pause: &mut Duration) -> Result<Option<Run>, Status> {
        if seen.summary.state != RunState::Running {
            return Ok(None);
        }
        loop {
            tokio::time::sleep(*pause).await;
            let start = Instant::now();
            let run = self.view(&seen.summary.id.to_string(), Depth::Outcomes).await?;
            // A large run is polled less often, so that watching it takes a bounded share of a
            // core.
            *pause = WATCH_EVERY.max(start.elapsed() * 10);
            if run != *seen {
                return Ok(Some(run));
            }
        }
    }
}
