//! Keeps cells in the plan for values that `kernelyard.toml` names but no cell can run. Excluding
//! them would let a run pass without having tried those values.

use std::collections::{HashMap, HashSet};

use itertools::Itertools;
use kernelyard_model::{Axes, CellId};

use crate::{
    Choice, Cover, Plan, PlanError, PlannedCell, Selector,
    expansion::{Expansion, covering_plan::Covering},
};

/// A set of `(axis, value)` pairs.
type Values<'a> = HashSet<(&'a String, &'a String)>;

fn values_of(cells: &[PlannedCell]) -> Values<'_> {
    cells.iter().flat_map(|planned| &planned.cell.axes).collect()
}

fn has_other_than(values: &Values, axes: &Axes) -> bool {
    axes.iter().any(|value| !values.contains(&value))
}

impl Expansion<'_> {
    /// Moves the cells with a value that no cell can run from the plan's exclusions to its cells.
    pub(crate) fn add_unsupplied(&self, plan: &mut Plan) -> Result<(), PlanError> {
        let planned = values_of(&plan.cells);
        let mut left_out =
            plan.excluded.iter().map(|excluded| excluded.cell.axes.clone()).collect_vec();
        // The cells of a `with` have been dealt with already.
        left_out.retain(|axes| super::two_setups::split(axes).1.is_empty());
        // A covering plan lists only some of the cells that it excludes.
        let is_planned = |(axis, values): (_, &Vec<_>)| {
            values.iter().all(|value| planned.contains(&(axis, value)))
        };
        if plan.coverage.is_some() && !self.product.file.axes.iter().all(is_planned) {
            left_out.extend(Covering::each_value(self)?);
        }
        let candidates = left_out.into_iter().filter(|axes| has_other_than(&planned, axes));
        let included = self.includes().flat_map(|include| {
            self.cells_of(include).map(move |axes| (CellId::of(&axes), include))
        });
        let includes: HashMap<_, _> = included.collect();
        let mut unsupplied = candidates
            .map(|axes| self.product.file.resolve(axes, &self.product.supply))
            .filter_map(|resolved| {
                let include = includes.get(&resolved.cell.id).copied();
                self.plan_possible_cell((resolved, include)).ok()
            })
            .filter(|planned| planned.unsupplied.is_some())
            .unique_by(|planned| planned.cell.id.clone())
            .collect_vec();
        if !unsupplied.is_empty() {
            let elsewhere = self.each_runnable_value()?;
            let mut runnable = values_of(&elsewhere);
            runnable.extend(planned);
            unsupplied.retain(|planned| has_other_than(&runnable, &planned.cell.axes));
        }

        let added: HashSet<_> = unsupplied.iter().map(|planned| &planned.cell.id).collect();
        plan.excluded.retain(|excluded| !added.contains(&excluded.cell.id));
        plan.cells.extend(unsupplied);
        Ok(())
    }

    /// Returns cells that contain every value that can run, ignoring `only` and `--where`.
    fn each_runnable_value(&self) -> Result<Vec<PlannedCell>, PlanError> {
        if self.settings.only.and(&self.selector).axes().next().is_none() {
            return Ok(Vec::new());
        }
        let mut file = self.product.file.clone();
        file.plans.values_mut().for_each(|plan| plan.only = Selector::default());
        let cover = Some(Cover::Tuples(u32::from(self.hull.is_some())));
        let choice = Choice { plan: self.name.cloned(), cover, selector: Selector::default() };
        Ok(Expansion::new(&file, &choice, &self.product.supply)?.plan()?.cells)
    }
}
