//! Recipes describe what to install for a set-up. Each recipe produces one folder in the cache.

mod system;
mod tool;

use std::fmt;

use itertools::Itertools;
use kernelyard_model::{
    BuildSystemKind, Compiler, Layout, Node, Os, Platform, Setup, Source, Version, axis,
    fingerprint,
};
use serde::Serialize;

pub(crate) use self::{system::SystemRecipe, tool::Tool};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Recipe {
    pub(crate) content: Content,
    /// Whether the toolchain is for a sandbox. Packages contain the path at which they are seen,
    /// and that path differs in a sandbox.
    pub(crate) sandboxed: bool,
    pub(crate) platform: Platform,
    /// The builds that its packages must have, each as `name=version=build`. A pin adds no package.
    pub(crate) pins: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub(crate) enum Content {
    Tool(Tool),
    /// The `packages` from `kernelyard.toml`, in one conda prefix.
    Packages {
        conda: Vec<String>,
        pip: Vec<String>,
    },
    /// A toolkit's components as wheels, in a `site-packages` folder.
    Wheels(Tool),
    /// A prefix that consists of symlinks. Each entry is a link's path and its absolute target.
    Links(Vec<(String, String)>),
    /// An empty folder for the named project's compiler cache.
    Objects(String),
    /// The packages that one step of a Python project needs, in a `site-packages` folder.
    Requirements {
        /// The cache's name for the `Packages` whose Python they are for.
        python: String,
        specs: Vec<String>,
        /// The names of the packages that the cell has already.
        provided: Vec<String>,
    },
    /// A checkout of a git repository.
    Checkout {
        url: String,
        commit: String,
    },
    /// An empty folder for one build of a dependency.
    Build {
        title: String,
        key: String,
    },
    /// An OS with extra packages, as a root folder or as a container image.
    System(SystemRecipe),
}

impl Content {
    pub(crate) fn of_packages(setup: &Setup) -> Option<Self> {
        let (conda, pip) = (setup.packages.conda.clone(), setup.packages.pip.clone());
        (!(conda.is_empty() && pip.is_empty())).then_some(Self::Packages { conda, pip })
    }

    /// Returns ccache, but only for cells that download something anyway. Those have a network, and
    /// a C library that ccache can use.
    pub(crate) fn of_ccache(setup: &Setup, of_node: &[Source]) -> Option<Self> {
        let is_installed = |tool: &str| {
            tool == "cmake" || tool.parse().is_ok_and(kernelyard_model::Family::is_installable)
        };
        let downloads = setup.build_system == BuildSystemKind::Python
            || setup.os.release().is_some()
            || setup.tools().any(|(tool, _)| is_installed(tool));
        // Untrusted jobs get no compiler cache, because one job could poison it for the next.
        let is_wanted = downloads && !setup.programs.is_empty() && setup.confinement.is_none();
        is_wanted.then(|| Self::Tool(Tool::new("ccache", None, setup, of_node)))
    }

    /// Whether the recipe's packages are chosen by a solver, and so may differ from day to day.
    pub(crate) fn is_solved(&self) -> bool {
        matches!(
            self,
            Self::Tool(_) | Self::Packages { .. } | Self::Wheels(_) | Self::Requirements { .. }
        )
    }
}

impl Recipe {
    /// Returns the recipes that `node` must install for `setup`, apart from tools that its OS later
    /// turns out to lack.
    pub fn all_for(setup: &Setup, node: &Node) -> Vec<Self> {
        let backend = node.sandboxes_for(&setup.os).next();
        let backend = backend.filter(|_| !matches!(setup.os, Os::Root(_)));
        let system = backend
            .map(|backend| Content::System(SystemRecipe::new(setup, backend, &node.sources)));
        let is_there = |tool: &str| {
            setup.toolkits.iter().any(|toolkit| {
                toolkit.family.name() == tool
                    && (&setup.os, toolkit.family.layout(setup.layout))
                        == (&Os::Host, Layout::Standard)
                    && node.toolkit(toolkit, &setup.components).is_some()
            })
        };
        let tools = setup.tools().filter(|(tool, _)| !is_there(tool));
        let tools =
            tools.flat_map(|(tool, version)| Tool::contents(tool, version, setup, &node.sources));
        let others = [Content::of_packages(setup), Content::of_ccache(setup, &node.sources)];
        let contents = system.into_iter().chain(tools).chain(others.into_iter().flatten());
        contents.map(|content| Self::new(content, setup)).collect()
    }

    /// Counts the recipes for `setup` that `node` has yet to install.
    pub fn count_missing(setup: &Setup, node: &Node) -> usize {
        let recipes = Self::all_for(setup, node).into_iter();
        recipes.filter(|recipe| !node.installed.contains(&recipe.name())).count()
    }

    /// Returns the recipes that some node may install for `setup`, and whose packages can be locked.
    /// They are solved for the oldest C library, so that the result suits every node.
    pub(crate) fn lockable(setup: &Setup, of_node: &[Source]) -> Vec<Self> {
        let named =
            setup.tools().flat_map(|(tool, version)| Tool::contents(tool, version, setup, of_node));
        let toolkits = setup
            .toolkits
            .iter()
            .filter(|_| setup.compiler == Compiler::Auto && !setup.is_provided(axis::COMPILER));
        let gcc = toolkits.filter_map(|toolkit| {
            toolkit.family.kit().newest_gcc.range(..=toolkit.version.as_ref()?).next_back()
        });
        let gcc =
            gcc.map(|(_, &major)| Tool::new("gcc", Some(&Version::from([major])), setup, of_node));
        let builders = Tool::BUILDERS
            .into_iter()
            .filter(|name| setup.programs.iter().any(|program| program == name));
        let builders = builders.map(|name| Tool::new(name, None, setup, of_node));
        let contents =
            named.chain(gcc.chain(builders).map(Content::Tool)).chain(Content::of_packages(setup));
        contents
            .map(|content| Self {
                content,
                sandboxed: true,
                platform: setup.platform,
                pins: Vec::new(),
            })
            .collect()
    }

    /// Returns whether `node` has installed this release of a tool, in any variant.
    pub fn is_on(node: &Node, tool: &str, release: &Version) -> bool {
        let stem = format!("{tool}-{release}-");
        node.installed.iter().any(|name| name.starts_with(&stem))
    }

    pub(crate) fn new(content: Content, setup: &Setup) -> Self {
        let pins = setup.locked.get(&content.to_string()).filter(|_| content.is_solved()).cloned();
        Self {
            content,
            sandboxed: setup.is_sandboxed(),
            platform: setup.platform,
            pins: pins.unwrap_or_default(),
        }
    }

    /// Returns the title by which the lock file names the toolchain.
    pub fn title(&self) -> String {
        self.content.to_string()
    }

    pub fn platform(&self) -> Platform {
        self.platform
    }

    /// Returns the name and the release of the tool that the recipe installs, if it is for a tool.
    pub fn tool(&self) -> Option<(&str, Option<&Version>)> {
        let Content::Tool(tool) = &self.content else { return None };
        Some((tool.name, tool.version.as_ref()))
    }

    /// Returns the name of the recipe's folder in the cache.
    pub fn name(&self) -> String {
        let (stem, tool) = match &self.content {
            Content::Tool(tool) => (tool.to_string(), Some(tool)),
            Content::Wheels(tool) => ("wheels".to_owned(), Some(tool)),
            Content::Packages { .. } => ("packages".to_owned(), None),
            Content::Requirements { .. } => ("requirements".to_owned(), None),
            Content::Checkout { .. } => ("checkout".to_owned(), None),
            Content::Build { .. } => ("dependency".to_owned(), None),
            Content::Links(_) => ("links".to_owned(), None),
            Content::Objects(_) => ("objects".to_owned(), None),
            Content::System(system) => (system.stem(), None),
        };
        format!(
            "{stem}-{}",
            &fingerprint(&(self, tool.map(|tool| tool.identity(self.platform))))[..8]
        )
    }
}

impl fmt::Display for Content {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Tool(tool) => {
                write!(f, "{tool}{}", with(&tool.components))?;
                if tool.layout == Layout::Standard {
                    Ok(())
                } else {
                    write!(f, ", {} layout", tool.layout)
                }
            }
            Self::Packages { conda, pip } => conda.iter().chain(pip).format(", ").fmt(f),
            Self::Wheels(tool) => write!(f, "wheels of {} for {tool}", tool.components.join(", ")),
            Self::Links(links) => {
                write!(f, "links to {}", links.iter().map(|link| &link.1).join(", "))
            }
            Self::Requirements { specs, .. } => write!(f, "the requirements {}", specs.join(", ")),
            Self::Checkout { url, commit } => write!(f, "commit {commit:.10} of {url}"),
            Self::Build { title, .. } => write!(f, "a build of {title}"),
            Self::Objects(project) => write!(f, "the compiler cache of {project}"),
            Self::System(system) => system.fmt(f),
        }
    }
}

fn with(parts: impl IntoIterator<Item: fmt::Display>) -> String {
    match parts.into_iter().join(", ").as_str() {
        "" => String::new(),
        list => format!(" with {list}"),
    }
}

impl fmt::Display for Recipe {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.content.fmt(f)?;
        if matches!(self.content, Content::System(_)) {
            return Ok(());
        }
        if self.platform != Platform::default() {
            write!(f, " for {}", self.platform)?;
        }
        if self.sandboxed { f.write_str(" (for sandboxes)") } else { Ok(()) }
    }
}
