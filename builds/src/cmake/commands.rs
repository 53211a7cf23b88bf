//! Builds the CMake and CTest command lines for each check.
//!
//! The commands use only what CMake 3.5 understands, unless the project itself needs a newer CMake:
//! no -S, -B, --parallel, --test-dir or --output-junit.

use std::{fs, path::PathBuf};

use kernelyard_model::{Check, Version};

use super::{
    architecture, consumer, fetch_content, other_projects,
    presets::{self, Kind},
    resource_file,
};
use crate::{CommandLine, StepContext, TreePaths, read_text};

/// The script that gives CMake's variables the values that the cell suggests.
const DEFAULTS: &str = "defaults.cmake";
/// The file that lists a check's GPUs for CTest.
const RESOURCES: &str = "resources.json";

pub(super) fn command_line(
    command: Option<Vec<String>>,
    options: Vec<String>,
    context: &StepContext,
) -> CommandLine {
    let StepContext { step, tree, seen, .. } = *context;
    if let Some(consumer) = &step.consumer {
        return consumer::command_line(consumer, command, options, context);
    } else if step.check.is_preliminary() {
        return other_projects::preliminary_command_line(command, options, context);
    }
    let has_command = command.is_some();
    let command = command.or_else(|| (step.check == Check::Install).then(|| install(context)));
    let is_complete = command.is_some();
    let start = command.unwrap_or_else(|| {
        let words: &[_] = match step.check {
            check if check.configures() => &["cmake"],
            check if check.compiles() => &["cmake", "--build"],
            _ => &["ctest", "--output-on-failure"],
        };
        words.iter().map(|&word| word.to_owned()).collect()
    });
    let mut arguments = [start, options].concat();
    if step.check == Check::Install && !has_command {
        arguments.extend(["-P", "cmake_install.cmake"].map(str::to_owned));
    }
    let tests_in = ctest_folder(&arguments);
    let mut line =
        CommandLine { arguments, folder: seen.build(), variables: Vec::new(), report_folder: None };
    if !has_command && step.check.configures() {
        line.arguments = configure(line.arguments.split_off(1), context);
        if let Some((option, variable)) = fetch_content::share(context) {
            line.arguments.insert(1, option);
            line.variables.push(variable);
        }
    } else if !is_complete {
        let is_usual = step.check.compiles() || tests_in == Some(PathBuf::new());
        choose_preset_and_configuration(&mut line, is_usual, context);
    }
    if let Some(file) = write_resource_file(&line.arguments, context) {
        line.arguments.extend(["--resource-spec-file".to_owned(), file.display().to_string()]);
        line.variables.push(("CUDA_DEVICE_ORDER".to_owned(), "PCI_BUS_ID".to_owned()));
    }
    if let Some(folder) = tests_in.filter(|_| step.check.yields_tests() && step.format.is_none()) {
        line.arguments.splice(1..1, ["-T", "Test", "--no-compress-output"].map(str::to_owned));
        let folder = seen.build().join(folder);
        line.report_folder =
            Some(tree.path().join(folder.strip_prefix(seen.path()).unwrap_or(&folder)));
    }
    line
}

/// Completes `cmake --build` or `ctest`. A preset applies only in the usual build folder.
fn choose_preset_and_configuration(line: &mut CommandLine, is_usual: bool, context: &StepContext) {
    let (check, options) = (context.step.check, line.arguments.split_off(2));
    let (kind, flag) =
        if check.compiles() { (Kind::Build, "--config") } else { (Kind::Test, "-C") };
    let preset = is_usual.then(|| presets::prepare(kind, context)).flatten();
    let own = &mut line.arguments;
    match &preset {
        Some(preset) => {
            own.extend(["--preset".to_owned(), preset.name.clone()]);
            if !check.compiles() {
                // Without this, CTest would write its report beside the presets file.
                own.extend(["--test-dir".to_owned(), line.folder.display().to_string()]);
            }
            line.folder.clone_from(&preset.folder);
        }
        None => own.extend(check.compiles().then(|| ".".to_owned())),
    }
    let is_named = options
        .iter()
        .any(|word| [flag, "--build-config"].iter().any(|name| word.starts_with(name)));
    if let Some(usual) = configuration(context.tree).filter(|_| !is_named) {
        own.extend([
            flag.to_owned(),
            preset.and_then(|preset| preset.configuration).unwrap_or(usual),
        ]);
    }
    let dashes = (!options.iter().any(|word| word == "--")).then_some("--");
    own.extend(options);
    if context.adjustments.has_extras(check) && context.tree.build().join("build.ninja").is_file() {
        own.extend(dashes.into_iter().chain(["-k", "0"]).map(str::to_owned));
    }
}

fn configure(mut options: Vec<String>, context: &StepContext) -> Vec<String> {
    let StepContext { setup, seen, .. } = *context;
    let joined = options.iter().find_map(|word| word.strip_prefix("--preset="));
    let preset =
        joined.or(options.iter().skip_while(|&word| word != "--preset").nth(1).map(String::as_str));
    let preset = preset.map(str::to_owned);
    // The project's own options override these defaults because they come later. A preset's
    // variables would lose to any -D, so with a preset the defaults go in a `-C` script.
    let mut defaults = match &context.arch {
        Some(arch) if preset.is_some() => {
            vec![
                "-C".to_owned(),
                context.provide(DEFAULTS, &architecture::defaults_script(setup, arch)),
            ]
        }
        _ => architecture::options(context),
    };
    options.extend(context.installs.then(|| prefix_option(seen)));
    defaults.extend(context.adjustments.arch_options.clone());
    let below = options.windows(2).position(|pair| pair[0] == "-S");
    let below = below.and_then(|at| options.drain(at..at + 2).next_back());
    let top = below.map_or_else(|| seen.source(), |folder| seen.source().join(folder));
    if let Some(name) = preset {
        presets::note(name, &top, context);
    }
    [vec!["cmake".to_owned()], defaults, options, vec![top.display().to_string()]].concat()
}

fn prefix_option(seen: &TreePaths) -> String {
    format!("-DCMAKE_INSTALL_PREFIX={}", seen.install().display())
}

/// Returns the start of the command that runs the build folder's installation script.
fn install(StepContext { tree, seen, .. }: &StepContext) -> Vec<String> {
    let built = configuration(tree).map(|name| format!("-DBUILD_TYPE={name}"));
    ["cmake".to_owned(), prefix_option(seen)].into_iter().chain(built).collect()
}

/// Returns the configuration to build and test, if the generator is a multi-config generator.
fn configuration(tree: &TreePaths) -> Option<String> {
    let path = Some(tree.build().join("CMakeCache.txt")).filter(|path| tree.holds(path))?;
    let cache = read_text(&path);
    let value = |name: &str| {
        let mut entries = cache
            .lines()
            .filter_map(|line| line.strip_prefix(name)?.strip_prefix(':')?.split_once('='));
        entries.next().map(|(_, value)| value).filter(|value| !value.is_empty())
    };
    value("CMAKE_GENERATOR").filter(|generator| generator.ends_with("Multi-Config"))?;
    let all = || value("CMAKE_CONFIGURATION_TYPES").unwrap_or("Debug").split(';');
    let named = ["CMAKE_DEFAULT_BUILD_TYPE", "CMAKE_BUILD_TYPE"].into_iter().filter_map(value);
    named.chain(all()).find(|name| all().any(|known| known == *name)).map(str::to_owned)
}

/// Returns the folder that CTest will run in. Returns None if the command is not CTest, or uses a
/// mode that writes its report elsewhere.
fn ctest_folder(arguments: &[String]) -> Option<PathBuf> {
    const OTHER_MODES: [&str; 6] = ["--preset", "--build-and-test", "--script", "-S", "-D", "-T"];
    let (program, options) = arguments.split_first()?;
    if program != "ctest"
        || options.iter().any(|word| OTHER_MODES.iter().any(|mode| word.starts_with(mode)))
    {
        return None;
    }
    let joined = options.iter().find_map(|word| word.strip_prefix("--test-dir="));
    let apart = options.iter().skip_while(|&word| word != "--test-dir").nth(1);
    Some(joined.or(apart.map(String::as_str)).unwrap_or_default().into())
}

/// Writes a CTest resource file that lists the check's GPUs, and returns its path as the cell sees
/// it. Returns None unless the command is CTest and its tests ask for GPUs.
fn write_resource_file(arguments: &[String], context: &StepContext) -> Option<PathBuf> {
    let StepContext { tree, seen, version, gpus, bus_order, .. } = *context;
    if arguments[0] != "ctest" || version < Some(&Version::from([3, 16])) {
        return None;
    }
    let contents = resource_file::contents(&tree.build(), gpus, bus_order)?;
    fs::write(tree.path().join(RESOURCES), contents.to_string()).ok()?;
    Some(seen.path().join(RESOURCES))
}
