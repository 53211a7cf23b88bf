//! What a coordinator is started with.

use std::{
    collections::BTreeMap,
    fs,
    path::{Path, PathBuf},
    time::Duration,
};

use kernelyard_toolchains::create_private;

use crate::{
    Error, Pool,
    objects::Objects,
    store::{Location, Store},
};

/// A file in the home, which says that a database elsewhere has used its objects.
const SHARED: &str = "shared-objects";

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
        let (location, usual) = (self.location(home)?, Location::usual_file(home));
        if let Some(file) = location.file() {
            // The objects in a home may be those of its own database, or of one that is elsewhere.
            let has_other =
                || if file == usual { home.join(SHARED).exists() } else { usual.exists() };
            let is_lost = || if file.exists() { has_no_table(file) } else { !has_other() };
            // Another process may be making the database just now, so it is looked at again.
            if is_lost() && !objects.is_empty().await? && is_lost() {
                return Err(Error::DatabaseLost {
                    database: file.to_owned(),
                    objects: objects.place,
                });
            }
        }
        let store = self.open_store(home, schema).await?;
        if !objects.is_bucket() && location.file() != Some(&usual) {
            fs::write(home.join(SHARED), "").map_err(Error::at(home))?;
        }
        Ok((store, objects))
    }

    /// Whether the objects in `home` serve both its own database and one that is elsewhere.
    pub(crate) fn is_shared(home: &Path, objects: &Objects) -> bool {
        !objects.is_bucket() && home.join(SHARED).exists() && Location::usual_file(home).exists()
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

/// An SQLite database with a table has a second page, in its file or in its write-ahead log.
fn has_no_table(file: &Path) -> bool {
    const PAGE: u64 = 4096;
    let bytes = |path: &Path| path.metadata().map_or(0, |file| file.len());
    let log = PathBuf::from(format!("{}-wal", file.display()));
    bytes(file) == 0 || bytes(file) <= PAGE && bytes(&log) == 0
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
