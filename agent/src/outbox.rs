//! What an attempt has to say, sent in order and until it is heard.
//!
//! Checks never wait for the coordinator, so work goes on while it restarts.

use std::{sync::Arc, time::Duration};

use kernelyard_matrix::{Activity, AttemptId, CheckResult, Facts};
use kernelyard_proto::{Connection, describe, encode_all, persist, v1};
use kernelyard_toolchains::Progress;
use tokio::sync::{mpsc, watch};
use tonic::Code;

enum Message {
    Log(v1::AppendLogRequest),
    Results(v1::DeliverRequest),
}

pub(crate) struct Outbox {
    attempt: AttemptId,
    /// Unbounded, but logs are capped.
    messages: mpsc::UnboundedSender<Message>,
    activity: watch::Sender<Activity>,
}

impl Outbox {
    /// The future does the sending, and ends once the outbox is dropped and empty.
    pub(crate) fn new(
        coordinator: Connection,
        attempt: AttemptId,
    ) -> (Self, impl Future<Output = ()>) {
        let (messages, queue) = mpsc::unbounded_channel();
        let (activity, activities) = watch::channel(Activity::default());
        let courier = async move {
            tokio::select! {
                () = send_messages(&coordinator, queue) => {}
                never = send_activity(&coordinator, attempt, activities) => match never {},
            }
        };
        (Self { attempt, messages, activity }, courier)
    }

    pub(crate) fn log(&self, step: usize, offset: usize, data: Vec<u8>) {
        let (attempt, data) = (Some(self.attempt.into()), data.into());
        self.post(Message::Log(v1::AppendLogRequest {
            attempt,
            step: step as u32,
            offset: offset as u64,
            data,
        }));
    }

    pub(crate) fn deliver(&self, first_step: usize, checks: Vec<CheckResult>, facts: &Facts) {
        self.post(Message::Results(v1::DeliverRequest {
            attempt: Some(self.attempt.into()),
            first_step: first_step as u32,
            checks: encode_all(checks),
            facts: Some(facts.clone().into()),
        }));
    }

    pub(crate) fn announce(&self, text: impl Into<String>) {
        self.activity.send_replace(Activity::new(text));
    }

    pub(crate) fn progress(&self) -> Progress {
        let activity = self.activity.clone();
        Arc::new(move |news| drop(activity.send_replace(news)))
    }

    fn post(&self, message: Message) {
        // The courier stops early only when this attempt no longer counts.
        let _ = self.messages.send(message);
    }
}

async fn send_messages(coordinator: &Connection, mut queue: mpsc::UnboundedReceiver<Message>) {
    while let Some(message) = queue.recv().await {
        let send = || async {
            match &message {
                Message::Log(request) => {
                    coordinator.link().append_log(request.clone()).await.map(drop)
                }
                Message::Results(request) => {
                    coordinator.link().deliver(request.clone()).await.map(drop)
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

async fn send_activity(
    coordinator: &Connection,
    attempt: AttemptId,
    mut activities: watch::Receiver<Activity>,
) -> std::convert::Infallible {
    while activities.changed().await.is_ok() {
        let activity = Some(activities.borrow_and_update().clone().into());
        let request = v1::ReportActivityRequest { attempt: Some(attempt.into()), activity };
        // It is only for show, and newer news will follow.
        let _ = coordinator.link().report_activity(request).await;
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
    std::future::pending().await
}
