//! What an operator tells an agent.

use std::{env, num::NonZeroU32, path::PathBuf, sync::Arc, time::Duration};

use bytesize::ByteSize;

#[derive(Clone, Debug, Default, clap::Args)]
pub struct Options {
    /// How many jobs to run at once, besides those that hold a GPU; 1 is one job of any kind
    /// [default: a quarter of the CPUs, from 2 to 8]
    #[arg(long, value_name = "N")]
    pub slots: Option<NonZeroU32>,
    /// What to call this node [default: its host name]
    #[arg(long)]
    pub name: Option<String>,
    /// A word that a file can ask for in `needs.labels`; can be repeated
    #[arg(long = "label", value_name = "LABEL", value_delimiter = ',', value_parser = label)]
    pub labels: Vec<String>,
    /// Take no cell that would see this node's own OS or folders
    #[arg(long)]
    pub sandboxed_only: bool,
    /// Also take untrusted jobs, such as a fork's: they run in a sandbox, without secrets or network
    #[arg(long)]
    pub accept_untrusted: bool,
    /// Take no job while less than this is free in KERNELYARD_HOME [default: 500MB]
    #[arg(long, value_name = "SIZE")]
    pub min_free: Option<ByteSize>,
    /// Also run this for each GPU, before and after it is used; if it fails, the GPU is quarantined
    #[arg(long, value_name = "COMMAND", value_parser = command)]
    pub probe: Option<Arc<[String]>>,
    /// How long a GPU has to pass its probe [default: 20s]
    #[arg(long, value_name = "TIME", value_parser = humantime::parse_duration)]
    pub probe_timeout: Option<Duration>,
    /// Leave after so long without a job
    #[arg(long, value_name = "TIME", value_parser = humantime::parse_duration)]
    pub leave_idle: Option<Duration>,
    /// Take no new job after so long, and leave once the last has ended
    #[arg(long, value_name = "TIME", value_parser = humantime::parse_duration)]
    pub retire_after: Option<Duration>,
}

fn label(text: &str) -> Result<String, &'static str> {
    Some(text.trim().to_owned()).filter(|label| !label.is_empty()).ok_or("a label is not empty")
}

fn command(text: &str) -> Result<Arc<[String]>, &'static str> {
    let words = shlex::split(text).filter(|words| !words.is_empty());
    let words = words.ok_or("give a program and its arguments, quoted as for a shell")?;
    // Otherwise it would quarantine every GPU.
    let path = env::var_os("PATH").unwrap_or_default();
    let mut places = env::split_paths(&path).chain(words[0].contains('/').then(PathBuf::new));
    let exists = places.any(|folder| folder.join(&words[0]).is_file());
    exists.then(|| words.into()).ok_or("there is no such program")
}
