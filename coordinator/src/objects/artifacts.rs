//! Stores artifacts in the object store. They lie below their check's log, so that they are backed
//! up and pruned with it.

use bytes::Bytes;
use futures::{StreamExt, stream};
use kernelyard_model::Artifact;
use object_store::path::Path;

use super::{LogId, Objects, Pieces};
use crate::Error;

impl Objects {
    pub(crate) async fn append_artifact(
        &self,
        log: &LogId,
        index: u32,
        offset: u64,
        data: Bytes,
    ) -> Result<(), Error> {
        self.put(&piece(log, index, offset), data).await
    }

    /// Streams an artifact, and fails if a piece is missing.
    pub(crate) fn artifact(
        &self,
        log: &LogId,
        &Artifact { index, bytes, .. }: &Artifact,
    ) -> Pieces {
        let next = move |(objects, log, offset): (Self, LogId, u64)| async move {
            if offset >= bytes {
                return Ok(None);
            }
            let data =
                objects.bytes(&piece(&log, index, offset)).await?.filter(|data| !data.is_empty());
            let data = data.ok_or(Error::IncompleteArtifact)?;
            let end = offset + data.len() as u64;
            Ok(Some((data, (objects, log, end))))
        };
        stream::try_unfold((self.clone(), log.clone(), 0), next).boxed()
    }
}

fn piece(log: &LogId, index: u32, offset: u64) -> Path {
    log.folder().join(format!("artifact-{index}-{offset:020}"))
}
