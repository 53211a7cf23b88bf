//! What the node already has: its CMake, its compiler and its toolkits. None of it takes a network.

use std::{
    cmp::Reverse,
    fs,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    process::Stdio,
    time::Duration,
};

use itertools::Itertools;
use kernelyard_matrix::{Compiler, Family, NodeToolkit, Version};
use tokio::process::Command;

use crate::{cache::names_in, recipe};

/// The `PATH` of someone who has installed nothing by hand.
const SYSTEM_PATH: [&str; 6] =
    ["/usr/local/sbin", "/usr/local/bin", "/usr/sbin", "/usr/bin", "/sbin", "/bin"];

pub(crate) fn is_system(folder: &Path) -> bool {
    SYSTEM_PATH.map(Path::new).contains(&folder)
}

#[derive(Clone, Debug)]
pub struct Host {
    pub cmake: Option<Version>,
    /// Newest first.
    pub toolkits: Vec<NodeToolkit>,
    pub(crate) compiler: Option<Compiler>,
    /// The agent's own `PATH`.
    search_path: Vec<PathBuf>,
}

impl Host {
    pub async fn probe() -> Self {
        let own = std::env::var_os("PATH").unwrap_or_default();
        let own = std::env::split_paths(&own).filter(|folder| folder.is_absolute());
        let search_path = own.chain(SYSTEM_PATH.map(PathBuf::from)).collect();
        let mut host = Self { cmake: None, toolkits: Vec::new(), compiler: None, search_path };

        let (cmake, macros) = tokio::join!(
            host.ask("cmake", &["--version"]),
            host.ask("c++", &["-dM", "-E", "-x", "c++", "/dev/null"]),
        );
        host.cmake = cmake.split_whitespace().nth(2).and_then(leading_version);
        host.compiler = compiler(&macros);
        let programs = ["nvcc", "hipcc"].into_iter().filter_map(|program| host.find(program));
        let on_path = programs
            .filter_map(|path| Some(path.canonicalize().ok()?.ancestors().nth(2)?.to_owned()));
        host.toolkits = toolkits(Path::new("/"), on_path);
        host
    }

    /// The agent's `PATH`, cut down to the OS's folders and those that hold these `programs`.
    pub(crate) fn path_for(&self, programs: &[&str]) -> Vec<PathBuf> {
        let found = programs.iter().filter_map(|program| self.find(program)).collect_vec();
        let supplies = |folder: &Path| found.iter().any(|path| path.parent() == Some(folder));
        self.search_path
            .iter()
            .filter(|folder| is_system(folder) || supplies(folder))
            .cloned()
            .collect()
    }

    fn find(&self, program: &str) -> Option<PathBuf> {
        self.search_path.iter().map(|folder| folder.join(program)).find(|path| {
            path.metadata()
                .is_ok_and(|file| file.is_file() && file.permissions().mode() & 0o111 != 0)
        })
    }

    /// What a program prints; nothing, if it is absent or hangs.
    async fn ask(&self, program: &str, arguments: &[&str]) -> String {
        let Some(path) = self.find(program) else { return String::new() };
        let output =
            Command::new(path).args(arguments).stdin(Stdio::null()).kill_on_drop(true).output();
        match tokio::time::timeout(Duration::from_secs(10), output).await {
            Ok(Ok(output)) => String::from_utf8_lossy(&output.stdout).into_owned(),
            _ => String::new(),
        }
    }
}

/// The toolkits in the usual places under `system`, and at `other_roots`.
fn toolkits(system: &Path, other_roots: impl Iterator<Item = PathBuf>) -> Vec<NodeToolkit> {
    let usual = [("usr/local", "cuda"), ("opt", "cuda"), ("opt", "rocm")].into_iter().flat_map(
        |(folder, stem)| {
            let folder = system.join(folder);
            names_in(&folder)
                .filter(move |name| name.starts_with(stem))
                .sorted()
                .map(move |name| folder.join(name))
        },
    );
    let roots = other_roots.chain(usual).chain([system.join("usr")]);
    let roots = roots.filter_map(|root| root.canonicalize().ok()).unique();
    let found = roots.flat_map(|root| {
        let versions = [(Family::Cuda, cuda_version(&root)), (Family::Rocm, rocm_version(&root))];
        versions.into_iter().filter_map(move |(family, version)| {
            let (version, components) = (version?, recipe::components_at(&root, family));
            Some(NodeToolkit { family, version, root: root.clone(), components })
        })
    });
    found.sorted_by_key(|toolkit| Reverse(toolkit.version.clone())).collect()
}

/// Only for the standard layout: a distribution's scattered CUDA has no `nvvm` beside its `bin`.
fn cuda_version(root: &Path) -> Option<Version> {
    if !(root.join("bin/nvcc").exists() && root.join("nvvm").exists()) {
        return None;
    }
    let header = fs::read_to_string(root.join("include/cuda_runtime_api.h")).ok()?;
    let number = defined(&header, "CUDART_VERSION")?;
    Some([number / 1000, number % 1000 / 10].into())
}

/// AMD's packages state the release. A distribution's have only HIP's version, which follows it.
fn rocm_version(root: &Path) -> Option<Version> {
    let header = fs::read_to_string(root.join("include/hip/hip_version.h")).ok()?;
    let hip = [defined(&header, "HIP_VERSION_MAJOR")?, defined(&header, "HIP_VERSION_MINOR")?];
    let release = fs::read_to_string(root.join(".info/version")).ok();
    let version = release.as_deref().and_then(leading_version).unwrap_or_else(|| hip.into());
    root.join("bin/hipcc").exists().then_some(version)
}

/// clang defines gcc's macros too, so it is asked for first.
fn compiler(macros: &str) -> Option<Compiler> {
    let version = |[major, minor, patch]: [&str; 3]| {
        Some(Version::from([
            defined(macros, major)?,
            defined(macros, minor)?,
            defined(macros, patch)?,
        ]))
    };
    let clang = version(["__clang_major__", "__clang_minor__", "__clang_patchlevel__"]);
    let gcc = version(["__GNUC__", "__GNUC_MINOR__", "__GNUC_PATCHLEVEL__"]);
    clang.map(Compiler::Clang).or(gcc.map(Compiler::Gcc))
}

fn defined(header: &str, name: &str) -> Option<u32> {
    header.lines().find_map(|line| match line.split_whitespace().next_tuple()? {
        ("#define", defined, value) if defined == name => value.parse().ok(),
        _ => None,
    })
}

/// The version in `6.2.4-139` or `3.31.0-rc1`.
fn leading_version(text: &str) -> Option<Version> {
    text.trim().split('-').next()?.parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn finds_whole_toolkits_in_the_usual_places_once_each() {
        let system = tempfile::tempdir().unwrap();
        let hip = |major, minor| {
            format!("#define HIP_VERSION_MAJOR {major}\n#define HIP_VERSION_MINOR {minor}\n")
        };
        for (path, text) in [
            ("usr/local/cuda-12.4/bin/nvcc", ""),
            ("usr/local/cuda-12.4/nvvm/bin/cicc", ""),
            ("usr/local/cuda-12.4/include/cuda_runtime_api.h", "#define CUDART_VERSION  12040\n"),
            ("usr/local/cuda-12.4/include/cublas_v2.h", ""),
            // A runtime without a compiler, and a distribution's CUDA.
            ("usr/local/cuda-11.8/include/cuda_runtime_api.h", "#define CUDART_VERSION  11080\n"),
            ("usr/bin/nvcc", ""),
            ("usr/include/cuda_runtime_api.h", "#define CUDART_VERSION  11080\n"),
            ("opt/rocm-6.2.4/bin/hipcc", ""),
            ("opt/rocm-6.2.4/.info/version", "6.2.4-139\n"),
            ("opt/rocm-6.2.4/include/hip/hip_version.h", &hip(6, 2)),
            ("usr/bin/hipcc", ""),
            ("usr/include/hip/hip_version.h", &hip(5, 7)),
        ] {
            let path = system.path().join(path);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, text).unwrap();
        }
        std::os::unix::fs::symlink("cuda-12.4", system.path().join("usr/local/cuda")).unwrap();

        let found = toolkits(system.path(), std::iter::empty());
        assert_eq!(found.iter().join(" "), "cuda-12.4 rocm-6.2.4 rocm-5.7");
        assert!(found[0].root.ends_with("usr/local/cuda-12.4"));
        assert_eq!(found[0].components, ["cublas"]);
    }
}
