//! Stores logs in pieces. Each piece is an object named by its offset in the text, so sending a
//! piece twice is harmless.

use std::fs;

use bytes::Bytes;
use futures::TryStreamExt;
use kernelyard_model::AttemptId;
use kernelyard_toolchains::blocking;
use object_store::{ObjectStoreExt, path::Path};

use super::{LOGS, Objects, if_found};
use crate::Error;

/// The suffix of a piece that is compressed. A store can also hold pieces that are not.
const COMPRESSED: &str = ".zst";

/// Identifies the log of one check in one attempt. The agent's id prevents collisions with the logs
/// of another database.
#[derive(Clone, Debug)]
pub(crate) struct LogId {
    pub agent: String,
    pub attempt: AttemptId,
    pub step: u32,
}

impl LogId {
    pub(crate) fn folder(&self) -> Path {
        Path::from_iter([LOGS, &self.agent, &format!("{}.{}", self.attempt, self.step)])
    }
}

/// Returns the offset and the text of the object `name`, unless it is damaged or no piece of a log.
pub(crate) fn log_piece(name: &str, data: &[u8]) -> Option<(u64, Vec<u8>)> {
    match name.strip_suffix(COMPRESSED) {
        Some(offset) => offset.parse().ok().zip(zstd::decode_all(data).ok()),
        None => Some((name.parse().ok()?, data.to_vec())),
    }
}

impl Objects {
    pub(crate) async fn append_log(
        &self,
        log: &LogId,
        offset: u64,
        data: Bytes,
    ) -> Result<(), Error> {
        let compressed = blocking(move || zstd::bulk::compress(&data, 0)).await;
        let compressed = compressed.expect("compressing into memory cannot fail");
        self.put(&log.folder().join(format!("{offset:020}{COMPRESSED}")), compressed.into()).await
    }

    /// Reads a log from the piece that begins at `offset` up to the first piece that has not
    /// arrived.
    pub(crate) async fn log(&self, log: &LogId, offset: u64) -> Result<Vec<u8>, Error> {
        let mut text = Vec::new();
        loop {
            match self.text_at(log, offset + text.len() as u64).await? {
                Some(piece) if !piece.is_empty() => text.extend(piece),
                _ => return Ok(text),
            }
        }
    }

    async fn text_at(&self, log: &LogId, offset: u64) -> Result<Option<Vec<u8>>, Error> {
        for name in [COMPRESSED, ""].map(|suffix| format!("{offset:020}{suffix}")) {
            if let Some(data) = self.bytes(&log.folder().join(name.as_str())).await? {
                return Ok(blocking(move || log_piece(&name, &data)).await.map(|(_, text)| text));
            }
        }
        Ok(None)
    }

    /// Removes a log, and returns the number of bytes freed.
    pub(crate) async fn remove_log(&self, log: &LogId) -> Result<u64, Error> {
        let pieces: Vec<_> = self.store.list(Some(&log.folder())).try_collect().await?;
        for piece in &pieces {
            if_found(self.store.delete(&piece.location).await)?;
        }
        // The object store deletes only files, and an empty folder takes as much space as a short
        // log.
        let _ =
            self.folder.as_ref().map(|folder| fs::remove_dir(folder.join(log.folder().as_ref())));
        Ok(pieces.iter().map(|piece| piece.size).sum())
    }
}

#[cfg(test)]
mod tests {
    use kernelyard_model::JobId;

    use super::*;

    #[tokio::test]
    async fn a_log_is_compressed_and_may_follow_a_piece_that_is_not() {
        let home = tempfile::tempdir().unwrap();
        let objects = Objects::open(home.path(), None).unwrap();
        let attempt = AttemptId { job: JobId(1), number: 1 };
        let log = LogId { agent: "agent".to_owned(), attempt, step: 0 };
        let lines = "[ 50%] Building CUDA object kernel.cu.o\n".repeat(1000);
        objects.put(&log.folder().join("0".repeat(20)), "$ make\n".into()).await.unwrap();
        objects.append_log(&log, 7, lines.clone().into()).await.unwrap();

        assert_eq!(objects.log(&log, 0).await.unwrap(), format!("$ make\n{lines}").as_bytes());
        assert_eq!(objects.log(&log, 7).await.unwrap(), lines.as_bytes());
        assert!(objects.remove_log(&log).await.unwrap() < 400);
    }
}
