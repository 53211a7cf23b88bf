//! Finds what a map says of any set-up, including those with releases that it has not tried.

use std::collections::HashMap;

use itertools::Itertools;
use kernelyard_matrix::Selector;
use kernelyard_model::{Cell, RunId, axis};
use kernelyard_reports::{
    Condition, Evidence, ExcludedCells, Limit, MappedAxis, MappedValue, PublishedMap, SupportMap,
    SurveyedCell,
};

use super::series;

/// A value that is asked about.
#[derive(Clone)]
pub(super) struct Choice<'a> {
    pub value: String,
    pub release: String,
    /// The values with a result that speak for this one: itself, or else its neighbours.
    pub stand_ins: Vec<&'a MappedValue>,
    /// Whether the value lies outside all that have a result. It may then be expected to fail, but not to work.
    is_beyond: bool,
    /// For each exclusion, whether its term on this axis holds.
    exclusions: Vec<bool>,
    /// For each stand-in and each limit, whether the limit's term on this axis holds.
    limits: Vec<Vec<bool>>,
}

#[derive(Clone, Copy)]
pub(super) enum Finding<'a> {
    Run(&'a SurveyedCell),
    Works,
    Fails(&'a Limit),
    Excluded(&'a str),
    Unknown,
}

impl Finding<'_> {
    fn allows(self, result: &SurveyedCell) -> bool {
        match self {
            Self::Works => result.failure.is_none(),
            Self::Fails(_) => result.failure.is_some(),
            Self::Run(_) | Self::Excluded(_) | Self::Unknown => true,
        }
    }

    pub(super) fn works(self) -> bool {
        matches!(self, Self::Works | Self::Run(SurveyedCell { failure: None, .. }))
    }
}

pub(super) struct Lookup<'a> {
    pub map: &'a SupportMap,
    survey: RunId,
    /// The results that reach the map's last check or have failed, by their releases.
    results: HashMap<Vec<String>, &'a SurveyedCell>,
}

impl<'a> Lookup<'a> {
    pub(super) fn new(published: &'a PublishedMap) -> Self {
        let map = &published.support;
        let releases = |cell: &SurveyedCell| {
            let release = |axis: &MappedAxis| {
                let listed = axis.value_in(&cell.axes).map(|own| &own.release);
                listed.or(cell.axes.get(&axis.name)).cloned()
            };
            map.axes.iter().map(release).collect::<Option<_>>()
        };
        let telling = map
            .results
            .iter()
            .filter(|own| own.failure.is_some() || own.check.includes(map.through));
        Self {
            map,
            survey: published.id,
            results: telling.filter_map(|own| Some((releases(own)?, own))).collect(),
        }
    }

    /// Returns the values of `axis` that `selector` picks. If it names a release that the map lacks,
    /// returns that release.
    pub(super) fn choices(&self, axis: &'a MappedAxis, selector: &Selector) -> Vec<Choice<'a>> {
        let matches = |value: &str, release: &str| selector.admits(&axis.name, value, release);
        let listed = axis.values.iter().filter(|own| matches(&own.value, &own.release));
        let listed = listed.map(|own| self.choice(axis, &own.release)).collect_vec();
        let named = selector
            .version_on(&axis.name)
            .map(|(tool, version)| format!("{tool}-{version}").trim_start_matches('-').to_owned());
        match named.filter(|named| listed.is_empty() && matches(named, named)) {
            Some(named) => vec![self.choice(axis, &named)],
            None => listed,
        }
    }

    pub(super) fn choice(&self, axis: &'a MappedAxis, release: &str) -> Choice<'a> {
        let listed = axis.values.iter().find(|own| own.release == release);
        let asked = listed.cloned().unwrap_or(MappedValue {
            value: release.to_owned(),
            release: release.to_owned(),
            works: None,
            newest: false,
        });
        let (stand_ins, is_beyond) = match listed.filter(|own| own.works.is_some()) {
            Some(own) => (vec![own], false),
            None => neighbours(axis, &asked),
        };
        let holds = |when: &Condition, value: &String| {
            when.get(&axis.name).is_none_or(|any| any.contains(value))
        };
        // A release that the survey has merely left out is judged by its stand-ins, like an unknown one.
        let is_excluded = |ExcludedCells { when, reason }: &ExcludedCells| match listed
            .filter(|_| reason.is_some())
        {
            Some(own) => holds(when, &own.value),
            None => {
                stand_ins.iter().all(|own| holds(when, &own.value))
                    && (!stand_ins.is_empty() || holds(when, &asked.value))
            }
        };
        let limits = |own: &&MappedValue| {
            self.map.limits.iter().map(|limit| holds(&limit.when, &own.value)).collect()
        };
        Choice {
            exclusions: self.map.excluded.iter().map(is_excluded).collect(),
            limits: stand_ins.iter().map(limits).collect(),
            value: asked.value,
            release: asked.release,
            stand_ins,
            is_beyond,
        }
    }

    /// `setup` has a choice for each axis. An outcome is expected only if all stand-ins agree on it.
    pub(super) fn find(&self, setup: &[&Choice]) -> Finding<'a> {
        let result = |releases: Vec<&String>| {
            self.results.get(&releases.into_iter().cloned().collect_vec()).copied()
        };
        if let Some(result) = result(setup.iter().map(|own| &own.release).collect()) {
            return Finding::Run(result);
        }
        // A run that came after the survey may contradict its limits.
        let finding = self.infer(setup);
        let stand_ins = setup.iter().map(|own| own.stand_ins.iter().map(|own| &own.release));
        match stand_ins.multi_cartesian_product().filter_map(result).all(|own| finding.allows(own))
        {
            true => finding,
            false => Finding::Unknown,
        }
    }

    /// Whether the limits say the opposite of a result.
    pub(super) fn contradicts(&self, result: &SurveyedCell) -> bool {
        let choice =
            |axis: &'a MappedAxis| Some(self.choice(axis, &axis.value_in(&result.axes)?.release));
        let setup: Option<Vec<_>> = self.map.axes.iter().map(choice).collect();
        setup.is_some_and(|setup| !self.infer(&setup.iter().collect_vec()).allows(result))
    }

    fn infer(&self, setup: &[&Choice]) -> Finding<'a> {
        let excluded = self
            .map
            .excluded
            .iter()
            .enumerate()
            .filter(|(at, _)| setup.iter().all(|own| own.exclusions[*at]));
        if let Some(reason) = excluded.clone().find_map(|(_, own)| own.reason.as_deref()) {
            return Finding::Excluded(reason);
        } else if excluded.count() > 0 {
            return Finding::Unknown;
        }
        let size = |limit: &Limit| limit.when.values().map(Vec::len).product::<usize>();
        let limit_of = |stand_ins: Vec<&Vec<bool>>| {
            let within = self
                .map
                .limits
                .iter()
                .enumerate()
                .filter(|(at, _)| stand_ins.iter().all(|own| own[*at]));
            within
                .map(|(_, limit)| limit)
                .min_by_key(|limit| (limit.failed.check.depth(), limit.when.len(), size(limit)))
        };
        let limits = setup
            .iter()
            .map(|own| &own.limits)
            .multi_cartesian_product()
            .map(limit_of)
            .collect_vec();
        match limits.first() {
            Some(Some(limit)) if limits.iter().all(Option::is_some) => Finding::Fails(limit),
            Some(None)
                if limits.iter().all(Option::is_none) && setup.iter().all(|own| !own.is_beyond) =>
            {
                Finding::Works
            }
            _ => Finding::Unknown,
        }
    }

    pub(super) fn cell(&self, setup: &[&Choice]) -> Cell {
        let names = self.map.axes.iter().map(|axis| axis.name.clone());
        let axes = names.clone().zip(setup.iter().map(|own| own.value.clone())).collect();
        let resolved =
            names.zip(setup.iter().map(|own| own.release.clone())).chain(self.map.fixed.clone());
        Cell::new(axes, resolved.collect())
    }

    /// Returns the results that a finding rests on. For a failure, that is the nearest cell that has
    /// failed in the same way. For a pass, it is the most similar passed cell with each value.
    pub(super) fn evidence(&self, setup: &[&Choice], finding: Finding<'a>) -> Vec<Evidence> {
        let cells = match finding {
            Finding::Run(result) => vec![result],
            Finding::Works => self.passes_like(setup),
            Finding::Fails(limit) => vec![self.nearest_failure(setup, limit)],
            Finding::Excluded(_) | Finding::Unknown => Vec::new(),
        };
        let evidence = |cell: &SurveyedCell| Evidence {
            run: cell.run(self.survey),
            cell: cell.id.clone(),
            axes: cell.axes.clone(),
            outcome: cell.mark(),
        };
        cells.into_iter().map(evidence).collect()
    }

    fn nearest_failure(&self, setup: &[&Choice], limit: &'a Limit) -> &'a SurveyedCell {
        let key = |cell: &'a SurveyedCell| cell.failure.as_ref().map(|failure| &failure.key);
        let distance = |cell: &&SurveyedCell| -> usize {
            let named = self
                .map
                .axes
                .iter()
                .zip(setup)
                .filter(|(axis, _)| limit.when.contains_key(&axis.name));
            let steps = named.filter_map(|(axis, own)| {
                let position =
                    |value: &String| axis.values.iter().position(|own| own.value == *value);
                Some(
                    position(cell.axes.get(&axis.name)?)?
                        .abs_diff(position(&own.stand_ins.first()?.value)?),
                )
            });
            steps.sum()
        };
        let alike = self.map.results.iter().filter(|own| key(own) == key(&limit.failed));
        [&limit.failed].into_iter().chain(alike).min_by_key(distance).unwrap_or(&limit.failed)
    }

    fn passes_like(&self, setup: &[&Choice]) -> Vec<&'a SurveyedCell> {
        let has = |releases: &[String], axis: usize| {
            setup[axis].stand_ins.iter().any(|own| own.release == releases[axis])
        };
        let passed = self.results.iter().filter(|(_, own)| own.failure.is_none());
        let mut evidence = Vec::<(&Vec<String>, &SurveyedCell)>::new();
        for (axis, own) in setup
            .iter()
            .enumerate()
            .flat_map(|(axis, own)| own.stand_ins.iter().map(move |own| (axis, own)))
        {
            if evidence.iter().all(|(releases, _)| releases[axis] != own.release) {
                let having = passed.clone().filter(|(releases, _)| releases[axis] == own.release);
                let likeness = |(releases, _): &(&'_ Vec<String>, _)| {
                    (
                        (0..setup.len()).filter(|&axis| has(releases, axis)).count(),
                        releases.to_vec(),
                    )
                };
                evidence
                    .extend(having.map(|(releases, own)| (releases, *own)).max_by_key(likeness));
            }
        }
        evidence.into_iter().map(|(_, own)| own).collect()
    }
}

/// Returns the releases that speak for one without a result, and whether it lies beyond them all. A
/// later patch is taken to behave like its series, and so is any release of a compiler.
fn neighbours<'a>(axis: &'a MappedAxis, asked: &MappedValue) -> (Vec<&'a MappedValue>, bool) {
    let (tool, Some(version)) = asked.split() else { return (Vec::new(), true) };
    let known = axis
        .values
        .iter()
        .filter(|own| own.works.is_some() && own.split().0 == tool && own.version().is_some());
    let (older, newer): (Vec<_>, Vec<_>) =
        known.partition(|own| own.version().as_ref() < Some(&version));
    let (older, newer) = (older.last().copied(), newer.first().copied());
    let is_compiler = axis.name == axis::COMPILER;
    let series = series(axis, &version);
    let kin = |own: Option<&'a MappedValue>| {
        own.filter(|own| own.version().is_some_and(|own| own.is_within(&series)))
    };
    if kin(older).is_some() || is_compiler && kin(newer).is_some() {
        (kin(older).into_iter().chain(kin(newer)).collect(), false)
    } else {
        (
            older.into_iter().chain(newer).collect(),
            !axis.widened || older.is_none() || newer.is_none(),
        )
    }
}
