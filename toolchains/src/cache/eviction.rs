//! What the cache holds, and making it hold less.

use std::{
    collections::HashMap,
    fs::{self, File},
    os::unix::fs::MetadataExt,
    path::Path,
    time::{Duration, SystemTime},
};

use bytesize::ByteSize;
use itertools::Itertools;
use kernelyard_matrix::Trust;
use tokio::task::block_in_place;
use walkdir::WalkDir;

use super::{Cache, Manifest, toolchain::MANIFEST};
use crate::{Error, Lock, blocking, setting};

const LIMIT: &str = "KERNELYARD_CACHE_LIMIT";
const DEFAULT_LIMIT: ByteSize = ByteSize::gb(50);

#[derive(Debug)]
pub struct Listed {
    pub name: String,
    pub title: String,
    /// With the files that it shares with others.
    pub bytes: u64,
    pub last_used: SystemTime,
    pub packages: Vec<String>,
}

#[derive(Debug, Default)]
pub struct Removed {
    pub titles: Vec<String>,
    pub bytes: u64,
    /// Those that should have gone, and that a job is using.
    pub in_use: Vec<String>,
}

/// A file's size by its inode, so that hard links count once.
type Files = HashMap<u64, u64>;

struct Entry {
    name: String,
    manifest: Manifest,
    last_used: SystemTime,
    files: Files,
}

impl Cache {
    /// In bytes.
    pub fn limit() -> Result<u64, Error> {
        let Some(value) = setting(LIMIT) else { return Ok(DEFAULT_LIMIT.0) };
        let help = "write a size, as in 20GB or 512MiB".to_owned();
        let size = value.trim().parse::<ByteSize>().map(|size| size.0);
        size.map_err(|_| Error::BadSetting { variable: LIMIT, value, help })
    }

    /// The toolchains, the one that was used last first; and the bytes that they take together.
    pub async fn list(&self) -> (Vec<Listed>, u64) {
        let mut entries = self.entries().await;
        for inner in self.inner() {
            entries.extend(inner.entries().await);
        }
        entries.sort_by_key(|entry| entry.last_used);
        let total = Footprint::of(&entries).bytes;
        let listed = entries.into_iter().rev().map(|entry| Listed {
            bytes: entry.files.values().sum(),
            name: entry.name,
            title: entry.manifest.title,
            last_used: entry.last_used,
            packages: entry.manifest.packages,
        });
        (listed.collect(), total)
    }

    /// Removes toolchains that have been unused for `idle`, the longest unused first, until at most
    /// `keep` bytes are left; the downloads that none of the rest needs; and what interrupted
    /// installations have left.
    pub async fn prune(&self, keep: Option<u64>, idle: Duration) -> Result<Removed, Error> {
        let (mut caches, mut removed) = (Vec::new(), Removed::default());
        for cache in self.inner().chain([self.clone()]) {
            removed.bytes += cache.sweep_staging(None) + cache.sweep_packages().await?;
            caches.push((cache.entries().await, cache));
        }
        let mut others: u64 = caches.iter().map(|(entries, _)| Footprint::of(entries).bytes).sum();
        for (entries, cache) in caches {
            let before = Footprint::of(&entries).bytes;
            others -= before;
            let room = keep.map(|keep| keep.saturating_sub(others));
            let own = cache.thin_out(entries, room, idle).await?;
            others += before - own.bytes;
            removed.titles.extend(own.titles);
            removed.in_use.extend(own.in_use);
            removed.bytes += own.bytes;
        }
        Ok(removed)
    }

    /// The caches within this one, in the order in which they give way.
    fn inner(&self) -> impl Iterator<Item = Self> + use<> {
        [self.of(Trust::Untrusted), self.of_objects()].into_iter().filter(|it| it.root.exists())
    }

    async fn thin_out(
        &self,
        entries: Vec<Entry>,
        keep: Option<u64>,
        idle: Duration,
    ) -> Result<Removed, Error> {
        let (mut footprint, mut removed) = (Footprint::of(&entries), Removed::default());
        for entry in entries {
            if keep.is_some_and(|keep| footprint.bytes <= keep)
                || entry.last_used.elapsed().unwrap_or_default() < idle
            {
                break;
            }
            if self.evict(&entry.name).await? {
                removed.bytes += footprint.release(&entry.files);
                removed.titles.push(entry.manifest.title);
            } else {
                removed.in_use.push(entry.manifest.title);
            }
        }
        self.sweep_packages().await?;
        Ok(removed)
    }

    pub(super) async fn trim(&self, limit: u64) -> Result<(), Error> {
        let entries = self.entries().await;
        if Footprint::of(&entries).bytes > limit {
            let removed = self.thin_out(entries, Some(limit), Duration::ZERO).await?;
            removed.titles.iter().for_each(|title| tracing::info!("evicted {title}"));
        }
        Ok(())
    }

    /// Returns whether it is gone; it stays if it is in use.
    pub(crate) async fn evict(&self, name: &str) -> Result<bool, Error> {
        let path = self.path_of(name);
        let Some(_lock) = Lock::try_take(&self.lock_path(name)).map_err(Error::at(&path))? else {
            return Ok(false);
        };
        let Ok(manifest) = File::open(path.join(MANIFEST)) else { return Ok(true) };
        if manifest.try_lock().is_err() {
            return Ok(false);
        }
        if let Some(image) = Manifest::read(&manifest).ok().and_then(|manifest| manifest.image) {
            image.remove().await;
        }
        let bin = self.stage(name)?;
        fs::rename(&path, bin.path()).map_err(Error::at(&path))?;
        blocking(move || fs::remove_dir_all(bin.path())).await.map_err(Error::at(&path))?;
        Ok(true)
    }

    /// The longest unused first.
    async fn entries(&self) -> Vec<Entry> {
        let cache = self.clone();
        let measure = move || {
            let entries = cache.manifests().map(|(name, manifest, last_used)| {
                let downloads = manifest.downloads.iter().map(|name| cache.packages().join(name));
                let files = downloads.chain([cache.path_of(&name)]).flat_map(files_in).collect();
                Entry { name, manifest, last_used, files }
            });
            entries.sorted_by_key(|entry| entry.last_used).collect()
        };
        blocking(measure).await
    }

    pub(super) fn manifests(&self) -> impl Iterator<Item = (String, Manifest, SystemTime)> {
        self.installed().into_iter().filter_map(|name| {
            let file = File::open(self.path_of(&name).join(MANIFEST)).ok()?;
            Some((name, Manifest::read(&file).ok()?, file.metadata().ok()?.modified().ok()?))
        })
    }
}

/// What removing it would free: a file with another link stays.
pub(super) fn bytes_in(folder: &Path) -> u64 {
    let files = metadata_in(folder).filter(|file| file.is_dir() || file.nlink() == 1);
    files.map(|file| file.blocks() * 512).sum()
}

fn metadata_in(folder: impl AsRef<Path>) -> impl Iterator<Item = fs::Metadata> {
    WalkDir::new(folder).into_iter().flatten().filter_map(|file| file.metadata().ok())
}

fn files_in(folder: impl AsRef<Path>) -> impl Iterator<Item = (u64, u64)> {
    metadata_in(folder).map(|file| (file.ino(), file.blocks() * 512))
}

/// The room that some toolchains take together.
struct Footprint {
    bytes: u64,
    /// By inode: how many of them have the file, and its size.
    files: HashMap<u64, (usize, u64)>,
}

impl Footprint {
    fn of(entries: &[Entry]) -> Self {
        block_in_place(|| {
            let mut files = HashMap::new();
            for (&inode, &bytes) in entries.iter().flat_map(|entry| &entry.files) {
                files.entry(inode).or_insert((0, bytes)).0 += 1;
            }
            Self { bytes: files.values().map(|(_, bytes)| bytes).sum(), files }
        })
    }

    /// Takes one toolchain out. Returns the size of the files that no other has.
    fn release(&mut self, files: &Files) -> u64 {
        let last_held = files.keys().filter_map(|inode| {
            let (holders, bytes) = self.files.get_mut(inode)?;
            *holders -= 1;
            (*holders == 0).then_some(*bytes)
        });
        let freed = last_held.sum();
        self.bytes -= freed;
        freed
    }
}
