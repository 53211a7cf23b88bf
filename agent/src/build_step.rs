//! Runs a step of a build job, and repeats it if kernelyard itself may have caused the first
//! result.

use std::sync::Arc;

use kernelyard_model::{Adjustments, ArchChoice, Check, CheckResult, Outcome};
use kernelyard_proto::v1;
use kernelyard_toolchains::Progress;

use crate::{
    Agent, architecture::BuildEvidence, audit, blocking, check::RunningCheck, compile,
    dependency::CachedBuild, invocation::Invocation, kept::KeptConfiguration, log::Log,
    more_errors, preparation::Preparation, workbench::Side, workspace::Tree,
};

pub(crate) struct BuildStep<'a> {
    pub agent: &'a Agent,
    pub ticket: &'a v1::Ticket,
    pub progress: &'a Progress,
    pub tree: &'a Arc<Tree>,
    pub side: &'a Side<'a>,
    /// The index of this step among the side's steps.
    pub at: usize,
    /// Whether a later run may reuse the build.
    pub is_reusable: bool,
}

impl<'a> BuildStep<'a> {
    pub(crate) async fn run(&self, check: &mut RunningCheck<'a>) {
        check.result = self.launch(self.at, check).await;
        while let Some(adjustments) = self.architecture_to_supply(check).await {
            let (before, why) =
                (self.side.workbench.adjustments(), adjustments.notes().collect::<String>());
            self.side.workbench.adjust(adjustments);
            // A second adjustment only adds a flag for nvcc, so `discover` need not be repeated.
            if before.supplied_arch.is_none() || check.step.check.compiles() {
                check.log.start_over(&why);
                check.result = self.launch_from_clean(check).await;
            }
        }
        if check.result.outcome != Some(Outcome::Failed) {
            return;
        }
        if check.step.check.configures() {
            let hidden = self
                .side
                .workbench
                .system
                .hidden_errors(&self.side.workbench.tree, &check.log.opening());
            return check.log.write(hidden.unwrap_or_default().as_bytes());
        } else if !check.step.check.compiles() {
            return;
        }
        // A build with `--keep-going` can time out where a plain build would stop at its first
        // error.
        if !check.result.timed_out || more_errors::has_failed_target(&check.log.opening()) {
            self.confirm_failure(check).await;
        }
        if check.result.outcome == Some(Outcome::Failed) && !check.result.timed_out {
            let again = self.unlogged(self.at, check);
            more_errors::add(
                check,
                again,
                self.side.workbench.system,
                &self.side.workbench.tree.build(),
            )
            .await;
        }
    }

    /// Runs the side's step `at` with the workbench's current adjustments.
    async fn launch(&self, at: usize, check: &mut RunningCheck<'_>) -> CheckResult {
        let Side { spec, workbench } = self.side;
        let step = &spec.steps[at];
        let preparation = Preparation {
            agent: self.agent,
            ticket: Some(self.ticket),
            progress: self.progress,
            side: self.side,
        };
        if let Err(result) = preparation.run(at, &[], check).await {
            return *result;
        }
        if let Some(cached) = CachedBuild::find(at, &check.invocation, preparation).await {
            return self.launch_dependency(cached, check).await;
        }
        // The record of the inputs could hold a secret.
        if self.is_reusable && workbench.secrets.is_empty() {
            workbench.system.record_inputs(
                &mut check.invocation.arguments,
                &workbench.context(spec, step, &[]),
            );
        }
        workbench.begin(step);
        if workbench.adjustments().has_extras(step.check) {
            return compile::launch(self.agent, self.ticket, (self.side, at), check).await;
        }
        match KeptConfiguration::find(&self.agent.kept, self.side, at, &check.invocation) {
            Some(kept) => self.launch_discover(kept, check).await,
            None => check.launch().await,
        }
    }

    async fn launch_discover(
        &self,
        kept: KeptConfiguration,
        check: &mut RunningCheck<'_>,
    ) -> CheckResult {
        match kept.restore(check).await {
            Ok(true) => return passed_without_running(check),
            Ok(false) => {}
            Err(_) => {
                if let Err(result) = self.lay_out(check).await {
                    return *result;
                }
            }
        }
        kept.launch(self.side.spec, check).await
    }

    async fn launch_dependency(
        &self,
        cached: CachedBuild,
        check: &mut RunningCheck<'_>,
    ) -> CheckResult {
        let (is_restored, cached) = blocking(move || (cached.restore(), cached)).await;
        if is_restored {
            check.log.write(b"[an earlier build of this dependency was taken from the cache]\n");
            return passed_without_running(check);
        }
        let (result, tree) = (check.launch().await, self.side.workbench.tree.clone());
        if result.outcome == Some(Outcome::Passed) {
            blocking(move || cached.store(&tree)).await;
        }
        result
    }

    /// Resets the tree to a fresh copy of the source. The error is the check's result.
    async fn lay_out(&self, check: &RunningCheck<'_>) -> Result<(), Box<CheckResult>> {
        let Side { spec, workbench } = self.side;
        let laid_out =
            self.tree.lay_out(self.agent, Some(self.ticket), spec, workbench.tree.clone());
        let result = check.result.clone();
        laid_out.await.map_err(|why| {
            result.ended(Outcome::Error, format!("cannot get the source: {why}")).into()
        })
    }

    /// Runs every step up to and including the current step, in a fresh tree.
    async fn launch_from_clean(&self, check: &mut RunningCheck<'a>) -> CheckResult {
        if let Err(result) = self.lay_out(check).await {
            return *result;
        }
        for at in 0..self.at {
            let mut earlier = self.unlogged(at, check);
            let result = self.launch(at, &mut earlier).await;
            if let Some(outcome) = result.outcome.filter(|&outcome| outcome != Outcome::Passed) {
                check.log.write(earlier.log.opening().as_bytes());
                return check.result.clone().ended(outcome, result.as_obstacle());
            }
        }
        self.launch(self.at, check).await
    }

    /// Creates a check for the side's step `at`, whose log is never sent.
    fn unlogged(&self, at: usize, like: &RunningCheck<'a>) -> RunningCheck<'a> {
        let Side { spec, workbench } = self.side;
        let (step, invocation) = (&spec.steps[at], Invocation::new(spec, at, workbench, &[]));
        let (log, result) = (Log::unsent(like.log.mask), like.result.clone());
        RunningCheck { position: like.position, step, invocation, log, result }
    }

    async fn architecture_to_supply(&self, check: &RunningCheck<'_>) -> Option<Adjustments> {
        let Side { spec, workbench } = self.side;
        let is_open = spec.setup.arch_choice == ArchChoice::Project
            && !workbench.build_sees_gpu
            && Check::Compile.includes(check.step.check);
        let arch = workbench.arch.as_ref().filter(|_| is_open)?.single()?.clone();
        let (workbench, log, kind) = (workbench.clone(), check.log.opening(), check.step.check);
        let has_passed = check.result.outcome == Some(Outcome::Passed);
        blocking(move || {
            let record = workbench.system.configuration(&workbench.tree.build(), "");
            let is_by_script = kind.compiles() && record.is_none();
            let built =
                if is_by_script { audit::architectures(&workbench.tree) } else { Vec::new() };
            let traces = BuildEvidence {
                system: workbench.system,
                check: kind,
                has_passed,
                log: &log,
                record,
                built,
            };
            traces.adjustments(&arch, &workbench.adjustments())
        })
        .await
    }

    /// Compiles again as a user would: without parallel make, the compiler cache or any of
    /// kernelyard's flags. If that build passes, the check passes.
    async fn confirm_failure(&self, check: &mut RunningCheck<'a>) {
        let workbench = &self.side.workbench;
        let usual = workbench.adjustments();
        workbench.adjust(Adjustments { plain_compile: true, ..usual.clone() });
        let has_passed = |result: &CheckResult| result.outcome == Some(Outcome::Passed);

        // Resuming the failed build is quick, and can confirm a failure. It cannot prove a pass,
        // because a failed command may have left a file that now counts as up to date.
        let (mut again, mut result) = (self.unlogged(self.at, check), None);
        if workbench.system.role(check.step).is_build_tool {
            result =
                Some(self.launch(self.at, &mut again).await).filter(|result| !has_passed(result));
        }
        let result = match result {
            Some(failed) => failed,
            None => {
                again = self.unlogged(self.at, check);
                self.launch_from_clean(&mut again).await
            }
        };
        if has_passed(&result) {
            check.log.start_over(
                "without parallel make, the compiler cache or kernelyard's extra flags",
            );
            check.log.write(again.log.opening().as_bytes());
            check.result = result;
            return;
        }
        if check.result.timed_out {
            check.result = result;
        }
        workbench.adjust(usual);
    }
}

fn passed_without_running(check: &RunningCheck<'_>) -> CheckResult {
    CheckResult {
        outcome: Some(Outcome::Passed),
        on_base: check.result.on_base,
        ..check.step.pending()
    }
}
