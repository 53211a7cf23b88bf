//! Brings the source of a `[[dependency]]` into a tree, and caches what its build installs.

use std::{
    fs, io,
    path::{Path, PathBuf},
};

use kernelyard_builds::TreePaths;
use kernelyard_model::{Dependency, Outcome, Variable, fingerprint};
use kernelyard_sources::{Digest, archive};
use kernelyard_toolchains::{CachedFolder, Lock};
use memchr::memmem;
use walkdir::WalkDir;

use crate::{
    blocking, invocation::Invocation, preparation::Preparation, process_tree::MARK,
    scratch::remove, workbench::Side, workspace::copy_folder,
};

const ARCHIVE: &str = "prefix.tar.zst";
/// The file that holds the path of the tree in which the cached build was made.
const ORIGIN: &str = "origin";

/// Copies the dependency's source to a folder of its own, so that its build cannot read files of the
/// project that its cache key does not cover.
pub(crate) async fn bring_source(
    dependency: &Dependency,
    preparation: Preparation<'_>,
) -> Result<(), (Outcome, String)> {
    let (Dependency { location, commit }, tree) = (dependency, &preparation.side.workbench.tree);
    let mut checkout = None;
    if let Some(commit) = commit {
        let found =
            preparation.agent.toolbox.checkout(location, commit, preparation.progress).await;
        checkout = Some(found.map_err(|error| (Outcome::Error, error.to_string()))?);
    }
    let own = tree
        .source()
        .join(location)
        .canonicalize()
        .ok()
        .filter(|folder| folder.is_dir() && tree.holds(folder));
    let source = checkout.as_ref().map(CachedFolder::path).or(own.filter(|_| commit.is_none()));
    let source =
        source.ok_or_else(|| (Outcome::Failed, format!("the source has no folder {location}")))?;
    remove(&tree.dependency_source());
    let copied = copy_folder(&source, &tree.dependency_source()).await;
    copied
        .map_err(|error| (Outcome::Error, format!("cannot copy the dependency's source: {error}")))
}

/// The cache's place for one build of a dependency. No other job uses it while this value is alive.
pub(crate) struct CachedBuild {
    folder: CachedFolder,
    /// The dependency's prefix in the tree, on the node.
    prefix: PathBuf,
    /// The tree's path, as the cell sees it.
    origin: String,
    _turn: Lock,
}

impl CachedBuild {
    /// Finds the place for the side's step `at`, whose source must be in the tree. Returns None if the job must use no cache.
    pub(crate) async fn find(
        at: usize,
        invocation: &Invocation,
        Preparation { agent, progress, side, .. }: Preparation<'_>,
    ) -> Option<Self> {
        let Side { spec, workbench } = side;
        let (step, cache) = (&spec.steps[at], workbench.build_cache.as_ref()?);
        let (dependency, name) = (step.dependency.as_ref()?, step.label.as_ref()?);
        let (shared, is_local) = (workbench.clone(), dependency.commit.is_none());
        let (toolchains, source, earlier) = blocking(move || {
            let digest = |folder: PathBuf| contents(&folder, &shared.seen.path().to_string_lossy());
            (
                shared.environment.digest(&[]),
                is_local.then(|| digest(shared.tree.dependency_source())),
                digest(shared.tree.dependencies()),
            )
        })
        .await;
        // Trees whose paths are equally long can share a build, because the path can be replaced in place.
        let origin = workbench.seen.path().display().to_string();
        let general = |text: &String| text.replace(&origin, "");
        let is_relevant = |name: &&String| {
            !name.starts_with("MATRIX_")
                && ![
                    MARK,
                    "KERNELYARD_COMMIT",
                    "KERNELYARD_TAG",
                    workbench.system.file_names().parallelism_variable,
                ]
                .contains(&name.as_str())
        };
        let env: Vec<_> = invocation
            .env
            .keys()
            .filter(is_relevant)
            .map(|name| (name, general(&invocation.env[name])))
            .collect();
        let arguments: Vec<_> = invocation.arguments.iter().map(general).collect();
        let mut variables =
            step.variables().chain(spec.env.iter().flat_map(|(_, value)| value.variables()));
        let project = variables
            .any(|variable| matches!(variable, Variable::Source | Variable::Build))
            .then_some(&spec.source);
        let inputs =
            (&dependency.location, &dependency.commit, source, earlier, project, arguments, env);
        let key =
            fingerprint(&(&cache.project, &cache.cache_epoch, toolchains, inputs, origin.len()));
        let folder = agent
            .toolbox
            .folder_for_build(&format!("{name} for {}", cache.project), key, progress)
            .await
            .ok()?;
        let _turn = Lock::take(&folder.path().join("lock")).await.ok()?;
        Some(Self { folder, prefix: workbench.tree.dependencies().join(name), origin, _turn })
    }

    /// Installs the cached build into the tree, and returns whether there was one. Does blocking I/O.
    pub(crate) fn restore(&self) -> bool {
        let restore = || {
            let origin = fs::read(self.folder.path().join(ORIGIN))?;
            fs::create_dir_all(self.prefix.parent().unwrap_or(&self.prefix))?;
            // This fails if the job has left a link there.
            fs::create_dir(&self.prefix)?;
            archive::unpack(&self.folder.path().join(ARCHIVE), &self.prefix)
                .map_err(io::Error::other)?;
            replace_path(&self.prefix, &origin, self.origin.as_bytes())
        };
        restore().inspect_err(|_| remove(&self.prefix)).is_ok()
    }

    /// Keeps what the build has installed. Does blocking I/O.
    pub(crate) fn store(&self, tree: &TreePaths) {
        let store = || {
            if !tree.holds(&self.prefix) {
                return Err(io::Error::other("it has installed nothing in its prefix"));
            }
            archive::pack(&self.prefix, &self.folder.path().join(ARCHIVE))
                .map_err(io::Error::other)?;
            fs::write(self.folder.path().join(ORIGIN), &self.origin)
        };
        if let Err(error) = store() {
            tracing::warn!("cannot cache a dependency: {error}");
        }
    }
}

/// Returns a digest of the files in `folder`, leaving `path` out wherever they contain it.
fn contents(folder: &Path, path: &str) -> String {
    let entries = WalkDir::new(folder)
        .follow_root_links(false)
        .sort_by_file_name()
        .into_iter()
        .filter_entry(|entry| entry.file_name() != ".git");
    let digests = entries.flatten().map(|entry| {
        let mut bytes = entry
            .file_type()
            .is_file()
            .then(|| fs::read(entry.path()).ok())
            .flatten()
            .unwrap_or_default();
        overwrite(&mut bytes, path.as_bytes(), &vec![0; path.len()]);
        (
            entry.path().strip_prefix(folder).ok().map(|name| name.display().to_string()),
            Digest::of(&bytes),
            entry.path().read_link().ok().map(|target| target.display().to_string()),
        )
    });
    fingerprint(&digests.collect::<Vec<_>>())
}

fn replace_path(prefix: &Path, old: &[u8], new: &[u8]) -> io::Result<()> {
    for file in WalkDir::new(prefix)
        .into_iter()
        .flatten()
        .filter(|entry| entry.file_type().is_file() && old != new)
    {
        let mut bytes = fs::read(file.path())?;
        if overwrite(&mut bytes, old, new) {
            fs::write(file.path(), bytes)?;
        }
    }
    Ok(())
}

/// Writes `new` over each occurrence of `old`, if it is equally long. Returns whether there was any.
fn overwrite(bytes: &mut [u8], old: &[u8], new: &[u8]) -> bool {
    let starts: Vec<_> = memmem::find_iter(bytes, old).filter(|_| old.len() == new.len()).collect();
    starts.iter().for_each(|&start| bytes[start..start + new.len()].copy_from_slice(new));
    !starts.is_empty()
}
