//! Submits a run, starts a local agent if needed, follows the run and prints its result.

use std::{num::NonZeroU32, time::Duration};

use jiff::Timestamp;
use kernelyard_agent::{Options, program};
use kernelyard_model::Shard;
use kernelyard_proto::{LONGEST_PAUSE, Numbered, describe, is_transient, pauses, v1};
use kernelyard_reports::{Entry, Priority, Run, RunKind, RunState, SinceLast};
use kernelyard_verdicts::Pivot;
use serde::Serialize;
use tokio::time::sleep;

use super::CommandResult;
use crate::{
    arguments::RunOptions,
    failure::{Exit, Failure},
    project::Project,
    session::Session,
    terminal::{
        self, answers, comparison, gate,
        progress::Progress,
        report::{self, Detail},
        suite,
    },
};

#[derive(Default)]
pub(super) struct RunDriver {
    pub slots: Option<NonZeroU32>,
    /// Whether the local agent takes the waiting cells too, and configures them in advance. A job
    /// that the run adds later then waits behind all of those cells.
    pub configures_in_advance: bool,
    pub detach: bool,
    /// Whether to hide progress.
    pub is_quiet: bool,
}

impl RunDriver {
    /// Submits a run and follows it to its end, unless `detach` is set. `submit` returns the run's
    /// number; a local session does not poll it until the local agent has connected.
    pub(super) async fn submit_and_follow(
        &self,
        session: &Session,
        submit: impl Future<Output = Result<String, Failure>>,
    ) -> Result<Run, Failure> {
        if self.detach && session.fleet().is_none() {
            return Err(Failure::bad_input("--detach needs a fleet: give --coordinator URL"));
        }
        let keep = super::serve::keep(None)?;
        let work = async {
            let interrupted = program::interruption();
            let submitted = interrupted.run_until_cancelled(submit).await;
            let id = submitted
                .ok_or_else(|| Failure::infra_error("interrupted before the run began"))??;
            let following = || interrupted.run_until_cancelled(follow(session, &id, self.is_quiet));
            if !self.detach && following().await.transpose()?.is_none() {
                cancel_interrupted_run(session, &id).await?;
            }
            interrupted.run_until_cancelled(session.prune_local_runs(keep)).await;
            Ok(id)
        };
        let Self { slots, configures_in_advance, .. } = *self;
        // The local agent may accept untrusted jobs, because it is only offered the jobs of this
        // run.
        let options =
            Options { slots, configures_in_advance, accept_untrusted: true, ..Options::from_env() };
        let id = session.with_agent(options, work).await?;
        Ok(session.connection.run(&id).await?)
    }
}

/// Submits and follows a run, prints it, and returns the exit status for its verdict.
pub(super) async fn ask(
    session: &Session,
    RunOptions { slots, detach, json, .. }: RunOptions,
    submit: impl Future<Output = Result<String, Failure>>,
) -> CommandResult {
    let run = RunDriver { slots, detach, ..RunDriver::default() }
        .submit_and_follow(session, submit)
        .await?;
    if detach && !json {
        terminal::print(format!("{}\n", run.summary.id))?;
    } else {
        print(session, &run, json, Detail::Summary).await?;
    }
    Ok(if detach { Exit::Success } else { exit(&run) })
}

/// Returns the exit status for a run. A slow GPU is not a project's fault, so it fails only `perf
/// suite`, whose purpose is to find slow GPUs.
pub(super) fn exit(run: &Run) -> Exit {
    let has_slow_gpu = run.conclusions.is_suite && !run.conclusions.laggards.is_empty();
    if has_slow_gpu { Exit::Failed } else { run.summary.verdict.into() }
}

pub(super) fn new_key() -> String {
    uuid::Uuid::new_v4().to_string()
}

#[derive(Default)]
pub(super) struct SubmitOptions {
    pub cure: v1::Curing,
    pub fresh: bool,
    pub is_suite: bool,
    pub priority: Option<Priority>,
    pub shard: Option<Shard>,
}

pub(super) async fn submit(
    session: &Session,
    project: &Project,
    SubmitOptions { cure, fresh, is_suite, priority, shard }: SubmitOptions,
) -> Result<String, Failure> {
    let mut origin = project.upload(&session.connection, session.folders.clone()).await?;
    if origin.commit.is_none() {
        // A retry inherits this date, so it is not mistaken for a newer state of the source.
        origin.committed_at = Some(Timestamp::now());
    }
    let request = v1::SubmitRequest {
        key: new_key(),
        project: project.name.clone(),
        plan: Some(project.request.clone()),
        origin: Some(origin.into()),
        cure: cure.into(),
        is_suite,
        fresh,
        is_clean: false,
        priority: priority.map(Priority::number),
        shard: shard.map(Into::into),
    };
    Ok(session.connection.runs().submit(request).await?.into_inner().run)
}

/// Cancels the run after Ctrl-C. If the coordinator is slow to answer, a second Ctrl-C ends the
/// wait.
async fn cancel_interrupted_run(session: &Session, id: &str) -> Result<(), Failure> {
    let impatience = async {
        sleep(Duration::from_secs(2)).await;
        terminal::note(format!(
            "waiting for the coordinator to cancel run {id}; Ctrl-C again to leave"
        ));
        program::interruption().cancelled().await;
    };
    let mut runs = session.connection.runs();
    let infra_error = tokio::select! {
        answer = runs.cancel_run(v1::CancelRunRequest { run: id.to_owned() }) => match answer {
            Ok(_) => return Ok(()),
            Err(status) => describe(&status),
        },
        () = impatience => "the coordinator has not answered".to_owned(),
    };
    Err(Failure::InfraError(format!(
        "{infra_error}; run {id} may go on until `kernelyard cancel {id}`"
    )))
}

/// Shows progress until the run has ended. Reconnects if the coordinator restarts.
pub(super) async fn follow(session: &Session, id: &str, is_quiet: bool) -> Result<(), Failure> {
    let (mut progress, mut waits) = (Progress::default(), pauses(LONGEST_PAUSE));
    loop {
        let watch = async {
            let request = v1::WatchRunRequest { run: id.to_owned() };
            let mut updates = session.connection.runs().watch_run(request).await?.into_inner();
            while let Some(update) = updates.message().await? {
                waits = pauses(LONGEST_PAUSE);
                let run = Run::try_from(update)?;
                if !is_quiet {
                    progress.update(&run);
                }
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
        sleep(waits.next().unwrap_or(LONGEST_PAUSE)).await;
    }
}

pub(super) async fn print(
    session: &Session,
    run: &Run,
    json: bool,
    detail: Detail,
) -> Result<(), Failure> {
    #[derive(Serialize)]
    struct Whole {
        #[serde(flatten)]
        run: Run,
        since_last: SinceLast,
    }
    let (id, mut reports) = (run.summary.id.to_string(), session.connection.reports());
    let mut since_last = SinceLast::default();
    if run.summary.question == RunKind::Plan {
        match reports.get_since_last(v1::GetSinceLastRequest { run: id.clone() }).await {
            Ok(answer) => since_last = answer.into_inner().try_into()?,
            // Only warn, so that the run's own report is still printed.
            Err(why) => {
                terminal::warn(format!("cannot compare with the previous run: {}", describe(&why)))
            }
        }
    }
    if json {
        let run = session.connection.run_with_kernels(&id).await?;
        return Ok(terminal::print_json(&Whole { run, since_last })?);
    }
    let report = report::Report::new(run, detail, session.fleet());
    let page = match run.summary.question {
        RunKind::Plan if run.conclusions.is_suite => suite::page(&report),
        RunKind::Plan => {
            let entries: Vec<_> = Entry::all_of(run).collect();
            let table = Pivot::default().table(&entries).map_err(Failure::infra_error)?;
            report.render(&table, &since_last)
        }
        RunKind::Compare => comparison::of_run(&report),
        RunKind::Gate => {
            run.conclusions.gate.iter().map(|gating| gate::page(&report, gating)).collect()
        }
        RunKind::Blame => answers::blame(&report),
        RunKind::Bisect => answers::bisection(&report),
        RunKind::Survey => terminal::survey::page(&report),
    };
    Ok(terminal::print(page)?)
}
