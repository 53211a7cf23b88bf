//! The command-line arguments. Their doc comments are the `--help` text.

mod bundles;
mod fleet;
pub(crate) mod perf;
pub(crate) mod results;
mod survey;

use std::{num::NonZeroU32, path::PathBuf, str::FromStr, time::Duration};

use bytesize::ByteSize;
use clap::{
    Args, Parser, Subcommand, ValueEnum,
    builder::{PossibleValuesParser, TypedValueParser},
};
use kernelyard_matrix::Cover;
use kernelyard_model::{BadValue, Check, Shard};
use kernelyard_reports::Priority;

pub(crate) use self::bundles::{Import, Merge, Outputs};
pub(crate) use self::fleet::{
    Agent, Backup, Fleet, FleetCommand, Schedules, SchedulesCommand, Serve, State, Token,
    TokenCommand,
};
pub(crate) use self::survey::Survey;

/// Builds, tests and benchmarks GPU software across CMake versions and toolkits
#[derive(Parser)]
#[command(version, after_help = AFTER_HELP)]
pub(crate) struct Arguments {
    /// Use the coordinator at this URL, instead of working locally
    #[arg(long, global = true, env = "KERNELYARD_COORDINATOR", value_name = "URL")]
    pub coordinator: Option<String>,
    #[command(subcommand)]
    pub command: Command,
}

const AFTER_HELP: &str = "\
Runs are kept in KERNELYARD_HOME, and toolchains in KERNELYARD_CACHE.
A fleet needs a token in KERNELYARD_TOKEN; KERNELYARD_CA names a certificate to trust.
In a project's folder, `latest` is that project's newest run.
Exit status: 0 success, 1 something failed, 2 bad usage or input, 3 no verdict.";

#[derive(Subcommand)]
pub(crate) enum Command {
    /// Generate a kernelyard.toml from a project's CMakeLists.txt, or write an example project
    Init(Init),
    /// Run a matrix and print its compatibility table
    Run(Run),
    /// Compare the working tree with its base: only new failures and confirmed slowdowns block
    Gate(Gate),
    /// Store the bundles of a run's shards as one run, and exit by its verdict
    Merge(Merge),
    /// Record a job that ran elsewhere, from its axes, its log and its test report
    Import(Import),
    /// List a matrix's cells and downloads, and why other cells are left out
    Plan(Plan),
    /// Write the exact releases and packages of the toolchains to kernelyard.lock
    Lock(Lock),
    /// Show a run, cell by cell
    Show(Show),
    /// List runs, newest first
    Runs(Runs),
    /// Print a cell's logs
    Logs(Logs),
    /// Download the files that a cell has kept
    Artifacts(Artifacts),
    /// Run one cell of a run again, as a new run
    Retry(Retry),
    /// Reproduce a cell on this machine, and open a shell in its environment
    Shell(Shell),
    /// Diagnose a failed build from its log, wherever it was built
    Explain(Explain),
    /// Examine this machine: list its GPUs and toolkits, test which of them CMake finds, and
    /// suggest cures for the rest
    Doctor(Doctor),
    /// Check in a few minutes that this machine works as a GPU node, and save the output of its
    /// tools
    Selftest(Selftest),
    /// Find the axis values that cause a run's failures
    Blame(Blame),
    /// Find the version or the commit at which a failure appears or disappears
    Bisect(Bisect),
    /// Map every release of CMake, toolkit and compiler that a project works with, from few builds
    Survey(Survey),
    /// Compare performance, find when it changed, and list kernels
    #[command(subcommand)]
    Perf(perf::Perf),
    /// Cancel a run
    Cancel {
        /// A run's number, or `latest`
        run: String,
    },
    /// Print a compatibility table of each cell's newest result, with a summary
    Table(results::Table),
    /// Write the dashboards of a project as static pages, for GitHub Pages or GitLab Pages
    Site(results::Site),
    /// Query the stored results with SQL
    Query(results::Query),
    /// Write all results into a folder, as Parquet
    Export {
        /// The output folder. It is created if missing, and must be empty
        folder: PathBuf,
    },
    /// Remove the logs and sources of old runs, and keep their results
    Prune {
        /// Prune the runs that ended more than this long ago, such as 90d
        #[arg(long, value_name = "TIME", value_parser = humantime::parse_duration)]
        older_than: Duration,
    },
    #[command(name = kernelyard_analysis::WORKER_COMMAND, hide = true)]
    QueryWorker,
    /// List, prune or fill this machine's toolchain cache
    Cache(Cache),
    /// Run the coordinator of a fleet
    Serve(Serve),
    /// Run an agent, which makes this machine a node of a fleet
    Agent(Agent),
    /// Show a fleet's nodes, GPUs and queue; drain or resume a node
    Fleet(Fleet),
    /// List a fleet's scheduled plans and when they run next, or run one now
    Schedules(Schedules),
    /// Create, list or revoke a fleet's tokens
    Token(Token),
    /// Back up a fleet's database, sources and logs to one file, even while the fleet runs
    Backup(Backup),
    /// Restore a backup into a new database and object store
    Restore(Backup),
    /// Print a shell completion script
    Completions { shell: clap_complete::Shell },
    /// Print the JSON Schema of kernelyard.toml, for completion and validation in an editor
    Schema,
    /// Write a man page for each command into a folder
    #[command(hide = true)]
    ManPages { folder: PathBuf },
}

#[derive(Args)]
pub(crate) struct Init {
    /// The folder that has the CMakeLists.txt, or the folder to write the example into [default: .]
    pub path: Option<PathBuf>,
    /// Write an example project instead: saxpy, or discovery, whose cells fail on purpose
    #[arg(long, value_name = "NAME", num_args = 0..=1, default_missing_value = "saxpy")]
    pub example: Option<String>,
}

#[derive(Args)]
pub(crate) struct Selftest {
    /// The folder for each command's output. It is created if missing, and must be empty
    #[arg(default_value = "kernelyard-selftest")]
    pub folder: PathBuf,
    /// Print the results as JSON
    #[arg(long)]
    pub json: bool,
}

#[derive(Args)]
pub(crate) struct Lock {
    /// A kernelyard.toml, or its folder
    #[arg(default_value = ".")]
    pub path: PathBuf,
}

#[derive(Args)]
pub(crate) struct Cells {
    /// A kernelyard.toml, or its folder
    #[arg(default_value = ".")]
    pub path: PathBuf,
    /// The plan to use [default: the first in kernelyard.toml]
    #[arg(long, value_name = "NAME")]
    pub plan: Option<String>,
    /// Use as few cells as possible to cover every legal combination of N values; 2 is pairwise
    /// [default: the plan's `cover`]
    #[arg(long, value_name = "N|all")]
    pub cover: Option<Cover>,
    #[command(flatten)]
    pub filter: Filter,
}

impl Cells {
    /// Selects the default plan of the `kernelyard.toml` at `path`, with no filter.
    pub(crate) fn at(path: PathBuf) -> Self {
        Self { path, plan: None, cover: None, filter: Filter { conditions: Vec::new() } }
    }
}

#[derive(Args)]
pub(crate) struct Filter {
    /// Use only the cells that match, such as toolkit=cuda or 'cmake>=3.20'; can be repeated
    #[arg(long = "where", value_name = "CONDITION", value_parser = condition)]
    pub conditions: Vec<String>,
}

#[derive(Args)]
#[command(mut_arg("detach", |detach| detach.conflicts_with("Outputs")))]
pub(crate) struct Run {
    #[command(flatten)]
    pub cells: Cells,
    /// Run only this part of the cells, such as 2/8. `kernelyard merge` joins the parts
    #[arg(long, value_name = "I/N")]
    pub shard: Option<Shard>,
    /// Run each failed cell again with each suggested cure, until a cure is confirmed
    #[arg(long)]
    pub cure: bool,
    /// Reuse nothing from earlier runs. The project's later runs will not reuse those results
    /// either
    #[arg(long)]
    pub fresh: bool,
    #[command(flatten)]
    pub outputs: Outputs,
    #[command(flatten)]
    pub asking: RunOptions,
}

#[derive(Args)]
#[command(mut_arg("detach", |detach| detach.conflicts_with("Outputs")))]
pub(crate) struct Gate {
    #[command(flatten)]
    pub cells: Cells,
    /// The branch that the change targets, such as origin/main. The change is compared with its
    /// merge base with that branch
    #[arg(long, value_name = "REF")]
    pub base: String,
    /// Judge only this part of the cells, such as 2/8. `kernelyard merge` joins the parts
    #[arg(long, value_name = "I/N")]
    pub shard: Option<Shard>,
    /// Reuse nothing from earlier runs. The project's later runs will not reuse those results
    /// either
    #[arg(long)]
    pub fresh: bool,
    /// Treat the change as untrusted: run it in a sandbox, without secrets or network, and with a
    /// separate cache
    #[arg(long)]
    pub untrusted: bool,
    /// Let an untrusted change use the network in `discover`
    #[arg(long, requires = "untrusted")]
    pub discover_online: bool,
    /// List the tests that the change skips or removes, but do not block on them
    #[arg(long)]
    pub accept_lost_tests: bool,
    #[command(flatten)]
    pub outputs: Outputs,
    #[command(flatten)]
    pub asking: RunOptions,
}

#[derive(Args)]
pub(crate) struct Explain {
    /// The log of a build or a program, or - for standard input
    #[arg(value_name = "FILE")]
    pub log: PathBuf,
    /// Also use the diagnosis rules of this kernelyard.toml [default: the one in the current
    /// folder, if any]
    #[arg(long, value_name = "PATH")]
    pub rules: Option<PathBuf>,
    /// Print the diagnosis as JSON
    #[arg(long)]
    pub json: bool,
}

#[derive(Args)]
pub(crate) struct Doctor {
    /// More folders to search, such as a toolkit's root, a conda prefix or a Python environment
    #[arg(value_name = "FOLDER")]
    pub roots: Vec<PathBuf>,
    /// Instead, say whether a project will build here, from the map that its site publishes
    #[arg(long, value_name = "FILE_OR_URL")]
    pub against: Option<String>,
    /// With --against, choose a value of the project's own, such as backend=cuda, or one in place of
    /// this machine's; can be repeated
    #[arg(long = "where", value_name = "CONDITION", value_parser = condition, requires = "against")]
    pub conditions: Vec<String>,
    /// Print the findings as JSON
    #[arg(long)]
    pub json: bool,
}

#[derive(Args)]
pub(crate) struct Blame {
    /// A run's number, or `latest`
    #[arg(default_value = "latest")]
    pub run: String,
    /// Run no more than this many cells [default: 64, or as many as the run had]
    #[arg(long, value_name = "N")]
    pub limit: Option<u32>,
    #[command(flatten)]
    pub asking: RunOptions,
}

#[derive(Args)]
pub(crate) struct Bisect {
    /// A kernelyard.toml, or its folder
    #[arg(default_value = ".")]
    pub path: PathBuf,
    /// The axis to bisect along
    #[arg(long, value_parser = ["cmake", "toolkit", "compiler", "commit"])]
    pub axis: String,
    /// One end of the range, such as 3.10.2, cuda-12.0, gcc-11 or v1.0. If this end fails, its
    /// failure is the one that is bisected
    #[arg(long, value_name = "VALUE")]
    pub from: String,
    /// The other end of the range, such as latest or HEAD
    #[arg(long, value_name = "VALUE")]
    pub to: String,
    /// The plan to take the cell from [default: the first in kernelyard.toml]
    #[arg(long, value_name = "NAME")]
    pub plan: Option<String>,
    #[command(flatten)]
    pub filter: Filter,
    /// Try every value in the range, to find each point where the failure appears or disappears
    #[arg(long)]
    pub all: bool,
    /// Reuse nothing from earlier runs. The project's later runs will not reuse those results
    /// either
    #[arg(long)]
    pub fresh: bool,
    #[command(flatten)]
    pub asking: RunOptions,
}

#[derive(Args, Clone, Copy)]
pub(crate) struct RunOptions {
    /// How many jobs to run at once [default: a quarter of the CPUs, from 2 to 8]
    #[arg(long, value_name = "N")]
    pub slots: Option<NonZeroU32>,
    /// The run's priority on a fleet, such as high for a pull request or low for a nightly run
    /// [default: the plan's priority, or normal; low for a survey]
    #[arg(long, value_parser = word::<Priority>())]
    pub priority: Option<Priority>,
    /// Submit the run to the fleet and print its number, without waiting for it
    #[arg(long)]
    pub detach: bool,
    /// Print the result as JSON; with --detach, print the run as it was submitted
    #[arg(long)]
    pub json: bool,
}

#[derive(Args)]
pub(crate) struct Plan {
    #[command(flatten)]
    pub cells: Cells,
    /// Explain why the matching cells are or are not in the plan; can be repeated
    #[arg(long, value_name = "CONDITION", value_parser = condition)]
    pub why: Vec<String>,
    /// Print the plan as JSON
    #[arg(long)]
    pub json: bool,
    /// Instead of the cells, print the jobs that run the plan's shards in this CI system
    #[arg(long, value_enum, ignore_case = true, conflicts_with_all = ["json", "why"])]
    pub format: Option<HostedCi>,
    /// How many shards to print, unless there are fewer cells [default: one for each toolkit, up to 8]
    #[arg(long, value_name = "N", requires = "format", value_parser = 1..=i64::from(Shard::MOST))]
    pub shards: Option<i64>,
}

#[derive(Clone, Copy, ValueEnum)]
pub(crate) enum HostedCi {
    /// JSON for a job's `strategy.matrix`
    Github,
    /// YAML that gives the template's job its `parallel`
    Gitlab,
}

#[derive(Args)]
pub(crate) struct Show {
    /// A run's number, or `latest`
    #[arg(default_value = "latest")]
    pub run: String,
    /// Wait for the run to end, and exit with the status that `run` would
    #[arg(long)]
    pub wait: bool,
    /// Print the run as JSON
    #[arg(long)]
    pub json: bool,
}

#[derive(Args)]
pub(crate) struct Runs {
    /// List only this project's runs
    #[arg(long, value_name = "NAME")]
    pub project: Option<String>,
    /// How many runs to list
    #[arg(long, value_name = "N", default_value_t = 30)]
    pub limit: u32,
    /// Print the runs as JSON
    #[arg(long)]
    pub json: bool,
}

#[derive(Args)]
pub(crate) struct Logs {
    /// A run's number, or `latest`
    pub run: String,
    /// A cell's id, or its first few characters
    pub cell: String,
    /// Print only this check's log
    #[arg(long, value_parser = word::<Check>())]
    pub check: Option<Check>,
    /// Print the log's exact bytes, including colours and control characters
    #[arg(long)]
    pub raw: bool,
    /// Keep printing new output until the checks have ended
    #[arg(long, short)]
    pub follow: bool,
}

#[derive(Args)]
pub(crate) struct Artifacts {
    /// A run's number, or `latest`
    pub run: String,
    /// A cell's id, or its first few characters
    pub cell: String,
    /// The folder to write the files to [default: artifacts-RUN-CELL]
    #[arg(long, short, value_name = "FOLDER")]
    pub output: Option<PathBuf>,
    /// Only list the files
    #[arg(long, conflicts_with = "output")]
    pub list: bool,
}

#[derive(Args)]
pub(crate) struct Retry {
    /// A run's number, or `latest`
    pub run: String,
    /// A cell's id, or its first few characters
    pub cell: String,
    #[command(flatten)]
    pub asking: RunOptions,
}

#[derive(Args)]
pub(crate) struct Shell {
    /// A run's number, or `latest`
    pub run: String,
    /// A cell's id, or its first few characters
    pub cell: String,
    /// First replay the cell's checks, up to and including this one [default: the check that
    /// failed, if any]
    #[arg(long, value_parser = word::<Check>())]
    pub check: Option<Check>,
    /// Do not replay any check first
    #[arg(long)]
    pub no_replay: bool,
    /// Run this command instead of a shell, and exit with its status
    #[arg(last = true)]
    pub command: Vec<String>,
}

#[derive(Args)]
pub(crate) struct Cache {
    #[command(subcommand)]
    pub command: Option<CacheCommand>,
    /// Print the result as JSON
    #[arg(long, global = true)]
    pub json: bool,
}

#[derive(Subcommand)]
pub(crate) enum CacheCommand {
    /// List the cached toolchains (the default)
    List,
    /// Remove the toolchains that no job is using, least recently used first
    Prune(Prune),
    /// Install everything that a plan needs, so that it can run without a network
    Fill(Cells),
}

#[derive(Args)]
pub(crate) struct Prune {
    /// Stop once the cache is no larger than this, such as 10GB
    #[arg(long, value_name = "SIZE")]
    pub down_to: Option<ByteSize>,
    /// Remove only the toolchains that have been unused for this long, such as 30d
    #[arg(long, value_name = "TIME", value_parser = humantime::parse_duration)]
    pub unused_for: Option<Duration>,
}

/// Refuses a bare axis, which is what a shell leaves of an unquoted `cmake>=3.20`.
fn condition(text: &str) -> Result<String, BadValue> {
    let help = "write it as in toolkit=cuda or 'cmake>=3.20' (in quotes, so that the shell does not redirect)";
    match text.is_empty() || text.contains(['<', '>', '=']) {
        true => Ok(text.to_owned()),
        false => Err(BadValue::new(format!("`{text}` is not a condition on an axis"), help)),
    }
}

/// Returns a parser for an enum that also lists the enum's values in `--help`.
fn word<T>() -> impl TypedValueParser<Value = T>
where
    T: FromStr<Err = strum::ParseError> + strum::VariantNames + Clone + Send + Sync + 'static,
{
    PossibleValuesParser::new(T::VARIANTS).try_map(|word| word.parse())
}
