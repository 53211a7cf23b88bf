//! Reading `[axes]`, `[[include]]`, `[[exclude]]` and selectors.

use std::collections::{HashMap, HashSet};

use super::{
    AxisValues, Exclude, Include, MatrixFile,
    value::{TOP_KEYS, Table, Value, misplaced},
};
use crate::{Arch, BadValue, Selector, Variable, Version, axis, pattern::Pattern};

const MAX_AXES: usize = 256;

pub(super) fn declared(table: Value) -> AxisValues {
    let mut entries = table.entries();
    if entries.len() > MAX_AXES {
        table.refuse_key::<()>(BadValue::new(format!("more than {MAX_AXES} axes"), "remove some"));
        entries.truncate(MAX_AXES);
    }
    let mut variables: HashMap<_, _> =
        axis::BUILT_IN.map(|name| (axis::variable(name), name)).into();
    let read = |entry: Value<'_>, twin: &str| {
        if let Err(why) = check_name(entry.key(), twin) {
            entry.refuse_key::<()>(why);
        }
        let values = values(entry);
        if let Err(why) = check_use(entry, &values) {
            entry.refuse_key::<()>(why);
        }
        (entry.key().to_owned(), values)
    };
    entries
        .into_iter()
        .map(|entry| {
            read(entry, variables.entry(axis::variable(entry.key())).or_insert(entry.key()))
        })
        .collect()
}

/// `twin` is the first axis that has the same `MATRIX_` variable.
fn check_name(name: &str, twin: &str) -> Result<(), BadValue> {
    let plain = |c: char| c.is_ascii_alphanumeric() || c == '_' || c == '-';
    // As an axis of the user's own, `toolkits` would install nothing and pass.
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
            format!("axis `{name}` is too like `{other}`"),
            format!("write `{other}` if that is what you mean, or else choose another name"),
        ))
    } else {
        Ok(())
    }
}

/// `cuda = ["12.4", "12.9"]` reads as if it installed them, and would give a table of equal builds.
fn check_use(entry: Value, values: &[String]) -> Result<(), BadValue> {
    let name = entry.key();
    let tool = name.trim_end_matches("version").trim_end_matches(['_', '-']);
    let (axis, prefix) = match tool {
        "cuda" | "pocl" => (axis::TOOLKIT, format!("{tool}-")),
        "rocm" | "hip" => (axis::TOOLKIT, "rocm-".to_owned()),
        "gcc" | "clang" => (axis::COMPILER, format!("{tool}-")),
        "cmake" if name != tool => (axis::CMAKE, String::new()),
        _ => return Ok(()),
    };
    let is_used =
        entry.file_mentions(&format!("${{{name}}}")) || entry.file_mentions(&axis::variable(name));
    match values.iter().find(|value| value.parse::<Version>().is_ok()) {
        Some(version) if !is_used => Err(BadValue::new(
            format!(
                "`{name}` would be an axis of your own, which installs nothing, and nothing uses it"
            ),
            format!("write `{axis} = [\"{prefix}{version}\"]`, or use `${{{name}}}` in the file"),
        )),
        _ => Ok(()),
    }
}

fn values(entry: Value) -> Vec<String> {
    let mut seen = HashSet::new();
    let read = |item: Value<'_>| {
        let value = item.word()?.trim().to_owned();
        item.accept(axis::validate(entry.key(), &value))?;
        if !seen.insert(value.clone()) {
            return item.refuse(BadValue::new(format!("`{value}` is listed twice"), "remove one"));
        }
        Some(value)
    };
    entry.some_items().into_iter().filter_map(read).collect()
}

impl MatrixFile {
    pub(super) fn read_include(&self, table: &mut Table, plans: &[&str]) -> Include {
        let plan = |item: Value| {
            let name = item.text()?;
            if plans.contains(&name) {
                return Some(name.to_owned());
            }
            item.refuse(BadValue::unknown("plan", name, plans.iter().copied()))
        };
        let axis = |entry: Value| match self.check_axis(entry.key()) {
            Ok(()) => Some((entry.key().to_owned(), values(entry))),
            Err(_) => {
                let known = self.axis_names().chain(["plans", "through"]);
                entry.refuse_key(BadValue::unknown("axis or key", entry.key(), known))
            }
        };
        Include {
            plans: table
                .get("plans")
                .map(|list| list.some_items().into_iter().filter_map(plan).collect()),
            through: super::checks::through(table),
            axes: table.rest().into_iter().filter_map(axis).collect(),
        }
    }

    pub(super) fn read_exclude(&self, table: &mut Table) -> Exclude {
        let when = self.required_selector(table);
        let reason = table.get("reason").and_then(Value::text).unwrap_or("excluded by the file");
        Exclude { when, reason: reason.trim().to_owned() }
    }

    pub(super) fn required_selector(&self, table: &mut Table) -> Selector {
        self.read_selector(table.require("when", "{ toolkit = \"cuda\" }"))
    }

    pub(super) fn read_selector(&self, table: Option<Value>) -> Selector {
        let condition = |entry: Value| {
            if let Err(why) = self.check_axis(entry.key()) {
                return entry.refuse_key(why);
            }
            let pattern = |item: Value| {
                let pattern = item.accept(item.word()?.parse())?;
                item.accept(self.check_pattern(entry.key(), &pattern)).map(|()| pattern)
            };
            Some((
                entry.key().to_owned(),
                entry.some_items().into_iter().filter_map(pattern).collect(),
            ))
        };
        let entries = table.map(Value::entries).unwrap_or_default();
        Selector::new(entries.into_iter().filter_map(condition).collect())
    }

    /// Refuses a name that the axis can never have: a rule with it would silently do nothing.
    pub(crate) fn check_pattern(&self, axis: &str, pattern: &Pattern) -> Result<(), BadValue> {
        let tables =
            [&self.axes].into_iter().chain(self.includes.iter().map(|include| &include.axes));
        let values = tables.filter_map(|axes| axes.get(axis)).flatten().map(String::as_str);
        if values.clone().any(|value| pattern.describes(value, value)) {
            return Ok(());
        }
        let text = pattern.text();
        let names =
            values.clone().map(|value| Version::split(value).0).filter(|name| !name.is_empty());
        let known = axis::standing_names(axis).iter().copied().chain(names);
        match pattern.names().find(|name| !known.clone().any(|known| known == *name)) {
            Some(_) if axis == axis::ARCH => text.parse::<Arch>().map(drop),
            Some(name) => Err(BadValue::unknown(axis, name, known.chain(values))),
            // A version or a range may be meant for a value that the file will get.
            None => Ok(()),
        }
    }
}
