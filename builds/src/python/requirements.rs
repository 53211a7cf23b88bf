//! Reads what a Python project needs in order to be built, imported and tested.

use std::{borrow::Cow, fs::File, io::Read, path::Path};

use itertools::Itertools;
use kernelyard_model::Check;
use toml::{Table, Value};
use zip::ZipArchive;

use super::PYPROJECT;
use crate::{BadProject, StepContext, TreePaths, read_text};

/// The file in which `discover` lists the further packages that the back end asks for.
pub(super) const BACKEND_REQUIREMENTS: &str = "backend-requirements.txt";
/// The usual names of the extra or the dependency group that holds what the tests need.
const TEST_GROUPS: [&str; 3] = ["test", "tests", "testing"];
const MOST_METADATA_BYTES: u64 = 1 << 20;

#[derive(Default)]
pub(super) struct Project {
    pub backend: String,
    pub backend_path: Vec<String>,
    pub requires: Vec<String>,
    pub file: Table,
}

impl Project {
    /// Reads `pyproject.toml`. Without one, or without its `[build-system]`, pip uses setuptools.
    pub(super) fn read(source: &Path) -> Result<Self, BadProject> {
        let text = read_text(&source.join(PYPROJECT));
        let file: Table = text.parse().map_err(|error: toml::de::Error| BadProject {
            file: PYPROJECT,
            cause: error.to_string(),
        })?;
        let system = |key| file.get("build-system")?.get(key);
        let backend = system("build-backend")
            .and_then(Value::as_str)
            .unwrap_or("setuptools.build_meta:__legacy__");
        Ok(Self {
            backend: backend.to_owned(),
            backend_path: texts(system("backend-path")),
            requires: system("requires")
                .map_or_else(|| vec!["setuptools".to_owned()], |list| texts(Some(list))),
            file,
        })
    }

    /// Returns the members of a dependency group, and of the groups that it includes.
    fn group(&self, name: &str, depth: usize) -> Vec<String> {
        let group = self
            .file
            .get("dependency-groups")
            .and_then(|groups| groups.get(name))
            .filter(|_| depth < 4);
        let members = group.and_then(Value::as_array).into_iter().flatten();
        let included = members.filter_map(|member| member.get("include-group")?.as_str()).unique();
        included
            .flat_map(|other| self.group(other, depth + 1))
            .chain(texts(group))
            .unique()
            .collect()
    }
}

pub(super) fn texts(list: Option<&Value>) -> Vec<String> {
    list.and_then(Value::as_array)
        .into_iter()
        .flatten()
        .filter_map(Value::as_str)
        .map(str::to_owned)
        .collect()
}

/// Returns the name of the package that a requirement is for, in its normal form.
pub(super) fn package_name(requirement: &str) -> String {
    let name = requirement
        .trim_start()
        .chars()
        .take_while(|c| c.is_ascii_alphanumeric() || "-_.".contains(*c));
    name.collect::<String>().to_lowercase().replace(['_', '.'], "-")
}

pub(super) fn of_step(
    StepContext { step, setup, tree, .. }: &StepContext,
) -> Result<Vec<String>, BadProject> {
    let project = Project::read(&tree.source())?;
    let mut all = if !step.check.needs(Check::Compile) {
        let file = step.check.compiles().then(|| tree.path().join(BACKEND_REQUIREMENTS));
        let asked = file.map(|file| read_text(&file)).unwrap_or_default();
        let mut all =
            project.requires.iter().cloned().chain(asked.lines().map(str::to_owned)).collect_vec();
        // The CMake that the cell names must not be replaced by one from an index.
        all.retain(|requirement| setup.may_bring_cmake() || package_name(requirement) != "cmake");
        all
    } else if step.check == Check::Install {
        of_wheel(tree, &[])
    } else {
        let groups = TEST_GROUPS.iter().flat_map(|name| project.group(name, 0));
        of_wheel(tree, &TEST_GROUPS)
            .into_iter()
            .chain(groups)
            .chain(["pytest".to_owned()])
            .collect()
    };
    all.sort();
    all.dedup();
    Ok(all)
}

/// Returns the requirements in the built wheel's metadata, with those of these `extras`.
fn of_wheel(tree: &TreePaths, extras: &[&str]) -> Vec<String> {
    let metadata = wheel_metadata(tree).unwrap_or_default();
    let header = metadata.lines().take_while(|line| !line.is_empty());
    let field =
        |name| header.clone().filter_map(move |line: &str| line.strip_prefix(name)).map(str::trim);
    let own = field("Name:").next().map(package_name);
    let (mut extras, mut all, mut at) =
        (extras.iter().map(|&extra| extra.to_owned()).collect_vec(), Vec::new(), 0);
    all.extend(
        field("Requires-Dist:").filter(|line| !line.contains("extra ==")).map(str::to_owned),
    );
    while let Some(extra) = extras.get(at).cloned() {
        for line in field("Requires-Dist:").map(|line| line.replace('\'', "\"")) {
            let Some((start, end)) = line.split_once(&format!("extra == \"{extra}\"")) else {
                continue;
            };
            if Some(package_name(start)) == own {
                // An extra can include the project's other extras.
                let list = start.split(['[', ']']).nth(1).unwrap_or_default().split(',');
                extras = extras
                    .into_iter()
                    .chain(list.map(|name| name.trim().to_owned()))
                    .unique()
                    .collect();
            } else {
                // The rest of the condition stays, beside a part that always holds.
                all.push(format!("{start}python_version >= \"3\"{end}"));
            }
        }
        at += 1;
    }
    all
}

fn wheel_metadata(tree: &TreePaths) -> Option<String> {
    let mut files = tree.wheels().read_dir().ok()?.flatten().map(|entry| entry.path());
    let wheel =
        files.find(|path| path.extension().is_some_and(|own| own == "whl") && tree.holds(path))?;
    let mut archive = ZipArchive::new(File::open(wheel).ok()?).ok()?;
    let is_metadata =
        |name: &Cow<str>| name.ends_with(".dist-info/METADATA") && name.matches('/').count() == 1;
    let (name, mut bytes) =
        (archive.file_names().flatten().find(is_metadata)?.into_owned(), Vec::new());
    archive.by_name(&name).ok()?.take(MOST_METADATA_BYTES).read_to_end(&mut bytes).ok()?;
    Some(String::from_utf8_lossy(&bytes).into_owned())
}
