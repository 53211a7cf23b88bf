//! Decides when a temporary agent exits: once it is idle, or near its time limit.

use std::time::Duration;

use tokio::time::{Instant, sleep_until};

use crate::Options;

pub(crate) struct Lifetime {
    longest_idle: Option<Duration>,
    retirement: Option<Instant>,
    /// When it leaves, unless work comes.
    idle_until: Option<Instant>,
    is_retiring: bool,
}

impl Lifetime {
    pub(crate) fn new(options: &Options) -> Self {
        let retirement = options.retire_after.and_then(|time| Instant::now().checked_add(time));
        Self { longest_idle: options.leave_idle, retirement, idle_until: None, is_retiring: false }
    }

    /// Why it is to leave now, if it is.
    pub(crate) fn end(&mut self, is_busy: bool) -> Option<&'static str> {
        let now = Instant::now();
        self.is_retiring = self.retirement.is_some_and(|at| at <= now);
        let fresh = self.longest_idle.and_then(|time| now.checked_add(time));
        self.idle_until = self.idle_until.or(fresh).filter(|_| !is_busy);
        if self.is_retiring && !is_busy {
            return Some("its time is nearly up");
        }
        self.idle_until.filter(|&until| until <= now).map(|_| "there is no work")
    }

    pub(crate) fn is_retiring(&self) -> bool {
        self.is_retiring
    }

    /// Returns when [`Self::end`] is worth asking again.
    pub(crate) async fn next_change(&self) {
        match self.retirement.filter(|_| !self.is_retiring).into_iter().chain(self.idle_until).min()
        {
            Some(at) => sleep_until(at).await,
            None => std::future::pending().await,
        }
    }
}
