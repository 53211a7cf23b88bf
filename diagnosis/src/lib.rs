//! Diagnoses a failure from its log and facts: finds the cause, the lines that show it, and
//! possible cures.
//!
//! A [`Log`] reads its input in chunks, and keeps a bounded part of it. That part is parsed to find
//! the first real error, and the rules, which are data, name that error's cause. Nothing here does
//! I/O.

mod check;
mod diagnostics;
mod errors;
mod evidence;
mod failure;
mod headline;
mod index;
mod log;
mod matching;
mod noise;
mod placeholders;
mod rule_set;
mod search;
mod shown;
mod siblings;
#[cfg(test)]
mod tests;
mod tidy;
mod view;

pub use check::diagnose;
pub use log::Log;
pub use rule_set::RuleSet;
pub use siblings::compare;
