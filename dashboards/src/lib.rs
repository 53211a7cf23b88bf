//! What people and other programs read of results, outside the terminal. Users' text stays text in all of it.

pub mod chat;
pub mod comment;
pub mod junit;
pub mod markdown;
mod phrases;
mod site;
pub mod table;
mod web;

pub use phrases::{
    count, first_block, gist, moved, outcomes, percent, result, seconds, short, slowdown, tally,
    undecided,
};
pub use site::Site;
pub use web::pages;
