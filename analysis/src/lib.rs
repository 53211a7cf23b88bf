//! The `Reports` service: tables, queries and histories, made from what the API gives.

mod archive;
mod breakage;
mod compatibility;
mod history;
mod order;
mod query;
mod scope;

use std::{collections::HashMap, path::Path, sync::Arc};

use futures::stream::BoxStream;
use kernelyard_matrix::RunId;
use kernelyard_proto::{
    Connection,
    v1::{
        self,
        reports_server::{Reports, ReportsServer},
    },
};
use polars::error::PolarsError;
use tokio::sync::{Mutex, Semaphore};
use tonic::{Request, Response, Status};

use crate::archive::Archive;
pub use crate::query::{WORKER_COMMAND, work};

const AT_ONCE: usize = 2;

#[derive(Clone)]
pub struct Analysis {
    coordinator: Connection,
    archive: Arc<Archive>,
    queries: Arc<Semaphore>,
    /// A history reads hundreds of runs, and anybody may be asking.
    histories: Arc<Semaphore>,
    /// Of each project, the run's file that was last asked for. Getting one reads its whole plan.
    files: Arc<Mutex<HashMap<String, (RunId, String)>>>,
}

impl Analysis {
    /// It reads runs through `coordinator`, and keeps its copy of them in `folder`.
    pub fn new(coordinator: Connection, folder: &Path) -> Self {
        let archive = Archive::new(coordinator.clone(), folder).into();
        let [queries, histories] = [AT_ONCE; 2].map(|turns| Semaphore::new(turns).into());
        Self { coordinator, archive, queries, histories, files: Arc::default() }
    }

    pub fn service(&self) -> ReportsServer<Self> {
        ReportsServer::new(self.clone())
    }

    /// Copies runs as they end, so that no request has many to wait for. It never ends.
    pub async fn keep_up(self) {
        loop {
            if let Err(status) = self.archive.view().await {
                tracing::warn!("the Parquet copy is behind: {}", status.message());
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
        _: Request<v1::ListProjectsRequest>,
    ) -> Reply<v1::ListProjectsResponse> {
        let view = self.archive.view().await?;
        let projects = blocking(move || view.projects()).await??;
        Ok(Response::new(v1::ListProjectsResponse { projects }))
    }

    async fn get_overview(&self, request: Request<v1::GetOverviewRequest>) -> Reply<v1::Overview> {
        Ok(Response::new(self.overview(request.into_inner()).await?.into()))
    }

    async fn get_table(&self, request: Request<v1::GetTableRequest>) -> Reply<v1::Table> {
        Ok(Response::new(self.table(request.into_inner()).await?.into()))
    }

    async fn get_since_last(
        &self,
        request: Request<v1::GetSinceLastRequest>,
    ) -> Reply<v1::SinceLast> {
        Ok(Response::new(self.since_last(&request.get_ref().run).await?.into()))
    }

    async fn get_changes(&self, request: Request<v1::GetChangesRequest>) -> Reply<v1::Changes> {
        let _turn = self.histories.acquire().await;
        Ok(Response::new(self.changes(request.into_inner()).await?.into()))
    }

    async fn query(&self, request: Request<v1::QueryRequest>) -> Reply<v1::QueryResponse> {
        let _turn = self.queries.acquire().await;
        Ok(Response::new(query::ask(&self.archive.view().await?, request.into_inner()).await?))
    }

    type ExportStream = BoxStream<'static, Result<v1::ExportPiece, Status>>;

    async fn export(&self, _: Request<v1::ExportRequest>) -> Reply<Self::ExportStream> {
        Ok(Response::new(self.archive.view().await?.into_pieces()))
    }
}

/// What is wrong with the copy.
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
        Self::internal(format!(
            "cannot use the Parquet copy of the results: {error}; if KERNELYARD_HOME/analysis is \
             removed, it is made anew"
        ))
    }
}

/// polars blocks, and must not do so on the runtime's own threads.
async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> T + Send + 'static,
) -> Result<T, Status> {
    tokio::task::spawn_blocking(work).await.map_err(|panic| Status::internal(panic.to_string()))
}

fn invalid(why: impl std::fmt::Display) -> Status {
    Status::invalid_argument(format!("{why}"))
}
