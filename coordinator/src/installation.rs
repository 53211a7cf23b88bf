//! A database and its objects belong together, and each coordinator of a fleet must have both.

use std::time::Duration;

use sqlx::{Connection, PgConnection};
use tokio::time::{sleep, timeout};

use crate::{
    Error,
    objects::Objects,
    store::{Store, Tx},
};

const CHECK_LEAD_EVERY: Duration = Duration::from_secs(1);
/// Far less than the database waits before it lets another coordinator lead.
const CHECK_LIMIT: Duration = Duration::from_secs(5);

/// Returns the installation's id. The first coordinator founds it.
pub(crate) async fn join(store: &Store, objects: &Objects) -> Result<String, Error> {
    let mut tx = store.write().await?;
    if let Some(id) = check(&mut tx, objects).await? {
        return Ok(id);
    }
    check_vacant(objects).await?;
    found(tx, objects).await
}

/// Refuses `objects` that are not those of the database. Returns the id, if there is one yet.
pub(crate) async fn check(tx: &mut Tx, objects: &Objects) -> Result<Option<String>, Error> {
    let id = tx.installation().await?;
    let are_its_own = match &id {
        Some(id) => objects.installations().await?.contains(id),
        // Local runs keep theirs in the home.
        None => !objects.is_bucket() || tx.runs(None, 1).await?.is_empty(),
    };
    if are_its_own { Ok(id) } else { Err(Error::OtherObjects(objects.place.clone())) }
}

/// Two fleets in one bucket would remove each other's trees and sources. A home has a lock for that.
pub(crate) async fn check_vacant(objects: &Objects) -> Result<(), Error> {
    match objects.is_bucket() && !objects.installations().await?.is_empty() {
        true => Err(Error::ObjectsInUse(objects.place.clone())),
        false => Ok(()),
    }
}

pub(crate) async fn found(mut tx: Tx, objects: &Objects) -> Result<String, Error> {
    let id = format!("{:.12}", uuid::Uuid::new_v4().simple().to_string());
    tx.found_installation(&id).await?;
    objects.mark(&id).await?;
    tx.commit().await?;
    Ok(id)
}

/// Does `work` whenever this coordinator is the one that leads, and drops it when it no longer is.
pub(crate) async fn lead<F: Future>(store: &Store, work: impl Fn() -> F) {
    loop {
        if let Ok(connection) = store.take_lead().await {
            tracing::info!("this coordinator leads");
            tokio::select! {
                _ = work() => return,
                () = loss_of(connection) => tracing::warn!("this coordinator has lost the lead"),
            }
        }
        sleep(CHECK_LEAD_EVERY).await;
    }
}

async fn loss_of(connection: Option<PgConnection>) {
    let Some(mut connection) = connection else { return std::future::pending().await };
    while let Ok(Ok(())) = timeout(CHECK_LIMIT, connection.ping()).await {
        sleep(CHECK_LEAD_EVERY).await;
    }
}
