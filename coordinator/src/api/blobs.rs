//! The `Blobs` gRPC service, which uploads and downloads source files by digest.

use std::collections::{BTreeSet, HashMap, HashSet};

use futures::{StreamExt, TryStreamExt, stream};
use kernelyard_proto::{
    in_groups, join_pieces, split_into_pieces,
    v1::{self, blobs_server::Blobs},
};
use kernelyard_reports::Role;
use kernelyard_sources::{Digest, MAX_FILE_BYTES, MAX_TOTAL_BYTES, Manifest};
use tonic::{Request, Response, Status, Streaming};

use super::{Api, Reply, Stream};
use crate::{
    access::Caller,
    objects::{AT_ONCE, BadSource, StoredSource},
    submission::invalid,
};

#[tonic::async_trait]
impl Blobs for Api {
    async fn find_missing(&self, request: Request<v1::Digests>) -> Reply<v1::Digests> {
        let (v1::Digests { digests: asked, sizes }, objects) =
            (request.into_inner(), &self.services.objects);
        let asked = digests(asked)?;
        let mut here = objects.sizes(asked.clone()).await?;
        for digest in &asked {
            let is_suspect = here
                .get(digest)
                .zip(sizes.get(digest.as_str()))
                .is_some_and(|(own, told)| own != told);
            if is_suspect && objects.blob(digest).await?.is_none() {
                here.remove(digest);
            }
        }
        let missing =
            asked.iter().filter(|digest| !here.contains_key(digest)).map(Digest::to_string);
        Ok(Response::new(v1::Digests { digests: missing.collect(), ..Default::default() }))
    }

    async fn put(&self, request: Request<Streaming<v1::BlobPiece>>) -> Reply<v1::PutResponse> {
        let store = |(claimed, blob): (String, Vec<u8>)| async move {
            let digest = Digest::of(&blob);
            if digest.as_str() != claimed {
                return Err(invalid("a file changed while the source was being read; try again"));
            }
            Ok(self.services.objects.put_blob(&digest, blob).await?)
        };
        // Allow one extra file, because the last blob is the source's manifest.
        let mut room = MAX_TOTAL_BYTES + MAX_FILE_BYTES;
        let count = |joined: Result<(String, Vec<u8>), Status>| {
            let (claimed, blob) = joined?;
            room = room
                .checked_sub(blob.len() as u64)
                .ok_or_else(|| invalid(kernelyard_sources::Error::TooLarge))?;
            Ok((claimed, blob))
        };
        join_pieces(request.into_inner(), MAX_FILE_BYTES)
            .map(count)
            .try_for_each_concurrent(AT_ONCE, store)
            .await?;
        Ok(Response::new(v1::PutResponse {}))
    }

    type GetStream = Stream<v1::BlobPiece>;

    async fn get(&self, request: Request<v1::GetBlobsRequest>) -> Reply<Self::GetStream> {
        let (api, caller) = (self.clone(), Caller::of(&request));
        let v1::GetBlobsRequest { digests: asked, ticket } = request.into_inner();
        let asked = digests(asked)?;
        if caller.has_role(Role::Agent) {
            self.check_ticket_covers(&caller, ticket, &asked).await?;
        }
        let blobs = stream::iter(asked).then(move |digest| {
            let api = api.clone();
            async move {
                let blob = api.blob(&digest).await?;
                Ok::<_, Status>(stream::iter(split_into_pieces(digest.to_string(), blob).map(Ok)))
            }
        });
        Ok(Response::new(in_groups(blobs.try_flatten()).boxed()))
    }
}

impl Api {
    pub(super) async fn blob(&self, digest: &Digest) -> Result<bytes::Bytes, Status> {
        self.services.objects.blob(digest).await?.ok_or_else(|| missing(digest))
    }

    pub(super) async fn manifest(&self, digest: &str) -> Result<Manifest, Status> {
        Ok(self.source(digest).await?.manifest)
    }

    async fn source(&self, digest: &str) -> Result<StoredSource, Status> {
        let source = self.services.objects.source(&digest.parse().map_err(invalid)?).await?;
        source.map_err(|why| match why {
            BadSource::Missing(digest) => missing(&digest),
            BadSource::Malformed(error) => invalid(error),
        })
    }

    /// Checks that the requested blobs belong to the sources of the agent's own attempt.
    async fn check_ticket_covers(
        &self,
        caller: &Caller,
        ticket: Option<v1::Ticket>,
        asked: &[Digest],
    ) -> Result<(), Status> {
        let spec = &self.held(caller, ticket).await?.spec;
        let mut others: HashSet<_> = asked.iter().collect();
        for source in [&spec.source].into_iter().chain(spec.base.iter().map(|base| &base.source)) {
            others.retain(|digest| digest.as_str() != source);
            if !others.is_empty() {
                self.source(source).await?.blobs().for_each(|digest| _ = others.remove(digest));
            }
        }
        match others.iter().next() {
            Some(other) => Err(Status::permission_denied(format!(
                "the blob {other} is not part of this job's source"
            ))),
            None => Ok(()),
        }
    }

    /// Checks that all of a run's sources are stored and within the size limits. A run is not
    /// accepted otherwise.
    pub(super) async fn check_sources(&self, digests: BTreeSet<String>) -> Result<(), Status> {
        self.services.protect_sources(&digests).await?;
        let mut sizes = HashMap::new();
        for digest in digests {
            let manifest = self.manifest(&digest).await?;
            let new = manifest.blobs().into_iter().filter(|blob| !sizes.contains_key(*blob));
            let new: Vec<_> = new.cloned().collect();
            let (wanted, found) = (new.len(), self.services.objects.sizes(new).await?);
            if let missing @ 1.. = wanted - found.len() {
                return Err(Status::failed_precondition(format!(
                    "{missing} files of the source are missing"
                )));
            }
            sizes.extend(found);
            manifest.check_size(|blob| sizes[blob]).map_err(invalid)?;
        }
        Ok(())
    }
}

fn missing(digest: &Digest) -> Status {
    Status::not_found(format!(
        "the stored file {digest} is damaged or has been pruned; run again to upload it"
    ))
}

fn digests(list: Vec<String>) -> Result<Vec<Digest>, Status> {
    list.into_iter().map(|digest| digest.try_into().map_err(invalid)).collect()
}
