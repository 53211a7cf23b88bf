//! Jobs: the queue, claims, and the moves between states.

use jiff::Timestamp;
use kernelyard_matrix::{Assignment, AttemptId, JobId, JobKind, JobSpec, RunId};
use sqlx::{Row, query, query_scalar, sqlite::SqliteRow};

use super::{Agent, Columns, Result, Tx, json};
use crate::scheduler::Class;

#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display, strum::EnumString)]
#[strum(serialize_all = "kebab-case")]
pub(crate) enum JobState {
    /// A device job whose build has not ended.
    Blocked,
    Queued,
    Running,
    Ended,
}

#[derive(Clone, Debug)]
pub(crate) struct Job {
    pub id: JobId,
    pub run: RunId,
    pub kind: JobKind,
    pub state: JobState,
    pub class: Option<Class>,
    pub priority: i32,
    /// How many attempts it has had.
    pub attempts: u32,
    /// The agent of the attempt that counts.
    pub agent: Option<String>,
}

impl Job {
    pub(crate) fn attempt(&self) -> AttemptId {
        AttemptId { job: self.id, number: self.attempts }
    }

    pub(super) fn read(row: &SqliteRow) -> Result<Self> {
        Ok(Self {
            id: JobId(row.try_get("id")?),
            run: RunId(row.try_get("run_id")?),
            kind: row.word("kind")?,
            state: row.word("state")?,
            class: row.json("class")?,
            priority: row.try_get("priority")?,
            attempts: row.try_get("attempt")?,
            agent: row.try_get("agent_id")?,
        })
    }
}

pub(crate) struct NewJob<'a> {
    pub run: RunId,
    /// A run has one job for each key.
    pub key: String,
    pub spec: &'a JobSpec,
    /// A build job is queued in its class.
    pub class: Option<&'a Class>,
    /// A device job is blocked on its build.
    pub build: Option<JobId>,
}

type Query<'a> = sqlx::query::Query<'a, sqlx::Sqlite, sqlx::sqlite::SqliteArguments>;

impl Tx {
    pub(crate) async fn spec(&mut self, job: JobId) -> Result<JobSpec> {
        let row = query("SELECT spec FROM jobs WHERE id = $1").bind(job.0).fetch_one(&mut *self.0);
        row.await?.json("spec")
    }

    /// Returns the job with that key, whether or not it is new.
    pub(crate) async fn insert_job(&mut self, job: NewJob<'_>) -> Result<Job> {
        let known = query("SELECT * FROM jobs WHERE run_id = $1 AND key = $2");
        if let Some(known) = self.jobs(known.bind(job.run.0).bind(&job.key)).await?.pop() {
            return Ok(known);
        }
        let state = if job.build.is_some() { JobState::Blocked } else { JobState::Queued };
        let row = query(
            "INSERT INTO jobs (run_id, key, owner, priority, kind, spec, class, build_id, state)
             SELECT id, $2, owner, priority, $3, $4, $5, $6, $7 FROM runs WHERE id = $1 RETURNING *",
        )
        .bind(job.run.0)
        .bind(&job.key)
        .bind(job.spec.kind.to_string())
        .bind(json(job.spec))
        .bind(job.class.map(json))
        .bind(job.build.map(|build| build.0))
        .bind(state.to_string())
        .fetch_one(&mut *self.0)
        .await?;
        let inserted = Job::read(&row)?;
        self.insert_checks(inserted.id, &job.spec.steps).await?;
        Ok(inserted)
    }

    async fn jobs(&mut self, query: Query<'_>) -> Result<Vec<Job>> {
        query.try_map(|row| Job::read(&row)).fetch_all(&mut *self.0).await
    }

    /// The job, if this attempt at it is running and counts.
    pub(crate) async fn job_of(&mut self, attempt: AttemptId) -> Result<Option<Job>> {
        let current =
            query("SELECT * FROM jobs WHERE id = $1 AND attempt = $2 AND state = 'running'");
        Ok(self.jobs(current.bind(attempt.job.0).bind(attempt.number)).await?.pop())
    }

    pub(crate) async fn unended_jobs(&mut self, run: RunId) -> Result<Vec<Job>> {
        self.jobs(query("SELECT * FROM jobs WHERE run_id = $1 AND state <> 'ended'").bind(run.0))
            .await
    }

    pub(crate) async fn has_queued_jobs(&mut self, run: RunId) -> Result<bool> {
        // The second condition lets SQLite use the index of unended jobs.
        query_scalar("SELECT EXISTS (SELECT 1 FROM jobs WHERE run_id = $1 AND state = 'queued' AND state <> 'ended')")
            .bind(run.0)
            .fetch_one(&mut *self.0)
            .await
    }

    /// The unended device jobs that run in the tree of `build`.
    pub(crate) async fn dependents(&mut self, build: JobId) -> Result<Vec<Job>> {
        self.jobs(
            query("SELECT * FROM jobs WHERE build_id = $1 AND state <> 'ended'").bind(build.0),
        )
        .await
    }

    /// The build jobs that `agent` is running, or whose trees it must keep.
    pub(crate) async fn builds_held_by(&mut self, agent: &str) -> Result<Vec<Job>> {
        let held = query("SELECT * FROM jobs WHERE agent_id = $1 AND holds_tree");
        self.jobs(held.bind(agent)).await
    }

    /// Lets go of the tree that `job` made or ran in, if nothing needs it any more.
    async fn release_tree(&mut self, job: JobId) -> Result<()> {
        query(
            "UPDATE jobs SET holds_tree = FALSE
             WHERE id = (SELECT coalesce(build_id, id) FROM jobs WHERE id = $1) AND state = 'ended'
               AND NOT EXISTS (SELECT 1 FROM jobs AS device WHERE device.build_id = jobs.id AND device.state <> 'ended')",
        )
        .bind(job.0)
        .execute(&mut *self.0)
        .await
        .map(drop)
    }

    /// The first job of each class, found by stepping through the index from class to class.
    pub(crate) async fn queue_heads(&mut self, owner: &str) -> Result<Vec<Job>> {
        let mut heads: Vec<Job> = Vec::new();
        loop {
            let after = heads.last().map(|head| json(&head.class)).unwrap_or_default();
            let next = query(
                "SELECT * FROM jobs WHERE owner = $1 AND state = 'queued' AND class > $2
                 ORDER BY class, priority DESC, id LIMIT 1",
            );
            let Some(row) = next.bind(owner).bind(after).fetch_optional(&mut *self.0).await? else {
                return Ok(heads);
            };
            heads.push(Job::read(&row)?);
        }
    }

    pub(crate) async fn claim(&mut self, job: &Job, agent: &Agent, now: Timestamp) -> Result<()> {
        query(
            "UPDATE jobs SET state = 'running', attempt = attempt + 1, agent_id = $2, holds_tree = (kind = 'build')
             WHERE id = $1",
        )
        .bind(job.id.0)
        .bind(&agent.id)
        .execute(&mut *self.0)
        .await?;
        query("INSERT INTO attempts (job_id, number, agent_id, node, claimed_at) VALUES ($1, $2, $3, $4, $5)")
            .bind(job.id.0)
            .bind(job.attempts + 1)
            .bind(&agent.id)
            .bind(&agent.node.name)
            .bind(now.as_millisecond())
            .execute(&mut *self.0)
            .await
            .map(drop)
    }

    /// What `agent` should be running.
    pub(crate) async fn assignments(&mut self, agent: &str) -> Result<Vec<Assignment>> {
        let assignment = |row: SqliteRow| {
            let build: Option<i64> = row.try_get("build_id")?;
            let number: Option<u32> = row.try_get("build_attempt")?;
            let build =
                build.zip(number).map(|(job, number)| AttemptId { job: JobId(job), number });
            Ok(Assignment { attempt: Job::read(&row)?.attempt(), spec: row.json("spec")?, build })
        };
        query(
            "SELECT jobs.*, build.attempt AS build_attempt
             FROM jobs LEFT JOIN jobs AS build ON build.id = jobs.build_id
             WHERE jobs.agent_id = $1 AND jobs.state = 'running' ORDER BY jobs.id",
        )
        .bind(agent)
        .try_map(assignment)
        .fetch_all(&mut *self.0)
        .await
    }

    pub(crate) async fn unblock(&mut self, job: JobId, class: &Class) -> Result<()> {
        let unblock = query("UPDATE jobs SET state = 'queued', class = $2 WHERE id = $1");
        unblock.bind(job.0).bind(json(class)).execute(&mut *self.0).await.map(drop)
    }

    pub(crate) async fn end_job(&mut self, job: JobId, now: Timestamp) -> Result<()> {
        query("UPDATE jobs SET state = 'ended' WHERE id = $1")
            .bind(job.0)
            .execute(&mut *self.0)
            .await?;
        self.release_tree(job).await?;
        self.end_attempt(job, now).await
    }

    /// Puts a job back as it was before its first attempt, but for the count.
    pub(crate) async fn restart_job(&mut self, job: JobId, now: Timestamp) -> Result<()> {
        query(
            "UPDATE jobs SET state = CASE WHEN build_id IS NULL THEN 'queued' ELSE 'blocked' END,
                             agent_id = NULL, holds_tree = FALSE, facts = NULL
             WHERE id = $1",
        )
        .bind(job.0)
        .execute(&mut *self.0)
        .await?;
        self.clear_checks(job).await?;
        self.end_attempt(job, now).await
    }

    async fn end_attempt(&mut self, job: JobId, now: Timestamp) -> Result<()> {
        let end = query("UPDATE attempts SET ended_at = $2 WHERE job_id = $1 AND ended_at IS NULL");
        end.bind(job.0).bind(now.as_millisecond()).execute(&mut *self.0).await.map(drop)
    }
}
