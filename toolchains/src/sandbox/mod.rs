//! Starts commands in a cell's OS. This is the common interface to all sandbox back ends.

mod backends;
mod bubblewrap;
mod command;
mod engine;
mod file_info;
mod host;
mod image;
pub(crate) mod install_script;
mod packed_env;

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
};

use itertools::Itertools;
use kernelyard_model::{Gpu, Trust, Vendor};

pub(crate) use self::{
    backends::allowed_backends,
    bubblewrap::Root,
    engine::ContainerEngine,
    host::{Access, Confinement},
    image::Image,
    packed_env::{finish_bubblewrap, quoted},
};
pub use self::{
    command::{SandboxedCommand, Started},
    engine::Container,
    file_info::FileInfo,
    host::{Host, HostSettings},
};
use crate::{Driver, Error, text};

/// The path of a job's tree in every sandbox, and in a host's builds that use the caches. It must
/// be the same everywhere, because build trees and object files contain absolute paths.
const JOB: &str = "/kernelyard/job";
const DRIVER: &str = "/kernelyard/driver";

pub(crate) fn toolchain_path(name: &str) -> PathBuf {
    Path::new("/kernelyard/toolchains").join(name)
}

#[derive(Clone, Debug, Default)]
pub struct Sandbox {
    way: SandboxKind,
    mounts: Vec<Mount>,
    guard: Guard,
    /// The folders appended to every command's `LD_LIBRARY_PATH`, even if `kernelyard.toml` sets
    /// that variable.
    driver_folders: Vec<PathBuf>,
    /// The device files to use for any NVIDIA GPU, on a node that lacks the usual /dev/nvidia*
    /// files.
    driver_devices: Vec<PathBuf>,
}

/// What a sandbox withholds, besides the node's files.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum Guard {
    #[default]
    None,
    /// Withholds all privileges and the terminal, for an untrusted command.
    Online,
    /// Like `Online`, but also withholds the network, except for a private loopback.
    Offline,
}

#[derive(Clone, Debug)]
pub(crate) enum SandboxKind {
    Host(Confinement),
    Bubblewrap { bwrap: PathBuf, root: Root },
    Image(Image),
}

/// The default is the unconfined host, for kernelyard's own queries about the node.
impl Default for SandboxKind {
    fn default() -> Self {
        Self::Host(Confinement::default())
    }
}

#[derive(Clone, Debug)]
struct Mount {
    from: PathBuf,
    to: PathBuf,
    writable: bool,
}

/// A command as the cell sees it.
pub struct CellCommand<'a> {
    /// The program and its arguments. Never empty.
    pub arguments: &'a [String],
    /// The complete environment. Nothing is inherited.
    pub env: &'a BTreeMap<String, String>,
    pub folder: &'a Path,
    pub gpus: &'a [Gpu],
    /// Whether the command is interactive.
    pub on_terminal: bool,
}

impl Sandbox {
    pub(crate) fn new(way: SandboxKind, trust: Trust) -> Self {
        let guard = match trust {
            Trust::Trusted => Guard::None,
            Trust::Untrusted => Guard::Offline,
        };
        Self { way, guard, ..Self::default() }
    }

    /// Gives commands the node's network, if they lack it.
    pub fn connect(&mut self) {
        if self.guard == Guard::Offline {
            self.guard = Guard::Online;
        }
    }

    /// Fails if the sandbox would expose the agent's own `folders` as part of the node's OS.
    pub(crate) fn check_hides(&self, folders: [&Path; 2]) -> Result<(), Error> {
        let SandboxKind::Bubblewrap { root: Root::Node(parts), .. } = &self.way else {
            return Ok(());
        };
        let real = folders.map(|path| path.canonicalize().unwrap_or_else(|_| path.to_owned()));
        match parts.iter().find(|part| real.iter().any(|folder| folder.starts_with(part))) {
            Some(part) => Err(Error::Unavailable(format!(
                "an untrusted cell on `host` sees {}; keep KERNELYARD_HOME and KERNELYARD_CACHE out of it",
                part.display()
            ))),
            None => Ok(()),
        }
    }

    /// Returns whether commands see a different root file system than the agent does.
    fn has_own_root(&self) -> bool {
        !matches!(self.way, SandboxKind::Host(_))
    }

    /// Returns whether a command gets only the device files of its own GPUs.
    pub fn hides_other_gpus(&self) -> bool {
        match &self.way {
            SandboxKind::Host(_) => false,
            SandboxKind::Bubblewrap { .. } => true,
            SandboxKind::Image(image) => image.hides_other_gpus(),
        }
    }

    /// Lets commands load the node's `driver`.
    pub fn add_driver(&mut self, driver: &Driver) {
        if !self.has_own_root() {
            return self.driver_folders.clone_from(&driver.search_path);
        }
        for (name, library) in &driver.libraries {
            self.show(library, &Path::new(DRIVER).join(name));
        }
        driver.folders.iter().for_each(|folder| self.show(folder, folder));
        (self.driver_folders, self.driver_devices) = (vec![DRIVER.into()], driver.devices.clone());
    }

    /// Lets commands load the driver stubs in `folder`, which they must already be able to see.
    pub fn add_driver_stubs(&mut self, folder: PathBuf) {
        self.driver_folders.push(folder);
    }

    /// Lets commands write to a job's `tree`, and returns where they see it.
    pub fn admit(&mut self, tree: &Path) -> PathBuf {
        self.mounts.retain(|mount| !mount.to.starts_with(JOB));
        self.mount(tree, JOB.into(), true)
    }

    /// Shows an admitted `tree` at the path `seen` that its build saw, and returns where commands
    /// see it. That is the tree's own path on a host that cannot mount.
    pub fn admit_at(&mut self, tree: &Path, seen: &Path) -> PathBuf {
        if matches!(&self.way, SandboxKind::Host(confinement) if !confinement.can_mount()) {
            return tree.to_owned();
        }
        self.mounts.push(Mount { from: tree.to_owned(), to: seen.to_owned(), writable: true });
        seen.to_owned()
    }

    /// Hides a folder of the node from commands on the host. Other commands see it only if it is mounted.
    pub fn hide(&mut self, folder: &Path) {
        if let SandboxKind::Host(confinement) = &mut self.way {
            confinement.allow(folder, Access::Hidden);
        }
    }

    /// Lets commands read the source until its tree is admitted, and returns where they see it.
    pub(crate) fn show_source(&mut self, source: &Path) -> PathBuf {
        self.mount(source, Path::new(JOB).join("source"), false)
    }

    pub(crate) fn show(&mut self, from: &Path, to: &Path) {
        self.mount(from, to.to_owned(), false);
    }

    /// Lets commands read a `path` on the node that `kernelyard.toml` names. Fails if the agent
    /// hides that path.
    pub(crate) fn show_named(
        &mut self,
        path: &Path,
        host: &Host,
        cache: &Path,
    ) -> Result<(), Error> {
        match &self.way {
            SandboxKind::Host(confinement) if confinement.hides(path) => {
                Err(Error::Hidden { named: path.to_owned(), hidden: path.to_owned() })
            }
            SandboxKind::Host(_) => Ok(()),
            _ => host.check_mountable(path, cache).map(|()| self.show(path, path)),
        }
    }

    /// Lets commands write to a folder, and returns where they see it.
    pub fn share(&mut self, from: &Path, to: &Path) -> PathBuf {
        self.mount(from, to.to_owned(), true)
    }

    /// Translates a path as commands see it into a path on the node, if there is such a path.
    pub(crate) fn on_node(&self, path: &Path) -> Option<PathBuf> {
        let under = |seen: &Path, real: &Path| Some(real.join(path.strip_prefix(seen).ok()?));
        let mounted = self.mounts.iter().find_map(|mount| under(&mount.to, &mount.from));
        mounted.or_else(|| match &self.way {
            SandboxKind::Host(_) | SandboxKind::Bubblewrap { root: Root::Node(_), .. } => {
                Some(path.to_owned())
            }
            SandboxKind::Bubblewrap { root: Root::Folder(root), .. } => under(Path::new("/"), root),
            SandboxKind::Image(_) => None,
        })
    }

    fn mount(&mut self, from: &Path, to: PathBuf, writable: bool) -> PathBuf {
        if let SandboxKind::Host(confinement) = &mut self.way
            && !(confinement.moves_tree && to.starts_with(JOB))
        {
            confinement.allow(from, if writable { Access::Write } else { Access::Read });
            return from.to_owned();
        }
        if !self.mounts.iter().any(|mount| mount.to == to) {
            self.mounts.push(Mount { from: from.to_owned(), to: to.clone(), writable });
        }
        to
    }

    pub fn enter(&self, launch: &CellCommand) -> SandboxedCommand {
        let mut env = launch.env.clone();
        if !self.driver_folders.is_empty() {
            let own = env.remove("LD_LIBRARY_PATH").filter(|path| !path.is_empty());
            let path = own.into_iter().chain(self.driver_folders.iter().map(text)).join(":");
            env.insert("LD_LIBRARY_PATH".to_owned(), path);
        }
        let launch = &CellCommand { env: &env, ..*launch };
        match &self.way {
            SandboxKind::Host(confinement) => confinement.enter(self, launch),
            SandboxKind::Bubblewrap { bwrap, root } => {
                SandboxedCommand::through_bubblewrap(bubblewrap::enter(bwrap, root, self, launch))
            }
            SandboxKind::Image(image) => image.enter(self, launch),
        }
    }

    /// Returns the device files of `gpu`, including those that all of its vendor's GPUs share.
    fn device_files(&self, gpu: &Gpu) -> Vec<String> {
        let own = |stem| gpu.minor.map(|minor| format!("{stem}{minor}"));
        let (own, shared): (_, &[_]) = match gpu.vendor {
            Vendor::Amd => (own("dri/renderD"), &["kfd"]),
            _ if !self.driver_devices.is_empty() => {
                return self.driver_devices.iter().map(text).collect();
            }
            // nvidia-caps is needed for MIG.
            _ => (own("nvidia"), &["nvidiactl", "nvidia-uvm", "nvidia-uvm-tools", "nvidia-caps"]),
        };
        own.as_deref().iter().chain(shared).map(|name| format!("/dev/{name}")).collect()
    }

    /// Runs one of kernelyard's own scripts in the sandbox, and returns its output.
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
        self.enter(&CellCommand::internal(&arguments, env)).output(action).await
    }
}

impl<'a> CellCommand<'a> {
    pub(crate) fn internal(arguments: &'a [String], env: &'a BTreeMap<String, String>) -> Self {
        Self { arguments, env, folder: Path::new("/"), gpus: &[], on_terminal: false }
    }
}

/// Parses the output of `env -0`, dropping the variables that the shell itself adds.
pub(crate) fn variables(listing: &str) -> BTreeMap<String, String> {
    const PASSING: [&str; 6] = ["_", "PWD", "OLDPWD", "SHLVL", "HOSTNAME", "HOME"];
    let pairs = listing.split('\0').filter_map(|pair| pair.split_once('='));
    let lasting =
        pairs.filter(|(name, _)| !PASSING.contains(name) && !name.starts_with("BASH_FUNC_"));
    lasting.map(|(name, value)| (name.to_owned(), value.to_owned())).collect()
}

/// The `PATH` of a user who has installed nothing by hand.
pub(crate) const SYSTEM_PATH: [&str; 6] =
    ["/usr/local/sbin", "/usr/local/bin", "/usr/sbin", "/usr/bin", "/sbin", "/bin"];

/// Returns a minimal environment, which holds only `SYSTEM_PATH`.
pub(crate) fn bare_variables() -> BTreeMap<String, String> {
    BTreeMap::from([("PATH".to_owned(), SYSTEM_PATH.join(":"))])
}
