//! Builds the commands of a `[[consumer]]`, and generates the consumers that have no source.

use std::{
    fs,
    path::{Path, PathBuf},
};

use itertools::Itertools;
use kernelyard_model::{Consumer, ConsumerMode};

use super::{
    LISTS, bracketed,
    other_projects::usual_options,
    packages::{Installation, Package},
};
use crate::{CommandLine, StepContext, TreePaths};

/// The names of the folders that `stage-consumer.sh` makes.
const MOVED_PREFIX: &str = "moved-prefix";
const HIDDEN: [&str; 2] = ["hidden-source", "hidden-build"];
const COPY: &str = "consumer";
const GENERATED: &str = "generated-consumers";

/// Returns the prefix in which the step finds the project, if it is a consumer of its package.
pub(super) fn prefix(StepContext { step, seen, .. }: &StepContext) -> Option<PathBuf> {
    let consumer = step.consumer.as_ref()?;
    (consumer.mode == ConsumerMode::Package).then(|| seen.path().join(MOVED_PREFIX))
}

pub(super) fn staging_command(consumer: &Consumer, context: &StepContext) -> Vec<String> {
    let script = context.provide("stage-consumer.sh", include_str!("scripts/stage-consumer.sh"));
    ["sh".to_owned(), script, consumer.mode.to_string()]
        .into_iter()
        .chain(consumer.source.clone())
        .collect()
}

pub(super) fn build_folders(tree: &TreePaths) -> Vec<PathBuf> {
    let entries = tree.build().read_dir().into_iter().flatten().flatten();
    entries.map(|entry| entry.path()).filter(|folder| tree.holds(folder)).sorted().collect()
}

pub(super) fn command_line(
    consumer: &Consumer,
    command: Option<Vec<String>>,
    options: Vec<String>,
    context: &StepContext,
) -> CommandLine {
    let seen = context.seen;
    let text = |path: PathBuf| path.display().to_string();
    let source = consumer.source.as_ref().map(|folder| match consumer.mode {
        ConsumerMode::Package => seen.path().join(COPY),
        ConsumerMode::Subdirectory => seen.source().join(folder),
    });
    let run = |name, script, arguments: Vec<String>| {
        [vec!["sh".to_owned(), context.provide(name, script)], arguments, usual_options(context)]
            .concat()
    };
    let (start, folder) = match (command, source) {
        (Some(command), source) => (command, source.unwrap_or_else(|| seen.build())),
        (None, Some(source)) => {
            let goal = if consumer.runs_tests { "test" } else { "build" };
            let script = include_str!("scripts/own-consumer.sh");
            (run("own-consumer.sh", script, vec![text(source), goal.to_owned()]), seen.build())
        }
        (None, None) => {
            // If the projects cannot be written, the script must not pass for want of any.
            let is_written = generate(consumer.mode, context).is_ok();
            let script =
                if is_written { include_str!("scripts/generated-consumers.sh") } else { "exit 1" };
            (
                run("generated-consumers.sh", script, vec![text(seen.path().join(GENERATED))]),
                seen.build(),
            )
        }
    };
    CommandLine {
        arguments: [start, options].concat(),
        folder,
        variables: Vec::new(),
        report_folder: None,
    }
}

/// Writes a project for each installed package, and the faults that show without building any.
fn generate(
    mode: ConsumerMode,
    StepContext { tree, seen, .. }: &StepContext,
) -> std::io::Result<()> {
    let (projects, errors) = match mode {
        ConsumerMode::Subdirectory => {
            let source = bracketed(&seen.source().to_string_lossy());
            let lists = format!(
                "enable_language(C)\nadd_subdirectory({source} project)\nlibraries_in({source} libraries)\nlink_each(${{libraries}})\n"
            );
            (vec![("subdirectory".to_owned(), lists)], Vec::new())
        }
        ConsumerMode::Package => {
            let installation = Installation::read(tree.path().join(MOVED_PREFIX));
            let suspects =
                installation.uninstalled_includes(&HIDDEN.map(|name| tree.path().join(name)));
            let (packages, prefix) = (installation.packages(), seen.path().join(MOVED_PREFIX));
            let project =
                |package: &Package| (package.name.clone(), lists_for(package, &prefix, &suspects));
            let mut errors = installation.fixed_paths(seen.path());
            errors.extend(installation.hides_its_headers().then(|| {
                "error: headers were installed, but no package names their folder".to_owned()
            }));
            errors.extend(packages.is_empty().then(|| {
                "error: the project installs no CMake package, that is, no file such as \
                 lib/cmake/NAME/NAMEConfig.cmake"
                    .to_owned()
            }));
            (packages.iter().map(project).collect(), errors)
        }
    };
    let folder = tree.path().join(GENERATED);
    let _ = fs::remove_dir_all(&folder);
    fs::create_dir(&folder)?;
    for (name, lists) in projects {
        fs::create_dir(folder.join(&name))?;
        fs::write(
            folder.join(name).join(LISTS),
            format!("{}\n{lists}", include_str!("scripts/consumer.cmake")),
        )?;
    }
    fs::write(folder.join("errors.txt"), errors.iter().map(|error| format!("{error}\n")).join(""))
}

fn lists_for(
    Package { name, components, targets }: &Package,
    prefix: &Path,
    suspects: &[(PathBuf, String)],
) -> String {
    let path = |path: &Path| bracketed(&path.to_string_lossy());
    let headers = suspects.iter().enumerate().map(|(at, (header, missing))| {
        format!("try_header(header-{at} {} {})\n", path(&prefix.join(header)), bracketed(missing))
    });
    format!(
        "find_package({name} CONFIG REQUIRED {})\nlink_package({name} {} {})\n{}",
        components.join(" "),
        path(prefix),
        targets.join(" "),
        headers.format("")
    )
}
