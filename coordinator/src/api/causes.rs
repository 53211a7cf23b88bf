//! Diagnoses failed checks as they arrive, and uses facts about the nodes to tell the fleet's
//! faults from the project's.

use kernelyard_diagnosis::{RuleSet, diagnose};
use kernelyard_model::{Cause, Check, CheckResult, Diagnosis, Facts, JobSpec, Outcome};
use tonic::Status;

use super::{Api, unavailable};
use crate::store::RunnableJob;

impl Api {
    /// Turns `check` into an infrastructure error if it lacked a GPU because of a broken driver.
    pub(super) async fn blame_broken_driver(
        &self,
        held: &RunnableJob,
        step: u32,
        check: &mut CheckResult,
    ) {
        let cause = check.diagnosis.as_ref().map(|diagnosis| diagnosis.cause);
        let misses_gpu = check.outcome == Some(Outcome::NotRun)
            || matches!(cause, Some(Cause::DriverFault | Cause::DriverTooOld));
        if misses_gpu && let Some(fault) = self.driver_fault(held, step).await {
            (check.outcome, check.reason) = (Some(Outcome::Error), Some(fault));
        }
    }

    /// Explains a check that lacked GPUs in terms of the whole fleet. An agent knows only its own
    /// node, and the unusable GPUs may be on other nodes.
    pub(super) async fn explain_shortage(
        &self,
        RunnableJob { job, spec, .. }: &RunnableJob,
        step: u32,
        check: &mut CheckResult,
    ) {
        let wanted = spec.steps.get(step as usize).map_or(0, |step| step.gpus);
        if check.outcome == Some(Outcome::NotRun)
            && wanted as usize > job.gpus.len()
            && job.class.needs.gpus.as_ref().is_some_and(|need| !need.is_optional)
            && let registry = self.services.registry().await
            && let Some(objection) = registry.objection(&job.class, wanted)
        {
            let remedy = "Build machine code for this GPU, as `arch = \"auto\"` does, with a toolkit that knows the GPU and that its driver supports.";
            let diagnosis = Diagnosis {
                rule: "no-fitting-gpu".to_owned(),
                remedy: Some(remedy.to_owned()),
                ..Diagnosis::plain(Cause::ArchMismatch, &objection, Vec::new())
            };
            // If a single GPU would fit, the obstacle is MIG, which is not the code's fault.
            let is_of_code = registry.objection(&job.class, 1).is_some();
            (check.reason, check.diagnosis) = (Some(objection), is_of_code.then_some(diagnosis));
        }
    }

    /// If `step` got fewer GPUs than it wants, describes a broken driver that may be the reason.
    async fn driver_fault(
        &self,
        RunnableJob { job, spec, .. }: &RunnableJob,
        step: u32,
    ) -> Option<String> {
        let step = spec.steps.get(step as usize)?;
        let vendor = spec.gpus.as_ref().filter(|_| step.gpus as usize > job.gpus.len())?.vendor;
        let registry = self.services.registry().await;
        let nodes = registry.connected().map(|member| &member.node);
        nodes.filter(|node| job.class.needs.unmet_by(node).is_none()).find_map(|node| {
            let (name, why) = (&node.name, node.driver_faults.get(&vendor)?);
            Some(format!("the {} driver on {name} does not work: {why}", vendor.title()))
        })
    }

    pub(super) async fn diagnose(
        &self,
        held: &RunnableJob,
        log: Vec<u8>,
        check: &mut CheckResult,
        facts: &Facts,
    ) -> Result<(), Status> {
        let mut tx = self.services.store.read().await?;
        let cell = tx.cell_of(held.job.id).await.map_err(unavailable)?;
        let rules = tx.rules(held.job.run).await.map_err(unavailable)?;
        drop(tx);
        let (failed, known) = (check.clone(), facts.clone());
        let diagnosis = tokio::task::spawn_blocking(move || {
            diagnose(&RuleSet::new(rules), &cell, &failed, &known, &String::from_utf8_lossy(&log))
        });
        check.diagnosis = diagnosis.await.ok();
        if let Some(Diagnosis { cause: Cause::Network, summary, .. }) = &check.diagnosis
            && let Some(evidence) = outage(&held.spec, check.name, facts)
        {
            let reason = format!("{summary}; {evidence}");
            (check.outcome, check.reason) = (Some(Outcome::Error), Some(reason));
        }
        Ok(())
    }
}

/// Returns evidence that a check had no network. The check's own output is not evidence, because
/// any program can print a network error.
fn outage(spec: &JobSpec, check: Check, facts: &Facts) -> Option<String> {
    match (&spec.setup.confinement, check) {
        (None, _) => Some(format!("the node cannot resolve {}", facts.unresolved_host.as_ref()?)),
        (Some(terms), check)
            if !check.is_build() || check.may_download() && terms.discover_online =>
        {
            None
        }
        (Some(_), _) => Some(
            "an untrusted run has no network, unless that is allowed for `discover`".to_owned(),
        ),
    }
}
