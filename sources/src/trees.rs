//! Turns the files that git has checked out into a manifest, and into blobs in a scratch folder.

use std::{
    collections::{BTreeMap, HashMap},
    fs,
    path::{Path, PathBuf},
};

use jiff::Timestamp;

use crate::{
    Digest, Error, MAX_FILE_BYTES, MAX_FILES, MAX_TOTAL_BYTES, Manifest,
    checkout::{Checkout, Conversion, Filters},
    git::Settings,
    git_folder::{self, GitFolders},
    manifest::{Entry, utf8},
    repository::{Kind, Repository, Tracked},
};

/// A commit's snapshot.
#[derive(Default)]
pub struct Export {
    pub manifest: Manifest,
    /// The blobs that no earlier export had, with their paths in the scratch folder.
    pub files: BTreeMap<Digest, PathBuf>,
    /// The committer's date.
    pub committed_at: Option<Timestamp>,
    bytes: u64,
}

impl Export {
    /// Returns the path of the content of the file `name`, or None if an earlier export had that
    /// content.
    pub fn file(&self, name: &str) -> Option<&PathBuf> {
        self.files.get(self.manifest.entries.get(name)?.blob()?)
    }
}

/// A folder of a commit, and where it goes in a snapshot.
pub(crate) struct Part {
    pub commit: String,
    /// The folder's path from the top of the commit's repository.
    pub folder: PathBuf,
    pub destination: PathBuf,
}

impl Part {
    /// Returns the path in the snapshot for an entry of this part.
    pub(crate) fn place_of(&self, entry: &Tracked) -> Option<PathBuf> {
        Some(self.destination.join(entry.path.strip_prefix(&self.folder).ok()?))
    }

    pub(crate) fn submodule(&self, entry: Tracked) -> Self {
        let destination = self.place_of(&entry).unwrap_or_default();
        Self { commit: entry.id, folder: PathBuf::new(), destination }
    }
}

pub(crate) struct Trees {
    /// The folder for the blobs, which are named by their digests.
    pub scratch: PathBuf,
    /// The digests of the files written so far, by repository, blob id and conversion. Most files
    /// are the same from commit to commit.
    known: HashMap<PathBuf, HashMap<(String, Conversion), Digest>>,
}

impl Trees {
    pub(crate) fn new(scratch: &Path) -> Self {
        Self { scratch: scratch.to_owned(), known: HashMap::new() }
    }

    /// Adds the files of `part` to `export`. Returns the part's submodules, which the caller must
    /// add.
    pub(crate) fn add_commit(
        &mut self,
        export: &mut Export,
        (repository, part): (&Repository, &Part),
        filters: Filters,
        lfsconfig: &Settings,
    ) -> Result<Vec<Tracked>, Error> {
        let entries = repository.tree(&part.commit, &part.folder)?;
        let files = entries.iter().filter(|entry| entry.kind != Kind::Submodule);
        let files: Vec<_> = files.filter_map(|file| Some((part.place_of(file)?, file))).collect();
        if export.manifest.entries.len() + files.len() > MAX_FILES {
            return Err(Error::TooLarge);
        }
        let checkout = Checkout::new(repository, &entries, filters, lfsconfig, &self.scratch)?;
        self.add_files(export, &checkout, &files)?;
        let is_submodule =
            |entry: &Tracked| entry.kind == Kind::Submodule && entry.path.starts_with(&part.folder);
        Ok(entries.into_iter().filter(is_submodule).collect())
    }

    /// Whether the project in `export` seems to use git.
    pub(crate) fn wants_git_folders(&self, export: &Export) -> bool {
        git_folder::is_wanted(&export.manifest, |_, digest| self.scratch.join(digest.as_str()))
    }

    pub(crate) fn git_folders<'a>(
        &'a self,
        Export { manifest, files, .. }: &'a mut Export,
    ) -> GitFolders<'a> {
        GitFolders { manifest, files, scratch: &self.scratch, is_dirty: false }
    }

    /// Checks out `files` and adds them to `export`. Each file comes with its path in the snapshot.
    pub(crate) fn add_files(
        &mut self,
        export: &mut Export,
        checkout: &Checkout,
        files: &[(PathBuf, &Tracked)],
    ) -> Result<(), Error> {
        let known = self.known.entry(checkout.repository.git_dir.clone()).or_default();
        let key = |file: &Tracked| (file.id.clone(), checkout.conversion(file));
        let mut unknown = HashMap::new();
        for &(_, file) in files.iter().filter(|(_, file)| !known.contains_key(&key(file))) {
            unknown.entry(key(file)).or_insert(file);
        }
        let mut unknown: Vec<_> = unknown.into_values().collect();
        unknown.sort_by_key(|file| &file.path);
        checkout.write(&unknown, MAX_TOTAL_BYTES - export.bytes)?;

        for file in unknown {
            // Check the size again, because a filter may have enlarged the file.
            let written = checkout.place_of(file);
            let size = written.metadata().map_err(Error::at(&written))?.len();
            export.bytes += size;
            if size > MAX_FILE_BYTES {
                return Err(Error::FileTooLarge(file.path.clone()));
            } else if export.bytes > MAX_TOTAL_BYTES {
                return Err(Error::TooLarge);
            }
            let digest = Digest::of_file(&written).map_err(Error::at(&written))?;
            let blob = self.scratch.join(digest.as_str());
            fs::rename(&written, &blob).map_err(Error::at(&blob))?;
            known.insert(key(file), digest.clone());
            export.files.insert(digest, blob);
        }
        for (name, file) in files {
            let digest = known[&key(file)].clone();
            let entry = match file.kind {
                Kind::Link => {
                    let blob = self.scratch.join(digest.as_str());
                    let target = String::from_utf8(fs::read(&blob).map_err(Error::at(&blob))?);
                    Entry::Link(target.map_err(|_| Error::NotUtf8(name.clone()))?)
                }
                Kind::Executable => Entry::Executable(digest),
                _ => Entry::File(digest),
            };
            export.manifest.entries.insert(utf8(name)?, entry);
        }
        Ok(())
    }
}
