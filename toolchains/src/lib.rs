//! From axis values to an installed, cached environment, and the catalogue of what can be had.

mod cache;
mod catalogue;
mod conda;
mod downloads;
mod environment;
mod host;
mod layout;
mod lock;
mod recipe;

use std::{io, path::PathBuf, sync::Arc};

use itertools::Itertools;
use kernelyard_matrix::{Activity, Tool};

pub use cache::Cache;
pub use catalogue::CachedCatalogue;
pub use environment::Environment;
pub use host::Host;
pub use lock::Lock;
pub use recipe::{Recipe, components};

/// Is told how an installation is getting on.
pub type Progress = Arc<dyn Fn(Activity) + Send + Sync>;

/// None of these is ever the project's fault.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot {action}: {cause}")]
    Conda { action: String, cause: String },
    #[error("cannot write to {}: {cause}", path.display())]
    Io { path: PathBuf, cause: io::Error },
    #[error(
        "{tool} cannot work under {path:?}, because of the {character:?}; set KERNELYARD_CACHE to a path without one"
    )]
    UnfitCache { tool: Tool, path: PathBuf, character: char },
    #[error("this node cannot supply {0}")]
    Unavailable(String),
}

impl Error {
    fn at(path: impl Into<PathBuf>) -> impl FnOnce(io::Error) -> Self {
        |cause| Self::Io { path: path.into(), cause }
    }

    /// Keeps what failed and the root of the trouble; the layers between only repeat them.
    fn conda<E: std::error::Error>(action: impl Into<String>) -> impl FnOnce(E) -> Self {
        |error| {
            let root = std::iter::successors(error.source(), |&error| error.source()).last();
            let texts = [error.to_string()].into_iter().chain(root.map(ToString::to_string));
            Self::Conda { action: action.into(), cause: texts.dedup().join(": ") }
        }
    }
}
