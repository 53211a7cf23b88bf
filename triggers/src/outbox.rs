//! What is to be said to a forge or a chat, and the courier that says it.
//!
//! A post is stored with the change that it tells of, and struck once it has arrived. If it is
//! repeated after a crash, a forge is found to show it already; a chat shows it twice.

use std::{collections::HashSet, sync::Arc, time::Duration};

use jiff::Timestamp;
use kernelyard_forges::{Status, Subject};
use kernelyard_matrix::printable;
use reqwest::{StatusCode, header};
use serde::{Deserialize, Serialize};
use url::Url;

use crate::{
    project::{BEAT, Project, new_key},
    trouble::{Result, Retries, Trouble},
};

/// About three days' worth. A post that the token may not make waits for any time.
const MOST_TRIES: u32 = 4000;
const CHAT_LIMIT: Duration = Duration::from_secs(30);
/// Slack takes a message a second.
const CHAT_PACE: Duration = Duration::from_secs(1);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Post {
    /// GitLab files it under each branch that it is about.
    Status {
        commit: String,
        status: Status,
        about: Vec<Subject>,
    },
    Comment {
        pull: u64,
        body: String,
    },
    Chat {
        text: String,
    },
}

impl Post {
    /// With its place, in which only the newest post is worth making.
    pub(crate) fn placed(mut self) -> (String, Self) {
        let (Self::Status { status: Status { description: text, .. }, .. }
        | Self::Comment { body: text, .. }
        | Self::Chat { text }) = &mut self;
        *text = printable(text).into_owned();
        let place = match &self {
            Self::Status { commit, status, .. } => format!("status/{commit}/{}", status.context),
            Self::Comment { pull, .. } => format!("comment/{pull}"),
            Self::Chat { .. } => format!("chat/{}", new_key()),
        };
        (place, self)
    }
}

impl Project {
    /// What its comment begins with.
    pub(crate) fn marker(&self) -> String {
        format!("<!-- kernelyard: {} -->", self.name)
    }
}

pub(crate) struct Courier {
    project: Arc<Project>,
    retries: Retries,
    /// The places whose last post the token was not allowed to make.
    refused: HashSet<String>,
}

impl Courier {
    pub(crate) fn new(project: Arc<Project>) -> Self {
        Self { project, retries: Retries::default(), refused: HashSet::new() }
    }

    pub(crate) async fn run(mut self) {
        loop {
            if let Err(trouble) = self.round(self.project.now().await).await {
                tracing::warn!("the outbox: {trouble}");
            }
            tokio::time::sleep(BEAT).await;
        }
    }

    async fn round(&mut self, now: Timestamp) -> Result<()> {
        let ledger = &self.project.ledger;
        let posts = ledger.outbox().await?;
        self.retries.retain(|place| posts.iter().any(|it| it.1 == place));
        // Of the statuses and of the comments, only the first that the token may not post is tried.
        let (mut is_chat_behind, mut refused_kinds) = (false, HashSet::new());
        for (id, place) in posts {
            let kind = place.split('/').next().unwrap_or_default().to_owned();
            if refused_kinds.contains(&kind) {
                continue;
            }
            if self.refused.contains(&place) && !self.retries.is_due(&place, now) {
                refused_kinds.insert(kind);
                continue;
            }
            let is_chat = kind == "chat";
            // Messages keep their order.
            let is_due = self.retries.is_due(&place, now) && !(is_chat && is_chat_behind);
            is_chat_behind |= is_chat && !is_due;
            let Some(post) = (if is_due { ledger.post(id).await? } else { None }) else { continue };
            self.refused.remove(&place);
            match self.deliver(&post).await {
                Err(trouble @ Trouble::ReadOnly(_)) => {
                    self.retries.note::<()>(&place, now, Err(trouble));
                    self.refused.insert(place);
                    refused_kinds.insert(kind);
                    continue;
                }
                Err(trouble @ Trouble::Passing(_))
                    if self.retries.failures(&place) < MOST_TRIES =>
                {
                    is_chat_behind |= is_chat;
                    self.retries.note::<()>(&place, now, Err(trouble));
                    continue;
                }
                Err(trouble) => tracing::error!("{place} is given up: {trouble}"),
                Ok(()) => {}
            }
            self.retries.note(&place, now, Ok(()));
            ledger.strike_post(id).await?;
        }
        Ok(())
    }

    /// A post to where the settings no longer lead is dropped.
    async fn deliver(&self, post: &Post) -> Result<()> {
        let project = &self.project;
        match (post, &project.remote, &project.settings.chat) {
            (Post::Status { commit, status, about }, Some(remote), _) => {
                for subject in about {
                    remote.write(remote.forge.set_status(commit, subject, status)).await?;
                }
                Ok(())
            }
            (Post::Comment { pull, body }, Some(remote), _) => {
                remote.write(remote.forge.set_comment(*pull, &project.marker(), body)).await
            }
            (Post::Chat { text }, _, Some(url)) => chat(url, text).await,
            _ => Ok(()),
        }
    }
}

async fn chat(url: &Url, text: &str) -> Result<()> {
    let send = async {
        // A redirected post would arrive as a read, and succeed.
        let client = reqwest::Client::builder().redirect(reqwest::redirect::Policy::none());
        let post = client.timeout(CHAT_LIMIT).build()?.post(url.clone());
        let body = serde_json::json!({ "text": text }).to_string();
        post.header(header::CONTENT_TYPE, "application/json").body(body).send().await
    };
    // The URL is a secret.
    let unreachable = |error: reqwest::Error| format!("the chat: {}", error.without_url());
    let status = send.await.map_err(unreachable).map_err(Trouble::Passing)?.status();
    tokio::time::sleep(CHAT_PACE).await;
    let refusal = format!("the chat has answered {status}; check the project's `chat`");
    match status {
        _ if status.is_success() => Ok(()),
        StatusCode::BAD_REQUEST | StatusCode::PAYLOAD_TOO_LARGE => Err(Trouble::Lasting(refusal)),
        _ => Err(Trouble::Passing(refusal)),
    }
}
