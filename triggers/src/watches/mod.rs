//! Keeping the runs of each pull request, branch and tag as they should be.

mod orders;
mod polling;
mod posts;
mod watch;
mod wishes;

use std::{collections::BTreeSet, sync::Arc};

use itertools::Itertools;
use jiff::Timestamp;
use kernelyard_coordinator::Shelf;
use kernelyard_forges::{State, Subject};
use kernelyard_matrix::{RunId, RunState};
use kernelyard_sources::Refs;
use tokio::time::{Instant, timeout};

use self::{
    polling::Poll,
    watch::{Ask, Watch, name_of},
};
use crate::{
    project::{Project, pause_after, state_of},
    trouble::{Result, Retries, Trouble},
};

const LISTING: &str = "the repository";

pub(crate) struct Watcher {
    project: Arc<Project>,
    /// By [`name_of`] their subjects.
    watches: Shelf<Watch>,
    poll: Poll,
    /// What a hook or a poll has said to look at.
    unseen: BTreeSet<Subject>,
    looks: Retries<String>,
    steps: Retries<String>,
}

impl Watcher {
    pub(crate) fn new(project: Arc<Project>) -> Self {
        let (watches, poll) = (project.ledger.shelf("watch"), Poll::new(&project));
        let (unseen, looks, steps) = Default::default();
        Self { project, watches, poll, unseen, looks, steps }
    }

    pub(crate) async fn run(mut self) {
        loop {
            let (start, now) = (Instant::now(), self.project.now().await);
            if self.looks.is_due(&LISTING.to_owned(), now) {
                let looked = self.look_around(now).await;
                self.looks.note(LISTING.to_owned(), now, looked);
            }
            self.follow_all(now).await;
            // It is as well if no hook has come.
            let _ = timeout(pause_after(start), self.project.hooked.notified()).await;
        }
    }

    /// A hook is settled only by a look that began after it was stored.
    async fn look_around(&mut self, now: Timestamp) -> Result<()> {
        let hooks: Vec<(String, Subject)> = self.project.ledger.deliveries().await?;
        self.unseen.extend(hooks.iter().map(|(_, subject)| subject.clone()));
        let is_polling = self.poll.is_due(now);
        if !is_polling && self.due(now).is_empty() {
            return Ok(());
        }
        if is_polling {
            // Another coordinator may have left some unfinished.
            self.watches.load().await?;
        }
        let refs = self.project.repository.list().await?;
        if is_polling {
            self.poll(&refs, now).await?;
        }
        for subject in self.due(now) {
            let looked = self.look(&subject, &refs).await;
            if self.looks.note(name_of(&subject), now, looked).is_some() {
                self.unseen.remove(&subject);
            }
        }
        let seen = hooks.into_iter().filter(|(_, subject)| !self.unseen.contains(subject));
        let seen = seen.map(|(id, _)| id).collect_vec();
        if !seen.is_empty() {
            self.project.ledger.settle(&seen).await?;
        }
        Ok(())
    }

    fn due(&self, now: Timestamp) -> Vec<Subject> {
        self.unseen.iter().filter(|it| self.looks.is_due(&name_of(it), now)).cloned().collect()
    }

    async fn look(&mut self, subject: &Subject, refs: &Refs) -> Result<()> {
        let name = name_of(subject);
        let wish = self.project.wish(subject, refs, self.watches.get(&name)).await?;
        self.replace(name, wish).await
    }

    async fn follow_all(&mut self, now: Timestamp) {
        let open = self.watches.iter().filter(|(_, it)| it.asks.iter().any(|ask| !ask.is_over));
        for (name, watch) in open.map(|(name, it)| (name.to_owned(), it.clone())).collect_vec() {
            if self.steps.is_due(&name, now) {
                let followed = self.follow(&name, watch).await;
                self.steps.note(name, now, followed);
            }
        }
        self.steps.retain(|name| self.watches.get(name).is_some());
    }

    async fn follow(&mut self, name: &str, watch: Watch) -> Result<()> {
        let mut asks = Vec::new();
        for ask in &watch.asks {
            asks.push(if ask.is_over { ask.clone() } else { self.advance(&watch, ask).await? });
        }
        self.replace(name.to_owned(), Some(Watch { asks, ..watch })).await
    }

    async fn advance(&self, watch: &Watch, ask: &Ask) -> Result<Ask> {
        let id = match self.start(watch, ask).await {
            Err(Trouble::Lasting(why)) => return Ok(ask.clone().ended(State::Error, why)),
            started => started?,
        };
        let run = self.project.run(id).await?;
        let (state, is_over) = (state_of(&run), run.summary.state != RunState::Running);
        // The first block is told at once, and the others at the end.
        let is_told = state == ask.state && !is_over;
        let gist = if is_told { ask.gist.clone() } else { kernelyard_dashboards::gist(&run) };
        Ok(Ask { run: Some(id), state, gist, is_over, ..ask.clone() })
    }

    async fn start(&self, watch: &Watch, ask: &Ask) -> Result<RunId> {
        let (project, plan) = (&self.project, ask.plan.as_deref());
        let submit = async {
            let mut runs = project.coordinator.runs();
            Ok(match &watch.target {
                Some(target) => {
                    let ends = [&watch.head, target];
                    runs.gate(project.gate_request(&ask.key, ends, plan, watch.trust).await?)
                        .await?
                }
                None => {
                    runs.submit(project.plan_request(&ask.key, &watch.head, plan).await?).await?
                }
            })
        };
        project.once(&ask.key, submit).await
    }

    /// Runs that are no longer asked for are cancelled first, so that a crash leaves none behind.
    async fn replace(&mut self, name: String, mut new: Option<Watch>) -> Result<()> {
        if let Some(watch) = &mut new {
            watch.has_comment |= watch.has_news();
        }
        let old = self.watches.get(&name);
        if old == new.as_ref() {
            return Ok(());
        }
        let is_kept = |ask: &Ask| new.iter().flat_map(|it| &it.asks).any(|it| it.key == ask.key);
        for ask in old.iter().flat_map(|it| &it.asks).filter(|it| !it.is_over && !is_kept(it)) {
            self.project.cancel(&ask.key).await?;
        }
        let others = self.watches.iter().filter(|it| it.0 != name).map(|it| it.1).collect_vec();
        let posts = self.project.posts(old, new.as_ref(), &others).await?;
        if let Some(watch) = &new
            && let Some((_, gist)) = watch.standing()
            && old.is_none_or(|old| old.standing() != watch.standing())
        {
            tracing::info!(commit = watch.head.commit, "{name}: {}", gist.escape_debug());
        }
        Ok(self.watches.put(vec![(name, new)], &posts).await?)
    }
}
