//! Starting a command on a cell's OS. This is the one interface to all back ends.

mod alias;
mod bubblewrap;
mod carrier;
mod engine;
mod image;
mod look;

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
};

use kernelyard_matrix::{Gpu, Trust, Vendor};
use tokio::process::Command;

pub use self::{alias::Alias, engine::Container, look::Sight};
pub(crate) use self::{bubblewrap::Root, engine::Engine, image::Image};
use crate::{
    Error,
    program::{self, BRIEFLY},
};

/// Build trees hold absolute paths, so every sandbox shows a job's tree at the same one.
const JOB: &str = "/kernelyard/job";

pub(crate) fn toolchain_path(name: &str) -> PathBuf {
    Path::new("/kernelyard/toolchains").join(name)
}

#[derive(Clone, Debug, Default)]
pub struct Sandbox {
    way: Way,
    mounts: Vec<Mount>,
    guard: Guard,
    alias: Option<Alias>,
}

/// What a sandbox withholds, besides the node's files.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum Guard {
    #[default]
    None,
    /// From an untrusted command: every privilege, and the terminal.
    Online,
    /// And any network but a loopback of its own.
    Offline,
}

#[derive(Clone, Debug, Default)]
pub(crate) enum Way {
    #[default]
    Host,
    Bubblewrap {
        bwrap: PathBuf,
        root: Root,
    },
    Image(Image),
}

#[derive(Clone, Debug)]
struct Mount {
    from: PathBuf,
    to: PathBuf,
    writable: bool,
}

/// A command as the cell sees it.
pub struct Launch<'a> {
    /// Never empty.
    pub arguments: &'a [String],
    /// All of it: nothing is inherited.
    pub env: &'a BTreeMap<String, String>,
    pub folder: &'a Path,
    pub gpus: &'a [Gpu],
    /// Whether a person is to type into it.
    pub on_terminal: bool,
}

/// What to run on the node.
pub struct Entrance {
    pub command: Command,
    pub container: Option<Container>,
    /// The exit status by which the sandbox says that it failed itself.
    pub own_failure: Option<i32>,
}

impl Sandbox {
    pub(crate) fn new(way: Way, trust: Trust) -> Self {
        let guard = match trust {
            Trust::Trusted => Guard::None,
            Trust::Untrusted => Guard::Offline,
        };
        Self { way, mounts: Vec::new(), guard, alias: None }
    }

    /// Gives commands the node's network, if they lack it.
    pub fn connect(&mut self) {
        if self.guard == Guard::Offline {
            self.guard = Guard::Online;
        }
    }

    /// Refuses to show the agent's own `folders` as a part of the node's OS.
    pub(crate) fn check_hides(&self, folders: [&Path; 2]) -> Result<(), Error> {
        let Way::Bubblewrap { root: Root::Node(parts), .. } = &self.way else { return Ok(()) };
        let real = folders.map(|it| it.canonicalize().unwrap_or_else(|_| it.to_owned()));
        match parts.iter().find(|part| real.iter().any(|folder| folder.starts_with(part))) {
            Some(part) => Err(Error::Unavailable(format!(
                "an untrusted cell on `host` sees {}; keep KERNELYARD_HOME and KERNELYARD_CACHE out of it",
                part.display()
            ))),
            None => Ok(()),
        }
    }

    /// Whether commands are kept from the node's files.
    pub fn is_walled(&self) -> bool {
        !matches!(self.way, Way::Host)
    }

    /// Whether a command gets the device files of its own GPUs alone.
    pub fn hides_other_gpus(&self) -> bool {
        match &self.way {
            Way::Host => false,
            Way::Bubblewrap { .. } => true,
            Way::Image(image) => image.hides_other_gpus(),
        }
    }

    /// Lets commands write to a job's `tree`, and returns where they see it.
    pub fn admit(&mut self, tree: &Path) -> PathBuf {
        self.mounts.retain(|mount| !mount.to.starts_with(JOB));
        self.mount(tree, JOB.into(), true)
    }

    /// Makes commands on the host see one folder in the place of another.
    pub fn set_alias(&mut self, alias: Alias) {
        self.alias = Some(alias);
    }

    /// Lets commands read the source until its tree is admitted, and returns where they see it.
    pub(crate) fn show_source(&mut self, source: &Path) -> PathBuf {
        self.mount(source, Path::new(JOB).join("source"), false)
    }

    pub(crate) fn show(&mut self, from: &Path, to: &Path) {
        self.mount(from, to.to_owned(), false);
    }

    /// Lets commands write to a folder, and returns where they see it.
    pub(crate) fn share(&mut self, from: &Path, to: &Path) -> PathBuf {
        self.mount(from, to.to_owned(), true)
    }

    /// Which of the node's paths commands see at `path`, if any.
    pub(crate) fn on_node(&self, path: &Path) -> Option<PathBuf> {
        let under = |seen: &Path, real: &Path| Some(real.join(path.strip_prefix(seen).ok()?));
        let mounted = self.mounts.iter().find_map(|mount| under(&mount.to, &mount.from));
        mounted.or_else(|| match &self.way {
            Way::Host | Way::Bubblewrap { root: Root::Node(_), .. } => Some(path.to_owned()),
            Way::Bubblewrap { root: Root::Folder(root), .. } => under(Path::new("/"), root),
            Way::Image(_) => None,
        })
    }

    fn mount(&mut self, from: &Path, to: PathBuf, writable: bool) -> PathBuf {
        if let Way::Host = self.way {
            return from.to_owned();
        }
        if !self.mounts.iter().any(|mount| mount.to == to) {
            self.mounts.push(Mount { from: from.to_owned(), to: to.clone(), writable });
        }
        to
    }

    pub fn enter(&self, launch: &Launch) -> Entrance {
        let plain = |command| Entrance { command, container: None, own_failure: None };
        match &self.way {
            Way::Host if let Some(alias) = &self.alias => plain(alias.enter(launch)),
            Way::Host => {
                // Left to search a `PATH` that is not its own, `Command` forks the whole agent.
                let name = &launch.arguments[0];
                let found = which::which_in(name, launch.env.get("PATH"), launch.folder);
                let mut command = Command::new(found.unwrap_or_else(|_| name.into()));
                command.arg0(name).args(&launch.arguments[1..]).current_dir(launch.folder);
                command.env_clear().envs(launch.env);
                plain(command)
            }
            Way::Bubblewrap { bwrap, root } => {
                plain(bubblewrap::enter(bwrap, root, &self.mounts, self.guard, launch))
            }
            Way::Image(image) => image.enter(&self.mounts, self.guard, launch),
        }
    }

    /// What one of our own scripts prints.
    pub(crate) async fn ask(
        &self,
        action: &str,
        script: &str,
        arguments: impl IntoIterator<Item = String>,
        env: &BTreeMap<String, String>,
    ) -> Result<String, Error> {
        let shell = script.lines().next().unwrap_or_default().trim_start_matches("#!");
        let start = [shell, "-c", script, "kernelyard"].map(str::to_owned);
        let arguments: Vec<_> = start.into_iter().chain(arguments).collect();
        self.enter(&Launch::of_our_own(&arguments, env)).output(action).await
    }
}

impl<'a> Launch<'a> {
    fn of_our_own(arguments: &'a [String], env: &'a BTreeMap<String, String>) -> Self {
        Self { arguments, env, folder: Path::new("/"), gpus: &[], on_terminal: false }
    }
}

impl Entrance {
    async fn output(mut self, action: &str) -> Result<String, Error> {
        let output = program::output(action, &mut self.command, BRIEFLY).await?;
        self.container.into_iter().for_each(Container::has_ended);
        Ok(output)
    }
}

/// The device files of one GPU, and those that all of its vendor's share.
fn device_files(gpu: &Gpu) -> Vec<String> {
    let own = |stem| gpu.minor.map(|minor| format!("{stem}{minor}"));
    let (own, shared): (_, &[_]) = match gpu.vendor {
        Vendor::Amd => (own("dri/renderD"), &["kfd"]),
        // The last is for MIG.
        _ => (own("nvidia"), &["nvidiactl", "nvidia-uvm", "nvidia-uvm-tools", "nvidia-caps"]),
    };
    own.as_deref().iter().chain(shared).map(|name| format!("/dev/{name}")).collect()
}

/// Reads the output of `env -0`, less what the shell that ran it adds.
pub(crate) fn variables(listing: &str) -> BTreeMap<String, String> {
    const PASSING: [&str; 6] = ["_", "PWD", "OLDPWD", "SHLVL", "HOSTNAME", "HOME"];
    let pairs = listing.split('\0').filter_map(|pair| pair.split_once('='));
    let lasting =
        pairs.filter(|(name, _)| !PASSING.contains(name) && !name.starts_with("BASH_FUNC_"));
    lasting.map(|(name, value)| (name.to_owned(), value.to_owned())).collect()
}
