//! Leaves out the cells whose `paths` a change does not touch.

use std::{collections::HashMap, path::Path};

use itertools::Itertools;
use kernelyard_builds::FilePatterns;
use kernelyard_matrix::{PlannedCell, Planner};
use kernelyard_model::Cell;

/// The most cells that a note names.
const MOST_NAMED: usize = 3;

/// The files of a change's source, by their paths in the snapshot.
pub struct ChangedFiles {
    /// The files that the change adds, edits or removes.
    pub touched: Vec<String>,
    pub untouched: Vec<String>,
}

impl ChangedFiles {
    /// Removes from `cells` those that the base's `kernelyard.toml` leaves out, and returns them.
    /// Patterns that match no file at all are probably out of date, and so leave nothing out.
    pub(super) fn take_untouched(
        &self,
        cells: &mut Vec<PlannedCell>,
        policy: &Planner,
    ) -> Vec<Cell> {
        let mut known = HashMap::new();
        let mut misses = |paths| {
            *known.entry(paths).or_insert_with_key(|paths: &Vec<String>| {
                FilePatterns::new(paths).is_ok_and(|patterns| {
                    let has_match = |files: &[String]| {
                        files.iter().any(|file| patterns.matches(Path::new(file)))
                    };
                    !has_match(&self.touched) && has_match(&self.untouched)
                })
            })
        };
        let is_untouched = |planned: &mut PlannedCell| {
            policy.paths_of(&planned.cell.axes).is_some_and(|all| all.into_iter().all(&mut misses))
        };
        cells.extract_if(.., is_untouched).map(|planned| planned.cell).collect()
    }
}

pub(super) fn note(left_out: &[Cell], is_all: bool) -> Option<String> {
    let more = if left_out.len() > MOST_NAMED { "; …" } else { "" };
    let names = left_out.iter().take(MOST_NAMED).join("; ");
    let (cells, their) = match left_out.len() {
        0 => return None,
        _ if is_all => ("every cell was".to_owned(), "its"),
        1 => ("1 cell was".to_owned(), "its"),
        count => (format!("{count} cells were"), "their"),
    };
    Some(format!(
        "{cells} left out, because the change touches none of {their} `paths`: {names}{more}"
    ))
}
