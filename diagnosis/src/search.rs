//! Decides which parts of a log the built-in rules may match, and in which order.

use std::{ops::Range, sync::LazyLock};

use kernelyard_matrix::{Rank, Rule};
use kernelyard_model::Cause;
use regex::Regex;

use crate::{
    diagnostics::{Diagnostic, Diagnostics},
    matching::{Match, Matcher, best, is_catch_all},
    rule_set::Entry,
    tidy::pattern,
    view::blank,
};

static ABOUT_THE_GPU: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"(?i-u)cuda|cublas|cudnn|gpu|\bhip|nccl|xpu|_OpNamespace|\.cu\b"));

pub(crate) struct Search<'s, 'm> {
    matcher: &'s Matcher<'m>,
    entries: Vec<&'m Entry>,
    /// The log without its noise.
    quiet: &'s [u8],
    diagnostics: &'s Diagnostics,
}

impl<'s, 'm> Search<'s, 'm> {
    pub(crate) fn new(
        matcher: &'s Matcher<'m>,
        entries: impl Iterator<Item = &'m Entry>,
        quiet: &'s [u8],
        diagnostics: &'s Diagnostics,
    ) -> Self {
        let tool = diagnostics.first.as_ref().map(|error| error.tool);
        Self {
            matcher,
            entries: entries.filter(|entry| entry.suits(tool)).collect(),
            quiet,
            diagnostics,
        }
    }

    /// Returns the match that explains the log.
    pub(crate) fn best(&self) -> Option<Match<'m>> {
        let Some(error) = &self.diagnostics.first else { return self.in_free_text() };
        best(self.find(self.quiet, 0..self.quiet.len(), |rule| rule.rank == Rank::Decisive))
            .or_else(|| self.in_reports(error))
            .or_else(|| {
                let own = self.in_error(error);
                let is_sure = own.as_ref().is_some_and(|own| own.rule.rank <= Rank::Normal);
                if is_sure { own } else { self.in_output(error).or(own) }
            })
    }

    /// Searches what the program reported before `error`. Such a report is the first real error if
    /// a rule is sure of its cause.
    fn in_reports(&self, error: &Diagnostic) -> Option<Match<'m>> {
        let reports = &self.diagnostics.reports;
        let part = reports.first()?.start..error.context.start;
        let mut text = self.quiet[..part.end].to_vec();
        blank(&mut text);
        reports
            .iter()
            .for_each(|line| text[line.clone()].copy_from_slice(&self.quiet[line.clone()]));
        best(
            self.find(&text, part, |rule| {
                rule.rank <= Rank::Normal && rule.cause != Cause::Unknown
            }),
        )
    }

    /// Searches a program's output for the reason why it could not use the GPU. Frameworks print
    /// that as a warning, and later raise an exception that says only that they have no GPU.
    fn in_output(&self, error: &Diagnostic) -> Option<Match<'m>> {
        use Cause::{ArchMismatch, DriverFault, DriverTooOld, LibraryLoad};
        let message = String::from_utf8_lossy(&self.quiet[error.message.start..error.notes.end]);
        if error.tool.stops_the_build() || !ABOUT_THE_GPU.is_match(&message) {
            return None;
        }
        let wanted = |rule: &Rule| {
            rule.rank <= Rank::Normal
                && matches!(rule.cause, ArchMismatch | DriverFault | DriverTooOld | LibraryLoad)
        };
        best(self.find(self.quiet, self.diagnostics.output.clone(), wanted))
    }

    fn in_error(&self, error: &Diagnostic) -> Option<Match<'m>> {
        // Apart from CMake's, a context is commands and source code, which can hold any words.
        let is_quoted =
            self.quiet[error.context.clone()].trim_ascii_start().starts_with(b"CMake Error");
        let start = if is_quoted { error.context.start } else { error.start };
        best(self.find(self.quiet, start..error.notes.end, |_| true))
    }

    /// Searches a log that has no tool's format, so that the rules decide which line is the error.
    /// A program's warning counts only if the log has nothing worse.
    fn in_free_text(&self) -> Option<Match<'m>> {
        let Diagnostics { warnings, wrappers, .. } = self.diagnostics;
        let search = |text: &[u8]| {
            let mut matches = self.find(text, 0..text.len(), |rule| !is_catch_all(rule));
            matches.extend(self.find(&without(text, wrappers), 0..text.len(), is_catch_all));
            best(matches)
        };
        let worse = search(&without(self.quiet, warnings));
        let is_enough = warnings.is_empty()
            || worse.as_ref().is_some_and(|found| found.rule.rank < Rank::Faint);
        if is_enough { worse } else { search(self.quiet) }
    }

    fn find(
        &self,
        text: &[u8],
        part: Range<usize>,
        wanted: impl Fn(&Rule) -> bool,
    ) -> Vec<Match<'m>> {
        let entries = self.entries.iter().copied().filter(|entry| wanted(&entry.rule));
        self.matcher.matches(entries, text, part)
    }
}

fn without(text: &[u8], lines: &[Range<usize>]) -> Vec<u8> {
    let mut text = text.to_vec();
    lines.iter().for_each(|line| blank(&mut text[line.clone()]));
    text
}
