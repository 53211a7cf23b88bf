//! The coordinator: the store, the scheduler with its question loop, and the API.
//!
//! A local run and a fleet use the same one. They differ only in who owns the runs.

mod access;
mod activities;
mod api;
mod class;
mod ledger;
mod metrics;
mod objects;
mod owner;
mod retention;
mod roster;
mod scheduler;
mod server;
mod store;
mod submission;
mod tls;

use std::{
    collections::BTreeMap,
    io,
    path::{Path, PathBuf},
    sync::{Arc, Mutex, Weak},
    time::Duration,
};

use kernelyard_toolchains::Cache;
use sqlx::AnyConnection;
use tonic::service::Routes;

pub use access::Reading;
pub use ledger::{Ledger, Shelf};
pub use server::InProcess;
pub use tls::Identity;

use crate::{
    activities::Activities,
    metrics::Metrics,
    objects::Objects,
    owner::Owner,
    roster::Roster,
    scheduler::{Decider, Scheduler},
    store::{Store, Tx},
};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot use {}: {cause}", path.display())]
    Io { path: PathBuf, cause: io::Error },
    #[error("the database failed: {}", store::describe(.0))]
    Database(#[from] sqlx::Error),
    #[error("another `kernelyard serve` is using the database")]
    DatabaseInUse,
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

#[derive(Clone, Default)]
pub struct Settings {
    /// SQLite in the home, if absent.
    pub database: Option<String>,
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
    _claim: Option<Mutex<AnyConnection>>,
}

impl Coordinator {
    /// Opens the state in `home`, or creates it, and takes up where the last coordinator stopped.
    pub async fn start(home: &Path, cache: Cache, settings: Settings) -> Result<Self, Error> {
        let Settings { database, secrets, fleet, keep } = settings;
        let owner = if fleet.is_some() { Owner::fleet(home) } else { Owner::local(home) }?;
        let (timing, metrics) = (fleet.unwrap_or(Timing::LOCAL), Metrics::new());
        let store = Store::open(home, database.as_deref()).await?;
        let _claim = if fleet.is_some() { Some(store.claim_fleet().await?) } else { None };
        let objects = Objects::open(&home.join("objects"))?;
        let decider = Decider::new(owner.clone(), timing, metrics.clone());
        let scheduler = Scheduler::start(store.clone(), decider).await?;
        let activities = Activities::default();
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
            _claim,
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

    /// Its services, which trust whatever lets a call through to them.
    pub fn routes(&self) -> Routes {
        api::routes(self.0.clone())
    }

    pub async fn wait_for_agent(&self) -> Result<(), Error> {
        let mut decisions = self.0.scheduler.decisions();
        while self.0.roster().await?.connected().next().is_none() {
            decisions.next().await;
        }
        Ok(())
    }
}

impl Services {
    async fn roster(&self) -> Result<Roster, Error> {
        Ok(self.roster_in(&mut self.store.read().await?, self.owner.name()).await?)
    }

    async fn roster_in(&self, tx: &mut Tx, owner: &str) -> sqlx::Result<Roster> {
        let now = tx.now().await?;
        tx.roster(owner, self.timing, now).await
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
