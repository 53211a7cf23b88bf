//! Reading git's trees into manifests, and their files into a scratch folder.

use std::{
    collections::{BTreeMap, HashMap},
    fs::{self, File},
    io::{self, BufRead, BufReader, Read},
    path::{Path, PathBuf},
    process::Stdio,
};

use crate::{
    Digest, Error, MAX_FILE_BYTES, MAX_FILES, MAX_TOTAL_BYTES, Manifest, git, manifest::Entry,
};

/// A few trees that hold each other many times over make an endless list.
const MAX_LISTING_BYTES: usize = MAX_FILES * 512;

/// A commit's snapshot.
#[derive(Default)]
pub struct Export {
    pub manifest: Manifest,
    /// Its blobs that no earlier one had.
    pub files: BTreeMap<Digest, PathBuf>,
    bytes: u64,
}

pub(crate) struct Submodule {
    /// In the snapshot.
    pub path: String,
    pub commit: String,
}

pub(crate) struct Trees {
    /// Where the files that it reads are put, named by their digests.
    scratch: PathBuf,
    /// By git's name for them.
    known: HashMap<String, Digest>,
}

impl Trees {
    pub(crate) fn new(scratch: &Path) -> Self {
        Self { scratch: scratch.to_owned(), known: HashMap::new() }
    }

    /// Adds `tree`, as git sees it from `folder`, under `prefix`. Its submodules are left to the caller.
    pub(crate) fn add(
        &mut self,
        export: &mut Export,
        (folder, tree): (&Path, &str),
        prefix: &str,
    ) -> Result<Vec<Submodule>, Error> {
        let lacking =
            || Error::History(format!("git finds no {tree} in {}; fetch it", folder.display()));
        let listing = git::at_most(folder, &["ls-tree", "-r", "-z", tree], "", MAX_LISTING_BYTES);
        let listing = listing.ok_or_else(lacking)?;
        if listing.len() > MAX_LISTING_BYTES {
            return Err(Error::TooLarge);
        }
        let listing =
            String::from_utf8(listing).map_err(|_| Error::NotUtf8(format!("{prefix}*").into()))?;
        let entries = listing.split_terminator('\0').filter_map(|line| {
            let (about, name) = line.split_once('\t')?;
            Some((about.split(' ').next()?, about.rsplit(' ').next()?, format!("{prefix}{name}")))
        });
        let (modules, files): (Vec<_>, Vec<_>) = entries.partition(|(mode, ..)| *mode == "160000");
        if export.manifest.entries.len() + files.len() > MAX_FILES {
            return Err(Error::TooLarge);
        }
        let unknown = files.iter().filter(|(_, id, _)| !self.known.contains_key(*id));
        let unknown: BTreeMap<_, _> = unknown.map(|(_, id, name)| (*id, name.as_str())).collect();
        self.read(export, folder, &unknown)?;

        for (mode, id, name) in files {
            let digest = self.known[id].clone();
            let path = self.scratch.join(digest.as_str());
            let entry = match mode {
                "120000" => {
                    let target = String::from_utf8(fs::read(&path).map_err(Error::at(&path))?);
                    Entry::Link(target.map_err(|_| Error::NotUtf8(name.clone().into()))?)
                }
                "100755" => Entry::Executable(digest),
                _ => Entry::File(digest),
            };
            export.manifest.entries.insert(name, entry);
        }
        let module =
            |(_, commit, path): (_, &str, _)| Submodule { path, commit: commit.to_owned() };
        Ok(modules.into_iter().map(module).collect())
    }

    /// Copies these objects, each with the name of a file that it is, into the scratch folder.
    fn read(
        &mut self,
        export: &mut Export,
        folder: &Path,
        objects: &BTreeMap<&str, &str>,
    ) -> Result<(), Error> {
        let list = self.scratch.join("wanted");
        let start = || {
            fs::write(&list, objects.keys().flat_map(|id| [id, "\n"]).collect::<String>())?;
            git::command(folder, &["cat-file", "--batch"])
                .stdin(File::open(&list)?)
                .stdout(Stdio::piped())
                .spawn()
        };
        let mut git = start().map_err(Error::at(folder))?;
        let mut answers = BufReader::new(git.stdout.take().expect("it is piped"));
        let copy = |(id, name): (&&str, &&str)| {
            let blob = next_blob(&mut answers).map_err(Error::at(name))?;
            let blob = blob.ok_or_else(|| Error::FileTooLarge(name.into()))?;
            export.bytes += blob.len() as u64;
            if export.bytes > MAX_TOTAL_BYTES {
                return Err(Error::TooLarge);
            }
            let digest = Digest::of(&blob);
            let path = self.scratch.join(digest.as_str());
            fs::write(&path, blob).map_err(Error::at(&path))?;
            self.known.insert((*id).to_owned(), digest.clone());
            export.files.insert(digest, path);
            Ok(())
        };
        let copied = objects.iter().try_for_each(copy);
        drop(answers);
        git.wait().map_err(Error::at(folder))?;
        copied
    }
}

/// Reads `ID blob SIZE`, a line break, the bytes and another line break; unless it is too large.
fn next_blob(answers: &mut impl BufRead) -> io::Result<Option<Vec<u8>>> {
    let mut header = String::new();
    answers.read_line(&mut header)?;
    let size = header.trim().rsplit(' ').next().and_then(|size| size.parse::<u64>().ok());
    let size = size.ok_or_else(|| io::Error::other(format!("git says: {}", header.trim())))?;
    if size > MAX_FILE_BYTES {
        return Ok(None);
    }
    let mut blob = vec![0; size as usize];
    answers.read_exact(&mut blob)?;
    io::copy(&mut answers.take(1), &mut io::sink())?;
    Ok(Some(blob))
}
