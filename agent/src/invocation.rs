//! Turns a step into the command line and the environment that run it.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
};

use itertools::Itertools;
use kernelyard_builds::{CommandLine, StepContext, TreePaths, append};
use kernelyard_model::{Format, Gpu, JobKind, JobSpec, Template, Variable};
use kernelyard_toolchains::{CellCommand, Sandbox, SandboxedCommand};

use crate::{
    architecture, disk::Disk, gpus, kernels, mask::Mask, process_tree::MARK, reports::ReportFile,
    workbench::Workbench,
};

#[derive(Clone)]
pub(crate) struct Invocation {
    /// The program and its arguments. Never empty.
    pub arguments: Vec<String>,
    /// The complete environment. Nothing is inherited from the agent.
    pub env: BTreeMap<String, String>,
    pub folder: PathBuf,
    /// The tree as the command sees it.
    pub seen: TreePaths,
    pub gpus: Vec<Gpu>,
    pub sandbox: Sandbox,
    pub disk: Disk,
    /// The value that marks the processes of this check. This path and those below are as the node
    /// sees them, not the sandbox.
    pub mark: PathBuf,
    pub tree: TreePaths,
    pub report: Option<ReportFile>,
    /// Where to copy standard output, if that is the report.
    pub stdout: Option<PathBuf>,
}

impl Invocation {
    pub(crate) fn new(
        spec: &JobSpec,
        position: usize,
        workbench: &Workbench,
        gpus: &[Gpu],
    ) -> Self {
        Self::with_parallelism(spec, position, workbench, gpus, None)
    }

    /// Like [`Self::new`], with another number of parallel compiles than the job's share of the CPUs.
    pub(crate) fn with_parallelism(
        spec: &JobSpec,
        position: usize,
        workbench: &Workbench,
        gpus: &[Gpu],
        parallelism: Option<u32>,
    ) -> Self {
        let Workbench { tree: on_node, seen: tree, environment, disk, secrets, .. } = workbench;
        let step = &spec.steps[position];
        let text = |path: &Path| path.display().to_string();
        let output = tree.output(step.check, position);
        let render = |template: &Template, env: &BTreeMap<String, String>| {
            template.render(|variable| match variable {
                Variable::Source => text(&tree.source()),
                Variable::Build => text(&tree.build()),
                Variable::Output => text(&output),
                Variable::Env(name) => env.get(name).cloned().unwrap_or_default(),
                Variable::Root(name) => workbench.roots.get(name).cloned().unwrap_or_default(),
                Variable::Axis(_) => String::new(),
            })
        };

        let mut env = environment.variables.clone();
        env.extend([("HOME".into(), text(&tree.home())), ("TMPDIR".into(), text(&tree.tmp()))]);
        env.extend(workbench.revision.clone());
        // Git must not find a repository that encloses the tree.
        env.insert("GIT_CEILING_DIRECTORIES".into(), text(tree.path()));
        let adjustments = workbench.adjustments();
        // A failed compile is confirmed by repeating it without these extra settings.
        let has_extras = adjustments.has_extras(step.check);
        let usual = workbench.context(spec, step, gpus);
        let context =
            StepContext { parallelism: parallelism.unwrap_or(usual.parallelism), ..usual };
        if has_extras {
            env.insert("MAKEFLAGS".into(), format!("-j{}", context.parallelism));
            env.insert(
                workbench.system.file_names().parallelism_variable.into(),
                context.parallelism.to_string(),
            );
        }
        workbench.system.set_variables(&mut env, &context);
        architecture::set_variables(&mut env, &spec.setup, &adjustments);
        let mut visibility = Vec::new();
        if spec.kind == JobKind::Device {
            visibility = gpus::visibility(gpus, environment.sandbox.hides_other_gpus());
        }
        env.extend(secrets.clone());
        env.extend(
            visibility
                .iter()
                .filter_map(|(name, value)| Some(((*name).to_owned(), value.clone()?))),
        );
        for (name, value) in spec.env.iter().chain(&step.env) {
            env.insert(name.clone(), render(value, &env));
        }
        if let Some(arch) = workbench.arch.as_ref().filter(|_| workbench.arch != spec.setup.arch) {
            env.insert("MATRIX_ARCH".into(), arch.to_string());
        }
        // `kernelyard.toml` may hide the check's GPUs, but may not make other GPUs visible.
        for (name, value) in visibility {
            if env.get(name).is_some_and(|own| !["", "-1"].contains(&own.as_str())) {
                env.remove(name);
                env.extend(value.map(|value| (name.to_owned(), value)));
            }
        }
        if adjustments.overrides_native
            && let Some(arch) = &adjustments.supplied_arch
        {
            // Of two `-arch` options, nvcc takes the last.
            append(&mut env, "NVCC_APPEND_FLAGS", &format!("-arch={arch}"));
        }
        if has_extras {
            // Keep going after an error, because a gate must see every error. Scripts do not get
            // this flag, since a script might mistake the partial build for a success.
            if workbench.system.role(step).is_build_tool {
                append(&mut env, "MAKEFLAGS", "--keep-going");
            }
            kernels::ask_for_metrics(&mut env);
        }
        env.insert(MARK.into(), text(&workbench.mark));

        let render_all =
            |list: &[Template]| list.iter().map(|item| render(item, &env)).collect_vec();
        let (command, options) =
            (step.command.as_deref().map(render_all), render_all(&step.options));
        let CommandLine { arguments, folder, variables, report_folder } =
            workbench.system.command_line(command, options, &context);
        env.extend(variables);
        let output = on_node.output(step.check, position);
        let report = match step.format {
            Some(Format::Junit) => Some(ReportFile::Junit(output.clone())),
            Some(format) => {
                let bench = step.bench.clone().unwrap_or_default();
                Some(ReportFile::Metrics(output.clone(), format, bench))
            }
            None => {
                report_folder.map(|folder| ReportFile::BuildSystem(folder, spec.setup.build_system))
            }
        };
        let stdout = (step.format.is_some() && !step.names_output()).then_some(output);
        let mut sandbox = environment.sandbox.clone();
        workbench.show_requirements(&mut sandbox);
        if step.check.is_build() && workbench.has_driver_stubs {
            sandbox.add_driver_stubs(tree.driver_stubs());
        }
        let terms = spec.setup.confinement.as_ref();
        if step.check.may_download() && terms.is_some_and(|confinement| confinement.discover_online)
        {
            sandbox.connect();
        }
        Self {
            arguments,
            env,
            folder,
            gpus: gpus.to_vec(),
            sandbox,
            disk: disk.clone(),
            mark: workbench.mark.clone(),
            tree: on_node.clone(),
            seen: tree.clone(),
            report,
            stdout,
        }
    }

    /// Returns whether standard error is part of the report too. Programs print their timings to
    /// either stream.
    pub(crate) fn reports_errors(&self) -> bool {
        matches!(self.report, Some(ReportFile::Metrics(_, Format::Regex, _)))
    }

    /// Formats the command as one shell-quoted line. Secrets are masked first, because quoting
    /// would make them hard to recognize.
    pub(crate) fn line(&self, mask: &Mask) -> String {
        let quote = |word: String| {
            let plain = |c: char| c.is_alphanumeric() || "-_=./,:+".contains(c);
            let quoted = shlex::try_quote(&word)
                .ok()
                .filter(|_| word.is_empty() || !word.chars().all(plain));
            quoted.as_deref().unwrap_or(&word).replace('\n', "\\n")
        };
        self.arguments.iter().map(|word| quote(mask.text(word))).join(" ")
    }

    pub(crate) fn enter(&self, on_terminal: bool) -> SandboxedCommand {
        let Self { arguments, env, folder, gpus, .. } = self;
        self.sandbox.enter(&CellCommand { arguments, env, folder, gpus, on_terminal })
    }
}
