//! Generates the messages and services, with no need for `protoc`, and the conversions between
//! each message and the Rust type of the same name.

use std::{env, fs, path::Path};

use heck::{ToShoutySnakeCase, ToUpperCamelCase};
use prost::Message;
use prost_types::{DescriptorProto, EnumDescriptorProto};

/// The messages and enums that stand for a type of `kernelyard_model`.
const MODEL: &str = "Activity Adjustments Artifact Assignment AttemptId AuditEntry Bench BuildCache \
    CachedBuild Cell CellOutcome CellResult Change Check CheckResult Conditions \
    Confinement Consumer Cure Dependency DeviceCode Diagnosis Facts Gpu GpuNeed HealthFailure \
    InputFingerprint Installation JobKind JobSpec Kernel Measurement Mismatch \
    Node NodeToolkit Outcome Packages Provision Setup Shard Step TestOutcome \
    TestResult Trust Verdict";
/// The messages and enums that stand for a type of `kernelyard_reports`.
const REPORTS: &str = "Acceptance Backlog Boundary Breakage ChangeFinding Changes Comparison \
    Conclusions Coverage Culprit Difference DifferenceKind Effect Entry Evidence Inference \
    Exclusion Explanation Fleet FleetGpu FleetNode FleetPool GateVerdict \
    GatedCell Gating Interval KernelChange Launch LaunchState MetricComparison \
    Movement Origin Overview Pace=ComparisonOutcome Priority Provenance \
    QuestionKind=RunKind Role Run RunState RunSummary ScheduledPlan SeriesChange \
    SinceLast SkippedVersion Standing Table TableEntry Timetable Token Track \
    VersionRange";

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=kernelyard");
    let files = ["blobs", "bundles", "fleet", "link", "reports", "runs", "schedules"];
    let files = protox::compile(files.map(|name| format!("kernelyard/v1/{name}.proto")), ["."])?;
    let own = files.file.iter().filter(|file| file.package() == "kernelyard.v1");
    let messages = own.clone().flat_map(|file| &file.message_type).filter_map(message_conversion);
    let enums = own.flat_map(|file| &file.enum_type).filter_map(enum_conversion);
    let out = env::var("OUT_DIR")?;
    fs::write(Path::new(&out).join("conversions.rs"), messages.chain(enums).collect::<String>())?;
    fs::write(Path::new(&out).join("descriptors.bin"), files.encode_to_vec())?;
    tonic_prost_build::configure().bytes(".").btree_map(".").compile_fds(files)?;
    Ok(())
}

/// Returns the path of the Rust type for a message or an enum. `A=B` in a list gives the type its own name.
fn rust_type(name: &str) -> Option<String> {
    [("model", MODEL), ("reports", REPORTS)].into_iter().find_map(|(home, names)| {
        let mut pairs =
            names.split(' ').map(|entry| entry.split_once('=').unwrap_or((entry, entry)));
        pairs.find(|(wire, _)| *wire == name).map(|(_, own)| format!("{home}::{own}"))
    })
}

/// Returns a call of the macro `message!` in `src/conversions.rs`.
fn message_conversion(message: &DescriptorProto) -> Option<String> {
    let fields: Vec<_> = message.field.iter().map(|field| field.name()).collect();
    let (name, fields) = (message.name(), fields.join(", "));
    Some(format!("message!({}, {name} {{ {fields} }});\n", rust_type(name)?))
}

/// Returns a call of the macro `numbered!`. The first value of every enum is `UNSPECIFIED`.
fn enum_conversion(enumeration: &EnumDescriptorProto) -> Option<String> {
    let name = enumeration.name();
    let prefix = name.to_shouty_snake_case();
    let values = enumeration.value[1..].iter().map(|value| &value.name()[prefix.len()..]);
    let variants: Vec<_> = values.map(str::to_upper_camel_case).collect();
    Some(format!("numbered!({}, {name} {{ {} }});\n", rust_type(name)?, variants.join(", ")))
}
