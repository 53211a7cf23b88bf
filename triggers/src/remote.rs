//! Calls a forge, and keeps within its rate limits.

use std::{collections::HashMap, sync::Arc};

use kernelyard_forges::{Error, Forge};
use tokio::{
    sync::Mutex,
    time::{Instant, sleep_until},
};

use crate::trouble::{Result, Trouble};

/// By token, since that is what a forge counts by.
#[derive(Default)]
pub(crate) struct Turns(HashMap<String, Arc<Mutex<Limits>>>);

struct Limits {
    closed_until: Instant,
    next_write: Instant,
}

pub(crate) struct Remote {
    pub forge: Forge,
    /// Held for the whole of a call, so that none is under way when a limit is met.
    limits: Arc<Mutex<Limits>>,
}

impl Remote {
    pub(crate) fn new(forge: Forge, token: &str, turns: &mut Turns) -> Self {
        let open =
            || Mutex::new(Limits { closed_until: Instant::now(), next_write: Instant::now() });
        let limits = turns.0.entry(token.to_owned()).or_insert_with(|| open().into()).clone();
        Self { forge, limits }
    }

    pub(crate) async fn read<T>(
        &self,
        call: impl Future<Output = std::result::Result<T, Error>>,
    ) -> Result<T> {
        self.limits.lock().await.obey(call).await
    }

    pub(crate) async fn write(
        &self,
        call: impl Future<Output = std::result::Result<(), Error>>,
    ) -> Result<()> {
        loop {
            let mut limits = self.limits.lock().await;
            let turn = limits.next_write;
            if turn <= Instant::now() {
                let written = limits.obey(call).await;
                limits.next_write = Instant::now() + self.forge.pace();
                return written;
            }
            // Reads go on meanwhile.
            drop(limits);
            sleep_until(turn).await;
        }
    }
}

impl Limits {
    async fn obey<T>(
        &mut self,
        call: impl Future<Output = std::result::Result<T, Error>>,
    ) -> Result<T> {
        if Instant::now() < self.closed_until {
            return Err(Trouble::Passing("the forge's rate limit has not ended".to_owned()));
        }
        let answer = call.await;
        if let Err(Error::Limited(wait)) = &answer {
            self.closed_until = Instant::now() + *wait;
        }
        Ok(answer?)
    }
}
