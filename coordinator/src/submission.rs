//! From a request to a plan: pinning against the catalogue and the fleet, and looking ahead.

use std::{
    collections::{HashMap, HashSet},
    hash::BuildHasher,
    time::Duration,
};

use itertools::Itertools;
use kernelyard_matrix::{
    Backend, Catalogue, Choice, Explanation, JobKind, MatrixFile, Node, PinnedFile, Plan,
    PlannedCell, Problem, Rule, Selector, Supply, Trust, fingerprint,
};
use kernelyard_proto::v1;
use kernelyard_toolchains::{Cache, CachedCatalogue, Recipe};
use tokio::time::timeout;
use tonic::Status;

use crate::{
    Services,
    class::Class,
    roster::{Offer, Roster},
};

/// How long to wait for conda-forge's index before making do without.
const INDEX_LIMIT: Duration = Duration::from_secs(120);
const SAMPLE: usize = 64;

/// A request that has been read, with the versions and the nodes of this moment.
pub(crate) struct Pinned {
    pub file: PinnedFile,
    pub rules: Vec<Rule>,
    pub matrix: MatrixFile,
    choice: Choice,
    why: Selector,
}

/// A question that `seeks_versions` beyond the file's own always needs the catalogue.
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
    let (cache, nodes) = (&services.cache, sample(&*services.roster().await, trust, &request.file));

    // A refusal does not wait for the network.
    let known = cache.cached_catalogue();
    let so_far =
        Supply { catalogue: known.as_ref().map(|it| &it.catalogue).ok_or(""), nodes: &nodes };
    matrix.check(&choice, &so_far).map_err(invalid)?;
    let matters = seeks_versions || matrix.depends_on_catalogue(&so_far);
    let catalogue = catalogue(cache, known, matters).await;
    let file = PinnedFile { text: request.file, plan: request.plan, selector, catalogue, nodes };
    Ok(Pinned { file, rules: matrix.rules.clone(), matrix, choice, why })
}

/// The nodes that a run keeps with its file. Of a large fleet, that is a few of each kind in
/// proportion, and any whose GPU the `file` names.
fn sample(roster: &Roster, trust: Trust, file: &str) -> Vec<Node> {
    let offered = roster.offers.iter().map(Offer::node).collect_vec();
    let nodes = roster.connected().map(|member| &*member.node).chain(&offered);
    let nodes =
        nodes.filter(|node| trust == Trust::Trusted || node.accepts_untrusted).collect_vec();
    let words: HashSet<_> = file.split(|c: char| !c.is_alphanumeric() && c != '-').collect();
    let (step, mut seen) = (nodes.len().div_ceil(SAMPLE), HashMap::<_, usize>::new());
    let is_kept = |node: &&Node| {
        let gpus = node.gpus.iter().map(|gpu| (&gpu.model, &gpu.driver)).dedup().collect_vec();
        let toolkits =
            node.toolkits.iter().map(|it| (&it.version, &it.root, &it.components)).collect_vec();
        let count = seen.entry(words.hasher().hash_one((gpus, toolkits))).or_default();
        *count += 1;
        (*count - 1) % step == 0
            || node.gpus.iter().any(|gpu| !gpu.is_named_by_place() && words.contains(&*gpu.id))
    };
    nodes
        .into_iter()
        .filter(is_kept)
        .map(|node| Node { installed: Vec::new(), ..node.clone() })
        .collect()
}

impl Pinned {
    /// The plan, and the explanations that the request asks for.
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

pub(crate) async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, Status> + Send + 'static,
) -> Result<T, Status> {
    tokio::task::spawn_blocking(work).await.expect("planning does not panic")
}

pub(crate) fn invalid(error: impl std::fmt::Display) -> Status {
    Status::invalid_argument(format!("{error}"))
}

/// Asks the network only if the answer matters, and falls back on what was known before.
async fn catalogue(
    cache: &Cache,
    known: Option<CachedCatalogue>,
    matters: bool,
) -> Result<Catalogue, String> {
    let known = match known {
        Some(CachedCatalogue { catalogue, is_fresh: true }) => return Ok(catalogue),
        stale => stale.map(|stale| stale.catalogue),
    };
    if !matters {
        return Ok(known.unwrap_or_default());
    }
    let fetched = match timeout(INDEX_LIMIT, cache.fetch_catalogue()).await {
        Ok(fetched) => fetched.map_err(|error| error.to_string()),
        Err(_) => Err(format!("conda-forge's index did not arrive in {} s", INDEX_LIMIT.as_secs())),
    };
    fetched.or_else(|why| {
        let known = known.ok_or_else(|| why.clone())?;
        tracing::warn!("{why}; going by the versions that were listed last time");
        Ok(known)
    })
}

/// For each cell: why it would not run to its end on these agents.
pub(crate) fn caveats(plan: &Plan, roster: &Roster, is_fleet: bool) -> Vec<Option<String>> {
    let mut known = HashMap::new();
    let of = |cell: &PlannedCell| {
        let kind = fingerprint(&(Class::new(cell, JobKind::Device, is_fleet), &cell.unpinned));
        known.entry(kind).or_insert_with(|| caveat(cell, roster, is_fleet)).clone()
    };
    plan.cells.iter().map(of).collect()
}

fn caveat(cell: &PlannedCell, roster: &Roster, is_fleet: bool) -> Option<String> {
    if let Some(why) = &cell.unpinned {
        return Some(format!("will be an error: {why}"));
    }
    let takers = |kind| roster.takers(&Class::new(cell, kind, is_fleet));
    if let Err(stranded) = takers(JobKind::Build) {
        return Some(format!("will not run: {}", stranded.why));
    }
    let need = cell.needs.gpus.as_ref()?;
    match takers(JobKind::Device) {
        Ok(takers) if takers.gpus == need.count => None,
        Ok(_) => Some(format!("will only be built: no node has {} × {need}", need.count)),
        Err(stranded) => Some(format!("its tests will wait: {}", stranded.why)),
    }
}

/// The toolchains that the plan needs and no agent has.
fn missing(plan: &Plan, roster: &Roster) -> Vec<Recipe> {
    let sandboxes = vec![Backend::Bubblewrap, Backend::Docker];
    let bare = Node { sandboxes, has_roots: true, ..Node::default() };
    let recipes = plan.cells.iter().filter(|cell| cell.unpinned.is_none()).flat_map(|cell| {
        let class = Class::new(cell, JobKind::Build, false);
        match roster.takers(&class).map(|takers| roster.taking(&class, takers).next()) {
            Ok(Some(member)) => Recipe::all_for(&cell.setup, &member.node),
            Err(_) if roster.connected().next().is_some() => Vec::new(),
            _ => Recipe::all_for(&cell.setup, &bare),
        }
    });
    let is_missing = |recipe: &Recipe| {
        let name = recipe.name();
        !roster.connected().any(|it| it.node.installed.contains(&name))
    };
    recipes.sorted().dedup().filter(is_missing).collect()
}

pub(crate) async fn downloads(plan: &Plan, services: &Services) -> Vec<v1::Download> {
    let recipes = missing(plan, &*services.roster().await);
    if recipes.is_empty() {
        return Vec::new();
    }
    let sizes = timeout(INDEX_LIMIT, services.cache.download_sizes(&recipes)).await;
    let mut sizes = sizes.ok().and_then(Result::ok).unwrap_or_default().into_iter();
    recipes
        .iter()
        .map(|recipe| v1::Download { toolchain: recipe.to_string(), bytes: sizes.next().flatten() })
        .collect()
}
