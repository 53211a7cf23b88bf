//! Pins a requested tool to a release that a source or a node has, or names the nearest release.

use itertools::Itertools;
use kernelyard_model::{
    Family, Layout, Os, Place, Source, SourceKind, Toolkit, Version, recipes::RECIPES, sources_of,
};

use crate::{Supply, config::extremes::Extreme, expansion::supply::Obstacle};

/// Which release of a tool a value asks for.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Wanted {
    /// Whichever release the OS has, or else the newest.
    Any,
    /// The newest release of a series.
    Series(Version),
    Extreme(Extreme),
}

impl Wanted {
    /// Splits a value such as `cuda-12.9`, `gcc-newest` or `3.28` into a name and a release.
    pub(crate) fn split(value: &str) -> (&str, Self) {
        match (Extreme::split(value), Version::split(value)) {
            (Some((name, extreme)), _) => (name, Self::Extreme(extreme)),
            (None, (name, version)) => (name, version.map_or(Self::Any, Self::Series)),
        }
    }

    pub(crate) fn series(&self) -> Option<&Version> {
        match self {
            Self::Series(series) => Some(series),
            Self::Any | Self::Extreme(_) => None,
        }
    }

    /// A release candidate is admitted only by its full name.
    fn admits(&self, release: &Version) -> bool {
        match release.is_candidate() {
            true => self.series() == Some(release),
            false => self.series().is_none_or(|series| release.is_within(series)),
        }
    }
}

/// A request for a tool.
#[derive(Clone, Copy)]
pub(crate) struct Request<'a> {
    pub tool: &'a str,
    pub wanted: &'a Wanted,
    pub os: &'a Os,
    pub layout: Layout,
    /// For a compiler, the name of the source of the cell's toolkit.
    pub beside: Option<&'a str>,
}

/// A pinned release.
#[derive(Default)]
pub(crate) struct Pin<'a> {
    /// None if only the node can tell which release it has.
    pub version: Option<Version>,
    /// None if a node has the release, or if the agent is left to choose among the sources.
    pub source: Option<&'a Source>,
}

impl Pin<'_> {
    fn without_source(version: Option<Version>) -> Self {
        Self { version, source: None }
    }

    /// Returns the image that the release comes in, if it does.
    pub(crate) fn image(&self) -> Option<Os> {
        self.source?.image(self.version.as_ref()?)
    }
}

impl<'a> Supply<'a> {
    pub(super) fn sources_of(&self, tool: &str, beside: Option<&str>) -> Vec<&'a Source> {
        sources_of(
            tool,
            self.sources.iter().chain(self.own_nodes().flat_map(|node| &node.sources)),
            beside,
        )
    }

    /// Returns the catalogue's list of releases for a tool or a component, if it has one.
    pub(super) fn listed(&self, name: &str) -> Option<&'a Vec<Version>> {
        self.catalogue.ok()?.get(&self.platform.qualify(name))
    }

    pub(super) fn releases_in(
        &self,
        source: &'a Source,
    ) -> impl Iterator<Item = &'a Version> + Clone + use<'a> {
        let listed = source.listed_by.as_ref().and_then(|_| self.listed(&source.tool));
        listed
            .into_iter()
            .flatten()
            .filter(|release| source.is_in_range(release))
            .chain(source.stated())
    }

    /// Returns the releases of `tool` that any source has, on any OS.
    pub(crate) fn releases(&self, tool: &str) -> Vec<Version> {
        self.versions(tool, false)
    }

    pub(super) fn release_candidates(&self, tool: &str) -> Vec<Version> {
        self.versions(tool, true)
    }

    fn versions(&self, tool: &str, are_candidates: bool) -> Vec<Version> {
        let Some(recipe) = RECIPES.tools.get(tool) else { return Vec::new() };
        let sources = self.sources_of(tool, None).into_iter();
        let fitting = sources.filter(|source| {
            source.platforms.is_empty() || source.platforms.contains(&self.platform)
        });
        fitting
            .flat_map(|source| self.releases_in(source))
            .filter(|release| release.is_candidate() == are_candidates)
            .map(|release| release.truncated(recipe.precision))
            .collect()
    }

    /// Returns the newest release in the lock file that `wanted` admits. The file does not
    /// fix `oldest` and `newest`, which follow the sources.
    pub(super) fn locked(&self, tool: &str, wanted: &Wanted) -> Option<Version> {
        let lock = self.lock.filter(|_| !matches!(wanted, Wanted::Extreme(_)))?;
        let is_whole = |release: &&Version| release.parts() >= RECIPES.tools[tool].precision;
        let releases = lock
            .releases(tool, self.platform)
            .filter(is_whole)
            .filter(|release| wanted.admits(release));
        releases.max().cloned()
    }

    /// Pins a request to a release of one of the sources.
    pub(crate) fn pin(&self, request: Request) -> Result<Pin<'a>, Obstacle> {
        let Request { tool, wanted, os, layout, beside } = request;
        let mut sources = self.sources_of(tool, beside);
        sources.retain(|source| source.suits(Place { os, platform: self.platform, layout }));
        sources.retain(|source| {
            source.kind != SourceKind::Image || *os != Os::Host || self.can_replace_host(source)
        });
        let precision = RECIPES.tools[tool].precision;
        let offered = sources.iter().flat_map(|source| self.releases_in(source));
        let admitted = offered.clone().filter(|release| wanted.admits(release));
        let best = if *wanted == Wanted::Extreme(Extreme::Oldest) {
            admitted.min()
        } else {
            admitted.max()
        };
        let best = best.map(|release| release.truncated(precision));
        let source_of = |version: &Version| {
            sources
                .iter()
                .copied()
                .find(|source| self.releases_in(source).any(|release| release.is_within(version)))
        };
        // The lock file has only what is installed into the cache, and no packages of an OS.
        let is_lockable = |version: &Version| {
            sources.iter().any(|source| source.is_relocatable() && source.may_have(version))
        };
        let is_of_os =
            best.as_ref().and_then(source_of).is_some_and(|source| !source.is_relocatable());
        let locked = self.locked(tool, wanted).filter(|version| !is_of_os && is_lockable(version));
        let needs_catalogue = sources.iter().any(|source| source.listed_by.is_some()) && !is_of_os;
        let version = match (locked, self.catalogue, wanted.series()) {
            (Some(locked), ..) => locked,
            (None, Err(_), Some(exact)) if needs_catalogue && exact.parts() == precision => {
                exact.clone()
            }
            (None, Err(why), _) if needs_catalogue => {
                return Err(Obstacle::Unpinned(why.to_string()));
            }
            _ => best.ok_or_else(|| Obstacle::Absent(self.absence(request, offered)))?,
        };
        Ok(Pin { source: source_of(&version), version: Some(version) })
    }

    /// Whether an image may stand in for the nodes' own OS. A pool that has never started an agent
    /// may turn out to have the tool itself.
    fn can_replace_host(&self, source: &Source) -> bool {
        let image =
            source.versions().next().and_then(|version| source.image(&version)).unwrap_or_default();
        self.knows_all_nodes()
            && self.own_nodes().any(|node| node.sandboxes_for(&image).next().is_some())
    }

    fn knows_all_nodes(&self) -> bool {
        !self.nodes.is_empty() && self.nodes.iter().all(|node| node.cpus > 0)
    }

    fn absence<'v>(&self, request: Request, offered: impl Iterator<Item = &'v Version>) -> String {
        let Request { tool, wanted, os, beside, .. } = request;
        let platform = if self.platform.is_implied() {
            String::new()
        } else {
            format!(" for {}", self.platform)
        };
        let series = wanted.series().map(|series| format!(" {series}")).unwrap_or_default();
        let offered =
            offered.map(|release| release.truncated(RECIPES.tools[tool].precision)).collect_vec();
        let nearest =
            wanted.series().map(|series| nearest(offered.iter(), series)).unwrap_or_default();
        let sources = self.sources_of(tool, beside);
        if let Some(toolkit) = sources.first().and_then(|source| source.beside.as_ref()) {
            return format!(
                "no source has {tool}{series} for the toolkit from {toolkit}, which works only with its OS's compilers{nearest}"
            );
        }
        let has_it = |source: &&Source| {
            source.stated().any(|release| wanted.admits(release))
                && (source.platforms.is_empty() || source.platforms.contains(&self.platform))
        };
        let systems = sources.into_iter().filter(has_it).flat_map(|source| &source.os);
        match systems.filter(|own| **own != os.to_string()).sorted().dedup().join(", ").as_str() {
            "" => format!("no source has {tool}{series}{platform}{nearest}"),
            systems => format!(
                "no source has {tool}{series}{platform} on {os}{nearest}; it is available with the `os` {systems}"
            ),
        }
    }

    /// Pins a toolkit. The nodes' own toolkits, and the one that an OS comes with, precede the sources.
    pub(crate) fn toolkit(&self, family: Family, request: Request) -> Result<Pin<'a>, Obstacle> {
        let Request { tool, wanted, os, layout, .. } = request;
        let named = Toolkit { family, version: wanted.series().cloned() };
        let may_be_there = layout == Layout::Standard
            && !family.kit().places.is_empty()
            && !matches!(wanted, Wanted::Extreme(_));
        let as_named = || Pin::without_source(named.version.clone());
        let is_default = |source: &&Source| {
            source.default && source.suits(Place { os, platform: self.platform, layout })
        };
        match os {
            Os::BuiltIn(_)
                if *wanted == Wanted::Any
                    && let Some(source) =
                        self.sources_of(tool, None).into_iter().find(is_default) =>
            {
                Ok(Pin { version: source.versions().max(), source: Some(source) })
            }
            _ if !may_be_there || matches!(os, Os::BuiltIn(_)) => self.pin(request),
            Os::Host if let Some(own) = self.own_toolkit(&named) => {
                Ok(Pin::without_source(Some(own)))
            }
            _ if *wanted == Wanted::Any => Ok(as_named()),
            Os::Host if family.is_installable() => self.pin(request),
            // A node that has yet to connect, or a user-defined OS, may have a release that no source has.
            _ if family.is_installable() || *os == Os::Host && self.knows_all_nodes() => {
                Ok(self.pin(request).unwrap_or_else(|_| as_named()))
            }
            _ => Ok(as_named()),
        }
    }

    /// Pins a compiler. Only NVIDIA's HPC SDK is looked for on the nodes and in user-defined systems.
    pub(crate) fn compiler(&self, request: Request) -> Result<Pin<'a>, Obstacle> {
        let series = request
            .wanted
            .series()
            .filter(|_| request.tool == "nvhpc" && !matches!(request.os, Os::BuiltIn(_)));
        let Some(series) = series else { return self.pin(request) };
        let own = self.own_nodes().flat_map(|node| &node.nvhpc).filter(|own| own.is_within(series));
        Ok(match own.max().filter(|_| *request.os == Os::Host) {
            Some(own) => Pin::without_source(Some(own.clone())),
            None => self.pin(request).unwrap_or_else(|_| Pin::without_source(Some(series.clone()))),
        })
    }

    /// Returns the newest version that matches `wanted` among the nodes' own toolkits.
    pub(crate) fn own_toolkit(&self, wanted: &Toolkit) -> Option<Version> {
        let own = self.own_nodes().filter_map(|node| node.toolkit(wanted, &[]));
        own.map(|own| &own.version).max().cloned()
    }
}

/// Formats the releases just below and above `wanted`, as in ` (nearest: 12.6 and 12.9)`.
pub(super) fn nearest<'a>(
    known: impl Iterator<Item = &'a Version> + Clone,
    wanted: &Version,
) -> String {
    let older = known.clone().filter(|&release| release < wanted).max();
    let newer = known.filter(|&release| release > wanted).min();
    match older.into_iter().chain(newer).join(" and ").as_str() {
        "" => String::new(),
        neighbours => format!(" (nearest: {neighbours})"),
    }
}
