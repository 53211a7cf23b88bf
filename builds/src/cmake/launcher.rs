//! Inserts the compiler cache's launcher into the build rules that CMake has generated.
//!
//! `CMAKE_<LANG>_COMPILER_LAUNCHER` is not used, because a project can read it, and some projects
//! then refuse to configure or behave differently. A project cannot notice an edit made after CMake
//! has finished.

use std::{fs, io::Write, path::Path};

use itertools::Itertools;
use regex::{Captures, Regex};
use walkdir::WalkDir;

use crate::{Configuration, read_text};

/// Inserts `launcher` into every compile rule, except rules that already have the project's own
/// launcher. Returns whether no compiler is left to run without it. Does blocking I/O.
pub(super) fn insert_launcher(build: &Path, record: &Configuration, launcher: &Path) -> bool {
    let compilers = record.compilers.iter().filter_map(|compiler| compiler.path.to_str());
    let compilers = compilers.map(regex::escape).join("|");
    let Ok(launcher) =
        shlex::try_quote(&launcher.to_string_lossy()).map(|word| word.replace('$', "$$"))
    else {
        return false;
    };
    let start = r"\t(?:cd [^\n]*? && )?|  command = (?:\$\{LAUNCHER\}\$\{CODE_CHECK\})?";
    let rest = r" [^\n]*\$\(?(?:[A-Z]+_)?DEFINES[^\n]* -d?c ";
    let rule = Regex::new(&format!("(?m)^({start})((?:{compilers}){rest})"));
    let Some(rule) = rule.ok().filter(|_| !compilers.is_empty()) else { return false };

    // With Ninja, a project's launcher comes from a variable, which would precede kernelyard's
    // launcher in the rule.
    let statements = read_text(&build.join("build.ninja"));
    let has_own =
        ["\n  LAUNCHER = ", "\n  CODE_CHECK = "].iter().any(|name| statements.contains(name));
    let files = WalkDir::new(build).into_iter().flatten().filter(|file| {
        let name = file.file_name();
        file.file_type().is_file() && (name == "build.make" || name == "rules.ninja" && !has_own)
    });
    // FindCUDA and external projects compile in commands of their own.
    let mut covers_all = !has_own
        && !record.lookups.contains_key("CUDA_NVCC_EXECUTABLE")
        && !statements.contains("-stamp/");
    let mut has_rules = false;
    for file in files {
        let Ok(text) = fs::read_to_string(file.path()) else { continue };
        let is_matched = rule.is_match(&text);
        covers_all &= !text.contains("-stamp/") && (is_matched || !text.contains("_DEFINES)"));
        has_rules |= is_matched;
        let insert = |parts: &Captures| format!("{}{launcher} {}", &parts[1], &parts[2]);
        // If the new rules cannot be written completely, the old rules stay in place.
        let new = file.path().with_extension("new");
        let written = fs::File::create_new(&new)
            .and_then(|mut out| out.write_all(rule.replace_all(&text, insert).as_bytes()));
        let _ = written.and_then(|()| fs::rename(&new, file.path()));
    }
    covers_all && has_rules
}
