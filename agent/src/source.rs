//! Downloads source snapshots from the coordinator: their manifests, and those files that the node
//! lacks. Jobs that use the same snapshot share one download.

use std::{
    collections::{BTreeSet, HashSet, VecDeque},
    fs, io,
    path::{Path, PathBuf},
    pin::pin,
    sync::{
        Arc, Mutex,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
};

use futures::TryStreamExt;
use itertools::Itertools;
use kernelyard_model::fingerprint;
use kernelyard_proto::{join_pieces, v1};
use kernelyard_sources::{Digest, MAX_FILE_BYTES, Manifest};
use tokio::sync::OnceCell;
use tonic::Status;

use crate::{
    Agent, blocking,
    scratch::Scratch,
    transfer::{TransferError, resume},
};

/// How many snapshots are kept after their jobs have ended.
const KEPT: usize = 4;

pub(crate) struct Source {
    pub digest: Digest,
    pub manifest: Manifest,
    /// A digest of the names and modes of all files.
    pub listing: Digest,
    /// A digest of the names of the top folders, which most snapshots of one project share.
    pub likeness: String,
    blobs: Arc<Blobs>,
}

/// A folder of blobs, named by digest.
struct Blobs {
    folder: Scratch,
    /// The blobs that are complete.
    present: Mutex<HashSet<Digest>>,
    downloading: tokio::sync::Mutex<()>,
}

impl Source {
    pub(crate) fn blobs(&self) -> &Path {
        &self.blobs.folder.0
    }

    /// Returns a file that holds the whole manifest, and writes it the first time.
    pub(crate) fn manifest_file(&self) -> io::Result<PathBuf> {
        let (path, _turn) = (self.blobs().join("manifest"), self.blobs.present());
        if !path.exists() {
            let draft = path.with_extension("new");
            fs::write(&draft, self.manifest.encode()).and_then(|()| fs::rename(draft, &path))?;
        }
        Ok(path)
    }

    /// Brings the files of `part` to [`Self::blobs`].
    pub(crate) async fn fetch(
        &self,
        agent: &Agent,
        ticket: Option<&v1::Ticket>,
        part: &Manifest,
    ) -> Result<(), TransferError> {
        self.blobs.fetch(agent, ticket, part.blobs().into_iter().cloned().collect()).await
    }
}

impl Blobs {
    fn present(&self) -> std::sync::MutexGuard<'_, HashSet<Digest>> {
        self.present.lock().expect("nothing panics under this lock")
    }

    fn path(&self, digest: &Digest) -> PathBuf {
        self.folder.0.join(digest.as_str())
    }

    /// Takes each blob from a recent snapshot that has it, and downloads the others.
    async fn fetch(
        self: &Arc<Self>,
        agent: &Agent,
        ticket: Option<&v1::Ticket>,
        mut wanted: Vec<Digest>,
    ) -> Result<(), TransferError> {
        let _turn = self.downloading.lock().await;
        let (own, others) = (self.clone(), agent.sources.blobs());
        let missing = blocking(move || {
            wanted.retain(|digest| !own.present().contains(digest) && !own.link(digest, &others));
            wanted
        });
        download(agent, ticket, &missing.await, self).await
    }

    fn link(&self, digest: &Digest, others: &[Arc<Self>]) -> bool {
        let holder = others.iter().find(|other| other.present().contains(digest));
        holder.is_some_and(|other| fs::hard_link(other.path(digest), self.path(digest)).is_ok())
            && self.present().insert(digest.clone())
    }
}

type Slot = Arc<OnceCell<Arc<Source>>>;

/// The cached snapshots, most recently used first.
#[derive(Default)]
pub(crate) struct Sources(Mutex<VecDeque<(Digest, Slot)>>);

impl Sources {
    pub(crate) async fn get(
        &self,
        agent: &Agent,
        ticket: Option<&v1::Ticket>,
        digest: &str,
    ) -> Result<Arc<Source>, TransferError> {
        let digest: Digest = digest.parse()?;
        let fetch = || async {
            let (folder, digest) = (agent.workspace.scratch("source"), digest.clone());
            fs::create_dir(&folder.0)?;
            let (present, downloading) = Default::default();
            let blobs = Arc::new(Blobs { folder, present, downloading });
            blobs.fetch(agent, ticket, vec![digest.clone()]).await?;
            let parts = Manifest::parts(&digest, &fs::read(blobs.path(&digest))?)?;
            blobs.fetch(agent, ticket, parts.clone()).await?;
            blocking(move || {
                let parts: Vec<_> =
                    parts.iter().map(|part| fs::read(blobs.path(part))).try_collect()?;
                let manifest = Manifest::decode(&parts)?;
                let tops: BTreeSet<_> =
                    manifest.folders().into_iter().filter(|name| !name.contains('/')).collect();
                let (listing, likeness) = (manifest.listing_digest(), fingerprint(&tops));
                Ok(Arc::new(Source { digest, manifest, listing, likeness, blobs }))
            })
            .await
        };
        self.slot(&digest).get_or_try_init(fetch).await.cloned()
    }

    fn blobs(&self) -> Vec<Arc<Blobs>> {
        let recent = self.0.lock().expect("nothing panics under this lock");
        recent.iter().filter_map(|(_, slot)| Some(slot.get()?.blobs.clone())).collect()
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

async fn download(
    agent: &Agent,
    ticket: Option<&v1::Ticket>,
    digests: &[Digest],
    store: &Blobs,
) -> Result<(), TransferError> {
    if digests.is_empty() {
        return Ok(());
    }
    // Blobs arrive in the order in which they were requested, so a count is enough to resume.
    let done = AtomicUsize::new(0);
    let get_the_rest = || async {
        let digests = digests[done.load(Relaxed)..].iter().map(ToString::to_string).collect();
        let request = v1::GetBlobsRequest { digests, ticket: ticket.cloned() };
        let pieces = agent.coordinator.blobs().get(request).await?.into_inner();
        let mut blobs = pin!(join_pieces(pieces, MAX_FILE_BYTES));
        while let Some((claimed, blob)) = blobs.try_next().await? {
            let digest = Digest::of(&blob);
            if digest.as_str() != claimed {
                return Err(Status::unavailable(format!("{claimed} was damaged on its way")).into());
            }
            tokio::fs::write(store.path(&digest), blob).await?;
            store.present().insert(digest);
            done.fetch_add(1, Relaxed);
        }
        Ok(())
    };
    resume(agent, ticket, || done.load(Relaxed) as u64, get_the_rest).await
}
