//! The files in which checks report their tests and figures.

mod ctest;
mod junit;

use std::{
    fs::{self, File},
    io::{self, BufReader},
    path::{Path, PathBuf},
};

use kernelyard_matrix::{Bench, Format, TestResult};

use crate::workspace::Places;

const MAX_BYTES: u64 = 128 << 20;

#[derive(Clone, Debug)]
pub(crate) enum ReportFile {
    /// The folder that CTest runs in.
    Ctest(PathBuf),
    Junit(PathBuf),
    Figures(PathBuf, Format, Bench),
}

pub(crate) enum Report {
    Tests(Vec<TestResult>),
    Figures(kernelyard_figures::Report),
}

impl ReportFile {
    /// Makes sure that an earlier check's report is not taken for this one's.
    pub(crate) fn clear(&self, fence: Option<&Places>) -> io::Result<()> {
        self.find(fence).map_or(Ok(()), fs::remove_file)
    }

    /// A file outside the `fence` is not there.
    fn find(&self, fence: Option<&Places>) -> Option<PathBuf> {
        let is_there = |path: &PathBuf| path.is_file() && fence.is_none_or(|tree| tree.holds(path));
        let path = match self {
            Self::Ctest(folder) => {
                ctest::report_by(&Some(folder.join("Testing/TAG")).filter(is_there)?)
            }
            Self::Junit(path) | Self::Figures(path, ..) => path.clone(),
        };
        Some(path).filter(is_there)
    }

    /// An error is the project's fault, and says what is wrong.
    pub(crate) fn read(&self, fence: Option<&Places>) -> Result<Report, String> {
        let path = self.find(fence);
        let file = || open(path.as_ref().ok_or("the command wrote no file at ${output}")?);
        let (report, kind) = match self {
            // CTest writes no report when there is no test.
            Self::Ctest(_) if path.is_none() => return Ok(Report::Tests(Vec::new())),
            Self::Ctest(_) => (file().and_then(ctest::read).map(Report::Tests), "CTest's report"),
            Self::Junit(_) => (file().and_then(junit::read).map(Report::Tests), "its JUnit report"),
            Self::Figures(_, format, bench) => {
                let read = |file| kernelyard_figures::read(file, Some(*format), bench);
                (file().and_then(read).map(Report::Figures), "its figures")
            }
        };
        report.map_err(|why| format!("cannot read {kind}: {why}"))
    }
}

fn open(path: &Path) -> Result<BufReader<File>, String> {
    if path.metadata().is_ok_and(|file| file.len() > MAX_BYTES) {
        return Err(format!("it is over {} MiB", MAX_BYTES >> 20));
    }
    File::open(path).map(BufReader::new).map_err(|error| error.to_string())
}

/// The seconds in a test report; 0 if they are absent or no number.
fn seconds(text: Option<&str>) -> f64 {
    text.and_then(|text| text.trim().parse().ok())
        .filter(|seconds: &f64| seconds.is_finite())
        .unwrap_or(0.0)
}
