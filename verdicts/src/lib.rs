//! The questions that runs ask, and their answers.
//!
//! A question is a pure function from the results so far to the trials that it wants and, once it
//! can tell, an answer. The coordinator starts whichever trials are missing and asks again, so a
//! question needs no code of its own to survive a restart or to be cancelled.

mod plan;

use kernelyard_matrix::{CellResult, Plan, PlannedCell, Tally, Template, Verdict, fingerprint};
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "kebab-case")]
pub enum Question {
    /// Does every cell of this plan work on this source?
    Plan { source: String, plan: Plan },
}

/// One cell on one source, with a purpose and perhaps extra options.
#[derive(Clone, Debug)]
pub struct Trial<'a> {
    pub cell: &'a PlannedCell,
    pub source: &'a str,
    pub purpose: Purpose,
    /// Added to those of `discover`.
    pub options: Vec<Template>,
}

impl Trial<'_> {
    /// Equal for trials that a run makes only once.
    pub fn key(&self) -> String {
        fingerprint(&(&self.cell.cell.id, self.source, self.purpose, &self.options))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, strum::Display, strum::EnumString)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum Purpose {
    /// The cell as the file has it. Only these count in tables.
    Plan,
}

/// A trial that has been started, and how far it has got.
#[derive(Clone, Debug)]
pub struct TrialResult {
    pub key: String,
    pub purpose: Purpose,
    pub result: CellResult,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Answer {
    pub verdict: Verdict,
    pub tally: Tally,
}

#[derive(Debug)]
pub struct Next<'a> {
    /// Every trial that the question wants, started or not.
    pub trials: Vec<Trial<'a>>,
    pub answer: Option<Answer>,
}

pub fn next<'a>(question: &'a Question, results: &[TrialResult]) -> Next<'a> {
    match question {
        Question::Plan { source, plan } => plan::next(source, plan, results),
    }
}
