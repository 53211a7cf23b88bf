//! NVIDIA's GPUs, through NVML, which comes with the driver and is loaded at run time.

use itertools::Itertools;
use kernelyard_matrix::{Gpu, Vendor};
use nvml_wrapper::{Nvml, error::NvmlError};

use super::Probe;

pub(super) fn probe() -> Probe {
    let nvml = Nvml::init().map_err(explain)?;
    let driver = nvml.sys_driver_version().ok();
    let gpu = |index| {
        let device = nvml.device_by_index(index)?;
        let capability = device.cuda_compute_capability()?;
        Ok(Gpu {
            vendor: Vendor::Nvidia,
            // Not the index: CUDA counts in another order.
            id: device.uuid()?,
            model: device.name()?,
            arch: format!("sm_{}{}", capability.major, capability.minor).parse().ok(),
            // GPUs that share the host's memory do not tell.
            memory_bytes: device.memory_info().map_or(0, |memory| memory.total),
            driver: driver.clone(),
        })
    };
    // One GPU that has fallen off the bus does not take the others with it.
    let (gpus, errors): (Vec<_>, Vec<_>) =
        (0..nvml.device_count().map_err(explain)?).map(gpu).partition_result();
    match errors.into_iter().next() {
        Some(error) if gpus.is_empty() => Err(explain(error)),
        _ => Ok(gpus),
    }
}

fn explain(error: NvmlError) -> String {
    match error {
        NvmlError::LibloadingError(_) => {
            "its driver is not installed (no libnvidia-ml.so.1)".to_owned()
        }
        other => format!("NVML says: {other}"),
    }
}
