//! Turns a plan request into a plan, by pinning `kernelyard.toml` to the current version catalogue
//! and the fleet's nodes.

mod download_budget;
mod forecast;

use std::{
    collections::{HashMap, HashSet},
    hash::BuildHasher,
    time::Duration,
};

use itertools::Itertools;
use kernelyard_matrix::{
    Choice, LockFile, MatrixFile, PinnedFile, Plan, Problem, Rule, Selector, Supply, Unavailable,
};
use kernelyard_model::{Catalogue, Node, Platform, Trust};
use kernelyard_proto::v1;
use kernelyard_reports::Explanation;
use kernelyard_toolchains::{Cache, CachedCatalogue, Recipe};
use tokio::time::timeout;
use tonic::Status;

pub(crate) use self::{
    download_budget::within_downloads,
    forecast::{caveats, downloads},
};
use crate::{
    Services,
    registry::{NodeRegistry, Offer},
};

/// How long to wait for conda-forge's index before continuing without it.
const INDEX_LIMIT: Duration = Duration::from_secs(120);
const SAMPLE: usize = 64;

/// A parsed request, pinned to the versions and nodes that were available when it arrived.
pub(crate) struct Pinned {
    pub file: PinnedFile,
    pub rules: Vec<Rule>,
    pub matrix: MatrixFile,
    choice: Choice,
    why: Selector,
}

/// Parses and pins a request. `seeks_versions` is for runs that try versions beyond those in
/// `kernelyard.toml`, and so always need the catalogue.
pub(crate) async fn pin(
    request: v1::PlanRequest,
    services: &Services,
    trust: Trust,
    seeks_versions: bool,
) -> Result<Pinned, Status> {
    let matrix = MatrixFile::parse(&request.file).map_err(|problems| {
        invalid(problems.iter().take(20).map(Problem::in_one_line).join("\n"))
    })?;
    let selector = Selector::all_of(&request.r#where).map_err(invalid)?;
    let why = Selector::all_of(&request.why).map_err(invalid)?;
    let cover = request.cover.as_deref().map(str::parse).transpose().map_err(invalid)?;
    let choice = Choice { plan: request.plan.clone(), cover, selector: selector.clone() };
    let lock = request.lock.as_deref().filter(|_| matrix.uses_lock(request.plan.as_deref()));
    let lock = lock.map(LockFile::parse).transpose().map_err(invalid)?;
    let (cache, nodes) =
        (&services.cache, sample(&*services.registry().await, trust, &request.file));

    // Validate against the cached catalogue first, so that a bad request is rejected without
    // waiting for the network.
    let platforms = matrix.platforms(&Supply::offline(&nodes));
    let known = cache.cached_catalogue(&platforms);
    let so_far = match &known {
        Some(cached) => Supply::new(Ok(&cached.catalogue), &nodes),
        None => Supply::offline(&nodes),
    };
    let so_far = so_far.with_lock(lock.as_ref());
    matrix.check(&choice, &so_far).map_err(invalid)?;
    let matters = seeks_versions || {
        let registry = services.registry().await;
        matrix.depends_on_catalogue(&so_far, |tool, release| {
            registry.connected().any(|member| Recipe::is_on(&member.node, tool, release))
        })
    };
    let catalogue = catalogue(cache, &platforms, known, matters).await;
    let file =
        PinnedFile { text: request.file, plan: request.plan, selector, catalogue, nodes, lock };
    Ok(Pinned { file, rules: matrix.rules.clone(), matrix, choice, why })
}

/// Returns the nodes to store with a run. For a large fleet, this is a proportional sample of each
/// kind of node, plus any node whose GPU `file` names.
fn sample(registry: &NodeRegistry, trust: Trust, file: &str) -> Vec<Node> {
    let offered = registry.offers.iter().map(Offer::node).collect_vec();
    let nodes = registry.connected().map(|member| &*member.node).chain(&offered);
    let nodes =
        nodes.filter(|node| trust == Trust::Trusted || node.accepts_untrusted).collect_vec();
    let words: HashSet<_> = file.split(|c: char| !c.is_alphanumeric() && c != '-').collect();
    let (step, mut seen) = (nodes.len().div_ceil(SAMPLE), HashMap::<_, usize>::new());
    let is_kept = |node: &&Node| {
        let gpus = node.gpus.iter().map(|gpu| (&gpu.model, &gpu.driver)).dedup().collect_vec();
        let toolkits = node
            .toolkits
            .iter()
            .map(|toolkit| (&toolkit.version, &toolkit.root, &toolkit.components))
            .collect_vec();
        let count = seen
            .entry(words.hasher().hash_one((
                node.platform,
                gpus,
                toolkits,
                &node.nvhpc,
                node.sources.iter().map(|source| &source.name).collect_vec(),
            )))
            .or_default();
        *count += 1;
        (*count - 1) % step == 0
            || node.gpus.iter().any(|gpu| !gpu.id_is_index() && words.contains(&*gpu.id))
    };
    nodes
        .into_iter()
        .filter(is_kept)
        .map(|node| Node { installed: Vec::new(), ..node.clone() })
        .collect()
}

impl Pinned {
    /// Expands the request into its plan, and the explanations that the request asks for.
    pub(crate) async fn expand(self) -> Result<(Self, Plan, Vec<Explanation>), Status> {
        blocking(move || {
            let (Self { matrix, choice, why, .. }, supply) = (&self, self.file.supply());
            let plan = matrix.expand(choice, &supply).map_err(invalid)?;
            let is_empty = plan.cells.is_empty() && plan.excluded.is_empty();
            let asked = [Some(why), is_empty.then_some(&choice.selector)];
            let asked = asked.into_iter().flatten().find(|asked| asked.axes().next().is_some());
            let explanations = match asked {
                Some(asked) => matrix.explain(asked, &plan, choice, &supply).map_err(invalid)?,
                None => Vec::new(),
            };
            Ok((self, plan, explanations))
        })
        .await
    }
}

/// Runs `work` on a blocking thread. The error type is fixed, so that `work` can use `?` without
/// annotations.
pub(crate) async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, Status> + Send + 'static,
) -> Result<T, Status> {
    kernelyard_toolchains::blocking(work).await
}

pub(crate) fn invalid(error: impl std::fmt::Display) -> Status {
    Status::invalid_argument(format!("{error}"))
}

/// Returns the version catalogue. It is fetched only if it `matters` to the plan, and a stale copy
/// is used if the fetch fails.
async fn catalogue(
    cache: &Cache,
    platforms: &[Platform],
    known: Option<CachedCatalogue>,
    matters: bool,
) -> Result<Catalogue, Unavailable> {
    let known = match known {
        Some(CachedCatalogue { catalogue, is_fresh: true }) => return Ok(catalogue),
        stale => stale.map(|stale| stale.catalogue),
    };
    if !matters {
        return Ok(known.unwrap_or_default());
    }
    let fetched = match timeout(INDEX_LIMIT, cache.fetch_catalogue(platforms)).await {
        Ok(fetched) => fetched.map_err(|error| error.to_string()),
        Err(_) => Err(format!("conda-forge's index did not arrive in {} s", INDEX_LIMIT.as_secs())),
    };
    fetched.or_else(|why| {
        let known = known.ok_or_else(|| Unavailable(why.clone()))?;
        tracing::warn!("{why}; going by the versions that were listed last time");
        Ok(known)
    })
}
