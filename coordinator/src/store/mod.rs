//! The database, which is the record. All SQL is here, as methods of a transaction.

mod acceptances;
mod agents;
mod attempts;
mod entries;
mod jobs;
mod ledger;
mod nodes;
mod queue;
mod results;
mod retention;
mod runs;
mod sql;
#[cfg(test)]
pub(crate) mod tests;
mod tokens;

use std::{path::Path, sync::Mutex};

use jiff::Timestamp;
use kernelyard_toolchains::Lock;
use sqlx::{
    Any, AnyConnection, AnyPool, Connection, Executor,
    any::{AnyPoolOptions, install_default_drivers},
    migrate::MigrateError,
};
use url::Url;

use self::sql::Columns;
pub(crate) use self::{
    agents::Agent,
    attempts::{Attempt, Setback},
    entries::Depth,
    jobs::{Job, JobState, NewJob},
    results::StoredTrial,
    runs::NewRun,
};
use crate::Error;

type Result<T, E = sqlx::Error> = std::result::Result<T, E>;

/// All that the two databases are told differently.
struct Dialect {
    on_connect: &'static str,
    begin_reading: &'static str,
    /// Takes the one write lock at once: SQLite cannot wait for it in the middle of a transaction.
    begin_writing: &'static str,
    now: &'static str,
    /// Fails while another connection has done so. With SQLite, the lock of the home does that.
    claim_fleet: &'static str,
}

const SQLITE: Dialect = Dialect {
    on_connect: "PRAGMA busy_timeout = 120000; PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL",
    begin_reading: "BEGIN",
    begin_writing: "BEGIN IMMEDIATE",
    now: "SELECT CAST(unixepoch('subsec') * 1000 AS INTEGER) AS now",
    claim_fleet: "",
};

const POSTGRES: Dialect = Dialect {
    // A coordinator that is cut off in mid-transaction must not keep the lock from the next.
    on_connect: "SET idle_in_transaction_session_timeout = '2min'",
    begin_reading: "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY",
    begin_writing: "BEGIN ISOLATION LEVEL READ COMMITTED; SELECT pg_advisory_xact_lock(7421)",
    now: "SELECT CAST(extract(epoch FROM clock_timestamp()) * 1000 AS BIGINT) AS now",
    // The keepalives free it after a power cut.
    claim_fleet: "SET tcp_keepalives_idle = 10; SET tcp_keepalives_interval = 5; SET tcp_keepalives_count = 3;
                  SET lock_timeout = '3s'; SELECT pg_advisory_lock(7422)",
};

#[derive(Clone)]
pub(crate) struct Store {
    pool: AnyPool,
    dialect: &'static Dialect,
}

/// Sees one state of the database throughout. Rolls back unless it is committed.
pub(crate) struct Tx {
    inner: sqlx::Transaction<'static, Any>,
    dialect: &'static Dialect,
}

impl Store {
    /// Opens the database at `url`, or else SQLite in `home`.
    pub(crate) async fn open(home: &Path, url: Option<&str>) -> Result<Self, Error> {
        // SQLite makes neither the switch to WAL nor sqlx's migrations wait for another process.
        let lock = home.join("opening.lock");
        let _lock = Lock::take(&lock).await.map_err(Error::at(&lock))?;
        let (url, dialect) = locate(home, url).ok_or(Error::DatabaseUrl)?;
        // Without the user and the options, either of which can hold a password.
        let place = format!("{}{}", url.host_str().unwrap_or_default(), url.path());
        let unopenable = |cause: String| Error::Unopenable { place: place.clone(), cause };

        install_default_drivers();
        // A pool would try again until it timed out, and then not say why.
        let migrated = async {
            let mut first = AnyConnection::connect(url.as_str()).await?;
            first.execute(dialect.on_connect).await?;
            sqlx::migrate!().run(&mut first).await?;
            Ok(first.close().await?)
        };
        migrated.await.map_err(|error| match error {
            MigrateError::VersionMissing(_) => unopenable("a newer kernelyard wrote it".to_owned()),
            MigrateError::Execute(error) => unopenable(describe(&error)),
            other => unopenable(other.to_string()),
        })?;
        let pool = AnyPoolOptions::new()
            .test_before_acquire(false)
            .after_connect(|it, _| {
                Box::pin(async { it.execute(dialect.on_connect).await.map(drop) })
            })
            .connect_lazy(url.as_str())?;
        Ok(Self { pool, dialect })
    }

    /// Keeps other fleets off the database for as long as the connection lasts: they would lack its blobs.
    pub(crate) async fn claim_fleet(&self) -> Result<Mutex<AnyConnection>, Error> {
        let mut connection = self.pool.acquire().await?.detach();
        match connection.execute(self.dialect.claim_fleet).await {
            Err(sqlx::Error::Database(_)) => Err(Error::DatabaseInUse),
            claimed => Ok(claimed.map(|_| Mutex::new(connection))?),
        }
    }

    pub(crate) async fn read(&self) -> Result<Tx, Error> {
        self.begin(self.dialect.begin_reading).await
    }

    pub(crate) async fn write(&self) -> Result<Tx, Error> {
        self.begin(self.dialect.begin_writing).await
    }

    async fn begin(&self, statement: &'static str) -> Result<Tx, Error> {
        Ok(Tx { inner: self.pool.begin_with(statement).await?, dialect: self.dialect })
    }
}

/// Without the line of PostgreSQL's own source that has complained.
pub(crate) fn describe(error: &sqlx::Error) -> String {
    error.as_database_error().map_or_else(|| error.to_string(), |it| it.message().to_owned())
}

fn locate(home: &Path, url: Option<&str>) -> Option<(Url, &'static Dialect)> {
    let file = match url {
        None => home.join("kernelyard.db"),
        Some(url) => match url.split_once(':')? {
            ("postgres" | "postgresql", _) => return Some((url.parse().ok()?, &POSTGRES)),
            ("sqlite", path) => std::path::absolute(path.trim_start_matches("//")).ok()?,
            _ => return None,
        },
    };
    let url = format!("sqlite://{}?mode=rwc", Url::from_file_path(file).ok()?.path());
    Some((url.parse().ok()?, &SQLITE))
}

impl Tx {
    pub(crate) async fn commit(self) -> Result<()> {
        self.inner.commit().await
    }

    pub(crate) async fn now(&mut self) -> Result<Timestamp> {
        self.one(self.dialect.now, [], |row| row.get("now")).await
    }
}
