//! Blobs and logs, which are kept apart from the database.

use std::sync::Arc;

use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream};
use kernelyard_matrix::AttemptId;
use kernelyard_sources::Digest;
use object_store::{ObjectStore, ObjectStoreExt, local::LocalFileSystem, path::Path};

use crate::Error;

/// How many objects are read or written at once.
pub(crate) const AT_ONCE: usize = 16;

#[derive(Clone)]
pub(crate) struct Objects(Arc<dyn ObjectStore>);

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
}

impl Objects {
    pub(crate) fn open(folder: &std::path::Path) -> Result<Self, Error> {
        std::fs::create_dir_all(folder).map_err(Error::at(folder))?;
        // An acknowledged run must still have its source after a power cut.
        Ok(Self(Arc::new(LocalFileSystem::new_with_prefix(folder)?.with_fsync(true))))
    }

    pub(crate) async fn put_blob(&self, digest: &Digest, blob: Vec<u8>) -> Result<(), Error> {
        Ok(self.0.put(&blob_path(digest), blob.into()).await.map(drop)?)
    }

    pub(crate) async fn blob(&self, digest: &Digest) -> Result<Option<Bytes>, Error> {
        match self.0.get(&blob_path(digest)).await {
            Err(object_store::Error::NotFound { .. }) => Ok(None),
            found => Ok(Some(found?.bytes().await?)),
        }
    }

    pub(crate) async fn missing(&self, digests: Vec<Digest>) -> Result<Vec<Digest>, Error> {
        let if_missing = |digest| async move {
            match self.0.head(&blob_path(&digest)).await {
                Err(object_store::Error::NotFound { .. }) => Ok(Some(digest)),
                found => found.map(|_| None),
            }
        };
        let answers: Vec<_> =
            stream::iter(digests).map(if_missing).buffered(AT_ONCE).try_collect().await?;
        Ok(answers.into_iter().flatten().collect())
    }

    /// Each piece is an object named by its offset, so sending one twice does no harm.
    pub(crate) async fn append_log(
        &self,
        log: &LogId,
        offset: u64,
        data: Bytes,
    ) -> Result<(), Error> {
        Ok(self.0.put(&log.folder().join(format!("{offset:020}")), data.into()).await.map(drop)?)
    }

    pub(crate) async fn log(&self, log: &LogId) -> Result<Vec<u8>, Error> {
        let mut pieces: Vec<_> =
            self.0.list(Some(&log.folder())).map_ok(|piece| piece.location).try_collect().await?;
        pieces.sort();
        let mut whole = Vec::new();
        for piece in pieces {
            whole.extend(self.0.get(&piece).await?.bytes().await?);
        }
        Ok(whole)
    }
}

fn blob_path(digest: &Digest) -> Path {
    Path::from_iter(["blobs", &digest.as_str()[..2], digest.as_str()])
}
