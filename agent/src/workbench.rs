//! A tree and an environment, put together: all that a cell's commands run in.

use std::{collections::BTreeMap, fs, path::PathBuf, sync::Mutex};

use kernelyard_matrix::{Adjustments, Check, Setup, Step};
use kernelyard_toolchains::{Environment, Progress};

use crate::{
    Agent, architecture,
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
    /// Whether a build can ask a GPU of the cell's vendor for its architecture.
    pub build_sees_gpu: bool,
    adjustments: Mutex<Adjustments>,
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

        if setup.arch.is_some() {
            fs::write(tree.defaults(), architecture::defaults_script(setup)).map_err(unwritable)?;
        }
        let has_gpu = agent.inventory.gpus.iter().any(|gpu| gpu.vendor == setup.vendor);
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
            build_sees_gpu: has_gpu && !setup.is_sandboxed(),
            adjustments: Mutex::default(),
        })
    }

    pub(crate) fn adjustments(&self) -> Adjustments {
        self.adjustments.lock().expect("nothing panics under this lock").clone()
    }

    /// Changes how later commands are made.
    pub(crate) fn adjust(&self, adjustments: Adjustments) {
        *self.adjustments.lock().expect("nothing panics under this lock") = adjustments;
    }

    /// Notes the time if `step` is the first that may build something, so that the audit can tell
    /// what was built from what the source and CMake's own probes have left.
    pub(crate) fn begin(&self, step: &Step) {
        if step.check == Check::Compile || step.check == Check::Discover && !step.uses_cmake() {
            // Without the file, everything counts as built.
            let _ = fs::File::create_new(self.tree.build_start());
        }
    }
}
