//! `Test.xml`, which every version of CTest writes under `-T Test`.

use std::{
    fs,
    io::BufRead,
    path::{Path, PathBuf},
};

use kernelyard_matrix::{TestOutcome, TestResult};
use serde::Deserialize;

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Site {
    testing: Testing,
}

#[derive(Deserialize)]
struct Testing {
    #[serde(rename = "Test", default)]
    tests: Vec<Test>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Test {
    #[serde(rename = "@Status")]
    status: String,
    name: String,
    results: Results,
}

#[derive(Deserialize)]
struct Results {
    #[serde(rename = "$value", default)]
    entries: Vec<Entry>,
}

/// Named measurements stand on both sides of the test's output, which is not read.
#[derive(Deserialize)]
enum Entry {
    NamedMeasurement {
        #[serde(rename = "@name")]
        name: String,
        #[serde(rename = "Value", default)]
        value: String,
    },
    #[serde(other)]
    Other,
}

/// The report that CTest's `TAG` file points to.
pub(super) fn report_by(tag: &Path) -> PathBuf {
    let text = fs::read_to_string(tag).unwrap_or_default();
    tag.with_file_name(text.lines().next().unwrap_or_default()).join("Test.xml")
}

pub(super) fn read(xml: impl BufRead) -> Result<Vec<TestResult>, String> {
    let site: Site = quick_xml::de::from_reader(xml).map_err(|error| error.to_string())?;
    Ok(site.testing.tests.into_iter().map(result).collect())
}

fn result(test: Test) -> TestResult {
    let measurement = |wanted: &str| {
        test.results.entries.iter().find_map(|entry| match entry {
            Entry::NamedMeasurement { name, value } if name == wanted => Some(value.as_str()),
            _ => None,
        })
    };
    // "notrun" also covers a program that was never built, which is no skip.
    let by_choice = |status: &str| status.starts_with("SKIP_") || status == "Disabled";
    let outcome = match test.status.as_str() {
        "passed" => TestOutcome::Passed,
        "notrun" if measurement("Completion Status").is_some_and(by_choice) => TestOutcome::Skipped,
        _ => TestOutcome::Failed,
    };
    let seconds = super::seconds(measurement("Execution Time"));
    TestResult { name: test.name, outcome, seconds, message: None }
}

#[cfg(test)]
mod tests {
    use itertools::Itertools;

    use super::*;

    #[test]
    fn reads_real_reports() {
        let Some(samples) = crate::samples() else { return };
        let tests = ["colour", "compressed", "subprojects"].iter().flat_map(|name| {
            read(&fs::read(samples.join(format!("ctest/{name}.xml"))).unwrap()[..]).unwrap()
        });
        let outcomes = tests.counts_by(|test| test.outcome);
        assert_eq!(outcomes, [(TestOutcome::Passed, 23), (TestOutcome::Failed, 6)].into());
    }
}
