//! Configures ccache so that a cache hit gives exactly what the compiler would: the same object
//! file, and the same output, which contains the kernel metrics.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    io::Write,
    os::unix::fs::OpenOptionsExt,
    path::Path,
    sync::Arc,
};

use itertools::Itertools;
use kernelyard_builds::{Configuration, TreePaths, read_text};
use kernelyard_model::{BuildCache, JobSpec, fingerprint};
use kernelyard_proto::{Connection, v1};
use kernelyard_toolchains::{Ccache, Progress};
use walkdir::WalkDir;

use super::{Workbench, fleet_cache::FleetCache};
use crate::{Agent, blocking, process_tree::MARK};

/// The extensions of files that are usually included. The empty string stands for files without an
/// extension.
const HEADERS: [&str; 12] =
    ["", "h", "hh", "hpp", "hxx", "cuh", "inl", "inc", "ipp", "tpp", "tcc", "def"];
/// The variables that do not affect a compiler's output. `PATH` selects the compiler, but ccache
/// identifies the compiler by itself.
const IRRELEVANT_VARIABLES: [&str; 7] = [
    "PATH",
    "MAKEFLAGS",
    "MAX_JOBS",
    "KERNELYARD_COMMIT",
    "KERNELYARD_TAG",
    "KERNELYARD_DOWNLOADS",
    MARK,
];
const TALLY: &str = "ccache.log";

pub(crate) struct CompilerCache {
    ccache: Ccache,
    cache_epoch: String,
    is_shared_with_fleet: bool,
}

/// A compiler cache that is turned on for one command.
pub(crate) struct InUse {
    /// Whether every compiler of the build goes through the launcher.
    pub covers_all: bool,
    /// The variables that the command needs.
    pub variables: BTreeMap<String, String>,
    _fleet_cache: Option<FleetCache>,
}

impl CompilerCache {
    /// Adds a compiler cache to the workbench. Does nothing if ccache is unavailable.
    pub(crate) async fn add_to(
        workbench: &mut Workbench,
        agent: &Agent,
        (spec, build_cache): (&JobSpec, &BuildCache),
        progress: &Progress,
    ) {
        let Workbench { environment, tree, compiler_cache, .. } = workbench;
        let ccache =
            environment.add_ccache((&spec.setup, &build_cache.project), &agent.toolbox, progress);
        let Some(ccache) = ccache.await else { return };
        let launcher =
            fs::File::options().write(true).create_new(true).mode(0o755).open(tree.launcher());
        if launcher.and_then(|mut file| file.write_all(include_bytes!("launch.sh"))).is_ok() {
            let BuildCache { cache_epoch, is_fleet, is_clean, .. } = build_cache;
            *compiler_cache = Some(Self {
                ccache,
                cache_epoch: cache_epoch.clone(),
                is_shared_with_fleet: *is_fleet && !is_clean,
            });
        }
    }

    /// Makes the rules in the build folder run their compilers through the cache. The cache is
    /// active only for a command that adds the returned variables to its `usual` ones.
    pub(crate) async fn turn_on(
        &self,
        usual: &BTreeMap<String, String>,
        workbench: &Arc<Workbench>,
        (coordinator, ticket): (&Connection, &v1::Ticket),
    ) -> Option<InUse> {
        let (shared, mut own) = (workbench.clone(), usual.clone());
        let (mut env, covers_all, headers, compilers) = blocking(move || {
            let record = shared.system.configuration(&shared.tree.build(), "").unwrap_or_default();
            let covers_all = shared.system.insert_launcher(&shared.files(), &record, &mut own);
            (own, covers_all, headers(&shared), compilers(&record, &shared))
        })
        .await;
        // ccache knows few of the variables that affect GPU compilers, so they go into the
        // namespace.
        let steers = |name: &str| {
            !name.starts_with("MATRIX_")
                && !IRRELEVANT_VARIABLES.contains(&name)
                && name != workbench.system.file_names().parallelism_variable
        };
        let variables = env.iter().filter(|(name, _)| steers(name)).collect_vec();
        // The header names go into the namespace too. ccache would not notice a new header that
        // shadows another, or that `__has_include` tests for.
        // A compiler that is given no architecture may ask the node's GPUs.
        let gpus = workbench.inventory.gpus.iter().filter(|_| workbench.build_sees_gpu);
        let gpus = gpus.map(|gpu| &gpu.arch).unique().collect_vec();
        let namespace = fingerprint(&(&self.cache_epoch, compilers, variables, headers, gpus));
        let mut fleet_cache = None;
        if self.is_shared_with_fleet {
            fleet_cache = FleetCache::serve(coordinator, ticket).await.ok();
        }
        let url = fleet_cache.as_ref().map(|cache| cache.url.clone()).unwrap_or_default();

        let text = |path: &Path| path.display().to_string();
        let settings = [
            ("CCACHE_NAMESPACE", namespace),
            ("CCACHE_DIR", text(&self.ccache.folder)),
            ("CCACHE_REMOTE_STORAGE", url),
            // The digests of unchanged files are kept there, so all builds share the folder.
            ("CCACHE_TEMPDIR", text(&self.ccache.folder.join("tmp"))),
            // The same compiler has another time on each node.
            ("CCACHE_COMPILERCHECK", "content".to_owned()),
            ("CCACHE_STATSLOG", text(&workbench.seen.path().join(TALLY))),
            ("CCACHE_CONFIGPATH", "/dev/null".to_owned()),
            ("CCACHE_DEPEND", "1".to_owned()),
            // The source was copied a moment ago, so its timestamps are new, but it is not being
            // edited.
            ("CCACHE_SLOPPINESS", "include_file_ctime,include_file_mtime".to_owned()),
        ];
        // The settings go in a file, because in the environment they would also affect a ccache
        // that the project runs itself.
        let lines =
            settings.iter().filter(|(name, _)| !env.contains_key(*name)).map(|(name, value)| {
                format!("export {name}={}\n", shlex::try_quote(value).unwrap_or_default())
            });
        // The statistics file exists only if the build has started over.
        let _ = fs::remove_file(workbench.tree.path().join(TALLY));
        let file = workbench.tree.launcher().with_extension("settings");
        fs::write(file, lines.collect::<String>()).ok()?;
        env.insert("KERNELYARD_CCACHE".to_owned(), text(&self.ccache.program));
        env.retain(|name, value| usual.get(name) != Some(value));
        Some(InUse { covers_all, variables: env, _fleet_cache: fleet_cache })
    }

    /// Returns a line of cache statistics for the log, if any file went through the cache.
    pub(crate) fn tally(tree: &TreePaths) -> Option<String> {
        let log = read_text(&tree.path().join(TALLY));
        let files = log.lines().filter(|line| line.starts_with('#')).count();
        let hits = log.lines().filter(|line| line.ends_with("_cache_hit")).count();
        (files > 0).then(|| format!("the compiler cache had {hits} of {files} files"))
    }
}

/// Returns a digest of the compilers and of the node's include folders, where a new header could
/// also shadow another.
fn compilers(record: &Configuration, workbench: &Workbench) -> String {
    let folders = workbench.files().include_folders(record);
    workbench.environment.compilers_digest(folders.iter().filter_map(|folder| folder.to_str()))
}

/// Returns the relative paths of the project's headers, including those generated while
/// configuring.
fn headers(Workbench { tree, system, .. }: &Workbench) -> BTreeSet<String> {
    let (build, top) = (tree.build(), tree.path());
    let files = [tree.source(), tree.build(), tree.dependencies()].into_iter().flat_map(|folder| {
        WalkDir::new(folder)
            .into_iter()
            .filter_entry(|entry| entry.file_name() != system.file_names().own_folder)
            .flatten()
    });
    let headers = files.filter(|file| {
        let extension = file.path().extension().unwrap_or_default();
        // Skip the generator's own files, such as Makefiles and Ninja's logs, which differ between
        // CMake versions.
        let is_generators = extension.is_empty() && file.path().starts_with(&build);
        let is_header = !is_generators && HEADERS.iter().any(|known| extension == *known);
        // A symlink is not followed, and may stand for a header or for a folder of them.
        file.path_is_symlink() || is_header && file.file_type().is_file()
    });
    headers
        .filter_map(|file| Some(file.path().strip_prefix(top).ok()?.to_string_lossy().into_owned()))
        .collect()
}
