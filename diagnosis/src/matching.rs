//! Finds the rule that matches a given part of a log. Among the matching rules of the best rank,
//! the rule that matches earliest wins.

use std::{cell::LazyCell, collections::HashMap, ops::Range};

use itertools::Itertools;
use kernelyard_matrix::{LogPattern, Rank, Rule};
use kernelyard_model::Cause;
use regex::bytes::{Captures, Regex};

use crate::{
    placeholders::{FailureContext, Placeholders},
    rule_set::{Entry, Pattern},
    shown::Shown,
    view::View,
};

/// How many matches of one pattern are checked against the facts.
const MOST_TRIES: usize = 20;

pub(crate) struct Match<'a> {
    pub rule: &'a Rule,
    /// The offset of the start of the matching line.
    pub line: usize,
    /// The span that the rule's pattern matched, unless it is empty, followed by the spans of the
    /// rule's `also` patterns.
    pub spans: Vec<Range<usize>>,
    pub placeholders: Placeholders<'a>,
}

impl Match<'_> {
    /// Returns the key by which matches are ranked, lowest first. A vague match with a known cause
    /// beats an earlier match without a cause, such as `CMake Error`.
    fn strength(&self) -> (Rank, bool) {
        (self.rule.rank, is_catch_all(self.rule))
    }
}

/// Whether `rule` shows only that something has failed.
pub(crate) fn is_catch_all(rule: &Rule) -> bool {
    rule.rank >= Rank::Vague && rule.cause == Cause::Unknown
}

/// Returns the best of `matches`. Of equal matches, it returns the first.
pub(crate) fn best(matches: Vec<Match>) -> Option<Match> {
    // A wrapped message may state its cause on the line below its location, so every match that
    // starts within the earliest match is a candidate.
    let first = matches.iter().min_by_key(|found| (found.strength(), found.line))?;
    let (strength, end) = (first.strength(), first.spans[0].end);
    matches.into_iter().find(|found| found.strength() == strength && found.line <= end)
}

/// Everything that a rule is checked against, apart from the text that its `patterns` may match.
pub(crate) struct Matcher<'a> {
    /// The whole log with its noise, for `also` and `unless`.
    pub whole: View<'a>,
    pub scene: &'a FailureContext,
    pub shown: &'a Shown<'a>,
}

impl<'a> Matcher<'a> {
    /// Returns the first match of each of `entries` in the `part` of `text`.
    pub(crate) fn matches(
        &self,
        entries: impl Iterator<Item = &'a Entry>,
        text: &[u8],
        part: Range<usize>,
    ) -> Vec<Match<'a>> {
        let view = LazyCell::new(|| View::new(&text[part.clone()]));
        let admitted = entries.filter(|entry| self.scene.admits(&entry.rule));
        admitted.filter_map(|entry| self.first_match(entry, &view, part.start)).collect()
    }

    fn first_match(&self, entry: &'a Entry, view: &View, offset: usize) -> Option<Match<'a>> {
        let patterns = entry
            .patterns
            .iter()
            .filter(|pattern| view.has(pattern))
            .map(Pattern::exact)
            .collect_vec();
        if patterns.is_empty() {
            return None;
        }
        let conditions = entry.conditions(&self.whole)?;
        let in_context = |pattern: &Regex, found: &Captures| {
            let all = conditions.iter().map(|(pattern, found)| (*pattern, found));
            let caught = all.chain([(pattern, found)]).flat_map(named_groups);
            let placeholders =
                Placeholders::new(caught.collect::<HashMap<_, _>>(), self.scene, self.shown);
            let own = view.trimmed(found.get_match().range());
            let own = own.start + offset..own.end + offset;
            let others =
                conditions.iter().map(|(_, found)| self.whole.trimmed(found.get_match().range()));
            let is_empty = own.is_empty() && !conditions.is_empty();
            let spans = (!is_empty).then_some(own).into_iter().chain(others).collect_vec();
            let line =
                memchr::memrchr(b'\n', &self.whole.text[..spans[0].start]).map_or(0, |at| at + 1);
            placeholders.fit(entry).then_some(Match {
                rule: &entry.rule,
                line,
                spans,
                placeholders,
            })
        };
        let firsts = patterns.into_iter().filter_map(|pattern| {
            let mut all = pattern.captures_iter(view.text).take(MOST_TRIES);
            all.find_map(|found| in_context(pattern, &found))
        });
        // Of the patterns that match on one line as it was printed, the first wins.
        let printed_line =
            |at| memchr::memrchr2(b'\n', LogPattern::SOFT_BREAK, &self.whole.text[..at]);
        firsts.min_by_key(|found| printed_line(found.spans[0].start))
    }
}

fn named_groups((pattern, found): (&Regex, &Captures)) -> Vec<(String, String)> {
    let text = |name| {
        let text = String::from_utf8_lossy(found.name(name)?.as_bytes());
        // A pattern cannot use one name twice, so later groups add underscores to it.
        Some((name.trim_end_matches('_').to_owned(), text.split_whitespace().join(" ")))
    };
    pattern.capture_names().flatten().filter_map(|name: &str| text(name)).collect()
}
