//! The types that describe why a check failed, and which changes may cure it.

use std::fmt;

use indexmap::IndexMap;
use itertools::Itertools;
use serde::{Deserialize, Serialize};

use crate::{Axes, CellId, Template, Variable, axis, words};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Diagnosis {
    pub cause: Cause,
    /// The name of the rule that matched, which is more specific than the cause.
    pub rule: String,
    pub summary: String,
    /// The log lines that show the failure.
    pub evidence: Vec<String>,
    /// For a failed build, every line that reports an error.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub errors: Vec<String>,
    pub remedy: Option<String>,
    /// The suggested cures, most likely first. Once any cure has been tried, only the tried ones
    /// are listed.
    pub cures: Vec<Cure>,
}

impl Diagnosis {
    /// Creates a diagnosis that has no specific rule and no remedy.
    pub fn plain(cause: Cause, summary: &str, evidence: Vec<String>) -> Self {
        let (rule, summary) = (cause.to_string(), summary.to_owned());
        Self { cause, rule, summary, evidence, errors: Vec::new(), remedy: None, cures: Vec::new() }
    }

    /// Returns the confirmed cure as a sentence, such as "Works with CMake 3.17.3."
    pub fn confirmed_cure(&self) -> Option<String> {
        let cure = self.cures.iter().find(|cure| cure.confirmed == Some(true))?;
        Some(cure.change.as_confirmed())
    }

    /// Returns the summary, followed by the confirmed cure if there is one.
    pub fn summary_with_cure(&self) -> String {
        let with = |cure| format!("{}. {cure}", self.summary.trim_end_matches('.'));
        self.confirmed_cure().map_or_else(|| self.summary.clone(), with)
    }
}

words! {
    pub enum Cause {
        ToolkitNotFound, ToolkitLayout, ComponentMissing, CmakeTooOld, CmakeTooNew,
        HostCompilerUnsupported, ArchUnsupported, ArchMismatch, DriverTooOld, DriverFault,
        WrongPlatform, MixedToolkits, ApiMismatch, LibraryLoad, OutOfMemory, DiskFull, Network,
        SourceError, TestFailure, Timeout,
        /// The check failed, and no rule explains why.
        Unknown,
        /// Nothing failed.
        None,
    }
}

impl Cause {
    /// Whether the node may be at fault, so that the job is worth retrying.
    pub fn may_be_node_fault(self) -> bool {
        matches!(self, Self::DriverFault | Self::DiskFull | Self::Network)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Cure {
    #[serde(flatten)]
    pub change: Change,
    /// Whether the cure worked. None if it has not been tried.
    pub confirmed: Option<bool>,
    /// The cell in which the cure was tried. Its logs are part of the run.
    pub trial: Option<CellId>,
    /// Why the cure is not confirmed.
    pub reason: Option<String>,
}

impl From<Change> for Cure {
    fn from(change: Change) -> Self {
        Self { change, confirmed: None, trial: None, reason: None }
    }
}

/// A change to a cell's axes, components, options or environment.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Change {
    /// The new axis values. Each is a value, or a range such as `>=3.18`, which means the nearest
    /// release in that range.
    pub axes: Axes,
    pub components: Vec<String>,
    /// Options to add to the `discover` command.
    pub options: Vec<Template>,
    pub env: IndexMap<String, Template>,
}

impl Change {
    /// Whether the change can be applied without installing anything.
    pub fn is_in_place(&self) -> bool {
        self.axes.is_empty() && self.components.is_empty()
    }

    /// Returns the sentence that says that this change has cured a failure.
    pub fn as_confirmed(&self) -> String {
        format!("Works with {self}.")
    }

    /// Combines two changes. Where they disagree, `later` wins.
    pub fn then(&self, later: &Self) -> Self {
        let mut both = self.clone();
        both.axes.extend(later.axes.clone());
        both.env.extend(later.env.clone());
        both.components.extend(
            later
                .components
                .iter()
                .filter(|component| !self.components.contains(component))
                .cloned(),
        );
        both.options
            .extend(later.options.iter().filter(|option| !self.options.contains(option)).cloned());
        both
    }

    /// Returns the shell commands that apply the change's options and variables in the project's
    /// folder.
    pub fn shell_lines(&self) -> Vec<String> {
        let env = self.env.iter().map(|(name, value)| format!("export {name}={}", quoted(value)));
        let options = self.options.iter().map(quoted).join(" ");
        let cmake = (!options.is_empty()).then(|| format!("cmake {options} ..."));
        let variables = self.env.values().chain(&self.options).flat_map(Template::variables);
        let roots = variables.filter_map(|variable| match variable {
            Variable::Root(part) => {
                Some(format!("# with {} set to the folder of your {part}", root_variable(part)))
            }
            _ => None,
        });
        roots.unique().chain(env).chain(cmake).collect()
    }

    /// Returns the change as lines for an `[[override]]`. Axes are omitted, because an override
    /// cannot change them.
    pub fn file_lines(&self) -> Vec<String> {
        fn list<T: ToString>(key: &str, items: &[T]) -> Option<String> {
            let items = items.iter().map(T::to_string).collect_vec();
            (!items.is_empty()).then(|| format!("{key} = {}", toml::Value::from(items)))
        }
        let env = self.env.iter();
        let env = env
            .map(|(name, value)| format!("env.{name} = {}", toml::Value::from(value.to_string())));
        let lists = [list("components", &self.components), list("discover.options", &self.options)];
        lists.into_iter().flatten().chain(env).collect()
    }
}

/// Writes the change in words, as in "CMake 3.17.3 and the option -DUSE_NCCL=OFF".
impl fmt::Display for Change {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let axes = self.axes.iter().map(|(name, value)| match name.as_str() {
            axis::CMAKE => format!("CMake {value}"),
            axis::TOOLKIT | axis::COMPILER | axis::OS => value.clone(),
            _ => format!("{name} {value}"),
        });
        let list = |noun: &str, items: Vec<String>| {
            let plural = if items.len() == 1 { "" } else { "s" };
            (!items.is_empty()).then(|| format!("the {noun}{plural} {}", items.join(" ")))
        };
        let env = self.env.iter().map(|(name, value)| format!("{name}={}", quoted(value)));
        let parts = axes
            .chain(list("component", self.components.clone()))
            .chain(list("option", self.options.iter().map(quoted).collect()))
            .chain(list("variable", env.collect()));
        match parts.collect_vec().split_last() {
            Some((last, [])) => f.write_str(last),
            Some((last, others)) => write!(f, "{} and {last}", others.join(", ")),
            None => f.write_str("no change"),
        }
    }
}

/// Quotes a template as one shell word, with shell variables in place of kernelyard's.
fn quoted(template: &Template) -> String {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "-_=./,:+@".contains(c);
    let text = |text: &str| match text.chars().all(is_plain) {
        true => text.to_owned(),
        false => format!("'{}'", text.replace('\'', r"'\''")),
    };
    template.spell(text, |variable| match variable {
        Variable::Source => "\"$PWD\"".to_owned(),
        Variable::Env(name) => format!("\"${name}\""),
        Variable::Root(part) => format!("\"${}\"", root_variable(part)),
        Variable::Build | Variable::Output | Variable::Axis(_) => "\"$PWD\"/build".to_owned(),
    })
}

fn root_variable(part: &str) -> String {
    format!("{}_ROOT", part.to_uppercase().replace('-', "_"))
}
