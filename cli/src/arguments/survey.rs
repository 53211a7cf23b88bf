//! The arguments of `survey`.

use std::path::PathBuf;

use clap::Args;
use kernelyard_matrix::{Budget, WideMatrix};
use kernelyard_model::Check;

use super::{Filter, RunOptions, word};

#[derive(Args)]
pub(crate) struct Survey {
    /// A kernelyard.toml, or its folder
    #[arg(default_value = ".")]
    pub path: PathBuf,
    /// The axes to widen to every release [default: those that kernelyard.toml or --where names]
    #[arg(long = "axis", value_name = "AXIS", value_delimiter = ',', value_parser = WideMatrix::AXES)]
    pub axes: Vec<String>,
    /// The plan whose `only` and `through` apply [default: the first in kernelyard.toml]
    #[arg(long, value_name = "NAME")]
    pub plan: Option<String>,
    #[command(flatten)]
    pub filter: Filter,
    /// The last check to run; `discover` only configures [default: the plan's `through`, or else
    /// the whole build and no test]
    #[arg(long, value_name = "CHECK", value_parser = word::<Check>())]
    pub through: Option<Check>,
    /// Stop at this many builds, this time or this download size, such as 200, 30m or 5GB; can be
    /// repeated [default: 2000]
    #[arg(long = "budget", value_name = "LIMIT")]
    pub budgets: Vec<Budget>,
    /// Try only the releases that are new since the last survey, and release candidates. Exit with 1
    /// if one of them breaks the project
    #[arg(long)]
    pub new: bool,
    /// Reuse nothing from earlier runs. The project's later runs will not reuse those results
    /// either
    #[arg(long, conflicts_with = "new")]
    pub fresh: bool,
    #[command(flatten)]
    pub asking: RunOptions,
}
