//! The `Reports` service: compatibility tables, SQL queries and benchmark histories, computed from
//! the coordinator's API.

mod archive;
mod breakage;
mod compatibility;
mod history;
mod maps;
mod order;
mod query;
mod scope;

use std::{collections::HashMap, path::Path, sync::Arc};

use futures::stream::BoxStream;
use kernelyard_model::RunId;
use kernelyard_proto::{
    Connection, ProjectScope,
    v1::{
        self,
        reports_server::{Reports, ReportsServer},
    },
};
use polars::error::PolarsError;
use tokio::sync::{Mutex, Semaphore};
use tonic::{Code, Request, Response, Status};

use crate::archive::{Archive, Check, View};
pub use crate::query::{WORKER_COMMAND, work};

const MAX_CONCURRENT_REQUESTS: usize = 2;

#[derive(Clone)]
pub struct Analysis {
    coordinator: Connection,
    archive: Arc<Archive>,
    check: Check,
    queries: Arc<Semaphore>,
    /// Limits concurrent history requests, because each reads hundreds of runs and anybody may send
    /// one.
    histories: Arc<Semaphore>,
    /// The most recently requested `kernelyard.toml` of each project, with its run. It is cached
    /// because fetching it reads the run's whole plan.
    files: Arc<Mutex<HashMap<String, (RunId, String)>>>,
}

impl Analysis {
    /// Creates a service that reads runs through `coordinator` and keeps their Parquet copy in
    /// `folder`.
    pub fn new(coordinator: Connection, folder: &Path) -> Self {
        let archive = Archive::new(coordinator.clone(), folder).into();
        let [queries, histories] =
            [MAX_CONCURRENT_REQUESTS; 2].map(|turns| Semaphore::new(turns).into());
        Self {
            coordinator,
            archive,
            check: Check::Quick,
            queries,
            histories,
            files: Arc::default(),
        }
    }

    pub fn service(&self) -> ReportsServer<Self> {
        ReportsServer::new(self.clone())
    }

    async fn view(&self) -> Result<View, Status> {
        self.archive.view(self.check).await
    }

    /// Runs `work` limited to the caller's project. If the Parquet copy cannot be read, verifies
    /// the copy and tries again.
    async fn answer<M: Clone, T, F>(
        &self,
        request: Request<M>,
        work: impl Fn(Self, M) -> F,
    ) -> Reply<T>
    where
        F: Future<Output = Result<T, Status>>,
    {
        let own = Self {
            coordinator: self.coordinator.within(ProjectScope::of(&request)),
            ..self.clone()
        };
        let answer = match work(own.clone(), request.get_ref().clone()).await {
            Err(status) if status.code() == Code::Internal => {
                work(Self { check: Check::Thorough, ..own }, request.into_inner()).await
            }
            answer => answer,
        };
        answer.map(Response::new)
    }

    /// Copies runs as they end, so that no request has to wait for a large backlog. Never returns.
    pub async fn keep_up(self) {
        for minute in 0_u64.. {
            let check = if minute % 60 == 0 { Check::Thorough } else { Check::Quick };
            if let Err(status) = self.archive.view(check).await {
                tracing::warn!(
                    "cannot update the Parquet copy of the results: {}",
                    status.message()
                );
            }
            tokio::time::sleep(std::time::Duration::from_secs(60)).await;
        }
    }
}

type Reply<T> = Result<Response<T>, Status>;

#[tonic::async_trait]
impl Reports for Analysis {
    async fn list_projects(
        &self,
        request: Request<v1::ListProjectsRequest>,
    ) -> Reply<v1::ListProjectsResponse> {
        let scope = &ProjectScope::of(&request);
        self.answer(request, |own, _| async move {
            let view = own.view().await?;
            let mut projects = blocking(move || view.projects()).await??;
            projects.retain(|project| scope.allows(project));
            Ok(v1::ListProjectsResponse { projects })
        })
        .await
    }

    async fn get_overview(&self, request: Request<v1::GetOverviewRequest>) -> Reply<v1::Overview> {
        self.answer(request, |own, asked| async move { Ok(own.overview(asked).await?.into()) })
            .await
    }

    async fn get_table(&self, request: Request<v1::GetTableRequest>) -> Reply<v1::Table> {
        self.answer(request, |own, asked| async move { Ok(own.table(asked).await?.into()) }).await
    }

    async fn get_map(&self, request: Request<v1::GetMapRequest>) -> Reply<v1::GetMapResponse> {
        self.answer(request, |own, asked| async move {
            let project = own.project(Some(asked.project)).await?;
            let map = own.newest_map(&project, asked.git_ref).await?;
            Ok(v1::GetMapResponse {
                map: map.and_then(|(map, _)| serde_json::to_string(&map).ok()),
            })
        })
        .await
    }

    async fn get_since_last(
        &self,
        request: Request<v1::GetSinceLastRequest>,
    ) -> Reply<v1::SinceLast> {
        self.answer(
            request,
            |own, asked| async move { Ok(own.since_last(&asked.run).await?.into()) },
        )
        .await
    }

    async fn get_changes(&self, request: Request<v1::GetChangesRequest>) -> Reply<v1::Changes> {
        let _turn = self.histories.acquire().await;
        self.answer(request, |own, asked| async move { Ok(own.changes(asked).await?.into()) }).await
    }

    async fn query(&self, request: Request<v1::QueryRequest>) -> Reply<v1::QueryResponse> {
        ProjectScope::of(&request).check_unlimited()?;
        let (_turn, asked) = (self.queries.acquire().await, request.into_inner());
        let view = self.view().await?;
        let refusal = match query::ask(&view, asked.clone()).await {
            Ok(answer) => return Ok(Response::new(answer)),
            Err(refusal) => refusal,
        };
        // A damaged file gives the same error as a bad query, so verify the copy before blaming the
        // query.
        let checked = self.archive.view(Check::Thorough).await?;
        if checked.files == view.files {
            Err(refusal)
        } else {
            query::ask(&checked, asked).await.map(Response::new)
        }
    }

    type ExportStream = BoxStream<'static, Result<v1::ExportPiece, Status>>;

    async fn export(&self, request: Request<v1::ExportRequest>) -> Reply<Self::ExportStream> {
        ProjectScope::of(&request).check_unlimited()?;
        Ok(Response::new(self.archive.view(Check::Thorough).await?.into_pieces()))
    }
}

/// A failure to read or write the Parquet copy.
#[derive(Debug, thiserror::Error)]
enum Error {
    #[error(transparent)]
    Io(#[from] std::io::Error),
    #[error(transparent)]
    Polars(#[from] PolarsError),
    #[error("it holds `{0}`, which this version cannot read")]
    Unreadable(String),
}

impl From<Error> for Status {
    fn from(error: Error) -> Self {
        Self::internal(format!("cannot use the Parquet copy in KERNELYARD_HOME/analysis: {error}"))
    }
}

/// Runs `work` on a blocking thread, because polars must not block the async runtime's threads.
async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> T + Send + 'static,
) -> Result<T, Status> {
    tokio::task::spawn_blocking(work).await.map_err(|panic| Status::internal(panic.to_string()))
}

fn invalid(why: impl std::fmt::Display) -> Status {
    Status::invalid_argument(format!("{why}"))
}
