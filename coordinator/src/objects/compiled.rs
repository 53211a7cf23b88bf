//! Stores the entries of the fleet's compiler cache. They are opaque, and a backup leaves them out.

use bytes::Bytes;
use futures::TryStreamExt;
use jiff::Timestamp;
use kernelyard_model::fingerprint;
use object_store::{ObjectStoreExt, path::Path};

use super::{Objects, if_found};
use crate::Error;

const COMPILED: &str = "compiled";

impl Objects {
    pub(crate) async fn compiled(&self, project: &str, key: &str) -> Result<Option<Bytes>, Error> {
        self.bytes(&path(project, key)).await
    }

    pub(crate) async fn put_compiled(
        &self,
        project: &str,
        key: &str,
        data: Bytes,
    ) -> Result<(), Error> {
        self.put(&path(project, key), data).await
    }

    /// Removes the entries that were stored before `time`, and returns the number of bytes freed.
    pub(crate) async fn remove_compiled(&self, time: Timestamp) -> Result<u64, Error> {
        let (mut entries, mut bytes) = (self.store.list(Some(&COMPILED.into())), 0);
        while let Some(entry) = entries.try_next().await? {
            if entry.last_modified.timestamp() < time.as_second() {
                if_found(self.store.delete(&entry.location).await)?;
                bytes += entry.size;
            }
        }
        Ok(bytes)
    }
}

fn path(project: &str, key: &str) -> Path {
    let key = fingerprint(&key);
    Path::from_iter([COMPILED, &fingerprint(&project), &key[..2], &key])
}
