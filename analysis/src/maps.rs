//! Reads the maps of a project's recent surveys.

use kernelyard_reports::{Provenance, PublishedMap, RunKind, RunState};
use kernelyard_verdicts::standing_map;
use tonic::Status;

use crate::{
    Analysis, blocking,
    order::{Submission, sort_newest_first},
    scope::full_ref,
};

/// How many of the newest surveys are searched for a map.
const MOST_SURVEYS: usize = 50;

impl Analysis {
    /// Returns a project's current map, with the full name of the ref if one is asked for.
    pub(crate) async fn newest_map(
        &self,
        project: &str,
        name: Option<String>,
    ) -> Result<Option<(PublishedMap, Option<String>)>, Status> {
        let (view, own) = (self.view().await?, project.to_owned());
        let mut runs = blocking(move || view.runs(&own, RunKind::Survey)).await??;
        sort_newest_first(&mut runs, |(Provenance { run, at, .. }, origin)| Submission {
            run: *run,
            origin,
            at: *at,
        });
        let Ok(wanted) =
            name.map(|name| full_ref(&name, runs.iter().map(|(_, origin)| origin))).transpose()
        else {
            return Ok(None);
        };
        runs.retain(|(_, origin)| {
            wanted.as_ref().is_none_or(|wanted| *wanted == origin.git_ref && !origin.dirty)
        });

        let mut maps = Vec::new();
        for (survey, _) in runs.iter().take(MOST_SURVEYS) {
            let run = self.coordinator.brief_run(&survey.run.to_string()).await?;
            maps.extend(PublishedMap::of(&run).filter(|_| run.summary.state == RunState::Finished));
            if maps.last().is_some_and(|map| !map.support.partial) {
                break;
            }
        }
        Ok(standing_map(maps).map(|map| (map, wanted.flatten())))
    }
}
