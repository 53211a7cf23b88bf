//! The scheduler: the one task that changes the state of runs, jobs and nodes.
//!
//! Every input is an [`Event`]. Events that arrive together are applied in one transaction, and
//! none is acknowledged before the commit. Each coordinator has a scheduler, and they take turns
//! through the database's write lock: a batch begins by reading what the others have changed.

mod batch;
mod completion;
mod departures;
mod evaluation;
mod fair_share;
mod health;
mod lane_order;
mod leases;
mod placement;
mod prefetching;
mod reservations;
mod retries;
mod runs;
#[cfg(test)]
mod tests;
mod trials;

use std::{
    collections::{BTreeMap, HashMap},
    time::Duration,
};

use kernelyard_model::{AttemptId, CheckResult, Facts, HealthFailure, JobId, RunId};
use tokio::{
    sync::{mpsc, oneshot, watch},
    task::JoinHandle,
    time::{Instant, timeout_at},
};
use tonic::Status;

pub(crate) use self::{
    batch::{Decider, Shared},
    evaluation::Evaluation,
};
use crate::{
    Error,
    store::{Agent, NewRun, Store},
};

const LARGEST_BATCH: usize = 1024;
/// If no batch is committed for this long, the scheduler is stuck waiting for the database.
const STALL: Duration = Duration::from_secs(10);

pub(crate) enum Event {
    /// Makes the scheduler read what other coordinators have changed.
    CatchUp,
    /// A new run, with its first evaluation.
    Submit(Box<NewRun>, Evaluation),
    Evaluated(RunId, Evaluation),
    /// Cancels a run. Holds the name of the caller who asked for that.
    Cancel(RunId, Option<String>),
    Heard {
        id: String,
        agent: Box<Agent>,
        running: Vec<AttemptId>,
    },
    Left {
        agent: String,
    },
    /// Another agent or a launcher has found that this agent is dead.
    Died {
        agent: String,
    },
    Results(Box<Results>),
    Unhealthy {
        attempt: AttemptId,
        gpus: Vec<HealthFailure>,
        after_use: bool,
    },
    HandedBack {
        attempt: AttemptId,
        reason: String,
    },
    /// The build tree that this attempt needs is damaged, or is missing from the object store.
    TreeMissing(AttemptId),
    Drain {
        node: String,
        reason: Option<String>,
        by: Option<String>,
    },
    Resume {
        node: String,
    },
}

pub(crate) struct Results {
    pub attempt: AttemptId,
    pub first_step: u32,
    pub checks: Vec<CheckResult>,
    /// The logs that are short enough to be stored in the database, by step.
    pub short_logs: BTreeMap<u32, String>,
    pub facts: Facts,
    pub disk_full: bool,
    /// The job of the cached build from which these results were copied.
    pub reused_from: Option<JobId>,
}

type Receipt = oneshot::Sender<Result<(), Status>>;

/// A handle to the scheduler's task, which ends when the handle is dropped.
pub(crate) struct Scheduler {
    events: mpsc::Sender<(Event, Receipt)>,
    /// When the last batch was committed, or None if it failed.
    decisions: watch::Sender<Option<Instant>>,
}

/// A subscription to the scheduler's batches, for callers that wait for the store to change.
pub(crate) struct Decisions(watch::Receiver<Option<Instant>>);

impl Decisions {
    /// Waits for the next batch, which comes within one tick.
    pub(crate) async fn next(&mut self) {
        if self.0.changed().await.is_err() {
            std::future::pending::<()>().await;
        }
    }
}

impl Scheduler {
    /// Starts the scheduler. Recovery finishes before this returns, so that no client sees an
    /// orphaned run as running.
    pub(crate) async fn start(store: Store, mut decider: Decider) -> Result<Self, Error> {
        if decider.owner.is_fleet() {
            // Search for damaged rows up front, because no query would find a job whose state
            // column is damaged.
            isolate_unreadable_rows(&store).await?;
        }
        commit(&store, &mut decider, &[]).await?;
        let mut recovered = Vec::new();
        for &run in &decider.due.runs {
            recovered.extend(evaluate(&store, run, decider.due.idle_slots).await);
        }
        if !recovered.is_empty() {
            commit(&store, &mut decider, &recovered).await?;
        }

        let (events, mut inbox) = mpsc::channel::<(Event, Receipt)>(LARGEST_BATCH);
        let decisions = watch::Sender::new(Some(Instant::now()));
        let decided = decisions.clone();
        let mut evaluators = Evaluators { running: HashMap::new(), events: events.downgrade() };
        tokio::spawn(async move {
            while let Some(arrived) = gather(&mut inbox, store.tick(), decider.timing.linger).await
            {
                let (events, receipts): (Vec<_>, Vec<_>) = arrived.into_iter().unzip();
                let whole = commit(&store, &mut decider, &events).await;
                for (event, receipt) in events.chunks(1).zip(receipts) {
                    let outcome = match &whole {
                        // Retry the events one by one, so that an event that the database rejects
                        // does not fail the others.
                        Err(error) if error.is_refusal() && events.len() > 1 => {
                            commit(&store, &mut decider, event).await.map_err(Status::from)
                        }
                        Err(error) => Err(Status::unavailable(error.to_string())),
                        Ok(()) => Ok(()),
                    };
                    // A caller that has hung up will ask again.
                    let _ = receipt.send(outcome);
                }
                decided.send_replace(whole.is_ok().then(Instant::now));
                // After a failure, the next tick tries again.
                if whole.is_ok() {
                    evaluators.start_due(&store, &decider, &events);
                }
            }
        });
        Ok(Self { events, decisions })
    }

    /// Sends an event and waits until it is committed. Any evaluation that the event causes comes
    /// later.
    pub(crate) async fn send(&self, event: Event) -> Result<(), Status> {
        self.post(event).await?.await
    }

    /// Queues an event, and returns a future that resolves once the event is committed.
    pub(crate) async fn post(
        &self,
        event: Event,
    ) -> Result<impl Future<Output = Result<(), Status>> + use<>, Status> {
        let (receipt, outcome) = oneshot::channel();
        let stopped = || Status::unavailable("the scheduler has stopped");
        self.events.send((event, receipt)).await.map_err(|_| stopped())?;
        Ok(async move { outcome.await.map_err(|_| stopped())? })
    }

    pub(crate) fn is_working(&self) -> bool {
        self.decisions.borrow().is_some_and(|at| at.elapsed() < STALL)
    }

    /// Returns only if the scheduler's task has panicked.
    pub(crate) async fn stopped(&self) {
        self.events.closed().await;
    }

    pub(crate) fn decisions(&self) -> Decisions {
        Decisions(self.decisions.subscribe())
    }
}

/// The tasks that are evaluating runs, one for each run.
struct Evaluators {
    running: HashMap<RunId, JoinHandle<()>>,
    events: mpsc::WeakSender<(Event, Receipt)>,
}

impl Evaluators {
    fn start_due(&mut self, store: &Store, decider: &Decider, last_batch: &[Event]) {
        for event in last_batch {
            if let Event::Evaluated(run, _) = event {
                self.running.remove(run);
            }
        }
        self.running.retain(|_, task| !task.is_finished());
        for &run in &decider.due.runs {
            self.running.entry(run).or_insert_with(|| {
                let (store, events, idle_slots) =
                    (store.clone(), self.events.clone(), decider.due.idle_slots);
                tokio::spawn(async move {
                    let Some(event) = evaluate(&store, run, idle_slots).await else { return };
                    let (receipt, applied) = oneshot::channel();
                    // If the event is lost, the run stays marked and is evaluated again.
                    if let Some(events) = events.upgrade() {
                        let _ = events.send((event, receipt)).await;
                    }
                    let _ = applied.await;
                })
            });
        }
    }
}

/// Evaluates a run. Returns None if the run cannot be read, and ends the run if the cause is a
/// damaged row.
async fn evaluate(store: &Store, run: RunId, idle_slots: usize) -> Option<Event> {
    let handled = match Evaluation::of_run(store, run, idle_slots).await {
        Ok(evaluation) => return Some(Event::Evaluated(run, evaluation)),
        Err(error) if error.is_unreadable_row() => isolate_unreadable_rows(store).await,
        Err(error) => Err(error),
    };
    if let Err(error) = handled {
        tracing::error!(%run, "cannot evaluate a run: {error}");
    }
    None
}

async fn isolate_unreadable_rows(store: &Store) -> Result<(), Error> {
    let mut tx = store.write().await?;
    tx.isolate_unreadable_rows().await?;
    Ok(tx.commit().await?)
}

/// Collects the next batch, which is empty if no event arrives within `tick`. Returns None once the
/// channel is closed.
async fn gather(
    inbox: &mut mpsc::Receiver<(Event, Receipt)>,
    tick: Duration,
    linger: Duration,
) -> Option<Vec<(Event, Receipt)>> {
    let (mut arrived, mut deadline) = (Vec::new(), Instant::now() + tick);
    while arrived.len() < LARGEST_BATCH
        && arrived.iter().all(|entry| matches!(entry, (Event::Heard { .. }, _)))
    {
        let room = LARGEST_BATCH - arrived.len();
        match timeout_at(deadline, inbox.recv_many(&mut arrived, room)).await {
            Ok(0) => return None,
            Ok(_) => deadline = deadline.min(Instant::now() + linger),
            Err(_) => break,
        }
    }
    Some(arrived)
}

async fn commit(store: &Store, decider: &mut Decider, events: &[Event]) -> Result<(), Error> {
    let _timer = decider.metrics.batch_seconds.start_timer();
    let mut committed = decide(store, decider, events).await;
    if committed.as_ref().is_err_and(Error::is_unreadable_row) {
        isolate_unreadable_rows(store).await?;
        committed = decide(store, decider, events).await;
    }
    committed.inspect_err(|error| tracing::error!("{error}"))
}

async fn decide(store: &Store, decider: &mut Decider, events: &[Event]) -> Result<(), Error> {
    let mut tx = store.write().await?;
    let now = tx.now().await?;
    Ok(decider.decide(tx, now, events).await?)
}
