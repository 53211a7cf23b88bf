//! Chooses the survey whose map stands for a project.

use kernelyard_reports::{Provenance, PublishedMap, RunKind, SurveyedCell};
use tonic::Status;

use crate::{
    Analysis, blocking,
    order::{Submission, sort_newest_first},
    scope::full_ref,
};

/// How many of the newest surveys are searched for a map.
const MOST_SURVEYS: usize = 50;

impl Analysis {
    /// Returns the map of the newest survey, with the full name of the ref if one is asked for. A survey
    /// of one cell only confirms or corrects that cell in the map before it.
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

        let mut single = Vec::<PublishedMap>::new();
        for (survey, _) in runs.iter().take(MOST_SURVEYS) {
            let map = PublishedMap::of(&self.coordinator.brief_run(&survey.run.to_string()).await?);
            match map.filter(|map| !map.support.results.is_empty()) {
                Some(map) if map.support.cell_count == 1 => single.push(map),
                Some(map) => {
                    return Ok(Some((single.iter().rev().fold(map, add_result), wanted.flatten())));
                }
                None => {}
            }
        }
        Ok(single.into_iter().next().map(|map| (map, wanted.flatten())))
    }
}

fn add_result(mut map: PublishedMap, single: &PublishedMap) -> PublishedMap {
    let (support, result) = (&mut map.support, &single.support.results[0]);
    let value = |axis: &kernelyard_reports::MappedAxis| {
        let release = &single
            .support
            .axes
            .iter()
            .find(|own| own.name == axis.name)?
            .values
            .iter()
            .find(|own| own.value == result.axes[&axis.name])?
            .release;
        Some((
            axis.name.clone(),
            axis.values.iter().find(|own| own.release == *release)?.value.clone(),
        ))
    };
    let is_telling = result.check.includes(support.through) != result.failure.is_some()
        || result.check == support.through;
    let axes = support.axes.iter().map(value).collect::<Option<_>>();
    if let Some(axes) =
        axes.filter(|_| is_telling && single.support.axes.len() == support.axes.len())
    {
        support.results.retain(|own| own.axes != axes);
        support.results.push(SurveyedCell {
            axes,
            earlier: result.earlier.clone().or(Some(single.run())),
            ..result.clone()
        });
    }
    map
}
