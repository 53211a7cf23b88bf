//! Reads how each cell of a project has fared lately, to decide which cells start first.

use std::{cmp::Reverse, collections::HashMap};

use kernelyard_model::{CellId, RunId};

use super::{
    Result, Tx,
    sql::{Columns, values},
};

/// A project's runs may take turns at several plans, so more than the last run is read.
const RUNS_SEARCHED: u32 = 5;

#[derive(Clone, Copy)]
struct LastResult {
    has_failed: bool,
    milliseconds: u64,
}

#[derive(Default)]
pub(crate) struct LastResults(HashMap<CellId, LastResult>);

impl LastResults {
    /// Returns a key that sorts the cells that failed first, then new cells, then the rest from the
    /// longest to the shortest.
    pub(crate) fn rank(&self, cell: &CellId) -> impl Ord + use<> {
        let new = LastResult { has_failed: false, milliseconds: u64::MAX };
        let LastResult { has_failed, milliseconds } = self.0.get(cell).copied().unwrap_or(new);
        Reverse((has_failed, milliseconds))
    }
}

impl Tx {
    pub(crate) async fn last_results(&mut self, project: &str) -> Result<LastResults> {
        let runs = "SELECT id FROM runs WHERE project = $1 AND state = 'finished' ORDER BY id DESC LIMIT $2";
        let runs: Vec<RunId> =
            self.all(runs, values![project, RUNS_SEARCHED], |row| row.get("id")).await?;
        // A failure that is allowed would not decide the run, so it gains nothing by coming early.
        let cells = "SELECT cell_id, sum(seconds) AS seconds,
                       count(CASE WHEN outcome = 'failed' AND allow_failure IS NULL THEN 1 END) AS failures
                     FROM trials CROSS JOIN trial_jobs CROSS JOIN checks
                     WHERE run_id = $1 AND purpose = 'plan' AND trial_id = trials.id
                       AND checks.job_id = trial_jobs.job_id GROUP BY cell_id";
        let mut last = HashMap::new();
        for run in runs.into_iter().rev() {
            let results = self.all(cells, values![run], |row| {
                let has_failed = row.get::<u32>("failures")? > 0;
                let milliseconds = (row.get::<f64>("seconds")? * 1e3) as u64;
                Ok((CellId(row.get("cell_id")?), LastResult { has_failed, milliseconds }))
            });
            last.extend(results.await?);
        }
        Ok(LastResults(last))
    }
}
