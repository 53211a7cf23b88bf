//! Benchmarks' figures: the files that hold them, their units, and the test of a head against a base.
//!
//! An agent goes by that test to know when to stop sampling, and the coordinator to give its verdict.

mod duel;
mod formats;
mod numbers;
mod ranks;
mod sheet;
mod table;
mod units;

pub use crate::{
    duel::{Duel, Samples},
    formats::{MAX_REPORT_BYTES, guess_format, read, text},
    ranks::median,
    table::{HistoryTable, MAX_TABLE_BYTES},
    units::Quantity,
};
