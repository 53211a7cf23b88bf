//! Whether a change may be merged: each of its cells is run, and whatever fails is set against the base.

mod entrant;
mod symptoms;
mod weighing;

use std::collections::HashSet;

use itertools::Itertools;
use kernelyard_matrix::{
    Cell, CellOutcome, CellResult, Conclusions, Effect, GateVerdict, GatedCell, Gating, Origin,
    Pace, Plan, PlanError, Planner, Require, Trust, Verdict, count_each,
};
use serde::{Deserialize, Serialize};

use self::{
    entrant::{Entrant, Results},
    symptoms::Take,
};
use crate::{Answer, Next, Purpose, Room, Trial, TrialResult, compare};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Gate {
    source: String,
    #[serde(default)]
    pub(crate) trust: Trust,
    base: Origin,
    require: Require,
    entrants: Vec<Entrant>,
    /// The base's cells that the change does without.
    removed: Vec<Cell>,
    is_narrowed: bool,
    has_base_file: bool,
    lost_modules: Vec<String>,
}

/// A change as it is submitted.
pub struct Proposal<'a> {
    pub source: &'a str,
    pub file: &'a Planner<'a>,
    pub plan: Plan,
    /// Whether fewer cells were asked for than the file's plan has.
    pub is_narrowed: bool,
    /// The submodules that the base's snapshot lacks.
    pub lost_modules: Vec<String>,
}

impl Gate {
    /// `policy` is the base's file, if it has one that can be read.
    pub fn new(
        change: Proposal,
        base: Origin,
        policy: Option<&Planner>,
    ) -> Result<Self, PlanError> {
        let of_base = policy.map(Planner::plan).transpose()?;
        let require = of_base.as_ref().and_then(|plan| plan.require);
        let strength = |plan: &Plan| plan.coverage.map_or(u32::MAX, |it| it.strength);
        let covers_less =
            of_base.as_ref().is_some_and(|base| strength(&change.plan) < strength(base));
        let planned: HashSet<_> = change.plan.cells.iter().map(|it| it.cell.id.clone()).collect();
        let mut removed =
            of_base.into_iter().flat_map(|plan| plan.cells).map(|it| it.cell).collect_vec();
        // Two plans that cover as much may choose other cells of one matrix.
        removed.retain(|it| {
            !planned.contains(&it.id) && (covers_less || change.file.member(&it.axes).is_none())
        });
        Ok(Self {
            source: change.source.to_owned(),
            trust: Trust::Trusted,
            base,
            require: require.unwrap_or(Require::Passed),
            entrants: change.plan.cells.into_iter().map(|it| Entrant::new(it, policy)).collect(),
            removed,
            is_narrowed: change.is_narrowed,
            lost_modules: change.lost_modules,
            has_base_file: policy.is_some(),
        })
    }

    /// Makes all of its trials untrusted: the base's too, or the two would not compare.
    pub fn distrust(&mut self, discover_online: bool) {
        self.trust = Trust::Untrusted;
        let precedents = self.entrants.iter().filter_map(Entrant::setup_of_base).collect();
        self.entrants.iter_mut().for_each(|it| it.confine(discover_online, &precedents));
    }

    /// The work of the trials whose earlier results are worth having.
    pub fn works(&self) -> Vec<String> {
        self.entrants.iter().flat_map(|it| it.works(self)).flatten().collect()
    }

    /// Takes over what earlier runs saw of the base, and what has failed on this very change.
    pub fn remember(&mut self, earlier: &[TrialResult]) {
        let by_work = earlier.iter().into_group_map_by(|it| &it.result.work);
        let takes = |work: Option<String>| {
            let found = work.and_then(|work| by_work.get(&work)).into_iter().flatten();
            found.filter(|it| it.result.outcome.is_some()).map(|it| Take::of(&it.result)).collect()
        };
        let takes = self.entrants.iter().map(|it| it.works(self).map(takes)).collect_vec();
        for (entrant, [of_change, of_base]) in self.entrants.iter_mut().zip(takes) {
            entrant.remember(of_change, of_base);
        }
    }

    /// Notes what has flipped among `results`, which are all of one source that is not the change's.
    pub fn remember_flips(&mut self, results: &[CellResult]) {
        let by_cell = results.iter().into_group_map_by(|it| &it.cell.id);
        for entrant in &mut self.entrants {
            let own = by_cell.get(&entrant.cell().id).into_iter().flatten();
            entrant.remember_flips(&own.map(|it| Take::of(it)).collect_vec());
        }
    }

    pub(crate) fn next(&self, results: &[TrialResult], room: Room) -> Next<'_> {
        let (mut gating, wanted) = self.judge(results, room);
        if !wanted.is_empty() {
            return Next::Try(wanted);
        }
        let withheld = self.withheld(&gating, results, room);
        let verdict = *gating.verdict.get_or_insert(match withheld.is_empty() {
            true => GateVerdict::Pass,
            false => GateVerdict::Error,
        });
        if verdict == GateVerdict::Error {
            gating.notes.splice(..0, withheld);
        }
        let verdict = match verdict {
            GateVerdict::Pass => Verdict::Pass,
            GateVerdict::Block => Verdict::Fail,
            GateVerdict::Error => Verdict::Inconclusive,
        };
        let conclusions = Conclusions { gate: Some(gating), ..Conclusions::default() };
        let mut answer = Answer::of_inquiry(true, results, room, conclusions);
        answer.tally = count_each(own(results).filter_map(|it| it.outcome));
        answer.verdict = verdict;
        Next::Answer(answer)
    }

    /// What is sure already.
    pub fn so_far(&self, results: &[TrialResult]) -> Gating {
        self.judge(results, Room::IdleSlots(0)).0
    }

    fn judge(&self, results: &[TrialResult], room: Room) -> (Gating, Vec<Trial<'_>>) {
        let benches = self.entrants.iter().map(Entrant::benches).sum();
        let results = Results { gate: self, ended: compare::ended(results), benches };

        let notes = [
            (
                !self.has_base_file,
                "the base has no kernelyard.toml there that can be read, so every failure is new",
            ),
            (self.source == self.base.source, "the source is the same as the base's"),
        ];
        let (cells, regressions, undecided, kernels) = Default::default();
        let notes = those_that_hold(&notes);
        let mut gating = Gating {
            verdict: None,
            notes,
            base: self.base.clone(),
            cells,
            regressions,
            undecided,
            kernels,
        };
        let mut wanted = Vec::new();
        for entrant in &self.entrants {
            match entrant.judge(&results) {
                Ok((cell, comparison)) => {
                    let with = |outcome| {
                        comparison
                            .benchmarks
                            .iter()
                            .filter(move |it| it.outcome == outcome)
                            .cloned()
                    };
                    gating.regressions.extend(with(Pace::Slower));
                    gating.undecided.extend(with(Pace::Undecided));
                    gating.kernels.extend(comparison.kernels);
                    gating.cells.push(cell);
                }
                Err(_) if room == Room::Closed => {
                    gating.cells.push(judged(
                        entrant.cell(),
                        Effect::Error,
                        Some("the run was cancelled".into()),
                    ));
                }
                Err(trials) => wanted.extend(trials),
            }
        }
        gating.cells.extend(self.removed.iter().map(|cell| judged(cell, Effect::Removed, None)));
        let blocks = !gating.regressions.is_empty()
            || gating.cells.iter().any(|it| it.change == Effect::New);
        gating.verdict = blocks.then_some(GateVerdict::Block);
        (gating, wanted)
    }

    /// Why a change that nothing blocks does not pass either.
    fn withheld(&self, gating: &Gating, results: &[TrialResult], room: Room) -> Vec<String> {
        let has_passed = |it: &CellResult| match self.require {
            Require::Passed => it.outcome == Some(CellOutcome::Passed),
            Require::Built => it.is_sound(),
        };
        let reasons = [
            (room == Room::Closed, "the run was cancelled"),
            (
                gating.cells.iter().any(|it| it.change == Effect::Error),
                "not every cell could be judged",
            ),
            (self.is_narrowed, "the run was narrowed by --where or --cover"),
            (!own(results).any(has_passed), "no cell has passed"),
            (
                self.require == Require::Passed
                    && own(results).any(|it| it.outcome == Some(CellOutcome::Built))
                    && gating.cells.iter().any(|it| it.change == Effect::Error),
                "to gate on the build alone, give the plan `require = \"built\"` in the base's file",
            ),
        ];
        those_that_hold(&reasons)
    }
}

fn those_that_hold(statements: &[(bool, &str)]) -> Vec<String> {
    statements.iter().filter(|(holds, _)| *holds).map(|(_, text)| (*text).to_owned()).collect()
}

/// The change's cells, without what was run to judge them.
fn own(results: &[TrialResult]) -> impl Iterator<Item = &CellResult> {
    results.iter().filter(|it| it.purpose == Purpose::Plan).map(|it| &it.result)
}

fn judged(cell: &Cell, change: Effect, reason: Option<String>) -> GatedCell {
    let (check_title, diagnosis, trials, removed_checks, altered_checks) = Default::default();
    GatedCell {
        cell: cell.clone(),
        change,
        reason,
        check_title,
        diagnosis,
        trials,
        removed_checks,
        altered_checks,
    }
}
