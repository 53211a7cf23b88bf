//! Cells, and what their checks have found.

pub(crate) mod cell;
pub(crate) mod checks;
pub(crate) mod diagnosis;
pub(crate) mod facts;
pub(crate) mod kernel;
pub(crate) mod measurement;
pub(crate) mod outcome;
pub(crate) mod run_id;
mod shards;
