//! Decides which lines around an error belong to it.

use std::{ops::Range, sync::LazyLock};

use regex::Regex;

use super::{Diagnostic, PROGRESS, Tool};
use crate::tidy::pattern;

/// The most lines that the notes or the context of an error can have.
const MOST_LINES: usize = 200;
/// The most lines of a message that has no marked end, such as an exception's.
const MOST_LOOSE_LINES: usize = 25;

/// Matches a line that starts a new message from a compiler or from CMake.
static NEW_MESSAGE: LazyLock<Regex> =
    LazyLock::new(|| pattern(r": warning[ :]|^\s*CMake (?:Warning|Deprecation)|^\s*g?make\S*: "));

/// Matches a line that a compiler or a linker prints ahead of an error, to say how it got there.
static PREAMBLE: LazyLock<Regex> = LazyLock::new(|| {
    pattern(concat!(
        r"^\s*(?:In file included )?from |: +(?:[Ii]n (?:instantiation|substitution|(?:\w+ )*(?:function|constructor))|At global scope",
        r"|(?:recursively )?required (?:from|by))|^[ 0-9]*\| |\s-(?:c|o|I\S+|isystem)\s",
    ))
});

/// Matches a shell's error after which a compiler's errors are only consequences.
static SPOILS_THE_BUILD: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"Killed|\b(?:nvcc|hipcc|hipconfig)\b"));

static FAILED_COMMAND: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"^\s*FAILED: |\*\*\*(?:Failed|Exception)"));

static CHAIN: LazyLock<Regex> = LazyLock::new(|| {
    pattern(r"During handling of the above exception|The above exception was the direct cause")
});

/// The positions in a log at which an error can end.
pub(super) struct Bounds<'a> {
    pub log: &'a str,
    pub errors: &'a [Diagnostic],
    pub wrappers: &'a [Range<usize>],
}

impl Bounds<'_> {
    /// Returns whether the build went on after `error`: it made progress, or reached a compiler,
    /// and nothing said that the command had failed.
    pub(super) fn went_on(&self, error: &Diagnostic, next: Option<&Diagnostic>) -> bool {
        if error.tool == Tool::Test || self.is_from_failed_command(error) {
            return false;
        }
        let start = error.message.end;
        let end = next.map_or(self.log.len(), |next| next.start.max(start));
        let progress = PROGRESS.find(&self.log[start..end]).map(|found| start + found.start());
        let compiles = next.is_some_and(|next| matches!(next.tool, Tool::Compiler | Tool::Linker));
        let spoils = SPOILS_THE_BUILD.is_match(&self.log[error.message.clone()]);
        let resumed = progress.or((compiles && !spoils).then_some(end));
        resumed.is_some_and(|at| !self.has_wrapper(start..at))
    }

    /// Ninja and CTest say that a command has failed before they print its output.
    pub(super) fn is_from_failed_command(&self, error: &Diagnostic) -> bool {
        let before = self.log[..error.start].lines().rev().take(MOST_LINES);
        before.take_while(|line| !PROGRESS.is_match(line)).any(|line| FAILED_COMMAND.is_match(line))
    }

    /// Adds the notes and the context to `error`. If `error` is CMake's, and quotes a failed test
    /// compilation, returns the quoted error instead.
    pub(super) fn complete(&self, error: &Diagnostic) -> Diagnostic {
        let notes = error.message.end..self.end(error);
        let context = self.start(error)..error.start;
        let mut quoted = self.errors.iter().filter(|other| {
            error.tool == Tool::Cmake && notes.contains(&other.start) && other.tool != Tool::Cmake
        });
        match quoted.next() {
            Some(inner) => {
                // CMake wraps a quoted line, and then ends it with an empty line.
                let rest = &self.log[inner.message.end..notes.end.max(inner.message.end)];
                let is_wrapped = |length: &usize| {
                    rest[..*length].lines().all(|line| line.len() < 80 && !line.starts_with("   "))
                };
                let end = inner.message.end + rest.find("\n\n").filter(is_wrapped).unwrap_or(0);
                let (message, context) = (inner.message.start..end, error.start..inner.start);
                Diagnostic { message, notes: end..notes.end.max(end), context, ..inner.clone() }
            }
            None => Diagnostic { notes, context, ..error.clone() },
        }
    }

    fn end(&self, error: &Diagnostic) -> usize {
        let is_loose = !error.tool.stops_the_build();
        let most = if is_loose { MOST_LOOSE_LINES } else { MOST_LINES };
        let indent = |line: &str| line.len() - line.trim_start().len();
        let outer = indent(&self.log[error.start..error.message.end]);
        let (mut end, mut is_indented) = (error.message.end, false);
        for line in self.log[end..].split_inclusive('\n').take(most) {
            let span = end..end + line.len();
            let other = self.errors.iter().find(|other| span.contains(&other.start));
            let is_over = match error.tool {
                _ if line.trim().is_empty() => false,
                // A quoted build has progress lines and errors of its own, all indented.
                Tool::Cmake => {
                    is_indented |= indent(line) > outer;
                    let is_outside = is_indented && indent(line) <= outer;
                    other.is_some_and(|other| other.tool == Tool::Cmake)
                        || ["Call Stack", "CMake Warning"]
                            .iter()
                            .any(|start| line.trim_start().starts_with(start))
                        || line.starts_with("-- ")
                        || is_outside && (PROGRESS.is_match(line) || NEW_MESSAGE.is_match(line))
                }
                Tool::Python if CHAIN.is_match(line) => {
                    let later = self.errors.iter().find(|other| other.start > end);
                    return later
                        .filter(|later| later.tool == Tool::Python)
                        .map_or(end, |later| self.end(later));
                }
                // A linker and pytest print one failure as many lines of the same form, and a
                // compiler's back end may crash on the error that it has just reported.
                tool => {
                    let continues = |other: &Diagnostic| {
                        other.tool == tool
                            && (matches!(tool, Tool::Linker | Tool::Test | Tool::Pip)
                                || line.contains("error in backend"))
                    };
                    other.is_some_and(|other| {
                        !continues(other) && (!is_loose || other.tool.stops_the_build())
                    }) || self.has_wrapper(span.clone())
                        || PROGRESS.is_match(line)
                        || NEW_MESSAGE.is_match(line)
                }
            };
            if is_over {
                break;
            }
            end = span.end;
        }
        end
    }

    fn start(&self, error: &Diagnostic) -> usize {
        let before = self.log[..error.start].split_inclusive('\n').rev().take(MOST_LINES);
        let mut start = error.start;
        for line in before {
            let belongs = match error.tool {
                Tool::Compiler | Tool::Linker => PREAMBLE.is_match(line),
                Tool::Python => line.starts_with(' ') || line.contains("Traceback (most"),
                Tool::Test => line.starts_with("    ") || line.trim().is_empty(),
                _ => false,
            };
            if !belongs {
                break;
            }
            start -= line.len();
            if line.contains("Traceback (most") {
                break;
            }
        }
        start
    }

    pub(super) fn has_wrapper(&self, span: Range<usize>) -> bool {
        let next = self.wrappers.partition_point(|wrapper| wrapper.start < span.start);
        self.wrappers.get(next).is_some_and(|wrapper| wrapper.start < span.end)
    }
}
