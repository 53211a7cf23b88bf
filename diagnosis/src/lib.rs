//! From a log and facts to a cause, the lines that show it, and what may cure it.
//!
//! A [`Log`] is read in pieces, and keeps a bounded part of them. The rules, which are data, are
//! then matched against that part. Nothing here does I/O.

mod blanks;
mod check;
mod errors;
mod evidence;
#[cfg(test)]
mod fact_tests;
mod log;
mod matching;
mod rule_set;
mod siblings;
#[cfg(test)]
mod tests;
mod tidy;

pub use check::diagnose;
pub use log::Log;
pub use rule_set::RuleSet;
pub use siblings::compare;
