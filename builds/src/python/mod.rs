//! Python packages, as a [`BuildSystem`]: pip builds a wheel and installs it, and pytest tests it.
//!
//! Each step runs in a new virtual environment that has only that step's requirements, besides the
//! packages that the cell itself names.

mod init;
mod requirements;
mod variables;

use std::{
    collections::BTreeMap,
    io,
    path::{Path, PathBuf},
};

use kernelyard_model::{Arch, Check, JobSpec, Mismatch, Node, Step, Template, TestResult};

use self::requirements::{BACKEND_REQUIREMENTS, Project};
use crate::{
    BadProject, BadReport, BuildSystem, CellFiles, CommandLine, Configuration, FileNames, Inputs,
    NoInputs, Role, StepContext, TestRunner, TreePaths,
    cmake::{Cmake, other_projects},
    read_junit, test_runner,
};

const PYPROJECT: &str = "pyproject.toml";
const ENVIRONMENT: &str = "venv";
const REPORT: &str = "pytest.xml";

pub(crate) struct Python;

/// Returns the start of a command of the script that does the Python side of each step.
fn driver(action: &str, context: &StepContext) -> Vec<String> {
    context.provide("kernelyard_finder.py", include_str!("kernelyard_finder.py"));
    let script = context.provide("python-steps.py", include_str!("steps.py"));
    ["python", "-I", &script, action].map(str::to_owned).into()
}

impl BuildSystem for Python {
    fn file_names(&self) -> FileNames {
        FileNames { project: PYPROJECT, ..Cmake.file_names() }
    }

    fn has_project(&self, folder: &Path) -> bool {
        init::is_package(folder)
    }

    fn draft_matrix_file(&self, folder: &Path, _: &Path, _: Option<&Node>) -> io::Result<String> {
        init::draft_matrix_file(folder)
    }

    fn role(&self, step: &Step) -> Role {
        Role { is_own: step.command.is_none(), is_build_tool: false }
    }

    fn discover_options(&self, _: Option<Template>, _: Option<Template>) -> Vec<Template> {
        Vec::new()
    }

    fn requirements(&self, context: &StepContext) -> Result<Option<Vec<String>>, BadProject> {
        let is_preliminary = context.step.check.is_preliminary();
        (!is_preliminary).then(|| requirements::of_step(context)).transpose()
    }

    fn preliminary_command(
        &self,
        context: &StepContext,
        requirements: Option<&Path>,
    ) -> Option<Vec<String>> {
        let StepContext { step, seen, .. } = context;
        let wheels = step.check.needs(Check::Compile).then(|| seen.wheels());
        let paths =
            [seen.path().join(ENVIRONMENT), requirements?.to_owned()].into_iter().chain(wheels);
        let mut command = driver("environment", context);
        command.extend(paths.map(|path| path.display().to_string()));
        // The environment that is about to be replaced comes first on PATH.
        let outside = ["sh", "-c", r#"python=$CONDA_PREFIX/bin/python; exec "$python" "$@""#]
            .map(str::to_owned);
        Some(outside.into_iter().chain(command).collect())
    }

    fn programs(&self, _: Vec<String>, _: &dyn Fn(&str) -> Option<String>) -> Vec<String> {
        ["c++", "make", "ninja"].map(str::to_owned).into()
    }

    fn set_variables(&self, env: &mut BTreeMap<String, String>, context: &StepContext) {
        Cmake.set_variables(env, context);
        if !context.step.check.is_preliminary() {
            variables::set(env, context);
        }
        if context.step.check.yields_tests() {
            test_runner::add_plugin(env, context);
        }
    }

    fn command_line(
        &self,
        command: Option<Vec<String>>,
        options: Vec<String>,
        context: &StepContext,
    ) -> CommandLine {
        let StepContext { step, tree, seen, .. } = context;
        if step.check.is_preliminary() {
            return other_projects::preliminary_command_line(command, options, context);
        }
        let text = |path: PathBuf| path.display().to_string();
        let mut arguments = match command {
            Some(command) => [command, options].concat(),
            None if step.check.configures() => {
                variables::keep_cmake_options(&options, context);
                let Project { backend, backend_path, .. } =
                    Project::read(&tree.source()).unwrap_or_default();
                let answer = text(seen.path().join(BACKEND_REQUIREMENTS));
                [driver("discover", context), vec![answer, backend], backend_path].concat()
            }
            None if step.check.compiles() => {
                let pip = "python -m pip wheel --verbose --no-deps --no-build-isolation --no-index --wheel-dir";
                let start = pip.split(' ').map(str::to_owned).chain([text(seen.wheels())]);
                start
                    .chain(variables::backend_settings(context))
                    .chain(options)
                    .chain([".".to_owned()])
                    .collect()
            }
            None if step.check.yields_tests() => [vec!["pytest".to_owned()], options].concat(),
            None => [driver("import", context), options].concat(),
        };
        let has_report =
            step.check.yields_tests() && step.format.is_none() && TestRunner::is_pytest(&arguments);
        arguments
            .extend(has_report.then(|| format!("--junitxml={}", text(seen.path().join(REPORT)))));
        CommandLine {
            arguments,
            folder: seen.source(),
            variables: Vec::new(),
            report_folder: has_report.then(|| tree.path().to_owned()),
        }
    }

    fn test_report(&self, folder: &Path, _: &TreePaths) -> Option<PathBuf> {
        Some(folder.join(REPORT))
    }

    fn read_tests(&self, report: &str) -> Result<Vec<TestResult>, BadReport> {
        read_junit(report, false)
    }

    fn configuration(&self, build: &Path, log: &str) -> Option<Configuration> {
        Configuration::from_cmake(build, log)
    }

    /// A back end that uses CMake configures it only when it builds the wheel.
    fn configured_folders(&self, step: &Step, tree: &TreePaths) -> Vec<PathBuf> {
        Vec::from_iter(step.check.compiles().then(|| tree.build()))
    }

    fn unread_options(&self, _: &Step, _: &str) -> Option<Mismatch> {
        None
    }

    fn architecture_option(&self, configuration: &Configuration, arch: &Arch) -> Option<String> {
        Cmake.architecture_option(configuration, arch)
    }

    fn hidden_errors(&self, _: &TreePaths, _: &str) -> Option<String> {
        None
    }

    fn skips_dependent_targets(&self, _: &Path) -> bool {
        false
    }

    fn insert_launcher(
        &self,
        files: &CellFiles,
        _: &Configuration,
        env: &mut BTreeMap<String, String>,
    ) -> bool {
        variables::insert_launcher(files, env);
        false
    }

    fn record_inputs(&self, _: &mut Vec<String>, _: &StepContext) {}

    fn inputs_script(&self, _: &TreePaths) -> Option<&'static str> {
        None
    }

    fn inputs(&self, _: &JobSpec, _: &CellFiles, _: &str) -> Result<Inputs, NoInputs> {
        Err(NoInputs::NotRecorded("a record of what the build read, and pip keeps none"))
    }
}
