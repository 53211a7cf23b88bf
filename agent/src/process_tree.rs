//! Finding and killing all that a command has started.

use std::{
    ffi::OsStr,
    fs,
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
    time::{Duration, Instant},
};

use rustix::process::{Pid, Signal, kill_process, kill_process_group};
use tokio::process::Child;

/// Holds a path within the job's tree. Daemons leave the process group, but keep their environment.
pub(crate) const MARK: &str = "KERNELYARD_TREE";

/// The kernel hands out ids in order, and cannot go through all of them in this time.
const BRIEF: Duration = Duration::from_millis(100);

/// A command and all that it started. They are killed when this is dropped.
pub(crate) struct ProcessTree {
    group: Option<Pid>,
    tree: PathBuf,
    start: Instant,
}

impl ProcessTree {
    /// `child` must be new, lead a process group, and bear the mark of `tree`.
    pub(crate) fn of(child: &Child, tree: &Path) -> Self {
        let group = child.id().and_then(|id| Pid::from_raw(id.cast_signed()));
        Self { group, tree: tree.to_owned(), start: Instant::now() }
    }

    /// Reading every process of the machine would take longer than a brief command itself.
    fn suspects(&self) -> Vec<Pid> {
        let newer = || {
            let (first, load) = (self.group?.as_raw_pid(), fs::read_to_string("/proc/loadavg"));
            let last: i32 = load.ok()?.split_whitespace().last()?.parse().ok()?;
            let is_sure = self.start.elapsed() < BRIEF && first <= last;
            is_sure.then(|| (first..=last).filter_map(Pid::from_raw).collect())
        };
        newer().unwrap_or_else(every_process)
    }
}

impl Drop for ProcessTree {
    fn drop(&mut self) {
        if let Some(group) = self.group {
            // It fails if the group is empty already.
            let _ = kill_process_group(group, Signal::KILL);
        }
        kill_marked(&self.tree, || self.suspects());
    }
}

/// Kills the processes of every tree in `folder`, and waits a little for them to be gone.
pub(crate) fn kill_all_under(folder: &Path) {
    kill_marked(folder, every_process);
}

fn every_process() -> Vec<Pid> {
    let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
    entries.filter_map(|it| Pid::from_raw(it.file_name().to_str()?.parse().ok()?)).collect()
}

fn kill_marked(folder: &Path, suspects: impl Fn() -> Vec<Pid>) {
    let is_ours = |variable: &[u8]| {
        let tree = variable.strip_prefix(MARK.as_bytes()).and_then(|rest| rest.strip_prefix(b"="));
        tree.is_some_and(|tree| Path::new(OsStr::from_bytes(tree)).starts_with(folder))
    };
    let is_marked = |pid: &Pid| {
        let environment = fs::read(format!("/proc/{pid}/environ")).unwrap_or_default();
        environment.split(|&byte| byte == 0).any(is_ours)
    };
    // A process can fork between being seen and being killed, so look until none is left.
    for _ in 0..100 {
        let marked = suspects().into_iter().filter(is_marked);
        if marked.filter(|&pid| kill_process(pid, Signal::KILL).is_ok()).count() == 0 {
            return;
        }
        std::thread::sleep(Duration::from_millis(5));
    }
}
