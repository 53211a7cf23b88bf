//! Jobs: the steps that one agent does in one go, and the attempts at them.

use std::{collections::BTreeMap, fmt};

use serde::{Deserialize, Serialize};

use crate::{GpuNeed, Setup, Step, Template, words};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct JobId(pub i64);

/// Identifies one attempt at a job. Attempt numbers start at 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct AttemptId {
    pub job: JobId,
    pub number: u32,
}

impl fmt::Display for AttemptId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.job.0, self.number)
    }
}

words! {
    pub enum JobKind {
        /// Builds and installs the project, which needs no GPU.
        Build,
        /// Runs consumers, tests or benches in the tree that a build job left.
        Device,
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct JobSpec {
    pub kind: JobKind,
    /// The digest of the snapshot's manifest.
    pub source: String,
    pub setup: Setup,
    /// Environment variables, set in order on top of the toolchain's environment.
    pub env: Vec<(String, Template)>,
    /// The names of the variables whose values only the coordinator has.
    pub secrets: Vec<String>,
    pub steps: Vec<Step>,
    /// Which GPUs the steps may use. Set only for device jobs that need GPUs.
    pub gpus: Option<GpuNeed>,
    /// In a comparison, the same job for the base. One agent runs both jobs, so that neither the
    /// node nor the GPU can differ. The base has the same benches as this job, in the same order.
    pub base: Option<Box<JobSpec>>,
}

impl JobSpec {
    /// Returns the names of the secrets of this job and of its base.
    pub fn all_secrets(&self) -> impl Iterator<Item = &String> {
        self.secrets.iter().chain(self.base.iter().flat_map(|base| &base.secrets))
    }

    /// Whether `step` needs more than the `booked` number of GPUs in order to run.
    pub fn lacks_gpus(&self, step: &Step, booked: usize) -> bool {
        step.gpus as usize > booked && self.gpus.as_ref().is_none_or(|need| !need.is_optional)
    }
}

/// An attempt that an agent should be running.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Assignment {
    pub attempt: AttemptId,
    pub spec: JobSpec,
    /// For a device job, the build attempt whose tree it runs in.
    pub build: Option<AttemptId>,
    /// Whether the build tree is transferred through the coordinator, rather than staying with the
    /// agent.
    pub ships: bool,
    /// Whether other device jobs start from the same tree, so that this attempt must work in a
    /// copy.
    pub shares_tree: bool,
    /// The ids of the GPUs that are booked for the attempt.
    pub gpus: Vec<String>,
    pub secrets: BTreeMap<String, String>,
}

pub fn is_secret_name(name: &str) -> bool {
    name.starts_with(|c: char| !c.is_ascii_digit())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
}

/// A GPU that has failed its health probe.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct HealthFailure {
    /// The GPU's id.
    pub gpu: String,
    pub reason: String,
}
