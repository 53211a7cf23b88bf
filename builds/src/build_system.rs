//! The interface between kernelyard and a build system.

use std::{
    collections::BTreeMap,
    fs, io,
    path::{Path, PathBuf},
};

use kernelyard_model::{
    Adjustments, Arch, Gpu, JobSpec, Mismatch, Node, Setup, Step, Targets, Template, TestResult,
    Version,
};

use crate::{BadReport, CellFiles, Configuration, TreePaths};

pub trait BuildSystem: Sync {
    fn file_names(&self) -> FileNames;

    /// Whether `folder` is the top of a project that this build system builds.
    fn has_project(&self, folder: &Path) -> bool;

    /// Writes a first `kernelyard.toml` for the project in `folder`, which lies at `inside` in its
    /// repository. For a node that is `offline`, the file names only what that node has.
    fn draft_matrix_file(
        &self,
        folder: &Path,
        inside: &Path,
        offline: Option<&Node>,
    ) -> io::Result<String>;

    /// Whether a file of this name may state the project's minimum versions.
    fn may_state_claims(&self, _name: &str) -> bool {
        false
    }

    /// Reads the minimum versions from such files, whose paths are relative to the project.
    fn claims(&self, _files: &[(PathBuf, String)]) -> Vec<Claim> {
        Vec::new()
    }

    /// Tells what a step's command is to this build system.
    fn role(&self, step: &Step) -> Role;

    /// Returns the options that the keys `generator` and `preset` add to the default `discover`.
    fn discover_options(
        &self,
        generator: Option<Template>,
        preset: Option<Template>,
    ) -> Vec<Template>;

    /// Returns the Python packages that a step needs, or None if it has no environment of its own.
    fn requirements(&self, context: &StepContext) -> Result<Option<Vec<String>>, BadProject>;

    /// Returns a command that must succeed before the step's own. `requirements` is the folder in
    /// which the cell sees the packages from [`Self::requirements`].
    fn preliminary_command(
        &self,
        context: &StepContext,
        requirements: Option<&Path>,
    ) -> Option<Vec<String>>;

    /// Names the programs that the build system will start, if `discover` has these arguments and variables.
    fn programs(
        &self,
        arguments: Vec<String>,
        variable: &dyn Fn(&str) -> Option<String>,
    ) -> Vec<String>;

    /// Adds the build system's variables to a step's environment. `kernelyard.toml` may replace them.
    fn set_variables(&self, env: &mut BTreeMap<String, String>, context: &StepContext);

    /// Completes a step's `command`, or makes the default one, and writes the files that it needs.
    fn command_line(
        &self,
        command: Option<Vec<String>>,
        options: Vec<String>,
        context: &StepContext,
    ) -> CommandLine;

    /// Finds the report that a command has written to its [`CommandLine::report_folder`].
    fn test_report(&self, folder: &Path, tree: &TreePaths) -> Option<PathBuf>;

    fn read_tests(&self, report: &str) -> Result<Vec<TestResult>, BadReport>;

    /// Returns what the project resolved, or None if the build system has not run in `build`.
    fn configuration(&self, build: &Path, log: &str) -> Option<Configuration>;

    /// Returns the folders whose [`Self::configuration`] a finished step has decided.
    fn configured_folders(&self, step: &Step, tree: &TreePaths) -> Vec<PathBuf>;

    /// Warns of the step's options that the project has not read, by the step's `log`.
    fn unread_options(&self, step: &Step, log: &str) -> Option<Mismatch>;

    /// Returns the project's own option for choosing `arch`, if it has one.
    fn architecture_option(&self, configuration: &Configuration, arch: &Arch) -> Option<String>;

    /// Returns the errors that a failed `discover` has left out of its `log`, as lines to add.
    fn hidden_errors(&self, tree: &TreePaths, log: &str) -> Option<String>;

    /// Whether make leaves some sources uncompiled when another target fails.
    fn skips_dependent_targets(&self, build: &Path) -> bool;

    /// Makes a compile with the variables `env` run its compilers through the tree's launcher.
    /// Returns whether every compiler is known to go through it.
    fn insert_launcher(
        &self,
        files: &CellFiles,
        configuration: &Configuration,
        env: &mut BTreeMap<String, String>,
    ) -> bool;

    /// Changes a step's command so that it records what it reads, for [`Self::inputs`].
    fn record_inputs(&self, arguments: &mut Vec<String>, context: &StepContext);

    /// Returns a shell script whose output [`Self::inputs`] needs. Its argument is the build folder.
    fn inputs_script(&self, tree: &TreePaths) -> Option<&'static str>;

    /// Lists the node's files that a finished build has depended on.
    fn inputs(
        &self,
        spec: &JobSpec,
        files: &CellFiles,
        script_output: &str,
    ) -> Result<Inputs, NoInputs>;

    /// Lists the node's files that a finished `discover` has depended on, before anything is built.
    fn discover_inputs(&self, spec: &JobSpec, files: &CellFiles) -> Result<Inputs, NoInputs> {
        self.inputs(spec, files, "")
    }

    /// Whether a step reports its tests one by one.
    fn lists_tests(&self, step: &Step) -> bool {
        step.check.yields_tests() && (step.format.is_some() || self.role(step).is_own)
    }
}

/// The oldest release of a tool that a project's build files accept.
#[derive(Debug)]
pub struct Claim {
    pub axis: String,
    /// The minimum as a value of the axis, such as `3.18` or `cuda-12.0`.
    pub minimum: String,
    pub file: String,
    /// The files that enforce the minimum, rewritten so that they accept older releases.
    pub lowered: Vec<(PathBuf, String)>,
}

pub struct FileNames {
    /// The usual file at the top of a project.
    pub project: &'static str,
    /// The file that makes a folder a build folder.
    pub build_marker: &'static str,
    /// The folders in which the build system keeps its own files.
    pub own_folder: &'static str,
    /// The variable that sets the number of parallel compiles.
    pub parallelism_variable: &'static str,
}

/// What a step's command is to a build system.
pub struct Role {
    /// Whether the command is one of the build system's own programs.
    pub is_own: bool,
    /// Whether the command is make or Ninja, run directly or by the build system.
    pub is_build_tool: bool,
}

/// A step that is about to run, and its surroundings.
pub struct StepContext<'a> {
    pub step: &'a Step,
    pub setup: &'a Setup,
    /// Whether the step's job installs the project.
    pub installs: bool,
    /// The number of CPUs that the step may use.
    pub parallelism: u32,
    /// The folder in which the run's cells share their downloads, as the cell sees it.
    pub downloads: Option<&'a Path>,
    /// The tree, at its path on the node.
    pub tree: &'a TreePaths,
    /// The tree, at the path where the cell sees it.
    pub seen: &'a TreePaths,
    /// The version of the cell's CMake.
    pub version: Option<&'a Version>,
    /// The architectures to tell the build, if any.
    pub arch: Option<Targets>,
    pub adjustments: Adjustments,
    pub gpus: &'a [Gpu],
    /// The ids of all the NVIDIA GPUs that the step could open, in the order of the bus.
    pub bus_order: &'a [String],
}

impl StepContext<'_> {
    /// Writes one of kernelyard's own files at the top of the tree, and returns its path as the
    /// cell sees it. If it cannot be written, the command that needs it reports that.
    pub(crate) fn provide(&self, name: &str, contents: &str) -> String {
        let _ = fs::write(self.tree.path().join(name), contents);
        self.seen.path().join(name).display().to_string()
    }
}

/// A fault in the files that describe a project.
#[derive(Debug, thiserror::Error)]
#[error("cannot read {file}: {cause}")]
pub struct BadProject {
    pub(crate) file: &'static str,
    pub(crate) cause: String,
}

pub struct CommandLine {
    /// The program and its arguments. The list is never empty.
    pub arguments: Vec<String>,
    /// The working folder, as the cell sees it.
    pub folder: PathBuf,
    /// Variables that the command needs, whatever `kernelyard.toml` sets.
    pub variables: Vec<(String, String)>,
    /// The node's folder in which the build system will report the command's tests.
    pub report_folder: Option<PathBuf>,
}

pub struct Inputs {
    /// The node's files and folders that the build has read or searched, as the cell sees them.
    pub paths: Vec<PathBuf>,
    /// Something that the project does whose inputs nothing records, as in "runs `python`".
    pub unrecorded: Option<String>,
}

/// Why a build's inputs cannot be listed.
#[derive(Debug, thiserror::Error)]
pub enum NoInputs {
    #[error("reuse needs {0}")]
    NotRecorded(&'static str),
    #[error("it may have downloaded something, judging by {0}")]
    Download(String),
}
