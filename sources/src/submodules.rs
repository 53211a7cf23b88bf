//! Snapshots of a mirror's commits, for which it fetches their submodules.

use std::{
    collections::{HashMap, HashSet},
    path::Path,
};

use url::Url;

use crate::{
    Error, Export, Mirror, git,
    trees::{Submodule, Trees},
};

const MAX_SUBMODULES: usize = 500;

pub struct Exporter<'a> {
    mirror: &'a Mirror,
    trees: Trees,
    /// Where the submodules so far have come from.
    places: HashSet<Url>,
    is_confined: bool,
}

/// A commit, and where it goes in a snapshot.
struct Part {
    url: Url,
    commit: String,
    /// The folder of it to take: empty, or ending in a slash, like `prefix`.
    folder: String,
    prefix: String,
}

impl<'a> Exporter<'a> {
    pub fn new(mirror: &'a Mirror, scratch: &Path) -> Self {
        Self { mirror, trees: Trees::new(scratch), places: HashSet::new(), is_confined: false }
    }

    /// From now on, submodules may only come from where earlier ones did. A stranger must not
    /// steer this machine to other hosts, nor to other repositories that its login opens.
    pub fn confine(&mut self) {
        self.is_confined = true;
    }

    /// `folder` as `commit` has it. It is empty for the top, and else ends in a slash.
    pub fn snapshot(&mut self, commit: &str, folder: &str) -> Result<Export, Error> {
        if git::line(&self.mirror.path, &["cat-file", "-e", &format!("{commit}:{folder}")])
            .is_none()
        {
            return Err(Error::History(format!(
                "the commit {commit:.10} has no folder `{folder}`"
            )));
        }
        let (url, commit, folder) = (self.mirror.url.clone(), commit.to_owned(), folder.to_owned());
        let mut parts = vec![Part { url, commit, folder, prefix: String::new() }];
        let (mut export, mut count) = (Export::default(), 0);
        while let Some(part) = parts.pop() {
            let tree = format!("{}:{}", part.commit, part.folder);
            let modules = self.trees.add(&mut export, (&self.mirror.path, &tree), &part.prefix)?;
            let addresses = if modules.is_empty() { HashMap::new() } else { self.addresses(&part) };
            for module in modules {
                count += 1;
                let own_path = format!("{}{}", part.folder, &module.path[part.prefix.len()..]);
                // As in git, one that is not listed stays empty.
                let Some(address) = addresses.get(&own_path) else { continue };
                let url = match count {
                    ..=MAX_SUBMODULES => self.fetch(&module, &part.url, address),
                    _ => Err(format!("is past the limit of {MAX_SUBMODULES}")),
                };
                let Submodule { path, commit } = module;
                let prefix = format!("{path}/");
                let url = url.map_err(|trouble| Error::Submodule { path, trouble })?;
                parts.push(Part { url, commit, folder: String::new(), prefix });
            }
        }
        Ok(export)
    }

    fn fetch(&mut self, module: &Submodule, parent: &Url, address: &str) -> Result<Url, String> {
        let url = resolve(parent, address).ok_or_else(|| format!("has no URL: `{address}`"))?;
        if self.is_confined && !self.places.contains(&url) {
            return Err(format!(
                "comes from {url}, which the base does not use; a fork cannot add that"
            ));
        }
        self.places.insert(url.clone());
        let fetched = self.mirror.fetch_from(&url, &module.commit, &module.commit);
        fetched.map(|()| url).map_err(|error| format!("cannot be had: {error}"))
    }

    /// What `.gitmodules` says, by path, without those that are never to be checked out.
    fn addresses(&self, part: &Part) -> HashMap<String, String> {
        let list =
            ["config", "--null", "--list", "--blob", &format!("{}:.gitmodules", part.commit)];
        let listing = git::line(&self.mirror.path, &list).unwrap_or_default();
        let keys: HashMap<_, _> = listing.split('\0').flat_map(|it| it.split_once('\n')).collect();
        let address = |(key, path): (&&str, &&str)| {
            let other = |name| keys.get(format!("{}.{name}", key.strip_suffix(".path")?).as_str());
            let url = other("url").filter(|_| other("update") != Some(&"none"))?;
            Some((path.trim_end_matches('/').to_owned(), (*url).to_owned()))
        };
        keys.iter().filter_map(address).collect()
    }
}

/// An address for SSH becomes one for the web, since a server has a token and no key.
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
