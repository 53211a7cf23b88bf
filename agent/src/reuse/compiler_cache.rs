//! ccache, on terms under which it gives just what the compiler would: the same object, and the
//! same words, in which are the figures of kernels.

use std::{
    collections::BTreeMap, fs, io::Write, os::unix::fs::OpenOptionsExt, path::Path, sync::Arc,
};

use itertools::Itertools;
use kernelyard_matrix::{JobSpec, Memory, fingerprint};
use kernelyard_sources::Digest;
use kernelyard_toolchains::{Ccache, Progress};
use walkdir::WalkDir;

use super::inputs::is_nodes;
use crate::{
    Agent,
    audit::{Record, read},
    blocking,
    family::MARK,
    invocation::Invocation,
    workbench::Workbench,
    workspace::Places,
};

/// Those that are usually included, or that have no extension.
const HEADERS: [&str; 12] =
    ["", "h", "hh", "hpp", "hxx", "cuh", "inl", "inc", "ipp", "tpp", "tcc", "def"];
/// The variables that have no say in what a compiler makes. Which one it is, ccache sees itself.
const IDLE: [&str; 4] = ["PATH", "MAKEFLAGS", "CMAKE_BUILD_PARALLEL_LEVEL", MARK];
const TALLY: &str = "ccache.log";

pub(crate) struct CompilerCache {
    ccache: Ccache,
    generation: String,
}

impl CompilerCache {
    /// Leaves the workbench without one, if none can be had.
    pub(crate) async fn add_to(
        workbench: &mut Workbench,
        agent: &Agent,
        (spec, memory): (&JobSpec, &Memory),
        progress: &Progress,
    ) {
        let Workbench { environment, tree, compiler_cache, .. } = workbench;
        let ccache =
            environment.add_ccache((&spec.setup, &memory.project), &agent.toolbox, progress);
        let Some(ccache) = ccache.await else { return };
        let launcher =
            fs::File::options().write(true).create_new(true).mode(0o755).open(tree.launcher());
        if launcher.and_then(|mut it| it.write_all(include_bytes!("launch.sh"))).is_ok() {
            *compiler_cache = Some(Self { ccache, generation: memory.generation.clone() });
        }
    }

    /// CMake reads them from 3.17 on. Until the cache is turned on, the launcher only runs the compiler.
    pub(crate) fn launchers(seen: &Places) -> [(String, String); 4] {
        let launcher = seen.launcher().display().to_string();
        ["C", "CXX", "CUDA", "HIP"]
            .map(|it| (format!("CMAKE_{it}_COMPILER_LAUNCHER"), launcher.clone()))
    }

    pub(crate) async fn turn_on(&self, compile: &mut Invocation, workbench: &Arc<Workbench>) {
        let shared = workbench.clone();
        let (headers, compilers) =
            blocking(move || (headers(&shared.tree), compilers(&shared))).await;
        // ccache knows few of the variables that steer GPU compilers.
        let steers = |name: &str| !name.starts_with("MATRIX_") && !IDLE.contains(&name);
        let variables = compile.env.iter().filter(|(name, _)| steers(name)).collect_vec();
        // Nor would it notice a new header that hides another, or that `__has_include` asks for.
        let names = headers.keys().collect_vec();
        let namespace = fingerprint(&(&self.generation, compilers, variables, names));

        let text = |path: &Path| path.display().to_string();
        let own = [
            ("KERNELYARD_CCACHE", text(&self.ccache.program)),
            ("KERNELYARD_HEADERS", fingerprint(&headers)),
            ("CCACHE_NAMESPACE", namespace),
            ("CCACHE_DIR", text(&self.ccache.folder)),
            ("CCACHE_TEMPDIR", text(&workbench.seen.tmp())),
            ("CCACHE_STATSLOG", text(&workbench.seen.path().join(TALLY))),
            ("CCACHE_CONFIGPATH", "/dev/null".to_owned()),
            ("CCACHE_DEPEND", "1".to_owned()),
            // The source has been copied only just now, and is not being edited.
            ("CCACHE_SLOPPINESS", "include_file_ctime,include_file_mtime".to_owned()),
        ];
        for (name, value) in own {
            compile.env.entry(name.to_owned()).or_insert(value);
        }
    }

    /// A line for the log, if any file has gone through it.
    pub(crate) fn tally(tree: &Places) -> Option<String> {
        let log = read(&tree.path().join(TALLY));
        let files = log.lines().filter(|line| line.starts_with('#')).count();
        let hits = log.lines().filter(|line| line.ends_with("_cache_hit")).count();
        (files > 0).then(|| format!("the compiler cache had {hits} of {files} files"))
    }
}

/// With the node's folders that they are to search, where a new header could hide another as well.
fn compilers(workbench: &Workbench) -> String {
    let record = Record::read(&workbench.tree.build(), "").unwrap_or_default();
    let folders = record.includes.iter().filter(|it| it.is_absolute() && is_nodes(it, workbench));
    workbench.environment.compilers_digest(folders.filter_map(|it| it.to_str()))
}

/// The project's own and those that it has configured, each with a digest.
fn headers(tree: &Places) -> BTreeMap<String, String> {
    let (build, top) = (tree.build(), tree.path());
    let files = [tree.source(), tree.build()].into_iter().flat_map(|folder| {
        WalkDir::new(folder).into_iter().filter_entry(|it| it.file_name() != "CMakeFiles").flatten()
    });
    let headers = files.filter(|file| {
        let extension = file.path().extension().unwrap_or_default();
        // Makefiles and Ninja's logs differ from one CMake to the next.
        let is_generators = extension.is_empty() && file.path().starts_with(&build);
        let is_header = !is_generators && HEADERS.iter().any(|it| extension == *it);
        // A link to a folder counts by its name.
        (is_header && file.path().is_file()) || (file.path_is_symlink() && file.path().is_dir())
    });
    let entry = |path: &Path| {
        let name = path.strip_prefix(top).unwrap_or(path).display().to_string();
        (name, Digest::of(&fs::read(path).unwrap_or_default()).to_string())
    };
    headers.map(|file| entry(file.path())).collect()
}
