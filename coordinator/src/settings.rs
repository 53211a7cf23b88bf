//! What a coordinator is started with.

use std::{collections::BTreeMap, path::Path, time::Duration};

use crate::{Error, Pool, objects::Objects, store::Store};

/// Where all is kept, as URLs. What has none is in the home.
#[derive(Clone, Default)]
pub struct Storage {
    pub database: Option<String>,
    pub objects: Option<String>,
}

impl Storage {
    pub(crate) async fn open(&self, home: &Path, schema: i64) -> Result<(Store, Objects), Error> {
        let objects = Objects::open(home, self.objects.as_deref())?;
        Ok((Store::open(home, self.database.as_deref(), schema).await?, objects))
    }
}

#[derive(Clone, Default)]
pub struct Settings {
    pub storage: Storage,
    /// Only a fleet has any.
    pub pools: BTreeMap<String, Pool>,
    pub secrets: BTreeMap<String, String>,
    /// Set if its runs outlive the process. Otherwise they are cancelled if it dies.
    pub fleet: Option<Timing>,
    /// How long logs and sources are kept. If absent, only a call removes them.
    pub keep: Option<Duration>,
}

#[derive(Clone, Copy, Debug)]
pub struct Timing {
    /// How long a job waits for an agent that can take it.
    pub patience: Duration,
    /// How long an agent may stay silent before its work goes to another.
    pub lease: Duration,
    /// How long heartbeats wait for something more to share their commit with.
    pub linger: Duration,
}

impl Timing {
    pub const USUAL: Self = Self {
        patience: Duration::from_secs(120),
        lease: Duration::from_secs(30),
        linger: Duration::from_millis(10),
    };
    /// No other agent will come.
    pub(crate) const LOCAL: Self =
        Self { patience: Duration::ZERO, linger: Duration::ZERO, ..Self::USUAL };
}
