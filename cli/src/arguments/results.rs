//! The commands that ask about stored results.

use std::{path::PathBuf, time::Duration};

use clap::{Args, ValueEnum};

use super::Filter;

#[derive(Args)]
pub(crate) struct Table {
    /// The axes that go down [default: those that vary]
    #[arg(long, value_name = "AXIS", value_delimiter = ',')]
    pub rows: Vec<String>,
    /// The axes that go across [default: one that varies]
    #[arg(long, value_name = "AXIS", value_delimiter = ',')]
    pub columns: Vec<String>,
    /// In place of the table, say for each row which versions of this axis work
    #[arg(long, value_name = "AXIS", conflicts_with_all = ["columns", "format"])]
    pub along: Option<String>,
    #[command(flatten)]
    pub filter: Filter,
    /// The project [default: this folder's, or else that of the latest run]
    #[arg(long, value_name = "NAME")]
    pub project: Option<String>,
    /// Use only the commits of this branch or tag [default: all runs, with uncommitted changes too]
    #[arg(long = "ref", value_name = "NAME")]
    pub git_ref: Option<String>,
    /// Use this run's results alone
    #[arg(long, conflicts_with_all = ["project", "git_ref"])]
    pub run: Option<String>,
    /// How to print the table
    #[arg(long, value_enum, default_value_t, ignore_case = true)]
    pub format: TableFormat,
    /// Short for --format json
    #[arg(long, conflicts_with = "format")]
    pub json: bool,
}

#[derive(Clone, Copy, Default, PartialEq, Eq, ValueEnum)]
pub(crate) enum TableFormat {
    #[default]
    Terminal,
    #[value(alias = "md")]
    Markdown,
    Csv,
    Json,
    /// One file that needs no other
    Html,
    Svg,
}

#[derive(Args)]
#[command(after_help = "The tables are runs, cells, axes, checks, tests and measurements.")]
pub(crate) struct Query {
    /// One SELECT, as in "SELECT cause, count(*) FROM cells GROUP BY cause"
    pub sql: String,
    /// The most rows, up to 1000000 [default: 10000]
    #[arg(long, value_name = "N")]
    pub limit: Option<u32>,
    /// The most time [default, and at most: 30s]
    #[arg(long, value_name = "TIME", value_parser = humantime::parse_duration)]
    pub timeout: Option<Duration>,
    /// How to print the rows
    #[arg(long, value_enum, default_value_t, ignore_case = true, group = "output")]
    pub format: RowFormat,
    /// Short for --format json
    #[arg(long, group = "output")]
    pub json: bool,
    /// Write them into a Parquet file
    #[arg(long, value_name = "FILE", group = "output")]
    pub parquet: Option<PathBuf>,
}

#[derive(Clone, Copy, Default, ValueEnum)]
pub(crate) enum RowFormat {
    #[default]
    Terminal,
    Csv,
    Json,
}
