//! Reading selectors, and refusing what they name in vain: such a rule would silently do nothing.

use itertools::Itertools;

use super::{
    MatrixFile,
    value::{Table, Value},
};
use crate::{
    Arch, BadValue, Selector, Toolkit, Vendor, Version, axis, pattern::Pattern, recipes::BOOK,
    selector::Condition, suggest,
};

impl MatrixFile {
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
            let patterns = entry.some_items().into_iter().filter_map(pattern).collect();
            Some(Condition { axis: entry.key().to_owned(), patterns })
        };
        table.map(Value::entries).into_iter().flatten().filter_map(condition).collect()
    }

    pub(crate) fn check_selector(&self, selector: &Selector) -> Result<(), BadValue> {
        selector.conditions().try_for_each(|Condition { axis, patterns }| {
            self.check_axis(axis)?;
            patterns.iter().try_for_each(|pattern| self.check_pattern(axis, pattern))
        })
    }

    /// A range need not match: it names no value, and may guard against one to come.
    fn check_pattern(&self, axis: &str, pattern: &Pattern) -> Result<(), BadValue> {
        let (text, values) = (pattern.text(), self.possible_values(axis));
        let is_pinned = [axis::CMAKE, axis::TOOLKIT, axis::COMPILER].contains(&axis);
        let could_be = |value: &String| match (axis, value.as_str()) {
            (axis::ARCH, axis::AUTO) if text == "none" || text.parse::<Arch>().is_ok() => true,
            (axis::CMAKE, "latest") if could_be_latest(text) => true,
            (axis::TOOLKIT, _) if is_too_precise(text) => value == text,
            _ => pattern.could_describe(value, is_pinned),
        };
        if values.iter().any(could_be) {
            return Ok(());
        }
        let names = values.iter().map(|value| Version::split(value).0);
        let help = match pattern.name() {
            Some(name) if !names.clone().contains(&name) => {
                let names = names.filter(|name| !name.is_empty());
                suggest(name, values.iter().map(String::as_str).chain(names))
            }
            _ => format!("choose from `{}`", values.join("`, `")),
        };
        Err(BadValue::new(format!("the file has no {axis} `{text}`"), help))
    }

    /// What a cell can have on `axis`, before any pinning.
    fn possible_values(&self, axis: &str) -> Vec<String> {
        let spelt = self.values_of(axis).flat_map(|value| [value, self.base(axis, value)]);
        let mut values = spelt.map(str::to_owned).collect_vec();
        let toolkits =
            self.values_of(axis::TOOLKIT).filter_map(|it| self.definition(axis::TOOLKIT, it));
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
        let default = axis::default(axis).filter(|_| !self.axes.contains_key(axis));
        values.into_iter().chain(default.map(str::to_owned)).unique().collect()
    }
}

/// `latest` only ever grows, and is never older than this.
fn could_be_latest(text: &str) -> bool {
    text.parse().is_ok_and(|named| Version::from([4, 5, 1]).compare_to(&named).is_le())
}

/// Whether it has more numbers than any release of a toolkit that kernelyard installs.
fn is_too_precise(text: &str) -> bool {
    let (name, version) = Version::split(text);
    BOOK.tools.get(name).zip(version).is_some_and(|(tool, it)| it.parts() > tool.precision)
}
