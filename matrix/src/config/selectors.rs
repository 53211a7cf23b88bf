//! Parses selectors, and refuses patterns that can match no value, because such a selector would
//! silently do nothing.

use std::collections::HashMap;

use indexmap::IndexSet;
use itertools::Itertools;
use kernelyard_model::{
    Arch, BadValue, Targets, Toolkit, Vendor, Version, axis, recipes::RECIPES, suggest,
};

use super::{
    MatrixFile,
    extremes::Extreme,
    value::{Table, Value},
};
use crate::{
    Selector,
    selectors::{Condition, pattern::Pattern},
};

/// Checks selectors against a `kernelyard.toml` whose axes, includes and definitions have already
/// been read.
pub(super) struct Selectors<'a> {
    file: &'a MatrixFile,
    /// The possible values of each axis, computed when a pattern first needs them.
    possible: HashMap<String, IndexSet<String>>,
}

impl<'a> Selectors<'a> {
    pub(super) fn new(file: &'a MatrixFile) -> Self {
        Self { file, possible: HashMap::new() }
    }

    pub(super) fn require(&mut self, table: &mut Table) -> Selector {
        self.read(table.require("when", "{ toolkit = \"cuda\" }"))
    }

    pub(super) fn read(&mut self, table: Option<Value>) -> Selector {
        let condition = |entry: Value| {
            let axis = self.file.read_axis(entry)?;
            let pattern = |item: Value| {
                let pattern = item.accept(item.word()?.parse())?;
                item.accept(self.check_pattern(axis, &pattern)).map(|()| pattern)
            };
            let patterns = entry.some_items().into_iter().filter_map(pattern).collect();
            Some(Condition { axis: axis.to_owned(), patterns })
        };
        table.map(Value::entries).into_iter().flatten().filter_map(condition).collect()
    }

    /// Checks that `pattern` could match a value of `axis`. A range is exempt, because it names no
    /// value and may guard against a future one.
    fn check_pattern(&mut self, axis: &str, pattern: &Pattern) -> Result<(), BadValue> {
        let values = self.possible.entry(axis.to_owned());
        let values = &*values.or_insert_with(|| self.file.possible_values(axis));
        let (axis, text) = (axis.trim_start_matches(axis::WITH), pattern.text());
        let must_be_spelt = axis == axis::TOOLKIT && is_too_precise(text);
        let is_pinned = [axis::CMAKE, axis::TOOLKIT, axis::COMPILER, axis::TORCH].contains(&axis);
        let could_be = |value: &String| match (axis, value.as_str()) {
            (axis::ARCH, axis::AUTO) if text == "none" || text.parse::<Arch>().is_ok() => true,
            (axis::ARCH, _) if let Ok(targets) = value.parse::<Targets>() => {
                targets.listed().iter().any(|arch| arch.to_string() == text)
            }
            (axis::CMAKE, "oldest") => true,
            (axis::CMAKE, "latest") if could_be_latest(text) => true,
            _ => pattern.could_describe(value, is_pinned),
        };
        if values.contains(text) || !must_be_spelt && values.iter().any(could_be) {
            return Ok(());
        }
        let names = values.iter().map(|value| Version::split(value).0);
        let help = match pattern.name() {
            Some(name) if !names.clone().contains(&name) => {
                let names = names.filter(|name| !name.is_empty());
                suggest(name, values.iter().map(String::as_str).chain(names))
            }
            _ => format!("choose from `{}`", values.iter().join("`, `")),
        };
        Err(BadValue::new(format!("kernelyard.toml has no {axis} `{text}`"), help))
    }
}

impl MatrixFile {
    pub(crate) fn check_selector(&self, selector: &Selector) -> Result<(), BadValue> {
        let mut selectors = Selectors::new(self);
        selector.conditions().try_for_each(|Condition { axis, patterns }| {
            self.check_axis(axis)?;
            patterns.iter().try_for_each(|pattern| selectors.check_pattern(axis, pattern))
        })
    }

    /// Returns the built-in value that `value` counts as, with a bare name for one such as `gcc-newest`.
    fn without_extremes(&self, axis: &str, value: &str) -> String {
        let bare = |part| match (axis, Extreme::split(part)) {
            (axis::CMAKE, Some((_, Extreme::Newest))) => "latest",
            (axis::TOOLKIT | axis::COMPILER, Some((name, _))) => name,
            _ => part,
        };
        self.base(axis, value).split('+').map(bare).join("+")
    }

    /// Returns the values that a cell can have on `axis`, before versions are pinned.
    fn possible_values(&self, axis: &str) -> IndexSet<String> {
        let spelt = self
            .values_of(axis)
            .unique()
            .flat_map(|value| [value.to_owned(), self.without_extremes(axis, value)]);
        let mut values = spelt.collect_vec();
        let toolkits = self
            .values_of(axis::TOOLKIT)
            .unique()
            .filter_map(|value| self.definition(axis::TOOLKIT, value));
        match axis {
            axis::OS => values.extend(toolkits.filter_map(|toolkit| toolkit.image.clone())),
            axis::VENDOR if !self.axes.contains_key(axis) => {
                let usual = self.possible_values(axis::TOOLKIT).into_iter().map(|value| {
                    let last = Toolkit::all_in(&value).ok().and_then(|mut all| all.pop());
                    last.and_then(|toolkit| toolkit.family.kit().vendor).unwrap_or(Vendor::Cpu)
                });
                let vendors = usual.chain(toolkits.filter_map(|toolkit| toolkit.vendor));
                values.extend(vendors.map(|vendor| vendor.to_string()));
            }
            _ => {}
        }
        let default = axis::default(axis).filter(|_| {
            !self.axes.contains_key(axis)
                && (axis != axis::CUDA_COMPILER || self.names_cuda_compiler)
        });
        values.into_iter().chain(default.map(str::to_owned)).collect()
    }
}

/// Whether `latest` could resolve to the CMake version in `text`. `latest` only ever grows, and is
/// never older than the release below.
fn could_be_latest(text: &str) -> bool {
    text.parse().is_ok_and(|named| Version::from([4, 5, 1]).compare_to(&named).is_le())
}

/// Whether `text` has more version components than any release of that toolkit that kernelyard
/// installs.
fn is_too_precise(text: &str) -> bool {
    let (name, version) = Version::split(text);
    RECIPES
        .tools
        .get(name)
        .zip(version)
        .is_some_and(|(tool, version)| version.parts() > tool.precision)
}
