//! Keeps the checkouts and the builds of projects' dependencies in the cache, where jobs cannot see them.

use std::path::PathBuf;

use kernelyard_model::Setup;

use crate::{Error, Progress, Recipe, Toolbox, cache::Toolchain, create_private, recipe::Content};

/// A folder of the cache, which is not evicted while this value is alive.
pub struct CachedFolder(Toolchain);

impl CachedFolder {
    pub fn path(&self) -> PathBuf {
        self.0.root()
    }
}

impl Toolbox {
    pub async fn checkout(
        &self,
        url: &str,
        commit: &str,
        progress: &Progress,
    ) -> Result<CachedFolder, Error> {
        self.private_folder(
            Content::Checkout { url: url.to_owned(), commit: commit.to_owned() },
            progress,
        )
        .await
    }

    /// Returns the folder for the build that has this `key`. It is empty until the caller fills it.
    pub async fn folder_for_build(
        &self,
        title: &str,
        key: String,
        progress: &Progress,
    ) -> Result<CachedFolder, Error> {
        self.private_folder(Content::Build { title: title.to_owned(), key }, progress).await
    }

    async fn private_folder(
        &self,
        content: Content,
        progress: &Progress,
    ) -> Result<CachedFolder, Error> {
        let cache = self.cache.of_objects();
        create_private(&cache.root).map_err(Error::at(&cache.root))?;
        cache.ensure(&Recipe::new(content, &Setup::default()), progress).await.map(CachedFolder)
    }
}
