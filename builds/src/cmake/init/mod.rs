//! Generates a project's first `kernelyard.toml` from its CMake files.

mod backend;
pub(super) mod claims;
mod draft;
mod likelihood;
mod minimum;
mod needs;
mod project;
mod remarks;
mod script;
mod switch;
#[cfg(test)]
mod tests;
mod tree;
mod variables;

use std::{
    fs,
    path::{Path, PathBuf},
};

use ignore::WalkBuilder;
use kernelyard_model::Node;

use self::{draft::Draft, project::Project, tree::Tree};
use super::{CACHE, LISTS};

pub(super) fn draft_matrix_file(
    folder: &Path,
    inside: &Path,
    offline: Option<&Node>,
) -> std::io::Result<String> {
    Ok(draft(&read(&folder.join(LISTS))?, &other_scripts(folder)?, inside, offline))
}

/// Returns the text of a first `kernelyard.toml`.
///
/// `top` is the root `CMakeLists.txt`, and `others` are the project's other CMake files, with paths
/// relative to the project. Leave out Find modules, which name libraries whether or not the project
/// uses them. `folder` is the project's path within its repository, or empty. If an `offline` node
/// is given, the result names only what that node has.
fn draft(top: &str, others: &[(PathBuf, String)], folder: &Path, offline: Option<&Node>) -> String {
    let tree = Tree::read(top, others);
    Draft::new(&tree, &Project::read(&tree), folder, offline).to_string()
}

/// Reads the project's CMake files other than the top `CMakeLists.txt`. Skips Find modules, files
/// that git ignores, and build folders.
fn other_scripts(folder: &Path) -> std::io::Result<Vec<(PathBuf, String)>> {
    let mut walk = WalkBuilder::new(folder);
    walk.require_git(false).sort_by_file_name(Ord::cmp);
    walk.filter_entry(|entry| !entry.path().join(CACHE).exists());
    let scripts = walk.build().flatten().filter(|entry| {
        let name = entry.file_name().to_string_lossy();
        entry.file_type().is_some_and(|kind| kind.is_file())
            && is_script(&name)
            && (name != LISTS || entry.depth() > 1)
    });
    let inside = |path: &Path| path.strip_prefix(folder).unwrap_or(path).to_owned();
    scripts.map(|entry| read(entry.path()).map(|text| (inside(entry.path()), text))).collect()
}

/// Whether a file of this name is one of a project's scripts, and no Find module.
pub(super) fn is_script(name: &str) -> bool {
    name == LISTS || name.ends_with(".cmake") && !name.starts_with("Find")
}

/// Reads a file leniently, because CMake allows invalid UTF-8 in comments.
fn read(path: &Path) -> std::io::Result<String> {
    Ok(String::from_utf8_lossy(&fs::read(path)?).into_owned())
}
