//! Reads the minimum versions that a project's scripts state, and rewrites the scripts without them.

use std::path::{Path, PathBuf};

use itertools::Itertools;
use kernelyard_model::{Version, axis};

use super::{
    LISTS,
    backend::Backend,
    minimum,
    script::Command,
    tree::{Place, Tree},
    variables::Variables,
};
use crate::Claim;

/// CMake 4 refuses a project whose minimum is lower than this.
const OLDEST_CMAKE: &str = "3.5";

/// One command's minimum.
struct Statement<'a> {
    path: &'a Path,
    version: Version,
    /// The argument that gives the version, as a slice of the script.
    argument: &'a str,
    /// An argument that lets older releases through.
    lowered: String,
}

pub(in crate::cmake) fn read(scripts: &[(PathBuf, String)]) -> Vec<Claim> {
    let (top, others): (Vec<_>, Vec<_>) =
        scripts.iter().cloned().partition(|(path, _)| path == Path::new(LISTS));
    let Some((_, text)) = top.first() else { return Vec::new() };
    let tree = Tree::read(text, &others);
    let variables = Variables::read(&tree);
    let own = tree
        .scripts
        .iter()
        .filter(|script| script.place != Place::Subproject && !script.is_unreferenced);
    let commands = own.flat_map(|script| {
        (0..script.commands.len()).map(|at| (script.path, &script.commands[at..]))
    });

    let of_cmake = commands
        .clone()
        .filter_map(|(path, commands)| cmake_minimum(path, &commands[0], &variables));
    // A folder below the top may ask for more, and may not be built at all.
    let of_cmake = of_cmake.collect_vec();
    let main = of_cmake.iter().position(|own| own.path == Path::new(LISTS));
    let mut stated = vec![(axis::CMAKE, String::new(), main, of_cmake)];
    for backend in [Backend::Cuda, Backend::Hip] {
        let all = commands.clone().filter_map(|(path, commands)| {
            let (release, argument) = minimum::stated(commands, backend, &variables)?;
            Some(Statement { path, version: release.into(), argument, lowered: "0".to_owned() })
        });
        let all = all.collect_vec();
        let main = all.iter().position_max_by_key(|own| &own.version);
        stated.push((axis::TOOLKIT, format!("{}-", backend.family()), main, all));
    }
    let claim = |(axis, prefix, main, all): (&str, String, Option<usize>, Vec<Statement>)| {
        let Statement { path, version, .. } = &all[main?];
        let lowered = top.iter().chain(&others).filter_map(|(path, text)| {
            let own = all.iter().filter(|own| own.path == path).collect_vec();
            (!own.is_empty()).then(|| (path.clone(), lower(text, &own)))
        });
        Some(Claim {
            axis: axis.to_owned(),
            minimum: format!("{prefix}{version}"),
            file: path.display().to_string(),
            lowered: lowered.collect(),
        })
    };
    stated.into_iter().filter_map(claim).collect()
}

fn cmake_minimum<'a>(
    path: &'a Path,
    command: &Command<'a>,
    variables: &Variables<'a>,
) -> Option<Statement<'a>> {
    let ("cmake_minimum_required", &["VERSION", argument, ..]) =
        (command.name.as_str(), &command.args[..])
    else {
        return None;
    };
    let (oldest, policies) = argument.split_once("...").unwrap_or((argument, argument));
    let spelt = variables.follow(oldest).into_iter().exactly_one().ok()?;
    let version: Version = spelt.split("...").next()?.parse().ok()?;
    // The upper end keeps the policies as they are.
    let lowered = match version.compare_to(&OLDEST_CMAKE.parse().ok()?).is_gt() {
        true => format!("{OLDEST_CMAKE}...{policies}"),
        false => argument.to_owned(),
    };
    Some(Statement { path, version, argument, lowered })
}

/// Replaces the arguments of `statements`, which must be slices of `text` and in its order.
fn lower(text: &str, statements: &[&Statement]) -> String {
    let mut lowered = text.to_owned();
    for Statement { argument, lowered: replacement, .. } in statements.iter().rev() {
        let start = argument.as_ptr().addr() - text.as_ptr().addr();
        lowered.replace_range(start..start + argument.len(), replacement);
    }
    lowered
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn claims_come_from_the_projects_own_scripts_and_are_lowered_one_at_a_time() {
        let top = "\u{feff}# cmake_minimum_required(VERSION 2.8)\r\nCMAKE_MINIMUM_REQUIRED(VERSION \"3.24...3.30\")\r\n\
                   set(OLDEST 12.2)\nadd_library(a a.cu)\nadd_subdirectory(src)\nadd_subdirectory(extern)";
        let scripts = [
            (LISTS, top),
            ("src/CMakeLists.txt", "find_package(CUDAToolkit ${OLDEST} REQUIRED)"),
            (
                "extern/CMakeLists.txt",
                "cmake_minimum_required(VERSION 3.28)\nproject(b)\nfind_package(CUDA 13)",
            ),
        ];
        let claims = read(&scripts.map(|(path, text)| (path.into(), text.to_owned())));
        let [cmake, cuda] = &claims[..] else { panic!("{claims:?}") };
        assert_eq!([&cmake.minimum, &cmake.file], ["3.24", LISTS]);
        assert_eq!(cmake.lowered, [(LISTS.into(), top.replace("3.24...", "3.5..."))]);
        assert_eq!([&cuda.minimum, &cuda.file], ["cuda-12.2", "src/CMakeLists.txt"]);
        assert_eq!(cuda.lowered[0].1, "find_package(CUDAToolkit 0 REQUIRED)");
    }
}
