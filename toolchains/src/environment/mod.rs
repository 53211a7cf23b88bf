//! Assembles a cell's environment: what a user of its toolchain would have, and nothing more.
//!
//! A hint such as `CUDA_HOME` would hide the very failures that a matrix is meant to find.

mod ccache;
mod compiler;
mod gpus;
mod hpc_sdk;
mod identity;
mod provisions;
mod requirements;
mod run_packages;
mod toolkit;

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
    sync::Arc,
};

use itertools::Itertools;
use kernelyard_model::{
    Cmake, Compiler, Family, Installation, Setup, Toolkit, Version, axis, recipes::RECIPES,
};

pub use self::{ccache::Ccache, requirements::Requirements, run_packages::RunPackages};
use crate::{
    Cache, Error, Progress, Recipe, Sandbox, Toolbox,
    cache::Toolchain,
    recipe::{Content, Tool},
    sandbox,
    system::{System, is_system},
    text,
    toolbox::BaseOs,
};

#[derive(Debug, Default)]
pub struct Environment {
    pub sandbox: Sandbox,
    pub variables: BTreeMap<String, String>,

    /// The exact versions of `cmake`, `toolkit` and `compiler`.
    pub tools: BTreeMap<String, String>,
    pub cmake: Option<Version>,
    pub toolkits: Vec<SuppliedToolkit>,
    /// Other folders where parts of the toolkits may legitimately be: wheels, and the packages and
    /// paths that `kernelyard.toml` adds.
    pub prefixes: Vec<PathBuf>,
    /// The toolchains in use, which are held so that they are not evicted.
    toolchains: Vec<Toolchain>,
}

/// A toolkit as it was provided to the cell.
#[derive(Clone, Debug)]
pub struct SuppliedToolkit {
    pub toolkit: Toolkit,
    /// The folder that holds the whole toolkit, if known.
    pub root: Option<PathBuf>,
    /// Whether the toolkit was already present, rather than installed for the cell.
    pub is_preinstalled: bool,
}

struct EnvironmentBuilder<'a> {
    setup: &'a Setup,
    cache: Cache,
    run: Option<&'a dyn RunPackages>,
    progress: &'a Progress,
    /// The path at which the cell sees its source.
    source: PathBuf,
    system: Arc<System>,
    environment: Environment,
}

impl Environment {
    /// Assembles the environment for `setup`, installing whatever neither its OS nor the cache has.
    pub async fn prepare(
        setup: &Setup,
        toolbox: &Toolbox,
        source: &Path,
        run: Option<&dyn RunPackages>,
        progress: &Progress,
    ) -> Result<Self, Error> {
        if let Some(why) = setup.refusal() {
            return Err(Error::Unavailable(why.to_owned()));
        }
        let mut own_programs = vec!["make", "ninja", "c++"];
        own_programs.extend((setup.cmake == Cmake::System).then_some("cmake"));
        if setup.toolkits.is_empty() {
            own_programs.extend(
                Family::all().flat_map(|family| &family.kit().compilers).map(String::as_str),
            );
        }
        let BaseOs { mut sandbox, variables, system, toolchain } =
            toolbox.ground(setup, &own_programs, progress).await?;
        sandbox.check_hides([source, &toolbox.cache.root])?;
        let (source, cache) = (sandbox.show_source(source), toolbox.cache.of(setup.trust()));
        let toolchains = toolchain.into_iter().collect();
        let environment = Self { sandbox, variables, toolchains, ..Self::default() };
        let mut assembly =
            EnvironmentBuilder { setup, cache, run, progress, source, system, environment };

        assembly.add_provisions().await?;
        assembly.add_builders().await?;
        let sdk = assembly.add_hpc_sdk()?;
        assembly.add_toolkits(sdk.as_deref()).await?;
        assembly.add_compiler(sdk.as_deref()).await?;
        assembly.add_cmake().await?;

        Ok(assembly.environment)
    }

    /// Returns the cache folders of the toolchains that this environment uses.
    pub fn toolchains(&self) -> impl Iterator<Item = &Path> {
        self.toolchains.iter().map(|toolchain| toolchain.path.as_path())
    }

    /// Asks the compiler at `path` for its kind and version.
    pub async fn identify(&self, path: &Path) -> Result<Option<Compiler>, Error> {
        let mut variables = self.variables.clone();
        variables.insert("CXX".to_owned(), text(path));
        let (system, _) = System::survey_without_toolkits(&self.sandbox, &variables).await?;
        Ok(system.compiler)
    }

    /// Runs a build system's `script` on a `build` folder, and returns the inputs that it lists.
    pub async fn ask_for_inputs(&self, script: &str, build: &Path) -> Result<String, Error> {
        self.sandbox.ask("list the build's inputs", script, [text(build)], &self.variables).await
    }

    /// Returns the folder that `${NAME.root}` stands for, where `name` is `toolkit`, a toolkit or a component.
    pub async fn root_of(&self, name: &str) -> Result<Option<String>, Error> {
        let is_in = |supplied: &&SuppliedToolkit| {
            let family = supplied.toolkit.family;
            let is_program =
                RECIPES.components.get(name).is_some_and(|component| component.program.is_some());
            name == axis::TOOLKIT || name == family.name() || family.has(name) && is_program
        };
        let own = self.toolkits.iter().find(is_in);
        if let Some(root) = own.and_then(|supplied| supplied.root.as_ref()) {
            return Ok(Some(text(root)));
        }
        let found = self.installations(&self.variables).await?;
        let part = match own {
            Some(supplied) => Some(supplied.toolkit.family.name()),
            None if name == axis::TOOLKIT => {
                found.iter().find(|own| own.compiler.is_some()).map(|own| own.part.as_str())
            }
            None => Some(name),
        };
        Ok(part.and_then(|part| Installation::best(&found, part)).map(|own| own.root.clone()))
    }

    /// Returns the installed packages, each as `name=version=build`.
    pub fn packages(&self) -> Vec<String> {
        let packages = self.toolchains.iter().flat_map(|toolchain| &toolchain.manifest.packages);
        packages.sorted().dedup().cloned().collect()
    }
}

impl EnvironmentBuilder<'_> {
    async fn add_builders(&mut self) -> Result<(), Error> {
        for name in Tool::BUILDERS {
            if self.lacks(name) {
                self.add_tool(self.tool(name, None)).await?;
            }
        }
        Ok(())
    }

    async fn add_cmake(&mut self) -> Result<(), Error> {
        let version = match &self.setup.cmake {
            _ if self.setup.is_provided(axis::CMAKE) => self.system.cmake.clone(),
            Cmake::System => self.system.cmake.clone(),
            Cmake::Version(version) => {
                let toolchain = self.add_tool(self.tool("cmake", Some(version))).await?;
                toolchain.manifest.release.clone()
            }
            Cmake::Latest => None,
        };
        if version.is_none() && self.setup.needs_cmake() {
            return Err(Error::Unavailable(format!(
                "the cell has no CMake on {}: name a version on the `cmake` axis",
                self.setup.os
            )));
        }
        self.environment
            .tools
            .extend(version.iter().map(|release| ("cmake".into(), release.to_string())));
        self.environment.cmake = version;
        Ok(())
    }

    /// Returns whether CMake will run `program` and the OS does not have it.
    fn lacks(&self, program: &str) -> bool {
        self.setup.programs.iter().any(|wanted| wanted == program)
            && !self.system.programs.contains_key(program)
    }

    fn tool(&self, name: &str, version: Option<&Version>) -> Tool {
        Tool::new(name, version, self.setup, &self.cache.sources)
    }

    async fn add_tool(&mut self, tool: Tool) -> Result<&Toolchain, Error> {
        let method = tool.method();
        let seen = self.install(Content::Tool(tool)).await?;
        self.put_first("PATH", &seen.join("root/bin"));
        for (name, path) in &method.env {
            match name.ends_with("PATH") {
                true => self.put_first(name, &seen.join(path)),
                false => self.set(name, seen.join(path)),
            }
        }
        Ok(self.environment.toolchains.last().expect("one has just been installed"))
    }

    /// Installs a toolchain, and returns the path at which the cell sees it.
    async fn install(&mut self, content: Content) -> Result<PathBuf, Error> {
        let recipe = Recipe::new(content, self.setup);
        let toolchain = match self.run.filter(|_| recipe.content.is_solved()) {
            Some(run) => run_packages::ensure(&self.cache, recipe, run, self.progress).await?,
            None => self.cache.ensure(&recipe, self.progress).await?,
        };
        let seen = toolchain.seen.clone();
        self.environment.sandbox.show(&toolchain.path, &seen);
        self.environment.toolchains.push(toolchain);
        Ok(seen)
    }

    /// Does what `conda activate` does for a `prefix`, and `module load` for `modules`.
    async fn activate(&mut self, prefix: Option<&Path>, modules: &[String]) -> Result<(), Error> {
        let action = match prefix {
            Some(prefix) => {
                self.set("CONDA_PREFIX", prefix);
                self.put_first("PATH", &prefix.join("bin"));
                "activate the cell's conda packages".to_owned()
            }
            None => format!("load {}", modules.join(", ")),
        };
        let Environment { sandbox, variables, .. } = &mut self.environment;
        let arguments = [prefix.map(text).unwrap_or_default()].into_iter().chain(modules.to_vec());
        let script = include_str!("../scripts/activate.sh");
        *variables = sandbox::variables(&sandbox.ask(&action, script, arguments, variables).await?);
        Ok(())
    }

    fn set(&mut self, name: &str, value: impl AsRef<Path>) {
        self.environment.variables.insert(name.to_owned(), text(value));
    }

    /// Prepends `folder` to a search path variable. System folders are skipped, so that a toolkit
    /// in /usr does not put /usr/bin ahead of the cell's other tools.
    fn put_first(&mut self, name: &str, folder: &Path) {
        if !is_system(folder) {
            let rest =
                self.environment.variables.get(name).into_iter().flat_map(|list| list.split(':'));
            let list = [text(folder).as_str()].into_iter().chain(rest).unique().join(":");
            self.set(name, list);
        }
    }
}
