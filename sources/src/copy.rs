//! Writes a copy of a snapshot, and turns a used copy into a copy of another snapshot.

use std::{
    collections::HashSet,
    fs::{self, File, Metadata, Permissions},
    io,
    os::unix::fs::{MetadataExt, PermissionsExt, symlink},
    path::Path,
    time::{Duration, SystemTime, UNIX_EPOCH},
};

use serde::{Deserialize, Serialize};

use crate::{Digest, Error, Manifest, manifest::Entry};

/// Returns the modification time of every file in a copy: noon on 1 January 2020. With one time for
/// all, a build cannot tell a file that was kept from one that was just written.
fn file_time() -> SystemTime {
    UNIX_EPOCH + Duration::from_secs(1_577_880_000)
}

/// A reading of a file system's clock, as in a file's change time. No program can set that back.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct ChangeTime(i64, i64);

impl ChangeTime {
    fn of(file: &Metadata) -> Self {
        Self(file.ctime(), file.ctime_nsec())
    }

    /// Waits for the clock of `folder` to tick. Every change so far is then earlier than the result,
    /// and no later change is.
    pub fn next(folder: &Path) -> io::Result<Self> {
        let now = || tempfile::tempfile_in(folder)?.metadata().map(|file| Self::of(&file));
        let start = now()?;
        loop {
            std::thread::sleep(Duration::from_millis(1));
            match now()? {
                time if time == start => {}
                time => return Ok(time),
            }
        }
    }
}

impl Manifest {
    /// Writes the files into `root`, from a folder of blobs named by digest.
    pub fn unpack(&self, blobs: &Path, root: &Path) -> Result<(), Error> {
        for folder in self.folders().into_iter().map(|folder| root.join(folder)) {
            fs::create_dir_all(&folder).map_err(Error::at(&folder))?;
        }
        for (name, entry) in &self.entries {
            let path = root.join(name);
            let copy = |digest: &Digest, mode| {
                let mut file = File::create_new(&path)?;
                // The kernel makes a reflink where the file system has them.
                io::copy(&mut File::open(blobs.join(digest.as_str()))?, &mut file)?;
                file.set_permissions(Permissions::from_mode(mode))?;
                file.set_modified(file_time())
            };
            match entry {
                Entry::File(digest) => copy(digest, 0o644),
                Entry::Executable(digest) => copy(digest, 0o755),
                Entry::Link(target) => symlink(target, &path),
            }
            .map_err(Error::at(&path))?;
        }
        Ok(())
    }

    /// Takes a copy of `earlier` that was complete at the time `written`, and removes from it
    /// whatever has changed since or is not in this manifest. Returns what is left to unpack.
    pub fn prune_copy(
        &self,
        root: &Path,
        earlier: &Self,
        written: ChangeTime,
    ) -> Result<Self, Error> {
        let same =
            self.entries.iter().filter(|(name, entry)| earlier.entries.get(*name) == Some(entry));
        let mut pruning =
            Pruning { unseen: same.map(|(name, _)| name.as_str()).collect(), written };
        let same = pruning.unseen.clone();
        pruning.prune(root, "").map_err(Error::at(root))?;
        let is_missing = |name: &str| !same.contains(name) || pruning.unseen.contains(name);
        let missing = self.entries.iter().filter(|(name, _)| is_missing(name));
        Ok(Self { entries: missing.map(|(name, entry)| (name.clone(), entry.clone())).collect() })
    }
}

struct Pruning<'a> {
    /// The paths that may stay, and have not been found intact yet.
    unseen: HashSet<&'a str>,
    written: ChangeTime,
}

impl Pruning<'_> {
    /// Prunes a folder, and returns whether anything is left in it.
    fn prune(&mut self, folder: &Path, prefix: &str) -> io::Result<bool> {
        let mut has_entries = false;
        for entry in folder.read_dir()? {
            let entry = entry?;
            let (file, name) = (entry.metadata()?, entry.file_name());
            let name = [prefix, &name.to_string_lossy()].concat();
            // A folder that has changed goes whole, because it may have been renamed, which leaves
            // no mark on its files.
            let stays = ChangeTime::of(&file) < self.written
                && match file.is_dir() {
                    true => self.prune(&entry.path(), &(name + "/"))?,
                    false => self.unseen.remove(name.as_str()),
                };
            match (stays, file.is_dir()) {
                (true, _) => has_entries = true,
                (false, true) => fs::remove_dir_all(entry.path())?,
                (false, false) => fs::remove_file(entry.path())?,
            }
        }
        Ok(has_entries)
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use tempfile::TempDir;
    use walkdir::WalkDir;

    use super::*;

    const NAMES: [&str; 9] = ["a", "b", "a/a", "a/b", "b/a", "b/b", "c/a/a", "c/a/b", "c/b/a"];
    const FOLDERS: [&str; 5] = ["a", "b", "c", "c/a", "c/b"];
    const CONTENTS: [&str; 2] = ["one", "two"];

    fn edit(manifest: &mut Manifest, random: &mut fastrand::Rng) {
        let name = random.choice(NAMES).unwrap();
        let clashes =
            |other: &str| Path::new(name).starts_with(other) || Path::new(other).starts_with(name);
        manifest.entries.retain(|other, _| !clashes(other));
        let digest = Digest::of(random.choice(CONTENTS).unwrap().as_bytes());
        let entries =
            [Entry::File(digest.clone()), Entry::Executable(digest), Entry::Link("x".into())];
        manifest.entries.extend(
            entries.into_iter().nth(random.usize(..4)).map(|entry| (name.to_owned(), entry)),
        );
    }

    /// Does what a job might. Many of these fail, because the path is of another kind.
    fn disturb(root: &Path, random: &mut fastrand::Rng) -> io::Result<()> {
        let file = root.join(random.choice(NAMES).unwrap());
        let [one, other] = [0; 2].map(|_| root.join(random.choice(FOLDERS).unwrap()));
        match random.u8(..6) {
            0 => {
                fs::write(&file, "six").and_then(|()| File::open(&file)?.set_modified(file_time()))
            }
            1 => fs::remove_file(file),
            2 => fs::set_permissions(file, Permissions::from_mode(0o700)),
            3 => fs::create_dir_all(one.join("empty")),
            4 => fs::write(one.join("generated.h"), ""),
            _ => fs::remove_dir_all(&other).and_then(|()| fs::rename(one, other)),
        }
    }

    fn listing(root: &Path) -> BTreeMap<String, String> {
        let describe = |entry: walkdir::DirEntry| {
            let (path, file) = (entry.path(), entry.metadata().unwrap());
            let contents = file.is_file().then(|| (fs::read(path).unwrap(), file.mtime()));
            let name = path.strip_prefix(root).unwrap().display().to_string();
            (name, format!("{:o} {contents:?} {:?}", file.mode(), path.read_link().ok()))
        };
        WalkDir::new(root).min_depth(1).into_iter().map(Result::unwrap).map(describe).collect()
    }

    #[test]
    fn an_updated_copy_equals_a_new_one_whatever_a_job_did_to_it() {
        let [blobs, kept] = [0; 2].map(|_| TempDir::new().unwrap());
        for text in CONTENTS {
            fs::write(blobs.path().join(Digest::of(text.as_bytes()).as_str()), text).unwrap();
        }
        let (mut random, mut manifest, mut spared) =
            (fastrand::Rng::with_seed(24), Manifest::default(), 0);
        for round in 0..200 {
            let (earlier, written) = (manifest.clone(), ChangeTime::next(blobs.path()).unwrap());
            (0..random.u8(..3)).for_each(|_| _ = disturb(kept.path(), &mut random));
            (0..random.u8(..3)).for_each(|_| edit(&mut manifest, &mut random));
            let missing = manifest.prune_copy(kept.path(), &earlier, written).unwrap();
            missing.unpack(blobs.path(), kept.path()).unwrap();
            spared += manifest.count() - missing.count();

            let new = TempDir::new().unwrap();
            manifest.unpack(blobs.path(), new.path()).unwrap();
            assert_eq!(listing(kept.path()), listing(new.path()), "round {round}");
        }
        assert!(spared > 200, "only {spared} files were kept");
    }
}
