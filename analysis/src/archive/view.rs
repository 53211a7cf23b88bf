//! Reads one consistent state of the Parquet copy, for tables and overviews.

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    fs::File,
    path::PathBuf,
    str::FromStr,
};

use futures::{
    StreamExt, TryFutureExt, TryStreamExt,
    stream::{self, BoxStream},
};
use itertools::{Itertools, izip};
use jiff::Timestamp;
use kernelyard_model::{Cell, CellId, RunId};
use kernelyard_proto::{PIECE_BYTES, v1};
use kernelyard_reports::{Entry, Mark, Origin, Provenance, RunKind, RunSummary};
use kernelyard_verdicts::Reach;
use polars::prelude::*;
use tokio_util::io::ReaderStream;
use tonic::Status;

use super::{
    reach_code,
    rows::{Rows, TABLES},
};
use crate::{Error, order::Timeline};

/// A snapshot of the Parquet copy. Its files are not deleted while the view exists.
pub(crate) struct View {
    pub files: BTreeMap<&'static str, Vec<PathBuf>>,
    /// The runs that are not in the copy because they have not ended.
    pub running: Vec<RunSummary>,
    pub(super) _lock: File,
}

/// All past results of a chosen set of cells.
pub(crate) struct PastResults(DataFrame);

pub(crate) struct PastResult<'a> {
    /// The age of the result's run in the timeline.
    pub age: usize,
    pub reach: Reach,
    pub cause: Option<&'a str>,
    pub reason: Option<&'a str>,
}

impl PastResults {
    pub(crate) fn by_cell(&self) -> Result<HashMap<&str, Vec<PastResult<'_>>>, Error> {
        let Self(rows) = self;
        if rows.height() == 0 {
            return Ok(HashMap::new());
        }
        let results = izip!(
            rows["age"].i64()?.into_no_null_iter(),
            reaches(rows)?,
            rows["cause"].str()?.iter(),
            rows["reason"].str()?.iter(),
        );
        let results = results.map(|(age, reach, cause, reason)| PastResult {
            age: age as usize,
            reach,
            cause,
            reason,
        });
        Ok(rows["cell"].str()?.iter().flatten().zip(results).into_group_map())
    }
}

pub(crate) fn scan(table: &str, files: &[PathBuf]) -> PolarsResult<LazyFrame> {
    if files.is_empty() {
        let mut tables = TABLES.into_iter().zip(Rows::empty()?.0);
        return Ok(tables
            .find(|entry| entry.0 == table)
            .map(|entry| entry.1)
            .unwrap_or_default()
            .lazy());
    }
    let paths = files.iter().map(|path| PlRefPath::try_from_path(path)).try_collect()?;
    // The path of `KERNELYARD_HOME` may contain `*` or `=`, so globs and Hive partitioning are off.
    let hive_options = polars::io::HiveOptions::new_disabled();
    LazyFrame::scan_parquet_files(
        paths,
        ScanArgsParquet { glob: false, hive_options, ..Default::default() },
    )
}

impl View {
    fn scan(&self, table: &str) -> PolarsResult<LazyFrame> {
        scan(table, &self.files[table])
    }

    pub(crate) fn projects(&self) -> Result<Vec<String>, Error> {
        let ended = self.scan("runs")?.select([col("project").unique()]).collect()?;
        let running = self.running.iter().map(|run| run.project.as_str());
        let all = ended["project"].str()?.iter().flatten().chain(running);
        Ok(all.sorted().dedup().map(str::to_owned).collect())
    }

    /// Returns the runs of one kind that count in a project's tables, each with its origin.
    pub(crate) fn runs(
        &self,
        project: &str,
        kind: RunKind,
    ) -> Result<Vec<(Provenance, Origin)>, Error> {
        let counts = col("question").eq(lit(kind.to_string())).and(col("unofficial").not());
        let times = cols(["committed_at", "submitted_at"]).as_expr().cast(DataType::Int64);
        let runs = self.scan("runs")?.filter(col("project").eq(lit(project)).and(counts));
        let runs = runs
            .select([
                cols(["run", "source", "git_ref", "git_commit", "dirty", "imported"]).as_expr(),
                times,
            ])
            .collect()?;
        let rows = izip!(
            runs["run"].i64()?.into_no_null_iter(),
            runs["source"].str()?.iter(),
            runs["git_ref"].str()?.iter(),
            runs["git_commit"].str()?.iter(),
            runs["dirty"].bool()?.iter(),
            runs["imported"].bool()?.iter(),
            runs["committed_at"].i64()?.iter(),
            runs["submitted_at"].i64()?.into_no_null_iter(),
        );
        let time = |millisecond| Timestamp::from_millisecond(millisecond).unwrap_or_default();
        let runs = rows.map(
            |(run, source, git_ref, commit, dirty, imported, committed_at, submitted_at)| {
                let origin = Origin {
                    source: source.unwrap_or_default().into(),
                    git_ref: git_ref.map(Into::into),
                    commit: commit.map(Into::into),
                    dirty: dirty == Some(true),
                    committed_at: committed_at.map(time),
                };
                let provenance = Provenance::new(RunId(run), &origin, time(submitted_at));
                (Provenance { imported: imported == Some(true), ..provenance }, origin)
            },
        );
        Ok(runs.collect())
    }

    /// Returns each set-up with the run that holds its current result. Only three numeric columns
    /// are read.
    fn current_result_runs(
        &self,
        timeline: &Timeline,
        counts: impl Fn(Reach, &Provenance) -> bool,
    ) -> Result<HashSet<(i64, i64)>, Error> {
        // Grouping by a single number is much faster. A set-up is a long hash, so adding the reach
        // gives a unique key for the pair. The reach is also packed into the last digit of the age.
        let (reach, base) = (col("reach").cast(DataType::Int64), reach_code::LIMIT);
        let packed = [(col("setup") + reach.clone()).alias("key"), col("age") * lit(base) + reach];
        let cells = with_ages(self.scan("cells")?, timeline)?;
        let lasts = collect(cells.select(packed).group_by([col("key")]).agg([col("age").min()]))?;
        let [keys, ages] =
            [lasts["key"].i64()?, lasts["age"].i64()?].map(|column| column.into_no_null_iter());
        let unpack = |(key, age): (i64, i64)| {
            let provenance = &timeline.provenances()[(age / base) as usize];
            (key - age % base, (reach_code::decode((age % base) as i32), provenance))
        };
        let results = keys.zip(ages).sorted_by_key(|(_, age)| *age).map(unpack);
        let results =
            results.filter(|(_, (reach, provenance))| counts(*reach, provenance)).into_group_map();
        Ok(results
            .into_iter()
            .filter_map(|(setup, own)| {
                Some((setup, Reach::standing(&own, |provenance| provenance)?.run.0))
            })
            .collect())
    }

    /// Returns the current result of each set-up.
    ///
    /// The run with the most current results shows the order of the values in `kernelyard.toml`, so
    /// that run's other cells are included too, marked as untested.
    pub(crate) fn current_entries(
        &self,
        timeline: &Timeline,
        counts: impl Fn(Reach, &Provenance) -> bool,
    ) -> Result<Vec<Entry>, Error> {
        let wanted = self.current_result_runs(timeline, &counts)?;
        let runs = wanted.iter().counts_by(|pair| pair.1);
        let widest =
            runs.iter().max_by_key(|&(run, count)| (count, run)).map_or(0, |entry| *entry.0);
        // A set-up is a long hash, so adding the run number gives a unique key for the pair.
        let keys = wanted.iter().map(|(setup, run)| setup + run).collect();
        let is_wanted = is_among(col("setup") + col("run"), keys).or(col("run").eq(lit(widest)));
        // This filter lets polars skip whole files.
        let is_recent = col("run").gt_eq(lit(runs.into_keys().min().unwrap_or(0)));
        let names = [
            "cell",
            "axes",
            "resolved",
            "outcome",
            "last_check",
            "cause",
            "reason",
            "remedy",
            "allow_failure",
        ];
        let cells = self.scan("cells")?.filter(is_recent.and(is_wanted));
        let cells = collect(cells.select([cols(names).as_expr(), col("setup"), col("run")]))?;

        let columns: Vec<_> = names
            .iter()
            .map(|&name| cells[name].str().map(|column| column.iter().collect_vec()))
            .try_collect()?;
        let entry = |at: usize, run: i64| {
            let [id, axes, resolved, outcome, check, cause, reason, remedy, allow_failure] =
                std::array::from_fn(|column| columns[column][at]);
            let [axes, resolved] = [axes, resolved].map(|field| {
                let json = field.unwrap_or_default();
                serde_json::from_str(json).map_err(|_| Error::Unreadable(json.to_owned()))
            });
            Ok::<_, Error>(Entry {
                inference: None,
                cell: Cell {
                    id: CellId(id.unwrap_or_default().into()),
                    axes: axes?,
                    resolved: resolved?,
                },
                outcome: parse_word(outcome.unwrap_or_default())?,
                check: check.map(parse_word).transpose()?,
                cause: cause.map(parse_word).transpose()?,
                reason: reason.map(Into::into),
                remedy: remedy.map(Into::into),
                allow_failure: allow_failure.map(Into::into),
                stamp: timeline.provenances()[timeline.age(RunId(run))].clone(),
            })
        };
        let [setups, runs] =
            [cells["setup"].i64()?, cells["run"].i64()?].map(|column| column.into_no_null_iter());
        let mut entries = Vec::new();
        for (at, (setup, run)) in setups.zip(runs).enumerate() {
            let entry = entry(at, run)?;
            if wanted.contains(&(setup, run)) {
                entries.push(entry);
            } else if counts(Reach::of(&entry), &entry.stamp) {
                entries.push(Entry { outcome: Mark::Untested, ..entry });
            }
        }
        Ok(entries)
    }

    pub(crate) fn pasts(
        &self,
        timeline: &Timeline,
        entries: &[Entry],
    ) -> Result<PastResults, Error> {
        if entries.is_empty() {
            return Ok(PastResults(DataFrame::default()));
        }
        let ids = entries.iter().map(|entry| entry.cell.id.0.as_str()).collect();
        let rows = with_ages(self.scan("cells")?.filter(is_among(col("cell"), ids)), timeline)?;
        Ok(PastResults(collect(
            rows.select([cols(["cell", "age", "reach", "cause", "reason"]).as_expr()]),
        )?))
    }

    pub(crate) fn into_pieces(self) -> BoxStream<'static, Result<v1::ExportPiece, Status>> {
        let files = self.files.iter().flat_map(|(&table, files)| {
            files.iter().cloned().zip(0..).map(move |(path, file)| (table, file, path))
        });
        let pieces = stream::iter(files.collect_vec()).flat_map(move |(table, file, path)| {
            let _held = &self;
            let opened = tokio::fs::File::open(path)
                .map_ok(|opened| ReaderStream::with_capacity(opened, PIECE_BYTES));
            opened.try_flatten_stream().map_ok(move |data| v1::ExportPiece {
                table: table.into(),
                file,
                data,
            })
        });
        pieces.map_err(|error| Error::from(error).into()).boxed()
    }
}

fn reaches(rows: &DataFrame) -> PolarsResult<impl Iterator<Item = Reach>> {
    Ok(rows["reach"].i32()?.into_no_null_iter().map(reach_code::decode))
}

/// Keeps the rows of the timeline's runs, and gives each the `age` of its run.
fn with_ages(rows: LazyFrame, timeline: &Timeline) -> PolarsResult<LazyFrame> {
    let runs = timeline.provenances().iter().map(|provenance| provenance.run.0).collect_vec();
    // This filter lets polars skip whole files.
    let is_recent = col("run").gt_eq(lit(runs.iter().copied().min().unwrap_or(i64::MAX)));
    let ages = df! { "age" => (0..runs.len() as i64).collect_vec(), "run" => runs }?;
    Ok(rows.filter(is_recent).inner_join(ages.lazy(), col("run"), col("run")))
}

fn is_among(value: Expr, all: Series) -> Expr {
    value.is_in(lit(all).implode(false), false)
}

/// Runs `query` on the streaming engine, so that memory use depends on the size of the result and
/// not of the history.
fn collect(query: LazyFrame) -> PolarsResult<DataFrame> {
    Ok(query.collect_with_engine(Engine::Streaming)?.unwrap_single())
}

fn parse_word<T: FromStr>(text: &str) -> Result<T, Error> {
    text.parse().map_err(|_| Error::Unreadable(text.to_owned()))
}
