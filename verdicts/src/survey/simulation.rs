//! Simulated projects with planted faults, for the tests and the benchmark of surveys.

use std::ops::Range;

use fastrand::Rng;
use itertools::Itertools;
use kernelyard_matrix::{PinnedFile, PlannedCell, Selector, Widening};
use kernelyard_model::{Axes, Catalogue, Cause, CellResult, Check, Diagnosis, Outcome};

use super::verdicts::{Answer, Asks, Capacity, Next, Purpose, Question, Survey, TrialResult, next};

const CAUSES: [Cause; 6] = [
    Cause::CmakeTooOld,
    Cause::CmakeTooNew,
    Cause::HostCompilerUnsupported,
    Cause::ApiMismatch,
    Cause::ComponentMissing,
    Cause::SourceError,
];

/// Runs a survey to its end. `fault` gives the check that a cell fails on a source, and its diagnosis.
pub(crate) fn play(
    file: &PinnedFile,
    survey: Survey,
    slots: usize,
    fault: impl Fn(&Axes, &str) -> Option<(Check, Option<Diagnosis>)>,
) -> (Answer, Vec<TrialResult>) {
    let (question, mut results) =
        (Question::new(file.clone(), Asks::Survey(survey.into())), Vec::new());
    loop {
        let trials = match next(&question, &results, Capacity::IdleSlots(slots)) {
            Next::Answer(answer) => return (*answer, results),
            Next::Try(trials) => trials,
        };
        assert!(!trials.is_empty(), "the survey waits for nothing");
        for trial in trials {
            let is_new = results
                .iter()
                .all(|known: &TrialResult| known.result.cell.id != trial.cell.cell.id);
            assert!(is_new, "{} is run twice", trial.cell.cell);
            let result = result(&trial.cell, fault(&trial.cell.cell.axes, trial.source).as_ref());
            let result = CellResult { work: trial.work(), ..result };
            results.push(TrialResult { key: trial.key(), purpose: trial.purpose, result });
        }
    }
}

/// A fault without a diagnosis is an error of the fleet.
fn result(planned: &PlannedCell, fault: Option<&(Check, Option<Diagnosis>)>) -> CellResult {
    let checks = planned.steps.iter().map(|step| {
        let (outcome, diagnosis) = match fault {
            Some((check, None)) if *check == step.check => (Outcome::Error, None),
            Some((check, diagnosis)) if *check == step.check => {
                (Outcome::Failed, diagnosis.clone())
            }
            Some((check, _)) if step.check.needs(*check) => (Outcome::NotRun, None),
            _ => (Outcome::Passed, None),
        };
        kernelyard_model::CheckResult {
            diagnosis,
            ..step.pending().ended(outcome, "it was simulated")
        }
    });
    CellResult::new(planned.cell.clone(), checks.collect())
}

pub(crate) struct Project {
    /// The name and the values of each axis. All but `flavour` are ordered.
    axes: Vec<(&'static str, Vec<String>)>,
    faults: Vec<Fault>,
}

struct Fault {
    check: Check,
    cause: Cause,
    when: Vec<(usize, Range<usize>)>,
}

#[allow(dead_code, reason = "the tests read fewer fields than the benchmark")]
pub(crate) struct Score {
    pub cells: usize,
    /// The cells that the findings put on the wrong side.
    pub wrong: usize,
    pub builds: usize,
    pub trials: usize,
    pub configures: usize,
}

impl Project {
    /// Draws a matrix of 3,000 to 20,000 cells with two to eight faults. In a third of the projects, all
    /// faults of a check look the same.
    pub(crate) fn random(seed: u64) -> Self {
        let mut random = Rng::with_seed(seed);
        let sizes = std::iter::repeat_with(|| {
            [random.usize(20..=70), random.usize(6..=16), random.usize(5..=14), random.usize(1..=4)]
        })
        .find(|sizes| (3_000..=20_000).contains(&sizes.iter().product::<usize>()))
        .unwrap_or_default();
        let values =
            |axis: usize, spell: fn(usize) -> String| (0..sizes[axis]).map(spell).collect();
        let axes = vec![
            ("cmake", values(0, |at| format!("7.{}.{}", at / 3, at % 3))),
            ("toolkit", values(1, |at| format!("cuda-{}.{}", 20 + at / 4, at % 4))),
            ("compiler", values(2, |at| format!("gcc-{}.1.0", 30 + at))),
            ("flavour", values(3, |at| ["plain", "shared", "static", "debug"][at].to_owned())),
        ];
        let (looks_the_same, mut faults) = (random.usize(0..3) == 0, Vec::new());
        let kinds =
            [random.usize(1..=2), random.usize(0..=1), random.usize(0..=2), random.usize(1..=3)];
        for kind in (0..4).flat_map(|kind| std::iter::repeat_n(kind, kinds[kind])) {
            let axis = random.usize(0..3);
            let size = sizes[axis];
            let when = match kind {
                0 => vec![(axis, 0..random.usize(1..=size / 3))],
                1 => vec![(axis, size - random.usize(1..=size / 4)..size)],
                2 => {
                    let start = random.usize(1..size - 1);
                    vec![(axis, start..(start + random.usize(1..=size.div_ceil(12))).min(size - 1))]
                }
                _ => {
                    let others =
                        (0..4).filter(|&other| other != axis && sizes[other] > 1).collect_vec();
                    [axis, others[random.usize(0..others.len())]]
                        .map(|axis| (axis, side(&mut random, axis, sizes[axis])))
                        .into()
                }
            };
            let check = if random.bool() { Check::Discover } else { Check::Compile };
            let cause = CAUSES[if looks_the_same { 0 } else { random.usize(0..CAUSES.len()) }];
            faults.push(Fault { check, cause, when });
        }
        faults.sort_by_key(|fault| fault.check.depth());
        Self { axes, faults }
    }

    fn fault(&self, cell: &Axes) -> Option<&Fault> {
        let holds = |(axis, range): &(usize, Range<usize>)| {
            let (name, values) = &self.axes[*axis];
            values[range.clone()].contains(&cell[*name])
        };
        self.faults.iter().find(|fault| fault.when.iter().all(holds))
    }

    /// Surveys the project, and compares the findings with every cell.
    pub(crate) fn score(&self, slots: usize) -> Score {
        let releases = |axis: usize| {
            self.axes[axis]
                .1
                .iter()
                .filter_map(|value| kernelyard_model::Version::split(value).1)
                .collect()
        };
        let catalogue: Catalogue = ["cmake", "cuda", "gcc"]
            .into_iter()
            .zip(0..)
            .map(|(tool, axis)| (tool.to_owned(), releases(axis)))
            .collect();
        let usual = self.axes.iter().map(|(name, values)| match *name {
            "flavour" => format!("{name} = {values:?}"),
            _ => format!("{name} = {:?}", values[values.len() / 2]),
        });
        let text = format!("discover.options = ['${{flavour}}']\n[axes]\n{}", usual.format("\n"));
        let file = PinnedFile {
            text,
            plan: None,
            selector: Selector::default(),
            catalogue: Ok(catalogue),
            nodes: Vec::new(),
            lock: None,
        };
        // The built-in sources state real releases too.
        let selector = "cmake>=7 toolkit>=20 compiler>=30".parse().expect("a valid selector");
        let survey = Survey::new(&file, "", &Widening { selector, ..Widening::default() })
            .expect("a valid matrix");
        let (answer, trials) = play(&file, survey, slots, |cell, _| {
            self.fault(cell).map(|fault| {
                (fault.check, Some(Diagnosis::plain(fault.cause, "it fails", Vec::new())))
            })
        });

        let pairs = self
            .axes
            .iter()
            .map(|(name, values)| values.iter().map(|value| ((*name).to_owned(), value.clone())));
        let cells = pairs.multi_cartesian_product().map(Axes::from_iter).collect_vec();
        let is_found = |cell: &Axes| {
            let mut findings = answer.conclusions.findings.iter();
            findings.any(|finding| finding.when.iter().all(|(axis, any)| any.contains(&cell[axis])))
        };
        Score {
            cells: cells.len(),
            wrong: cells.iter().filter(|cell| is_found(cell) != self.fault(cell).is_some()).count(),
            builds: answer.conclusions.builds as usize,
            trials: trials.len(),
            configures: trials.iter().filter(|trial| trial.purpose == Purpose::Configure).count(),
        }
    }
}

/// Draws one side of an interaction: a flavour, or up to half of an ordered axis. That part is at either
/// end, or one time in ten in the middle.
fn side(random: &mut Rng, axis: usize, size: usize) -> Range<usize> {
    let length = if axis == 3 { 1 } else { random.usize(1..=size / 2) };
    let start = match random.usize(0..10) {
        _ if axis == 3 => random.usize(0..size),
        0 => random.usize(1..size - length),
        end => {
            if end % 2 == 0 {
                0
            } else {
                size - length
            }
        }
    };
    start..start + length
}
