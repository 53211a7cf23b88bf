//! Diagnoses a log: finds its first real error, and then the rule that names that error's cause.

use std::ops::Range;

use itertools::Itertools;
use kernelyard_matrix::{Rank, Rule};
use kernelyard_model::{Cause, Diagnosis};

use crate::{
    RuleSet,
    diagnostics::Diagnostics,
    evidence::{self, Excerpt},
    matching::{Match, Matcher, best, is_catch_all},
    noise,
    placeholders::FailureContext,
    rule_set::Entry,
    shown::Shown,
    tidy::Text,
    view::{View, blank},
};

/// A parsed log. All its copies of the text have the same offsets.
pub(crate) struct Failure<'a> {
    rule_set: &'a RuleSet,
    text: &'a Text,
    scene: &'a FailureContext,
    /// The text without the project's own noise. A project's rules see what the built-in rules
    /// treat as noise.
    for_own_rules: Vec<u8>,
    /// The text without any noise.
    quiet: Vec<u8>,
    diagnostics: Diagnostics,
}

impl<'a> Failure<'a> {
    pub(crate) fn new(rule_set: &'a RuleSet, text: &'a Text, scene: &'a FailureContext) -> Self {
        let (lines, mut quiet) =
            (View::new(text.lines.as_bytes()), text.lines.clone().into_bytes());
        let [for_own_rules, mut quiet] = rule_set.rule_groups().map(|group| {
            noise::hide(group, &lines, scene, &mut quiet);
            text.joined(quiet.clone())
        });
        let diagnostics = Diagnostics::of(text, &quiet);
        // A compiler's notes are noise only after a warning.
        if let Some(notes) = diagnostics.first.as_ref().map(|error| error.notes.clone()) {
            let is_note = |line: &Range<usize>| text.lines[line.clone()].contains(" note: ");
            text.lines_in(notes)
                .filter(is_note)
                .for_each(|line| quiet[line.clone()].copy_from_slice(&for_own_rules[line]));
        }
        Self { rule_set, text, scene, for_own_rules, quiet, diagnostics }
    }

    /// Returns the diagnosis by the project's own rules and the built-in rules that `is_apt`
    /// accepts, or None if none of them matches.
    pub(crate) fn diagnose(&self, is_apt: impl Fn(&Rule) -> bool) -> Option<Diagnosis> {
        let whole = self.text.joined(self.text.lines.clone().into_bytes());
        let shown = Shown::new(&self.text.lines, self.diagnostics.first.as_ref(), self.scene);
        let matcher = Matcher { whole: View::new(&whole), scene: self.scene, shown: &shown };
        let [own, built_in] = self.rule_set.rule_groups();
        let mut matches = matcher.matches(own.failures(), &self.for_own_rules, 0..whole.len());
        let apt = built_in.failures().filter(|entry| is_apt(&entry.rule)).collect_vec();
        matches.extend(self.built_in_match(&matcher, &apt));

        let Match { rule, spans, placeholders, .. } = best(matches)?;
        let is_own = own.entries.iter().any(|entry| std::ptr::eq(&entry.rule, rule));
        let is_new = |advice: &str| is_own || !shown.has_setting_of(advice);
        let remedy = rule.remedy.iter().filter_map(|sentence| placeholders.text(sentence));
        let remedy = remedy.filter(|sentence| is_new(sentence)).join(" ");
        let cures = rule.cures.iter().filter_map(|form| placeholders.change(form));
        let cures = cures.filter(|change| is_own || !shown.has_all_of(change));
        let summary = rule.summary.iter().find_map(|summary| placeholders.text(summary));
        let Excerpt { headline, lines } =
            evidence::of(self.text, &self.diagnostics, &spans, is_own);
        Some(Diagnosis {
            rule: rule.name.clone(),
            remedy: Some(remedy).filter(|remedy| !remedy.is_empty()),
            cures: cures.unique_by(|change| format!("{change:?}")).map(Into::into).collect(),
            ..Diagnosis::plain(rule.cause, &summary.unwrap_or(headline), lines)
        })
    }

    /// Returns a diagnosis without a cause, which quotes the first error, or else the output of the
    /// command that failed. Returns None if the log shows neither.
    pub(crate) fn without_cause(&self) -> Option<Diagnosis> {
        let Excerpt { headline, lines } = match &self.diagnostics.first {
            Some(error) => evidence::of(
                self.text,
                &self.diagnostics,
                std::slice::from_ref(&error.message),
                false,
            ),
            None => {
                evidence::last_lines(&self.text.lines[self.diagnostics.last_output(self.text)?])
            }
        };
        Some(Diagnosis::plain(Cause::Unknown, &headline, lines))
    }

    fn built_in_match<'m>(
        &self,
        matcher: &Matcher<'m>,
        entries: &[&'m Entry],
    ) -> Option<Match<'m>> {
        let Diagnostics { first, reports, warnings, wrappers } = &self.diagnostics;
        let tool = first.as_ref().map(|error| error.tool);
        let find = |text: &[u8], part, wanted: &dyn Fn(&Rule) -> bool| {
            let entries =
                entries.iter().copied().filter(|entry| entry.suits(tool) && wanted(&entry.rule));
            matcher.matches(entries, text, part)
        };
        let (quiet, all) = (&self.quiet, 0..self.quiet.len());
        let Some(error) = first else {
            // No tool's format is in the log, so the rules decide which line is the error. A
            // program's warning counts only if the log has nothing worse.
            let without = |text: &[u8], lines: &[Range<usize>]| {
                let mut text = text.to_vec();
                lines.iter().for_each(|line| blank(&mut text[line.clone()]));
                text
            };
            let search = |text: &[u8]| {
                let mut matches = find(text, all.clone(), &|rule| !is_catch_all(rule));
                matches.extend(find(&without(text, wrappers), all.clone(), &is_catch_all));
                best(matches)
            };
            let worse = search(&without(quiet, warnings));
            let is_enough = warnings.is_empty()
                || worse.as_ref().is_some_and(|found| found.rule.rank < Rank::Faint);
            return if is_enough { worse } else { search(quiet) };
        };
        let is_sure = |rule: &Rule| rule.rank <= Rank::Normal && rule.cause != Cause::Unknown;
        let decisive = || best(find(quiet, all.clone(), &|rule| rule.rank == Rank::Decisive));
        // A program's own report is the first real error if a rule is sure of its cause.
        let reported = || {
            let start = reports.first()?.start;
            let mut only_reports = quiet[..error.context.start].to_vec();
            let gaps = reports
                .iter()
                .map(|line| line.end)
                .zip(reports.iter().skip(1).map(|line| line.start).chain([only_reports.len()]));
            gaps.collect_vec()
                .into_iter()
                .for_each(|(end, next)| blank(&mut only_reports[end..next.max(end)]));
            best(find(&only_reports, start..only_reports.len(), &is_sure))
        };
        decisive().or_else(reported).or_else(|| {
            // Apart from CMake's, a context is commands and source code, which can hold any words.
            let is_quoted =
                self.text.lines[error.context.clone()].trim_start().starts_with("CMake Error");
            let start = if is_quoted { error.context.start } else { error.start };
            best(find(quiet, start..error.notes.end, &|_| true))
        })
    }
}
