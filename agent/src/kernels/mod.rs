//! Collects the registers, stack and shared memory of each kernel in a build.

mod assembler;
pub(crate) mod bundles;
mod code_objects;
mod names;
mod occupancy;
mod ptxas;
mod remark;
mod table;

use std::{collections::BTreeMap, path::Path};

use kernelyard_model::Kernel;

pub(crate) use self::ptxas::Ptxas;
use self::{names::Demangler, table::KernelTable};
use kernelyard_builds::append;

/// Adds the variables that make nvcc print kernel metrics to the compile check's environment.
pub(crate) fn ask_for_metrics(env: &mut BTreeMap<String, String>) {
    // `--resource-usage` would not do: with `-rdc=true` it prints a warning and omits the spills.
    append(env, "NVCC_APPEND_FLAGS", "-Xptxas=-v -Xnvlink=-v,--report-arch");
    // `--output-sync` keeps the output of parallel compiles apart. A make older than 4.0 ignores it,
    // but would read the short form `-Otarget` as seven options, of which `-t` builds nothing.
    append(env, "MAKEFLAGS", "--output-sync=target");
}

/// Returns the kernels that ptxas reported and those in the AMD code objects under `build`, sorted.
/// If a name and architecture occur more than once, the worst metrics are kept. Does blocking I/O.
pub(crate) fn gather(ptxas: Ptxas, build: &Path) -> Vec<Kernel> {
    let (mut tally, mut names) = (KernelTable::default(), Demangler::default());
    for kernel in ptxas.into_kernels().chain(code_objects::scan(build).into_kernels()) {
        tally.add(Kernel { name: names.readable(&kernel.name), ..kernel });
    }
    tally.into_kernels().collect()
}

#[cfg(test)]
mod tests;
