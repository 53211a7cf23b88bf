//! Tells the shards of a check how long its tests took before.

use std::collections::BTreeMap;

use kernelyard_model::TestOutcome;
use tonic::Status;

use super::{Api, unavailable};
use crate::store::{Depth, Job};

const RUNS_SEARCHED: u32 = 20;

impl Api {
    /// Returns the milliseconds of each test in the newest earlier result of the job's cell. Only
    /// runs that had ended before the job's run began count, so that the answer never changes.
    pub(super) async fn test_times(&self, job: &Job) -> Result<BTreeMap<String, u64>, Status> {
        let mut tx = self.services.store.read().await?;
        let read = async {
            let (cell, mut times) = (tx.cell_of(job.id).await?, BTreeMap::new());
            for run in tx.runs_before(job.run, RUNS_SEARCHED).await? {
                let trials = tx.trials_of_cell(run, &cell.id.0, Depth::Metrics).await?;
                for test in trials.iter().flat_map(|stored| stored.trial.result.tests()) {
                    if test.outcome != TestOutcome::Skipped {
                        times.insert(test.name.clone(), (test.seconds * 1e3) as u64);
                    }
                }
                if !times.is_empty() {
                    break;
                }
            }
            Ok(times)
        };
        read.await.map_err(unavailable)
    }
}
