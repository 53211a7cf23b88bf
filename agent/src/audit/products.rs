//! Checks that what `compile` built is what the cell asked for, whatever the build system.

use std::path::Path;

use itertools::Itertools;
use kernelyard_builds::{Built, TreePaths};
use kernelyard_model::{
    Arch, ArchChoice, AuditEntry, AuditFinding, BuildSystemKind, Cause, Check, DeviceCode, Family,
    Mismatch, Setup, Targets, recipes::Part,
};
use regex::bytes::Regex;

use super::{
    AuditReport,
    binaries::{self, GpuTargets},
};

/// Audits the files that the build produced. `seen` is `tree` at the path where the cell sees it.
/// Does blocking I/O.
pub(super) fn judge(setup: &Setup, tree: &TreePaths, seen: &TreePaths) -> AuditReport {
    // Of a Python project, users get only what is in the wheel.
    let built = if setup.build_system == BuildSystemKind::Python {
        Built::find(&tree.wheels())
    } else {
        Built::in_tree(tree)
    };
    let held = binaries::scan(&built);
    let entry =
        |arch| AuditEntry { subject: "GPU code".to_owned(), path: None, version: Some(arch) };
    let mismatches = missing_arch(setup, &held).into_iter();
    AuditReport {
        entries: held.archs.iter().map(ToString::to_string).map(entry).collect(),
        mismatches: mismatches.chain(unused_toolkit(setup, tree, seen, &built, &held)).collect(),
        architectures: held.archs.into_iter().collect(),
        code: DeviceCode {
            binary: held.binary.into_iter().collect(),
            ptx: held.ptx.into_iter().collect(),
            ..DeviceCode::default()
        },
        unfound: Vec::new(),
    }
}

/// Returns the architectures that a build for `targets` must contain. For `all` and `all-major`,
/// these are the first of each generation that the toolkit is sure to know.
fn required(targets: &Targets, setup: &Setup) -> Vec<Arch> {
    if let Targets::Listed(archs) = targets {
        return archs.clone();
    }
    // With nvcc, CMake asks the toolkit for the list. With clang, it uses a list of its own, which may be older.
    let toolkit = setup.toolkits.last().filter(|_| !setup.cuda_compiler.is_clang());
    match toolkit.and_then(|toolkit| Some((toolkit.family.kit(), toolkit.version.as_ref()?))) {
        Some((kit, release)) => kit.major_archs(release).cloned().collect(),
        None => Vec::from_iter("sm_80".parse().ok()),
    }
}

fn missing_arch(setup: &Setup, held: &GpuTargets) -> Option<Mismatch> {
    let asked = setup.arch.as_ref().filter(|_| setup.arch_choice == ArchChoice::Named)?;
    let is_built = |arch: &Arch| held.archs.iter().any(|built| arch.is_met_by(built));
    let found = match held.archs.iter().join(", ").as_str() {
        _ if required(asked, setup).iter().all(is_built) => return None,
        _ if held.has_compressed => {
            "built compressed code, whose targets cannot be seen".to_owned()
        }
        "" => "built no GPU code".to_owned(),
        list => format!("built for {list}"),
    };
    Some(Mismatch {
        check: Check::Compile,
        cause: Cause::ArchMismatch,
        asked: asked.to_string(),
        found,
        finding: Some(AuditFinding::Arch),
        fatal: !held.has_compressed,
    })
}

fn unused_toolkit(
    setup: &Setup,
    tree: &TreePaths,
    seen: &TreePaths,
    built: &Built,
    held: &GpuTargets,
) -> Option<Mismatch> {
    let toolkit = setup.toolkits.first()?;
    if held.has_compressed || held.archs.iter().any(|arch| arch.vendor() == setup.vendor) {
        return None;
    }
    let mismatch = |cause, found: &str, finding: Option<_>| Mismatch {
        check: Check::Compile,
        cause,
        asked: toolkit.to_string(),
        found: found.to_owned(),
        fatal: finding.is_some(),
        finding,
    };
    let mut products =
        binaries::contents(built.objects()).chain(binaries::linked(built)).peekable();
    let hints = toolkit_pattern(setup.toolkits.iter().map(|toolkit| toolkit.family));
    let finding = AuditFinding::Unused(toolkit.family.name());
    if setup.build_system == BuildSystemKind::Python {
        let found = "built a wheel with none of its device code or libraries";
        return (!products.any(|bytes| hints.is_match(&bytes)))
            .then(|| mismatch(Cause::ToolkitNotFound, found, Some(finding)));
    }
    // A header-only library compiles nothing, and so passes with any toolkit.
    if products.peek().is_none() {
        return Some(mismatch(
            Cause::Unknown,
            "has compiled nothing; turn its tests or examples on",
            None,
        ));
    }
    let configured = Built::find(&tree.build());
    let headers =
        binaries::contents(built.dependency_lists()).map(|list| outside(&list, seen.path()));
    let lists = headers.chain(binaries::contents(configured.link_rules()));
    let found = "built programs or libraries with none of its device code, headers or libraries";
    (!lists.chain(products).any(|bytes| hints.is_match(&bytes)))
        .then(|| mismatch(Cause::ToolkitNotFound, found, Some(finding)))
}

/// Returns the paths in a dependency list that lie outside `tree`. The others do not count, because
/// a project may have a `cuda.h` of its own.
fn outside(list: &[u8], tree: &Path) -> Vec<u8> {
    let paths = list.split(|byte| byte.is_ascii_whitespace() || byte.is_ascii_control());
    let is_outside = |path: &&[u8]| {
        path.starts_with(b"/") && !path.starts_with(tree.as_os_str().as_encoded_bytes())
    };
    paths.filter(is_outside).collect_vec().join(&b' ')
}

/// Returns a regex that matches the headers, libraries and symbols of these toolkits and of their
/// components.
fn toolkit_pattern(families: impl Iterator<Item = Family>) -> Regex {
    let mut patterns = Vec::new();
    for family in families {
        for part in Part::all().filter(|part| part.name == family.name() || family.has(part.name)) {
            let headers = part.hints.headers.iter().map(|name| name.trim_start_matches("../"));
            patterns.extend(headers.map(|name| format!("/{}", regex::escape(name))));
            let libraries = part.hints.libraries.iter();
            patterns.extend(libraries.map(|name| format!(r"(?:lib|-l){}\b", regex::escape(name))));
        }
        patterns.extend_from_slice(&family.kit().traces);
    }
    Regex::new(&format!("(?-u){}", patterns.join("|"))).expect("the recipes' patterns are valid")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn symbols_show_toolkit_use_but_messages_do_not() {
        let shows = |family: &str, bytes: &[u8]| {
            toolkit_pattern([family.parse().unwrap()].into_iter()).is_match(bytes)
        };
        assert!(shows("cuda", b"\0cudaMalloc\0") && shows("cuda", b"\0libcublas.so.12\0"));
        assert!(shows("rocm", b"\0hipMalloc\0") && shows("pocl", b"\0clGetPlatformIDs\0"));
        assert!(shows("oneapi", b"\0libsycl.so.8\0"));
        assert!(!shows("cuda", b"\0built without CUDA: no cudaMalloc\0curl_easy_init\0"));
        assert!(!shows("rocm", b"\0cudaMalloc\0hippo\0"));
    }
}
