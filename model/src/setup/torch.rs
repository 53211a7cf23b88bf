//! The releases of PyTorch, and which of their builds fits a toolkit.

use std::sync::LazyLock;

use serde::Deserialize;

use crate::{Toolkit, Version};

/// A row of `torch.toml`, which documents each field.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct TorchRelease {
    pub version: Version,
    pub pypi: Version,
    cuda: Vec<Version>,
    rocm: Vec<Version>,
    pub python: [Version; 2],
}

impl TorchRelease {
    pub fn all() -> &'static [Self] {
        #[derive(Deserialize)]
        struct File {
            releases: Vec<TorchRelease>,
        }
        static FILE: LazyLock<File> = LazyLock::new(|| {
            toml::from_str(include_str!("../../torch.toml")).expect("a valid table")
        });
        &FILE.releases
    }

    /// Returns the suffix of the version of the build that fits `toolkit`, such as `+cu118`. It is
    /// empty for the build on PyPI. PyTorch builds extensions with any CUDA of its own major release.
    pub fn build_for(&self, toolkit: Option<&Toolkit>) -> Option<String> {
        let Some(Toolkit { family, version }) = toolkit else { return Some(String::new()) };
        match (family.name(), version) {
            ("cuda", Some(release)) if release.major() != self.pypi.major() => {
                let mut builds = self.cuda.iter().filter(|build| build.major() == release.major());
                let build = builds.clone().rfind(|build| *build <= release).or(builds.next())?;
                Some(format!("+cu{}", build.to_string().replace('.', "")))
            }
            ("rocm", release) => {
                let series = release.as_ref()?.truncated(2);
                Some(format!("+rocm{}", self.rocm.iter().find(|build| build.is_within(&series))?))
            }
            _ => Some(String::new()),
        }
    }

    /// Names the toolkits that have a build.
    pub fn toolkits(&self) -> Vec<String> {
        let mut cuda: Vec<_> = self.cuda.iter().chain([&self.pypi]).collect();
        cuda.sort();
        let cuda = cuda.into_iter().map(|release| format!("cuda-{release}"));
        cuda.chain(self.rocm.iter().map(|release| format!("rocm-{}", release.truncated(2))))
            .collect()
    }
}
