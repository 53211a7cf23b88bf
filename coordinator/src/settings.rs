//! What a coordinator is started with.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
    time::Duration,
};

use kernelyard_toolchains::create_private;

use crate::{
    Error, Pool,
    objects::Objects,
    store::{Location, Store},
};

/// Where all is kept, as URLs. What has none is in the home.
#[derive(Clone, Default)]
pub struct Storage {
    pub database: Option<String>,
    pub objects: Option<String>,
}

impl Storage {
    /// Refuses to start a new database beside the objects of one that has been lost.
    pub(crate) async fn open(&self, home: &Path, schema: i64) -> Result<(Store, Objects), Error> {
        let objects = self.open_objects(home)?;
        if let Some(file) = self.location(home)?.file() {
            // The objects in a home belong to the home's own database, if it has one.
            let is_lost = || match file.metadata() {
                Ok(file) => file.len() == 0,
                Err(_) => !Location::usual_file(home).exists(),
            };
            // Another process may be making the database just now, so it is looked at again.
            if is_lost() && !objects.is_empty().await? && is_lost() {
                return Err(Error::DatabaseLost {
                    database: file.to_owned(),
                    objects: objects.place,
                });
            }
        }
        Ok((self.open_store(home, schema).await?, objects))
    }

    pub(crate) fn open_objects(&self, home: &Path) -> Result<Objects, Error> {
        create_private(home).map_err(Error::at(home))?;
        Objects::open(home, self.objects.as_deref())
    }

    pub(crate) async fn open_store(&self, home: &Path, schema: i64) -> Result<Store, Error> {
        Store::open(home, self.database.as_deref(), schema).await
    }

    pub(crate) fn location(&self, home: &Path) -> Result<Location, Error> {
        Location::new(home, self.database.as_deref())
    }
}

/// What the server's file says of a project.
#[derive(Clone, Debug, Default)]
pub struct ProjectPolicy {
    /// Those of the coordinator's that its runs may have.
    pub secrets: Vec<String>,
    pub has_repository: bool,
}

#[derive(Clone, Default)]
pub struct Settings {
    pub storage: Storage,
    /// Only a fleet has any.
    pub pools: BTreeMap<String, Pool>,
    pub secrets: BTreeMap<String, String>,
    pub projects: BTreeMap<String, ProjectPolicy>,
    /// The server's file and the keys that it names, which no job may read.
    pub private_files: Vec<PathBuf>,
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
