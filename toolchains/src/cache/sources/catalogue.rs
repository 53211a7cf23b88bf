//! Fetches the catalogue of installable versions, and caches it on disk so that most runs need no
//! network request.

use std::{fs, io::Write, os::unix::fs::PermissionsExt, time::Duration};

use itertools::Itertools;
use kernelyard_model::{BUILT_IN_SOURCES, Catalogue, Platform, Source, Version, recipes::RECIPES};
use rattler_conda_types::{Matches, PackageRecord};

use super::conda::{self, Conda};
use crate::{Cache, Error};

const FILE: &str = "catalogue.json";
const FRESH_FOR: Duration = Duration::from_secs(60 * 60);

pub struct CachedCatalogue {
    pub catalogue: Catalogue,
    pub is_fresh: bool,
}

impl Cache {
    /// Returns the catalogue of `platforms` as it was last fetched. This never uses the network.
    pub fn cached_catalogue(&self, platforms: &[Platform]) -> Option<CachedCatalogue> {
        let parts = platforms.iter().map(|&platform| self.cached_part(platform)).collect_vec();
        let is_fresh = parts.iter().all(|part| part.as_ref().is_some_and(|part| part.is_fresh));
        let catalogue: Catalogue =
            parts.into_iter().flatten().flat_map(|part| part.catalogue).collect();
        (!catalogue.is_empty()).then_some(CachedCatalogue { catalogue, is_fresh })
    }

    /// Returns whether toolchains can be downloaded right now.
    pub async fn is_online(&self) -> bool {
        match Conda::new(self, None) {
            Ok(conda) => conda.answers().await,
            Err(_) => false,
        }
    }

    pub async fn fetch_catalogue(&self, platforms: &[Platform]) -> Result<Catalogue, Error> {
        let mut catalogue = Catalogue::new();
        for &platform in platforms {
            catalogue.extend(self.fetch_part(platform).await?);
        }
        Ok(catalogue)
    }

    fn cached_part(&self, platform: Platform) -> Option<CachedCatalogue> {
        let path = self.root.join(platform.qualify(FILE));
        let catalogue: Catalogue = serde_json::from_slice(&fs::read(&path).ok()?).ok()?;
        let age = path.metadata().ok()?.modified().ok()?.elapsed();
        // Another version of kernelyard may have listed fewer tools.
        let is_whole = listed_tools()
            .map(|(tool, ..)| tool)
            .chain(listed_components().map(|(_, name, _)| name))
            .all(|name| catalogue.contains_key(&platform.qualify(name)));
        Some(CachedCatalogue {
            catalogue,
            is_fresh: is_whole && age.is_ok_and(|age| age < FRESH_FOR),
        })
    }

    async fn fetch_part(&self, platform: Platform) -> Result<Catalogue, Error> {
        let anchors = RECIPES.toolkits.values().filter_map(|kit| kit.anchor.as_ref());
        let parts = listed_components().map(|(.., package)| package);
        let others =
            RECIPES.toolkits.keys().flat_map(|toolkit| companions(toolkit, platform)).collect_vec();
        let names = listed_tools()
            .map(|(_, package, _)| package)
            .chain(anchors)
            .chain(parts)
            .chain(&others);
        let found = Conda::new(self, None)?.list(platform, conda::specs(names)?).await?;
        let builds =
            found.iter().flat_map(|subdir| subdir.iter()).map(|record| &record.package_record);
        let builds = builds.into_group_map_by(|build| build.name.as_normalized());
        let builds_of = |name: &str| builds.get(name).map_or(&[][..], Vec::as_slice);

        let tools = listed_tools().map(|(tool, package, precision)| {
            (tool.clone(), releases(builds_of(package).iter().copied(), precision))
        });
        let mut catalogue: Catalogue = tools.collect();
        // Returns the listed releases of a toolkit that have a build of `package`.
        let with = |catalogue: &Catalogue, toolkit: &str, package: &str| {
            let anchors = builds_of(RECIPES.toolkits[toolkit].anchor.as_ref()?).iter().copied();
            let fitting = anchors
                .filter(|anchor| builds_of(package).iter().any(|build| goes_with(build, anchor)));
            let mut fitting = releases(fitting, RECIPES.tools[toolkit].precision);
            fitting.retain(|release| catalogue[toolkit].contains(release));
            Some(fitting)
        };
        // A release is published package by package, and cannot be installed until the last package
        // is there.
        for toolkit in RECIPES.toolkits.keys() {
            for package in companions(toolkit, platform) {
                catalogue.extend(
                    with(&catalogue, toolkit, &package).map(|list| (toolkit.clone(), list)),
                );
            }
        }
        for (toolkit, name, package) in listed_components() {
            catalogue.extend(with(&catalogue, toolkit, package).map(|list| (name.clone(), list)));
        }
        let catalogue: Catalogue =
            catalogue.into_iter().map(|(name, list)| (platform.qualify(&name), list)).collect();
        let path = self.root.join(platform.qualify(FILE));
        let save = || {
            fs::create_dir_all(&self.root)?;
            let mut file = tempfile::NamedTempFile::new_in(&self.root)?;
            file.write_all(&serde_json::to_vec(&catalogue)?)?;
            // Make the file readable by all, because one user may fill a cache for another.
            file.as_file().set_permissions(fs::Permissions::from_mode(0o644))?;
            Ok(file.persist(&path)?)
        };
        save().map_err(Error::at(&path))?;
        Ok(catalogue)
    }
}

/// Returns each tool in the catalogue, with the package that lists its releases and the precision
/// of their versions.
fn listed_tools() -> impl Iterator<Item = (&'static String, &'static String, usize)> {
    listed_sources().filter_map(|source| {
        Some((&source.tool, source.listed_by.as_ref()?, RECIPES.tools[&source.tool].precision))
    })
}

fn listed_sources() -> impl Iterator<Item = &'static Source> {
    BUILT_IN_SOURCES.iter().filter(|source| source.listed_by.is_some())
}

/// Returns each component in the catalogue, between its toolkit and its main package.
fn listed_components() -> impl Iterator<Item = (&'static String, &'static String, &'static String)>
{
    let of_toolkits = listed_sources().filter(|source| RECIPES.toolkits.contains_key(&source.tool));
    of_toolkits.flat_map(|source| {
        source.components.iter().map(|(name, packages)| (&source.tool, name, &packages[0]))
    })
}

/// Returns the packages of a toolkit whose versions are not pinned, but follow from its anchor
/// package.
fn companions(toolkit: &str, platform: Platform) -> impl Iterator<Item = String> + use<> {
    let source = listed_sources()
        .find(|source| source.tool == toolkit && RECIPES.toolkits[toolkit].anchor.is_some());
    let unpinned = source
        .into_iter()
        .flat_map(|source| &source.packages)
        .filter(|spec| !spec.contains("{version}"));
    unpinned.map(move |package| package.replace("{platform}", &platform.to_string()))
}

/// Returns the distinct releases among `builds`, sorted. A release candidate with more numbers than
/// `precision` is dropped, because it would pass for a release.
fn releases<'a>(builds: impl Iterator<Item = &'a PackageRecord>, precision: usize) -> Vec<Version> {
    let versions = builds.filter_map(|build| build.version.to_string().parse::<Version>().ok());
    let versions =
        versions.filter(|version| !version.is_candidate() || version.parts() <= precision);
    versions.map(|version| version.truncated(precision)).sorted().dedup().collect()
}

/// Returns whether `build` depends on this version of `anchor`, the package that represents a
/// toolkit's release.
fn goes_with(build: &PackageRecord, anchor: &PackageRecord) -> bool {
    let name = Some(anchor.name.as_normalized());
    let demands = build.depends.iter().filter(|spec| spec.split(' ').next() == name);
    conda::specs(demands)
        .is_ok_and(|all| !all.is_empty() && all.iter().all(|spec| spec.matches(anchor)))
}
