//! A commit's status: each forge's words for it, and the posts that bring it about.

use http::Method;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use url::Url;

use crate::{
    Error, Forge, Kind, Subject,
    address::{join, with_query},
    pulls::MergeRequest,
};

/// Of a description, and on GitLab of a link too.
const MAX_CHARS: usize = 255;
const MAX_GITHUB_CHARS: usize = 140;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Status {
    pub context: String,
    pub state: State,
    pub description: String,
    pub url: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum State {
    Pending,
    Running,
    Success,
    Failure,
    Error,
    Cancelled,
}

/// A status as a forge shows it.
#[derive(Clone, Debug, PartialEq)]
struct Shown {
    state: String,
    description: String,
    /// Empty for none.
    url: String,
}

impl Shown {
    fn new(kind: Kind, status: &Status) -> Self {
        let state = match (status.state, kind) {
            (State::Running, Kind::GitLab) => "running",
            (State::Failure | State::Error, Kind::GitLab) => "failed",
            (State::Cancelled, Kind::GitLab) => "canceled",
            (State::Pending | State::Running, _) => "pending",
            (State::Success, _) => "success",
            (State::Failure, _) => "failure",
            (State::Error | State::Cancelled, _) => "error",
        };
        // Better no link than no status.
        let url = status.url.clone().filter(|it| kind != Kind::GitLab || it.len() <= MAX_CHARS);
        let description = description(kind, &status.description);
        Self { state: state.into(), description, url: url.unwrap_or_default() }
    }

    /// `body` with this in it.
    fn fill(&self, mut body: Value) -> Value {
        body["state"] = json!(self.state);
        body["description"] = json!(self.description);
        if !self.url.is_empty() {
            body["target_url"] = json!(self.url);
        }
        body
    }
}

/// Any forge's.
#[derive(Deserialize)]
struct Listed {
    id: u64,
    context: Option<String>,
    name: Option<String>,
    state: Option<String>,
    status: Option<String>,
    description: Option<String>,
    target_url: Option<String>,
}

impl Forge {
    /// Writes nothing if the commit's newest status of that context says this already. On GitLab an
    /// unfinished status keeps its description until its state or its link changes.
    pub async fn set_status(
        &self,
        commit: &str,
        about: &Subject,
        status: &Status,
    ) -> Result<(), Error> {
        let set = match self.kind {
            Kind::GitHub | Kind::Gitea => self.append_status(commit, status).await,
            Kind::GitLab => self.file_status(commit, about, status).await,
        };
        self.unless_invisible(set).await
    }

    async fn append_status(&self, commit: &str, status: &Status) -> Result<(), Error> {
        let mut list = self.address.repository(&["commits", commit, "statuses"]);
        if self.kind == Kind::Gitea {
            // Its usual order is by the second, and ties could fall between two pages.
            list.set_query(Some("sort=leastindex"));
        }
        let wanted = Shown::new(self.kind, status);
        if self.newest_status(&list, &status.context).await?.as_ref() == Some(&wanted) {
            return Ok(());
        }
        let body = wanted.fill(json!({ "context": status.context }));
        self.api.write(Method::POST, &self.address.repository(&["statuses", commit]), &body).await
    }

    /// GitLab shows a status on a merge request if it is filed under the source project and branch.
    async fn file_status(
        &self,
        commit: &str,
        about: &Subject,
        status: &Status,
    ) -> Result<(), Error> {
        let name = match about {
            Subject::Ref(name) => {
                let short = name.strip_prefix("refs/heads/").or(name.strip_prefix("refs/tags/"));
                short.unwrap_or(name).to_owned()
            }
            Subject::Pull(number) => {
                let request: MergeRequest = self.api.get(&self.pull_url(*number)).await?;
                if request.is_fork()
                    && let Some(id) = request.source_project_id
                {
                    let fork = self.address.root(&["projects", &id.to_string()]);
                    match self.move_status(&fork, &request.source_branch, commit, status).await {
                        // Few forks have the token's user as a member.
                        Err(error) if error.is(&[403, 404]) => {}
                        moved => return moved,
                    }
                }
                // A fork's `main` must not pass for ours.
                if request.is_fork() { self.head_ref(*number) } else { request.source_branch }
            }
        };
        self.move_status(&self.address.repository(&[]), &name, commit, status).await
    }

    async fn move_status(
        &self,
        project: &Url,
        branch: &str,
        commit: &str,
        status: &Status,
    ) -> Result<(), Error> {
        let list = join(project, &["repository", "commits", commit, "statuses"]);
        let list = with_query(list, &[("name", &status.context), ("ref", branch)]);
        let newest = self.newest_status(&list, &status.context).await?;
        let url = join(project, &["statuses", commit]);
        for step in gitlab_steps(newest, Shown::new(self.kind, status)) {
            let body = step.fill(json!({ "name": status.context, "ref": branch }));
            match self.api.write(Method::POST, &url, &body).await {
                // The list was behind: the status is unfinished already, as it should be.
                Err(Error::Refused { said, .. })
                    if is_unfinished(&step) && said.contains("Cannot transition") => {}
                written => written?,
            }
        }
        Ok(())
    }

    async fn newest_status(&self, list: &Url, context: &str) -> Result<Option<Shown>, Error> {
        let all = self.api.list::<Listed>(list).await?.into_iter();
        let ours = all.filter(|it| it.context.as_deref().or(it.name.as_deref()) == Some(context));
        Ok(ours.max_by_key(|it| it.id).map(|it| Shown {
            state: it.state.or(it.status).unwrap_or_default(),
            description: it.description.unwrap_or_default(),
            url: it.target_url.unwrap_or_default(),
        }))
    }
}

/// GitLab moves an unfinished status only forwards, and starts a new one after a finished one.
fn gitlab_steps(newest: Option<Shown>, wanted: Shown) -> Vec<Shown> {
    let Some(newest) = newest else { return vec![wanted] };
    let is_forwards = newest.state == "pending" && wanted.state == "running";
    if newest == wanted {
        vec![]
    } else if !is_unfinished(&newest) || !is_unfinished(&wanted) || is_forwards {
        vec![wanted]
    } else if newest.state == wanted.state && newest.url == wanted.url {
        // New words are not worth a pipeline that shows as cancelled for a moment.
        vec![]
    } else {
        vec![Shown { state: "canceled".into(), ..newest }, wanted]
    }
}

fn is_unfinished(status: &Shown) -> bool {
    matches!(status.state.as_str(), "pending" | "running")
}

/// One trimmed line that fits.
fn description(kind: Kind, text: &str) -> String {
    let limit = if kind == Kind::GitHub { MAX_GITHUB_CHARS } else { MAX_CHARS };
    let mut line = text.replace(char::is_control, " ");
    if kind == Kind::GitHub {
        // It refuses characters of four bytes.
        line = line.replace(|it: char| it.len_utf8() == 4, "\u{fffd}");
    }
    match line.trim() {
        line if line.chars().count() <= limit => line.into(),
        line => line.chars().take(limit - 1).chain(['…']).collect(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_description_is_one_line_that_fits() {
        assert_eq!(description(Kind::GitHub, &"é".repeat(140)), "é".repeat(140));
        assert_eq!(description(Kind::GitHub, &"é".repeat(141)), "é".repeat(139) + "…");
        assert_eq!(description(Kind::GitLab, &"🐛".repeat(300)), "🐛".repeat(254) + "…");
        assert_eq!(description(Kind::GitHub, " a\n🐛 "), "a \u{fffd}");
    }

    #[test]
    fn only_success_is_green() {
        let words = |kind| {
            use State::*;
            [Pending, Running, Success, Failure, Error, Cancelled].map(|state| {
                let (context, description) = Default::default();
                Shown::new(kind, &Status { context, state, description, url: None }).state
            })
        };
        assert_eq!(words(Kind::GitHub).join(" "), "pending pending success failure error error");
        assert_eq!(words(Kind::GitLab).join(" "), "pending running success failed failed canceled");
    }

    #[test]
    fn gitlab_is_asked_for_no_impossible_move() {
        // State, link and description.
        let shown = |text: &str| {
            let [state, url, description] = text.split(' ').collect::<Vec<_>>()[..] else {
                panic!()
            };
            Shown { state: state.into(), url: url.into(), description: description.into() }
        };
        for (newest, wanted, expected) in [
            (None, "pending 1 a", "pending"),
            (Some("pending 1 a"), "pending 1 a", ""),
            (Some("pending 1 a"), "running 1 b", "running"),
            (Some("running 1 a"), "running 1 b", ""),
            (Some("running 1 a"), "running 2 a", "canceled running"),
            (Some("running 1 a"), "pending 1 a", "canceled pending"),
            (Some("running 1 a"), "failed 1 b", "failed"),
            (Some("failed 1 a"), "failed 1 a", ""),
            (Some("failed 1 a"), "failed 1 b", "failed"),
            (Some("success 1 a"), "pending 2 a", "pending"),
        ] {
            let steps = gitlab_steps(newest.map(shown), shown(wanted));
            let states: Vec<_> = steps.into_iter().map(|it| it.state).collect();
            assert_eq!(states.join(" "), expected, "{newest:?} to {wanted}");
        }
    }
}
