//! What CMake wrote down while it configured. Every version since 3.5 writes these files alike,
//! whereas its File API needs 3.14.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    path::{Path, PathBuf},
};

use itertools::Itertools;
use kernelyard_matrix::Version;
use walkdir::WalkDir;

const LANGUAGES: [&str; 4] = ["C", "CXX", "CUDA", "HIP"];

#[derive(Debug, Default)]
pub(super) struct Record {
    pub cmake: Option<Version>,
    pub compilers: Vec<Compiler>,
    /// The cache, less what CMake keeps there for itself.
    pub variables: BTreeMap<String, String>,
    /// The folders that compilers are told to search.
    pub includes: BTreeSet<PathBuf>,
    /// What is linked: paths, and `-lNAME` as `libNAME.so`.
    pub libraries: BTreeSet<PathBuf>,
}

#[derive(Debug)]
pub(super) struct Compiler {
    /// Such as `CXX`, or `CUDA host`.
    pub role: String,
    pub path: PathBuf,
    /// Such as `GNU`, `Clang` or `NVIDIA`.
    pub id: String,
    pub version: Option<Version>,
}

impl Record {
    /// Returns `None` if CMake has not run in `build`, or in a folder near its top.
    pub(super) fn read(build: &Path) -> Option<Self> {
        let files = WalkDir::new(build).max_depth(3).sort_by_file_name().into_iter().flatten();
        let cache =
            files.filter(|it| it.file_name() == "CMakeCache.txt").min_by_key(|it| it.depth())?;
        let build = cache.path().parent()?;
        let mut record = Self::default();
        record.read_cache(&read(cache.path()));
        for file in WalkDir::new(build).sort_by_file_name().into_iter().flatten() {
            let name = file.file_name().to_string_lossy();
            let language =
                name.strip_prefix("CMake").and_then(|it| it.strip_suffix("Compiler.cmake"));
            match language.filter(|it| LANGUAGES.contains(it) && file.depth() == 3) {
                Some(language) => record.read_compiler(language, &read(file.path())),
                None if name == "flags.make" || name == "link.txt" || name.ends_with(".rsp") => {
                    read(file.path()).lines().for_each(|line| record.read_arguments(line));
                }
                None if name.ends_with(".ninja") => record.read_ninja(&read(file.path())),
                None => {}
            }
        }
        Some(record)
    }

    fn read_cache(&mut self, text: &str) {
        let entries =
            text.lines().filter(|line| !line.starts_with(['#', '/'])).filter_map(|line| {
                let (key, value) = line.split_once('=')?;
                key.rsplit_once(':').map(|(name, kind)| (name, kind, value))
            });
        let mut parts = BTreeMap::new();
        for (name, kind, value) in entries {
            match (name.strip_prefix("CMAKE_CACHE_"), kind) {
                // MAJOR, MINOR and PATCH sort as they should.
                (Some(part), _) if part.ends_with("_VERSION") => _ = parts.insert(part, value),
                (_, "INTERNAL" | "STATIC") => {}
                _ => _ = self.variables.insert(name.to_owned(), value.to_owned()),
            }
        }
        self.cmake = parts.values().join(".").parse().ok();
    }

    fn read_compiler(&mut self, language: &str, text: &str) {
        let value = |name: &str| {
            let start = format!("set(CMAKE_{language}_{name} \"");
            let value =
                text.lines().find_map(|line| line.strip_prefix(&start)?.strip_suffix("\")"));
            value.filter(|value| !value.is_empty())
        };
        for (role, name) in [("", "COMPILER"), (" host", "HOST_COMPILER")] {
            self.compilers.extend(value(name).map(|path| Compiler {
                role: format!("{language}{role}"),
                path: path.into(),
                id: value(&format!("{name}_ID")).unwrap_or_default().to_owned(),
                version: value(&format!("{name}_VERSION")).and_then(|it| it.parse().ok()),
            }));
        }
        let implicit =
            value("TOOLKIT_INCLUDE_DIRECTORIES").into_iter().flat_map(|it| it.split(';'));
        self.includes.extend(implicit.map(PathBuf::from));
    }

    fn read_ninja(&mut self, text: &str) {
        let bindings = text.lines().filter_map(|line| line.trim_start().split_once(" = "));
        let wanted =
            bindings.filter(|(name, _)| ["INCLUDES", "FLAGS", "LINK_LIBRARIES"].contains(name));
        wanted.unique().for_each(|(_, value)| self.read_arguments(value));
    }

    fn read_arguments(&mut self, line: &str) {
        let mut words = shlex::Shlex::new(line);
        while let Some(word) = words.next() {
            let folder =
                ["-isystem=", "-isystem", "-I"].iter().find_map(|it| word.strip_prefix(it));
            match (folder, word.strip_prefix("-l")) {
                (Some(""), _) => self.includes.extend(words.next().map(PathBuf::from)),
                (Some(folder), _) => _ = self.includes.insert(folder.into()),
                (None, Some(name)) => _ = self.libraries.insert(format!("lib{name}.so").into()),
                (None, None)
                    if word.starts_with('/') && library_name(Path::new(&word)).is_some() =>
                {
                    self.libraries.insert(word.into());
                }
                (None, None) => {}
            }
        }
    }
}

/// `cudart` and `12.9.79`, of `libcudart.so.12.9.79`.
pub(super) fn library_name(path: &Path) -> Option<(&str, Option<Version>)> {
    let file = path.file_name()?.to_str()?.strip_prefix("lib")?;
    let (name, rest) = file.split_once(".so").or_else(|| Some((file.strip_suffix(".a")?, "")))?;
    Some((name, rest.trim_start_matches('.').parse().ok()))
}

fn read(path: &Path) -> String {
    String::from_utf8_lossy(&fs::read(path).unwrap_or_default()).into_owned()
}
