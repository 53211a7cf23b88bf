//! A history that was kept elsewhere, as a table of `series,run,value`.

use std::collections::{BTreeSet, HashSet};

use indexmap::{IndexMap, IndexSet};
use itertools::Itertools;
use kernelyard_matrix::RunLabel;

use crate::{median, sheet::Sheet};

pub const MAX_TABLE_BYTES: u64 = 256 << 20;
/// What spreadsheets, R and pandas write where a run gave no figure.
const GAPS: [&str; 7] = ["", "-", "na", "n/a", "#n/a", "nan", "null"];

type Series = IndexMap<String, Vec<(usize, f64)>>;

#[derive(Debug, PartialEq)]
pub struct HistoryTable {
    /// The oldest first. What follows names a run by its place here.
    pub runs: Vec<RunLabel>,
    /// Each with one value for each of its runs, in their order.
    pub series: Series,
    /// The runs that have something in the column `accepted`, with that.
    pub accepted: Vec<(usize, String)>,
    /// The lines that have no value.
    pub gaps: Vec<u64>,
}

impl HistoryTable {
    pub fn read(text: &str) -> Result<Self, String> {
        let sheet = Sheet::with_header(text, ["series", "run", "value", "accepted"])?.ok_or(
            "it has no header; its first line must name the columns series, run and value",
        )?;
        let notation = sheet.notation();
        let (mut runs, mut accepted, mut gaps) =
            (IndexSet::<String>::new(), Vec::new(), Vec::new());
        let mut series = Series::new();
        for row in sheet.rows() {
            let row = row?;
            let [name, run, value, reason] = row.fields();
            if name.is_empty() || run.is_empty() {
                let lacking = if name.is_empty() { "series" } else { "run" };
                return Err(row.blame(format!("it names no {lacking}")));
            }
            let run = runs.get_index_of(run).unwrap_or_else(|| runs.insert_full(run.into()).0);
            if !["", "0", "no", "false"].iter().any(|it| it.eq_ignore_ascii_case(reason)) {
                accepted.push((run, reason.to_owned()));
            }
            if GAPS.iter().any(|gap| gap.eq_ignore_ascii_case(value)) {
                gaps.push(row.line);
                continue;
            }
            let value = notation.read(value).map_err(|why| row.blame(why))?;
            series.entry(name.to_owned()).or_default().push((run, value));
        }
        if series.is_empty() {
            return Err("it has no row with a value".to_owned());
        }

        let labels = labels(runs);
        let runs = in_order(&labels, &series)?;
        let place = |run: usize| runs.get_index_of(&labels[run]).expect("each run has a place");
        series.values_mut().flatten().for_each(|(run, _)| *run = place(*run));
        accepted.iter_mut().for_each(|(run, _)| *run = place(*run));
        let mut series = merge_spellings(series);
        for points in series.values_mut() {
            points.sort_by_key(|(run, _)| *run);
            let samples = points.chunk_by(|one, other| one.0 == other.0);
            *points = samples.map(|it| (it[0].0, median(it.iter().map(|it| it.1)))).collect();
        }
        Ok(Self { runs: runs.into_iter().collect(), series, accepted, gaps })
    }
}

/// Numbers, if all of them are. A spreadsheet may have made 7 into `7.0`, or 1007 into `1,007`.
fn labels(runs: IndexSet<String>) -> Vec<RunLabel> {
    let whole = |run: &String| {
        let digits = run.split_once(['.', ',']).map_or(run.clone(), |(whole, rest)| match rest {
            "0" | "00" => whole.to_owned(),
            _ if rest.len() == 3 && !whole.starts_with('0') => format!("{whole}{rest}"),
            _ => String::new(),
        });
        digits.parse().ok().map(RunLabel::Number)
    };
    let numbers: Option<_> = runs.iter().map(whole).collect();
    numbers.unwrap_or_else(|| runs.into_iter().map(RunLabel::Text).collect())
}

/// Numbers and ISO dates have an order of their own. Other names have that of each series' rows.
fn in_order(labels: &[RunLabel], series: &Series) -> Result<IndexSet<RunLabel>, String> {
    let is_date = |text: &str| {
        text.bytes()
            .take(10)
            .map(|it| if it.is_ascii_digit() { b'0' } else { it })
            .eq(*b"0000-00-00")
    };
    if labels.iter().all(|label| !matches!(label, RunLabel::Text(text) if !is_date(text))) {
        return Ok(labels.iter().cloned().sorted().collect());
    }
    let pairs =
        series.values().flat_map(|it| it.iter().map(|(run, _)| *run).unique().tuple_windows());
    let pairs: Vec<(usize, usize)> = pairs.unique().collect();
    let mut waits_for = pairs.iter().counts_by(|&(_, later)| later);
    let followers = pairs.into_iter().into_group_map();
    let mut ready: BTreeSet<_> =
        (0..labels.len()).filter(|run| !waits_for.contains_key(run)).collect();
    let mut order = IndexSet::new();
    while let Some(run) = ready.pop_first() {
        order.insert(labels[run].clone());
        for &later in followers.get(&run).into_iter().flatten() {
            if *waits_for.entry(later).and_modify(|count| *count -= 1).or_default() == 0 {
                ready.insert(later);
            }
        }
    }
    match labels.iter().find(|label| !order.contains(*label)) {
        None => Ok(order),
        Some(run) => Err(format!(
            "the series do not agree on the order of the runs around `{run}`; sort the rows with the oldest first, or number the runs"
        )),
    }
}

/// Names that differ in letter case alone are one series, unless some run has both.
fn merge_spellings(series: Series) -> Series {
    let mut alike = IndexMap::<_, Vec<_>>::new();
    series.into_iter().for_each(|it| alike.entry(it.0.to_lowercase()).or_default().push(it));
    let merged = alike.into_values().flat_map(|spellings| {
        let runs = |points: &[(usize, f64)]| points.iter().map(|it| it.0).collect::<HashSet<_>>();
        if spellings.len() == 1 || !spellings.iter().flat_map(|it| runs(&it.1)).all_unique() {
            return spellings;
        }
        let commonest = spellings.iter().rev().max_by_key(|it| it.1.len()).map(|it| it.0.clone());
        vec![(commonest.unwrap_or_default(), spellings.into_iter().flat_map(|it| it.1).collect())]
    });
    merged.collect()
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    fn read(text: &str) -> Result<HistoryTable, String> {
        HistoryTable::read(&crate::text(text.as_bytes(), MAX_TABLE_BYTES)?)
    }

    #[test]
    fn a_table_reads_the_same_however_it_was_saved() {
        let clean = read("series,run,value\ngemm,9,1234.5\ngemm,10,0.25\ngemm,11,3\n").unwrap();
        assert_eq!(clean.series["gemm"], [(0, 1234.5), (1, 0.25), (2, 3.0)]);
        for saved in [
            "\u{feff}Series;Run;Value\r\n\r\ngemm;9;1.234,5\r\n;;\r\ngemm;10;0,25\r\ngemm;11;3\r\n",
            "sep=,\nNightly\nVALUE , note,Series,run\n3,,gemm,11\n\"0,25\",x,GEMM ,10\n\"1234,5\",,gemm,9.0",
            "series\trun\tvalue\rgemm\t9\t1,234.5\rgemm\t10\t.25\rseries\trun\tvalue\rgemm\t11\t3e0\t\r",
            "series,run,value\ngemm,9,1234.5\ngemm,10,0.25\ngemm,11,2\ngemm,11,3\ngemm,11,70\n",
        ] {
            assert_eq!(read(saved).as_ref(), Ok(&clean), "{saved}");
        }
    }

    #[test]
    fn what_cannot_be_read_is_named_with_its_line() {
        let cases = [
            ("gemm,1,2\n", "it has no header"),
            ("series,run,value\n", "it has no row"),
            ("series,run,value,Value\n", "line 1: two columns are called `value`"),
            ("title\n\nseries,run,value\n\n\ngemm,1,2,5\n", "line 6: it has more fields"),
            ("series,run,value\r\na,1,2\r\n\r\na;2;3\r\n", "line 4: it is not series, run, value"),
            ("series,run,value\ngemm,,2\n", "line 2: it names no run"),
            ("series;run;value\na;1;987\na;2;1.002\n", "line 3: `1.002` could be 1.002 or 1002"),
            ("series,run,value\na,x,1\na,y,1\nb,y,1\nb,x,1", "the series do not agree"),
            ("series,run,value\na,1,fast\n", "line 2: `fast` is not a finite number"),
        ];
        for (text, start) in cases {
            let complaint = read(text).unwrap_err();
            assert!(complaint.starts_with(start), "{complaint}");
        }
    }

    #[test]
    fn named_runs_keep_the_order_of_every_series() {
        let table =
            "series,run,value\nx,c,1\nx,e,1\ny,a,1\ny,b,1\ny,c,1\nX,c,1\nX,d,NaN\nz,d,1\nz,e,1";
        let table = read(table).unwrap();
        assert_eq!(table.runs.iter().join(""), "abcde");
        assert_eq!((table.series.keys().join(""), table.gaps), ("xXyz".into(), vec![8]));
        let dated = read("series,run,value\na,2026-02-01,1\na,2026-01-31,2").unwrap();
        assert_eq!(dated.series["a"], [(0, 2.0), (1, 1.0)]);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(6), ..Default::default() })]

        #[test]
        fn any_rows_give_ordered_series_or_a_complaint(rows in "([aAé]{1,2},[0-2b.]{1,2},[-0-9.,\" ]{0,3}[\r\n]{1,2}){0,6}") {
            for points in read(&format!("series,run,value\n{rows}")).iter().flat_map(|it| it.series.values()) {
                prop_assert!(points.is_sorted_by(|one, next| one.0 < next.0));
            }
        }
    }
}
