//! Detects what an OS already has: its CMake, its compiler and its toolkits. This never uses the
//! network.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, HashMap, HashSet},
    path::{Path, PathBuf},
};

use itertools::Itertools;
use kernelyard_model::{
    Compiler, Family, NodeToolkit, Version,
    recipes::{DetectionHints, RECIPES},
};

use crate::{Error, FileInfo, Sandbox, sandbox::SYSTEM_PATH};

const PROGRAMS: [&str; 9] =
    ["cmake", "c++", "make", "ninja", "bwrap", "mmdebstrap", "docker", "podman", "apptainer"];
/// The file in which AMD's packages state their ROCm release. A distribution's packages have only
/// HIP's version.
const RELEASE_FILE: &str = ".info/version";

pub(crate) fn is_system(folder: &Path) -> bool {
    SYSTEM_PATH.map(Path::new).contains(&folder)
}

#[derive(Clone, Debug, Default)]
pub(crate) struct System {
    pub cmake: Option<Version>,
    pub compiler: Option<Compiler>,
    /// The installed toolkits, newest first.
    pub toolkits: Vec<NodeToolkit>,
    /// The installations of NVIDIA's HPC SDK.
    pub nvhpc: Vec<HpcSdk>,
    /// The paths at which `PATH` finds the programs that kernelyard needs.
    pub programs: BTreeMap<String, PathBuf>,
}

#[derive(Clone, Debug)]
pub(crate) struct HpcSdk {
    pub version: Version,
    /// The release's folder, which holds `compilers`, `cuda`, `math_libs` and `comm_libs`.
    pub root: PathBuf,
}

impl System {
    pub(crate) async fn survey(
        sandbox: &Sandbox,
        env: &BTreeMap<String, String>,
    ) -> Result<Self, Error> {
        let (system, roots) = Self::survey_without_toolkits(sandbox, env).await?;
        Ok(Self {
            toolkits: toolkits(sandbox, &roots).await?,
            nvhpc: hpc_sdks(sandbox, &roots).await?,
            ..system
        })
    }

    /// Detects everything except toolkits, which need a second pass. Also returns the folders that
    /// may hold toolkits.
    pub(crate) async fn survey_without_toolkits(
        sandbox: &Sandbox,
        env: &BTreeMap<String, String>,
    ) -> Result<(Self, Vec<PathBuf>), Error> {
        let kits = || RECIPES.toolkits.values();
        let compilers = kits()
            .flat_map(|kit| &kit.compilers)
            .map(String::as_str)
            .chain(["nvc++"])
            .collect_vec();
        let places =
            kits().flat_map(|kit| &kit.places).chain(&RECIPES.search_paths.nvhpc).join(" ");
        let programs =
            PROGRAMS.into_iter().chain(compilers.iter().copied()).map(str::to_owned).collect_vec();
        let (script, arguments) =
            (include_str!("scripts/survey.sh"), [places, compilers.iter().join(" ")].into_iter());
        let answer =
            sandbox.ask("enter the cell's OS", script, arguments.chain(programs), env).await?;

        let (mut system, mut places, mut on_path) = (Self::default(), Vec::new(), Vec::new());
        for line in answer.lines() {
            match line.split('\t').collect_vec()[..] {
                ["place", place] => places.push(PathBuf::from(place)),
                ["program", name, path] if !path.is_empty() => {
                    system.programs.insert(name.to_owned(), path.into());
                }
                ["real", compiler] => {
                    on_path.extend(Path::new(compiler).ancestors().nth(2).map(Path::to_owned));
                }
                _ if let Some(version) = line.strip_prefix("cmake version ") => {
                    system.cmake = leading_version(version);
                }
                _ => {}
            }
        }
        system.compiler = compiler(&FileInfo { excerpt: answer, ..FileInfo::default() });
        Ok((system, [on_path, places].concat()))
    }
}

/// Identifies the C++ compiler that a build on this machine would use, given the user's `variables`.
pub async fn host_compiler(
    variables: &BTreeMap<String, String>,
) -> Result<Option<Compiler>, Error> {
    Ok(System::survey_without_toolkits(&Sandbox::default(), variables).await?.0.compiler)
}

/// Returns the HPC SDKs at `roots`, or above those that are an SDK's `compilers`. An SDK's folder is
/// named after its release.
async fn hpc_sdks(sandbox: &Sandbox, roots: &[PathBuf]) -> Result<Vec<HpcSdk>, Error> {
    let named = roots.iter().filter_map(|root| {
        let root = if root.ends_with("compilers") { root.parent()? } else { root };
        Some(HpcSdk { version: root.file_name()?.to_str()?.parse().ok()?, root: root.to_owned() })
    });
    let mut sdks = named.unique_by(|sdk| sdk.root.clone()).collect_vec();
    let compiler = |sdk: &HpcSdk| sdk.root.join("compilers/bin/nvc++");
    let seen = sandbox.look(sdks.iter().map(compiler).collect_vec()).await?;
    sdks.retain(|sdk| seen.contains_key(&compiler(sdk)));
    Ok(sdks)
}

/// Returns the complete toolkits at `roots`, newest first.
async fn toolkits(sandbox: &Sandbox, roots: &[PathBuf]) -> Result<Vec<NodeToolkit>, Error> {
    let hints = RECIPES.toolkits.values().map(|kit| &kit.hints);
    let hints = hints.chain(RECIPES.components.values().map(|component| &component.hints));
    let headers = hints.flat_map(|hints| &hints.headers).map(|header| format!("include/{header}"));
    let marks = RECIPES.toolkits.values().flat_map(|kit| kit.marks.concat());
    let programs = RECIPES
        .components
        .values()
        .filter_map(|component| Some(format!("bin/{}", component.program.as_ref()?)));
    let within =
        headers.chain(marks).chain(programs).chain([RELEASE_FILE.to_owned()]).collect_vec();
    let usr = PathBuf::from("/usr");
    let paths =
        roots.iter().chain([&usr]).cartesian_product(&within).map(|(root, path)| root.join(path));
    let seen = sandbox.look(paths.chain(roots.iter().cloned()).collect_vec()).await?;

    let roots = roots.iter().unique_by(|root| seen.get(*root).map(|sight| &sight.real));
    let mut headers = HashSet::new();
    let found = roots.cartesian_product(Family::all()).filter_map(|(root, family)| {
        let kit = family.kit();
        let header = header(&seen, root, &kit.hints)?;
        let stated =
            seen.get(&root.join(RELEASE_FILE)).and_then(|file| leading_version(&file.excerpt));
        let version = stated.or_else(|| kit.hints.version(|name| header.defined(name)))?;
        let components = RECIPES.components.iter().filter(|(name, component)| {
            let mut homes = [root].into_iter().chain(component.in_usr.then_some(&usr));
            let has_program = component
                .program
                .iter()
                .any(|program| seen.contains_key(&root.join("bin").join(program)));
            family.has(name)
                && (has_program
                    || homes.any(|home| self::header(&seen, home, &component.hints).is_some()))
        });
        let components = components.map(|(name, _)| name.clone()).collect();
        let is_whole = kit.marks.is_empty()
            || kit
                .marks
                .iter()
                .any(|marks| marks.iter().all(|mark| seen.contains_key(&root.join(mark))));
        let root = seen.get(root)?.real.clone();
        // Count each real header once, because /opt/rocm has symlinks into the folder of a release.
        (is_whole && headers.insert(&header.real)).then_some(NodeToolkit {
            family,
            version,
            root,
            components,
        })
    });
    Ok(found.sorted_by_key(|toolkit| Reverse(toolkit.version.clone())).collect())
}

fn header<'a>(
    seen: &'a HashMap<PathBuf, FileInfo>,
    root: &Path,
    hints: &DetectionHints,
) -> Option<&'a FileInfo> {
    hints.headers.iter().find_map(|header| seen.get(&root.join("include").join(header)))
}

/// Identifies a compiler from its predefined macros. The others also define gcc's macros, so they
/// are tested for first.
fn compiler(macros: &FileInfo) -> Option<Compiler> {
    let version = |names: [&str; 3]| {
        let [major, minor, patch] = names.map(|name| macros.defined(name));
        Some(Version::from([major?, minor?, patch?]))
    };
    let clang = version(["__clang_major__", "__clang_minor__", "__clang_patchlevel__"]);
    let gcc = version(["__GNUC__", "__GNUC_MINOR__", "__GNUC_PATCHLEVEL__"]);
    let nvhpc =
        version(["__NVCOMPILER_MAJOR__", "__NVCOMPILER_MINOR__", "__NVCOMPILER_PATCHLEVEL__"]);
    nvhpc.map(Compiler::Nvhpc).or(clang.map(Compiler::Clang)).or(gcc.map(Compiler::Gcc))
}

/// Parses the version at the start of text such as `6.2.4-139` or `3.31.0-rc1`.
pub(crate) fn leading_version(text: &str) -> Option<Version> {
    text.trim().split('-').next()?.parse().ok()
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    #[tokio::test]
    async fn finds_whole_toolkits_once_each() {
        let system = tempfile::tempdir().unwrap();
        let hip = |major, minor| {
            format!("#define HIP_VERSION_MAJOR {major}\n#define HIP_VERSION_MINOR {minor}\n")
        };
        for (path, text) in [
            ("cuda-12.4/bin/nvcc", ""),
            ("cuda-12.4/nvvm/bin/cicc", ""),
            ("cuda-12.4/include/cuda_runtime_api.h", "#define CUDART_VERSION  12040\n"),
            ("cuda-12.4/include/cublas_api.h", ""),
            // Two incomplete toolkits: a runtime without a compiler, and a distribution's CUDA.
            ("cuda-11.8/include/cuda_runtime_api.h", "#define CUDART_VERSION  11080\n"),
            ("usr/bin/nvcc", ""),
            ("usr/include/cuda_runtime_api.h", "#define CUDART_VERSION  11080\n"),
            ("rocm/bin/hipcc", ""),
            ("rocm/.info/version", "6.2.4-139\n"),
            ("rocm/include/hip/hip_version.h", &hip(6, 2)),
            ("usr/bin/hipcc", ""),
            ("usr/include/hip/hip_version.h", &hip(5, 7)),
        ] {
            let path = system.path().join(path);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, text).unwrap();
        }
        std::os::unix::fs::symlink("cuda-12.4", system.path().join("cuda")).unwrap();

        let roots =
            ["cuda", "cuda-11.8", "cuda-12.4", "usr", "rocm"].map(|name| system.path().join(name));
        let found = toolkits(&Sandbox::default(), &roots).await.unwrap();
        assert_eq!(found.iter().join(" "), "cuda-12.4 rocm-6.2.4 rocm-5.7");
        assert!(found[0].root.ends_with("cuda-12.4"));
        assert_eq!(found[0].components, ["cublas"]);
    }
}
