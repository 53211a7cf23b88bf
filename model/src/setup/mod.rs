//! A cell's set-up: the OS, CMake, toolkits, compiler and packages that it is built with.

pub mod axis;
pub(crate) mod installation;
pub(crate) mod os;
pub mod recipes;
pub(crate) mod source;
mod source_checks;
pub(crate) mod sources;
pub(crate) mod stored;
pub(crate) mod toolkit;
pub(crate) mod torch;
pub(crate) mod trust;

use std::{collections::BTreeMap, fmt, str::FromStr};

use itertools::Itertools;
use serde::{Deserialize, Serialize};

use crate::{
    Axes, BadValue, Confinement, Family, Os, Platform, Source, Targets, Template, Toolkit, Vendor,
    Version, recipes::RECIPES, serde_as_text, words,
};

/// Everything that an agent needs in order to make a cell's environment.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Setup {
    #[serde(default)]
    pub build_system: BuildSystemKind,
    #[serde(default)]
    pub platform: Platform,
    pub os: Os,
    pub cmake: Cmake,
    /// Empty for `system`, and two toolkits for `a+b`.
    pub toolkits: Vec<Toolkit>,
    pub layout: Layout,
    pub components: Vec<String>,
    pub compiler: Compiler,
    #[serde(default)]
    pub cuda_compiler: CudaCompiler,
    pub vendor: Vendor,
    pub arch: Option<Targets>,
    #[serde(default)]
    pub arch_choice: ArchChoice,
    pub packages: Packages,
    /// The programs that CMake will run, which are installed if the OS lacks them. Empty if no
    /// check runs CMake.
    pub programs: Vec<String>,
    pub provisions: Vec<Provision>,
    /// The sources that `kernelyard.toml` adds for the cell's tools.
    #[serde(default)]
    pub sources: Vec<Source>,
    /// The packages that the lock file gives the cell's toolchains, by the toolchain's title.
    #[serde(default)]
    pub locked: BTreeMap<String, Vec<String>>,
    /// The restrictions on the cell. Set only in an untrusted run.
    pub confinement: Option<Confinement>,
}

impl Setup {
    /// Whether the value of `axis` supplies its own tool, so that nothing is installed for it.
    pub fn is_provided(&self, axis: &str) -> bool {
        self.provisions.iter().any(|provision| provision.axis == axis)
    }

    /// Returns the reason why a stored set-up can no longer be created, if there is one.
    pub fn missing_recipe(&self) -> Option<String> {
        crate::missing_recipe(&self.os, &self.toolkits, &self.components)
    }

    /// Returns the name and release of each tool that the cell names, unless `kernelyard.toml` provides it.
    pub fn tools(&self) -> impl Iterator<Item = (&str, &Version)> {
        let toolkits = self
            .toolkits
            .iter()
            .filter_map(|toolkit| Some((toolkit.family.name(), toolkit.version.as_ref()?)));
        let toolkits = toolkits.filter(|_| !self.is_provided(axis::TOOLKIT));
        let compiler = self.compiler.release().filter(|_| !self.is_provided(axis::COMPILER));
        let cmake = self.cmake.version().filter(|_| !self.is_provided(axis::CMAKE));
        cmake.map(|version| ("cmake", version)).into_iter().chain(toolkits).chain(compiler)
    }

    pub fn components_of(&self, family: Family) -> Vec<String> {
        self.components.iter().filter(|name| family.has(name)).cloned().collect()
    }

    /// Returns the `listed` components that belong to this set-up's toolkits, plus those that one
    /// toolkit needs from the other, or clang from CUDA.
    pub fn components_among<'a>(&self, listed: &'a [String]) -> Vec<&'a String> {
        let needed = match &self.toolkits[..] {
            [above, below] => &above.family.kit().on[below.family.name()].components[..],
            _ => &[],
        };
        let is_ours = |name: &&String| self.toolkits.iter().any(|own| own.family.has(name));
        // clang's own CUDA headers include one of cuRAND's.
        let for_clang = RECIPES
            .components
            .keys()
            .filter(|name| *name == "curand" && self.cuda_compiler.is_clang());
        listed.iter().chain(needed).chain(for_clang).filter(is_ours).sorted().dedup().collect()
    }

    /// Whether the set-up relies on a path, module or package that even a healthy node may lack.
    pub fn relies_on_node_software(&self) -> bool {
        let wants_packages = self.os == Os::Host && !self.packages.apt.is_empty();
        wants_packages || matches!(self.os, Os::Root(_)) || !self.provisions.is_empty()
    }

    pub fn uses_node_files(&self) -> bool {
        match &self.os {
            Os::Host | Os::Root(_) => true,
            // Apptainer accepts any folder or file as an image. Other paths refer to files inside
            // the image.
            Os::Image(_) => self.os.is_located_image(),
            _ => self
                .provisions
                .iter()
                .flat_map(|provision| &provision.path)
                .any(|path| path.starts_with('/')),
        }
    }

    /// Whether a check runs a CMake that the cell itself must supply. A Python project gets one
    /// with its build requirements.
    pub fn needs_cmake(&self) -> bool {
        !self.programs.is_empty() && self.build_system == BuildSystemKind::Cmake
    }

    /// Whether the cell is for NVIDIA's GPUs, or names nothing that rules them out.
    pub fn may_use_cuda(&self) -> bool {
        self.vendor == Vendor::Nvidia || self.vendor == Vendor::Cpu && self.toolkits.is_empty()
    }

    /// Whether the build may bring its own CMake, as a Python package does if the cell names none.
    pub fn may_bring_cmake(&self) -> bool {
        self.build_system == BuildSystemKind::Python
            && self.cmake == Cmake::System
            && !self.is_provided(axis::CMAKE)
    }

    pub fn brings_programs(&self) -> bool {
        !(self.packages.conda.is_empty() && self.packages.pip.is_empty())
            || self.provisions.iter().any(|provision| !provision.modules.is_empty())
    }
}

/// A defined value that supplies its own tool: at a path, through modules, in the image or as
/// packages.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Provision {
    pub axis: String,
    /// An installation prefix. A relative path is inside the source.
    pub path: Option<String>,
    pub modules: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Packages<T = String> {
    pub conda: Vec<T>,
    pub pip: Vec<T>,
    pub apt: Vec<T>,
}

impl<T> Packages<T> {
    pub fn is_empty(&self) -> bool {
        self.conda.is_empty() && self.pip.is_empty() && self.apt.is_empty()
    }
}

impl<T> Default for Packages<T> {
    fn default() -> Self {
        Self { conda: Vec::new(), pip: Vec::new(), apt: Vec::new() }
    }
}

words! {
    #[derive(Default)]
    pub enum BuildSystemKind { #[default] Cmake, Python }
}

words! {
    #[derive(Default)]
    pub enum Layout { #[default] Standard, Conda, Split, Wheels }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Cmake {
    #[default]
    System,
    Latest,
    Version(Version),
}

impl Cmake {
    pub fn version(&self) -> Option<&Version> {
        match self {
            Self::Version(version) => Some(version),
            Self::System | Self::Latest => None,
        }
    }
}

impl FromStr for Cmake {
    type Err = BadValue;

    fn from_str(text: &str) -> Result<Self, BadValue> {
        match text {
            "system" => Ok(Self::System),
            "latest" => Ok(Self::Latest),
            _ => text.parse().map(Self::Version).map_err(|_| {
                BadValue::new(
                    format!("`{text}` is not a CMake version"),
                    "write \"3.28.3\", \"3.28\" for its newest patch, \"latest\" or \"system\"",
                )
            }),
        }
    }
}

impl fmt::Display for Cmake {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::System => f.write_str("system"),
            Self::Latest => f.write_str("latest"),
            Self::Version(version) => version.fmt(f),
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Compiler {
    /// The OS's own compiler if the toolkit accepts it, or else the newest gcc that the toolkit
    /// accepts.
    #[default]
    Auto,
    System,
    Gcc(Version),
    Clang(Version),
    /// The compilers of NVIDIA's HPC SDK.
    Nvhpc(Version),
}

impl Compiler {
    /// Returns the name and release of the tool that installs this compiler.
    pub fn release(&self) -> Option<(&'static str, &Version)> {
        match self {
            Self::Gcc(version) => Some(("gcc", version)),
            Self::Clang(version) => Some(("clang", version)),
            Self::Nvhpc(version) => Some(("nvhpc", version)),
            Self::Auto | Self::System => None,
        }
    }
}

impl FromStr for Compiler {
    type Err = BadValue;

    fn from_str(text: &str) -> Result<Self, BadValue> {
        match Version::split(text) {
            ("auto", None) => Ok(Self::Auto),
            ("system", None) => Ok(Self::System),
            ("gcc", Some(version)) => Ok(Self::Gcc(version)),
            ("clang", Some(version)) => Ok(Self::Clang(version)),
            ("nvhpc", Some(version)) => Ok(Self::Nvhpc(version)),
            _ => Err(BadValue::new(
                format!("`{text}` is not a compiler"),
                "write \"auto\", \"system\", or a name and a version, as in \"gcc-12\"",
            )),
        }
    }
}

impl fmt::Display for Compiler {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Auto => f.write_str("auto"),
            Self::System => f.write_str("system"),
            Self::Gcc(version) => write!(f, "gcc-{version}"),
            Self::Clang(version) => write!(f, "clang-{version}"),
            Self::Nvhpc(version) => write!(f, "nvhpc-{version}"),
        }
    }
}

words! {
    #[derive(Default)]
    pub enum CudaCompiler { #[default] Nvcc, Clang }
}

impl CudaCompiler {
    pub fn is_clang(self) -> bool {
        self == Self::Clang
    }
}

words! {
    /// How the architecture that a cell is built for is chosen.
    #[derive(Default)]
    pub enum ArchChoice {
        /// `kernelyard.toml` names the architecture. It is passed to CMake, and the binaries must
        /// contain it.
        #[default]
        Named,
        /// `kernelyard.toml` says `auto`. The fleet's most common architecture is passed to CMake.
        Auto,
        /// `kernelyard.toml` has no `arch` axis. The fleet's most common architecture is passed
        /// only if the project tries to detect a GPU and the build has none.
        Project,
    }
}

serde_as_text!(Cmake, Compiler);

impl Packages<Template> {
    pub fn with_axes(&self, axes: &Axes) -> Packages {
        let fill = |list: &[Template]| {
            list.iter().map(|package| package.text(axes)).sorted().dedup().collect()
        };
        Packages { conda: fill(&self.conda), pip: fill(&self.pip), apt: fill(&self.apt) }
    }
}
