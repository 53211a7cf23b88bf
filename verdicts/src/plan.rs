//! The plainest question: try each cell of a plan once.

use std::collections::HashMap;

use kernelyard_matrix::{CellOutcome, CellResult, Plan, Require, Tally, Verdict};

use crate::{Answer, Next, Purpose, Trial, TrialResult};

pub(crate) fn next<'a>(source: &'a str, plan: &'a Plan, results: &[TrialResult]) -> Next<'a> {
    let trial = |cell| Trial { cell, source, purpose: Purpose::Plan, options: Vec::new() };
    let trials: Vec<_> = plan.cells.iter().map(trial).collect();
    let by_key: HashMap<_, _> = results.iter().map(|trial| (&trial.key, &trial.result)).collect();
    let cells = trials.iter().map(|trial| by_key.get(&trial.key()).copied());
    let answer = cells.collect::<Option<Vec<_>>>().and_then(|cells| answer(&cells, plan.require));
    Next { trials, answer }
}

fn answer(cells: &[&CellResult], require: Require) -> Option<Answer> {
    let mut tally = Tally::new();
    let (mut failed, mut short) = (false, false);
    for cell in cells {
        let outcome = cell.outcome?;
        *tally.entry(outcome).or_default() += 1;
        match outcome {
            CellOutcome::Passed => {}
            CellOutcome::Built => short |= require == Require::Passed,
            CellOutcome::Failed => failed |= cell.allow_failure.is_none(),
            CellOutcome::Error | CellOutcome::NotRun | CellOutcome::Cancelled => short = true,
        }
    }
    let verdict = match (failed, short) {
        (true, _) => Verdict::Fail,
        (false, true) => Verdict::Inconclusive,
        (false, false) => Verdict::Pass,
    };
    Some(Answer { verdict, tally })
}

#[cfg(test)]
mod tests {
    use kernelyard_matrix::{Axes, Cell, CellOutcome::*};

    use super::*;

    fn cell(outcome: Option<CellOutcome>) -> CellResult {
        CellResult { outcome, ..CellResult::new(Cell::new(Axes::new(), Axes::new()), Vec::new()) }
    }

    fn verdict(outcomes: &[CellOutcome], require: Require) -> Verdict {
        let cells: Vec<_> = outcomes.iter().map(|&outcome| cell(Some(outcome))).collect();
        answer(&cells.iter().collect::<Vec<_>>(), require).unwrap().verdict
    }

    #[test]
    fn built_is_enough_only_where_the_plan_says_so() {
        assert_eq!(verdict(&[Passed, Built], Require::Built), Verdict::Pass);
        assert_eq!(verdict(&[Passed, Built], Require::Passed), Verdict::Inconclusive);
    }

    #[test]
    fn a_cell_without_a_result_withholds_a_pass_but_hides_no_failure() {
        for missing in [Error, NotRun, Cancelled] {
            assert_eq!(verdict(&[Passed, missing], Require::Built), Verdict::Inconclusive);
            assert_eq!(verdict(&[Failed, missing], Require::Built), Verdict::Fail);
        }
    }

    #[test]
    fn an_allowed_failure_is_counted_and_forgiven() {
        let allowed = CellResult { allow_failure: Some("known".into()), ..cell(Some(Failed)) };
        let expected = Answer { verdict: Verdict::Pass, tally: [(Failed, 1)].into() };
        assert_eq!(answer(&[&allowed], Require::Built), Some(expected));
    }

    #[test]
    fn there_is_no_answer_while_a_cell_runs() {
        assert_eq!(answer(&[&cell(Some(Failed)), &cell(None)], Require::Built), None);
    }
}
