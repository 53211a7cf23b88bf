//! Turns a cell's axis values into an installed, cached environment and a sandbox to run commands
//! in. Also provides the catalogue of installable versions.

mod cache;
mod dependencies;
mod driver;
mod environment;
mod installations;
mod layout;
mod lock;
mod mirrors;
mod private;
mod program;
mod recipe;
mod sandbox;
mod system;
mod toolbox;

use std::{io, path::PathBuf, sync::Arc};

use itertools::Itertools;
use kernelyard_model::Activity;

pub use cache::{Cache, CachedCatalogue, Listed, Removed};
pub use dependencies::CachedFolder;
pub use driver::Driver;
pub use environment::{Ccache, Environment, Requirements, RunPackages, SuppliedToolkit};
pub use lock::Lock;
pub use private::{create_private, declare_private, entries_of, private_paths_of};
pub use recipe::Recipe;
pub use sandbox::{
    CellCommand, Container, FileInfo, Host, HostSettings, Sandbox, SandboxedCommand, Started,
};
pub use system::host_compiler;
pub use toolbox::Toolbox;

/// A callback that receives the progress of an installation.
pub type Progress = Arc<dyn Fn(Activity) + Send + Sync>;

/// An error in preparing an environment. These errors are never the project's fault.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot {action}: {cause}")]
    Failed { action: String, cause: String },
    /// The source has answered, but lacks some of the packages.
    #[error("cannot {action}: {cause}")]
    Unsolvable { action: String, cause: String },
    #[error("cannot read {}, which KERNELYARD_SOURCES names: {cause}", path.display())]
    BadSources { path: PathBuf, cause: String },
    #[error("cannot write to {}: {cause}", path.display())]
    Io { path: PathBuf, cause: io::Error },
    #[error(
        "{toolchain} cannot work under {path:?}, because of the {character:?}; set KERNELYARD_CACHE to a path without one"
    )]
    UnfitCache { toolchain: String, path: PathBuf, character: char },
    #[error("{variable} is `{value}`; {help}")]
    BadSetting { variable: &'static str, value: String, help: String },
    #[error(
        "this node cannot confine jobs: {0}, and the kernel lacks a recent enough Landlock (Linux 6.2 or newer). \
         To let jobs read and write all that this user can, give the agent --unconfined, or set \
         KERNELYARD_UNCONFINED=1"
    )]
    CannotConfine(String),
    #[error(
        "kernelyard.toml's `path` {} cannot be used: the agent hides {} from jobs. Name another folder, or \
         list the hidden one in the agent's KERNELYARD_ALLOW_READ",
        named.display(),
        hidden.display()
    )]
    Hidden { named: PathBuf, hidden: PathBuf },
    #[error("{0}")]
    Unavailable(String),
}

impl Error {
    fn at(path: impl Into<PathBuf>) -> impl FnOnce(io::Error) -> Self {
        |cause| Self::Io { path: path.into(), cause }
    }

    /// Returns a function that wraps an error as a failure to do `action`. Only the outermost error
    /// and its root cause are kept, because the layers in between repeat them.
    fn to<E: std::error::Error>(action: impl Into<String>) -> impl FnOnce(E) -> Self {
        |error| {
            let root = std::iter::successors(error.source(), |&error| error.source()).last();
            let texts = [error.to_string()].into_iter().chain(root.map(ToString::to_string));
            Self::Failed { action: action.into(), cause: texts.dedup().join(": ") }
        }
    }
}

/// Returns the value of an environment variable, if it is set and not empty.
fn setting(variable: &str) -> Option<String> {
    std::env::var(variable).ok().filter(|value| !value.is_empty())
}

fn text(path: impl AsRef<std::path::Path>) -> String {
    path.as_ref().display().to_string()
}

/// Runs `work` on a blocking thread, so that it does not hold up other tasks.
pub async fn blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    tokio::task::spawn_blocking(work).await.expect("blocking work does not panic")
}

/// Returns the names of a folder's entries, or nothing if the folder does not exist.
fn names_in(folder: &std::path::Path) -> impl Iterator<Item = String> + use<> {
    let entries = std::fs::read_dir(folder).into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.file_name().into_string().ok())
}
