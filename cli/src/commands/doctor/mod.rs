//! The `doctor` command, which tests what CMake finds on this machine. It runs a bundled project
//! like any other, in a temporary home and cache.

mod against;
mod findings;
mod probes;

use std::{collections::BTreeMap, fs, num::NonZeroU32};

use futures::future::OptionFuture;
use itertools::Itertools;
use kernelyard_agent::{Folders, Machine};
use kernelyard_model::{CellResult, Vendor, recipes::RECIPES};
use kernelyard_proto::v1;
use kernelyard_reports::RunState;
use kernelyard_toolchains::Cache;

use self::findings::DoctorReport;
use super::{
    CommandResult,
    run_driver::{self, RunDriver},
};
use crate::{
    arguments::{self, Cells},
    failure::{Exit, Failure},
    project::{FILE, Project},
    session::Session,
    terminal,
};

/// Environment variables with these prefixes, or with the suffixes below, affect what CMake finds.
const SEARCH_VARIABLE_PREFIXES: [&str; 9] =
    ["CMAKE_", "CUDA", "NVCC", "ROCM", "HIP", "CONDA_", "DEVICE_LIB", "VIRTUAL_ENV", "HOME"];
const SEARCH_VARIABLE_SUFFIXES: [&str; 6] = ["PATH", "_ROOT", "_DIR", "FLAGS", "CC", "CXX"];

/// How many subfolders of a given folder are searched. The folder may contain an installation's
/// root rather than be the root.
const MAX_SUBFOLDERS: usize = 200;

pub(super) async fn doctor(arguments: arguments::Doctor) -> CommandResult {
    let map = OptionFuture::from(arguments.against.as_deref().map(against::read_map))
        .await
        .transpose()?;
    let scratch = tempfile::tempdir()?;
    let folders =
        Folders { home: scratch.path().join("home"), cache: scratch.path().join("cache") };
    let variables = variables();
    let mut roots = Vec::new();
    for root in &arguments.roots {
        let real = root.canonicalize();
        let real = real.map_err(|why| {
            Failure::BadInput(format!("cannot look in {}: {why}", root.display()))
        })?;
        let inside = fs::read_dir(&real).into_iter().flatten().flatten().map(|entry| entry.path());
        let inside = inside.filter(|path| path.is_dir()).sorted().take(MAX_SUBFOLDERS);
        roots.extend([real].into_iter().chain(inside).map(|path| path.display().to_string()));
    }
    // Search the project's Python environment too, even if it is not activated.
    let here = std::env::current_dir()
        .into_iter()
        .flat_map(|folder| [folder.join(".venv"), folder.join("venv")]);
    roots.extend(here.map(|path| path.display().to_string()));

    let mut machine = Machine::survey(Cache::new(folders.cache.clone()), roots, &variables).await?;
    if let Some(map) = map {
        return against::report(&map, &machine, &variables, &arguments).await;
    }
    // Ignore CPU toolkits: finding OpenCL's headers does not mean that PoCL is installed.
    machine.installations.retain(|installation| {
        RECIPES.toolkits.get(&installation.part).is_none_or(|kit| kit.vendor != Some(Vendor::Cpu))
    });
    let cells = match probes::file(&machine, &variables) {
        Some(file) => {
            let source = scratch.path().join("source");
            fs::create_dir(&source)?;
            fs::write(source.join("CMakeLists.txt"), probes::CMAKE_LISTS)?;
            fs::write(source.join(FILE), file)?;
            probe(&Project::open(Cells::at(source))?, folders).await?
        }
        None => Vec::new(),
    };

    let checkup = DoctorReport::new(machine, &cells);
    if arguments.json {
        terminal::print_json(&checkup)?;
    } else {
        terminal::print(checkup.to_string())?;
    }
    Ok(Exit::Success)
}

fn variables() -> BTreeMap<String, String> {
    let tells = |name: &str| {
        name != "CMAKE_GENERATOR"
            && (SEARCH_VARIABLE_PREFIXES.iter().any(|prefix| name.starts_with(prefix))
                || SEARCH_VARIABLE_SUFFIXES.iter().any(|suffix| name.ends_with(suffix)))
    };
    let all = std::env::vars_os()
        .filter_map(|(name, value)| name.into_string().ok().zip(value.into_string().ok()));
    all.filter(|(name, _)| tells(name)).collect()
}

async fn probe(project: &Project, folders: Folders) -> Result<Vec<CellResult>, Failure> {
    let session = Session::local(folders).await?;
    let cpus = std::thread::available_parallelism()
        .ok()
        .and_then(|count| NonZeroU32::new(count.get().min(16) as u32));
    let _spinner = terminal::progress::spinner("asking CMake, and trying cures");
    let terms = run_driver::SubmitOptions { cure: v1::Curing::InPlace, ..Default::default() };
    let submit = run_driver::submit(&session, project, terms);
    let run = RunDriver { slots: cpus, is_quiet: true, ..RunDriver::default() }
        .submit_and_follow(&session, submit)
        .await?;
    (run.summary.state == RunState::Finished)
        .then_some(run.cells)
        .ok_or_else(|| Failure::infra_error("interrupted"))
}
