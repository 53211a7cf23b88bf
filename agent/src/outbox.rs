//! Queues an attempt's logs and results, and sends them in order until they are acknowledged.
//!
//! Checks never wait for the coordinator, so work goes on while it restarts.

use std::{sync::Arc, time::Duration};

use kernelyard_model::{Activity, CheckResult, Facts, HealthFailure, InputFingerprint};
use kernelyard_proto::{
    Connection, PIECE_BYTES, SHORT_LOG_BYTES, describe, encode_all, persist, v1,
};
use kernelyard_toolchains::Progress;
use prost::bytes::Bytes;
use tokio::sync::{mpsc, watch};
use tonic::Code;

enum Message {
    Log(v1::AppendLogRequest),
    Results(Box<v1::DeliverRequest>),
    InputFingerprint(v1::RememberRequest),
    HealthFailure(v1::ReportHealthFailureRequest),
    HandBack(v1::HandBackRequest),
}

pub(crate) struct Outbox {
    pub ticket: v1::Ticket,
    /// The queue of messages. It can be unbounded because the sizes of logs and artifacts are capped.
    messages: mpsc::UnboundedSender<Message>,
    activity: watch::Sender<Activity>,
}

impl Outbox {
    /// Returns the outbox and the future that sends its messages. The future ends once the outbox
    /// is dropped and its queue is empty.
    pub(crate) fn new(
        coordinator: Connection,
        ticket: v1::Ticket,
    ) -> (Self, impl Future<Output = ()>) {
        let (messages, queue) = mpsc::unbounded_channel();
        let (activity, activities) = watch::channel(Activity::default());
        let outbox = Self { ticket: ticket.clone(), messages, activity };
        let courier = async move {
            tokio::select! {
                () = send_messages(&coordinator, queue) => {}
                never = send_activity(&coordinator, ticket, activities) => match never {},
            }
        };
        (outbox, courier)
    }

    pub(crate) fn log(&self, step: usize, offset: usize, data: Vec<u8>) {
        let (ticket, data) = (Some(self.ticket.clone()), data.into());
        self.post(Message::Log(v1::AppendLogRequest {
            ticket,
            step: step as u32,
            offset: offset as u64,
            data,
            artifact: None,
        }));
    }

    pub(crate) fn artifact(&self, step: u32, index: u32, contents: &Bytes) {
        for start in (0..contents.len()).step_by(PIECE_BYTES) {
            let (ticket, data) = (
                Some(self.ticket.clone()),
                contents.slice(start..contents.len().min(start + PIECE_BYTES)),
            );
            self.post(Message::Log(v1::AppendLogRequest {
                ticket,
                step,
                offset: start as u64,
                data,
                artifact: Some(index),
            }));
        }
    }

    pub(crate) fn deliver(
        &self,
        first_step: usize,
        checks: Vec<CheckResult>,
        facts: &Facts,
        disk_full: bool,
    ) {
        self.post(Message::Results(Box::new(v1::DeliverRequest {
            ticket: Some(self.ticket.clone()),
            first_step: first_step as u32,
            checks: encode_all(checks),
            facts: Some(facts.clone().into()),
            disk_full,
            short_logs: Default::default(),
        })));
    }

    pub(crate) fn offer_as_cached_build(&self, input_fingerprint: InputFingerprint) {
        let (ticket, input_fingerprint) =
            (Some(self.ticket.clone()), Some(input_fingerprint.into()));
        self.post(Message::InputFingerprint(v1::RememberRequest { ticket, input_fingerprint }));
    }

    pub(crate) fn report_health_failure(&self, gpus: Vec<HealthFailure>, after_use: bool) {
        let (ticket, gpus) = (Some(self.ticket.clone()), encode_all(gpus));
        self.post(Message::HealthFailure(v1::ReportHealthFailureRequest {
            ticket,
            gpus,
            after_use,
        }));
    }

    pub(crate) fn hand_back(&self, reason: &str) {
        let (ticket, reason) = (Some(self.ticket.clone()), reason.to_owned());
        self.post(Message::HandBack(v1::HandBackRequest { ticket, reason }));
    }

    pub(crate) fn announce(&self, text: impl Into<String>) {
        self.activity.send_replace(Activity::new(text));
    }

    pub(crate) fn announce_wait_for_slot(&self) {
        let activity = Activity { waiting: true, ..Activity::new("waiting: it needs a free slot") };
        self.activity.send_replace(activity);
    }

    pub(crate) fn progress(&self) -> Progress {
        let activity = self.activity.clone();
        Arc::new(move |news| drop(activity.send_replace(news)))
    }

    fn post(&self, message: Message) {
        // Sending fails only if the receiver has stopped, which means that this attempt no longer
        // counts.
        let _ = self.messages.send(message);
    }
}

async fn send_messages(coordinator: &Connection, mut queue: mpsc::UnboundedReceiver<Message>) {
    let mut next = None;
    while let Some(mut message) = if next.is_some() { next.take() } else { queue.recv().await } {
        next = queue.try_recv().ok();
        if let (Message::Log(log), Some(Message::Results(results))) = (&message, &mut next)
            && let Some(text) = as_short(log, results)
        {
            results.short_logs.insert(log.step, text);
            message = next.take().unwrap_or(message);
        }
        let send = || async {
            match &message {
                Message::Log(request) => {
                    coordinator.link().append_log(request.clone()).await.map(drop)
                }
                Message::Results(request) => {
                    coordinator.link().deliver((**request).clone()).await.map(drop)
                }
                Message::InputFingerprint(request) => {
                    coordinator.link().remember(request.clone()).await.map(drop)
                }
                Message::HandBack(request) => {
                    coordinator.link().hand_back(request.clone()).await.map(drop)
                }
                Message::HealthFailure(request) => {
                    coordinator.link().report_health_failure(request.clone()).await.map(drop)
                }
            }
        };
        match persist(send).await {
            Ok(()) => {}
            Err(status) if status.code() == Code::FailedPrecondition => return,
            Err(status) => {
                tracing::error!("the coordinator refused a message: {}", describe(&status))
            }
        }
    }
}

/// Returns the text of `log` if it is a check's whole log and is short enough to go in the same
/// call as `results`. A first chunk is the whole log if the check's result comes next.
fn as_short(log: &v1::AppendLogRequest, results: &v1::DeliverRequest) -> Option<String> {
    // Artifacts are pruned together with their check's log, so that log must go to the object store.
    let has_artifacts = results
        .facts
        .iter()
        .flat_map(|facts| &facts.artifacts)
        .any(|artifact| artifact.step == log.step);
    let is_whole = !has_artifacts
        && log.offset == 0
        && log.step == results.first_step
        && !results.checks.is_empty();
    let is_short = is_whole && log.data.len() <= SHORT_LOG_BYTES && !log.data.contains(&0);
    is_short.then(|| String::from_utf8(log.data.to_vec()).ok()).flatten()
}

async fn send_activity(
    coordinator: &Connection,
    ticket: v1::Ticket,
    mut activities: watch::Receiver<Activity>,
) -> std::convert::Infallible {
    while activities.changed().await.is_ok() {
        // Wait before the call, so that short-lived activities are never reported.
        tokio::time::sleep(Duration::from_millis(100)).await;
        let activity = Some(activities.borrow_and_update().clone().into());
        let request = v1::ReportActivityRequest { ticket: Some(ticket.clone()), activity };
        // Errors are ignored: the activity is only for display, and a newer activity will follow.
        let _ = coordinator.link().report_activity(request).await;
    }
    std::future::pending().await
}
