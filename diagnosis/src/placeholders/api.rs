//! Fills in the placeholders `{api.*}`, which say what the index knows about the name in an error.

use std::collections::HashMap;

use kernelyard_model::recipes::RECIPES;

use crate::{index::Known, shown::Shown};

/// Returns a property of the name that a rule's pattern has captured, or None if the index lacks
/// that name or the property does not apply.
pub(super) fn value(
    caught: &HashMap<String, String>,
    shown: &Shown,
    property: &str,
) -> Option<String> {
    let preferred = if shown.has("rocm") && !shown.has("cuda") { "rocm" } else { "cuda" };
    let Some(known) = look_up(caught, preferred).or_else(|| inherited(caught, shown)) else {
        // The index has all of CUDA's runtime. A name that only looks like one of those is the
        // project's own.
        let is_device_property =
            caught.get("owner").is_some_and(|owner| owner.contains("DeviceProp"));
        let is_stranger =
            |name: &&String| is_device_property || name.starts_with("cuda") && !name.contains("::");
        return caught
            .get("name")
            .filter(|name| property == "stranger" && is_stranger(name))
            .cloned();
    };
    if known.toolkit == "cuda" && preferred == "rocm" {
        // No release of CUDA explains a name that a build for ROCm lacks.
        return (property == "foreign").then_some(known.name);
    }
    let release = shown.release(known.toolkit);
    let boundary = known.boundary(release.as_ref());
    let is_separate = known.part != known.toolkit;
    match property {
        "name" => Some(known.name.clone()),
        // An intrinsic is also undeclared in host code, and for too old an architecture.
        "intrinsic" => (known.name.starts_with("__") || known.name.starts_with("atomic"))
            .then(|| known.name.clone()),
        "field" => (known.kind == "field").then(|| known.name.clone()),
        // A component's header may be missing from any release, if the component is not installed.
        "doubtful" => {
            (is_separate && known.part != "cccl" && release.is_none() && !boundary?.is_removal())
                .then(|| known.name.clone())
        }
        "release" => release.map(|own| own.to_string()),
        "header" => Some(
            known
                .header
                .map_or("the header that declares it".to_owned(), |name| format!("<{name}>")),
        ),
        // A header of CCCL's is part of the toolkit, unless nothing shows that there is one.
        "bundled" => {
            let has_cuda =
                release.is_some() || shown.has("cuda") || known.name.starts_with("cuda/");
            (known.part == "cccl" && has_cuda).then(|| known.name.clone())
        }
        "before_move" => (release?.major() >= 13).then(|| "cuda <13".to_owned()),
        "part" => is_separate.then(|| known.part.to_owned()),
        // These two have a value only if nothing shows that the part is installed.
        "absent" => (is_separate && !shown.has(known.part)).then(|| known.part.to_owned()),
        "component" => {
            let can_be_added =
                RECIPES.components.contains_key(known.part) && !shown.has(known.part);
            can_be_added.then(|| known.part.to_owned())
        }
        "here" => release.filter(|own| known.is_in(Some(own))).map(|own| own.to_string()),
        "change" => Some(boundary?.clause()),
        "removed" => boundary?.is_removal().then(|| known.name.clone()),
        "nearest" => Some(boundary?.nearest()),
        "toolkits" => boundary?.toolkits(),
        "replacement" => known
            .replacement()
            .filter(|_| boundary.is_some_and(|boundary| boundary.is_removal()))
            .map(str::to_owned),
        _ => None,
    }
}

fn look_up(caught: &HashMap<String, String>, preferred: &str) -> Option<Known> {
    let find = |kind, name: &str| Known::find(kind, name.trim_start_matches("::"), preferred);
    if let (Some(owner), Some(name)) = (caught.get("owner"), caught.get("name")) {
        // HIP renames hipDeviceProp_t by a macro, and Thrust and CUB have inline namespaces.
        let owner = owner.trim_start_matches("::").trim_end_matches("R0600");
        let owner = owner.split("::THRUST_").next()?.split("::CUB_").next()?;
        let member = format!("{owner}::{name}");
        return find("field", &member).or_else(|| find("symbol", &member));
    }
    let groups = [("name", "symbol"), ("header", "header"), ("library", "library")];
    let plain = groups.into_iter().find_map(|(group, kind)| find(kind, caught.get(group)?));
    plain.or_else(|| {
        // CMake makes a target in CUDA:: for each library that it finds.
        let target = caught.get("target")?;
        let library = || {
            let mut library = find("library", target.strip_prefix("CUDA::")?)?;
            library.name.clone_from(target);
            Some(library)
        };
        find("target", target).or_else(library)
    })
}

/// Finds a field that the release in use has removed from the device's properties. Projects derive
/// classes from that struct, and the error then names their class, or none.
fn inherited(caught: &HashMap<String, String>, shown: &Shown) -> Option<Known> {
    let name = caught.get("name")?;
    [("cuda", "cudaDeviceProp"), ("rocm", "hipDeviceProp_t")].into_iter().find_map(
        |(toolkit, owner)| {
            let known = Known::find("field", &format!("{owner}::{name}"), toolkit)?;
            let is_removed = known.boundary(Some(&shown.release(toolkit)?))?.is_removal();
            (is_removed && known.replacement().is_some()).then_some(known)
        },
    )
}
