//! The `Reports` service: compatibility tables and histories, made from what the API gives.

mod frame;
mod history;
mod layout;

use kernelyard_matrix::{QuestionKind, RunSummary, Selector};
use kernelyard_proto::{
    Connection, decode_all,
    v1::{
        self,
        get_table_request::Scope,
        reports_server::{Reports, ReportsServer},
    },
};
use tonic::{Request, Response, Status};

use crate::{frame::Entry, layout::Layout};

/// The service, reading runs through `coordinator`.
pub fn service(coordinator: Connection) -> ReportsServer<Analysis> {
    ReportsServer::new(Analysis { coordinator })
}

pub struct Analysis {
    coordinator: Connection,
}

#[tonic::async_trait]
impl Reports for Analysis {
    async fn get_table(
        &self,
        request: Request<v1::GetTableRequest>,
    ) -> Result<Response<v1::Table>, Status> {
        let v1::GetTableRequest { scope, rows, columns, r#where } = request.into_inner();
        let selector = Selector::all_of(&r#where).map_err(invalid)?;
        let (project, entries) = self.entries(scope).await?;

        // polars blocks, and must not do so on the runtime's own threads.
        let tabulate = move || {
            let named = rows.iter().chain(&columns).map(String::as_str).chain(selector.axes());
            layout::check_axes(named, &entries).map_err(Status::invalid_argument)?;
            let chosen =
                entries.into_iter().filter(|entry| selector.matches(&entry.cell)).collect();
            let failed = |error| Status::internal(format!("cannot make the table: {error}"));
            let newest = frame::newest(chosen).map_err(failed)?;
            if newest.is_empty() {
                return Err(Status::not_found(format!("no cell of {project} matches")));
            }
            let layout = Layout::new(rows, columns, &newest);
            let squares = frame::squares(&newest, &layout).map_err(failed)?;
            Ok(layout.into_table(project, squares))
        };
        blocking(tabulate).await?.map(Response::new)
    }

    async fn get_since_last(
        &self,
        request: Request<v1::GetSinceLastRequest>,
    ) -> Result<Response<v1::SinceLast>, Status> {
        Ok(Response::new(self.since_last(&request.get_ref().run).await?.into()))
    }

    async fn get_changes(
        &self,
        request: Request<v1::GetChangesRequest>,
    ) -> Result<Response<v1::Changes>, Status> {
        Ok(Response::new(self.changes(request.into_inner()).await?.into()))
    }
}

async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> T + Send + 'static,
) -> Result<T, Status> {
    tokio::task::spawn_blocking(work).await.map_err(|panic| Status::internal(panic.to_string()))
}

fn invalid(why: impl std::fmt::Display) -> Status {
    Status::invalid_argument(format!("{why}"))
}

impl Analysis {
    /// The project, and its cells in every run of the scope, the newest run first.
    async fn entries(&self, scope: Option<Scope>) -> Result<(String, Vec<Entry>), Status> {
        let project = match scope {
            Some(Scope::Run(run)) => {
                let run = self.coordinator.run(&run).await?;
                return Ok((run.summary.project.clone(), Entry::all_of(run).collect()));
            }
            Some(Scope::Project(project)) => Some(project),
            None => None,
        };
        let (project, runs) = self.runs_of(project).await?;
        let mut entries = Vec::new();
        for run in runs {
            entries.extend(Entry::all_of(self.coordinator.run(&run.id.to_string()).await?));
        }
        Ok((project, entries))
    }

    /// The project, by default that of the latest run, and the runs of its plans, the newest first.
    async fn runs_of(&self, project: Option<String>) -> Result<(String, Vec<RunSummary>), Status> {
        let project = match project {
            Some(project) => project,
            None => self.coordinator.run("latest").await?.summary.project,
        };
        let request = v1::ListRunsRequest { project: Some(project.clone()), limit: None };
        let runs = self.coordinator.runs().list_runs(request).await?.into_inner().runs;
        let mut runs: Vec<RunSummary> = decode_all(runs)?;
        if runs.is_empty() {
            return Err(Status::not_found(format!(
                "project `{project}` has no run; `kernelyard runs` lists them"
            )));
        }
        // A bisection's cells are not the file's, and a blame may be of an old source.
        runs.retain(|run| run.question == QuestionKind::Plan);
        Ok((project, runs))
    }
}
