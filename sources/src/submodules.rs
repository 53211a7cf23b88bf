//! Takes snapshots of a mirror's commits, fetching their submodules as needed.

use std::{
    collections::{HashMap, HashSet},
    path::{Path, PathBuf},
};

use url::Url;

use crate::{
    Error, Export, Mirror,
    checkout::Filters,
    git::Settings,
    lfs,
    repository::Repository,
    trees::{Part, Trees},
};

const MAX_SUBMODULES: usize = 500;

/// Why a submodule cannot be exported. Each message follows the submodule's name.
#[derive(Debug, thiserror::Error)]
pub enum SubmoduleError {
    #[error("is past the limit of {MAX_SUBMODULES}")]
    TooMany,
    #[error("has an invalid URL: `{0}`")]
    BadUrl(String),
    #[error("comes from {0}, which the base does not use; a fork cannot add that")]
    NewUrl(String),
    #[error("cannot be fetched: {0}")]
    Fetch(#[source] Box<Error>),
}

pub struct Exporter<'a> {
    mirror: &'a Mirror,
    trees: Trees,
    /// The URLs from which submodules have been fetched so far.
    places: HashSet<Url>,
    /// The `.lfsconfig` of the last trusted commit from each repository.
    lfsconfigs: HashMap<Url, Settings>,
    is_confined: bool,
}

impl<'a> Exporter<'a> {
    pub fn new(mirror: &'a Mirror, scratch: &Path) -> Self {
        let (places, lfsconfigs) = Default::default();
        Self { mirror, trees: Trees::new(scratch), places, lfsconfigs, is_confined: false }
    }

    /// From now on, submodules and LFS content may come only from URLs that earlier snapshots used,
    /// and no other filter runs. An untrusted commit must not steer this machine to other hosts or
    /// programs, or to other repositories that its login can read.
    pub fn confine(&mut self) {
        self.is_confined = true;
    }

    /// Returns a snapshot of `folder` as a checkout of `commit` would have it. `folder` is empty
    /// for the top, and otherwise ends in a slash.
    pub fn snapshot(&mut self, commit: &str, folder: &str) -> Result<Export, Error> {
        let git = self.mirror.repository(&self.mirror.url, commit).git;
        if git
            .lookup(&["rev-parse", "--verify", "--quiet", &format!("{commit}:{folder}")])?
            .is_none()
        {
            return Err(Error::History(format!(
                "the commit {commit:.10} has no folder `{folder}`"
            )));
        }
        let top =
            Part { commit: commit.into(), folder: folder.into(), destination: PathBuf::new() };
        let mut export = self.export(top).map_err(Error::in_checkout_of(commit))?;
        if self.trees.wants_git_folders(&export) {
            self.mirror.fetch_tags(commit)?;
            let repository = self.mirror.repository(&self.mirror.url, commit);
            self.trees.git_folders(&mut export).add(&repository, commit, Path::new(folder), "")?;
        }
        export.committed_at = self.mirror.commits_around(commit).date(commit)?;
        Ok(export)
    }

    fn export(&mut self, top: Part) -> Result<Export, Error> {
        let filters = if self.is_confined { Filters::Refused } else { Filters::InEmptyFolder };
        let mut parts = vec![(self.mirror.url.clone(), top)];
        let (mut export, mut count) = (Export::default(), 0);
        while let Some((url, part)) = parts.pop() {
            let repository = self.mirror.repository(&url, &part.commit);
            let lfsconfig = self.lfsconfig(&repository, &url, &part.commit)?;
            let entries =
                self.trees.add_commit(&mut export, (&repository, &part), filters, &lfsconfig)?;
            if entries.is_empty() {
                continue;
            }
            let addresses = addresses(&repository.git.settings_in(&part.commit, ".gitmodules")?);
            for entry in entries {
                count += 1;
                // As in git, a submodule that `.gitmodules` does not list stays empty.
                let Some(address) = addresses.get(&entry.path) else { continue };
                let module = part.submodule(entry);
                let fetched = match count {
                    ..=MAX_SUBMODULES => self.fetch(&module, &url, address),
                    _ => Err(SubmoduleError::TooMany),
                };
                let path = module.destination.display().to_string();
                parts.push((fetched.map_err(|cause| Error::Submodule { path, cause })?, module));
            }
        }
        Ok(export)
    }

    /// Returns the commit's `.lfsconfig`. For an untrusted commit, returns that of the last trusted
    /// commit instead.
    fn lfsconfig(
        &mut self,
        repository: &Repository,
        url: &Url,
        commit: &str,
    ) -> Result<Settings, Error> {
        if !self.is_confined {
            let is_allowed = |server: &str| {
                Url::parse(server).is_ok_and(|url| self.mirror.protocols().contains(&url.scheme()))
            };
            let mut settings = repository.git.settings_in(commit, lfs::CONFIG_FILE)?;
            settings.retain(|key, value| !lfs::URL_KEYS.contains(&&**key) || is_allowed(value));
            self.lfsconfigs.insert(url.clone(), settings);
        }
        Ok(self.lfsconfigs.get(url).cloned().unwrap_or_default())
    }

    fn fetch(&mut self, module: &Part, parent: &Url, address: &str) -> Result<Url, SubmoduleError> {
        let url =
            resolve(parent, address).ok_or_else(|| SubmoduleError::BadUrl(address.to_owned()))?;
        if self.is_confined && !self.places.contains(&url) {
            return Err(SubmoduleError::NewUrl(url.into()));
        }
        self.places.insert(url.clone());
        let fetched = self.mirror.fetch_from(&url, &module.commit, &module.commit);
        fetched.map(|()| url).map_err(|error| SubmoduleError::Fetch(error.into()))
    }
}

/// Returns each submodule's URL by path, without the submodules that are set never to be checked
/// out.
fn addresses(gitmodules: &Settings) -> HashMap<PathBuf, String> {
    let address = |(key, path): (&String, &String)| {
        let other = |name| gitmodules.get(&format!("{}.{name}", key.strip_suffix(".path")?));
        let url = other("url").filter(|_| other("update").is_none_or(|update| update != "none"))?;
        Some((PathBuf::from(path), url.clone()))
    };
    gitmodules.iter().filter_map(address).collect()
}

/// Resolves a submodule's address against its parent's URL. Unless the parent uses SSH, an SSH
/// address becomes a web URL, because a server has a token but no SSH key.
fn resolve(parent: &Url, address: &str) -> Option<Url> {
    if address.starts_with(['.', '/']) {
        let base = format!("{}/", parent.as_str().trim_end_matches('/'));
        return Url::parse(&base).ok()?.join(address).ok();
    }
    let url = match address.split_once(':')? {
        (_, rest) if rest.starts_with("//") => Url::parse(address),
        (host, path) => Url::parse(&format!("ssh://{host}/{}", path.trim_start_matches('/'))),
    };
    match url.ok()? {
        url if url.scheme() != "ssh" || parent.scheme() == "ssh" => Some(url),
        url if url.host_str() == parent.host_str() => parent.join(url.path()).ok(),
        url => Url::parse(&format!("https://{}{}", url.host_str()?, url.path())).ok(),
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn addresses_are_read_as_git_reads_them_and_go_over_the_web() {
        let parent = "https://forge.test:8443/acme/saxpy.git".parse().unwrap();
        for (address, url) in [
            ("../blas.git", "https://forge.test:8443/acme/blas.git"),
            ("../../other/blas", "https://forge.test:8443/other/blas"),
            ("git@forge.test:acme/blas.git", "https://forge.test:8443/acme/blas.git"),
            ("ssh://git@far.test:2222/x/blas", "https://far.test/x/blas"),
            ("https://far.test/blas", "https://far.test/blas"),
        ] {
            assert_eq!(super::resolve(&parent, address).unwrap().as_str(), url);
        }
        assert_eq!(super::resolve(&parent, "--upload-pack=x"), None);
    }
}
