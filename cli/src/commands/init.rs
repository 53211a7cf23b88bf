//! The `init` command, which generates a first `kernelyard.toml` from a project's build files.

use std::{
    fs::{self, File},
    io::{ErrorKind, Write},
    path::{Path, PathBuf},
};

use kernelyard_agent::Folders;
use kernelyard_builds::{build_systems, read_text};
use kernelyard_model::Node;
use kernelyard_toolchains::{Cache, Toolbox};

use super::CommandResult;
use crate::{
    failure::{Exit, Failure},
    project::FILE,
    terminal::{self, plain},
};

/// Returns this machine's description if it has CMake installed and is offline, so that it cannot
/// download another CMake.
pub(super) async fn offline_node() -> Result<Option<Node>, Failure> {
    let cache = Cache::new(Folders::from_env().cache);
    let node = Toolbox::probe(cache.clone()).await.map_err(kernelyard_agent::Error::from)?.node();
    Ok((node.cmake.is_some() && !cache.is_online().await).then_some(node))
}

pub(super) async fn init(path: &Path) -> CommandResult {
    // The name of a project's file chooses its build system.
    let named =
        build_systems().into_iter().find(|system| path.ends_with(system.file_names().project));
    let file = match path.extension() {
        _ if named.is_some() => path.with_file_name(FILE),
        Some(extension) if extension == "toml" && !path.is_dir() => path.to_owned(),
        _ => path.join(FILE),
    };
    let (folder, shown) = (file.with_file_name("."), plain(&file.display().to_string()));
    let shown = shown.trim_start_matches("./");
    let found = named
        .filter(|_| path.exists())
        .or_else(|| build_systems().into_iter().find(|system| system.has_project(&folder)));
    let system = found.ok_or_else(|| {
        let names = build_systems().map(|system| system.file_names().project).join(" or ");
        Failure::BadInput(format!(
            "{} has no project; give the folder of the project's top {names}",
            folder.components().as_path().display()
        ))
    })?;
    let folder = fs::canonicalize(folder)?;
    let root =
        folder.ancestors().find(|ancestor| ancestor.join(".git").exists()).unwrap_or(&folder);
    let inside = folder.strip_prefix(root).unwrap_or(Path::new(""));
    let text = system.draft_matrix_file(&folder, inside, offline_node().await?.as_ref());
    let text = text.map_err(|why| Failure::BadInput(why.to_string()))?;
    File::create_new(&file).and_then(|mut file| file.write_all(text.as_bytes())).map_err(
        |error| {
            Failure::BadInput(match error.kind() {
                ErrorKind::AlreadyExists => {
                    format!("{shown} exists already; move it away to start afresh")
                }
                _ => format!("cannot write {shown}: {error}"),
            })
        },
    )?;
    terminal::print(text)?;
    for submodule in empty_submodules(root) {
        if let Ok(path) = submodule.strip_prefix(&folder) {
            terminal::warn(format!(
                "the submodule {} is empty; run `git submodule update --init --recursive`",
                path.display()
            ));
        }
    }
    terminal::note(format!("\nWrote {shown}. Look it over, then try `kernelyard plan`."));
    Ok(Exit::Success)
}

fn empty_submodules(root: &Path) -> Vec<PathBuf> {
    let listed = read_text(&root.join(".gitmodules"));
    let settings = listed.lines().filter_map(|line| line.split_once('='));
    let paths = settings.filter(|(key, _)| key.trim() == "path");
    let paths = paths.map(|(_, path)| root.join(path.trim().trim_matches('"')));
    paths
        .filter(|path| fs::read_dir(path).is_ok_and(|mut entries| entries.next().is_none()))
        .collect()
}
