//! A survey: maps the set-ups that a project supports, by running a small part of a very large matrix.

mod claims;
mod downloads;
mod findings;
mod guard_plan;
mod new_releases;
mod results;
mod search;
#[cfg(test)]
mod simulation;
mod steps;
#[cfg(test)]
mod tests;

use std::borrow::Cow;

use itertools::Itertools;
use jiff::Timestamp;
use kernelyard_matrix::{PinnedFile, PlanError, PlannedCell, Planner, WideMatrix, Widening};
use kernelyard_model::{CellResult, Change, Check, Verdict, count_each};
use kernelyard_reports::{EarlierRun, SurveyedCell};
use serde::{Deserialize, Serialize};

pub use self::claims::Minimum;
use self::{
    new_releases::Previous,
    results::Results,
    search::Space,
    steps::{Step, Stop},
};
use crate::{Answer, Capacity, Next, Purpose, Trial, TrialResult, result_summary::ResultSummary};

// The benchmark includes `simulation`, and has this crate under the same name.
#[cfg(test)]
use crate as verdicts;

const DEFAULT_BUILDS: usize = 2_000;
/// The fewest and the most cells in a round. Small rounds need fewer builds, and large ones fill a fleet.
const ROUND: [usize; 2] = [4, 32];

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Survey {
    source: String,
    matrix: WideMatrix,
    /// The last check that the cells have.
    last_check: Check,
    /// Whether the cells are mapped as far as `discover` before any of them goes further.
    configures_first: bool,
    /// The results of earlier runs that did the same work.
    known: Vec<SurveyedCell>,
    /// Set if only the releases that an earlier survey lacks are to be tried.
    previous: Option<Previous>,
    pub minimums: Vec<Minimum>,
    pub max_builds: Option<usize>,
    pub deadline: Option<Timestamp>,
    /// Whether the request asks for less than the file and its plan would give.
    is_narrowed: bool,
    /// Whether values have been left out, because their downloads would exceed the budget.
    is_short_of_downloads: bool,
}

impl Survey {
    pub fn new(file: &PinnedFile, source: &str, widening: &Widening) -> Result<Self, PlanError> {
        let matrix = file.planner()?.widen(widening)?;
        let planner = file.planner()?.for_survey(matrix.through);
        let space = Space::of(&matrix);
        let ends = [space.row(0), space.row(space.len() - 1)];
        let rows = matrix.usual_cells.iter().map(Vec::as_slice).chain(ends);
        let cells = rows.flat_map(|row| planner.cell(&matrix.cell(row), &Change::default()));
        let checks = cells.flat_map(|planned| planned.steps).map(|step| step.check).collect_vec();
        let last_check =
            checks.iter().copied().max_by_key(|check| check.depth()).unwrap_or(matrix.through);
        Ok(Self {
            source: source.to_owned(),
            matrix,
            last_check,
            configures_first: checks.contains(&Check::Discover) && last_check != Check::Discover,
            known: Vec::new(),
            previous: None,
            minimums: Vec::new(),
            max_builds: None,
            deadline: None,
            is_narrowed: !widening.axes.is_empty()
                || widening.selector.text().is_some()
                || widening.through.is_some(),
            is_short_of_downloads: false,
        })
    }

    /// Reuses those of an earlier run's results that did the same work as a trial of this survey would.
    pub fn remember(&mut self, file: &PinnedFile, run: &EarlierRun, results: &[CellResult]) {
        let Ok(planner) = self.planner(file) else { return };
        for result in results.iter().filter(|result| ResultSummary::repeats(result)) {
            let row = self
                .matrix
                .row(&result.cell.axes)
                .or_else(|| self.matrix.row(&result.cell.resolved));
            let Some(row) = row else { continue };
            let trials = [Purpose::Configure, Purpose::Survey].into_iter();
            let mut trials =
                trials.filter_map(|purpose| self.trial(&planner, &row, purpose, &self.source));
            if trials.any(|trial| trial.work() == result.work) {
                let known = results::surveyed(result, self.matrix.cell(&row)).ok();
                self.known.extend(
                    known.map(|known| SurveyedCell { earlier: Some(run.clone()), ..known }),
                );
            }
        }
    }

    fn planner<'a>(&self, file: &'a PinnedFile) -> Result<Planner<'a>, PlanError> {
        Ok(file.planner()?.for_survey(self.matrix.through))
    }

    fn plan(&self, planner: &Planner, row: &[u16]) -> Option<PlannedCell> {
        planner.cell(&self.matrix.cell(row), &Change::default()).ok()
    }

    fn trial<'a>(
        &self,
        planner: &Planner,
        row: &[u16],
        purpose: Purpose,
        source: &'a str,
    ) -> Option<Trial<'a>> {
        let mut cell = self.plan(planner, row)?;
        if purpose == Purpose::Configure && cell.steps.iter().any(|step| step.check.configures()) {
            cell = self.plan(&planner.clone().for_survey(Check::Discover), row)?;
        }
        // The same cell may also be run in full, and two trials of a run cannot share an id.
        if matches!(purpose, Purpose::Configure | Purpose::BelowMinimum) {
            cell = cell.as_repetition(&purpose.to_string());
        }
        Some(Trial { cell: Cow::Owned(cell), source, purpose })
    }

    /// Returns the depths of the checks that the cells are taken through, one after the other.
    fn stages(&self) -> Vec<usize> {
        let first = self.configures_first.then_some(Check::Discover);
        first.into_iter().chain([self.matrix.through]).map(Check::depth).collect()
    }

    pub(crate) fn next(
        &self,
        file: &PinnedFile,
        trials: &[TrialResult],
        capacity: Capacity,
    ) -> Next<'_> {
        if capacity != Capacity::OutOfTime
            && trials.iter().any(|trial| trial.result.outcome.is_none())
        {
            return Next::Try(Vec::new());
        }
        let space = Space::of(&self.matrix);
        let results = Results::new(self, &space, trials);
        let round = match capacity {
            Capacity::IdleSlots(idle) => idle.clamp(ROUND[0], ROUND[1]),
            Capacity::OutOfTime | Capacity::Closed => ROUND[0],
        };
        let progress = self.progress(&space, &results, round);
        let stop = match (&progress.step, capacity) {
            (Step::Done, _) => None,
            (Step::Stop(stop), _) => Some(*stop),
            (Step::Run(_), Capacity::Closed) => Some(Stop::Cancelled),
            (Step::Run(_), Capacity::OutOfTime) => Some(Stop::Time),
            (Step::Run(wanted), Capacity::IdleSlots(_)) => {
                let planner = self.planner(file).ok();
                let wanted = results.affordable(wanted, self.max_builds.unwrap_or(DEFAULT_BUILDS));
                if !wanted.is_empty() {
                    let trial = |own: &steps::Wanted| {
                        let source =
                            own.minimum.and_then(|at| self.minimums[at].lowered_source.as_ref());
                        self.trial(
                            planner.as_ref()?,
                            space.row(own.cell),
                            own.purpose,
                            source.unwrap_or(&self.source),
                        )
                    };
                    return Next::Try(wanted.iter().filter_map(trial).collect());
                }
                Some(Stop::Builds)
            }
        };

        let has_plans = file.planner().is_ok_and(|planner| planner.file().plans().next().is_some());
        let conclusions = self.conclude(&progress, &results, stop, has_plans);
        let has_result = conclusions.support.iter().any(|map| !map.results.is_empty());
        let verdict = match stop {
            Some(Stop::Cancelled) => Verdict::Inconclusive,
            _ if !conclusions.boundaries.is_empty() => Verdict::Fail,
            Some(Stop::NoResults | Stop::NoPattern) => Verdict::Inconclusive,
            _ if has_result && !self.misses_new_release(&conclusions) => Verdict::Pass,
            _ => Verdict::Inconclusive,
        };
        let shown = trials.iter().filter(|trial| Self::is_shown(trial));
        let tally = count_each(shown.filter_map(|trial| trial.result.outcome));
        Next::Answer(Answer { verdict, tally, conclusions, diagnoses: Vec::new() }.into())
    }

    /// Whether a trial counts among the run's cells. The others say nothing of the project as it is, or
    /// only that it configures.
    pub fn is_shown(trial: &TrialResult) -> bool {
        match trial.purpose {
            Purpose::Configure => trial.result.outcome.is_some() && !trial.result.is_sound(),
            purpose => purpose != Purpose::BelowMinimum,
        }
    }
}
