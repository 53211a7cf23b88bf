//! Classifies errors as temporary or lasting, and decides when to retry.

use std::{collections::HashMap, fmt::Display, time::Duration};

use jiff::Timestamp;
use kernelyard_proto::{Malformed, describe, is_transient};

const LONGEST_PAUSE: Duration = Duration::from_secs(60);

#[derive(Debug, thiserror::Error)]
pub(crate) enum Trouble {
    /// Trying again cannot help. It is told in place of a verdict.
    #[error("{0}")]
    Lasting(String),
    #[error("{0}")]
    Passing(String),
    /// The token may not make this post, and perhaps no other, until somebody lets it.
    #[error("{0}")]
    ReadOnly(String),
}

pub(crate) type Result<T> = std::result::Result<T, Trouble>;

impl Trouble {
    fn new(is_lasting: bool, why: impl Display) -> Self {
        if is_lasting { Self::Lasting(why.to_string()) } else { Self::Passing(why.to_string()) }
    }
}

impl From<kernelyard_coordinator::Error> for Trouble {
    fn from(error: kernelyard_coordinator::Error) -> Self {
        Self::new(false, error)
    }
}

impl From<kernelyard_forges::Error> for Trouble {
    fn from(error: kernelyard_forges::Error) -> Self {
        match error {
            kernelyard_forges::Error::ReadOnly { .. } => Self::ReadOnly(error.to_string()),
            _ => Self::new(error.is_final(), error),
        }
    }
}

impl From<kernelyard_sources::Error> for Trouble {
    fn from(error: kernelyard_sources::Error) -> Self {
        use kernelyard_sources::Error::{Fetch, Io};
        Self::new(!matches!(error, Fetch { .. } | Io { .. }), error)
    }
}

impl From<tonic::Status> for Trouble {
    fn from(status: tonic::Status) -> Self {
        Self::new(!is_transient(&status), describe(&status))
    }
}

impl From<Malformed> for Trouble {
    fn from(error: Malformed) -> Self {
        Self::new(true, error)
    }
}

impl From<Trouble> for tonic::Status {
    fn from(trouble: Trouble) -> Self {
        match trouble {
            Trouble::Lasting(why) => Self::invalid_argument(why),
            Trouble::Passing(why) | Trouble::ReadOnly(why) => Self::unavailable(why),
        }
    }
}

/// Pauses that double, for each thing that has failed. One thing's trouble holds up no other.
#[derive(Default)]
pub(crate) struct Retries(HashMap<String, Backoff>);

struct Backoff {
    count: u32,
    until: Timestamp,
    why: String,
}

impl Retries {
    pub(crate) fn is_due(&self, key: &str, now: Timestamp) -> bool {
        self.0.get(key).is_none_or(|it| it.until <= now)
    }

    pub(crate) fn failures(&self, key: &str) -> u32 {
        self.0.get(key).map_or(0, |it| it.count)
    }

    pub(crate) fn retain(&mut self, is_wanted: impl Fn(&str) -> bool) {
        self.0.retain(|key, _| is_wanted(key));
    }

    /// Notes how a try has gone. A trouble is logged once, however often it comes in a row.
    pub(crate) fn note<T>(&mut self, key: &str, now: Timestamp, result: Result<T>) -> Option<T> {
        let last = self.0.remove(key);
        let why = match result {
            Ok(value) => return Some(value),
            Err(trouble) => trouble.to_string(),
        };
        if last.as_ref().is_none_or(|last| last.why != why) {
            tracing::warn!("{key}: {why}; trying again");
        }
        let count = last.map_or(0, |it| it.count);
        let pause = Duration::from_secs(2u64.saturating_pow(count)).min(LONGEST_PAUSE);
        self.0.insert(key.to_owned(), Backoff { count: count + 1, until: now + pause, why });
        None
    }
}
