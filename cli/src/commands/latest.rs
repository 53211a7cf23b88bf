//! Resolves the run name `latest`. In a project's folder or below it, `latest` is that project's
//! newest run.

use std::path::Path;

use kernelyard_builds::build_systems;
use kernelyard_proto::v1;

use crate::{
    arguments::Cells,
    failure::Failure,
    project::{FILE, Project},
    session::Session,
};

pub(super) const LATEST: &str = "latest";

/// Returns the project that was `named`, or else the project of the nearest `kernelyard.toml` in or
/// above the current folder.
pub(super) fn project(named: Option<String>) -> Result<Option<String>, Failure> {
    if named.is_some() {
        return Ok(named);
    }
    // If the current folder was deleted, no project is found.
    let folder = std::env::current_dir().unwrap_or_default();
    let mut files = folder.ancestors().map(|folder| folder.join(FILE));
    let Some(file) = files.find(|file| describes_a_project(file)) else { return Ok(None) };
    let project = Project::open(Cells::at(file.clone())).map_err(|_| {
        Failure::BadInput(format!(
            "cannot tell which project is meant, because {} has errors; `kernelyard plan` shows \
             them. Fix them, or give a run's number or --project",
            file.display()
        ))
    })?;
    Ok(Some(project.name))
}

/// An empty `kernelyard.toml` has only the default checks, so it counts only if a CMake project is
/// beside it.
fn describes_a_project(file: &Path) -> bool {
    let has_project =
        || build_systems().iter().any(|system| system.has_project(&file.with_file_name(".")));
    file.metadata().is_ok_and(|found| found.is_file() && (found.len() > 0 || has_project()))
}

/// Replaces `latest` with a run's number when inside a project's folder. Elsewhere the coordinator
/// resolves `latest`.
pub(super) async fn run(session: &Session, name: String) -> Result<String, Failure> {
    if name != LATEST {
        return Ok(name);
    }
    let Some(project) = project(None)? else { return Ok(name) };
    let request =
        v1::ListRunsRequest { project: Some(project.clone()), limit: Some(1), after: None };
    let newest = session.connection.list_runs(request).await?.pop();
    newest.map(|run| run.id.to_string()).ok_or_else(|| {
        Failure::BadInput(format!(
            "there is no run yet of `{}`, this folder's project; `kernelyard run` starts one, and \
             `kernelyard runs` lists those of all projects",
            project.escape_debug()
        ))
    })
}
