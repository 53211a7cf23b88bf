//! Runs one attempt at a job: prepares its environment, then runs its checks in order.

use std::{
    io,
    sync::Arc,
    time::{Duration, Instant},
};

use itertools::Itertools;
use kernelyard_model::{
    Assignment, CheckResult, Facts, Gpu, JobKind, Outcome, Step, Vendor, fingerprint,
};
use tokio::{sync::SemaphorePermit, time::sleep};

use crate::{
    Agent,
    gpus::Lease,
    kept::Peak,
    mask::Mask,
    outbox::Outbox,
    prefetch::Prefetch,
    reuse::{self, BuildStart},
    run_packages::RunLink,
    shipping,
    slots::Claim,
    steps::Steps,
    transfer::TransferError,
    workbench::{CompilerCache, Side, Workbench},
    workspace::{self, Tree},
};

/// How often an attempt that waits for a locked GPU checks whether other GPUs are free. The
/// interval is long enough for the coordinator to learn which GPUs are locked.
const LOOK_AROUND_EVERY: Duration = Duration::from_millis(700);
/// The last attempt that may hand its job back to get other GPUs. Each hand-back uses up one of the
/// job's attempts.
const MOST_HAND_BACKS: u32 = 4;

/// Why an attempt could not do its job. None of these is the project's fault.
#[derive(Debug, thiserror::Error)]
pub(crate) enum AttemptError {
    #[error("the agent ended the job without a result")]
    AlreadyEnded,
    #[error("the agent no longer has the build tree")]
    NoTree,
    #[error("the coordinator no longer has the secret `{0}`")]
    NoSecret(String),
    #[error("cannot copy the build tree: {0}")]
    Copy(#[source] io::Error),
    #[error("cannot get the build tree: {0}")]
    Fetch(#[source] TransferError),
    #[error("cannot send the build tree: {0}")]
    Send(#[source] TransferError),
    #[error("cannot get the source: {0}")]
    Source(#[source] TransferError),
    #[error("cannot read the tree: {0}")]
    Read(#[source] io::Error),
    #[error("cannot lock a GPU: {0}")]
    Lock(#[source] io::Error),
    #[error(transparent)]
    Environment(#[from] crate::Error),
}

/// Where an attempt gets the tree that it works in.
pub(crate) enum TreeSource {
    Own(Arc<Tree>),
    Prefetch(Prefetch),
}

/// Runs an attempt and delivers its results. `tree` is the tree to work in, or the reason why the
/// job cannot run.
pub(crate) async fn run(
    agent: Arc<Agent>,
    assignment: Assignment,
    tree: Result<TreeSource, AttemptError>,
    claim: Option<Claim>,
) {
    let (outbox, courier) =
        Outbox::new(agent.coordinator.clone(), agent.ticket(assignment.attempt));
    let work = async move {
        let mut permit = None;
        if let Some(claim) = claim.as_ref().filter(|claim| !claim.has_slot()) {
            outbox.announce_wait_for_slot();
            permit = claim.wait_to_begin(&agent, &outbox.ticket, &assignment.spec).await;
        }
        agent.disk.wait_for_room().await;
        let (tree, is_fetched) = match tree {
            Ok(TreeSource::Own(tree)) => (Ok(tree), false),
            Ok(TreeSource::Prefetch(prefetch)) => {
                outbox.announce("fetching the build tree and its toolchains");
                let fetched = prefetch.tree().await;
                let is_fetched = fetched.is_some();
                (Ok(fetched.unwrap_or_else(|| agent.workspace.tree(&assignment.spec))), is_fetched)
            }
            Err(reason) => (Err(reason), false),
        };
        let mut attempt = Attempt {
            agent: &agent,
            assignment: &assignment,
            outbox,
            mask: Mask::new(assignment.secrets.values()),
            facts: Facts { node: Some(agent.node.name.clone()), ..Facts::default() },
            start: Instant::now(),
            outset: None,
            is_fetched,
            in_advance: claim.as_ref().zip(permit),
        };
        let failure = match &tree {
            Ok(tree) => attempt.work_in(tree).await.err(),
            Err(_) => None,
        };
        if let Some(reason) = failure.as_ref().or(tree.as_ref().err()) {
            attempt.give_up(&reason.to_string());
        }
    };
    tokio::join!(work, courier);
}

struct Attempt<'a> {
    agent: &'a Agent,
    assignment: &'a Assignment,
    outbox: Outbox,
    mask: Mask,
    facts: Facts,
    start: Instant,
    /// The state before the build started. Only set if the build may become a cached build.
    outset: Option<BuildStart>,
    /// Whether the build tree was fetched before the attempt began.
    is_fetched: bool,
    /// Set while the attempt runs its first step without a slot.
    in_advance: Option<(&'a Claim, SemaphorePermit<'a>)>,
}

impl Attempt<'_> {
    /// Prepares the environment and runs the checks. An error means that the node or a download
    /// failed before any check began.
    async fn work_in(&mut self, tree: &Arc<Tree>) -> Result<(), AttemptError> {
        let Self { agent, assignment, ref outbox, .. } = *self;
        let Assignment { spec, ships, secrets, gpus: booked, .. } = assignment;
        if spec.kind == JobKind::Device
            && spec.steps.iter().all(|step| spec.lacks_gpus(step, booked.len()))
        {
            let steps = spec.steps.iter().chain(spec.base.iter().flat_map(|base| &base.steps));
            self.deliver(0, steps.map(|step| self.without_gpus(step)).collect());
            return Ok(());
        }
        let (built, copy) = (tree, self.private_copy(tree).await?);
        let tree = copy.as_ref().unwrap_or(tree);
        let _turn = if copy.is_some() || self.is_fetched {
            None
        } else if assignment.shares_tree {
            Some(tree.take_turn_in_a_copy().await.map_err(AttemptError::Copy)?)
        } else if *ships && spec.kind == JobKind::Device {
            outbox.announce("fetching the build tree");
            let fetched = shipping::fetch(agent, &outbox.ticket, tree.clone()).await;
            fetched.map_err(AttemptError::Fetch)?;
            None
        } else {
            outbox.announce("copying the source");
            let turn = tree.take_turn(agent, Some(&outbox.ticket), spec).await;
            Some(turn.map_err(AttemptError::Source)?)
        };
        if let Some(name) = spec.all_secrets().find(|name| !secrets.contains_key(*name)) {
            return Err(AttemptError::NoSecret(name.to_owned()));
        }
        tree.places().remove_unsafe_entries().map_err(AttemptError::Read)?;
        let build_cache = reuse::recall(agent, &outbox.ticket, spec).await;
        let mut sides = Vec::new();
        let originals = built.places().sides(spec).into_iter().map(|(_, places)| places);
        for ((spec, places), original) in tree.places().sides(spec).into_iter().zip(originals) {
            let progress = outbox.progress();
            let run = RunLink { coordinator: &agent.coordinator, ticket: &outbox.ticket };
            let mut workbench =
                Workbench::prepare(agent, &spec.setup, &places, Some(&run), &progress).await?;
            workbench.find_roots(spec).await?;
            match (spec.kind, built.site.get()) {
                (JobKind::Build, _) if sides.is_empty() => {
                    _ = built.site.set(workbench.site(&spec.setup))
                }
                (JobKind::Device, Some(site)) => {
                    workbench.stand_in_for(&original, site, &spec.setup);
                }
                _ => {}
            }
            if spec.steps.iter().any(|step| step.check.is_build()) {
                workbench.link_driver_stubs(&spec.setup).await?;
            }
            workbench.secrets = secrets.clone();
            workbench.secrets.retain(|name, _| spec.secrets.contains(name));
            if let Some(build_cache) = &build_cache {
                match reuse::reuse_cached_build(agent, &outbox.ticket, build_cache, workbench).await
                {
                    Some(needed) => workbench = needed,
                    None => return Ok(()),
                }
                CompilerCache::add_to(&mut workbench, agent, (spec, build_cache), &progress).await;
                let peak_key = fingerprint(&(&build_cache.project, workspace::kin(spec)));
                workbench.peak = Peak::recall(&agent.kept, peak_key);
                // One side of an untrusted gate could alter what the other side builds.
                if spec.setup.confinement.is_none() {
                    agent.downloads.add_to(&mut workbench, agent, build_cache.run);
                    workbench.build_cache = Some(build_cache.clone());
                    let source = agent.sources.get(agent, Some(&outbox.ticket), &spec.source);
                    workbench.source = Some(source.await.map_err(AttemptError::Source)?);
                }
            }
            sides.push(Side { spec, workbench: Arc::new(workbench) });
        }
        if build_cache.is_some() {
            self.outset = Some(BuildStart::now(sides[0].workbench.clone()).await);
        }
        let Workbench { environment, seen, unbuildable, .. } = &*sides[0].workbench;
        let facts = &mut self.facts;
        facts.tools.clone_from(&environment.tools);
        facts.packages = environment.packages();
        facts.source_folder = Some(seen.source().display().to_string());

        facts.device_code.unbuildable.clone_from(unbuildable);
        let toolkit = environment.toolkits.last().map(|supplied| &supplied.toolkit);
        facts.device_code.toolkit = toolkit
            .filter(|own| own.version.is_some() && spec.setup.vendor != Vendor::Cpu)
            .cloned();

        let inventory = agent.gpus.now();
        if !booked.iter().all(|id| inventory.gpus.iter().any(|gpu| gpu.id == *id)) {
            self.outbox.hand_back("its GPU had disappeared from the node");
            return Ok(());
        }
        let lease = self.lease(&inventory.gpus).await.map_err(AttemptError::Lock)?;
        let Some(lease) = lease else {
            self.outbox.hand_back("another kernelyard process had just locked its GPU");
            return Ok(());
        };
        self.facts.gpus.clone_from(&lease.gpus);
        if self.are_healthy(&lease.gpus, tree, false).await {
            self.do_steps(tree, &sides, &lease.gpus).await;
        }
        Ok(())
    }

    /// Copies the tree for a job that shares its build with others. The job will see the copy at
    /// the original's path. Returns None if the job shares no tree, or if the host cannot mount the
    /// copy there; on such a host, jobs take turns at the original's path.
    async fn private_copy(&self, tree: &Tree) -> Result<Option<Arc<Tree>>, AttemptError> {
        let (agent, Assignment { spec, shares_tree, .. }) = (self.agent, self.assignment);
        if !shares_tree || !spec.setup.is_sandboxed() && !agent.host.can_mount().await {
            return Ok(None);
        }
        self.outbox.announce("copying the build tree");
        let copy = agent.workspace.tree(spec);
        tree.copy_to(&copy).await.map_err(AttemptError::Copy)?;
        Ok(Some(copy))
    }

    /// Locks the booked GPUs. Returns None if they stay locked while other GPUs are free, so that
    /// the coordinator books the free ones.
    async fn lease(&self, own: &[Gpu]) -> io::Result<Option<Lease>> {
        let Assignment { attempt, spec, gpus, .. } = self.assignment;
        let booked = own.iter().filter(|gpu| gpus.contains(&gpu.id)).collect_vec();
        let on_wait =
            || self.outbox.announce("waiting for a GPU that another kernelyard process has locked");
        let others_come_free = async {
            let fitting = spec
                .gpus
                .as_ref()
                .map(|need| need.among(own, booked.len() as u32))
                .unwrap_or_default();
            loop {
                sleep(LOOK_AROUND_EVERY).await;
                if fitting.iter().filter(|gpu| !Lease::is_on(gpu)).count() >= booked.len() {
                    return;
                }
            }
        };
        tokio::select! {
            biased;
            lease = Lease::take(&booked, booked.len(), on_wait) => lease.map(Some),
            () = others_come_free, if attempt.number <= MOST_HAND_BACKS => Ok(None),
        }
    }

    fn without_gpus(&self, step: &Step) -> CheckResult {
        let (inventory, node) = (self.agent.gpus.now(), &self.agent.node);
        step.pending()
            .ended(Outcome::NotRun, inventory.shortage(&self.assignment.spec, step, &node.name))
    }

    async fn do_steps(&mut self, tree: &Arc<Tree>, sides: &[Side<'_>], gpus: &[Gpu]) {
        let mut pending = self.assignment.spec.checks().into_iter().map(Some).collect_vec();
        if pending.is_empty() {
            // There is no check to report a shipping error on. The device job will find the tree
            // missing instead.
            self.ship(tree).await.unwrap_or_else(|reason| tracing::warn!("{reason}"));
            return self.deliver(0, Vec::new());
        }
        let mut failures = Vec::<CheckResult>::new();
        for (position, step) in sides.iter().flat_map(|side| &side.spec.steps).enumerate() {
            // The base's benchmark has already run, together with the head's.
            let Some(check) = pending[position].take() else { continue };
            // A build stops at its first failure. In a comparison, a failed head also stops the base.
            let blocked = failures
                .iter()
                .find(|failed| step.check.needs(failed.name) || step.check.is_in_build_job());
            let own = &gpus[..gpus.len().min(step.gpus as usize)];
            let own = Some(own).filter(|_| !self.assignment.spec.lacks_gpus(step, gpus.len()));
            let results = match (blocked, own) {
                (Some(failed), _) => {
                    vec![(position, check.ended(Outcome::NotRun, failed.as_obstacle()))]
                }
                (None, None) => vec![(position, self.without_gpus(step))],
                (None, Some(gpus)) => {
                    if let Some((claim, permit)) = self.in_advance.take_if(|_| position > 0) {
                        drop(permit);
                        self.outbox.announce_wait_for_slot();
                        claim.wait_for_slot().await;
                    }
                    let Self { agent, ref outbox, ref mask, ref mut facts, ref outset, .. } = *self;
                    let outset = outset.as_ref();
                    let steps = Steps { agent, outbox, mask, tree, sides, gpus, outset };
                    let results = steps.run(position, facts).await;
                    // If a GPU is unhealthy after the check, the results say nothing about the
                    // project, so they are discarded.
                    if !self.are_healthy(gpus, tree, true).await {
                        return;
                    }
                    results
                }
            };
            for (position, mut result) in results {
                pending[position] = None;
                if position + 1 == pending.len()
                    && result.outcome == Some(Outcome::Passed)
                    && let Err(reason) = self.ship(tree).await
                {
                    result = result.ended(Outcome::Error, reason.to_string());
                }
                let is_first_of_kind = failures.iter().all(|failed| failed.name != result.name);
                if is_first_of_kind
                    && matches!(result.outcome, Some(Outcome::Failed | Outcome::Error))
                {
                    failures.push(result.clone());
                }
                self.deliver(position, vec![result]);
            }
        }
    }

    /// Probes the GPUs. If any is unhealthy, reports that to the coordinator and returns false,
    /// which ends the attempt.
    async fn are_healthy(&self, gpus: &[Gpu], tree: &Tree, after_use: bool) -> bool {
        let inventory = self.agent.gpus.now();
        let unhealthy = self
            .agent
            .probe
            .unhealthy_among(gpus, inventory.driver.as_ref(), tree.places().path())
            .await;
        let are_healthy = unhealthy.is_empty();
        if !are_healthy {
            self.outbox.report_health_failure(unhealthy, after_use);
        }
        are_healthy
    }

    async fn ship(&self, tree: &Arc<Tree>) -> Result<(), AttemptError> {
        if !self.assignment.ships || self.assignment.spec.kind != JobKind::Build {
            return Ok(());
        }
        self.outbox.announce("sending the build tree");
        let sent = shipping::send(self.agent, &self.outbox.ticket, tree.clone()).await;
        sent.map_err(AttemptError::Send)
    }

    fn deliver(&self, first_step: usize, mut results: Vec<CheckResult>) {
        results.iter_mut().for_each(|result| self.mask.result(result));
        let disk_full = self.agent.disk.has_been_full_since(self.start);
        self.outbox.deliver(first_step, results, &self.facts, disk_full);
    }

    fn give_up(self, reason: &str) {
        tracing::info!(reason, "a job ended with an error");
        let mut results = self.assignment.spec.checks().into_iter();
        let first = results.next().map(|first| first.ended(Outcome::Error, reason));
        let obstacle = first.as_ref().map(CheckResult::as_obstacle).unwrap_or_default();
        let rest = results.map(|result| result.ended(Outcome::NotRun, &obstacle));
        self.deliver(0, first.into_iter().chain(rest).collect());
    }
}
