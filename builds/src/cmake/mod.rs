//! CMake and CTest, as a [`BuildSystem`].

pub(crate) mod architecture;
mod commands;
mod configuration;
mod consumer;
pub(crate) mod ctest;
mod errors;
pub(crate) mod fetch_content;
mod init;
mod inputs;
mod launcher;
pub(crate) mod other_projects;
mod packages;
mod presets;
mod resource_file;
mod roles;
mod unread_options;

use std::{
    collections::BTreeMap,
    io,
    path::{Path, PathBuf},
};

use kernelyard_model::{
    Arch, JobSpec, Mismatch, Node, Step, Template, TestResult, Vendor, Version,
};
use walkdir::DirEntry;

use crate::{
    BadProject, BadReport, BuildSystem, CellFiles, Claim, CommandLine, Configuration, FileNames,
    Inputs, NoInputs, Role, StepContext, TreePaths,
};

pub use self::errors::ERROR_IN_SOURCE;

pub(crate) const LISTS: &str = "CMakeLists.txt";
const CACHE: &str = "CMakeCache.txt";
pub(crate) const OWN_FOLDER: &str = "CMakeFiles";
/// The file that holds the command with which make links a target.
pub(crate) const LINK_RULE: &str = "link.txt";

pub(crate) struct Cmake;

impl BuildSystem for Cmake {
    fn file_names(&self) -> FileNames {
        FileNames {
            project: LISTS,
            build_marker: CACHE,
            own_folder: OWN_FOLDER,
            parallelism_variable: "CMAKE_BUILD_PARALLEL_LEVEL",
        }
    }

    fn has_project(&self, folder: &Path) -> bool {
        folder.join(LISTS).exists()
    }

    fn draft_matrix_file(
        &self,
        folder: &Path,
        inside: &Path,
        offline: Option<&Node>,
    ) -> io::Result<String> {
        init::draft_matrix_file(folder, inside, offline)
    }

    fn may_state_claims(&self, name: &str) -> bool {
        init::is_script(name)
    }

    fn claims(&self, files: &[(PathBuf, String)]) -> Vec<Claim> {
        init::claims::read(files)
    }

    fn role(&self, step: &Step) -> Role {
        roles::role(step)
    }

    fn discover_options(
        &self,
        generator: Option<Template>,
        preset: Option<Template>,
    ) -> Vec<Template> {
        let word = |text: &str| text.parse().expect("a valid template");
        let generator = generator.map(|name| [word("-G"), name]);
        // `-B` overrides the preset's own build folder, where later checks would not look.
        let preset = preset.map(|name| [word("--preset"), name, word("-B"), word("${build}")]);
        preset.into_iter().flatten().chain(generator.into_iter().flatten()).collect()
    }

    fn requirements(&self, _: &StepContext) -> Result<Option<Vec<String>>, BadProject> {
        Ok(None)
    }

    fn preliminary_command(&self, context: &StepContext, _: Option<&Path>) -> Option<Vec<String>> {
        Some(consumer::staging_command(context.step.consumer.as_ref()?, context))
    }

    fn programs(
        &self,
        mut arguments: Vec<String>,
        variable: &dyn Fn(&str) -> Option<String>,
    ) -> Vec<String> {
        arguments.extend(variable("CMAKE_GENERATOR"));
        let says = |start| {
            arguments.iter().any(|word| word.trim_start_matches("-G").trim().starts_with(start))
        };
        // A preset may choose either generator.
        let programs: &[_] = match (says("Ninja"), says("--preset")) {
            (true, _) => &["c++", "ninja"],
            (_, true) => &["c++", "make", "ninja"],
            _ => &["c++", "make"],
        };
        programs.iter().map(|&program| program.to_owned()).collect()
    }

    fn set_variables(&self, env: &mut BTreeMap<String, String>, context: &StepContext) {
        let StepContext { step, tree, seen, arch, adjustments, .. } = context;
        other_projects::set_variables(env, context);
        if step.check.yields_tests() {
            // This reaches a CTest that a script runs, from 3.26 on.
            env.insert("CTEST_NO_TESTS_ACTION".into(), "error".into());
        }
        if let Some(arch) = arch.as_ref().filter(|arch| arch.vendor() == Vendor::Nvidia) {
            env.insert("CUDAARCHS".into(), architecture::cmake_list(arch));
        }
        // clang's list for make lacks the headers that only device code includes. This list has them.
        if adjustments.has_extras(step.check) && tree.build().join(OWN_FOLDER).is_dir() {
            let file = seen.build().join(inputs::CLANG_HEADERS).display().to_string();
            env.entry("CC_PRINT_HEADERS".into()).or_insert("1".into());
            env.entry("CC_PRINT_HEADERS_FILE".into()).or_insert(file);
        }
    }

    fn command_line(
        &self,
        command: Option<Vec<String>>,
        options: Vec<String>,
        context: &StepContext,
    ) -> CommandLine {
        commands::command_line(command, options, context)
    }

    fn test_report(&self, folder: &Path, tree: &TreePaths) -> Option<PathBuf> {
        ctest::report_in(folder, tree)
    }

    fn read_tests(&self, report: &str) -> Result<Vec<TestResult>, BadReport> {
        ctest::read(report)
    }

    fn configuration(&self, build: &Path, log: &str) -> Option<Configuration> {
        Configuration::from_cmake(build, log)
    }

    fn configured_folders(&self, step: &Step, tree: &TreePaths) -> Vec<PathBuf> {
        match step.consumer {
            Some(_) => consumer::build_folders(tree),
            None => Vec::from_iter(step.check.configures().then(|| tree.build())),
        }
    }

    fn unread_options(&self, step: &Step, log: &str) -> Option<Mismatch> {
        unread_options::unread(step, log).filter(|_| step.consumer.is_none())
    }

    fn architecture_option(&self, configuration: &Configuration, arch: &Arch) -> Option<String> {
        architecture::kokkos_option(configuration, arch)
    }

    fn hidden_errors(&self, tree: &TreePaths, log: &str) -> Option<String> {
        errors::hidden(tree, log)
    }

    fn skips_dependent_targets(&self, build: &Path) -> bool {
        errors::has_dependent_targets(build)
    }

    fn insert_launcher(
        &self,
        files: &CellFiles,
        configuration: &Configuration,
        _: &mut BTreeMap<String, String>,
    ) -> bool {
        launcher::insert_launcher(&files.tree.build(), configuration, &files.seen.launcher())
    }

    fn record_inputs(&self, arguments: &mut Vec<String>, context: &StepContext) {
        if context.version >= Some(&Version::from([3, 17])) && roles::configures(context.step) {
            arguments.splice(1..1, inputs::trace_options(context.seen));
        }
    }

    fn inputs_script(&self, tree: &TreePaths) -> Option<&'static str> {
        tree.build()
            .join(".ninja_deps")
            .exists()
            .then_some("#!/bin/sh\nexec ninja -C \"$1\" -t deps")
    }

    fn inputs(&self, spec: &JobSpec, files: &CellFiles, ninja: &str) -> Result<Inputs, NoInputs> {
        inputs::list(spec, files, ninja)
    }

    fn discover_inputs(&self, spec: &JobSpec, files: &CellFiles) -> Result<Inputs, NoInputs> {
        inputs::list_for_discover(spec, files)
    }
}

/// Returns whether `entry` is the folder, named after CMake's version, in which CMake tests the
/// compilers.
pub(crate) fn is_probe_folder(entry: &DirEntry) -> bool {
    let name = entry.file_name().to_string_lossy();
    name.split('-').next().is_some_and(|prefix| prefix.parse::<Version>().is_ok())
        && entry.path().parent().is_some_and(|parent| parent.ends_with(OWN_FOLDER))
}

/// Quotes `text` as one argument of a CMake command, in which nothing is expanded.
pub(crate) fn bracketed(text: &str) -> String {
    let mut lengths = (2..).map(|count| "=".repeat(count));
    let signs = lengths.find(|signs| !text.contains(&format!("]{signs}"))).unwrap_or_default();
    format!("[{signs}[{text}]{signs}]")
}
