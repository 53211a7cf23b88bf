//! Tracks a node's means of creating environments, and prepares the OS that a cell asks for.

use std::{
    collections::{BTreeMap, HashMap},
    fmt::Display,
    path::{Path, PathBuf},
    sync::{Arc, Mutex},
    time::Instant,
};

use itertools::Itertools;
use kernelyard_model::{
    BUILT_IN_SOURCES, Backend, Node, Os, Owner, Setup, Source, fingerprint, read_sources,
};
use tokio::sync::OnceCell;

use crate::{
    Cache, Error, Progress, Recipe, Sandbox,
    cache::Toolchain,
    recipe::{Content, SystemRecipe},
    sandbox::{ContainerEngine, Root, SYSTEM_PATH, SandboxKind, allowed_backends, bare_variables},
    setting,
    system::{System, is_system},
    text,
};

pub struct Toolbox {
    pub(crate) cache: Cache,
    /// What the node's own OS has. Its compiler is not detected.
    host: System,
    /// The agent's own `PATH`.
    search_path: Vec<PathBuf>,
    /// The available sandbox back ends, in order of preference.
    backends: Vec<Backend>,
    surveys: Mutex<HashMap<String, Arc<OnceCell<Arc<System>>>>>,
    /// When installing ccache last failed.
    pub(crate) ccache_failed_at: Mutex<Option<Instant>>,
}

/// An OS that is ready to be entered, before any of the cell's tools are added.
pub(crate) struct BaseOs {
    pub sandbox: Sandbox,
    pub variables: BTreeMap<String, String>,
    pub system: Arc<System>,
    pub toolchain: Option<Toolchain>,
}

impl Toolbox {
    pub async fn probe(cache: Cache) -> Result<Self, Error> {
        Cache::limit()?;
        let cache = Cache { sources: operators_sources()?.into(), ..cache };
        let own = std::env::var_os("PATH").unwrap_or_default();
        let own = std::env::split_paths(&own).filter(|folder| folder.is_absolute());
        let search_path = own.chain(SYSTEM_PATH.map(PathBuf::from)).collect_vec();
        // Skip compiler detection, which would take a fifth of the time of `plan`.
        let mut env = path_of(&search_path);
        env.insert("CXX".to_owned(), "true".to_owned());
        let host = System::survey(&Sandbox::default(), &env).await?;
        let mut backends = allowed_backends()?;
        backends.retain(|backend| match backend {
            Backend::Bubblewrap => host.programs.contains_key("bwrap"),
            engine => host.programs.contains_key(&engine.to_string()),
        });
        Ok(Self {
            cache,
            host,
            search_path,
            backends,
            surveys: Mutex::default(),
            ccache_failed_at: Mutex::default(),
        })
    }

    /// Returns the paths at which the agent's `PATH` finds CMake, compilers and similar programs.
    pub fn programs(&self) -> &BTreeMap<String, PathBuf> {
        &self.host.programs
    }

    /// Returns a description of the node, with the fields that the toolbox knows filled in.
    pub fn node(&self) -> Node {
        let installed = self.cache.installed();
        Node {
            cmake: self.host.cmake.clone(),
            toolkits: self.host.toolkits.clone(),
            nvhpc: self.host.nvhpc.iter().map(|sdk| sdk.version.clone()).collect(),
            sources: self.cache.sources.iter().map(Source::without_secrets).collect(),
            sandboxes: self.backends.clone(),
            has_roots: self.host.programs.contains_key("mmdebstrap")
                || installed.iter().any(|name| name.starts_with("root-debian-")),
            installed,
            ..Node::default()
        }
    }

    /// Solves the toolchains that nodes may install for `setups`, and returns each with its packages.
    pub async fn solve(
        &self,
        setups: &[Setup],
        progress: &Progress,
    ) -> Result<Vec<(Recipe, Vec<String>)>, Error> {
        let recipes = setups.iter().flat_map(|setup| Recipe::lockable(setup, &self.cache.sources));
        let mut solved = Vec::new();
        for recipe in recipes.unique_by(|recipe| (recipe.title(), recipe.platform)) {
            solved.extend(
                self.cache.solve(&recipe, progress).await?.map(|packages| (recipe, packages)),
            );
        }
        Ok(solved)
    }

    /// Prepares the OS for `setup`. `own_programs` lists the programs that a cell on the host takes
    /// from the agent's `PATH`.
    pub(crate) async fn ground(
        &self,
        setup: &Setup,
        own_programs: &[&str],
        progress: &Progress,
    ) -> Result<BaseOs, Error> {
        let mut variables = bare_variables();
        if !setup.is_sandboxed() {
            variables.insert("PATH".to_owned(), self.path_for(own_programs));
            let own_path = path_of(&self.search_path);
            let system = self.survey(String::new(), &Sandbox::default(), &own_path).await?;
            let confinement = self.cache.host.confinement(&self.cache.root).await?;
            let confinement = confinement.with_tree_moved(!setup.programs.is_empty());
            let sandbox = Sandbox::new(SandboxKind::Host(confinement), setup.trust());
            return Ok(BaseOs { sandbox, variables, system, toolchain: None });
        }

        if let Some(path) = setup.os.path() {
            self.cache.host.check_mountable(Path::new(path), &self.cache.root)?;
        }
        let backend = self.backend_for(&setup.os).await?;
        let bubblewrap =
            |root| SandboxKind::Bubblewrap { bwrap: self.host.programs["bwrap"].clone(), root };
        let in_root = |folder| bubblewrap(Root::Folder(folder));
        let (way, toolchain) = match &setup.os {
            Os::Host => {
                let toolkits = self.host.toolkits.iter().map(|own| &*own.root);
                let sdks = self.host.nvhpc.iter().map(|sdk| &*sdk.root);
                (bubblewrap(Root::of_node(&toolkits.chain(sdks).collect_vec())), None)
            }
            Os::Root(root)
                if Path::new(root).is_absolute() && Path::new(root).join("usr").is_dir() =>
            {
                (in_root(root.into()), None)
            }
            Os::Root(root) => {
                return Err(Error::Unavailable(format!(
                    "{root} is not the absolute path of an OS root folder that contains `usr`"
                )));
            }
            _ => {
                let recipe = Recipe::new(
                    Content::System(SystemRecipe::new(setup, backend, &self.cache.sources)),
                    setup,
                );
                let toolchain = system(&self.cache.of(setup.trust()), &recipe, progress).await?;
                variables.extend(toolchain.manifest.variables.clone());
                let way = match toolchain.manifest.image.clone() {
                    Some(image) => SandboxKind::Image(image.found_at(&toolchain.path)),
                    None => in_root(toolchain.path.join("root")),
                };
                (way, Some(toolchain))
            }
        };
        if let SandboxKind::Image(image) = &way {
            variables.extend(image.variables.clone());
        }
        let key = fingerprint(&(&setup.os, toolchain.as_ref().map(|own| &own.manifest)));
        let sandbox = Sandbox::new(way, setup.trust());
        let system = self.survey(key, &sandbox, &variables).await?;
        Ok(BaseOs { sandbox, variables, system, toolchain })
    }

    /// Detects what an OS has, and caches the result under `key`.
    async fn survey(
        &self,
        key: String,
        sandbox: &Sandbox,
        variables: &BTreeMap<String, String>,
    ) -> Result<Arc<System>, Error> {
        let known =
            self.surveys.lock().expect("nothing panics here").entry(key).or_default().clone();
        let survey = || async { System::survey(sandbox, variables).await.map(Arc::new) };
        known.get_or_try_init(survey).await.cloned()
    }

    /// Returns the first back end that can enter `os` and that responds. Docker's client is often
    /// installed without its daemon.
    async fn backend_for(&self, os: &Os) -> Result<Backend, Error> {
        if *os == Os::Host && self.backends.contains(&Backend::Bubblewrap) {
            return Ok(Backend::Bubblewrap);
        }
        let mut errors = Vec::new();
        for backend in self.node().sandboxes_for(os).collect_vec() {
            match ContainerEngine::of(backend) {
                Some(engine) if let Err(error) = engine.answer().await => errors.push(error),
                _ => return Ok(backend),
            }
        }
        Err(Error::Unavailable(match errors[..] {
            [] => format!("this node has no sandbox that can enter {os}"),
            _ => format!("no sandbox can enter {os}: {}", errors.iter().join("; ")),
        }))
    }

    /// Returns the agent's `PATH`, reduced to the OS's folders and the folders that hold
    /// `programs`.
    fn path_for(&self, programs: &[&str]) -> String {
        let found = programs.iter().filter_map(|&name| self.host.programs.get(name)?.parent());
        let is_kept =
            |folder: &&PathBuf| is_system(folder) || found.clone().any(|own| own == *folder);
        self.search_path.iter().filter(is_kept).unique().map(text).join(":")
    }
}

/// Reads the file that `KERNELYARD_SOURCES` names, if it names one.
fn operators_sources() -> Result<Vec<Source>, Error> {
    let Some(path) = setting("KERNELYARD_SOURCES").map(PathBuf::from) else {
        return Ok(Vec::new());
    };
    let bad =
        |cause: &dyn Display| Error::BadSources { path: path.clone(), cause: cause.to_string() };
    let text = std::fs::read_to_string(&path).map_err(|error| bad(&error))?;
    read_sources(&text, Owner::Agent, &BUILT_IN_SOURCES).map_err(|why| bad(&why))
}

fn path_of(folders: &[PathBuf]) -> BTreeMap<String, String> {
    [("PATH".to_owned(), folders.iter().map(text).join(":"))].into()
}

/// Installs an OS, and reinstalls it if its image is out of date. An engine can remove or replace
/// images without the cache knowing.
async fn system(cache: &Cache, recipe: &Recipe, progress: &Progress) -> Result<Toolchain, Error> {
    let toolchain = cache.ensure(recipe, progress).await?;
    match &toolchain.manifest.image {
        Some(image) if !image.is_current().await => drop(toolchain),
        _ => return Ok(toolchain),
    }
    cache.evict(&recipe.name()).await?;
    cache.ensure(recipe, progress).await
}
