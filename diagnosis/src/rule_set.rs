//! Loads the built-in rules and a project's own rules, and compiles their patterns.

mod sieve;

use std::{
    collections::BTreeMap,
    sync::{LazyLock, OnceLock},
};

use kernelyard_matrix::{LogPattern, Rule};
use kernelyard_model::Cause;
use regex::bytes::{Regex, RegexBuilder};
use serde::Deserialize;
use sieve::Need;
pub(crate) use sieve::Runs;

/// The built-in rule files. If two rules match the same line, the earlier rule wins, so specific
/// rules come first.
const FILES: [&str; 12] = [
    include_str!("../rules/noise.toml"),
    include_str!("../rules/machine.toml"),
    include_str!("../rules/packages.toml"),
    include_str!("../rules/platform.toml"),
    include_str!("../rules/cmake.toml"),
    include_str!("../rules/architectures.toml"),
    include_str!("../rules/compilers.toml"),
    include_str!("../rules/mixtures.toml"),
    include_str!("../rules/runtime.toml"),
    include_str!("../rules/components.toml"),
    include_str!("../rules/toolkits.toml"),
    include_str!("../rules/source.toml"),
];

static BUILT_IN: LazyLock<RuleGroup> = LazyLock::new(|| {
    #[derive(Deserialize)]
    #[serde(deny_unknown_fields)]
    struct File {
        rule: Vec<Rule>,
    }
    let words: BTreeMap<String, String> =
        toml::from_str(include_str!("../rules/words.toml")).expect("valid words");
    let rules =
        FILES.iter().flat_map(|text| toml::from_str::<File>(text).expect("valid rules").rule);
    RuleGroup::new(rules.map(|mut rule| {
        let Rule { patterns, until, also, unless, .. } = &mut rule;
        let all = patterns.iter_mut().chain(until).chain(also).chain(unless);
        all.for_each(|pattern| *pattern = pattern.with_words(&words));
        rule
    }))
});

/// A project's own rules, followed by the built-in rules.
pub struct RuleSet {
    own: RuleGroup,
}

impl RuleSet {
    pub fn new(own: impl IntoIterator<Item = Rule>) -> Self {
        Self { own: RuleGroup::new(own) }
    }

    pub(crate) fn rule_groups(&self) -> [&RuleGroup; 2] {
        [&self.own, &BUILT_IN]
    }
}

pub(crate) struct RuleGroup {
    pub entries: Vec<Entry>,
}

impl RuleGroup {
    fn new(rules: impl IntoIterator<Item = Rule>) -> Self {
        Self { entries: rules.into_iter().map(Entry::new).collect() }
    }

    pub(crate) fn noise(&self) -> impl Iterator<Item = &Entry> {
        self.entries.iter().filter(|entry| entry.rule.cause == Cause::None)
    }

    pub(crate) fn failures(&self) -> impl Iterator<Item = &Entry> {
        self.entries.iter().filter(|entry| entry.rule.cause != Cause::None)
    }
}

pub(crate) struct Entry {
    pub rule: Rule,
    pub patterns: Vec<Pattern>,
    pub until: Option<Pattern>,
    pub also: Vec<Pattern>,
    pub unless: Vec<Pattern>,
}

impl Entry {
    fn new(rule: Rule) -> Self {
        let all = |patterns: &[LogPattern]| patterns.iter().map(Pattern::new).collect();
        Self {
            patterns: all(&rule.patterns),
            until: rule.until.as_ref().map(Pattern::new),
            also: all(&rule.also),
            unless: all(&rule.unless),
            rule,
        }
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
