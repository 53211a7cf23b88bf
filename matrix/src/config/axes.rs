//! Parses `[axes]`, `[[include]]` and `[[exclude]]` in `kernelyard.toml`.

use std::collections::{HashMap, HashSet};

use indexmap::IndexSet;
use kernelyard_model::{BadValue, Variable, axis};

use super::{
    AxisValues, Exclude, Include, MatrixFile,
    selectors::Selectors,
    value::{TOP_KEYS, Table, Value, misplaced},
};

const MAX_AXES: usize = 256;

/// Checks the name of an axis. `twin` is the first axis that has the same `MATRIX_` variable.
fn check_name(name: &str, twin: &str) -> Result<(), BadValue> {
    let plain = |c: char| c.is_ascii_alphanumeric() || c == '_' || c == '-';
    // A typo such as `toolkits` would be a user-defined axis, which installs nothing, so its cells
    // would pass.
    let meant =
        [axis::TOOLKIT, axis::CMAKE].into_iter().find(|axis| strsim::osa_distance(axis, name) == 1);
    if !name.starts_with(|c: char| c.is_ascii_alphabetic()) || !name.chars().all(plain) {
        Err(BadValue::new(
            format!("`{name}` cannot name an axis"),
            "use letters, digits, `_` and `-`, and start with a letter",
        ))
    } else if TOP_KEYS.contains(&name) {
        Err(misplaced(name))
    } else if Variable::FIXED.contains(&name) {
        Err(BadValue::new(
            format!("`{name}` cannot name an axis, since `${{{name}}}` is a path"),
            format!("choose another name, such as `{name}_type`"),
        ))
    } else if let Some(other) = (twin != name).then_some(twin).or(meant) {
        Err(BadValue::new(
            format!("axis `{name}` is too similar to `{other}`"),
            format!("write `{other}` if that is what you mean, or else choose another name"),
        ))
    } else {
        Ok(())
    }
}

impl MatrixFile {
    /// Returns the built-in axis that an entry of `[axes]` replaces with a user-defined one, as
    /// files do that are older than the built-in axis. `text` is the whole file.
    pub(super) fn replaced_by(&self, entry: Value, text: &str) -> Option<&'static str> {
        let variable = axis::variable(entry.key());
        let name = [axis::PLATFORM, axis::CUDA_COMPILER]
            .into_iter()
            .find(|name| axis::variable(name) == variable)?;
        let is_known = |item: Value| axis::validate(name, item.as_written().trim()).is_ok();
        let is_read = name == axis::CUDA_COMPILER
            && (text.contains(&format!("${{{name}}}"))
                || text.contains(&variable)
                || self.defined(name).next().is_some());
        (is_read || entry.key() != name || !entry.items().into_iter().all(is_known)).then_some(name)
    }

    pub(super) fn read_axes(&self, table: Value, entries: &[Value]) -> AxisValues {
        if entries.len() > MAX_AXES {
            table.refuse_key::<()>(BadValue::new(
                format!("more than {MAX_AXES} axes"),
                "remove some",
            ));
        }
        let mut variables: HashMap<_, _> =
            self.built_in_axes().map(|name| (axis::variable(name), name)).collect();
        let read = |entry: Value<'_>, twin: &str| {
            if let Err(why) = check_name(entry.key(), twin) {
                entry.refuse_key::<()>(why);
            }
            if entry.key() == "include"
                && entry.items().iter().any(|item| item.spelling().starts_with('{'))
            {
                entry.refuse_key::<()>(misplaced("include"));
                return (entry.key().to_owned(), vec![String::new()]);
            }
            (entry.key().to_owned(), self.read_values(entry))
        };
        entries
            .iter()
            .take(MAX_AXES)
            .map(|&entry| {
                read(entry, variables.entry(axis::variable(entry.key())).or_insert(entry.key()))
            })
            .collect()
    }

    pub(super) fn read_values(&self, entry: Value) -> Vec<String> {
        let mut seen = HashSet::new();
        let read = |item: Value<'_>| {
            let value = item.word()?.trim().to_owned();
            if let Some(listed) = item.accept(self.listed_extreme(entry.key(), &value))? {
                // On an axis with one value, the oldest is also the newest.
                return seen.insert(listed.clone()).then(|| listed.clone());
            }
            if self.definition(entry.key(), &value).is_none() || value.contains(char::is_control) {
                item.accept(self.validate(entry.key(), &value))?;
            }
            if let Some(rest) = value.strip_prefix("not ") {
                return item.refuse(BadValue::new(
                    format!("`{value}` cannot be an axis value, because selectors read it as anything except `{rest}`"),
                    format!("write \"not-{rest}\""),
                ));
            }
            if !seen.insert(value.clone()) {
                return item
                    .refuse(BadValue::new(format!("`{value}` is listed twice"), "remove one"));
            }
            Some(value)
        };
        entry.some_items().into_iter().filter_map(read).collect()
    }

    pub(super) fn read_include(&self, table: &mut Table, plans: &IndexSet<&str>) -> Include {
        let plan = |item: Value| {
            let name = item.text()?;
            if plans.contains(name) {
                return Some(name.to_owned());
            }
            item.refuse(BadValue::unknown("plan", name, plans.iter().copied()))
        };
        let plans =
            table.get("plans").map(|list| list.some_items().into_iter().filter_map(plan).collect());
        self.read_cells(table, plans)
    }

    /// Reads an entry of a plan's own `include`.
    pub(super) fn read_include_of_plan(&self, table: &mut Table, plan: &str) -> Include {
        self.read_cells(table, Some(vec![plan.to_owned()]))
    }

    fn read_cells(&self, table: &mut Table, plans: Option<Vec<String>>) -> Include {
        let through = super::checks::through(table);
        // A custom axis may have this name.
        let paths = (!self.axes.contains_key("paths"))
            .then(|| super::checks::file_patterns(table, "paths"))
            .flatten();
        let keys = table.known_keys();
        let axis = |entry: Value| match self.check_axis(entry.if_wanted()?.key()) {
            Ok(()) => Some((entry.key().to_owned(), self.read_values(entry))),
            // An axis that only includes have needs definitions, which show that it is no typo.
            Err(_) if self.defined(entry.key()).next().is_some() => {
                let variable = axis::variable(entry.key());
                let twin = self.axis_names().find(|other| axis::variable(other) == variable);
                check_name(entry.key(), twin.unwrap_or(entry.key()))
                    .map_or_else(|why| entry.refuse_key(why), Some)?;
                Some((entry.key().to_owned(), self.read_values(entry)))
            }
            Err(_) => {
                let known = self.axis_names().chain(keys.iter().copied());
                entry.refuse_key(BadValue::unknown("axis or key", entry.key(), known))
            }
        };
        Include { plans, paths, through, axes: table.rest().into_iter().filter_map(axis).collect() }
    }
}

pub(super) fn read_exclude(table: &mut Table, selectors: &mut Selectors) -> Exclude {
    let when = selectors.require(table);
    let reason = table.get("reason").and_then(Value::text).map(|text| text.trim().to_owned());
    Exclude { reason: reason.unwrap_or_else(|| format!("kernelyard.toml excludes {when}")), when }
}
