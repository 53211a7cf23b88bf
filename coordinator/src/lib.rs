//! The coordinator: the store, the scheduler with its question loop, and the API.
//!
//! A local run and a fleet use the same one. They differ only in who owns the runs.

mod activities;
mod api;
mod objects;
mod owner;
mod scheduler;
mod server;
mod store;
mod submission;

use std::{
    io,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use kernelyard_toolchains::Cache;
use tonic::service::Routes;

pub use server::{InProcess, serve};

use crate::{
    activities::Activities, objects::Objects, owner::Owner, scheduler::Scheduler, store::Store,
};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot use {}: {cause}", path.display())]
    Io { path: PathBuf, cause: io::Error },
    #[error("the database failed: {0}")]
    Database(#[from] sqlx::Error),
    #[error("cannot open {}: {cause}", path.display())]
    Unopenable { path: PathBuf, cause: String },
    #[error("the object store failed: {0}")]
    Objects(#[from] object_store::Error),
    #[error("another `kernelyard serve` is using {}; give this one its own KERNELYARD_HOME", .0.display())]
    HomeInUse(PathBuf),
}

impl Error {
    fn at(path: impl Into<PathBuf>) -> impl FnOnce(io::Error) -> Self {
        |cause| Self::Io { path: path.into(), cause }
    }
}

/// The caller did nothing wrong, and may try again.
impl From<Error> for tonic::Status {
    fn from(error: Error) -> Self {
        Self::unavailable(error.to_string())
    }
}

#[derive(Clone, Copy, Debug)]
pub enum Role {
    /// Its runs belong to this process, and are cancelled if it dies.
    Local,
    /// Its runs outlive the process. A job that no agent can take waits for `patience`.
    Fleet { patience: Duration },
}

pub struct Coordinator(Arc<Services>);

/// What the API works with.
struct Services {
    owner: Owner,
    store: Store,
    objects: Objects,
    cache: Cache,
    activities: Activities,
    scheduler: Scheduler,
}

impl Coordinator {
    /// Opens the state in `home`, or creates it, and takes up where the last coordinator stopped.
    pub async fn start(home: &Path, cache: Cache, role: Role) -> Result<Self, Error> {
        let owner = Owner::claim(home, role)?;
        let store = Store::open(home).await?;
        let objects = Objects::open(&home.join("objects"))?;
        let activities = Activities::default();
        let patience = match role {
            Role::Local => Duration::ZERO,
            Role::Fleet { patience } => patience,
        };
        let scheduler = Scheduler::start(store.clone(), owner.clone(), patience).await?;
        Ok(Self(Arc::new(Services { owner, store, objects, cache, activities, scheduler })))
    }

    /// The `Runs`, `Link` and `Blobs` services.
    pub fn routes(&self) -> Routes {
        api::routes(self.0.clone())
    }

    pub async fn wait_for_agent(&self) -> Result<(), Error> {
        let mut decisions = self.0.scheduler.decisions();
        while self.0.agents().await?.is_empty() {
            decisions.next().await;
        }
        Ok(())
    }
}

impl Services {
    async fn agents(&self) -> Result<Vec<store::Agent>, Error> {
        Ok(self.store.read().await?.agents(self.owner.name()).await?)
    }
}
