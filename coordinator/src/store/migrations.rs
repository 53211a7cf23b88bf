//! Compiles the migrations into the program. sqlx has a macro for this, but it would make every
//! build compile sqlx and its dependencies twice.

use std::sync::LazyLock;

use include_dir::{Dir, File, include_dir};
use sqlx::{
    SqlSafeStr,
    migrate::{Migration, MigrationType, Migrator},
};

static FILES: Dir = include_dir!("$CARGO_MANIFEST_DIR/migrations");

pub(super) static MIGRATIONS: LazyLock<Migrator> = LazyLock::new(|| {
    let migrations = FILES.files().filter_map(migration);
    Migrator::with_migrations(migrations.collect())
});

/// Reads a file with a name such as `0001_runs.sql`.
fn migration(file: &'static File) -> Option<Migration> {
    let (version, name) = file.path().to_str()?.strip_suffix(".sql")?.split_once('_')?;
    let sql = file.contents_utf8()?.into_sql_str();
    Some(Migration::new(version.parse().ok()?, name.into(), MigrationType::Simple, sql, false))
}
