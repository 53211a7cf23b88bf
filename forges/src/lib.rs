//! GitHub, GitLab and Gitea (or Forgejo) behind one small interface: what is open, who said
//! what, posts that can be repeated without harm, and hooks. It knows nothing of runs.

mod address;
mod api;
mod comments;
mod error;
mod hook;
mod pipelines;
mod pulls;
mod statuses;
mod users;

use std::{fmt, time::Duration};

use serde::{Deserialize, Serialize};
use tokio::sync::OnceCell;
use url::Url;

use crate::{address::Address, api::Api};
pub use crate::{
    comments::Comment,
    error::Error,
    hook::{Hook, read_hook},
    pulls::Pull,
    statuses::{State, Status},
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Kind {
    GitHub,
    GitLab,
    #[serde(alias = "forgejo")]
    Gitea,
}

impl Kind {
    /// What the well-known hosts run.
    pub fn of_host(repository: &Url) -> Option<Self> {
        match repository.host_str()?.trim_start_matches("www.") {
            "github.com" => Some(Self::GitHub),
            host if host.ends_with(".ghe.com") => Some(Self::GitHub),
            "gitlab.com" => Some(Self::GitLab),
            "codeberg.org" | "gitea.com" => Some(Self::Gitea),
            _ => None,
        }
    }
}

/// What a status or a hook is about.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Subject {
    Pull(u64),
    /// The full name: `refs/heads/…` or `refs/tags/…`.
    Ref(String),
}

/// One repository, as one token sees it.
pub struct Forge {
    kind: Kind,
    address: Address,
    api: Api,
    own_id: OnceCell<u64>,
}

impl Forge {
    /// `repository` is the http(s) clone or web URL. The API's root follows from it, unless `api`
    /// gives it.
    pub fn new(kind: Kind, repository: &Url, api: Option<Url>, token: &str) -> Result<Self, Error> {
        Ok(Self {
            kind,
            address: Address::new(kind, repository, api)?,
            api: Api::new(kind, token)?,
            own_id: OnceCell::new(),
        })
    }

    /// The user name that goes with the token as git's HTTP password.
    pub fn git_user(&self) -> &'static str {
        match self.kind {
            Kind::GitHub => "x-access-token",
            Kind::GitLab | Kind::Gitea => "oauth2",
        }
    }

    /// Where the repository keeps a pull's head, a fork's too. It can lag behind [`Pull::commit`].
    pub fn head_ref(&self, pull: u64) -> String {
        match self.kind {
            Kind::GitHub | Kind::Gitea => format!("refs/pull/{pull}/head"),
            Kind::GitLab => format!("refs/merge-requests/{pull}/head"),
        }
    }

    /// Whether a status belongs to a pipeline, so that a new pipeline needs it posted again.
    pub fn has_pipelines(&self) -> bool {
        self.kind == Kind::GitLab
    }

    /// The least time to leave between two writes.
    pub fn pace(&self) -> Duration {
        Duration::from_millis(match self.kind {
            Kind::GitHub => 1000,
            Kind::GitLab => 250,
            Kind::Gitea => 100,
        })
    }
}

impl fmt::Debug for Forge {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "Forge({:?}, {})", self.kind, self.address.repository(&[]))
    }
}

/// A real payload of GitHub's for each file of the samples, which are no part of the repository.
#[cfg(test)]
fn samples() -> Vec<(String, Vec<u8>)> {
    use std::{fs, path::PathBuf};
    let samples = PathBuf::from(
        std::env::var_os("KERNELYARD_SAMPLES").expect("KERNELYARD_SAMPLES is not set"),
    );
    let files = fs::read_dir(samples.join("github")).unwrap().map(Result::unwrap);
    let read: Vec<_> = files
        .map(|it| (it.file_name().into_string().unwrap(), fs::read(it.path()).unwrap()))
        .filter(|(name, _)| name.ends_with(".json"))
        .collect();
    assert!(!read.is_empty());
    read
}
