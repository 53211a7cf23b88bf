//! Looks up which releases of a toolkit have a header, a symbol, a field, a library or a CMake
//! target. `index/generate.py` writes the data from the toolkits' packages.

use std::{collections::BTreeMap, sync::LazyLock};

use itertools::Itertools;
use kernelyard_model::Version;

const INDEXES: [(&str, &str); 2] =
    [("cuda", include_str!("../index/cuda.txt")), ("rocm", include_str!("../index/rocm.txt"))];

/// The documented replacement for each removed name. A key that ends in `*` matches by prefix.
static REPLACEMENTS: LazyLock<BTreeMap<String, String>> = LazyLock::new(|| {
    toml::from_str(include_str!("../index/replacements.toml")).expect("valid replacements")
});

/// A name in the index.
pub(crate) struct Known {
    pub name: String,
    pub kind: &'static str,
    pub toolkit: &'static str,
    /// The part of the toolkit that has the name, such as `cublas`. The runtime is called `cuda`
    /// or `rocm`.
    pub part: &'static str,
    /// The header that declares a symbol.
    pub header: Option<&'static str>,
    /// Whose release numbers `releases` has: CUDA's, ROCm's, cuDNN's or NCCL's.
    product: &'static str,
    /// The part's releases, oldest first. `13.0=3.0` is CUDA 13.0, which has CCCL 3.0.
    releases: Vec<&'static str>,
    /// The positions in `releases` of the first and the last release that have the name.
    first: usize,
    last: usize,
}

/// Two neighbouring releases in the index, of which only one has the name.
pub(crate) struct Boundary<'a> {
    known: &'a Known,
    with: usize,
    without: usize,
}

impl Known {
    /// Finds `name` among the names of one kind: `header`, `symbol`, `field`, `library` or `target`.
    /// Thrust and NCCL have the same names in both toolkits, and then `preferred` wins.
    pub(crate) fn find(kind: &str, name: &str, preferred: &str) -> Option<Self> {
        let line = format!("\n{name}\n");
        let indexes = INDEXES.iter().sorted_by_key(|(toolkit, _)| *toolkit != preferred);
        let mut places = indexes.flat_map(|&(toolkit, index)| {
            index.match_indices(&line).map(move |(at, _)| (toolkit, &index[..at]))
        });
        places.find_map(|(toolkit, before)| {
            let heading = |start: &str| {
                before.rsplit_once(start)?.1.lines().next().map(|line| line.split(' '))
            };
            let (mut group, mut part) = (heading("\n[")?, heading("\n[part ")?);
            let (found, first, last) = group.next_tuple()?;
            let ((part, product), releases) = (part.next_tuple()?, part.collect_vec());
            let position = |wanted| releases.iter().position(|release| number(release) == wanted);
            let (first, last, header) = (position(first)?, position(last)?, group.next());
            let name = name.to_owned();
            (found == kind).then_some(Self {
                name,
                kind: found,
                toolkit,
                part,
                header,
                product,
                releases,
                first,
                last,
            })
        })
    }

    /// Whether the toolkit's `release` is known to have the name.
    pub(crate) fn is_in(&self, release: Option<&Version>) -> bool {
        self.comparable(release)
            .is_some_and(|own| self.version(self.first) <= *own && *own <= self.version(self.last))
    }

    /// Returns the change that explains why `release` lacks the name. If the release is unknown, a
    /// removal is the likelier explanation.
    pub(crate) fn boundary(&self, release: Option<&Version>) -> Option<Boundary<'_>> {
        let own = self.comparable(release);
        let is_removed = self.last + 1 < self.releases.len()
            && own.is_none_or(|own| *own > self.version(self.last));
        let is_added = self.first > 0 && own.is_none_or(|own| *own < self.version(self.first));
        let removal = is_removed.then(|| (self.last, self.last + 1));
        let (with, without) = removal.or_else(|| is_added.then(|| (self.first, self.first - 1)))?;
        Some(Boundary { known: self, with, without })
    }

    pub(crate) fn replacement(&self) -> Option<&'static str> {
        let applies = |key: &str| {
            key.strip_suffix('*').map_or(key == self.name, |start| self.name.starts_with(start))
        };
        REPLACEMENTS
            .iter()
            .filter(|(key, _)| applies(key))
            .map(|(_, text)| text.as_str())
            .next_back()
    }

    /// Whether the part has the toolkit's release numbers, as cuDNN and NCCL do not.
    fn follows_toolkit(&self) -> bool {
        self.product.eq_ignore_ascii_case(self.toolkit)
    }

    fn comparable<'v>(&self, release: Option<&'v Version>) -> Option<&'v Version> {
        release.filter(|_| self.follows_toolkit())
    }

    fn version(&self, position: usize) -> Version {
        number(self.releases[position]).parse().expect("the index has valid releases")
    }

    fn title(&self, position: usize) -> String {
        match self.releases[position].split_once('=') {
            Some((release, cccl)) => format!("{} {release} (CCCL {cccl})", self.product),
            None => format!("{} {}", self.product, self.releases[position]),
        }
    }
}

impl Boundary<'_> {
    pub(crate) fn is_removal(&self) -> bool {
        self.with < self.without
    }

    /// Returns the end of a sentence about the name, such as "was removed in CUDA 13.0".
    pub(crate) fn clause(&self) -> String {
        let Self { known, with, without } = *self;
        // The index has every release of CUDA, but only some of ROCm.
        let [older, newer] =
            [with.min(without), with.max(without)].map(|at| number(known.releases[at]));
        let follows = |((major, minor), (next_major, next_minor)): ((&str, &str), (&str, &str))| {
            next_minor == "0"
                || major == next_major
                    && minor.parse::<u32>().ok().map(|minor| minor + 1) == next_minor.parse().ok()
        };
        let is_exact = known.toolkit == "cuda"
            || older.split_once('.').zip(newer.split_once('.')).is_some_and(follows);
        match (is_exact, self.is_removal()) {
            (true, true) => format!("was removed in {}", known.title(without)),
            (true, false) => format!("was added in {}", known.title(with)),
            (false, _) => {
                format!("is in {}, but not in {}", known.title(with), known.title(without))
            }
        }
    }

    /// Returns the releases that have the name, as a value for the `toolkit` axis.
    pub(crate) fn toolkits(&self) -> Option<String> {
        let (known, sign) = (self.known, if self.is_removal() { "<=" } else { ">=" });
        known
            .follows_toolkit()
            .then(|| format!("{} {sign}{}", known.toolkit, number(known.releases[self.with])))
    }

    /// Returns the nearest release that has the name, such as "CUDA 12.9".
    pub(crate) fn nearest(&self) -> String {
        format!("{} {}", self.known.product, number(self.known.releases[self.with]))
    }
}

fn number(release: &str) -> &str {
    release.split_once('=').map_or(release, |(number, _)| number)
}
