//! The file that tells CTest which GPUs its tests may have. Without one, a project that sets
//! `CUDA_VISIBLE_DEVICES` from its resource groups takes GPU 0, whoever holds that.

use std::{path::Path, sync::LazyLock};

use itertools::Itertools;
use kernelyard_matrix::{Gpu, Vendor};
use regex::Regex;
use serde_json::{Value, json};
use walkdir::WalkDir;

use crate::audit::read;

/// rapids-cmake counts a GPU in hundredths.
const SLOTS: u32 = 100;

/// The file's contents for the tests in `build`, if they ask for GPUs and for nothing else.
///
/// CTest takes no UUID as an id. So each GPU is named by its place in `bus_order`, which has all of
/// NVIDIA's GPUs that a test could open.
pub(crate) fn contents(build: &Path, gpus: &[Gpu], bus_order: &[String]) -> Option<Value> {
    static GROUPS: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r#"RESOURCE_GROUPS\s+"?([^"\s)]+)"#).expect("a valid pattern"));
    static KIND: LazyLock<Regex> =
        LazyLock::new(|| Regex::new("([a-z_][a-z0-9_]*):").expect("a valid pattern"));
    // No number names a MIG instance.
    if gpus.is_empty() || gpus.iter().any(Gpu::is_mig) {
        return None;
    }
    let files = WalkDir::new(build)
        .into_iter()
        .flatten()
        .filter(|file| file.file_type().is_file() && file.file_name() == "CTestTestfile.cmake");
    let tests = files.map(|file| read(file.path())).join("\n");
    let groups = GROUPS.captures_iter(&tests).filter_map(|group| group.get(1));
    let kinds = groups
        .flat_map(|group| KIND.captures_iter(group.as_str()).map(|kind| kind[1].to_owned()))
        .unique()
        .collect_vec();
    let is_gpu =
        |kind: &String| ["gpu", "cuda", "hip", "device"].iter().any(|word| kind.contains(word));
    // CTest refuses a second file beside one that a test makes.
    if kinds.is_empty()
        || !kinds.iter().all(is_gpu)
        || tests.contains("GENERATED_RESOURCE_SPEC_FILE")
    {
        return None;
    }
    // Kokkos counts among the GPUs that are visible, as HIP's variable does.
    let is_among_own = tests.contains("CTEST_KOKKOS_DEVICE_TYPE");
    let entry = |(own, gpu): (usize, &Gpu)| {
        let on_bus = bus_order
            .iter()
            .position(|id| *id == gpu.id)
            .filter(|_| gpu.vendor == Vendor::Nvidia && !is_among_own);
        json!({ "id": on_bus.unwrap_or(own).to_string(), "slots": SLOTS })
    };
    let entries: Value = gpus.iter().enumerate().map(entry).collect();
    let local: Value = kinds.into_iter().map(|kind| (kind, entries.clone())).collect();
    Some(json!({ "version": { "major": 1, "minor": 0 }, "local": [local] }))
}
