//! From a file and a choice of cells to a plan.

use indexmap::IndexMap;
use itertools::Itertools;

use crate::{
    Axes, BadValue, Check, Cmake, Exclusion, GpuNeed, MatrixFile, Needs, Plan, PlannedCell,
    Require, Selector, Step, Supply, Vendor,
    file::{Cover, Include, PlanSettings},
    settings::{Settings, fill_env},
    supply::{Obstacle, Resolved},
};

const MAX_CELLS: u128 = 100_000;

/// Which cells of a file to run.
#[derive(Clone, Debug, Default)]
pub struct Choice {
    /// The file's first plan, if absent.
    pub plan: Option<String>,
    pub selector: Selector,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum PlanError {
    #[error(transparent)]
    BadChoice(#[from] BadValue),
    #[error(
        "the matrix has {0} cells, and the limit is {MAX_CELLS}; \
         shorten an axis, or list the cells that matter with [[include]]"
    )]
    TooLarge(u128),
}

impl MatrixFile {
    /// Whether a fresher catalogue than the one in `supply` could change any cell.
    pub fn depends_on_catalogue(&self, supply: &Supply) -> bool {
        let tables = self.includes.iter().map(|include| &include.axes).chain([&self.axes]);
        let mut wanted = tables.flatten().flat_map(|(axis, values)| {
            values.iter().filter_map(|value| supply.wanted(axis, value))
        });
        wanted.any(|(tool, series)| !series.is_some_and(|exact| supply.lists(tool, &exact)))
    }

    pub fn expand(&self, choice: &Choice, supply: &Supply) -> Result<Plan, PlanError> {
        for (axis, pattern) in choice.selector.patterns() {
            self.check_axis(axis)?;
            self.check_pattern(axis, pattern)?;
        }
        let whole = PlanSettings::default();
        let (name, settings) = self.plan_named(choice.plan.as_deref())?.unzip();
        let settings = settings.unwrap_or(&whole);
        let require = settings.require.unwrap_or(Require::Built);
        let mut plan =
            Plan { name: name.cloned(), require, cells: Vec::new(), excluded: Vec::new() };

        // An include that repeats a cell of the product takes its place.
        let mut candidates = IndexMap::new();
        for (axes, include) in self.combinations(name, settings.cover)? {
            let resolved = supply.resolve(axes);
            let names_this_plan = include.is_some_and(|include| include.plans.is_some());
            if choice.selector.matches(&resolved.cell)
                && (names_this_plan || settings.only.matches(&resolved.cell))
            {
                candidates.insert(resolved.cell.id.clone(), (resolved, include));
            }
        }
        for (resolved, include) in candidates.into_values() {
            match self.plan_cell(resolved, include, settings, supply) {
                Ok(cell) => plan.cells.push(cell),
                Err(exclusion) => plan.excluded.push(*exclusion),
            }
        }
        Ok(plan)
    }

    fn plan_named(&self, name: Option<&str>) -> Result<Option<(&String, &PlanSettings)>, BadValue> {
        let Some(name) = name else { return Ok(self.plans.first()) };
        let unknown = || BadValue::unknown("plan", name, self.plans.keys().map(String::as_str));
        self.plans.get_key_value(name).map(Some).ok_or_else(unknown)
    }

    /// Every combination of the axes, then those of each include that belongs to the plan.
    fn combinations(
        &self,
        plan: Option<&String>,
        cover: Cover,
    ) -> Result<impl Iterator<Item = (Axes, Option<&Include>)>, PlanError> {
        let belongs = |include: &&Include| {
            include.plans.as_ref().zip(plan).is_none_or(|(plans, plan)| plans.contains(plan))
        };
        let includes = self.includes.iter().filter(belongs).map(|include| {
            let firsts =
                self.axes.iter().map(|(axis, values)| (axis.clone(), values[..1].to_vec()));
            (firsts.chain(include.axes.clone()).collect(), Some(include))
        });
        // A file with neither axes nor includes is one cell, with every axis at its default.
        let has_product =
            cover == Cover::All && (!self.axes.is_empty() || self.includes.is_empty());
        let product = has_product.then(|| (self.axes.clone(), None));
        let blocks: Vec<(IndexMap<_, _>, _)> = product.into_iter().chain(includes).collect();

        let sizes = blocks.iter().map(|(axes, _)| {
            axes.values().map(|values| values.len() as u128).fold(1, u128::saturating_mul)
        });
        let count = sizes.fold(0, u128::saturating_add);
        if count > MAX_CELLS {
            return Err(PlanError::TooLarge(count));
        }
        Ok(blocks.into_iter().flat_map(|(axes, include)| {
            let pairs = axes
                .into_iter()
                .map(|(axis, values)| values.into_iter().map(move |value| (axis.clone(), value)));
            pairs.multi_cartesian_product().map(move |pairs| (pairs.into_iter().collect(), include))
        }))
    }

    fn plan_cell(
        &self,
        resolved: Resolved,
        include: Option<&Include>,
        plan: &PlanSettings,
        supply: &Supply,
    ) -> Result<PlannedCell, Box<Exclusion>> {
        let Resolved { cell, mut setup, gpus, obstacle } = resolved;
        let exclude =
            self.excludes.iter().find(|rule| include.is_none() && rule.when.matches(&cell));
        let unpinned = match (exclude, obstacle) {
            (Some(rule), _) => return Err(Exclusion { cell, reason: rule.reason.clone() }.into()),
            (None, Some(Obstacle::Absent(reason))) => return Err(Exclusion { cell, reason }.into()),
            (None, Some(Obstacle::Unpinned(reason))) => Some(reason),
            (None, None) => None,
        };

        // A plan's `through` replaces the file's, and caps what a cell's own rules ask for.
        let mut settings =
            Settings { through: plan.through.or(self.base.through), ..self.base.clone() };
        for (_, later) in self.overrides.iter().filter(|(when, _)| when.matches(&cell)) {
            settings.merge(later);
        }
        let own = include.and_then(|include| include.through).or(settings.through);
        let through = own.into_iter().chain(plan.through).min().unwrap_or(Check::Bench);

        let device_checks = self.device_checks.iter().filter(|entry| entry.when.matches(&cell));
        let device_steps = device_checks.filter_map(|entry| {
            let step = entry.settings.step(entry.check, &cell.resolved)?;
            let gpus = if setup.vendor == Vendor::Cpu { 0 } else { entry.gpus.unwrap_or(1) };
            Some(Step { label: entry.label.clone(), gpus, format: entry.format, ..step })
        });
        let steps = [(Check::Discover, &settings.discover), (Check::Compile, &settings.compile)]
            .into_iter()
            .filter_map(|(check, settings)| settings.step(check, &cell.resolved))
            .chain(device_steps)
            .filter(|step| step.check <= through)
            .collect_vec();
        if steps.is_empty() {
            return Err(Exclusion { cell, reason: "every check is skipped".to_owned() }.into());
        }

        let of_this_toolkit =
            |name: &String| supply.components.get(name) == Some(&setup.toolkit.family);
        setup.components =
            settings.components.into_iter().filter(of_this_toolkit).sorted().dedup().collect();
        let bound = supply.is_bound_to_nodes(&setup);
        let count = steps.iter().map(|step| step.gpus).max().unwrap_or(0);
        let needs = Needs {
            system_cmake: setup.cmake == Cmake::System && steps.iter().any(Step::uses_cmake),
            toolkit: bound.then(|| setup.toolkit.clone()),
            components: if bound { setup.components.clone() } else { Vec::new() },
            gpus: (count > 0).then_some(GpuNeed { count, ..gpus }),
        };
        let env = fill_env(&settings.env, &cell.resolved);
        Ok(PlannedCell {
            cell,
            setup,
            needs,
            env,
            steps,
            allow_failure: settings.allow_failure,
            unpinned,
        })
    }
}
