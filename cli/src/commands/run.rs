//! `run`, `show` and `cancel`.

use std::time::Duration;

use kernelyard_agent::{Options, program};
use kernelyard_matrix::{Run, RunState, RunSummary};
use kernelyard_proto::{describe, is_transient, v1};
use tokio::time::sleep;

use super::Ending;
use crate::{
    arguments,
    failure::{Exit, Failure},
    project::Project,
    session::Session,
    terminal::{self, progress::Progress, report::Detail},
};

pub(super) async fn run(url: Option<String>, arguments: arguments::Run) -> Ending {
    let arguments::Run { cells, slots, detach, json } = arguments;
    let project = Project::open(cells)?;
    let session = Session::open(url).await?;
    match session.fleet() {
        None if detach => {
            return Err(Failure::bad_input("--detach needs a fleet: give --coordinator URL"));
        }
        Some(_) if slots.is_some() => {
            terminal::warn("--slots does nothing here: a fleet's agents have their own")
        }
        _ => {}
    }

    let work = async {
        let interrupted = program::interruption();
        let submitted = interrupted.run_until_cancelled(submit(&session, &project)).await;
        let id =
            submitted.ok_or_else(|| Failure::trouble("interrupted before the run began"))??;
        if !detach
            && interrupted.run_until_cancelled(follow(&session, &id)).await.transpose()?.is_none()
        {
            give_up(&session, &id).await?;
        }
        Ok(id)
    };
    let id = session.with_agent(Options { slots, name: None }, work).await?;

    if detach && !json {
        terminal::print(format!("{id}\n"))?;
        return Ok(Exit::Fine);
    }
    let run = session.connection.run(&id).await?;
    print(&session, &run, json, Detail::Summary).await?;
    Ok(if detach { Exit::Fine } else { run.summary.verdict.into() })
}

pub(super) async fn show(session: &Session, arguments: arguments::Show) -> Ending {
    let mut run = session.connection.run(&arguments.run).await?;
    if arguments.wait {
        let id = run.summary.id.to_string();
        follow(session, &id).await?;
        run = session.connection.run(&id).await?;
    }
    print(session, &run, arguments.json, Detail::EveryCell).await?;
    Ok(if arguments.wait { run.summary.verdict.into() } else { Exit::Fine })
}

pub(super) async fn cancel(session: &Session, run: String) -> Ending {
    let run = session.connection.runs().cancel_run(v1::GetRunRequest { run }).await?;
    let RunSummary { id, state, .. } = run.into_inner().try_into()?;
    terminal::print(format!("run {id} is {state}\n"))?;
    Ok(Exit::Fine)
}

async fn submit(session: &Session, project: &Project) -> Result<String, Failure> {
    let _spinner = terminal::progress::spinner("taking a snapshot and pinning versions");
    let origin = project.upload(&session.connection, session.folders.clone()).await?;
    let request = v1::SubmitRequest {
        key: uuid::Uuid::new_v4().to_string(),
        project: project.name.clone(),
        plan: Some(project.request.clone()),
        origin: Some(origin.into()),
    };
    Ok(session.connection.runs().submit(request).await?.into_inner().run)
}

/// Cancels after an interruption. If the coordinator is slow to answer, another one ends the wait.
async fn give_up(session: &Session, id: &str) -> Result<(), Failure> {
    let impatience = async {
        sleep(Duration::from_secs(2)).await;
        terminal::note(format!(
            "waiting for the coordinator to cancel run {id}; Ctrl-C again to leave"
        ));
        program::interruption().cancelled().await;
    };
    let mut runs = session.connection.runs();
    let trouble = tokio::select! {
        answer = runs.cancel_run(v1::GetRunRequest { run: id.to_owned() }) => match answer {
            Ok(_) => return Ok(()),
            Err(status) => describe(&status),
        },
        () = impatience => "the coordinator has not answered".to_owned(),
    };
    Err(Failure::Trouble(format!("{trouble}; run {id} may go on until `kernelyard cancel {id}`")))
}

/// Shows progress until the run has ended, and sits out a restart of the coordinator.
async fn follow(session: &Session, id: &str) -> Result<(), Failure> {
    let mut progress = Progress::default();
    loop {
        let watch = async {
            let request = v1::GetRunRequest { run: id.to_owned() };
            let mut updates = session.connection.runs().watch_run(request).await?.into_inner();
            while let Some(update) = updates.message().await? {
                let run = Run::try_from(update)?;
                progress.update(&run);
                if run.summary.state != RunState::Running {
                    return Ok(());
                }
            }
            Err(tonic::Status::unavailable("the coordinator hung up"))
        };
        match watch.await {
            Err(status) if is_transient(&status) => {
                progress.say_once(format!("{}; trying again", describe(&status)))
            }
            ending => return Ok(ending?),
        }
        sleep(Duration::from_secs(1)).await;
    }
}

async fn print(session: &Session, run: &Run, json: bool, detail: Detail) -> Result<(), Failure> {
    if json {
        return Ok(terminal::print_json(run)?);
    }
    let scope = Some(v1::get_table_request::Scope::Run(run.summary.id.to_string()));
    let request = v1::GetTableRequest { scope, ..Default::default() };
    let table = session.connection.reports().get_table(request).await?.into_inner();
    Ok(terminal::print(terminal::report::render(run, &table, detail, session.fleet()))?)
}
