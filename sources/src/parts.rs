//! Stores a large manifest in parts, so that an edit changes one part and the short list of them.

use serde::{Deserialize, Serialize};

use crate::{Digest, Error, MAX_FILES, Manifest};

/// A manifest with at most this many entries is stored as one blob.
const MOST_IN_ONE_BLOB: usize = 1024;
const FEWEST_IN_A_PART: usize = 64;

#[derive(Serialize, Deserialize)]
struct List {
    parts: Vec<Digest>,
}

impl Manifest {
    /// Returns the blobs that store the manifest. The last one's digest names the source.
    pub fn to_blobs(&self) -> Vec<(Digest, Vec<u8>)> {
        let named = |blob: Vec<u8>| (Digest::of(&blob), blob);
        if self.entries.len() <= MOST_IN_ONE_BLOB {
            return vec![named(self.encode())];
        }
        let (mut blobs, mut part) = (Vec::new(), Self::default());
        for (name, entry) in &self.entries {
            // One name in 256 begins a part, so that a new file does not shift the later parts.
            let begins_part = || Digest::of(name.as_bytes()).as_str().starts_with("00");
            if part.entries.len() >= FEWEST_IN_A_PART && begins_part() {
                blobs.push(named(std::mem::take(&mut part).encode()));
            }
            part.entries.insert(name.clone(), entry.clone());
        }
        blobs.push(named(part.encode()));
        let list = List { parts: blobs.iter().map(|(digest, _)| digest.clone()).collect() };
        blobs.push(named(serde_json::to_vec(&list).expect("a list is plain data")));
        blobs
    }

    /// Returns the blobs that [`Self::decode`] needs, given the `blob` that names a source.
    pub fn parts(source: &Digest, blob: &[u8]) -> Result<Vec<Digest>, Error> {
        match serde_json::from_slice(blob) {
            Ok(List { parts }) if parts.len() > MAX_FILES / FEWEST_IN_A_PART + 1 => {
                Err(Error::TooLarge)
            }
            Ok(List { parts }) => Ok(parts),
            Err(_) => Ok(vec![source.clone()]),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashMap;

    use super::*;
    use crate::manifest::Entry;

    #[test]
    fn an_edit_to_a_large_source_changes_a_small_share_of_its_manifest() {
        let file = |text: &str| Entry::File(Digest::of(text.as_bytes()));
        let names = (0..10_000).map(|number| format!("src/{}/{number}.h", number % 50));
        let mut manifest = Manifest { entries: names.map(|name| (name, file("old"))).collect() };
        let before: HashMap<_, _> = manifest.to_blobs().into_iter().collect();
        manifest.entries.insert("src/0/new.h".to_owned(), file("new"));
        let after = manifest.to_blobs();

        let new = after.iter().filter(|(digest, _)| !before.contains_key(digest));
        assert!(new.map(|(_, blob)| blob.len()).sum::<usize>() < manifest.encode().len() / 5);
        let (source, list) = after.last().unwrap();
        let stored: HashMap<_, _> = after.iter().cloned().collect();
        let parts = Manifest::parts(source, list).unwrap();
        let parts: Vec<_> = parts.iter().map(|part| &stored[part]).collect();
        assert_eq!(Manifest::decode(&parts).unwrap(), manifest);
    }
}
