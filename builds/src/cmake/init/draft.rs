//! Writes the `kernelyard.toml` that `init` generates: short, commented, and likely to work on a
//! machine with no GPU.

use std::{
    collections::BTreeMap,
    fmt::{self, Formatter},
    path::Path,
};

use itertools::Itertools;
use kernelyard_model::{BUILT_IN_SOURCES, Node, recipes::RECIPES};

use super::{
    backend::{Backend, Rocm},
    needs::Needs,
    project::{Project, TESTS},
    tree::Tree,
};

const OLDEST_CMAKE: [u32; 3] = [3, 6, 0];
const UNSTATED_CMAKE: [u32; 3] = [3, 18, 0];
/// Ubuntu 24.04's CMake, and the last release before 4.0.
const MIDDLE_CMAKES: [[u32; 3]; 2] = [[3, 28, 0], [3, 31, 0]];
/// Older CMake releases cannot enable Debian's HIP as a language.
const HIP_LANGUAGE_CMAKE: [u32; 3] = [3, 28, 0];
/// With up to this many cells, running all of them is quick enough for a first run.
const FEW_CELLS: usize = 6;
const EXAMPLES: [&str; 4] = ["EXAMPLE", "EXAMPLES", "SAMPLE", "SAMPLES"];

pub(super) struct Draft<'a> {
    pub project: &'a Project<'a>,
    pub backends: Vec<Backend>,
    doubtful: Vec<Backend>,
    /// What the project needs for each of `backends`. If there are no back ends, the only key is
    /// None.
    pub needs: BTreeMap<Option<Backend>, Needs<'a>>,
    pub components: Vec<&'a str>,
    /// The CMake options that all cells share.
    common: Vec<String>,
    /// The folder names from the root of the repository down to the project.
    folders: Vec<&'a str>,
    /// Whether the draft names only the node's own CMake and toolkits.
    is_offline: bool,
    rocm: Rocm,
}

impl<'a> Draft<'a> {
    pub(super) fn new(
        tree: &Tree<'a>,
        project: &'a Project<'a>,
        folder: &'a Path,
        offline: Option<&Node>,
    ) -> Self {
        let (mut backends, mut doubtful) = project.backends();
        let own = |backend: &Backend| {
            offline?.toolkits.iter().find(|own| own.family.name() == backend.family())
        };
        let is_offline = offline.is_some()
            && (backends.is_empty() || backends.iter().any(|backend| own(backend).is_some()));
        if is_offline {
            backends.retain(|backend| own(backend).is_some());
            doubtful.clear();
        }
        let is_at_hand = |name: &String| {
            !is_offline || backends.iter().filter_map(own).any(|own| own.components.contains(name))
        };
        let common = [
            Some("-DCMAKE_BUILD_TYPE=Release".to_owned()),
            project.enabling(&["GPU"]).filter(|_| !backends.is_empty()),
            project.enabling(&TESTS).filter(|_| project.has_tests()),
        ];
        let mut common = common.into_iter().flatten().collect_vec();
        let needs_with = |common: &[String]| -> BTreeMap<_, _> {
            let each = backends.iter().copied().map(Some).pad_using(1, |_| None);
            each.map(|backend| {
                let own = backend.map(|backend| project.selecting(backend)).unwrap_or_default();
                (backend, Needs::read(tree, project, backend, &[common, &own].concat()))
            })
            .collect()
        };
        let mut needs = needs_with(&common);
        if !needs.values().any(|needs| needs.compiles) {
            common.extend(project.enabling(&EXAMPLES));
            needs = needs_with(&common);
        }
        let links = |name: &str, toolkit: &str| {
            let mut of_toolkit = backends.iter().filter(|backend| backend.family() == toolkit);
            of_toolkit.any(|&backend| needs[&Some(backend)].links(name))
        };
        let rocm =
            Rocm::from(needs.get(&Some(Backend::Hip)).and_then(|needs| needs.minimum_toolkit));
        let is_supplied = |name: &str| {
            let mut sources = BUILT_IN_SOURCES.iter().filter(|source| {
                source.listed_by.is_some()
                    || source.os.iter().any(|os| os == rocm.os) && source.default
            });
            sources.any(|source| source.components.contains_key(name))
        };
        let components = (RECIPES.components.iter())
            .filter(|(name, component)| links(name, &component.toolkit) && !project.is_called(name))
            // A component that no source supplies would exclude every cell.
            .filter(|(name, _)| is_supplied(name))
            .filter(|(name, _)| is_at_hand(name))
            .map(|(name, _)| name.as_str())
            .collect();
        let folders: Option<Vec<_>> = folder.iter().map(|name| name.to_str()).collect();
        let folders = folders.unwrap_or_default();
        Self { project, backends, doubtful, needs, components, common, folders, is_offline, rocm }
    }

    fn hip_is_a_language(&self) -> bool {
        self.project.enables_hip
            || self.project.switches_language_to(Backend::Hip)
            || self.needs.get(&Some(Backend::Hip)).is_some_and(|needs| needs.picks_hip)
    }

    fn levels_above(&self) -> usize {
        self.needs.values().map(|needs| needs.levels_above).max().unwrap_or(0)
    }

    /// Returns the path to the project from the highest folder that it refers to. Outside a
    /// repository, returns None: that folder could contain anything, so only the user may add it to
    /// the snapshot.
    fn path_from_source(&self) -> Option<String> {
        let start = self.folders.len().checked_sub(self.levels_above())?;
        Some(self.folders[start..].join("/").replace('$', "$$")).filter(|way| !way.is_empty())
    }

    /// Whether HIP gets an `[[include]]`. ROCm needs its own OS, and an `os` axis would multiply
    /// with every other toolkit.
    fn includes_hip(&self) -> bool {
        self.backends.len() > 1 && self.backends.contains(&Backend::Hip)
    }

    fn toolkits_for(&self, backend: Backend) -> Vec<String> {
        backend.toolkits(self.needs.get(&Some(backend)).and_then(|needs| needs.minimum_toolkit))
    }

    fn toolkits(&self) -> Vec<String> {
        let on_axis = |backend: &&Backend| **backend != Backend::Hip || !self.includes_hip();
        self.backends
            .iter()
            .filter(on_axis)
            .flat_map(|&backend| self.toolkits_for(backend))
            .collect()
    }

    fn cmakes(&self, for_hip: bool) -> Vec<String> {
        let as_language = for_hip && self.hip_is_a_language();
        let floor = if as_language { HIP_LANGUAGE_CMAKE } else { OLDEST_CMAKE };
        let needs = self.needs.iter().filter(|(of, _)| (**of == Some(Backend::Hip)) == for_hip);
        let stated = needs.filter_map(|(_, needs)| needs.minimum_cmake).max();
        let oldest = stated.unwrap_or(UNSTATED_CMAKE).max(floor);
        let middle = MIDDLE_CMAKES.into_iter().find(|&middle| middle > oldest);
        let spelt = [oldest].into_iter().chain(middle).map(|release| match release {
            [major, minor, 0] => format!("{major}.{minor}"),
            _ => release.iter().join("."),
        });
        spelt.chain(["latest".to_owned()]).collect()
    }

    fn options(&self, backend: Backend) -> Vec<String> {
        let compiler = match backend {
            Backend::Hip if self.hip_is_a_language() && self.is_offline => {
                return self.project.selecting(backend);
            }
            Backend::Hip if self.hip_is_a_language() => {
                &format!("-DCMAKE_HIP_COMPILER={}", self.rocm.clang)
            }
            Backend::Hip => "-DCMAKE_CXX_COMPILER=hipcc",
            Backend::Sycl => "-DCMAKE_CXX_COMPILER=icpx",
            Backend::Cuda | Backend::OpenCl => return self.project.selecting(backend),
        };
        [self.project.selecting(backend), vec![compiler.to_owned()]].concat()
    }

    fn write_top(&self, f: &mut Formatter) -> fmt::Result {
        writeln!(f, "# `kernelyard plan` lists the cells, and `kernelyard run` runs them.")?;
        if let Some(name) = self.project.name {
            writeln!(f, "name = {}", toml::Value::from(name))?;
        }
        if self.levels_above() > 0 {
            let source = toml::Value::from(vec![".."; self.levels_above()].join("/"));
            write!(f, "# The project uses files above its folder.")?;
            if self.path_from_source().is_some() {
                writeln!(f, "\nsource = {source}")?;
            } else {
                writeln!(f, " To bring them, set source = {source},")?;
                writeln!(f, "# and add \"-S\" and the path from there to here to the options.")?;
            }
        }
        if !self.components.is_empty() {
            writeln!(
                f,
                "# Libraries to install with the toolkit. Remove any that you do not need."
            )?;
            writeln!(f, "components = {}", list(&self.components))?;
        }
        self.remark_on_packages(f)
    }

    fn write_axes(&self, f: &mut Formatter) -> fmt::Result {
        let only_hip = self.backends == [Backend::Hip];
        writeln!(f, "\n# Each combination of these values is a cell.\n[axes]")?;
        if self.is_offline {
            writeln!(
                f,
                "# This machine cannot download toolchains, so these are its own.\ncmake = [\"system\"]"
            )?;
            let families = self.backends.iter().map(|backend| backend.family());
            return if self.backends.is_empty() {
                Ok(())
            } else {
                writeln!(f, "toolkit = {}", list(families))
            };
        }
        if only_hip {
            self.write_hip_needs(f)?;
        } else {
            if self.backends.contains(&Backend::Cuda) {
                writeln!(
                    f,
                    "# An old CMake may fail with a new CUDA. The table shows which pairs work."
                )?;
            }
            writeln!(f, "cmake = {}", list(self.cmakes(false)))?;
        }
        if self.backends.is_empty() {
            writeln!(f, "# No sure sign of CUDA, HIP, SYCL or OpenCL. If you use one, add it:")?;
            writeln!(f, "# toolkit = {}", list(self.toolkits_for(Backend::Cuda)))?;
        } else {
            self.remark_on_hip_as_cuda(f)?;
            writeln!(f, "toolkit = {}", list(self.toolkits()))?;
        }
        for &backend in &self.doubtful {
            let (title, toolkit) = (backend.title(), self.toolkits_for(backend).remove(0));
            write!(f, "# {title} is only mentioned. To try it, add \"{toolkit}\"")?;
            if backend == Backend::Hip {
                write!(f, " on os \"{}\"", self.rocm.os)?;
            }
            match &self.options(backend)[..] {
                [] => writeln!(f, ".")?,
                options => writeln!(f, ",\n# with the options {}.", list(options))?,
            }
        }
        if self.includes_hip() {
            writeln!(f, "\n# More cells, for HIP.\n[[include]]")?;
            self.write_hip_needs(f)?;
            writeln!(f, "toolkit = {}", list(self.toolkits_for(Backend::Hip)))?;
        }
        Ok(())
    }

    fn write_hip_needs(&self, f: &mut Formatter) -> fmt::Result {
        writeln!(f, "# ROCm comes from this OS's packages.\nos = {}", list([self.rocm.os]))?;
        if self.hip_is_a_language() {
            writeln!(f, "# This OS's HIP compiler needs CMake 3.28 or newer.")?;
        }
        writeln!(f, "cmake = {}", list(self.cmakes(true)))
    }

    fn write_checks(&self, f: &mut Formatter) -> fmt::Result {
        let has_tests = self.project.has_tests();
        let mut options =
            self.path_from_source().map_or_else(Vec::new, |way| vec!["-S".to_owned(), way]);
        options.extend(self.common.iter().cloned());
        writeln!(f, "\n# What CMake is configured with.\n[discover]")?;
        self.remark_on_options(f)?;
        if has_tests && !self.project.enables_testing {
            writeln!(f, "# The last option stands in for enable_testing(), which nothing calls.")?;
            options.push("-DCMAKE_TESTING_ENABLED=ON".to_owned());
        }
        writeln!(f, "options = {}", list(options))?;
        if self.needs.values().all(|needs| needs.exports) {
            writeln!(f, "\n# Installs the project, and links its targets from a new C++ project.")?;
            writeln!(f, "[[consumer]]")?;
        }
        if has_tests {
            writeln!(f, "\n# CTest. A cell that needs a GPU and finds none ends as `built`.")?;
            writeln!(f, "[[test]]\ntimeout = \"10m\"")?;
        }
        for &backend in &self.backends {
            let options = self.options(backend);
            if !options.is_empty() {
                writeln!(f, "\n[[override]]\nwhen = {{ toolkit = \"{}\" }}", backend.family())?;
                writeln!(f, "discover.options = {}", list(options))?;
            }
        }
        Ok(())
    }

    /// The quick plan uses `cover = 1`: only two axes vary, so covering pairs would run the whole
    /// matrix.
    fn write_plans(&self, f: &mut Formatter) -> fmt::Result {
        if !self.is_offline && self.cmakes(false).len() * self.toolkits().len() > FEW_CELLS {
            writeln!(
                f,
                "\n# The first plan is the default. This one uses every value at least once."
            )?;
            writeln!(f, "[plans.quick]\ncover = 1")?;
            writeln!(f, "\n# Every cell: `kernelyard run --plan all`.\n[plans.all]")?;
        }
        Ok(())
    }
}

impl fmt::Display for Draft<'_> {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        self.write_top(f)?;
        self.write_axes(f)?;
        self.write_checks(f)?;
        self.write_plans(f)
    }
}

fn list(items: impl IntoIterator<Item: AsRef<str>>) -> toml::Value {
    toml::Value::Array(items.into_iter().map(|item| item.as_ref().into()).collect())
}
