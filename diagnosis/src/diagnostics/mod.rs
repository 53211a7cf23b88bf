//! Parses what compilers, linkers, build tools, Python and test runners print, and finds the first
//! real error. No diagnosis rule takes part in this.

mod extent;
mod formats;

use std::{ops::Range, sync::LazyLock};

pub(crate) use formats::{FORMATS, Tool};
use itertools::Itertools;
use regex::Regex;

use crate::{
    tidy::{Text, pattern},
    view::{View, blank},
};

/// How many matches of one format are considered.
const MOST_MATCHES: usize = 200;

/// Matches a line with which a build reports its progress. It does not match `-- Had to git clone`,
/// which CMake prints after a failed clone.
static PROGRESS: LazyLock<Regex> = LazyLock::new(|| {
    pattern(concat!(
        r"(?m)^[ \t]*(?:-- [A-GI-Z]|-- H[^a]|\[ *[0-9]+(?:%|/[0-9]+)\]|running [a-z_]+$|checking (?:for|whether) ",
        r"|Start +[0-9]+: |\[ RUN +\]|Collecting [\w-]+|Building wheels? for )",
    ))
});

/// Matches the words with which a program reports an error in a format of its own.
static ALARM: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r"(?i-u)(?:error|fatal|exception|panic)\b|\bfail(?:ed|ure)\b|\bfault\b|permission denied|NCCL WARN|^[EF][0-9]{4} ",
    )
});

static WARNING: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r"(?:^|[\s\[:])(?:\w*Warning:|(?i-u:warning[:\]]|\[warn\])|WARN(?:ING)?\b|W[0-9]{4} )|warnings\.warn|-Werror|-Wno-",
    )
});

/// Matches an error that is logged as a warning: NCCL's own, or an exception of a child process.
static ERROR_AS_WARNING: LazyLock<Regex> = LazyLock::new(|| pattern(r"NCCL WARN|stderr=.*Error: "));

/// An error as a tool printed it. Every range is a part of the log's text.
#[derive(Clone, Debug)]
pub(crate) struct Diagnostic {
    pub tool: Tool,
    /// The start of the error's first line.
    pub start: usize,
    /// The file and line that the error is about, if the tool names them.
    pub place: Option<Range<usize>>,
    pub message: Range<usize>,
    /// What follows the message and belongs to it: quoted source, notes, or later exceptions of
    /// the same chain.
    pub notes: Range<usize>,
    /// What leads up to the error: the failed command, a chain of includes, a traceback, or the
    /// start of a CMake error that quotes this one.
    pub context: Range<usize>,
}

impl Diagnostic {
    /// Returns the error with its context and its notes.
    pub(crate) fn whole(&self) -> Range<usize> {
        self.context.start..self.notes.end
    }
}

/// What a log says about its failure.
pub(crate) struct Diagnostics {
    pub first: Option<Diagnostic>,
    /// What was printed between the last sign of progress and `first`.
    pub output: Range<usize>,
    /// The lines in `output` in which a program reports an error in its own words.
    pub reports: Vec<Range<usize>>,
    /// The lines in `output` in which a program prints a warning.
    pub warnings: Vec<Range<usize>>,
    /// The lines that say only that something else has failed.
    pub wrappers: Vec<Range<usize>>,
    errors: Vec<Diagnostic>,
}

impl Diagnostics {
    /// Parses `text`. `quiet` is the same text with its noise blanked.
    pub(crate) fn of(text: &Text, quiet: &[u8]) -> Self {
        let (log, mut bare) = (text.lines.as_str(), quiet.to_vec());
        let view = View::new(quiet);
        let wrappers = FORMATS.wrappers.iter().filter_map(|pattern| view.sift(pattern));
        let wrappers = wrappers.flat_map(|regex| {
            regex.find_iter(quiet).map(|found| text.lines_of(view.trimmed(found.range())))
        });
        let wrappers = wrappers.sorted_by_key(|span| span.start).collect_vec();
        wrappers.iter().for_each(|span| blank(&mut bare[span.clone()]));

        let errors = errors(text, &view, &bare);
        let bounds = extent::Bounds { log, errors: &errors, wrappers: &wrappers };
        let first = errors.iter().enumerate().find(|(at, error)| {
            error.tool.stops_the_build() || !bounds.went_on(error, errors.get(at + 1))
        });
        let first = first.map(|(_, error)| bounds.complete(error));

        let end = first.as_ref().map_or(log.len(), |error| error.context.start);
        let resumed = first.as_ref().and_then(|_| PROGRESS.find_iter(&log[..end]).last());
        let output = resumed.map_or(0, |found| found.start())..end;
        let lines = text.lines_in(output.clone());
        let has = |words: &Regex, line: &Range<usize>| {
            words.is_match(&String::from_utf8_lossy(&bare[line.clone()]))
        };
        let (warnings, others): (Vec<_>, Vec<_>) =
            lines.partition(|line| has(&WARNING, line) && !has(&ERROR_AS_WARNING, line));
        let reports = others.into_iter().filter(|line| has(&ALARM, line)).collect();
        Self { first, output, reports, warnings, wrappers, errors }
    }

    /// Returns what the log says if the program survived its first error, as it does a caught
    /// exception. Returns None if it cannot have, or if no other error follows.
    pub(crate) fn if_survived(&self, text: &Text) -> Option<Self> {
        let Self { errors, wrappers, .. } = self;
        let first = self
            .first
            .as_ref()
            .filter(|first| matches!(first.tool, Tool::Pip | Tool::Python | Tool::Shell))?;
        let bounds = extent::Bounds { log: &text.lines, errors, wrappers };
        let next = bounds.complete(
            errors.iter().find(|next| next.start > first.message.end && next.tool != Tool::Pip)?,
        );
        let output = first.message.end..next.context.start.max(first.message.end);
        let has_failed = bounds.is_from_failed_command(first) || bounds.has_wrapper(output.clone());
        (!has_failed).then(|| Self {
            first: Some(next),
            output,
            reports: Vec::new(),
            warnings: Vec::new(),
            wrappers: wrappers.clone(),
            errors: errors.clone(),
        })
    }

    /// Returns the last lines that a command printed before a wrapper reported its failure, or else
    /// the first wrapper. Returns None if the log has no wrapper.
    pub(crate) fn last_output(&self, text: &Text) -> Option<Range<usize>> {
        let log = text.lines.as_str();
        let output = self.wrappers.iter().tuple_windows().map(|(one, next)| one.end..next.start);
        let mut output = output
            .chain(std::iter::once(0..self.wrappers.first()?.start))
            .filter(|gap| !gap.is_empty());
        let after_progress = |gap: Range<usize>| {
            let progress = PROGRESS.find_iter(log.get(gap.clone())?).last();
            let start =
                progress.map_or(gap.start, |found| text.line_at(gap.start + found.end()).end);
            log.get(start..gap.end).filter(|rest| !rest.trim().is_empty()).map(|_| start..gap.end)
        };
        output.find_map(after_progress).or_else(|| Some(text.line_at(self.wrappers[0].start)))
    }
}

/// Returns the errors in `bare`, in order, each with only its first line.
fn errors(text: &Text, view: &View, bare: &[u8]) -> Vec<Diagnostic> {
    let formats =
        FORMATS.errors.iter().filter_map(|(tool, format)| Some((*tool, view.sift(format)?)));
    let errors = formats.flat_map(|(tool, regex)| {
        regex.captures_iter(bare).take(MOST_MATCHES).map(move |found| {
            let Range { start, end } = text.lines_of(view.trimmed(found.get_match().range()));
            let place = found.name("place").map(|place| start..view.trimmed(place.range()).end);
            let message =
                found.name("message").map_or(start, |message| message.start().min(end))..end;
            Diagnostic { tool, start, place, message, notes: end..end, context: start..start }
        })
    });
    // An exception's text may look like a compiler's error.
    errors
        .filter(|error| !text.lines[error.start..].trim_start().starts_with("what():"))
        .sorted_by_key(|error| (error.start, error.tool))
        .dedup_by(|a, b| a.start == b.start)
        .collect()
}
