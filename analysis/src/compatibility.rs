//! Gathers the results of a run, a branch or a project for a compatibility table or an overview.

use std::collections::HashSet;

use itertools::Itertools;
use kernelyard_matrix::{MatrixFile, Selector};
use kernelyard_model::{RunId, count_each};
use kernelyard_proto::v1::{self, get_table_request::Scope};
use kernelyard_reports::{Entry, Mark, Overview, Provenance, PublishedMap, RunKind, Table};
use kernelyard_verdicts::{Pivot, Reach, standing};
use tonic::{Code, Status};

use crate::{
    Analysis,
    archive::View,
    blocking,
    breakage::breakage,
    invalid,
    order::{Submission, Timeline, sort_newest_first},
    scope::{HEAD, full_ref},
};

/// The results of a project's plan runs. Other run kinds are left out: a bisection's cells are not
/// those of `kernelyard.toml`, and a gate's source is not that of the branch.
struct ProjectResults {
    view: View,
    git_ref: Option<String>,
    refs: Vec<String>,
    timeline: Timeline,
    /// The `kernelyard.toml` of the timeline's newest run.
    file: Option<MatrixFile>,
    /// The results, newest first.
    entries: Vec<Entry>,
}

impl Analysis {
    pub(crate) async fn table(&self, request: v1::GetTableRequest) -> Result<Table, Status> {
        let v1::GetTableRequest { scope, rows, columns, r#where, git_ref } = request;
        let pivot = Pivot { rows, columns, only: Selector::all_of(&r#where).map_err(invalid)? };
        let project = match scope {
            Some(Scope::Run(run)) => {
                let run = self.coordinator.brief_run(&run).await?;
                let (map, entries) = (PublishedMap::of(&run), Entry::all_of(&run).collect_vec());
                let table = blocking(move || match map {
                    Some(map) if let Some(table) = pivot.clone().table_of_map(&map)? => Ok(table),
                    _ => pivot.table(&entries),
                });
                let table = table.await?.map_err(invalid)?;
                return Ok(Table {
                    project: run.summary.project,
                    git_ref: run.summary.origin.git_ref,
                    run: Some(run.summary.id),
                    ..table
                });
            }
            Some(Scope::Project(name)) => self.project(Some(name)).await?,
            None => self.project(None).await?,
        };
        let of_plans = async {
            let ProjectResults { git_ref, refs, entries, .. } =
                self.gather(&project, git_ref.clone()).await?;
            let pivot = pivot.clone();
            let table = blocking(move || pivot.table(&entries)).await?.map_err(invalid)?;
            Ok::<_, Status>(Table { project: project.clone(), git_ref, refs, ..table })
        };
        // The map answers where no plan has. It may also know an axis, a value or a ref that no plan has.
        let of_plans = match of_plans.await {
            Ok(table) if table.squares.iter().any(|own| own.example.outcome != Mark::Untested) => {
                return Ok(table);
            }
            Err(status) if status.code() != Code::InvalidArgument => return Err(status),
            other => other,
        };
        let Some((map, git_ref)) = self.newest_map(&project, git_ref).await? else {
            return of_plans;
        };
        match blocking(move || pivot.table_of_map(&map)).await?.map_err(invalid)? {
            Some(table) => {
                let refs = of_plans.map(|table| table.refs).unwrap_or_default();
                Ok(Table { project, git_ref, refs, ..table })
            }
            None => of_plans,
        }
    }

    pub(crate) async fn overview(
        &self,
        request: v1::GetOverviewRequest,
    ) -> Result<Overview, Status> {
        let only = Selector::all_of(&request.r#where).map_err(invalid)?;
        let project = self.project(Some(request.project)).await?;
        let git_ref = request.git_ref.or(Some(HEAD.to_owned()));
        let gathered = self.gather(&project, git_ref).await?;
        blocking(move || Ok(Overview { project, ..gathered.overview(&only, request.tally_only)? }))
            .await?
    }

    async fn gather(&self, project: &str, name: Option<String>) -> Result<ProjectResults, Status> {
        let (view, own) = (self.view().await?, project.to_owned());
        let mut gathered =
            blocking(move || ProjectResults::choose(view, &own, name.as_deref())).await??;
        if let Some(newest) =
            gathered.timeline.provenances().first().map(|provenance| provenance.run)
        {
            gathered.file = MatrixFile::parse(&self.file_of(project, newest).await?).ok();
        }
        for run in gathered.view.running.iter().filter(|run| gathered.timeline.contains(run.id)) {
            let run = self.coordinator.brief_run(&run.id.to_string()).await?;
            gathered.entries.extend(Entry::all_of(&run));
        }
        blocking(move || gathered.read()).await?
    }

    async fn file_of(&self, project: &str, run: RunId) -> Result<String, Status> {
        let known = self.files.lock().await.get(project).filter(|cached| cached.0 == run).cloned();
        if let Some((_, text)) = known {
            return Ok(text);
        }
        let request = v1::GetFileRequest { run: run.to_string() };
        let text = self.coordinator.runs().get_file(request).await?.into_inner().text;
        self.files.lock().await.insert(project.to_owned(), (run, text.clone()));
        Ok(text)
    }
}

impl ProjectResults {
    /// Chooses the runs, without reading any entry yet. Runs with uncommitted changes count only if
    /// no ref is named.
    fn choose(view: View, project: &str, name: Option<&str>) -> Result<Self, Status> {
        let running = view.running.iter().filter(|run| {
            run.project == project && run.question == RunKind::Plan && !run.unofficial
        });
        let mut runs = view.runs(project, RunKind::Plan)?;
        runs.extend(running.map(|run| (run.into(), run.origin.clone())));
        sort_newest_first(&mut runs, |(Provenance { run, at, .. }, origin)| Submission {
            run: *run,
            origin,
            at: *at,
        });

        let origins = runs.iter().map(|(_, origin)| origin);
        let refs = origins.clone().filter_map(|origin| origin.git_ref.clone()).unique().collect();
        let wanted = name.map(|name| full_ref(name, origins)).transpose()?;
        runs.retain(|(_, origin)| {
            wanted.as_ref().is_none_or(|wanted| *wanted == origin.git_ref && !origin.dirty)
        });
        let timeline = Timeline::new(runs.into_iter().map(|(provenance, _)| provenance).collect());
        Ok(Self {
            view,
            git_ref: wanted.flatten(),
            refs,
            timeline,
            file: None,
            entries: Vec::new(),
        })
    }

    /// Reads the entries. Leaves out failures of checks that `kernelyard.toml` no longer has, and
    /// cells from before its axes changed, because no later run could fix either. Imported
    /// results do not depend on `kernelyard.toml`.
    fn read(mut self) -> Result<Self, Status> {
        let file_of = |run: &Provenance| self.file.as_ref().filter(|_| !run.imported);
        let counts = |reach, run: &Provenance| !matches!(reach, Reach::Fails(check) if file_of(run).is_some_and(|file| !file.has_check(check)));
        self.entries.extend(self.view.current_entries(&self.timeline, counts)?);
        self.entries.retain(|entry| {
            counts(Reach::of(entry), &entry.stamp)
                && file_of(&entry.stamp).is_none_or(|file| file.has_axes_of(&entry.cell))
        });
        self.entries.sort_by_key(|entry| self.timeline.age(entry.stamp.run));
        Ok(self)
    }

    fn overview(self, only: &Selector, tally_only: bool) -> Result<Overview, Status> {
        let Self { view, git_ref, refs, timeline, file, mut entries } = self;
        let only = &only.in_case_of(entries.iter().map(|entry| &entry.cell));
        only.check_spelling(entries.iter().map(|entry| &entry.cell)).map_err(invalid)?;
        entries.retain(|entry| {
            entry.stamp.imported || file.as_ref().is_none_or(|file| file.has_values_of(&entry.cell))
        });
        let (excluded, mut results): (Vec<_>, Vec<_>) =
            standing(&entries, only).into_iter().partition(|entry| entry.outcome == Mark::Excluded);
        let age = |provenance: &Provenance| timeline.age(provenance.run);
        let mut overview = Overview {
            git_ref,
            refs,
            filter: only.text(),
            tally: count_each(results.iter().map(|entry| entry.outcome)),
            excluded: excluded.len() as u32,
            latest: results
                .iter()
                .map(|entry| &entry.stamp)
                .min_by_key(|provenance| age(provenance))
                .cloned(),
            ..Overview::default()
        };
        for (axis, value) in values_not_run(&results) {
            overview.not_run.entry(axis.clone()).or_default().push(value.clone());
        }

        results.retain(|entry| matches!(entry.outcome, Mark::Failed | Mark::Error) && !tally_only);
        let pasts = view.pasts(&timeline, &results)?;
        let mut pasts = pasts.by_cell()?;
        overview.broken.extend(results.into_iter().map(|entry| {
            let past = pasts.remove(entry.cell.id.0.as_str()).unwrap_or_default();
            breakage(entry, past, &timeline)
        }));
        overview.broken.sort_by_key(|broken| {
            (age(&broken.since), broken.last_good.as_ref().map_or(usize::MAX, age))
        });
        Ok(overview)
    }
}

/// Returns the axis values whose cells are all `not-run`.
fn values_not_run(results: &[Entry]) -> impl Iterator<Item = (&String, &String)> {
    let values = |is_run: bool| {
        let cells = results.iter().filter(move |entry| (entry.outcome != Mark::NotRun) == is_run);
        cells.flat_map(|entry| &entry.cell.axes)
    };
    let run: HashSet<_> = values(true).collect();
    values(false).unique().filter(move |value| !run.contains(value))
}
