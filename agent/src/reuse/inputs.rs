//! Which files a build has depended on, by what CMake, make and Ninja have written down.

use std::{
    collections::BTreeSet,
    ffi::OsStr,
    fs,
    os::unix::{ffi::OsStrExt, fs::MetadataExt},
    path::{Component, Path, PathBuf},
    time::{Duration, SystemTime},
};

use itertools::Itertools;
use kernelyard_matrix::{JobSpec, Template};
use shlex::Shlex;
use walkdir::WalkDir;

use crate::{
    audit::{Record, read},
    workbench::Workbench,
};

/// The folders of a prefix that change when a package, which may have been sought in vain, is put there.
const SEARCHED: [&str; 9] = [
    "bin",
    "include",
    "lib",
    "lib/cmake",
    "lib/pkgconfig",
    "lib64",
    "lib64/cmake",
    "share",
    "share/cmake",
];

/// All paths are absolute, and as the cell sees them.
#[derive(Default)]
pub(super) struct Inputs {
    /// By the job's commands, in CMake's cache, or in a rule.
    named: BTreeSet<PathBuf>,
    /// The scripts that CMake has read, and the headers that compilers have.
    read: BTreeSet<PathBuf>,
}

impl Inputs {
    pub(super) fn of(spec: &JobSpec, workbench: &Workbench) -> Option<Self> {
        let (Workbench { tree, seen, environment, .. }, mut inputs) = (workbench, Self::default());
        inputs.named.extend(Record::read(&tree.build(), "")?.paths().map(Path::to_owned));
        for text in texts(spec) {
            let text = text.replace("${source}", &seen.source().to_string_lossy());
            let words = text.split([' ', '=', ':', ';', '"', '\'', '<', '>']);
            inputs.named.extend(words.chain([&*text]).map(PathBuf::from));
        }
        let files = WalkDir::new(tree.build()).into_iter().flatten();
        files.filter(|it| it.file_type().is_file()).for_each(|it| inputs.add_from(it.path()));
        let top = tree.path().canonicalize().ok()?;
        // A link in the source can lead out of it.
        let beyond = |path: &PathBuf| {
            let real = top.join(path.strip_prefix(seen.path()).ok()?).canonicalize().ok()?;
            (!real.starts_with(&top)).then_some(real)
        };
        for paths in [&mut inputs.named, &mut inputs.read] {
            paths.retain(|path| path.is_absolute());
            paths.extend(paths.iter().filter_map(beyond).collect_vec());
        }
        let is_folder = |path: &&PathBuf| environment.on_node(path).is_some_and(|it| it.is_dir());
        let prefixes = inputs.named.iter().filter(|it| is_nodes(it, workbench)).filter(is_folder);
        let searched = prefixes.flat_map(|prefix| SEARCHED.map(|it| prefix.join(it))).collect_vec();
        inputs.named.extend(searched.iter().filter(is_folder).cloned());
        Some(inputs)
    }

    fn add_from(&mut self, file: &Path) {
        let (name, kind) = (file.file_name().and_then(OsStr::to_str), file.extension());
        match (name.unwrap_or_default(), kind.and_then(OsStr::to_str)) {
            ("Makefile.cmake", _) | (_, Some("d" | "depend")) => {
                self.read.extend(words(&read(file)))
            }
            // What CMake's own scanner has found, before 3.20.
            ("depend.internal", _) => {
                self.read.extend(read(file).lines().map(|line| line.trim_start().into()));
            }
            (".ninja_deps", _) => {
                self.read.extend(ninja_paths(&fs::read(file).unwrap_or_default()))
            }
            ("build.make", _) | (_, Some("ninja")) => {
                self.named.extend(words(&read(file).replace("$ ", "\\ ")));
            }
            _ => {}
        }
    }

    /// Where the node has those that lie in the job's own tree.
    pub(super) fn in_tree(&self, workbench: &Workbench) -> impl Iterator<Item = PathBuf> {
        let Workbench { tree, seen, .. } = workbench;
        let within = self.named.union(&self.read).flat_map(|it| it.strip_prefix(seen.path()));
        within.map(|path| tree.path().join(path))
    }

    /// Those that are the node's own. For what a package manager has put into /usr, its list stands in.
    pub(super) fn on_node(&self, workbench: &Workbench) -> impl Iterator<Item = &Path> {
        let is_packaged = |path: &Path| {
            path.starts_with("/usr") && !path.starts_with("/usr/local") && !climbs(path)
        };
        let read = self.read.difference(&self.named).filter(move |path| !is_packaged(path));
        let paths = self.named.iter().chain(read).map(PathBuf::as_path);
        paths.filter(|path| is_nodes(path, workbench))
    }

    /// A file that the build may have read in another state than it has now.
    pub(super) fn changed_since(&self, start: SystemTime, workbench: &Workbench) -> Option<&Path> {
        // Installers give a file an old time of modification, but cannot do so to this one.
        let time = |path| {
            let file = workbench.environment.on_node(path)?.metadata().ok()?;
            let since_epoch = Duration::new(file.ctime() as u64, file.ctime_nsec() as u32);
            file.is_file().then(|| SystemTime::UNIX_EPOCH + since_epoch)
        };
        self.on_node(workbench).find(|path| time(path).is_some_and(|time| time >= start))
    }
}

/// Every argument and value of the job, as the file has it.
pub(super) fn texts(spec: &JobSpec) -> impl Iterator<Item = String> {
    let values = spec.steps.iter().flat_map(|step| &step.env).chain(&spec.env).map(|it| &it.1);
    let arguments = spec.steps.iter().flat_map(|it| it.command.iter().flatten().chain(&it.options));
    arguments.chain(values).map(Template::to_string)
}

pub(super) fn is_nodes(path: &Path, Workbench { seen, environment, .. }: &Workbench) -> bool {
    // These change all the time, and hold nothing that is built with.
    let is_restless = ["/dev", "/proc", "/sys"].iter().any(|it| path.starts_with(it))
        || ["/", "/tmp"].iter().any(|it| path == Path::new(it));
    !is_restless && !path.starts_with(seen.path()) && environment.on_node(path).is_some()
}

/// Whether it leaves /usr by way of `..`, as /usr/lib/../../opt does.
fn climbs(path: &Path) -> bool {
    let step = |depth: &mut i32, part| {
        *depth += if part == Component::ParentDir { -1 } else { 1 };
        Some(*depth)
    };
    path.components().skip(1).scan(0, step).any(|depth| depth == 0)
}

fn words(text: &str) -> impl Iterator<Item = PathBuf> {
    let words = text.lines().filter(|line| line.contains('/')).flat_map(Shlex::new);
    words.map(|word| word.trim_end_matches([':', ')']).into())
}

/// After its header the log has records, each led by its size. The top bit marks those that are no path.
fn ninja_paths(log: &[u8]) -> Vec<PathBuf> {
    let (mut rest, mut paths) = (log.get(16..).unwrap_or_default(), Vec::new());
    while let Some((size, after)) = rest.split_first_chunk()
        && let size = u32::from_le_bytes(*size)
        && let Some((record, after)) = after.split_at_checked((size & !(1 << 31)) as usize)
    {
        if let Some((padded, _checksum)) =
            record.split_last_chunk::<4>().filter(|_| size >> 31 == 0)
        {
            paths.extend(
                padded.split(|&byte| byte == 0).next().map(|it| OsStr::from_bytes(it).into()),
            );
        }
        rest = after;
    }
    paths
}
