//! Combines a build tree with an environment, so that a cell's commands can run.

mod compiler_cache;
mod fleet_cache;

use std::{
    collections::BTreeMap,
    fs,
    os::unix::fs::symlink,
    path::{Path, PathBuf},
    sync::{Arc, Mutex},
};

use itertools::Itertools;
use kernelyard_builds::{BuildSystem, CellFiles, StepContext, TreePaths, build_system, read_text};
use kernelyard_model::{
    Adjustments, Arch, ArchChoice, BuildCache, Check, Gpu, JobSpec, REVISION_FILE, Setup, Step,
    Targets, Variable, Vendor,
};
use kernelyard_toolchains::{Environment, Progress, Requirements, RunPackages, Sandbox};

pub(crate) use self::compiler_cache::CompilerCache;
use crate::{
    Agent, Error,
    cpu_pool::CpuPool,
    disk::Disk,
    gpus::Inventory,
    kept::Peak,
    scratch::{Scratch, remove},
    source::Source,
    workspace::{BuildSite, unique},
};

pub(crate) struct Workbench {
    /// The tree, at its path on the node.
    pub tree: TreePaths,
    /// The tree, at the path where the cell sees it.
    pub seen: TreePaths,
    /// The value that marks the job's processes. The tree's path alone would not do, because agents
    /// in different containers can have trees at the same path.
    pub mark: PathBuf,
    pub environment: Environment,
    pub system: &'static dyn BuildSystem,
    /// The variables that name the source's commit and tag.
    pub revision: Vec<(String, String)>,
    /// The cache keys of the job's project. None if the job must use no cache.
    pub build_cache: Option<BuildCache>,
    /// The folder in which the run's cells share their downloads, with its path as the cell sees it.
    pub downloads: Option<(Arc<Scratch>, PathBuf)>,
    pub compiler_cache: Option<CompilerCache>,
    /// The snapshot that the tree was copied from. Only set if the job may use the caches.
    pub source: Option<Arc<Source>>,
    pub cpu_pool: Arc<CpuPool>,
    /// The memory that one of the job's compilers may need.
    pub peak: Peak,
    pub disk: Disk,
    pub secrets: BTreeMap<String, String>,
    /// Whether a build can detect the architecture of a GPU of the cell's vendor, and build for it.
    pub build_sees_gpu: bool,
    /// The architectures to build for. If the toolkit rejects the automatic choice, this is the
    /// vendor's default.
    pub arch: Option<Targets>,
    /// The folder that each `${NAME.root}` in the job stands for.
    pub roots: BTreeMap<String, String>,
    pub unbuildable: Vec<Arch>,
    pub inventory: Arc<Inventory>,
    pub has_driver_stubs: bool,
    adjustments: Mutex<Adjustments>,
    /// The Python packages that the job's steps have needed so far.
    requirements: Mutex<Vec<Requirements>>,
}

impl Workbench {
    /// Installs the environment for `setup`. An error is the fault of the node or of a download,
    /// not of the project.
    pub(crate) async fn prepare(
        agent: &Agent,
        setup: &Setup,
        tree: &TreePaths,
        run: Option<&dyn RunPackages>,
        progress: &Progress,
    ) -> Result<Self, Error> {
        tree.remove_unsafe_entries()
            .map_err(|cause| Error::Unwritable { path: tree.path().into(), cause })?;
        let source = tree.source();
        let mut environment =
            Environment::prepare(setup, &agent.toolbox, &source, run, progress).await?;
        let seen = TreePaths::at(environment.sandbox.admit(tree.path()));

        let inventory = agent.gpus.now();
        if let Some(driver) = inventory.driver.as_ref().filter(|_| setup.may_use_cuda()) {
            environment.sandbox.add_driver(driver);
        }

        let own = inventory.gpus.iter().filter(|gpu| gpu.vendor == setup.vendor).collect_vec();
        let usual = Arch::default_for(setup.vendor);
        let candidates = own
            .iter()
            .flat_map(|gpu| &gpu.arch)
            .chain(setup.arch.iter().flat_map(Targets::listed))
            .unique();
        let doubtful = candidates
            .filter(|&arch| Some(arch) != usual.as_ref() && setup.arch_choice != ArchChoice::Named);
        let unbuildable = environment.unbuildable(&doubtful.collect_vec()).await?;
        let is_buildable =
            |arch: &Option<Arch>| arch.iter().all(|arch| !unbuildable.contains(arch));
        let is_refused = setup
            .arch
            .as_ref()
            .and_then(Targets::single)
            .is_some_and(|arch| unbuildable.contains(arch));
        let arch = if is_refused { usual.map(Targets::from) } else { setup.arch.clone() };
        let has_gpu = !own.is_empty() && own.iter().all(|gpu| is_buildable(&gpu.arch));
        Ok(Self {
            tree: tree.clone(),
            seen,
            mark: tree.path().join(unique("job")),
            environment,
            system: build_system(setup.build_system),
            revision: revision(tree),
            build_cache: None,
            downloads: None,
            requirements: Mutex::default(),
            compiler_cache: None,
            source: None,
            cpu_pool: agent.cpu_pool.clone(),
            peak: Peak::default(),
            disk: agent.disk.clone(),
            secrets: BTreeMap::new(),
            build_sees_gpu: has_gpu && !setup.is_sandboxed(),
            arch,
            roots: BTreeMap::new(),
            unbuildable,
            inventory,
            has_driver_stubs: false,
            adjustments: Mutex::default(),
        })
    }

    /// Looks up the folders that `job` names by `${NAME.root}`.
    pub(crate) async fn find_roots(&mut self, job: &JobSpec) -> Result<(), Error> {
        let variables = job
            .env
            .iter()
            .flat_map(|(_, value)| value.variables())
            .chain(job.steps.iter().flat_map(Step::variables));
        for variable in variables.collect_vec() {
            if let Variable::Root(name) = variable
                && !self.roots.contains_key(name)
            {
                let root = self
                    .environment
                    .root_of(name)
                    .await?
                    .ok_or_else(|| Error::NoRoot(name.clone()))?;
                self.roots.insert(name.clone(), root);
            }
        }
        Ok(())
    }

    /// On a node without NVIDIA's driver, lets the build load the toolkit's stub libraries instead.
    /// A build may run its own programs to list their tests.
    pub(crate) async fn link_driver_stubs(&mut self, setup: &Setup) -> Result<(), Error> {
        let is_wanted =
            setup.vendor == Vendor::Nvidia || setup.may_use_cuda() && !setup.programs.is_empty();
        if self.inventory.driver.is_some() || !is_wanted {
            return Ok(());
        }
        let stubs = self.environment.driver_stubs().await?;
        if stubs.is_empty() {
            return Ok(());
        }
        let folder = self.tree.driver_stubs();
        let link = |stub: &PathBuf| {
            symlink(stub, folder.join(stub.with_extension("so.1").file_name().unwrap_or_default()))
        };
        // A consumer finds the folder that the build has left, which may be for another toolkit.
        remove(&folder);
        let made = fs::create_dir(&folder).and_then(|()| stubs.iter().try_for_each(link));
        made.map_err(|cause| Error::Unwritable { path: folder, cause })?;
        self.has_driver_stubs = true;
        Ok(())
    }

    pub(crate) fn context<'a>(
        &'a self,
        JobSpec { setup, steps, .. }: &'a JobSpec,
        step: &'a Step,
        gpus: &'a [Gpu],
    ) -> StepContext<'a> {
        let Self { tree, seen, environment, inventory, .. } = self;
        StepContext {
            step,
            setup,
            installs: steps.iter().any(|own| own.check == Check::Install),
            parallelism: self.cpu_pool.share(&self.peak),
            downloads: self.downloads.as_ref().map(|(_, seen)| seen.as_path()),
            tree,
            seen,
            gpus,
            version: environment.cmake.as_ref(),
            arch: match setup.arch_choice {
                ArchChoice::Named | ArchChoice::Auto => self.arch.clone(),
                ArchChoice::Project => self.adjustments().supplied_arch.map(Targets::from),
            },
            adjustments: self.adjustments(),
            bus_order: if environment.sandbox.hides_other_gpus() {
                &[]
            } else {
                &inventory.bus_order
            },
        }
    }

    pub(crate) fn files(&self) -> CellFiles<'_> {
        let Self { tree, seen, environment, .. } = self;
        CellFiles {
            tree,
            seen,
            variables: &environment.variables,
            toolkit_roots: environment
                .toolkits
                .iter()
                .filter_map(|supplied| supplied.root.as_deref())
                .collect(),
            on_node: Box::new(|path| environment.on_node(path)),
        }
    }

    pub(crate) fn add_requirements(&self, requirements: Requirements) {
        self.requirements.lock().expect("nothing panics under this lock").push(requirements);
    }

    pub(crate) fn show_requirements(&self, sandbox: &mut Sandbox) {
        let all = self.requirements.lock().expect("nothing panics under this lock");
        all.iter().for_each(|requirements| requirements.show_to(sandbox));
    }

    /// Makes the cell see a copy of a tree as its build saw the `original`, but for the build's
    /// toolkits, which a set-up with other ones would not have.
    pub(crate) fn stand_in_for(&mut self, original: &TreePaths, site: &BuildSite, setup: &Setup) {
        let Self { environment: Environment { sandbox, toolkits, .. }, tree, seen, .. } = self;
        if !setup.is_sandboxed() {
            let is_own =
                |root: &&PathBuf| toolkits.iter().any(|own| own.root.as_ref() == Some(root));
            site.toolkits.iter().filter(|root| !is_own(root)).for_each(|root| sandbox.hide(root));
        }
        let built_at = site.mounted_at.as_deref().unwrap_or(original.path());
        if built_at != seen.path() {
            *seen = TreePaths::at(sandbox.admit_at(tree.path(), built_at));
        }
    }

    pub(crate) fn site(&self, setup: &Setup) -> BuildSite {
        let roots = self.environment.toolkits.iter().filter_map(|supplied| supplied.root.clone());
        BuildSite {
            mounted_at: Some(self.seen.path().to_owned()).filter(|seen| seen != self.tree.path()),
            toolkits: roots
                .filter(|root| !setup.is_sandboxed() && root != Path::new("/usr"))
                .collect(),
        }
    }

    pub(crate) fn adjustments(&self) -> Adjustments {
        self.adjustments.lock().expect("nothing panics under this lock").clone()
    }

    /// Sets the adjustments that apply to later commands.
    pub(crate) fn adjust(&self, adjustments: Adjustments) {
        *self.adjustments.lock().expect("nothing panics under this lock") = adjustments;
    }

    /// Records the start time if `step` is the first that may build something. The audit uses that
    /// time to tell build products from source files and from CMake's own probes.
    pub(crate) fn begin(&self, step: &Step) {
        if step.check.compiles() || step.check.configures() && !self.system.role(step).is_own {
            // If the file cannot be created, every file counts as built.
            let _ = fs::File::create_new(self.tree.build_start());
        }
    }
}

fn revision(tree: &TreePaths) -> Vec<(String, String)> {
    let file = Some(tree.source().join(".git").join(REVISION_FILE)).filter(|file| tree.holds(file));
    let text = file.map(|file| read_text(&file)).unwrap_or_default();
    let names = ["KERNELYARD_COMMIT", "KERNELYARD_TAG"].into_iter();
    names
        .zip(text.lines())
        .map(|(name, value)| (name.to_owned(), value.replace('\0', "")))
        .collect()
}

/// One side of a job, with its prepared environment. A comparison has two sides, the head and the
/// base; any other job has one.
pub(crate) struct Side<'a> {
    pub spec: &'a JobSpec,
    pub workbench: Arc<Workbench>,
}
