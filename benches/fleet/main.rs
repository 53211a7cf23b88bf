//! Load-tests a real `kernelyard serve` with thousands of simulated agents, each with its own token
//! and gRPC connection.
//!
//! Run it with `cargo bench --bench fleet [-- AGENTS WAITING_JOBS [CELLS]]`, where `CELLS` is
//! `builds`, `host-gpu` or `sandbox-gpu`. If the sizes are given, `KERNELYARD_DATABASE` may name an
//! empty database to use.

mod agent;

use std::{
    fs,
    io::{BufRead, BufReader},
    process::{Child, Command, Stdio},
    time::Duration,
};

use itertools::Itertools;
use kernelyard_agent::program;
use kernelyard_model::Verdict;
use kernelyard_proto::{Connection, Credentials, Numbered, v1};
use kernelyard_reports::{Role, RunState};
use kernelyard_sources::Snapshot;
use tempfile::TempDir;
use tokio::{
    sync::{mpsc, watch},
    task::JoinSet,
    time::{Instant, sleep},
};

const CELLS_A_RUN: usize = 1000;
const PROJECTS: usize = 10;
const TIMED_SUBMISSIONS: usize = 500;

/// What each cell consists of.
#[derive(Clone, Copy, PartialEq, strum::Display, strum::EnumString)]
#[strum(serialize_all = "kebab-case")]
enum Cells {
    /// One build job.
    Builds,
    /// A build job, and a test with a GPU on the same node.
    HostGpu,
    /// A build job, and a test with a GPU on any node.
    SandboxGpu,
}

impl Cells {
    fn keys(self) -> &'static str {
        match self {
            Self::Builds => "",
            Self::HostGpu => "axes.vendor = 'nvidia'\ntest = [{ command = ['true'] }]",
            Self::SandboxGpu => {
                "axes.vendor = 'nvidia'\naxes.os = 'debian-12'\ntest = [{ command = ['true'] }]"
            }
        }
    }

    fn jobs(self) -> usize {
        if self == Self::Builds { 1 } else { 2 }
    }
}

/// The simulated agents share the machine with the coordinator, so they should use as little CPU
/// time as possible.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

#[tokio::main(flavor = "current_thread")]
async fn main() {
    program::allow_many_files();
    let sizes = std::env::args().filter_map(|argument| argument.parse().ok()).collect_tuple();
    let cells = std::env::args().find_map(|argument| argument.parse().ok());
    let usual = vec![
        (5000, 100_000, Cells::Builds),
        (5000, 10_000, Cells::Builds),
        (5000, 10_000, Cells::HostGpu),
        (5000, 10_000, Cells::SandboxGpu),
    ];
    let chosen = |(agents, waiting)| vec![(agents, waiting, cells.unwrap_or(Cells::Builds))];
    println!(
        "cells       agents  waiting  jobs/s  CPU a job  peak memory  to start: median    p99"
    );
    for (agents, waiting, cells) in sizes.map_or(usual, chosen) {
        measure(agents, waiting, cells).await;
    }
}

async fn measure(agents: usize, waiting: usize, cells: Cells) {
    let server = Server::start().await;
    let ((gate, is_open), (starts, mut started)) =
        (watch::channel(true), mpsc::unbounded_channel());
    let (bench, mut fleet) =
        (agent::Controls { is_open, starts, has_gpu: cells != Cells::Builds }, JoinSet::new());
    for number in 0..agents {
        let request = v1::CreateTokenRequest { role: Role::Agent.number(), ..Default::default() };
        let token = server.admin.tokens().create_token(request).await.unwrap().into_inner().token;
        fleet.spawn(agent::work(connect(&server.url, token), number, bench.clone()));
    }
    while server.fleet().await.nodes.len() < agents {
        sleep(Duration::from_millis(500)).await;
    }

    let mut delays = Vec::new();
    for number in 0..TIMED_SUBMISSIONS {
        sleep(Duration::from_millis(fastrand::u64(20..40))).await;
        let start = Instant::now();
        server.submit(number, 1, cells).await;
        delays.push(started.recv().await.unwrap() - start);
        for _ in 1..cells.jobs() {
            started.recv().await.unwrap();
        }
    }
    delays.sort();
    server.wait_for_runs().await;

    gate.send_replace(false);
    let (builds, jobs) = (agents + waiting, (agents + waiting) * cells.jobs());
    for (number, first) in (0..builds).step_by(CELLS_A_RUN).enumerate() {
        server.submit(TIMED_SUBMISSIONS + number, CELLS_A_RUN.min(builds - first), cells).await;
    }
    assert_eq!(
        server.fleet().await.waiting.iter().map(|backlog| backlog.jobs as usize).sum::<usize>(),
        waiting
    );
    let (start, cpu) = (Instant::now(), server.cpu_seconds());
    gate.send_replace(true);
    for _ in 0..jobs {
        started.recv().await.unwrap();
    }
    server.wait_for_runs().await;
    assert!(
        started.is_empty() && fleet.try_join_next().is_none(),
        "a job ran twice, or an agent has stopped"
    );

    let rate = jobs as f64 / start.elapsed().as_secs_f64();
    let micros = (server.cpu_seconds() - cpu) / jobs as f64 * 1e6;
    let [median, p99] =
        [50, 99].map(|percentile| delays[delays.len() * percentile / 100].as_secs_f64() * 1e3);
    println!(
        "{cells:11} {agents:6} {waiting:8} {rate:7.0} {micros:7.0} µs {:8} MiB {median:14.1} ms {p99:4.1} ms",
        server.peak_mib()
    );
}

struct Server {
    process: Child,
    url: String,
    admin: Connection,
    source: String,
    _home: TempDir,
}

impl Server {
    async fn start() -> Self {
        // Avoid /tmp: it may be in memory, where a database commit costs nothing.
        let home = TempDir::new_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
        let command = |arguments: &str| {
            let mut command = Command::new(env!("CARGO_BIN_EXE_kernelyard"));
            command
                .args(arguments.split(' '))
                .env_remove("KERNELYARD_COORDINATOR")
                .env("KERNELYARD_LOG", "kernelyard=warn");
            command
                .env("KERNELYARD_HOME", home.path())
                .env("KERNELYARD_CACHE", home.path().join("cache"));
            command
        };
        let token =
            String::from_utf8(command("token create --role admin").output().unwrap().stdout)
                .unwrap();
        let mut process =
            command("serve --listen 127.0.0.1:0").stdout(Stdio::piped()).spawn().unwrap();
        let line = BufReader::new(process.stdout.take().unwrap()).lines().next().unwrap().unwrap();
        let url = line.replace("listening on ", "");

        let (admin, project) = (connect(&url, token), TempDir::new().unwrap());
        fs::write(project.path().join("CMakeLists.txt"), "").unwrap();
        let snapshot = Snapshot::take(project.path(), &[]).unwrap();
        let source = admin.put_source(&snapshot.manifest, snapshot.blobs()).await.unwrap();
        Self { process, url, admin, source, _home: home }
    }

    async fn submit(&self, number: usize, count: usize, cells: Cells) {
        let file = format!(
            "axes.n = {:?}\ndiscover.command = []\ncompile.command = ['true', '${{n}}']\n{}",
            (0..count).collect_vec(),
            cells.keys()
        );
        let request = v1::SubmitRequest {
            key: number.to_string(),
            project: format!("project-{}", number % PROJECTS),
            plan: Some(v1::PlanRequest { file, ..Default::default() }),
            origin: Some(v1::Origin { source: self.source.clone(), ..Default::default() }),
            ..Default::default()
        };
        self.admin.runs().submit(request).await.unwrap();
    }

    async fn fleet(&self) -> v1::Fleet {
        self.admin.nodes().get_fleet(v1::GetFleetRequest {}).await.unwrap().into_inner()
    }

    async fn wait_for_runs(&self) {
        loop {
            let runs = self.admin.list_runs(Default::default()).await.unwrap();
            if runs.iter().all(|run| run.state != RunState::Running) {
                return assert!(runs.iter().all(|run| run.verdict == Some(Verdict::Pass)));
            }
            sleep(Duration::from_millis(100)).await;
        }
    }

    fn read(&self, file: &str) -> String {
        fs::read_to_string(format!("/proc/{}/{file}", self.process.id())).unwrap()
    }

    /// Returns the server's user and system CPU time, added together.
    fn cpu_seconds(&self) -> f64 {
        self.read("stat")
            .split(' ')
            .skip(13)
            .take(2)
            .map(|ticks| ticks.parse::<f64>().unwrap() / 100.0)
            .sum()
    }

    fn peak_mib(&self) -> u64 {
        let status = self.read("status");
        status
            .split_whitespace()
            .skip_while(|word| *word != "VmHWM:")
            .nth(1)
            .unwrap()
            .parse::<u64>()
            .unwrap()
            >> 10
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.process.kill().and_then(|()| self.process.wait()).unwrap();
    }
}

fn connect(url: &str, token: String) -> Connection {
    Connection::new(url, Credentials { token: Some(token), authority: None }).unwrap()
}
