//! `init`.

use std::{
    fs::{self, File},
    io::{ErrorKind, Write},
    path::Path,
};

use itertools::Itertools;
use kernelyard_agent::Folders;
use kernelyard_sources::Snapshot;

use super::Ending;
use crate::{
    failure::{Exit, Failure},
    project::FILE,
    terminal::{self, plain},
};

const LISTS: &str = "CMakeLists.txt";

pub(super) fn init(path: &Path) -> Ending {
    let file = match path.extension() {
        Some(extension) if extension == "toml" && !path.is_dir() => path.to_owned(),
        _ if path.ends_with(LISTS) => path.with_file_name(FILE),
        _ => path.join(FILE),
    };
    let (lists, shown) = (file.with_file_name(LISTS), plain(&file.display().to_string()));
    let shown = shown.trim_start_matches("./");
    let top = read(&lists).map_err(|error| {
        Failure::BadInput(format!(
            "cannot read {}: {error}; give the folder of the project's top {LISTS}",
            lists.display()
        ))
    })?;
    let text = kernelyard_matrix::first_file(&top, &other_scripts(&lists)?);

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
    terminal::note(format!("\nWrote {shown}. Look it over, then try `kernelyard plan`."));
    Ok(Exit::Fine)
}

/// The project's other CMake files, as a run would see them; but not its Find modules.
fn other_scripts(lists: &Path) -> Result<Vec<String>, Failure> {
    let (lists, folders) = (std::path::absolute(lists)?, Folders::from_env());
    let folder = lists.parent().unwrap_or(&lists).canonicalize()?;
    let snapshot = Snapshot::take(&folder, &[&folders.home, &folders.cache]);
    let is_script = |path: &&Path| {
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        let is_generated =
            path.ancestors().any(|above| above.join("CMakeCache.txt").exists() && above != folder);
        (name == LISTS || name.ends_with(".cmake") && !name.starts_with("Find"))
            && *path != folder.join(LISTS)
            && !is_generated
    };
    let paths = snapshot.map_err(Failure::bad_input)?.blobs().into_values().sorted().collect_vec();
    Ok(paths.iter().map(AsRef::as_ref).filter(is_script).map(read).try_collect()?)
}

/// CMake takes any bytes in a comment.
fn read(path: &Path) -> std::io::Result<String> {
    Ok(String::from_utf8_lossy(&fs::read(path)?).into_owned())
}
