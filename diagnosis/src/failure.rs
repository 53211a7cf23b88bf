//! Diagnoses a log: finds its first real error, and then the rule that names that error's cause.

use std::{iter::successors, ops::Range};

use itertools::Itertools;
use kernelyard_matrix::{Rank, Rule};
use kernelyard_model::{Cause, Diagnosis};

use crate::{
    RuleSet,
    diagnostics::Diagnostics,
    evidence::{self, Excerpt},
    matching::{Match, Matcher, best},
    noise,
    placeholders::FailureContext,
    search::Search,
    shown::Shown,
    tidy::Text,
    view::View,
};

/// How many errors in a row may be taken to be harmless.
const MOST_SURVIVED: usize = 2;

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
        let diagnosis = self.diagnose_first(&self.diagnostics, &is_apt);
        if diagnosis.as_ref().is_some_and(|own| own.cause != Cause::Unknown) {
            return diagnosis;
        }
        // An error that no rule knows may have been harmless, if a rule is sure of a later one.
        let survived = |earlier: &Diagnostics| earlier.if_survived(self.text);
        let is_sure = |rule: &Rule| is_apt(rule) && rule.rank <= Rank::Normal;
        let later = successors(survived(&self.diagnostics), survived).take(MOST_SURVIVED);
        let mut later = later.filter_map(|diagnostics| self.diagnose_first(&diagnostics, &is_sure));
        later.find(|own| own.cause != Cause::Unknown).or(diagnosis)
    }

    fn diagnose_first(
        &self,
        diagnostics: &Diagnostics,
        is_apt: &dyn Fn(&Rule) -> bool,
    ) -> Option<Diagnosis> {
        let whole = self.text.joined(self.text.lines.clone().into_bytes());
        let shown = Shown::new(&self.text.lines, diagnostics.first.as_ref(), self.scene);
        let matcher = Matcher { whole: View::new(&whole), scene: self.scene, shown: &shown };
        let [own, built_in] = self.rule_set.rule_groups();
        let mut matches = matcher.matches(own.failures(), &self.for_own_rules, 0..whole.len());
        let apt = built_in.failures().filter(|entry| is_apt(&entry.rule));
        matches.extend(Search::new(&matcher, apt, &self.quiet, diagnostics).best());

        let Match { rule, spans, placeholders, .. } = best(matches)?;
        let is_own = own.entries.iter().any(|entry| std::ptr::eq(&entry.rule, rule));
        let is_new = |advice: &str| is_own || !shown.has_setting_of(advice);
        let remedy = rule.remedy.iter().filter_map(|sentence| placeholders.text(sentence));
        let remedy = remedy.filter(|sentence| is_new(sentence)).join(" ");
        let cures = rule.cures.iter().filter_map(|form| placeholders.change(form));
        let cures = cures.filter(|change| is_own || !shown.has_all_of(change));
        let summary = rule.summary.iter().find_map(|summary| placeholders.text(summary));
        let Excerpt { headline, lines } = evidence::of(self.text, diagnostics, &spans, is_own);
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
}
