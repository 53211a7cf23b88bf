//! The database, which is the record. All SQL is here, as methods of a transaction.

mod agents;
mod jobs;
mod results;
mod runs;

use std::{path::Path, str::FromStr, time::Duration};

use jiff::Timestamp;
use kernelyard_toolchains::Lock;
use sqlx::{
    Row, Sqlite, SqlitePool,
    migrate::MigrateError,
    sqlite::{
        SqliteConnectOptions, SqliteJournalMode, SqlitePoolOptions, SqliteRow, SqliteSynchronous,
    },
};

pub(crate) use self::{
    agents::Agent,
    jobs::{Job, JobState, NewJob},
    results::StoredTrial,
    runs::NewRun,
};
use crate::Error;

type Result<T, E = sqlx::Error> = std::result::Result<T, E>;

#[derive(Clone)]
pub(crate) struct Store(SqlitePool);

/// Sees one state of the database throughout. Rolls back unless it is committed.
pub(crate) struct Tx(sqlx::Transaction<'static, Sqlite>);

impl Store {
    pub(crate) async fn open(home: &Path) -> Result<Self, Error> {
        // SQLite makes neither the switch to WAL nor sqlx's migrations wait for another process.
        let lock = home.join("opening.lock");
        let _lock = Lock::take(&lock).await.map_err(Error::at(&lock))?;
        let path = home.join("kernelyard.db");
        let options = SqliteConnectOptions::new()
            .filename(&path)
            .create_if_missing(true)
            .journal_mode(SqliteJournalMode::Wal)
            .synchronous(SqliteSynchronous::Full)
            .busy_timeout(Duration::from_secs(120));
        let unopenable = |cause: String| Error::Unopenable { path: path.clone(), cause };
        let pool = SqlitePoolOptions::new().test_before_acquire(false).connect_with(options).await;
        let pool = pool.map_err(|error| unopenable(error.to_string()))?;
        sqlx::migrate!().run(&pool).await.map_err(|error| match error {
            MigrateError::VersionMissing(_) => unopenable("a newer kernelyard wrote it".to_owned()),
            other => unopenable(other.to_string()),
        })?;
        Ok(Self(pool))
    }

    pub(crate) async fn read(&self) -> Result<Tx, Error> {
        Ok(Tx(self.0.begin().await?))
    }

    /// Takes the write lock at once: SQLite cannot wait for it in the middle of a transaction.
    pub(crate) async fn write(&self) -> Result<Tx, Error> {
        Ok(Tx(self.0.begin_with("BEGIN IMMEDIATE").await?))
    }
}

impl Tx {
    pub(crate) async fn commit(self) -> Result<()> {
        self.0.commit().await
    }

    pub(crate) async fn now(&mut self) -> Result<Timestamp> {
        let now = sqlx::query_scalar("SELECT CAST(unixepoch('subsec') * 1000 AS INTEGER)");
        time(now.fetch_one(&mut *self.0).await?)
    }
}

fn time(milliseconds: i64) -> Result<Timestamp> {
    Timestamp::from_millisecond(milliseconds).map_err(|error| sqlx::Error::Decode(error.into()))
}

/// Reads the columns whose types sqlx does not know.
trait Columns {
    fn maybe_word<T: FromStr<Err = strum::ParseError>>(&self, column: &str) -> Result<Option<T>>;
    fn word<T: FromStr<Err = strum::ParseError>>(&self, column: &str) -> Result<T>;
    fn json<T: serde::de::DeserializeOwned>(&self, column: &str) -> Result<T>;
}

impl Columns for SqliteRow {
    fn maybe_word<T: FromStr<Err = strum::ParseError>>(&self, column: &str) -> Result<Option<T>> {
        self.try_get::<Option<&str>, _>(column)?.map(|_| self.word(column)).transpose()
    }

    fn word<T: FromStr<Err = strum::ParseError>>(&self, column: &str) -> Result<T> {
        T::from_str(self.try_get(column)?).map_err(|error| sqlx::Error::Decode(error.into()))
    }

    /// NULL reads as JSON's `null`.
    fn json<T: serde::de::DeserializeOwned>(&self, column: &str) -> Result<T> {
        let text = self.try_get::<Option<&str>, _>(column)?.unwrap_or("null");
        serde_json::from_str(text).map_err(|error| sqlx::Error::Decode(error.into()))
    }
}

fn json(value: &impl serde::Serialize) -> String {
    serde_json::to_string(value).expect("what is stored is plain data")
}
