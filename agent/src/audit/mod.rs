//! The audit: what a project really resolved and built, held against what its cell asked for.
//!
//! A configure that passes proves little. It may have found another toolkit, or none at all.

mod binaries;
mod judgement;
mod pieces;
mod record;
mod vanity;

use std::fmt;

use itertools::Itertools;
use kernelyard_matrix::{Audit, AuditEntry, Cause, Check, Compiler, Mismatch, Setup, Step};
use kernelyard_toolchains::Error;

pub(crate) use self::{
    record::{Record, read},
    vanity::of_build,
};
use crate::{blocking, workbench::Workbench};

#[derive(Default)]
pub(crate) struct Audited {
    pub entries: Vec<AuditEntry>,
    pub mismatches: Vec<Mismatch>,
    pub unfound: Vec<String>,
}

/// Lines for a log.
impl fmt::Display for Audited {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.entries.iter().try_for_each(|entry| writeln!(f, "audit: {entry}"))?;
        let kind = |mismatch: &Mismatch| if mismatch.fatal { "error" } else { "warning" };
        self.mismatches.iter().try_for_each(|it| writeln!(f, "audit {}: {it}", kind(it)))
    }
}

/// Looks at what `step` left in the build folder, and at the start of its `log`.
pub(crate) async fn run(
    step: &Step,
    audit: Audit,
    setup: &Setup,
    workbench: &Workbench,
    log: String,
) -> Result<Audited, Error> {
    let (build, unheeded) = (workbench.tree.build(), vanity::of_options(step, &log));
    let mut audited = match step.check {
        Check::Compile => architectures(setup, &blocking(move || binaries::scan(&build)).await),
        _ => match blocking(move || Record::read(&build, &log)).await {
            Some(mut record) => {
                identify_hosts(&mut record, workbench).await?;
                let resolved = pieces::resolve(&record, workbench).await?;
                judgement::judge(setup, &workbench.environment, &record, &resolved)
            }
            None => Audited::default(),
        },
    };
    audited.mismatches.iter_mut().for_each(|mismatch| mismatch.fatal &= audit == Audit::Fail);
    audited.mismatches.extend(unheeded);
    Ok(audited)
}

/// CMake notes which compiler nvcc is to call, and before 3.31 not what that is.
async fn identify_hosts(record: &mut Record, workbench: &Workbench) -> Result<(), Error> {
    for host in record.compilers.iter_mut().filter(|compiler| compiler.id.is_empty()) {
        let identity = workbench.environment.identify(&host.path).await?;
        if let Some((tool, version)) = identity.as_ref().and_then(Compiler::release) {
            (host.id, host.version) = (judgement::id_of(tool).to_owned(), Some(version.clone()));
        }
    }
    Ok(())
}

fn architectures(setup: &Setup, held: &binaries::Held) -> Audited {
    let list = held.archs.iter().join(", ");
    let found = match list.as_str() {
        _ if held.has_compressed => {
            "built compressed code, whose targets cannot be seen".to_owned()
        }
        "" => "built no GPU code".to_owned(),
        _ => format!("built for {list}"),
    };
    let missing =
        setup.arch.iter().filter(|asked| !held.archs.iter().any(|it| asked.is_met_by(it)));
    let mismatches = missing.map(|asked| Mismatch {
        check: Check::Compile,
        cause: Cause::ArchMismatch,
        asked: asked.to_string(),
        found: found.clone(),
        fatal: !held.has_compressed,
    });
    let entry =
        |arch| AuditEntry { subject: "GPU code".to_owned(), path: None, version: Some(arch) };
    Audited {
        entries: held.archs.iter().map(ToString::to_string).map(entry).collect(),
        mismatches: mismatches.collect(),
        unfound: Vec::new(),
    }
}
