//! Turns a request for a survey into a stored run.

use itertools::Itertools;
use kernelyard_builds::build_system;
use kernelyard_matrix::{Budget, PinnedFile, Rule, Selector, Widening};
use kernelyard_model::Check;
use kernelyard_proto::{Numbered, required, v1};
use kernelyard_reports::{Origin, Priority, PublishedMap, Run};
use kernelyard_verdicts::{Asks, Question, Survey};
use tonic::Status;

use super::{
    Api,
    reuse::{RESULT_RETENTION, reuse_unless},
    submitting::priority_or,
    unavailable,
};
use crate::{
    store::{Depth, NewRun, Submitter, decoded},
    submission::{self, Pinned, invalid},
};

impl Api {
    pub(super) async fn survey_run(&self, request: v1::SurveyRequest) -> Result<NewRun, Status> {
        let v1::SurveyRequest {
            key,
            project,
            plan,
            origin,
            axes,
            through,
            budgets,
            only_new,
            fresh,
            priority,
        } = request;
        self.scope.check(&project)?;
        let (mut origin, priority): (Origin, _) =
            (required(origin)?, priority_or(priority, Priority::Low)?);
        let budgets: Vec<Budget> =
            budgets.iter().map(|text| text.parse()).try_collect().map_err(invalid)?;
        self.check_sources([origin.source.clone()].into()).await?;

        // `--where` may name releases that the file does not, so it applies only to the widened axes.
        let mut plan = plan.ok_or_else(|| invalid("the plan is missing"))?;
        let selector = Selector::all_of(&std::mem::take(&mut plan.r#where)).map_err(invalid)?;
        plan.cover = Some("1".to_owned());
        let Pinned { file, rules, matrix, .. } = self.pin(Some(plan), true).await?;
        self.check_axes_are_read(&matrix, &origin.source).await?;
        let through = through.map(Check::from_number).transpose()?;
        let (widening, source, pinned) = (
            Widening { axes, selector, through, has_candidates: only_new },
            origin.source.clone(),
            file.clone(),
        );
        let mut survey =
            submission::blocking(move || Survey::new(&pinned, &source, &widening).map_err(invalid))
                .await?;

        let plan = file.plan.clone().or(matrix.plans().next().map(str::to_owned));
        if only_new {
            survey.continue_from(self.earlier_maps(&project, plan.as_deref()).await?);
        }
        if !fresh {
            survey =
                self.remember_results(survey, &file, (&project, &origin.source), &rules).await?;
        }
        survey.minimums = self.minimums(build_system(matrix.build_system), &origin.source).await?;
        for budget in budgets {
            self.apply_budget(&mut survey, &file, budget).await?;
        }
        let unofficial = self.is_unofficial(&project, &mut origin, &file.text).await;
        Ok(NewRun {
            key,
            project,
            plan,
            priority,
            reuse: reuse_unless(fresh),
            origin,
            question: Question::new(file, Asks::Survey(survey.into())),
            rules,
            excluded: Vec::new(),
            submitter: Submitter { unofficial, ..self.submitter() },
        })
    }

    /// Returns the maps of a plan's last few surveys, the newest first.
    async fn earlier_maps(
        &self,
        project: &str,
        plan: Option<&str>,
    ) -> Result<Vec<PublishedMap>, Status> {
        let (mut tx, mut maps) = (self.services.store.read().await?, Vec::new());
        for summary in tx.surveys(project, plan).await.map_err(unavailable)? {
            let conclusions =
                decoded(tx.conclusions(summary.id).await).map_err(unavailable)?.unwrap_or_default();
            let (cells, excluded, trials) = Default::default();
            maps.extend(PublishedMap::of(&Run { summary, cells, excluded, trials, conclusions }));
        }
        Ok(maps)
    }

    async fn remember_results(
        &self,
        mut survey: Survey,
        file: &PinnedFile,
        (project, source): (&str, &str),
        rules: &[Rule],
    ) -> Result<Survey, Status> {
        let mut tx = self.services.store.read().await?;
        let (since, mut earlier) =
            (tx.now().await.map_err(unavailable)? - RESULT_RETENTION, Vec::new());
        for run in tx.runs_of_source(project, source, rules, since).await.map_err(unavailable)? {
            let trials = decoded(tx.results(run.id, Depth::Brief).await)
                .map_err(unavailable)?
                .unwrap_or_default();
            earlier.push((run, trials.into_iter().map(|trial| trial.result).collect_vec()));
        }
        drop(tx);
        let file = file.clone();
        submission::blocking(move || {
            earlier.iter().for_each(|(run, results)| survey.remember(&file, &run.into(), results));
            Ok(survey)
        })
        .await
    }

    async fn apply_budget(
        &self,
        survey: &mut Survey,
        file: &PinnedFile,
        budget: Budget,
    ) -> Result<(), Status> {
        match budget {
            Budget::Builds(builds) => {
                survey.max_builds = survey.max_builds.into_iter().chain([builds as usize]).min()
            }
            Budget::Time(time) => {
                let now = self.services.store.read().await?.now().await.map_err(unavailable)?;
                survey.deadline = survey.deadline.into_iter().chain(now.checked_add(time)).min();
            }
            Budget::DownloadBytes(bytes) => {
                let (copy, file) = (survey.clone(), file.clone());
                let groups =
                    submission::blocking(move || copy.cells_by_value(&file).map_err(invalid))
                        .await?;
                if !survey.keep_values(
                    &submission::within_downloads(&groups, bytes, &self.services).await,
                ) {
                    return Err(invalid(
                        "the download budget does not cover the toolchains of one cell; `kernelyard plan` lists their sizes",
                    ));
                }
            }
        }
        Ok(())
    }
}
