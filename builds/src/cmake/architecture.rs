//! The variables and options by which CMake projects take a GPU architecture.

use itertools::Itertools;
use kernelyard_model::{Arch, Setup, Targets, Vendor};

use crate::{Configuration, StepContext};

/// Returns the names of the variables from which CMake projects read an architecture.
fn cmake_variables(setup: &Setup) -> &'static [&'static str] {
    match (setup.vendor, setup.toolkits.len()) {
        (Vendor::Cpu, _) => &[],
        (Vendor::Nvidia, 2) => &["CMAKE_CUDA_ARCHITECTURES", "CMAKE_HIP_ARCHITECTURES"],
        (Vendor::Nvidia, _) => &["CMAKE_CUDA_ARCHITECTURES"],
        // ROCm's CMake packages read `GPU_TARGETS` or `AMDGPU_TARGETS`, depending on their age.
        (Vendor::Amd, _) => &["CMAKE_HIP_ARCHITECTURES", "GPU_TARGETS", "AMDGPU_TARGETS"],
    }
}

/// Spells the architectures as CMake's variables hold them, as in `75;90`.
pub(super) fn cmake_list(targets: &Targets) -> String {
    match targets {
        Targets::Listed(archs) => archs.iter().map(Arch::bare_name).join(";"),
        Targets::AllMajor | Targets::All => targets.to_string(),
    }
}

/// Returns the options that pass the cell's architectures, if it has any to pass.
pub(crate) fn options(StepContext { setup, arch, .. }: &StepContext) -> Vec<String> {
    let pairs = arch.iter().cartesian_product(cmake_variables(setup));
    pairs.map(|(arch, name)| format!("-D{name}={}", cmake_list(arch))).collect()
}

/// Returns a script for `cmake -C` that sets the architecture variables, unless a preset sets them.
pub(super) fn defaults_script(setup: &Setup, targets: &Targets) -> String {
    let set = |name| format!("set({name} \"{}\" CACHE STRING \"\")\n", cmake_list(targets));
    cmake_variables(setup).iter().map(set).join("")
}

/// Returns the option that selects `arch` in Kokkos, which ignores the usual variables and has one
/// option for each architecture.
pub(super) fn kokkos_option(configuration: &Configuration, arch: &Arch) -> Option<String> {
    let wanted = arch.bare_name().to_uppercase();
    let is_its = |name: &&String| {
        let rest = name.strip_prefix("Kokkos_ARCH_").and_then(|rest| rest.strip_suffix(&wanted));
        rest.is_some_and(|family| match arch.vendor() {
            Vendor::Amd => family == "AMD_",
            _ => {
                !family.starts_with("ARM") && family.bytes().all(|byte| byte.is_ascii_alphabetic())
            }
        })
    };
    let name = configuration.lookups.keys().find(is_its)?;
    Some(format!("-D{name}=ON"))
}
