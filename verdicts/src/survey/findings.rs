//! Turns a survey's rules and results into its conclusions.

use std::collections::HashSet;

use itertools::Itertools;
use kernelyard_model::{Cause, Check};
use kernelyard_reports::{
    Conclusions, Culprit, Limit, MappedAxis, SkippedVersion, SupportMap, SurveyedCell,
};

use super::{
    DEFAULT_BUILDS, Survey, guard_plan,
    results::{NoResult, Results},
    search::{Map, Rule, Seen},
    steps::{Progress, Stop},
};
use crate::support::{join_conditions, wording};

impl Survey {
    pub(super) fn conclude(
        &self,
        progress: &Progress,
        results: &Results,
        stop: Option<Stop>,
        has_plans: bool,
    ) -> Conclusions {
        let Progress { map, checks, .. } = progress;
        let axes = self.judged_axes(map);
        let limits = self.limits(progress, results, &axes);
        // A cell that was configured and then compiled has two results, of which the later counts.
        let cells = results
            .cells
            .iter()
            .flatten()
            .sorted_by_key(|own| (own.failure.is_some(), own.check.depth()));
        let mut cells =
            cells.rev().unique_by(|own| own.axes.values().collect_vec()).cloned().collect_vec();
        cells.sort_by_cached_key(|own| self.matrix.row(&own.axes));
        let mut support = SupportMap {
            format: SupportMap::FORMAT,
            statement: None,
            through: if map.depth < self.matrix.through.depth() {
                Check::Discover
            } else {
                self.last_check
            },
            cell_count: map.space.len() as u32,
            partial: self.is_narrowed || self.is_short_of_downloads || stop.is_some(),
            axes,
            fixed: self.matrix.fixed.clone(),
            excluded: self.matrix.excluded.clone(),
            limits,
            random_checks: *checks,
            claims: Vec::new(),
            guard_plan: None,
            results: cells,
        };
        if map.passes().next().is_some() {
            support.statement = Some(wording::statement(&support));
            support.claims = self.judge_minimums(&support, map, results);
            support.guard_plan =
                guard_plan::write(&support, has_plans).filter(|_| progress.is_confirmed);
        }
        Conclusions {
            builds: results.builds() as u32,
            reused: results.reused() as u32,
            findings: support
                .limits
                .iter()
                .filter_map(|limit| self.finding(limit, &support, map))
                .collect(),
            boundaries: self.breaks(map, results, &support),
            skipped: self.skipped(&support.axes, map, results),
            note: self.note(results, stop),
            support: Some(support),
            ..Conclusions::default()
        }
    }

    /// Returns the axes, with what is known of each value. A value that has only failed is known not
    /// to work if the rules leave it no working cell.
    pub(super) fn judged_axes(&self, map: &Map) -> Vec<MappedAxis> {
        let values = |row: &[u16]| row.iter().copied().enumerate().collect_vec();
        let passed: HashSet<_> = map.passes().flat_map(|at| values(map.row_of(at))).collect();
        let failed = map.observations.iter().filter(|own| matches!(own.seen, Seen::Failed(_)));
        let mut failed: HashSet<_> =
            failed.flat_map(|own| values(map.space.row(own.cell))).collect();
        failed.retain(|value| !passed.contains(value));
        let mut axes = self.matrix.axes.clone();
        for (axis, own) in axes.iter_mut().enumerate() {
            for (own, value) in own.values.iter_mut().zip(0..) {
                let mut cells = map.space.rows().positions(|row| row[axis] == value);
                if passed.contains(&(axis, value)) {
                    own.works = Some(true);
                } else if failed.contains(&(axis, value)) && !cells.any(|cell| map.works(cell)) {
                    own.works = Some(false);
                }
            }
        }
        axes
    }

    fn limits(
        &self,
        Progress { map, is_confirmed, .. }: &Progress,
        results: &Results,
        axes: &[MappedAxis],
    ) -> Vec<Limit> {
        let cell = |at: usize| results.cells[at].as_ref().ok().cloned();
        let limit = |(index, rule): (usize, &Rule)| {
            let seen = map.observations.iter().positions(|own| {
                own.seen == Seen::Failed(rule.failure) && rule.covers(map.space.row(own.cell))
            });
            let seen = seen.collect_vec();
            let own = map.failures_of(index).collect_vec();
            let failed = if own.is_empty() { &seen } else { &own };
            let distance = |&(failed, passed): &(usize, usize)| {
                let steps = map
                    .row_of(failed)
                    .iter()
                    .zip(map.row_of(passed))
                    .map(|(one, other)| usize::from(one.abs_diff(*other)));
                (
                    steps.clone().filter(|&steps| steps > 0).count(),
                    map.observations[passed].is_carried,
                    steps.sum::<usize>(),
                )
            };
            let pair = failed.iter().copied().cartesian_product(map.passes()).min_by_key(distance);
            let when = rule.terms.iter().map(|term| {
                let MappedAxis { name, values, .. } = &axes[term.axis];
                let is_known = |&value: &u16| {
                    values[usize::from(value)].works.is_some()
                        || seen.iter().any(|&at| map.row_of(at)[term.axis] == value)
                };
                (
                    name.clone(),
                    term.values()
                        .filter(is_known)
                        .map(|value| values[usize::from(value)].value.clone())
                        .collect(),
                )
            });
            Some(Limit {
                title: String::new(),
                when: when.collect(),
                confirmed: *is_confirmed,
                failed: cell(pair.map_or(*failed.first()?, |pair| pair.0))?,
                passed: pair.and_then(|pair| cell(pair.1)),
            })
        };
        let rules =
            map.rules.iter().enumerate().sorted_by_key(|(_, rule)| (rule.terms.len(), &rule.terms));
        let key = |limit: &Limit| limit.failed.failure.as_ref().map(|failure| failure.key.clone());
        let mut limits = join_conditions(rules.filter_map(limit), |limit| &mut limit.when, key);
        // An old CMake often garbles the error that a newer one reports for the same cells.
        let is_explained = |limit: &Limit| {
            limit.failed.failure.as_ref().is_some_and(|own| own.cause != Cause::Unknown)
        };
        let explained =
            limits.iter().filter(|own| is_explained(own)).map(|own| own.when.clone()).collect_vec();
        limits.retain(|own| is_explained(own) || !explained.contains(&own.when));
        limits
            .into_iter()
            .map(|limit| Limit { title: wording::condition(axes, &limit.when), ..limit })
            .collect()
    }

    fn finding(
        &self,
        Limit { when, confirmed, failed, .. }: &Limit,
        support: &SupportMap,
        map: &Map,
    ) -> Option<Culprit> {
        let failure = failed.failure.as_ref()?;
        let mask = self.matrix.mask(when);
        let within =
            |row: &[u16]| mask.iter().zip(row).all(|(own, &value)| own[usize::from(value)]);
        let is_seen = |own: &&SurveyedCell| {
            own.failure.as_ref().is_some_and(|own| own.key == failure.key)
                && self.matrix.row(&own.axes).is_some_and(|row| within(&row))
        };
        Some(Culprit {
            when: when.clone(),
            cause: failure.cause,
            confirmed: *confirmed,
            summary: failure.summary.clone(),
            cell_count: map.space.rows().filter(|row| within(row)).count() as u32,
            seen: support.results.iter().filter(is_seen).count() as u32,
            example: failed.id.clone(),
            example_run: failed.earlier.as_ref().map(|earlier| earlier.run),
        })
    }

    /// Lists the values of which nothing is known, each with the reason.
    fn skipped(&self, axes: &[MappedAxis], map: &Map, results: &Results) -> Vec<SkippedVersion> {
        let values = axes.iter().enumerate().flat_map(|(axis, own)| {
            own.values.iter().zip(0..).map(move |(value, at)| (axis, at, &own.name, value))
        });
        let unknown =
            values.filter(|(.., value)| value.works.is_none()).map(|(axis, at, name, value)| {
                let own = results
                    .cells
                    .iter()
                    .enumerate()
                    .filter(|(cell, _)| map.row_of(*cell)[axis] == at);
                let reason = match own.map(|(_, cell)| cell).next_back() {
                    Some(Err(NoResult(reason))) => reason,
                    Some(Ok(_)) => "it was tried only in cells that failed for another reason, or were only configured",
                    None => "the survey has not tried it",
                };
                SkippedVersion {
                    value: format!("{name}={}", value.value),
                    reason: reason.to_owned(),
                }
            });
        self.matrix
            .unavailable
            .iter()
            .cloned()
            .chain(unknown)
            .unique_by(|own| own.value.clone())
            .collect()
    }

    fn note(&self, results: &Results, stop: Option<Stop>) -> Option<String> {
        let since = self.previous.as_ref().map(|previous| match &self.new_values()[..] {
            _ if results.has_source_changed => {
                format!("A cell that run {} expected to work has failed, so every release was surveyed again.", previous.run)
            }
            [] => format!("No release is new since run {}.", previous.run),
            new => format!("New since run {}: {}.", previous.run, new.join(", ")),
        });
        let again = "The same command continues from here.";
        let stop = stop.map(|stop| match stop {
            Stop::Builds => format!("The survey has used up its budget of {} builds. {again}", self.max_builds.unwrap_or(DEFAULT_BUILDS)),
            Stop::Time => format!("The survey has used up its time. {again}"),
            Stop::Cancelled => format!("The survey was cancelled. {again}"),
            Stop::NoResults => "The survey has stopped, because its cells give no result.".to_owned(),
            Stop::NoPattern => "The survey has stopped, because the failures follow no pattern. The build may be flaky.".to_owned(),
        });
        let downloads = self
            .is_short_of_downloads
            .then(|| "The download budget does not cover every release.".to_owned());
        Some([since, downloads, stop].into_iter().flatten().join(" "))
            .filter(|note| !note.is_empty())
    }
}
