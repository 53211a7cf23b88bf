//! The copy as it is at one moment, and what tables and overviews ask of it.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, HashMap},
    fs::File,
    path::PathBuf,
    str::FromStr,
};

use futures::{StreamExt, TryFutureExt, TryStreamExt, stream, stream::BoxStream};
use itertools::{Itertools, izip};
use jiff::Timestamp;
use kernelyard_matrix::{Cell, CellId, Entry, QuestionKind, RunId, RunSummary, Stamp};
use kernelyard_proto::{PIECE_BYTES, v1};
use kernelyard_verdicts::Reach;
use polars::prelude::*;
use tokio_util::io::ReaderStream;
use tonic::Status;

use super::rows::{Rows, TABLES};
use crate::Error;

/// The runs to go by.
pub(crate) type Stamps = HashMap<RunId, Stamp>;

/// Its files stay for as long as it does.
pub(crate) struct View {
    pub files: BTreeMap<&'static str, Vec<PathBuf>>,
    /// The runs that it lacks, since they have not ended.
    pub running: Vec<RunSummary>,
    pub(super) _lock: File,
}

pub(crate) fn scan(table: &str, files: &[PathBuf]) -> PolarsResult<LazyFrame> {
    if files.is_empty() {
        let mut tables = TABLES.into_iter().zip(Rows::empty()?.0);
        return Ok(tables.find(|it| it.0 == table).map(|it| it.1).unwrap_or_default().lazy());
    }
    let paths = files.iter().map(|it| PlRefPath::try_from_path(it)).try_collect()?;
    // A home may have `*` or `=` in its path.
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
        let running = self.running.iter().map(|it| it.project.as_str());
        let all = ended["project"].str()?.iter().flatten().chain(running);
        Ok(all.sorted().dedup().map(str::to_owned).collect())
    }

    /// Each with its ref.
    pub(crate) fn plan_runs(&self, project: &str) -> Result<Vec<(Option<String>, Stamp)>, Error> {
        let is_plan = col("question").eq(lit(QuestionKind::Plan.to_string()));
        let at = col("submitted_at").cast(DataType::Int64);
        let runs = self.scan("runs")?.filter(col("project").eq(lit(project)).and(is_plan));
        let runs = runs
            .select([cols(["run", "git_ref", "git_commit", "dirty"]).as_expr(), at])
            .collect()?;
        let rows = izip!(
            runs["run"].i64()?.into_no_null_iter(),
            runs["git_ref"].str()?.iter(),
            runs["git_commit"].str()?.iter(),
            runs["dirty"].bool()?.iter(),
            runs["submitted_at"].i64()?.into_no_null_iter(),
        );
        let run = |(run, git_ref, commit, dirty, at): (_, Option<&str>, Option<&str>, _, _)| {
            let (commit, at) =
                (commit.map(Into::into), Timestamp::from_millisecond(at).unwrap_or_default());
            (
                git_ref.map(Into::into),
                Stamp { run: RunId(run), commit, dirty: dirty == Some(true), at },
            )
        };
        Ok(rows.map(run).collect())
    }

    /// For each set-up, the run whose result stands. Only three columns of numbers are read.
    fn standing_runs(
        &self,
        stamps: &Stamps,
        counts: impl Fn(Reach) -> bool,
    ) -> Result<Vec<(i64, i64)>, Error> {
        // Grouping by one number is much the quicker. A set-up is a long hash, so its sum with a reach
        // tells the pair; and the reach rides along in the run's last digit.
        let (reach, base) = (col("reach").cast(DataType::Int64), Reach::ALL.len() as i64);
        let packed = [(col("setup") + reach.clone()).alias("key"), col("run") * lit(base) + reach];
        let lasts =
            self.cells_in(stamps)?.select(packed).group_by([col("key")]).agg([col("run").max()]);
        let lasts = collect(lasts)?;
        let [keys, runs] =
            [lasts["key"].i64()?, lasts["run"].i64()?].map(|it| it.into_no_null_iter());
        let unpack = |(key, run): (i64, i64)| {
            (key - run % base, Reach::ALL[(run % base) as usize], run / base)
        };
        let results =
            keys.zip(runs).map(unpack).filter(|it| counts(it.1)).sorted_by_key(|it| Reverse(it.2));
        let results = results.map(|(setup, reach, run)| (setup, (reach, run))).into_group_map();
        Ok(results
            .into_iter()
            .filter_map(|(setup, own)| Some((setup, Reach::standing(&own)?)))
            .collect())
    }

    /// Those results, and all of the run that has most of them, which shows the order of the file.
    pub(crate) fn standing_entries(
        &self,
        stamps: &Stamps,
        counts: impl Fn(Reach) -> bool,
    ) -> Result<Vec<Entry>, Error> {
        let wanted = self.standing_runs(stamps, counts)?;
        let runs = wanted.iter().counts_by(|it| it.1);
        let widest = runs.iter().max_by_key(|&(run, count)| (count, run)).map_or(0, |it| *it.0);
        // A set-up is a long hash, so its sum with a run tells the pair.
        let keys = wanted.iter().map(|(setup, run)| setup + run).collect();
        let is_wanted = is_among(col("setup") + col("run"), keys).or(col("run").eq(lit(widest)));
        // This lets whole files go unread.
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
        let cells = collect(cells.select([cols(names).as_expr(), col("run")]))?;

        let columns: Vec<_> = names
            .iter()
            .map(|&it| cells[it].str().map(|it| it.iter().collect_vec()))
            .try_collect()?;
        let entry = |(at, run): (usize, i64)| {
            let [id, axes, resolved, outcome, check, cause, reason, remedy, allow_failure] =
                std::array::from_fn(|column| columns[column][at]);
            let [axes, resolved] = [axes, resolved].map(|it| {
                let json = it.unwrap_or_default();
                serde_json::from_str(json).map_err(|_| Error::Unreadable(json.to_owned()))
            });
            Ok(Entry {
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
                stamp: stamps[&RunId(run)].clone(),
            })
        };
        cells["run"].i64()?.into_no_null_iter().enumerate().map(entry).collect()
    }

    /// Every result that these cells have had, by their ids.
    pub(crate) fn pasts(
        &self,
        stamps: &Stamps,
        entries: &[Entry],
    ) -> Result<HashMap<String, Vec<(RunId, Reach)>>, Error> {
        if entries.is_empty() {
            return Ok(HashMap::new());
        }
        let ids = entries.iter().map(|it| it.cell.id.0.as_str()).collect();
        let rows = self.cells_in(stamps)?.filter(is_among(col("cell"), ids));
        let rows = collect(rows.select([col("cell"), col("run"), col("reach")]))?;
        let mut pasts = HashMap::<_, Vec<_>>::new();
        let (cells, runs) =
            (rows["cell"].str()?.iter().flatten(), rows["run"].i64()?.into_no_null_iter());
        for (cell, run, reach) in izip!(cells, runs, reaches(&rows)?) {
            pasts.entry(cell).or_default().push((RunId(run), reach));
        }
        Ok(pasts.into_iter().map(|(cell, past)| (cell.to_owned(), past)).collect())
    }

    fn cells_in(&self, stamps: &Stamps) -> PolarsResult<LazyFrame> {
        Ok(self
            .scan("cells")?
            .filter(is_among(col("run"), stamps.keys().map(|run| run.0).collect())))
    }

    pub(crate) fn into_pieces(self) -> BoxStream<'static, Result<v1::ExportPiece, Status>> {
        let files = self.files.iter().flat_map(|(&table, files)| {
            files.iter().cloned().zip(0..).map(move |(path, file)| (table, file, path))
        });
        let pieces = stream::iter(files.collect_vec()).flat_map(move |(table, file, path)| {
            let _held = &self;
            let opened = tokio::fs::File::open(path)
                .map_ok(|it| ReaderStream::with_capacity(it, PIECE_BYTES));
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
    let places = rows["reach"].i32()?.into_no_null_iter();
    Ok(places.map(|at| Reach::ALL.get(at as usize).copied().unwrap_or(Reach::Nothing)))
}

fn is_among(value: Expr, all: Series) -> Expr {
    value.is_in(lit(all).implode(false), false)
}

/// In pieces, so that memory goes by the answer and not by the history.
fn collect(query: LazyFrame) -> PolarsResult<DataFrame> {
    Ok(query.collect_with_engine(Engine::Streaming)?.unwrap_single())
}

fn parse_word<T: FromStr>(text: &str) -> Result<T, Error> {
    text.parse().map_err(|_| Error::Unreadable(text.to_owned()))
}
