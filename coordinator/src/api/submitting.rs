//! Turns a request for a plan, a retry, a blame or a bisection into a stored run.

use std::num::NonZeroU32;

use itertools::Itertools;
use kernelyard_matrix::{MatrixFile, PinnedFile, Plan, PlannedCell, Selector, UnreadAxis};
use kernelyard_model::{Require, Reuse, Shard, Trust};
use kernelyard_proto::{Numbered, required, v1};
use kernelyard_reports::{Explanation, Origin, Priority, RunState, RunSummary};
use kernelyard_verdicts::{Asks, Bisection, Blame, Curing, Purpose, Question, Span};
use tonic::Status;

use super::{
    Api, check_name,
    reuse::{RESULT_RETENTION, reuse_unless},
    unavailable,
};
use crate::{
    scheduler::{Evaluation, Event},
    store::{Depth, NewRun, Submitter, decoded},
    submission::{self, Pinned, invalid},
};

impl Api {
    pub(super) async fn plan_run(&self, request: v1::SubmitRequest) -> Result<NewRun, Status> {
        let cure = match request.cure() {
            v1::Curing::Unspecified => None,
            v1::Curing::InPlace => Some(Curing::InPlace),
            v1::Curing::Any => Some(Curing::Any),
        };
        let v1::SubmitRequest {
            key,
            project,
            plan,
            origin,
            priority,
            fresh,
            is_suite,
            is_clean,
            shard,
            ..
        } = request;
        self.scope.check(&project)?;
        let mut origin: Origin = required(origin)?;
        self.check_sources([origin.source.clone()].into()).await?;
        let pinned = self.pin(plan, cure == Some(Curing::Any)).await?;
        self.check_axes_are_read(&pinned.matrix, &origin.source).await?;
        let (Pinned { file, rules, .. }, mut plan, explanations) = pinned.expand().await?;
        check_not_empty(&plan, &explanations)?;
        if self.services.owner.is_fleet() && plan.require != Some(Require::Built) {
            let known =
                self.services.store.read().await?.gpu_cells(&project).await.map_err(unavailable)?;
            let cells = plan.cells.iter_mut().filter(|planned| known.contains(&planned.cell.id));
            cells.for_each(PlannedCell::require_gpu);
        }
        let priority = priority_or(priority, plan.priority)?;
        let (name, excluded) = (plan.name.clone(), std::mem::take(&mut plan.excluded));
        let unofficial = self.is_unofficial(&project, &mut origin, &file.text).await;
        let submitter = Submitter { unofficial, ..self.submitter() };
        let asks = Asks::Plan { source: origin.source.clone(), plan, cure, is_suite };
        let question = in_shard(Question::new(file, asks), shard)?;
        let reuse = if is_clean && !fresh { Reuse::Clean } else { reuse_unless(fresh) };
        Ok(NewRun {
            key,
            project,
            plan: name,
            priority,
            reuse,
            origin,
            question,
            rules,
            excluded,
            submitter,
        })
    }

    pub(super) async fn retry_run(&self, request: v1::RetryRequest) -> Result<NewRun, Status> {
        let earlier = self.plans_run(&request.run).await?;
        let cell = self
            .trial(&earlier.id.to_string(), &request.cell, Depth::Brief)
            .await?
            .trial
            .result
            .cell;
        self.check_repeatable(&earlier).await?;
        let mut tx = self.services.store.read().await?;
        let Question { file, mut asks, .. } = tx.question(earlier.id).await.map_err(unavailable)?;
        if let Asks::Plan { plan, cure, .. } = &mut asks {
            plan.cells.retain(|planned| planned.cell.id == cell.id);
            (plan.coverage, *cure) = (None, None);
            if plan.cells.is_empty() {
                return Err(invalid(format!(
                    "{} is a cure attempt, not a cell of the plan; give the id of the original cell",
                    cell.id
                )));
            }
        }
        Ok(NewRun {
            key: request.key,
            priority: priority_or(request.priority, earlier.priority)?,
            reuse: Reuse::Never,
            rules: tx.rules(earlier.id).await.map_err(unavailable)?,
            project: earlier.project,
            plan: earlier.plan,
            origin: earlier.origin,
            question: Question::new(file, asks),
            excluded: Vec::new(),
            submitter: Submitter { unofficial: earlier.unofficial, ..self.submitter() },
        })
    }

    pub(super) async fn blame_run(&self, request: v1::BlameRequest) -> Result<NewRun, Status> {
        let base = self.summary(&request.run).await?;
        let (id, priority) = (base.id, priority_or(request.priority, Priority::Normal)?);
        if base.state == RunState::Running {
            return Err(invalid(format!(
                "run {id} has not ended; `kernelyard show {id} --wait` waits for it"
            )));
        }
        self.check_repeatable(&base).await?;
        let mut tx = self.services.store.read().await?;
        let Question { file, asks, .. } = tx.question(id).await.map_err(unavailable)?;
        let rules = tx.rules(id).await.map_err(unavailable)?;
        let trials = tx.results(id, Depth::Outcomes).await.map_err(unavailable)?.into_iter();
        let results = trials
            .filter(|trial| trial.purpose != Purpose::Cure)
            .map(|trial| trial.result)
            .collect_vec();
        drop(tx);

        let limit = request.limit.map(|limit| limit as usize);
        let question = submission::blocking(move || {
            let blame = match asks {
                Asks::Plan { source, plan, .. } => {
                    Blame::new(id, (&file, &source, &plan), &results, limit)
                }
                Asks::Blame(earlier) => Ok(earlier.resume(id, &results, limit)),
                Asks::Bisect(_) | Asks::Compare(_) | Asks::Gate(_) | Asks::Survey(_) => {
                    return Err(invalid(format!(
                        "run {id} was started by `{}`; give the number of a run started by `kernelyard run`",
                        base.question
                    )));
                }
            };
            Ok(Question::new(file, Asks::Blame(blame.map_err(invalid)?)))
        });
        let (key, question) = (request.key, question.await?);
        let (project, plan, origin) = (base.project, base.plan, base.origin);
        let (reuse, excluded) = (Reuse::Allowed, Vec::new());
        Ok(NewRun {
            key,
            project,
            plan,
            priority,
            reuse,
            origin,
            question,
            rules,
            excluded,
            submitter: self.submitter(),
        })
    }

    pub(super) async fn bisect_run(&self, request: v1::BisectRequest) -> Result<NewRun, Status> {
        let v1::BisectRequest { key, project, plan, origin, span, all, slots, fresh, priority } =
            request;
        let priority = priority_or(priority, Priority::Normal)?;
        let origin: Origin = required(origin)?;
        let span = span.ok_or_else(|| invalid("the span is missing"))?;
        let is_backwards =
            matches!(&span, v1::bisect_request::Span::Commits(commits) if commits.backwards);
        let (releases, commits) = match span {
            v1::bisect_request::Span::Releases(releases) => (Some(releases), Vec::new()),
            v1::bisect_request::Span::Commits(list) => (
                None,
                list.commits.into_iter().map(|entry| (entry.commit, entry.source)).collect_vec(),
            ),
        };
        self.check_sources(
            commits.iter().map(|(_, source)| source).chain([&origin.source]).cloned().collect(),
        )
        .await?;

        // The bisected range replaces any `--where` condition on the same axis.
        let mut plan = plan.ok_or_else(|| invalid("the plan is missing"))?;
        let selector = Selector::all_of(&plan.r#where).map_err(invalid)?;
        plan.r#where = vec![
            selector.without(releases.as_ref().map_or("", |releases| &releases.axis)).to_string(),
        ];
        let Pinned { file, rules, .. } = self.pin(Some(plan), releases.is_some()).await?;

        let slots = slots.and_then(NonZeroU32::new).map(|slots| slots.get() as usize);
        let source = origin.source.clone();
        let made = submission::blocking(move || {
            let span = match &releases {
                Some(v1::Releases { axis, from, to }) => {
                    Span::Releases { axis, from, to, source: &source }
                }
                None => Span::Commits { commits: &commits, is_backwards },
            };
            Ok((Bisection::new(&file, &span, all, slots).map_err(invalid)?, file))
        });
        let (mut bisection, file) = made.await?;
        if !fresh {
            let mut tx = self.services.store.read().await?;
            let (works, since) =
                (bisection.works(), tx.now().await.map_err(unavailable)? - RESULT_RETENTION);
            for run in tx.runs_that_did(&works, &rules, since).await.map_err(unavailable)? {
                let trials =
                    tx.results(run, Depth::Outcomes).await.map_err(unavailable)?.into_iter();
                trials
                    .filter(|trial| works.contains(&trial.result.work))
                    .for_each(|trial| bisection.remember(&trial.result));
            }
        }
        let (plan, question) = (file.plan.clone(), Question::new(file, Asks::Bisect(bisection)));
        let (reuse, excluded) = (reuse_unless(fresh), Vec::new());
        Ok(NewRun {
            key,
            project,
            plan,
            priority,
            reuse,
            origin,
            question,
            rules,
            excluded,
            submitter: self.submitter(),
        })
    }

    /// Rejects a run whose cells this coordinator cannot run again.
    async fn check_repeatable(&self, run: &RunSummary) -> Result<(), Status> {
        match run.why_not_repeatable() {
            Some(why) => Err(invalid(why)),
            None => self.check_sources([run.origin.source.clone()].into()).await,
        }
    }

    /// Rejects an axis that names a platform or a tool if neither `kernelyard.toml` nor `source`
    /// reads that axis.
    pub(super) async fn check_axes_are_read(
        &self,
        file: &MatrixFile,
        source: &str,
    ) -> Result<(), Status> {
        let mut unread = file.unread_axes.clone();
        if unread.is_empty() {
            return Ok(());
        }
        let manifest = self.manifest(source).await?;
        for digest in UnreadAxis::readers(manifest.files()).collect_vec() {
            let contents = self.blob(digest).await?;
            unread.retain(|axis| !axis.is_read_by(&contents));
            if unread.is_empty() {
                return Ok(());
            }
        }
        Err(invalid(unread.iter().map(|axis| axis.problem.in_one_line()).join("\n")))
    }

    pub(super) fn submitter(&self) -> Submitter {
        Submitter { name: self.caller_name(), unofficial: false }
    }

    /// Validates and submits `run`. Returns once the run is stored on disk.
    pub(super) async fn start(&self, mut run: NewRun) -> Result<v1::SubmitResponse, Status> {
        check_name("the submission key", &run.key)?;
        check_name("the project's name", &run.project)?;
        self.scope.check(&run.project)?;
        if run.question.trust() == Trust::Trusted {
            self.check_secrets(&run.project, &parse_again(&run.question.file)?)?;
        }
        if self.is_guest_of(&run.project) {
            // A guest's jobs could alter the compiler cache that the project's own runs rely on.
            run.reuse = Reuse::Never;
        }
        let (key, idle_slots) = (run.key.clone(), self.services.registry().await.idle_slots());
        let last = self.services.store.read().await?.last_results(&run.project).await;
        // The order is only a matter of speed, so a damaged earlier run must not stop this one.
        let last = decoded(last).map_err(unavailable)?.unwrap_or_default();
        let event = tokio::task::spawn_blocking(move || {
            let first = Evaluation::first(&run.question, &last, idle_slots);
            Event::Submit(run.into(), first)
        });
        let event = event.await.map_err(|error| Status::internal(error.to_string()))?;
        self.services.scheduler.send(event).await?;
        let run =
            self.services.store.read().await?.run_with_key(&key).await.map_err(unavailable)?;
        let run = run.ok_or_else(|| Status::internal("the run was not stored"))?;
        Ok(v1::SubmitResponse { run: run.to_string() })
    }

    pub(super) async fn pin(
        &self,
        request: Option<v1::PlanRequest>,
        seeks_versions: bool,
    ) -> Result<Pinned, Status> {
        let request = request.ok_or_else(|| invalid("the plan is missing"))?;
        let pinned =
            submission::pin(request, &self.services, Trust::Trusted, seeks_versions).await?;
        // An empty value counts as unset, because a CI system that withholds a secret sets its
        // variable to the empty string.
        let is_unset =
            |name: &&String| self.services.secrets.get(*name).is_none_or(String::is_empty);
        if let Some(name) = pinned.matrix.secrets().find(is_unset) {
            let whose = if self.services.owner.is_fleet() {
                "give `serve` one under [secrets] in its --config, or in"
            } else {
                "set"
            };
            return Err(invalid(format!(
                "there is no secret `{name}`; {whose} KERNELYARD_SECRET_{name}"
            )));
        }
        Ok(pinned)
    }
}

/// Parses a stored `kernelyard.toml`. This can fail if it uses something that this version no
/// longer supports.
pub(super) fn parse_again(file: &PinnedFile) -> Result<MatrixFile, Status> {
    MatrixFile::parse(&file.text).map_err(|problems| invalid(problems[0].in_one_line()))
}

/// Narrows `question` to the requested shard, if there is one.
pub(super) fn in_shard(
    mut question: Question,
    shard: Option<v1::Shard>,
) -> Result<Question, Status> {
    match shard.map(Shard::try_from).transpose()? {
        Some(shard) if shard.is_valid() => question.keep_shard(shard),
        Some(_) => return Err(invalid("the shard's index or count is out of range")),
        None => {}
    }
    Ok(question)
}

pub(super) fn priority_or(asked: Option<i32>, usual: Priority) -> Result<Priority, Status> {
    Ok(asked.map_or(Ok(usual), Priority::from_number)?)
}

/// Rejects a plan without cells, because an empty run would pass.
pub(super) fn check_not_empty(plan: &Plan, explanations: &[Explanation]) -> Result<(), Status> {
    if !plan.cells.is_empty() {
        return Ok(());
    }
    let left_out = explanations.iter().filter_map(|explanation| explanation.left_out.as_ref());
    let reasons = plan
        .excluded
        .iter()
        .map(|exclusion| &exclusion.reason)
        .chain(left_out)
        .unique()
        .take(5)
        .join("; ");
    Err(invalid(match reasons.as_str() {
        "" => "the plan has no cell; `kernelyard plan --why AXIS=VALUE` says why".to_owned(),
        _ => format!("every cell is excluded: {reasons}"),
    }))
}
