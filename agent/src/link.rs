//! Syncs with the coordinator: reports which jobs are running, and starts or stops jobs as told.

use std::{
    collections::{HashMap, HashSet},
    pin::pin,
    sync::Arc,
    time::Duration,
};

use itertools::Itertools;
use kernelyard_model::{Assignment, AttemptId, Node};
use kernelyard_proto::{
    Connection, LONGEST_PAUSE, PROTOCOL, decode_all, describe, encode_all, is_transient, pauses, v1,
};
use tokio::{
    task::{AbortHandle, JoinSet},
    time::{sleep, timeout},
};
use tonic::{Code, Status};

use crate::{
    Agent, Error, Folders, Options,
    attempt::{self, AttemptError, TreeSource},
    gpus::Inventory,
    lifetime::Lifetime,
    prefetch::Prefetch,
    workspace::Tree,
};

pub struct Link {
    agent: Arc<Agent>,
    tasks: JoinSet<()>,
    running: HashMap<AttemptId, AbortHandle>,
    /// The attempts that have been started. Each is remembered for as long as the coordinator lists
    /// it.
    started: HashSet<AttemptId>,
    trees: HashMap<AttemptId, Arc<Tree>>,
    prefetches: Vec<Prefetch>,
    /// The ids of the agents on this node that have died. They are kept until the coordinator has
    /// been told.
    dead_agents: Vec<String>,
    /// The revision of the coordinator's last response.
    revision: i64,
    lifetime: Lifetime,
}

impl Link {
    /// Inspects the node. Nothing is sent to the coordinator yet.
    pub async fn new(
        coordinator: Connection,
        folders: &Folders,
        options: Options,
    ) -> Result<Self, Error> {
        let lifetime = Lifetime::new(&options);
        let agent = Agent::new(coordinator, folders, options).await?;
        for (vendor, why) in &agent.gpus.now().absences {
            tracing::info!("no {} GPU: {why}", vendor.title());
        }
        Ok(Self {
            dead_agents: agent.workspace.dead_agents.clone(),
            agent,
            tasks: JoinSet::new(),
            running: HashMap::new(),
            started: HashSet::new(),
            trees: HashMap::new(),
            prefetches: Vec::new(),
            revision: 0,
            lifetime,
        })
    }

    /// Fails if this agent takes cells on `host` and cannot confine them.
    pub(crate) async fn check_confinement(&self) -> Result<(), Error> {
        if !self.agent.node.sandboxed_only {
            let method = self.agent.host.method_name().await?;
            tracing::info!("jobs on `host` are confined by {method}");
        }
        Ok(())
    }

    /// Runs jobs until `stop` completes, and leaves no process and no build tree behind.
    pub async fn run(mut self, stop: impl Future<Output = ()>) -> Result<(), Error> {
        let ending = self.sync_loop(stop).await;
        self.tasks.shutdown().await;
        for prefetch in self.prefetches {
            prefetch.stop().await;
        }
        let request = v1::LeaveRequest { agent: self.agent.id.clone() };
        // If the coordinator does not get this message, the lease expires anyway.
        let _ = timeout(Duration::from_secs(2), self.agent.coordinator.link().leave(request)).await;
        ending
    }

    async fn sync_loop(&mut self, stop: impl Future<Output = ()>) -> Result<(), Error> {
        let mut stop = pin!(stop);
        // Each distinct error is logged once per outage.
        let (mut has_connected, mut logged_errors) = (false, HashSet::new());
        let mut waits = pauses(LONGEST_PAUSE);
        loop {
            while let Some(ended) = self.tasks.try_join_next_with_id() {
                let task = ended.map_or_else(|error| error.id(), |(task, ())| task);
                self.running.retain(|_, handle| handle.id() != task);
            }
            // A build tree that waits for its tests keeps the agent busy, unless the coordinator is
            // unreachable and so cannot assign them.
            let is_busy =
                !self.running.is_empty() || !self.trees.is_empty() && logged_errors.is_empty();
            if let Some(why) = self.lifetime.end(is_busy) {
                tracing::info!("exiting, because {why}");
                return Ok(());
            }
            let inventory = self.agent.gpus.now();
            let (mut client, request) = (self.agent.coordinator.link(), self.report(&inventory));
            let locked =
                request.node.iter().flat_map(|node| node.locked_gpus.clone()).collect_vec();
            let call = async {
                if !logged_errors.is_empty() {
                    sleep(waits.next().unwrap_or(LONGEST_PAUSE)).await;
                }
                client.sync(request).await
            };
            // The end of an attempt needs no new sync request: its results make the coordinator
            // answer the pending request.
            let answer = tokio::select! {
                biased;
                () = &mut stop => return Ok(()),
                answer = call => answer,
                () = self.agent.gpus.change_from(&inventory, &locked) => continue,
                () = self.lifetime.next_change() => continue,
            };
            match answer {
                Ok(orders) => {
                    if !has_connected || !logged_errors.is_empty() {
                        let Node { name, slots, .. } = &self.agent.node;
                        tracing::info!(name, slots, gpus = inventory.gpus.len(), "connected");
                    }
                    has_connected = true;
                    logged_errors.clear();
                    // Retry well within a lease, because a restarted coordinator waits only that
                    // long for its agents.
                    let lease = Duration::from_millis(orders.get_ref().lease_milliseconds);
                    waits = pauses(LONGEST_PAUSE.min(lease / 3));
                    self.apply_response(orders.into_inner())?;
                }
                Err(status) if is_refusal(&status) => {
                    return Err(Error::Refused(describe(&status)));
                }
                // After the first connection any other error is retried, because a proxy that is
                // being reconfigured may answer anything.
                Err(status) if has_connected || is_transient(&status) => {
                    if logged_errors.insert(describe(&status)) {
                        tracing::warn!("{}; trying again", describe(&status));
                    }
                }
                Err(status) => return Err(Error::Unreachable(describe(&status))),
            }
        }
    }

    fn report(&self, inventory: &Inventory) -> v1::SyncRequest {
        v1::SyncRequest {
            protocol: PROTOCOL,
            agent: self.agent.id.clone(),
            node: Some(
                Node { is_retiring: self.lifetime.is_retiring(), ..self.agent.report(inventory) }
                    .into(),
            ),
            running: encode_all(self.running.keys().copied()),
            trees: encode_all(self.trees.keys().copied()),
            dead: self.dead_agents.clone(),
            revision: self.revision,
        }
    }

    fn apply_response(&mut self, orders: v1::SyncResponse) -> Result<(), Error> {
        self.dead_agents.clear();
        self.agent
            .host
            .set_coordinators_files(orders.private_paths.iter().map(Into::into).collect());
        let assignments: Vec<Assignment> = decode_all(orders.assignments)?;
        let needed_trees: Vec<AttemptId> = decode_all(orders.trees)?;
        let kept: Vec<AttemptId> = decode_all(orders.running)?;
        let wanted: HashSet<_> =
            assignments.iter().map(|assignment| assignment.attempt).chain(kept).collect();
        self.revision = orders.revision;

        // Aborting an attempt's task kills its processes.
        self.running
            .extract_if(|attempt, _| !wanted.contains(attempt))
            .for_each(|(_, task)| task.abort());
        self.started.retain(|attempt| wanted.contains(attempt));
        // Drop unneeded trees before starting jobs, so that new trees can reuse their paths.
        self.trees.retain(|attempt, _| needed_trees.contains(attempt));
        for assignment in assignments {
            if !self.running.contains_key(&assignment.attempt) {
                self.start(assignment);
            }
        }
        let next_jobs: Vec<Assignment> = decode_all(orders.prefetches)?;
        self.prefetches.retain(|prefetch| next_jobs.iter().any(|next| prefetch.is_for(next)));
        for next in next_jobs {
            if !self.prefetches.iter().any(|prefetch| prefetch.is_for(&next)) {
                self.prefetches.push(Prefetch::start(self.agent.clone(), next));
            }
        }
        Ok(())
    }

    fn start(&mut self, assignment: Assignment) {
        let attempt = assignment.attempt;
        let prefetch = self.prefetches.extract_if(.., |own| own.is_for(&assignment)).next();
        let tree = match (assignment.build, prefetch) {
            _ if !self.started.insert(attempt) => Err(AttemptError::AlreadyEnded),
            (_, Some(prefetch)) => Ok(TreeSource::Prefetch(prefetch)),
            _ if assignment.ships => {
                Ok(TreeSource::Own(self.agent.workspace.tree(&assignment.spec)))
            }
            (Some(build), _) => {
                self.trees.get(&build).cloned().map(TreeSource::Own).ok_or(AttemptError::NoTree)
            }
            (None, _) => {
                let tree = self.agent.workspace.tree(&assignment.spec);
                self.trees.insert(attempt, tree.clone());
                Ok(TreeSource::Own(tree))
            }
        };
        tracing::info!(%attempt, kind = %assignment.spec.kind, "starting a job");
        // The claim is made here, because tasks do not start in the order in which they are spawned.
        let claim = self.agent.slots.claim(&assignment);
        let task = self.tasks.spawn(attempt::run(self.agent.clone(), assignment, tree, claim));
        self.running.insert(attempt, task);
    }
}

/// Returns whether the coordinator itself rejects this agent, so that retrying would not help.
fn is_refusal(status: &Status) -> bool {
    use Code::{FailedPrecondition, InvalidArgument, PermissionDenied, Unauthenticated};
    matches!(
        status.code(),
        Unauthenticated | PermissionDenied | FailedPrecondition | InvalidArgument
    ) && !is_transient(status)
}
