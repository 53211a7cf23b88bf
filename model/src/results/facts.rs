//! What a cell really ran on, and what the audit found in its build.

use std::{collections::BTreeMap, fmt};

use serde::{Deserialize, Serialize};

use crate::{Arch, AuditFinding, Cause, Check, DeviceCode, Gpu, Installation};

/// The node, tools and GPUs that a cell actually used, and what the agent observed there.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Facts {
    pub node: Option<String>,
    /// The exact versions of `cmake`, `toolkit` and `compiler`.
    pub tools: BTreeMap<String, String>,
    /// The installed packages, as `name=version=build`.
    pub packages: Vec<String>,
    pub gpus: Vec<Gpu>,
    /// The path of the source copy, as it appears in the logs.
    pub source_folder: Option<String>,
    /// The tools and libraries that the project resolved, according to the audit.
    pub audit: Vec<AuditEntry>,
    pub mismatches: Vec<Mismatch>,
    /// After a failure, the toolkits and components found on the disk, with the cell's own first.
    pub on_disk: Vec<Installation>,
    /// The CMake variables that name a toolkit or component, and were left empty or NOTFOUND.
    pub unfound: Vec<String>,
    /// The GPU architectures that the build's files contain code for.
    pub architectures: Vec<Arch>,
    /// The details of the build's GPU code that the scheduler needs to place device jobs.
    #[serde(skip_serializing_if = "DeviceCode::is_unknown")]
    pub device_code: DeviceCode,
    pub adjustments: Adjustments,
    /// After a failed build, a host name in its log that the node cannot resolve.
    pub unresolved_host: Option<String>,
    pub artifacts: Vec<Artifact>,
}

/// A file that a check has left, and that the coordinator keeps as long as the check's log.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Artifact {
    /// The title of the check.
    pub check: String,
    /// The file's path, from the build folder or beginning with `source/`.
    pub path: String,
    pub bytes: u64,
    /// The index of the check in its job, and of the file among the check's files.
    pub step: u32,
    pub index: u32,
}

impl Artifact {
    /// The limits on the files of one check.
    pub const MOST_FILES: u32 = 100;
    pub const MOST_BYTES: u64 = 256 << 20;
}

impl Facts {
    /// Merges a device job's facts into those of its build.
    pub fn then(mut self, device: Self) -> Self {
        // The device job never set up its environment, so only its node is known.
        if device.source_folder.is_none() {
            return Self { node: device.node, ..self };
        }
        let Self {
            node,
            tools,
            packages,
            gpus,
            source_folder,
            on_disk,
            audit,
            mismatches,
            artifacts,
            ..
        } = device;
        self.audit.extend(audit);
        self.mismatches.extend(mismatches);
        self.artifacts.extend(artifacts);
        self.on_disk.extend(on_disk);
        Self { node, tools, packages, gpus, source_folder, ..self }
    }
}

/// How the build that produced a cell's result differed from a normal build.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Adjustments {
    /// The architecture that kernelyard supplied because the project tried to detect a GPU and
    /// found none.
    pub supplied_arch: Option<Arch>,
    /// The project's own options that set the architecture, such as `Kokkos_ARCH_*`.
    pub arch_options: Vec<String>,
    /// Whether the architecture was also passed to nvcc directly, because the project gives it
    /// `-arch=native` regardless of CMake's settings.
    pub overrides_native: bool,
    /// Whether `compile` passed only without the compiler cache and kernelyard's flags.
    pub plain_compile: bool,
}

impl Adjustments {
    /// Whether `check` gets parallel make, the compiler cache and kernelyard's flags.
    pub fn has_extras(&self, check: Check) -> bool {
        check.compiles() && !self.plain_compile
    }

    /// Returns a sentence for the user about each adjustment.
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
    /// What was resolved, such as `CXX compiler`, `cuda headers`, `cublas library` or
    /// `architectures`.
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
    /// The name by which `kernelyard.toml` can waive the mismatch. None if it is always just a
    /// warning.
    pub finding: Option<AuditFinding>,
    /// Whether the mismatch fails the check, rather than being a warning.
    pub fatal: bool,
}

impl fmt::Display for Mismatch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the cell asks for {}, but the project {}", self.asked, self.found)
    }
}
