//! Reads a log of any length in bounded memory.
//!
//! The head and the tail of the log are kept whole. In between, only the first few blocks in which
//! each pattern matches are kept, with their neighbours, because later matches can only be
//! follow-on errors.

use std::{cell::LazyCell, collections::VecDeque, io, mem, sync::LazyLock};

use kernelyard_model::{Cause, Diagnosis};
use regex::bytes::Regex;

use crate::{
    RuleSet,
    diagnostics::FORMATS,
    failure::Failure,
    placeholders::FailureContext,
    rule_set::{Pattern, RuleGroup, Runs},
    tidy::{self, Text},
};

const BLOCK_BYTES: usize = 16 << 10;
const HEAD_BYTES: usize = 1 << 20;
const TAIL_BLOCKS: usize = 32;
const BLOCKS_PER_PATTERN: u64 = 4;
const MOST_BYTES: usize = 5 << 20;
const SEEN_LINES: usize = 1 << 16;
/// A log may be full of a pattern's words without matching it. After this many misses, the pattern
/// is tried only on blocks that also match [`ALARM`].
const MISSES_PER_PATTERN: u64 = 256;
/// After this many misses, a rule's pattern is given up. The patterns of the tools' formats never
/// are, so a tool's error is kept wherever it stands.
const MOST_MISSES: u64 = 1024;

static ALARM: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"[Ee]rror[ :]|ERROR|fatal|FAILED").expect("a valid pattern"));

/// Collects the relevant parts of a log. It implements [`io::Write`], and writing never fails.
pub struct Log<'a> {
    rule_set: &'a RuleSet,
    kept: Vec<u8>,
    /// The newest blocks, each with a flag that says whether to keep the block when it leaves the
    /// tail.
    tail: VecDeque<(Vec<u8>, bool)>,
    /// The bytes that do not fill a block yet.
    unread: Vec<u8>,
    searches: Vec<Search<'a>>,
    seen: SeenLines,
    last_was_hit: bool,
}

/// A failure pattern, and the numbers of blocks in which it was tried with and without success.
struct Search<'a> {
    pattern: &'a Pattern,
    hits: u64,
    misses: u64,
    most_misses: u64,
}

/// The hashes of recent lines, ignoring digits. A line that has been seen before cannot be the
/// first error.
struct SeenLines(Vec<u64>);

impl SeenLines {
    fn unseen_lines(&mut self, block: &[u8]) -> Vec<u8> {
        let (mut news, mut start) = (Vec::new(), 0);
        for end in memchr::memchr_iter(b'\n', block) {
            let line = &block[mem::replace(&mut start, end + 1)..=end];
            let words = line.iter().filter(|byte| !byte.is_ascii_digit());
            let hash = words.fold(1_u64, |hash, &byte| hash.wrapping_mul(33) ^ u64::from(byte));
            let hash = hash.wrapping_mul(0x9e37_79b9_7f4a_7c15);
            if mem::replace(&mut self.0[(hash >> 48) as usize % SEEN_LINES], hash) != hash {
                news.extend_from_slice(line);
            }
        }
        news.extend_from_slice(&block[start..]);
        news
    }
}

impl<'a> Log<'a> {
    pub fn new(rule_set: &'a RuleSet) -> Self {
        let entries = rule_set.rule_groups().into_iter().flat_map(RuleGroup::failures);
        let rules = entries.flat_map(|entry| &entry.patterns).map(|pattern| (pattern, MOST_MISSES));
        // The rules' own patterns find the errors of the other tools, and are quicker at it.
        let formats = FORMATS.errors.iter().filter(|(tool, _)| tool.stops_the_build());
        let patterns = rules.chain(formats.map(|(_, format)| (format, u64::MAX)));
        let search = |(pattern, most_misses)| Search { pattern, hits: 0, misses: 0, most_misses };
        let searches = patterns.map(search).collect();
        let (kept, tail, unread) = Default::default();
        Self {
            rule_set,
            kept,
            tail,
            unread,
            searches,
            seen: SeenLines(vec![0; SEEN_LINES]),
            last_was_hit: false,
        }
    }

    /// Diagnoses the log without any other facts. Returns None if the log is blank.
    pub fn explain(self) -> Option<Diagnosis> {
        let (rule_set, text) = (self.rule_set, Text::pasted(&self.into_string()));
        let scene = FailureContext::default();
        let failure = Failure::new(rule_set, &text, &scene);
        let diagnosis = failure.diagnose(|_| true).or_else(|| failure.without_cause());
        let none = || Diagnosis::plain(Cause::None, "nothing in this log is an error", Vec::new());
        (!text.is_blank()).then(|| diagnosis.unwrap_or_else(none))
    }

    pub(crate) fn feed(&mut self, bytes: &[u8]) {
        for piece in bytes.chunks(BLOCK_BYTES) {
            self.unread.extend_from_slice(piece);
            if self.unread.len() >= BLOCK_BYTES {
                // The last byte may be half of a CRLF.
                let settled = &self.unread[..self.unread.len() - 1];
                let line_end = memchr::memrchr(b'\n', &self.unread)
                    .or_else(|| memchr::memrchr(b'\r', settled));
                let end = line_end.or_else(|| memchr::memrchr(b' ', settled));
                let rest = self.unread.split_off(end.map_or(settled.len(), |end| end + 1));
                let mut block = tidy::without_controls(&mem::replace(&mut self.unread, rest));
                // Break a line that is longer than a block, so that matches and noise have a
                // bounded length.
                block.extend(line_end.is_none().then_some(b'\n'));
                self.sift(block);
            }
        }
    }

    pub(crate) fn into_string(mut self) -> String {
        self.kept.extend(self.tail.iter().flat_map(|(block, _)| block));
        self.kept.extend(tidy::without_controls(&self.unread));
        String::from_utf8_lossy(&self.kept).into_owned()
    }

    fn sift(&mut self, block: Vec<u8>) {
        if self.kept.len() < HEAD_BYTES {
            return self.kept.extend(block);
        }
        let news = self.seen.unseen_lines(&block);
        let (runs, mut is_hit) = (Runs::of(&news), false);
        let is_alarming = LazyCell::new(|| ALARM.is_match(&news));
        for Search { pattern, hits, misses, most_misses } in &mut self.searches {
            let is_worth_it = *hits < BLOCKS_PER_PATTERN
                && *misses < *most_misses
                && pattern.may_match(&runs)
                && (*misses < MISSES_PER_PATTERN || *is_alarming);
            if is_worth_it && pattern.loose().is_match(&block) {
                (*hits, is_hit) = (*hits + 1, true);
            } else if is_worth_it {
                *misses += 1;
            }
        }
        // Keep the neighbours of a matching block, because a message may begin in the previous
        // block or continue in the next.
        if let Some((_, keep)) = self.tail.back_mut() {
            *keep |= is_hit;
        }
        let follows = mem::replace(&mut self.last_was_hit, is_hit) || self.tail.is_empty();
        self.tail.push_back((block, is_hit || follows));
        if self.tail.len() > TAIL_BLOCKS
            && let Some((oldest, true)) = self.tail.pop_front()
            && self.kept.len() < MOST_BYTES
        {
            self.kept.extend(oldest);
        }
    }
}

impl io::Write for Log<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.feed(bytes);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
