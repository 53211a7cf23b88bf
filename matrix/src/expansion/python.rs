//! Chooses the Python and the build of PyTorch for a cell of a Python project.

use itertools::Itertools;
use kernelyard_model::{Packages, Toolkit, TorchRelease, Version, axis};

use super::supply::Obstacle;

/// The oldest minor version of Python 3 that kernelyard's own scripts run on.
const OLDEST_PYTHON: u32 = 9;

/// Returns the known releases of `python` or `torch`, oldest first.
pub(super) fn releases(axis: &str) -> Vec<Version> {
    let all = TorchRelease::all().iter();
    if axis == axis::TORCH {
        return all.map(|release| release.version.clone()).collect();
    }
    let newest = all.map(|release| &release.python[1]).max();
    (OLDEST_PYTHON..)
        .map(|minor| Version::from([3, minor]))
        .take_while(|python| Some(python) <= newest)
        .collect()
}

fn is_supported(python: &Version) -> bool {
    python.compare_to(&[3, OLDEST_PYTHON].into()).is_ge() && python.major() == 3
}

pub(super) fn packages(python: &Version) -> Result<Packages, Obstacle> {
    if !is_supported(python) {
        return Err(Obstacle::Absent(format!(
            "kernelyard needs Python 3.{OLDEST_PYTHON} or newer, not {python}"
        )));
    }
    Ok(Packages {
        conda: vec![format!("python={python}")],
        pip: vec!["pip".to_owned()],
        apt: Vec::new(),
    })
}

/// Returns the release that `wanted` stands for, and the requirement for its build that fits `toolkit`.
pub(super) fn torch(
    wanted: &Version,
    python: &Version,
    toolkit: Option<&Toolkit>,
) -> Result<(Version, String), Obstacle> {
    let all = TorchRelease::all();
    let Some(release) = all.iter().rfind(|release| release.version.is_within(&wanted.truncated(2)))
    else {
        let [oldest, newest] =
            [&all[0], &all[all.len() - 1]].map(|release| release.version.truncated(2));
        return Err(Obstacle::Absent(format!(
            "kernelyard knows the builds of PyTorch {oldest} to {newest}; install {wanted} with `packages.pip`"
        )));
    };
    let version = if wanted.parts() > 2 { wanted } else { &release.version };
    let [oldest, newest] = &release.python;
    if python.compare_to(oldest).is_lt() || python.compare_to(newest).is_gt() {
        return Err(Obstacle::Absent(format!(
            "PyTorch {version} has builds for Python {oldest} to {newest}, not for {python}"
        )));
    }
    let build = release.build_for(toolkit).ok_or_else(|| {
        let (toolkit, others) = (toolkit.iter().join(""), release.toolkits().join(", "));
        Obstacle::Absent(format!("PyTorch {version} has no build for {toolkit} (it has: {others})"))
    })?;
    Ok((version.clone(), format!("torch=={version}{build}")))
}
