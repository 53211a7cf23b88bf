//! Results: checks, and the trials that they add up to.

use std::collections::HashMap;

use itertools::Itertools;
use kernelyard_matrix::{CellResult, CheckResult, Facts, JobId, Outcome, RunId};
use kernelyard_verdicts::TrialResult;

use super::{
    Depth, Job, Result, Tx,
    entries::place,
    sql::{Columns, Row, json, values, word},
};

pub(crate) struct StoredTrial {
    pub trial: TrialResult,
    /// The build job, then any device job.
    pub jobs: Vec<Job>,
}

impl Tx {
    pub(super) async fn insert_checks(&mut self, job: JobId, checks: &[CheckResult]) -> Result<()> {
        let rows = checks.iter().zip(0_u32..).map(|(it, step)| {
            values![job, step, word(it.name), &it.label, it.on_base, it.threshold.map(word)]
        });
        self.insert_all("INSERT INTO checks (job_id, step, name, label, on_base, threshold)", rows)
            .await
    }

    pub(super) async fn clear_checks(&mut self, job: JobId) -> Result<()> {
        self.delete_entries(job).await?;
        let clear = "UPDATE checks SET outcome = NULL, reason = NULL, seconds = 0, timed_out = 0, diagnosis = NULL
                     WHERE job_id = $1";
        self.execute(clear, values![job]).await
    }

    pub(crate) async fn record_facts(&mut self, job: JobId, facts: &Facts) -> Result<()> {
        self.execute("UPDATE jobs SET facts = $2 WHERE id = $1", values![job, json(facts)]).await
    }

    /// Does nothing if the check has ended already: the first result counts.
    pub(crate) async fn record_check(
        &mut self,
        job: JobId,
        step: u32,
        check: &CheckResult,
    ) -> Result<()> {
        let CheckResult { outcome, reason, seconds, timed_out, diagnosis, .. } = check;
        let record =
            "UPDATE checks SET outcome = $3, reason = $4, seconds = $5, timed_out = $6, diagnosis = $7
             WHERE job_id = $1 AND step = $2 AND outcome IS NULL";
        let (outcome, diagnosis) = (outcome.map(word), diagnosis.as_ref().map(json));
        let values = values![job, step, outcome, reason, *seconds, *timed_out, diagnosis];
        if self.change(record, values).await? == 0 {
            return Ok(());
        }
        self.insert_entries(job, step, check).await
    }

    /// Ends those of the job's checks that have no result.
    pub(crate) async fn end_checks(
        &mut self,
        job: JobId,
        outcome: Outcome,
        reason: &str,
    ) -> Result<()> {
        let end =
            "UPDATE checks SET outcome = $2, reason = $3 WHERE job_id = $1 AND outcome IS NULL";
        self.execute(end, values![job, word(outcome), reason]).await
    }

    /// Without what they have reported.
    pub(crate) async fn checks(&mut self, job: JobId) -> Result<Vec<CheckResult>> {
        self.all("SELECT * FROM checks WHERE job_id = $1 ORDER BY step", values![job], check).await
    }

    /// In the order in which they were started.
    pub(crate) async fn trials(&mut self, run: RunId, depth: Depth) -> Result<Vec<StoredTrial>> {
        let checks = self.checks_by_job(run, depth).await?;
        // A job's spec is most of its row.
        let links = "SELECT trial_id, id, run_id, project, priority, class, lane, build_id, state, queued_at, attempt,
                            agent_id, gpus, has_begun, CASE WHEN $2 = 0 THEN facts END AS facts
                     FROM jobs JOIN trial_jobs ON job_id = id WHERE run_id = $1 ORDER BY id";
        let link = |row: &Row| Ok((row.get("trial_id")?, (Job::read(row)?, row.json("facts")?)));
        let links: Vec<(i64, (Job, Option<Facts>))> =
            self.all(links, values![run, depth == Depth::Brief], link).await?;
        let mut links = links.into_iter().into_group_map();

        let trial = |row: &Row| {
            let (jobs, facts): (Vec<_>, Vec<_>) =
                links.remove(&row.get("id")?).into_iter().flatten().unzip();
            let checks_of = |job: &Job| checks.get(&job.id).map_or(&[][..], Vec::as_slice);
            let mut result = CellResult {
                work: row.get("work")?,
                allow_failure: row.maybe("allow_failure")?,
                facts: facts.into_iter().flatten().reduce(Facts::then).unwrap_or_default(),
                ..CellResult::new(
                    row.json("cell")?,
                    jobs.iter().flat_map(checks_of).cloned().collect(),
                )
            };
            result.diagnosis = row.json::<Option<_>>("diagnosis")?.or(result.diagnosis);
            Ok(StoredTrial {
                trial: TrialResult { key: row.get("key")?, purpose: row.word("purpose")?, result },
                jobs,
            })
        };
        self.all("SELECT * FROM trials WHERE run_id = $1 ORDER BY id", values![run], trial).await
    }

    async fn checks_by_job(
        &mut self,
        run: RunId,
        depth: Depth,
    ) -> Result<HashMap<JobId, Vec<CheckResult>>> {
        let checks = "SELECT checks.* FROM checks JOIN jobs ON id = job_id WHERE run_id = $1";
        let checks = self.all(checks, values![run], |row| Ok((place(row)?, check(row)?))).await?;
        let mut checks = checks.into_iter().collect();
        self.add_entries(run, &mut checks, depth).await?;
        Ok(checks.into_iter().map(|((job, _), check)| (job, check)).into_group_map())
    }
}

fn check(row: &Row) -> Result<CheckResult> {
    Ok(CheckResult {
        on_base: row.get("on_base")?,
        threshold: row.maybe_word("threshold")?,
        outcome: row.maybe_word("outcome")?,
        reason: row.maybe("reason")?,
        seconds: row.get("seconds")?,
        timed_out: row.get("timed_out")?,
        diagnosis: row.json("diagnosis")?,
        ..CheckResult::pending(row.word("name")?, row.maybe("label")?)
    })
}
