//! Loads the built-in rules and a project's own rules, and compiles their patterns.

mod sieve;

use std::{
    collections::BTreeMap,
    sync::{LazyLock, OnceLock},
};

use kernelyard_matrix::{LogPattern, Rule};
use kernelyard_model::Cause;
use regex::bytes::{Captures, Regex, RegexBuilder};
use serde::Deserialize;
use sieve::Need;
pub(crate) use sieve::Runs;

use crate::{diagnostics::Tool, view::View};

/// The built-in rule files. If two rules match the same line, the earlier rule wins, so specific
/// rules come first.
const FILES: [&str; 19] = [
    include_str!("../rules/noise.toml"),
    include_str!("../rules/communication.toml"),
    include_str!("../rules/machine.toml"),
    include_str!("../rules/packages.toml"),
    include_str!("../rules/platform.toml"),
    include_str!("../rules/cmake.toml"),
    include_str!("../rules/windows.toml"),
    include_str!("../rules/architectures.toml"),
    include_str!("../rules/compilers.toml"),
    include_str!("../rules/limits.toml"),
    include_str!("../rules/python.toml"),
    include_str!("../rules/sycl.toml"),
    include_str!("../rules/mixtures.toml"),
    include_str!("../rules/runtime.toml"),
    include_str!("../rules/components.toml"),
    include_str!("../rules/toolkits.toml"),
    include_str!("../rules/api.toml"),
    include_str!("../rules/source.toml"),
    include_str!("../rules/fallbacks.toml"),
];

/// The lists of words that the built-in patterns share.
static WORDS: LazyLock<BTreeMap<String, String>> =
    LazyLock::new(|| toml::from_str(include_str!("../rules/words.toml")).expect("valid words"));

static BUILT_IN: LazyLock<RuleGroup> = LazyLock::new(|| {
    #[derive(Deserialize)]
    #[serde(deny_unknown_fields)]
    struct File {
        rule: Vec<toml::Table>,
    }
    let tables =
        FILES.iter().flat_map(|text| toml::from_str::<File>(text).expect("valid rules").rule);
    let entries = tables.map(|mut table| {
        let only = table.remove("only").map(|only| only.try_into().expect("valid conditions"));
        let rule = table.try_into().expect("a valid rule");
        Entry::new(rule, only.unwrap_or_default(), Pattern::built_in)
    });
    RuleGroup { entries: entries.collect() }
});

/// A project's own rules, followed by the built-in rules.
pub struct RuleSet {
    own: RuleGroup,
}

impl RuleSet {
    pub fn new(own: impl IntoIterator<Item = Rule>) -> Self {
        let entries = own.into_iter().map(|rule| Entry::new(rule, Only::default(), Pattern::new));
        Self { own: RuleGroup { entries: entries.collect() } }
    }

    pub(crate) fn rule_groups(&self) -> [&RuleGroup; 2] {
        [&self.own, &BUILT_IN]
    }
}

pub(crate) struct RuleGroup {
    pub entries: Vec<Entry>,
}

impl RuleGroup {
    pub(crate) fn noise(&self) -> impl Iterator<Item = &Entry> {
        self.entries.iter().filter(|entry| entry.rule.cause == Cause::None)
    }

    pub(crate) fn failures(&self) -> impl Iterator<Item = &Entry> {
        self.entries.iter().filter(|entry| entry.rule.cause != Cause::None)
    }
}

/// The conditions that only a built-in rule can have, under its key `only`.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Only {
    /// The tools, one of which must have printed the first error, if that is in a tool's format.
    from: Vec<Tool>,
    /// The placeholders that must have a value.
    pub with: Vec<String>,
    /// The placeholders that must have none.
    pub without: Vec<String>,
}

pub(crate) struct Entry {
    pub rule: Rule,
    pub only: Only,
    pub patterns: Vec<Pattern>,
    pub until: Option<Pattern>,
    pub also: Vec<Pattern>,
    pub unless: Vec<Pattern>,
}

impl Entry {
    fn new(rule: Rule, only: Only, pattern: fn(&LogPattern) -> Pattern) -> Self {
        let all = |patterns: &[LogPattern]| patterns.iter().map(pattern).collect();
        Self {
            patterns: all(&rule.patterns),
            until: rule.until.as_ref().map(pattern),
            also: all(&rule.also),
            unless: all(&rule.unless),
            rule,
            only,
        }
    }

    /// Whether the rule applies to a log whose first error comes from `tool`.
    pub(crate) fn suits(&self, tool: Option<Tool>) -> bool {
        self.only.from.is_empty() || tool.is_none_or(|tool| self.only.from.contains(&tool))
    }

    /// Returns the matches of the `also` patterns, if `log` matches all of them and none of the
    /// `unless` patterns.
    pub(crate) fn conditions<'a>(
        &'a self,
        log: &View<'a>,
    ) -> Option<Vec<(&'a Regex, Captures<'a>)>> {
        let also = self.also.iter().map(|pattern| {
            let pattern = log.sift(pattern)?;
            Some((pattern, pattern.captures(log.text)?))
        });
        also.collect::<Option<_>>().filter(|_| !self.unless.iter().any(|pattern| log.has(pattern)))
    }
}

/// A rule's pattern. Most logs need few of the patterns, so each is compiled on first use.
pub(crate) struct Pattern {
    source: LogPattern,
    need: Need,
    exact: OnceLock<Regex>,
    loose: OnceLock<Regex>,
}

impl Pattern {
    const CHECKED: &str = "patterns are checked when they are read";

    fn new(source: &LogPattern) -> Self {
        let (exact, loose) = Default::default();
        Self { source: source.clone(), need: Need::of(&source.loosened()), exact, loose }
    }

    /// Creates a pattern that may use the shared lists of words.
    pub(crate) fn built_in(source: &LogPattern) -> Self {
        Self::new(&source.with_words(&WORDS))
    }

    pub(crate) fn may_match(&self, runs: &Runs) -> bool {
        runs.meet(&self.need)
    }

    pub(crate) fn exact(&self) -> &Regex {
        self.exact.get_or_init(|| self.source.compile().expect(Self::CHECKED))
    }

    /// Returns a looser regex, for text whose lines still have their prefixes.
    pub(crate) fn loose(&self) -> &Regex {
        self.loose.get_or_init(|| {
            let mut loose = RegexBuilder::new(&self.source.loosened());
            loose.unicode(false).multi_line(true).build().expect(Self::CHECKED)
        })
    }
}
