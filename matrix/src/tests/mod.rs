//! Tests the expansion of `kernelyard.toml` into a plan.

mod covering;
mod platforms;
mod setups;
mod sources;
mod values;

use itertools::Itertools;
use kernelyard_model::{Catalogue, Change, Gpu, Node, NodeToolkit, Vendor};

use crate::*;

fn catalogue() -> Catalogue {
    let versions = |list: &str| list.split(' ').map(|version| version.parse().unwrap()).collect();
    [
        ("cmake".into(), versions("3.10.2 3.18.2 3.18.4 3.28.3 9.1.2")),
        ("cuda".into(), versions("12.6 12.9 13.2")),
        ("cupti".into(), versions("12.6 13.2")),
        ("gcc".into(), versions("12.4.0 13.3.0")),
    ]
    .into()
}

fn parse(text: &str) -> MatrixFile {
    MatrixFile::parse(text).unwrap()
}

fn expand_with(
    text: &str,
    choice: &Choice,
    catalogue: Result<&Catalogue, &str>,
    nodes: &[Node],
) -> Result<Plan, PlanError> {
    let catalogue = catalogue.map_err(|why| crate::Unavailable(why.to_owned()));
    parse(text).expand(choice, &Supply::new(catalogue.as_ref().copied(), nodes))
}

fn expand(text: &str, plan: Option<&str>) -> Plan {
    let choice = Choice { plan: plan.map(Into::into), ..Choice::default() };
    expand_with(text, &choice, Ok(&catalogue()), &[]).unwrap()
}

fn listing(plan: &Plan) -> String {
    let cells = plan.cells.iter().map(|planned| match &planned.unsupplied {
        Some(why) => format!("{}: not run, as {why}", planned.cell),
        None => {
            format!("{}: {}", planned.cell, planned.steps.iter().map(|step| step.check).join(" "))
        }
    });
    cells
        .chain(plan.excluded.iter().map(|left| format!("{}: {}", left.cell, left.reason)))
        .join("\n")
}

#[test]
fn excludes_includes_and_what_cannot_be() {
    let file = r#"
        [axes]
        cmake = ["3.18", "latest"]
        toolkit = ["cuda-12.9", "rocm-5.7"]
        vendor = ["nvidia", "amd"]

        [[exclude]]
        when = { vendor = "amd", toolkit = "rocm", cmake = "<3.28" }
        reason = "HIP needs CMake 3.28"

        [[include]]
        cmake = ["3.10.2", "3.19"]
        through = "discover"

        [[include]]
        toolkit = "rocm-5.7"
        vendor = "amd"
        plans = ["nightly"]

        [[test]]

        [plans.pr]
        only = { vendor = "nvidia" }
        through = "compile"

        [plans.nightly]

        [plans.extras]
        cover = 0
    "#;
    let plans = [None, Some("nightly"), Some("extras")].map(|name| expand(file, name));
    let plans =
        plans.iter().map(|plan| format!("# {}\n{}\n", plan.name.as_ref().unwrap(), listing(plan)));
    insta::assert_snapshot!(plans.format("\n").to_string());
}

#[test]
fn overrides_append_lists_merge_tables_and_replace_the_rest() {
    let plan = expand(
        r#"
        components = ["hipblas", "cublas"]
        env = { A = "top", B = "${cmake}" }
        axes = { cmake = "latest", toolkit = "cuda-12", kind = ["fast", "slow"] }
        discover = { options = ["-DKIND=${kind}"], timeout = "1m" }
        compile.command = ["make"]

        [[override]]
        when = { kind = "fast", cmake = ">=4" }
        env.A = "first"
        discover = { options = ["-DARCH=${arch}"], timeout = "2m" }
        compile.command = []

        [[override]]
        when = { kind = "not slow" }
        env.A = "second"
        "#,
        None,
    );
    let [fast, slow] = &plan.cells[..] else { panic!("{plan:?}") };
    assert_eq!(
        fast.env.iter().map(|(name, value)| format!("{name}={value}")).join(" "),
        "A=second B=9.1.2"
    );
    assert_eq!(fast.steps[0].options.iter().join(" "), "-DKIND=fast -DARCH=sm_75");
    assert_eq!((fast.steps.len(), fast.steps[0].timeout.as_secs()), (1, 120));
    assert_eq!((slow.steps.len(), slow.steps[0].timeout.as_secs()), (2, 60));
    assert_eq!(
        (fast.setup.toolkits.iter().join("+"), fast.setup.components.join(" ")),
        ("cuda-12.9".into(), "cublas".into())
    );
}

#[test]
fn an_id_depends_on_the_spelt_values_and_nothing_else() {
    let id = |file| expand(file, None).cells[0].cell.id.to_string();
    assert_eq!(id("axes = { cmake = '3.18', toolkit = 'cuda-12.9' }"), "fs5wc3vvh2");
    assert_eq!(
        id("name = 'x'\naxes = { toolkit = ['cuda-12.9', 'cuda-13.2'], cmake = '3.18' }"),
        "fs5wc3vvh2"
    );
    assert_ne!(id("axes = { cmake = '3.18.4', toolkit = 'cuda-12.9' }"), "fs5wc3vvh2");
}

#[test]
fn the_nodes_own_toolkit_and_gpu_need_no_catalogue() {
    let cuda = NodeToolkit {
        family: "cuda".parse().unwrap(),
        version: [11, 8].into(),
        root: "/usr/local/cuda".into(),
        components: vec![],
    };
    let (id, model, arch) = ("GPU-1".into(), "NVIDIA H100".into(), "sm_90".parse().ok());
    let gpu = Gpu { vendor: Vendor::Nvidia, id, model, arch, ..Gpu::default() };
    let nodes = [Node { toolkits: vec![cuda], gpus: vec![gpu], ..Node::default() }];
    let text = "axes.toolkit = ['cuda-11', 'cuda']\n[[test]]";

    let supply = Supply::offline(&nodes);
    assert!(!parse(text).depends_on_catalogue(&supply, |_, _| false));
    let plan = parse(text).expand(&Choice::default(), &supply).unwrap();
    assert_eq!(plan.cells.len(), 2);
    for planned in plan.cells {
        assert_eq!(
            [&planned.cell.resolved["toolkit"], &planned.cell.resolved["arch"]],
            ["cuda-11.8", "sm_90"]
        );
        assert_eq!(planned.needs.toolkits, ["cuda-11.8".parse().unwrap()]);
        assert!(
            planned.unpinned.is_none()
                && planned
                    .needs
                    .gpus
                    .as_ref()
                    .is_some_and(|need| need.among(&nodes[0].gpus, 1).len() == 1)
        );
    }
}

#[test]
fn without_a_catalogue_nothing_is_excluded_for_want_of_a_version() {
    let text = "axes.cmake = ['latest', '3.28', '3.28.3', 'system']";
    let plan = expand_with(text, &Choice::default(), Err("offline"), &[]).unwrap();
    let unpinned = plan.cells.iter().map(|planned| planned.unpinned.as_deref()).collect_vec();
    assert_eq!(unpinned, [Some("offline"), Some("offline"), None, None]);
}

#[test]
fn cells_that_differ_only_in_their_gpu_have_one_build() {
    let plan = expand("axes = { toolkit = 'cuda-12.9', gpu = ['A100', 'H100'] }\n[[test]]", None);
    let [a, b] = &plan.cells[..] else { panic!("{plan:?}") };
    assert_eq!(a.jobs("source")[0], b.jobs("source")[0]);
    assert_ne!(a.jobs("source")[1], b.jobs("source")[1]);
}

#[test]
fn a_huge_product_is_refused_by_its_count() {
    let text =
        (0..20).map(|axis| format!("axes.a{axis} = [0, 1, 2, 3, 4, 5, 6, 7, 8, 9]")).join("\n");
    let refusal = expand_with(&text, &Choice::default(), Ok(&catalogue()), &[]).unwrap_err();
    assert_eq!(refusal, PlanError::TooLarge(10_u128.pow(20)));
    assert!(refusal.to_string().contains("`cover = 2`"));

    // The limit applies to the selected cells, not to the product that they are taken from.
    let conditions = (1..20).map(|axis| format!("a{axis}=0")).collect_vec();
    let choice = Choice { selector: Selector::all_of(&conditions).unwrap(), ..Choice::default() };
    assert_eq!(expand_with(&text, &choice, Ok(&catalogue()), &[]).unwrap().cells.len(), 10);
}

#[test]
fn a_file_reads_the_same_however_it_was_saved() {
    let clean = "name = \"x\"\n[axes]\ncmake = [\"3.18\"]\nstd = [\"17\"]\n[[test]]\n";
    for variant in [
        clean.replace('\n', "\r\n"),
        format!("\u{feff}{clean}"),
        clean
            .replace("[\"17\"]", "17")
            .replace("[\"3.18\"]", "' 3.18 '")
            .replace("[[test]]\n", "[test]"),
    ] {
        assert_eq!(expand(&variant, None), expand(clean, None), "{variant:?}");
    }
}

#[test]
fn a_selector_that_names_what_the_file_lacks_is_refused() {
    let accepts = |when| {
        let axes = "[axes]\ncmake = ['3.28', 'latest']\ntoolkit = ['cuda-12', 'rocm']\n\
                    compiler = ['system', 'gcc-12']\nstd = ['c++17', 'c++20']\nn = [1, 2]";
        MatrixFile::parse(&format!("{axes}\n[[test]]\nwhen = {{ {when} }}")).is_ok()
    };
    let possible = "cmake = '<3'; cmake = '3.28.3'; cmake = '4'; toolkit = 'rocm >=6'; \
        toolkit = 'rocm-6.2'; toolkit = 'cuda-12.9'; vendor = 'amd'; arch = 'sm_90'; os = 'host'; \
        compiler = 'gcc >13'; std = 'c++20'; n = 2";
    possible.split("; ").for_each(|when| assert!(accepts(when), "{when}"));
    let absent = "cmake = 'lastest'; cmake = '3.82'; cmake = 'system'; cmake = '4.0'; toolkit = 'cuda-12.9.1'; toolkit = 'cdua >=12'; \
        toolkit = 'not pocl'; toolkit = 'cuda-13'; toolkit = '+cuda'; vendor = 'cpu'; arch = 'sm90'; \
        os = 'debian'; layout = 'conda'; compiler = 'gcc-13'; std = 'c++23'; n = 3; m = 1";
    absent.split("; ").for_each(|when| assert!(!accepts(when), "{when}"));
}

#[test]
fn an_axis_that_only_looks_like_a_toolkit_must_be_used() {
    let [unread] = parse("axes.cuda = ['12.4', '12.9']").unread_axes.try_into().unwrap();
    assert!(unread.problem.help.starts_with("write `toolkit = [\"cuda-12.4\"]`"), "{unread:?}");
    assert!(unread.is_read_by(b"$ENV{MATRIX_CUDA}") && !unread.is_read_by(b"MATRIX_CUDA_ROOT"));
    for file in [
        "axes.cuda = ['12.4']\nenv.V = '${cuda}'",
        "axes.cpu = [1]\nenv.V = '$MATRIX_CPU'",
        "axes.n = [1]",
    ] {
        assert!(parse(file).unread_axes.is_empty(), "{file}");
    }
}

#[test]
fn every_problem_is_found_at_once() {
    let text = r#"nmae = "saxpy"
components = ["cublass"]
same_node = "yes"
[axes]
cmake = [3.20, "3.x", "3.28", "3.28"]
toolkit = ["cdua-12.9", "cuda12", "pocl"]
Vendor = ["amd"]
build = ["a"]
kind = ["Release"]
arch = "90"
empty = []
through = "compile"
[[exclude]]
wen = { cmake = "3.28" }
[[exclude]]
when = { knid = "x", kind = "Relase", cmake = ">=three", toolkit = "not rcom" }
[[include]]
cmkae = "3.10.2"
plans = ["nightly"]
[discover]
options = "-DA=1 -DB=2"
env = { A = "${kidn} ${HOME}", B = "${build" }
timeout = 600
[[bench]]
format = "json"
gpus = -1
[[override]]
name = "other"
[plans.pr]
cover = "most"
through = "tests"
version = 3.28.3
require = “built”
"#;
    let problems = MatrixFile::parse(text).unwrap_err();
    let lines =
        problems.iter().map(|problem| format!("{}: {problem}\n    {}", problem.line, problem.help));
    insta::assert_snapshot!(lines.format("\n").to_string());
}

#[test]
fn a_change_can_be_pasted_whatever_its_paths_hold() {
    let change = Change {
        options: vec!["-DA=${source}/it's $$HOME".parse().unwrap()],
        env: [("B".to_owned(), "/x y:${env.B}".parse().unwrap())].into(),
        ..Change::default()
    };
    assert_eq!(
        change.shell_lines(),
        [r#"export B='/x y:'"$B""#, r#"cmake -DA="$PWD"'/it'\''s $HOME' ..."#]
    );
    let file = change.file_lines().join("\n");
    assert!(MatrixFile::parse(&file).is_ok(), "{file}");
}

#[test]
fn the_key_of_a_job_changes_only_with_its_version() {
    let file = "axes = { platform = 'linux-64', vendor = 'nvidia' }\nbench = [{ command = ['b'] }]";
    let plan = MatrixFile::parse(file).unwrap().expand(&Choice::default(), &Supply::offline(&[]));
    let keys: Vec<_> = plan.unwrap().cells[0].jobs("source").iter().map(|job| job.key()).collect();
    assert_eq!(keys, ["2aaf81181473b77c60b5d3ac4aebf1fe", "f9a4bc8bee7221c52e906a4b97c31b26"]);
}
