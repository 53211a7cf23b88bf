//! Lets a survey take over the results of the previous one, and try only the releases that are new.

use std::collections::HashSet;

use itertools::Itertools;
use kernelyard_model::RunId;
use kernelyard_reports::{Boundary, Conclusions, Limit, MappedAxis, PublishedMap, SurveyedCell};
use serde::{Deserialize, Serialize};

use super::{Survey, search::Map};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Previous {
    pub run: RunId,
    pub results: Vec<SurveyedCell>,
    /// The values that the previous survey did not have, as `(axis, value)`.
    new: Vec<(usize, u16)>,
    /// The new values, and those that the previous survey has no result for.
    open: HashSet<(usize, u16)>,
}

impl Previous {
    /// Whether the cell may be run.
    pub(super) fn is_open(&self, row: &[u16]) -> bool {
        row.iter().copied().enumerate().any(|value| self.open.contains(&value))
    }

    /// Whether a rule has been seen only in cells that the previous survey has not run.
    pub(super) fn is_news(&self, map: &Map, rule: usize) -> bool {
        map.failures_of(rule).all(|at| self.is_open(map.row_of(at)))
    }
}

impl Survey {
    /// Makes this survey try only what `earlier` lacks. Returns false if that is a map of other axes or checks.
    pub fn continue_from(&mut self, earlier: &PublishedMap) -> bool {
        let map = &earlier.support;
        let kind = |axis: &MappedAxis| (axis.name.clone(), axis.widened);
        let is_whole = map.through == self.last_check;
        if !map.axes.iter().map(kind).eq(self.matrix.axes.iter().map(kind))
            || !(is_whole || self.configures_first && map.through.configures())
            || map.statement.is_none()
            || map.cell_count == 1
        {
            return false;
        }
        let (mut new, mut open) = (Vec::new(), HashSet::new());
        for (axis, (now, before)) in self.matrix.axes.iter().zip(&map.axes).enumerate() {
            for (own, value) in now.values.iter().zip(0..) {
                let known = before
                    .values
                    .iter()
                    .find(|known| (&known.value, &known.release) == (&own.value, &own.release));
                new.extend(known.is_none().then_some((axis, value)));
                let is_settled =
                    known.and_then(|known| known.works).is_some_and(|works| is_whole || !works);
                open.extend((!is_settled).then_some((axis, value)));
            }
        }
        // A value such as `latest` may now stand for another release.
        let is_current = |result: &&SurveyedCell| {
            self.matrix
                .row(&result.axes)
                .is_some_and(|row| row.into_iter().enumerate().all(|value| !new.contains(&value)))
        };
        let results = map.results.iter().filter(is_current).cloned();
        let results =
            results.map(|own| SurveyedCell { earlier: own.earlier.or(Some(earlier.run())), ..own });
        self.previous = Some(Previous { run: earlier.id, results: results.collect(), new, open });
        true
    }

    /// Returns the new values in words, such as `cmake=4.6.0`.
    pub(super) fn new_values(&self) -> Vec<String> {
        let new = self.previous.iter().flat_map(|previous| &previous.new);
        let spell = |&(axis, value): &(usize, u16)| {
            let MappedAxis { name, values, .. } = &self.matrix.axes[axis];
            format!("{name}={}", values[usize::from(value)].release)
        };
        new.map(spell).collect()
    }

    /// Whether a new release that can be installed has given no result, so that it may yet break.
    pub(super) fn misses_new_release(&self, conclusions: &Conclusions) -> bool {
        let mut new = self
            .previous
            .iter()
            .flat_map(|previous| &previous.new)
            .cartesian_product(&conclusions.support);
        new.any(|(&(axis, value), map)| {
            let (MappedAxis { name, values, .. }, unavailable) =
                (&map.axes[axis], &self.matrix.unavailable);
            let own = &values[usize::from(value)];
            own.works.is_none()
                && unavailable
                    .iter()
                    .all(|skipped| skipped.value != format!("{name}={}", own.value))
        })
    }

    /// Returns, for each limit that only new releases are within, the first of those releases.
    pub(super) fn breaks(&self, limits: &[Limit]) -> Vec<Boundary> {
        let Some(Previous { new, .. }) = &self.previous else { return Vec::new() };
        let boundary = |limit: &Limit| {
            let failure = limit.failed.failure.as_ref()?;
            let (axis, first) = self.matrix.axes.iter().enumerate().find_map(|(at, axis)| {
                let listed = limit.when.get(&axis.name)?;
                let mut within = axis.values.iter().positions(|own| listed.contains(&own.value));
                let is_new = within.clone().all(|value| new.contains(&(at, value as u16)));
                Some((axis, within.next().filter(|_| is_new)?))
            })?;
            let passed = &limit.passed.as_ref()?.axes[&axis.name];
            let before = axis.values.iter().find(|own| own.value == *passed)?;
            let [before, after] = [before, &axis.values[first]].map(|own| match own.split().0 {
                "" => format!("{} {}", axis.name, own.release),
                _ => own.release.clone(),
            });
            let (cause, summary) = (failure.cause, failure.summary.clone());
            Some((
                first,
                Boundary { before, after, breaks: true, cause, summary, between: Vec::new() },
            ))
        };
        limits
            .iter()
            .filter_map(boundary)
            .sorted_by_key(|(first, _)| *first)
            .map(|(_, own)| own)
            .unique_by(|own| (own.after.clone(), own.cause))
            .collect()
    }
}
