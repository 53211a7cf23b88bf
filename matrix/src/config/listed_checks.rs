//! Parses the checks that come in lists: `[[prepare]]`, `[[dependency]]`, `[[consumer]]`, `[[test]]`
//! and `[[bench]]`.

use std::{
    collections::HashSet,
    path::{Component, Path},
};

use itertools::Itertools;
use kernelyard_builds::TestRunner;
use kernelyard_model::{
    BadValue, BuildSystemKind, Check, Consumer, ConsumerMode, Dependency, Format, Shard, Step,
    Template, axis, word,
};

use super::{
    AxisValues, MatrixFile, bench,
    selectors::Selectors,
    settings::ListedCheck,
    value::{Table, Value},
};

const MOST_SHARDS: u32 = 64;
/// The most set-ups that one `with` can list.
const MOST_SETUPS: u128 = 1000;
/// The axes that describe what was built, or the GPU that it runs on.
const FIXED_BY_THE_CELL: [&str; 5] =
    [axis::VENDOR, axis::ARCH, axis::GPU, axis::DRIVER, axis::PLATFORM];

impl MatrixFile {
    pub(super) fn read_listed_checks(
        &self,
        top: &mut Table,
        selectors: &mut Selectors,
    ) -> Vec<ListedCheck> {
        let (mut all, mut names) = (Vec::new(), HashSet::new());
        for check in [Check::Prepare, Check::Dependency, Check::Consumer, Check::Test, Check::Bench]
        {
            let list = if check == Check::Consumer {
                self.cmake_only(top, check.into())
            } else {
                top.get(check.into())
            };
            let tables = list.map(Value::items).unwrap_or_default();
            all.extend(tables.into_iter().filter_map(|table| {
                table.fields(|table| self.read_listed_check(check, table, selectors, &mut names))
            }));
        }
        all
    }

    /// `dependencies` holds the name and the `when` of each dependency so far.
    fn read_listed_check(
        &self,
        check: Check,
        table: &mut Table,
        selectors: &mut Selectors,
        dependencies: &mut HashSet<(String, String)>,
    ) -> ListedCheck {
        let command = match check {
            Check::Prepare | Check::Bench => {
                table.require("command", &format!("[\"./my-{check}\"]"))
            }
            _ => table.get("command"),
        };
        let name = if check == Check::Dependency {
            table.require("name", "\"fmt\"")
        } else {
            table.get("name")
        };
        let mut entry = ListedCheck {
            step: Step { label: name.and_then(Value::name), ..Step::new(check) },
            when: selectors.read(table.get("when")),
            gpus: (!check.is_in_build_job()).then(|| table.get("gpus")?.count()).flatten(),
            with: AxisValues::new(),
            settings: self.read_check(table, command),
        };
        match check {
            Check::Dependency => {
                let is_new = dependencies
                    .insert((entry.step.label.clone().unwrap_or_default(), entry.when.to_string()));
                name.into_iter().for_each(|name| check_dependency_name(name, is_new));
                entry.step.dependency = dependency(table);
            }
            Check::Consumer => {
                let consumer = consumer(table);
                let is_subdirectory = consumer.mode == ConsumerMode::Subdirectory;
                let usual =
                    consumer.source.clone().or(is_subdirectory.then(|| consumer.mode.to_string()));
                (entry.step.label, entry.step.consumer) =
                    (entry.step.label.or(usual), Some(consumer));
                entry.with = self.read_with(table);
            }
            Check::Test => self.read_test(&mut entry, table),
            Check::Bench => {
                let format = table.get("format");
                (entry.step.format, entry.step.bench) = bench::read(table, format);
            }
            _ => {}
        }
        entry
    }

    fn read_test(&self, entry: &mut ListedCheck, table: &mut Table) {
        let ListedCheck { step, settings, with, .. } = entry;
        step.format =
            table.get("format").and_then(|name| test_format(name, settings.command.is_some()));
        step.sanitizer =
            table.get("sanitizer").and_then(|value| value.accept(word("sanitizer", value.text()?)));
        *with = self.read_with(table);
        let can_be_split = settings.command.as_ref().is_none_or(|command| {
            let words = command.iter().map(Template::to_string).collect_vec();
            match TestRunner::is_pytest(&words) {
                true => step.format.is_some() || self.build_system == BuildSystemKind::Python,
                false => {
                    words.first().is_none_or(|program| program == "ctest") && step.format.is_none()
                }
            }
        });
        step.shard = table.get("shards").and_then(|value| match value.count()? {
            1 => None,
            count @ 2..=MOST_SHARDS if can_be_split => Some(Shard { index: 0, count }),
            2..=MOST_SHARDS => value.refuse_key(BadValue::new(
                "only the tests of CTest and pytest can be split into shards",
                "remove `command`, or run `ctest` without a `format`, or `pytest` with `format = \"junit\"`",
            )),
            _ => value.refuse(BadValue::new(format!("`shards` must be from 1 to {MOST_SHARDS}"), "write `shards = 4`")),
        });
    }

    fn read_with(&self, table: &mut Table) -> AxisValues {
        let Some(with) = table.get("with") else { return AxisValues::new() };
        let read = |entry: Value| {
            match self.read_axis(entry)? {
            name if FIXED_BY_THE_CELL.contains(&name) => entry.refuse_key(BadValue::new(
                format!("`with` cannot change `{name}`"),
                "list its values in [axes]; cells that differ only in `gpu` or `driver` share one build",
            )),
            name => Some((format!("{}{name}", axis::WITH), self.read_values(entry))),
        }
        };
        let values: AxisValues = with.entries().into_iter().filter_map(read).collect();
        if crate::expansion::region::count(values.values().map(Vec::len)) > MOST_SETUPS {
            with.refuse::<()>(BadValue::new(
                format!("`with` lists more than {MOST_SETUPS} set-ups"),
                "remove some values",
            ));
        }
        values
    }
}

fn test_format(value: Value, has_command: bool) -> Option<Format> {
    match value.text()? {
        "junit" if has_command => Some(Format::Junit),
        "junit" => value.refuse(BadValue::new(
            "`format` describes the report of a `command`, and this test has none",
            "remove `format`: CTest's results are read automatically",
        )),
        other => value.refuse(BadValue::unknown("test format", other, ["junit"])),
    }
}

/// The name becomes that of a folder.
fn check_dependency_name(name: Value, is_new: bool) {
    let text = name.as_written();
    let is_plain = text.starts_with(|c: char| c.is_ascii_alphanumeric())
        && text.chars().all(|c| c.is_ascii_alphanumeric() || "-_.+".contains(c));
    let why = match (is_plain, is_new) {
        (false, _) => BadValue::new(
            format!("`{text}` cannot name a dependency"),
            "use letters, digits, `-`, `_`, `.` and `+`",
        ),
        (_, false) => BadValue::new(
            format!("the dependency `{text}` is listed twice"),
            "remove one, or give each a `when`",
        ),
        _ => return,
    };
    name.refuse::<()>(why);
}

fn dependency(table: &mut Table) -> Option<Dependency> {
    if let Some(path) = table.get("path") {
        if let Some(other) =
            ["git", "commit"].map(|key| table.get(key)).into_iter().flatten().next()
        {
            return other.refuse_key(BadValue::new(
                format!("a dependency with a `path` cannot have `{}`", other.key()),
                "remove one of the two",
            ));
        }
        return Some(Dependency { location: folder(path)?, commit: None });
    }
    let git = table.require(
        "git",
        "\"https://example.org/fmt.git\"` with a `commit`, or `path = \"third_party/fmt\"",
    );
    let commit =
        if git.is_some() { table.require("commit", "\"0c9fce2\"") } else { table.get("commit") };
    let (git, commit) = git.zip(commit)?;
    let (location, id) = (git.operand()?, commit.text()?.trim().to_lowercase());
    if !(7..=64).contains(&id.len()) || !id.bytes().all(|byte| byte.is_ascii_hexdigit()) {
        return commit.refuse(BadValue::new(
            format!("`{id}` is not the id of a commit"),
            "a tag or a branch can move, so give at least 7 digits of what `git ls-remote URL NAME` prints for it",
        ));
    } else if !location.contains(':') && !location.starts_with('/') {
        return git.refuse(BadValue::new(
            format!("`{location}` is not a URL"),
            "for a folder of the project, write `path` instead",
        ));
    }
    Some(Dependency { location, commit: Some(id) })
}

fn consumer(table: &mut Table) -> Consumer {
    let mode = table.get("mode").and_then(|value| value.accept(word("mode", value.text()?)));
    Consumer {
        source: table.get("source").and_then(folder),
        mode: mode.unwrap_or(ConsumerMode::Package),
        runs_tests: false,
    }
}

/// Reads the path of a folder inside the snapshot, and spells it without `.` and extra slashes.
fn folder(value: Value) -> Option<String> {
    let text = value.name()?.trim().replace('\\', "/");
    let parts = Path::new(text.strip_prefix("${source}/").unwrap_or(&text))
        .components()
        .filter(|part| *part != Component::CurDir);
    let names = parts.map(|part| {
        matches!(part, Component::Normal(_)).then(|| part.as_os_str().to_string_lossy())
    });
    match names.collect::<Option<Vec<_>>>().filter(|names| !names.is_empty()) {
        Some(names) => Some(names.join("/")),
        None => value.refuse(BadValue::new(
            format!("`{text}` is not a folder inside the source"),
            "give its path from the top of the source; the top-level key `source` can widen that",
        )),
    }
}
