//! Fills in the placeholders `{target.*}`, which say which releases of CUDA can build for the
//! architecture in an error.

use kernelyard_model::recipes::{RECIPES, Releases};

use crate::shown::Shown;

/// Returns a property of `target`, such as `compute_35`, or None if its releases are unknown.
pub(super) fn value(target: &str, shown: &Shown, property: &str) -> Option<String> {
    let arch = target.replace("compute_", "sm_").trim_end_matches(['a', 'f']).parse().ok()?;
    let Releases { from, before } = RECIPES.toolkits["cuda"].releases_for(&arch)?;
    let own = shown.release("cuda");
    let dropped = before.as_ref().filter(|before| own.as_ref().is_none_or(|own| own >= before));
    let added = from.as_ref().filter(|from| own.as_ref().is_none_or(|own| own < from));
    match (property, dropped, added) {
        ("change", Some(release), _) => Some(format!("was dropped in CUDA {release}")),
        ("change", None, Some(release)) => Some(format!("needs CUDA {release} or newer")),
        ("toolkits", Some(release), _) => Some(format!("cuda <{release}")),
        ("toolkits", None, Some(release)) => Some(format!("cuda >={release}")),
        _ => None,
    }
}
