//! Warnings of a pass that proves less than it seems to.

use std::path::Path;

use itertools::Itertools;
use kernelyard_matrix::{Cause, Check, Mismatch, Setup, Step};

use crate::built::Built;

const UNUSED: &str = "Manually-specified variables were not used by the project:";

fn warning(check: Check, asked: String, found: &str) -> Mismatch {
    Mismatch { check, cause: Cause::Unknown, asked, found: found.to_owned(), fatal: false }
}

/// The file's `-D` options that nothing has read, as when one is misspelt. CMake's own come and go with its version.
pub(super) fn of_options(step: &Step, log: &str) -> Option<Mismatch> {
    let (_, list) = log.rsplit_once(UNUSED)?;
    let names = list.lines().skip(2).map_while(|line| line.strip_prefix("    "));
    let arguments = step.options.iter().map(ToString::to_string).collect_vec();
    let is_the_files = |name: &&str| {
        let mut set =
            arguments.iter().flat_map(|it| it.trim_start_matches("-D").split([':', '=']).next());
        !name.starts_with("CMAKE_") && set.any(|own| own == *name)
    };
    let asked = names.filter(is_the_files).map(|name| format!("-D{name}")).join(", ");
    (!asked.is_empty()).then(|| warning(step.check, asked, "has no use for that"))
}

/// A library of headers alone passes with any toolkit. It blocks.
pub(crate) fn of_build(setup: &Setup, build: &Path) -> Option<Mismatch> {
    let toolkit = setup.toolkits.first()?;
    let built = Built::find(build);
    let found = "has compiled nothing; turn its tests or examples on";
    let is_empty = built.objects().chain(built.linked()).next().is_none();
    is_empty.then(|| warning(Check::Compile, toolkit.to_string(), found))
}
