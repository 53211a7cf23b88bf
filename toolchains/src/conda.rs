//! Listing, solving and installing conda-forge's packages, with rattler.

use std::{
    path::{Path, PathBuf},
    time::Duration,
};

use rattler::{install::Installer, package_cache::PackageCache};
use rattler_conda_types::{
    Channel, ChannelConfig, GenericVirtualPackage, MatchSpec, ParseStrictness, RepoDataRecord,
    Subdir,
};
use rattler_repodata_gateway::{Gateway, RepoData};
use rattler_solve::{SolverImpl, SolverTask, resolvo};
use rattler_virtual_packages::{Archspec, LibC, Linux, VirtualPackage};

use crate::{Error, Progress, Recipe, downloads::Downloads};

/// A server that says nothing for this long has failed.
const SILENCE: Duration = Duration::from_secs(60);

pub(crate) fn platform() -> Subdir {
    Subdir::current().unwrap_or(Subdir::NoArch)
}

/// Holds the channel's index in memory, so it is made for one task and then dropped.
pub(crate) struct Conda {
    packages: PathBuf,
    channel: Channel,
    client: reqwest::Client,
    gateway: Gateway,
}

impl Conda {
    pub(crate) fn new(cache: &Path) -> Result<Self, Error> {
        let mut config = ChannelConfig::default_with_root_dir(cache.to_owned());
        if let Ok(alias) = std::env::var("CONDA_CHANNEL_ALIAS") {
            let alias = format!("{}/", alias.trim_end_matches('/'));
            config.channel_alias =
                url::Url::parse(&alias).map_err(Error::conda("use CONDA_CHANNEL_ALIAS"))?;
        }
        let client = reqwest::Client::builder()
            .user_agent(concat!("kernelyard/", env!("CARGO_PKG_VERSION")))
            .connect_timeout(SILENCE / 4)
            .read_timeout(SILENCE)
            .build()
            .map_err(Error::conda("set up downloads"))?;
        Ok(Self {
            packages: cache.join("packages"),
            channel: Channel::from_name("conda-forge", &config),
            gateway: Gateway::builder()
                .with_client(client.clone())
                .with_cache_dir(cache.join("index"))
                .finish(),
            client,
        })
    }

    /// Every build of the packages that `specs` name and, if `recursive`, of their dependencies.
    pub(crate) async fn query(
        &self,
        specs: Vec<MatchSpec>,
        recursive: bool,
    ) -> Result<Vec<RepoData>, Error> {
        let query = self.gateway.query([self.channel.clone()], [platform(), Subdir::NoArch], specs);
        let found = query
            .recursive(recursive)
            .await
            .map_err(Error::conda("list conda-forge's packages"))?;
        Ok(found.into_iter().collect())
    }

    pub(crate) async fn solve(&self, recipe: &Recipe) -> Result<Vec<RepoDataRecord>, Error> {
        let specs = specs(recipe.specs())?;
        let available = self.query(specs.clone(), true).await?;
        let solve = move || {
            let task = SolverTask {
                specs,
                virtual_packages: machine(),
                ..SolverTask::from_iter(&available)
            };
            resolvo::Solver.solve(task)
        };
        let solution = tokio::task::spawn_blocking(solve).await.expect("the solver does not panic");
        Ok(solution.map_err(Error::conda(format!("find packages for {recipe}")))?.records)
    }

    pub(crate) fn is_downloaded(&self, record: &RepoDataRecord) -> bool {
        let package = &record.package_record;
        let folder =
            format!("{}-{}-{}", package.name.as_normalized(), package.version, package.build);
        self.packages.join(folder).exists()
    }

    /// Installs into `prefix`, with the paths that the packages need once it is at `destination`.
    pub(crate) async fn install(
        &self,
        recipe: &Recipe,
        records: Vec<RepoDataRecord>,
        prefix: &Path,
        destination: &Path,
        progress: Progress,
    ) -> Result<(), Error> {
        let wanted = records.iter().filter(|record| !self.is_downloaded(record));
        let downloads = Downloads::new(recipe.to_string(), wanted.map(size).sum(), progress);
        Installer::new()
            .with_download_client(self.client.clone())
            .with_package_cache(PackageCache::new(&self.packages))
            .with_alternative_target_prefix(destination)
            .with_reporter(downloads)
            .install(prefix, records)
            .await
            .map(drop)
            .map_err(Error::conda(format!("install {recipe}")))
    }
}

pub(crate) fn size(record: &RepoDataRecord) -> u64 {
    record.package_record.size.unwrap_or(0)
}

pub(crate) fn specs(texts: impl Iterator<Item = impl AsRef<str>>) -> Result<Vec<MatchSpec>, Error> {
    let specs = texts.map(|text| MatchSpec::from_str(text.as_ref(), ParseStrictness::Lenient));
    specs.collect::<Result<_, _>>().map_err(Error::conda("read a recipe"))
}

/// What packages may ask of the machine. GPUs are left out: a toolchain is the same without one.
fn machine() -> Vec<GenericVirtualPackage> {
    let linux = Linux::current().ok().flatten().map(VirtualPackage::from);
    let libc = LibC::current().ok().flatten().map(VirtualPackage::from);
    let always = [VirtualPackage::Unix, Archspec::current().into()];
    always.into_iter().chain(linux).chain(libc).map(Into::into).collect()
}
