//! Prunes the logs and sources of old runs, interrupted uploads, and build trees that are no longer
//! needed. Results are never removed.

use std::{
    collections::{BTreeSet, HashSet},
    fs,
    sync::Weak,
    time::Duration,
};

use itertools::Itertools;
use jiff::{SignedDuration, Timestamp};
use kernelyard_proto::v1::PruneResponse;
use kernelyard_sources::Digest;
use tokio::time::{Instant, timeout_at};
use uuid::Uuid;

use crate::{Error, Services};

/// A source is marked as used at most this long before its run is stored.
const SUBMISSION: SignedDuration = SignedDuration::from_hours(1);
/// How long the fleet's compiler cache keeps an entry after it was stored.
const COMPILED_RETENTION: SignedDuration = SignedDuration::from_hours(7 * 24);
/// How many files are removed in one announced deletion.
const AT_A_TIME: usize = 32;
/// A submission waits at most this long for a deletion that is under way.
const LONGEST_DELETION: Duration = Duration::from_secs(30);
const DAY: Duration = Duration::from_secs(24 * 60 * 60);
/// A file in the home folder. Its modification time records the last search for interrupted
/// uploads.
const LAST_SEARCH: &str = "pruned";

pub(crate) async fn prune_hourly(services: Weak<Services>, keep: Duration) {
    while let Some(services) = services.upgrade() {
        if let Err(error) = services.prune_periodically(keep).await {
            tracing::warn!("cannot remove old logs and sources: {error}");
        }
        drop(services);
        tokio::time::sleep(Duration::from_secs(60 * 60)).await;
    }
}

/// Removes the build trees that no job needs any more, for as long as the coordinator lives.
pub(crate) async fn sweep_trees(services: Weak<Services>) {
    while let Some(services) = services.upgrade() {
        let needed = async { Ok(services.store.read().await?.shipped_trees().await?) };
        if let Err(error) = services.objects.keep_trees(needed).await {
            tracing::warn!("cannot remove old build trees: {error}");
        }
        drop(services);
        tokio::time::sleep(Duration::from_secs(5)).await;
    }
}

impl Services {
    /// Prunes what is older than `keep`. Interrupted uploads and old entries of the compiler cache
    /// are searched for only once a day, because that lists every object.
    pub(crate) async fn prune_periodically(&self, keep: Duration) -> Result<(), Error> {
        let (now, marker) = (self.store.read().await?.now().await?, self.home.join(LAST_SEARCH));
        let PruneResponse { runs, mut bytes } = self.prune(keep, now).await?;
        let age = marker
            .metadata()
            .and_then(|file| file.modified())
            .ok()
            .and_then(|time| time.elapsed().ok());
        if age.is_none_or(|age| age > DAY) {
            bytes += self.prune_uploads(DAY, now).await?;
            bytes += self.objects.remove_compiled(now - COMPILED_RETENTION).await?;
            fs::write(&marker, "").map_err(Error::at(marker))?;
        }
        if runs > 0 || bytes > 0 {
            tracing::info!(runs, bytes, "old logs and sources were removed");
        }
        Ok(())
    }

    /// Removes uploads older than `age` that never became part of a run, and returns the number of
    /// bytes freed. `age` is clamped to between an hour and a day.
    pub(crate) async fn prune_uploads(&self, age: Duration, now: Timestamp) -> Result<u64, Error> {
        let horizon = now - age.clamp(SUBMISSION.unsigned_abs(), DAY);
        let bytes = self.objects.remove_unfinished(horizon).await;
        let (mut tx, marks) = (self.store.read().await?, self.objects.installations().await?);
        let (own, sources) =
            (tx.installation().await?, tx.sources_used([Timestamp::MIN, Timestamp::MAX]).await?);
        drop(tx);
        // Another database that shares the object store may need blobs that this database does not
        // know.
        if self.shares_objects || marks.iter().any(|mark| Some(mark) != own.as_ref()) {
            return Ok(bytes);
        }
        let old = self.objects.blobs_before(horizon).await?;
        Ok(if old.is_empty() {
            bytes
        } else {
            bytes + self.remove_blobs(old, &sources, now - SUBMISSION).await?
        })
    }

    pub(crate) async fn prune(
        &self,
        keep: Duration,
        now: Timestamp,
    ) -> Result<PruneResponse, Error> {
        let horizon = now.checked_sub(keep).unwrap_or(Timestamp::UNIX_EPOCH);
        let mut pruned = PruneResponse::default();
        let old = self.store.read().await?.unpruned_runs(horizon).await?;
        for run in old {
            let logs = self.store.read().await?.logs_of(run).await?;
            for log in logs {
                pruned.bytes += self.objects.remove_log(&log).await?;
            }
            let mut tx = self.store.write().await?;
            pruned.bytes += tx.mark_pruned(run).await?;
            tx.commit().await?;
            pruned.runs += 1;
        }
        let running = self.store.read().await?.first_running_at().await?;
        pruned.bytes +=
            self.prune_sources(horizon.min(running.unwrap_or(now) - SUBMISSION)).await?;
        Ok(pruned)
    }

    async fn prune_sources(&self, horizon: Timestamp) -> Result<u64, Error> {
        let mut tx = self.store.read().await?;
        let start = tx.now().await? - SUBMISSION;
        let old = tx.sources_used([Timestamp::UNIX_EPOCH, horizon]).await?;
        // A local run must not delete sources that a fleet with another database may need.
        if old.is_empty() || self.shares_objects && !self.owner.is_fleet() {
            return Ok(0);
        }
        let young = tx.sources_used([horizon, Timestamp::MAX]).await?;
        drop(tx);
        let mut doomed = HashSet::new();
        self.add_blobs(&old, &mut doomed).await?;
        // Delete manifests last, so that the blobs left after a crash can still be found.
        let manifests: HashSet<_> = old.iter().map(String::as_str).collect();
        let doomed =
            doomed.into_iter().sorted_by_key(|blob| manifests.contains(blob.as_str())).collect();
        let bytes = self.remove_blobs(doomed, &young, start.max(horizon)).await?;
        let mut tx = self.store.write().await?;
        tx.forget_sources(horizon).await?;
        tx.commit().await?;
        Ok(bytes)
    }

    /// Removes `blobs`, except those that belong to a `kept` source or to a source used after
    /// `start`. Returns the number of bytes freed.
    async fn remove_blobs(
        &self,
        mut blobs: Vec<Digest>,
        kept: &[String],
        start: Timestamp,
    ) -> Result<u64, Error> {
        let (mut needed, mut bytes) = (HashSet::new(), 0);
        self.add_blobs(kept, &mut needed).await?;
        blobs.retain(|blob| !needed.contains(blob));
        for some in blobs.chunks(AT_A_TIME) {
            let (id, stop_at) =
                (Uuid::new_v4().to_string(), Instant::now() + LONGEST_DELETION * 2 / 3);
            let mut tx = self.store.write().await?;
            let recent = tx.sources_used([start, Timestamp::MAX]).await?;
            tx.begin_deletion(&id, LONGEST_DELETION).await?;
            tx.commit().await?;

            let delete = async {
                self.add_blobs(&recent, &mut needed).await?;
                for blob in some.iter().filter(|blob| !needed.contains(blob)) {
                    bytes += self.objects.remove_blob(blob).await?;
                }
                Ok(())
            };
            // After an error, a delete request may still be in flight, so the announcement is left
            // to expire.
            timeout_at(stop_at, delete).await.unwrap_or(Err(Error::SlowDeletion))?;
            let mut tx = self.store.write().await?;
            tx.end_deletion(&id).await?;
            tx.commit().await?;
        }
        Ok(bytes)
    }

    /// Protects the files of these sources from pruning. Once this returns, a file that is present
    /// stays.
    ///
    /// Deletions that begin later see the sources as used. This function waits for deletions that
    /// began earlier.
    pub(crate) async fn protect_sources(&self, digests: &BTreeSet<String>) -> Result<(), Error> {
        let mut tx = self.store.write().await?;
        let now = tx.now().await?;
        for digest in digests {
            tx.use_source(digest, now).await?;
        }
        let mut earlier = tx.deletions().await?;
        tx.commit().await?;
        while !earlier.is_empty() {
            tokio::time::sleep(Duration::from_millis(50)).await;
            let running = self.store.read().await?.deletions().await?;
            earlier.retain(|id| running.contains(id));
        }
        Ok(())
    }

    /// Adds the files and manifests of `sources` to `blobs`. A source whose manifest is already in
    /// `blobs` is skipped.
    async fn add_blobs(
        &self,
        sources: &[String],
        blobs: &mut HashSet<Digest>,
    ) -> Result<(), Error> {
        for source in sources.iter().filter_map(|source| source.parse::<Digest>().ok()) {
            // A manifest that is missing now may be uploaded before the next call.
            if !blobs.contains(&source)
                && let Ok(stored) = self.objects.source(&source).await?
            {
                blobs.extend(stored.blobs().cloned());
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use kernelyard_proto::v1;
    use kernelyard_sources::Snapshot;
    use kernelyard_toolchains::Cache;

    use super::*;
    use crate::{Coordinator, InProcess, Settings, Timing};

    #[tokio::test]
    async fn a_submission_waits_only_for_deletions_that_began_before_it() {
        let home = tempfile::tempdir().unwrap();
        let cache = Cache::new(home.path().join("cache"));
        let Coordinator(services) =
            Coordinator::start(home.path(), cache, Settings::default()).await.unwrap();
        let begin = async |id, time| {
            let mut tx = services.store.write().await.unwrap();
            tx.begin_deletion(id, time).await.unwrap();
            tx.commit().await.unwrap();
        };
        begin("of a dead process", Duration::ZERO).await;
        begin("earlier", DAY).await;

        let digests = BTreeSet::from(["source".to_owned()]);
        let submission = tokio::spawn({
            let services = services.clone();
            async move { services.protect_sources(&digests).await }
        });
        let ever = [Timestamp::MIN, Timestamp::MAX];
        while services.store.read().await.unwrap().sources_used(ever).await.unwrap().is_empty() {
            tokio::task::yield_now().await;
        }
        begin("later", DAY).await;
        assert!(!submission.is_finished());
        let mut tx = services.store.write().await.unwrap();
        tx.end_deletion("earlier").await.unwrap();
        tx.commit().await.unwrap();
        submission.await.unwrap().unwrap();
    }

    #[tokio::test]
    async fn a_file_is_pruned_once_no_recent_or_running_source_has_it() {
        let (home, folder) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
        let settings = Settings { fleet: Some(Timing::USUAL), ..Settings::default() };
        let coordinator =
            Coordinator::start(home.path(), Cache::new(home.path().join("cache")), settings)
                .await
                .unwrap();
        let (services, (server, connection)) = (&coordinator.0, InProcess::new());
        tokio::spawn(server.serve(coordinator.routes()));

        let mut sources = Vec::new();
        for own in ["old", "young"] {
            fs::write(folder.path().join("shared"), "shared").unwrap();
            fs::write(folder.path().join("own"), own).unwrap();
            let snapshot = Snapshot::take(folder.path(), &[]).unwrap();
            let source = connection.put_source(&snapshot.manifest, snapshot.blobs()).await.unwrap();
            let origin = Some(v1::Origin { source: source.clone(), ..Default::default() });
            let (key, project, plan) = (own.to_owned(), "p".to_owned(), Some(Default::default()));
            connection
                .runs()
                .submit(v1::SubmitRequest { key, project, plan, origin, ..Default::default() })
                .await
                .unwrap();
            sources.push(source);
        }
        let (keep, later) =
            (Duration::from_secs(24 * 60 * 60), Timestamp::now() + SignedDuration::from_hours(48));
        let left = async || {
            services.prune(keep, later).await.unwrap();
            let blobs = ["shared", "old", "young"].map(|text| Digest::of(text.as_bytes()));
            let here = services.objects.sizes(blobs.to_vec()).await.unwrap();
            blobs.map(|blob| here.contains_key(&blob))
        };
        assert_eq!(left().await, [true; 3]);

        for run in ["1", "2"] {
            connection.runs().cancel_run(v1::CancelRunRequest { run: run.into() }).await.unwrap();
        }
        let mut tx = services.store.write().await.unwrap();
        tx.use_source(&sources[1], later).await.unwrap();
        tx.commit().await.unwrap();
        assert_eq!(left().await, [true, false, true]);
        let blame = v1::BlameRequest { key: "b".into(), run: "1".into(), ..Default::default() };
        let refusal = connection.runs().blame(blame).await.unwrap_err();
        assert!(refusal.message().contains("has been pruned"), "{refusal}");
        assert_eq!(connection.run("1").await.unwrap().cells.len(), 1);
    }
}
