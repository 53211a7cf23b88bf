//! What a forge is to be told when a watch changes.

use itertools::Itertools;
use kernelyard_dashboards::comment::{self, Part};
use kernelyard_forges::{State, Status, Subject};

use super::watch::{Ask, TrackedRef, weight};
use crate::{outbox::Post, project::Project, trouble::Result};

impl Project {
    /// `old` is as it was stored, and as it is now that its runs have been cancelled.
    pub(super) async fn posts(
        &self,
        old: Option<(&TrackedRef, &TrackedRef)>,
        new: Option<&TrackedRef>,
        others: &[&TrackedRef],
    ) -> Result<Vec<(String, Post)>> {
        let shown = |it: &TrackedRef| (it.head.clone(), it.is_held, it.pipeline, it.asks.clone());
        if self.remote.is_none() || old.map(|it| shown(it.0)) == new.map(shown) {
            return Ok(Vec::new());
        }
        let standing = new.filter(|it| it.standing().is_some());
        let mut posts = Vec::from_iter(standing.and_then(|it| self.status(it, Some(it), others)));
        // A verdict stays when its pull request or branch goes. Only what was pending is settled.
        if let Some((stored, last)) = old
            && standing.is_none_or(|it| !shares_status(it, last))
            && matches!(stored.standing(), Some((State::Pending | State::Running, _)))
        {
            let has_heir =
                others.iter().any(|it| shares_status(it, last) && it.standing().is_some());
            posts.extend(self.status(last, (!has_heir && !last.is_held).then_some(last), others));
        }
        // One that is closed has its comment settled too.
        let said = new.or(old.filter(|(stored, last)| stored != last).map(|it| it.1));
        if let Some(watch @ &TrackedRef { subject: Subject::Pull(pull), has_comment: true, .. }) =
            said
        {
            posts.push(Post::Comment { pull, body: self.comment(watch).await? });
        }
        Ok(posts.into_iter().map(Post::placed).collect())
    }

    /// The status that `about` has a share in: the worst of `own` and of the others that have.
    fn status(
        &self,
        about: &TrackedRef,
        own: Option<&TrackedRef>,
        others: &[&TrackedRef],
    ) -> Option<Post> {
        let all =
            others.iter().copied().filter(|it| shares_status(it, about)).chain(own).collect_vec();
        // A stranger is not to hold up a gate by offering the same commit to the same branch.
        let is_idle_twin = |it: &TrackedRef| {
            it.is_held
                && all
                    .iter()
                    .any(|other| !other.asks.is_empty() && other.target_name() == it.target_name())
        };
        let standings = all
            .iter()
            .filter(|it| !is_idle_twin(it))
            .filter_map(|it| Some((it, it.standing()?)))
            .collect_vec();
        let (worst, (state, words)) =
            standings.iter().max_by_key(|(_, (state, _))| weight(*state))?;
        // A plain run must not pass for the gate that a merge requires.
        let kind = if about.target.is_some() { "" } else { " (push)" };
        Some(Post::Status {
            commit: about.head.commit.clone(),
            status: Status {
                context: format!("kernelyard/{}{kind}", self.name),
                state: *state,
                description: words.clone(),
                url: worst.heaviest().and_then(|ask| self.site.run(ask.run?)),
            },
            about: standings.iter().map(|(it, _)| it.subject.clone()).collect(),
        })
    }

    async fn comment(&self, watch: &TrackedRef) -> Result<String> {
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

fn shares_status(one: &TrackedRef, other: &TrackedRef) -> bool {
    one.head.commit == other.head.commit && one.target.is_some() == other.target.is_some()
}
