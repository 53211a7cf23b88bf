//! Gathers what a survey knows: its own results, and those of earlier runs.

use std::collections::HashSet;

use indexmap::IndexSet;
use itertools::Itertools;
use kernelyard_model::{Axes, CellOutcome, CellResult, Check, fingerprint};
use kernelyard_reports::{SurveyedCell, SurveyedFailure};

use super::{
    Survey,
    search::{Observation, Seen, Space},
    steps::Wanted,
};
use crate::{Purpose, TrialResult, result_summary::ResultSummary};

/// Why a cell has given no result.
pub(super) struct NoResult(pub String);

/// One result, before the failures have been numbered.
struct Gathered {
    cell: usize,
    details: Result<SurveyedCell, NoResult>,
    /// Whether the trial was to run every check, and not only configure.
    is_whole: bool,
    is_carried: bool,
}

pub(super) struct Results {
    /// The oldest first.
    pub observations: Vec<Observation>,
    /// The details of each observation.
    pub cells: Vec<Result<SurveyedCell, NoResult>>,
    /// How many of the observations are of earlier runs.
    pub earlier: usize,
    /// How many of the last observations are random checks.
    pub checks: usize,
    /// The results on the sources whose minimum versions have been lowered, each with its cell.
    pub below_minimum: Vec<(usize, Result<SurveyedCell, NoResult>)>,
    /// Whether a cell that passed in the previous survey has failed, so that its results have been dropped.
    pub has_source_changed: bool,
    /// The cells that the run has built, each with whether that was on a lowered source. A cell that is
    /// configured first and compiled later is one build.
    builds: HashSet<(usize, bool)>,
    /// Those of `builds` that came entirely from the build cache.
    cached: usize,
}

impl Results {
    pub(super) fn new(survey: &Survey, space: &Space, trials: &[TrialResult]) -> Self {
        let find = |axes: &Axes| space.find(&survey.matrix.row(axes)?);
        let has_begun = |trial: &&TrialResult| {
            !matches!(trial.result.outcome, None | Some(CellOutcome::Cancelled))
        };
        let trials = trials
            .iter()
            .filter(has_begun)
            .filter_map(|trial| Some((find(&trial.result.cell.axes)?, trial)))
            .collect_vec();
        let details = |trial: &TrialResult| surveyed(&trial.result, trial.result.cell.axes.clone());
        let (lowered, own): (Vec<_>, Vec<_>) =
            trials.iter().copied().partition(|(_, trial)| trial.purpose == Purpose::BelowMinimum);

        let has_source_changed = survey.previous.as_ref().is_some_and(|previous| {
            own.iter().any(|(cell, trial)| {
                trial.result.failure().is_some() && !previous.is_open(space.row(*cell))
            })
        });
        let carried = survey
            .previous
            .iter()
            .filter(|_| !has_source_changed)
            .flat_map(|previous| &previous.results);
        let earlier = |known: &SurveyedCell, is_carried| {
            let is_whole = !(survey.configures_first && known.check.configures());
            Some(Gathered {
                cell: find(&known.axes)?,
                details: Ok(known.clone()),
                is_whole,
                is_carried,
            })
        };
        let gathered = |&(cell, trial): &(usize, &TrialResult)| Gathered {
            cell,
            details: details(trial),
            is_whole: trial.purpose != Purpose::Configure,
            is_carried: false,
        };
        let known = survey.known.iter().filter_map(|known| earlier(known, false));
        let fresh = known.chain(own.iter().map(gathered)).collect_vec();
        let renewed: HashSet<_> =
            fresh.iter().filter(|own| own.details.is_ok()).map(|own| own.cell).collect();
        let carried = carried
            .filter_map(|known| earlier(known, true))
            .filter(|own| !renewed.contains(&own.cell));
        let all = carried.chain(fresh).collect_vec();
        let earlier = all.len() - own.len();

        let mut failures = IndexSet::new();
        let observe = |Gathered { cell, details, is_whole, is_carried }| {
            let goal = if is_whole { survey.matrix.through } else { Check::Discover };
            let (seen, check) = match &details {
                Ok(SurveyedCell { failure: Some(failure), check, .. }) => {
                    (Seen::Failed(failures.insert_full(failure.key.clone()).0), *check)
                }
                Ok(_) => (Seen::Passed, goal),
                Err(_) => (Seen::Unusable, goal),
            };
            (Observation { cell, seen, depth: check.depth(), is_carried }, details)
        };
        let (observations, cells) = all.into_iter().map(observe).unzip();
        let build =
            |(cell, trial): &(usize, &TrialResult)| (*cell, trial.purpose == Purpose::BelowMinimum);
        let builds: HashSet<_> = trials.iter().map(build).collect();
        let real =
            trials.iter().filter(|(_, trial)| trial.result.reused_from().is_none()).map(build);
        Self {
            observations,
            cells,
            earlier,
            checks: own
                .iter()
                .rev()
                .take_while(|(_, trial)| trial.purpose == Purpose::RandomCheck)
                .count(),
            below_minimum: lowered
                .into_iter()
                .map(|(cell, trial)| (cell, details(trial)))
                .collect(),
            has_source_changed,
            cached: builds.len() - real.unique().count(),
            builds,
        }
    }

    pub(super) fn builds(&self) -> usize {
        self.builds.len() - self.cached
    }

    /// Counts the cells whose results come from earlier runs.
    pub(super) fn reused(&self) -> usize {
        self.observations[..self.earlier].iter().unique_by(|own| own.cell).count() + self.cached
    }

    /// Returns those of the `wanted` trials that keep the run within `max_builds`.
    pub(super) fn affordable(&self, wanted: &[Wanted], max_builds: usize) -> Vec<Wanted> {
        let mut builds = self.builds();
        let is_affordable = |own: &&Wanted| {
            let is_new = !self.builds.contains(&(own.cell, own.minimum.is_some()));
            builds += usize::from(is_new);
            !is_new || builds <= max_builds
        };
        wanted.iter().filter(is_affordable).copied().collect()
    }
}

/// Reduces a result to what a map keeps of it. A cell whose tests could not run has no result.
pub(super) fn surveyed(result: &CellResult, axes: Axes) -> Result<SurveyedCell, NoResult> {
    let (summary, failed) = (ResultSummary::of(result), result.failure());
    let failure = summary.failed().first().map(|own| SurveyedFailure {
        cause: own.cause,
        summary: own.summary.clone(),
        remedy: result.diagnosis.as_ref().and_then(|diagnosis| diagnosis.remedy.clone()),
        key: fingerprint(&(&own.failure, &own.check))[..12].to_owned(),
    });
    let last = result.checks.iter().max_by_key(|check| check.name.depth());
    match failed.or(last.filter(|_| result.outcome == Some(CellOutcome::Passed))) {
        Some(check) => Ok(SurveyedCell {
            id: result.cell.id.clone(),
            axes,
            check: check.name,
            failure,
            earlier: None,
        }),
        None => Err(NoResult(result.reason.clone().unwrap_or_default())),
    }
}
