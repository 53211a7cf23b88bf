//! Reads the manifest of a source, which may be stored in parts.

use futures::{StreamExt, TryStreamExt, stream};
use kernelyard_sources::{self as sources, Digest, MAX_FILE_BYTES, Manifest};
use kernelyard_toolchains::blocking;

use super::{AT_ONCE, Objects};
use crate::Error;

pub(crate) struct StoredSource {
    pub manifest: Manifest,
    /// The blobs that hold the manifest itself.
    pub parts: Vec<Digest>,
}

/// Why a source cannot be read, although the store works.
pub(crate) enum BadSource {
    Missing(Digest),
    Malformed(sources::Error),
}

impl StoredSource {
    /// Returns the blobs of the files and of the manifest. A blob may come more than once.
    pub(crate) fn blobs(&self) -> impl Iterator<Item = &Digest> {
        self.manifest.files().map(|(_, digest)| digest).chain(&self.parts)
    }
}

impl Objects {
    pub(crate) async fn source(
        &self,
        source: &Digest,
    ) -> Result<Result<StoredSource, BadSource>, Error> {
        let Some(list) = self.blob(source).await? else {
            return Ok(Err(BadSource::Missing(source.clone())));
        };
        let mut parts = match Manifest::parts(source, &list) {
            Ok(parts) => parts,
            Err(error) => return Ok(Err(BadSource::Malformed(error))),
        };
        let read = |part: Digest| async move { self.blob(&part).await.map(|blob| (part, blob)) };
        let mut reading = stream::iter(parts.clone()).map(read).buffered(AT_ONCE);
        let (mut blobs, mut bytes) = (Vec::new(), 0);
        while let Some((part, blob)) = reading.try_next().await? {
            let Some(blob) = blob else { return Ok(Err(BadSource::Missing(part))) };
            bytes += blob.len() as u64;
            if bytes > MAX_FILE_BYTES {
                return Ok(Err(BadSource::Malformed(sources::Error::TooLarge)));
            }
            blobs.push(blob);
        }
        parts.push(source.clone());
        let manifest = blocking(move || Manifest::decode(&blobs)).await;
        Ok(manifest.map(|manifest| StoredSource { manifest, parts }).map_err(BadSource::Malformed))
    }
}
