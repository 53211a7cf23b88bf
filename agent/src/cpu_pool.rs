//! Shares a node's CPUs and memory among its compiles.
//!
//! A build may start as many compilers as the node has CPUs, but the launcher of each one first asks
//! for a token. It writes `+` to one pipe, reads a line from another, and writes `-` when it has ended.

use std::{convert::Infallible, fs, io, path::Path, sync::Arc, time::Duration};

use futures::{StreamExt, stream::FuturesUnordered};
use kernelyard_builds::TreePaths;
use rustix::fs::{CWD, Mode, mkfifoat};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::unix::pipe,
    sync::{Semaphore, SemaphorePermit},
    time::timeout,
};

use crate::{kept::Peak, slots::Slots};

/// A build without any token waits only this long for a CPU and for memory, so that it does
/// not time out behind another build's compilers that never end.
const LONGEST_WAITS: [Duration; 2] = [Duration::from_secs(5), Duration::from_secs(120)];

pub(crate) struct CpuPool {
    cpus: u32,
    /// The memory that compilers may use together.
    mebibytes: u32,
    free_cpus: Semaphore,
    free_mebibytes: Semaphore,
    slots: Arc<Slots>,
}

/// The right to run one compiler.
struct Token<'a> {
    _memory: Option<SemaphorePermit<'a>>,
    _cpu: Option<SemaphorePermit<'a>>,
}

/// The agent's ends of the pipes in one tree.
pub(crate) struct Pipes {
    requests: pipe::Receiver,
    grants: pipe::Sender,
}

impl CpuPool {
    /// Creates the pool. A tenth of the memory is left for everything else.
    pub(crate) fn new(cpus: u32, memory_bytes: u64, slots: Arc<Slots>) -> Self {
        let mebibytes = ((memory_bytes >> 20) * 9 / 10).clamp(1, u32::MAX.into()) as u32;
        let [free_cpus, free_mebibytes] =
            [cpus, mebibytes].map(|count| Semaphore::new(count as usize));
        Self { cpus, mebibytes, free_cpus, free_mebibytes, slots }
    }

    pub(crate) fn cpus(&self) -> u32 {
        self.cpus
    }

    /// Returns how many compilers a build may run at once without tokens: its part of what the
    /// running jobs share.
    pub(crate) fn share(&self, peak: &Peak) -> u32 {
        let jobs = self.slots.in_use().max(1);
        self.cpus.div_ceil(jobs).min(self.mebibytes / jobs / self.need(peak)).max(1)
    }

    fn need(&self, peak: &Peak) -> u32 {
        (peak.bytes() >> 20).clamp(1, self.mebibytes.into()) as u32
    }

    async fn token(&self, peak: &Peak, is_first: bool) -> Token<'_> {
        let [for_cpu, for_memory] = if is_first { LONGEST_WAITS } else { [Duration::MAX; 2] };
        let memory = timeout(for_memory, self.free_mebibytes.acquire_many(self.need(peak))).await;
        let cpu = timeout(for_cpu, self.free_cpus.acquire()).await;
        let [_memory, _cpu] = [memory, cpu].map(|permit| permit.ok()?.ok());
        Token { _memory, _cpu }
    }

    /// Answers one build's requests. Its tokens return to the pool when the future is dropped.
    pub(crate) async fn serve(
        &self,
        Pipes { mut requests, mut grants }: Pipes,
        peak: &Peak,
    ) -> Infallible {
        let (mut wanted, mut held, mut buffer) = (0_usize, Vec::new(), [0; 256]);
        // A build queues for one token at a time, so that builds take turns.
        let mut next = FuturesUnordered::new();
        loop {
            if wanted > 0 && next.is_empty() {
                next.push(self.token(peak, held.is_empty()));
            }
            tokio::select! {
                Ok(length @ 1..) = requests.read(&mut buffer) => for sign in &buffer[..length] {
                    match sign {
                        b'+' => wanted += 1,
                        _ if held.pop().is_some() && held.is_empty() => next.clear(),
                        _ => {}
                    }
                },
                Some(token) = next.next() => {
                    wanted -= 1;
                    held.push(token);
                    // The pipe is open at both ends, so this cannot fail.
                    let _ = grants.write_all(b"\n").await;
                }
                else => std::future::pending().await,
            }
        }
    }
}

impl Pipes {
    /// Creates the pipes beside the tree's launcher, while no command is running in the tree.
    pub(crate) fn create(tree: &TreePaths) -> io::Result<Self> {
        let paths = ["requests", "grants"].map(|name| tree.launcher().with_extension(name));
        let create = |path: &Path| mkfifoat(CWD, path, Mode::from_raw_mode(0o600));
        let remove_all = || paths.iter().for_each(|path| _ = fs::remove_file(path));
        // An earlier compile in this tree has left its pipes.
        remove_all();
        let mut options = pipe::OpenOptions::new();
        let mut open = || {
            paths.iter().try_for_each(|path| create(path))?;
            let options = options.read_write(true);
            Ok(Self {
                requests: options.open_receiver(&paths[0])?,
                grants: options.open_sender(&paths[1])?,
            })
        };
        // A launcher would wait for ever at a pipe that nobody serves.
        open().inspect_err(|_| remove_all())
    }
}

/// Returns the memory that the agent's control group may use, if it has a limit.
pub(crate) fn memory_limit() -> Option<u64> {
    let groups = fs::read_to_string("/proc/self/cgroup").ok()?;
    let own = groups.lines().find_map(|line| line.strip_prefix("0::/"))?;
    let limit = |group: &Path| {
        let file = Path::new("/sys/fs/cgroup").join(group).join("memory.max");
        fs::read_to_string(file).ok()?.trim().parse().ok()
    };
    Path::new(own).ancestors().filter_map(limit).min()
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;
    use kernelyard_model::{AttemptId, JobId};

    use super::*;
    use crate::kept::Kept;

    fn peak(folder: &Path, gibibytes: u64) -> Peak {
        let peak = Peak::recall(&Kept::beside(&folder.join("agent"), "boot"), "cell".to_owned());
        peak.observe(gibibytes << 30);
        peak
    }

    #[tokio::test]
    async fn tokens_run_out_with_the_cpus_or_with_the_memory() {
        let folder = tempfile::tempdir().unwrap();
        for (gibibytes, expected) in [(1, 8), (4, 3), (100, 1)] {
            let (pool, peak) =
                (CpuPool::new(8, 16 << 30, Slots::new(1)), peak(folder.path(), gibibytes));
            let tokens: Vec<_> =
                std::iter::from_fn(|| pool.token(&peak, false).now_or_never()).collect();
            assert_eq!(tokens.len(), expected);
            assert_eq!(pool.share(&peak) as usize, expected);
        }
    }

    #[test]
    fn a_build_without_tokens_shares_the_cpus_with_the_running_jobs() {
        let folder = tempfile::tempdir().unwrap();
        let slots = Slots::new(4);
        let (pool, peak) = (CpuPool::new(64, 512 << 30, slots.clone()), peak(folder.path(), 1));
        let claim = |job| slots.claim_at((true, AttemptId { job: JobId(job), number: 1 }));
        let mut jobs = vec![claim(0)];
        assert_eq!(pool.share(&peak), 64);
        jobs.extend((1..6).map(claim));
        assert_eq!(pool.share(&peak), 16);
    }

    #[test]
    fn a_peak_outlasts_its_build() {
        let folder = tempfile::tempdir().unwrap();
        fs::create_dir(folder.path().join("agent")).unwrap();
        drop(peak(folder.path(), 3));
        assert_eq!(peak(folder.path(), 1).bytes(), 3 << 30);
    }
}
