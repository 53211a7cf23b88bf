//! Restricts a run whose source is untrusted: what it is not given, and what it may not ask for.

use std::{collections::BTreeSet, sync::LazyLock};

use kernelyard_model::{Confinement, Os, Packages, Setup, Source, Trust};
use regex::Regex;

use crate::PlannedCell;

/// The operating systems, sources, repositories and conda packages that a trusted `kernelyard.toml` names, which an
/// untrusted one may therefore use too.
#[derive(Default)]
pub struct TrustedSetups {
    systems: BTreeSet<Os>,
    sources: BTreeSet<Source>,
    conda: BTreeSet<String>,
    repositories: BTreeSet<String>,
}

impl<'a> FromIterator<&'a PlannedCell> for TrustedSetups {
    fn from_iter<I: IntoIterator<Item = &'a PlannedCell>>(cells: I) -> Self {
        let mut all = Self::default();
        for cell in cells {
            for setup in cell.setups() {
                all.systems.insert(setup.os.clone());
                all.sources.extend(setup.sources.iter().cloned());
                all.conda.extend(setup.packages.conda.iter().cloned());
            }
            all.repositories.extend(cell.repositories().cloned());
        }
        all
    }
}

impl PlannedCell {
    /// Marks the cell as untrusted. The restrictions become part of its jobs, so that no trusted
    /// trial ever counts as the same work.
    pub fn confine(&mut self, discover_online: bool, trusted: &TrustedSetups) {
        self.with.iter_mut().for_each(|other| other.confine(discover_online, trusted));
        let repository = self.repositories().find(|url| !trusted.repositories.contains(*url));
        let repository =
            repository.map(|url| format!("a dependency from {url}, which the base does not use"));
        let refusal = repository
            .or_else(|| node_access(&self.setup, trusted))
            .or_else(|| unsafe_package(&self.setup.packages, trusted))
            .map(|what| format!("an untrusted run cannot have {what}"));
        self.setup.confinement = Some(Confinement { discover_online, refusal });
        self.needs.trust = Trust::Untrusted;
        self.secrets.clear();
    }

    /// Returns the URLs of the dependencies that the node must fetch.
    fn repositories(&self) -> impl Iterator<Item = &String> {
        let dependencies = self.steps.iter().filter_map(|step| step.dependency.as_ref());
        dependencies.filter(|own| own.commit.is_some()).map(|own| &own.location)
    }
}

/// Describes anything that the set-up would take from the node, or fetch with the node's
/// credentials.
fn node_access(setup: &Setup, trusted: &TrustedSetups) -> Option<String> {
    if let Some(source) = setup.sources.iter().find(|source| !trusted.sources.contains(source)) {
        return Some(format!(
            "the source `{}`, which the base does not define in this way",
            source.name
        ));
    }
    let of_node = |path: &str| format!("`{path}`, which is a path of the node");
    match &setup.os {
        Os::Root(path) => Some(of_node(path)),
        Os::Image(name) if setup.uses_node_files() => {
            Some(format!("the image `{name}`, which is given by a path or a URL"))
        }
        Os::Image(name) => (!trusted.systems.contains(&setup.os))
            .then(|| format!("the image `{name}`, which the base does not use for this cell")),
        Os::Host | Os::BuiltIn(_) => setup.provisions.iter().find_map(|provision| {
            let path = provision.path.as_deref().filter(|path| path.starts_with('/')).map(of_node);
            path.or_else(|| Some(format!("the node's module `{}`", provision.modules.first()?)))
        }),
    }
}

/// Describes any package that would let `kernelyard.toml` fetch or run arbitrary code during
/// installation, which is not sandboxed.
fn unsafe_package(packages: &Packages, trusted: &TrustedSetups) -> Option<String> {
    static PATTERNS: LazyLock<[Regex; 5]> = LazyLock::new(|| {
        [
            r"^[A-Za-z0-9_][A-Za-z0-9_.*=<>!~,|+ -]*$",
            r"^[A-Za-z0-9][A-Za-z0-9_.*=<>!~,\[\]+ -]*$",
            r"^[a-z0-9][a-z0-9+.-]+(=[A-Za-z0-9.+:~-]+)?$",
            r"(?i)\.(conda|d?deb|whl|zip|tar|t[bglx]z)\b",
            r"^python($|[ =<>!~])",
        ]
        .map(|pattern| Regex::new(pattern).expect("a valid pattern"))
    });
    let [conda, pip, apt, archive, python] = &*PATTERNS;
    for (key, specs, plain) in [
        ("conda", &packages.conda, conda),
        ("pip", &packages.pip, pip),
        ("apt", &packages.apt, apt),
    ] {
        if let Some(odd) = specs.iter().find(|spec| !plain.is_match(spec) || archive.is_match(spec))
        {
            return Some(format!(
                "`{odd}` in `packages.{key}`: only a name and a version are allowed"
            ));
        }
    }
    // uv runs the conda prefix's Python, to which any conda package can add code.
    let is_known = |spec: &&String| python.is_match(spec) || trusted.conda.contains(*spec);
    let new =
        packages.conda.iter().find(|spec| !is_known(spec)).filter(|_| !packages.pip.is_empty());
    new.map(|spec| {
        format!(
            "`packages.pip` together with the conda package `{spec}`, which the base does not use"
        )
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Choice, MatrixFile, Supply};

    fn cell(file: &str) -> PlannedCell {
        let supply = Supply::offline(&[]);
        let plan = MatrixFile::parse(file).unwrap().expand(&Choice::default(), &supply);
        plan.unwrap().cells.remove(0)
    }

    fn refusal(file: &str, base: &str) -> Option<String> {
        let mut own = cell(file);
        own.confine(false, &[&cell(base)].into_iter().collect());
        own.setup.refusal().map(str::to_owned)
    }

    #[test]
    fn untrusted_setups_are_allowed_limited_to_the_base_or_refused() {
        for file in [
            "packages.conda = ['zlib', 'fmt >=10,<12', 'libblas=*=*mkl']",
            "packages = { conda = 'python=3.12', pip = ['nvidia-ml-py[a,b]~=12.0'] }",
            "packages.apt = ['g++-11', 'libc6=2.36-9+deb12u1']",
            "axes.x = 'own'\ndefine.x.own.path = 'third-party'",
        ] {
            assert_eq!(refusal(file, ""), None);
        }
        for file in [
            "axes.os = 'own'\ndefine.os.own.image = 'example.org/team/os:1'",
            "packages = { conda = 'zlib', pip = 'six' }",
        ] {
            assert_eq!((refusal(file, "").is_some(), refusal(file, file)), (true, None), "{file}");
        }
        for file in [
            "axes.os = 'own'\ndefine.os.own.path = '/srv/os'",
            "axes.os = 'own'\ndefine.os.own.image = './os.sif'",
            "axes.x = 'own'\ndefine.x.own.path = '/srv/x'",
            "axes.x = 'own'\ndefine.x.own.modules = 'x'",
            "packages.conda = 'other::zlib'",
            "packages.conda = 'zlib[channel=other]'",
            "packages.conda = 'https://example.org/zlib-1-0.conda'",
            "packages.pip = 'six @ https://example.org/six'",
            "packages.pip = './six'",
            "packages.pip = 'six-1.tar.gz'",
            "packages.apt = './own.deb'",
            "packages.apt = 'hello,/srv/own'",
            "axes.x = '-o'\npackages.apt = '${x}'",
        ] {
            assert!(refusal(file, file).is_some(), "{file}");
        }
    }
}
