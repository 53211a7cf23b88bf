//! Generates a Python project's first `kernelyard.toml` from its `pyproject.toml` and its sources.

use std::{fmt::Write, io, path::Path};

use ignore::WalkBuilder;
use itertools::Itertools;
use kernelyard_model::{BUILT_IN_SOURCES, TorchRelease, Version, recipes::Part};

use super::requirements::{Project, package_name, texts};
use crate::read_text;

/// The minor versions of Python 3 that a draft chooses from.
const PYTHONS: [u32; 4] = [10, 11, 12, 13];
/// The libraries whose headers PyTorch's own CUDA headers include.
const FOR_TORCH: [&str; 3] = ["cublas", "cusolver", "cusparse"];
const CODE: [&str; 8] = ["cu", "cuh", "hip", "cpp", "cc", "c", "h", "hpp"];

/// Whether `folder` is first of all a Python package. Many C++ libraries have a `pyproject.toml`
/// only for their tools' settings, and those with bindings have a CMake project that works alone.
pub(super) fn is_package(folder: &Path) -> bool {
    let (lists, setup) = (read_text(&folder.join(crate::cmake::LISTS)), folder.join("setup.py"));
    if lists.is_empty() {
        return setup.exists() || folder.join(super::PYPROJECT).exists();
    }
    let is_for_python = lists.contains("SKBUILD")
        || lists.contains("find_package(Python") && !lists.contains("option(");
    is_for_python
        && Project::read(folder).is_ok_and(|project| project.file.contains_key("build-system"))
        || read_text(&setup).contains("cpp_extension")
}

pub(super) fn draft_matrix_file(folder: &Path) -> io::Result<String> {
    let project =
        Project::read(folder).map_err(|error| io::Error::new(io::ErrorKind::InvalidData, error))?;
    let field = |key| project.file.get("project")?.get(key);
    let files = WalkBuilder::new(folder)
        .require_git(false)
        .build()
        .flatten()
        .map(ignore::DirEntry::into_path)
        .collect_vec();
    let with = |extensions: &'static [&str]| {
        files.iter().filter(move |file| {
            extensions.iter().any(|own| file.extension().is_some_and(|other| other == *own))
        })
    };
    let setup = read_text(&folder.join("setup.py"));
    let builds_with_torch = setup.contains("torch.utils")
        || project.requires.iter().any(|own| package_name(own) == "torch");
    let uses_torch = builds_with_torch
        || texts(field("dependencies")).iter().any(|own| package_name(own) == "torch");
    let has_cuda = with(&["cu"]).next().is_some();
    let torch = TorchRelease::all()
        .iter()
        .rfind(|release| release.pypi.major() == 12)
        .filter(|_| uses_torch);

    let mut text =
        "# `kernelyard plan` lists the cells, and `kernelyard run` runs them.\n".to_owned();
    let mut line = |line: String| writeln!(text, "{line}").expect("a string has room");
    if let Some(name) = field("name").filter(|name| name.is_str()) {
        line(format!("name = {name}"));
    }
    line("build_system = \"python\"\nartifacts = [\"*.whl\"]".to_owned());
    let includes = with(&CODE).flat_map(|file| {
        read_text(file)
            .lines()
            .filter(|line| line.trim_start().starts_with("#include"))
            .map(str::to_owned)
            .collect_vec()
    });
    let included =
        includes.unique().filter_map(|line| Part::meant_by(line.split(['<', '>', '"']).nth(1)?));
    let is_supplied = |name: &&str| {
        BUILT_IN_SOURCES.iter().any(|source| {
            source.listed_by.is_some()
                && source.tool == "cuda"
                && source.components.contains_key(*name)
        })
    };
    let components =
        included.map(|part| part.name).chain(FOR_TORCH.into_iter().filter(|_| builds_with_torch));
    let components =
        components.filter(is_supplied).filter(|_| has_cuda).sorted().dedup().collect_vec();
    if !components.is_empty() {
        line(
            "# Libraries to install with the toolkit. Remove any that you do not need.".to_owned(),
        );
        line(format!("components = {}", toml::Value::from(components)));
    }
    if has_cuda && setup.contains("FORCE_CUDA") {
        line("# A build gets no GPU, and would otherwise leave the CUDA code out.\nenv = { FORCE_CUDA = \"1\" }".to_owned());
    }
    line("\n# Each combination of these values is a cell.\n[axes]".to_owned());
    let range = field("requires-python").and_then(toml::Value::as_str).unwrap_or_default();
    line(format!("python = {}", toml::Value::from(pythons(range))));
    if let Some(release) = torch {
        line("# Each cell gets the build of PyTorch that fits its toolkit.".to_owned());
        line(format!("torch = [\"{}\"]", release.version.truncated(2)));
    }
    line(match (has_cuda, torch) {
        (true, Some(release)) => format!("toolkit = [\"cuda-{}\"]", release.pypi),
        (true, None) => "toolkit = [\"cuda-12.9\", \"cuda-13.2\"]".to_owned(),
        (false, _) => "# The source has no CUDA file. If you use a toolkit, add it:\n# toolkit = [\"cuda-12.9\"]".to_owned(),
    });
    let is_test = |file: &&std::path::PathBuf| {
        file.file_stem()
            .and_then(|stem| stem.to_str())
            .is_some_and(|stem| stem.starts_with("test_") || stem.ends_with("_test"))
    };
    if with(&["py"]).any(|file| is_test(&file)) {
        line("\n# pytest, on the installed wheel. A cell that needs a GPU and finds none ends as `built`.\n[[test]]".to_owned());
        let own = ["tests", "test"].into_iter().find(|name| folder.join(name).is_dir());
        own.into_iter().for_each(|name| line(format!("options = [\"{name}\"]")));
        line("timeout = \"10m\"".to_owned());
    }
    Ok(text)
}

/// Returns the oldest and the newest of the usual Pythons that a range such as `>=3.11,<3.13` allows.
fn pythons(range: &str) -> Vec<String> {
    let allows = |python: &Version| {
        range.split(',').map(str::trim).all(|bound| {
            let (operator, version) = bound.split_at(bound.find(char::is_numeric).unwrap_or(0));
            let Ok(version) = version.trim_end_matches(".*").parse::<Version>() else {
                return true;
            };
            let order = python.cmp(&version.truncated(2));
            match operator.trim() {
                ">=" | ">" | "~=" => order.is_ge(),
                "<" if version.major() == 3 => order.is_lt(),
                "<=" => order.is_le(),
                "==" => order.is_eq(),
                "!=" => order.is_ne(),
                _ => true,
            }
        })
    };
    let allowed = |minors: &[u32]| {
        minors.iter().map(|&minor| Version::from([3, minor])).filter(allows).collect_vec()
    };
    let usual = [allowed(&PYTHONS), allowed(&[9, 14]), vec![Version::from([3, 12])]]
        .into_iter()
        .find(|list| !list.is_empty())
        .unwrap_or_default();
    usual.first().into_iter().chain(usual.last()).dedup().map(Version::to_string).collect()
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_pythons_follow_the_projects_range() {
        for (range, expected) in [
            ("", "3.10 3.13"),
            (">=3.11, <3.13", "3.11 3.12"),
            ("==3.12.*", "3.12"),
            (">=3.14,<4", "3.14"),
        ] {
            assert_eq!(super::pythons(range).join(" "), expected);
        }
    }
}
