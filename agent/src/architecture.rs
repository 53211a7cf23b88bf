//! Passes a GPU architecture to a build, either because `kernelyard.toml` asks for one, or because
//! the project tries to detect a GPU and the build job has none.

use std::{collections::BTreeMap, sync::LazyLock};

use itertools::Itertools;
use kernelyard_builds::{BuildSystem, Configuration};
use kernelyard_model::{Adjustments, Arch, ArchChoice, Check, Setup, Vendor};
use regex::Regex;

/// The warning that nvcc prints before it falls back to its default architecture.
const NVCC_FOUND_NO_GPU: &str = "Cannot find valid GPU for '-arch=native'";
/// The architectures that hipcc builds for when it is given no target and finds no GPU.
const HIPCC_DEFAULTS: [&str; 2] = ["gfx803", "gfx906"];

/// Tells PyTorch and hipcc an architecture that kernelyard supplies.
pub(crate) fn set_variables(
    env: &mut BTreeMap<String, String>,
    setup: &Setup,
    adjustments: &Adjustments,
) {
    let supplied =
        adjustments.supplied_arch.as_ref().filter(|_| setup.arch_choice == ArchChoice::Project);
    let Some(arch) = supplied else { return };
    let name = arch.bare_name();
    let mut set = |variable: &str, value: String| env.insert(variable.to_owned(), value);
    if arch.vendor() == Vendor::Nvidia {
        let (major, minor) = name.split_at(name.len() - 1);
        set("TORCH_CUDA_ARCH_LIST", format!("{major}.{minor}"));
    } else {
        set("HCC_AMDGPU_TARGET", name.to_owned());
        set("PYTORCH_ROCM_ARCH", name.to_owned());
    }
}

/// The outcome, log and output of a check that ran without a GPU. They show whether the project
/// tried to detect a GPU.
pub(crate) struct BuildEvidence<'a> {
    pub system: &'a dyn BuildSystem,
    pub check: Check,
    pub has_passed: bool,
    pub log: &'a str,
    pub record: Option<Configuration>,
    /// The architectures that `compile` built for. Only filled in if CMake left no record.
    pub built: Vec<Arch>,
}

impl BuildEvidence<'_> {
    /// Returns the adjustments with which to repeat the build, if the project tried to detect a GPU
    /// and the adjustments made so far do not cover that.
    pub(crate) fn adjustments(&self, arch: &Arch, so_far: &Adjustments) -> Option<Adjustments> {
        static DETECTION_FAILED: LazyLock<Regex> = LazyLock::new(|| {
            let pattern = r#"(?x) set\s+to\s+"native",\s+but\s+no
                | (?:find|detect)\s+a\s+default\s+HIP\s+architecture
                | HIP_ARCHITECTURES\s+(?:is\s+empty|must\s+be\s+non-empty)
                | (?i: (?:could\s+not|cannot|failed\s+to|unable\s+to)\s+(?:auto-?)?(?:detect|determine)
                       \s+(?:\w+\s+)?(?:GPU|CUDA|AMDGPU|amdgcn|nvptx\w*|ROCm)\s+(?:arch|target|compute) )
                | but\s+no\s+(?:Kokkos_ARCH|(?:NVIDIA|AMD)\s+GPU\s+architecture)
                | _get_cuda_arch_flags"#;
            Regex::new(pattern).expect("a valid pattern")
        });
        let keeps_native = so_far.supplied_arch.is_some()
            && self.record.as_ref().is_some_and(|record| record.asks_for_native);
        let overrides_native = arch.vendor() == Vendor::Nvidia
            && (keeps_native || self.check.compiles() && self.log.contains(NVCC_FOUND_NO_GPU));
        let detects = overrides_native
            || !self.has_passed && DETECTION_FAILED.is_match(self.log)
            || self.record.as_ref().is_some_and(|record| {
                record.asks_for_native || arch.vendor() == Vendor::Amd && record.lacks_hip_target
            })
            || !self.built.is_empty()
                && self.built.iter().all(|built| HIPCC_DEFAULTS.contains(&built.bare_name()));
        let is_new = so_far.supplied_arch.is_none() || overrides_native && !so_far.overrides_native;
        let configuration = self.record.as_ref().filter(|_| !self.has_passed);
        let option = configuration.and_then(|found| self.system.architecture_option(found, arch));
        (detects && is_new).then(|| Adjustments {
            supplied_arch: Some(arch.clone()),
            arch_options: option.into_iter().chain(so_far.arch_options.clone()).unique().collect(),
            overrides_native,
            plain_compile: false,
        })
    }
}
