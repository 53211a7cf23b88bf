//! Reads the report files in which checks record their tests and metrics.

pub(crate) mod messages;

use std::{
    fs::{self, File},
    io::{self, Read},
    path::PathBuf,
};

use kernelyard_builds::{BadReport, TreePaths, build_system, read_junit};
use kernelyard_model::{Bench, BuildSystemKind, Format, TestResult};

const MAX_BYTES: u64 = 128 << 20;

#[derive(Clone, Debug)]
pub(crate) enum ReportFile {
    /// The folder in which the build system reports its tests.
    BuildSystem(PathBuf, BuildSystemKind),
    Junit(PathBuf),
    Metrics(PathBuf, Format, Bench),
}

pub(crate) enum Report {
    Tests(Vec<TestResult>),
    Metrics(kernelyard_metrics::Report),
}

impl ReportFile {
    /// Removes any report left by an earlier check, so that it is not mistaken for this check's.
    pub(crate) fn clear(&self, tree: &TreePaths) -> io::Result<()> {
        self.find(tree).map_or(Ok(()), fs::remove_file)
    }

    /// Returns the report's path, if the file exists. A file outside `tree` counts as missing,
    /// because a job may have symlinked to a file that it is not allowed to read.
    fn find(&self, tree: &TreePaths) -> Option<PathBuf> {
        let is_there = |path: &PathBuf| path.is_file() && tree.holds(path);
        let path = match self {
            Self::BuildSystem(folder, kind) => build_system(*kind).test_report(folder, tree)?,
            Self::Junit(path) | Self::Metrics(path, ..) => path.clone(),
        };
        Some(path).filter(is_there)
    }

    /// Reads and parses the report. An error is the project's fault, and says what is wrong.
    /// `has_succeeded` is whether the command exited with 0.
    pub(crate) fn read(
        &self,
        tree: &TreePaths,
        has_succeeded: bool,
    ) -> Result<Report, UnreadableReport> {
        let path = self.find(tree);
        let read = || match self {
            // CTest writes no report when there is no test.
            Self::BuildSystem(_, BuildSystemKind::Cmake) if path.is_none() => {
                Ok(Report::Tests(Vec::new()))
            }
            Self::BuildSystem(_, kind) => {
                Ok(Report::Tests(build_system(*kind).read_tests(&text(path)?)?))
            }
            Self::Junit(_) => Ok(Report::Tests(read_junit(&text(path)?, has_succeeded)?)),
            Self::Metrics(_, format, bench) => {
                Ok(Report::Metrics(kernelyard_metrics::read(open(path)?, Some(*format), bench)?))
            }
        };
        let kind = match self {
            Self::BuildSystem(_, BuildSystemKind::Cmake) => "CTest's report",
            Self::BuildSystem(_, BuildSystemKind::Python) => "pytest's report",
            Self::Junit(_) => "its JUnit report",
            Self::Metrics(..) => "its metrics",
        };
        read().map_err(|flaw| UnreadableReport { kind, flaw })
    }
}

#[derive(Debug, thiserror::Error)]
#[error("cannot read {kind}: {flaw}")]
pub(crate) struct UnreadableReport {
    kind: &'static str,
    flaw: Flaw,
}

#[derive(Debug, thiserror::Error)]
enum Flaw {
    #[error("the command wrote no file at ${{output}}")]
    Missing,
    #[error("it is over {} MiB", MAX_BYTES >> 20)]
    TooLarge,
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error(transparent)]
    Tests(#[from] BadReport),
    #[error(transparent)]
    Metrics(#[from] kernelyard_metrics::ReadError),
}

fn open(path: Option<PathBuf>) -> Result<File, Flaw> {
    let file = File::open(path.ok_or(Flaw::Missing)?)?;
    if file.metadata()?.len() > MAX_BYTES { Err(Flaw::TooLarge) } else { Ok(file) }
}

/// Decodes and parses a test report. It may not be valid UTF-8, because frameworks copy a test's
/// output into it byte for byte.
fn text(path: Option<PathBuf>) -> Result<String, Flaw> {
    let mut bytes = Vec::new();
    open(path)?.take(MAX_BYTES).read_to_end(&mut bytes)?;
    Ok(encoding_rs::UTF_8.decode(&bytes).0.into_owned())
}
