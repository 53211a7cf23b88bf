//! The versions that can be installed, kept on disk so that most runs need not ask.

use std::{fs, io::Write, time::Duration};

use itertools::Itertools;
use kernelyard_matrix::{Catalogue, Version};

use crate::{
    Cache, Error,
    conda::{self, Conda},
    recipe,
};

const FILE: &str = "catalogue.json";
const FRESH_FOR: Duration = Duration::from_secs(60 * 60);

pub struct CachedCatalogue {
    pub catalogue: Catalogue,
    pub is_fresh: bool,
}

impl Cache {
    /// The catalogue as it was last fetched. This never uses the network.
    pub fn cached_catalogue(&self) -> Option<CachedCatalogue> {
        let path = self.root.join(FILE);
        let catalogue = serde_json::from_slice(&fs::read(&path).ok()?).ok()?;
        let age = path.metadata().ok()?.modified().ok()?.elapsed();
        Some(CachedCatalogue { catalogue, is_fresh: age.is_ok_and(|age| age < FRESH_FOR) })
    }

    pub async fn fetch_catalogue(&self) -> Result<Catalogue, Error> {
        let methods = recipe::methods();
        let specs = conda::specs(methods.values().map(|method| &method.listed_by))?;
        let found = Conda::new(&self.root)?.query(specs, false).await?;
        let packages = found
            .iter()
            .flat_map(|subdir| subdir.iter())
            .map(|record| &record.package_record)
            .collect_vec();
        let releases = methods.iter().map(|(&tool, method)| {
            // Release candidates have letters in their versions, and so drop out.
            let versions = packages
                .iter()
                .filter(|package| package.name.as_normalized() == method.listed_by)
                .filter_map(|package| package.version.to_string().parse::<Version>().ok());
            (
                tool,
                versions
                    .map(|version| version.truncated(tool.precision()))
                    .sorted()
                    .dedup()
                    .collect(),
            )
        });
        let catalogue = releases.collect();

        let path = self.root.join(FILE);
        let save = || {
            let mut file = tempfile::NamedTempFile::new_in(&self.root)?;
            file.write_all(&serde_json::to_vec(&catalogue)?)?;
            Ok(file.persist(&path)?)
        };
        save().map_err(Error::at(&path))?;
        Ok(catalogue)
    }
}
