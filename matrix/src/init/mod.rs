//! A first `kernelyard.toml`, from what a project's CMake files say.

mod backend;
mod draft;
mod project;
mod script;
mod switch;
#[cfg(test)]
mod tests;

use self::{draft::Draft, project::Project};

/// `top` is the root `CMakeLists.txt`, and `others` the project's other CMake files. Find modules
/// do not belong among them: they name libraries whether or not the project uses them.
pub fn first_file(top: &str, others: &[String]) -> String {
    Draft::new(&Project::read(top, others)).to_string()
}
