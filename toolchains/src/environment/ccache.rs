//! Provides a cell with ccache and with its project's cache folder.

use std::{
    path::{Path, PathBuf},
    time::{Duration, Instant},
};

use kernelyard_model::Setup;

use super::Environment;
use crate::{Error, Progress, Recipe, Toolbox, cache::Toolchain, create_private, recipe::Content};

/// How long to wait before trying again after ccache could not be installed, so that not every
/// build waits for the failure.
const PAUSE: Duration = Duration::from_secs(10 * 60);

/// The ccache program and its cache folder, as the cell sees them. Neither is evicted while this
/// value is alive.
#[derive(Debug)]
pub struct Ccache {
    pub program: PathBuf,
    pub folder: PathBuf,
    _held: [Toolchain; 2],
}

impl Environment {
    /// Installs ccache and makes it available to the cell. Returns None if ccache does not suit the
    /// set-up or cannot be installed, since a build works without it.
    pub async fn add_ccache(
        &mut self,
        (setup, project): (&Setup, &str),
        toolbox: &Toolbox,
        progress: &Progress,
    ) -> Option<Ccache> {
        let content = Content::of_ccache(setup, &toolbox.cache.sources)?;
        // If the node supplied everything that `kernelyard.toml` names, the cell needs no network,
        // and ccache must not change that.
        self.toolchains.first()?;
        let failed_at = || toolbox.ccache_failed_at.lock().expect("nothing panics under this lock");
        let is_recent = |failure: Instant| failure.elapsed() < PAUSE;
        if failed_at().is_some_and(is_recent) {
            return None;
        }
        let install = async {
            let tool = toolbox.cache.ensure(&Recipe::new(content, setup), progress).await?;
            let objects = Recipe {
                sandboxed: false,
                ..Recipe::new(Content::Objects(project.to_owned()), setup)
            };
            let caches = toolbox.cache.of_objects();
            create_private(&caches.root).map_err(Error::at(&caches.root))?;
            let objects = caches.ensure(&objects, progress).await?;
            // ccache removes what is old in this folder, such as the launcher's lock files.
            let _ = std::fs::create_dir(objects.root().join("tmp"));
            self.sandbox.show(&tool.path, &tool.seen);
            let folder = self.sandbox.share(&objects.root(), Path::new("/kernelyard/objects"));
            let program = tool.root().join("bin/ccache");
            Ok::<_, Error>(Ccache { program, folder, _held: [tool, objects] })
        };
        let do_without = |error: &Error| {
            if !failed_at().replace(Instant::now()).is_some_and(is_recent) {
                tracing::warn!("{error}; building without a compiler cache");
            }
        };
        install.await.inspect_err(do_without).ok()
    }
}

impl Toolbox {
    /// Installs ccache ahead of a run, if the set-up would use it.
    pub async fn fetch_ccache(&self, setup: &Setup, progress: &Progress) -> Result<(), Error> {
        let Some(content) = Content::of_ccache(setup, &self.cache.sources) else { return Ok(()) };
        self.cache.ensure(&Recipe::new(content, setup), progress).await.map(drop)
    }
}
