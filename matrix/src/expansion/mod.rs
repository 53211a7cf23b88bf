//! Expands `kernelyard.toml` and a selection of its cells into a plan.

mod availability;
mod covering_plan;
mod explanation;
pub(crate) mod pinned;
mod planning;
mod python;
pub(crate) mod region;
mod releases;
pub(crate) mod resolution;
mod steps;
pub(crate) mod supply;
pub(crate) mod two_setups;
mod unsupplied;
pub(crate) mod wide_matrix;
pub(crate) mod widening;

use std::collections::HashMap;

use indexmap::IndexMap;
use itertools::Itertools;
use kernelyard_model::{
    Axes, BadValue, Family, Platform, Toolkit, Version, axis, recipes::RECIPES,
};
use kernelyard_reports::{Coverage, Exclusion};

use crate::{
    Cover, MatrixFile, Plan, PlannedCell, Selector, Supply,
    config::{Include, PlanSettings},
    covering::{MAX_TUPLES, Random},
    expansion::{
        covering_plan::Covering,
        region::{Block, Product, count},
        releases::Wanted,
        resolution::Resolved,
    },
};

pub(crate) const MAX_CELLS: u128 = 100_000;

/// A selection of the cells of `kernelyard.toml` to run.
#[derive(Clone, Debug, Default)]
pub struct Choice {
    /// The name of the plan. None means the first plan in `kernelyard.toml`.
    pub plan: Option<String>,
    /// Overrides the plan's `cover`.
    pub cover: Option<Cover>,
    pub selector: Selector,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum PlanError {
    #[error(transparent)]
    BadChoice(#[from] BadValue),
    #[error(
        "the plan has {}{} cells, and the limit is {MAX_CELLS}; with `cover = 2` in the plan, or \
         --cover 2, far fewer cells still test every pair of values",
        if *.0 == u128::MAX { "more than " } else { "" }, .0
    )]
    TooLarge(u128),
    #[error("the plan needs at least {0} cells, and the limit is {MAX_CELLS}; lower its `cover`")]
    CoverTooLarge(u128),
    #[error(
        "the plan must cover {0} combinations of values, and the limit is {MAX_TUPLES}; \
         lower its `cover`"
    )]
    TooManyTuples(u128),
    #[error(
        "the rules in kernelyard.toml link too many values to be evaluated; \
         shorten the axes that they name, or list the cells that matter with [[include]]"
    )]
    TooTangled,
    #[error(
        "the survey has more than a million cells; narrow it with --axis or --where, as in \
         --where 'cmake>=3.18'"
    )]
    TooWide,
}

impl MatrixFile {
    /// Whether it is worth fetching a newer catalogue than the one in `supply`. A newer patch of a
    /// release that is already installed is no reason to fetch.
    pub fn depends_on_catalogue(
        &self,
        supply: &Supply,
        is_installed: impl Fn(&str, &Version) -> bool,
    ) -> bool {
        let mut platforms = self.platforms(supply).into_iter();
        platforms.any(|platform| {
            self.has_open_version(&supply.on(platform).with_sources_of(self), &is_installed)
        })
    }

    /// Returns the platforms that this file's cells may have.
    pub fn platforms(&self, supply: &Supply) -> Vec<Platform> {
        let named = self.values_of(axis::PLATFORM).flat_map(str::parse);
        supply.platforms().chain(named).unique().collect()
    }

    fn has_open_version(
        &self,
        supply: &Supply,
        is_installed: impl Fn(&str, &Version) -> bool,
    ) -> bool {
        let values = |axis| {
            let is_provided =
                move |value: &&str| self.definition(axis, value).is_some_and(|own| own.provides);
            let values = self.values_in_setups(axis).filter(move |value| !is_provided(value));
            values
                .flat_map(move |value| self.base(axis, value).split('+'))
                .unique()
                .map(Wanted::split)
        };
        let is_open = |tool: &str, wanted: &Wanted| {
            let is_settled = |series: &Version| {
                let releases = supply.releases(tool);
                let newest = releases.iter().filter(|release| release.is_within(series)).max();
                releases.contains(series) && series.parts() == RECIPES.tools[tool].precision
                    || newest.is_some_and(|release| is_installed(tool, release))
            };
            supply.sources_of(tool, None).iter().any(|source| source.listed_by.is_some())
                && supply.locked(tool, wanted).is_none()
                && !wanted.series().is_some_and(is_settled)
        };
        let is_nodes = |name: &str, wanted: &Wanted| {
            let Ok(family) = name.parse::<Family>() else { return true };
            self.values_in_setups(axis::OS).all(|os| os == "host")
                && self.values_in_setups(axis::LAYOUT).all(|layout| layout == "standard")
                && match wanted {
                    Wanted::Any => !family.kit().places.is_empty(),
                    Wanted::Series(series) => supply
                        .own_toolkit(&Toolkit { family, version: Some(series.clone()) })
                        .is_some(),
                    Wanted::Extreme(_) => false,
                }
        };
        let needs_some_clang = self.values_in_setups(axis::CUDA_COMPILER).contains(&"clang")
            && is_open("clang", &Wanted::Any);
        values(axis::CMAKE).any(|(name, wanted)| name.is_empty() && is_open("cmake", &wanted))
            || values(axis::TOOLKIT)
                .any(|(name, wanted)| !is_nodes(name, &wanted) && is_open(name, &wanted))
            || values(axis::COMPILER).any(|(name, wanted)| is_open(name, &wanted))
            || needs_some_clang
    }

    /// Checks that the selection is valid and the plan is not too large, without listing any cells.
    pub fn check(&self, choice: &Choice, supply: &Supply) -> Result<(), PlanError> {
        Expansion::new(self, choice, supply).map(drop)
    }

    /// Builds the plan. If no cell with some value can run, that value's cells stay in the plan, so
    /// that the run gets no verdict.
    pub fn expand(&self, choice: &Choice, supply: &Supply) -> Result<Plan, PlanError> {
        let expansion = Expansion::new(self, choice, supply)?;
        let mut plan = expansion.plan()?;
        expansion.add_unsupplied(&mut plan)?;
        Ok(plan)
    }
}

/// A plan that has not been expanded yet, but is known to be within the limit on cells.
pub(crate) struct Expansion<'a> {
    pub product: Product<'a>,
    pub name: Option<&'a String>,
    /// The plan's settings, with any override of `cover` applied.
    pub settings: PlanSettings,
    /// The conditions of `--where` that are about the build.
    pub selector: Selector,
    /// All the conditions of `--where`.
    whole_selector: &'a Selector,
    /// The smallest block of the product that contains all selected cells. None if the plan takes
    /// no cells from the product.
    pub hull: Option<Block>,
}

pub(crate) type Candidate<'a> = (Resolved, Option<&'a Include>);

impl<'a> Expansion<'a> {
    pub(crate) fn new(
        file: &'a MatrixFile,
        choice: &'a Choice,
        supply: &'a Supply,
    ) -> Result<Self, PlanError> {
        file.check_selector(&choice.selector)?;
        let (name, settings) = match &choice.plan {
            None => file.plans.first(),
            Some(name) => Some(file.plans.get_key_value(name).ok_or_else(|| {
                BadValue::unknown("plan", name, file.plans.keys().map(String::as_str))
            })?),
        }
        .unzip();
        let mut settings = settings.cloned().unwrap_or_default();
        settings.cover = choice.cover.unwrap_or(settings.cover);

        let product = Product { file, supply: supply.with_sources_of(file) };
        // A `kernelyard.toml` with neither axes nor includes has one cell, with every axis at its
        // default.
        let has_product = settings.cover != Cover::Tuples(0)
            && (!file.axes.is_empty() || file.includes.is_empty());
        let selector = two_setups::on_the_build(&choice.selector);
        let hull = product.matching(&settings.only.and(&selector))?.hull();
        let hull = hull.filter(|_| has_product);
        let expansion =
            Self { product, name, settings, selector, whole_selector: &choice.selector, hull };

        let listed = expansion.includes().map(|include| count(include.axes.values().map(Vec::len)));
        let whole = (expansion.settings.cover == Cover::All).then(|| expansion.combinations());
        match listed.chain(whole).fold(0, u128::saturating_add) {
            0..=MAX_CELLS => Ok(expansion),
            cells => Err(PlanError::TooLarge(cells)),
        }
    }

    fn combinations(&self) -> u128 {
        self.hull.as_ref().map_or(0, |hull| count(self.product.values(hull).iter().map(Vec::len)))
    }

    /// Returns a plan of the cells that can run, with all other cells listed as excluded.
    pub(crate) fn plan(&self) -> Result<Plan, PlanError> {
        let included = self.includes().flat_map(|include| {
            self.cells_of(include).filter_map(move |axes| self.candidate(axes, Some(include)))
        });
        let included = included.collect_vec();
        let (cells, covering) = match (&self.hull, self.settings.cover) {
            (None, _) => (Vec::new(), None),
            (Some(hull), Cover::All) => (self.product.cells(hull).collect(), None),
            (Some(_), Cover::Tuples(strength)) => {
                let covering = Covering::new(self, strength)?;
                // An include with `through` stops early and tests less than a whole cell, so it
                // does not count towards coverage.
                let whole =
                    included.iter().filter(|(_, by)| by.is_some_and(|by| by.through.is_none()));
                let mut cells =
                    covering.complete(whole.map(|(resolved, _)| &resolved.cell.axes))?;
                cells.extend_from_slice(&covering.examples);
                (cells, Some(covering))
            }
        };

        // An include that repeats a cell of the product replaces that cell.
        let candidates = cells.into_iter().filter_map(|axes| self.candidate(axes, None));
        let candidates: IndexMap<_, _> = candidates
            .chain(included)
            .map(|candidate| (candidate.0.cell.id.clone(), candidate))
            .collect();
        let includes: HashMap<_, _> = candidates
            .iter()
            .filter_map(|(id, (_, include))| Some((id.clone(), (*include)?)))
            .collect();
        let (cells, excluded): (Vec<PlannedCell>, Vec<Box<Exclusion>>) =
            candidates.into_values().map(|candidate| self.plan_cell(candidate)).partition_result();
        let measure = |covering: Covering| -> Result<Coverage, _> {
            covering.measure(cells.iter().map(|planned| &planned.cell.axes))
        };
        let mut plan = Plan {
            name: self.name.cloned(),
            require: self.settings.require,
            priority: self.settings.priority,
            coverage: covering.map(measure).transpose()?,
            cells,
            excluded: excluded.into_iter().map(|exclusion| *exclusion).collect(),
        };
        self.add_cells_of_with(&mut plan, |cell| includes.get(&cell.id).copied())?;
        Ok(plan)
    }

    /// Draws `count` cells from the product at random, with a fixed seed, and returns the legal
    /// ones.
    pub(crate) fn sample(&self, count: usize) -> Vec<PlannedCell> {
        let mut random = Random::new(0);
        let values = self.hull.iter().map(|hull| self.product.values(hull));
        let rows = values.flat_map(|values| {
            let mut row = || values.iter().map(|any| any[random.below(any.len())]).collect();
            (0..count).map(|_| row()).collect_vec()
        });
        let candidates = rows.filter_map(|row| self.candidate(self.product.cell(row), None));
        candidates.flat_map(|candidate| self.plan_cell(candidate)).collect()
    }

    pub(crate) fn has(&self, include: &Include) -> bool {
        include.plans.as_ref().zip(self.name).is_none_or(|(plans, plan)| plans.contains(plan))
    }

    pub(crate) fn includes(&self) -> impl Iterator<Item = &'a Include> {
        self.product.file.includes.iter().filter(|include| self.has(include))
    }

    /// Returns the include that contains the cell with these values, if there is one.
    pub(crate) fn include_of(&self, cell: &Axes) -> Option<&'a Include> {
        self.includes_of(cell).last()
    }

    /// Returns every include that lists this cell, or the cell whose build it shares.
    fn includes_of(&self, cell: &Axes) -> impl Iterator<Item = &'a Include> {
        let (built, _) = two_setups::split(cell);
        self.includes().filter(move |include| self.cells_of(include).contains(&built))
    }

    pub(crate) fn cells_of(&self, include: &Include) -> impl Iterator<Item = Axes> + use<> {
        let declared = self.product.file.axes.iter();
        let firsts = declared.map(|(axis, values)| (axis.clone(), values[..1].to_vec()));
        let axes: IndexMap<_, _> = firsts.chain(include.axes.clone()).collect();
        let pairs = axes
            .into_iter()
            .map(|(axis, values)| values.into_iter().map(move |value| (axis.clone(), value)));
        pairs.multi_cartesian_product().map(Axes::from_iter)
    }

    pub(crate) fn candidate(
        &self,
        axes: Axes,
        include: Option<&'a Include>,
    ) -> Option<Candidate<'a>> {
        let candidate = (self.product.file.resolve(axes, &self.product.supply), include);
        self.unmatched(&candidate).is_none().then_some(candidate)
    }

    /// Returns the selector that leaves the cell out, together with its origin: the plan or
    /// `--where`.
    pub(crate) fn unmatched(&self, (resolved, include): &Candidate) -> Option<(&str, &Selector)> {
        let names_this_plan = include.is_some_and(|include| include.plans.is_some());
        let only = (!names_this_plan).then_some(("the plan", &self.settings.only));
        let mut selectors = only.into_iter().chain([("--where", &self.selector)]);
        selectors.find(|(_, selector)| !selector.matches(&resolved.cell))
    }
}
