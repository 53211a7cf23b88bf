//! Tests which source a cell's tools come from, and what the lock file changes.

use kernelyard_model::{BUILT_IN_SOURCES, Backend, Owner, Setup, Source, read_sources};

use super::{setups::supplied, *};

const WITHOUT_CMAKE: &str = "discover.command = []\ncompile.command = ['true']";
const OWN_GCC: &str = "sources.ours = { tool = 'gcc', kind = 'conda', url = 'ours', releases = ['7.5.0'], packages = ['gxx={version}'] }";

fn node() -> Node {
    Node { name: "node".into(), cpus: 2, sandboxes: vec![Backend::Bubblewrap], ..Node::default() }
}

fn cells_on(text: &str, nodes: &[Node]) -> Vec<PlannedCell> {
    expand_with(&format!("{text}\n{WITHOUT_CMAKE}"), &Choice::default(), Ok(&catalogue()), nodes)
        .unwrap()
        .cells
}

/// Lists each of the set-up's tools with the first of its sources.
fn origins(setup: &Setup) -> String {
    let origin = |(tool, version)| {
        format!("{tool}-{version} from {}", setup.sources_for(tool, Some(version), &[])[0].name)
    };
    format!("{}: {}", setup.os, setup.tools().map(origin).join(", "))
}

#[track_caller]
fn assert_contains(whole: &str, part: &str) {
    assert!(whole.contains(part), "expected {part:?} in {whole:?}");
}

#[test]
fn todays_toolchains_need_no_definition() {
    let text = "include = [
        { os = 'debian-12', toolkit = 'cuda-11.8', compiler = ['auto', 'gcc-11'] },
        { os = 'ubuntu-20.04', toolkit = 'cuda-11.2' },
        { os = 'debian-14', toolkit = 'rocm-6.4' },
        { os = ['ubuntu-22.04', 'ubuntu-24.04', 'ubuntu-26.04', 'rocky-9', 'host'], toolkit = 'rocm-7.1' },
        { toolkit = ['rocm-10.0', 'rocm-latest'] },
        { os = ['host', 'ubuntu-24.04'], compiler = 'nvhpc-25.7' },
    ]";
    let lines = cells_on(text, &[node()]).iter().map(|planned| origins(&planned.setup)).join("\n");
    insta::assert_snapshot!(lines);
}

#[test]
fn a_nodes_own_installation_precedes_an_image() {
    let rocm = NodeToolkit {
        family: "rocm".parse().unwrap(),
        version: [7, 1, 0].into(),
        root: "/opt/rocm".into(),
        components: vec![],
    };
    let own = Node { toolkits: vec![rocm], nvhpc: vec![[25, 7].into()], ..node() };
    // A pool that has yet to start an agent has no CPUs, and may turn out to have the tool.
    for nodes in [[node(), own.clone()], [node(), Node::default()]] {
        for planned in
            cells_on("include = [{ toolkit = 'rocm-7.1' }, { compiler = 'nvhpc-25.7' }]", &nodes)
        {
            assert_eq!(planned.cell.resolved["os"], "host");
            assert_contains(&planned.needs.unmet_by(&node()).unwrap(), "node has no ");
            assert_eq!(planned.needs.unmet_by(&own), None);
        }
    }
}

#[test]
fn two_images_cannot_serve_one_cell() {
    let text = "axes = { toolkit = 'rocm-7.1', compiler = ['auto', 'nvhpc-25.7'] }";
    let plan = expand_with(text, &Choice::default(), Ok(&catalogue()), &[node()]).unwrap();
    assert_eq!(plan.excluded[0].reason, "the image from amd-images has no nvhpc");
}

#[test]
fn debians_cuda_takes_only_debians_compilers() {
    let listing =
        supplied("axes = { os = 'debian-12', toolkit = 'cuda-11.8', compiler = 'gcc-13' }");
    assert_contains(&listing, "no source has gcc 13 for the toolkit from debian-12-cuda");
}

#[test]
fn a_component_that_one_source_lacks_comes_from_the_next() {
    let mut catalogue = catalogue();
    catalogue.insert("cupti".into(), Vec::new());
    let text = "components = 'cupti'\naxes.toolkit = ['cuda-12.9', 'cuda-13.2']";
    let cells = expand_with(text, &Choice::default(), Ok(&catalogue), &[]).unwrap().cells;
    let unsupplied = cells.iter().filter(|planned| planned.unsupplied.is_some());
    assert_eq!(
        unsupplied.map(|planned| planned.cell.to_string()).collect_vec(),
        ["toolkit=cuda-12.9"]
    );
}

#[test]
fn a_files_source_travels_only_with_the_cells_that_use_its_tool() {
    let cells = cells_on(&format!("axes.compiler = ['gcc-7', 'system']\n{OWN_GCC}"), &[]);
    assert_eq!(origins(&cells[0].setup), "host: gcc-7.5.0 from ours");
    assert_eq!(cells[1].setup.sources, []);
}

#[test]
fn a_release_that_only_an_agents_source_has_runs_on_that_agent() {
    let text =
        format!("sources.conda-forge-gcc.url = 'https://mirror.test/conda-forge'\n{OWN_GCC}");
    let sources = read_sources(&text, Owner::Agent, &BUILT_IN_SOURCES).unwrap();
    let with_source =
        Node { sources: sources.iter().map(Source::without_secrets).collect(), ..node() };
    assert!(with_source.sources.iter().all(|source| source.url.is_none()));
    let cells = cells_on("axes.compiler = ['gcc-7', 'gcc-12']", &[node(), with_source.clone()]);
    assert_eq!(cells[0].needs.unmet_by(&node()).unwrap(), "node lacks the source `ours`");
    assert_eq!(
        [cells[0].needs.unmet_by(&with_source), cells[1].needs.unmet_by(&node())],
        [None, None]
    );
}

#[test]
fn an_untrusted_cell_uses_only_the_sources_of_its_base() {
    let cell = |text: &str| cells_on(&format!("axes.compiler = 'gcc-7'\n{text}"), &[]).remove(0);
    let refusal = |text: &str| {
        let mut own = cell(text);
        own.confine(false, &[&cell(OWN_GCC)].into_iter().collect());
        own.setup.refusal().map(str::to_owned)
    };
    assert_eq!(refusal(OWN_GCC), None);
    assert_contains(
        &refusal(&OWN_GCC.replace("url = 'ours'", "url = 'theirs'")).unwrap(),
        "the source `ours`",
    );
}

#[test]
fn bad_sources_are_refused_at_their_lines() {
    let text = r#"[sources]
a = { tool = "cuda" }
b = { base = "amd-apts" }
c = { base = "amd-apt", ulr = "x" }
d = { base = "amd-apt", releases = [7.3] }
e = { base = "amd-apt", key = "http://example.org/key" }
f = { base = "amd-apt", os = "rocky-9" }
g = { base = "amd-apt", url = "https://example.org/{verison}" }
h = { base = "amd-apt", packages = "--allow-unauthenticated" }
i = { base = "amd-apt", suite = "jammy\ndeb http://example.org /" }
j = { base = "amd-apt", components.rocblass = "x" }
k = { base = "amd-wheels", prefix = "../.." }
l = { tool = "rocm", kind = "apt", os = "debian-13", releases = "9", packages = "hip", url = "https://example.org" }
m = { tool = "cuda", kind = "zip" }
n = { tool = "cuda", kind = "conda", packages = "nvcc" }
"o p" = { base = "amd-apt" }
"#;
    let problems = MatrixFile::parse(text).unwrap_err();
    let lines = problems
        .iter()
        .map(|problem| format!("{}: {problem}\n    {}", problem.line, problem.help))
        .join("\n");
    insta::assert_snapshot!(lines);
}

#[test]
fn the_lock_file_fixes_every_release_but_the_newest() {
    let lock = "format = 1\n[[toolchain]]\ntool = 'cmake'\nrelease = '3.18.2'\ntitle = 'cmake-3.18.2'\n\
                platform = 'linux-64'\npackages = ['cmake=3.18.2=h0']";
    let (lock, catalogue) = (LockFile::parse(lock).unwrap(), catalogue());
    let file =
        parse("axes.cmake = ['3.18', '3.10', 'latest', 'newest']\naxes.platform = 'linux-64'");
    let supply = Supply::new(Ok(&catalogue), &[]).with_lock(Some(&lock));
    let cells = file.expand(&Choice::default(), &supply).unwrap().cells;
    let pinned = cells
        .iter()
        .map(|planned| format!("{} {}", planned.setup.cmake, planned.setup.locked.len()));
    assert_eq!(pinned.collect_vec(), ["3.18.2 1", "3.10.3 0", "9.1.2 0", "9.1.2 0"]);

    let only_locked = parse("axes = { cmake = '3.18', platform = 'linux-64' }");
    assert!(
        !only_locked
            .depends_on_catalogue(&Supply::offline(&[]).with_lock(Some(&lock)), |_, _| false)
    );
    assert_eq!(LockFile::parse(&lock.to_toml()).unwrap(), lock);
    for (good, bad, cause) in [
        ("format = 1", "format = 2", "format 2"),
        ("=h0", "=h0 --index-url", "is not `name="),
        ("title", "<<<<<<< title", "line 7"),
    ] {
        assert_contains(
            &LockFile::parse(&lock.to_toml().replace(good, bad)).unwrap_err().cause,
            cause,
        );
    }
}
