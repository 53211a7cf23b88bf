//! A forge on loopback with the repository `acme/saxpy`, and what people do there.
//!
//! Gitea is the real one. GitHub and GitLab are stand-ins that enforce their limits.

mod git;
mod gitea;
pub(crate) mod http;
mod stand_in;
mod tour;

use std::path::Path;

use gitea::Gitea;
use stand_in::{GitHub, GitLab, StandIn};
pub(crate) use stand_in::{Held, PipelineKind};

const REPOSITORY: &str = "acme/saxpy";
const FORK: &str = "stranger/saxpy";
/// It owns the token, and has write access.
const BOT: &str = "bot";
const HOOK_SECRET: &str = "the-secret-of-the-hooks";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Brand {
    Gitea,
    GitHub,
    GitLab,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Person {
    /// Has write access.
    Maintainer,
    /// Can read, fork and comment.
    Stranger,
    /// GitHub's own bot, which pushes to the repository itself.
    Dependabot,
}

impl Person {
    fn login(self) -> &'static str {
        match self {
            Self::Maintainer => "maintainer",
            Self::Stranger => "stranger",
            Self::Dependabot => "dependabot[bot]",
        }
    }

    /// Where their branches are.
    fn repository(self) -> &'static str {
        match self {
            Self::Maintainer | Self::Dependabot => REPOSITORY,
            Self::Stranger => FORK,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Status {
    pub context: String,
    /// In GitHub's words: pending (also running), success, failure or error (also canceled).
    pub state: String,
    pub description: String,
    pub url: Option<String>,
}

/// Its server stops when it is dropped.
pub(crate) struct Site {
    brand: Brand,
    host: Host,
}

enum Host {
    Real(Gitea),
    StandIn(StandIn),
}

/// The two hosts have the same methods.
macro_rules! either {
    ($site:ident.$($call:tt)*) => {
        match &$site.host {
            Host::Real(host) => host.$($call)*,
            Host::StandIn(host) => host.$($call)*,
        }
    };
}

impl Site {
    /// The repository is empty, and reading it takes the token.
    pub(crate) fn start(brand: Brand) -> Self {
        let host = match brand {
            Brand::Gitea => Host::Real(Gitea::start()),
            Brand::GitHub => Host::StandIn(StandIn::start(&GitHub)),
            Brand::GitLab => Host::StandIn(StandIn::start(&GitLab)),
        };
        Self { brand, host }
    }

    /// A project's lines in the server's configuration.
    pub(crate) fn settings(&self) -> String {
        let forge = format!("{:?}", self.brand).to_lowercase();
        let (url, api, token) = (either!(self.url()), either!(self.api()), either!(self.token()));
        format!(
            "forge = \"{forge}\"\nrepository = \"{url}/{REPOSITORY}\"\napi = \"{api}\"\n\
             token = \"{token}\"\nhook_secret = \"{HOOK_SECRET}\"\n"
        )
    }

    pub(crate) fn token(&self) -> &str {
        either!(self.token())
    }

    /// Another token of the bot, which lacks one of the scopes that the manual lists.
    pub(crate) fn token_without(&self, scope: &str) -> String {
        let Host::Real(gitea) = &self.host else { panic!("only Gitea has scopes") };
        gitea.create_token(Some(scope))
    }

    /// In place of any earlier address. A hook that fails is not sent again.
    pub(crate) fn hook_to(&self, url: &str) {
        either!(self.hook_to(url));
    }

    /// By force, and a stranger's to their fork. Open pulls have followed when it returns.
    pub(crate) fn push(&self, by: Person, work_tree: &Path, refspec: &str) {
        either!(self.push(by, work_tree, refspec));
    }

    /// Against `main`.
    pub(crate) fn open_pull(&self, by: Person, branch: &str, title: &str) -> u64 {
        either!(self.open_pull(by, branch, title))
    }

    pub(crate) fn close_pull(&self, pull: u64) {
        either!(self.close_pull(pull));
    }

    pub(crate) fn label(&self, pull: u64, name: &str) {
        either!(self.label(pull, name));
    }

    pub(crate) fn comment(&self, by: Person, pull: u64, text: &str) {
        either!(self.comment(by, pull, text));
    }

    /// `acme/NAME`, with the `main` of `work_tree`. Returns its clone URL.
    pub(crate) fn add_repository(&self, name: &str, work_tree: &Path) -> String {
        either!(self.add_repository(name, work_tree));
        format!("{}/acme/{name}.git", either!(self.url()))
    }

    /// Every one that was ever posted, oldest first.
    pub(crate) fn statuses(&self, commit: &str) -> Vec<Status> {
        either!(self.statuses(commit))
    }

    /// As they read now.
    pub(crate) fn bot_comments(&self, pull: u64) -> Vec<String> {
        either!(self.bot_comments(pull))
    }

    /// Puts a pull into GitHub's merge queue. Returns the merge commit.
    pub(crate) fn enqueue(&self, pull: u64) -> String {
        assert_eq!(self.brand, Brand::GitHub, "no other has a merge queue");
        self.stand_in().enqueue(pull)
    }

    /// Starts a pipeline of GitLab's own CI for a merge request.
    pub(crate) fn start_pipeline(&self, pull: u64, kind: PipelineKind) {
        self.stand_in().start_pipeline(pull, kind);
    }

    /// The state of the bot's status in the pipeline that decides whether GitLab merges `pull`.
    pub(crate) fn pipeline_state(&self, pull: u64) -> Option<String> {
        self.stand_in().pipeline_state(pull)
    }

    /// GitLab counts a reaction as an update of the note.
    pub(crate) fn react_to_last_comment(&self) {
        self.stand_in().react_to_last_comment();
    }

    /// Writes are answered 404, as on GitHub when the token's user has no write access.
    pub(crate) fn set_read_only(&self, is_read_only: bool) {
        self.stand_in().set_read_only(is_read_only);
    }

    /// Sends every hook so far again, with its id. Returns the statuses: 0 where none came.
    pub(crate) fn redeliver(&self) -> Vec<u16> {
        self.stand_in().redeliver()
    }

    /// The next write is refused, and so is every call for `seconds` after it.
    pub(crate) fn limit_next_write(&self, seconds: u64) {
        self.stand_in().limit_next_write(seconds);
    }

    /// The API and git answer 503. People can still act, and hooks still go out.
    pub(crate) fn set_down(&self, is_down: bool) {
        self.stand_in().set_down(is_down);
    }

    /// The next write that takes effect gets no answer until the guard is dropped.
    pub(crate) fn hold_next_write(&self) -> Held {
        self.stand_in().hold_next_write()
    }

    /// Where the client should have known better.
    pub(crate) fn violations(&self) -> Vec<String> {
        match &self.host {
            Host::Real(_) => Vec::new(),
            Host::StandIn(host) => host.violations(),
        }
    }

    #[track_caller]
    fn stand_in(&self) -> &StandIn {
        match &self.host {
            Host::Real(_) => panic!("only a stand-in can do that"),
            Host::StandIn(host) => host,
        }
    }
}
