//! AMD's GPUs, from the topology that the kernel's KFD driver lays out in sysfs.

use std::{
    collections::HashMap,
    fs,
    path::{Path, PathBuf},
};

use itertools::Itertools;
use kernelyard_matrix::{Arch, Gpu, Vendor};
use rustix::{
    fs::{Access, access},
    io::Errno,
};

use super::{Absence, Listing, watch::Reading};

type Properties = HashMap<String, u64>;

pub(super) fn list(system: &Path) -> Listing {
    let nodes = system.join("sys/class/kfd/kfd/topology/nodes");
    if !nodes.exists() {
        return Err(Absence::Unused("its driver is not loaded (no /sys/class/kfd)".to_owned()));
    }
    let open = |device: &str| {
        access(system.join("dev").join(device), Access::READ_OK | Access::WRITE_OK).map_err(
            |error| {
                // A container or a cgroup withholds a device in other ways than by its mode.
                let kind = if error == Errno::ACCESS { Absence::Broken } else { Absence::Unused };
                kind(format!("cannot open /dev/{device}: {error}"))
            },
        )
    };
    open("kfd")?;

    // A container sees the whole topology, but ROCm counts only the GPUs that it can open.
    let gpus = numbered(&nodes).map(|node| (properties(&node), node));
    let gpus = gpus.filter(|(node, _)| node.get("simd_count").is_some_and(|&count| count > 0));
    let (usable, refusals): (Vec<_>, Vec<_>) = gpus
        .map(|gpu| {
            open(&format!("dri/renderD{}", gpu.0.get("drm_render_minor").unwrap_or(&0)))
                .map(|()| gpu)
        })
        .partition_result();
    if let (None, Some(refusal)) = (usable.first(), refusals.into_iter().next()) {
        return Err(refusal);
    }

    let driver = fs::read_to_string(system.join("sys/module/amdgpu/version")).ok();
    let driver = driver.map(|version| version.trim().to_owned());
    let sharers = usable.iter().filter_map(|(node, _)| node.get("unique_id")).counts();
    let gpu = |(index, (node, folder)): (usize, &(Properties, PathBuf))| Gpu {
        vendor: Vendor::Amd,
        // The partitions of one card share its id, and only their order tells them apart.
        id: match node.get("unique_id") {
            Some(id) if *id != 0 && sharers[id] == 1 => format!("GPU-{id:016x}"),
            _ => index.to_string(),
        },
        model: model(system, node),
        arch: node.get("gfx_target_version").copied().and_then(arch),
        memory_bytes: numbered(&folder.join("mem_banks"))
            .filter_map(|bank| properties(&bank).remove("size_in_bytes"))
            .sum(),
        driver: driver.clone(),
        minor: node.get("drm_render_minor").and_then(|&minor| minor.try_into().ok()),
        card: node
            .get("unique_id")
            .filter(|id| **id != 0 && sharers[id] > 1)
            .map(|id| format!("GPU-{id:016x}")),
    };
    Ok(usable.iter().enumerate().map(gpu).collect())
}

/// The driver must still list it, and have counted no memory error that ECC could not mend.
pub(super) fn examine(system: &Path, gpu: &Gpu) -> Result<(), String> {
    if !list(system)
        .map_err(|absence| absence.to_string())?
        .iter()
        .any(|listed| listed.minor == gpu.minor)
    {
        return Err("the driver no longer lists it".to_owned());
    }
    // Only cards with ECC have this file.
    let counts =
        format!("sys/class/drm/renderD{}/device/ras/umc_err_count", gpu.minor.unwrap_or(0));
    let counts = fs::read_to_string(system.join(counts)).unwrap_or_default();
    match counts.lines().find_map(|line| line.strip_prefix("ue:")?.trim().parse::<u64>().ok()) {
        Some(count @ 1..) => Err(format!("it has {count} uncorrected memory errors")),
        _ => Ok(()),
    }
}

/// Why it is throttled is only in `gpu_metrics`, whose layout differs from card to card.
pub(super) fn reading(system: &Path, gpu: &Gpu) -> Reading {
    let device = system.join(format!("sys/class/drm/renderD{}/device", gpu.minor.unwrap_or(0)));
    let number = |path: PathBuf| fs::read_to_string(path).ok()?.trim().parse::<u64>().ok();
    let sensors = fs::read_dir(device.join("hwmon")).into_iter().flatten().flatten().next();
    let mhz = |name| Some((number(sensors.as_ref()?.path().join(name))? / 1_000_000) as u32);
    Reading {
        clock_mhz: mhz("freq1_input"),
        memory_clock_mhz: mhz("freq2_input"),
        is_idle: number(device.join("gpu_busy_percent")) == Some(0),
        throttling: Vec::new(),
    }
}

/// 90010 is gfx90a: the last two parts are printed in hex.
fn arch(target: u64) -> Option<Arch> {
    format!("gfx{}{:x}{:x}", target / 10_000, target / 100 % 100, target % 100).parse().ok()
}

/// Server cards state their name; for others there is the PCI id.
fn model(system: &Path, node: &Properties) -> String {
    let number = |key| node.get(key).copied().unwrap_or(0);
    let path = format!("sys/class/drm/renderD{}/device/product_name", number("drm_render_minor"));
    let name = fs::read_to_string(system.join(path)).unwrap_or_default();
    match name.trim() {
        "" => format!("AMD device {:04x}", number("device_id")),
        name => name.to_owned(),
    }
}

/// The entries `0`, `1`, ... of a folder, by number.
fn numbered(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    let numbers = entries
        .filter_map(|entry| Some((entry.file_name().to_str()?.parse::<u32>().ok()?, entry.path())));
    numbers.sorted().map(|(_, path)| path)
}

/// Empty for a GPU that a cgroup hides.
fn properties(folder: &Path) -> Properties {
    let text = fs::read_to_string(folder.join("properties")).unwrap_or_default();
    let pairs = text.lines().filter_map(|line| line.split_once(' '));
    pairs.filter_map(|(key, value)| Some((key.to_owned(), value.trim().parse().ok()?))).collect()
}

#[cfg(test)]
mod tests {
    use tempfile::TempDir;

    use super::*;

    fn write(system: &TempDir, path: &str, text: &str) {
        let path = system.path().join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, text).unwrap();
    }

    #[test]
    fn lists_the_gpus_that_can_be_opened_and_says_what_is_in_the_way() {
        let system = TempDir::new().unwrap();
        let refusal = || list(system.path()).unwrap_err().to_string();
        assert!(refusal().contains("driver is not loaded"));

        let nodes = "sys/class/kfd/kfd/topology/nodes";
        write(&system, &format!("{nodes}/0/properties"), "simd_count 0\n");
        for (node, minor) in [(2, 128), (10, 129)] {
            let text = format!(
                "simd_count 416\ngfx_target_version 90010\ndrm_render_minor {minor}\n\
                 unique_id 18446744073709551{minor}\n"
            );
            write(&system, &format!("{nodes}/{node}/properties"), &text);
        }
        write(&system, &format!("{nodes}/10/mem_banks/0/properties"), "size_in_bytes 1024\n");
        assert!(refusal().starts_with("cannot open /dev/kfd"));
        write(&system, "dev/kfd", "");
        assert!(refusal().starts_with("cannot open /dev/dri/renderD128"));

        write(&system, "dev/dri/renderD129", "");
        write(&system, "sys/class/drm/renderD129/device/product_name", "Instinct MI210\n");
        let [gpu] = list(system.path()).unwrap().try_into().unwrap();
        assert_eq!(gpu.to_string(), "Instinct MI210 (gfx90a)");
        assert_eq!((gpu.id.as_str(), gpu.memory_bytes), ("GPU-fffffffffffffe19", 1024));

        assert_eq!(reading(system.path(), &gpu), Reading::default());
        let sensor = "sys/class/drm/renderD129/device/hwmon/hwmon3/freq1_input";
        write(&system, sensor, "1700000000\n");
        assert_eq!(reading(system.path(), &gpu).clock_mhz, Some(1700));

        let counts = "sys/class/drm/renderD129/device/ras/umc_err_count";
        write(&system, counts, "ue: 0\nce: 7\n");
        assert_eq!(examine(system.path(), &gpu), Ok(()));
        write(&system, counts, "ue: 2\nce: 7\n");
        assert_eq!(examine(system.path(), &gpu).unwrap_err(), "it has 2 uncorrected memory errors");
        write(&system, "dev/dri/renderD128", "");
        fs::remove_file(system.path().join("dev/dri/renderD129")).unwrap();
        assert_eq!(examine(system.path(), &gpu).unwrap_err(), "the driver no longer lists it");
    }

    #[test]
    fn reads_real_topologies() {
        let Some(samples) = crate::samples() else { return };
        for (sample, count, split_cards, arch) in
            [("mi210", 8, 0, "gfx90a"), ("mi308", 32, 8, "gfx942"), ("old-kernel", 2, 0, "")]
        {
            let system = TempDir::new().unwrap();
            write(&system, "dev/kfd", "");
            (128..256).for_each(|minor| write(&system, &format!("dev/dri/renderD{minor}"), ""));
            let kfd = system.path().join("sys/class/kfd/kfd");
            fs::create_dir_all(&kfd).unwrap();
            std::os::unix::fs::symlink(samples.join("kfd").join(sample), kfd.join("topology"))
                .unwrap();

            let gpus = list(system.path()).unwrap();
            assert_eq!(gpus.iter().map(Gpu::key).unique().count(), count, "{sample}");
            assert_eq!(
                gpus.iter().flat_map(|gpu| &gpu.card).unique().count(),
                split_cards,
                "{sample}"
            );
            assert!(gpus.iter().all(|gpu| examine(system.path(), gpu).is_ok()));
            assert!(sample != "mi308" || gpus.iter().all(|gpu| gpu.memory_bytes >> 30 >= 47));
            assert!(gpus.iter().all(|gpu| gpu.arch == arch.parse().ok()), "{sample}");
        }
    }
}
