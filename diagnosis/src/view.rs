//! A part of a log, prepared for matching many patterns against it.

use std::ops::Range;

use regex::bytes::Regex;

use crate::rule_set::{Pattern, Runs};

/// A text, with the index that tells which patterns are worth trying on it.
pub(crate) struct View<'a> {
    pub text: &'a [u8],
    /// For each window of the text, the sequences of four bytes that it contains. Windows overlap by
    /// half, so any match of up to half a window lies wholly within one of them.
    runs: Vec<Runs>,
}

impl<'a> View<'a> {
    pub(crate) fn new(text: &'a [u8]) -> Self {
        const STEP: usize = 16 << 10;
        let window = |start: usize| Runs::of(&text[start..text.len().min(start + 2 * STEP)]);
        Self { text, runs: (0..=text.len()).step_by(STEP).map(window).collect() }
    }

    /// Returns the pattern's regex, unless the text lacks words that the pattern needs.
    pub(crate) fn sift<'p>(&self, pattern: &'p Pattern) -> Option<&'p Regex> {
        self.runs.iter().any(|runs| pattern.may_match(runs)).then(|| pattern.exact())
    }

    pub(crate) fn has(&self, pattern: &Pattern) -> bool {
        self.sift(pattern).is_some_and(|regex| regex.is_match(self.text))
    }

    /// Trims white space from both ends of `span`. Spaces in a pattern also match line breaks,
    /// which should not count as part of the match.
    pub(crate) fn trimmed(&self, span: Range<usize>) -> Range<usize> {
        let is_word = |at: &usize| !matches!(self.text[*at], b' ' | b'\t'..=b'\r');
        let start = span.clone().find(is_word).unwrap_or(span.start);
        start..span.rev().find(is_word).map_or(start, |last| last + 1)
    }
}

/// Overwrites `text` with spaces, but keeps its line breaks, so that no offset changes.
pub(crate) fn blank(text: &mut [u8]) {
    text.iter_mut().filter(|byte| **byte != b'\n').for_each(|byte| *byte = b' ');
}
