//! Getting snapshots from the coordinator, once for all the jobs that use one.

use std::{
    collections::VecDeque,
    io,
    path::Path,
    pin::pin,
    sync::{Arc, Mutex},
};

use futures::TryStreamExt;
use kernelyard_proto::{Connection, describe, join_pieces, persist, v1};
use kernelyard_sources::{Digest, MAX_FILE_BYTES, Manifest};
use tokio::{fs, sync::OnceCell};
use tonic::Status;

use crate::{Agent, workspace::Scratch};

/// How many snapshots are kept after their jobs.
const KEPT: usize = 4;

#[derive(Debug, thiserror::Error)]
pub(crate) enum SourceError {
    #[error("cannot get the source: {}", describe(.0))]
    Transfer(#[from] Status),
    #[error("cannot store the source: {0}")]
    Io(#[from] io::Error),
    #[error("cannot unpack the source: {0}")]
    Snapshot(#[from] kernelyard_sources::Error),
}

pub(crate) struct Source {
    manifest: Manifest,
    blobs: Scratch,
}

impl Source {
    pub(crate) fn unpack(&self, root: &Path) -> Result<(), SourceError> {
        Ok(self.manifest.unpack(&self.blobs.0, root)?)
    }
}

type Slot = Arc<OnceCell<Arc<Source>>>;

/// The most recently used first.
#[derive(Default)]
pub(crate) struct Sources(Mutex<VecDeque<(Digest, Slot)>>);

impl Sources {
    pub(crate) async fn get(
        &self,
        agent: &Agent,
        digest: &str,
    ) -> Result<Arc<Source>, SourceError> {
        let digest: Digest = digest.parse()?;
        let fetch = || async {
            let blobs =
                agent.workspace.scratch(&format!("source-{}", uuid::Uuid::new_v4().simple()));
            fs::create_dir(&blobs.0).await?;
            persist(|| download(&agent.coordinator, vec![digest.to_string()], &blobs.0)).await??;
            let manifest = Manifest::decode(&fs::read(blobs.0.join(digest.as_str())).await?)?;
            let digests: Vec<_> = manifest.blobs().into_iter().map(Digest::to_string).collect();
            persist(|| download(&agent.coordinator, digests.clone(), &blobs.0)).await??;
            Ok(Arc::new(Source { manifest, blobs }))
        };
        self.slot(&digest).get_or_try_init(fetch).await.cloned()
    }

    fn slot(&self, digest: &Digest) -> Slot {
        let mut recent = self.0.lock().expect("nothing panics under this lock");
        let known =
            recent.iter().position(|(known, _)| known == digest).and_then(|at| recent.remove(at));
        let slot = known.map(|(_, slot)| slot).unwrap_or_default();
        recent.push_front((digest.clone(), slot.clone()));
        recent.truncate(KEPT);
        slot
    }
}

/// The outer error is the link's, and may pass; the inner one is the disk's.
async fn download(
    coordinator: &Connection,
    digests: Vec<String>,
    folder: &Path,
) -> Result<io::Result<()>, Status> {
    let pieces = coordinator.blobs().get(v1::Digests { digests }).await?.into_inner();
    let mut blobs = pin!(join_pieces(pieces, MAX_FILE_BYTES));
    while let Some((claimed, blob)) = blobs.try_next().await? {
        let digest = Digest::of(&blob);
        if digest.as_str() != claimed {
            return Err(Status::data_loss(format!(
                "the coordinator's copy of {claimed} is damaged"
            )));
        }
        if let Err(error) = fs::write(folder.join(digest.as_str()), blob).await {
            return Ok(Err(error));
        }
    }
    Ok(Ok(()))
}
