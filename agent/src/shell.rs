//! Opens a shell on this machine in exactly the environment of a cell.

use std::{
    fmt::Display,
    fs,
    io::{self, BufRead, BufReader, IsTerminal, PipeReader, Write},
    os::unix::process::ExitStatusExt,
    process::{ExitStatus, Stdio},
    sync::Arc,
};

use itertools::Itertools;
use kernelyard_model::{Activity, Adjustments, JobSpec, Step, printable};
use kernelyard_proto::Connection;
use kernelyard_toolchains::Progress;

use crate::{
    Agent, Error, Folders, Options, audit,
    check::RunningCheck,
    gpus::Lease,
    invocation::Invocation,
    log::{Log, OPENING_BYTES},
    mask::Mask,
    preparation::Preparation,
    process_tree,
    workbench::{Side, Workbench},
    workspace::Tree,
};

const SHELL: [&str; 3] =
    ["/bin/sh", "-c", "command -v bash >/dev/null && exec bash --norc; exec sh"];

/// A fresh copy of a cell's tree and environment. The tree and its processes are removed when this
/// value is dropped.
pub struct Shell {
    /// The build job and then the later jobs, each with the workbench of its set-up.
    jobs: Vec<(JobSpec, Arc<Workbench>)>,
    _tree: Arc<Tree>,
    agent: Arc<Agent>,
}

impl Shell {
    /// Copies the source and installs the cell's toolchains. `adjustments` come from the build that
    /// gave the cell its result.
    pub async fn prepare(
        coordinator: Connection,
        folders: &Folders,
        jobs: Vec<JobSpec>,
        adjustments: Adjustments,
        progress: &Progress,
    ) -> Result<Self, Error> {
        let agent = Agent::new(coordinator, folders, Options::from_env()).await?;
        let build = jobs.first().ok_or_else(|| Error::Shell("the cell has no job".to_owned()))?;
        let tree = agent.workspace.tree(build);
        progress(Activity::new("copying the source"));
        let laid_out = tree.take_turn(&agent, None, build).await;
        drop(laid_out.map_err(|why| shell_error(format!("cannot get the source: {why}")))?);
        let mut prepared = Vec::<(JobSpec, Arc<Workbench>)>::new();
        for job in jobs.iter().filter(|job| !job.steps.iter().any(Step::is_later_shard)) {
            let workbench =
                Workbench::prepare(&agent, &job.setup, tree.places(), None, progress).await;
            let mut workbench = workbench.map_err(shell_error)?;
            workbench.link_driver_stubs(&job.setup).await.map_err(shell_error)?;
            workbench.find_roots(job).await.map_err(shell_error)?;
            match prepared.first() {
                Some((build, own)) => {
                    workbench.stand_in_for(tree.places(), &own.site(&build.setup), &job.setup)
                }
                None => workbench.adjust(adjustments.clone()),
            }
            prepared.push((job.clone(), workbench.into()));
        }
        Ok(Self { jobs: prepared, _tree: tree, agent })
    }

    /// Returns the packages of the environments, each as `name=version=build`.
    pub fn packages(&self) -> Vec<String> {
        self.jobs.iter().flat_map(|(_, workbench)| workbench.environment.packages()).collect()
    }

    /// Returns the command line of each of the cell's checks, in order.
    pub fn commands(&self) -> Vec<String> {
        let invocation = |(side, position): (Side, _)| {
            Invocation::new(side.spec, position, &side.workbench, &[])
        };
        self.steps().map(|step| invocation(step).line(&Mask::default())).collect()
    }

    /// Repeats one of the cell's checks, including its audit, with the output on stderr. Returns
    /// the audit's findings, or `None` if the command itself failed.
    pub async fn replay(&self, check: usize) -> Result<Option<Vec<String>>, Error> {
        let (side, position) = self.step(check)?;
        let (Side { spec: job, workbench }, (invocation, _lease)) =
            (&side, self.invocation(&side, position).await?);
        workbench.begin(&job.steps[position]);
        let (output, writer) = io::pipe().map_err(shell_error)?;
        let echo = tokio::task::spawn_blocking(|| echo(output));
        let errors = writer.try_clone().map_err(shell_error)?;
        let status = run(&invocation, [Stdio::null(), writer.into(), errors.into()], false).await;
        // Kill any daemon first, because it would hold the pipe open.
        process_tree::kill_all_under(&workbench.mark);
        let log = echo.await.map_err(shell_error)?;
        invocation.tree.remove_unsafe_entries().map_err(shell_error)?;
        if !status.success() {
            return Ok(None);
        }
        let step = &job.steps[position];
        let Some(mode) = step.audit else { return Ok(Some(Vec::new())) };
        let audited = audit::run(step, mode, &job.setup, workbench, log).await?;
        Ok(Some(audited.mismatches.iter().map(ToString::to_string).collect()))
    }

    /// Runs `command`, or else a shell, with the variables of one of the cell's checks.
    /// Returns its exit status as a shell would.
    pub async fn open(&self, check: usize, command: Vec<String>) -> Result<u8, Error> {
        let (side, position) = self.step(check)?;
        let (mut invocation, _lease) = self.invocation(&side, position).await?;
        let on_terminal = io::stdin().is_terminal() && io::stdout().is_terminal();
        if on_terminal {
            let term = std::env::var("TERM").unwrap_or_else(|_| "dumb".to_owned());
            invocation.env.extend([("TERM".into(), term), ("PS1".into(), r"(cell) \W \$ ".into())]);
            let history = self.commands()[..=check].iter().map(|line| format!("{line}\n")).join("");
            // Only create a new file: a check may have left a symlink with this name that leads out
            // of its sandbox.
            let file = fs::File::create_new(side.workbench.tree.home().join(".bash_history"));
            file.map_or(Ok(()), |mut file| file.write_all(history.as_bytes()))
                .map_err(shell_error)?;
        }
        invocation.arguments =
            if command.is_empty() { SHELL.map(Into::into).into() } else { command };
        let status = run(&invocation, std::array::from_fn(|_| Stdio::inherit()), on_terminal).await;
        Ok(status.code().unwrap_or_else(|| 128 + status.signal().unwrap_or(0)) as u8)
    }

    fn steps(&self) -> impl Iterator<Item = (Side<'_>, usize)> {
        self.jobs.iter().flat_map(|(spec, workbench)| {
            (0..spec.steps.len())
                .map(move |position| (Side { spec, workbench: workbench.clone() }, position))
        })
    }

    fn step(&self, check: usize) -> Result<(Side<'_>, usize), Error> {
        self.steps().nth(check).ok_or_else(|| Error::Shell("the cell has no such check".to_owned()))
    }

    /// Prepares the tree for a step, and takes the GPUs that the step needs.
    async fn invocation(
        &self,
        side: &Side<'_>,
        position: usize,
    ) -> Result<(Invocation, Lease), Error> {
        let job = side.spec;
        let (own, wanted) = (self.agent.gpus.now(), job.steps[position].gpus);
        let fitting =
            job.gpus.as_ref().map(|need| need.among(&own.gpus, wanted)).unwrap_or_default();
        let count = fitting.len().min(wanted as usize);
        let lease = Lease::take(&fitting, count, || {}).await.map_err(shell_error)?;
        let (step, mask, progress) =
            (&job.steps[position], Mask::default(), Arc::new(drop) as Progress);
        let invocation = Invocation::new(job, position, &side.workbench, &lease.gpus);
        let mut check = RunningCheck {
            position,
            step,
            invocation,
            log: Log::unsent(&mask),
            result: step.pending(),
        };
        let preparation =
            Preparation { agent: &self.agent, ticket: None, progress: &progress, side };
        if let Err(result) = preparation.run(position, &lease.gpus, &mut check).await {
            eprintln!(
                "{}{}",
                printable(&check.log.opening()),
                printable(&result.reason.unwrap_or_default())
            );
        }
        Ok((check.invocation, lease))
    }
}

async fn run(
    invocation: &Invocation,
    [stdin, stdout, stderr]: [Stdio; 3],
    on_terminal: bool,
) -> ExitStatus {
    let status = async {
        let (mut child, _sandbox) = invocation.enter(on_terminal).spawn(|command| {
            command.stdin(stdin).stdout(stdout).stderr(stderr).kill_on_drop(true);
        })?;
        child.wait().await
    };
    let status = status.await;
    status.unwrap_or_else(|error| {
        eprintln!("cannot start `{}`: {error}", invocation.arguments[0]);
        ExitStatus::from_raw(127 << 8)
    })
}

/// Copies a command's output to stderr, and returns the start of that output.
fn echo(output: PipeReader) -> String {
    let mut opening = String::new();
    for line in BufReader::new(output).split(b'\n').map_while(Result::ok) {
        let line = String::from_utf8_lossy(&line) + "\n";
        eprint!("{}", printable(&line));
        opening.extend((opening.len() < OPENING_BYTES).then_some(line));
    }
    opening
}

impl Drop for Shell {
    fn drop(&mut self) {
        self.jobs.iter().for_each(|(_, workbench)| process_tree::kill_all_under(&workbench.mark));
    }
}

fn shell_error(why: impl Display) -> Error {
    Error::Shell(format!("{why}"))
}
