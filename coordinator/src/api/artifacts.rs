//! Streams the files that a cell's checks have left.

use futures::{StreamExt, TryStreamExt};
use kernelyard_model::{Artifact, JobId};
use kernelyard_proto::v1;
use tonic::Status;

use super::{Api, Stream, unavailable};
use crate::{objects::LogId, store::Depth};

impl Api {
    pub(super) async fn artifact(
        &self,
        request: v1::ReadArtifactRequest,
    ) -> Result<Stream<v1::ArtifactPiece>, Status> {
        let jobs = self.trial(&request.run, &request.cell, Depth::Brief).await?.jobs;
        let (mut tx, mut all) =
            (self.services.store.read().await?, Vec::<(JobId, Artifact)>::new());
        for job in &jobs {
            let facts = tx.facts(job.id).await.map_err(unavailable)?;
            all.extend(facts.artifacts.into_iter().map(|artifact| (job.id, artifact)));
        }
        let found = all.into_iter().nth(request.position as usize);
        let (job, artifact) =
            found.ok_or_else(|| Status::not_found("the cell has no such artifact"))?;
        let job = tx.reused_from(job).await.map_err(unavailable)?.unwrap_or(job);
        let job = tx.job(job).await.map_err(unavailable)?;
        if tx.is_pruned(job.run).await.map_err(unavailable)? {
            return Err(Status::not_found(format!(
                "the artifacts of run {} have been removed for their age",
                job.run
            )));
        }
        let log = LogId {
            agent: job.agent.clone().unwrap_or_default(),
            attempt: job.attempt(),
            step: artifact.step,
        };
        let pieces = self.services.objects.artifact(&log, &artifact);
        Ok(pieces.map_ok(|data| v1::ArtifactPiece { data }).err_into().boxed())
    }
}
