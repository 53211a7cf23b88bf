//! `doctor --against`, which compares this machine with the map that a project has published.

use std::{collections::BTreeMap, fs, path::Path, time::Duration};

use itertools::Itertools;
use kernelyard_agent::Machine;
use kernelyard_matrix::Selector;
use kernelyard_model::{axis, recipes::RECIPES};
use kernelyard_reports::{PublishedMap, SupportMap};
use kernelyard_verdicts::{Assessment, Expectation};
use serde::Serialize;

use crate::{
    arguments::Doctor,
    commands::CommandResult,
    failure::{Exit, Failure},
    input, terminal,
};

const MAX_BYTES: usize = 64 << 20;
const TIMEOUT: Duration = Duration::from_secs(60);

/// Reads a map from a file or a URL. A folder, or a URL that names no JSON file, is the root of a site.
pub(super) async fn read_map(place: &str) -> Result<PublishedMap, Failure> {
    let url = url::Url::parse(place).ok().filter(|url| ["http", "https"].contains(&url.scheme()));
    let (name, text) = match url {
        Some(mut url) => {
            if !url.path().ends_with(".json") {
                let root = url.path().trim_end_matches("index.html").trim_end_matches('/');
                url.set_path(&format!("{root}/{}", PublishedMap::FILE));
            }
            let name = url[..url::Position::BeforeUsername].to_owned()
                + &url[url::Position::BeforeHost..url::Position::AfterPath];
            let bytes = download(url).await.map_err(|why| {
                let is_missing = why.status().is_some_and(|status| status.is_client_error());
                let why = why.without_url();
                let causes =
                    std::iter::successors(Some(&why as &dyn std::error::Error), |why| why.source());
                let text = format!("cannot download {name}: {}", causes.format(": "));
                if is_missing { Failure::BadInput(text) } else { Failure::InfraError(text) }
            })?;
            (name, kernelyard_metrics::strictly(bytes))
        }
        None => {
            let path = Path::new(place);
            let path = if path.is_dir() { path.join(PublishedMap::FILE) } else { path.to_owned() };
            (path.display().to_string(), input::text(&path, MAX_BYTES))
        }
    };
    let text = text.map_err(|why| Failure::unreadable(&name, why))?;
    if text.len() > MAX_BYTES {
        return Err(Failure::unreadable(&name, "it is larger than 64 MiB"));
    }
    let refuse = |why| {
        let help =
            format!("give the {} that `kernelyard site` writes after a survey", PublishedMap::FILE);
        Failure::unreadable(&name, format!("it is not a survey's map ({why}); {help}"))
    };
    let json: serde_json::Value =
        serde_json::from_str(text.trim_start_matches('\u{feff}')).map_err(refuse)?;
    if json["support"]["format"].as_u64() > Some(SupportMap::FORMAT.into()) {
        return Err(Failure::unreadable(&name, "a newer kernelyard wrote it; upgrade this one"));
    }
    serde_json::from_value(json).map_err(refuse)
}

/// Stops once more than [`MAX_BYTES`] have arrived.
async fn download(url: url::Url) -> reqwest::Result<Vec<u8>> {
    let request = reqwest::Client::builder().timeout(TIMEOUT).build()?.get(url);
    let (mut response, mut bytes) = (request.send().await?.error_for_status()?, Vec::new());
    while bytes.len() <= MAX_BYTES
        && let Some(chunk) = response.chunk().await?
    {
        bytes.extend(chunk);
    }
    Ok(bytes)
}

pub(super) async fn report(
    map: &PublishedMap,
    machine: &Machine,
    variables: &BTreeMap<String, String>,
    arguments: &Doctor,
) -> CommandResult {
    #[derive(Serialize)]
    struct Json<'a> {
        project: &'a str,
        statement: Option<&'a str>,
        #[serde(flatten)]
        assessment: &'a Assessment,
    }
    let only = Selector::all_of(&arguments.conditions).map_err(Failure::bad_input)?;
    let assessment = Assessment::new(map, &installed(machine, variables).await?, &only)
        .map_err(Failure::bad_input)?;
    if arguments.json {
        let (project, statement) = (&map.project, map.support.statement.as_deref());
        terminal::print_json(&Json { project, statement, assessment: &assessment })?;
    } else {
        terminal::print(terminal::assessment::page(map, &assessment))?;
    }
    Ok(match assessment.expectation {
        Expectation::Works => Exit::Success,
        Expectation::Fails => Exit::Failed,
        Expectation::Unknown | Expectation::Depends => Exit::NoVerdict,
    })
}

/// Lists the machine's tools as axis values. The toolkit that a build would find comes first.
async fn installed(
    machine: &Machine,
    variables: &BTreeMap<String, String>,
) -> Result<Vec<(&'static str, String)>, Failure> {
    let named = ["CUDACXX", "HIPCXX"].iter().filter_map(|name| variables.get(*name)).map(Path::new);
    let defaults = named
        .chain(machine.programs.values().map(|path| &**path))
        .flat_map(Path::canonicalize)
        .collect_vec();
    let toolkits = machine.installations.iter().filter_map(|own| {
        let kit = RECIPES
            .toolkits
            .get(&own.part)
            .filter(|kit| kit.compilers.is_empty() || own.compiler.is_some());
        let compiler = own.compiler.as_ref().and_then(|path| fs::canonicalize(path).ok());
        let rank =
            defaults.iter().position(|path| Some(path) == compiler.as_ref()).unwrap_or(usize::MAX);
        kit.and(Some((rank, format!("{}-{}", own.part, own.version.as_ref()?))))
    });
    let toolkits =
        toolkits.sorted_by_key(|(rank, _)| *rank).map(|(_, value)| (axis::TOOLKIT, value));
    let compiler = kernelyard_toolchains::host_compiler(variables)
        .await?
        .map(|own| (axis::COMPILER, own.to_string()));
    let cmake = machine.cmake.as_ref().map(|version| (axis::CMAKE, version.to_string()));
    let release = fs::read_to_string("/etc/os-release").unwrap_or_default();
    let field = |name: &str| {
        release.lines().find_map(|line| Some(line.strip_prefix(name)?.trim_matches('"')))
    };
    let os = field("ID=")
        .zip(field("VERSION_ID="))
        .map(|(name, version)| (axis::OS, format!("{name}-{version}")));
    Ok(cmake.into_iter().chain(compiler).chain(toolkits).chain(os).collect())
}
