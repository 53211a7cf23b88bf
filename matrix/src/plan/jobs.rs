//! Derives a cell's jobs from the graph of its steps.

use itertools::Itertools;
use kernelyard_model::{Check, GpuNeed, JobKind, JobSpec, Shard, Step, Template, axis};

use super::{Base, PlannedCell};

impl PlannedCell {
    /// Returns the build job, and then the jobs that each start from a copy of its tree. The build
    /// job exists even if all of its steps are skipped.
    pub fn jobs(&self, source: &str) -> Vec<JobSpec> {
        let build =
            self.steps.iter().filter(|step| step.check.is_in_build_job()).cloned().collect();
        let later =
            self.device_groups().into_iter().map(|steps| self.job(JobKind::Device, steps, source));
        [self.job(JobKind::Build, build, source)].into_iter().chain(later).collect()
    }

    /// Returns the steps of each job after the build. Steps that wait for one another share a job,
    /// since a later one may read what an earlier one has left in the tree. Each shard has a job to
    /// itself, and those of one check follow each other.
    pub fn device_groups(&self) -> Vec<Vec<Step>> {
        let later = self.steps.iter().filter(|step| !step.check.is_in_build_job());
        let (split, whole): (Vec<_>, Vec<_>) = later.partition(|step| step.shard.is_some());
        let kinds = connected(whole.iter().map(|step| step.check).unique(), Check::needs);
        let of_kinds = |kinds: Vec<Check>| {
            whole.iter().copied().filter(|step| kinds.contains(&step.check)).cloned().collect_vec()
        };
        let shards = split.into_iter().flat_map(|step| {
            let count = step.shard.map_or(1, |shard| shard.count);
            (0..count).map(move |index| {
                vec![Step { shard: Some(Shard { index, count }), ..step.clone() }]
            })
        });
        kinds
            .into_iter()
            .map(of_kinds)
            .chain(shards)
            .sorted_by_key(|steps| steps[0].check.depth())
            .collect()
    }

    fn job(&self, kind: JobKind, steps: Vec<Step>, source: &str) -> JobSpec {
        let on_device = kind == JobKind::Device;
        let site = self.with.as_deref().filter(|_| on_device).unwrap_or(self);
        // A build is not told the values that apply only after it, so that cells which differ only
        // in those can share a build.
        let is_later =
            |name: &str| [axis::GPU, axis::DRIVER].contains(&name) || name.starts_with(axis::WITH);
        let values = site.cell.resolved.iter().filter(|(name, _)| on_device || !is_later(name));
        let variables =
            values.map(|(name, value)| (axis::variable(name), Template::literal(value)));
        let of_base = |base: &Base| {
            let steps = base.cell.steps.iter().filter(|step| step.check.job_kind() == kind);
            base.cell.job(kind, steps.cloned().collect(), &base.source).into()
        };
        JobSpec {
            kind,
            source: source.to_owned(),
            setup: site.setup.clone(),
            env: variables.chain(site.env.iter().cloned()).collect(),
            secrets: self.secrets.clone(),
            gpus: self.gpus_for(&steps),
            steps,
            base: self.base.as_deref().map(of_base),
        }
    }

    /// Steps run one after another, so they need as many GPUs as the one that needs the most.
    pub fn gpus_for<'a>(&self, steps: impl IntoIterator<Item = &'a Step>) -> Option<GpuNeed> {
        let count = steps.into_iter().map(|step| step.gpus).max().filter(|&count| count > 0)?;
        Some(GpuNeed { count, ..self.needs.gpus.clone()? })
    }
}

/// Splits `nodes` into the connected parts of their graph. Each node must come after those that it needs.
fn connected<T: Copy>(nodes: impl Iterator<Item = T>, needs: impl Fn(T, T) -> bool) -> Vec<Vec<T>> {
    let mut parts = Vec::<Vec<T>>::new();
    for node in nodes {
        let needed = parts.extract_if(.., |part| part.iter().any(|&other| needs(node, other)));
        let joined = needed.flatten().chain([node]).collect();
        parts.push(joined);
    }
    parts
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn steps_share_a_job_only_if_they_wait_for_one_another() {
        let edges = [("bench", "test"), ("report", "test"), ("report", "lint")];
        let jobs = |steps: &[&'static str]| {
            connected(steps.iter().copied(), |a, b| edges.contains(&(a, b)))
        };
        assert_eq!(jobs(&["test", "lint", "bench"]), [vec!["lint"], vec!["test", "bench"]]);
        assert_eq!(jobs(&["test", "lint", "report"]), [["test", "lint", "report"]]);
    }
}
