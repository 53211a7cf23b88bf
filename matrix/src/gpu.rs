//! A GPU, and which ones will do for a job.

use std::fmt;

use itertools::Itertools;
use serde::{Deserialize, Serialize};

use crate::{Arch, Vendor, Version};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Gpu {
    pub vendor: Vendor,
    /// What `CUDA_VISIBLE_DEVICES` or `ROCR_VISIBLE_DEVICES` calls it.
    pub id: String,
    pub model: String,
    /// Old kernels do not tell.
    pub arch: Option<Arch>,
    pub memory_bytes: u64,
    /// As the driver spells it, such as `580.65.06`.
    pub driver: Option<String>,
    /// The number in the name of its device file: `/dev/nvidia0`, `/dev/dri/renderD128`.
    pub minor: Option<u32>,
    /// If it is a partition: the card that it shares with others.
    pub card: Option<String>,
}

impl Gpu {
    /// Whether its id is only its place among the GPUs that a process can open.
    pub fn is_named_by_place(&self) -> bool {
        self.id.parse::<u32>().is_ok()
    }

    /// The same for every agent on its machine, whichever GPUs each can open.
    pub fn key(&self) -> String {
        match self.minor {
            Some(minor) if self.is_named_by_place() => format!("renderD{minor}"),
            _ => self.id.clone(),
        }
    }
}

impl fmt::Display for Gpu {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let driver = self.driver.as_ref().map(|driver| format!("driver {driver}"));
        match self.arch.iter().map(Arch::to_string).chain(driver).join(", ").as_str() {
            "" => f.write_str(&self.model),
            details => write!(f, "{} ({details})", self.model),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct GpuNeed {
    pub vendor: Vendor,
    /// The most that any one check wants.
    pub count: u32,
    pub arch: Option<Arch>,
    /// A word of the model's name, such as `H100`; or the id of one GPU.
    pub model: Option<String>,
    pub driver: Option<Version>,
    /// Whether the checks also run where there is no such GPU.
    #[serde(default)]
    pub is_optional: bool,
}

impl GpuNeed {
    pub(crate) fn one(vendor: Vendor) -> Self {
        Self { vendor, count: 1, arch: None, model: None, driver: None, is_optional: false }
    }

    pub fn among<'a>(&self, gpus: &'a [Gpu]) -> Vec<&'a Gpu> {
        gpus.iter().filter(|gpu| self.accepts(gpu)).collect()
    }

    fn accepts(&self, gpu: &Gpu) -> bool {
        // Whole words, so that an A10 is not an A100.
        let words = |name: &str| format!(" {} ", name.to_lowercase().replace(['-', '_'], " "));
        gpu.vendor == self.vendor
            && self
                .arch
                .as_ref()
                .zip(gpu.arch.as_ref())
                .is_none_or(|(built, has)| built.runs_on(has))
            && self.model.as_ref().is_none_or(|model| {
                words(&gpu.model).contains(&words(model))
                    || *model == gpu.id && !gpu.is_named_by_place()
            })
            && self.driver.as_ref().is_none_or(|series| {
                let driver = gpu.driver.as_ref().and_then(|driver| driver.parse::<Version>().ok());
                driver.is_some_and(|driver| driver.is_within(series))
            })
    }
}

impl fmt::Display for GpuNeed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.vendor.title(), self.model.as_deref().unwrap_or("GPU"))?;
        if let Some(arch) = &self.arch {
            write!(f, " for {arch}")?;
        }
        self.driver.as_ref().map_or(Ok(()), |driver| write!(f, " with driver {driver}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_gpu_fits_by_architecture_model_and_driver() {
        let a100 = [Gpu {
            vendor: Vendor::Nvidia,
            id: "GPU-1".into(),
            model: "NVIDIA A100-SXM4-40GB".into(),
            arch: "sm_80".parse().ok(),
            memory_bytes: 40 << 30,
            driver: Some("580.65.06".into()),
            ..Gpu::default()
        }];
        let fits = |arch: &str, model: Option<&str>, driver: &str| {
            let (arch, model, driver) =
                (arch.parse().ok(), model.map(Into::into), driver.parse().ok());
            !GpuNeed { vendor: Vendor::Nvidia, count: 1, arch, model, driver, is_optional: false }
                .among(&a100)
                .is_empty()
        };
        assert!(fits("sm_75", Some("a100"), "580"));
        assert!(!fits("sm_90", None, ""));
        assert!(!fits("sm_75a", None, ""));
        assert!(!fits("sm_80", Some("A10"), ""));
        assert!(!fits("sm_80", None, "570"));
    }
}
