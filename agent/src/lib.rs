//! The agent that runs on each node. It finds the node's GPUs, asks a coordinator for jobs,
//! installs toolchains and runs checks.

mod architecture;
mod artifacts;
mod attempt;
mod audit;
mod build_step;
mod check;
mod compile;
mod cpu_pool;
mod dependency;
mod disk;
mod downloads;
mod folders;
mod gpus;
mod invocation;
mod kept;
mod kernels;
mod lifetime;
mod link;
mod log;
mod machine;
mod mask;
mod more_errors;
mod options;
mod outage;
mod outbox;
mod prefetch;
mod preparation;
mod process;
mod process_tree;
pub mod program;
mod reports;
mod reuse;
mod run_packages;
mod sampling;
mod scratch;
mod shards;
mod shell;
mod shipping;
mod slots;
mod source;
mod steps;
mod test_step;
mod transfer;
mod workbench;
mod workspace;

use std::{fs, io, num::NonZeroU32, path::PathBuf, sync::Arc};

use kernelyard_model::{AttemptId, Node};
use kernelyard_proto::{Connection, v1};
use kernelyard_toolchains::{
    Cache, Host, Toolbox, blocking, create_private, declare_private, entries_of,
};

pub use folders::Folders;
pub use link::Link;
pub use machine::Machine;
pub use options::{Options, Reach};
pub use shell::Shell;

use crate::{
    cpu_pool::CpuPool,
    disk::Disk,
    downloads::Downloads,
    gpus::{Gpus, Inventory, Probe},
    kept::Kept,
    slots::Slots,
    source::Sources,
    workspace::Workspace,
};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot work in {}: {cause}", path.display())]
    Workspace { path: PathBuf, cause: io::Error },
    #[error("cannot write to {}: {cause}", path.display())]
    Unwritable { path: PathBuf, cause: io::Error },
    #[error("the coordinator refuses this agent: {0}")]
    Refused(String),
    #[error("{0}")]
    Unreachable(String),
    #[error(
        "kernelyard.toml uses `${{{0}.root}}`, but the cell has no {0}; add it to the cell, or move that setting to an [[override]]"
    )]
    NoRoot(String),
    #[error("cannot open the cell: {0}")]
    Shell(String),
    #[error(transparent)]
    Toolchains(#[from] kernelyard_toolchains::Error),
    #[error(transparent)]
    Malformed(#[from] kernelyard_proto::Malformed),
}

impl Error {
    /// Returns whether an operator must fix the error, so that restarting the agent would not help.
    pub fn needs_operator(&self) -> bool {
        use kernelyard_toolchains::Error::{BadSetting, BadSources, CannotConfine};
        matches!(
            self,
            Self::Refused(_)
                | Self::Toolchains(BadSetting { .. } | BadSources { .. } | CannotConfine(_))
        )
    }
}

/// Runs jobs for `coordinator` until the process is interrupted.
pub async fn work(
    coordinator: Connection,
    folders: &Folders,
    options: Options,
) -> Result<(), Error> {
    let interrupted = program::interruption();
    let link = Link::new(coordinator, folders, options).await?;
    link.check_confinement().await?;
    // Running the link as a task avoids waking the main thread for each message.
    tokio::spawn(link.run(interrupted.cancelled_owned())).await.expect("the link does not panic")
}

/// The state that all of an agent's attempts share.
struct Agent {
    /// The agent's id, which only the coordinator may learn.
    id: String,
    /// The parts of the node's description that never change.
    node: Node,
    slots: Arc<Slots>,
    cpu_pool: Arc<CpuPool>,
    kept: Kept,
    toolbox: Toolbox,
    host: Arc<Host>,
    gpus: Gpus,
    probe: Probe,
    workspace: Workspace,
    disk: Disk,
    sources: Sources,
    downloads: Downloads,
    coordinator: Connection,
}

impl Agent {
    async fn new(
        coordinator: Connection,
        folders: &Folders,
        options: Options,
    ) -> Result<Arc<Self>, Error> {
        let id = uuid::Uuid::new_v4().simple().to_string();
        program::hide_environment();
        program::mark_descendants();
        program::allow_locked_memory();
        let path = folders.home.join("work");
        let workspace = create_private(&folders.home).and_then(|()| Workspace::create(&path, &id));
        let workspace = workspace.map_err(|cause| Error::Workspace { path, cause })?;
        declare_private(&entries_of(&folders.home));
        let host = options.reach.clone().host(&folders.home);
        let cache = Cache::new(folders.cache.clone()).on(host.clone());
        // Without mounts, trees that exist at the same time have different paths, and so cannot
        // share their objects.
        let takes_more = async { options.configures_in_advance && host.can_mount().await };
        let (toolbox, gpus, takes_more) =
            tokio::join!(Toolbox::probe(cache), Gpus::watch(), takes_more);
        let toolbox = toolbox?;
        let cpus = std::thread::available_parallelism().map_or(1, |cpus| cpus.get() as u32);
        let slots = options.slots.map_or((cpus / 4).clamp(2, 8), NonZeroU32::get);
        let host_name = rustix::system::uname().nodename().to_string_lossy().into_owned();
        // The boot id identifies the machine: containers on one machine have different host names,
        // but share a kernel.
        let boot = fs::read_to_string("/proc/sys/kernel/random/boot_id");
        let machine = boot.map_or_else(|_| host_name.clone(), |id| id.trim().to_owned());
        let memory = rustix::system::sysinfo();
        let memory_bytes = memory.totalram * u64::from(memory.mem_unit);
        let usable_bytes =
            cpu_pool::memory_limit().map_or(memory_bytes, |limit| limit.min(memory_bytes));
        let kept = Kept::beside(workspace.path(), &machine);
        let (most_jobs, slots) =
            (if takes_more { slots::MOST_JOBS } else { slots }, Slots::new(slots));
        Ok(Arc::new(Self {
            id,
            cpu_pool: CpuPool::new(cpus, usable_bytes, slots.clone()).into(),
            slots,
            probe: Probe::new(&options),
            disk: Disk::new(workspace.path(), options.min_free, kept.clone()),
            kept,
            node: Node {
                machine,
                name: options.name.unwrap_or(host_name),
                slots: most_jobs,
                cpus,
                memory_bytes,
                labels: options.labels,
                sandboxed_only: options.sandboxed_only,
                accepts_untrusted: options.accept_untrusted,
                ..toolbox.node()
            },
            toolbox,
            host,
            gpus,
            workspace,
            sources: Sources::default(),
            downloads: Downloads::default(),
            coordinator,
        }))
    }

    /// Returns the node's current description.
    fn report(&self, inventory: &Inventory) -> Node {
        let Node { installed, has_roots, .. } = self.toolbox.node();
        let (free_disk_bytes, short_of_disk) = (self.disk.free_bytes(), self.disk.is_short());
        Node {
            installed,
            has_roots,
            free_disk_bytes,
            short_of_disk,
            gpus: inventory.gpus.clone(),
            driver_faults: inventory.faults.clone(),
            locked_gpus: inventory.locked(),
            ..self.node.clone()
        }
    }

    fn ticket(&self, attempt: AttemptId) -> v1::Ticket {
        v1::Ticket { agent: self.id.clone(), attempt: Some(attempt.into()) }
    }
}

/// Returns the folder with samples of other programs' real output, which is not part of the
/// repository.
#[cfg(test)]
fn samples() -> PathBuf {
    std::env::var_os("KERNELYARD_SAMPLES").expect("KERNELYARD_SAMPLES is not set").into()
}
