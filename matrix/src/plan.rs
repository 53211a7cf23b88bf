//! A plan, expanded: its cells with all that is needed to run them, and the cells left out.

use itertools::Itertools;
use serde::{Deserialize, Serialize};

use crate::{
    Cell, Check, GpuNeed, JobKind, JobSpec, Needs, Priority, Require, Setup, Step, Template, axis,
};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Plan {
    /// Absent when the file has no `[plans]`.
    pub name: Option<String>,
    pub require: Require,
    pub priority: Priority,
    pub cells: Vec<PlannedCell>,
    /// In a covering plan, only an example of each kind.
    pub excluded: Vec<Exclusion>,
    /// Set for a covering plan.
    pub coverage: Option<Coverage>,
}

/// How many of the legal combinations of `strength` values a plan's cells hold.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Coverage {
    pub strength: u32,
    pub covered: u64,
    pub legal: u64,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Exclusion {
    #[serde(flatten)]
    pub cell: Cell,
    pub reason: String,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct PlannedCell {
    pub cell: Cell,
    pub setup: Setup,
    pub needs: Needs,
    pub env: Vec<(String, Template)>,
    pub secrets: Vec<String>,
    pub steps: Vec<Step>,
    pub allow_failure: Option<String>,
    /// Why a version could not be pinned. Such a cell ends in `error` without reaching an agent.
    pub unpinned: Option<String>,
    /// In a comparison: the source of the base, and this cell as the base has it.
    pub base: Option<Box<(String, PlannedCell)>>,
}

impl PlannedCell {
    /// This cell with `base` beside it. Of their tests and benches, the benches that both have are left.
    pub fn against(mut self, mut base: Self, source: &str) -> Self {
        let is_build = |step: &Step| step.check.job_kind() == JobKind::Build;
        let mut theirs: Vec<_> = base.steps.extract_if(.., |step| !is_build(step)).collect();
        self.steps.retain(|own| {
            let is_twin = |it: &Step| (it.check, &it.label) == (Check::Bench, &own.label);
            let twin = theirs.iter().position(is_twin).filter(|_| own.check == Check::Bench);
            base.steps.extend(twin.map(|at| Step { gpus: own.gpus, ..theirs.remove(at) }));
            is_build(own) || twin.is_some()
        });
        // It is the head that has to answer for what it resolves.
        base.steps.iter_mut().for_each(|step| step.audit = None);

        self.needs.add(&base.needs);
        let count = self.steps.iter().map(|step| step.gpus).max().unwrap_or(0);
        self.needs.gpus = self.needs.gpus.filter(|_| count > 0).map(|it| GpuNeed { count, ..it });
        self.secrets = self.secrets.iter().merge(&base.secrets).dedup().cloned().collect();
        self.unpinned = self.unpinned.or(base.unpinned.take());
        Self { base: Some((source.to_owned(), base).into()), ..self }
    }

    /// The job that makes the build tree. It exists even if both of its checks are skipped.
    pub fn build_job(&self, source: &str) -> JobSpec {
        self.job(JobKind::Build, source)
    }

    pub fn device_job(&self, source: &str) -> Option<JobSpec> {
        Some(self.job(JobKind::Device, source)).filter(|job| !job.steps.is_empty())
    }

    fn job(&self, kind: JobKind, source: &str) -> JobSpec {
        let on_device = kind == JobKind::Device;
        // A build is not told where it will run, so cells that differ only in that can share it.
        let visible = |name: &str| on_device || ![axis::GPU, axis::DRIVER].contains(&name);
        let values = self.cell.resolved.iter().filter(|(name, _)| visible(name));
        let variables =
            values.map(|(name, value)| (axis::variable(name), Template::literal(value)));
        JobSpec {
            kind,
            source: source.to_owned(),
            setup: self.setup.clone(),
            env: variables.chain(self.env.iter().cloned()).collect(),
            secrets: self.secrets.clone(),
            steps: self
                .steps
                .iter()
                .filter(|step| step.check.job_kind() == kind)
                .cloned()
                .collect(),
            gpus: self.needs.gpus.clone().filter(|_| on_device),
            base: self.base.as_deref().map(|(source, base)| base.job(kind, source).into()),
        }
    }
}
