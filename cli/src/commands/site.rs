//! The `site` command, which writes a project's dashboards as static pages.

use std::{fs, path::Path};

use kernelyard_dashboards::{Site, SiteError, write_site};
use kernelyard_proto::v1;
use kernelyard_reports::PublishedMap;

use super::{CommandResult, latest};
use crate::{
    arguments::results,
    failure::{Exit, Failure},
    session::Session,
    terminal::{self, count},
};

/// A file by which a later call knows that it may overwrite the folder's files.
const MARKER: &str = ".kernelyard-site";

pub(super) async fn site(session: &Session, arguments: results::Site) -> CommandResult {
    let results::Site { folder, project, url } = arguments;
    let has_files = fs::read_dir(&folder).is_ok_and(|mut entries| entries.next().is_some());
    if has_files && !folder.join(MARKER).exists() {
        return Err(Failure::BadInput(format!(
            "{} is not empty; name a new folder",
            folder.display()
        )));
    }
    let request =
        v1::ListRunsRequest { project: latest::project(project)?, limit: Some(1), after: None };
    let newest = session.connection.list_runs(request).await?.pop();
    let newest = newest.ok_or_else(|| {
        Failure::bad_input(
            "the project has no run yet; `kernelyard run` or `kernelyard merge` stores one",
        )
    })?;
    // Without `.nojekyll`, GitHub Pages would leave out some names.
    let mark =
        || [MARKER, ".nojekyll"].iter().try_for_each(|name| fs::write(folder.join(name), ""));
    let marked = fs::create_dir_all(&folder).and_then(|()| mark());
    marked.map_err(|why| Failure::bad_input(SiteError::Write(folder.clone(), why)))?;
    let files = write_site(&session.connection, &newest, Site(url), &folder).await;
    let files = files.map_err(Failure::infra_error)?
        + usize::from(write_map(session, &newest.project, &folder).await?);
    let files = count(files, "file");
    terminal::print(format!(
        "Wrote {files}; the first page is {}.\n",
        folder.join("index.html").display()
    ))?;
    Ok(Exit::Success)
}

/// Writes the map of the default branch or, failing that, of any source. Returns whether there is one.
async fn write_map(session: &Session, project: &str, folder: &Path) -> Result<bool, Failure> {
    let path = folder.join(PublishedMap::FILE);
    let failed = |why| Failure::infra_error(SiteError::Write(path.clone(), why));
    for git_ref in [Some("HEAD".to_owned()), None] {
        let request = v1::GetMapRequest { project: project.to_owned(), git_ref };
        if let Some(map) = session.connection.reports().get_map(request).await?.into_inner().map {
            return fs::write(&path, map).map(|()| true).map_err(failed);
        }
    }
    if path.exists() {
        fs::remove_file(&path).map_err(failed)?;
    }
    Ok(false)
}
