//! The coordinator's errors, and the gRPC status for each.

use std::{io, path::PathBuf};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot use {}: {cause}", path.display())]
    Io { path: PathBuf, cause: io::Error },
    #[error("the database failed: {}", describe(.0))]
    Database(#[from] sqlx::Error),
    #[error(
        "the object store was too slow to delete old sources; they are kept until the next try"
    )]
    SlowDeletion,
    #[error("the database is not empty; restore into a new one")]
    DatabaseInUse,
    #[error(
        "there is nothing to back up; give the --config, or the KERNELYARD_HOME, that `serve` has"
    )]
    NothingStored,
    #[error("cannot use {} as a backup: {why}", path.display())]
    BadBackup { path: PathBuf, why: String },
    #[error("in [pools.{pool}]: {advice}")]
    PoolSettings { pool: String, advice: &'static str },
    #[error("in [pools.{pool}.kubernetes]: {why}")]
    BadPool { pool: String, why: String },
    #[error(
        "{} is empty or missing, but {objects} holds the sources and logs of earlier runs; put the \
         database back, use `kernelyard restore`, or move those objects away to start anew",
        database.display()
    )]
    DatabaseLost { database: PathBuf, objects: String },
    #[error("a transfer to or from the object store has stalled")]
    ObjectsStalled,
    #[error("a part of the artifact is missing from the coordinator's objects")]
    IncompleteArtifact,
    #[error("--objects must be a URL such as s3://BUCKET or s3://BUCKET/PREFIX")]
    ObjectsUrl,
    #[error(
        "this database's sources and logs are not in {0}; give every coordinator the same --objects, \
         and move them with `kernelyard backup` and `restore`, or start on a new database"
    )]
    OtherObjects(String),
    #[error("{0} belongs to another database; give this one a bucket or a prefix of its own")]
    ObjectsInUse(String),
    #[error("--database must be a URL such as postgres://USER@HOST/NAME, or sqlite:PATH")]
    DatabaseUrl,
    #[error("cannot open the database {place}: {cause}")]
    Unopenable { place: String, cause: String },
    #[error("the object store failed: {0}")]
    Objects(#[from] object_store::Error),
    #[error("another `kernelyard serve` is using {}; give this one its own KERNELYARD_HOME", .0.display())]
    HomeInUse(PathBuf),
    #[error("another coordinator changed the same state first")]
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

    /// Returns whether the operator must change arguments or settings to fix this error.
    pub fn needs_operator(&self) -> bool {
        !matches!(
            self,
            Self::Io { .. }
                | Self::Database(_)
                | Self::Unopenable { .. }
                | Self::Objects(_)
                | Self::ObjectsStalled
                | Self::Overtaken
                | Self::Stopped(_)
        )
    }

    /// Returns whether the database was reachable, but rejected a statement or returned an
    /// unreadable row.
    pub(crate) fn is_refusal(&self) -> bool {
        matches!(self, Self::Database(sqlx::Error::Database(_))) || self.is_unreadable_row()
    }

    pub(crate) fn is_unreadable_row(&self) -> bool {
        matches!(self, Self::Database(error) if flaw_in(error).is_some())
    }
}

/// None of these errors is the caller's fault. The caller may retry, unless a row is damaged.
impl From<Error> for tonic::Status {
    fn from(error: Error) -> Self {
        match error.is_unreadable_row() {
            true => Self::data_loss(error.to_string()),
            false => Self::unavailable(error.to_string()),
        }
    }
}

/// Formats a database error, without the line number in PostgreSQL's source that raised it.
pub(crate) fn describe(error: &sqlx::Error) -> String {
    error.as_database_error().map_or_else(|| error.to_string(), |cause| cause.message().to_owned())
}

/// The decoder's message about a row that it cannot read.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub(crate) struct Flaw(String);

/// Returns what is wrong with a row, if `error` is a decoding error.
pub(crate) fn flaw_in(error: &sqlx::Error) -> Option<Flaw> {
    match error {
        sqlx::Error::Decode(why) => Some(Flaw(why.to_string())),
        sqlx::Error::ColumnDecode { .. } => Some(Flaw(error.to_string())),
        _ => None,
    }
}
