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
    /// The components that `find_package` must be asked for in order to load all export files.
    pub components: Vec<String>,
    /// The libraries that the files in and below the package's folder import.
    pub targets: Vec<String>,
}

/// An installed file that imports libraries.
struct Export<'a> {
    file: &'a Path,
    targets: Vec<String>,
    text: String,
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
            Some((CONFIG.captures(file.file_name()?.to_str()?)?[1].to_owned(), file))
        });
        let folder_of = |file: &Path| file.parent().unwrap_or(file).to_owned();
        let configs = configs.max_set_by_key(|(name, file)| is_searched(&folder_of(file), name));
        let package = |(name, config): (String, &PathBuf)| {
            let folder = folder_of(config);
            let files = self.scripts().filter(|file| file.starts_with(&folder)).map(|file| {
                let text = read_text(&self.prefix.join(file));
                let targets =
                    IMPORT.captures_iter(&text).map(|found| found[1].to_owned()).collect();
                Export { file, targets, text }
            });
            let exports = in_order(files.filter(|export| !export.targets.is_empty()).collect());
            let config = read_text(&self.prefix.join(config));
            let config = config.replace("${CMAKE_FIND_PACKAGE_NAME}", &name);
            let components =
                exports.iter().filter_map(|own| component_of(own.file, &config)).collect();
            let targets = exports.into_iter().flat_map(|export| export.targets).unique().collect();
            Package { name, components, targets }
        };
        configs.into_iter().unique_by(|(name, _)| name.clone()).map(package).collect()
    }

    fn headers(&self) -> impl Iterator<Item = &PathBuf> {
        self.files.iter().filter(|file| {
            HEADERS.iter().any(|known| file.extension().is_some_and(|own| own == *known))
        })
    }

    /// Whether targets and headers were installed, but nothing puts the headers on a user's path.
    pub(super) fn hides_its_headers(&self) -> bool {
        static FOLDER: LazyLock<Regex> =
            LazyLock::new(|| pattern(r"(?i)include_?(dir|path)|_includes\b|FILE_SET|/include\b"));
        let texts = self.scripts().map(|file| read_text(&self.prefix.join(file))).collect_vec();
        self.headers().any(|file| file.starts_with("include"))
            && texts.iter().any(|text| text.contains(EXPORT_MARK))
            && !texts.iter().any(|text| FOLDER.is_match(text))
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

    /// Returns the installed headers that mention a header in `folders` which was not installed,
    /// each with the name that it includes. Only a compiler can tell whether that line is reached.
    pub(super) fn uninstalled_includes(&self, folders: &[PathBuf]) -> Vec<(PathBuf, String)> {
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
        let own = folders.iter().flat_map(|folder| files_in(folder)).collect_vec();
        let (installed, own) = (endings(&self.files), endings(&own));
        let suspects = self.headers().flat_map(|header| {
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

/// Puts each file after those that define the targets which it names.
fn in_order(mut rest: Vec<Export>) -> Vec<Export> {
    let mut ordered = Vec::new();
    while !rest.is_empty() {
        let is_ready = |own: &Export| {
            let words: HashSet<_> = own.text.split(['"', ';', ' ', '>']).collect();
            let others = rest.iter().filter(|other| other.file != own.file);
            !others.flat_map(|other| &other.targets).any(|target| words.contains(target.as_str()))
        };
        let next = rest.iter().position(is_ready).unwrap_or(0);
        ordered.push(rest.remove(next));
    }
    ordered
}

/// Returns the component for which `config` includes the export `file`, if it does so in a loop over
/// the requested components.
fn component_of(file: &Path, config: &str) -> Option<String> {
    static LOOP: LazyLock<Regex> =
        LazyLock::new(|| pattern(r"(?i)foreach\s*\(\s*(\w+)[^)]*_FIND_COMPONENTS"));
    static SCRIPT: LazyLock<Regex> =
        LazyLock::new(|| pattern(r"/([\w-]*)\$\{(\w+)\}([\w-]*\.cmake)"));
    let name = file.file_name()?.to_str().filter(|name| !config.contains(&format!("/{name}")))?;
    let is_component = |variable: &str| LOOP.captures_iter(config).any(|own| own[1] == *variable);
    let mut scripts = SCRIPT.captures_iter(config).filter(|found| is_component(&found[2]));
    let component =
        scripts.find_map(|found| name.strip_prefix(&found[1])?.strip_suffix(&found[3]))?;
    component.chars().all(|c| c.is_alphanumeric() || "-_".contains(c)).then(|| component.to_owned())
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
