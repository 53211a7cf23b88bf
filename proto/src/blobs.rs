//! Uploads source files as blobs, and splits and joins the pieces in which blobs are streamed.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::PathBuf,
    time::Duration,
    vec,
};

use bytes::Bytes;
use futures::{Stream, StreamExt, TryStreamExt, stream};
use kernelyard_sources::{Digest, Manifest, Snapshot};
use tokio::sync::mpsc;
use tonic::{Status, Streaming};

use crate::{
    Connection, LONGEST_PAUSE,
    failover::TRIES_THROUGH_A_PROXY,
    is_transient, pauses,
    v1::{BlobPiece, Digests},
};

pub const PIECE_BYTES: usize = 1 << 20;

pub fn split_into_pieces(digest: String, blob: Bytes) -> impl Iterator<Item = BlobPiece> {
    (0..blob.len().max(1)).step_by(PIECE_BYTES).map(move |start| {
        let end = blob.len().min(start + PIECE_BYTES);
        BlobPiece { digest: digest.clone(), data: blob.slice(start..end), last: end == blob.len() }
    })
}

/// Lets pieces through in groups, so that small ones share an HTTP/2 frame. The receiver would take
/// thousands of tiny frames for an attack, and close the connection.
pub fn in_groups<T>(pieces: impl Stream<Item = T>) -> impl Stream<Item = T> {
    pieces.chunks(16).flat_map(stream::iter)
}

/// Joins pieces into whole blobs, each with its claimed digest. A blob longer than `limit` is an
/// error.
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
    /// Uploads a manifest, and any of `files` that the coordinator lacks. Returns the manifest's
    /// digest.
    pub async fn put_source(
        &self,
        manifest: &Manifest,
        files: BTreeMap<Digest, PathBuf>,
    ) -> Result<String, Status> {
        let mut parts = manifest.to_blobs();
        let (source, list) = parts.pop().expect("a manifest has a blob");
        let mut tries = Tries::new();
        loop {
            let part_sizes = parts.iter().map(|(digest, part)| (digest, Some(part.len() as u64)));
            let missing = self.missing_among(sizes(&files).chain(part_sizes).collect()).await?;
            let (mut files, mut parts) = (files.clone(), parts.clone());
            parts.retain(|(digest, _)| missing.contains(digest));
            parts.push((source.clone(), list.clone()));
            files.retain(|digest, _| missing.contains(digest));
            // A file that no longer exists is sent empty, and is refused like any other file that
            // has changed.
            let blobs = stream::iter(files).then(|(digest, path): (Digest, PathBuf)| async move {
                (digest, tokio::fs::read(path).await.unwrap_or_default())
            });
            let sent = self.put_blobs(blobs.chain(stream::iter(parts))).await;
            if tries.is_done(sent).await? {
                return Ok(source.to_string());
            }
        }
    }

    /// Uploads a snapshot of a folder whose files may still change, taking each file as it is when
    /// read. Returns the manifest's digest, and the snapshot as it was sent.
    pub async fn put_snapshot(&self, mut snapshot: Snapshot) -> Result<(String, Snapshot), Status> {
        let mut tries = Tries::new();
        loop {
            let missing = self.missing_among(snapshot.sizes()).await?;
            let (sender, mut receiver) = mpsc::channel(1);
            let reader = tokio::task::spawn_blocking(move || {
                let send = |digest, blob| sender.blocking_send((digest, blob)).is_ok();
                snapshot.read_blobs(missing, send).map(|()| snapshot)
            });
            let sent =
                self.put_blobs(stream::poll_fn(move |context| receiver.poll_recv(context))).await;
            let is_done = tries.is_done(sent).await?;
            let read = reader.await.map_err(|panic| Status::internal(panic.to_string()))?;
            snapshot = read.map_err(|error| Status::invalid_argument(error.to_string()))?;
            if is_done {
                return Ok((self.put_source(&snapshot.manifest, BTreeMap::new()).await?, snapshot));
            }
        }
    }

    async fn missing_among(
        &self,
        blobs: Vec<(&Digest, Option<u64>)>,
    ) -> Result<BTreeSet<Digest>, Status> {
        let request = Digests {
            digests: blobs.iter().map(|(digest, _)| digest.to_string()).collect(),
            sizes: blobs
                .iter()
                .filter_map(|&(digest, size)| Some((digest.to_string(), size?)))
                .collect(),
        };
        let missing = self.blobs().find_missing(request).await?.into_inner().digests;
        Ok(missing.into_iter().filter_map(|digest| digest.try_into().ok()).collect())
    }

    async fn put_blobs(
        &self,
        blobs: impl Stream<Item = (Digest, Vec<u8>)> + Send + 'static,
    ) -> Result<(), Status> {
        let pieces = blobs.flat_map(|(digest, blob)| {
            stream::iter(split_into_pieces(digest.to_string(), blob.into()))
        });
        self.blobs().put(in_groups(pieces).boxed()).await.map(drop)
    }
}

fn sizes(files: &BTreeMap<Digest, PathBuf>) -> impl Iterator<Item = (&Digest, Option<u64>)> {
    files.iter().map(|(digest, path)| (digest, path.metadata().ok().map(|file| file.len())))
}

/// The remaining retries of one upload. Each retry sends only what the coordinator still lacks.
struct Tries(vec::IntoIter<Duration>);

impl Tries {
    fn new() -> Self {
        Self(Vec::from_iter(pauses(LONGEST_PAUSE).take(TRIES_THROUGH_A_PROXY - 1)).into_iter())
    }

    /// Returns false, after a pause, if the upload should be retried.
    async fn is_done(&mut self, sent: Result<(), Status>) -> Result<bool, Status> {
        match (sent, self.0.next()) {
            (Err(status), Some(pause)) if is_transient(&status) => {
                tokio::time::sleep(pause).await;
                Ok(false)
            }
            (sent, _) => sent.map(|()| true),
        }
    }
}
