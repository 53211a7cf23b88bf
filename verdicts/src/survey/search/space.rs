//! The cells of a survey, as rows of indices into the values of the axes.

use std::ops::RangeInclusive;

use kernelyard_matrix::WideMatrix;

pub(in crate::survey) struct Space {
    /// For each axis, its runs of ordered values. A run has the versions of one tool, or a single name.
    pub groups: Vec<Vec<Term>>,
    /// The rows end to end, in ascending order.
    rows: Vec<u16>,
}

/// Consecutive values of one axis, all from one of its groups.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(in crate::survey) struct Term {
    pub axis: usize,
    pub low: u16,
    pub high: u16,
}

impl Term {
    pub(super) fn only(axis: usize, value: u16) -> Self {
        Self { axis, low: value, high: value }
    }

    pub(in crate::survey) fn values(self) -> RangeInclusive<u16> {
        self.low..=self.high
    }

    pub(super) fn holds(self, row: &[u16]) -> bool {
        self.values().contains(&row[self.axis])
    }
}

pub(super) fn all_hold(terms: &[Term], row: &[u16]) -> bool {
    terms.iter().all(|term| term.holds(row))
}

impl Space {
    pub(in crate::survey) fn of(matrix: &WideMatrix) -> Self {
        let groups = matrix.axes.iter().enumerate().map(|(axis, own)| {
            let terms = own.groups().scan(0, |next, group| {
                let low = std::mem::replace(next, *next + group.len() as u16);
                Some(Term { axis, low, high: *next - 1 })
            });
            terms.collect()
        });
        Self { groups: groups.collect(), rows: matrix.rows() }
    }

    pub(super) fn width(&self) -> usize {
        self.groups.len()
    }

    pub(in crate::survey) fn len(&self) -> usize {
        self.rows.len() / self.width()
    }

    /// Returns how many values an axis has.
    pub(super) fn size(&self, axis: usize) -> usize {
        self.groups[axis].last().map_or(0, |last| usize::from(last.high) + 1)
    }

    pub(in crate::survey) fn row(&self, cell: usize) -> &[u16] {
        &self.rows[cell * self.width()..][..self.width()]
    }

    pub(in crate::survey) fn rows(&self) -> impl Iterator<Item = &[u16]> + Clone {
        self.rows.chunks(self.width())
    }

    /// Returns the index of the cell with this row, unless that cell is excluded.
    pub(in crate::survey) fn find(&self, row: &[u16]) -> Option<usize> {
        let (mut low, mut high) = (0, self.len());
        while low < high {
            let middle = low.midpoint(high);
            (low, high) = if self.row(middle) < row { (middle + 1, high) } else { (low, middle) };
        }
        (low < self.len() && self.row(low) == row).then_some(low)
    }

    pub(super) fn group_of(&self, axis: usize, value: u16) -> Term {
        let groups = &self.groups[axis];
        groups[groups.partition_point(|group| group.high < value)]
    }
}
