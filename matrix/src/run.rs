//! Runs and their results. Serialised, these types are the output of `--json`.

use std::{collections::BTreeMap, fmt, num::ParseIntError, str::FromStr};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::{
    Arch, AuditFinding, Cause, Cell, CellOutcome, Check, Conclusions, DeviceCode, Diagnosis,
    Exclusion, Gpu, Installation, Kernel, Measurement, Outcome, QuestionKind, TestOutcome,
    Threshold, Trust, Verdict,
    spelling::{serde_as_text, words},
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct RunId(pub i64);

impl FromStr for RunId {
    type Err = ParseIntError;

    fn from_str(text: &str) -> Result<Self, ParseIntError> {
        text.parse().map(Self)
    }
}

impl fmt::Display for RunId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

serde_as_text!(RunId);

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Run {
    #[serde(flatten)]
    pub summary: RunSummary,
    pub cells: Vec<CellResult>,
    pub excluded: Vec<Exclusion>,
    /// The changed cells in which cures were tried, or what a gate ran to judge its cells.
    pub trials: Vec<CellResult>,
    /// Empty until the run has ended.
    #[serde(flatten)]
    pub conclusions: Conclusions,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct RunSummary {
    pub id: RunId,
    pub project: String,
    pub question: QuestionKind,
    pub plan: Option<String>,
    pub priority: Priority,
    pub trust: Trust,
    #[serde(flatten)]
    pub origin: Origin,
    pub state: RunState,
    pub verdict: Option<Verdict>,
    /// Empty until the run has ended.
    pub tally: Tally,
    pub submitted_at: Timestamp,
    pub ended_at: Option<Timestamp>,
    /// The name and id of a token, or `the coordinator`. A local run has neither of these two.
    pub submitted_by: Option<String>,
    pub cancelled_by: Option<String>,
    /// Whether it counts in no table, for want of its project's token or of a commit of its repository.
    pub unofficial: bool,
}

/// How many cells ended in each way.
pub type Tally = BTreeMap<CellOutcome, u32>;

/// What a run was made on.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Origin {
    /// The digest of the snapshot's manifest.
    pub source: String,
    #[serde(rename = "ref")]
    pub git_ref: Option<String>,
    pub commit: Option<String>,
    /// Whether the snapshot differs from that commit.
    pub dirty: bool,
    /// What orders the runs of a branch: the committer's date, though never before the parent's.
    /// Outside git it is the time of the snapshot.
    pub committed_at: Option<Timestamp>,
}

words! {
    /// Whose jobs go first: a pull request's are high, and a nightly run's low.
    #[derive(Default)]
    pub enum Priority {
        Low,
        #[default]
        Normal,
        High,
    }
}

words! {
    pub enum RunState { Running, Finished, Cancelled }
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct CellResult {
    #[serde(flatten)]
    pub cell: Cell,
    /// Equal for cells that did the very same on the same source, in whatever run.
    pub work: String,
    /// Absent until every check has ended.
    pub outcome: Option<CellOutcome>,
    /// Why the cell did not pass.
    pub reason: Option<String>,
    pub diagnosis: Option<Diagnosis>,
    pub allow_failure: Option<String>,
    pub checks: Vec<CheckResult>,
    pub facts: Facts,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub activity: Option<Activity>,
}

impl CellResult {
    /// Derives the outcome, the reason and the diagnosis from the checks.
    pub fn new(cell: Cell, checks: Vec<CheckResult>) -> Self {
        let (outcome, deciding) = CellOutcome::of(&checks).unzip();
        let deciding = deciding.flatten();
        Self {
            cell,
            work: String::new(),
            outcome,
            reason: deciding.and_then(|check| check.reason.clone()),
            diagnosis: deciding.and_then(|check| check.diagnosis.clone()),
            allow_failure: None,
            checks,
            facts: Facts::default(),
            activity: None,
        }
    }

    /// Whether it got as far as it could here, and nothing failed.
    pub fn is_sound(&self) -> bool {
        matches!(self.outcome, Some(CellOutcome::Passed | CellOutcome::Built))
    }

    /// The tests of all of its `test` checks.
    pub fn tests(&self) -> impl Iterator<Item = &TestResult> {
        let checks = self.checks.iter().filter(|check| check.name == Check::Test);
        checks.flat_map(|check| &check.tests)
    }

    /// The run whose build it has taken over.
    pub fn reused_from(&self) -> Option<RunId> {
        self.checks.iter().find_map(|check| check.reused_from)
    }

    /// The first check that failed.
    pub fn failure(&self) -> Option<&CheckResult> {
        self.checks.iter().find(|check| check.outcome == Some(Outcome::Failed))
    }
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct CheckResult {
    pub name: Check,
    pub label: Option<String>,
    /// In a comparison: whether it was done on the base.
    pub on_base: bool,
    /// A bench's.
    pub threshold: Option<Threshold>,
    /// Absent until the check has ended.
    pub outcome: Option<Outcome>,
    pub reason: Option<String>,
    pub seconds: f64,
    pub timed_out: bool,
    /// The run that really did it, if this one has only taken over the result.
    pub reused_from: Option<RunId>,
    pub diagnosis: Option<Diagnosis>,
    pub tests: Vec<TestResult>,
    pub measurements: Vec<Measurement>,
    /// What `compile` has built. They can be many, and so are read only where asked for.
    pub kernels: Vec<Kernel>,
}

impl CheckResult {
    /// Whether a bench has passed, or has measured some benchmarks while others had an error.
    pub fn has_figures(&self) -> bool {
        self.outcome == Some(Outcome::Passed)
            || self.outcome == Some(Outcome::Failed)
                && !self.tests.is_empty()
                && !self.measurements.is_empty()
    }

    pub fn pending(name: Check, label: Option<String>) -> Self {
        Self {
            name,
            label,
            on_base: false,
            threshold: None,
            outcome: None,
            reason: None,
            seconds: 0.0,
            timed_out: false,
            reused_from: None,
            diagnosis: None,
            tests: Vec::new(),
            measurements: Vec::new(),
            kernels: Vec::new(),
        }
    }

    pub fn ended(self, outcome: Outcome, reason: impl Into<String>) -> Self {
        Self { outcome: Some(outcome), reason: Some(reason.into()), ..self }
    }

    /// Why the checks that depend on this one do not run.
    pub fn as_obstacle(&self) -> String {
        format!("{} did not pass", self.title())
    }

    /// `compile`, `bench saxpy`, or `compile of the base`.
    pub fn title(&self) -> String {
        let label = self.label.as_ref().map(|label| format!(" {label}")).unwrap_or_default();
        format!("{}{label}{}", self.name, if self.on_base { " of the base" } else { "" })
    }
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct TestResult {
    pub name: String,
    pub outcome: TestOutcome,
    pub seconds: f64,
    /// What a failed test said: its report's failure text, or else the end of its output.
    pub message: Option<String>,
}

impl TestResult {
    /// The name of the failed test that stands for a crash of the command.
    pub const CRASH: &str = "(the runner itself)";

    /// A test with no time and no message.
    pub fn new(name: impl Into<String>, outcome: TestOutcome) -> Self {
        Self { name: name.into(), outcome, seconds: 0.0, message: None }
    }
}

/// What a cell really ran on.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Facts {
    pub node: Option<String>,
    /// `cmake`, `toolkit` and `compiler`, each with its exact version.
    pub tools: BTreeMap<String, String>,
    /// The installed packages, as `name=version=build`.
    pub packages: Vec<String>,
    pub gpus: Vec<Gpu>,
    /// Where the copy of the source was, as it shows in the logs.
    pub source_folder: Option<String>,
    /// What the project resolved, as the audit saw it.
    pub audit: Vec<AuditEntry>,
    pub mismatches: Vec<Mismatch>,
    /// After a failure: what lay on the disk, the cell's own first.
    pub on_disk: Vec<Installation>,
    /// CMake's variables that name a toolkit or a component, and were left empty or NOTFOUND.
    pub unfound: Vec<String>,
    /// The GPU architectures that the build's files hold code for.
    pub architectures: Vec<Arch>,
    /// What placement needs to know of that code.
    #[serde(skip_serializing_if = "DeviceCode::is_unknown")]
    pub device_code: DeviceCode,
    pub adjustments: Adjustments,
    /// After a failed build: a host that its log names, and that the node cannot resolve.
    pub unresolved_host: Option<String>,
}

impl Facts {
    /// Adds what a device job knows to what its build did.
    pub fn then(mut self, device: Self) -> Self {
        // It has made no environment.
        if device.source_folder.is_none() {
            return Self { node: device.node, ..self };
        }
        let Self { node, tools, packages, gpus, source_folder, on_disk, .. } = device;
        self.on_disk.extend(on_disk);
        Self { node, tools, packages, gpus, source_folder, ..self }
    }
}

/// How the build that gave a cell its result differed from the usual one.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Adjustments {
    /// The architecture that was supplied, as the project tried to detect a GPU and found none.
    pub supplied_arch: Option<Arch>,
    /// The project's own options that set the architecture, such as `Kokkos_ARCH_*`.
    pub arch_options: Vec<String>,
    /// Whether nvcc was also told directly, as the project gives it `-arch=native` whatever CMake says.
    pub overrides_native: bool,
    /// Whether `compile` passed only without the compiler cache and kernelyard's flags.
    pub plain_compile: bool,
}

impl Adjustments {
    /// Whether `check` gets parallel make, the compiler cache and kernelyard's flags.
    pub fn has_extras(&self, check: Check) -> bool {
        check == Check::Compile && !self.plain_compile
    }

    /// A sentence for each.
    pub fn notes(&self) -> impl Iterator<Item = String> {
        let arch = self.supplied_arch.as_ref().map(|arch| {
            format!(
                "the project leaves its architecture to be detected, and the build had no GPU, \
                 so kernelyard supplied {arch}"
            )
        });
        let plain = self.plain_compile.then(|| {
            "compile failed, and then passed from clean without parallel make, the compiler cache \
             and the flags that record kernels"
                .to_owned()
        });
        arch.into_iter().chain(plain)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct AuditEntry {
    /// Such as `CXX compiler`, `cuda headers`, `cublas library` or `architectures`.
    pub subject: String,
    pub path: Option<String>,
    pub version: Option<String>,
}

impl fmt::Display for AuditEntry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.subject)?;
        self.version.iter().try_for_each(|version| write!(f, " {version}"))?;
        self.path.iter().try_for_each(|path| write!(f, " at {path}"))
    }
}

/// Something that the project resolved or built, and that is not what the cell asked for.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Mismatch {
    pub check: Check,
    pub cause: Cause,
    pub asked: String,
    pub found: String,
    /// The name under which the file can waive it. A mere warning has none.
    pub finding: Option<AuditFinding>,
    /// Whether it fails the check, rather than being a warning.
    pub fatal: bool,
}

impl fmt::Display for Mismatch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the cell asks for {}, but the project {}", self.asked, self.found)
    }
}

/// What an unfinished cell is doing or waiting for. It is shown, and never stored.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Activity {
    pub text: String,
    /// Whether the cell is in the queue, and the text says what for.
    pub waiting: bool,
    /// Whether the text says why no agent can take the cell.
    pub stranded: bool,
    /// Bytes of a download so far, out of `total_bytes`; both are 0 for other work.
    pub done_bytes: u64,
    pub total_bytes: u64,
}

impl Activity {
    pub fn new(text: impl Into<String>) -> Self {
        Self { text: text.into(), ..Self::default() }
    }
}
