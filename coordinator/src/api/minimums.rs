//! Reads the minimum versions that a stored source states, and stores copies of it that accept older releases.

use std::path::PathBuf;

use itertools::Itertools;
use kernelyard_builds::{BuildSystem, Claim};
use kernelyard_sources::{Digest, Manifest};
use kernelyard_verdicts::Minimum;
use tonic::Status;

use super::Api;
use crate::submission;

impl Api {
    pub(super) async fn minimums(
        &self,
        system: &'static dyn BuildSystem,
        source: &str,
    ) -> Result<Vec<Minimum>, Status> {
        let (manifest, mut files) = (self.manifest(source).await?, Vec::new());
        let may_state = |(path, _): &(&str, _)| {
            system.may_state_claims(path.rsplit('/').next().unwrap_or(path))
        };
        for (path, digest) in manifest.files().filter(may_state).collect_vec() {
            files.push((
                PathBuf::from(path),
                String::from_utf8_lossy(&self.blob(digest).await?).into_owned(),
            ));
        }
        let mut minimums = Vec::new();
        for Claim { axis, minimum, file, lowered } in
            submission::blocking(move || Ok(system.claims(&files))).await?
        {
            let lowered_source = Some(self.store_edited(manifest.clone(), lowered).await?)
                .filter(|own| own != source);
            minimums.push(Minimum { axis, value: minimum, file, lowered_source });
        }
        Ok(minimums)
    }

    /// Stores a source that has other contents in some files, and returns its digest.
    async fn store_edited(
        &self,
        mut manifest: Manifest,
        edits: Vec<(PathBuf, String)>,
    ) -> Result<String, Status> {
        let mut blobs = Vec::new();
        for (path, text) in edits {
            let digest = Digest::of(text.as_bytes());
            manifest.replace(&path.to_string_lossy(), digest.clone());
            blobs.push((digest, text.into_bytes()));
        }
        blobs.extend(manifest.to_blobs());
        let source = blobs.last().map(|(digest, _)| digest.to_string()).unwrap_or_default();
        self.services.protect_sources(&[source.clone()].into()).await?;
        for (digest, blob) in blobs {
            self.services.objects.put_blob(&digest, blob).await?;
        }
        Ok(source)
    }
}
