//! Reads the job queue lane by lane. A lane holds the queued jobs of one project, priority and
//! class.

use kernelyard_model::{JobId, RunId};
use kernelyard_reports::RunKind;

use super::{
    Job, Result, RunnableJob, Tx,
    sql::{Columns, Row, jobs, values},
};

/// How far a running run has got.
pub(crate) struct Progress {
    pub question: RunKind,
    pub has_queue: bool,
    /// Whether any of the plan's own trials, as opposed to cures, has yet to end.
    pub has_open_cells: bool,
}

impl Tx {
    /// Returns the first job of each lane, found by stepping through the index from lane to lane.
    pub(crate) async fn queue_heads(&mut self, owner: &str) -> Result<Vec<Job>> {
        let heads = "WITH RECURSIVE heads (job) AS (
                       SELECT (SELECT id FROM jobs WHERE owner = $1 AND state = 'queued' ORDER BY lane, id LIMIT 1)
                       UNION ALL
                       SELECT (SELECT id FROM jobs WHERE owner = $1 AND state = 'queued' AND lane > head.lane
                               ORDER BY lane, id LIMIT 1)
                       FROM heads CROSS JOIN jobs AS head WHERE head.id = job)
                     SELECT jobs.* FROM heads CROSS JOIN jobs WHERE id = job";
        self.all(heads, values![owner], Job::read).await
    }

    /// Reads queued jobs in full, each with whether a later job is in its lane.
    pub(crate) async fn queued_among(
        &mut self,
        ids: Vec<JobId>,
    ) -> Result<Vec<(RunnableJob, bool)>> {
        let queued = "SELECT jobs.*, (SELECT attempt FROM jobs AS build WHERE build.id = jobs.build_id) AS build_attempt,
                        (SELECT id FROM jobs AS later WHERE owner = jobs.owner AND state = 'queued'
                           AND (lane, id) > (jobs.lane, jobs.id) AND lane <= jobs.lane ORDER BY lane, id LIMIT 1) AS later
                      FROM given CROSS JOIN jobs WHERE id = job";
        let read =
            |row: &Row| Ok((RunnableJob::read(row)?, row.maybe::<JobId>("later")?.is_some()));
        self.given(jobs(ids), queued, read).await
    }

    /// Returns up to `limit` jobs of a lane in order, starting at `first`.
    pub(crate) async fn queued(
        &mut self,
        owner: &str,
        lane: &str,
        first: JobId,
        limit: u32,
    ) -> Result<Vec<RunnableJob>> {
        let queued = "SELECT *, (SELECT attempt FROM jobs AS build WHERE build.id = jobs.build_id) AS build_attempt
                      FROM jobs WHERE owner = $1 AND state = 'queued' AND (lane, id) >= ($2, $3) AND lane <= $2
                      ORDER BY lane, id LIMIT $4";
        self.all(queued, values![owner, lane, first, limit], RunnableJob::read).await
    }

    /// Returns the first job and the length of each lane. Unlike `queue_heads`, this reads the
    /// whole queue.
    pub(crate) async fn lanes(&mut self, owner: &str) -> Result<Vec<(Job, u32)>> {
        let lanes = "SELECT jobs.*, length FROM (SELECT min(id) AS head, count(*) AS length FROM jobs
                                                 WHERE owner = $1 AND state = 'queued' GROUP BY lane) AS lanes
                     CROSS JOIN jobs WHERE id = head ORDER BY id";
        self.all(lanes, values![owner], |row| Ok((Job::read(row)?, row.get("length")?))).await
    }

    /// Returns the run's progress, or None if the run has ended.
    pub(crate) async fn progress(&mut self, run: RunId) -> Result<Option<Progress>> {
        // The redundant `<> 'ended'` lets SQLite use the partial index of unfinished jobs.
        let progress = "SELECT question,
                          (SELECT id FROM jobs WHERE run_id = $1 AND state = 'queued' AND state <> 'ended' LIMIT 1) AS queued,
                          (SELECT id FROM jobs WHERE run_id = $1 AND state <> 'ended' AND 'plan' =
                             (SELECT purpose FROM trial_jobs CROSS JOIN trials WHERE job_id = jobs.id AND trials.id = trial_id LIMIT 1)
                           LIMIT 1) AS open
                        FROM runs WHERE id = $1 AND state = 'running'";
        self.maybe(progress, values![run], |row| {
            Ok(Progress {
                question: row.word("question")?,
                has_queue: row.maybe::<JobId>("queued")?.is_some(),
                has_open_cells: row.maybe::<JobId>("open")?.is_some(),
            })
        })
        .await
    }
}
