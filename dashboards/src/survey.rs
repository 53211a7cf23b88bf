//! The sentences of a survey's answer that the terminal, the pages and the chat share.

use itertools::Itertools;
use kernelyard_model::{Axes, Check};
use kernelyard_reports::{Boundary, Conclusions, RandomChecks, SupportMap};

use crate::phrases::count;

/// Returns the support statement as a sentence, such as `It builds with CMake 3.18 or newer.`
pub fn statement(map: &SupportMap) -> String {
    let verb = match map.through {
        Check::Discover => "configures".to_owned(),
        check if check.is_in_build_job() => "builds".to_owned(),
        check => format!("passes every check through {check}"),
    };
    match &map.statement {
        Some(statement) => format!("It {verb} with {statement}."),
        None => "No cell has passed.".to_owned(),
    }
}

/// Names a cell by its values, as in `cmake=3.18.4 toolkit=cuda-12.9`.
pub fn setup(axes: &Axes) -> String {
    axes.iter().map(|(axis, value)| format!("{axis}={value}")).join(" ")
}

/// Says how much of the matrix has been run, and how the random checks went.
pub fn effort(conclusions: &Conclusions, map: &SupportMap) -> String {
    let (all, run) = (map.cell_count as usize, map.results.len());
    let reused = match conclusions.reused {
        0 => String::new(),
        reused => format!(" It also uses {} from earlier runs.", count(reused as usize, "result")),
    };
    let checks = match map.random_checks {
        _ if run >= all => "All of its cells have been run.".to_owned(),
        RandomChecks { drawn: 0, .. } => {
            "This run has not checked the map on random cells.".to_owned()
        }
        RandomChecks { drawn, agreed } => {
            format!("{agreed} of {} agreed with the map.", count(drawn as usize, "random check"))
        }
    };
    format!(
        "The map has {}, and took {}.{reused} {checks}",
        count(all, "cell"),
        count(conclusions.builds as usize, "build")
    )
}

/// Reports a new release that breaks the project.
pub fn new_break(Boundary { before, after, cause, summary, .. }: &Boundary) -> String {
    format!("{after} breaks it, and {before} does not ({cause}): {summary}")
}
