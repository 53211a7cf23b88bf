//! Estimates when a run will end.

use std::time::Duration;

use kernelyard_model::CellResult;

/// Estimates how long the unfinished cells will take, if each takes as long as the finished cells
/// did on average, and as many run at once as now. Returns None until a cell has been built.
pub fn time_left<'a>(cells: impl Iterator<Item = &'a CellResult>) -> Option<Duration> {
    let (ended, open): (Vec<_>, Vec<_>) = cells.partition(|cell| cell.outcome.is_some());
    let built = ended.into_iter().filter(|cell| cell.reused_from().is_none());
    let times: Vec<_> = built.map(CellResult::seconds).filter(|&time| time > 0.0).collect();
    let usual = times.iter().sum::<f64>() / times.len() as f64;
    let activities = open.iter().filter_map(|cell| cell.activity.as_ref());
    let running = activities.filter(|activity| !activity.waiting).count() as f64;
    // On average, a running cell is half done.
    Duration::try_from_secs_f64(usual * (open.len() as f64 - running / 2.0) / running).ok()
}

#[cfg(test)]
mod tests {
    use kernelyard_model::{Activity, Cell, Check, CheckResult, Outcome};

    use super::*;

    fn cell(check: CheckResult) -> CellResult {
        CellResult::new(Cell::new(Default::default(), Default::default()), vec![check])
    }

    #[test]
    fn the_time_left_follows_from_the_cells_that_have_ended() {
        let pending = || CheckResult::pending(Check::Compile, None);
        let open = |waiting| CellResult {
            activity: Some(Activity { waiting, ..Activity::new("compile") }),
            ..cell(pending())
        };
        let mut cells = Vec::from([false, false, true, true].map(open));
        assert_eq!(time_left(cells.iter()), None);

        let passed = |seconds| CheckResult { outcome: Some(Outcome::Passed), seconds, ..pending() };
        cells.extend([50.0, 70.0].map(passed).map(cell));
        assert_eq!(time_left(cells.iter()), Some(Duration::from_secs(90)));
    }
}
