//! The scheduler: the one task that writes to the store.
//!
//! Every input is an [`Event`]. Those that arrive together are decided in one transaction, and
//! none is acknowledged before it has been committed.

mod batch;
mod endings;
mod placement;
mod questions;
#[cfg(test)]
mod tests;

use std::time::Duration;

use kernelyard_matrix::{AttemptId, CheckResult, Facts, Node, RunId};
use tokio::sync::{mpsc, oneshot, watch};
use tonic::Status;

use self::batch::Decider;
pub(crate) use self::placement::Class;
use crate::{
    Error,
    owner::Owner,
    store::{NewRun, Store},
};

/// How often the scheduler looks at the clock, and at what other processes have done.
const TICK: Duration = Duration::from_millis(500);
const LARGEST_BATCH: usize = 256;

pub(crate) enum Event {
    Submit(Box<NewRun>),
    Cancel(RunId),
    Heard { agent: String, node: Node },
    Left { agent: String },
    Results { attempt: AttemptId, first_step: u32, checks: Vec<CheckResult>, facts: Facts },
}

type Receipt = oneshot::Sender<Result<(), Status>>;

/// A handle to the task, which ends when this is dropped.
pub(crate) struct Scheduler {
    events: mpsc::Sender<(Event, Receipt)>,
    decisions: watch::Sender<()>,
}

/// Wakes those who wait for the store to change.
pub(crate) struct Decisions(watch::Receiver<()>);

impl Decisions {
    /// Returns after the next batch, so within a tick.
    pub(crate) async fn next(&mut self) {
        if self.0.changed().await.is_err() {
            std::future::pending::<()>().await;
        }
    }
}

impl Scheduler {
    /// Recovers before it returns, so that nobody sees an orphaned run as running.
    pub(crate) async fn start(
        store: Store,
        owner: Owner,
        patience: Duration,
    ) -> Result<Self, Error> {
        let mut decider = Decider::new(owner, patience);
        commit(&store, &mut decider, Vec::new()).await?;

        let (events, mut inbox) = mpsc::channel::<(Event, Receipt)>(LARGEST_BATCH);
        let decisions = watch::Sender::new(());
        let decided = decisions.clone();
        tokio::spawn(async move {
            loop {
                let mut arrived = Vec::new();
                if tokio::time::timeout(TICK, inbox.recv_many(&mut arrived, LARGEST_BATCH)).await
                    == Ok(0)
                {
                    return;
                }
                let (events, receipts): (_, Vec<_>) = arrived.into_iter().unzip();
                let outcome = commit(&store, &mut decider, events).await;
                let outcome =
                    outcome.inspect_err(|error| tracing::error!("{error}")).map_err(Status::from);
                for receipt in receipts {
                    // A caller that has hung up will ask again.
                    let _ = receipt.send(outcome.clone());
                }
                decided.send_replace(());
            }
        });
        Ok(Self { events, decisions })
    }

    /// Returns once the event and all that follows from it are on disk.
    pub(crate) async fn send(&self, event: Event) -> Result<(), Status> {
        let (receipt, outcome) = oneshot::channel();
        let stopped = || Status::unavailable("the scheduler has stopped");
        self.events.send((event, receipt)).await.map_err(|_| stopped())?;
        outcome.await.map_err(|_| stopped())?
    }

    pub(crate) fn decisions(&self) -> Decisions {
        Decisions(self.decisions.subscribe())
    }
}

async fn commit(store: &Store, decider: &mut Decider, events: Vec<Event>) -> Result<(), Error> {
    let mut tx = store.write().await?;
    let now = tx.now().await?;
    decider.decide(&mut tx, now, events).await?;
    Ok(tx.commit().await?)
}
