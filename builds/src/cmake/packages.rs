//! Reads an installation prefix: its CMake packages, their targets, and the signs that it works only
//! on the machine that built it.

use std::{
    collections::HashSet,
    path::{Path, PathBuf},
    sync::LazyLock,
};

use itertools::Itertools;
use regex::Regex;
use walkdir::WalkDir;

use crate::read_text;

const HEADERS: [&str; 10] = ["h", "hh", "hpp", "hxx", "cuh", "inl", "inc", "ipp", "tpp", "tcc"];
/// The most headers that a consumer compiles, and the most paths that it reports.
const MOST_FINDINGS: usize = 30;
/// The comment at the top of the files that `install(EXPORT)` writes.
const EXPORT_MARK: &str = "Generated CMake target import file";

fn pattern(text: &str) -> Regex {
    Regex::new(text).expect("a valid pattern")
}

pub(super) struct Installation {
    prefix: PathBuf,
    /// The installed files, by their paths from the prefix.
    files: Vec<PathBuf>,
}

pub(super) struct Package {
    pub name: String,
    /// The libraries that the files in the package's folder import.
    pub targets: Vec<String>,
}

impl Installation {
    pub(super) fn read(prefix: PathBuf) -> Self {
        Self { files: files_in(&prefix), prefix }
    }

    fn scripts(&self) -> impl Iterator<Item = &PathBuf> {
        self.files
            .iter()
            .filter(|file| file.extension().is_some_and(|extension| extension == "cmake"))
    }

    /// Returns the packages. A file that only looks like a package's does not count, unless the
    /// project has installed no other.
    pub(super) fn packages(&self) -> Vec<Package> {
        static CONFIG: LazyLock<Regex> =
            LazyLock::new(|| pattern(r"^(\w[\w.+-]*?)(?:Config|-config)\.cmake$"));
        static IMPORT: LazyLock<Regex> = LazyLock::new(|| {
            pattern(
                r#"(?im)^\s*add_library\s*\(\s*"?([\w.:+-]+)"?\s+(?:STATIC|SHARED|INTERFACE|UNKNOWN)\s+IMPORTED"#,
            )
        });
        let configs = self.scripts().filter_map(|file| {
            Some((CONFIG.captures(file.file_name()?.to_str()?)?[1].to_owned(), file.parent()?))
        });
        let configs = configs.max_set_by_key(|(name, folder)| is_searched(folder, name));
        let package = |(name, folder): (String, &Path)| {
            let beside = self.scripts().filter(|file| file.parent() == Some(folder));
            let targets = beside.flat_map(|file| {
                let text = read_text(&self.prefix.join(file));
                IMPORT.captures_iter(&text).map(|found| found[1].to_owned()).collect_vec()
            });
            Package { name, targets: targets.unique().collect() }
        };
        configs.into_iter().unique_by(|(name, _)| name.clone()).map(package).collect()
    }

    /// Returns an error for each path in a package that another machine need not have: a path into
    /// `tree`, or any path outside the OS's own folders that an exported target passes on.
    pub(super) fn fixed_paths(&self, tree: &Path) -> Vec<String> {
        static PATH: LazyLock<Regex> =
            LazyLock::new(|| pattern(r#"(?:[";,]|-[IL]|LINK_ONLY:|isystem ?)(/[^";,>]+)"#));
        let is_of_os = |path: &Path| {
            ["/usr", "/lib", "/lib64", "/etc"].iter().any(|top| path.starts_with(top))
                && !path.starts_with("/usr/local")
        };
        let errors = self.scripts().flat_map(|file| {
            let text = read_text(&self.prefix.join(file));
            let is_export = text.contains(EXPORT_MARK);
            let lines = text.lines().zip(1..).filter(|(line, _)| !line.trim_start().starts_with('#'));
            let errors = lines.filter_map(|(line, number)| {
                let property = line.trim_start().split(' ').next().unwrap_or_default();
                let is_passed_on = is_export
                    && (property.starts_with("INTERFACE_") || property.starts_with("IMPORTED_"))
                    && !property.ends_with("DEFINITIONS");
                let mut paths = PATH.captures_iter(line).map(|found| PathBuf::from(&found[1]));
                let path = paths.find(|path| path.starts_with(tree) || is_passed_on && !is_of_os(path))?;
                Some(format!(
                    "{}:{number}: error: the installed package names {}, which only the machine that built it has",
                    file.display(),
                    path.display()
                ))
            });
            errors.collect_vec()
        });
        errors.take(MOST_FINDINGS).collect()
    }

    /// Returns the installed headers that mention a header of the `source` which was not installed,
    /// each with the name that it includes. Only a compiler can tell whether that line is reached.
    pub(super) fn uninstalled_includes(&self, source: &Path) -> Vec<(PathBuf, String)> {
        static INCLUDE: LazyLock<Regex> =
            LazyLock::new(|| pattern(r#"(?m)^\s*#\s*include\s*["<]([\w./+-]+)[">]"#));
        let endings = |files: &[PathBuf]| -> HashSet<PathBuf> {
            // A header may be generated from a template.
            let names = files.iter().map(|file| match file.extension() {
                Some(extension) if extension == "in" || extension == "cmake" => {
                    file.with_extension("")
                }
                _ => file.clone(),
            });
            names
                .flat_map(|file| {
                    (0..file.iter().count()).map(move |start| file.iter().skip(start).collect())
                })
                .collect()
        };
        let (installed, own) = (endings(&self.files), endings(&files_in(source)));
        let headers = self.files.iter().filter(|file| {
            HEADERS.iter().any(|known| file.extension().is_some_and(|own| own == *known))
        });
        let suspects = headers.flat_map(|header| {
            let text = read_text(&self.prefix.join(header));
            let names = INCLUDE.captures_iter(&text).map(|found| found[1].to_owned());
            let is_left_out = |name: &String| {
                let ending = Path::new(name.rsplit("./").next().unwrap_or_default());
                own.contains(ending) && !installed.contains(ending)
            };
            names.filter(is_left_out).map(|name| (header.clone(), name)).collect_vec()
        });
        suspects.take(MOST_FINDINGS).collect()
    }
}

/// Whether `find_package(name)` looks in this folder of a prefix.
fn is_searched(folder: &Path, name: &str) -> bool {
    let folder = folder.to_string_lossy().to_lowercase();
    let folder = folder.strip_suffix("/cmake").unwrap_or(&folder);
    ["", "cmake"].contains(&folder)
        || folder.rsplit('/').next().is_some_and(|last| last.starts_with(&name.to_lowercase()))
}

fn files_in(top: &Path) -> Vec<PathBuf> {
    let entries = WalkDir::new(top).sort_by_file_name().into_iter().flatten();
    let files = entries.filter(|entry| !entry.file_type().is_dir());
    files.filter_map(|file| Some(file.path().strip_prefix(top).ok()?.to_owned())).collect()
}
