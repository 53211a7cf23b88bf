//! Which runs make a history, and reading them for `verdicts` to judge.

use std::collections::HashMap;

use kernelyard_matrix::{
    Changes, QuestionKind, RunState, RunSummary, Selector, SinceLast, Threshold,
};
use kernelyard_proto::{decode_all, v1};
use kernelyard_verdicts::{Chronicle, LOOK_BACK, since_last, wants_kernels};
use tonic::Status;

use crate::{Analysis, blocking, invalid, scope::full_ref};

const USUAL_RUNS: u32 = 200;

impl Analysis {
    /// Only the runs that had finished by its own end count, so that the answer never changes.
    pub(crate) async fn since_last(&self, name: &str) -> Result<SinceLast, Status> {
        let run = self.coordinator.run_with_kernels(name).await?;
        let own = &run.summary;
        if own.question != QuestionKind::Plan || own.state == RunState::Running {
            return Ok(SinceLast::default());
        }
        let (_, mut others) = self.runs_of(Some(own.project.clone())).await?;
        others.retain(|it| {
            (&it.plan, it.state) == (&own.plan, RunState::Finished)
                && it.id < own.id
                && it.ended_at <= own.ended_at
        });
        // Another branch is only for the first run of this one to go by.
        if others.iter().any(|it| it.origin.git_ref == own.origin.git_ref) {
            others.retain(|it| it.origin.git_ref == own.origin.git_ref);
        }
        let mut earlier = Vec::new();
        for id in others.iter().take(LOOK_BACK).map(|it| it.id.to_string()) {
            earlier.push(match wants_kernels(&run, &earlier) {
                true => self.coordinator.run_with_kernels(&id).await?,
                false => self.coordinator.run(&id).await?,
            });
        }
        blocking(move || since_last(&run, &earlier)).await
    }

    pub(crate) async fn changes(&self, request: v1::GetChangesRequest) -> Result<Changes, Status> {
        let v1::GetChangesRequest { project, git_ref, r#where, runs: most, threshold, all, tracks } =
            request;
        let only = Selector::all_of(&r#where).map_err(invalid)?;
        let threshold = threshold.map(|it| it.parse::<Threshold>()).transpose().map_err(invalid)?;
        let (project, mut runs) = self.runs_of(project).await?;

        // Runs of two branches in turns would look like one noisy series.
        let git_ref = match git_ref {
            Some(name) => full_ref(&name, runs.iter().map(|run| &run.origin.git_ref))?,
            None => runs.first().and_then(|run| run.origin.git_ref.clone()),
        };
        runs.retain(|run| run.origin.git_ref == git_ref && run.state != RunState::Running);
        runs.truncate(most.unwrap_or(USUAL_RUNS) as usize);

        let (mut chronicle, mut cells) = (Chronicle::default(), HashMap::new());
        for run in runs.iter().rev() {
            let run = self.coordinator.run(&run.id.to_string()).await?;
            chronicle.add(&run, &only);
            cells.extend(run.cells.into_iter().map(|it| (it.cell.id.clone(), it.cell)));
        }
        only.check_axes(cells.values()).map_err(invalid)?;
        let request = v1::ListAcceptancesRequest { project: project.clone() };
        let accepted = self.coordinator.runs().list_acceptances(request).await?.into_inner();
        let history = chronicle.into_history(decode_all(accepted.acceptances)?);
        blocking(move || Changes {
            project: Some(project),
            git_ref,
            tracks: if tracks { history.tracks() } else { Vec::new() },
            ..history.changes(threshold, all)
        })
        .await
    }

    /// The project, and the runs of its plans, the newest first.
    async fn runs_of(&self, project: Option<String>) -> Result<(String, Vec<RunSummary>), Status> {
        let project = self.project(project).await?;
        let all = v1::ListRunsRequest { project: Some(project.clone()), ..Default::default() };
        let mut runs = self.coordinator.list_runs(all).await?;
        runs.retain(|run| run.question == QuestionKind::Plan);
        Ok((project, runs))
    }
}
