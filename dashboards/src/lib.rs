//! Renders results for use outside the terminal: web pages, tables, badges, Markdown, JUnit and
//! chat messages.
//!
//! Text from users is never interpreted as markup in any of these formats.

pub mod annotations;
pub mod chat;
pub mod comment;
pub mod junit;
mod log_text;
pub mod markdown;
mod phrases;
mod site;
mod style;
pub mod survey;
pub mod table;
mod web;

pub use log_text::LogText;
pub use phrases::{
    CONFIDENCE, Clock, cell_counts, count, fails_when, filtered, first_block, flips_at, gist,
    interval, moved, people, percent, ref_name, result, run_counts, runs_around, sandboxes,
    seconds, short, size, slowdown, state, tally, undecided, untested,
};
pub use site::Site;
pub use web::{SiteError, TokenCheck, pages, write_site};
