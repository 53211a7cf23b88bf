//! Jobs, and their moves between states.

use jiff::Timestamp;
use kernelyard_matrix::{AttemptId, JobId, JobSpec, Priority, RunId, RunSummary, fingerprint};

use super::{
    Result, Tx,
    sql::{Columns, Row, json, values, word},
};
use crate::class::Class;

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
    pub project: String,
    pub priority: Priority,
    pub class: Class,
    pub lane: String,
    /// For a device job: the job whose tree it runs in.
    pub build: Option<JobId>,
    pub state: JobState,
    pub queued_at: Timestamp,
    /// How many attempts it has had. What follows is of the last.
    pub attempts: u32,
    pub agent: Option<String>,
    pub gpus: Vec<String>,
    pub has_begun: bool,
}

impl Job {
    pub(crate) fn attempt(&self) -> AttemptId {
        AttemptId { job: self.id, number: self.attempts }
    }

    pub(super) fn read(row: &Row) -> Result<Self> {
        Ok(Self {
            id: row.get("id")?,
            run: row.get("run_id")?,
            project: row.get("project")?,
            priority: row.word("priority")?,
            class: row.json("class")?,
            lane: row.get("lane")?,
            build: row.maybe("build_id")?,
            state: row.word("state")?,
            queued_at: row.get("queued_at")?,
            attempts: row.get("attempt")?,
            agent: row.maybe("agent_id")?,
            gpus: row.json("gpus")?,
            has_begun: row.get("has_begun")?,
        })
    }
}

pub(crate) struct NewJob<'a> {
    pub run: &'a RunSummary,
    /// A run has one job for each key.
    pub key: String,
    pub spec: &'a JobSpec,
    pub class: &'a Class,
    pub build: Option<JobId>,
}

/// A build job is queued, and a device job is blocked on its build.
fn first_state(build: Option<JobId>) -> JobState {
    if build.is_some() { JobState::Blocked } else { JobState::Queued }
}

fn lane(project: &str, priority: Priority, class: &Class) -> String {
    fingerprint(&(project, priority, class))
}

impl Tx {
    pub(crate) async fn job(&mut self, job: JobId) -> Result<Job> {
        self.one("SELECT * FROM jobs WHERE id = $1", values![job], Job::read).await
    }

    pub(crate) async fn spec(&mut self, job: JobId) -> Result<JobSpec> {
        self.one("SELECT spec FROM jobs WHERE id = $1", values![job], |row| row.json("spec")).await
    }

    /// Returns the job with that key, whether or not it is new.
    pub(crate) async fn insert_job(&mut self, job: NewJob<'_>, now: Timestamp) -> Result<Job> {
        let NewJob { run, key, spec, class, build } = job;
        let known = "SELECT * FROM jobs WHERE run_id = $1 AND key = $2";
        if let Some(known) = self.maybe(known, values![run.id, &key], Job::read).await? {
            return Ok(known);
        }
        let insert =
            "INSERT INTO jobs (id, run_id, key, owner, project, priority, spec, class, lane, build_id, state, queued_at)
             SELECT (SELECT coalesce(max(id), 0) + 1 FROM jobs), id, $2, owner, project, priority, $3, $4, $5, $6, $7, $8
             FROM runs WHERE id = $1 RETURNING *";
        let (lane, state) = (lane(&run.project, run.priority, class), first_state(build));
        let values = values![run.id, &key, json(spec), json(class), &lane, build, word(state), now];
        let inserted = self.one(insert, values, Job::read).await?;
        self.insert_checks(inserted.id, &spec.checks()).await?;
        Ok(inserted)
    }

    /// The job, if this attempt at it is running and counts.
    pub(crate) async fn job_of(&mut self, attempt: AttemptId) -> Result<Option<Job>> {
        let current = "SELECT * FROM jobs WHERE id = $1 AND attempt = $2 AND state = 'running'";
        self.maybe(current, values![attempt.job, attempt.number], Job::read).await
    }

    pub(crate) async fn unended_jobs(&mut self, run: RunId) -> Result<Vec<Job>> {
        let unended = "SELECT * FROM jobs WHERE run_id = $1 AND state <> 'ended' ORDER BY id";
        self.all(unended, values![run], Job::read).await
    }

    /// The unended device jobs that run in the tree of `build`.
    pub(crate) async fn dependents(&mut self, build: JobId) -> Result<Vec<Job>> {
        let unended = "SELECT * FROM jobs WHERE build_id = $1 AND state <> 'ended' ORDER BY id";
        self.all(unended, values![build], Job::read).await
    }

    /// The build jobs whose trees `agent` must keep.
    pub(crate) async fn builds_held_by(&mut self, agent: &str) -> Result<Vec<Job>> {
        let held = "SELECT * FROM jobs WHERE tree = 'agent' AND agent_id = $1 ORDER BY id";
        self.all(held, values![agent], Job::read).await
    }

    pub(crate) async fn enqueue(&mut self, job: &Job, class: &Class, now: Timestamp) -> Result<()> {
        self.move_job(job, JobState::Queued, class, now).await
    }

    /// Puts a job back as it was before its first attempt, but for the count and the class.
    pub(crate) async fn restart_job(
        &mut self,
        job: &Job,
        class: &Class,
        now: Timestamp,
    ) -> Result<()> {
        self.move_job(job, first_state(job.build), class, now).await?;
        self.clear_checks(job.id).await?;
        self.end_attempt(job.id, now).await
    }

    async fn move_job(
        &mut self,
        job: &Job,
        state: JobState,
        class: &Class,
        now: Timestamp,
    ) -> Result<()> {
        self.execute(
            "UPDATE jobs SET state = $2, class = $3, lane = $4, queued_at = $5, agent_id = NULL, tree = NULL, facts = NULL
             WHERE id = $1",
            values![job.id, word(state), json(class), &lane(&job.project, job.priority, class), now],
        )
        .await
    }

    /// Also lets go of the tree that it made or ran in, if nothing needs that any more.
    pub(crate) async fn end_job(&mut self, job: &Job, now: Timestamp) -> Result<()> {
        self.execute("UPDATE jobs SET state = 'ended' WHERE id = $1", values![job.id]).await?;
        self.execute(
            "UPDATE jobs SET tree = NULL WHERE id = $1 AND state = 'ended'
               AND NOT EXISTS (SELECT 1 FROM jobs AS device WHERE device.build_id = $1 AND device.state <> 'ended')",
            values![job.build.unwrap_or(job.id)],
        )
        .await?;
        self.end_attempt(job.id, now).await
    }
}
