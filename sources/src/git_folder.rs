//! Gives a snapshot a small `.git` folder, so that a build can ask git for its commit and version.
//!
//! The folder has recent commits, their tags and the newest commit's trees. It has no file contents,
//! no remotes and none of the repository's settings. Only a project that seems to use git gets one,
//! because it makes the snapshots of two commits differ even where their files are the same.

use std::{
    collections::{BTreeMap, BTreeSet, HashSet},
    fs,
    path::{Path, PathBuf},
    sync::LazyLock,
};

use kernelyard_model::REVISION_FILE;
use regex::bytes::Regex;

use crate::{
    Digest, Error, Manifest,
    git::Git,
    manifest::Entry,
    repository::{self, Kind, Repository},
};

const MOST_COMMITS: usize = 5000;
const MOST_SCRIPT_BYTES: u64 = 1 << 20;
const SHA1_DIGITS: usize = 40;

/// Whether one of the project's build files seems to ask git for something. `content_of` gives the
/// path of a file's content, from its name and its digest.
pub(crate) fn is_wanted(
    manifest: &Manifest,
    content_of: impl Fn(&str, &Digest) -> PathBuf,
) -> bool {
    static USES_GIT: LazyLock<Regex> = LazyLock::new(|| {
        let pattern = r#"(?xi-u) \bgit(_executable)?\b.{0,80}\b(describe|rev-parse|rev-list|log|show|tag|submodule)\b
            | find_package\s*\(\s*git\b | [/"'\s]\.git\b | setuptools.scm | vcs_tag | hatch.vcs | version(eer|ingit)
            | dunamai | git.versioning | KERNELYARD_(COMMIT|TAG)"#;
        Regex::new(pattern).expect("a valid pattern")
    });
    let is_script = |name: &str, entry: &Entry| {
        let endings = [
            "CMakeLists.txt",
            "Makefile",
            "meson.build",
            ".cmake",
            ".cmake.in",
            ".toml",
            ".cfg",
            ".sh",
            ".py",
        ];
        !name.starts_with('.')
            && (matches!(entry, Entry::Executable(_))
                || endings.iter().any(|ending| name.ends_with(ending)))
    };
    let scripts = manifest.entries.iter().filter(|(name, entry)| is_script(name, entry));
    scripts.filter_map(|(name, entry)| Some(content_of(name, entry.blob()?))).any(|path| {
        path.metadata().is_ok_and(|file| file.len() <= MOST_SCRIPT_BYTES)
            && fs::read(path).is_ok_and(|text| USES_GIT.is_match(&text))
    })
}

/// Adds `.git` folders to a manifest.
pub(crate) struct GitFolders<'a> {
    pub manifest: &'a mut Manifest,
    /// The new blobs, with their paths in `scratch`.
    pub files: &'a mut BTreeMap<Digest, PathBuf>,
    pub scratch: &'a Path,
    /// Whether the snapshot differs from its commit.
    pub is_dirty: bool,
}

impl GitFolders<'_> {
    /// Adds the folder for a snapshot of `folder` at `commit`, and one for each submodule in it.
    /// `place` is the path in the snapshot, and is empty or ends in a slash.
    pub(crate) fn add(
        &mut self,
        repository: &Repository,
        commit: &str,
        folder: &Path,
        place: &str,
    ) -> Result<(), Error> {
        for (name, contents) in self.contents(repository, commit)? {
            let digest = Digest::of(&contents);
            let blob = self.scratch.join(digest.as_str());
            fs::write(&blob, contents).map_err(Error::at(&blob))?;
            self.files.insert(digest.clone(), blob);
            self.manifest.entries.insert(format!("{place}.git/{name}"), Entry::File(digest));
        }
        for entry in repository
            .tree(commit, folder)?
            .into_iter()
            .filter(|entry| entry.kind == Kind::Submodule)
        {
            let Ok(name) = entry.path.strip_prefix(folder) else { continue };
            let place = format!("{place}{}/", name.display());
            let next = self.manifest.entries.range(place.clone()..).next();
            if !next.is_some_and(|(path, _)| path.starts_with(&place)) {
                continue;
            }
            let own = match repository.working_tree.as_ref().map(|top| top.join(&entry.path)) {
                Some(top) if !top.is_symlink() && repository::is_top(&top) => {
                    Some(Repository::open(&top)?.0)
                }
                _ => None,
            };
            let own = own.as_ref().unwrap_or(repository);
            if own
                .git
                .lookup(&["rev-parse", "--verify", "--quiet", &format!("{}^{{commit}}", entry.id)])?
                .is_some()
            {
                self.add(own, &entry.id, Path::new(""), &place)?;
            }
        }
        Ok(())
    }

    /// Returns the files of one `.git` folder, which are the same whenever the commit and its tags are.
    fn contents(
        &self,
        repository: &Repository,
        commit: &str,
    ) -> Result<Vec<(String, Vec<u8>)>, Error> {
        let git = &repository.git;
        let history = git.text(&[
            "rev-list",
            "--parents",
            "--topo-order",
            &format!("--max-count={MOST_COMMITS}"),
            commit,
            "--",
        ])?;
        let commits: HashSet<_> =
            history.lines().filter_map(|line| line.split(' ').next()).collect();
        // A shallow clone hides the parents of its oldest commits, so any without parents may be such.
        let is_shallow = git.text(&["rev-parse", "--is-shallow-repository"])? == "true";
        let is_cut = |line: &&str| {
            line.split(' ').any(|id| !commits.contains(id)) || is_shallow && !line.contains(' ')
        };
        let cut: BTreeSet<_> =
            history.lines().filter(is_cut).filter_map(|line| line.split(' ').next()).collect();
        let tags = git.text(&[
            "for-each-ref",
            "--format=%(objectname) %(refname) %(*objectname)",
            "refs/tags",
        ])?;
        let tags = tags.lines().filter_map(|line| {
            let mut fields = line.split_whitespace();
            let (id, name) = (fields.next()?, fields.next()?);
            Some((id, name, fields.next().unwrap_or(id)))
                .filter(|(.., target)| commits.contains(target))
        });
        let tags: Vec<_> = tags.collect();
        let trees = git.text(&[
            "rev-list",
            "--objects",
            "--no-object-names",
            "--filter=blob:none",
            "--no-walk",
            commit,
            "--",
        ])?;
        let objects: BTreeSet<_> = commits
            .iter()
            .copied()
            .chain(trees.lines())
            .chain(tags.iter().map(|(id, ..)| *id))
            .collect();
        let pack = [
            "pack-objects",
            "--stdout",
            "--quiet",
            "--no-reuse-object",
            "--window=0",
            "--compression=6",
        ];
        let pack = git.exchange(&pack, lines(objects).as_bytes(), usize::MAX)?;

        let folder = tempfile::tempdir_in(self.scratch).map_err(Error::at(self.scratch))?;
        let (own, is_sha1) = (Git::at(folder.path()), commit.len() == SHA1_DIGITS);
        own.output(&[
            "init",
            "--quiet",
            "--template=",
            "--object-format",
            if is_sha1 { "sha1" } else { "sha256" },
        ])?;
        let own = ["core.splitIndex", "core.untrackedCache", "core.fsmonitor", "index.skipHash"]
            .iter()
            .fold(own, |git, key| git.set(key, "false"));
        let own = own.set("index.version", "2");
        let answer = own.exchange(&["index-pack", "--stdin"], &pack, usize::MAX)?;
        let stem = format!(
            "objects/pack/pack-{}",
            String::from_utf8_lossy(&answer).trim_start_matches("pack").trim()
        );
        own.output(&["read-tree", commit])?;
        if !self.is_dirty {
            // Git would otherwise take a converted file, or one outside the snapshot, for an edit.
            let names = own.output(&["ls-files", "-z"])?;
            own.exchange(
                &["update-index", "--assume-unchanged", "-z", "--stdin"],
                &names,
                usize::MAX,
            )?;
        }
        let read = |name: String| {
            let path = folder.path().join(".git").join(&name);
            fs::read(&path).map(|contents| (name, contents)).map_err(Error::at(path))
        };
        let tag = tags
            .iter()
            .rfind(|(.., target)| *target == commit)
            .map(|(_, name, _)| name.trim_start_matches("refs/tags/"));
        let format = if is_sha1 { "0\n" } else { "1\n[extensions]\nobjectFormat = sha256\n" };
        let texts = [
            ("HEAD", lines([commit])),
            ("config", format!("[core]\nrepositoryFormatVersion = {format}")),
            ("packed-refs", lines(tags.iter().map(|(id, name, _)| format!("{id} {name}")))),
            ("shallow", lines(cut)),
            // Git needs this folder, and a snapshot has no empty ones.
            ("refs/.keep", "\n".to_owned()),
            (REVISION_FILE, lines([commit].into_iter().chain(tag))),
        ];
        let texts = texts
            .into_iter()
            .filter(|(_, text)| !text.is_empty())
            .map(|(name, text)| (name.to_owned(), text.into_bytes()));
        Ok(texts
            .chain([
                read("index".to_owned())?,
                read(format!("{stem}.idx"))?,
                (format!("{stem}.pack"), pack),
            ])
            .collect())
    }
}

fn lines(items: impl IntoIterator<Item: AsRef<str>>) -> String {
    items.into_iter().fold(String::new(), |text, item| text + item.as_ref() + "\n")
}
