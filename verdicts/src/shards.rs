//! Narrows a plan or a gate to one shard of its cells, and merges shards into one run again.
//!
//! A merged run is judged from its results as if it had run in one place. The shards' own verdicts
//! take no part in that.

use std::collections::HashMap;

use itertools::Itertools;
use kernelyard_matrix::assign_shards;
use kernelyard_model::{Cell, CellId, CellOutcome, Shard, Verdict};
use kernelyard_reports::{Conclusions, Effect, GateVerdict, Tally};
use serde::{Deserialize, Serialize};

use crate::{Answer, Asks, Capacity, Next, Question, TrialResult, gate::judged, next};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Sharding {
    shard: Shard,
    /// The cells of all shards in the plan's order, each with the index of its shard.
    cells: Vec<(Cell, u32)>,
}

impl Sharding {
    pub(crate) fn note(&self) -> String {
        let own = self.cells.iter().filter(|(_, index)| *index == self.shard.index).count();
        format!(
            "this is only shard {}, which has {own} of the {} cells; `kernelyard merge` gives the \
             verdict on all of them",
            self.shard,
            self.cells.len()
        )
    }

    fn assignment(&self) -> impl Iterator<Item = (&CellId, u32)> {
        self.cells.iter().map(|(cell, index)| (&cell.id, *index))
    }
}

/// Why two runs are not shards of the same run.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Mismatch {
    #[error("they both hold shard {0}")]
    Repeated(Shard),
    #[error("one of them holds a whole run; give earlier runs to --history instead")]
    Whole,
    #[error("they differ in {0}")]
    Differ(&'static str),
}

impl Question {
    pub fn shard(&self) -> Option<Shard> {
        self.sharding.as_ref().map(|sharding| sharding.shard)
    }

    /// Drops the cells of all other shards. Only a plan and a gate have shards.
    pub fn keep_shard(&mut self, shard: Shard) {
        let all = match &self.asks {
            Asks::Plan { plan, .. } => plan.cells.iter().map(|planned| &planned.cell).collect(),
            Asks::Gate(gate) => gate.cells().collect(),
            Asks::Blame(_) | Asks::Bisect(_) | Asks::Compare(_) | Asks::Survey(_) => Vec::new(),
        };
        let cells = all.iter().copied().cloned().zip(assign_shards(&all, shard.count));
        let sharding = Sharding { shard, cells: cells.collect() };
        let indexes: HashMap<_, _> = sharding.assignment().collect();
        let is_own = |cell: &Cell| indexes[&cell.id] == shard.index;
        match &mut self.asks {
            Asks::Plan { plan, .. } => plan.cells.retain(|planned| is_own(&planned.cell)),
            Asks::Gate(gate) => gate.keep_shard(is_own),
            Asks::Blame(_) | Asks::Bisect(_) | Asks::Compare(_) | Asks::Survey(_) => {}
        }
        self.sharding = Some(sharding);
    }

    /// Returns what keeps the two from being different shards of one run, apart from their sources.
    pub fn mismatch(&self, other: &Self) -> Option<Mismatch> {
        let Some((own, theirs)) = self.sharding.as_ref().zip(other.sharding.as_ref()) else {
            return Some(Mismatch::Whole);
        };
        let has_same_terms = match (&self.asks, &other.asks) {
            (Asks::Gate(one), Asks::Gate(other)) => one.has_terms_of(other),
            _ => true,
        };
        let (file, other_file) = (&self.file, &other.file);
        let aspects = [
            ("their command", self.kind() == other.kind()),
            ("their kernelyard.toml", file.text == other_file.text),
            ("their lock file", file.lock == other_file.lock),
            ("their plan", file.plan == other_file.plan),
            ("their --where", file.selector == other_file.selector),
            ("their base or the gate's options", has_same_terms),
            ("their number of shards", own.shard.count == theirs.shard.count),
            ("the cells that they planned", own.assignment().eq(theirs.assignment())),
        ];
        match aspects.into_iter().find(|(_, is_same)| !is_same) {
            Some((aspect, _)) => Some(Mismatch::Differ(aspect)),
            None => (own.shard == theirs.shard).then_some(Mismatch::Repeated(own.shard)),
        }
    }
}

/// The shards of a run, put together.
pub struct Merged {
    pub question: Question,
    /// The cells of all shards in the plan's order. A cell whose shard is missing has the reason.
    pub cells: Vec<(Cell, Option<String>)>,
    missing: Vec<Shard>,
}

impl Merged {
    /// Merges shards, no two of which may have a [`Question::mismatch`]. Returns None if there is no
    /// shard, or if the first is a whole run.
    pub fn new(shards: Vec<Question>) -> Option<Self> {
        let present = shards.iter().filter_map(Question::shard).collect_vec();
        let mut shards = shards.into_iter();
        let mut question = shards.next()?;
        let Sharding { shard: Shard { count, .. }, cells } = question.sharding.take()?;
        let positions: HashMap<_, _> = cells.iter().map(|(cell, _)| &cell.id).zip(0..).collect();
        let position = |cell: &Cell| positions.get(&cell.id).copied();
        for other in shards {
            match (&mut question.asks, other.asks) {
                (Asks::Plan { plan, .. }, Asks::Plan { plan: other, .. }) => {
                    plan.cells.extend(other.cells);
                }
                (Asks::Gate(gate), Asks::Gate(other)) => gate.add_shard(other),
                _ => return None,
            }
        }
        match &mut question.asks {
            Asks::Plan { plan, .. } => plan.cells.sort_by_key(|planned| position(&planned.cell)),
            Asks::Gate(gate) => gate.end_merging(position),
            Asks::Blame(_) | Asks::Bisect(_) | Asks::Compare(_) | Asks::Survey(_) => return None,
        }

        let all = (0..count).map(|index| Shard { index, count });
        let missing = all.filter(|shard| !present.contains(shard)).collect_vec();
        let with_reason = |(cell, index)| {
            let shard = Shard { index, count };
            (cell, missing.contains(&shard).then(|| format!("shard {shard} is missing")))
        };
        Some(Self { question, cells: cells.into_iter().map(with_reason).collect(), missing })
    }

    /// Judges the results of the shards that are there. The run does not pass if a shard is missing
    /// or is among those that were `cancelled`.
    pub fn answer(&self, results: &[TrialResult], cancelled: &[Shard]) -> Answer {
        let mut answers = [Capacity::IdleSlots(0), Capacity::Closed].into_iter();
        let answer = answers.find_map(|capacity| match next(&self.question, results, capacity) {
            Next::Answer(answer) => Some(*answer),
            Next::Try(_) => None,
        });
        let mut answer = answer.unwrap_or(Answer {
            verdict: Verdict::Inconclusive,
            tally: Tally::new(),
            conclusions: Conclusions::default(),
            diagnoses: Vec::new(),
        });
        for (cell, reason) in self.cells.iter().filter(|(_, reason)| reason.is_some()) {
            *answer.tally.entry(CellOutcome::NotRun).or_default() += 1;
            if let Some(gating) = &mut answer.conclusions.gate {
                gating.cells.push(judged(cell, Effect::Error, reason.clone()));
            }
        }
        let missing = note(&self.missing, ["is missing", "are missing"]);
        for note in missing.into_iter().chain(note(cancelled, ["was cancelled", "were cancelled"]))
        {
            answer.add_note(note);
            if answer.verdict == Verdict::Pass {
                answer.verdict = Verdict::Inconclusive;
                if let Some(gating) = &mut answer.conclusions.gate {
                    gating.verdict = Some(GateVerdict::Error);
                }
            }
        }
        answer
    }
}

fn note(shards: &[Shard], [of_one, of_several]: [&str; 2]) -> Option<String> {
    match shards {
        [] => None,
        [shard] => Some(format!("shard {shard} {of_one}")),
        _ => Some(format!("shards {} {of_several}", shards.iter().join(", "))),
    }
}
