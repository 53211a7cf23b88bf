//! Finds, measures and kills the processes that a command has started.

use std::{
    ffi::OsStr,
    fs,
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
    time::{Duration, Instant},
};

use rustix::process::{Pid, Signal, kill_process, kill_process_group};
use tokio::process::Child;

/// The variable that marks a job's processes. Its value is a path within the job's tree. Daemons
/// leave the process group, but keep their environment.
pub(crate) const MARK: &str = "KERNELYARD_TREE";

/// A time too short for process ids to wrap around. The kernel assigns them in order.
const BRIEF: Duration = Duration::from_millis(100);

/// A command and all the processes that it started. They are killed when this value is dropped.
pub(crate) struct ProcessTree {
    group: Option<Pid>,
    tree: PathBuf,
    start: Instant,
}

impl ProcessTree {
    /// Tracks `child`, which must have just started, lead a process group, and have `MARK` set to
    /// `tree`.
    pub(crate) fn of(child: &Child, tree: &Path) -> Self {
        let group = child.id().and_then(|id| Pid::from_raw(id.cast_signed()));
        group.inspect(|&pid| offer_to_oom_killer(pid));
        Self { group, tree: tree.to_owned(), start: Instant::now() }
    }

    /// Returns the ids of the processes that may belong to the command. After a brief command these
    /// are only the ids assigned since it started, because scanning every process would take longer
    /// than the command did.
    fn candidate_pids(&self) -> Vec<Pid> {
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
            // This fails if the group is already empty.
            let _ = kill_process_group(group, Signal::KILL);
        }
        kill_marked(&self.tree, || self.candidate_pids());
    }
}

/// Kills the processes of every tree in `folder`, and waits a little for them to be gone.
pub(crate) fn kill_all_under(folder: &Path) {
    kill_marked(folder, every_process);
}

fn every_process() -> Vec<Pid> {
    let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
    entries.filter_map(|entry| Pid::from_raw(entry.file_name().to_str()?.parse().ok()?)).collect()
}

/// Returns the most memory that any running process with this mark has had, in bytes.
pub(crate) fn largest_peak(mark: &Path) -> u64 {
    let peak = |pid| {
        // The process may have been started before its parent's score was set.
        offer_to_oom_killer(pid);
        let status = fs::read_to_string(format!("/proc/{pid}/status")).ok()?;
        status.split_whitespace().skip_while(|word| *word != "VmHWM:").nth(1)?.parse::<u64>().ok()
    };
    let marked = every_process().into_iter().filter(|&pid| is_marked(pid, mark));
    marked.filter_map(peak).max().unwrap_or(0) << 10
}

/// Makes the kernel kill this process or a child of it, and not the agent, when memory runs out.
fn offer_to_oom_killer(pid: Pid) {
    // This fails if the process has ended.
    let _ = fs::write(format!("/proc/{pid}/oom_score_adj"), "1000");
}

fn is_marked(pid: Pid, folder: &Path) -> bool {
    let is_ours = |variable: &[u8]| {
        let tree = variable.strip_prefix(MARK.as_bytes()).and_then(|rest| rest.strip_prefix(b"="));
        tree.is_some_and(|tree| Path::new(OsStr::from_bytes(tree)).starts_with(folder))
    };
    let environment = fs::read(format!("/proc/{pid}/environ")).unwrap_or_default();
    environment.split(|&byte| byte == 0).any(is_ours)
}

fn kill_marked(folder: &Path, candidate_pids: impl Fn() -> Vec<Pid>) {
    // A process can fork between being seen and being killed, so look until none is left.
    for _ in 0..100 {
        let marked = candidate_pids().into_iter().filter(|&pid| is_marked(pid, folder));
        if marked.filter(|&pid| kill_process(pid, Signal::KILL).is_ok()).count() == 0 {
            return;
        }
        std::thread::sleep(Duration::from_millis(5));
    }
}
