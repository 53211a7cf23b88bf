//! Which packages make a toolchain, as `recipes.toml` has it.

use std::{collections::BTreeMap, fmt, path::Path, sync::LazyLock};

use itertools::Itertools;
use kernelyard_matrix::{
    Cmake, Compiler, Components, Family, Node, Setup, Tool, Version, fingerprint,
};
use serde::{Deserialize, Serialize};

static BOOK: LazyLock<Book> =
    LazyLock::new(|| toml::from_str(include_str!("../recipes.toml")).expect("valid recipes"));

#[derive(Deserialize)]
struct Book {
    tools: BTreeMap<Tool, Method>,
    components: BTreeMap<String, Component>,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Method {
    pub listed_by: String,
    packages: Vec<String>,
    pub expose: Vec<String>,
    pub prune: Vec<String>,
    pub env: BTreeMap<String, String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Component {
    toolkit: Family,
    headers: Vec<String>,
    #[serde(default)]
    packages: Vec<String>,
}

/// Every component that a file can name.
pub fn components() -> Components {
    BOOK.components.iter().map(|(name, component)| (name.clone(), component.toolkit)).collect()
}

/// The components that the toolkit at `root` has.
pub(crate) fn components_at(root: &Path, family: Family) -> Vec<String> {
    let present = BOOK.components.iter().filter(|(_, component)| {
        component.toolkit == family && component.headers.iter().any(|path| root.join(path).exists())
    });
    present.map(|(name, _)| name.clone()).collect()
}

pub(crate) fn methods() -> &'static BTreeMap<Tool, Method> {
    &BOOK.tools
}

/// One toolchain to install.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Recipe {
    pub(crate) tool: Tool,
    pub(crate) version: Version,
    pub(crate) components: Vec<String>,
}

impl Recipe {
    pub(crate) fn new(tool: Tool, version: Version) -> Self {
        Self { tool, version, components: Vec::new() }
    }

    /// What `node` must install for `setup`, short of a compiler that `auto` turns out to need.
    pub fn all_for(setup: &Setup, node: &Node) -> Vec<Self> {
        let cmake = match &setup.cmake {
            Cmake::Version(version) => Some(Self::new(Tool::Cmake, version.clone())),
            Cmake::System | Cmake::Latest => None,
        };
        let compiler = match &setup.compiler {
            Compiler::Gcc(version) => Some(Self::new(Tool::Gcc, version.clone())),
            _ => None,
        };
        let toolkit = Self::for_toolkit(setup)
            .filter(|_| node.toolkit(&setup.toolkit, &setup.components).is_none());
        [cmake, toolkit, compiler].into_iter().flatten().collect()
    }

    pub(crate) fn for_toolkit(setup: &Setup) -> Option<Self> {
        let (tool, version) = (setup.toolkit.family.tool()?, setup.toolkit.version.clone()?);
        Some(Self { tool, version, components: setup.components.clone() })
    }

    /// The name of its folder in the cache.
    pub fn name(&self) -> String {
        let key = fingerprint(&(self.method(), self.specs().collect_vec()));
        format!("{}-{}-{}", self.tool, self.version, &key[..8])
    }

    pub(crate) fn method(&self) -> &'static Method {
        &BOOK.tools[&self.tool]
    }

    pub(crate) fn specs(&self) -> impl Iterator<Item = String> {
        let components = self.components.iter().filter_map(|name| BOOK.components.get(name));
        let specs = self.method().packages.iter().chain(components.flat_map(|part| &part.packages));
        specs.map(|spec| {
            spec.replace("{version}", &self.version.to_string())
                .replace("{platform}", crate::conda::platform().as_str())
        })
    }
}

impl fmt::Display for Recipe {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{}", self.tool, self.version)?;
        if !self.components.is_empty() {
            write!(f, " with {}", self.components.join(", "))?;
        }
        Ok(())
    }
}
