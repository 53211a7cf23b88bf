//! Blobs on the wire, in pieces.

use std::{collections::BTreeMap, path::PathBuf};

use bytes::Bytes;
use futures::{Stream, StreamExt, TryStreamExt, stream};
use kernelyard_sources::{Digest, Manifest};
use tonic::{Status, Streaming};

use crate::{
    Connection,
    v1::{BlobPiece, Digests},
};

pub const PIECE_BYTES: usize = 1 << 20;

pub fn split_into_pieces(digest: String, blob: Bytes) -> impl Iterator<Item = BlobPiece> {
    (0..blob.len().max(1)).step_by(PIECE_BYTES).map(move |start| {
        let end = blob.len().min(start + PIECE_BYTES);
        BlobPiece { digest: digest.clone(), data: blob.slice(start..end), last: end == blob.len() }
    })
}

/// Whole blobs with the digests that they claim, none longer than `limit`.
pub fn join_pieces(
    pieces: Streaming<BlobPiece>,
    limit: u64,
) -> impl Stream<Item = Result<(String, Vec<u8>), Status>> {
    stream::try_unfold(pieces, move |mut pieces| async move {
        let mut blob = Vec::new();
        while let Some(piece) = pieces.try_next().await? {
            blob.extend_from_slice(&piece.data);
            if blob.len() as u64 > limit {
                return Err(Status::invalid_argument(format!("a blob is over {limit} bytes")));
            }
            if piece.last {
                return Ok(Some(((piece.digest, blob), pieces)));
            }
        }
        let cut_short = || Status::invalid_argument("the stream ends within a blob");
        blob.is_empty().then_some(None).ok_or_else(cut_short)
    })
}

impl Connection {
    /// Sends a manifest, and those of `files` that the coordinator lacks. Returns the manifest's digest.
    pub async fn put_source(
        &self,
        manifest: &Manifest,
        mut files: BTreeMap<Digest, PathBuf>,
    ) -> Result<String, Status> {
        let digests = files.keys().map(ToString::to_string).collect();
        let missing = self.blobs().find_missing(Digests { digests }).await?.into_inner().digests;
        let missing: Vec<_> = missing
            .into_iter()
            .filter_map(|digest| Some((files.remove(&digest.parse::<Digest>().ok()?)?, digest)))
            .collect();
        // A file that has gone is sent empty, and refused like any other that has changed.
        let blobs = stream::iter(missing).then(|(path, digest): (PathBuf, String)| async move {
            (digest, tokio::fs::read(path).await.unwrap_or_default())
        });
        let manifest = manifest.encode();
        let source = Digest::of(&manifest).to_string();
        let blobs = blobs.chain(stream::iter([(source.clone(), manifest)]));
        let pieces =
            blobs.flat_map(|(digest, blob)| stream::iter(split_into_pieces(digest, blob.into())));
        self.blobs().put(pieces.boxed()).await?;
        Ok(source)
    }
}
