//! Where the pages are, for links from elsewhere.

use kernelyard_matrix::{CellId, RunId};
use url::Url;

/// Without an address, it has no links to give.
#[derive(Clone, Debug, Default)]
pub struct Site(pub Option<Url>);

impl Site {
    pub fn run(&self, run: RunId) -> Option<String> {
        let root = self.0.as_ref()?.as_str().trim_end_matches('/');
        Some(format!("{root}/runs/{run}"))
    }

    pub(crate) fn cell(&self, run: RunId, cell: &CellId) -> Option<String> {
        Some(format!("{}/cells/{cell}", self.run(run)?))
    }
}
