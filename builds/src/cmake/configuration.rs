//! Reads the files that CMake writes while it configures. Every version since 3.5 writes these
//! files in the same way, whereas CMake's File API needs 3.14.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
};

use itertools::Itertools;
use shlex::Shlex;
use walkdir::WalkDir;

use crate::{Configuration, Lookup, UsedCompiler, library_name, read_text};

const LANGUAGES: [&str; 4] = ["C", "CXX", "CUDA", "HIP"];

impl Configuration {
    /// Returns `None` if CMake has not run in `build`, or in a folder near its top.
    pub(crate) fn from_cmake(build: &Path, log: &str) -> Option<Self> {
        let files = WalkDir::new(build).max_depth(3).sort_by_file_name().into_iter().flatten();
        let cache = files
            .filter(|file| file.file_name() == "CMakeCache.txt")
            .min_by_key(|file| file.depth())?;
        let build = cache.path().parent()?;
        let unfound = log
            .split("Could NOT find ")
            .skip(1)
            .filter_map(|rest| rest.split([' ', ':', '\n']).next());
        let mut found = Self { unfound: unfound.map(str::to_owned).collect(), ..Self::default() };
        let (cache, mut names_hip_target) = (read_text(cache.path()), false);
        found.read_cache(&cache);
        for file in WalkDir::new(build).sort_by_file_name().into_iter().flatten() {
            let name = file.file_name().to_string_lossy();
            let language =
                name.strip_prefix("CMake").and_then(|rest| rest.strip_suffix("Compiler.cmake"));
            match language.filter(|language| LANGUAGES.contains(language) && file.depth() == 3) {
                Some(language) => found.read_compiler(language, &read_text(file.path())),
                None if name == "flags.make" || name == "link.txt" || name.ends_with(".rsp") => {
                    names_hip_target |= found.read_arguments(read_text(file.path()).lines());
                }
                None if name.ends_with(".ninja") => {
                    names_hip_target |= found.read_ninja(&read_text(file.path()))
                }
                None => {}
            }
        }
        let path_in = |name: &str| found.lookups.get(name)?.paths.first();
        let uses_hip = path_in("hip_DIR").is_some()
            || found.compilers.iter().any(|compiler| compiler.path.ends_with("hipcc"));
        // Only an entry that CMake has chosen itself has this description.
        let guesses_hip_target = cache.contains("//HIP architectures\nCMAKE_HIP_ARCHITECTURES:");
        found.lacks_hip_target = guesses_hip_target || uses_hip && !names_hip_target;
        let host = path_in("CUDA_HOST_COMPILER");
        found.compilers.extend(host.map(|path| UsedCompiler {
            role: "CUDA host".to_owned(),
            path: path.into(),
            id: String::new(),
            version: None,
        }));
        Some(found)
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
                // MAJOR, MINOR and PATCH happen to sort alphabetically in the right order.
                (Some(part), _) if part.ends_with("_VERSION") => _ = parts.insert(part, value),
                (_, "INTERNAL" | "STATIC") => {}
                _ => _ = self.lookups.insert(name.to_owned(), lookup(name, value)),
            }
        }
        self.version = parts.values().join(".").parse().ok();
    }

    fn read_compiler(&mut self, language: &str, text: &str) {
        let value = |name: &str| {
            let start = format!("set(CMAKE_{language}_{name} \"");
            let value =
                text.lines().find_map(|line| line.strip_prefix(&start)?.strip_suffix("\")"));
            value.filter(|value| !value.is_empty())
        };
        for (role, name) in [("", "COMPILER"), (" host", "HOST_COMPILER")] {
            self.compilers.extend(value(name).map(|path| UsedCompiler {
                role: format!("{language}{role}"),
                path: path.into(),
                id: value(&format!("{name}_ID")).unwrap_or_default().to_owned(),
                version: value(&format!("{name}_VERSION")).and_then(|version| version.parse().ok()),
            }));
        }
        let implicit =
            value("TOOLKIT_INCLUDE_DIRECTORIES").into_iter().flat_map(|list| list.split(';'));
        self.includes.extend(implicit.map(PathBuf::from));
    }

    /// Returns whether any command names a HIP target.
    fn read_ninja(&mut self, text: &str) -> bool {
        const WANTED: [&str; 5] =
            ["INCLUDES", "FLAGS", "LINK_FLAGS", "LINK_PATH", "LINK_LIBRARIES"];
        let statements = text.split("\nbuild ").map(|statement| {
            let bindings = statement.lines().filter_map(|line| line.trim_start().split_once(" = "));
            bindings.filter(|(name, _)| WANTED.contains(name)).map(|(_, value)| value).collect_vec()
        });
        statements.unique().fold(false, |any, lines| self.read_arguments(lines.into_iter()) | any)
    }

    /// Reads the arguments of one command, and returns whether they name a HIP target.
    fn read_arguments<'a>(&mut self, lines: impl Iterator<Item = &'a str>) -> bool {
        let mut names_hip_target = false;
        let (mut words, mut folders, mut named) =
            (lines.flat_map(Shlex::new), Vec::new(), Vec::new());
        while let Some(word) = words.next() {
            let (option, value) = word.split_once('=').unwrap_or((&word, ""));
            let is_hip_target =
                ["--offload-arch", "--amdgpu-target", "--cuda-gpu-arch"].contains(&option);
            let is_target = is_hip_target || ["-arch", "--gpu-architecture"].contains(&option);
            names_hip_target |= is_hip_target;
            self.asks_for_native |= is_target && value == "native";
            self.omits_system_headers |= word == "-MMD";
            let mut value_of = |option| match word.strip_prefix(option)?.trim_start_matches('=') {
                "" => words.next(),
                joined => Some(joined.to_owned()),
            };
            if let Some(folder) = value_of("-isystem").or_else(|| value_of("-I")) {
                self.includes.insert(folder.into());
            } else if let Some(folder) = value_of("-L") {
                folders.push(PathBuf::from(folder));
            } else if let Some(name) = value_of("-l") {
                named.push(match name.strip_prefix(':') {
                    Some(file) => vec![file.to_owned()],
                    None => vec![format!("lib{name}.so"), format!("lib{name}.a")],
                });
            } else if word.starts_with('/') && library_name(Path::new(&word)).is_some() {
                self.libraries.insert(vec![word.into()]);
            }
        }
        folders.retain(|folder| folder.is_absolute());
        for files in named {
            let paths = folders.iter().cartesian_product(&files).map(|(at, file)| at.join(file));
            self.libraries.insert(paths.chain([files[0].clone().into()]).collect());
        }
        names_hip_target
    }
}

fn lookup(name: &str, value: &str) -> Lookup {
    Lookup {
        paths: value.split(';').map(PathBuf::from).filter(|path| path.is_absolute()).collect(),
        is_unfound: value.ends_with("NOTFOUND"),
        is_empty_root: value.is_empty() && name.contains("ROOT"),
        is_for_headers: name.to_lowercase().contains("inc"),
        is_automatic: name.starts_with("CUDAToolkit_"),
        package: name.strip_suffix("_DIR").map(str::to_owned),
    }
}
