//! The manifest that lists a snapshot's files by digest.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt, fs,
    io::{self, Read},
    path::Path,
    str::FromStr,
};

use serde::{Deserialize, Serialize};
use sha2::{Digest as _, Sha256};

use crate::{Error, MAX_FILE_BYTES, MAX_FILES, MAX_TOTAL_BYTES};

/// The SHA-256 of a blob, in lower-case hex, and so safe as a file name.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct Digest(String);

impl Digest {
    pub fn of(bytes: &[u8]) -> Self {
        Self(hex::encode(Sha256::digest(bytes)))
    }

    pub(crate) fn of_file(path: &Path) -> io::Result<Self> {
        // Limit the read, because a file may grow faster than it is read.
        let mut file = fs::File::open(path)?.take(MAX_FILE_BYTES + 1);
        let (mut hash, mut buffer) = (Sha256::new(), [0; 1 << 16]);
        while let length @ 1.. = file.read(&mut buffer)? {
            hash.update(&buffer[..length]);
        }
        Ok(Self(hex::encode(hash.finalize())))
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl TryFrom<String> for Digest {
    type Error = Error;

    fn try_from(text: String) -> Result<Self, Error> {
        let is_hex =
            text.len() == 64 && text.bytes().all(|c| matches!(c, b'0'..=b'9' | b'a'..=b'f'));
        if is_hex {
            Ok(Self(text))
        } else {
            Err(Error::Malformed(format!("{text:?} is not a digest")))
        }
    }
}

impl FromStr for Digest {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        text.to_owned().try_into()
    }
}

impl fmt::Display for Digest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// The files of a snapshot. Like a git tree, it has no times or owners, so equal trees have equal
/// manifests.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Manifest {
    pub(crate) entries: BTreeMap<String, Entry>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Entry {
    File(Digest),
    Executable(Digest),
    Link(String),
}

impl Entry {
    pub(crate) fn blob(&self) -> Option<&Digest> {
        match self {
            Self::File(digest) | Self::Executable(digest) => Some(digest),
            Self::Link(_) => None,
        }
    }
}

impl Manifest {
    /// Returns the path and the digest of each file.
    pub fn files(&self) -> impl Iterator<Item = (&str, &Digest)> {
        self.entries.iter().filter_map(|(name, entry)| Some((name.as_str(), entry.blob()?)))
    }

    /// Returns the paths that differ from `other`, and those that do not. Git's own files are in neither list.
    pub fn compare(&self, other: &Self) -> (Vec<String>, Vec<String>) {
        let paths: BTreeSet<_> = self.entries.keys().chain(other.entries.keys()).collect();
        let paths =
            paths.into_iter().filter(|path| !path.split('/').any(|part| part == ".git")).cloned();
        paths.partition(|path| self.entries.get(path) != other.entries.get(path))
    }

    pub fn encode(&self) -> Vec<u8> {
        serde_json::to_vec(self).expect("a manifest is plain data")
    }

    /// Parses and joins the parts of a manifest, and rejects it if unpacking could write outside
    /// the target folder.
    pub fn decode(parts: &[impl AsRef<[u8]>]) -> Result<Self, Error> {
        let mut entries = Vec::new();
        for part in parts {
            let part: Self = serde_json::from_slice(part.as_ref())
                .map_err(|error| Error::Malformed(error.to_string()))?;
            entries.extend(part.entries);
            if entries.len() > MAX_FILES {
                return Err(Error::TooLarge);
            }
        }
        let manifest = Self { entries: entries.into_iter().collect() };
        let climbs = |path: &&str| path.split('/').any(|part| ["", ".", ".."].contains(&part));
        let is_also_file = |folder: &&str| manifest.entries.contains_key(*folder);
        let unsafe_path = manifest.entries.keys().map(String::as_str).find(climbs);
        match unsafe_path.or_else(|| manifest.folders().into_iter().find(is_also_file)) {
            Some(path) => Err(Error::Malformed(format!("{path:?} may lead outside the tree"))),
            None => Ok(manifest),
        }
    }

    /// Returns the number of files and symlinks.
    pub fn count(&self) -> usize {
        self.entries.len()
    }

    pub fn digest_of(&self, path: &str) -> Option<&Digest> {
        self.entries.get(path)?.blob()
    }

    /// Gives the file at `path` other contents, and keeps its mode.
    pub fn replace(&mut self, path: &str, contents: Digest) {
        if let Some(Entry::File(digest) | Entry::Executable(digest)) = self.entries.get_mut(path) {
            *digest = contents;
        }
    }

    /// Returns the path of each folder. The top folder's path is empty.
    pub fn folders(&self) -> BTreeSet<&str> {
        let mut folders = BTreeSet::from([""]);
        for mut path in self.entries.keys().map(String::as_str) {
            while let Some((parent, _)) =
                path.rsplit_once('/').filter(|(parent, _)| folders.insert(parent))
            {
                path = parent;
            }
        }
        folders
    }

    /// Returns a digest of all that a program can learn without reading a file, except for sizes:
    /// the names, the modes and the targets of symlinks.
    pub fn listing_digest(&self) -> Digest {
        let mut listing = Vec::new();
        for (name, entry) in &self.entries {
            let (kind, target) = match entry {
                Entry::File(_) => ("f", ""),
                Entry::Executable(_) => ("x", ""),
                Entry::Link(target) => ("l", target.as_str()),
            };
            [name, "\0", kind, target, "\0"]
                .iter()
                .for_each(|text| listing.extend(text.as_bytes()));
        }
        Digest::of(&listing)
    }

    pub fn blobs(&self) -> BTreeSet<&Digest> {
        self.entries.values().filter_map(Entry::blob).collect()
    }

    /// Rejects a tree that would exceed the size limit once unpacked. A blob counts once for each
    /// file that has it.
    pub fn check_size(&self, size_of: impl Fn(&Digest) -> u64) -> Result<(), Error> {
        let total: u64 = self.entries.values().filter_map(Entry::blob).map(size_of).sum();
        (total <= MAX_TOTAL_BYTES).then_some(()).ok_or(Error::TooLarge)
    }
}

/// Converts a path to the UTF-8 string that a manifest needs.
pub(crate) fn utf8(path: &Path) -> Result<String, Error> {
    path.to_str().map(str::to_owned).ok_or_else(|| Error::NotUtf8(path.to_owned()))
}
