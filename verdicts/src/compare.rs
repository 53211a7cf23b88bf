//! Whether a head is slower than its base, or has kernels that take more of a GPU.
//!
//! Each cell is one trial, which builds both and launches their benches in turns until they are
//! decided. The verdict is drawn here, from the processes themselves.

use std::{borrow::Cow, collections::HashMap, time::Duration};

use itertools::Itertools;
use kernelyard_figures::{Duel, Samples};
use kernelyard_matrix::{
    BadValue, Bench, CellOutcome, CellResult, Check, CheckResult, Comparison, Conclusions,
    Contrast, Origin, Outcome, Plan, PlannedCell, Require, Selector, Threshold, Verdict,
};
use serde::{Deserialize, Serialize};

use crate::{Answer, Next, Purpose, Room, Trial, TrialResult, kernels};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Compare {
    base: Origin,
    source: String,
    cells: Vec<PlannedCell>,
    require: Require,
}

/// Which cells to compare, and what is to replace the keys of their benches.
#[derive(Default)]
pub struct Terms {
    pub only: Selector,
    pub threshold: Option<Threshold>,
    pub processes: Option<u32>,
    pub budget: Option<Duration>,
}

impl Compare {
    pub fn new(
        (base, of_base): (Origin, Plan),
        (source, plan): (&str, Plan),
        terms: &Terms,
    ) -> Result<Self, BadValue> {
        if terms.processes.is_some_and(|it| !(1..=Bench::MOST_PROCESSES).contains(&it)) {
            let help = format!("give a number from 1 to {}", Bench::MOST_PROCESSES);
            return Err(BadValue::new("that many processes cannot be had", help));
        }
        let mut twins: HashMap<_, _> =
            of_base.cells.into_iter().map(|it| (it.cell.id.clone(), it)).collect();
        let chosen = plan.cells.into_iter().filter(|it| terms.only.matches(&it.cell));
        let paired = chosen.filter_map(|head| {
            twins.remove(&head.cell.id).map(|twin| head.against(twin, &base.source))
        });
        let mut cells = paired.collect_vec();
        if cells.is_empty() {
            let help =
                "compare runs of one plan, and give no condition that all of their cells miss";
            return Err(BadValue::new("the two have no cell in common to compare", help));
        }
        let steps = cells.iter_mut().flat_map(|cell| &mut cell.steps);
        let benches = steps.filter_map(|step| step.bench.as_mut()).collect_vec();
        let among = benches.len() as u32;
        for bench in benches {
            bench.among = among;
            bench.threshold = terms.threshold.unwrap_or(bench.threshold);
            bench.processes = terms.processes.unwrap_or(bench.processes);
            bench.budget = terms.budget.unwrap_or(bench.budget);
        }
        Ok(Self { base, source: source.to_owned(), cells, require: plan.require })
    }

    pub(crate) fn next(&self, results: &[TrialResult], room: Room) -> Next<'_> {
        let ended = results.iter().map(|it| &it.result).filter(|it| it.outcome.is_some());
        let ended: HashMap<_, _> = ended.map(|it| (&it.cell.id, it)).collect();
        let cells = self.cells.iter().map(|it| Some((it, *ended.get(&it.cell.id)?)));
        let Some(cells) = cells.collect::<Option<Vec<_>>>() else {
            let (source, purpose) = (&self.source, Purpose::Compare);
            let trial = |cell| Trial { cell: Cow::Borrowed(cell), source, purpose };
            return Next::Try(self.cells.iter().map(trial).collect());
        };

        let benchmarks = cells.iter().flat_map(|(planned, result)| contrasts(planned, result));
        let mut comparison =
            Comparison { base: Some(self.base.clone()), ..Comparison::of(benchmarks.collect()) };
        for (_, result) in &cells {
            if let [Some(head), Some(base)] =
                sides(result, Check::Compile).map(|mut it| it.next().filter(has_passed))
            {
                comparison.kernels.extend(kernels::changes(
                    &result.cell.id,
                    &base.kernels,
                    &head.kernels,
                ));
                comparison.kernel_count += head.kernels.len() as u32;
            }
        }

        // A cell that may fail is one that need not be compared.
        let counting = cells.iter().map(|(_, result)| result);
        let mut counting =
            counting.filter(|it| it.allow_failure.is_none() || it.failure().is_none());
        let is_broken = counting.clone().any(|it| it.failure().is_some_and(|check| !check.on_base));
        let is_whole = counting.all(|it| match it.outcome {
            Some(CellOutcome::Built) => self.require == Require::Built,
            outcome => outcome == Some(CellOutcome::Passed),
        });
        let is_empty = comparison.benchmarks.is_empty() && comparison.kernel_count == 0;
        let has_failed = is_broken || comparison.has_regressed();
        let note = (is_empty && is_whole).then(|| {
            "nothing was compared: the two have no [[bench]] that could run, and no kernel"
                .to_owned()
        });
        let conclusions =
            Conclusions { comparison: Some(comparison), note, ..Conclusions::default() };
        let answer = Answer::of_inquiry(is_whole && !is_empty, results, room, conclusions);
        Next::Answer(Answer {
            verdict: if has_failed { Verdict::Fail } else { answer.verdict },
            ..answer
        })
    }
}

/// The head's checks of one kind, and the base's.
fn sides(result: &CellResult, check: Check) -> [impl Iterator<Item = &CheckResult>; 2] {
    [false, true].map(|on_base| {
        result.checks.iter().filter(move |it| (it.name, it.on_base) == (check, on_base))
    })
}

fn has_passed(check: &&CheckResult) -> bool {
    check.outcome == Some(Outcome::Passed)
}

fn contrasts(planned: &PlannedCell, result: &CellResult) -> Vec<Contrast> {
    let benches = planned.steps.iter().filter_map(|step| step.bench.as_ref());
    let [heads, bases] = sides(result, Check::Bench);
    let pairs = benches
        .zip(heads.zip(bases))
        .filter(|(_, (head, base))| has_passed(head) && has_passed(base));
    let contrasts = pairs.flat_map(|(bench, (own, base))| {
        let [base, head] = [base, own].map(|it| Samples::new(&it.measurements));
        let named =
            |it| Contrast { cell: Some(result.cell.id.clone()), bench: own.label.clone(), ..it };
        Duel { bench, base, head }.contrasts().into_iter().map(named)
    });
    contrasts.collect()
}

#[cfg(test)]
mod tests {
    use kernelyard_matrix::{Better, Kernel, Measurement, Pace};

    use super::*;
    use crate::tests::pinned;

    const FILE: &str = "axes.n = [1, 2]\n[[test]]\n[[bench]]\nname = 'a'\ncommand = ['a']\n";

    fn compare(base: &str, head: &str) -> Compare {
        let [base, head] = [base, head].map(|it| pinned(it).planner().unwrap().whole().unwrap());
        Compare::new((Origin::default(), base), ("head", head), &Terms::default()).unwrap()
    }

    /// Every check passes and every figure is 1 s, but for what `world` changes.
    fn answer(file: &str, world: impl Fn(&mut CheckResult)) -> (Verdict, Option<Pace>) {
        let compare = compare(file, file);
        let result = |planned: &PlannedCell| {
            let jobs = [planned.build_job("")].into_iter().chain(planned.device_job(""));
            let mut checks = jobs.flat_map(|job| job.checks()).collect_vec();
            for check in &mut checks {
                check.outcome = Some(Outcome::Passed);
                let figure =
                    Measurement { value: 1.0, better: Some(Better::Lower), ..Default::default() };
                check.measurements =
                    (0..8).map(|process| Measurement { process, ..figure.clone() }).collect();
                world(check);
            }
            let allow_failure = planned.allow_failure.clone();
            let result =
                CellResult { allow_failure, ..CellResult::new(planned.cell.clone(), checks) };
            TrialResult {
                key: String::new(),
                work: String::new(),
                purpose: Purpose::Compare,
                result,
            }
        };
        match compare.next(&compare.cells.iter().map(result).collect_vec(), Room::IdleSlots(1)) {
            Next::Answer(it) => (it.verdict, it.conclusions.comparison.unwrap().outcome),
            Next::Try(_) => panic!("every trial has ended"),
        }
    }

    fn ends(title: &str, outcome: Outcome) -> impl Fn(&mut CheckResult) {
        move |check| {
            check.outcome = check.outcome.filter(|_| check.title() != title).or(Some(outcome))
        }
    }

    #[test]
    fn only_the_cells_and_benches_that_both_have_are_done() {
        let head = FILE.replace("[1, 2]", "[2, 3]") + "[[bench]]\nname = 'new'\ncommand = ['new']";
        let planned = compare(FILE, &head).cells.into_iter().exactly_one().unwrap();
        let titles =
            planned.device_job("").unwrap().checks().iter().map(CheckResult::title).join(", ");
        assert_eq!(titles, "bench a, bench a of the base");
        let shared = compare(FILE, FILE).cells.remove(0).steps.pop().unwrap();
        assert_eq!(shared.bench.unwrap().among, 2);
    }

    #[test]
    fn a_slowdown_or_a_broken_head_fails_and_a_broken_base_gives_no_verdict() {
        assert_eq!(answer(FILE, |_| {}), (Verdict::Pass, Some(Pace::Same)));
        let slow = |check: &mut CheckResult| {
            check.measurements.iter_mut().filter(|_| !check.on_base).for_each(|it| it.value = 1.1)
        };
        assert_eq!(answer(FILE, slow), (Verdict::Fail, Some(Pace::Slower)));
        assert_eq!(answer(FILE, ends("bench a", Outcome::Failed)), (Verdict::Fail, None));
        for short in [ends("bench a of the base", Outcome::Failed), ends("bench a", Outcome::Error)]
        {
            assert_eq!(answer(FILE, short), (Verdict::Inconclusive, None));
        }
    }

    #[test]
    fn without_a_gpu_the_kernels_decide_and_without_those_nothing_does() {
        let built = |spill_bytes| {
            move |check: &mut CheckResult| {
                ends("bench a", Outcome::NotRun)(check);
                let spill_bytes = if check.on_base { 0 } else { spill_bytes };
                check.kernels = vec![Kernel { spill_bytes, ..Kernel::default() }];
            }
        };
        assert_eq!(answer(FILE, built(0)), (Verdict::Pass, None));
        assert_eq!(answer(FILE, built(8)), (Verdict::Fail, None));
        let strict = format!("{FILE}[plans.strict]\nrequire = 'passed'");
        assert_eq!(answer(&strict, built(0)), (Verdict::Inconclusive, None));
        assert_eq!(answer(FILE, ends("bench a", Outcome::NotRun)), (Verdict::Inconclusive, None));
    }
}
