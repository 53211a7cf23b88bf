//! Blobs, logs and build trees, which are kept apart from the database.

use std::{
    collections::{HashMap, HashSet},
    fs,
    path::PathBuf,
    sync::Arc,
    time::Duration,
};

use bytes::Bytes;
use futures::{
    StreamExt, TryStreamExt,
    stream::{self, BoxStream},
};
use kernelyard_matrix::AttemptId;
use kernelyard_sources::Digest;
use object_store::{
    ObjectStore, ObjectStoreExt, RetryConfig, aws::AmazonS3Builder, buffered::BufWriter,
    local::LocalFileSystem, path::Path, prefix::PrefixStore,
};

use crate::Error;

/// How many objects are read or written at once.
pub(crate) const AT_ONCE: usize = 16;
const TREES: &str = "trees";
const INSTALLATIONS: &str = "installations";
/// The folders of all that is stored, with what is soonest removed first.
pub(crate) const KINDS: [&str; 3] = [TREES, "logs", "blobs"];
/// Whoever called will try again, and should hear of the trouble meanwhile.
const RETRY_FOR: Duration = Duration::from_secs(10);

type Pieces = BoxStream<'static, Result<Bytes, Error>>;

#[derive(Clone)]
pub(crate) struct Objects {
    store: Arc<dyn ObjectStore>,
    /// For messages.
    pub place: String,
    folder: Option<PathBuf>,
}

/// The log of one check in one attempt. The agent's id keeps it apart from another database's.
#[derive(Clone, Debug)]
pub(crate) struct LogId {
    pub agent: String,
    pub attempt: AttemptId,
    pub step: u32,
}

impl LogId {
    fn folder(&self) -> Path {
        Path::from_iter(["logs", &self.agent, &format!("{}.{}", self.attempt, self.step)])
    }

    fn piece(&self, offset: u64) -> Path {
        self.folder().join(format!("{offset:020}"))
    }
}

impl Objects {
    /// The bucket at `url`, with the settings of the `AWS_` variables; or else a folder in `home`.
    pub(crate) fn open(home: &std::path::Path, url: Option<&str>) -> Result<Self, Error> {
        let Some(url) = url else {
            let folder = home.join("objects");
            fs::create_dir_all(&folder).map_err(Error::at(&folder))?;
            // An acknowledged run must still have its source after a power cut.
            let store = Arc::new(LocalFileSystem::new_with_prefix(&folder)?.with_fsync(true));
            return Ok(Self { store, place: folder.display().to_string(), folder: Some(folder) });
        };
        let place = url.strip_prefix("s3://").ok_or(Error::ObjectsUrl)?;
        let (bucket, prefix) = place.split_once('/').unwrap_or((place, ""));
        let is_name = !bucket.is_empty()
            && bucket.bytes().all(|it| it.is_ascii_alphanumeric() || b".-_".contains(&it));
        let prefix = Path::parse(prefix).ok().filter(|_| is_name).ok_or(Error::ObjectsUrl)?;
        let retry = RetryConfig { retry_timeout: RETRY_FOR, ..RetryConfig::default() };
        let bucket =
            AmazonS3Builder::from_env().with_bucket_name(bucket).with_retry(retry).build()?;
        Ok(Self {
            store: Arc::new(PrefixStore::new(bucket, prefix)),
            place: url.to_owned(),
            folder: None,
        })
    }

    pub(crate) fn is_bucket(&self) -> bool {
        self.folder.is_none()
    }

    /// The ids of the databases whose objects these are.
    pub(crate) async fn installations(&self) -> Result<Vec<String>, Error> {
        let marks = self.store.list(Some(&INSTALLATIONS.into()));
        Ok(marks
            .map_ok(|it| it.location.filename().unwrap_or_default().to_owned())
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

    /// Every object of one of the [`KINDS`].
    pub(crate) fn list(&self, kind: &str) -> BoxStream<'static, Result<Path, Error>> {
        self.store.list(Some(&kind.into())).map_ok(|it| it.location).err_into().boxed()
    }

    /// Its size and its pieces.
    pub(crate) async fn read(&self, path: &Path) -> Result<Option<(u64, Pieces)>, Error> {
        let object = if_found(self.store.get(path).await)?;
        Ok(object.map(|it| (it.meta.size, it.into_stream().err_into().boxed())))
    }

    /// The object is there once the writer has been shut down.
    pub(crate) fn writer(&self, path: Path) -> BufWriter {
        BufWriter::new(self.store.clone(), path).with_max_concurrency(2)
    }

    pub(crate) async fn put_blob(&self, digest: &Digest, blob: Vec<u8>) -> Result<(), Error> {
        Ok(self.store.put(&blob_path(digest), blob.into()).await.map(drop)?)
    }

    pub(crate) async fn blob(&self, digest: &Digest) -> Result<Option<Bytes>, Error> {
        match if_found(self.store.get(&blob_path(digest)).await)? {
            Some(blob) => Ok(Some(blob.bytes().await?)),
            None => Ok(None),
        }
    }

    /// Of those that are here.
    pub(crate) async fn sizes(&self, digests: Vec<Digest>) -> Result<HashMap<Digest, u64>, Error> {
        let size = |digest| async move {
            let blob = if_found(self.store.head(&blob_path(&digest)).await)?;
            Ok::<_, Error>(blob.map(|blob| (digest, blob.size)))
        };
        let sizes: Vec<_> = stream::iter(digests).map(size).buffered(AT_ONCE).try_collect().await?;
        Ok(sizes.into_iter().flatten().collect())
    }

    /// Each piece is an object named by its offset, so sending one twice does no harm.
    pub(crate) async fn append_log(
        &self,
        log: &LogId,
        offset: u64,
        data: Bytes,
    ) -> Result<(), Error> {
        Ok(self.store.put(&log.piece(offset), data.into()).await.map(drop)?)
    }

    /// From the piece that begins at `offset`, up to the first that has not come.
    pub(crate) async fn log(&self, log: &LogId, offset: u64) -> Result<Vec<u8>, Error> {
        let mut text = Vec::new();
        loop {
            match if_found(self.store.get(&log.piece(offset + text.len() as u64)).await)? {
                Some(piece) if piece.meta.size > 0 => text.extend(piece.bytes().await?),
                _ => return Ok(text),
            }
        }
    }

    /// These two return how many bytes that has freed.
    pub(crate) async fn remove_log(&self, log: &LogId) -> Result<u64, Error> {
        let pieces: Vec<_> = self.store.list(Some(&log.folder())).try_collect().await?;
        for piece in &pieces {
            if_found(self.store.delete(&piece.location).await)?;
        }
        // The store knows only files, and an empty folder takes as much room as a short log.
        let _ =
            self.folder.as_ref().map(|folder| fs::remove_dir(folder.join(log.folder().as_ref())));
        Ok(pieces.iter().map(|piece| piece.size).sum())
    }

    pub(crate) async fn remove_blob(&self, digest: &Digest) -> Result<u64, Error> {
        let blob = if_found(self.store.head(&blob_path(digest)).await)?;
        if_found(self.store.delete(&blob_path(digest)).await)?;
        Ok(blob.map_or(0, |blob| blob.size))
    }

    pub(crate) fn tree_writer(&self, build: AttemptId) -> BufWriter {
        self.writer(tree_path(build))
    }

    pub(crate) async fn tree(&self, build: AttemptId) -> Result<Option<Pieces>, Error> {
        Ok(self.read(&tree_path(build)).await?.map(|(_, pieces)| pieces))
    }

    /// Asks which are `needed` only after listing, so that one which comes in between is safe.
    pub(crate) async fn keep_trees(
        &self,
        needed: impl Future<Output = Result<Vec<AttemptId>, Error>>,
    ) -> Result<(), Error> {
        let listed: Vec<_> = self.list(TREES).try_collect().await?;
        let needed: HashSet<_> = needed.await?.into_iter().map(tree_path).collect();
        for tree in listed.iter().filter(|tree| !needed.contains(tree)) {
            if_found(self.store.delete(tree).await)?;
        }
        Ok(())
    }

    /// A killed coordinator leaves those under names with a `#`, which the store never lists.
    pub(crate) fn clear_unfinished_trees(&self) {
        let files = self
            .folder
            .iter()
            .flat_map(|folder| fs::read_dir(folder.join(TREES)))
            .flatten()
            .flatten();
        for file in files.filter(|file| file.file_name().to_string_lossy().contains('#')) {
            // It only takes up room.
            let _ = fs::remove_file(file.path());
        }
    }
}

fn if_found<T>(result: object_store::Result<T>) -> Result<Option<T>, Error> {
    match result {
        Err(object_store::Error::NotFound { .. }) => Ok(None),
        found => Ok(Some(found?)),
    }
}

fn blob_path(digest: &Digest) -> Path {
    Path::from_iter(["blobs", &digest.as_str()[..2], digest.as_str()])
}

fn tree_path(build: AttemptId) -> Path {
    Path::from_iter([TREES, &format!("{build}.tar.zst")])
}
