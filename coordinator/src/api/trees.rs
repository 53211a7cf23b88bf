//! Build trees, on their way from the node that made them to the node that has the GPU.

use futures::{StreamExt, TryStreamExt, stream};
use kernelyard_matrix::JobKind;
use kernelyard_proto::v1;
use kernelyard_sources::MAX_TREE_BYTES;
use object_store::buffered::BufWriter;
use tokio::io::AsyncWriteExt;
use tonic::{Status, Streaming};

use super::{Api, Stream, unavailable};
use crate::{Error, access::Caller, scheduler::Event, store::Job, submission::invalid};

impl Api {
    pub(super) async fn receive_tree(
        &self,
        caller: &Caller,
        mut pieces: Streaming<v1::PutTreeRequest>,
    ) -> Result<(), Status> {
        let first = pieces.try_next().await?.unwrap_or_default();
        let (job, total) = (&self.held(caller, first.ticket.clone()).await?.job, first.total_bytes);
        if !job.class.ships || job.class.kind != JobKind::Build {
            return Err(invalid("this job has no tree to hand over"));
        } else if total > MAX_TREE_BYTES {
            return Err(invalid(format!("a build tree is at most {} GiB", MAX_TREE_BYTES >> 30)));
        }
        let mut writer = self.0.objects.tree_writer(job.attempt());
        let pieces = stream::iter([Ok(first)]).chain(pieces).boxed();
        if let Err(status) = copy(pieces, total, &mut writer).await {
            writer.abort().await.map_err(Error::from)?;
            return Err(status);
        }
        writer.shutdown().await.map_err(unstorable)
    }

    pub(super) async fn send_tree(&self, job: &Job) -> Result<Stream<v1::TreePiece>, Status> {
        let build = job.build.ok_or_else(|| invalid("this job runs in no other's tree"))?;
        let build = self.0.store.read().await?.job(build).await.map_err(unavailable)?;
        let Some(tree) = self.0.objects.tree(build.attempt()).await? else {
            self.0.scheduler.send(Event::TreeMissing(job.attempt())).await?;
            return Err(Status::not_found("the coordinator does not have it"));
        };
        Ok(tree.map_ok(|data| v1::TreePiece { data }).err_into().boxed())
    }
}

async fn copy(
    mut pieces: Stream<v1::PutTreeRequest>,
    total: u64,
    writer: &mut BufWriter,
) -> Result<(), Status> {
    let mut left = total;
    while let Some(piece) = pieces.try_next().await? {
        let rest = left.checked_sub(piece.data.len() as u64);
        left = rest.ok_or_else(|| invalid("the tree is longer than was said"))?;
        writer.put(piece.data).await.map_err(unstorable)?;
    }
    if left == 0 { Ok(()) } else { Err(Status::data_loss("the tree was cut short")) }
}

/// Not `unavailable`: with a full disk, the agent would send its gigabytes for ever.
fn unstorable(error: impl std::fmt::Display) -> Status {
    Status::resource_exhausted(format!("the coordinator cannot store it: {error}"))
}
