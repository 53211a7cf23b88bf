//! Adds missing errors to the log of a failed build: errors that CMake hides, and errors in targets
//! that make did not reach.

use std::{collections::HashSet, path::Path, sync::LazyLock};

use itertools::Itertools;
use kernelyard_builds::{BuildSystem, ERROR_IN_SOURCE, append};
use regex::Regex;

use crate::check::RunningCheck;

fn pattern(text: &str) -> Regex {
    Regex::new(text).expect("a valid pattern")
}

static FAILED_TARGET: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"(?m)^g?make\S* \*\*\* \[.*\] Error|^FAILED: "));
static ANY_ERROR: LazyLock<Regex> = LazyLock::new(|| pattern(r"(?i)error|fatal|undefined"));

pub(crate) fn has_failed_target(log: &str) -> bool {
    FAILED_TARGET.is_match(log)
}

/// Repeats the failed `check` as `again`, if a second pass can compile more of the source, and
/// appends any new errors to the check's log. The check's result does not change.
pub(crate) async fn add(
    check: &mut RunningCheck<'_>,
    mut again: RunningCheck<'_>,
    system: &dyn BuildSystem,
    build: &Path,
) {
    let log = check.log.opening();
    let (flag, wanted) = if !has_failed_target(&log) {
        return;
    } else if !system.role(check.step).is_build_tool {
        ("--keep-going", &ANY_ERROR)
    } else if system.skips_dependent_targets(build) {
        // make has skipped every target that depends on a failed target. Those targets cannot be
        // linked, so only compiler errors count.
        ("--ignore-errors", &ERROR_IN_SOURCE)
    } else {
        return;
    };
    append(&mut again.invocation.env, "MAKEFLAGS", flag);
    again.launch().await;

    let (known, output): (HashSet<_>, _) = (log.lines().collect(), again.log.opening());
    let mut more = output.lines().filter(|line| wanted.is_match(line) && !known.contains(line));
    let more = more.join("\n");
    if !more.is_empty() {
        check
            .log
            .write(format!("[with `make {flag}`, the build also reports:]\n{more}\n").as_bytes());
    }
}
