//! The text of the first file: short, commented, and likely to work on a machine with no GPU.

use std::fmt::{self, Formatter};

use itertools::Itertools;

use super::{backend::Backend, project::Project};
use crate::recipes::BOOK;

const OLDEST_CMAKE: [u32; 3] = [3, 6, 0];
const UNSTATED_CMAKE: [u32; 3] = [3, 18, 0];
/// Ubuntu 24.04's, and the last before 4.0.
const MIDDLE_CMAKES: [[u32; 3]; 2] = [[3, 28, 0], [3, 31, 0]];
/// Older ones do not find Debian's HIP as a language.
const HIP_LANGUAGE_CMAKE: [u32; 3] = [3, 28, 0];
const ROCM_OS: &str = "debian-13";
/// Up to this many cells, all of them are a quick enough first run.
const FEW_CELLS: usize = 6;

pub(super) struct Draft<'a> {
    project: &'a Project<'a>,
    backends: Vec<Backend>,
    doubtful: Vec<Backend>,
    components: Vec<&'a str>,
}

impl<'a> Draft<'a> {
    pub(super) fn new(project: &'a Project) -> Self {
        let (backends, doubtful) = project.backends();
        let components = (BOOK.components.iter())
            .filter(|(_, it)| backends.iter().any(|backend| backend.family() == it.toolkit))
            // One that no source has would exclude every cell.
            .filter(|(_, it)| !it.conda.is_empty() || it.apt.contains_key(ROCM_OS))
            .map(|(name, _)| name.as_str())
            .filter(|name| project.links(name))
            .collect();
        Self { project, backends, doubtful, components }
    }

    /// ROCm needs an OS of its own, which would otherwise multiply with every other toolkit.
    fn includes_hip(&self) -> bool {
        self.backends.len() > 1 && self.backends.contains(&Backend::Hip)
    }

    fn toolkits(&self) -> Vec<&str> {
        let on_axis = |backend: &&Backend| **backend != Backend::Hip || !self.includes_hip();
        self.backends.iter().filter(on_axis).flat_map(|on| on.toolkits()).copied().collect()
    }

    fn cmakes(&self, for_hip: bool) -> Vec<String> {
        let as_language = for_hip && self.project.hip_is_a_language;
        let floor = if as_language { HIP_LANGUAGE_CMAKE } else { OLDEST_CMAKE };
        let oldest = self.project.minimum_cmake.unwrap_or(UNSTATED_CMAKE).max(floor);
        let middle = MIDDLE_CMAKES.into_iter().find(|&middle| middle > oldest);
        let spelt = [oldest].into_iter().chain(middle).map(|release| match release {
            [major, minor, 0] => format!("{major}.{minor}"),
            _ => release.iter().join("."),
        });
        spelt.chain(["latest".to_owned()]).collect()
    }

    fn options(&self, backend: Backend) -> Vec<String> {
        let compiler = match backend {
            Backend::Hip if self.project.hip_is_a_language => "-DCMAKE_HIP_COMPILER=clang++-17",
            Backend::Hip => "-DCMAKE_CXX_COMPILER=hipcc",
            Backend::Sycl => "-DCMAKE_CXX_COMPILER=icpx",
            Backend::Cuda | Backend::OpenCl => return self.project.selecting(backend),
        };
        [self.project.selecting(backend), vec![compiler.to_owned()]].concat()
    }

    fn write_top(&self, f: &mut Formatter) -> fmt::Result {
        writeln!(f, "# `kernelyard plan` lists the set-ups below; `kernelyard run` builds them.")?;
        if let Some(name) = self.project.name {
            writeln!(f, "name = {}", toml::Value::from(name))?;
        }
        if !self.components.is_empty() {
            writeln!(f, "# Libraries to install with the toolkit. Drop any that you can spare.")?;
            writeln!(f, "components = {}", list(&self.components))?;
        }
        Ok(())
    }

    fn write_axes(&self, f: &mut Formatter) -> fmt::Result {
        let only_hip = self.backends == [Backend::Hip];
        writeln!(f, "\n# Each combination of these values is one set-up: a cell.\n[axes]")?;
        if only_hip {
            self.write_hip_needs(f)?;
        } else {
            if self.backends.contains(&Backend::Cuda) {
                writeln!(f, "# An old CMake failing with a new CUDA is a finding, not a mistake.")?;
            }
            writeln!(f, "cmake = {}", list(self.cmakes(false)))?;
        }
        if self.backends.is_empty() {
            writeln!(f, "# No sure sign of CUDA, HIP, SYCL or OpenCL. If you use one, add it:")?;
            writeln!(f, "# toolkit = {}", list(Backend::Cuda.toolkits()))?;
        } else {
            writeln!(f, "toolkit = {}", list(self.toolkits()))?;
        }
        for &backend in &self.doubtful {
            let (title, toolkit) = (backend.title(), backend.toolkits()[0]);
            write!(f, "# {title} is only mentioned. To try it, add \"{toolkit}\"")?;
            if backend == Backend::Hip {
                write!(f, " on os \"{ROCM_OS}\"")?;
            }
            match &self.options(backend)[..] {
                [] => writeln!(f, ".")?,
                options => writeln!(f, ",\n# with the options {}.", list(options))?,
            }
        }
        if self.includes_hip() {
            writeln!(f, "\n# More cells, for HIP.\n[[include]]")?;
            self.write_hip_needs(f)?;
            writeln!(f, "toolkit = {}", list(Backend::Hip.toolkits()))?;
        }
        Ok(())
    }

    fn write_hip_needs(&self, f: &mut Formatter) -> fmt::Result {
        writeln!(f, "# ROCm comes from this OS's packages.\nos = {}", list([ROCM_OS]))?;
        if self.project.hip_is_a_language {
            writeln!(f, "# Its HIP compiler takes CMake 3.28 or newer.")?;
        }
        writeln!(f, "cmake = {}", list(self.cmakes(true)))
    }

    fn write_checks(&self, f: &mut Formatter) -> fmt::Result {
        let has_tests = self.project.has_tests();
        let options = [
            Some("-DCMAKE_BUILD_TYPE=Release".to_owned()),
            self.project.enabling(&["GPU"]).filter(|_| !self.backends.is_empty()),
            self.project.enabling(&["TEST", "TESTS", "TESTING", "UNITTESTS"]).filter(|_| has_tests),
        ];
        writeln!(f, "\n# What CMake is configured with.\n[discover]")?;
        writeln!(f, "options = {}", list(options.into_iter().flatten()))?;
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

    /// Only two axes vary, so covering their pairs would be the whole matrix.
    fn write_plans(&self, f: &mut Formatter) -> fmt::Result {
        if self.cmakes(false).len() * self.toolkits().len() > FEW_CELLS {
            writeln!(f, "\n# The first plan is the default: every value at least once.")?;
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
