//! Guesses whether a build downloaded anything, since a download may give different contents next
//! time.
//!
//! Nothing records downloads, so this uses heuristics, and errs on the side of building again.

use std::{
    path::{Path, PathBuf},
    sync::LazyLock,
};

use itertools::Itertools;
use kernelyard_model::{JobSpec, REVISION_FILE};
use regex::Regex;
use walkdir::{DirEntry, WalkDir};

use super::texts;
use crate::{TreePaths, cmake::fetch_content, read_text};

/// Returns the command or file that suggests a download, if any. `used` lists the files in the tree
/// that the build is known to have read or run.
pub(super) fn sign(
    spec: &JobSpec,
    tree: &TreePaths,
    used: impl Iterator<Item = PathBuf>,
) -> Option<String> {
    if fetches(&texts(spec).join("\n")) {
        return Some("its command".to_owned());
    }
    let all = WalkDir::new(tree.path()).into_iter().flatten().map(DirEntry::into_path);
    let all = all.collect_vec();
    // A repository that a snapshot brings has kernelyard's mark. Any other was cloned by the build.
    let is_clone = |path: &PathBuf| {
        [".git", ".hg", ".svn"].iter().any(|name| path.ends_with(name))
            && !path.join(REVISION_FILE).exists()
    };
    let clone = all.iter().find(|path| is_clone(path) || path.ends_with(fetch_content::MARK));
    // FetchContent and ExternalProject generate download scripts in the build folder.
    let build = tree.build();
    let written =
        all.iter().filter(|path| path.starts_with(&build) && has_extension(path, &["cmake"]));
    let used =
        used.filter(|path| has_extension(path, &["cmake", "txt", "sh", "py"]) && tree.holds(path));
    let script = || written.cloned().chain(used).find(|script| fetches(&read_text(script)));
    let sign = clone.cloned().or_else(script)?;
    Some(sign.strip_prefix(tree.path()).unwrap_or(&sign).display().to_string())
}

fn has_extension(path: &Path, extensions: &[&str]) -> bool {
    path.extension().is_some_and(|own| extensions.iter().any(|extension| own == *extension))
}

fn fetches(script: &str) -> bool {
    static FETCH: LazyLock<Regex> = LazyLock::new(|| {
        let pattern = r#"(?xi) \bfile\s*\(\s*download\b | \burl(open|retrieve)\b
            | ( \bcommand\s+\S*
              | ((?m:^) | [;&|`] | \$\( | -c\s+"? | \b(if|then|do|else|exec|sudo)\s) \s* (\S*/)?
              ) (curl|wget)(_executable\})?"?\s+\S
            | \bgit(_executable\})?"?\s+(clone|fetch|pull)\b
            | \b(pip3?|conan|vcpkg)(_[a-z]+\})?"?\s+install\b"#;
        Regex::new(pattern).expect("a valid pattern")
    });
    FETCH.is_match(&script.lines().filter(|line| !line.trim_start().starts_with('#')).join("\n"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn downloads_are_distinguished_from_mentions() {
        for script in [
            "FILE (\n  DOWNLOAD ${url} x)",
            "execute_process(COMMAND curl -fsSL ${url})",
            "add_custom_command(OUTPUT a COMMAND curl ${DEP} -o a)",
            "cd /tmp && wget $1",
            "V=$(curl -s $URL)",
            "if /usr/bin/curl -O $URL; then make; fi",
            "curl\n-O\n${url}",
            "COMMAND ${WGET_EXECUTABLE} https://example.org/a.tar",
            "COMMAND \"${GIT_EXECUTABLE}\" clone --depth 1 x",
            "COMMAND ${Python_EXECUTABLE} -m pip install numpy",
        ] {
            assert!(fetches(script), "{script}");
        }
        for script in [
            "find_package(CURL REQUIRED)\ntarget_link_libraries(a curl ${b})",
            "  # file(DOWNLOAD x y)",
            "execute_process(COMMAND git describe)",
            "include(FetchContent)",
        ] {
            assert!(!fetches(script), "{script}");
        }
    }
}
