//! One cell of a gate: the trials that it takes to judge it, and what they come to.

use std::{
    borrow::Cow,
    collections::{BTreeSet, HashMap},
};

use itertools::Itertools;
use kernelyard_matrix::{
    Amendments, Cell, CellId, CellOutcome, CellResult, Check, CheckResult, Comparison, Effect,
    GatedCell, Outcome, PlannedCell, Planner, Precedents, Require, Setup,
};
use serde::{Deserialize, Serialize};

use super::{
    Gate, judged,
    symptoms::{Symptom, Take},
    weighing::{Evidence, Want},
};
use crate::{Purpose, Trial, compare};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Entrant {
    /// Held to the base's file.
    change: PlannedCell,
    amendments: Amendments,
    /// The same cell of the base, if it has that.
    twin: Option<PlannedCell>,
    /// From earlier runs: the change's own failures on a device, the base, and what has flipped before it.
    failures: Vec<Take>,
    stored: Vec<Take>,
    flips: BTreeSet<Symptom>,
}

pub(super) struct Results<'g, 'r> {
    pub gate: &'g Gate,
    pub ended: HashMap<&'r CellId, &'r CellResult>,
    /// How many the whole gate compares.
    pub benches: u32,
}

/// Something that has been judged, or the trials that it waits for.
type Judged<'g, T> = Result<T, Vec<Trial<'g>>>;

impl Entrant {
    pub(super) fn new(mut change: PlannedCell, policy: Option<&Planner>) -> Self {
        let twin = policy.and_then(|it| it.member(&change.cell.axes));
        let likeness = twin.clone().or_else(|| policy?.likeness(&change.cell.axes));
        let amendments = change.hold_to(likeness.as_ref());
        // What excuses another cell does not excuse this one.
        change.allow_failure.take_if(|_| twin.is_none());
        let (failures, stored, flips) = Default::default();
        Self { change, amendments, twin, failures, stored, flips }
    }

    pub(super) fn cell(&self) -> &Cell {
        &self.change.cell
    }

    pub(super) fn setup_of_base(&self) -> Option<&Setup> {
        self.twin.as_ref().map(|twin| &twin.setup)
    }

    pub(super) fn confine(&mut self, discover_online: bool, precedents: &Precedents) {
        for cell in self.twin.iter_mut().chain([&mut self.change]) {
            cell.confine(discover_online, precedents);
        }
    }

    /// On the change, and on the base.
    pub(super) fn works(&self, gate: &Gate) -> [Option<String>; 2] {
        [(Some(&self.change), &gate.source), (self.twin.as_ref(), &gate.base.source)].map(
            |(cell, source)| {
                Some(Trial { cell: Cow::Borrowed(cell?), source, purpose: Purpose::Plan }.work())
            },
        )
    }

    pub(super) fn remember(&mut self, mut of_change: Vec<Take>, of_base: Vec<Take>) {
        of_change.iter_mut().for_each(|take| take.symptoms.retain(Symptom::is_on_device));
        of_change.retain(|take| !take.symptoms.is_empty());
        (self.failures, self.stored) = (of_change, of_base);
    }

    pub(super) fn remember_flips(&mut self, takes: &[Take]) {
        for take in takes {
            let alike = takes.iter().filter(|other| other.packages == take.packages);
            let flips = |it: &&Symptom| alike.clone().any(|other| other.shows(it) == Some(false));
            self.flips.extend(take.symptoms.iter().filter(flips).cloned());
        }
    }

    pub(super) fn benches(&self) -> u32 {
        self.change.steps.iter().filter(|it| it.bench.is_some()).count() as u32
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
        let has_built = result.failure().is_none_or(|check| check.name >= Check::Test);
        let is_open = !matches!(cell.change, Effect::New | Effect::Error | Effect::Allowed);
        let comparison = match is_open && has_built && result.outcome != Some(CellOutcome::Built) {
            true => self.judge_pace(&mut cell, result, results)?,
            false => Comparison::default(),
        };
        let Amendments { removed, altered } = self.amendments.clone();
        Ok((GatedCell { removed_checks: removed, altered_checks: altered, ..cell }, comparison))
    }

    fn judge_failures<'g>(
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
        Ok(match (worst, shortfall(result, results.gate.require)) {
            (Some(new), _) if new.change == Effect::New => new,
            (_, Some(check)) => of_check(
                result,
                Some(check),
                Effect::Error,
                check.reason.clone().unwrap_or_default(),
            ),
            (Some(worst), None) => match results.gate.lost_modules.first() {
                Some(name) => {
                    let why = format!(
                        "it fails, and the base cannot be tried without its submodule `{name}`"
                    );
                    GatedCell { change: Effect::Error, reason: Some(why), ..worst }
                }
                None => worst,
            },
            (None, None) => {
                let is_mended =
                    |take: &Take| take.symptoms.iter().any(|it| it.is_cleared_in(result));
                let is_fixed = !self.stored.is_empty() && self.stored.iter().all(is_mended);
                judged(self.cell(), if is_fixed { Effect::Fixed } else { Effect::None }, None)
            }
        })
    }

    /// One that is new is enough, whatever the others would turn out to be.
    fn worst_symptom<'g>(
        &'g self,
        result: &CellResult,
        results: &Results<'g, '_>,
    ) -> Judged<'g, Option<GatedCell>> {
        let take = Take::of(result);
        // Passing this time does not undo a failure of this very source.
        let earlier = self.failures.iter().filter(|it| it.packages == take.packages);
        let symptoms: BTreeSet<_> = earlier.chain([&take]).flat_map(|it| &it.symptoms).collect();

        let [base, reruns] =
            [Purpose::Base, Purpose::Rerun].map(|it| self.ended_takes(it, results));
        let trials = base.iter().chain(&reruns).map(|it| it.cell.id.clone()).collect();
        let base = base.into_iter().map(Take::of).collect();
        let evidence = Evidence {
            packages: &take.packages,
            stored: &self.stored,
            base,
            first: result,
            reruns,
        };
        let weigh = |symptom| match self.twin {
            Some(_) => {
                evidence.weigh(symptom, self.flips.contains(symptom)).map(|it| (it, symptom))
            }
            None => Ok(((Effect::New, "the base does not have this cell".to_owned()), symptom)),
        };
        let (weighed, wanted): (Vec<_>, Vec<Want>) =
            symptoms.into_iter().map(weigh).partition_result();

        // Effects are ordered with the weightiest first.
        let worst = weighed.into_iter().min_by_key(|((effect, _), _)| *effect);
        if !wanted.is_empty() && !matches!(worst, Some(((Effect::New, _), _))) {
            let takes = wanted
                .into_iter()
                .unique()
                .flat_map(|Want(purpose, count)| (0..count).map(move |nth| (purpose, nth)));
            return Err(takes
                .unique()
                .map(|(purpose, nth)| self.take(purpose, nth, result, results.gate))
                .collect());
        }
        Ok(worst.map(|((effect, why), symptom)| {
            let is_now = take.symptoms.contains(symptom);
            let when = if is_now { "fails" } else { "failed in an earlier run of this source" };
            let mut cell = of_check(
                result,
                symptom.check_in(result),
                effect,
                format!("{symptom} {when}, and {why}"),
            );
            // The evidence is the output of the first test to fail.
            if !symptom.is_first_in(result) {
                cell.diagnosis.iter_mut().for_each(|it| it.evidence.clear());
            }
            GatedCell { trials, ..cell }
        }))
    }

    /// Compares the benches, and amends the `cell` if that could not be done.
    fn judge_pace<'g>(
        &'g self,
        cell: &mut GatedCell,
        first: &CellResult,
        results: &Results<'g, '_>,
    ) -> Judged<'g, Comparison> {
        if self.benches() == 0 {
            return Ok(Comparison::default());
        }
        // A cell that the base lacks, as after a toolkit's bump, can still be built on its source.
        let twin = self.twin.as_ref().unwrap_or(&self.change).clone();
        let Gate { source, base, .. } = results.gate;
        let mut planned = self.change.as_take("compared").against(twin, &base.source);
        planned
            .steps
            .iter_mut()
            .flat_map(|it| &mut it.bench)
            .for_each(|it| it.among = results.benches);
        let Some(&result) = results.ended.get(&planned.cell.id) else {
            return Err(vec![Trial {
                cell: Cow::Owned(planned),
                source,
                purpose: Purpose::Compare,
            }]);
        };

        let had_failed = |check: &CheckResult| {
            first.checks.iter().any(|it| it.title() == check.title() && it.outcome == check.outcome)
        };
        let mut failed = result.checks.iter().filter(|it| it.outcome == Some(Outcome::Failed));
        let comparison = compare::of_cell(&self.cell().id, &planned, result);
        let short = shortfall(result, Require::Passed).and_then(|check| check.reason.as_deref());
        let trials = [std::mem::take(&mut cell.trials), vec![planned.cell.id.clone()]].concat();
        if let Some(check) = failed.clone().find(|it| !it.on_base && !had_failed(it)) {
            let why = check.reason.as_deref().unwrap_or_default();
            *cell = of_check(
                first,
                Some(check),
                Effect::New,
                format!("{} fails beside the base: {why}", check.title()),
            );
        } else if let Some(why) = short.or(comparison.blindness()) {
            *cell = judged(
                self.cell(),
                Effect::Error,
                Some(format!("its benches could not be compared: {why}")),
            );
        } else if let Some(check) = failed.find(|it| it.on_base) {
            cell.reason
                .get_or_insert(format!("not every bench was compared, as {}", check.as_obstacle()));
        }
        cell.trials = trials;
        Ok(comparison)
    }

    /// The cell again, on the base or on the change, and on the node where it has failed.
    fn take<'g>(
        &self,
        purpose: Purpose,
        nth: usize,
        failed: &CellResult,
        gate: &'g Gate,
    ) -> Trial<'g> {
        let (cell, source) = match (purpose, &self.twin) {
            (Purpose::Base, Some(twin)) => (twin, &gate.base.source),
            _ => (&self.change, &gate.source),
        };
        let mut cell = cell.as_take(&format!("{purpose} {nth}"));
        cell.needs.node.clone_from(&failed.facts.node);
        Trial { cell: Cow::Owned(cell), source, purpose }
    }

    /// As far as they have ended without a gap.
    fn ended_takes<'r>(&self, purpose: Purpose, results: &Results<'_, 'r>) -> Vec<&'r CellResult> {
        let id = |nth| self.cell().id.variant(&format!("{purpose} {nth}"));
        (0..).map_while(|nth| results.ended.get(&id(nth)).copied()).collect()
    }
}

fn of_check(
    result: &CellResult,
    check: Option<&CheckResult>,
    effect: Effect,
    why: String,
) -> GatedCell {
    let (title, diagnosis) =
        (check.map(CheckResult::title), check.and_then(|it| it.diagnosis.clone()));
    GatedCell { check_title: title, diagnosis, ..judged(&result.cell, effect, Some(why)) }
}

/// A check that should have told something and did not, through no failure of an earlier one.
fn shortfall(result: &CellResult, require: Require) -> Option<&CheckResult> {
    let last = result.failure().map_or(Check::Bench, |failure| failure.name);
    let is_built = !result
        .checks
        .iter()
        .any(|it| it.name <= Check::Compile && it.outcome == Some(Outcome::NotRun));
    result.checks.iter().find(|check| match check.outcome {
        Some(Outcome::Error | Outcome::Cancelled) => true,
        Some(Outcome::NotRun) if result.failure().is_some_and(|it| it.on_base) => false,
        Some(Outcome::NotRun) => {
            check.name <= last && (require == Require::Passed || !is_built) && !check.on_base
        }
        _ => false,
    })
}
