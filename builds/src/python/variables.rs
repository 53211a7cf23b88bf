//! Passes a cell's settings to the usual back ends: scikit-build-core, meson-python, and setuptools
//! with PyTorch's extensions.

use std::{collections::BTreeMap, fs};

use itertools::Itertools;
use kernelyard_model::{Targets, Vendor};

use super::{ENVIRONMENT, requirements::Project};
use crate::{
    CellFiles, StepContext, append,
    cmake::{OWN_FOLDER, architecture, fetch_content},
    read_text,
    variables::put_first,
};

/// The file that holds the options of `discover` until the wheel is built.
const CMAKE_OPTIONS: &str = "cmake-options.txt";

fn quoted(words: &[String]) -> String {
    // scikit-build-core splits at spaces that have no backslash, and does not remove quotes.
    words.iter().map(|word| word.replace(' ', r"\ ")).join(" ")
}

pub(super) fn keep_cmake_options(options: &[String], context: &StepContext) {
    context.provide(CMAKE_OPTIONS, &quoted(options));
}

pub(super) fn set(env: &mut BTreeMap<String, String>, context: &StepContext) {
    let StepContext { step, tree, seen, arch, adjustments, parallelism, .. } = context;
    let environment = seen.path().join(ENVIRONMENT);
    put_first(env, "PATH", &environment.join("bin"));
    env.insert("VIRTUAL_ENV".into(), environment.display().to_string());
    env.insert("PIP_DISABLE_PIP_VERSION_CHECK".into(), "1".into());
    env.insert("PIP_ROOT_USER_ACTION".into(), "ignore".into());
    if let Some(Targets::Listed(archs)) = arch {
        let names = archs.iter().map(|arch| arch.bare_name());
        let dotted = |name: &str| {
            let (major, minor) =
                name.split_at(name.trim_end_matches(char::is_alphabetic).len() - 1);
            format!("{major}.{minor}")
        };
        match context.setup.vendor {
            Vendor::Amd => env.insert("PYTORCH_ROCM_ARCH".into(), names.format(";").to_string()),
            _ => env.insert("TORCH_CUDA_ARCH_LIST".into(), names.map(dotted).join(";")),
        };
    }
    if !step.check.compiles() {
        return;
    }
    let (hook, variable) = fetch_content::share(context).unzip();
    env.extend(variable);
    let options =
        [Vec::from_iter(hook), architecture::options(context), adjustments.arch_options.clone()]
            .concat();
    for words in [quoted(&options), read_text(&tree.path().join(CMAKE_OPTIONS))] {
        append(env, "CMAKE_ARGS", &words);
    }
    let jobs = if adjustments.has_extras(step.check) { *parallelism } else { 1 };
    env.insert("MAX_JOBS".into(), jobs.to_string());
}

/// Returns the options that make the back end build in the cell's build folder, where the audit
/// looks. A temporary folder would also defeat the compiler cache.
pub(super) fn backend_settings(StepContext { tree, seen, .. }: &StepContext) -> Option<String> {
    let backend = Project::read(&tree.source()).ok()?.backend;
    let has_setting = ["scikit_build_core.build", "mesonpy"].contains(&backend.as_str());
    has_setting
        .then(|| format!("--config-settings=build-dir={}", seen.build().join("backend").display()))
}

pub(super) fn insert_launcher(
    CellFiles { tree, seen, .. }: &CellFiles,
    env: &mut BTreeMap<String, String>,
) {
    // The launcher keeps its scratch files there.
    let _ = tree.holds(&tree.build()).then(|| fs::create_dir(tree.build().join(OWN_FOLDER)));
    let launcher = seen.launcher().display().to_string();
    for language in ["C", "CXX", "CUDA", "HIP"] {
        env.entry(format!("CMAKE_{language}_COMPILER_LAUNCHER")).or_insert(launcher.clone());
    }
    env.entry("PYTORCH_NVCC".into()).or_insert(format!("{launcher} nvcc"));
    // Meson takes a launcher as the first word of a compiler.
    if Project::read(&tree.source()).is_ok_and(|project| project.backend == "mesonpy") {
        for (name, usual) in [("CC", "cc"), ("CXX", "c++"), ("CUDACXX", "nvcc")] {
            let compiler = env.entry(name.to_owned()).or_insert(usual.to_owned());
            *compiler = format!("{launcher} {compiler}");
        }
    }
}
