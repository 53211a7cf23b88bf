//! Lists the tests of CTest or pytest, selects some of them, and wraps each in another command.

use std::{
    collections::{BTreeMap, HashMap},
    fs, io,
    path::{Path, PathBuf},
};

use itertools::Itertools;
use kernelyard_model::Version;
use serde_json::Value;

use crate::{StepContext, cmake::bracketed, read_text, variables::put_first};

/// The line that makes CTest read the hook. It does nothing for a check that has no hook.
const INCLUDE_HOOK: &str =
    "if(DEFINED ENV{KERNELYARD_CTEST_HOOK})\n  include(\"$ENV{KERNELYARD_CTEST_HOOK}\")\nendif()\n";
const LISTING: &str = "tests.list";

pub enum TestRunner {
    /// CTest, with the node's folder that it runs in.
    Ctest(PathBuf),
    Pytest,
}

impl TestRunner {
    pub fn is_pytest(arguments: &[String]) -> bool {
        let is_python = |program: &str| {
            program.rsplit('/').next().is_some_and(|name| name.starts_with("python"))
        };
        match arguments {
            [program, flag, module, ..] if is_python(program) => flag == "-m" && module == "pytest",
            _ => arguments.first().is_some_and(|program| Path::new(program).ends_with("pytest")),
        }
    }

    /// Recognises the runner in a command. `report_folder` is that of its [`CommandLine`](crate::CommandLine).
    pub fn of(arguments: &[String], report_folder: Option<&Path>) -> Option<Self> {
        match report_folder {
            _ if Self::is_pytest(arguments) => Some(Self::Pytest),
            Some(folder) => Some(Self::Ctest(folder.to_owned())),
            None => None,
        }
    }

    /// Changes the runner's command so that it only lists its tests. Returns the node's file for
    /// [`Self::read_listing`], and whether that file must receive the command's output.
    pub fn list(
        &self,
        arguments: &mut Vec<String>,
        env: &mut BTreeMap<String, String>,
        context: &StepContext,
    ) -> (PathBuf, bool) {
        let file = context.provide(LISTING, "");
        match self {
            Self::Ctest(_) => {
                // The three arguments that ask for a report would put more text into the output.
                arguments.drain(1..4);
                let has_json = context.version >= Some(&Version::from([3, 14]));
                arguments.push(if has_json { "--show-only=json-v1" } else { "-N" }.to_owned());
            }
            Self::Pytest => {
                add_plugin(env, context);
                env.insert("KERNELYARD_TEST_LIST".into(), file);
                arguments.push("--collect-only".to_owned());
            }
        }
        (context.tree.path().join(LISTING), matches!(self, Self::Ctest(_)))
    }

    /// Returns the names of the tests, in groups that must run together.
    pub fn read_listing(&self, file: &Path) -> Vec<Vec<String>> {
        let text = read_text(file);
        let alone =
            |names: Vec<String>| names.into_iter().unique().map(|name| vec![name]).collect();
        if matches!(self, Self::Pytest) {
            return alone(serde_json::from_str(&text).unwrap_or_default());
        }
        let json = text.find('{').and_then(|start| {
            serde_json::Deserializer::from_str(&text[start..]).into_iter().next()?.ok()
        });
        json.map(|listing| related_tests(&listing)).unwrap_or_else(|| {
            let lines = text.lines().filter(|line| line.starts_with("  Test "));
            let names = lines.filter_map(|line| {
                Some(line.split_once(": ")?.1.trim_end_matches(" (Disabled)").to_owned())
            });
            alone(names.collect())
        })
    }

    /// Makes a command with the variables `env` run `only` these tests, and start each through the
    /// shell script `wrapper`, whose arguments are the test's name and its command.
    pub fn restrict(
        &self,
        only: Option<&[String]>,
        wrapper: Option<&str>,
        env: &mut BTreeMap<String, String>,
        context: &StepContext,
    ) -> io::Result<()> {
        let Self::Ctest(folder) = self else {
            add_plugin(env, context);
            let settings = serde_json::json!({ "only": only, "wrapper": wrapper });
            env.insert(
                "KERNELYARD_TEST_SETTINGS".into(),
                context.provide("tests.json", &settings.to_string()),
            );
            return Ok(());
        };
        let selected = only
            .into_iter()
            .flatten()
            .map(|name| format!("set({} ON)\n", bracketed(&format!("kernelyard runs {name}"))));
        let hook = format!(
            "set(kernelyard_runs_all {})\nset(kernelyard_wrapper {})\n{}{}",
            only.is_none(),
            bracketed(wrapper.unwrap_or_default()),
            selected.format(""),
            include_str!("hook.cmake")
        );
        env.insert("KERNELYARD_CTEST_HOOK".into(), context.provide("ctest-hook.cmake", &hook));
        // Without this file CTest finds no test, and the check fails for that.
        let list = folder.join("CTestTestfile.cmake");
        if context.tree.holds(&list) {
            let text = fs::read(&list)?;
            if !text.starts_with(INCLUDE_HOOK.as_bytes()) {
                fs::write(list, [INCLUDE_HOOK.as_bytes(), &text].concat())?;
            }
        }
        Ok(())
    }
}

/// Makes pytest load kernelyard's plugin.
pub(crate) fn add_plugin(env: &mut BTreeMap<String, String>, context: &StepContext) {
    const NAME: &str = "kernelyard_plugin";
    let folder = context.tree.path().join("plugins");
    let _ = fs::remove_dir_all(&folder);
    // If the plugin cannot be written, pytest reports that it is missing.
    let _ = fs::create_dir(&folder).and_then(|()| {
        fs::write(folder.join(format!("{NAME}.py")), include_str!("kernelyard_plugin.py"))
    });
    let others = env.get("PYTEST_PLUGINS").into_iter().flat_map(|list| list.split(','));
    let plugins = others.chain([NAME]).unique().join(",");
    env.insert("PYTEST_PLUGINS".into(), plugins);
    put_first(env, "PYTHONPATH", &context.seen.path().join("plugins"));
}

/// Groups the tests of CTest's listing that depend on one another or share a fixture.
fn related_tests(listing: &Value) -> Vec<Vec<String>> {
    let items = |value: &'_ Value| value.as_array().cloned().unwrap_or_default();
    // Each test and fixture points to another member of its group, until the group's root.
    let mut parents = HashMap::<String, String>::new();
    let root = |parents: &mut HashMap<String, String>, node: String| {
        let path =
            std::iter::successors(Some(node), |node| parents.get(node).cloned()).collect_vec();
        let (root, below) = path.split_last().expect("the path has its start");
        parents.extend(below.iter().map(|node| (node.clone(), root.clone())));
        root.clone()
    };
    let mut names = Vec::new();
    for test in items(&listing["tests"]) {
        let name = test["name"].as_str().unwrap_or_default().to_owned();
        for property in items(&test["properties"]) {
            let kind = match property["name"].as_str().unwrap_or_default() {
                "DEPENDS" => "test",
                "FIXTURES_SETUP" | "FIXTURES_REQUIRED" | "FIXTURES_CLEANUP" => "fixture",
                _ => continue,
            };
            for other in items(&property["value"]).iter().filter_map(Value::as_str) {
                let [own, other] = [format!("test {name}"), format!("{kind} {other}")]
                    .map(|node| root(&mut parents, node));
                if own != other {
                    parents.insert(own, other);
                }
            }
        }
        names.push(name);
    }
    let groups =
        names.into_iter().unique().map(|name| (root(&mut parents, format!("test {name}")), name));
    groups.into_group_map().into_values().sorted().collect()
}
