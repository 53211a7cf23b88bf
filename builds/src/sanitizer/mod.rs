//! Runs tests under NVIDIA's compute-sanitizer, and turns its findings into failed tests.

mod findings;

use std::{collections::BTreeMap, fs, io, path::PathBuf};

use itertools::Itertools;
use kernelyard_model::{CheckResult, Outcome, Sanitizer, TestOutcome, TestResult};

use self::findings::Report;
use crate::{StepContext, TreePaths, read_text};

/// One check's use of the sanitizer.
pub struct SanitizerRun {
    /// The shell script that runs one test, as the cell sees it. Its arguments are the test's name
    /// and its command.
    pub wrapper: String,
    tool: Sanitizer,
    tree: TreePaths,
    /// The folder in which the script leaves a record of each test.
    records: PathBuf,
}

impl SanitizerRun {
    pub const PROGRAM: &str = "compute-sanitizer";

    pub fn prepare(
        tool: Sanitizer,
        env: &mut BTreeMap<String, String>,
        context: &StepContext,
    ) -> io::Result<Self> {
        let (tree, records) = (context.tree.clone(), context.tree.path().join("sanitizer"));
        let _ = fs::remove_dir_all(&records);
        fs::create_dir(&records)?;
        env.insert("KERNELYARD_SANITIZER".into(), tool.to_string());
        Ok(Self {
            wrapper: context.provide("sanitize.sh", include_str!("wrapper.sh")),
            tool,
            tree,
            records,
        })
    }

    /// Fails each test that has a finding, whatever its exit status was. A check in which the
    /// sanitizer saw no CUDA call, or gave up, has checked nothing and so does not pass.
    pub fn judge(&self, mut result: CheckResult) -> CheckResult {
        let records =
            self.records.read_dir().into_iter().flatten().flatten().map(|entry| entry.path());
        let records = records.filter(|record| self.tree.holds(&record.join("log")));
        let reports = records.map(|record| {
            (read_text(&record.join("name")), Report::parse(&read_text(&record.join("log"))))
        });
        let reports = reports.sorted_by(|one, other| one.0.cmp(&other.0)).collect_vec();
        let mut first = None;
        for (name, report) in &reports {
            let Some(finding) = report.findings.first() else { continue };
            let message = report
                .findings
                .iter()
                .map(|finding| format!("{}: {finding}", self.tool))
                .unique()
                .join("\n");
            first.get_or_insert_with(|| format!("{}: {finding}", self.tool));
            let at = result.tests.iter().position(|test| test.name == *name).unwrap_or_else(|| {
                result.tests.push(TestResult::new(name, TestOutcome::Failed));
                result.tests.len() - 1
            });
            (result.tests[at].outcome, result.tests[at].message) =
                (TestOutcome::Failed, Some(message));
        }
        let failure = reports.iter().find_map(|(_, report)| report.failure.as_ref());
        let has_passed = result.outcome == Some(Outcome::Passed);
        match (first, failure) {
            (Some(first), _) if !result.timed_out => {
                let tally = TestResult::judge(&result.tests, None)
                    .map(|(_, reason)| reason)
                    .unwrap_or_default();
                result.ended(Outcome::Failed, format!("{tally}; {first}"))
            }
            (None, Some(why)) => result.ended(
                Outcome::Error,
                format!("{} could not check the tests: {why}", Self::PROGRAM),
            ),
            _ if has_passed && reports.is_empty() => {
                result.ended(Outcome::NotRun, CheckResult::NO_CUDA_CALL)
            }
            _ => result,
        }
    }
}
