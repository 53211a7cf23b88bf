//! `perf suite`: a bundled project, with a cell for each toolkit on each GPU.

use std::{fs, num::NonZeroU32};

use itertools::Itertools;
use kernelyard_matrix::{BadValue, Fleet, FleetNode, Gpu, Standing, Toolkit, Vendor, Version};
use kernelyard_proto::v1;
use toml::{Table, toml};

use crate::{
    arguments::{Asking, Cells, perf::Suite},
    commands::{Ending, asking},
    failure::Failure,
    project::{FILE, Project},
    session::Session,
};

macro_rules! bundle {
    ($($name:literal),+) => { [$(($name, include_str!(concat!("../../../suite/", $name)))),+] };
}

const SOURCES: [(&str, &str); 6] =
    bundle!["CMakeLists.txt", "device.hpp", "gpu.cpp", "kernels.cl", "main.cpp", "opencl.cpp"];
const MATRIX: &str = include_str!("../../../suite/kernelyard.toml");

pub(super) async fn suite(session: &Session, Suite { toolkit, os, node, asking }: Suite) -> Ending {
    let folder = tempfile::tempdir()?;
    let submit = async {
        let fleet = session.connection.nodes().get_fleet(v1::GetFleetRequest {}).await?;
        let gpus = gpus_of(fleet.into_inner().try_into()?, &node).map_err(Failure::bad_input)?;
        let cells = cells(&gpus, &toolkit, &os).map_err(Failure::bad_input)?;
        let file = format!("{MATRIX}\n{}", toml! { include = cells });
        for (name, text) in SOURCES.into_iter().chain([(FILE, file.as_str())]) {
            fs::write(folder.path().join(name), text)?;
        }
        let project = Project::open(Cells::at(folder.path().to_owned()))?;
        let terms = asking::Terms { priority: asking.priority, ..Default::default() };
        asking::submit(session, &project, terms).await
    };
    // Without a GPU it is the CPUs that are measured, so nothing else is to run on them meanwhile.
    let asking = Asking { slots: asking.slots.or(Some(NonZeroU32::MIN)), ..asking };
    asking::ask(session, asking, submit).await
}

/// Those that can be given a job.
fn gpus_of(fleet: Fleet, nodes: &[String]) -> Result<Vec<Gpu>, BadValue> {
    let names = || fleet.nodes.iter().map(|it| it.node.name.as_str());
    if let Some(name) = nodes.iter().find(|name| !names().contains(&name.as_str())) {
        return Err(BadValue::unknown("node", name, names()));
    }
    let works = |state| matches!(state, Standing::Idle | Standing::Busy);
    let is_asked =
        |it: &FleetNode| works(it.state) && (nodes.is_empty() || nodes.contains(&it.node.name));
    let gpus = fleet.nodes.into_iter().filter(is_asked).flat_map(|node| node.gpus);
    let gpus = gpus.filter(|it| works(it.state)).map(|it| it.gpu).collect_vec();
    if gpus.is_empty() && !nodes.is_empty() {
        return Err(BadValue::new(
            "those nodes have no GPU that takes jobs",
            "see `kernelyard fleet`",
        ));
    }
    Ok(gpus)
}

/// As `[[include]]`s.
fn cells(gpus: &[Gpu], toolkits: &[String], systems: &[String]) -> Result<Vec<Table>, BadValue> {
    let usual = usual_toolkits(gpus);
    let mut cells = Vec::new();
    for toolkit in if toolkits.is_empty() { &usual } else { toolkits } {
        // In `a+b`, it is `b` that drives the hardware. `system` is for any.
        let vendor = Toolkit::all_in(toolkit)?
            .last()
            .map(|it| it.family.kit().vendor.unwrap_or(Vendor::Cpu));
        let mut cell = toml! { toolkit = (toolkit.as_str()) };
        cell.extend((!systems.is_empty()).then(|| ("os".to_owned(), systems.to_vec().into())));
        let fitting = gpus.iter().filter(|gpu| vendor.is_none_or(|vendor| vendor == gpu.vendor));
        // A partition that is known only by its number cannot be asked for, but its model can.
        let names = fitting
            .map(|gpu| (gpu.vendor, if gpu.is_named_by_place() { &gpu.model } else { &gpu.id }));
        let on_gpus = names.unique().map(|(vendor, name)| {
            let place = toml! { vendor = (vendor.to_string()) gpu = (name.as_str()) };
            cell.clone().into_iter().chain(place).collect()
        });
        let on_gpus = on_gpus.collect_vec();
        cells.extend(if on_gpus.is_empty() { vec![cell] } else { on_gpus });
    }
    Ok(cells)
}

/// CUDA's minor releases run on any driver of their major one.
fn usual_toolkits(gpus: &[Gpu]) -> Vec<String> {
    let takes_13 = |gpu: &Gpu| {
        let driver = gpu.driver.as_ref().and_then(|it| it.parse::<Version>().ok());
        let generation =
            gpu.arch.as_ref().and_then(|it| it.to_string().strip_prefix("sm_")?.parse().ok());
        driver >= Some([580].into()) && generation >= Some(75)
    };
    let is_new = gpus.iter().filter(|gpu| gpu.vendor == Vendor::Nvidia).all(takes_13);
    let usual = gpus.iter().map(|gpu| match gpu.vendor {
        Vendor::Nvidia if is_new => "cuda-13",
        Vendor::Nvidia => "cuda-12",
        _ => "rocm",
    });
    usual.unique().chain(gpus.is_empty().then_some("pocl-7")).map(str::to_owned).collect()
}
