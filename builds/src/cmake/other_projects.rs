//! What the steps have in common that build another project than the cell's own: its dependencies
//! and its consumers.

use std::{collections::BTreeMap, path::Path, sync::LazyLock};

use itertools::Itertools;
use kernelyard_model::{ConsumerMode, Step, Template, Variable};
use regex::Regex;

use super::architecture;
use crate::{CommandLine, StepContext, variables::put_first};

/// Returns the options of `discover` that describe the toolchain. A consumer that adds the project
/// as a subdirectory gets the project's own settings too.
pub fn inherited_options(step: &Step, of_discover: &[Template]) -> Vec<Template> {
    static OF_TOOLCHAIN: LazyLock<Regex> = LazyLock::new(|| {
        let pattern = r"(?x) ^-D( CMAKE_\w+_(COMPILER|FLAGS|ARCHITECTURES|PLATFORM|STANDARD)
            | CMAKE_(BUILD_TYPE|PREFIX_PATH|POLICY_VERSION_MINIMUM|TOOLCHAIN_FILE)
            | (AMD)?GPU_TARGETS | \w+_(ROOT|DIR) ) [:=]";
        Regex::new(pattern).expect("a valid pattern")
    });
    let mode = step.consumer.as_ref().map(|consumer| consumer.mode);
    let is_inherited = |option: &&Template| {
        let text = option.to_string();
        let is_in_tree =
            option.variables().any(|name| matches!(name, Variable::Source | Variable::Build));
        match mode {
            Some(ConsumerMode::Subdirectory) => text.starts_with("-D") && text.contains('='),
            Some(ConsumerMode::Package) => OF_TOOLCHAIN.is_match(&text) && !is_in_tree,
            None => step.dependency.is_some() && OF_TOOLCHAIN.is_match(&text),
        }
    };
    of_discover.iter().filter(is_inherited).filter(|_| step.command.is_none()).cloned().collect()
}

/// Puts the installed dependencies on the search paths, as their user would.
pub(crate) fn set_variables(env: &mut BTreeMap<String, String>, context: &StepContext) {
    let StepContext { step, tree, seen, parallelism, .. } = context;
    let installed = tree.dependencies().read_dir().into_iter().flatten().flatten();
    for name in installed.map(|entry| entry.file_name()).sorted() {
        let (real, prefix) = (tree.dependencies().join(&name), seen.dependencies().join(&name));
        add_prefix(env, &prefix);
        for (variable, folder) in
            [("PATH", "bin"), ("LD_LIBRARY_PATH", "lib"), ("LD_LIBRARY_PATH", "lib64")]
        {
            if real.join(folder).is_dir() {
                put_first(env, variable, &prefix.join(folder));
            }
        }
    }
    if let Some(prefix) = super::consumer::prefix(context) {
        add_prefix(env, &prefix);
    }
    if step.dependency.is_some() || step.consumer.is_some() {
        env.insert("CMAKE_BUILD_PARALLEL_LEVEL".into(), parallelism.to_string());
    }
    let own = step
        .dependency
        .as_ref()
        .and(step.label.as_ref())
        .map(|name| seen.dependencies().join(name));
    let prefix = own.or_else(|| context.installs.then(|| seen.install()));
    env.extend(prefix.map(|prefix| ("KERNELYARD_PREFIX".into(), prefix.display().to_string())));
}

fn add_prefix(env: &mut BTreeMap<String, String>, prefix: &Path) {
    put_first(env, "CMAKE_PREFIX_PATH", prefix);
    for folder in ["share", "lib64", "lib"] {
        put_first(env, "PKG_CONFIG_PATH", &prefix.join(folder).join("pkgconfig"));
    }
}

/// Returns the options that come before those of the step.
pub(super) fn usual_options(context: &StepContext) -> Vec<String> {
    let lacks_make = !context.setup.programs.iter().any(|program| program == "make");
    let generator = lacks_make.then(|| "-GNinja".to_owned());
    generator.into_iter().chain(architecture::options(context)).collect()
}

/// Returns the command of a `[[prepare]]` or a `[[dependency]]`, which starts in its source.
pub(crate) fn preliminary_command_line(
    command: Option<Vec<String>>,
    options: Vec<String>,
    context: &StepContext,
) -> CommandLine {
    let StepContext { step, seen, .. } = context;
    let start = command.unwrap_or_else(|| {
        let script = context.provide("dependency.sh", include_str!("scripts/dependency.sh"));
        [vec!["sh".to_owned(), script], usual_options(context)].concat()
    });
    let folder = if step.dependency.is_some() { seen.dependency_source() } else { seen.source() };
    CommandLine {
        arguments: [start, options].concat(),
        folder,
        variables: Vec::new(),
        report_folder: None,
    }
}
