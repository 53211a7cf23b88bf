//! Installs a toolchain from its recipe, using conda channels, wheels, or an OS's packages.

mod catalogue;
mod checkout;
pub(crate) mod conda;
mod downloads;
mod login;
mod roots;
mod sizes;
mod tools;
mod wheels;

use std::{fs, path::Path};

use itertools::Itertools;
use kernelyard_model::{Backend, Owner, Source, Trust};

pub use self::catalogue::CachedCatalogue;
use self::{conda::Conda, wheels::WheelRequest};
use crate::{
    Cache, Error, Progress, Recipe, cache::Manifest, layout, recipe::Content, sandbox::Image,
};

/// An installation in progress.
#[derive(Clone, Copy)]
pub(crate) struct InstallContext<'a> {
    pub cache: &'a Cache,
    pub recipe: &'a Recipe,
    /// The folder to install into, which starts out empty.
    pub folder: &'a Path,
    /// The path at which cells will see the contents of `folder`.
    pub seen: &'a Path,
    /// The builds that its packages must have, each as `name=version=build`.
    pub pins: &'a [String],
    /// The source that is being tried, if the recipe has a choice.
    pub source: Option<&'a Source>,
    pub progress: &'a Progress,
}

impl InstallContext<'_> {
    pub(crate) fn action(&self) -> String {
        let source = self.source.map(|source| format!(" from {}", source.name)).unwrap_or_default();
        let pinned = if self.pins.is_empty() {
            ""
        } else {
            ", with the packages that the run or its lock file has fixed"
        };
        format!("install {}{source}{pinned}", self.recipe)
    }

    fn is_from_project(&self) -> bool {
        self.source.is_some_and(|source| source.owner == Owner::Project)
    }

    fn is_untrusted(&self) -> bool {
        self.cache.trust == Trust::Untrusted
    }
}

pub(crate) async fn install(site: InstallContext<'_>) -> Result<Manifest, Error> {
    let manifest = match &site.recipe.content {
        Content::Tool(tool) => tools::install(site, tool).await?,
        Content::Packages { conda, pip } => {
            let client = Conda::new(site.cache, None)?;
            let records = client.solve(site, &with_python(conda, pip)).await?;
            let mut manifest = client.install(site, records, "root").await?;
            manifest.packages.extend(wheels::add_to_prefix(site, pip).await?);
            manifest
        }
        Content::Wheels(tool) => {
            let request = WheelRequest::new(tool, &tool.sources[0], site);
            Manifest { packages: request.unpack(site, "root").await?, ..Manifest::default() }
        }
        Content::Links(links) => {
            let link = |(path, target): (&String, _)| {
                layout::link(&site.folder.join("root"), path, target)
            };
            let mut links = links.iter().map(|(path, target)| (path, target.as_str()));
            links.try_for_each(link).map_err(Error::at(site.folder))?;
            Manifest::default()
        }
        Content::Requirements { python, specs, provided } => Manifest {
            packages: wheels::add_requirements(site, python, specs, provided).await?,
            ..Manifest::default()
        },
        Content::Checkout { url, commit } => {
            checkout::check_out(site, url, commit).await.map(|()| Manifest::default())?
        }
        Content::Objects(_) | Content::Build { .. } => {
            fs::create_dir(site.folder.join("root")).map_err(Error::at(site.folder))?;
            Manifest::default()
        }
        Content::System(system) if system.backend == Backend::Bubblewrap => {
            roots::make(site, system).await?
        }
        Content::System(system) => {
            let (image, packages) = Image::make(site.folder, &site.action(), system).await?;
            Manifest { packages, image: Some(image), ..Manifest::default() }
        }
    };
    let packages = manifest.packages.iter().cloned().sorted().collect();
    let title = format!("{}{}", if site.is_untrusted() { "untrusted: " } else { "" }, site.recipe);
    Ok(Manifest { title, packages, ..manifest })
}

/// Returns the packages that [`install`] would install now, or None if no source has the tool.
pub(crate) async fn solve(site: InstallContext<'_>) -> Result<Option<Vec<String>>, Error> {
    let packages = match &site.recipe.content {
        Content::Tool(tool) => tools::solve(site, tool).await?,
        Content::Packages { conda, pip } => {
            let records =
                Conda::new(site.cache, None)?.solve(site, &with_python(conda, pip)).await?;
            let mut packages = records.iter().map(conda::pin).collect_vec();
            let request = WheelRequest::for_prefix(pip, &packages);
            packages.extend(
                request
                    .solve(InstallContext { pins: &wheels::shared_with_pip(&packages), ..site })
                    .await?,
            );
            Some(packages)
        }
        Content::Wheels(tool) => {
            Some(WheelRequest::new(tool, &tool.sources[0], site).solve(site).await?)
        }
        _ => None,
    };
    Ok(packages.map(|packages| packages.into_iter().sorted().collect()))
}

/// Returns the conda packages of a prefix, which needs a Python if it is to hold any from `pip`.
fn with_python(conda: &[String], pip: &[String]) -> Vec<String> {
    conda.iter().cloned().chain(pip.first().map(|_| "python".to_owned())).collect()
}
