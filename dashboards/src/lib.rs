//! What people and other programs read of a run, outside the terminal. Users' text stays text in all of it.

pub mod chat;
pub mod comment;
pub mod junit;
pub mod markdown;
mod pages;
mod phrases;
mod site;

pub use pages::pages;
pub use phrases::{first_block, gist, moved, outcomes, short, slowdown, tally, undecided};
pub use site::Site;
