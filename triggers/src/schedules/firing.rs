//! Starts a scheduled run, and then reports its changes and starts bisections.

use itertools::Itertools;
use kernelyard_dashboards::{chat, gist};
use kernelyard_forges::State;
use kernelyard_matrix::ScheduledSurvey;
use kernelyard_model::{RunId, fingerprint};
use kernelyard_proto::v1;
use kernelyard_reports::{RunKind, RunState, SinceLast};

use super::schedule_state::{ScheduleState, Stage};
use crate::{
    error::{Result, TriggerError},
    project::{Project, state_of},
    repository::Tip,
};

impl Project {
    /// Moves a schedule's current firing on by one stage, if possible. Messages for the chat are
    /// added to `news`.
    pub(super) async fn advance_firing(
        &self,
        plan: &str,
        schedule_state: &mut ScheduleState,
        news: &mut Vec<String>,
    ) -> Result<()> {
        match schedule_state.stage.clone() {
            Stage::Idle => Ok(()),
            Stage::Fired { key, head, is_by_hand } => {
                match self.start_firing((&key, &head, plan), schedule_state, is_by_hand).await {
                    Err(TriggerError::Permanent(why)) => {
                        tracing::warn!("the plan {plan} cannot start: {}", why.escape_debug());
                        schedule_state.state = Some(State::Error);
                        if !std::mem::replace(&mut schedule_state.was_refused, true) {
                            news.push(chat::refusal(&self.name, plan, &why));
                        }
                        (schedule_state.stage, schedule_state.inputs) = (Stage::Idle, None);
                        schedule_state.result = Some(format!("Cannot start: {why}"));
                        Ok(())
                    }
                    started => started,
                }
            }
            Stage::Running { run, inputs } => {
                self.end_firing(run, inputs, schedule_state, news).await
            }
        }
    }

    async fn start_firing(
        &self,
        (key, head, plan): (&str, &Tip, &str),
        schedule_state: &mut ScheduleState,
        is_by_hand: bool,
    ) -> Result<()> {
        // A scheduled run would show a failure that a cache has hidden from the other runs.
        let request =
            v1::SubmitRequest { is_clean: true, ..self.plan_request(key, head, Some(plan)).await? };
        let file = self.repository.file(head).await??;
        let survey = file.matrix.survey_of(plan).map(|survey| survey_request(&request, survey));
        // A survey is never skipped, because a new release need not change any of the file's cells.
        let inputs = if schedule_state.skip_unchanged && survey.is_none() {
            Some(self.inputs(&request).await?)
        } else {
            None
        };
        if !is_by_hand && inputs.is_some() && inputs == schedule_state.inputs {
            let last = schedule_state.run.iter().map(|run| format!(" since run {run}")).join("");
            (schedule_state.stage, schedule_state.result) =
                (Stage::Idle, Some(format!("Skipped: nothing has changed{last}")));
            return Ok(());
        }
        let submit = async {
            Ok(match survey {
                Some(survey) => self.coordinator.runs().survey(survey).await?,
                None => self.coordinator.runs().submit(request).await?,
            })
        };
        let run = self.once(key, submit).await?;
        tracing::info!("the plan {plan} has fired: run {run}");
        (schedule_state.stage, schedule_state.was_refused) =
            (Stage::Running { run, inputs }, false);
        (schedule_state.run, schedule_state.result) = (Some(run), Some("Running".to_owned()));
        Ok(())
    }

    /// Returns a fingerprint of the source, `kernelyard.toml`, and the releases that each cell's
    /// versions currently resolve to.
    async fn inputs(&self, request: &v1::SubmitRequest) -> Result<String> {
        let plan =
            v1::PlanRequest { without_downloads: true, ..request.plan.clone().unwrap_or_default() };
        let cells = self.coordinator.runs().plan(plan.clone()).await?.into_inner().cells;
        let cells = cells
            .into_iter()
            .filter_map(|planned| planned.cell)
            .map(kernelyard_model::Cell::try_from);
        let cells: Vec<_> = cells.try_collect()?;
        Ok(fingerprint(&(request.origin.as_ref().map(|origin| &origin.source), plan.file, cells)))
    }

    async fn end_firing(
        &self,
        id: RunId,
        inputs: Option<String>,
        schedule_state: &mut ScheduleState,
        news: &mut Vec<String>,
    ) -> Result<()> {
        let run = self.run(id).await?;
        match run.summary.state {
            RunState::Running => return Ok(()),
            RunState::Cancelled => schedule_state.inputs = None,
            // A survey that passes is no news: it does not try again the release that failed last time.
            RunState::Finished if run.summary.question == RunKind::Survey => {
                let state = state_of(&run);
                let was = schedule_state.state.replace(state);
                if state == State::Failure || state == State::Error && was != Some(state) {
                    news.push(chat::survey(&self.site, &run));
                }
            }
            RunState::Finished => {
                let request = v1::GetSinceLastRequest { run: id.to_string() };
                let since = self.coordinator.reports().get_since_last(request).await?;
                let (since, state): (SinceLast, _) =
                    (since.into_inner().try_into()?, state_of(&run));
                let was = schedule_state.state.replace(state).unwrap_or(State::Success);
                if was != state || since.differences.iter().any(chat::is_news) {
                    news.push(chat::firing(&self.site, &run, &since));
                }
                schedule_state.inquiries.extend(self.inquiries(&run, &since).await?);
                schedule_state.inputs = inputs.filter(|_| state != State::Error);
            }
        }
        (schedule_state.stage, schedule_state.result) = (Stage::Idle, Some(gist(&run)));
        Ok(())
    }
}

fn survey_request(request: &v1::SubmitRequest, survey: &ScheduledSurvey) -> v1::SurveyRequest {
    let v1::SubmitRequest { key, project, plan, origin, .. } = request.clone();
    v1::SurveyRequest {
        key,
        project,
        plan,
        origin,
        axes: survey.axes.clone(),
        budgets: survey.budgets.iter().map(ToString::to_string).collect(),
        only_new: true,
        ..Default::default()
    }
}
