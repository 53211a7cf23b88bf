//! Reads CMake's trace of every command to learn which files and folders it looked at while
//! configuring.

use std::{
    collections::BTreeSet,
    fs::{self, File},
    io::{BufRead, BufReader, Write},
    path::{Path, PathBuf},
    sync::LazyLock,
};

use itertools::Itertools;
use regex::bytes::Regex;
use serde::Deserialize;

use super::paths_in;
use crate::{CellFiles, TreePaths, cell_files::is_volatile};

const FILE: &str = "trace.json";
/// The `cmake -E` commands that read only the files named in their arguments.
const PLAIN_TOOLS: [&str; 14] = [
    "cat",
    "compare_files",
    "copy",
    "copy_if_different",
    "create_symlink",
    "echo",
    "echo_append",
    "make_directory",
    "remove",
    "remove_directory",
    "rename",
    "rm",
    "touch",
    "true",
];

/// Returns the options that make CMake 3.17 or newer write its trace into the tree.
pub(in crate::cmake) fn options(seen: &TreePaths) -> [String; 3] {
    let file = format!("--trace-redirect={}", seen.path().join(FILE).display());
    ["--trace-expand".to_owned(), "--trace-format=json-v1".to_owned(), file]
}

#[derive(Deserialize)]
struct Call {
    cmd: String,
    args: Vec<String>,
    file: PathBuf,
}

#[derive(Default)]
pub(super) struct Trace {
    /// The paths that were read, tested for or searched, whether or not they exist.
    pub paths: BTreeSet<PathBuf>,
    /// Each folder that was listed, with the number of levels below it that were listed too.
    pub listed: BTreeSet<(PathBuf, usize)>,
    /// The folder and file names that searches asked for, in lower case. `packages` holds the
    /// package names likewise.
    pub names: BTreeSet<String>,
    pub packages: BTreeSet<String>,
    /// The folders in which the compiler may have read headers for a `try_compile`.
    pub probed: BTreeSet<PathBuf>,
    /// Whether any `try_compile` did more than test the compiler.
    pub has_probes: bool,
    /// The include folders of targets and in flags. A `try_compile` may have inherited any of them.
    pub include_folders: BTreeSet<PathBuf>,
    pub runs_pkg_config: bool,
    /// A description of the project's first action whose inputs are not recorded.
    pub unknowable: Option<String>,
    /// The same for what happens while CMake configures, as opposed to the commands that it generates.
    pub unknowable_in_discover: Option<String>,
    /// The custom targets that are built only on demand and have unrecorded inputs: each target's
    /// name, and a description of the action.
    on_demand: Vec<(String, String)>,
    demanded: BTreeSet<String>,
}

impl Trace {
    /// Parses the trace, and leaves only the lines that matter in the file, which is large.
    /// `names_targets` is whether `compile` may build more than the default target.
    pub(super) fn read(files: &CellFiles, names_targets: bool) -> Option<Self> {
        // Most lines touch no files, and parsing them all would take longer than CMake did.
        static RELEVANT: LazyLock<Regex> = LazyLock::new(|| {
            let pattern = r#"(?xi-u) "cmd":\s*"(?: file | find_\w+ | include | configure_file | add_subdirectory
                | get_filename_component | exec\w+ | try_\w+ | add_custom_\w+ | add_dependencies
                | ExternalProject_Add | load_cache )"
                | INCLUDE_DIRECTORIES.*"/ | (?-i: -I | -isystem\s* )/
                | "(?:EXISTS|IS_[A-Z_]+)" | "args":\s*\[(?:"[A-Z_]+",\s*)?"[^"]*_(?:PATHS?|ROOT|DIRS?)\}?",.*"/"#;
            Regex::new(pattern).expect("a valid pattern")
        });
        let path = files.tree.path().join(FILE);
        let file = File::open(Some(&path).filter(|path| files.tree.holds(path))?).ok()?;
        fs::remove_file(&path).ok()?;
        let (mut trace, mut relevant) = (Self::default(), Vec::new());
        for line in BufReader::new(file).split(b'\n') {
            if let Some(line) = Some(line.ok()?).filter(|line| RELEVANT.is_match(line)) {
                trace.add(&serde_json::from_str(&String::from_utf8_lossy(&line)).ok()?, files);
                relevant.extend(line);
                relevant.push(b'\n');
            }
        }
        File::create_new(&path).and_then(|mut file| file.write_all(&relevant)).ok()?;
        let mut built = trace
            .on_demand
            .iter()
            .filter(|(name, _)| names_targets || trace.demanded.contains(name));
        let unknowable =
            trace.unknowable.take().or_else(|| built.next().map(|(_, what)| what.clone()));
        Some(Self { unknowable, ..trace })
    }

    pub(super) fn remove(tree: &TreePaths) {
        let _ = fs::remove_file(tree.path().join(FILE));
    }

    /// Describes a listing of a folder that changes all the time, if there was any.
    pub(super) fn volatile_listing(&self) -> Option<String> {
        let (folder, _) = self.listed.iter().find(|(folder, _)| is_volatile(folder))?;
        Some(format!("lists {}", folder.display()))
    }

    fn add(&mut self, call: &Call, files: &CellFiles) {
        let words =
            call.args.iter().flat_map(|list| list.split(';')).filter(|word| !word.is_empty());
        let (command, words) = (call.cmd.to_lowercase(), words.collect_vec());
        let beside = |word: &str| call.file.with_file_name("").join(word);
        let absolute =
            words.iter().flat_map(|word| word.split(':')).filter(|word| word.starts_with('/'));
        self.paths.extend(absolute.map(PathBuf::from));
        self.include_folders.extend(include_folders(&command, &words));
        let mut unknowable = None;
        match (command.as_str(), &words[..]) {
            ("file", [mode @ ("GLOB" | "GLOB_RECURSE"), _, patterns @ ..]) => {
                let is_recursive = *mode == "GLOB_RECURSE";
                for pattern in patterns.iter().map(|pattern| beside(pattern)) {
                    let (folder, depth) = listed_by(&pattern);
                    self.paths.remove(&pattern);
                    self.listed.insert((folder, if is_recursive { usize::MAX } else { depth }));
                }
            }
            ("file", ["COPY" | "INSTALL" | "ARCHIVE_CREATE", sources @ ..]) => {
                let is_folder = |path: &&&str| {
                    let path = Path::new(path);
                    path.is_absolute()
                        && files.belongs_to_node(path)
                        && (files.on_node)(path).is_some_and(|real| real.is_dir())
                };
                unknowable =
                    sources.iter().find(is_folder).map(|folder| format!("copies {folder}"));
            }
            ("file", [_, path, ..]) | ("include" | "configure_file", [path, ..]) => {
                self.paths.insert(beside(path));
                let is_live = ["/proc/", "/sys/", "/dev/"].iter().any(|top| path.starts_with(top));
                unknowable = is_live.then(|| format!("reads {path}"));
            }
            (search, [first, ..]) if search.starts_with("find_") => {
                let parts = words
                    .iter()
                    .filter(|word| !word.starts_with('/'))
                    .flat_map(|word| word.split('/'));
                self.names.extend(parts.map(str::to_lowercase));
                if search == "find_package" {
                    let others = words.iter().skip_while(|word| **word != "NAMES").skip(1);
                    let others = others.take_while(|word| word.chars().any(char::is_lowercase));
                    self.packages.extend(others.chain([first]).map(|name| name.to_lowercase()));
                }
            }
            ("execute_process" | "add_custom_command", _) => {
                self.runs_pkg_config |= words
                    .iter()
                    .any(|word| word.ends_with("pkg-config") || word.ends_with("pkgconf"));
                let folder = words.iter().skip_while(|word| **word != "WORKING_DIRECTORY").nth(1);
                let outside = folder.filter(|folder| {
                    folder.starts_with('/') && files.belongs_to_node(Path::new(folder))
                });
                unknowable = unknown_program(&words)
                    .or(outside.map(|folder| format!("runs a program in {folder}")));
            }
            ("try_compile", _) => {
                let pieces = words.iter().flat_map(|word| word.split(' '));
                self.probed.extend(pieces.flat_map(paths_in));
                let script = call.file.file_name().unwrap_or_default().to_string_lossy();
                self.has_probes |=
                    !script.starts_with("CMakeDetermine") && !script.starts_with("CMakeTest");
            }
            ("add_custom_target", [name, rest @ ..]) => {
                let (is_default, rest) =
                    rest.strip_prefix(&["ALL"]).map_or((false, rest), |rest| (true, rest));
                // The first command of a custom target needs no `COMMAND` keyword.
                let is_keyword =
                    |word: &&str| word.chars().all(|c| c.is_ascii_uppercase() || c == '_');
                let lead = rest.first().filter(|word| !is_keyword(word)).map(|_| "COMMAND");
                unknowable =
                    unknown_program(&lead.into_iter().chain(rest.iter().copied()).collect_vec());
                if !is_default && belongs_to_project(&call.file, files) {
                    self.on_demand.extend(unknowable.take().map(|what| ((*name).to_owned(), what)));
                }
            }
            ("add_dependencies", [_, needed @ ..]) => {
                self.demanded.extend(needed.iter().map(|&name| name.to_owned()));
            }
            ("try_run" | "exec_program" | "externalproject_add", _) => {
                unknowable = Some(format!("calls {}", call.cmd));
            }
            _ => {}
        }
        // These ask for a file's size without opening it, so nothing sees it as an input.
        let is_by_size =
            command == "file" && words.first() == Some(&"SIZE") || words.contains(&"compare_files");
        let measures = is_by_size.then(|| "depends on the size of a file".to_owned());
        if (unknowable.is_some() || measures.is_some()) && belongs_to_project(&call.file, files) {
            if !command.starts_with("add_custom_") && self.unknowable_in_discover.is_none() {
                self.unknowable_in_discover = unknowable.clone().or(measures);
            }
            self.unknowable = self.unknowable.take().or(unknowable);
        }
    }
}

/// Returns the include folders that a call gives to a target, or names in compiler flags.
fn include_folders(command: &str, words: &[&str]) -> Vec<PathBuf> {
    let sets_folders = command.ends_with("include_directories")
        || words.iter().any(|word| word.ends_with("INCLUDE_DIRECTORIES"));
    let pieces = words.iter().flat_map(|word| word.split(' '));
    let is_folder = |(before, piece): &(&str, &str)| {
        sets_folders
            || *before == "-isystem"
            || piece.starts_with("-I")
            || piece.starts_with("-isystem")
    };
    let pairs = [""].into_iter().chain(pieces).tuple_windows();
    pairs.filter(is_folder).flat_map(|(_, piece)| paths_in(piece)).collect()
}

/// Returns whether `script` belongs to the project. The modules of CMake, toolkits and packages are
/// trusted to run only the tools that they describe.
fn belongs_to_project(script: &Path, files: &CellFiles) -> bool {
    let CellFiles { seen, .. } = files;
    if script.starts_with(seen.path()) {
        return !script.starts_with(seen.build().join("CMakeFiles"));
    }
    let mut toolkits = files.toolkit_roots.iter();
    let is_cmakes = script
        .ancestors()
        .any(|folder| folder.ends_with("Modules") && folder.with_file_name("Templates").is_dir());
    files.belongs_to_node(script)
        && !script.starts_with("/usr")
        && !is_cmakes
        && !toolkits.any(|root| script.starts_with(root))
}

/// Returns the deepest folder of a glob pattern that has no wildcard, and how many levels below
/// that folder are listed.
fn listed_by(pattern: &Path) -> (PathBuf, usize) {
    let is_plain = |path: &&Path| !path.to_string_lossy().contains(['*', '?', '[']);
    let mut folders = pattern.ancestors().skip(1).enumerate();
    let (depth, folder) = folders.find(|(_, folder)| is_plain(folder)).unwrap_or((0, pattern));
    (folder.to_owned(), depth)
}

/// Describes the first `COMMAND` that runs a program whose inputs are unknown, if any.
fn unknown_program(words: &[&str]) -> Option<String> {
    let mut commands = words.split(|word| *word == "COMMAND").skip(1);
    commands.find_map(|command| {
        let (program, arguments) = command.split_first()?;
        let name = program.rsplit('/').next()?;
        let is_known = match (name, arguments) {
            ("cmake", ["-E", tool, ..]) => PLAIN_TOOLS.contains(tool),
            // The copy of the source is not a repository, and clones are detected in `downloads`.
            ("git", _) => !arguments
                .iter()
                .any(|word| ["-C", "ls-remote"].contains(word) || word.starts_with("--git-dir")),
            ("uname" | "nproc", _) => true,
            (_, [only, ..]) => ["--version", "-dumpversion", "-dumpmachine"].contains(only),
            _ => false,
        };
        (!is_known).then(|| format!("runs `{name}`"))
    })
}
