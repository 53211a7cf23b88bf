//! Snapshots of past commits, read from git's objects. The working tree is never touched.

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    fs::{self, File},
    io::{self, BufRead, BufReader, Read},
    path::{Path, PathBuf},
    process::Stdio,
};

use crate::{Digest, Error, MAX_FILE_BYTES, MAX_FILES, Manifest, git, manifest::Entry};

const MAX_COMMITS: usize = 1000;

/// The past of one folder of a repository.
pub struct History {
    folder: PathBuf,
    /// Where the files that it reads are put, named by their digests.
    scratch: PathBuf,
    /// By git's name for them.
    known: HashMap<String, Digest>,
    /// The submodules that a snapshot went without, since the working tree has done away with them.
    pub lost_modules: Vec<String>,
}

impl History {
    pub fn new(folder: &Path, scratch: &Path) -> Self {
        Self {
            folder: folder.to_owned(),
            scratch: scratch.to_owned(),
            known: HashMap::new(),
            lost_modules: Vec::new(),
        }
    }

    /// The full id of what `name` stands for.
    pub fn commit(&self, name: &str) -> Result<String, Error> {
        let commit = format!("{name}^{{commit}}");
        let id = git::line(&self.folder, &["rev-parse", "--verify", "--end-of-options", &commit]);
        id.ok_or_else(|| {
            Error::History(format!("git knows no commit `{name}` in {}", self.folder.display()))
        })
    }

    /// Where the working tree's commit has left `name`; then the commits before that, the newest first.
    pub fn base_and_ancestors(&self, name: &str) -> Result<Vec<String>, Error> {
        let ends = [self.commit(name)?, self.commit("HEAD")?];
        let base = git::line(&self.folder, &["merge-base", &ends[0], &ends[1]]).ok_or_else(|| {
            Error::History(format!(
                "git finds no commit that HEAD and `{name}` share; if the clone is shallow, fetch all of it"
            ))
        })?;
        let most = format!("--max-count={MAX_COMMITS}");
        let all =
            git::line(&self.folder, &["rev-list", "--topo-order", &most, &base]).unwrap_or(base);
        Ok(all.lines().map(str::to_owned).collect())
    }

    /// The text of a file of the folder, if `commit` has that.
    pub fn text(&self, commit: &str, name: &str) -> Option<String> {
        String::from_utf8(git::output(
            &self.folder,
            &["cat-file", "blob", &format!("{commit}:./{name}")],
        )?)
        .ok()
    }

    /// The commits from the older of two to the newer, along first parents; and whether `from` is the newer.
    pub fn span(&self, from: &str, to: &str) -> Result<(Vec<String>, bool), Error> {
        let mut ends = [self.commit(from)?, self.commit(to)?];
        let base = git::line(&self.folder, &["merge-base", &ends[0], &ends[1]]);
        let is_backwards = Some(&ends[0]) != base.as_ref();
        ends.sort_by_key(|end| Some(end) != base.as_ref());
        let [older, newer] = ends;
        if Some(&older) != base.as_ref() {
            return Err(Error::History(format!(
                "neither of `{from}` and `{to}` descends from the other"
            )));
        }
        let range = format!("{older}..{newer}");
        let list = |how| {
            git::line(&self.folder, &["rev-list", how, "--reverse", &range]).unwrap_or_default()
        };
        // If the older was merged in from the side, what came before that merge does not have it.
        let (line, heirs) = (list("--first-parent"), list("--ancestry-path"));
        let heirs: HashSet<_> = heirs.lines().collect();
        let later = line.lines().filter(|commit| heirs.contains(commit)).map(str::to_owned);
        let commits: Vec<_> = [older].into_iter().chain(later).collect();
        match commits.len() {
            0..=MAX_COMMITS => Ok((commits, is_backwards)),
            count => Err(Error::History(format!(
                "the span has {count} commits, and the limit is {MAX_COMMITS}"
            ))),
        }
    }

    /// The folder as `commit` has it, and the blobs of it that no earlier snapshot had.
    pub fn snapshot(
        &mut self,
        commit: &str,
    ) -> Result<(Manifest, BTreeMap<Digest, PathBuf>), Error> {
        let (mut manifest, mut fresh) = (Manifest::default(), BTreeMap::new());
        self.add_tree("", commit, &mut manifest, &mut fresh)?;
        Ok((manifest, fresh))
    }

    fn add_tree(
        &mut self,
        prefix: &str,
        commit: &str,
        manifest: &mut Manifest,
        fresh: &mut BTreeMap<Digest, PathBuf>,
    ) -> Result<(), Error> {
        let folder = self.folder.join(prefix);
        let lacking =
            || Error::History(format!("{} lacks the commit {commit}; fetch it", folder.display()));
        let listing = git::output(&folder, &["ls-tree", "-r", "-z", commit]).ok_or_else(lacking)?;
        let listing = String::from_utf8(listing).map_err(|_| Error::NotUtf8(folder.clone()))?;
        let entries = listing.split_terminator('\0').filter_map(|line| {
            let (about, name) = line.split_once('\t')?;
            Some((about.split(' ').next()?, about.rsplit(' ').next()?, format!("{prefix}{name}")))
        });
        let (modules, files): (Vec<_>, Vec<_>) = entries.partition(|(mode, ..)| *mode == "160000");
        if manifest.entries.len() + files.len() > MAX_FILES {
            return Err(Error::TooLarge);
        }
        let unknown = files.iter().filter(|(_, id, _)| !self.known.contains_key(*id));
        let unknown: BTreeMap<_, _> = unknown.map(|(_, id, name)| (*id, name.as_str())).collect();
        fresh.extend(self.read(&folder, &unknown)?);

        for (mode, id, name) in files {
            let digest = self.known[id].clone();
            let path = self.scratch.join(digest.as_str());
            let entry = match mode {
                "120000" => Entry::Link(fs::read_to_string(&path).map_err(Error::at(&name))?),
                "100755" => Entry::Executable(digest),
                _ => Entry::File(digest),
            };
            manifest.entries.insert(name, entry);
        }
        // One that is not checked out is empty in the working tree too.
        for (_, commit, name) in modules {
            if self.folder.join(&name).join(".git").exists() {
                self.add_tree(&format!("{name}/"), commit, manifest, fresh)?;
            } else if !self.folder.join(&name).read_dir().is_ok_and(|mut it| it.next().is_none()) {
                self.lost_modules.push(name);
            }
        }
        Ok(())
    }

    /// Copies these objects, each with the name of a file that it is, into the scratch folder.
    fn read(
        &mut self,
        folder: &Path,
        objects: &BTreeMap<&str, &str>,
    ) -> Result<Vec<(Digest, PathBuf)>, Error> {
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
            let digest = Digest::of(&blob);
            let path = self.scratch.join(digest.as_str());
            fs::write(&path, blob).map_err(Error::at(&path))?;
            self.known.insert((*id).to_owned(), digest.clone());
            Ok((digest, path))
        };
        let copies = objects.iter().map(copy).collect();
        drop(answers);
        git.wait().map_err(Error::at(folder))?;
        copies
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
