//! Typed access to TOML values. Each mismatch is recorded as a problem, so that parsing can
//! continue.

use std::{ops::Range, time::Duration};

use bytesize::ByteSize;
use kernelyard_model::BadValue;
use toml::{
    Spanned,
    de::{DeString, DeTable, DeValue},
};

use super::problem::{Problem, Problems};

/// A TOML value, together with its key.
#[derive(Clone, Copy)]
pub(super) struct Value<'a> {
    key: &'a Spanned<DeString<'a>>,
    value: &'a Spanned<DeValue<'a>>,
    problems: &'a Problems<'a>,
}

/// A table that remembers which keys were asked for, so that it can refuse the others.
pub(super) struct Table<'a> {
    entries: Vec<Value<'a>>,
    known: Vec<&'static str>,
    span: Range<usize>,
    problems: &'a Problems<'a>,
}

impl<'a> Value<'a> {
    pub(super) fn key(self) -> &'a str {
        self.key.get_ref()
    }

    /// Returns None once there are too many problems, to avoid computing advice that will not be
    /// shown.
    pub(super) fn if_wanted(self) -> Option<Self> {
        (!self.problems.is_full()).then_some(self)
    }

    pub(super) fn refuse<T>(self, why: BadValue) -> Option<T> {
        self.problems.add(self.value.span(), why);
        None
    }

    pub(super) fn refuse_key<T>(self, why: BadValue) -> Option<T> {
        self.problems.add(self.key.span(), why);
        None
    }

    pub(super) fn accept<T>(self, result: Result<T, BadValue>) -> Option<T> {
        result.map_or_else(|why| self.refuse(why), Some)
    }

    fn mismatch<T>(self, expected: &str, help: impl Into<String>) -> Option<T> {
        let found = match self.value.get_ref() {
            DeValue::String(_) => "text",
            DeValue::Integer(_) | DeValue::Float(_) => "a number",
            DeValue::Boolean(_) => "true or false",
            DeValue::Datetime(_) => "a date",
            DeValue::Array(_) => "a list",
            DeValue::Table(_) => "a table",
        };
        self.refuse(BadValue::new(
            format!("`{}` takes {expected} here, not {found}", self.key()),
            help,
        ))
    }

    /// Builds a problem located at this value's key, without recording it. The caller may report or
    /// drop it.
    pub(super) fn problem_with_key(self, why: BadValue) -> Problem {
        self.problems.at(self.key.span(), why)
    }

    pub(super) fn spelling(self) -> &'a str {
        self.problems.text.get(self.value.span()).unwrap_or_default()
    }

    /// Returns a string without its quotes, or any other value as it is written.
    pub(super) fn as_written(self) -> &'a str {
        self.value.get_ref().as_str().unwrap_or(self.spelling())
    }

    pub(super) fn text(self) -> Option<&'a str> {
        match self.if_wanted()?.value.get_ref() {
            DeValue::String(text) if text.contains('\0') => {
                self.refuse(BadValue::new("the text holds a NUL character", "remove it"))
            }
            DeValue::String(text) => Some(text),
            DeValue::Array(_) | DeValue::Table(_) => {
                self.mismatch("text", "give one value, in quotes")
            }
            _ => self.mismatch("text", format!("write \"{}\"", self.spelling())),
        }
    }

    /// Reads one line of text that is not blank.
    pub(super) fn name(self) -> Option<String> {
        let text = self.text()?;
        if text.trim().is_empty() || text.contains(char::is_control) {
            let cause = format!("`{}` must be one line of text, and not empty", self.key());
            return self.refuse(BadValue::new(cause, "fill it in, or leave the key out"));
        }
        Some(text.to_owned())
    }

    /// Reads one line of text that does not start with `-`, so that no program mistakes it for an
    /// option.
    pub(super) fn operand(self) -> Option<String> {
        let text = self.name()?.trim().to_owned();
        if text.starts_with('-') {
            let cause =
                format!("`{text}` looks like an option, which `{}` does not accept", self.key());
            return self.refuse(BadValue::new(cause, "give the name alone"));
        }
        Some(text)
    }

    /// Reads a string, or an integer or boolean as it is written.
    pub(super) fn word(self) -> Option<&'a str> {
        match self.if_wanted()?.value.get_ref() {
            DeValue::Integer(_) | DeValue::Boolean(_) => Some(self.spelling()),
            DeValue::Float(_) => self.refuse(BadValue::new(
                format!(
                    "{} without quotes is a decimal number, and 3.20 would read as 3.2",
                    self.spelling()
                ),
                format!("write \"{}\"", self.spelling()),
            )),
            _ => self.text(),
        }
    }

    pub(super) fn count(self) -> Option<u32> {
        let number = self.value.get_ref().as_integer();
        number.and_then(|number| u32::from_str_radix(number.as_str(), number.radix()).ok()).or_else(
            || {
                let cause = format!("`{}` takes a whole number, 0 or more", self.key());
                self.refuse(BadValue::new(
                    cause,
                    format!("write it without quotes, as in `{} = 1`", self.key()),
                ))
            },
        )
    }

    pub(super) fn flag(self) -> Option<bool> {
        let help = || format!("write `{} = true`, without quotes", self.key());
        self.value.get_ref().as_bool().or_else(|| self.mismatch("true or false", help()))
    }

    /// Reads a size and returns it in bytes. A number without a unit is refused, since it is
    /// unlikely to mean bytes.
    pub(super) fn size(self) -> Option<u64> {
        let text = self.value.get_ref().as_str().unwrap_or_default().trim();
        let size = text.parse::<ByteSize>().ok().filter(|_| text.ends_with(char::is_alphabetic));
        size.map(|size| size.0).or_else(|| {
            self.refuse(BadValue::new(
                format!("{} is not a size", self.spelling()),
                "give it a unit and quotes, as in \"32GB\"",
            ))
        })
    }

    pub(super) fn duration(self) -> Option<Duration> {
        const LONGEST: Duration = Duration::from_secs(30 * 24 * 60 * 60);
        let text = self.value.get_ref().as_str().unwrap_or_default();
        let duration = humantime::parse_duration(text).ok();
        duration.filter(|duration| (Duration::from_millis(1)..=LONGEST).contains(duration)).or_else(
            || {
                self.refuse(BadValue::new(
                    format!(
                        "{} is not a length of time above zero and up to 30 days",
                        self.spelling()
                    ),
                    "give it a unit and quotes, as in \"90s\", \"10m\" or \"1h 30m\"",
                ))
            },
        )
    }

    /// Returns the items of a list. Any other value counts as a list with one item.
    pub(super) fn items(self) -> Vec<Self> {
        match self.value.get_ref() {
            DeValue::Array(items) => items.iter().map(|value| Self { value, ..self }).collect(),
            _ => vec![self],
        }
    }

    /// Like [`Self::items`], but reports an empty list as a problem.
    pub(super) fn some_items(self) -> Vec<Self> {
        let items = self.items();
        if items.is_empty() {
            let cause = format!("`{}` is an empty list", self.key());
            self.refuse::<()>(BadValue::new(cause, "give it a value, or leave the key out"));
        }
        items
    }

    /// Returns the items of a list of arguments. Unlike [`Self::items`], this refuses a single
    /// string.
    pub(super) fn arguments(self) -> Option<Vec<Self>> {
        if self.value.get_ref().is_array() {
            return Some(self.items());
        }
        let example = self.value.get_ref().as_str().unwrap_or("program argument");
        let words: Vec<_> = example.split_whitespace().collect();
        self.mismatch(
            "a list",
            format!("no shell is involved, so list each argument separately: {words:?}"),
        )
    }

    pub(super) fn table(self) -> Option<Table<'a>> {
        match self.if_wanted()?.value.get_ref() {
            DeValue::Table(table) => {
                Some(Table { span: self.value.span(), ..Table::root(table, self.problems) })
            }
            _ => self.mismatch(
                "a table",
                format!(
                    "write `{0} = {{ key = \"value\" }}`, or [{0}] with single brackets",
                    self.key()
                ),
            ),
        }
    }

    /// Returns the entries of a table whose keys the user chooses.
    pub(super) fn entries(self) -> Vec<Self> {
        self.table().map(|table| table.entries).unwrap_or_default()
    }

    /// Reads a table with fixed keys, and refuses any key that `read` does not ask for.
    pub(super) fn fields<T>(self, read: impl FnOnce(&mut Table<'a>) -> T) -> Option<T> {
        let mut table = self.table()?;
        let fields = read(&mut table);
        table.finish();
        Some(fields)
    }
}

impl<'a> Table<'a> {
    pub(super) fn root(table: &'a DeTable<'a>, problems: &'a Problems<'a>) -> Self {
        let entries = table.iter().map(|(key, value)| Value { key, value, problems }).collect();
        Self { entries, known: Vec::new(), span: 0..0, problems }
    }

    pub(super) fn get(&mut self, key: &'static str) -> Option<Value<'a>> {
        self.known.push(key);
        let position = self.entries.iter().position(|entry| entry.key() == key)?;
        Some(self.entries.remove(position))
    }

    pub(super) fn require(&mut self, key: &'static str, example: &str) -> Option<Value<'a>> {
        let value = self.get(key);
        // A misspelt key is reported as unknown later, so do not also report it as missing.
        let misspelt =
            || self.entries.iter().any(|entry| strsim::osa_distance(entry.key(), key) <= 2);
        if value.is_none() && !misspelt() {
            let why =
                BadValue::new(format!("`{key}` is missing"), format!("add `{key} = {example}`"));
            self.problems.add(self.span.clone(), why);
        }
        value
    }

    /// Reads each table of `[[key]]`.
    pub(super) fn each<T>(
        &mut self,
        key: &'static str,
        mut read: impl FnMut(&mut Self) -> T,
    ) -> Vec<T> {
        let tables = self.get(key).map(Value::items).unwrap_or_default();
        tables.into_iter().filter_map(|table| table.fields(&mut read)).collect()
    }

    /// Returns the keys that have been asked for so far.
    pub(super) fn known_keys(&self) -> Vec<&'static str> {
        self.known.clone()
    }

    /// Takes the entries that nothing has asked for.
    pub(super) fn rest(&mut self) -> Vec<Value<'a>> {
        std::mem::take(&mut self.entries)
    }

    pub(super) fn finish(self) {
        for entry in self.entries {
            let key = entry.key();
            entry.refuse_key::<()>(
                if TOP_KEYS.contains(&key)
                    || [
                        "generator",
                        "secrets",
                        "needs",
                        "same_node",
                        "retired_tests",
                        "include",
                        "build_system",
                    ]
                    .contains(&key)
                {
                    misplaced(key)
                } else {
                    BadValue::unknown("key", key, self.known.iter().copied())
                },
            );
        }
    }
}

/// Top-level keys that are easily written after a `[table]` header, which makes them part of that
/// table.
pub(super) const TOP_KEYS: [&str; 5] =
    ["source", "components", "packages", "through", "allow_failure"];

pub(super) fn misplaced(key: &str) -> BadValue {
    BadValue::new(
        format!("`{key}` does not belong in this table"),
        "this is a top-level key: move it above the first [table]",
    )
}
