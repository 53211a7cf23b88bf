//! Detects user-defined axes that name a platform or tool, but that nothing reads. Such an axis
//! installs nothing and selects no node, so a table would report "arm64 passed" for an x86 build.

use std::sync::LazyLock;

use itertools::Itertools;
use kernelyard_builds::build_system;
use kernelyard_model::{BadValue, BuildSystemKind, Variable, Version, axis, recipes::Part};
use regex::{Regex, bytes};

use super::{MatrixFile, Problem, value::Value};

/// Words that, in an axis's name, mark the axis as naming a platform or tool.
const PLATFORMS_AND_TOOLS: &str = "cpu platform machine architecture arch isa host system os distro \
    distribution linux ubuntu debian rocky fedora centos alma rhel windows macos image container \
    glibc libc hardware device gpu sm gfx driver vendor toolkit sdk ctk nvcc nvhpc hipcc dpcpp icpx \
    compiler toolchain gcc gxx clang llvm cc cxx msvc cmake ninja make generator python py torch \
    pytorch mpi openmpi mpich boost blas lapack processor accelerator capability cpuarch";

/// Matches values that mark an axis as naming a platform or tool, whatever the axis is called.
static PLATFORM_OR_TOOL: LazyLock<Regex> = LazyLock::new(|| {
    let pattern = r"(?xi) ^(
        (linux|win|osx)?[-_/]? (arm64|aarch64|armv\d\w*|x86([-_]64)?|amd64|x64|i686|ppc64\w*|riscv64|s390x)
        | linux(-64)? | windows\S* | win(32|64|-64) | macos\S* | osx\S* | darwin
        | (ubuntu|debian|rocky|fedora|centos|alma|rhel)([-_:]?\d\S*|-latest)?
        | (gcc|g\+\+|clang|clang\+\+|msvc|nvcc|nvhpc|icpx|python|cmake)([-_:]?\d\S*)?
        | (cuda|rocm|hip|oneapi|sycl|opencl)([-_:]?\d\S*)? | cu\d+ | nvidia | amd
        | (g?[hb]|[apv])[12]00 | mi\d{2,3}[ax]? | (rtx|jetson|graviton)\S* | sm_\d+[af]? | gfx[0-9a-f]+
    )$";
    Regex::new(pattern).expect("a valid pattern")
});

/// An axis that names a platform or tool, and that nothing in `kernelyard.toml` reads. The axis is
/// refused unless a source file reads its environment variable.
#[derive(Clone, Debug)]
pub struct UnreadAxis {
    /// Matches the name of the axis's environment variable.
    variable: bytes::Regex,
    pub problem: Problem,
}

impl UnreadAxis {
    /// Returns the source `files` that could read an axis, the most likely first.
    pub fn readers<'a, T>(files: impl Iterator<Item = (&'a str, T)>) -> impl Iterator<Item = T> {
        let ends_in = |name: &str, endings: &[&str]| endings.iter().any(|end| name.ends_with(end));
        let project = build_system(BuildSystemKind::Cmake).file_names().project;
        let is_prose =
            |name: &str| ends_in(name, &[".md", ".rst", ".txt"]) && !name.ends_with(project);
        let files = files.filter(|(name, _)| !is_prose(name) && !name.ends_with(MatrixFile::NAME));
        let scripts = [project, ".cmake", ".sh", ".py", ".json", "Makefile"];
        files
            .sorted_by_key(|(name, _)| (!ends_in(name, &scripts), name.len()))
            .map(|(_, file)| file)
    }

    pub fn is_read_by(&self, contents: &[u8]) -> bool {
        self.variable.is_match(contents)
    }
}

impl MatrixFile {
    /// Returns the unread axes among `entries`, the entries of `[axes]`. The rest of
    /// `kernelyard.toml` must have been parsed already.
    pub(super) fn find_unread_axes(&self, entries: &[Value]) -> Vec<UnreadAxis> {
        let unread = |entry: &Value| {
            let (name, values) = (entry.key(), self.axes.get(entry.key())?);
            let is_telling = names_platform_or_tool(name)
                || values.iter().any(|value| PLATFORM_OR_TOOL.is_match(value));
            if self.is_built_in(name) || !is_telling {
                return None;
            }
            let pattern = format!(r"(?-u)\b{}\b", regex::escape(&axis::variable(name)));
            let variable = bytes::Regex::new(&pattern).ok()?;
            let problem = entry.problem_with_key(refusal(name, values));
            (!self.reads(name, &variable)).then_some(UnreadAxis { variable, problem })
        };
        entries.iter().filter_map(unread).collect()
    }

    /// Whether a definition, a selector, a command or a variable depends on the axis.
    fn reads(&self, name: &str, variable: &bytes::Regex) -> bool {
        let mut selectors = (self.overrides.iter().map(|(when, _)| when))
            .chain(self.listed_checks.iter().map(|check| &check.when))
            .chain(self.excludes.iter().map(|exclude| &exclude.when))
            .chain(self.plans.values().map(|plan| &plan.only));
        let settings = self.overrides.iter().map(|(_, settings)| settings).chain([&self.base]);
        let mut templates = (settings.flat_map(|settings| settings.templates()))
            .chain(self.listed_checks.iter().flat_map(|check| check.settings.templates()));
        let own = Variable::Axis(name.to_owned());
        self.definitions.contains_key(name)
            || selectors.any(|selector| selector.axes().any(|axis| axis == name))
            || templates.any(|template| {
                template.variables().any(|variable| *variable == own)
                    || variable.is_match(template.to_string().as_bytes())
            })
    }
}

fn names_platform_or_tool(name: &str) -> bool {
    let name = name.to_lowercase();
    let words = name
        .split(['_', '-'])
        .map(|word| word.trim_end_matches("version").trim_end_matches(char::is_numeric));
    words.flat_map(|word| [word, word.strip_suffix('s').unwrap_or(word)]).any(|word| {
        PLATFORMS_AND_TOOLS.split_whitespace().any(|known| known == word)
            || Part::all().any(|part| part.is_called(word))
    })
}

fn refusal(name: &str, values: &[String]) -> BadValue {
    let lowercase = name.to_lowercase();
    let tool = lowercase.trim_end_matches("version").trim_end_matches(['_', '-']);
    let built_in = match tool {
        "cuda" | "pocl" | "rocm" | "oneapi" => Some((axis::TOOLKIT, format!("{tool}-"))),
        "hip" => Some((axis::TOOLKIT, "rocm-".to_owned())),
        "gcc" | "clang" => Some((axis::COMPILER, format!("{tool}-"))),
        "cmake" => Some((axis::CMAKE, String::new())),
        _ => None,
    };
    let version = values.iter().find(|value| value.parse::<Version>().is_ok());
    BadValue::new(
        format!("nothing reads the axis `{name}`, so all its values would run the same build"),
        match built_in.zip(version) {
            Some(((axis, prefix), version)) => {
                format!(
                    "write `{axis} = [\"{prefix}{version}\"]`, or use `${{{name}}}` in kernelyard.toml"
                )
            }
            None if axis::OF_PYTHON.contains(&name) => format!(
                "for a Python package, write `build_system = \"python\"`; otherwise use `${{{name}}}` in kernelyard.toml"
            ),
            None if values.iter().any(|value| {
                ["arm64", "aarch64", "x86", "amd64"].iter().any(|cpu| value.contains(cpu))
            }) =>
            {
                format!(
                    "write `platform = [\"linux-64\", \"linux-aarch64\"]`, or use `${{{name}}}` in kernelyard.toml"
                )
            }
            None => format!(
                "use `${{{name}}}` in kernelyard.toml or {} in the source; to choose nodes by it, set \
                 `needs.labels` in one [[override]] for each value",
                axis::variable(name)
            ),
        },
    )
}
