//! Maps each of our types to its protobuf message, field by field.

use std::{path::PathBuf, time::Duration};

use jiff::Timestamp;
use kernelyard_matrix::{
    self as matrix, CellId, CellOutcome, JobId, JobSpec, Mark, RunLabel, Template, Vendor,
};

use crate::{
    Malformed, Numbered,
    codec::{Codec, Number, Required, Same, Stored, Text, Twin},
    v1,
};

macro_rules! twin_enums {
    ($($name:ident { $($variant:ident),+ })+) => {$(
        impl Numbered for matrix::$name {
            fn number(self) -> i32 {
                match self { $(Self::$variant => v1::$name::$variant.into()),+ }
            }

            fn from_number(number: i32) -> Result<Self, Malformed> {
                match number.try_into().map_err(Malformed::new)? {
                    $(v1::$name::$variant => Ok(Self::$variant),)+
                    v1::$name::Unspecified => Err(Malformed::missing::<v1::$name>()),
                }
            }
        }
    )+};
}

/// Both structs are built in full, so a field that is forgotten here does not compile.
macro_rules! twin_structs {
    (@codec) => { Same };
    (@codec $codec:ty) => { $codec };
    ($($name:ident { $($field:ident $(: $codec:ty)?),+ $(,)? })+) => {$(
        impl From<matrix::$name> for v1::$name {
            fn from(value: matrix::$name) -> Self {
                Self { $($field: <twin_structs!(@codec $($codec)?)>::encode(value.$field)),+ }
            }
        }

        impl TryFrom<v1::$name> for matrix::$name {
            type Error = Malformed;

            fn try_from(wire: v1::$name) -> Result<Self, Malformed> {
                Ok(Self { $($field: <twin_structs!(@codec $($codec)?)>::decode(wire.$field)?),+ })
            }
        }
    )+};
}

twin_enums! {
    Check { Discover, Compile, Test, Bench }
    Outcome { Passed, Failed, Error, NotRun, Cancelled }
    TestOutcome { Passed, Failed, Skipped }
    CellOutcome { Passed, Built, Failed, Error, NotRun, Cancelled }
    RunState { Running, Finished, Cancelled }
    Verdict { Pass, Fail, Inconclusive }
    JobKind { Build, Device }
    QuestionKind { Plan, Blame, Bisect, Compare, Gate }
    GateVerdict { Pass, Block, Error }
    Effect { New, Error, Flaky, Existing, Allowed, Removed, Fixed, None }
    Pace { Same, Faster, Undecided, Slower }
    DifferenceKind { NewlyFailing, Slower, Missing, Flaky, Fixed, Faster }
    Priority { Low, Normal, High }
    Trust { Trusted, Untrusted }
    Standing { Idle, Busy, Draining, Drained, Quarantined, Offline, ShortOfDisk }
    LaunchState { Waiting, Running, Left, Withdrawn, Refused, PreEmpted, Vanished, Failed }
    Role { Admin, Submit, Read, Agent }
}

twin_structs! {
    Cell { id: Special, axes: Vec<Special>, resolved: Vec<Special> }
    Exclusion { cell: Required<Twin>, reason }
    Explanation { cell: Required<Twin>, left_out }
    Coverage { strength, covered, legal }
    CheckResult {
        name: Number, label, outcome: Option<Number>, reason, seconds, timed_out,
        diagnosis: Option<Twin>, tests: Vec<Twin>, measurements: Vec<Twin>, kernels: Vec<Twin>,
        on_base, threshold: Option<Text>, reused_from: Option<Text>,
    }
    TestResult { name, outcome: Number, seconds, message }
    Measurement { name, value, unit, better: Option<Text>, process, conditions: Required<Twin> }
    Conditions { hardware, gpu, driver, clock_mhz, memory_clock_mhz, throttling: Vec<Text> }
    Kernel { name, arch, registers, spill_bytes, stack_bytes, shared_bytes, occupancy }
    Diagnosis { cause: Text, rule, summary, evidence, errors, remedy, cures: Vec<Twin> }
    Cure { change: Required<Twin>, confirmed, trial: Option<Special>, reason }
    Change { axes: Vec<Special>, components, options: Vec<Text>, env: Vec<Special> }
    Facts {
        node, tools, packages, gpus: Vec<Twin>, source_folder, audit: Vec<Twin>,
        mismatches: Vec<Twin>, on_disk: Vec<Twin>, unfound, architectures: Vec<Text>,
        adjustments: Required<Twin>, unresolved_host, device_code: Required<Twin>,
    }
    Adjustments { supplied_arch: Option<Text>, arch_options, overrides_native, plain_compile }
    Installation { part, version: Option<Text>, root, compiler, include, libraries, package }
    AuditEntry { subject, path, version }
    Mismatch { check: Number, cause: Text, asked, found, finding: Option<Stored>, fatal }
    Activity { text, waiting, stranded, done_bytes, total_bytes }
    Gpu { vendor: Text, id, model, arch: Option<Text>, memory_bytes, driver, minor, card, cuda: Option<Text> }
    DeviceCode {
        binary: Vec<Text>, ptx: Vec<Text>, toolkit: Option<Stored>, unbuildable: Vec<Text>,
        is_overridden,
    }

    Run {
        summary: Required<Twin>, cells: Vec<Twin>, excluded: Vec<Twin>, trials: Vec<Twin>,
        conclusions: Required<Twin>,
    }
    Conclusions {
        builds, reused, findings: Vec<Twin>, boundaries: Vec<Twin>, skipped: Vec<Twin>,
        laggards: Vec<Twin>, comparison: Option<Twin>, gate: Option<Twin>, note,
    }
    Culprit {
        when: Vec<Special>, cause: Text, confirmed, summary, cell_count, seen, example: Special,
        example_run: Option<Text>,
    }
    Boundary { before, after, breaks, cause: Text, summary, between }
    Detour { value, reason }
    RunSummary {
        id: Text, project, plan, origin: Required<Twin>, state: Number, verdict: Option<Number>,
        tally: Vec<Special>, submitted_at: Required<Special>, ended_at: Option<Special>,
        question: Number, priority: Number, trust: Number, submitted_by, cancelled_by,
        unofficial,
    }
    Origin { source, git_ref, commit, dirty, committed_at: Option<Special> }
    CellResult {
        cell: Required<Twin>, work, outcome: Option<Number>, reason, diagnosis: Option<Twin>,
        allow_failure, checks: Vec<Twin>, facts: Required<Twin>, activity: Option<Twin>,
    }

    Comparison {
        base: Option<Twin>, outcome: Option<Number>, benchmarks: Vec<Twin>, kernels: Vec<Twin>,
        kernel_count, notes,
    }
    Contrast {
        cell: Option<Special>, bench, name, unit, outcome: Number, threshold: Text, base, head,
        base_processes, head_processes, change, interval: Option<Twin>, note,
    }
    Gating {
        verdict: Option<Number>, notes, base: Required<Twin>, cells: Vec<Twin>,
        regressions: Vec<Twin>, undecided: Vec<Twin>, kernels: Vec<Twin>, excluded,
    }
    GatedCell {
        cell: Required<Twin>, change: Number, reason, check_title, diagnosis: Option<Twin>,
        trials: Vec<Special>, removed_checks, altered_checks, skipped_tests, missing_tests,
    }
    Interval { low, high }
    KernelChange { cell: Special, worse, before: Option<Twin>, after: Required<Twin> }
    SinceLast { run: Option<Text>, differences: Vec<Twin>, kernels: Vec<Twin> }
    Difference {
        cell: Special, against: Text, kind: Number, check_title, test, figure, before, after,
        unit, moved: Vec<Twin>,
    }
    Changes {
        project, git_ref, series_count, run_count, changes: Vec<Twin>, findings: Vec<Twin>,
        tracks: Vec<Twin>, filter,
    }
    Track {
        series, figure, cell: Required<Twin>, hardware, unit, better: Option<Text>,
        runs: Vec<Special>, values,
    }
    SeriesChange {
        series, cell: Option<Special>, run: Special, finding: Special, before, after, change, unit,
        outcome: Option<Number>,
    }
    ChangeFinding {
        run: Special, series, last_before: Special, first_after: Special, moved: Vec<Twin>, accepted, accepted_by,
    }
    Movement { what, from, to }
    Acceptance { run: Text, series, reason, accepted_at: Required<Special>, accepted_by }

    Stamp { run: Text, commit, dirty, source, at: Required<Special> }
    Entry {
        cell: Required<Twin>, outcome: Text, check: Option<Number>, cause: Option<Text>, reason,
        remedy, allow_failure, stamp: Required<Twin>,
    }
    Table {
        project, git_ref, refs, row_axes, column_axes, rows: Vec<Special>, columns: Vec<Special>,
        squares: Vec<Twin>, ranges: Vec<Twin>, nearest: Vec<Twin>, span: Vec<Twin>, axes: Vec<Special>,
        run: Option<Text>, filter, excluded,
    }
    Square { row, column, outcome: Text, tally: Vec<Special>, uncommitted, example: Required<Twin> }
    VersionRange {
        axis, when: Vec<Special>, through: Option<Number>, oldest, newest, holes, versions: Vec<Special>,
        failing_later,
    }
    Overview {
        project, git_ref, refs, tally: Vec<Special>, broken: Vec<Twin>, latest: Option<Twin>,
        filter, excluded, not_run: Vec<Special>,
    }
    Breakage { entry: Required<Twin>, since: Required<Twin>, last_good: Option<Twin> }

    AttemptId { job: Special, number }
    Node {
        name, slots, gpus: Vec<Twin>, cmake: Option<Text>, toolkits: Vec<Twin>, installed,
        sandboxes: Vec<Text>, has_roots, machine, cpus, memory_bytes, free_disk_bytes,
        short_of_disk, labels, sandboxed_only, locked_gpus, accepts_untrusted, is_retiring,
        driver_faults: Vec<Special>, platform: Text,
    }
    NodeToolkit { family: Stored, version: Text, root: Special, components }
    Assignment {
        attempt: Required<Twin>, spec: Required<Twin>, build: Option<Twin>, ships, gpus, secrets,
        shares_tree,
    }
    HealthFailure { gpu, reason }
    BuildCache { project, cache_epoch, cached_builds: Vec<Twin> }
    CachedBuild { job: Special, input_fingerprint: Required<Twin> }
    InputFingerprint { digest, paths }
    JobSpec {
        kind: Number, source, setup: Required<Twin>, env: Vec<Special>, steps: Vec<Twin>,
        gpus: Option<Twin>, secrets, base: Option<Special>,
    }
    Setup {
        os: Stored, cmake: Text, toolkits: Vec<Stored>, layout: Text, components, compiler: Text,
        vendor: Text, arch: Option<Text>, packages: Required<Twin>, programs, provisions: Vec<Twin>,
        confinement: Option<Twin>, arch_choice: Text, platform: Text,
    }
    Confinement { discover_online, refusal }
    Packages { conda, pip, apt }
    Provision { axis, path, modules }
    Step {
        check: Number, label, command: Special, options: Vec<Text>, env: Vec<Special>,
        timeout: Required<Special>, gpus, format: Option<Text>, audit: Option<Text>,
        bench: Option<Twin>, waived: Vec<Stored>,
    }
    Bench {
        pattern: Option<Text>, unit, better: Option<Text>, threshold: Text, repeat, processes,
        budget: Required<Special>, among,
    }
    GpuNeed {
        vendor: Text, count, arch: Option<Text>, model, driver: Option<Text>, is_optional,
        code: Required<Twin>,
    }

    Fleet { nodes: Vec<Twin>, pools: Vec<Twin>, waiting: Vec<Twin> }
    FleetPool {
        name, engine, max, gpus, model, labels, trouble, retry_at: Option<Special>,
        launches: Vec<Twin>,
    }
    Launch {
        id, state: Number, handle, node, reason, asked_at: Required<Special>,
        ended_at: Option<Special>,
    }
    FleetNode {
        node: Required<Twin>, state: Number, reason, drained_by, connected, heard_at: Required<Special>, jobs,
        gpus: Vec<Twin>,
    }
    FleetGpu { gpu: Required<Twin>, state: Number, reason }
    Backlog { project, priority: Number, jobs, reason }
    Token {
        id, role: Number, name, project, created_at: Required<Special>, expires_at: Option<Special>,
        revoked_at: Option<Special>,
    }

    Timetable { schedules: Vec<Twin>, troubles }
    ScheduledPlan {
        project, plan, schedule, timezone, next_at: Option<Special>, fired_at: Option<Special>,
        run: Option<Text>, result,
    }
}

/// The fields that no general codec fits.
struct Special;

macro_rules! special {
    ($($ours:ty, $wire:ty: $encode:expr, $decode:expr;)+) => {$(
        impl Codec<$ours, $wire> for Special {
            fn encode(value: $ours) -> $wire {
                let encode: fn($ours) -> $wire = $encode;
                encode(value)
            }

            fn decode(wire: $wire) -> Result<$ours, Malformed> {
                let decode: fn($wire) -> Result<$ours, Malformed> = $decode;
                decode(wire)
            }
        }
    )+};
}

special! {
    CellId, String: |id| id.0, |id| Ok(CellId(id));
    JobId, i64: |id| id.0, |id| Ok(JobId(id));
    RunLabel, String: |run| run.to_string(), |run| Ok(RunLabel::Text(run));
    Box<JobSpec>, Box<v1::JobSpec>:
        |spec| Box::new((*spec).into()),
        |spec| (*spec).try_into().map(Box::new);
    PathBuf, String: |path| path.display().to_string(), |path| Ok(path.into());

    (String, String), v1::AxisValue:
        |(axis, value)| v1::AxisValue { axis, value },
        |pair| Ok((pair.axis, pair.value));
    (String, Vec<String>), v1::AxisValues:
        |(axis, values)| v1::AxisValues { axis, values },
        |pair| Ok((pair.axis, pair.values));
    (String, Template), v1::EnvVar:
        |(name, value)| v1::EnvVar { name, value: value.to_string() },
        |pair| Ok((pair.name, Text::decode(pair.value)?));
    (Vendor, String), v1::DriverFault:
        |(vendor, reason)| v1::DriverFault { vendor: vendor.to_string(), reason },
        |fault| Ok((Text::decode(fault.vendor)?, fault.reason));
    (CellOutcome, u32), v1::Count:
        |(outcome, cells)| v1::Count { outcome: outcome.number(), cells },
        |count| Ok((Number::decode(count.outcome)?, count.cells));
    (Mark, u32), v1::MarkCount:
        |(mark, cells)| v1::MarkCount { outcome: mark.to_string(), cells },
        |count| Ok((Text::decode(count.outcome)?, count.cells));
    (String, Mark), v1::VersionMark:
        |(version, mark)| v1::VersionMark { version, outcome: mark.to_string() },
        |pair| Ok((pair.version, Text::decode(pair.outcome)?));
    Vec<String>, v1::Heading: |values| v1::Heading { values }, |heading| Ok(heading.values);
    Option<Vec<Template>>, Vec<String>:
        |command| <Vec<Text>>::encode(command.unwrap_or_default()),
        |command| (!command.is_empty()).then(|| <Vec<Text>>::decode(command)).transpose();

    Timestamp, prost_types::Timestamp:
        |time| prost_types::Timestamp { seconds: time.as_second(), nanos: time.subsec_nanosecond() },
        |time| Timestamp::new(time.seconds, time.nanos).map_err(Malformed::new);
    Duration, prost_types::Duration:
        |time| time.try_into().unwrap_or(prost_types::Duration { seconds: i64::MAX, nanos: 0 }),
        |time| time.try_into().map_err(Malformed::new);
}
