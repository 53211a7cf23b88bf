//! `init`.

use std::{
    fs::{self, File},
    io::{ErrorKind, Write},
    path::Path,
};

use ignore::WalkBuilder;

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

/// The project's other CMake files, but for Find modules, what git ignores, and build folders.
fn other_scripts(top: &Path) -> std::io::Result<Vec<String>> {
    let mut walk = WalkBuilder::new(top.with_file_name("."));
    walk.require_git(false).sort_by_file_name(Ord::cmp);
    walk.filter_entry(|entry| !entry.path().join("CMakeCache.txt").exists());
    let scripts = walk.build().flatten().filter(|entry| {
        let name = entry.file_name().to_string_lossy();
        entry.file_type().is_some_and(|kind| kind.is_file())
            && (name == LISTS && entry.depth() > 1
                || name.ends_with(".cmake") && !name.starts_with("Find"))
    });
    scripts.map(|entry| read(entry.path())).collect()
}

/// CMake takes any bytes in a comment.
fn read(path: &Path) -> std::io::Result<String> {
    Ok(String::from_utf8_lossy(&fs::read(path)?).into_owned())
}
