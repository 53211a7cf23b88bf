//! Decides whether the change caused a gated cell's failures.

use std::collections::BTreeSet;

use itertools::Itertools;
use kernelyard_model::{Cause, CellResult};
use kernelyard_reports::{Effect, GatedCell};

use super::{CandidateCell, Judged, Results, check_without_result, of_check};
use crate::{
    Purpose,
    gate::{
        Gate,
        attribution::{Evidence, TrialRequest},
        judged,
        lost_tests::MOST_NAMES,
        symptoms::{FailureSignature, Repetition},
    },
};

impl CandidateCell {
    pub(super) fn judge_failures<'g>(
        &'g self,
        result: &CellResult,
        results: &Results<'g, '_>,
    ) -> Judged<'g, GatedCell> {
        let worst = match (&self.change.allow_failure, result.failure()) {
            (Some(why), Some(check)) => {
                return Ok(of_check(result, Some(check), Effect::Allowed, why.clone()));
            }
            (Some(_), None) => None,
            (None, _) => self.worst_symptom(result, results)?,
        };
        Ok(match (worst, check_without_result(result, results.gate.require)) {
            (Some(new), _) if new.change == Effect::New => new,
            (_, Some(check)) => of_check(
                result,
                Some(check),
                Effect::Error,
                check.reason.clone().unwrap_or_default(),
            ),
            (Some(worst), None) => match self.why_base_is_unreliable(&worst, results.gate) {
                Some(why) => GatedCell { change: Effect::Error, reason: Some(why), ..worst },
                None => worst,
            },
            (None, None) => {
                let is_mended = |take: &Repetition| {
                    take.symptoms.iter().any(|symptom| symptom.is_cleared_in(result))
                };
                let is_fixed = !self.stored.is_empty() && self.stored.iter().all(is_mended);
                judged(self.cell(), if is_fixed { Effect::Fixed } else { Effect::None }, None)
            }
        })
    }

    /// Returns the reason, if any, why the base's result cannot be trusted to excuse the failure of
    /// `cell`.
    fn why_base_is_unreliable(&self, cell: &GatedCell, gate: &Gate) -> Option<String> {
        if let Some(name) = gate.lost_modules.first() {
            return Some(format!(
                "it fails, and the base cannot be tried without its submodule `{name}`"
            ));
        }
        // A missing secret cannot explain a diagnosed failure such as a compiler error.
        let is_explained = cell.diagnosis.as_ref().is_some_and(|diagnosis| {
            !matches!(
                diagnosis.cause,
                Cause::Unknown | Cause::TestFailure | Cause::Timeout | Cause::Network
            )
        });
        let name = self.withheld_secrets.first().filter(|_| !is_explained)?;
        Some(format!(
            "it fails on both sides, and an untrusted run does not get the secret `{name}`"
        ))
    }

    /// Judges the cell's most serious symptom. One new symptom decides the cell, without waiting
    /// for trials of the others.
    fn worst_symptom<'g>(
        &'g self,
        result: &CellResult,
        results: &Results<'g, '_>,
    ) -> Judged<'g, Option<GatedCell>> {
        let take = Repetition::of(result);
        // A pass in this run does not cancel an earlier failure of the same source.
        let earlier =
            self.failures.iter().filter(|repetition| repetition.packages == take.packages);
        let symptoms: BTreeSet<_> =
            earlier.chain([&take]).flat_map(|repetition| &repetition.symptoms).collect();

        let failed_tests: Option<Vec<_>> =
            symptoms.iter().map(|symptom| symptom.as_test()).collect();
        let [base, reruns] =
            [Purpose::Base, Purpose::Rerun].map(|purpose| self.ended_repetitions(purpose, results));
        let trials = base.iter().chain(&reruns).map(|trial| trial.cell.id.clone()).collect();
        let base = base.into_iter().map(Repetition::of).collect();
        let evidence = Evidence { own: &take, stored: &self.stored, base, first: result, reruns };
        let weigh = |symptom| match self.twin {
            Some(_) => evidence
                .weigh(symptom, self.flips.contains(symptom))
                .map(|judgement| (judgement, symptom)),
            None => Ok(((Effect::New, "the base does not have this cell".to_owned()), symptom)),
        };
        let (weighed, wanted): (Vec<_>, Vec<TrialRequest>) =
            symptoms.into_iter().map(weigh).partition_result();

        // `Effect` sorts the most serious first.
        let mut worst = weighed.into_iter().min_set_by_key(|((effect, _), _)| *effect).into_iter();
        let (worst, others) = (worst.next(), worst.map(|(_, symptom)| symptom));
        let others = others
            .filter(|symptom| matches!(symptom.sign, FailureSignature::Test(..)))
            .collect_vec();
        if !wanted.is_empty() && !matches!(worst, Some(((Effect::New, _), _))) {
            let takes = wanted
                .into_iter()
                .unique()
                .flat_map(|TrialRequest(purpose, count)| (0..count).map(move |nth| (purpose, nth)));
            let trial = |(purpose, nth)| {
                let mut trial = self.take(purpose, nth, result, results.gate);
                // The base's first run is whole, because it also shows which tests the change has lost.
                if let Some(tests) =
                    failed_tests.as_ref().filter(|_| (purpose, nth) != (Purpose::Base, 0))
                {
                    trial.cell.to_mut().keep_only_tests(tests);
                }
                trial
            };
            return Err(takes.unique().map(trial).collect());
        }
        Ok(worst.map(|((effect, why), symptom)| {
            let is_now = take.symptoms.contains(symptom);
            let when = if is_now { "fails" } else { "failed in an earlier run of this source" };
            let (check, mut why) =
                (symptom.check_in(result), format!("{symptom} {when}, and {why}"));
            if effect == Effect::New && !others.is_empty() {
                let more = if others.len() > MOST_NAMES { ", …" } else { "" };
                why += &format!(
                    "; also newly failing: {}{more}",
                    others.iter().take(MOST_NAMES).format(", ")
                );
            }
            let mut cell = of_check(result, check, effect, why);
            cell.diagnosis = symptom.diagnosis_in(result);
            GatedCell { trials, ..cell }
        }))
    }

    /// Returns the results of the repetitions for `purpose`, up to the first that has not ended.
    fn ended_repetitions<'r>(
        &self,
        purpose: Purpose,
        results: &Results<'_, 'r>,
    ) -> Vec<&'r CellResult> {
        let id = |nth| self.cell().id.variant(&format!("{purpose} {nth}"));
        (0..).map_while(|nth| results.ended.get(&id(nth)).copied()).collect()
    }
}
