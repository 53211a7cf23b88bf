//! Undoes what terminals, CI systems and pasting do to a log: colours, line prefixes and wrapping.

use std::{ops::Range, sync::LazyLock};

use itertools::Itertools;
use kernelyard_matrix::LogPattern;
use regex::Regex;

pub(crate) fn pattern(text: &str) -> Regex {
    Regex::new(text).expect("a valid pattern")
}

/// Matches colour codes whose escape character was lost or spelt out, and colours that were copied
/// as HTML.
static BROKEN_COLOUR: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r"(?:[←␛\u{fffd}]|\^\[|\\(?:x1[bB]|033|e|u001b))\[[0-9;]*[mK]|\[(?:[0-9]{1,2}(?:;[0-9]{1,3})*m(?:\[K)?|m\[K)|</?(?:pre|font|span)(?: [a-z]+=[^<>\n]*)?>",
    )
});

/// Matches the prefixes that other tools add to each line of a build's output.
static PREFIX: LazyLock<Regex> = LazyLock::new(|| {
    let prefixes = [
        // Timestamps. GitHub's log archives put the job and the step before them.
        r"(?:[^\t]+\t[^\t]+\t)?\[?[0-9]{4}[-/][0-9]{2}[-/][0-9]{2}[T ][0-9:]{8}(?:[.,][0-9]+)?(?:Z|[+-][0-9:]{4,5})?\]?:?(?: [0-9]{2}[OE][ +]| |$)",
        r"(?:[A-Z][a-z]{2} [ 0-9][0-9] )?\[?[0-9]{2}:[0-9]{2}:[0-9]{2}(?:[.,][0-9]+)?\]?(?: |$)",
        // BuildKit's prefixes, in its progress output and in its final summary.
        r"#[0-9]+(?: [0-9]+\.[0-9]+)?(?: |$)",
        r"[0-9]+\.[0-9]{1,3}(?: |$)",
        r" *=> => #(?: |$)",
        // An MSBuild project, a Compose service, an editor's output channel, a process rank, or a
        // quotation.
        r" *[0-9]+>",
        r"[A-Za-z][A-Za-z0-9_.-]* +\|(?: |$)",
        r"\[(?:[A-Za-z][A-Za-z0-9_.+-]*|[a-z]+ +[0-9]+/[0-9]+)\]:?(?: |$)",
        r"##\[[a-z]+\]",
        // The name of a worker process, as vLLM and Ray print it.
        r"\([A-Za-z][A-Za-z0-9_ ]* pid=[0-9]+[^)]*\)(?: |$)",
        r" *(?:>|│)(?: |$)",
        // A Nix derivation's name, and BitBake's vertical bar.
        r"[a-z][A-Za-z0-9_.+-]*>(?: |$)",
        r"\|(?: |$)",
    ];
    pattern(&format!("^(?:{})+", prefixes.join("|")))
});

/// Matches a severity tag, which looks like a prefix but is part of the message.
static SEVERITY: LazyLock<Regex> = LazyLock::new(|| pattern(r"(?i-u)\[(?:error|fatal|warn|info)"));

/// Matches the line numbers that Spack adds when it quotes a log. Spack also cuts long lines and
/// indents the remainder.
static NUMBERED: LazyLock<Regex> = LazyLock::new(|| pattern(r"^(?: *>> | {5})[0-9]+ {2,4}"));

/// Matches the start of a line that cannot be a continuation of the previous line.
static OPENING: LazyLock<Regex> = LazyLock::new(|| {
    pattern(concat!(
        r"^\s*(?:$|-- |\[ *[0-9]+(?:%|/[0-9]+)\]|CMake (?:Error|Warning|Deprecation)|Call Stack",
        r"|g?make(?:\[[0-9]+\])?: |ninja: |collect2: |(?:/bin/)?(?:ba)?sh: |/[!-~]+/ld: |FAILED: |In file included |[0-9]+ \| |(?:nvcc|ptxas|nvlink) \w+ +:",
        r"|/\S+(?::[0-9]+|\([0-9]+\))\S*: (?:fatal )?(?:error|warning|note))",
    ))
});

/// Matches the start of a line, in a log that has lost its line breaks.
static RUN_ON: LazyLock<Regex> = LazyLock::new(|| {
    pattern(concat!(
        r" (?:-- [A-Z]|CMake (?:Error|Warning)|Call Stack \(|g?make(?:\[[0-9]+\])?: |\[ *[0-9]+%\]",
        r"|(?:nvcc|ptxas|nvlink) [a-z]+ +:|/[!-~]+(?::[0-9]+|\)): (?:fatal )?(?:error|warning))",
    ))
});

/// Drops escape sequences, and turns every kind of line ending into a line feed. This runs over
/// every byte of a log.
pub(crate) fn without_controls(mut rest: &[u8]) -> Vec<u8> {
    let mut plain = Vec::with_capacity(rest.len());
    while let Some(at) = memchr::memchr2(0x1b, b'\r', rest) {
        plain.extend_from_slice(&rest[..at]);
        let up_to = |body: &[u8], is_last: fn(&u8) -> bool| {
            2 + body.iter().position(is_last).map_or(body.len(), |end| end + 1)
        };
        let length = match &rest[at..] {
            [b'\r', b'\r' | b'\n', ..] => 1,
            [b'\r', ..] => {
                plain.push(b'\n');
                1
            }
            [_, b'[', body @ ..] => up_to(body, |byte| !(b' '..=b'?').contains(byte)),
            [_, b']', body @ ..] => up_to(body, |byte| matches!(byte, 7 | b'\\' | b'\n')),
            [_, b'(', _, ..] => 3,
            _ => 1,
        };
        rest = &rest[at + length..];
    }
    plain.extend_from_slice(rest);
    plain
}

/// A log restored to what the tools wrote, as far as that can be inferred.
pub(crate) struct Text {
    pub lines: String,
    /// The offsets of the line breaks that word wrapping seems to have inserted.
    soft_breaks: Vec<usize>,
}

struct Line<'a> {
    /// The line without its prefix.
    text: &'a str,
    /// The line's length in characters, including its prefix.
    width: usize,
    opens: bool,
    is_numbered: bool,
}

impl Text {
    /// Restores a log that may have been copied from a terminal.
    pub(crate) fn pasted(log: &str) -> Self {
        Self::new(log, cut_width)
    }

    /// Restores a log that an agent has captured. No terminal has cut its lines, even if two of
    /// the longest have the same length.
    pub(crate) fn captured(log: &str) -> Self {
        Self::new(log, |_| None)
    }

    fn new(log: &str, cut_width: fn(&[Line]) -> Option<usize>) -> Self {
        let log = BROKEN_COLOUR.replace_all(log, "").replace('\u{a0}', " ");
        let log = log.replace("&quot;", "\"").replace("&apos;", "'");
        let log =
            log.replace(|c: char| c.is_control() && !"\n\t".contains(c) || c == '\u{feff}', "");
        // Keep at most two consecutive empty lines, since more carry no information.
        let mut empty = 0;
        let lines = log.lines().filter(|line| {
            empty = if line.is_empty() { empty + 1 } else { 0 };
            empty <= 2
        });
        let lines = lines.map(Line::new).collect_vec();
        let (cut, edge) = (cut_width(&lines), lines.iter().map(|line| line.width).max());

        let mut text = Self { lines: String::with_capacity(log.len()), soft_breaks: Vec::new() };
        let (mut was_cut, mut is_numbered) = (false, false);
        for (at, line) in lines.iter().enumerate() {
            // MSBuild indents the rest of a line that it has cut.
            let own = if was_cut && line.text.starts_with("    ") {
                line.text.trim_start()
            } else {
                line.text
            };
            if line.width > 200 {
                let broken = |found: &regex::Captures| format!("\n{}", &found[0][1..]);
                text.lines.push_str(&RUN_ON.replace_all(own, broken));
            } else {
                text.lines.push_str(own);
            }
            let next = lines.get(at + 1).filter(|next| !next.opens);
            is_numbered = line.is_numbered || is_numbered && was_cut;
            was_cut = match is_numbered {
                true => {
                    next.is_some_and(|next| !next.is_numbered && next.text.starts_with("        "))
                }
                false => next.is_some() && Some(line.width) == cut && !line.heads_a_message(),
            };
            if !was_cut {
                if next.is_some_and(|next| line.is_wrapped_before(next, edge.unwrap_or(0))) {
                    text.soft_breaks.push(text.lines.len());
                }
                text.lines.push('\n');
            }
        }
        text
    }

    pub(crate) fn is_blank(&self) -> bool {
        self.lines.trim().is_empty()
    }

    /// Returns the line that contains the byte `at`, without its line break.
    pub(crate) fn line_at(&self, at: usize) -> Range<usize> {
        let (before, after) = self.lines.as_bytes().split_at(at);
        let start = memchr::memrchr(b'\n', before).map_or(0, |end| end + 1);
        start..at + memchr::memchr(b'\n', after).unwrap_or(after.len())
    }

    /// Widens `span` to whole lines.
    pub(crate) fn lines_of(&self, span: Range<usize>) -> Range<usize> {
        self.line_at(span.start).start..self.line_at(span.end).end
    }

    /// Returns the lines in `span`, without their line breaks.
    pub(crate) fn lines_in(&self, span: Range<usize>) -> impl Iterator<Item = Range<usize>> {
        self.lines[span.clone()].split('\n').scan(span.start, |start, line| {
            let range = *start..*start + line.len();
            *start = range.end + 1;
            Some(range)
        })
    }

    /// Rejoins the wrapped lines in `view`, which must have the same offsets as `lines`.
    pub(crate) fn joined(&self, mut view: Vec<u8>) -> Vec<u8> {
        self.soft_breaks.iter().for_each(|&at| view[at] = LogPattern::SOFT_BREAK);
        view
    }
}

impl<'a> Line<'a> {
    fn new(line: &'a str) -> Self {
        let prefix = PREFIX.find(line).map_or("", |prefix| prefix.as_str());
        let text = &line[SEVERITY.find(prefix).map_or(prefix.len(), |found| found.start())..];
        let number = NUMBERED.find(text).map(|found| found.end());
        let text = &text[number.unwrap_or(0)..];
        let (width, opens) = (line.chars().count(), OPENING.is_match(text));
        Self { text, width, opens, is_numbered: number.is_some() }
    }

    fn heads_a_message(&self) -> bool {
        self.text.ends_with("):") && self.text.contains("CMake ")
    }

    /// Returns whether the first word of `next` would not have fitted on this line, either within
    /// the log's width, `edge`, or within CMake's.
    fn is_wrapped_before(&self, next: &Self, edge: usize) -> bool {
        const CMAKE_EDGE: usize = 77;
        let word = 1 + next.text.split_whitespace().next().map_or(0, str::len);
        let own = self.text.trim().len();
        own > 0 && (self.width + word > edge || own <= CMAKE_EDGE && own + word > CMAKE_EDGE - 2)
    }
}

/// Guesses the width at which a terminal cut the lines, even in the middle of a word.
fn cut_width(lines: &[Line]) -> Option<usize> {
    let differs =
        |(line, next): &(&Line, &Line)| !next.opens && line.text.get(..3) != next.text.get(..3);
    let full = lines.iter().tuple_windows().filter(differs).map(|(line, _)| line);
    let full = full.filter(|line| (40..=240).contains(&line.width)).unique_by(|line| line.text);
    let is_likely = |&(width, count): &(usize, usize)| {
        let is_usual = width >= 80 && width % 20 == 0 || [72, 79, 119, 132].contains(&width);
        (count > 1 || is_usual)
            && lines.iter().filter(|line| line.width > width).count() <= count / 4
    };
    let widths = full.map(|line| line.width).counts().into_iter().filter(is_likely);
    widths.max_by_key(|&(width, count)| (count, width)).map(|(width, _)| width)
}
