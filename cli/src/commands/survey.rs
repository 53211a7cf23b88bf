//! The `survey` command, which maps the releases that a project works with.

use kernelyard_proto::{Numbered, v1};

use super::{CommandResult, run_driver};
use crate::{
    arguments::{Cells, Survey},
    project::Project,
    session::Session,
    terminal::progress::spinner,
};

pub(super) async fn survey(url: Option<String>, arguments: Survey) -> CommandResult {
    let Survey { path, axes, plan, filter, through, budgets, new, fresh, asking } = arguments;
    let project = Project::open(Cells { path, plan, filter, cover: None })?;
    let session = Session::open(url).await?;
    let submit = async {
        let _spinner = spinner("taking a snapshot and listing releases");
        let origin = project.upload(&session.connection, session.folders.clone()).await?;
        let request = v1::SurveyRequest {
            key: run_driver::new_key(),
            project: project.name.clone(),
            plan: Some(project.request.clone()),
            origin: Some(origin.into()),
            axes,
            through: through.map(Numbered::number),
            budgets: budgets.iter().map(ToString::to_string).collect(),
            only_new: new,
            fresh,
            priority: asking.priority.map(Numbered::number),
        };
        Ok(session.connection.runs().survey(request).await?.into_inner().run)
    };
    run_driver::ask(&session, asking, submit).await
}
