//! A simulated agent, which makes the same calls as a real agent but runs nothing.

use std::collections::HashSet;

use kernelyard_model::{Assignment, AttemptId, Backend, Facts, Gpu, Node, Outcome, Vendor};
use kernelyard_proto::{Connection, PROTOCOL, decode_all, encode_all, persist, v1};
use tokio::{
    sync::{mpsc, watch},
    task::JoinSet,
    time::Instant,
};

#[derive(Clone)]
pub(crate) struct Controls {
    /// No job ends while this is false.
    pub is_open: watch::Receiver<bool>,
    pub has_gpu: bool,
    pub starts: mpsc::UnboundedSender<Instant>,
}

pub(crate) async fn work(coordinator: Connection, number: usize, bench: Controls) {
    let (id, name) = (format!("{:032x}", fastrand::u128(..)), format!("node-{number}"));
    let gpu = Gpu {
        vendor: Vendor::Nvidia,
        id: format!("GPU-{id}"),
        model: "NVIDIA H100".to_owned(),
        ..Gpu::default()
    };
    let node = Node {
        gpus: bench.has_gpu.then_some(gpu).into_iter().collect(),
        sandboxes: vec![Backend::Bubblewrap],
        has_roots: true,
        machine: name.clone(),
        name,
        slots: 1,
        cpus: 64,
        // Real nodes differ slightly from each other, so these do too.
        memory_bytes: (512 << 30) + number as u64,
        free_disk_bytes: 1 << 40,
        installed: (0..10).map(|minor| format!("cuda-12.{minor}-{:016x}", number % 7)).collect(),
        ..Node::default()
    };
    let (mut tasks, mut running, mut revision) = (JoinSet::new(), HashSet::new(), 0);
    let mut trees: Vec<AttemptId> = Vec::new();
    loop {
        while let Some(ended) = tasks.try_join_next() {
            running.remove(&ended.unwrap());
        }
        let report = || v1::SyncRequest {
            protocol: PROTOCOL,
            agent: id.clone(),
            node: Some(node.clone().into()),
            running: encode_all(running.iter().copied()),
            trees: encode_all(trees.clone()),
            dead: Vec::new(),
            revision,
        };
        let orders = persist(|| async { coordinator.link().sync(report()).await }).await;
        let orders = orders.unwrap().into_inner();
        (revision, trees) = (orders.revision, decode_all(orders.trees).unwrap());
        let kept: Vec<AttemptId> = decode_all(orders.running).unwrap();
        running.retain(|attempt| kept.contains(attempt));
        for job in decode_all::<_, Assignment>(orders.assignments).unwrap() {
            bench.starts.send(Instant::now()).unwrap();
            running.insert(job.attempt);
            tasks.spawn(pass(
                coordinator.clone(),
                (id.clone(), node.name.clone()),
                job,
                bench.is_open.clone(),
            ));
        }
    }
}

async fn pass(
    coordinator: Connection,
    (agent, node): (String, String),
    job: Assignment,
    mut is_open: watch::Receiver<bool>,
) -> AttemptId {
    is_open.wait_for(|is_open| *is_open).await.unwrap();
    let mut checks = job.spec.checks();
    checks.iter_mut().for_each(|check| check.outcome = Some(Outcome::Passed));
    let results = v1::DeliverRequest {
        ticket: Some(v1::Ticket { agent, attempt: Some(job.attempt.into()) }),
        checks: encode_all(checks),
        facts: Some(Facts { node: Some(node), ..Facts::default() }.into()),
        short_logs: [(0, "$ true\n".to_owned())].into(),
        ..Default::default()
    };
    persist(|| async { coordinator.link().deliver(results.clone()).await }).await.unwrap();
    job.attempt
}
