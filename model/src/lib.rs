//! The types that every layer shares: versions, set-ups, nodes and GPUs, steps, and their results.
//!
//! This crate does no I/O, and depends on no other crate of kernelyard. Its folders are layers,
//! each of which uses only those before it: `text`, `hardware`, `setup`, `nodes`, `steps`, `results`.

mod hardware;
mod key;
mod nodes;
mod results;
mod setup;
mod steps;
mod text;

pub use crate::{
    hardware::{arch::Arch, gpu::Gpu, platform::Platform, targets::Targets, vendor::Vendor},
    key::fingerprint,
    nodes::{
        device_code::DeviceCode,
        gpu_need::GpuNeed,
        node::{Node, NodeToolkit},
    },
    results::{
        cell::{Cell, CellId},
        checks::{Activity, CellResult, CheckResult, TestResult},
        diagnosis::{Cause, Change, Cure, Diagnosis},
        facts::{Adjustments, Artifact, AuditEntry, Facts, Mismatch},
        kernel::Kernel,
        measurement::{Conditions, Measurement, Throttle},
        outcome::{CellOutcome, Outcome, Require, TestOutcome, Verdict, count_each},
        run_id::RunId,
    },
    setup::{
        ArchChoice, BuildSystemKind, Cmake, Compiler, CudaCompiler, Layout, Packages, Provision,
        Setup, axis,
        installation::Installation,
        os::{Backend, Os},
        recipes::{self, Catalogue},
        source::{Owner, Place, Source, SourceKind},
        sources::{BUILT_IN_SOURCES, read_sources, sources_of},
        stored::{FromStored, missing_recipe},
        toolkit::{Family, Toolkit},
        torch::TorchRelease,
        trust::{Confinement, Trust},
    },
    steps::{
        audit::AuditFinding,
        bench::{Bench, Better, MetricPattern, Threshold},
        check::Check,
        job::{Assignment, AttemptId, HealthFailure, JobId, JobKind, JobSpec, is_secret_name},
        reuse::{BuildCache, CachedBuild, InputFingerprint, Reuse},
        step::{Audit, Consumer, ConsumerMode, Dependency, Format, Sanitizer, Shard, Step},
    },
    text::{
        axes::Axes,
        bad_value::{BadValue, nearest, suggest, time_with_unit, word},
        printable::printable,
        shortened::shortened,
        template::{Template, Variable},
        version::Version,
    },
};

/// The environment variable that holds a token. It must be hidden from every program that an agent
/// starts.
pub const TOKEN_VARIABLE: &str = "KERNELYARD_TOKEN";

/// The prefix of the log line which marks that a check was restarted. Only the output after that
/// line counts.
pub const STARTS_OVER: &str = "[kernelyard starts over: ";

/// The file in a snapshot's `.git` folder that has its commit on the first line, and any tag of that
/// commit on the second.
pub const REVISION_FILE: &str = "kernelyard";
