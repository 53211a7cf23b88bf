//! Stores runs, what each was asked to do, and their trials.

use std::collections::BTreeSet;

use jiff::Timestamp;
use kernelyard_matrix::{PinnedFile, Rule};
use kernelyard_model::{Cell, JobId, Reuse, RunId};
use kernelyard_reports::{Conclusions, Exclusion, Origin, Priority, RunState, RunSummary};
use kernelyard_verdicts::{Answer, Question, Trial};
use serde::Deserialize;

use super::{
    Result, Tx, decoded,
    sql::{Columns, record, values, word},
    summaries::summary,
};

#[derive(Clone, Debug)]
pub(crate) struct NewRun {
    pub key: String,
    pub project: String,
    pub plan: Option<String>,
    pub priority: Priority,
    pub reuse: Reuse,
    pub origin: Origin,
    pub question: Question,
    pub rules: Vec<Rule>,
    pub excluded: Vec<Exclusion>,
    pub submitter: Submitter,
}

/// Who submitted a run, and whether the run stays out of its project's tables.
#[derive(Clone, Debug, Default)]
pub(crate) struct Submitter {
    pub name: Option<String>,
    pub unofficial: bool,
}

/// Selects the runs that had the diagnosis rules `$2`, and have ended since `$3`. Runs from before a
/// `--fresh` run are left out, and so are merged runs, whose results this coordinator has not seen
/// being made.
macro_rules! reusable_runs {
    () => {
        "SELECT runs.* FROM runs JOIN questions ON run_id = id WHERE rules = $2 AND ended_at >= $3 AND merged = 0
           AND NOT EXISTS (SELECT 1 FROM runs AS fresh WHERE fresh.project = runs.project
                             AND fresh.reuse = 'fresh' AND fresh.trust = runs.trust AND fresh.id > runs.id)"
    };
}

impl Tx {
    pub(crate) async fn insert_run(
        &mut self,
        run: &NewRun,
        owner: &str,
        now: Timestamp,
    ) -> Result<RunId> {
        let insert =
            "INSERT INTO runs (id, submission_key, owner, project, plan, priority, question,
                               source, git_ref, git_commit, dirty, state, submitted_at, trust, reuse, committed_at,
                                        submitted_by, unofficial)
             VALUES ((SELECT coalesce(max(id), 0) + 1 FROM runs), $1, $2, $3, $4, $5, $6, $7, $8, $9, $10, 'running', $11, $12, $13, $14, $15, $16)
             RETURNING id";
        let NewRun {
            key,
            project,
            plan,
            priority,
            reuse,
            origin,
            question,
            rules,
            excluded,
            submitter,
        } = run;
        let Origin { source, git_ref, commit, dirty, committed_at } = origin;
        let (priority, kind, trust) =
            (word(*priority), word(question.kind()), word(question.trust()));
        let values = values![
            key,
            owner,
            project,
            plan,
            priority,
            kind,
            source,
            git_ref,
            commit,
            *dirty,
            now,
            trust,
            word(*reuse),
            *committed_at,
            &submitter.name,
            submitter.unofficial
        ];
        let id: RunId = self.one(insert, values, |row| row.get("id")).await?;
        self.execute(
            "INSERT INTO questions (run_id, question, rules) VALUES ($1, $2, $3)",
            values![id, record(question), record(rules)],
        )
        .await?;
        let exclusions = excluded.iter().zip(0_u32..);
        let rows = exclusions.map(|(exclusion, position)| {
            values![id, position, record(&exclusion.cell), &exclusion.reason]
        });
        self.insert_all("INSERT INTO exclusions (run_id, position, cell, reason)", rows).await?;
        Ok(id)
    }

    pub(crate) async fn end_run(
        &mut self,
        run: RunId,
        state: RunState,
        answer: Option<&Answer>,
        now: Timestamp,
    ) -> Result<()> {
        for (key, diagnosis) in answer.iter().flat_map(|answer| &answer.diagnoses) {
            let revise = "UPDATE trials SET diagnosis = $3 WHERE run_id = $1 AND key = $2";
            self.execute(revise, values![run, key, record(diagnosis)]).await?;
        }
        self.execute(
            "UPDATE runs SET state = $2, answer = $3, ended_at = $4, needs_evaluation = 0
             WHERE id = $1 AND state = 'running'",
            values![run, word(state), answer.map(record), now],
        )
        .await
    }

    pub(crate) async fn note_submitter(&mut self, run: RunId, name: &str) -> Result<()> {
        self.execute("UPDATE runs SET submitted_by = $2 WHERE id = $1", values![run, name]).await
    }

    pub(crate) async fn run_with_key(&mut self, key: &str) -> Result<Option<RunId>> {
        self.maybe("SELECT id FROM runs WHERE submission_key = $1", values![key], |row| {
            row.get("id")
        })
        .await
    }

    pub(crate) async fn running_runs(&mut self, owner: &str) -> Result<Vec<RunId>> {
        let running = "SELECT id FROM runs WHERE owner = $1 AND state = 'running' ORDER BY id";
        self.all(running, values![owner], |row| row.get("id")).await
    }

    pub(crate) async fn run(&mut self, run: RunId) -> Result<Option<RunSummary>> {
        self.maybe("SELECT * FROM runs WHERE id = $1", values![run], summary).await
    }

    pub(crate) async fn owner_of(&mut self, run: RunId) -> Result<String> {
        self.one("SELECT owner FROM runs WHERE id = $1", values![run], |row| row.get("owner")).await
    }

    /// Returns the latest runs, newest first.
    pub(crate) async fn runs(
        &mut self,
        project: Option<&str>,
        limit: u32,
    ) -> Result<Vec<RunSummary>> {
        self.runs_after(RunId(0), project, limit).await
    }

    pub(crate) async fn runs_after(
        &mut self,
        after: RunId,
        project: Option<&str>,
        limit: u32,
    ) -> Result<Vec<RunSummary>> {
        let runs = "SELECT * FROM runs WHERE id > $3 AND ($1 IS NULL OR project = $1) ORDER BY id DESC LIMIT $2";
        // One damaged row must not hide all the others.
        let runs =
            self.all(runs, values![project, limit, after], |row| decoded(summary(row))).await?;
        Ok(runs.into_iter().flatten().collect())
    }

    pub(crate) async fn question(&mut self, run: RunId) -> Result<Question> {
        let question = "SELECT question FROM questions WHERE run_id = $1";
        self.one(question, values![run], |row| row.record("question")).await
    }

    /// Returns the text of the run's `kernelyard.toml`. The rest of the stored JSON is far larger,
    /// and is not decoded.
    pub(crate) async fn file(&mut self, run: RunId) -> Result<String> {
        #[derive(Deserialize)]
        struct Asked {
            file: PinnedFile,
        }
        let question = "SELECT question FROM questions WHERE run_id = $1";
        self.one(question, values![run], |row| {
            Ok(row
                .part_of::<Question, Asked>("question")?
                .map(|asked| asked.file.text)
                .unwrap_or_default())
        })
        .await
    }

    pub(crate) async fn rules(&mut self, run: RunId) -> Result<Vec<Rule>> {
        let rules = "SELECT rules FROM questions WHERE run_id = $1";
        self.one(rules, values![run], |row| row.record("rules")).await
    }

    pub(crate) async fn conclusions(&mut self, run: RunId) -> Result<Conclusions> {
        let answer = "SELECT answer FROM runs WHERE id = $1";
        let answer: Option<Answer> =
            self.one(answer, values![run], |row| row.maybe_record("answer")).await?;
        Ok(answer.map(|answer| answer.conclusions).unwrap_or_default())
    }

    /// Returns a cell that `job` belongs to. Cells that share a job differ only in where they run.
    pub(crate) async fn cell_of(&mut self, job: JobId) -> Result<Cell> {
        let cell =
            "SELECT cell FROM trials JOIN trial_jobs ON trial_id = id WHERE job_id = $1 LIMIT 1";
        self.one(cell, values![job], |row| row.record("cell")).await
    }

    /// Returns the last few trusted runs of a project's source whose results may be reused, newest first.
    pub(crate) async fn runs_of_source(
        &mut self,
        project: &str,
        source: &str,
        rules: &[Rule],
        since: Timestamp,
    ) -> Result<Vec<RunSummary>> {
        let runs = concat!(
            reusable_runs!(),
            " AND source = $1 AND project = $4 AND trust = 'trusted' ORDER BY id DESC LIMIT 20"
        );
        self.all(runs, values![source, record(&rules.to_vec()), since, project], summary).await
    }

    /// Returns the last few surveys of a plan that count in the project's tables, newest first. Those from
    /// before the file had plans count for every plan.
    pub(crate) async fn surveys(
        &mut self,
        project: &str,
        plan: Option<&str>,
    ) -> Result<Vec<RunSummary>> {
        let surveys = "SELECT * FROM runs WHERE project = $1 AND coalesce(plan, $2) = $2 AND question = 'survey'
                       AND state = 'finished' AND unofficial = 0 ORDER BY id DESC LIMIT 20";
        self.all(surveys, values![project, plan.unwrap_or_default()], summary).await
    }

    /// Returns the last few runs that did any of `works`, and whose results may be reused, newest first.
    pub(crate) async fn runs_that_did(
        &mut self,
        works: &[String],
        rules: &[Rule],
        since: Timestamp,
    ) -> Result<Vec<RunId>> {
        let did =
            concat!(reusable_runs!(), " AND id IN (SELECT run_id FROM trials WHERE work = $1)");
        let mut runs = BTreeSet::<RunId>::new();
        for work in works {
            runs.extend(
                self.all(did, values![work, record(&rules.to_vec()), since], |row| {
                    row.get::<RunId>("id")
                })
                .await?,
            );
        }
        Ok(runs.into_iter().rev().take(20).collect())
    }

    pub(crate) async fn exclusions(&mut self, run: RunId) -> Result<Vec<Exclusion>> {
        self.all(
            "SELECT * FROM exclusions WHERE run_id = $1 ORDER BY position",
            values![run],
            |row| Ok(Exclusion { cell: row.record("cell")?, reason: row.get("reason")? }),
        )
        .await
    }

    /// Inserts trials, each with the ids of its jobs.
    pub(crate) async fn insert_trials(
        &mut self,
        run: RunId,
        trials: &[(&Trial<'_>, Vec<JobId>)],
    ) -> Result<()> {
        let numbered = trials.iter().zip(self.next_id("trials").await?..);
        let rows = numbered.clone().map(|((trial, _), id)| {
            let Trial { cell: planned, source, purpose } = trial;
            let (cell, allowance) = (&planned.cell, &planned.allow_failure);
            values![
                id,
                run,
                &trial.key(),
                &cell.id.0,
                record(cell),
                *source,
                word(*purpose),
                &trial.work(),
                allowance
            ]
        });
        self.execute_given(
            ("id, run, key, cell_id, cell, source, purpose, work, allowance", rows.collect()),
            "INSERT INTO trials (id, run_id, key, cell_id, cell, source, purpose, work, allow_failure) SELECT * FROM given",
        )
        .await?;
        let links =
            numbered.flat_map(|((_, jobs), id)| jobs.iter().map(move |&job| values![id, job]));
        self.execute_given(
            ("trial, job", links.collect()),
            "INSERT INTO trial_jobs (trial_id, job_id) SELECT * FROM given",
        )
        .await
    }
}
