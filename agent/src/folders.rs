//! Where kernelyard keeps its state and its toolchains.

use std::path::PathBuf;

/// Both paths are absolute: build trees and toolchains hold their own paths.
#[derive(Clone, Debug)]
pub struct Folders {
    pub home: PathBuf,
    pub cache: PathBuf,
}

impl Folders {
    /// `KERNELYARD_HOME` and `KERNELYARD_CACHE`, or else the XDG folders.
    pub fn from_env() -> Self {
        let folder = |variable, base: Option<PathBuf>| {
            let chosen = std::env::var_os(variable).filter(|path| !path.is_empty());
            let path =
                chosen.map_or_else(|| base.unwrap_or_default().join("kernelyard"), PathBuf::from);
            std::path::absolute(&path).unwrap_or(path)
        };
        Self {
            home: folder("KERNELYARD_HOME", dirs::data_dir()),
            cache: folder("KERNELYARD_CACHE", dirs::cache_dir()),
        }
    }
}
