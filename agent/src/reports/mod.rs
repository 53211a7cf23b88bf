//! The files in which checks report their tests and figures.

mod csv;
mod ctest;
mod junit;

use std::{
    fs::{self, File},
    io::{self, BufReader},
    path::{Path, PathBuf},
};

use kernelyard_matrix::{Measurement, TestResult};

const MAX_BYTES: u64 = 128 << 20;

#[derive(Clone, Debug)]
pub(crate) enum ReportFile {
    /// The folder that CTest runs in.
    Ctest(PathBuf),
    Junit(PathBuf),
    Csv(PathBuf),
}

pub(crate) enum Report {
    Tests(Vec<TestResult>),
    Figures(Vec<Measurement>),
}

impl ReportFile {
    /// Makes sure that an earlier check's report is not taken for this one's.
    pub(crate) fn clear(&self) -> io::Result<()> {
        let path = match self {
            Self::Ctest(folder) => ctest::report_in(folder),
            Self::Junit(path) | Self::Csv(path) => path.clone(),
        };
        if path.is_file() { fs::remove_file(path) } else { Ok(()) }
    }

    /// An error is the project's fault, and says what is wrong.
    pub(crate) fn read(&self) -> Result<Report, String> {
        let (report, kind) = match self {
            Self::Ctest(folder) => match ctest::report_in(folder) {
                // CTest writes no report when there is no test.
                path if !path.exists() => return Ok(Report::Tests(Vec::new())),
                path => (open(&path).and_then(ctest::read).map(Report::Tests), "CTest's report"),
            },
            Self::Junit(path) => {
                (open(path).and_then(junit::read).map(Report::Tests), "its JUnit report")
            }
            Self::Csv(path) => (open(path).and_then(csv::read).map(Report::Figures), "its CSV"),
        };
        report.map_err(|why| format!("cannot read {kind}: {why}"))
    }
}

fn open(path: &Path) -> Result<BufReader<File>, String> {
    match path.metadata() {
        Ok(file) if file.len() > MAX_BYTES => Err(format!("it is over {} MiB", MAX_BYTES >> 20)),
        Ok(file) if file.is_file() => {
            File::open(path).map(BufReader::new).map_err(|error| error.to_string())
        }
        _ => Err("the command wrote no file at ${output}".to_owned()),
    }
}

/// The seconds in a test report; 0 if they are absent or no number.
fn seconds(text: Option<&str>) -> f64 {
    text.and_then(|text| text.trim().parse().ok())
        .filter(|seconds: &f64| seconds.is_finite())
        .unwrap_or(0.0)
}
