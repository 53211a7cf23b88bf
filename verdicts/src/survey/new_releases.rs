//! Lets a survey take over the results of the previous one, and try only the releases that are new.

use std::collections::HashSet;

use itertools::Itertools;
use kernelyard_model::RunId;
use kernelyard_reports::{
    Boundary, Conclusions, MappedAxis, PublishedMap, SupportMap, SurveyedCell, SurveyedFailure,
};
use serde::{Deserialize, Serialize};

use super::{
    Survey,
    results::Results,
    search::{Map, Seen},
};
use crate::support::{standing_map, wording};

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
}

/// A new release that has failed, and the nearest older release with which the same cell should work.
struct Suspect {
    axis: usize,
    /// The index of the failed observation.
    failed: usize,
    /// The cell with the older release.
    control: usize,
    /// Whether `control` has passed on this source, so that the new release is at fault.
    is_proven: bool,
}

impl Survey {
    /// Makes this survey try only what the `earlier` surveys of its plan lack, the newest first.
    pub fn continue_from(&mut self, mut earlier: Vec<PublishedMap>) {
        let kind = |axis: &MappedAxis| (axis.name.clone(), axis.widened);
        earlier.retain(|PublishedMap { support: map, .. }| {
            map.axes.iter().map(kind).eq(self.matrix.axes.iter().map(kind))
                && (map.through == self.last_check
                    || self.configures_first && map.through.configures())
        });
        let Some(earlier) = standing_map(earlier).filter(|own| own.support.statement.is_some())
        else {
            return;
        };
        let (map, is_whole) = (&earlier.support, earlier.support.through == self.last_check);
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

    /// Returns one suspect for each axis and failure. A release that fails as its predecessor did is none.
    fn suspects(&self, map: &Map, results: &Results) -> Vec<Suspect> {
        let Some(previous) = self.previous.as_ref().filter(|_| !results.has_source_changed) else {
            return Vec::new();
        };
        let (carried, fresh): (Vec<_>, Vec<_>) =
            map.observations.iter().enumerate().partition(|(_, own)| own.is_carried);
        let failed = fresh.iter().filter(|(_, own)| matches!(own.seen, Seen::Failed(_)));
        let suspects = failed.cartesian_product(&previous.new).filter_map(
            |(&(failed, own), &(axis, value))| {
                let row = Some(map.space.row(own.cell)).filter(|row| row[axis] == value)?;
                let (skipped, control) =
                    map.older_cells(row, axis).find_position(|&cell| map.works(cell))?;
                let is_proven =
                    fresh.iter().any(|(_, other)| other.cell == control && other.clears(map.depth));
                let is_news =
                    skipped == 0 || carried.iter().all(|(_, other)| other.seen != own.seen);
                is_news.then_some(Suspect { axis, failed, control, is_proven })
            },
        );
        let oldest_first =
            suspects.sorted_by_key(|own| (map.row_of(own.failed)[own.axis], !own.is_proven));
        oldest_first.unique_by(|own| (own.axis, map.observations[own.failed].seen)).collect()
    }

    /// Returns the cells that can show whether new releases are at fault, or a change of the source.
    pub(super) fn controls(&self, map: &Map, results: &Results) -> Vec<usize> {
        let unproven = self.suspects(map, results).into_iter().filter(|own| !own.is_proven);
        let is_run = |cell: &usize| {
            let mut own = map.observations[results.earlier..].iter();
            own.any(|own| own.cell == *cell && own.depth == map.depth)
        };
        unproven.map(|own| own.control).filter(|cell| !is_run(cell)).collect()
    }

    /// Returns the first new release with each failure.
    pub(super) fn breaks(
        &self,
        map: &Map,
        results: &Results,
        support: &SupportMap,
    ) -> Vec<Boundary> {
        let boundary = |Suspect { axis, failed, control, .. }| {
            let (MappedAxis { name, values, .. }, cell) =
                (&support.axes[axis], results.cells[failed].as_ref().ok()?);
            let named =
                |row: &[u16]| wording::release(name, &values[usize::from(row[axis])].release);
            let SurveyedFailure { cause, summary, .. } = cell.failure.clone()?;
            let mut limits = support.limits.iter().map(|limit| limit.when.clone());
            let when =
                limits.find(|when| when.iter().all(|(axis, any)| any.contains(&cell.axes[axis])));
            let mut others = when.unwrap_or_default();
            others.shift_remove(name);
            let summary = match others.is_empty() {
                true => summary,
                false => format!("with {}, {summary}", wording::condition(&support.axes, &others)),
            };
            let (before, after) = (named(map.space.row(control)), named(map.row_of(failed)));
            Some(Boundary { before, after, breaks: true, cause, summary, between: Vec::new() })
        };
        self.suspects(map, results)
            .into_iter()
            .filter(|own| own.is_proven)
            .filter_map(boundary)
            .collect()
    }
}
