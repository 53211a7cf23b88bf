//! What can go wrong in a coordinator, and whose it is to mend.

use std::{io, path::PathBuf};

use crate::store;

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
    pub(crate) fn at(path: impl Into<PathBuf>) -> impl FnOnce(io::Error) -> Self {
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
    pub(crate) fn is_refusal(&self) -> bool {
        matches!(self, Self::Database(sqlx::Error::Database(_)))
    }
}

/// The caller did nothing wrong, and may try again.
impl From<Error> for tonic::Status {
    fn from(error: Error) -> Self {
        Self::unavailable(error.to_string())
    }
}
