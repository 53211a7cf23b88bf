//! A tree and an environment, put together: all that a cell's commands run in.

use std::{collections::BTreeMap, fs, path::PathBuf};

use itertools::Itertools;
use kernelyard_matrix::Setup;
use kernelyard_toolchains::{Environment, Progress};

use crate::{
    Agent,
    disk::Disk,
    reuse::CompilerCache,
    workspace::{Places, unique},
};

pub(crate) struct Workbench {
    /// The tree on the node.
    pub tree: Places,
    /// The tree as the cell sees it.
    pub seen: Places,
    /// What its processes bear. Agents in containers can have trees of the same path.
    pub mark: PathBuf,
    pub environment: Environment,
    pub compiler_cache: Option<CompilerCache>,
    /// Each compile's share of the CPUs.
    pub parallelism: u32,
    pub disk: Disk,
    pub secrets: BTreeMap<String, String>,
}

impl Workbench {
    /// An error is the node's or a download's fault.
    pub(crate) async fn prepare(
        agent: &Agent,
        setup: &Setup,
        tree: &Places,
        progress: &Progress,
    ) -> Result<Self, String> {
        let unwritable = |error| format!("cannot write to {}: {error}", tree.path().display());
        tree.disarm().map_err(unwritable)?;
        let source = tree.source();
        let environment = Environment::prepare(setup, &agent.toolbox, &source, progress).await;
        let mut environment = environment.map_err(|error| error.to_string())?;
        let seen = Places::at(environment.sandbox.admit(tree.path()));

        let defaults = environment.cmake_defaults.iter();
        let mut lines =
            defaults.map(|(name, value)| format!("set({name} {value} CACHE STRING \"\")\n"));
        fs::write(tree.defaults(), lines.join("")).map_err(unwritable)?;
        let (parallelism, disk) = (agent.parallelism, agent.disk.clone());
        Ok(Self {
            tree: tree.clone(),
            seen,
            mark: tree.path().join(unique("job")),
            environment,
            compiler_cache: None,
            parallelism,
            disk,
            secrets: BTreeMap::new(),
        })
    }
}
