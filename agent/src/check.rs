//! Runs one check, and decides its outcome from its exit status and its report.

use std::{io, os::unix::process::ExitStatusExt, time::Instant};

use itertools::Itertools;
use kernelyard_model::{Better, CheckResult, Measurement, Outcome, Step, TestOutcome, TestResult};
use kernelyard_proto::{MAX_ENTRIES, MAX_MESSAGE_BYTES, v1};
use prost::Message;

use crate::{
    blocking,
    invocation::Invocation,
    log::Log,
    process::{self, Ending},
    reports::{Report, messages},
};

/// The bytes of a message that a check's results may use. The rest is reserved for the facts.
const MAX_RESULT_BYTES: usize = MAX_MESSAGE_BYTES / 2;

/// A check in progress.
pub(crate) struct RunningCheck<'a> {
    /// The index of this check among the job's checks.
    pub position: usize,
    pub step: &'a Step,
    pub invocation: Invocation,
    pub log: Log<'a>,
    pub result: CheckResult,
}

impl RunningCheck<'_> {
    /// Runs the command once, and returns the result that the check would have from that launch
    /// alone.
    pub(crate) async fn launch(&mut self) -> CheckResult {
        let Self { step, invocation, log, .. } = self;
        log.write(format!("$ {}\n", invocation.line(log.mask)).as_bytes());
        let pending = CheckResult { on_base: self.result.on_base, ..step.pending() };
        let mut result = run(pending, step, invocation, log).await;
        log.mask.result(&mut result);
        messages::tidy(&mut result.tests, &invocation.seen);
        result
    }

    /// Runs a command that prepares for the check, with the check's time limit. Its output goes to
    /// the log only if it fails, and the error is then the check's result.
    pub(crate) async fn launch_helper(
        &mut self,
        invocation: Invocation,
        purpose: &str,
    ) -> Result<(), Box<CheckResult>> {
        let (invocation, log) =
            (Invocation { report: None, ..invocation }, Log::unsent(self.log.mask));
        let mut helper = RunningCheck { invocation, log, result: self.result.clone(), ..*self };
        let result = helper.launch().await;
        let Some((outcome, reason)) = result.outcome.zip(result.reason.clone()) else {
            return Ok(());
        };
        self.log.write(helper.log.opening().as_bytes());
        Err(result.ended(outcome, format!("cannot {purpose}: {reason}")).into())
    }
}

async fn run(
    mut result: CheckResult,
    step: &Step,
    invocation: &Invocation,
    log: &mut Log<'_>,
) -> CheckResult {
    let start = Instant::now();
    let ending = async {
        invocation.report.as_ref().map_or(Ok(()), |report| report.clear(&invocation.tree))?;
        process::run(invocation, step.timeout, log).await
    };
    let ending = ending.await;
    result.seconds = start.elapsed().as_secs_f64();

    let program = &invocation.arguments[0];
    let status = match ending {
        Ok(Ending::Exited(status)) => status,
        Ok(Ending::TimedOut) => {
            let reason = format!("timed out after {}", humantime::format_duration(step.timeout));
            return CheckResult { timed_out: true, ..result.ended(Outcome::Failed, reason) };
        }
        Ok(Ending::FilledTheDisk) => {
            return result.ended(Outcome::Error, "it was stopped for filling the node's disk");
        }
        Ok(Ending::NotStarted(error)) => {
            return result.ended(blame(&error), format!("cannot start `{program}`: {error}"));
        }
        Err(error) => {
            return result.ended(Outcome::Error, format!("cannot run `{program}`: {error}"));
        }
    };
    let complaint = match (status.code(), status.signal()) {
        (Some(0), _) => None,
        (Some(code), _) => Some(format!("`{program}` exited with status {code}")),
        (None, signal) => Some(format!("`{program}` was killed by signal {}", signal.unwrap_or(0))),
    };

    let mut report = match invocation.report.clone() {
        Some(report) => {
            let tree = invocation.tree.clone();
            blocking(move || report.read(&tree, status.success())).await.map(Some)
        }
        None => Ok(None),
    };
    // Record a crash as a failed test of its own. Otherwise the other failed tests would hide both
    // the crash and the tests that never ran.
    if let Ok(Some(Report::Tests(tests))) = &mut report
        && status.code().is_none_or(|code| (129..160).contains(&code))
        && tests.iter().any(|test| test.outcome == TestOutcome::Failed)
    {
        let crash = TestResult::new(TestResult::CRASH, TestOutcome::Failed);
        tests.push(TestResult { message: complaint.clone(), ..crash });
    }
    let complaint = complaint.or_else(|| {
        let note = invocation
            .stdout
            .as_ref()
            .map(|_| "; the report was read from standard output, because the command does not use ${output}");
        Some(format!("{}{}", report.as_ref().err()?, note.unwrap_or_default()))
    });
    let report = report.ok().flatten();
    if let Some(Report::Metrics(report)) = &report {
        for (name, message) in &report.errors {
            log.write(format!("[{name} reported an error: {message}]\n").as_bytes());
        }
    }
    judge(result, complaint, report)
}

/// Returns the size of `result` as a fraction of the largest result that the coordinator accepts.
pub(crate) fn bulk(result: &CheckResult) -> f64 {
    let entries = result.tests.len() + result.measurements.len() + result.kernels.len();
    let bytes = v1::CheckResult::from(result.clone()).encoded_len();
    (entries as f64 / MAX_ENTRIES as f64).max(bytes as f64 / MAX_RESULT_BYTES as f64)
}

/// Cuts `result` down to the coordinator's limits. The coordinator would refuse a larger result,
/// and the reason would be lost.
pub(crate) fn within_limits(mut result: CheckResult, log: &mut Log) -> CheckResult {
    if bulk(&result) <= 1.0 {
        return result;
    }
    if result.tests.iter().any(|test| test.message.is_some()) {
        log.write(b"[the tests' messages were dropped, because the results are too large]\n");
        result.tests.iter_mut().for_each(|test| test.message = None);
        return within_limits(result, log);
    }
    let limit =
        |what| format!("over {MAX_ENTRIES} {what}, or over {} MiB of them", MAX_RESULT_BYTES >> 20);
    if !result.kernels.is_empty() {
        log.write(
            format!("[kernel metrics were dropped: there are {}]\n", limit("kernels")).as_bytes(),
        );
        result.kernels.clear();
        return result;
    }
    let failed = result.ended(Outcome::Failed, format!("it reports {}", limit("tests or metrics")));
    CheckResult { tests: Vec::new(), measurements: Vec::new(), ..failed }
}

/// Returns the outcome of a program that could not start. A missing or invalid program is the
/// project's fault; a lack of memory, processes or file descriptors is the node's.
fn blame(error: &io::Error) -> Outcome {
    use rustix::io::Errno;
    match Errno::from_io_error(error) {
        Some(Errno::AGAIN | Errno::NOMEM | Errno::MFILE | Errno::NFILE) | None => Outcome::Error,
        _ => Outcome::Failed,
    }
}

fn judge(
    mut result: CheckResult,
    complaint: Option<String>,
    report: Option<Report>,
) -> CheckResult {
    let ending = match report {
        Some(Report::Tests(tests)) => {
            result.tests = tests;
            TestResult::judge(&result.tests, complaint)
        }
        Some(Report::Metrics(report)) => {
            let failed = |(name, message): (String, String)| TestResult {
                message: Some(message).filter(|message| !message.is_empty()),
                ..TestResult::new(name, TestOutcome::Failed)
            };
            result.tests = report.errors.into_iter().map(failed).collect();
            if complaint.is_none() {
                result.measurements = report.metrics;
            }
            let errors = result.tests.iter().collect_vec();
            let reason = if report.has_failed {
                let plural = if errors.len() == 1 { "" } else { "s" };
                let names = TestResult::first_names(&errors);
                Some(format!("{} benchmark{plural} had an error: {names}", errors.len()))
            } else {
                result.measurements.is_empty().then(|| "it reported no metrics".to_owned())
            };
            complaint.or(reason).map(|reason| (Outcome::Failed, reason))
        }
        None if complaint.is_some() => complaint.map(|reason| (Outcome::Failed, reason)),
        None => {
            if result.name.yields_metrics() {
                result.measurements.push(Measurement {
                    name: "wall time".to_owned(),
                    value: result.seconds,
                    unit: "s".to_owned(),
                    better: Some(Better::Lower),
                    ..Measurement::default()
                });
            }
            None
        }
    };
    match ending {
        Some((outcome, reason)) => result.ended(outcome, reason),
        None => CheckResult { outcome: Some(Outcome::Passed), ..result },
    }
}
