//! The `Link` service: the coordinator's side of what `link.proto` describes.

use std::{sync::Arc, time::Duration};

use futures::FutureExt;
use itertools::Itertools;
use kernelyard_model::{
    Artifact, Assignment, AttemptId, CheckResult, Facts, Gpu, JobId, Node, Outcome,
};
use kernelyard_proto::{
    LOG_HEAD_BYTES, LOG_TAIL_BYTES, MAX_ENTRIES, PROTOCOL, SHORT_LOG_BYTES, decode_all, encode_all,
    required,
    v1::{self, link_server::Link},
};
use prost::Message;
use tokio::time::timeout;
use tonic::{Request, Response, Status};

use super::{Api, Reply, Stream, check_name, unavailable};
use crate::{
    access::Caller,
    notifier::AgentState,
    objects::LogId,
    registry::DesiredState,
    scheduler::{Event, Results},
    store::{Agent, RunnableJob},
    submission::invalid,
};

/// How long a `Sync` call is held open at most while there is nothing new for the agent.
const HOLD: Duration = Duration::from_secs(5);
/// The size limit of a log, with room for the line that says how much was truncated.
const MAX_LOG_BYTES: u64 = (LOG_HEAD_BYTES + LOG_TAIL_BYTES) as u64 + 1024;
/// The size limit of a node's description. Every coordinator keeps every node in memory.
const MAX_NODE_BYTES: usize = 1 << 20;

#[tonic::async_trait]
impl Link for Api {
    async fn sync(&self, request: Request<v1::SyncRequest>) -> Reply<v1::SyncResponse> {
        let caller = Caller::of(&request);
        let v1::SyncRequest { protocol, agent: id, node, running, trees, dead, revision } =
            request.into_inner();
        if protocol != PROTOCOL {
            return Err(Status::failed_precondition(format!(
                "the agent speaks protocol {protocol} and the coordinator {PROTOCOL}; upgrade the older"
            )));
        }
        check_name("an agent's id", &id)?;
        let node = checked(node)?;
        let (running, held): (Vec<AttemptId>, Vec<AttemptId>) =
            (decode_all(running)?, decode_all(trees)?);
        let known = self.check_agent(&caller, &id).await?;
        for agent in dead {
            if self.check_agent(&caller, &agent).await.is_ok() {
                self.services.scheduler.send(Event::Died { agent }).await?;
            }
        }
        if known.as_ref().is_none_or(|known| {
            (&known.node.name, &known.node.machine) != (&node.name, &node.machine)
        }) {
            self.check_newcomer(&caller, &id, &node).await?;
        }
        self.services.activities.keep_only(&id, &running);
        let agent = Agent { node, token: caller.token_id() }.into();
        let heard = self
            .services
            .scheduler
            .post(Event::Heard { id: id.clone(), agent, running: running.clone() })
            .await?;

        let prefetches =
            |line: &AgentState| line.prefetches.iter().map(|next| next.job.id).collect_vec();
        let first_prefetches = known.as_deref().map(prefetches).unwrap_or_default();
        let differs = |line: &Arc<AgentState>| {
            let DesiredState { runnable_jobs, trees } = &line.desired_state;
            runnable_jobs.len() != running.len()
                || running.iter().any(|&attempt| line.desired_state.runnable_job(attempt).is_none())
                || held.iter().any(|tree| trees.get(&tree.job) != Some(tree))
                || prefetches(line) != first_prefetches
        };
        let (notifier, hold) =
            (&self.services.shared.notifier, HOLD.min(self.services.timing.lease / 6));
        match known.and_then(|_| notifier.watch(&id)) {
            None => heard.await?,
            Some(mut line) => {
                // A desired state at least as new as the one that the agent has applied can be sent
                // without waiting for the scheduler.
                let news = line.wait_for(|line| line.revision >= revision && differs(line));
                tokio::select! {
                    biased;
                    true = news.map(|result| result.is_ok()) => {}
                    heard = heard => {
                        heard?;
                        // The result does not matter, because the desired state is read again
                        // below.
                        let _ = timeout(hold, line.wait_for(differs)).await;
                    }
                }
            }
        }
        caller.confirm(&self.services).await?;
        Ok(Response::new(self.desired_state(&notifier.line(&id).unwrap_or_default(), &running)))
    }

    async fn leave(&self, request: Request<v1::LeaveRequest>) -> Reply<v1::LeaveResponse> {
        self.check_agent(&Caller::of(&request), &request.get_ref().agent).await?;
        self.services.scheduler.send(Event::Left { agent: request.into_inner().agent }).await?;
        Ok(Response::new(v1::LeaveResponse {}))
    }

    async fn deliver(&self, request: Request<v1::DeliverRequest>) -> Reply<v1::DeliverResponse> {
        let caller = Caller::of(&request);
        let v1::DeliverRequest { ticket, first_step, checks, facts, disk_full, short_logs } =
            request.into_inner();
        let held = self.held(&caller, ticket).await?;
        if short_logs.values().any(|log| log.len() > SHORT_LOG_BYTES) {
            return Err(invalid(format!("a short log is at most {SHORT_LOG_BYTES} bytes")));
        }
        let mut checks: Vec<CheckResult> = decode_all(checks)?;
        let facts: Facts = required(facts)?;
        for (step, check) in (first_step..=u32::MAX).zip(&mut checks) {
            check_numbers(check)?;
            check.diagnosis = None;
            if check.outcome == Some(Outcome::Failed) {
                let log = match short_logs.get(&step) {
                    Some(short) => short.clone().into_bytes(),
                    None => self.services.objects.log(&held.log(step), 0).await?,
                };
                self.diagnose(&held, log, check, &facts).await?;
                self.invalidate_cached_builds(&held).await?;
            }
            self.explain_shortage(&held, step, check).await;
            self.blame_broken_driver(&held, step, check).await;
        }
        let results = Results {
            attempt: held.job.attempt(),
            first_step,
            checks,
            short_logs,
            facts,
            disk_full,
            reused_from: None,
        };
        self.services.scheduler.send(Event::Results(results.into())).await?;
        Ok(Response::new(v1::DeliverResponse {}))
    }

    async fn append_log(
        &self,
        request: Request<v1::AppendLogRequest>,
    ) -> Reply<v1::AppendLogResponse> {
        let caller = Caller::of(&request);
        let v1::AppendLogRequest { ticket, step, offset, data, artifact } = request.into_inner();
        let held = self.held(&caller, ticket).await?;
        let (what, limit) = if artifact.is_some() {
            ("an artifact", Artifact::MOST_BYTES)
        } else {
            ("a log", MAX_LOG_BYTES)
        };
        if offset.saturating_add(data.len() as u64) > limit {
            return Err(invalid(format!("{what} is at most {limit} bytes")));
        } else if artifact >= Some(Artifact::MOST_FILES) {
            return Err(invalid(format!("a check has at most {} artifacts", Artifact::MOST_FILES)));
        }
        held.spec.checks().get(step as usize).ok_or_else(|| invalid("the job has no such step"))?;
        let (objects, log) = (&self.services.objects, held.log(step));
        match artifact {
            Some(index) => objects.append_artifact(&log, index, offset, data).await?,
            None => objects.append_log(&log, offset, data).await?,
        }
        Ok(Response::new(v1::AppendLogResponse {}))
    }

    async fn get_test_times(&self, request: Request<v1::Ticket>) -> Reply<v1::TestTimes> {
        let held = self.held(&Caller::of(&request), Some(request.into_inner())).await?;
        Ok(Response::new(v1::TestTimes { milliseconds: self.test_times(&held.job).await? }))
    }

    async fn settle_packages(
        &self,
        request: Request<v1::SettlePackagesRequest>,
    ) -> Reply<v1::SettlePackagesResponse> {
        let caller = Caller::of(&request);
        let v1::SettlePackagesRequest { ticket, toolchain, packages } = request.into_inner();
        let run = self.held_or_prefetched(&caller, ticket).await?.job.run;
        Ok(Response::new(v1::SettlePackagesResponse {
            packages: self.settle(run, &toolchain, &packages).await?,
        }))
    }

    async fn recall(&self, request: Request<v1::Ticket>) -> Reply<v1::RecallResponse> {
        let held = self.held(&Caller::of(&request), Some(request.into_inner())).await?;
        let build_cache = self.build_cache_for(&held).await?.map(Into::into);
        Ok(Response::new(v1::RecallResponse { build_cache }))
    }

    async fn take_over(
        &self,
        request: Request<v1::TakeOverRequest>,
    ) -> Reply<v1::TakeOverResponse> {
        let caller = Caller::of(&request);
        let v1::TakeOverRequest { ticket, job } = request.into_inner();
        let is_taken =
            self.reuse_cached_build(&*self.held(&caller, ticket).await?, JobId(job)).await?;
        Ok(Response::new(v1::TakeOverResponse { is_taken }))
    }

    async fn remember(&self, request: Request<v1::RememberRequest>) -> Reply<v1::RememberResponse> {
        let caller = Caller::of(&request);
        let v1::RememberRequest { ticket, input_fingerprint } = request.into_inner();
        self.store_cached_build(&*self.held(&caller, ticket).await?, &required(input_fingerprint)?)
            .await?;
        Ok(Response::new(v1::RememberResponse {}))
    }

    async fn get_compiled(&self, request: Request<v1::CompiledEntry>) -> Reply<v1::CompiledEntry> {
        let (caller, v1::CompiledEntry { ticket, key, .. }) =
            (Caller::of(&request), request.into_inner());
        let project = self.compiler_cache_of(&caller, ticket).await?;
        let data = self.services.objects.compiled(&project, &key).await?.unwrap_or_default();
        Ok(Response::new(v1::CompiledEntry { ticket: None, key, data }))
    }

    async fn put_compiled(
        &self,
        request: Request<v1::CompiledEntry>,
    ) -> Reply<v1::PutCompiledResponse> {
        let (caller, v1::CompiledEntry { ticket, key, data }) =
            (Caller::of(&request), request.into_inner());
        let project = self.compiler_cache_of(&caller, ticket).await?;
        self.services.objects.put_compiled(&project, &key, data).await?;
        Ok(Response::new(v1::PutCompiledResponse {}))
    }

    async fn report_health_failure(
        &self,
        request: Request<v1::ReportHealthFailureRequest>,
    ) -> Reply<v1::ReportHealthFailureResponse> {
        let caller = Caller::of(&request);
        let v1::ReportHealthFailureRequest { ticket, gpus, after_use } = request.into_inner();
        let attempt = self.held(&caller, ticket).await?.job.attempt();
        self.services
            .scheduler
            .send(Event::Unhealthy { attempt, gpus: decode_all(gpus)?, after_use })
            .await?;
        Ok(Response::new(v1::ReportHealthFailureResponse {}))
    }

    async fn hand_back(
        &self,
        request: Request<v1::HandBackRequest>,
    ) -> Reply<v1::HandBackResponse> {
        let caller = Caller::of(&request);
        let v1::HandBackRequest { ticket, reason } = request.into_inner();
        let attempt = self.held(&caller, ticket).await?.job.attempt();
        self.services.scheduler.send(Event::HandedBack { attempt, reason }).await?;
        Ok(Response::new(v1::HandBackResponse {}))
    }

    async fn put_tree(&self, request: Request<v1::PutTreeRequest>) -> Reply<v1::PutTreeResponse> {
        self.receive_tree(&Caller::of(&request), request.into_inner()).await?;
        Ok(Response::new(v1::PutTreeResponse {}))
    }

    type GetTreeStream = Stream<v1::TreePiece>;

    async fn get_tree(&self, request: Request<v1::GetTreeRequest>) -> Reply<Self::GetTreeStream> {
        let caller = Caller::of(&request);
        let v1::GetTreeRequest { ticket, offset } = request.into_inner();
        let job = &self.held_or_prefetched(&caller, ticket).await?.job;
        self.send_tree(job, offset).await.map(Response::new)
    }

    async fn reject_tree(&self, request: Request<v1::Ticket>) -> Reply<v1::RejectTreeResponse> {
        let held = self.held(&Caller::of(&request), Some(request.into_inner())).await?;
        self.services.scheduler.send(Event::TreeMissing(held.job.attempt())).await?;
        Ok(Response::new(v1::RejectTreeResponse {}))
    }

    async fn report_activity(
        &self,
        request: Request<v1::ReportActivityRequest>,
    ) -> Reply<v1::ReportActivityResponse> {
        let caller = Caller::of(&request);
        let v1::ReportActivityRequest { ticket, activity } = request.into_inner();
        let job = &self.held(&caller, ticket).await?.job;
        self.services.activities.set(
            job.agent.clone().unwrap_or_default(),
            job.attempt(),
            required(activity)?,
        );
        Ok(Response::new(v1::ReportActivityResponse {}))
    }
}

impl RunnableJob {
    fn log(&self, step: u32) -> LogId {
        LogId {
            agent: self.job.agent.clone().unwrap_or_default(),
            attempt: self.job.attempt(),
            step,
        }
    }
}

impl Api {
    /// Rejects a call for an agent that connected with a different token. Returns the agent's
    /// current state, if this coordinator has it.
    async fn check_agent(
        &self,
        caller: &Caller,
        id: &str,
    ) -> Result<Option<Arc<AgentState>>, Status> {
        let line = self.services.shared.notifier.line(id);
        let token = match &line {
            Some(line) => Some(line.token.clone()),
            None => self
                .services
                .store
                .read()
                .await?
                .agent(id)
                .await
                .map_err(unavailable)?
                .map(|agent| agent.token),
        };
        match token {
            Some(token) if token != caller.token_id() => {
                Err(Status::permission_denied("that agent connected with a different token"))
            }
            _ => Ok(line),
        }
    }

    async fn check_newcomer(&self, caller: &Caller, id: &str, node: &Node) -> Result<(), Status> {
        let (mut tx, token, name) =
            (self.services.store.read().await?, caller.token_id(), &node.name);
        let first =
            tx.launched_agent(token.as_deref().unwrap_or_default()).await.map_err(unavailable)?;
        if first.is_some_and(|first| first != id) {
            return Err(Status::permission_denied(
                "this token was made for one agent, and another agent has already used it",
            ));
        }
        // Two machines with one name would share their drains and quarantines. The error is
        // retryable: after a crash and a reboot, the other agent is this node's own previous one.
        let others =
            tx.nodes_with_name(self.services.owner.name(), name, id).await.map_err(unavailable)?;
        if others.iter().any(|other| other.machine != node.machine) {
            return Err(Status::unavailable(format!(
                "another machine is called {name}, so this one needs a --name"
            )));
        }
        tracing::info!(node = name, token, "an agent has connected");
        Ok(())
    }

    fn desired_state(
        &self,
        AgentState { desired_state, prefetches, revision, .. }: &AgentState,
        running: &[AttemptId],
    ) -> v1::SyncResponse {
        let (kept, new): (Vec<_>, Vec<_>) = desired_state
            .runnable_jobs
            .values()
            .partition(|runnable| running.contains(&runnable.job.attempt()));
        let assignment = |runnable_job: &Arc<RunnableJob>| {
            let mut secrets = self.services.secrets.clone();
            secrets.retain(|name, _| runnable_job.spec.all_secrets().contains(name));
            Assignment { secrets, ..runnable_job.assignment() }
        };
        v1::SyncResponse {
            assignments: encode_all(new.into_iter().map(assignment)),
            running: encode_all(kept.iter().map(|runnable_job| runnable_job.job.attempt())),
            trees: encode_all(desired_state.trees.values().copied()),
            prefetches: encode_all(prefetches.iter().map(|next| next.assignment())),
            revision: *revision,
            private_paths: self.services.private_paths.clone(),
            lease_milliseconds: self.services.timing.lease.as_millis() as u64,
        }
    }
}

fn checked(node: Option<v1::Node>) -> Result<Node, Status> {
    if node.as_ref().is_some_and(|node| node.encoded_len() > MAX_NODE_BYTES) {
        return Err(invalid(format!(
            "a node's description must be at most {} MiB",
            MAX_NODE_BYTES >> 20
        )));
    }
    let node: Node = required(node)?;
    check_name("a node's name", &node.name)?;
    check_name("a node's machine", &node.machine)?;
    node.gpus.iter().try_for_each(|gpu| check_name("a GPU's id", &gpu.id))?;
    let is_clear = node.gpus.iter().map(Gpu::key).all_unique();
    is_clear.then_some(node).ok_or_else(|| invalid("the node lists a GPU twice"))
}

/// Rejects oversized results and non-finite numbers. The database cannot store NaN, and an error
/// there would fail the scheduler's whole batch.
fn check_numbers(check: &CheckResult) -> Result<(), Status> {
    if check.tests.len() + check.measurements.len() + check.kernels.len() > MAX_ENTRIES {
        return Err(invalid(format!(
            "a check can report at most {MAX_ENTRIES} tests, metrics and kernels"
        )));
    }
    let tests = check.tests.iter().map(|test| test.seconds);
    let metrics = check.measurements.iter().map(|measurement| measurement.value);
    let occupancies = check.kernels.iter().filter_map(|kernel| kernel.occupancy);
    let finite = tests.chain(metrics).chain(occupancies).chain([check.seconds]).all(f64::is_finite);
    finite
        .then_some(())
        .ok_or_else(|| Status::invalid_argument("a result holds a number that is not finite"))
}
