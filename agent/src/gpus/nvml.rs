//! NVIDIA's GPUs, through NVML, which comes with the driver and is loaded at run time.

use itertools::Itertools;
use kernelyard_matrix::{Gpu, Throttle, Vendor};
use nvml_wrapper::{
    Device, Nvml,
    bitmasks::device::ThrottleReasons,
    enum_wrappers::device::{Clock, EccCounter, MemoryError},
    error::NvmlError,
};

use super::{Absence, Listing, watch::Reading};

pub(super) fn list() -> Listing {
    let nvml = Nvml::init().map_err(absence)?;
    let card = |index| usable_parts(&nvml.device_by_index(index)?);
    // One GPU that has fallen off the bus does not take the others with it.
    let (cards, errors): (Vec<_>, Vec<_>) =
        (0..nvml.device_count().map_err(absence)?).map(card).partition_result();
    match errors.into_iter().next() {
        Some(error) if cards.is_empty() => Err(absence(error)),
        _ => Ok(cards.concat()),
    }
}

/// The card itself, or with MIG on, its instances: CUDA can then use nothing else.
fn usable_parts(card: &Device) -> Result<Vec<Gpu>, NvmlError> {
    let capability = card.cuda_compute_capability()?;
    let describe = |device: &Device, parent| {
        Ok(Gpu {
            vendor: Vendor::Nvidia,
            // Not the index: CUDA counts in another order.
            id: device.uuid()?,
            model: device.name()?,
            arch: format!("sm_{}{}", capability.major, capability.minor).parse().ok(),
            // GPUs that share the host's memory do not tell.
            memory_bytes: device.memory_info().map_or(0, |memory| memory.total),
            driver: card.nvml().sys_driver_version().ok(),
            minor: card.minor_number().ok(),
            card: parent,
        })
    };
    if !card.mig_mode().is_ok_and(|mode| mode.current != 0) {
        return Ok(vec![describe(card, None)?]);
    }
    // The indices have gaps.
    let instances =
        (0..card.mig_device_count()?).filter_map(|it| card.mig_device_by_index(it).ok());
    instances.map(|instance| describe(&instance, Some(card.uuid()?))).collect()
}

/// The card must answer, and have had no memory error that ECC could not mend since its last reset.
pub(super) fn examine(gpu: &Gpu) -> Result<(), String> {
    let nvml = Nvml::init().map_err(explain)?;
    let card = nvml.device_by_uuid(gpu.card.as_deref().unwrap_or(&gpu.id)).map_err(explain)?;
    match card.total_ecc_errors(MemoryError::Uncorrected, EccCounter::Volatile) {
        Ok(count @ 1..) => Err(format!("it has {count} uncorrected memory errors")),
        Err(error @ (NvmlError::GpuLost | NvmlError::ResetRequired | NvmlError::Unknown)) => {
            Err(explain(error))
        }
        // Many cards have no ECC.
        _ => Ok(()),
    }
}

/// Reads the card's clocks again and again, for as long as they are wanted.
pub(super) fn read_while(gpu: &Gpu, is_wanted: impl Fn(Reading) -> bool) {
    const THROTTLES: [(ThrottleReasons, Throttle); 6] = [
        (ThrottleReasons::SW_POWER_CAP, Throttle::Power),
        (ThrottleReasons::HW_POWER_BRAKE_SLOWDOWN, Throttle::Power),
        (ThrottleReasons::SW_THERMAL_SLOWDOWN, Throttle::Thermal),
        (ThrottleReasons::HW_THERMAL_SLOWDOWN, Throttle::Thermal),
        (ThrottleReasons::HW_SLOWDOWN, Throttle::Hardware),
        (ThrottleReasons::SYNC_BOOST, Throttle::SyncBoost),
    ];
    let Ok(nvml) = Nvml::init() else { return };
    let Ok(card) = nvml.device_by_uuid(gpu.card.as_deref().unwrap_or(&gpu.id)) else { return };
    let read = || {
        let reasons = card.current_throttle_reasons().unwrap_or(ThrottleReasons::NONE);
        Reading {
            clock_mhz: card.clock_info(Clock::SM).ok(),
            memory_clock_mhz: card.clock_info(Clock::Memory).ok(),
            is_idle: reasons.contains(ThrottleReasons::GPU_IDLE),
            throttling: THROTTLES
                .iter()
                .filter(|it| reasons.contains(it.0))
                .map(|it| it.1)
                .collect(),
        }
    };
    while is_wanted(read()) {}
}

fn absence(error: NvmlError) -> Absence {
    let kind = match error {
        NvmlError::LibloadingError(_) => Absence::Unused,
        // A cgroup that withholds every GPU gives `NoPermission`.
        NvmlError::DriverNotLoaded | NvmlError::NoPermission => Absence::NotLoaded,
        _ => Absence::Broken,
    };
    kind(explain(error))
}

fn explain(error: NvmlError) -> String {
    match error {
        NvmlError::LibloadingError(_) => {
            "its driver is not installed (no libnvidia-ml.so.1)".to_owned()
        }
        other => format!("NVML says: {other}"),
    }
}
