//! What Google Benchmark writes as JSON: the real time of each repetition that had no error.

use std::{collections::HashSet, sync::LazyLock};

use itertools::Itertools;
use regex::{Captures, Regex};
use serde::Deserialize;

use super::Report;

#[derive(Deserialize)]
#[serde(expecting = "the JSON of Google Benchmark")]
struct Rows {
    benchmarks: Vec<Row>,
}

#[derive(Deserialize)]
struct Row {
    name: String,
    /// The name without an aggregate's ending.
    run_name: Option<String>,
    run_type: Option<String>,
    aggregate_name: Option<String>,
    #[serde(default)]
    error_occurred: bool,
    #[serde(default)]
    error_message: String,
    #[serde(default)]
    skipped: bool,
    /// With `UseManualTime`, it is the GPU's.
    real_time: Option<f64>,
    time_unit: Option<String>,
}

pub(super) fn read(text: &str) -> Result<Report, String> {
    static TEXT_OR_NO_NUMBER: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r#"("(?:[^"\\]|\\.)*")|-?(?:NaN|Infinity|nan|inf)"#).expect("a valid pattern")
    });
    // It writes these bare, which JSON does not allow.
    let json = TEXT_OR_NO_NUMBER.replace_all(text, |found: &Captures| {
        found.get(1).map_or("null", |text| text.as_str()).to_owned()
    });
    let Rows { benchmarks } = serde_json::from_str(&json).map_err(|it| it.to_string())?;

    let sound = benchmarks.iter().filter(|row| !row.error_occurred && !row.skipped);
    let is_sample = |row: &Row| row.run_type.as_deref() != Some("aggregate");
    let sampled: HashSet<_> = sound.clone().filter(|row| is_sample(row)).map(Row::name).collect();
    // With `--benchmark_report_aggregates_only`, the median stands for its samples.
    let stands_in = |row: &Row| {
        row.aggregate_name.as_deref() == Some("median") && !sampled.contains(row.name())
    };
    let figures = sound.filter(|row| is_sample(row) || stands_in(row)).filter_map(|row| {
        Some(super::figure(row.name(), row.real_time?, row.time_unit.as_deref().unwrap_or("ns")))
    });
    let errors = benchmarks.iter().filter(|row| row.error_occurred);
    let errors = errors.map(|row| (row.name().to_owned(), row.error_message.clone())).unique();
    Ok(Report { figures: figures.collect(), errors: errors.collect() })
}

impl Row {
    fn name(&self) -> &str {
        self.run_name.as_ref().unwrap_or(&self.name)
    }
}
