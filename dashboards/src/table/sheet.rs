//! Exports a compatibility table as JSON or CSV, with one record per table entry, and query results
//! as CSV.

use std::borrow::Cow;

use csv::QuoteStyle;
use indexmap::IndexMap;
use itertools::Itertools;
use kernelyard_model::{Axes, Cause, CellId, Check, RunId};
use kernelyard_proto::v1::{self, field::Value};
use kernelyard_reports::{Entry, Inference, Mark, Marks, Provenance, Table, VersionRange};
use serde::Serialize;

/// The output of `table --json`.
#[derive(Serialize)]
pub struct Json<'a> {
    project: &'a str,
    #[serde(rename = "ref")]
    git_ref: Option<&'a str>,
    run: Option<RunId>,
    #[serde(rename = "where")]
    filter: Option<&'a str>,
    rows: &'a [String],
    columns: &'a [String],
    cells: Vec<Record<'a>>,
    excluded: u32,
    ranges: &'a [VersionRange],
    nearest: &'a [Entry],
    axes: &'a IndexMap<String, Vec<String>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    statement: Option<&'a str>,
}

/// One table entry. The fields from `cell` onwards describe the entry's cell with the worst
/// outcome.
#[derive(Serialize)]
struct Record<'a> {
    row: String,
    column: String,
    axes: Axes,
    outcome: Mark,
    count: u32,
    tally: Marks,
    uncommitted: bool,
    cell: Option<&'a CellId>,
    check: Option<Check>,
    cause: Option<Cause>,
    reason: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    inference: Option<&'a Inference>,
    #[serde(flatten)]
    stamp: Option<&'a Provenance>,
}

impl<'a> From<&'a Table> for Json<'a> {
    fn from(table: &'a Table) -> Self {
        let Table {
            project,
            git_ref,
            row_axes: rows,
            column_axes: columns,
            ranges,
            nearest,
            axes,
            ..
        } = table;
        Self {
            project,
            git_ref: git_ref.as_deref(),
            run: table.run,
            filter: table.filter.as_deref(),
            rows,
            columns,
            cells: records(table).collect(),
            excluded: table.excluded,
            ranges,
            nearest,
            axes,
            statement: table.statement.as_deref(),
        }
    }
}

fn records(table: &Table) -> impl Iterator<Item = Record<'_>> {
    super::rows(table).flat_map(move |(row, entries)| {
        table.columns.iter().zip(entries).map(move |(column, table_entry)| {
            let (example, axes) = (
                table_entry.map(|table_entry| &table_entry.example),
                table.row_axes.iter().chain(&table.column_axes),
            );
            let tally =
                table_entry.map(|table_entry| table_entry.tally.clone()).unwrap_or_default();
            Record {
                row: row.join(", "),
                column: column.join(", "),
                axes: axes.cloned().zip(row.iter().chain(column).cloned()).collect(),
                outcome: super::mark(table_entry),
                count: tally.values().sum(),
                tally,
                uncommitted: table_entry.is_some_and(|table_entry| table_entry.uncommitted),
                cell: example.map(|entry| &entry.cell.id),
                check: example.and_then(|entry| entry.check),
                cause: example.and_then(|entry| entry.cause),
                reason: example.and_then(|entry| entry.reason.as_deref()),
                inference: example.and_then(|entry| entry.inference.as_ref()),
                stamp: example.map(|entry| &entry.stamp),
            }
        })
    })
}

pub fn csv(table: &Table) -> Vec<u8> {
    let mut own = vec!["outcome", "count", "check", "cause", "reason", "run", "commit", "at"];
    // A CSV file has no title or remarks, so what they would say gets columns instead.
    let has_imported = table.squares.iter().any(|entry| entry.example.stamp.imported);
    own.extend(has_imported.then_some("imported"));
    let has_uncommitted = super::has_uncommitted(table);
    own.extend(has_uncommitted.then_some("uncommitted"));
    let has_expected = table.squares.iter().any(|entry| entry.example.inference.is_some());
    own.extend(has_expected.then_some("expected_to"));
    own.extend(table.filter.as_ref().map(|_| "where"));
    let heading = |axis: &String| match own.contains(&axis.as_str()) {
        true => format!("axes.{axis}"),
        false => escape_formula(axis).into_owned(),
    };
    let axes = table.row_axes.iter().chain(&table.column_axes).unique().map(heading);
    let line = |record: Record| {
        let values =
            record.axes.values().map(|value| escape_formula(value).into_owned()).collect_vec();
        let rest = [
            Some(record.outcome.to_string()),
            Some(record.count.to_string()),
            record.check.map(|check| check.to_string()),
            record.cause.map(|cause| cause.to_string()),
            record.reason.map(|reason| escape_formula(reason).into_owned()),
            record.stamp.map(|provenance| provenance.run.to_string()),
            record
                .stamp
                .and_then(|provenance| provenance.commit.as_deref())
                .map(|commit| escape_formula(commit).into_owned()),
            record.stamp.map(|provenance| provenance.at.to_string()),
        ];
        let imported = has_imported
            .then(|| record.stamp.is_some_and(|provenance| provenance.imported).to_string());
        let uncommitted = has_uncommitted.then(|| record.uncommitted.to_string());
        let expected = record.inference.map(|own| if own.works { "work" } else { "fail" });
        let expected = has_expected.then(|| expected.unwrap_or_default().to_owned());
        let filter = table.filter.as_deref().map(|filter| escape_formula(filter).into_owned());
        let rest = rest
            .map(Option::unwrap_or_default)
            .into_iter()
            .chain(imported)
            .chain(uncommitted)
            .chain(expected)
            .chain(filter);
        values.into_iter().chain(rest).collect()
    };
    write(
        QuoteStyle::Always,
        [axes.chain(own.iter().map(|&name| name.to_owned())).collect()]
            .into_iter()
            .chain(records(table).map(line)),
    )
}

/// Formats the result of a SQL query as CSV.
pub fn rows_as_csv(answer: &v1::QueryResponse) -> Vec<u8> {
    let field = |field: &v1::Field| match &field.value {
        Some(Value::Text(text)) => escape_formula(text).into_owned(),
        Some(Value::Integer(number)) => number.to_string(),
        Some(Value::Real(number)) => number.to_string(),
        Some(Value::Flag(flag)) => flag.to_string(),
        None => String::new(),
    };
    let head = answer.columns.iter().map(|name| escape_formula(name).into_owned()).collect();
    write(
        QuoteStyle::NonNumeric,
        [head]
            .into_iter()
            .chain(answer.rows.iter().map(|row| row.fields.iter().map(field).collect())),
    )
}

/// Writes CSV. All text is quoted, because some spreadsheets also split unquoted text at
/// semicolons.
fn write(style: QuoteStyle, lines: impl Iterator<Item = Vec<String>>) -> Vec<u8> {
    let mut out = csv::WriterBuilder::new().quote_style(style).from_writer(Vec::new());
    lines.for_each(|line| out.write_record(line).expect("all lines are equally long"));
    out.into_inner().expect("it is in memory")
}

/// Prefixes an apostrophe to text that a spreadsheet would otherwise evaluate as a formula.
fn escape_formula(text: &str) -> Cow<'_, str> {
    match text.trim_start().starts_with(['=', '+', '-', '@', '＝', '＋', '－', '＠'])
        || text.starts_with(['\t', '\r'])
    {
        true => format!("'{text}").into(),
        false => text.into(),
    }
}
