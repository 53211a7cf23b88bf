//! Keeps a tree as `discover` has left it, and restores it instead of running `discover` again
//! while none of its inputs has changed.
//!
//! Nothing that `compile` has written is kept. The build therefore starts from the state that a
//! clean build would have, and a stale file cannot hide a failure.

use std::{fs, io, os::unix::fs::MetadataExt, path::PathBuf, sync::Arc};

use itertools::Itertools;
use kernelyard_builds::TreePaths;
use kernelyard_model::{Check, CheckResult, InputFingerprint, JobSpec, Outcome, fingerprint};
use kernelyard_sources::Digest;
use serde::{Deserialize, Serialize};
use walkdir::WalkDir;

use super::{Kept, Kind, source_watch::SourceWatch};
use crate::{
    blocking,
    check::RunningCheck,
    disk::bytes_in,
    invocation::Invocation,
    log::OPENING_BYTES,
    process_tree::MARK,
    reuse::{self, BuildStart},
    source::Source,
    workbench::{Side, Workbench},
    workspace::copy_into,
};

const KIND: Kind = Kind { name: "configurations", most: 256 };
const MOST_BYTES: u64 = 64 << 20;
const TREE: &str = "tree";
const RECORD: &str = "record";

#[derive(Serialize, Deserialize)]
struct Record {
    /// The files of the source that `discover` has opened.
    source_files: Vec<(String, Digest)>,
    /// The node's files that it has depended on, and a digest of their state and of the toolchains.
    node_paths: Vec<String>,
    node_digest: String,
    log: String,
}

/// The place for one cell's configured tree.
#[derive(Clone)]
pub(crate) struct KeptConfiguration {
    kept: Kept,
    key: String,
    source: Arc<Source>,
    workbench: Arc<Workbench>,
}

impl KeptConfiguration {
    /// Finds the place for the side's step `at`. Returns None unless that is a `discover` in an
    /// untouched tree, and may use the caches.
    pub(crate) fn find(
        kept: &Kept,
        side: &Side,
        at: usize,
        invocation: &Invocation,
    ) -> Option<Self> {
        let Side { spec, workbench } = side;
        let cache = workbench.build_cache.as_ref().filter(|cache| !cache.is_clean)?;
        let is_plain = workbench.adjustments().plain_compile;
        if at > 0 || spec.steps[at].check != Check::Discover || !spec.secrets.is_empty() || is_plain
        {
            return None;
        }
        let source = workbench.source.clone()?;
        let differs_by_job = |name: &str| [MARK, "KERNELYARD_DOWNLOADS"].contains(&name);
        let env = invocation.env.iter().filter(|(name, _)| !differs_by_job(name)).collect_vec();
        // CMake asks the node's GPUs for their architectures.
        let gpus =
            workbench.inventory.gpus.iter().map(|gpu| (&gpu.arch, &gpu.driver)).collect_vec();
        let command = (&invocation.arguments, env, &invocation.folder, spec.steps[at].timeout);
        let cell = (&spec.setup, &workbench.arch, gpus);
        let key =
            fingerprint(&(&cache.project, &cache.cache_epoch, command, cell, &source.listing));
        Some(Self { kept: kept.clone(), key, source, workbench: workbench.clone() })
    }

    /// Restores the configured tree and its log, and returns whether there was one. After an error,
    /// the tree is in an unknown state.
    pub(crate) async fn restore(&self, check: &mut RunningCheck<'_>) -> io::Result<bool> {
        let own = self.clone();
        let Some((entry, log)) = blocking(move || own.current_entry()).await else {
            return Ok(false);
        };
        copy_into(&[entry.join(TREE).join(".")], self.workbench.tree.path()).await?;
        // An entry is renamed before its files are removed, so one that is still there was whole.
        entry.metadata()?;
        check.log.write(
            b"[nothing that this check reads has changed, so its earlier output is reused]\n",
        );
        check.log.write(log.as_bytes());
        Ok(true)
    }

    fn current_entry(&self) -> Option<(PathBuf, String)> {
        self.kept.find(KIND, &self.key).find_map(|entry| {
            let record: Record = rmp_serde::from_slice(&fs::read(entry.join(RECORD)).ok()?).ok()?;
            let mut files = record.source_files.iter();
            let holds = files
                .all(|(name, digest)| self.source.manifest.digest_of(name) == Some(digest))
                && reuse::digest(&self.workbench, &record.node_paths) == record.node_digest;
            holds.then_some((entry, record.log))
        })
    }

    /// Runs `discover`, and keeps the tree if it passes and all of its inputs are known.
    pub(crate) async fn launch(self, spec: &JobSpec, check: &mut RunningCheck<'_>) -> CheckResult {
        let (own, start) = (self.clone(), BuildStart::now(self.workbench.clone()).await);
        let watch = blocking(move || {
            SourceWatch::start(&own.workbench.tree.source(), &own.source.manifest)
        })
        .await;
        let earlier = check.log.opening().len();
        let result = check.launch().await;
        let log = Some(check.log.opening()).filter(|log| log.len() < OPENING_BYTES);
        let log = log.and_then(|log| Some(log.get(earlier..)?.to_owned()));
        if let Some((watch, log)) =
            watch.zip(log).filter(|_| result.outcome == Some(Outcome::Passed))
        {
            let (own, spec) = (self.clone(), spec.clone());
            if let Some(record) = blocking(move || own.record(&spec, watch, &start, log)).await
                && let Err(error) = self.store(&record).await
            {
                tracing::debug!("cannot keep a configured tree: {error}");
            }
        }
        result
    }

    fn record(
        &self,
        spec: &JobSpec,
        watch: SourceWatch,
        start: &BuildStart,
        log: String,
    ) -> Option<Record> {
        let Self { source, workbench, .. } = self;
        let with_digest =
            |name: String| source.manifest.digest_of(&name).cloned().map(|digest| (name, digest));
        let source_files = watch.opened()?.into_iter().map(with_digest).collect::<Option<_>>()?;
        let inputs = workbench.system.discover_inputs(spec, &workbench.files()).ok()?;
        let InputFingerprint { digest, paths } =
            reuse::fingerprint_of(inputs, workbench, start).ok()?;
        let bytes: u64 = written(&workbench.tree).iter().map(|path| bytes_in(path)).sum();
        // A hard link reads a file without opening it, and a kept copy would not follow its edits.
        let entries = written(&workbench.tree).into_iter().flat_map(WalkDir::new).flatten();
        let mut files = entries.filter_map(|entry| entry.metadata().ok());
        let has_links = files.any(|file| file.is_file() && file.nlink() > 1);
        (bytes <= MOST_BYTES && !has_links).then_some(Record {
            source_files,
            node_paths: paths,
            node_digest: digest,
            log,
        })
    }

    async fn store(&self, record: &Record) -> io::Result<()> {
        let draft = self.kept.draft()?;
        fs::create_dir(draft.0.join(TREE))?;
        copy_into(&written(&self.workbench.tree), &draft.0.join(TREE)).await?;
        fs::write(draft.0.join(RECORD), rmp_serde::to_vec(record).map_err(io::Error::other)?)?;
        self.kept.add(KIND, &self.key, &draft)
    }
}

/// Returns the entries at the top of a tree that `discover` may have written to.
fn written(tree: &TreePaths) -> Vec<PathBuf> {
    let others = [tree.source(), tree.launcher(), tree.driver_stubs()];
    let entries = tree.path().read_dir().into_iter().flatten().flatten();
    entries.map(|entry| entry.path()).filter(|path| !others.contains(path)).collect()
}
