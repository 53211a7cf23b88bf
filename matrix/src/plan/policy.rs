//! Applies the requirements in the base's `kernelyard.toml` to a change's cells, so that a change
//! cannot pass a gate more easily by editing that file.

use itertools::Itertools;
use kernelyard_model::{Audit, Bench, Step};
use serde::{Deserialize, Serialize};

use crate::{PlannedCell, expansion::two_setups};

/// The titles of the base's checks that a change removes or alters.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct CheckChanges {
    pub removed: Vec<String>,
    pub altered: Vec<String>,
}

impl PlannedCell {
    /// If this cell of the base runs a check in another set-up, and the change has removed that
    /// check but kept the build, returns a cell that runs it on the change's build. The cell gets
    /// the check itself from [`Self::enforce_policy`].
    pub fn restore_on(&self, change: &[Self]) -> Option<Self> {
        let with = Some(self.with.clone()?);
        let build = two_setups::split(&self.cell.axes).0;
        let relatives =
            change.iter().filter(|other| two_setups::split(&other.cell.axes).0 == build);
        let is_kept = |step: &Step| {
            let mut steps = relatives.clone().flat_map(|other| &other.steps);
            steps.any(|own| (own.check, &own.label) == (step.check, &step.label))
        };
        let has_all = self.steps.iter().filter(|step| !step.check.is_in_build_job()).all(is_kept);
        let mut own = relatives.clone().find(|other| other.with.is_none() && !has_all)?.clone();
        own.steps.retain(|step| step.check.is_in_build_job());
        Some(Self { cell: self.cell.clone(), with, ..own })
    }

    /// Enforces `policy`, which is this cell as the base's `kernelyard.toml` defines it, or None if
    /// the base cannot have this cell.
    pub fn enforce_policy(&mut self, policy: Option<&Self>) -> CheckChanges {
        let mut amendments = CheckChanges::default();
        self.allow_failure = policy.and_then(|policy| policy.allow_failure.clone());
        let Some(policy) = policy else {
            for step in &mut self.steps {
                (step.audit, step.waived) = (step.audit.and(Some(Audit::Fail)), Vec::new());
            }
            return amendments;
        };
        let mut own = std::mem::take(&mut self.steps);
        // A change is free to prepare for its build in another way.
        for required in policy.steps.iter().filter(|step| !step.check.is_preliminary()) {
            let title = required.pending().title();
            let is_twin =
                |step: &Step| (step.check, &step.label) == (required.check, &required.label);
            let is_alike =
                |step: &Step| step.check == required.check && work_of(step) == work_of(required);
            let same = own.iter().position(|step| is_twin(step) && is_alike(step));
            // A check that was only renamed keeps the base's name, because checks are paired by
            // name.
            let is_renamed = |step: &Step| {
                is_alike(step) && policy.steps.iter().all(|of_base| of_base.label != step.label)
            };
            self.steps.push(
                match same
                    .or_else(|| own.iter().position(is_twin))
                    .or_else(|| own.iter().position(is_renamed))
                {
                    Some(at) => {
                        amendments.altered.extend((!is_alike(&own[at])).then_some(title));
                        with_policy(own.remove(at), required)
                    }
                    None => {
                        amendments.removed.push(title);
                        required.clone()
                    }
                },
            );
        }
        self.steps.extend(own);
        self.steps.sort_by_key(|step| step.check.depth());

        if self.steps.iter().any(|step| step.sanitizer.is_some()) {
            let sanitizer = policy.setup.components.iter().filter(|name| *name == "sanitizer");
            self.setup.components =
                self.setup.components.iter().chain(sanitizer).sorted().dedup().cloned().collect();
        }
        if !amendments.removed.is_empty() {
            self.needs.gpus = self.needs.gpus.take().or(policy.needs.gpus.clone());
            self.needs.gpus = self.gpus_for(&self.steps);
            let programs = self.setup.programs.iter().chain(&policy.setup.programs);
            self.setup.programs = programs.unique().cloned().collect();
        }
        amendments
    }
}

fn work_of(step: &Step) -> impl PartialEq {
    let pattern = step.bench.as_ref().map(|bench| (&bench.pattern, &bench.unit));
    (&step.command, &step.options, &step.env, step.format, pattern, &step.consumer, step.sanitizer)
}

fn with_policy(step: Step, required: &Step) -> Step {
    let judged = |own: Bench| match required.bench.clone() {
        Some(Bench { threshold, processes, budget, better, .. }) => {
            Bench { threshold, processes, budget, better, ..own }
        }
        None => own,
    };
    Step {
        label: required.label.clone(),
        audit: required.audit.or(step.audit),
        waived: required.waived.clone(),
        sanitizer: required.sanitizer.or(step.sanitizer),
        bench: step.bench.map(judged),
        ..step
    }
}
