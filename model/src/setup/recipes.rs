//! The types for `recipes.toml`, which describes how to arrange and detect tools, toolkits and
//! operating systems. That file documents each field.

use std::{collections::BTreeMap, sync::LazyLock};

use serde::{Deserialize, Serialize};

use crate::{Arch, Gpu, Layout, Vendor, Version, words};

/// Each tool's releases on conda-forge, oldest first; and for each component, those of its toolkit
/// that it is packed for. [`Platform::qualify`](crate::Platform::qualify) gives the keys.
pub type Catalogue = BTreeMap<String, Vec<Version>>;

pub static RECIPES: LazyLock<Recipes> =
    LazyLock::new(|| toml::from_str(include_str!("../../recipes.toml")).expect("valid recipes"));

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Recipes {
    pub tools: BTreeMap<String, Tool>,
    pub toolkits: BTreeMap<String, ToolkitRecipe>,
    pub components: BTreeMap<String, Component>,
    pub search_paths: SearchPaths,
    systems: BTreeMap<String, Distribution>,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Tool {
    pub precision: usize,
    pub expose: Vec<String>,
    pub prune: Vec<String>,
    pub env: BTreeMap<String, String>,
    pub reports_release: bool,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ToolkitRecipe {
    pub vendor: Option<Vendor>,
    pub on: BTreeMap<String, Stack>,
    pub layouts: Vec<Layout>,
    pub compilers: Vec<String>,
    pub places: Vec<String>,
    pub marks: Vec<Vec<String>>,
    pub wheels: Option<String>,
    pub newest_gcc: BTreeMap<Version, u32>,
    pub lib: Option<String>,
    pub anchor: Option<String>,
    pub guards: Vec<String>,
    pub drivers: BTreeMap<Version, Version>,
    archs: BTreeMap<Arch, Releases>,
    pub stubs: Vec<String>,
    pub own_numbers_from: Option<Version>,
    pub sought_as: Vec<String>,
    pub traces: Vec<String>,
    pub hints: DetectionHints,
}

impl ToolkitRecipe {
    /// Whether `release` is known to be unable to build for `arch`.
    pub(crate) fn lacks(&self, release: &Version, arch: &Arch) -> bool {
        self.archs.get(arch).is_some_and(|Releases { from, before }| {
            from.as_ref().is_some_and(|from| release < from && !from.is_within(release))
                || before.as_ref().is_some_and(|before| release >= before)
        })
    }

    /// Returns the releases that can build for `arch`, if not all of them can.
    pub fn releases_for(&self, arch: &Arch) -> Option<&Releases> {
        self.archs.get(arch)
    }

    /// Returns the first architecture of each generation that `release` can build for.
    pub fn major_archs(&self, release: &Version) -> impl Iterator<Item = &Arch> {
        self.archs
            .keys()
            .filter(move |arch| arch.bare_name().ends_with('0') && !self.lacks(release, arch))
    }

    /// Returns the newest toolkit release that the driver of `gpu` supports.
    pub(crate) fn newest_for<'a>(&'a self, gpu: &'a Gpu) -> Option<&'a Version> {
        let by_number = || {
            let driver: Version = gpu.driver.as_ref()?.parse().ok()?;
            self.drivers.iter().rfind(|(_, oldest)| **oldest <= driver).map(|(release, _)| release)
        };
        gpu.cuda.as_ref().or_else(by_number).filter(|_| self.vendor == Some(gpu.vendor))
    }

    /// Whether `release` can build machine code that runs on `gpu` and its driver.
    pub fn suits(&self, release: &Version, gpu: &Gpu) -> bool {
        self.newest_for(gpu).is_some_and(|newest| newest.major() >= release.major())
            && gpu.arch.iter().all(|arch| !self.lacks(release, arch))
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Releases {
    pub from: Option<Version>,
    pub before: Option<Version>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Stack {
    pub components: Vec<String>,
    pub apart: Vec<String>,
    pub env: BTreeMap<String, String>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Component {
    pub toolkit: String,
    pub program: Option<String>,
    pub links: BTreeMap<String, String>,
    pub in_usr: bool,
    pub hints: DetectionHints,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct DetectionHints {
    pub called: Vec<String>,
    /// Header paths, relative to an include directory. Finding any one of them is enough.
    pub headers: Vec<String>,
    pub libraries: Vec<String>,
    version: Vec<String>,
    /// For a macro that packs the whole version into one number, the multiplier of each version
    /// component.
    units: Vec<u32>,
}

impl DetectionHints {
    pub fn is_versioned(&self) -> bool {
        !self.version.is_empty()
    }

    /// Returns the version, given a function that looks up the values of a header's macros.
    pub fn version(&self, value_of: impl Fn(&str) -> Option<u32>) -> Option<Version> {
        let numbers: Vec<_> =
            self.version.iter().map(|name| value_of(name)).collect::<Option<_>>()?;
        let unpack =
            |rest: &mut u32, unit: &u32| Some(std::mem::replace(rest, *rest % unit) / unit);
        Version::new(match numbers[..] {
            [packed] if !self.units.is_empty() => self.units.iter().scan(packed, unpack).collect(),
            _ => numbers,
        })
    }
}

/// A toolkit, or a component that builds look for. A component that is only a program is not a part.
#[derive(Clone, Copy)]
pub struct Part {
    pub name: &'static str,
    pub hints: &'static DetectionHints,
}

impl Part {
    pub fn all() -> impl Iterator<Item = Self> + Clone {
        let toolkits = RECIPES.toolkits.iter().map(|(name, kit)| (name, &kit.hints));
        let components = RECIPES
            .components
            .iter()
            .filter(|(_, component)| component.program.is_none())
            .map(|(name, component)| (name, &component.hints));
        toolkits.chain(components).map(|(name, hints)| Self { name, hints })
    }

    pub fn is_called(self, name: &str) -> bool {
        let mut own = self.hints.called.iter().map(String::as_str).chain([self.name]);
        own.any(|own| own.eq_ignore_ascii_case(name))
    }

    pub fn is_named_in(self, variable: &str) -> bool {
        let variable = variable.to_lowercase();
        variable.contains(self.name)
            || self.hints.called.iter().any(|alias| variable.contains(alias))
    }

    /// Returns the toolkit or component that a name in a log or in CMake refers to, such as CUPTI
    /// for `CUDA_cupti_LIBRARY`.
    pub fn meant_by(name: &str) -> Option<Self> {
        let name = name.to_lowercase();
        let by_file = |part: &Self| {
            let mut headers = part.hints.headers.iter().map(|header| header.to_lowercase());
            let mut libraries = part.hints.libraries.iter().map(|library| library.to_lowercase());
            headers.any(|header| name.ends_with(&header))
                || libraries.any(|library| name.contains(&library))
        };
        // Only the first path component counts: a header in another library's folder does not
        // belong to the toolkit, whatever the rest of its path says.
        let is_named = |part: &Self| part.is_named_in(name.split('/').next().unwrap_or_default());
        let named = Self::all().filter(|part| is_named(part) || by_file(part));
        named.max_by_key(|part| (RECIPES.components.contains_key(part.name), part.name.len()))
    }
}

/// The places to search for toolkits and components.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct SearchPaths {
    pub places: Vec<String>,
    pub at_home: Vec<String>,
    pub variables: Vec<String>,
    pub nvhpc: Vec<String>,
    pub nested: Vec<String>,
    pub headers: Vec<String>,
    pub libraries: Vec<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Distribution {
    releases: Vec<String>,
    image: String,
    #[serde(default)]
    images: BTreeMap<String, String>,
    #[serde(default)]
    suites: BTreeMap<String, String>,
    prepare: Option<String>,
    manager: Manager,
    packages: Vec<String>,
}

words! {
    /// An OS's package manager.
    pub enum Manager { Apt, Dnf }
}

/// One release of a distribution, such as `debian-12`.
pub struct Release {
    pub image: String,
    pub suite: Option<&'static str>,
    pub prepare: Option<&'static str>,
    pub manager: Manager,
    pub packages: &'static [String],
}

impl Recipes {
    pub fn release(&'static self, os: &str) -> Option<Release> {
        let (name, version) = os.rsplit_once('-')?;
        let Distribution { releases, image, images, suites, prepare, manager, packages } =
            self.systems.get(name)?;
        releases.iter().any(|release| release == version).then(|| Release {
            image: images.get(version).unwrap_or(image).replace("{version}", version),
            prepare: prepare.as_deref(),
            suite: suites.get(version).map(String::as_str),
            manager: *manager,
            packages,
        })
    }

    /// Returns the built-in values of the `os` axis, except `host`.
    pub fn releases(&self) -> impl Iterator<Item = String> {
        self.systems.iter().flat_map(|(name, distribution)| {
            distribution.releases.iter().map(move |release| format!("{name}-{release}"))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn recipes_refer_only_to_defined_toolkits() {
        let below = RECIPES.toolkits.values().flat_map(|kit| kit.on.keys());
        for family in below.chain(RECIPES.components.values().map(|part| &part.toolkit)) {
            assert!(RECIPES.toolkits.contains_key(family), "{family}");
        }
    }

    #[test]
    fn a_version_is_one_packed_macro_or_several() {
        let version =
            |family: &str, number| RECIPES.toolkits[family].hints.version(|_| Some(number));
        assert_eq!(version("cuda", 12090), Some([12, 9].into()));
        assert_eq!(version("rocm", 5), Some([5, 5].into()));
        assert_eq!(version("pocl", 1), None);
    }
}
