//! What a forge is to be told when a watch changes.

use itertools::Itertools;
use kernelyard_dashboards::comment::{self, Part};
use kernelyard_forges::{State, Status, Subject};

use super::watch::{Ask, Watch, weight};
use crate::{outbox::Post, project::Project, trouble::Result};

impl Project {
    pub(super) async fn posts(
        &self,
        old: Option<&Watch>,
        new: Option<&Watch>,
        others: &[&Watch],
    ) -> Result<Vec<(String, Post)>> {
        let [before, after] = [old, new].map(|it| it.map(|it| (&it.head, it.is_held, &it.asks)));
        if self.remote.is_none() || before == after {
            return Ok(Vec::new());
        }
        let told = old.into_iter().chain(new).filter(|it| it.standing().is_some());
        let status = |commit: &String| {
            let on_it = others.iter().copied().chain(new).filter(|it| it.head.commit == *commit);
            let statuses = match self.statuses(on_it.collect()) {
                none if none.is_empty() => vec![self.abandonment(old?, new)?],
                statuses => statuses,
            };
            Some(Post::Status { commit: commit.clone(), statuses })
        };
        let mut posts = told.map(|it| &it.head.commit).unique().filter_map(status).collect_vec();
        if let Some(watch @ &Watch { subject: Subject::Pull(pull), has_comment: true, .. }) = new {
            posts.push(Post::Comment { pull, body: self.comment(watch).await? });
        }
        Ok(posts.into_iter().map(Post::placed).collect())
    }

    /// A commit has one status, so the worst of all that is done on it counts.
    fn statuses(&self, mut watches: Vec<&Watch>) -> Vec<Status> {
        // Or a stranger could hold up a pull request by opening another of the same commit.
        if watches.iter().any(|it| it.is_pull() && !it.asks.is_empty()) {
            watches.retain(|it| !it.is_held);
        }
        let standings = watches.iter().filter_map(|it| Some((*it, it.standing()?))).collect_vec();
        let worst = standings.iter().max_by_key(|(it, (state, _))| (weight(*state), it.is_pull()));
        let Some((worst, (state, words))) = worst else { return Vec::new() };
        let status = |(watch, _): &(&Watch, _)| self.status(watch, *state, words, worst.heaviest());
        standings.iter().map(status).collect()
    }

    /// For a commit that would otherwise stay pending for ever.
    fn abandonment(&self, old: &Watch, new: Option<&Watch>) -> Option<Status> {
        let why = match new {
            Some(new) if new.head != old.head => "Cancelled: a newer commit has taken its place",
            _ => "Cancelled: it is no longer asked for",
        };
        matches!(old.standing()?.0, State::Pending | State::Running)
            .then(|| self.status(old, State::Cancelled, why, old.heaviest()))
    }

    fn status(&self, watch: &Watch, state: State, words: &str, ask: Option<&Ask>) -> Status {
        Status {
            context: format!("kernelyard/{}", self.name),
            state,
            description: words.to_owned(),
            url: ask.and_then(|ask| self.site.run(ask.run?)),
            about: watch.subject.clone(),
        }
    }

    async fn comment(&self, watch: &Watch) -> Result<String> {
        if watch.is_held {
            return Ok(comment::approval(&watch.head.commit));
        }
        let mut parts = Vec::new();
        for Ask { plan, run, gist, is_over, .. } in &watch.asks {
            parts.push(match run {
                Some(run) => Part::Run(self.run(*run).await?.into()),
                None => Part::Remark { plan: plan.as_deref(), text: gist, is_over: *is_over },
            });
        }
        Ok(comment::verdicts(&self.site, &watch.head.commit, &parts))
    }
}
