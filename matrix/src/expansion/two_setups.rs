//! Plans the cells that `with` adds. Each shares the build of another cell, and runs its consumers
//! or tests in a second set-up, whose values it has on axes such as `with.cmake`.

use std::collections::HashSet;

use itertools::Itertools;
use kernelyard_model::{Axes, Cell, Os, axis::WITH};
use kernelyard_reports::Exclusion;

use crate::{
    Plan, PlanError, PlannedCell, Selector,
    config::Include,
    expansion::{Expansion, MAX_CELLS, resolution::Resolved, steps::Listing},
};

/// Splits a cell's values into those of its build and those of its `with`.
pub(crate) fn split(axes: &Axes) -> (Axes, Axes) {
    axes.clone().into_iter().partition(|(axis, _)| !axis.starts_with(WITH))
}

/// Returns the conditions of `selector` that are about the build.
pub(super) fn on_the_build(selector: &Selector) -> Selector {
    selector.conditions().filter(|condition| !condition.axis.starts_with(WITH)).cloned().collect()
}

impl<'a> Expansion<'a> {
    /// Adds the cells of every `with`, each after the cell whose build it shares, and then drops
    /// those that `--where` leaves out. A cell stays although no source supplies it, unless each
    /// of its values can run in another cell.
    pub(super) fn add_cells_of_with(
        &self,
        plan: &mut Plan,
        include_of: impl Fn(&Cell) -> Option<&'a Include>,
    ) -> Result<(), PlanError> {
        let (file, supply) = (self.product.file, &self.product.supply);
        if file.listed_checks.iter().all(|entry| entry.with.is_empty()) {
            return Ok(());
        }
        for built in std::mem::take(&mut plan.cells) {
            let include = include_of(&built.cell);
            let through = self.settings_of(&built.cell, include).through;
            let entries = self.entries_for(&built.cell).filter(|entry| !entry.with.is_empty());
            let entries =
                entries.filter(|entry| through.is_none_or(|last| last.includes(entry.step.check)));
            let setups = entries.flat_map(|entry| {
                let pairs = entry.with.iter().map(|(axis, values)| {
                    values.iter().map(move |value| (axis.clone(), value.clone()))
                });
                pairs
                    .multi_cartesian_product()
                    .map(|with| Axes::from_iter(built.cell.axes.clone().into_iter().chain(with)))
            });
            let resolved =
                setups.map(|axes| file.resolve_on(Some(built.setup.platform), axes, supply));
            let resolved = resolved.unique_by(|resolved| resolved.cell.id.clone()).collect_vec();
            plan.cells.push(built);
            for resolved in resolved {
                match self.plan_in_two_setups(resolved, include) {
                    Ok(planned) => plan.cells.push(planned),
                    Err(exclusion) => plan.excluded.push(*exclusion),
                }
            }
            if plan.cells.len() as u128 > MAX_CELLS {
                return Err(PlanError::TooLarge(plan.cells.len() as u128));
            }
        }
        let runnable = plan.cells.iter().filter(|planned| planned.unsupplied.is_none());
        let runnable: HashSet<_> =
            runnable.flat_map(|planned| split(&planned.cell.axes).1).collect();
        let is_spare = |planned: &mut PlannedCell| {
            planned.unsupplied.is_some()
                && split(&planned.cell.axes).1.into_iter().all(|value| runnable.contains(&value))
        };
        for PlannedCell { cell, unsupplied, .. } in plan.cells.extract_if(.., is_spare) {
            plan.excluded.push(Exclusion { cell, reason: unsupplied.unwrap_or_default() });
        }
        plan.cells.retain(|planned| self.whole_selector.matches(&planned.cell));
        plan.excluded.retain(|excluded| self.whole_selector.matches(&excluded.cell));
        Ok(())
    }

    pub(super) fn plan_in_two_setups(
        &self,
        resolved: Resolved,
        include: Option<&Include>,
    ) -> Result<PlannedCell, Box<Exclusion>> {
        let (Resolved { mut cell, setup, .. }, (file, supply)) =
            (resolved, (self.product.file, &self.product.supply));
        let (own, with) = split(&cell.axes);
        let bare = |axis: &str| axis.trim_start_matches(WITH).to_owned();
        let mut other = own.clone();
        other.extend(with.iter().map(|(axis, value)| (bare(axis), value.clone())));
        let [own, other] =
            [own, other].map(|axes| file.resolve_on(Some(setup.platform), axes, supply));
        cell.resolved.extend(
            with.keys().map(|axis| (axis.clone(), other.cell.resolved[&bare(axis)].clone())),
        );
        let exclude = |reason: String| Box::new(Exclusion { cell: cell.clone(), reason });
        let built = own.cell.clone();
        let [own, other] = [own, other].map(|resolved| {
            self.plan_setup(resolved, include, Listing { built: &built, with: &with })
        });
        let (mut own, mut other) =
            (own.map_err(|why| exclude(why.reason))?, other.map_err(|why| exclude(why.reason))?);
        own.steps.retain(|step| step.check.is_in_build_job());
        own.steps.extend(other.steps.drain(..).filter(|step| !step.check.is_in_build_job()));
        let has_tests = own.steps.iter().any(|step| step.check.yields_tests());
        if own.device_groups().is_empty() {
            return Err(exclude("no check runs in this set-up".to_owned()));
        } else if !other.setup.toolkits.is_empty()
            && !own.setup.toolkits.is_empty()
            && other.setup.vendor != own.setup.vendor
        {
            return Err(exclude(format!(
                "a build for vendor {} cannot be used with vendor {}",
                own.setup.vendor, other.setup.vendor
            )));
        } else if has_tests && own.setup.os != Os::Host && other.setup.os == Os::Host {
            return Err(exclude(
                "tests that were built in a sandbox cannot run on `host`".to_owned(),
            ));
        }
        Ok(PlannedCell {
            cell,
            unpinned: own.unpinned.or(other.unpinned.take()),
            unsupplied: own.unsupplied.or(other.unsupplied.take()),
            allow_failure: own.allow_failure.or(other.allow_failure.take()),
            with: Some(other.into()),
            ..own
        })
    }
}
