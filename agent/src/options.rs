//! The agent's command-line options.

use std::{
    env,
    num::NonZeroU32,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use bytesize::ByteSize;
use kernelyard_toolchains::{Host, HostSettings, private_paths_of};

#[derive(Clone, Debug, Default, clap::Args)]
pub struct Options {
    /// How many jobs to run at once, not counting jobs that hold a GPU; with 1, only one job of any
    /// kind runs at a time [default: a quarter of the CPUs, from 2 to 8]
    #[arg(long, value_name = "N")]
    pub slots: Option<NonZeroU32>,
    /// The name of this node [default: its host name]
    #[arg(long)]
    pub name: Option<String>,
    /// A label that kernelyard.toml can ask for in `needs.labels`; can be repeated
    #[arg(long = "label", value_name = "LABEL", value_delimiter = ',', value_parser = label)]
    pub labels: Vec<String>,
    /// Accept only sandboxed cells, which cannot see this node's OS or folders
    #[arg(long)]
    pub sandboxed_only: bool,
    /// Also accept untrusted jobs, such as those from forks; they run in a sandbox, without secrets
    /// or network
    #[arg(long)]
    pub accept_untrusted: bool,
    /// Accept no jobs while KERNELYARD_HOME has less free space than this [default: 500MB]
    #[arg(long, value_name = "SIZE")]
    pub min_free: Option<ByteSize>,
    /// An extra health check to run for each GPU, before and after it is used; if the command
    /// fails, the GPU is quarantined
    #[arg(long, value_name = "COMMAND", value_parser = command)]
    pub probe: Option<Arc<[String]>>,
    /// The time limit for a GPU's health probe [default: 20s]
    #[arg(long, value_name = "TIME", value_parser = humantime::parse_duration)]
    pub probe_timeout: Option<Duration>,
    /// Exit after this long without a job
    #[arg(long, value_name = "TIME", value_parser = humantime::parse_duration)]
    pub leave_idle: Option<Duration>,
    /// Stop accepting jobs after this long, and exit when the last job has ended
    #[arg(long, value_name = "TIME", value_parser = humantime::parse_duration)]
    pub retire_after: Option<Duration>,
    /// Whether to take more jobs than there are slots, and run their `discover` in advance. On a
    /// fleet, that would keep jobs from other agents.
    #[arg(skip)]
    pub configures_in_advance: bool,
    #[command(flatten)]
    pub reach: Reach,
}

/// The options that control which of the node's files jobs can access. A local run reads only their
/// environment variables.
#[derive(Clone, Debug, Default, clap::Parser)]
#[command(about = None, long_about = None)]
pub struct Reach {
    /// An extra path to hide from jobs; can be repeated
    #[arg(long, value_name = "PATH", value_delimiter = ':', env = "KERNELYARD_HIDE", value_parser = absolute_path)]
    hide: Vec<String>,
    /// Let jobs read this path, which is otherwise hidden; can be repeated
    #[arg(long, value_name = "PATH", value_delimiter = ':', env = "KERNELYARD_ALLOW_READ", value_parser = absolute_path)]
    allow_read: Vec<String>,
    /// Let jobs on `host` write to this path; can be repeated
    #[arg(long, value_name = "PATH", value_delimiter = ':', env = "KERNELYARD_ALLOW_WRITE", value_parser = absolute_path)]
    allow_write: Vec<String>,
    /// Let jobs on `host` read and write everything that the agent's user can, including the
    /// agent's token
    #[arg(long, env = "KERNELYARD_UNCONFINED", value_parser = switch)]
    unconfined: bool,
}

impl Reach {
    pub fn from_env() -> Self {
        clap::Parser::parse_from(["kernelyard"])
    }

    /// Builds the node's access policy, which also hides the private paths in `home` from jobs.
    pub fn host(self, home: &Path) -> Arc<Host> {
        let paths =
            |list: Vec<String>| list.into_iter().filter(|path| !path.is_empty()).map(PathBuf::from);
        for folder in paths(self.allow_write.clone()).filter(|path| !path.exists()) {
            if let Err(error) = std::fs::create_dir_all(&folder) {
                tracing::warn!("jobs cannot write to {}: {error}", folder.display());
            }
        }
        Arc::new(Host::new(HostSettings {
            unconfined: self.unconfined,
            hide: paths(self.hide).chain(private_paths_of(home)).collect(),
            allow_read: paths(self.allow_read).collect(),
            allow_write: paths(self.allow_write).collect(),
        }))
    }
}

impl Options {
    /// Returns the options for the agent inside a local run, which takes no flags.
    pub fn from_env() -> Self {
        Self { reach: Reach::from_env(), ..Self::default() }
    }
}

/// Why an option's value is rejected.
#[derive(Debug, thiserror::Error)]
enum BadOption {
    #[error("give a path that starts with `/` or `~/`")]
    RelativePath,
    #[error("set it to 1 or 0")]
    NotBoolean,
    #[error("a label must not be empty")]
    EmptyLabel,
    #[error("give a program and its arguments, quoted as for a shell")]
    NotACommand,
    #[error("there is no such program")]
    MissingProgram,
}

/// Parses an absolute path, and expands a leading `~/`. No shell has done that for a variable from
/// a service's configuration file.
fn absolute_path(text: &str) -> Result<String, BadOption> {
    match text.strip_prefix("~/").zip(dirs::home_dir()) {
        Some((rest, home)) => Ok(home.join(rest).display().to_string()),
        None if text.is_empty() || text.starts_with('/') => Ok(text.to_owned()),
        None => Err(BadOption::RelativePath),
    }
}

fn switch(text: &str) -> Result<bool, BadOption> {
    match text.to_lowercase().as_str() {
        "1" | "true" | "yes" => Ok(true),
        "" | "0" | "false" | "no" => Ok(false),
        _ => Err(BadOption::NotBoolean),
    }
}

fn label(text: &str) -> Result<String, BadOption> {
    Some(text.trim().to_owned()).filter(|label| !label.is_empty()).ok_or(BadOption::EmptyLabel)
}

fn command(text: &str) -> Result<Arc<[String]>, BadOption> {
    let words = shlex::split(text).filter(|words| !words.is_empty());
    let words = words.ok_or(BadOption::NotACommand)?;
    // Check now that the program exists, because a missing probe would quarantine every GPU.
    let path = env::var_os("PATH").unwrap_or_default();
    let mut places = env::split_paths(&path).chain(words[0].contains('/').then(PathBuf::new));
    let exists = places.any(|folder| folder.join(&words[0]).is_file());
    exists.then(|| words.into()).ok_or(BadOption::MissingProgram)
}
