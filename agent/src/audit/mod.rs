//! The audit compares what a project really resolved and built with what its cell asked for.
//!
//! A successful configure proves little: the project may have found another toolkit, or none at
//! all.

mod binaries;
mod judgement;
mod pieces;
mod products;

use std::fmt;

use itertools::Itertools;
use kernelyard_builds::{Built, Configuration, TreePaths};
use kernelyard_model::{
    Arch, Audit, AuditEntry, AuditFinding, Compiler, DeviceCode, Mismatch, Setup, Step,
};
use kernelyard_toolchains::Error;

use crate::{blocking, workbench::Workbench};

#[derive(Default)]
pub(crate) struct AuditReport {
    pub entries: Vec<AuditEntry>,
    pub mismatches: Vec<Mismatch>,
    pub unfound: Vec<String>,
    pub architectures: Vec<Arch>,
    pub code: DeviceCode,
}

impl AuditReport {
    fn add(&mut self, other: Self) {
        self.entries.extend(other.entries);
        self.mismatches.extend(other.mismatches);
        self.unfound.extend(other.unfound);
        self.architectures.extend(other.architectures);
        self.code =
            DeviceCode { toolkit: other.code.toolkit.or(self.code.toolkit.take()), ..other.code };
    }
}

/// Formats the audit as lines for a check's log.
impl fmt::Display for AuditReport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.entries.iter().try_for_each(|entry| writeln!(f, "audit: {entry}"))?;
        let kind = |mismatch: &Mismatch| if mismatch.fatal { "error" } else { "warning" };
        self.mismatches
            .iter()
            .try_for_each(|mismatch| writeln!(f, "audit {}: {mismatch}", kind(mismatch)))
    }
}

/// Audits what `step` left in the build folder. `log` is the start of the step's log.
pub(crate) async fn run(
    step: &Step,
    audit: Audit,
    setup: &Setup,
    workbench: &Workbench,
    log: String,
) -> Result<AuditReport, Error> {
    let (system, mut audited) = (workbench.system, AuditReport::default());
    let unheeded = system.unread_options(step, &log);
    for folder in system.configured_folders(step, &workbench.tree) {
        let log = log.clone();
        let Some(mut record) = blocking(move || system.configuration(&folder, &log)).await else {
            continue;
        };
        identify_hosts(&mut record, workbench).await?;
        let resolved = pieces::resolve(&record, workbench).await?;
        audited.add(judgement::judge(setup, &workbench.environment, &record, &resolved));
    }
    if step.check.compiles() {
        let (setup, tree, seen) = (setup.clone(), workbench.tree.clone(), workbench.seen.clone());
        audited.add(blocking(move || products::judge(&setup, &tree, &seen)).await);
    }
    audited.mismatches.iter_mut().for_each(|mismatch| mismatch.check = step.check);
    if step.consumer.is_some() {
        // A consumer need not use the toolkit itself.
        audited.mismatches.retain(|mismatch| {
            mismatch.fatal || !matches!(mismatch.finding, Some(AuditFinding::Missing(_)))
        });
        audited.entries = audited.entries.into_iter().unique_by(ToString::to_string).collect();
        audited.entries.iter_mut().for_each(|entry| entry.subject.insert_str(0, "the consumer's "));
    }
    let is_waived = |mismatch: &Mismatch| {
        audit == Audit::Warn || mismatch.finding.is_some_and(|own| step.waived.contains(&own))
    };
    // Warnings are dropped if there is a fatal finding. A waived finding becomes a warning, and
    // never hides a finding that is not waived.
    let (waived, others): (Vec<_>, Vec<_>) = audited.mismatches.into_iter().partition(is_waived);
    audited.mismatches = others.into_iter().max_set_by_key(|mismatch| mismatch.fatal);
    let waived = waived.into_iter().max_set_by_key(|mismatch| mismatch.fatal).into_iter();
    audited.mismatches.extend(waived.map(|mismatch| Mismatch { fatal: false, ..mismatch }));
    audited.mismatches.extend(unheeded);
    Ok(audited)
}

/// Fills in the ID and version of nvcc's host compiler. Before 3.31, CMake records only its path.
async fn identify_hosts(record: &mut Configuration, workbench: &Workbench) -> Result<(), Error> {
    for host in record.compilers.iter_mut().filter(|compiler| compiler.id.is_empty()) {
        let identity = workbench.environment.identify(&host.path).await?;
        if let Some((tool, version)) = identity.as_ref().and_then(Compiler::release) {
            (host.id, host.version) = (judgement::id_of(tool).to_owned(), Some(version.clone()));
        }
    }
    Ok(())
}

/// Returns the GPU architectures that the build in `tree` produced code for. Does blocking I/O.
pub(crate) fn architectures(tree: &TreePaths) -> Vec<Arch> {
    binaries::scan(&Built::in_tree(tree)).archs.into_iter().collect()
}
