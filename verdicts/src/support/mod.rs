//! Reads a survey's map: puts it into words, and answers from it for set-ups that have not been run.

mod assessment;
mod entries;
mod lookup;
mod smallest_change;
mod standing;
pub(crate) mod wording;

use itertools::Itertools;
use kernelyard_model::{Version, axis};
use kernelyard_reports::{Condition, MappedAxis};

pub use self::{
    assessment::{Assessment, Expectation, Installed},
    standing::standing_map,
};

/// Returns the series of a release, such as 12 for gcc 12.4.0, or 3.18 for CMake 3.18.4.
fn series(axis: &MappedAxis, release: &Version) -> Version {
    release.truncated(if axis.name == axis::COMPILER { 1 } else { 2 })
}

/// Joins the items that have the same `key`, and whose conditions differ on at most one axis.
pub(crate) fn join_conditions<T, K: PartialEq>(
    items: impl Iterator<Item = T>,
    condition: impl Fn(&mut T) -> &mut Condition,
    key: impl Fn(&T) -> K,
) -> Vec<T> {
    let mut joined = Vec::<T>::new();
    for mut item in items {
        let (own_key, own) = (key(&item), condition(&mut item).clone());
        let is_alike = |other: &Condition| {
            other.keys().eq(own.keys())
                && other.values().zip(own.values()).filter(|(one, other)| one != other).count() <= 1
        };
        let alike = joined
            .iter_mut()
            .filter(|other| key(other) == own_key)
            .map(&condition)
            .find(|other| is_alike(other));
        match alike {
            Some(other) => other.values_mut().zip(own.values()).for_each(|(values, more)| {
                *values = values.iter().chain(more).unique().cloned().collect()
            }),
            None => joined.push(item),
        }
    }
    joined
}
