//! A cell's environment: what a user of its toolchain would have, and nothing more.
//!
//! A hint such as `CUDA_HOME` would hide the very failures that a matrix is run to find.

use std::{
    collections::BTreeMap,
    fs,
    path::{Path, PathBuf},
    sync::LazyLock,
};

use itertools::Itertools;
use kernelyard_matrix::{Arch, Cmake, Compiler, Family, NodeToolkit, Setup, Tool, Vendor, Version};
use regex::Regex;

use crate::{Cache, Error, Host, Progress, Recipe, host::is_system};

#[derive(Clone, Debug, Default)]
pub struct Environment {
    pub variables: BTreeMap<String, String>,
    /// For CMake, ahead of the project's own options, which therefore win.
    pub cmake_options: Vec<String>,
    /// `cmake`, `toolkit` and `compiler`, each with its exact version.
    pub tools: BTreeMap<String, String>,
    pub packages: Vec<String>,
}

struct Assembly<'a> {
    cache: &'a Cache,
    host: &'a Host,
    progress: &'a Progress,
    path: Vec<PathBuf>,
    /// The programs to take from the agent's `PATH`.
    own_programs: Vec<&'static str>,
    environment: Environment,
}

impl Environment {
    /// Installs what `setup` needs and neither the host nor the cache has.
    pub async fn prepare(
        setup: &Setup,
        host: &Host,
        cache: &Cache,
        progress: &Progress,
    ) -> Result<Self, Error> {
        let (path, own_programs) = (Vec::new(), vec!["make", "ninja", "c++"]);
        let mut assembly =
            Assembly { cache, host, progress, path, own_programs, environment: Self::default() };
        assembly.add_cmake(&setup.cmake).await?;
        let newest_gcc = assembly.add_toolkit(setup).await?;
        assembly.add_compiler(&setup.compiler, newest_gcc).await?;
        if let Some(arch) = &setup.arch {
            assembly.add_arch(arch);
        }
        Ok(assembly.finish())
    }
}

impl Assembly<'_> {
    async fn add_cmake(&mut self, cmake: &Cmake) -> Result<(), Error> {
        let version = match cmake {
            Cmake::Version(version) => {
                self.install(&Recipe::new(Tool::Cmake, version.clone())).await?;
                Some(version)
            }
            Cmake::System => {
                self.own_programs.push("cmake");
                self.host.cmake.as_ref()
            }
            Cmake::Latest => {
                return Err(Error::Unavailable("a CMake that was never pinned".into()));
            }
        };
        self.environment.tools.extend(version.map(|version| ("cmake".into(), version.to_string())));
        Ok(())
    }

    /// Returns the newest gcc that the toolkit accepts, if it has a limit.
    async fn add_toolkit(&mut self, setup: &Setup) -> Result<Option<u32>, Error> {
        let wanted = &setup.toolkit;
        if wanted.family == Family::System {
            self.own_programs.extend(["nvcc", "hipcc"]);
            return Ok(None);
        }
        let (root, title) = match NodeToolkit::best(&self.host.toolkits, wanted, &setup.components)
        {
            Some(own) => {
                self.path.push(own.root.join("bin"));
                (own.root.clone(), format!("{own} at {}", own.root.display()))
            }
            None => {
                let recipe = Recipe::for_toolkit(setup)
                    .ok_or_else(|| Error::Unavailable(wanted.to_string()))?;
                (self.install(&recipe).await?, wanted.to_string())
            }
        };
        self.environment.tools.insert("toolkit".into(), title);
        // The vendors' installers register this folder with the loader.
        match wanted.family {
            Family::Cuda => self.set("LD_LIBRARY_PATH", &root.join("lib64")),
            Family::Rocm if root != Path::new("/usr") => {
                self.set("LD_LIBRARY_PATH", &root.join("lib"))
            }
            _ => {}
        }
        let guard = fs::read_to_string(root.join("include/crt/host_config.h")).ok();
        Ok(guard.filter(|_| wanted.family == Family::Cuda).as_deref().and_then(newest_gcc))
    }

    async fn add_compiler(
        &mut self,
        wanted: &Compiler,
        newest_gcc: Option<u32>,
    ) -> Result<(), Error> {
        let own = self.host.compiler.as_ref();
        let gcc = match (wanted, own, newest_gcc) {
            (Compiler::Gcc(version), ..) => version.clone(),
            (Compiler::Auto, Some(Compiler::Gcc(own)), Some(newest)) if own.major() > newest => {
                Version::from([newest])
            }
            (Compiler::Auto, None, Some(newest)) => Version::from([newest]),
            (Compiler::Auto | Compiler::System, ..) => {
                self.environment.tools.extend(own.map(|own| ("compiler".into(), own.to_string())));
                return Ok(());
            }
            (Compiler::Clang(_), ..) => return Err(Error::Unavailable(wanted.to_string())),
        };
        self.install(&Recipe::new(Tool::Gcc, gcc)).await?;
        let exact = self
            .environment
            .packages
            .iter()
            .find_map(|package| package.strip_prefix("gxx=")?.split('=').next());
        self.environment
            .tools
            .extend(exact.map(|version| ("compiler".into(), format!("gcc-{version}"))));
        Ok(())
    }

    fn add_arch(&mut self, arch: &Arch) {
        let value = arch.for_cmake();
        let names: &[_] = if arch.vendor() == Vendor::Nvidia {
            self.environment.variables.insert("CUDAARCHS".into(), value.into());
            &["CMAKE_CUDA_ARCHITECTURES"]
        } else {
            // ROCm's own packages read one of the last two, depending on their age.
            &["CMAKE_HIP_ARCHITECTURES", "GPU_TARGETS", "AMDGPU_TARGETS"]
        };
        self.environment.cmake_options =
            names.iter().map(|name| format!("-D{name}={value}")).collect();
    }

    /// Returns the root of what the cell sees.
    async fn install(&mut self, recipe: &Recipe) -> Result<PathBuf, Error> {
        let toolchain = self.cache.ensure(recipe, self.progress).await?;
        for (name, path) in &recipe.method().env {
            self.set(name, &toolchain.path.join(path));
        }
        self.environment.packages.extend(toolchain.packages);
        let root = toolchain.path.join("root");
        self.path.push(root.join("bin"));
        Ok(root)
    }

    fn set(&mut self, name: &str, path: &Path) {
        self.environment.variables.insert(name.to_owned(), path.display().to_string());
    }

    fn finish(mut self) -> Environment {
        // A toolkit in /usr must not pull /usr/bin ahead of the cell's other tools.
        let chosen = self.path.into_iter().filter(|folder| folder.exists() && !is_system(folder));
        let folders = chosen.chain(self.host.path_for(&self.own_programs));
        let path = folders.unique().map(|folder| folder.display().to_string()).join(":");
        self.environment.variables.insert("PATH".into(), path);
        self.environment.packages.sort();
        self.environment.packages.dedup();
        self.environment
    }
}

/// Reads the limit from the guard in CUDA's `host_config.h`.
fn newest_gcc(header: &str) -> Option<u32> {
    static GUARD: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"(?m)^#if __GNUC__ > (\d+)").expect("a valid pattern"));
    GUARD.captures(header)?[1].parse().ok()
}
