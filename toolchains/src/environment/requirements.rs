//! Installs the Python packages that one step of a Python project needs.

use std::{path::PathBuf, sync::LazyLock};

use itertools::Itertools;
use kernelyard_model::Setup;
use regex::Regex;

use super::{Environment, RunPackages, run_packages};
use crate::{Error, Progress, Recipe, Sandbox, Toolbox, cache::Toolchain, recipe::Content};

/// Installed packages, which are not evicted while this value is alive.
#[derive(Debug)]
pub struct Requirements(Toolchain);

impl Requirements {
    /// Returns the `site-packages` folder, as the cell sees it.
    pub fn folder(&self) -> PathBuf {
        self.0.root()
    }

    pub fn packages(&self) -> &[String] {
        &self.0.manifest.packages
    }

    pub fn show_to(&self, sandbox: &mut Sandbox) {
        sandbox.show(&self.0.path, &self.0.seen);
    }
}

impl Environment {
    /// Installs `specs` for the cell's Python. A package that the cell names itself, such as
    /// PyTorch, is never replaced.
    pub async fn install_requirements(
        &self,
        specs: Vec<String>,
        (setup, toolbox): (&Setup, &Toolbox),
        run: Option<&dyn RunPackages>,
        progress: &Progress,
    ) -> Result<Requirements, Error> {
        static NAME: LazyLock<Regex> =
            LazyLock::new(|| Regex::new(r"^[A-Za-z0-9][\w.-]*").expect("a valid pattern"));
        let is_plain = |spec: &&String| {
            NAME.is_match(spec)
                && !spec.contains(['@', '/', ':'])
                && !spec.contains(".whl")
                && !spec.contains(".tar")
                && !spec.contains(".zip")
        };
        if let Some(odd) = specs.iter().find(|spec| setup.confinement.is_some() && !is_plain(spec))
        {
            return Err(Error::Unavailable(format!(
                "an untrusted run cannot have the requirement `{odd}`: only a name and a version are allowed"
            )));
        }
        let names = setup
            .packages
            .pip
            .iter()
            .chain(&setup.packages.conda)
            .filter_map(|spec| NAME.find(spec));
        let provided = names
            .map(|name| if name.as_str().starts_with("pytorch") { "torch" } else { name.as_str() });
        let provided = provided.map(str::to_owned).sorted().dedup().collect();
        let mut names = self.toolchains().filter_map(|path| path.file_name()?.to_str());
        let python =
            names.find(|name| name.starts_with("packages-")).unwrap_or_default().to_owned();
        let (recipe, cache) = (
            Recipe::new(Content::Requirements { python, specs, provided }, setup),
            toolbox.cache.of(setup.trust()),
        );
        match run {
            Some(run) => run_packages::ensure(&cache, recipe, run, progress).await,
            None => cache.ensure(&recipe, progress).await,
        }
        .map(Requirements)
    }
}
