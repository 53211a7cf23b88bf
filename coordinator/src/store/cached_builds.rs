//! Stores the builds whose results later runs may reuse.

use jiff::Timestamp;
use kernelyard_model::{AttemptId, CachedBuild, InputFingerprint, JobId, Reuse, RunId};

use super::{
    Result, Tx,
    sql::{Columns, list, values},
};

pub(crate) struct CacheEpoch {
    /// The key of the latest `--fresh` run of the same project and trust level, or a clean run's own.
    pub key: String,
    pub is_clean: bool,
}

impl Tx {
    /// Returns the run's cache epoch, or None if the run never uses the build cache.
    pub(crate) async fn cache_epoch(&mut self, run: RunId) -> Result<Option<CacheEpoch>> {
        let last = "SELECT reuse, coalesce((SELECT submission_key FROM runs AS fresh
                                     WHERE fresh.project = runs.project AND fresh.reuse = 'fresh'
                                       AND fresh.trust = runs.trust AND fresh.id <= runs.id
                                     ORDER BY fresh.id DESC LIMIT 1), '') AS generation, submission_key
                    FROM runs WHERE id = $1 AND reuse <> 'never'";
        self.maybe(last, values![run], |row| {
            let is_clean = row.word::<Reuse>("reuse")? == Reuse::Clean;
            let key = row.get(if is_clean { "submission_key" } else { "generation" })?;
            Ok(CacheEpoch { key, is_clean })
        })
        .await
    }

    /// Returns whether the job belongs to a trial that checks whether a failure recurs.
    pub(crate) async fn is_rerun(&mut self, job: JobId) -> Result<bool> {
        let rerun = "SELECT id FROM trial_jobs JOIN trials ON id = trial_id WHERE job_id = $1 AND purpose = 'rerun'";
        Ok(self.maybe(rerun, values![job], |_| Ok(())).await?.is_some())
    }

    /// Returns the newest few cached builds for a key. There can be several, because nodes that
    /// differ have different input fingerprints.
    pub(crate) async fn cached_builds(
        &mut self,
        (key, cache_epoch): (&str, &str),
        since: Timestamp,
    ) -> Result<Vec<CachedBuild>> {
        let passed = "SELECT job_id, digest, paths FROM precedents JOIN jobs ON id = job_id
                      WHERE precedents.key = $1 AND generation = $2 AND built_at >= $3
                        AND jobs.attempt = precedents.attempt AND state = 'ended'
                        AND NOT EXISTS (SELECT 1 FROM checks WHERE checks.job_id = id AND outcome <> 'passed')
                      ORDER BY built_at DESC LIMIT 8";
        self.all(passed, values![key, cache_epoch, since], |row| {
            let input_fingerprint =
                InputFingerprint { digest: row.get("digest")?, paths: row.list("paths")? };
            Ok(CachedBuild { job: row.get("job_id")?, input_fingerprint })
        })
        .await
    }

    pub(crate) async fn add_cached_build(
        &mut self,
        (key, cache_epoch): (&str, &str),
        attempt: AttemptId,
        input_fingerprint: &InputFingerprint,
        now: Timestamp,
    ) -> Result<()> {
        self.execute(
            "INSERT INTO precedents (key, digest, paths, generation, job_id, attempt, built_at)
             VALUES ($1, $2, $3, $4, $5, $6, $7)
             ON CONFLICT (key, digest) DO UPDATE
             SET generation = excluded.generation, job_id = excluded.job_id, attempt = excluded.attempt, built_at = excluded.built_at",
            values![key, &input_fingerprint.digest, list(&input_fingerprint.paths), cache_epoch, attempt.job, attempt.number, now],
        )
        .await
    }

    pub(crate) async fn withdraw_cached_builds(&mut self, key: &str) -> Result<()> {
        self.execute("DELETE FROM precedents WHERE key = $1", values![key]).await
    }

    pub(crate) async fn forget_cached_builds(&mut self, until: Timestamp) -> Result<()> {
        self.execute("DELETE FROM precedents WHERE built_at < $1", values![until]).await
    }

    /// Records reused builds. Each pair is a job and the earlier job whose results it copied.
    pub(crate) async fn record_reuse(&mut self, pairs: &[(JobId, JobId)]) -> Result<()> {
        self.execute_given(
            ("job, earlier", pairs.iter().map(|&(job, earlier)| values![job, earlier]).collect()),
            "UPDATE jobs SET reused_from = earlier FROM given WHERE id = job",
        )
        .await
    }

    pub(crate) async fn reused_from(&mut self, job: JobId) -> Result<Option<JobId>> {
        self.one("SELECT reused_from FROM jobs WHERE id = $1", values![job], |row| {
            row.maybe("reused_from")
        })
        .await
    }
}
