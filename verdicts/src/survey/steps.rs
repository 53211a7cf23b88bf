//! Decides a survey's next step. It maps the cells that configure, and then those that pass every
//! check. It puts a passed cell beside each limit, uses up any spare builds, checks the map on random
//! cells, and last tries the releases below the project's own minimum versions.

use itertools::Itertools;
use kernelyard_reports::RandomChecks;

use super::{
    DEFAULT_BUILDS, Survey,
    results::Results,
    search::{self, Map, Picker, Seen, Space, explain},
};
use crate::Purpose;

/// The fewest and the most random checks. Between these, one cell in twenty is checked.
const CHECKS: [usize; 2] = [5, 20];
/// Builds that the map can do without are made until one cell in this many has been run.
const SPARE_SHARE: usize = 25;
/// The survey gives up if this many trials of a stage give no result, and none gives one.
const MOST_WITHOUT_RESULT: usize = 12;
/// The survey gives up if the failures need more rules than this.
const MOST_RULES: usize = 60;

#[derive(Clone, Copy)]
pub(super) struct Wanted {
    pub cell: usize,
    pub purpose: Purpose,
    /// The index of the minimum whose lowered source the cell is to run on.
    pub minimum: Option<usize>,
}

pub(super) enum Step {
    Run(Vec<Wanted>),
    Stop(Stop),
    Done,
}

/// Why a survey ends before it is done.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Stop {
    Builds,
    Time,
    Cancelled,
    NoResults,
    NoPattern,
}

pub(super) struct Progress<'a> {
    /// The best map so far. It stops at `discover` until every value has had its turn at the later checks.
    pub map: Map<'a>,
    /// Whether every cell that the map depends on has been run.
    pub is_confirmed: bool,
    pub checks: RandomChecks,
    pub step: Step,
}

fn run(cells: Vec<usize>, purpose: Purpose) -> Option<Step> {
    let wanted = cells.into_iter().unique().map(|cell| Wanted { cell, purpose, minimum: None });
    Some(wanted.collect_vec()).filter(|wanted| !wanted.is_empty()).map(Step::Run)
}

impl Survey {
    pub(super) fn progress<'a>(
        &self,
        space: &'a Space,
        results: &'a Results,
        round: usize,
    ) -> Progress<'a> {
        let (observations, stages) = (&results.observations[..], self.stages());
        let previous = self.previous.as_ref().filter(|_| !results.has_source_changed);
        let is_allowed = |cell| previous.is_none_or(|previous| previous.is_open(space.row(cell)));
        let open_cells = (0..space.len()).filter(|&cell| is_allowed(cell)).count();
        let check_count = (open_cells / 20).clamp(CHECKS[0], CHECKS[1]);

        // A random check that disagrees joins the evidence. The later ones then check the corrected map.
        let (mut settled, mut checks) =
            (observations.len() - results.checks, RandomChecks::default());
        let mut rules = explain(space, &observations[..settled]);
        for (at, own) in observations
            .iter()
            .enumerate()
            .skip(settled)
            .filter(|(_, own)| own.seen != Seen::Unusable)
        {
            let agrees = rules.iter().any(|rule| rule.covers(space.row(own.cell)))
                != (own.seen == Seen::Passed);
            checks =
                RandomChecks { drawn: checks.drawn + 1, agreed: checks.agreed + u32::from(agrees) };
            if !agrees {
                (settled, rules) = (at + 1, explain(space, &observations[..=at]));
            }
        }
        let is_being_checked = results.checks > 0 && checks.agreed == checks.drawn;
        let map_at = |depth| Map::new(space, observations, rules.clone(), depth);

        if !is_being_checked && let [first, _] = stages[..] {
            let mut early = rules.clone();
            early.retain(|rule| rule.depth <= first);
            let early = Map::new(space, observations, early, first);
            if let Some(step) =
                self.search(&Picker::new(&early, is_allowed), results, round, Purpose::Configure)
            {
                return Progress { map: map_at(first), is_confirmed: false, checks, step };
            }
        }
        let map = map_at(stages[stages.len() - 1]);
        if !is_being_checked {
            let picker = Picker::new(&map, is_allowed);
            if let Some(step) = self.search(&picker, results, round, Purpose::Survey) {
                let is_far = picker.has_tried_every_value() && map.passes().next().is_some();
                return Progress {
                    map: if is_far { map } else { map_at(stages[0]) },
                    is_confirmed: false,
                    checks,
                    step,
                };
            }
            let tried =
                observations.iter().filter(|own| !own.is_carried).unique_by(|own| own.cell).count();
            let left = self.max_builds.unwrap_or(DEFAULT_BUILDS).saturating_sub(results.builds());
            let room = (open_cells / SPARE_SHARE)
                .saturating_sub(tried)
                .min(left)
                .saturating_sub(check_count);
            let step = run(self.controls(&map, results), Purpose::Survey)
                .or_else(|| run(beside_limits(&map), Purpose::Survey));
            if let Some(step) = step.or_else(|| run(picker.spare(room.min(round)), Purpose::Survey))
            {
                return Progress { map, is_confirmed: true, checks, step };
            }
        }
        let missing = check_count.saturating_sub(observations.len() - settled);
        let step = run(search::draw(&map, missing.min(round), is_allowed), Purpose::RandomCheck);
        let step = step.or_else(|| self.below_minimums(&map, results)).unwrap_or(Step::Done);
        Progress { map, is_confirmed: true, checks, step }
    }

    /// Returns the next step that the map of one stage needs, if it needs any.
    fn search(
        &self,
        picker: &Picker<impl Fn(usize) -> bool>,
        results: &Results,
        round: usize,
        purpose: Purpose,
    ) -> Option<Step> {
        let Map { space, observations, depth, rules, .. } = picker.map;
        let usual = self.matrix.usual_cells.iter().filter_map(|row| space.find(row));
        let first = run(usual.filter(|_| observations.is_empty()).collect(), purpose);
        let step = first.or_else(|| run(picker.necessary(round), purpose))?;
        let own = observations[results.earlier..].iter();
        let own = own.filter(|own| {
            own.depth == *depth || own.depth < *depth && purpose == Purpose::Configure
        });
        let is_hopeless = own.clone().count() >= MOST_WITHOUT_RESULT
            && own.clone().all(|own| own.seen == Seen::Unusable);
        Some(match rules.len() > MOST_RULES {
            true => Step::Stop(Stop::NoPattern),
            false if is_hopeless && picker.map.passes().next().is_none() => {
                Step::Stop(Stop::NoResults)
            }
            false => step,
        })
    }
}

/// Returns a cell for each limit that has no passed cell one step from a failed one.
fn beside_limits(map: &Map) -> Vec<usize> {
    let beside = |rule| {
        let mut cells = map.neighbours_of(rule);
        let of = |cell: usize| map.observations.iter().filter(move |own| own.cell == cell);
        let has_passed = cells.iter().any(|&cell| of(cell).any(|own| own.clears(map.depth)));
        cells.retain(|&cell| !has_passed && of(cell).all(|own| own.seen == Seen::Passed));
        cells.into_iter().min_by_key(|&cell| of(cell).next().is_none())
    };
    (0..map.rules.len()).filter_map(beside).collect()
}
