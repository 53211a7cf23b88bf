//! The toolchain cache. A toolchain is installed once, and appears whole or not at all.
//!
//! It is assembled in `staging/` under a lock of its own, and renamed into `toolchains/`. There
//! it holds `root/`, which cells see, and `prefix/`, the conda packages behind it.

use std::{
    collections::HashSet,
    fs,
    path::{Path, PathBuf},
};

use itertools::Itertools;
use kernelyard_matrix::{Activity, Tool};
use rattler_conda_types::RepoDataRecord;

use crate::{
    Error, Lock, Progress, Recipe,
    conda::{self, Conda},
    layout,
};

const PACKAGE_LIST: &str = "packages.txt";
const UNFINISHED: &str = ".kernelyard-unfinished.";

#[derive(Clone, Debug)]
pub struct Cache {
    pub(crate) root: PathBuf,
}

pub(crate) struct Toolchain {
    pub path: PathBuf,
    /// As `name=version=build`.
    pub packages: Vec<String>,
}

impl Cache {
    /// `root` must be absolute, since installed packages hold their own paths.
    pub fn new(root: PathBuf) -> Self {
        Self { root }
    }

    /// The [names](Recipe::name) of the installed toolchains.
    pub fn installed(&self) -> Vec<String> {
        names_in(&self.root.join("toolchains")).sorted().collect()
    }

    /// Where to lock `name` against every other user of this cache.
    pub fn lock_path(&self, name: &str) -> PathBuf {
        self.root.join("locks").join(name)
    }

    /// What installing `recipes`, in this order, would download for each.
    pub async fn download_sizes(&self, recipes: &[Recipe]) -> Result<Vec<u64>, Error> {
        let conda = Conda::new(&self.root)?;
        let (mut sizes, mut counted) = (Vec::new(), HashSet::new());
        for recipe in recipes {
            let records = conda.solve(recipe).await?;
            let is_new = |record: &&RepoDataRecord| {
                !conda.is_downloaded(record) && counted.insert(record.url.clone())
            };
            sizes.push(records.iter().filter(is_new).map(conda::size).sum());
        }
        Ok(sizes)
    }

    pub(crate) async fn ensure(
        &self,
        recipe: &Recipe,
        progress: &Progress,
    ) -> Result<Toolchain, Error> {
        // `PATH` cannot hold a colon, and CMake splits nvcc's library folders at spaces.
        let unfit: &[_] = if recipe.tool == Tool::Cuda { &[':', ' '] } else { &[':'] };
        if let Some(character) = self.root.to_string_lossy().chars().find(|c| unfit.contains(c)) {
            return Err(Error::UnfitCache {
                tool: recipe.tool,
                path: self.root.clone(),
                character,
            });
        }
        let name = recipe.name();
        let path = self.root.join("toolchains").join(&name);
        if !path.exists() {
            progress(Activity::new(format!("installing {recipe}")));
            let lock_path = self.lock_path(&name);
            let _lock = Lock::take(&lock_path).await.map_err(Error::at(&lock_path))?;
            if !path.exists() {
                self.install(recipe, &path, progress).await?;
            }
        }
        let list = path.join(PACKAGE_LIST);
        let packages = fs::read_to_string(&list).map_err(Error::at(&list))?;
        Ok(Toolchain { path, packages: packages.lines().map(str::to_owned).collect() })
    }

    async fn install(
        &self,
        recipe: &Recipe,
        destination: &Path,
        progress: &Progress,
    ) -> Result<(), Error> {
        let conda = Conda::new(&self.root)?;
        let records = conda.solve(recipe).await?;
        let packages = records.iter().map(|record| {
            let package = &record.package_record;
            format!("{}={}={}\n", package.name.as_normalized(), package.version, package.build)
        });
        let packages: String = packages.sorted().collect();

        let staging = self.stage(&recipe.name())?;
        let prefix = staging.path().join("prefix");
        conda
            .install(recipe, records, &prefix, &destination.join("prefix"), progress.clone())
            .await?;
        let finish = || {
            layout::arrange(recipe, staging.path())?;
            fs::write(staging.path().join(PACKAGE_LIST), packages)?;
            fs::create_dir_all(self.root.join("toolchains"))?;
            fs::rename(staging.path(), destination)
        };
        finish().map_err(Error::at(destination))
    }

    /// A folder that is removed unless it is renamed. Clears what killed installers left, too.
    fn stage(&self, name: &str) -> Result<tempfile::TempDir, Error> {
        let staging = self.root.join("staging");
        fs::create_dir_all(&staging).map_err(Error::at(&staging))?;
        for leftover in names_in(&staging) {
            // Whatever is not named as we name things may be somebody's own.
            let Some((owner, _)) = leftover.split_once(UNFINISHED) else { continue };
            let unowned = Lock::try_take(&self.lock_path(owner)).ok().flatten();
            if (owner == name || unowned.is_some())
                && let Err(error) = fs::remove_dir_all(staging.join(&leftover))
            {
                tracing::warn!(%error, leftover, "cannot remove an unfinished toolchain");
            }
        }
        tempfile::TempDir::with_prefix_in(format!("{name}{UNFINISHED}"), &staging)
            .map_err(Error::at(staging))
    }
}

/// Nothing, if the folder does not exist.
pub(crate) fn names_in(folder: &Path) -> impl Iterator<Item = String> + use<> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.file_name().into_string().ok())
}
