//! Works out which files a build depended on, from the records of CMake, make and Ninja.

mod downloads;
mod trace;

use std::{
    collections::BTreeSet,
    ffi::OsStr,
    path::{Path, PathBuf},
};

use itertools::Itertools;
use kernelyard_model::{Check, JobSpec, Template};
use shlex::Shlex;
use walkdir::WalkDir;

use self::trace::Trace;
use super::roles;
use crate::{CellFiles, Configuration, Inputs, NoInputs, cell_files::is_packaged, read_text};

/// The file to which clang adds each header that it reads, for the host or for a device.
pub(super) const CLANG_HEADERS: &str = "CMakeFiles/kernelyard.headers";

pub(super) use self::trace::options as trace_options;

/// Collects a build's inputs. `ninja` is the output of `ninja -t deps`, if the build uses Ninja.
pub(super) fn list(spec: &JobSpec, files: &CellFiles, ninja: &str) -> Result<Inputs, NoInputs> {
    let compile = spec.steps.iter().find(|step| step.check.compiles());
    let names_targets =
        compile.is_some_and(|step| step.command.is_some() || !step.options.is_empty());
    let trace = Trace::read(files, names_targets);
    Trace::remove(files.tree);
    let (trace, configuration, paths) = recorded(spec, files, trace, ninja)?;
    let unrecorded = [
        trace.unknowable.clone(),
        spec.steps
            .iter()
            .find(|step| {
                step.check.is_preliminary()
                    || step.check == Check::Install && step.command.is_some()
            })
            .map(|step| format!("runs its own {} check", step.check)),
        trace.volatile_listing(),
        compile
            .filter(|step| !roles::runs_generated_rules(step))
            .map(|_| "compiles with a script".to_owned()),
        configuration.omits_system_headers.then(|| "compiles with -MMD".to_owned()),
    ];
    Ok(Inputs { paths, unrecorded: unrecorded.into_iter().flatten().next() })
}

/// Collects the inputs of a `discover` that has just ended.
pub(super) fn list_for_discover(spec: &JobSpec, files: &CellFiles) -> Result<Inputs, NoInputs> {
    let (trace, configuration, mut paths) = recorded(spec, files, Trace::read(files, false), "")?;
    // Nothing has been compiled yet, so no list names the headers that a `try_compile` has read.
    let lists = files.variables.iter();
    let lists = lists.filter(|(name, _)| *name == "CPATH" || name.ends_with("_INCLUDE_PATH"));
    let folders = lists.flat_map(|(_, list)| list.split(':').map(Path::new));
    let others = configuration.includes.iter().chain(&trace.include_folders).map(PathBuf::as_path);
    let folders = folders.chain(others).filter(|folder| trace.has_probes && folder.is_absolute());
    paths.extend(folders.unique().flat_map(|folder| files.files_in(folder, usize::MAX)));
    Ok(Inputs { paths, unrecorded: trace.volatile_listing().or(trace.unknowable_in_discover) })
}

/// Returns CMake's records, and the node's paths that they and the build folder name.
fn recorded(
    spec: &JobSpec,
    files: &CellFiles,
    trace: Option<Trace>,
    ninja: &str,
) -> Result<(Trace, Configuration, Vec<PathBuf>), NoInputs> {
    let (trace, configuration) = trace
        .zip(Configuration::from_cmake(&files.tree.build(), ""))
        .ok_or(NoInputs::NotRecorded("CMake 3.17 or newer, run directly as `discover`"))?;
    let paths = Paths::of(spec, files, &configuration, &trace, ninja);
    if let Some(sign) = downloads::sign(spec, files.tree, paths.in_tree(files)) {
        return Err(NoInputs::Download(sign));
    }
    Ok((trace, configuration, paths.on_node(files).map(Path::to_owned).collect()))
}

/// The paths that a build depended on. All are absolute, and as the cell sees them.
#[derive(Default)]
struct Paths {
    /// The paths named by the job's commands, by CMake's cache or trace, or by a build rule.
    named: BTreeSet<PathBuf>,
    /// The scripts that CMake read, and the headers that compilers read.
    read: BTreeSet<PathBuf>,
}

impl Paths {
    /// Collects a build's inputs. `ninja` is the output of `ninja -t deps`, if the build uses
    /// Ninja.
    fn of(
        spec: &JobSpec,
        files: &CellFiles,
        record: &Configuration,
        trace: &Trace,
        ninja: &str,
    ) -> Self {
        let (CellFiles { tree, seen, variables, .. }, mut inputs) = (files, Self::default());
        inputs.named.extend(record.paths().chain(&trace.paths).cloned());
        let objects = ninja.lines().filter_map(|line| line.strip_prefix("    "));
        inputs.read.extend(objects.map(|path| seen.build().join(path)));
        for (name, list) in *variables {
            let folders = list.split(':').map(Path::new);
            inputs.named.extend(folders.clone().map(Path::to_owned));
            // `find_package` treats the parent of each `bin` folder in PATH as a prefix.
            let prefixes = folders.filter(|_| name == "PATH");
            inputs
                .named
                .extend(prefixes.flat_map(|bin| {
                    ["lib", "lib64", "share"].map(|name| bin.with_file_name(name))
                }));
        }
        for text in texts(spec) {
            let text = text.replace("${source}", &seen.source().to_string_lossy());
            let words = text.split([' ', '=', ':', ';', '"', '\'', '<', '>']);
            inputs.named.extend(words.chain([&*text]).map(PathBuf::from));
        }
        let written = WalkDir::new(tree.build()).into_iter().flatten();
        written
            .filter(|entry| entry.file_type().is_file())
            .for_each(|file| inputs.add_from(file.path()));
        let top = tree.path().canonicalize().unwrap_or_default();
        // A symlink in the source can lead out of the tree, even in the path of a file that does
        // not exist.
        let beyond = |path: &PathBuf| {
            let path = top.join(path.strip_prefix(seen.path()).ok()?);
            let (known, real) =
                path.ancestors().find_map(|part| Some((part, part.canonicalize().ok()?)))?;
            let rest = path.strip_prefix(known).ok()?.components();
            (!real.starts_with(&top)).then(|| real.components().chain(rest).collect::<PathBuf>())
        };
        for paths in [&mut inputs.named, &mut inputs.read] {
            paths.retain(|path| path.is_absolute());
            paths.extend(paths.iter().filter_map(beyond).collect_vec());
        }

        let searched = inputs.named.iter().flat_map(|prefix| searched_below(prefix, trace, files));
        let listed = trace.listed.iter().flat_map(|(folder, depth)| {
            let folder = beyond(folder).unwrap_or_else(|| folder.clone());
            [files.below(&folder, *depth, |_| true), vec![folder]].concat()
        });
        let folders = searched.chain(listed).chain(files.include_folders(record));
        inputs.named.extend(folders.collect_vec());

        // Neither pkg-config nor `try_compile` lists the files that it read, so every candidate
        // counts as an input.
        let candidates = |folder: &PathBuf, depth| files.files_in(folder, depth);
        let folders = inputs.named.iter().filter(|_| trace.runs_pkg_config);
        let packages = folders
            .flat_map(|folder| candidates(folder, 1))
            .filter(|file| file.extension() == Some(OsStr::new("pc")));
        let headers = trace.probed.iter().flat_map(|folder| candidates(folder, usize::MAX));
        inputs.named.extend(packages.chain(headers).collect_vec());

        inputs
    }

    fn add_from(&mut self, file: &Path) {
        let (name, kind) = (file.file_name().and_then(OsStr::to_str), file.extension());
        match (name.unwrap_or_default(), kind.and_then(OsStr::to_str)) {
            ("Makefile.cmake", _) | (_, Some("d" | "depend")) => {
                self.read.extend(words(&read_text(file)))
            }
            // The headers found by CMake's own scanner before 3.20, and the headers that clang
            // read.
            ("depend.internal", _) | (_, Some("headers")) => {
                let text = read_text(file);
                self.read.extend(text.lines().unique().map(|line| line.trim_start().into()));
            }
            ("build.make" | "flags.make" | "link.txt", _) | (_, Some("ninja" | "rsp")) => {
                for word in words(&read_text(file).replace("$ ", "\\ ")) {
                    self.named.extend(paths_in(&word.to_string_lossy()));
                    self.named.insert(word);
                }
            }
            _ => {}
        }
    }

    /// Returns the inputs that lie in the job's tree, as paths on the node.
    fn in_tree(&self, files: &CellFiles) -> impl Iterator<Item = PathBuf> {
        let CellFiles { tree, seen, .. } = files;
        let within = self.named.union(&self.read).flat_map(|path| path.strip_prefix(seen.path()));
        within.map(|path| tree.path().join(path))
    }

    /// Returns the inputs that belong to the node. Files in /usr that were only read are left out,
    /// because the list of installed packages covers them.
    fn on_node(&self, files: &CellFiles) -> impl Iterator<Item = &Path> {
        let read = self.read.difference(&self.named).filter(|path| !is_packaged(path));
        let paths = self.named.iter().chain(read).map(PathBuf::as_path);
        paths.filter(|path| files.belongs_to_node(path))
    }
}

/// Returns every argument and environment value of the job, as written in `kernelyard.toml`.
fn texts(spec: &JobSpec) -> impl Iterator<Item = String> {
    let values =
        spec.steps.iter().flat_map(|step| &step.env).chain(&spec.env).map(|variable| &variable.1);
    let arguments =
        spec.steps.iter().flat_map(|step| step.command.iter().flatten().chain(&step.options));
    arguments.chain(values).map(Template::to_string)
}

/// Returns the absolute paths in one argument of a tool, as in `-I/a`, `@/a` or `-Wl,--script=/a`.
fn paths_in(argument: &str) -> impl Iterator<Item = PathBuf> {
    let pieces = argument.split(['=', ',', '@']).map(|piece| match piece.starts_with('-') {
        true => piece.trim_start_matches(|c: char| c == '-' || c.is_ascii_alphabetic()),
        false => piece,
    });
    pieces.filter(|piece| piece.starts_with('/')).map(PathBuf::from)
}

fn words(text: &str) -> impl Iterator<Item = PathBuf> {
    let words = text.lines().filter(|line| line.contains('/')).flat_map(Shlex::new);
    words.map(|word| word.trim_end_matches([':', ')']).into())
}

/// The subfolders of a prefix that CMake's `find_*` commands search.
const SEARCHED: [&str; 9] =
    ["bin", "sbin", "include", "lib", "lib32", "lib64", "share", "cmake", "pkgconfig"];
/// The deepest that CMake searches below a prefix, as in
/// `PREFIX/foo-1.0/lib/x86_64-linux-gnu/cmake/foo/cmake`.
const DEEPEST_SEARCH: usize = 6;

/// Returns the folders below `prefix` that the searches in `trace` may have looked in.
fn searched_below(prefix: &Path, trace: &Trace, files: &CellFiles) -> Vec<PathBuf> {
    let Trace { names, packages, .. } = trace;
    let is_searched = |name: &str| {
        let name = name.to_lowercase();
        SEARCHED.contains(&name.as_str())
            || name.contains("-linux")
            || names.contains(&name)
            || packages.iter().any(|package| name.starts_with(package))
    };
    files.below(prefix, DEEPEST_SEARCH, is_searched)
}
