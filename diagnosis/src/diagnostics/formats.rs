//! Loads the patterns by which each tool's errors are recognised.

use std::{collections::BTreeMap, sync::LazyLock};

use kernelyard_matrix::LogPattern;
use serde::Deserialize;

use crate::rule_set::Pattern;

/// The kind of program that printed an error. If two kinds match one line, the earlier kind wins.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Tool {
    Cmake,
    /// make, Ninja, Meson or a configure script.
    Make,
    Linker,
    Compiler,
    Pip,
    /// pytest, GoogleTest or Catch2.
    Test,
    Python,
    /// The dynamic loader, or a language's runtime that ends a program.
    Runtime,
    Shell,
}

impl Tool {
    /// Whether an error from this tool always fails the build. Other errors may be caught, or may
    /// come from a probe.
    pub(crate) fn stops_the_build(self) -> bool {
        self <= Self::Compiler
    }
}

pub(crate) struct Formats {
    pub wrappers: Vec<Pattern>,
    pub errors: Vec<(Tool, Pattern)>,
}

pub(crate) static FORMATS: LazyLock<Formats> = LazyLock::new(|| {
    #[derive(Deserialize)]
    #[serde(deny_unknown_fields)]
    struct File {
        wrappers: Vec<LogPattern>,
        errors: BTreeMap<Tool, Vec<LogPattern>>,
    }
    let File { wrappers, errors } =
        toml::from_str(include_str!("../../formats.toml")).expect("valid formats");
    let errors = errors.iter().flat_map(|(&tool, patterns)| {
        patterns.iter().map(move |pattern| (tool, Pattern::built_in(pattern)))
    });
    Formats { wrappers: wrappers.iter().map(Pattern::built_in).collect(), errors: errors.collect() }
});
