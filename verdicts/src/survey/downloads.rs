//! Fits a survey into a download budget, by leaving releases out before it begins.

use itertools::Itertools;
use kernelyard_matrix::{PinnedFile, PlanError, PlannedCell};
use kernelyard_reports::{ExcludedCells, MappedAxis, SkippedVersion};

use super::{Survey, search::Space};

impl Survey {
    /// Returns, for each value of the widened axes, cells that need all that the value would download.
    /// The most telling values come first: those of `kernelyard.toml`, the ends of each axis, and then
    /// those that halve the largest gaps.
    pub fn cells_by_value(&self, file: &PinnedFile) -> Result<Vec<Vec<PlannedCell>>, PlanError> {
        let (planner, space, axes) =
            (self.planner(file)?, Space::of(&self.matrix), &self.matrix.axes);
        let usual = self.matrix.usual_cells.first().map_or(space.row(0), Vec::as_slice);
        let fixed = axes.iter().enumerate().filter(|(_, own)| !own.widened);
        let fixed = fixed
            .flat_map(|(axis, own)| (0..own.values.len() as u16).map(move |value| (axis, value)))
            .collect_vec();
        let cells = |&(axis, value): &(usize, u16)| {
            let rows = space.rows().filter(|row| row[axis] == value).collect_vec();
            let nearest = |also: Option<(usize, u16)>| {
                let having =
                    rows.iter().filter(|row| also.is_none_or(|(other, value)| row[other] == value));
                having.min_by_key(|row| {
                    row.iter().zip(usual).filter(|(own, usual)| own != usual).count()
                })
            };
            let chosen = fixed.iter().copied().map(Some).chain([None]).filter_map(nearest).unique();
            chosen.filter_map(|row| self.plan(&planner, row)).collect()
        };
        Ok(self.values_by_priority().iter().map(cells).collect())
    }

    fn values_by_priority(&self) -> Vec<(usize, u16)> {
        let widened = self.matrix.axes.iter().enumerate().filter(|(_, own)| own.widened);
        let values = widened.flat_map(|(axis, own)| {
            let last = own.values.len().saturating_sub(1);
            (0..=last).map(move |value| {
                let usual =
                    self.matrix.usual_cells.iter().position(|row| usize::from(row[axis]) == value);
                // A value whose index ends in more zero bits lies in a wider gap.
                let level = if value == last {
                    0
                } else {
                    (last.max(1).ilog2() + 1).saturating_sub(value.trailing_zeros())
                };
                ((usual.unwrap_or(usize::MAX), level, last - value), (axis, value as u16))
            })
        });
        values.sorted().map(|(_, value)| value).collect()
    }

    /// Leaves out the values whose items in [`Self::cells_by_value`] do not `fit`. Returns whether any
    /// cell is left.
    pub fn keep_values(&mut self, fit: &[bool]) -> bool {
        let dropped = self.values_by_priority().into_iter().zip(fit).filter(|(_, fits)| !**fits);
        let dropped = dropped.map(|(value, _)| value).sorted().into_group_map();
        for (axis, dropped) in dropped.into_iter().sorted() {
            let MappedAxis { name, values, .. } = &self.matrix.axes[axis];
            let values =
                dropped.iter().map(|&value| values[usize::from(value)].value.clone()).collect_vec();
            let reason = "its download would exceed the budget";
            let skipped = |value| SkippedVersion {
                value: format!("{name}={value}"),
                reason: reason.to_owned(),
            };
            self.matrix.unavailable.extend(values.iter().map(skipped));
            self.matrix
                .excluded
                .push(ExcludedCells { when: [(name.clone(), values)].into(), reason: None });
            self.is_short_of_downloads = true;
        }
        !self.matrix.rows().is_empty()
    }
}
