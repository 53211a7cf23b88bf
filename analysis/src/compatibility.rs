//! Gathering the results of a run, a branch or a project, for a table or an overview.

use std::cmp::Reverse;

use itertools::Itertools;
use kernelyard_matrix::{
    Breakage, Entry, Mark, MatrixFile, Overview, QuestionKind, RunId, Selector, Table, count_each,
};
use kernelyard_proto::v1::{self, get_table_request::Scope};
use kernelyard_verdicts::{Pivot, Reach, standing};
use tonic::Status;

use crate::{
    Analysis,
    archive::{Stamps, View},
    blocking, invalid,
    scope::{HEAD, full_ref},
};

/// What the runs of plans have found. A bisection's cells are not the file's, and a gate's source is not the branch's.
struct Gathered {
    view: View,
    git_ref: Option<String>,
    refs: Vec<String>,
    stamps: Stamps,
    /// That of the latest of those runs.
    file: Option<MatrixFile>,
    /// The newest first.
    entries: Vec<Entry>,
}

impl Analysis {
    pub(crate) async fn table(&self, request: v1::GetTableRequest) -> Result<Table, Status> {
        let v1::GetTableRequest { scope, rows, columns, r#where, git_ref } = request;
        let pivot = Pivot { rows, columns, only: Selector::all_of(&r#where).map_err(invalid)? };
        let project = match scope {
            Some(Scope::Run(run)) => {
                let run = self.coordinator.brief_run(&run).await?;
                let table = pivot.table(&Entry::all_of(&run).collect_vec()).map_err(invalid)?;
                return Ok(Table {
                    project: run.summary.project,
                    git_ref: run.summary.origin.git_ref,
                    ..table
                });
            }
            Some(Scope::Project(name)) => self.project(Some(name)).await?,
            None => self.project(None).await?,
        };
        let Gathered { git_ref, refs, entries, .. } = self.gather(&project, git_ref, false).await?;
        let table = blocking(move || pivot.table(&entries)).await?.map_err(invalid)?;
        Ok(Table { project, git_ref, refs, ..table })
    }

    pub(crate) async fn overview(
        &self,
        request: v1::GetOverviewRequest,
    ) -> Result<Overview, Status> {
        let only = Selector::all_of(&request.r#where).map_err(invalid)?;
        let project = self.project(Some(request.project)).await?;
        let git_ref = request.git_ref.or(Some(HEAD.to_owned()));
        let gathered = self.gather(&project, git_ref, request.committed_only).await?;
        blocking(move || Ok(Overview { project, ..gathered.overview(&only, request.tally_only)? }))
            .await?
    }

    async fn gather(
        &self,
        project: &str,
        name: Option<String>,
        committed_only: bool,
    ) -> Result<Gathered, Status> {
        let (view, own) = (self.archive.view().await?, project.to_owned());
        let mut gathered =
            blocking(move || Gathered::choose(view, &own, name.as_deref(), committed_only))
                .await??;
        if let Some(&latest) = gathered.stamps.keys().max() {
            gathered.file = MatrixFile::parse(&self.file_of(project, latest).await?).ok();
        }
        for run in gathered.view.running.iter().filter(|it| gathered.stamps.contains_key(&it.id)) {
            let run = self.coordinator.brief_run(&run.id.to_string()).await?;
            gathered.entries.extend(Entry::all_of(&run));
        }
        blocking(move || gathered.read()).await?
    }

    async fn file_of(&self, project: &str, run: RunId) -> Result<String, Status> {
        let known = self.files.lock().await.get(project).filter(|it| it.0 == run).cloned();
        if let Some((_, text)) = known {
            return Ok(text);
        }
        let request = v1::GetFileRequest { run: run.to_string() };
        let text = self.coordinator.runs().get_file(request).await?.into_inner().text;
        self.files.lock().await.insert(project.to_owned(), (run, text.clone()));
        Ok(text)
    }
}

impl Gathered {
    /// With its runs, and no entry yet.
    fn choose(
        view: View,
        project: &str,
        name: Option<&str>,
        committed_only: bool,
    ) -> Result<Self, Status> {
        let running = view
            .running
            .iter()
            .filter(|it| it.project == project && it.question == QuestionKind::Plan);
        let mut runs = view.plan_runs(project)?;
        runs.extend(running.map(|it| (it.origin.git_ref.clone(), it.into())));
        runs.sort_by_key(|(_, stamp)| Reverse(stamp.run));

        let refs = runs.iter().filter_map(|it| it.0.clone()).unique().collect();
        let wanted = name.map(|name| full_ref(name, runs.iter().map(|it| &it.0))).transpose()?;
        runs.retain(|(own, stamp)| {
            wanted.as_ref().is_none_or(|it| it == own) && !(committed_only && stamp.dirty)
        });
        let stamps = runs.into_iter().map(|(_, stamp)| (stamp.run, stamp)).collect();
        Ok(Self { view, git_ref: wanted.flatten(), refs, stamps, file: None, entries: Vec::new() })
    }

    /// No run could mend a check that the file has dropped, nor a cell from before it had other axes.
    fn read(mut self) -> Result<Self, Status> {
        let file = self.file.as_ref();
        let counts = |reach| !matches!(reach, Reach::Fails(check) if file.is_some_and(|it| !it.has_check(check)));
        self.entries.extend(self.view.standing_entries(&self.stamps, counts)?);
        self.entries.retain(|it| {
            counts(Reach::of(it)) && file.is_none_or(|file| file.has_axes_of(&it.cell))
        });
        self.entries.sort_by_key(|it| Reverse(it.stamp.run));
        Ok(self)
    }

    fn overview(self, only: &Selector, tally_only: bool) -> Result<Overview, Status> {
        let Self { view, git_ref, refs, stamps, file, mut entries } = self;
        only.check_axes(entries.iter().map(|it| &it.cell)).map_err(invalid)?;
        entries.retain(|it| file.as_ref().is_none_or(|file| file.has_values_of(&it.cell)));
        let mut results = standing(&entries, only);
        results.retain(|it| it.outcome != Mark::Excluded);
        let latest = results.iter().map(|it| &it.stamp).max_by_key(|it| it.run).cloned();
        let tally = count_each(results.iter().map(|it| it.outcome));

        results.retain(|it| matches!(it.outcome, Mark::Failed | Mark::Error) && !tally_only);
        let mut pasts = view.pasts(&stamps, &results)?;
        let broken = results.into_iter().map(|entry| {
            breakage(&pasts.remove(&entry.cell.id.0).unwrap_or_default(), entry, &stamps)
        });
        Ok(Overview {
            project: String::new(),
            git_ref,
            refs,
            tally,
            broken: broken.collect(),
            latest,
        })
    }
}

fn breakage(past: &[(RunId, Reach)], entry: Entry, stamps: &Stamps) -> Breakage {
    let past = past.iter().filter(|(run, _)| *run <= entry.stamp.run);
    let is_good = |reach| matches!(reach, Reach::Works(check) if Some(check) >= entry.check);
    let good = past.clone().filter(|it| is_good(it.1)).map(|it| it.0).max();
    let bad = past.filter(|&&(run, reach)| reach == Reach::of(&entry) && Some(run) > good);
    let since = stamps[&bad.map(|it| it.0).min().unwrap_or(entry.stamp.run)].clone();
    Breakage { since, last_good: good.map(|run| stamps[&run].clone()), entry }
}
