//! The coordinator: the store, the scheduler with its question loop, and the API.
//!
//! A local run and a fleet use the same one. They differ only in who owns the runs.

mod access;
mod activities;
mod api;
mod backup;
mod class;
mod installation;
mod launchers;
mod ledger;
mod metrics;
mod objects;
mod owner;
mod passes;
mod retention;
mod roster;
mod scheduler;
mod server;
mod store;
mod submission;
mod switchboard;
mod tls;

use std::{
    collections::BTreeMap,
    io,
    path::{Path, PathBuf},
    sync::{Arc, Weak},
    time::Duration,
};

use futures::future::{join, join_all};
use kernelyard_toolchains::Cache;
use tokio::sync::RwLockReadGuard;
use tonic::service::Routes;

pub use access::Reading;
pub use backup::{Totals, back_up, restore};
pub use launchers::Pool;
pub use ledger::{Ledger, Shelf};
pub use server::InProcess;
pub use tls::Identity;

use crate::{
    activities::Activities,
    launchers::Launcher,
    metrics::Metrics,
    objects::Objects,
    owner::Owner,
    roster::{Offer, Roster},
    scheduler::{Decider, Scheduler, Shared},
    store::Store,
};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot use {}: {cause}", path.display())]
    Io { path: PathBuf, cause: io::Error },
    #[error("the database failed: {}", store::describe(.0))]
    Database(#[from] sqlx::Error),
    #[error("the database has been used; restore into a new one")]
    DatabaseInUse,
    #[error(
        "there is nothing to back up; give the --config, or the KERNELYARD_HOME, that `serve` has"
    )]
    NothingStored,
    #[error("cannot use {} as a backup: {why}", path.display())]
    BadBackup { path: PathBuf, why: String },
    #[error("in [pools.{pool}.kubernetes]: {why}")]
    BadPool { pool: String, why: String },
    #[error("the objects are no URL; write s3://BUCKET or s3://BUCKET/PREFIX")]
    ObjectsUrl,
    #[error(
        "this database's sources and logs are not in {0}; give every coordinator the same --objects, \
         and move them with `kernelyard backup` and `restore`, or start on a new database"
    )]
    OtherObjects(String),
    #[error("{0} belongs to another database; give this one a bucket or a prefix of its own")]
    ObjectsInUse(String),
    #[error("the database is no URL; write postgres://USER@HOST/NAME, or sqlite:PATH")]
    DatabaseUrl,
    #[error("cannot open the database {place}: {cause}")]
    Unopenable { place: String, cause: String },
    #[error("the object store failed: {0}")]
    Objects(#[from] object_store::Error),
    #[error("another `kernelyard serve` is using {}; give this one its own KERNELYARD_HOME", .0.display())]
    HomeInUse(PathBuf),
    #[error("another coordinator has been quicker")]
    Overtaken,
    #[error("the coordinator has stopped: {0}")]
    Stopped(String),
    #[error("cannot use {} for TLS: {cause}", path.display())]
    Tls { path: PathBuf, cause: String },
}

impl Error {
    fn at(path: impl Into<PathBuf>) -> impl FnOnce(io::Error) -> Self {
        |cause| Self::Io { path: path.into(), cause }
    }

    /// Whether it takes other arguments or settings to mend it.
    pub fn is_operators(&self) -> bool {
        !matches!(
            self,
            Self::Io { .. }
                | Self::Database(_)
                | Self::Unopenable { .. }
                | Self::Objects(_)
                | Self::Overtaken
                | Self::Stopped(_)
        )
    }

    /// Whether the database was reached, and said no.
    fn is_refusal(&self) -> bool {
        matches!(self, Self::Database(sqlx::Error::Database(_)))
    }
}

/// The caller did nothing wrong, and may try again.
impl From<Error> for tonic::Status {
    fn from(error: Error) -> Self {
        Self::unavailable(error.to_string())
    }
}

/// Where all is kept, as URLs. What has none is in the home.
#[derive(Clone, Default)]
pub struct Storage {
    pub database: Option<String>,
    pub objects: Option<String>,
}

impl Storage {
    async fn open(&self, home: &Path, schema: i64) -> Result<(Store, Objects), Error> {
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
}

impl Timing {
    pub const USUAL: Self =
        Self { patience: Duration::from_secs(120), lease: Duration::from_secs(30) };
    /// No other agent will come.
    const LOCAL: Self = Self { patience: Duration::ZERO, ..Self::USUAL };
}

pub struct Coordinator(Arc<Services>);

/// What the API works with.
struct Services {
    owner: Owner,
    timing: Timing,
    secrets: BTreeMap<String, String>,
    store: Store,
    objects: Objects,
    cache: Cache,
    activities: Activities,
    metrics: Metrics,
    scheduler: Scheduler,
    shared: Shared,
    launchers: Vec<Launcher>,
}

impl Coordinator {
    /// Opens the state in `home`, or creates it, and takes up where the last coordinator stopped.
    pub async fn start(home: &Path, cache: Cache, settings: Settings) -> Result<Self, Error> {
        let Settings { storage, pools, secrets, fleet, keep } = settings;
        let owner = if fleet.is_some() { Owner::fleet(home) } else { Owner::local(home) }?;
        let (timing, metrics) = (fleet.unwrap_or(Timing::LOCAL), Metrics::new());
        let (store, objects) = storage.open(home, Store::newest_schema()).await?;
        let offers: Vec<_> = pools.into_iter().map(|(name, pool)| Offer::new(name, pool)).collect();
        let mut launchers = Vec::new();
        if fleet.is_some() {
            let id = installation::join(&store, &objects).await?;
            launchers =
                offers.iter().map(|it| Launcher::new(&id, it.clone())).collect::<Result<_, _>>()?;
        }
        let decider = Decider::new(owner.clone(), timing, offers, metrics.clone());
        let (shared, activities) = (decider.shared.clone(), Activities::default());
        let scheduler = Scheduler::start(store.clone(), decider).await?;
        let services = Arc::new(Services {
            owner,
            timing,
            secrets,
            store,
            objects,
            cache,
            activities,
            metrics,
            scheduler,
            shared,
            launchers,
        });
        if fleet.is_some() {
            services.objects.clear_unfinished_trees();
            tokio::spawn(sweep_trees(Arc::downgrade(&services)));
        }
        if let Some(keep) = keep {
            tokio::spawn(retention::prune_hourly(Arc::downgrade(&services), keep));
        }
        Ok(Self(services))
    }

    /// Whenever this one leads the fleet's coordinators, it launches agents and does `work`, which
    /// must be fit to be dropped at any point. It never ends.
    pub async fn lead<F: Future>(&self, work: impl Fn() -> F) {
        let launch = async || {
            if let Err(error) = launchers::disown(&self.0).await {
                tracing::warn!("{error}");
            }
            join(
                join_all(self.0.launchers.iter().map(|it| it.run(&self.0))),
                std::future::pending::<()>(),
            )
            .await
        };
        installation::lead(&self.0.store, || join(launch(), work())).await;
    }

    /// Its services, which trust whatever lets a call through to them.
    pub fn routes(&self) -> Routes {
        api::routes(self.0.clone())
    }

    pub async fn wait_for_agent(&self) -> Result<(), Error> {
        let mut decisions = self.0.scheduler.decisions();
        while self.0.roster().await.connected().next().is_none() {
            decisions.next().await;
        }
        Ok(())
    }
}

impl Services {
    /// As the last batch has left it. The next waits for as long as it is held.
    async fn roster(&self) -> RwLockReadGuard<'_, Roster> {
        self.shared.roster.read().await
    }
}

/// Removes the build trees that no job needs any more, for as long as the coordinator lives.
async fn sweep_trees(services: Weak<Services>) {
    while let Some(services) = services.upgrade() {
        let needed = async { Ok(services.store.read().await?.shipped_trees().await?) };
        if let Err(error) = services.objects.keep_trees(needed).await {
            tracing::warn!("cannot remove old build trees: {error}");
        }
        drop(services);
        tokio::time::sleep(Duration::from_secs(5)).await;
    }
}
