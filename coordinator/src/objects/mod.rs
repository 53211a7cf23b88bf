//! The object store, which holds source blobs, logs, artifacts and build trees in a local folder or an S3
//! bucket.

mod artifacts;
mod compiled;
mod download;
mod logs;
mod manifests;
mod trees;

use std::{
    collections::HashMap,
    fs, io,
    path::PathBuf,
    sync::Arc,
    time::{Duration, SystemTime},
};

use bytes::Bytes;
use futures::{
    StreamExt, TryStreamExt,
    stream::{self, BoxStream},
};
use jiff::Timestamp;
use kernelyard_sources::Digest;
use kernelyard_toolchains::{blocking, create_private};
use object_store::{
    ClientConfigKey, ObjectStore, ObjectStoreExt, RetryConfig,
    aws::{AmazonS3Builder, AmazonS3ConfigKey},
    buffered::BufWriter,
    local::LocalFileSystem,
    path::Path,
    prefix::PrefixStore,
};
use tokio::time::timeout;
use walkdir::WalkDir;

pub(crate) use self::{
    logs::{LogId, log_piece},
    manifests::{BadSource, StoredSource},
};
use crate::Error;

/// How many objects are read or written at once.
pub(crate) const AT_ONCE: usize = 16;
const TREES: &str = "trees";
pub(crate) const LOGS: &str = "logs";
pub(crate) const BLOBS: &str = "blobs";
const INSTALLATIONS: &str = "installations";
/// The top-level folders of stored data, with the shortest-lived first.
pub(crate) const KINDS: [&str; 3] = [TREES, LOGS, BLOBS];
/// How long a failed request is retried. This is short because callers retry too, and should see
/// the error in the meantime.
const RETRY_FOR: Duration = Duration::from_secs(10);
const TRANSFER_RETRIES: usize = 6;

/// A transfer has no overall deadline, but fails if it makes no progress for this long.
const STALL: Duration = Duration::from_secs(60);
/// An upload's progress cannot be observed, so its timeout assumes at least this speed.
const LEAST_BYTES_A_SECOND: u64 = 16 << 10;

type Pieces = BoxStream<'static, Result<Bytes, Error>>;

#[derive(Clone)]
pub(crate) struct Objects {
    store: Arc<dyn ObjectStore>,
    /// The same store, without a deadline for a whole request.
    transfers: Arc<dyn ObjectStore>,
    /// The folder or URL of the store, for error messages.
    pub place: String,
    folder: Option<PathBuf>,
}

impl Objects {
    /// Opens the bucket at `url`, configured by the `AWS_*` variables. Without a URL, opens a
    /// folder in `home`.
    pub(crate) fn open(home: &std::path::Path, url: Option<&str>) -> Result<Self, Error> {
        let Some(url) = url else {
            let folder = home.join("objects");
            create_private(&folder).map_err(Error::at(&folder))?;
            // Use fsync, so that an accepted run still has its source after a power cut.
            let store = Arc::new(LocalFileSystem::new_with_prefix(&folder)?.with_fsync(true));
            return Ok(Self {
                transfers: store.clone(),
                store,
                place: folder.display().to_string(),
                folder: Some(folder),
            });
        };
        let place = url.strip_prefix("s3://").ok_or(Error::ObjectsUrl)?;
        let (bucket, prefix) = place.split_once('/').unwrap_or((place, ""));
        let is_name = !bucket.is_empty()
            && bucket.bytes().all(|byte| byte.is_ascii_alphanumeric() || b".-_".contains(&byte));
        let prefix = Path::parse(prefix).ok().filter(|_| is_name).ok_or(Error::ObjectsUrl)?;
        let retry = RetryConfig { retry_timeout: RETRY_FOR, ..RetryConfig::default() };
        let usual = AmazonS3Builder::from_env().with_bucket_name(bucket).with_retry(retry);
        // A transfer may last longer than `RETRY_FOR` before it fails, so its retries are counted.
        let patient = usual
            .clone()
            .with_retry(RetryConfig { max_retries: TRANSFER_RETRIES, ..RetryConfig::default() })
            .with_config(AmazonS3ConfigKey::Client(ClientConfigKey::Timeout), "1year")
            .with_config(AmazonS3ConfigKey::Client(ClientConfigKey::ReadTimeout), "5h");
        Ok(Self {
            store: Arc::new(PrefixStore::new(usual.build()?, prefix.clone())),
            transfers: Arc::new(PrefixStore::new(patient.build()?, prefix)),
            place: url.to_owned(),
            folder: None,
        })
    }

    pub(crate) fn is_bucket(&self) -> bool {
        self.folder.is_none()
    }

    pub(crate) fn folder(&self) -> Option<&std::path::Path> {
        self.folder.as_deref()
    }

    pub(crate) async fn is_empty(&self) -> Result<bool, Error> {
        Ok(self.store.list(None).try_next().await?.is_none())
    }

    /// Returns the ids of the installations that use this store.
    pub(crate) async fn installations(&self) -> Result<Vec<String>, Error> {
        let marks = self.store.list(Some(&INSTALLATIONS.into()));
        Ok(marks
            .map_ok(|object| object.location.filename().unwrap_or_default().to_owned())
            .try_collect()
            .await?)
    }

    pub(crate) async fn mark(&self, installation: &str) -> Result<(), Error> {
        Ok(self
            .store
            .put(&Path::from_iter([INSTALLATIONS, installation]), "".into())
            .await
            .map(drop)?)
    }

    /// Removes all installation markers. After a restore, no other database uses these objects.
    pub(crate) async fn remove_marks(&self) -> Result<(), Error> {
        for installation in self.installations().await? {
            self.store.delete(&Path::from_iter([INSTALLATIONS, &installation])).await?;
        }
        Ok(())
    }

    /// Lists every object of one of the [`KINDS`].
    pub(crate) fn list(&self, kind: &str) -> BoxStream<'static, Result<Path, Error>> {
        self.store.list(Some(&kind.into())).map_ok(|object| object.location).err_into().boxed()
    }

    /// Returns a writer for an object, which appears in the store once the writer is shut down.
    pub(crate) fn writer(&self, path: Path) -> BufWriter {
        BufWriter::new(self.transfers.clone(), path).with_max_concurrency(2)
    }

    pub(crate) async fn put(&self, path: &Path, data: Bytes) -> Result<(), Error> {
        let limit = STALL + Duration::from_secs(data.len() as u64 / LEAST_BYTES_A_SECOND);
        let put = timeout(limit, self.transfers.put(path, data.into())).await;
        Ok(put.map_err(|_| Error::ObjectsStalled)?.map(drop)?)
    }

    pub(crate) async fn put_blob(&self, digest: &Digest, blob: Vec<u8>) -> Result<(), Error> {
        self.put(&blob_path(digest), blob.into()).await
    }

    /// Reads a blob and verifies its digest. A damaged blob is removed, so that the next upload of
    /// a source with that file replaces it.
    pub(crate) async fn blob(&self, digest: &Digest) -> Result<Option<Bytes>, Error> {
        let Some(blob) = self.bytes(&blob_path(digest)).await? else { return Ok(None) };
        let hashed = blob.clone();
        if blocking(move || Digest::of(&hashed)).await == *digest {
            return Ok(Some(blob));
        }
        tracing::error!(%digest, "a stored file was damaged, and has been removed");
        self.remove_blob(digest).await.map(|_| None)
    }

    /// Returns the digests of the blobs that were stored before `time`.
    pub(crate) async fn blobs_before(&self, time: Timestamp) -> Result<Vec<Digest>, Error> {
        let old = self.store.list(Some(&BLOBS.into())).try_filter_map(|object| async move {
            let is_old = object.last_modified.timestamp() < time.as_second();
            Ok(object.location.filename().filter(|_| is_old).and_then(|name| name.parse().ok()))
        });
        Ok(old.try_collect().await?)
    }

    /// Returns the sizes of the given blobs, omitting any that are not stored.
    pub(crate) async fn sizes(&self, digests: Vec<Digest>) -> Result<HashMap<Digest, u64>, Error> {
        if let Some(folder) = self.folder.clone() {
            // The store would take a turn on a thread for each file.
            let size = move |digest: Digest| {
                let path = folder.join(BLOBS).join(&digest.as_str()[..2]).join(digest.as_str());
                match path.metadata() {
                    Err(error) if error.kind() == io::ErrorKind::NotFound => None,
                    file => Some(file.map(|file| (digest, file.len())).map_err(Error::at(path))),
                }
            };
            return blocking(move || digests.into_iter().filter_map(size).collect()).await;
        }
        let size = |digest| async move {
            let blob = if_found(self.store.head(&blob_path(&digest)).await)?;
            Ok::<_, Error>(blob.map(|blob| (digest, blob.size)))
        };
        let sizes: Vec<_> = stream::iter(digests).map(size).buffered(AT_ONCE).try_collect().await?;
        Ok(sizes.into_iter().flatten().collect())
    }

    pub(crate) async fn remove_blob(&self, digest: &Digest) -> Result<u64, Error> {
        let blob = if_found(self.store.head(&blob_path(digest)).await)?;
        if_found(self.store.delete(&blob_path(digest)).await)?;
        Ok(blob.map_or(0, |blob| blob.size))
    }

    /// Removes partial uploads from before `time`, and returns the number of bytes freed. A killed
    /// coordinator leaves them under names that contain `#`, which the store never lists.
    pub(crate) async fn remove_unfinished(&self, time: Timestamp) -> u64 {
        let Some(folder) = self.folder.clone() else { return 0 };
        let remove = move |file: walkdir::DirEntry| {
            let metadata = file.metadata().ok()?;
            let is_old = metadata.modified().ok()? < SystemTime::from(time);
            (is_old && fs::remove_file(file.path()).is_ok()).then_some(metadata.len())
        };
        let is_unfinished =
            |file: &walkdir::DirEntry| file.file_name().to_string_lossy().contains('#');
        blocking(move || {
            WalkDir::new(folder)
                .into_iter()
                .flatten()
                .filter(is_unfinished)
                .filter_map(remove)
                .sum()
        })
        .await
    }
}

fn if_found<T>(result: object_store::Result<T>) -> Result<Option<T>, Error> {
    match result {
        Err(object_store::Error::NotFound { .. }) => Ok(None),
        found => Ok(Some(found?)),
    }
}

fn blob_path(digest: &Digest) -> Path {
    Path::from_iter([BLOBS, &digest.as_str()[..2], digest.as_str()])
}
