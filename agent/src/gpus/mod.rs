//! The node's GPUs: finding them, showing a job its own, and saying why there is none.

mod health;
mod kfd;
mod lease;
mod nvml;
mod pci;
mod watch;

use std::{collections::BTreeMap, path::Path, time::Duration};

use itertools::Itertools;
use kernelyard_matrix::{Gpu, JobSpec, Step, Vendor};
use tokio::time::{sleep, timeout};

pub(crate) use self::{health::Probe, lease::Lease, watch::Watch};

/// Drivers hang on sick nodes.
const PROBE_LIMIT: Duration = Duration::from_secs(20);
const WATCH_LOCKS_EVERY: Duration = Duration::from_millis(200);

const CUDA: &str = "CUDA_VISIBLE_DEVICES";
const ROCR: &str = "ROCR_VISIBLE_DEVICES";

/// A vendor's GPUs, or why there is none.
type Listing = Result<Vec<Gpu>, Absence>;

#[derive(Debug, thiserror::Error)]
enum Absence {
    /// The driver is not there, or this process was given no GPU.
    #[error("{0}")]
    Unused(String),
    /// The driver's library is installed, and its kernel module does not answer.
    #[error("{0}")]
    NotLoaded(String),
    #[error("{0}")]
    Broken(String),
}

impl Absence {
    /// `drivers` has the kernel driver of each of the vendor's cards, if one is bound to it.
    /// A container that was given no GPU sees the cards too, each with its driver.
    fn is_a_fault(&self, drivers: &[Option<String>]) -> bool {
        match self {
            Self::Unused(_) => drivers.contains(&None),
            Self::NotLoaded(_) => drivers.iter().any(|name| name.as_deref() != Some("vfio-pci")),
            Self::Broken(_) => true,
        }
    }
}

#[derive(Default)]
pub(crate) struct Inventory {
    pub gpus: Vec<Gpu>,
    pub absences: BTreeMap<Vendor, String>,
    /// Those of the absences that are due to a broken driver.
    pub faults: BTreeMap<Vendor, String>,
}

impl Inventory {
    pub(crate) async fn probe() -> Self {
        let (nvidia, amd) = tokio::join!(
            bounded(PROBE_LIMIT, || Ok(nvml::list())),
            bounded(PROBE_LIMIT, || Ok(kfd::list(Path::new("/"))))
        );
        let mut inventory = Self::default();
        for (vendor, listing, variable) in
            [(Vendor::Nvidia, nvidia, CUDA), (Vendor::Amd, amd, ROCR)]
        {
            let names =
                std::env::var_os(variable).map(|names| names.to_string_lossy().into_owned());
            let why = match listing.map_err(Absence::Broken).flatten() {
                Ok(all) if all.is_empty() => "the driver lists none".to_owned(),
                Ok(all) => match names.map_or_else(|| all.clone(), |names| named(&all, &names)) {
                    given if given.is_empty() => format!("the agent's {variable} names none"),
                    given => {
                        inventory.gpus.extend(given);
                        continue;
                    }
                },
                Err(absence) => {
                    let is_wanted = !matches!(names.as_deref(), Some("" | "-1" | "NoDevFiles"));
                    if is_wanted && absence.is_a_fault(&pci::drivers(Path::new("/"), vendor)) {
                        inventory.faults.insert(vendor, absence.to_string());
                    }
                    absence.to_string()
                }
            };
            inventory.absences.insert(vendor, why);
        }
        inventory
    }

    /// By their ids.
    pub(crate) fn locked(&self) -> Vec<String> {
        self.gpus.iter().filter(|gpu| Lease::is_on(gpu)).map(|gpu| gpu.id.clone()).collect()
    }

    /// Returns once others are locked than those that are `known` to be.
    pub(crate) async fn change_from(&self, known: &[String]) {
        while self.locked() == known {
            sleep(WATCH_LOCKS_EVERY).await;
        }
    }

    /// Why `step` cannot have the GPUs that it wants.
    pub(crate) fn shortage(&self, spec: &JobSpec, step: &Step, node: &str) -> String {
        let vendor = spec.setup.vendor;
        let Some(need) = spec.gpus.as_ref().filter(|_| !self.absences.contains_key(&vendor)) else {
            let why = self.absences.get(&vendor).map_or("", String::as_str);
            return format!("no {} GPU on {node}: {why}", vendor.title());
        };
        let present = self.gpus.iter().filter(|gpu| gpu.vendor == vendor).map(ToString::to_string);
        let present =
            present.sorted().dedup_with_count().map(|(count, gpu)| format!("{count} × {gpu}"));
        format!("it needs {} × {need}, and {node} has {}", step.gpus, present.format(", "))
    }
}

/// Those of `all` that a list of places or ids names, up to its first entry that names no one GPU.
/// That is how CUDA reads it, and how Slurm says which a job may use.
fn named(all: &[Gpu], names: &str) -> Vec<Gpu> {
    let find = |name: &str| match name.parse::<usize>() {
        Ok(place) => all.get(place),
        Err(_) => all
            .iter()
            .filter(|gpu| name.contains('-') && gpu.id.starts_with(name))
            .exactly_one()
            .ok(),
    };
    names.split(',').map_while(|name| find(name.trim())).unique_by(|gpu| &gpu.id).cloned().collect()
}

/// The variables that leave a process these GPUs and no others: each with its value, or unset.
/// `are_all` tells whether a sandbox has hidden the others already.
pub(crate) fn visibility(gpus: &[Gpu], are_all: bool) -> Vec<(&'static str, Option<String>)> {
    // ROCm counts GPUs in the order of their render nodes.
    let place = |gpu: &Gpu| gpus.iter().filter(|other| other.minor < gpu.minor).count().to_string();
    let name =
        |gpu: &Gpu| if are_all && gpu.is_named_by_place() { place(gpu) } else { gpu.id.clone() };
    let of = |vendor| gpus.iter().filter(|gpu| gpu.vendor == vendor).map(name).join(",");
    let (nvidia, amd) = (of(Vendor::Nvidia), of(Vendor::Amd));
    // HIP reads CUDA's variable too, and it and the last two index into what ROCm's leaves.
    let cuda = amd.is_empty().then_some(nvidia);
    vec![
        (CUDA, cuda),
        (ROCR, Some(amd)),
        ("HIP_VISIBLE_DEVICES", None),
        ("GPU_DEVICE_ORDINAL", None),
    ]
}

/// A driver's call cannot be stopped: past the limit its thread is left behind.
async fn bounded<T: Send + 'static>(
    limit: Duration,
    ask: impl FnOnce() -> Result<T, String> + Send + 'static,
) -> Result<T, String> {
    match timeout(limit, tokio::task::spawn_blocking(ask)).await {
        Ok(Ok(answer)) => answer,
        Ok(Err(panic)) => Err(format!("asking the driver failed: {panic}")),
        Err(_) => {
            Err(format!("the driver did not answer in {}", humantime::format_duration(limit)))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_driver_that_should_work_is_at_fault() {
        let faults = |driver: &[Option<&str>]| {
            let drivers = driver.iter().map(|name| name.map(str::to_owned)).collect_vec();
            let absences = [Absence::Unused, Absence::NotLoaded, Absence::Broken];
            absences.map(|absence| absence(String::new()).is_a_fault(&drivers))
        };
        assert_eq!(faults(&[]), [false, false, true]);
        assert_eq!(faults(&[None]), [true, true, true]);
        assert_eq!(faults(&[Some("nouveau")]), [false, true, true]);
        assert_eq!(faults(&[Some("vfio-pci")]), [false, false, true]);
    }

    #[test]
    fn an_agent_has_only_the_gpus_that_it_was_given() {
        let all = ["GPU-aa", "GPU-ab", "GPU-c"].map(|id| Gpu { id: id.into(), ..Gpu::default() });
        let given = |names| named(&all, names).iter().map(|gpu| &gpu.id).join(" ");
        assert_eq!(given("2, 0,2"), "GPU-c GPU-aa");
        assert_eq!(given("GPU-ab,GPU-a,0"), "GPU-ab");
        for none in ["", "NoDevFiles", "-1", "3", "G"] {
            assert_eq!(given(none), "");
        }
    }

    #[test]
    fn amds_partitions_are_counted_anew_where_the_others_are_hidden() {
        let partition = |place: u32| Gpu {
            vendor: Vendor::Amd,
            id: place.to_string(),
            minor: Some(128 + place),
            ..Gpu::default()
        };
        let set = |are_all| {
            let variables = visibility(&[partition(2), partition(5)], are_all).into_iter();
            variables.filter_map(|(name, value)| Some(format!("{name}={}", value?))).join(" ")
        };
        assert_eq!(set(false), "ROCR_VISIBLE_DEVICES=2,5");
        assert_eq!(set(true), "ROCR_VISIBLE_DEVICES=0,1");
    }
}
