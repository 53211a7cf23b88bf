//! Widens the axes of `kernelyard.toml` to every release that can be installed, for a survey.

use std::collections::HashSet;

use itertools::Itertools;
use kernelyard_model::{Axes, BadValue, Change, Check, Family, Version, axis};
use kernelyard_reports::{ExcludedCells, MappedAxis, MappedValue, SkippedVersion, SupportMap};

use super::{
    Expansion,
    covering_plan::{impossible, unsupplied},
    region::{Block, Product, count},
    releases::{Wanted, nearest},
};
use crate::{Choice, Cover, MatrixFile, PlanError, Planner, Selector, WideMatrix};

/// The limit on combinations of values, including the excluded ones. It bounds the time to list the rest.
const MAX_COMBINATIONS: u128 = 50_000_000;
const MOST_USUAL_CELLS: usize = 4;

/// What a survey is asked to cover.
#[derive(Clone, Debug, Default)]
pub struct Widening {
    /// The axes to widen. If there are none, they are those that the file or `selector` names.
    pub axes: Vec<String>,
    pub selector: Selector,
    /// The default is the plan's `through`, or else all checks of the build job.
    pub through: Option<Check>,
    pub has_candidates: bool,
}

impl Planner<'_> {
    /// Returns a planner whose cells stop after `through`, and take no settings from includes.
    pub fn for_survey(mut self, through: Check) -> Self {
        self.file.includes.clear();
        let name = self.choice.plan.as_ref().or(self.file.plans.keys().next());
        self.file.plans.entry(name.cloned().unwrap_or_default()).or_default().through =
            Some(through);
        self
    }

    pub fn widen(self, widening: &Widening) -> Result<WideMatrix, PlanError> {
        let choice = Choice { cover: Some(Cover::Tuples(1)), ..self.choice.clone() };
        let plan = Expansion::new(&self.file, &choice, &self.supply)?.settings;
        let of_build = self.file.base.through.filter(|check| check.is_in_build_job());
        let through = widening.through.or(plan.through).or(of_build).unwrap_or(Check::Install);
        let (planner, chosen) = (self.for_survey(through), widening.selector.and(&plan.only));

        let mut axes = planner.wide_axes(widening, &chosen)?;
        let choice = Choice { selector: widening.selector.clone(), ..choice };
        let hull = Expansion::new(&planner.file_with(&axes), &choice, &planner.supply)?.hull;
        narrow(&mut axes, &hull.ok_or_else(|| no_cell(""))?);
        if count(axes.iter().map(|axis| axis.values.len())) > MAX_COMBINATIONS
            || axes.iter().any(|axis| axis.values.len() > u16::MAX.into())
        {
            return Err(PlanError::TooWide);
        }
        let excluded = planner.excluded(&planner.file_with(&axes), &chosen)?;
        let (fixed, usual_cells, unavailable) = Default::default();
        planner.complete(WideMatrix { axes, excluded, fixed, through, usual_cells, unavailable })
    }

    fn file_with(&self, axes: &[MappedAxis]) -> MatrixFile {
        let values = |axis: &MappedAxis| axis.values.iter().map(|own| own.value.clone()).collect();
        let mut file = self.file.clone();
        file.axes = axes.iter().map(|axis| (axis.name.clone(), values(axis))).collect();
        file
    }

    fn wide_axes(
        &self,
        widening: &Widening,
        chosen: &Selector,
    ) -> Result<Vec<MappedAxis>, BadValue> {
        widening.axes.iter().try_for_each(|name| WideMatrix::check_axis(name))?;
        let is_widened = |name: &&str| {
            // A word such as `latest` selects one of the file's own values.
            let mut patterns =
                chosen.on(name).conditions().flat_map(|own| own.patterns.clone()).collect_vec();
            patterns.retain(|own| !own.is_negated() && own.version().is_none());
            let names_word =
                patterns.iter().any(|own| self.tool_of(name, own.text()) != Some(own.text()));
            let is_named =
                self.file.axes.contains_key(*name) || widening.selector.axes().contains(name);
            !names_word
                && (widening.axes.iter().any(|own| own == name)
                    || widening.axes.is_empty() && is_named)
        };
        let widened = WideMatrix::AXES.into_iter().filter(is_widened).collect_vec();
        let names = self.file.axes.keys().map(String::as_str).chain(widened.clone()).unique();
        let axes: Vec<_> = names
            .map(|name| match widened.contains(&name) {
                true => self.widened_axis(name, &chosen.on(name), widening.has_candidates),
                false => {
                    let values = self.file.axes[name].iter().map(|value| self.mapped(name, value));
                    Ok(sorted_axis(name, false, &values.collect_vec()))
                }
            })
            .try_collect()?;
        match axes.is_empty() {
            true => {
                Err(BadValue::new("kernelyard.toml has no axis to survey", "give --axis cmake"))
            }
            false => Ok(axes),
        }
    }

    /// Returns the tool whose releases take the place of `value`. For CMake, that name is empty.
    fn tool_of<'a>(&'a self, name: &str, value: &'a str) -> Option<&'a str> {
        let (base, is_defined) =
            (self.file.base(name, value), self.file.definition(name, value).is_some());
        let tool = match (name, Wanted::split(base)) {
            (_, (_, Wanted::Any)) if is_defined => return None,
            (axis::CMAKE, _) => "",
            (axis::COMPILER, (axis::AUTO | "system", _)) => "gcc",
            (_, (tool, _)) => tool,
        };
        let is_tool = name != axis::TOOLKIT || tool.parse::<Family>().is_ok();
        (is_tool && !base.contains('+') && !self.releases(name, tool).is_empty()).then_some(tool)
    }

    fn widened_axis(
        &self,
        name: &str,
        chosen: &Selector,
        has_candidates: bool,
    ) -> Result<MappedAxis, BadValue> {
        let default = axis::default(name).map(str::to_owned).into_iter().collect_vec();
        let own = self.file.axes.get(name).unwrap_or(&default);
        let patterns = chosen.conditions().flat_map(|condition| &condition.patterns);
        let asked = patterns.filter(|own| !own.is_negated()).filter_map(|own| own.name());
        let tools = own.iter().map(String::as_str).chain(asked);
        let (mut values, mut versions) = (Vec::new(), Vec::new());
        for tool in tools.filter_map(|value| self.tool_of(name, value)).unique() {
            let mut releases = self.releases(name, tool);
            let newest = releases.last().map(|(version, _)| version.clone());
            let supply = self.supply.with_sources_of(&self.file);
            let candidates = supply.release_candidates(if tool.is_empty() { name } else { tool });
            let coming =
                candidates.into_iter().filter(|own| has_candidates && Some(own) > newest.as_ref());
            releases.extend(coming.map(|own| {
                let value = format!("{tool}-{own}").trim_start_matches('-').to_owned();
                (own, value)
            }));
            for (version, value) in releases {
                let release = self.file.base(name, &value).to_owned();
                let newest = Some(&version) >= newest.as_ref();
                values.push(MappedValue { value, release, works: None, newest });
                versions.push(version);
            }
        }
        let is_kept = |value: &&String| {
            self.tool_of(name, value).is_none() || self.file.definition(name, value).is_some()
        };
        values.extend(own.iter().filter(is_kept).map(|value| self.mapped(name, value)));
        if !values.iter().any(|own| chosen.admits(name, &own.value, &own.release)) {
            let hint = chosen.version_on(name).map(|(_, wanted)| nearest(versions.iter(), wanted));
            let cause =
                format!("no source has a release with {chosen}{}", hint.unwrap_or_default());
            return Err(BadValue::new(cause, "choose another release, or give a range"));
        }
        Ok(sorted_axis(name, true, &values))
    }

    fn mapped(&self, name: &str, value: &str) -> MappedValue {
        let pinned = WideMatrix::AXES.contains(&name).then(|| self.pin(name, value).ok()).flatten();
        let release = pinned.unwrap_or_else(|| value.to_owned());
        MappedValue { value: value.to_owned(), release, works: None, newest: false }
    }

    fn excluded(
        &self,
        file: &MatrixFile,
        chosen: &Selector,
    ) -> Result<Vec<ExcludedCells>, PlanError> {
        let mut file = file.clone();
        // The axes have been narrowed, so they may lack a value that `only` names.
        file.plans.values_mut().for_each(|plan| plan.only = Selector::default());
        let choice = Choice {
            cover: Some(Cover::Tuples(1)),
            plan: self.choice.plan.clone(),
            ..Choice::default()
        };
        let expansion = Expansion::new(&file, &choice, &self.supply)?;
        let product: Product = expansion.product;
        let mut blocks = Vec::new();
        for rule in &file.excludes {
            blocks.extend(
                product
                    .matching(&rule.when)?
                    .0
                    .into_iter()
                    .map(|block| (block, Some(&rule.reason))),
            );
        }
        let others = [
            impossible(product)?,
            unsupplied(product)?,
            expansion.idle()?.0,
            product.not_matching(chosen)?.0,
        ];
        blocks.extend(others.into_iter().flatten().map(|block| (block, None)));
        let spell = |(block, reason): (Block, Option<&String>)| {
            let partial =
                block.into_iter().filter(|(axis, any)| any.len() < file.axes[*axis].len());
            let when = partial.filter_map(|(axis, any)| {
                let (name, values) = file.axes.get_index(axis)?;
                Some((name.clone(), any.into_iter().map(|at| values[at].clone()).collect()))
            });
            ExcludedCells { when: when.collect(), reason: reason.cloned() }
        };
        Ok(blocks.into_iter().unique_by(|(block, _)| block.clone()).map(spell).collect())
    }

    /// Fills in the parts of `matrix` that depend on which of its cells can run.
    fn complete(&self, mut matrix: WideMatrix) -> Result<WideMatrix, PlanError> {
        let (rows, width) = (matrix.rows(), matrix.axes.len());
        let plan =
            |matrix: &WideMatrix, row: &[u16]| self.cell(&matrix.cell(row), &Change::default());
        let Some(first) = rows.chunks(width).next() else {
            let why = plan(&matrix, &vec![0; width]).err().map(|why| format!(": {why}"));
            return Err(no_cell(&why.unwrap_or_default()).into());
        };
        if rows.len() / width > SupportMap::MAX_CELLS {
            return Err(PlanError::TooWide);
        }
        for at in 0..width {
            let used: HashSet<_> = rows.chunks(width).map(|row| usize::from(row[at])).collect();
            for value in (0..matrix.axes[at].values.len()).filter(|value| !used.contains(value)) {
                let mut row = first.to_vec();
                row[at] = value as u16;
                let Err(why) = plan(&matrix, &row) else { continue };
                let MappedAxis { name, values, .. } = &mut matrix.axes[at];
                let (own, reason) = (&mut values[value], why.to_string());
                let mut rules = self.file.excludes.iter();
                if rules
                    .any(|rule| rule.reason == reason && rule.when.axes().all(|axis| axis == name))
                {
                    own.works = Some(false);
                }
                matrix
                    .unavailable
                    .push(SkippedVersion { value: format!("{name}={}", own.value), reason });
            }
        }
        if let (Err(why), true) =
            (self.supply.catalogue, matrix.axes.iter().any(|axis| axis.widened))
        {
            let value = "the releases of conda-forge".to_owned();
            matrix.unavailable.push(SkippedVersion { value, reason: why.to_string() });
        }
        if let Ok(planned) = plan(&matrix, first) {
            let is_fixed = |name: &String| {
                [axis::OS, axis::LAYOUT, axis::PLATFORM]
                    .iter()
                    .chain(&WideMatrix::AXES)
                    .contains(&name.as_str())
                    && !planned.cell.axes.contains_key(name)
            };
            matrix.fixed = planned
                .cell
                .resolved
                .clone()
                .into_iter()
                .filter(|(name, _)| is_fixed(name))
                .collect();
        }
        let usual = (0..MOST_USUAL_CELLS).map(|turn| self.usual_cell(&matrix, turn));
        let usual = usual.filter_map(|cell| matrix.row(&cell)).unique();
        matrix.usual_cells = usual.filter(|row| rows.chunks(width).contains(&&row[..])).collect();
        Ok(matrix)
    }

    /// Returns a cell that has the file's value number `turn`, counted from the last, on every axis.
    fn usual_cell(&self, matrix: &WideMatrix, turn: usize) -> Axes {
        let value = |axis: &MappedAxis| {
            let own = self.file.axes.get(&axis.name).into_iter().flatten();
            let own = own.map(|value| self.mapped(&axis.name, value).release);
            let own = own
                .filter(|release| axis.values.iter().any(|known| known.release == *release))
                .collect_vec();
            let middle = &axis.values[axis.values.len() / 2].value;
            (axis.name.clone(), own.iter().rev().cycle().nth(turn).unwrap_or(middle).clone())
        };
        matrix.axes.iter().map(value).collect()
    }
}

fn sorted_axis(name: &str, widened: bool, values: &[MappedValue]) -> MappedAxis {
    let tools = values.iter().map(|own| own.split().0.to_owned()).unique().collect_vec();
    let rank = |own: &MappedValue| -> (_, Option<Version>) {
        let (tool, version) = own.split();
        (tools.iter().position(|known| known == tool), version)
    };
    let values = values.iter().unique_by(|own| &own.value).cloned().sorted_by_cached_key(rank);
    MappedAxis { name: name.to_owned(), widened, narrowed: false, values: values.collect() }
}

/// Drops the values outside `hull`. A release between two that are kept stays, so that the map can
/// say that nothing is known of it.
fn narrow(axes: &mut [MappedAxis], hull: &Block) {
    for (&at, chosen) in hull {
        let (mut kept, mut start) = (Vec::new(), 0);
        for group in axes[at].groups() {
            let within = chosen.range(start..start + group.len()).copied();
            match within.clone().minmax().into_option() {
                Some((first, last)) if axes[at].widened => kept.extend(first..=last),
                _ => kept.extend(within),
            }
            start += group.len();
        }
        axes[at].narrowed = !axes[at].widened && kept.len() < axes[at].values.len();
        axes[at].values = kept.into_iter().map(|value| axes[at].values[value].clone()).collect();
    }
}

fn no_cell(reason: &str) -> BadValue {
    BadValue::new(
        format!("no cell is left to survey{reason}"),
        "see `kernelyard plan`, or give --plan",
    )
}
