//! Runs one step of a job from start to result: runs its processes, collects its kernel metrics and
//! audits it.

use std::{sync::Arc, time::Instant};

use kernelyard_model::{CheckResult, Facts, Gpu, JobKind, Outcome, Vendor};

use crate::{
    Agent, artifacts, audit, blocking,
    build_step::BuildStep,
    check::{self, RunningCheck},
    invocation::Invocation,
    kernels,
    log::Log,
    mask::Mask,
    outage,
    outbox::Outbox,
    preparation::Preparation,
    reuse::{self, BuildStart},
    sampling::Sampler,
    test_step::TestStep,
    workbench::Side,
    workspace::Tree,
};

/// The errors that the CUDA runtime and the dynamic loader print when libcuda is missing.
const MISSES_LIBCUDA: [&str; 2] = ["driver version is insufficient", "libcuda.so.1: cannot open"];

pub(crate) struct Steps<'a> {
    pub agent: &'a Agent,
    pub outbox: &'a Outbox,
    pub mask: &'a Mask,
    pub tree: &'a Arc<Tree>,
    /// The job's sides, with the head first.
    pub sides: &'a [Side<'a>],
    pub gpus: &'a [Gpu],
    /// The state before the build started. Only set if the build may become a cached build.
    pub outset: Option<&'a BuildStart>,
}

impl<'a> Steps<'a> {
    /// Runs the check at `position`. If it is a benchmark with a base, the base's benchmark runs
    /// together with it.
    pub(crate) async fn run(
        &self,
        position: usize,
        facts: &mut Facts,
    ) -> Vec<(usize, CheckResult)> {
        let (start, mut own) = (Instant::now(), self.begin(position));
        self.outbox.announce(own.result.title());
        let mut twin = self.base_bench_of(position).map(|position| self.begin(position));
        let (side, at) = self.locate(position);
        let (progress, started_at) =
            (&self.outbox.progress(), artifacts::start_time(own.step, &side.workbench.tree).await);
        let mut is_ready = true;
        for check in
            [&mut own].into_iter().chain(&mut twin).filter(|_| side.spec.kind == JobKind::Device)
        {
            let (side, at) = self.locate(check.position);
            let preparation = Preparation {
                agent: self.agent,
                ticket: Some(&self.outbox.ticket),
                progress,
                side,
            };
            if let Err(result) = preparation.run(at, self.gpus, check).await {
                (check.result, is_ready) = (*result, false);
            }
        }
        match (&own.step.bench, &mut twin) {
            _ if !is_ready => {
                for check in [&mut own]
                    .into_iter()
                    .chain(&mut twin)
                    .filter(|check| check.result.outcome.is_none())
                {
                    check.result = check
                        .result
                        .clone()
                        .ended(Outcome::NotRun, "the other side could not be set up");
                }
            }
            _ if side.spec.kind == JobKind::Build => {
                let (agent, ticket, tree) = (self.agent, &self.outbox.ticket, self.tree);
                let is_reusable = self.outset.is_some();
                BuildStep { agent, ticket, progress, tree, side, at, is_reusable }
                    .run(&mut own)
                    .await;
                if !own.result.on_base {
                    facts.adjustments = side.workbench.adjustments();
                }
            }
            _ if own.step.check.yields_tests() => {
                let context = side.workbench.context(side.spec, own.step, self.gpus);
                let step = TestStep { agent: self.agent, ticket: &self.outbox.ticket, context };
                own.result = step.run(&mut own).await.unwrap_or_else(|result| *result);
            }
            (None, _) => own.result = own.launch().await,
            (Some(bench), None) => {
                Sampler::new(bench, self.outbox, self.gpus).await.repeat(&mut own).await
            }
            (Some(bench), Some(base)) => {
                Sampler::new(bench, self.outbox, self.gpus).await.alternate(&mut own, base).await
            }
        }

        if let Some(time) = started_at.filter(|_| !own.result.on_base) {
            facts.artifacts.extend(artifacts::send(&mut own, time, self.outbox).await);
        }
        let mut results = Vec::new();
        for check in [own].into_iter().chain(twin) {
            results.push((check.position, self.finish(check, start, facts).await));
        }
        results
    }

    /// Returns the side that owns the job's check at `position`, and the check's index among that
    /// side's steps.
    fn locate(&self, position: usize) -> (&'a Side<'a>, usize) {
        let steps = |side: &'a Side<'a>| (0..side.spec.steps.len()).map(move |at| (side, at));
        self.sides.iter().flat_map(steps).nth(position).expect("the job has that check")
    }

    fn base_bench_of(&self, position: usize) -> Option<usize> {
        let [head, base] = self.sides else { return None };
        head.spec.steps.get(position)?.bench.as_ref()?;
        let earlier =
            head.spec.steps[..position].iter().filter(|step| step.bench.is_some()).count();
        (earlier < base.spec.steps.len()).then_some(head.spec.steps.len() + earlier)
    }

    fn begin(&self, position: usize) -> RunningCheck<'a> {
        let (Side { spec, workbench }, at) = self.locate(position);
        let (step, mut log) = (&spec.steps[at], Log::new(self.outbox, self.mask, position));
        if step.check.compiles() {
            log.parse_ptxas_output();
        }
        let invocation = Invocation::new(spec, at, workbench, self.gpus);
        let on_base = position >= self.sides[0].spec.steps.len();
        let result = CheckResult { on_base, ..step.pending() };
        RunningCheck { position, step, invocation, log, result }
    }

    async fn finish(
        &self,
        mut check: RunningCheck<'_>,
        start: Instant,
        facts: &mut Facts,
    ) -> CheckResult {
        let (Self { agent, .. }, (side, _)) = (self, self.locate(check.position));
        // Many tools say only that a write failed, so look at the disk itself.
        if agent.disk.has_been_full_since(start) && check.result.outcome == Some(Outcome::Failed) {
            let reason = format!("the disk of {} was full", agent.node.name);
            check.result = check.result.ended(Outcome::Error, reason);
        }
        if check.result.outcome == Some(Outcome::Failed)
            && self.gpus.iter().any(|gpu| gpu.vendor == Vendor::Nvidia)
            && side.workbench.inventory.driver.is_none()
            && MISSES_LIBCUDA.iter().any(|sign| check.log.opening().contains(sign))
        {
            let reason = format!(
                "{} has an incomplete NVIDIA driver: NVML is installed, but libcuda.so.1 is not",
                agent.node.name
            );
            check.result = check.result.ended(Outcome::Error, reason);
        }
        if let Some(ptxas) = check.log.take_ptxas()
            && check.result.outcome == Some(Outcome::Passed)
        {
            let build = side.workbench.tree.build();
            check.result.kernels = blocking(move || kernels::gather(ptxas, &build)).await;
        }
        let objection = audit(&mut check, side, facts).await;
        let RunningCheck { mut result, mut log, invocation, position, .. } = check;
        if let Some((outcome, reason)) = objection {
            result = result.ended(outcome, reason);
        }

        if result.outcome == Some(Outcome::Failed) {
            // The log alone cannot tell whether a toolkit is missing or merely was not found.
            if facts.on_disk.is_empty() {
                let found = side.workbench.environment.installations(&invocation.env).await;
                facts.on_disk = found.unwrap_or_default();
            }
            if result.name.is_build() && side.spec.setup.confinement.is_none() {
                facts.unresolved_host = outage::unresolved_host(&log.opening()).await;
            }
            let has_gpus = !result.name.is_build() && !agent.gpus.now().gpus.is_empty();
            if has_gpus && side.spec.setup.vendor == Vendor::Cpu && self.gpus.is_empty() {
                log.write(
                    b"[this check was given no GPU; see its `gpus`, and the cell's `vendor`]\n",
                );
            }
        }
        let result = check::within_limits(result, &mut log);
        if result.outcome == Some(Outcome::Passed) && position + 1 == side.spec.steps.len() {
            self.offer_as_cached_build(&mut log).await;
        }
        log.close();
        result
    }

    async fn offer_as_cached_build(&self, log: &mut Log<'_>) {
        let (Some(outset), [side]) = (self.outset.cloned(), self.sides) else { return };
        let (spec, workbench) = (side.spec.clone(), side.workbench.clone());
        match reuse::input_fingerprint(spec, workbench, outset).await {
            Ok(input_fingerprint) => self.outbox.offer_as_cached_build(input_fingerprint),
            Err(why) => log.write(format!("[this build will not be reused: {why}]\n").as_bytes()),
        }
    }
}

/// Runs the audit and adds its findings to `facts`. Returns an outcome and a reason if the audit
/// ends the check.
async fn audit(
    check: &mut RunningCheck<'_>,
    side: &Side<'_>,
    facts: &mut Facts,
) -> Option<(Outcome, String)> {
    let RunningCheck { step, log, result, .. } = check;
    // A failed configure is audited too. Its mismatches are not reported, but what it found helps
    // to explain the failure.
    let has_passed = result.outcome == Some(Outcome::Passed);
    let mode = step.audit.filter(|_| has_passed || step.check.configures())?;
    let audited = audit::run(step, mode, &side.spec.setup, &side.workbench, log.opening());
    let audited = match audited.await {
        Ok(audited) => audited,
        Err(error) => return has_passed.then(|| (Outcome::Error, error.to_string())),
    };
    let mut objection = None;
    if has_passed {
        log.write(audited.to_string().as_bytes());
        objection =
            audited.mismatches.iter().find(|mismatch| mismatch.fatal).map(ToString::to_string);
        facts.mismatches.extend(audited.mismatches);
    }
    facts.audit.extend(audited.entries);
    facts.architectures.extend(audited.architectures);
    let (code, seen) = (&mut facts.device_code, audited.code);
    (code.binary, code.ptx, code.toolkit) =
        (seen.binary, seen.ptx, seen.toolkit.or(code.toolkit.take()));
    facts.unfound.extend(audited.unfound);
    objection.map(|reason| (Outcome::Failed, reason))
}
