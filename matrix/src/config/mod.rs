//! The contents of `kernelyard.toml`, and a parser that reports all of its problems at once.

mod axes;
mod bench;
pub(crate) mod budget;
mod checks;
pub(crate) mod cover;
mod defines;
pub(crate) mod event;
pub(crate) mod extremes;
mod listed_checks;
pub(crate) mod plans;
mod problem;
pub(crate) mod rule;
mod rules;
pub(crate) mod schedule;
mod schema;
mod selectors;
pub(crate) mod settings;
mod sources;
#[cfg(test)]
mod tests;
mod unread;
mod value;

use std::path::PathBuf;

use indexmap::{IndexMap, IndexSet};
use itertools::Itertools;
use toml::de::DeTable;

pub(crate) use self::defines::Definition;
pub use self::{problem::Problem, unread::UnreadAxis};
use kernelyard_model::{BadValue, BuildSystemKind, Cell, Check, Require, Source, axis, word};
use kernelyard_reports::Priority;

use self::{
    problem::Problems,
    selectors::Selectors,
    value::{Table, Value},
};
use crate::{
    Cover, Rule, Schedule, Selector,
    config::{
        event::Trigger,
        extremes::Extreme,
        settings::{ListedCheck, Settings},
    },
};

/// The values of each axis. No list is empty.
pub(crate) type AxisValues = IndexMap<String, Vec<String>>;

#[derive(Clone, Debug, Default)]
pub struct MatrixFile {
    /// The project's name. None means the name of the folder that contains `kernelyard.toml`.
    pub name: Option<String>,
    /// The folder to snapshot, relative to the folder that contains `kernelyard.toml`.
    pub source: PathBuf,
    /// The project's own diagnosis rules.
    pub rules: Vec<Rule>,
    /// The names of the tests that a change may skip or remove. A `*` stands for any text.
    pub retired_tests: Vec<String>,
    /// The user-defined axes that nothing in `kernelyard.toml` uses. A caller that has the source
    /// must refuse any that no source file reads either.
    pub unread_axes: Vec<UnreadAxis>,
    pub build_system: BuildSystemKind,
    pub(crate) axes: AxisValues,
    /// The built-in axes whose names this file uses for axes of its own.
    own_axes: Vec<&'static str>,
    /// Whether any cell has a value on the `cuda_compiler` axis.
    pub(crate) names_cuda_compiler: bool,
    pub(crate) sources: Vec<Source>,
    /// The definitions, by axis and then by value.
    definitions: IndexMap<String, IndexMap<String, Definition>>,
    pub(crate) base: Settings,
    /// The settings from the definitions, followed by those from each `[[override]]`.
    pub(crate) overrides: Vec<(Selector, Settings)>,
    /// The entries of `[[prepare]]` to `[[bench]]`, in the order in which they run.
    pub(crate) listed_checks: Vec<ListedCheck>,
    pub(crate) excludes: Vec<Exclude>,
    pub(crate) includes: Vec<Include>,
    pub(crate) plans: IndexMap<String, PlanSettings>,
}

#[derive(Clone, Debug)]
pub(crate) struct Exclude {
    pub when: Selector,
    pub reason: String,
}

#[derive(Clone, Debug)]
pub(crate) struct Include {
    pub axes: AxisValues,
    /// The plans that have these cells. None means every plan.
    pub plans: Option<Vec<String>>,
    pub paths: Option<Vec<String>>,
    pub through: Option<Check>,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct PlanSettings {
    pub cover: Cover,
    pub only: Selector,
    pub paths: Option<Vec<String>>,
    pub through: Option<Check>,
    pub require: Option<Require>,
    pub priority: Priority,
    pub on: Option<Vec<Trigger>>,
    pub schedule: Option<Schedule>,
    pub survey: Option<plans::ScheduledSurvey>,
    pub ignores_lock: bool,
}

impl MatrixFile {
    pub const NAME: &str = "kernelyard.toml";
    pub const MAX_BYTES: usize = 1 << 20;

    /// Returns the names of the plans, with the default plan first.
    pub fn plans(&self) -> impl Iterator<Item = &str> {
        self.plans.keys().map(String::as_str)
    }

    /// Parses `kernelyard.toml`, or returns up to a hundred of its problems in line order.
    pub fn parse(text: &str) -> Result<Self, Vec<Problem>> {
        let problems = Problems::new(text);
        if text.len() > Self::MAX_BYTES {
            problems.add(
                0..0,
                BadValue::new(
                    "kernelyard.toml is larger than 1 MiB",
                    "check that this is the right file",
                ),
            );
            return Err(problems.into_sorted());
        }
        let (document, errors) = DeTable::parse_recoverable(text);
        for error in &errors {
            problems.add_syntax(error);
        }
        let file = Self::read(Table::root(document.get_ref(), &problems), text);
        let problems = problems.into_sorted();
        if problems.is_empty() { Ok(file) } else { Err(problems) }
    }

    pub fn has_benches(&self) -> bool {
        self.listed_checks.iter().any(|listed| listed.step.check == Check::Bench)
    }

    /// Axes and includes are read first, because the other sections may only name what those
    /// declare.
    fn read(mut top: Table, text: &str) -> Self {
        let mut file = Self {
            name: top.get("name").and_then(|name| name.name()),
            source: top.get("source").and_then(|source| source.text()).unwrap_or(".").into(),
            build_system: top
                .get("build_system")
                .and_then(|value| value.accept(word("build system", value.text()?)))
                .unwrap_or_default(),
            sources: sources::read(top.get("sources")),
            ..Self::default()
        };
        let definitions = defines::entries(top.get("define"));
        definitions.iter().for_each(|&(axis, entry)| file.declare(axis, entry));
        let axes = top.get("axes").map(|axes| (axes, axes.entries()));
        let (axes, entries) = axes.unzip();
        let entries = entries.unwrap_or_default();
        file.own_axes = entries.iter().filter_map(|&entry| file.replaced_by(entry, text)).collect();
        file.axes = axes.map(|axes| file.read_axes(axes, &entries)).unwrap_or_default();
        let plans = top.get("plans").map(|plans| plans.entries()).unwrap_or_default();
        let plan_names: IndexSet<_> = plans.iter().map(|plan| plan.key()).collect();
        file.includes = top.each("include", |table| file.read_include(table, &plan_names));
        let mut plan_tables = plans.iter().map(|plan| (plan.key(), plan.table())).collect_vec();
        for (name, plan) in &mut plan_tables {
            let read = |table: &mut Table| file.read_include_of_plan(table, name);
            let includes = plan.as_mut().map(|plan| plan.each("include", read));
            file.includes.extend(includes.into_iter().flatten());
        }
        let names_cuda_compiler = file.values_of(axis::CUDA_COMPILER).next().is_some();
        file.names_cuda_compiler = names_cuda_compiler;
        file.read_definitions(definitions);

        let selectors = &mut Selectors::new(&file);
        let excludes = top.each("exclude", |table| axes::read_exclude(table, selectors));
        let plans = plan_tables
            .into_iter()
            .map(|(name, table)| {
                (
                    name.into(),
                    table.map(|table| plans::read(name, table, selectors)).unwrap_or_default(),
                )
            })
            .collect();
        let base = file.read_settings(&mut top);
        let overrides =
            top.each("override", |table| (selectors.require(table), file.read_settings(table)));
        let listed_checks = file.read_listed_checks(&mut top, selectors);
        let rules = file.read_rules(&mut top, selectors);
        let retired = top.get("retired_tests").into_iter().flat_map(Value::items);
        let retired_tests = retired.filter_map(Value::name).collect();
        top.finish();
        file.overrides.extend(overrides);
        let file = Self { excludes, plans, base, listed_checks, rules, retired_tests, ..file };
        Self { unread_axes: file.find_unread_axes(&entries), ..file }
    }

    /// Returns the name of every secret that any cell is given.
    pub fn secrets(&self) -> impl Iterator<Item = &String> {
        let all = self.overrides.iter().map(|(_, settings)| settings).chain([&self.base]);
        all.flat_map(|settings| &settings.secrets)
    }

    /// Whether `cell` has the same axes as a cell of this file would, regardless of their values.
    pub fn has_axes_of(&self, cell: &Cell) -> bool {
        self.axes.keys().all(|axis| cell.axes.contains_key(axis))
            && cell.axes.keys().all(|axis| self.values_of(axis).next().is_some())
    }

    pub fn has_values_of(&self, cell: &Cell) -> bool {
        cell.axes.iter().all(|(axis, value)| self.values_of(axis).any(|listed| listed == value))
    }

    pub fn has_check(&self, check: Check) -> bool {
        let mut all = self.overrides.iter().map(|(_, settings)| settings).chain([&self.base]);
        match check {
            Check::Discover | Check::Compile => true,
            Check::Install => {
                self.build_system == BuildSystemKind::Python
                    || self.has_check(Check::Consumer)
                    || all.any(|settings| settings.install.is_some())
            }
            _ => self.listed_checks.iter().any(|entry| entry.step.check == check),
        }
    }

    fn axis_names(&self) -> impl Iterator<Item = &str> {
        let of_with = self.listed_checks.iter().flat_map(|entry| entry.with.keys());
        let own = self.axes.keys().chain(of_with).map(String::as_str);
        own.chain(self.built_in_axes().map(|axis| axis as &str))
    }

    pub(crate) fn built_in_axes(&self) -> impl Iterator<Item = &'static str> {
        let of_python =
            axis::OF_PYTHON.into_iter().filter(|_| self.build_system == BuildSystemKind::Python);
        axis::BUILT_IN.into_iter().filter(|axis| !self.own_axes.contains(axis)).chain(of_python)
    }

    pub(crate) fn is_built_in(&self, axis: &str) -> bool {
        self.built_in_axes().any(|built_in| built_in == axis)
    }

    /// Whether `value` is well formed for `axis` in this file.
    pub(crate) fn validate(&self, axis: &str, value: &str) -> Result<(), BadValue> {
        let axis = axis.trim_start_matches(axis::WITH);
        let axis = if self.is_built_in(axis) { axis } else { "" };
        axis::validate(axis, &Extreme::replace_in(axis, value))
            .or_else(|_| axis::validate(axis, value))
    }

    /// Returns the values that are listed for `axis`, in `[axes]`, in includes or in a `with`.
    pub(crate) fn values_of<'a>(&'a self, axis: &'a str) -> impl Iterator<Item = &'a str> + Clone {
        let tables =
            [&self.axes].into_iter().chain(self.includes.iter().map(|include| &include.axes));
        let tables = tables.chain(self.listed_checks.iter().map(|entry| &entry.with));
        tables.filter_map(move |axes| axes.get(axis)).flatten().map(String::as_str)
    }

    /// Returns the values that any set-up has on `axis`, whether it builds or runs later checks.
    pub(crate) fn values_in_setups<'a>(
        &'a self,
        axis: &'a str,
    ) -> impl Iterator<Item = &'a str> + Clone {
        let of_with = self.listed_checks.iter().flat_map(|entry| &entry.with);
        let of_with = of_with.filter(move |(name, _)| name.strip_prefix(axis::WITH) == Some(axis));
        self.values_of(axis).chain(of_with.flat_map(|(_, values)| values).map(String::as_str))
    }

    /// Returns the key of `entry`, or reports a problem if that key is not an axis.
    fn read_axis<'a>(&self, entry: Value<'a>) -> Option<&'a str> {
        let name = entry.if_wanted()?.key();
        self.check_axis(name).map_or_else(|why| entry.refuse_key(why), |()| Some(name))
    }

    pub fn check_axis(&self, name: &str) -> Result<(), BadValue> {
        if self.is_built_in(name)
            || self.axes.contains_key(name)
            || self.values_of(name).next().is_some()
        {
            return Ok(());
        }
        Err(BadValue::unknown("axis", name, self.axis_names()))
    }
}
