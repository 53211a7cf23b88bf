//! Judges one cell of a gate, and requests the trials that are needed to do so.

mod failures;
mod slowdowns;

use std::{
    borrow::Cow,
    collections::{BTreeSet, HashMap},
};

use itertools::Itertools;
use kernelyard_builds::build_system;
use kernelyard_matrix::{CheckChanges, PlannedCell, Planner, TrustedSetups};
use kernelyard_model::{
    Cell, CellId, CellOutcome, CellResult, Check, CheckResult, Outcome, Require,
};
use kernelyard_reports::{Comparison, Effect, GatedCell};
use regex::RegexSet;
use serde::{Deserialize, Serialize};

use super::{
    Gate, judged,
    lost_tests::{LostTests, TestList},
    symptoms::{Repetition, Symptom},
};
use crate::{Purpose, Trial};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct CandidateCell {
    /// The change's cell, held to the requirements of the base's `kernelyard.toml`.
    change: PlannedCell,
    amendments: CheckChanges,
    /// The same cell on the base, if the base has it.
    twin: Option<PlannedCell>,
    /// From earlier runs: `failures` holds the change's own test and bench failures, `stored` the
    /// base's results, and `flips` the symptoms that were flaky before the change.
    failures: Vec<Repetition>,
    stored: Vec<Repetition>,
    flips: BTreeSet<Symptom>,
    /// For a new cell that replaces a removed cell: the same axes, planned with the base's
    /// `kernelyard.toml`.
    stand_in: Option<PlannedCell>,
    /// The index in the gate's `test_lists` of the base's tests, as earlier runs saw them.
    pub known_tests: Option<usize>,
    /// The secrets that `kernelyard.toml` names, and that an untrusted run does not get.
    #[serde(default)]
    withheld_secrets: Vec<String>,
}

pub(super) struct Results<'g, 'r> {
    pub gate: &'g Gate,
    pub ended: HashMap<&'r CellId, &'r CellResult>,
    /// The number of benches that the whole gate compares.
    pub benches: u32,
    /// Matches the names of the tests that the change may skip or remove.
    pub retired_tests: RegexSet,
}

/// A judgement, or the trials that must end before it can be made.
type Judged<'g, T> = Result<T, Vec<Trial<'g>>>;

impl CandidateCell {
    /// `replaces_cells` tells whether the change has removed any of the base's cells.
    pub(super) fn new(
        mut change: PlannedCell,
        policy: Option<&Planner>,
        replaces_cells: bool,
    ) -> Self {
        let twin = policy.and_then(|planner| planner.member(&change.cell.axes));
        let closest_cell = twin.clone().or_else(|| policy?.closest_cell(&change.cell.axes));
        let amendments = change.enforce_policy(closest_cell.as_ref());
        // A new cell does not inherit `allow_failure` from a similar cell of the base.
        change.allow_failure.take_if(|_| twin.is_none());
        let stand_in = closest_cell.filter(|_| twin.is_none() && replaces_cells);
        let (failures, stored, flips, known_tests, withheld_secrets) = Default::default();
        Self {
            change,
            amendments,
            twin,
            failures,
            stored,
            flips,
            stand_in,
            known_tests,
            withheld_secrets,
        }
    }

    pub(super) fn cell(&self) -> &Cell {
        &self.change.cell
    }

    pub(super) fn on_base(&self) -> Option<&PlannedCell> {
        self.twin.as_ref()
    }

    pub(super) fn confine(&mut self, discover_online: bool, trusted: &TrustedSetups) {
        self.withheld_secrets.clone_from(&self.change.secrets);
        for cell in self.twin.iter_mut().chain(&mut self.stand_in).chain([&mut self.change]) {
            cell.confine(discover_online, trusted);
        }
    }

    /// Returns the `Trial::work` of this cell on the change and on the base.
    pub(super) fn works(&self, gate: &Gate) -> [Option<String>; 2] {
        [(Some(&self.change), &gate.source), (self.twin.as_ref(), &gate.base.source)].map(
            |(cell, source)| {
                Some(Trial { cell: Cow::Borrowed(cell?), source, purpose: Purpose::Plan }.work())
            },
        )
    }

    pub(super) fn remember(&mut self, mut of_change: Vec<Repetition>, of_base: Vec<Repetition>) {
        for Repetition { symptoms, deprived, .. } in &mut of_change {
            symptoms.retain(|symptom| symptom.is_on_device() && !deprived.contains(symptom));
        }
        of_change.retain(|take| !take.symptoms.is_empty());
        (self.failures, self.stored) = (of_change, of_base);
    }

    pub(super) fn remember_flips(&mut self, takes: &[Repetition]) {
        for take in takes {
            let alike = takes.iter().filter(|other| other.packages == take.packages);
            let flips =
                |symptom: &&Symptom| alike.clone().any(|other| other.shows(symptom) == Some(false));
            self.flips.extend(take.symptoms.iter().filter(flips).cloned());
        }
    }

    pub(super) fn benches(&self) -> u32 {
        self.change.steps.iter().filter(|step| step.bench.is_some()).count() as u32
    }

    pub(super) fn judge<'g>(
        &'g self,
        results: &Results<'g, '_>,
    ) -> Judged<'g, (GatedCell, Comparison)> {
        let Some(&result) = results.ended.get(&self.cell().id) else {
            let (cell, source) = (Cow::Borrowed(&self.change), &results.gate.source);
            return Err(vec![Trial { cell, source, purpose: Purpose::Plan }]);
        };
        let mut cell = self.judge_failures(result, results)?;
        self.judge_lost_tests(&mut cell, result, results)?;
        self.judge_lost_gpu(&mut cell, result, results)?;
        let has_built = result.failure().is_none_or(|check| !check.name.is_in_build_job());
        let is_open = !matches!(cell.change, Effect::New | Effect::Error | Effect::Allowed);
        let comparison = match is_open && has_built && result.outcome != Some(CellOutcome::Built) {
            true => self.judge_performance(&mut cell, result, results)?,
            false => Comparison::default(),
        };
        let CheckChanges { removed, altered } = self.amendments.clone();
        Ok((GatedCell { removed_checks: removed, altered_checks: altered, ..cell }, comparison))
    }

    /// Records the base's tests that no longer run in `cell`, and marks the cell as blocking if
    /// they may not be dropped.
    fn judge_lost_tests<'g>(
        &'g self,
        cell: &mut GatedCell,
        result: &CellResult,
        results: &Results<'g, '_>,
    ) -> Judged<'g, ()> {
        let (gate, own) = (results.gate, TestList::of(result));
        let has_tested = !own.is_empty()
            || result
                .checks
                .iter()
                .any(|check| check.name.yields_tests() && check.outcome == Some(Outcome::Passed));
        let base = self.twin.as_ref().or(self.stand_in.as_ref());
        let lists_tests = base.is_some_and(|base| {
            base.steps.iter().any(|step| build_system(base.setup.build_system).lists_tests(step))
        });
        let known = self.known_tests.map(|at| &gate.test_lists[at]);
        // An earlier run may have used another GPU, so its test list can clear the change but
        // cannot block it.
        if !has_tested
            || !lists_tests
            || self.works(gate).iter().all_equal()
            || known.is_some_and(|known| known.clears(&own))
        {
            return Ok(());
        }

        let trial = self.take(Purpose::Base, 0, result, gate);
        let id = &trial.cell.cell.id;
        let Some(&base) = results.ended.get(id) else { return Err(vec![trial]) };
        if !cell.trials.contains(id) {
            cell.trials.push(id.clone());
        }
        let listed = TestList::of(base);
        let lost = LostTests::between(&listed, &own);
        let excuse = Repetition::of(base).excuse.filter(|_| listed.is_empty());
        let finding = match (lost.objection(&results.retired_tests), excuse) {
            (Some(why), _) => Some((Effect::New, why)),
            (None, Some(why)) => {
                Some((Effect::Error, format!("the base's tests could not be listed: {why}")))
            }
            (None, None) => None,
        };
        // `Effect` sorts the most serious first.
        if let Some((effect, why)) = finding
            && effect < cell.change
            && self.change.allow_failure.is_none()
        {
            let trials = std::mem::take(&mut cell.trials);
            *cell = GatedCell { trials, ..judged(self.cell(), effect, Some(why)) };
        }
        (cell.skipped_tests, cell.missing_tests) = (lost.skipped, lost.missing);
        Ok(())
    }

    /// Marks `cell` as blocking if no GPU can run the change's code but a GPU can run the base's.
    fn judge_lost_gpu<'g>(
        &'g self,
        cell: &mut GatedCell,
        result: &CellResult,
        results: &Results<'g, '_>,
    ) -> Judged<'g, ()> {
        // A check that was not run has a diagnosis only if no GPU could run its code.
        let is_refused = |check: &&CheckResult| {
            check.outcome == Some(Outcome::NotRun) && check.diagnosis.is_some()
        };
        let Some(refused) = result.checks.iter().find(is_refused) else { return Ok(()) };
        let is_accepted = self.change.allow_failure.is_some() || results.retired_tests.is_match("");
        if self.twin.is_none() || is_accepted || cell.change == Effect::New {
            return Ok(());
        }
        let mut trial = self.take(Purpose::Base, 0, result, results.gate);
        // Allow any node, because the node that reported the check as not run may have no GPU at
        // all.
        trial.cell.to_mut().needs.node = None;
        let id = &trial.cell.cell.id;
        let Some(&base) = results.ended.get(id) else { return Err(vec![trial]) };
        let has_run = |check: &CheckResult| {
            check.title() == refused.title()
                && matches!(check.outcome, Some(Outcome::Passed | Outcome::Failed))
        };
        if base.checks.iter().any(has_run) {
            let why = format!(
                "{} ran on the base, and now {}",
                refused.title(),
                refused.reason.as_deref().unwrap_or_default()
            );
            *cell = GatedCell {
                trials: vec![id.clone()],
                ..of_check(result, Some(refused), Effect::New, why)
            };
        }
        Ok(())
    }

    /// Returns a trial that repeats the cell, on the base or on the change, on the node where the
    /// cell failed.
    fn take<'g>(
        &self,
        purpose: Purpose,
        nth: usize,
        failed: &CellResult,
        gate: &'g Gate,
    ) -> Trial<'g> {
        let (cell, source) = match (purpose, self.twin.as_ref().or(self.stand_in.as_ref())) {
            (Purpose::Base, Some(twin)) => (twin, &gate.base.source),
            _ => (&self.change, &gate.source),
        };
        let mut cell = cell.as_repetition(&format!("{purpose} {nth}"));
        cell.needs.node.clone_from(&failed.facts.node);
        Trial { cell: Cow::Owned(cell), source, purpose }
    }
}

fn of_check(
    result: &CellResult,
    check: Option<&CheckResult>,
    effect: Effect,
    why: String,
) -> GatedCell {
    let (title, diagnosis) =
        (check.map(CheckResult::title), check.and_then(|check| check.diagnosis.clone()));
    GatedCell { check_title: title, diagnosis, ..judged(&result.cell, effect, Some(why)) }
}

/// Returns a check that should have given a result but did not, unless an earlier check's failure
/// is the reason.
fn check_without_result(result: &CellResult, require: Require) -> Option<&CheckResult> {
    let is_blocked = |check: Check| result.failure().is_some_and(|failed| check.needs(failed.name));
    let is_built = result.outcome != Some(CellOutcome::NotRun)
        && !result
            .checks
            .iter()
            .any(|check| check.name.is_in_build_job() && check.outcome == Some(Outcome::NotRun));
    result.checks.iter().find(|check| match check.outcome {
        Some(Outcome::Error | Outcome::Cancelled) => true,
        Some(Outcome::NotRun) if result.failure().is_some_and(|failure| failure.on_base) => false,
        Some(Outcome::NotRun) => {
            !is_blocked(check.name) && (require == Require::Passed || !is_built) && !check.on_base
        }
        _ => false,
    })
}
