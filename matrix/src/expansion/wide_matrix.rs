//! The matrix of a survey. It is too large to plan cell by cell, so it is kept as its axes and the
//! combinations that are left out.

use itertools::Itertools;
use kernelyard_model::{Axes, BadValue, Check, axis};
use kernelyard_reports::{Condition, ExcludedCells, MappedAxis, SkippedVersion, SupportMap};
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct WideMatrix {
    /// The only values that are known not to work are those that `kernelyard.toml` excludes.
    pub axes: Vec<MappedAxis>,
    pub excluded: Vec<ExcludedCells>,
    /// The values that every cell has on the built-in axes that are not among `axes`.
    pub fixed: Axes,
    /// The last check that a cell runs.
    pub through: Check,
    /// A few cells of `kernelyard.toml`, which are likely to pass, as rows.
    pub usual_cells: Vec<Vec<u16>>,
    /// The values with which no cell can run.
    pub unavailable: Vec<SkippedVersion>,
}

type Mask = Vec<Vec<bool>>;

impl WideMatrix {
    pub const AXES: [&str; 3] = [axis::CMAKE, axis::TOOLKIT, axis::COMPILER];

    pub(crate) fn check_axis(name: &str) -> Result<(), BadValue> {
        match Self::AXES.contains(&name) {
            true => Ok(()),
            false => Err(BadValue::unknown("axis to widen", name, Self::AXES)),
        }
    }

    /// Returns the rows of all cells that can run, end to end and in ascending order. A row has the
    /// index of a value for each axis. The list stops once it is longer than a map may be.
    pub fn rows(&self) -> Vec<u16> {
        let masks = self.excluded.iter().map(|excluded| self.mask(&excluded.when)).collect_vec();
        let last_axis = |mask: &Mask| mask.iter().rposition(|values| values.contains(&false));
        let bans = masks.iter().map(|mask| (mask, last_axis(mask).unwrap_or(0))).collect_vec();
        let mut rows = Vec::new();
        self.complete(&mut Vec::new(), &bans, &mut rows);
        rows
    }

    /// Adds the rows that begin with `row`. `bans` are those that it has met so far, each with the
    /// last axis that it depends on.
    fn complete(&self, row: &mut Vec<u16>, bans: &[(&Mask, usize)], rows: &mut Vec<u16>) {
        let at = row.len();
        let Some(axis) = self.axes.get(at) else { return rows.extend_from_slice(row) };
        for value in 0..axis.values.len() {
            let met = bans.iter().copied().filter(|(mask, _)| mask[at][value]).collect_vec();
            let has_room = rows.len() <= SupportMap::MAX_CELLS * self.axes.len();
            if has_room && met.iter().all(|&(_, last)| last > at) {
                row.push(value as u16);
                self.complete(row, &met, rows);
                row.pop();
            }
        }
    }

    /// Returns, for each axis, whether each of its values meets `when`.
    pub fn mask(&self, when: &Condition) -> Mask {
        let of_axis = |axis: &MappedAxis| {
            let listed = when.get(&axis.name);
            axis.values
                .iter()
                .map(|own| listed.is_none_or(|any| any.contains(&own.value)))
                .collect()
        };
        self.axes.iter().map(of_axis).collect()
    }

    pub fn cell(&self, row: &[u16]) -> Axes {
        let values = self.axes.iter().zip(row);
        values
            .map(|(axis, &at)| (axis.name.clone(), axis.values[usize::from(at)].value.clone()))
            .collect()
    }

    /// Returns the row of the cell with these values, each of which may also be given as the release
    /// that it resolves to.
    pub fn row(&self, cell: &Axes) -> Option<Vec<u16>> {
        let position = |axis: &MappedAxis| {
            let (value, mut own) = (cell.get(&axis.name)?, axis.values.iter());
            let spelt = own.clone().position(|own| own.value == *value);
            spelt.or_else(|| own.position(|own| own.release == *value)).map(|at| at as u16)
        };
        self.axes.iter().map(position).collect()
    }
}
