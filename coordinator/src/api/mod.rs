//! The gRPC services. They check and convert messages, and leave decisions to the scheduler.

mod artifacts;
mod blobs;
mod bundles;
mod causes;
mod comparing;
mod gating;
mod importing;
mod link;
mod logs;
mod minimums;
mod nodes;
mod projects;
mod reuse;
mod run_packages;
mod runs;
mod submitting;
mod surveying;
mod test_times;
mod tokens;
mod trees;
mod views;

use std::sync::Arc;

use futures::stream::BoxStream;
use kernelyard_model::AttemptId;
use kernelyard_proto::{
    MAX_MESSAGE_BYTES, ProjectScope, required,
    v1::{
        self, blobs_server::BlobsServer, bundles_server::BundlesServer, link_server::LinkServer,
        nodes_server::NodesServer, runs_server::RunsServer, tokens_server::TokensServer,
    },
};
use tonic::{Request, Response, Status, service::Routes};

pub(crate) use self::nodes::fleet;
use crate::{Services, access::Caller, notifier::AgentState, scheduler::Event, store::RunnableJob};

type Reply<T> = Result<Response<T>, Status>;
type Stream<T> = BoxStream<'static, Result<T, Status>>;

#[derive(Clone)]
struct Api {
    services: Arc<Services>,
    /// `caller` and `scope` describe the current call, once [`Self::answering`] has set them.
    caller: Caller,
    scope: ProjectScope,
}

pub(crate) fn routes(services: Arc<Services>) -> Routes {
    let api = Api { services, caller: Caller::Anonymous, scope: ProjectScope::default() };
    Routes::new(RunsServer::new(api.clone()))
        .add_service(LinkServer::new(api.clone()).max_decoding_message_size(MAX_MESSAGE_BYTES))
        .add_service(BlobsServer::new(api.clone()).max_decoding_message_size(MAX_MESSAGE_BYTES))
        .add_service(BundlesServer::new(api.clone()).max_decoding_message_size(MAX_MESSAGE_BYTES))
        .add_service(NodesServer::new(api.clone()))
        .add_service(TokensServer::new(api))
}

impl Api {
    fn answering<T>(&self, request: &Request<T>) -> Self {
        Self {
            services: self.services.clone(),
            caller: Caller::of(request),
            scope: ProjectScope::of(request),
        }
    }

    /// Returns the name to record as the author of an action.
    fn caller_name(&self) -> Option<String> {
        let is_fleet = self.services.owner.is_fleet();
        self.caller.token_name().or_else(|| is_fleet.then(|| "the coordinator".to_owned()))
    }

    /// Returns the job of the caller's running attempt. Another agent's attempt gets the same error
    /// as an attempt that has ended.
    async fn held(
        &self,
        caller: &Caller,
        ticket: Option<v1::Ticket>,
    ) -> Result<Arc<RunnableJob>, Status> {
        self.find_attempt(caller, ticket, |state, attempt| {
            state.desired_state.runnable_job(attempt)
        })
        .await
    }

    /// Like [`Self::held`], but also accepts an attempt that the agent has been told to prefetch.
    async fn held_or_prefetched(
        &self,
        caller: &Caller,
        ticket: Option<v1::Ticket>,
    ) -> Result<Arc<RunnableJob>, Status> {
        self.find_attempt(caller, ticket, |state, attempt| {
            let prefetched = || state.prefetches.iter().find(|next| next.job.attempt() == attempt);
            state.desired_state.runnable_job(attempt).or_else(prefetched)
        })
        .await
    }

    async fn find_attempt(
        &self,
        caller: &Caller,
        ticket: Option<v1::Ticket>,
        find: fn(&AgentState, AttemptId) -> Option<&Arc<RunnableJob>>,
    ) -> Result<Arc<RunnableJob>, Status> {
        let v1::Ticket { agent, attempt } = ticket.unwrap_or_default();
        let attempt: AttemptId = required(attempt)?;
        let look = || {
            let state = self.services.shared.notifier.line(&agent);
            let state = state.filter(|state| state.token == caller.token_id())?;
            find(&state, attempt).cloned()
        };
        if let Some(runnable_job) = look() {
            return Ok(runnable_job);
        }
        // Another coordinator may have placed the attempt a moment ago.
        self.services.scheduler.send(Event::CatchUp).await?;
        look().ok_or_else(|| {
            Status::failed_precondition(format!(
                "attempt {attempt} is over, or is not this agent's"
            ))
        })
    }
}

/// Converts a database error for use with `?`, since `Status` has no `From` impl for it.
fn unavailable(error: sqlx::Error) -> Status {
    crate::Error::from(error).into()
}

/// Rejects a name that is empty, longer than 200 bytes or contains control characters.
fn check_name(what: &str, name: &str) -> Result<(), Status> {
    if (1..=200).contains(&name.len()) && !name.contains(char::is_control) {
        return Ok(());
    }
    Err(Status::invalid_argument(format!("{what} must be one line of 1 to 200 bytes")))
}
