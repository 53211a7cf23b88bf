//! Confines the commands of a cell on `host`. They see the node read-only and without its private
//! files, and can write only to their own tree and to temporary folders.

mod bubblewrap;
mod landlock;
mod rules;

use std::{
    collections::BTreeMap,
    io,
    path::{Path, PathBuf},
    sync::Mutex,
};

use caps::Capability;
use kernelyard_model::Backend;
use rustix::io::Errno;
use tokio::{
    process::{Child, Command},
    sync::OnceCell,
};

pub(crate) use self::rules::Access;
use self::rules::Rules;
use super::{CellCommand, Sandbox, SandboxedCommand};
use crate::{Error, private, sandbox::allowed_backends};

/// The capabilities that root keeps, so that `tar` and `install` work as usual.
const KEPT_BY_ROOT: [Capability; 4] = [
    Capability::CAP_CHOWN,
    Capability::CAP_DAC_OVERRIDE,
    Capability::CAP_FOWNER,
    Capability::CAP_FSETID,
];

const WRITABLE: [&str; 4] = ["/dev", "/proc", "/tmp", "/var/tmp"];

/// An operator's changes to the default policy.
#[derive(Clone, Debug, Default)]
pub struct HostSettings {
    pub unconfined: bool,
    pub hide: Vec<PathBuf>,
    pub allow_read: Vec<PathBuf>,
    pub allow_write: Vec<PathBuf>,
}

/// The node's access policy for all cells.
#[derive(Debug, Default)]
pub struct Host {
    settings: HostSettings,
    /// The coordinator's private files, which a shared file system may make visible on this node
    /// too.
    coordinators_files: Mutex<Vec<PathBuf>>,
    method: OnceCell<Method>,
}

#[derive(Clone, Debug, Default)]
enum Method {
    #[default]
    Unconfined,
    Bubblewrap(PathBuf),
    Landlock,
}

/// What the commands of one cell may access. The default value does not confine them.
#[derive(Clone, Debug, Default)]
pub(crate) struct Confinement {
    method: Method,
    /// The unresolved rules. They are resolved for each command, because files come and go.
    rules: Vec<(PathBuf, Access)>,
    /// Whether commands see their tree where a sandbox would have it.
    pub(super) moves_tree: bool,
}

/// How to start a command on the node.
#[derive(Default)]
pub(super) struct Spawner {
    landlock: Option<Rules>,
    /// The reason why the program cannot be started, if any. bubblewrap would report that only as
    /// an exit status.
    obstacle: Option<Errno>,
}

impl Host {
    pub fn new(settings: HostSettings) -> Self {
        Self { settings, ..Self::default() }
    }

    pub fn set_coordinators_files(&self, paths: Vec<PathBuf>) {
        *self.coordinators_files.lock().expect("nothing panics under this lock") = paths;
    }

    /// Returns the name of the method that confines cells on this node. Fails if no method works.
    pub async fn method_name(&self) -> Result<&'static str, Error> {
        Ok(match self.method().await? {
            Method::Unconfined => "nothing",
            Method::Bubblewrap(_) => "bubblewrap",
            Method::Landlock => "Landlock",
        })
    }

    /// Returns whether a command can be shown one folder at the path of another.
    pub async fn can_mount(&self) -> bool {
        matches!(self.method().await, Ok(Method::Bubblewrap(_)))
    }

    pub(crate) async fn confinement(&self, cache: &Path) -> Result<Confinement, Error> {
        let method = self.method().await?.clone();
        Ok(Confinement { method, rules: self.rules(cache), moves_tree: false })
    }

    /// Rejects a `path` from `kernelyard.toml`, if mounting it would show a cell anything hidden.
    pub(crate) fn check_mountable(&self, path: &Path, cache: &Path) -> Result<(), Error> {
        let Ok(real) = path.canonicalize() else { return Ok(()) };
        let mut wanted = self.rules(cache);
        // A sandbox has its own /proc and /dev. The node's would expose its processes and disks.
        wanted.extend(["/proc", "/dev"].map(|path| (path.into(), Access::Hidden)));
        wanted.push(("/dev/shm".into(), Access::Read));
        let rules = Rules::resolve(&wanted);
        let is_hidden = rules.access(&real) == Access::Hidden;
        let hidden = rules.below(&real).find(|(_, access)| *access == Access::Hidden);
        let Some(hidden) = is_hidden.then_some(&*real).or(hidden.map(|(path, _)| path)) else {
            return Ok(());
        };
        Err(Error::Hidden { named: path.to_owned(), hidden: hidden.to_owned() })
    }

    fn rules(&self, cache: &Path) -> Vec<(PathBuf, Access)> {
        let HostSettings { hide, allow_read, allow_write, .. } = &self.settings;
        let told = self.coordinators_files.lock().expect("nothing panics under this lock").clone();
        // Hide the compiler caches too, because they hold other projects' compiled code.
        let hidden = private::always_hidden().chain(told).chain([cache.join("objects")]);
        let temporary = WRITABLE.map(PathBuf::from).into_iter().chain([std::env::temp_dir()]);
        let groups = [
            (temporary.collect(), Access::Write),
            (vec![cache.to_owned()], Access::Read),
            (hidden.chain(hide.clone()).collect(), Access::Hidden),
            (allow_read.clone(), Access::Read),
            (allow_write.clone(), Access::Write),
        ];
        let rules = groups.into_iter().flat_map(|(paths, access): (Vec<_>, _)| {
            paths.into_iter().map(move |path| (path, access))
        });
        rules.collect()
    }

    async fn method(&self) -> Result<&Method, Error> {
        let choose = async || {
            if self.settings.unconfined {
                return Ok(Method::Unconfined);
            }
            try_bubblewrap().await.or_else(|why| match landlock::empty_ruleset() {
                Ok(_) => Ok(Method::Landlock),
                Err(_) => Err(Error::CannotConfine(why.to_string())),
            })
        };
        self.method.get_or_try_init(choose).await
    }
}

/// Tests whether bubblewrap works. Many containers have it installed, but do not let it create
/// namespaces.
async fn try_bubblewrap() -> Result<Method, Error> {
    let is_allowed = allowed_backends()?.contains(&Backend::Bubblewrap);
    let bwrap = which::which("bwrap").ok().filter(|_| is_allowed);
    let absent = || Error::Unavailable("bubblewrap is not installed, or not allowed".to_owned());
    let method = Method::Bubblewrap(bwrap.ok_or_else(absent)?);
    let trial = Confinement { method: method.clone(), ..Confinement::default() };
    let (arguments, env) = (["/bin/sh", "-c", ":"].map(str::to_owned), BTreeMap::new());
    trial
        .enter(&Sandbox::default(), &CellCommand::internal(&arguments, &env))
        .output("use bubblewrap")
        .await?;
    Ok(method)
}

impl Confinement {
    /// Sets the access to `path`, replacing any earlier rule at or below it.
    pub(crate) fn allow(&mut self, path: &Path, access: Access) {
        self.rules.retain(|(earlier, _)| !earlier.starts_with(path));
        self.rules.push((path.to_owned(), access));
    }

    pub(super) fn hides(&self, path: &Path) -> bool {
        let is_hidden = |real: PathBuf| Rules::resolve(&self.rules).access(&real) == Access::Hidden;
        !matches!(self.method, Method::Unconfined) && path.canonicalize().is_ok_and(is_hidden)
    }

    /// Gives the tree the path that it has in a sandbox, if the node can. The caches need one path
    /// for all builds, but each command then takes some milliseconds longer to start.
    pub(crate) fn with_tree_moved(self, is_wanted: bool) -> Self {
        Self { moves_tree: is_wanted && self.can_mount(), ..self }
    }

    pub(super) fn can_mount(&self) -> bool {
        matches!(self.method, Method::Bubblewrap(_))
    }

    pub(crate) fn enter(&self, sandbox: &Sandbox, launch: &CellCommand) -> SandboxedCommand {
        let name = &launch.arguments[0];
        // Resolve the program here. If `Command` had to search a `PATH` other than the agent's, it
        // would fork the whole agent.
        let on_node = |path: &str| sandbox.on_node(&launch.folder.join(path)).unwrap_or_default();
        let path = launch.env.get("PATH").into_iter().flat_map(|list| list.split(':'));
        let folders: Vec<_> = path.map(on_node).collect();
        let program = if name.contains('/') { on_node(name) } else { name.into() };
        let found = which::which_in(&program, std::env::join_paths(&folders).ok(), "/");
        if let Method::Bubblewrap(bwrap) = &self.method {
            let rules = Rules::resolve(&self.rules);
            let command = bubblewrap::enter(bwrap, &rules, &sandbox.mounts, launch);
            let mut sandboxed = SandboxedCommand::through_bubblewrap(command);
            // A symlink with the tree's path as the cell sees it leads nowhere from here.
            let dangles =
                |path: &Path| path.ancestors().any(|part| part.is_symlink() && !part.exists());
            let mut candidates = folders.iter().map(|folder| folder.join(&program));
            if found.is_err() && !candidates.any(|path| dangles(&path)) {
                let exists = program.is_absolute() && program.exists();
                sandboxed.spawner.obstacle =
                    Some(if exists { Errno::ACCESS } else { Errno::NOENT });
            }
            return sandboxed;
        }
        let mut command = Command::new(found.unwrap_or_else(|_| name.into()));
        command.arg0(name).args(&launch.arguments[1..]).current_dir(launch.folder);
        command.env_clear().envs(launch.env);
        let mut sandboxed = SandboxedCommand::new(command);
        sandboxed.spawner.landlock =
            matches!(self.method, Method::Landlock).then(|| Rules::resolve(&self.rules));
        sandboxed
    }
}

impl Spawner {
    pub(super) fn spawn(&self, command: &mut Command) -> io::Result<Child> {
        match self {
            Self { obstacle: Some(errno), .. } => Err((*errno).into()),
            Self { landlock: Some(rules), .. } => landlock::spawn(rules, command),
            _ => command.spawn(),
        }
    }
}
