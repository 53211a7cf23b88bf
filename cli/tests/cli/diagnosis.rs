//! Tests `explain`, a project's own diagnosis rules, infrastructure faults, and `run --cure`.

use std::{fs, net::TcpListener, process::Stdio};

use itertools::Itertools;

use crate::yard::{Yard, assert_contains, commit, list, scripted, text};

const LOG: &str =
    include_str!("../../../diagnosis/logs/cmake-too-old/cuda-ref2a-cublas-device-3.10.log");

const RULE: &str = r#"
[[rule]]
name = "no-licence"
cause = "component-missing"
patterns = ['licence for (?<feature>\w+) not found']
summary = "{feature} has no licence"
remedy = "Ask for one."
examples = ["licence for solver not found"]
cure = [{ env.LICENCE = "expired" }, { env.LICENCE = "{feature}; $$(id)" }]
"#;
const LICENSED: &str = r#"[ $MATRIX_X = free -o "$LICENCE" = 'solver; $(id)' ] || { echo licence for solver not found; exit 1; }"#;

#[test]
fn explain_reads_a_file_a_pipe_and_what_powershell_saves() {
    let yard = Yard::offline("");
    yard.write("project/build.log", LOG);
    let utf16 = ["\u{feff}", &LOG.replace('\n', "\r\n")]
        .concat()
        .encode_utf16()
        .flat_map(u16::to_le_bytes)
        .collect_vec();
    fs::write(yard.path("project/windows.log"), utf16).unwrap();

    let clean = yard.run("explain build.log --json", 0).json();
    assert_eq!([&clean["cause"], &clean["rule"]], ["cmake-too-old", "cublas-device"]);
    assert_eq!(yard.run("explain windows.log --json", 0).json(), clean);
    let pipe = Stdio::from(fs::File::open(yard.path("project/build.log")).unwrap());
    let piped = yard.command("explain -").stdin(pipe).output().unwrap();
    insta::assert_snapshot!(String::from_utf8(piped.stdout).unwrap());

    assert_contains(&yard.run("explain -", 2).stderr, "standard input is empty");
    assert_contains(&yard.run("explain absent.log", 2).stderr, "cannot read absent.log");
    assert_eq!(yard.list("home"), [""; 0]);
}

#[test]
fn a_projects_rule_explains_its_logs_and_a_bad_one_is_refused_at_its_line() {
    let yard = Yard::offline(RULE);
    yard.write(
        "project/build.log",
        "-- licence for\n   mesher not found\nCMake Error at x:1 (message):\n  Stop.",
    );
    assert_eq!(yard.run("explain build.log --json", 0).json()["summary"], "mesher has no licence");

    for (right, wrong, complaint) in [
        ("\\w+)", "\\w+", "invalid regular expression: unclosed group"),
        ("{feature} has", "{featur} has", "did you mean `feature`?"),
        ("component-missing", "component-absent", "unknown cause"),
        ("solver not", "solver was not", "matches this example"),
    ] {
        yard.write("project/kernelyard.toml", &RULE.replace(right, wrong));
        assert_contains(&yard.run("explain build.log --rules .", 2).stderr, complaint);
    }
    assert_contains(
        &yard.run("explain build.log", 0).stderr,
        "the rules of kernelyard.toml are left out",
    );
}

#[test]
fn a_cured_cell_still_fails_and_the_table_shows_only_the_plan() {
    let yard = Yard::offline(&(scripted("axes.x = ['paid', 'free']", LICENSED) + RULE));
    assert_contains(
        &yard.run("run", 1).stdout,
        "Adding `--cure` to the `run` command tries the cures",
    );
    let run = yard.run("run --cure --json", 1);
    assert_eq!(run.outcomes(), ["paid failed: `sh` exited with status 1", "free passed"]);
    let cures = list(&run.cells()[0]["diagnosis"]["cures"]).to_vec();
    assert_eq!(
        cures.iter().map(|cure| cure["confirmed"].as_bool()).collect_vec(),
        [Some(false), Some(true)]
    );
    assert_contains(
        &yard.run(&format!("logs 2 {}", text(&cures[0]["trial"])), 0).stdout,
        "not found",
    );

    let page = yard.run("show", 0).stdout;
    assert_contains(&page, "cure not confirmed: the variable LICENCE=expired");
    let sentence = "Works with the variable LICENCE='solver; $(id)'.";
    assert_contains(&page, &format!("{sentence}\n      export LICENCE='solver; $(id)'"));
    assert_contains(&yard.run("table", 0).stdout, sentence);
    let squares = yard.run("table --json", 0).cells();
    assert_eq!(
        squares.iter().map(|entry| text(&entry["outcome"])).collect_vec(),
        ["failed", "passed"]
    );
}

#[test]
fn disk_and_network_causes_are_project_failures_on_a_healthy_node() {
    let closed = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
    let script = format!(
        "case $MATRIX_X in disk) c++ -E -x c++ /dev/null -o /dev/full;; *) git clone http://{closed}/dep.git;; esac"
    );
    let cells =
        Yard::offline(&scripted("axes.x = ['disk', 'net']", &script)).run("run --json", 1).cells();
    let endings =
        cells.iter().map(|cell| [text(&cell["outcome"]), text(&cell["diagnosis"]["cause"])]);
    assert_eq!(endings.collect_vec(), [["failed", "disk-full"], ["failed", "network"]]);
}

#[test]
fn a_component_that_the_file_lacks_and_a_refused_compiler_are_cured_by_installing() {
    let yard = Yard::online(
        "axes = { cmake = '3.28', toolkit = 'cuda-12.9', compiler = 'gcc-12', fault = 'header' }\n\
         [[include]]\ncompiler = 'gcc-15'\nfault = 'compiler'\n\
         [[override]]\nwhen = { fault = 'header' }\nenv.CUDAFLAGS = '-include cupti.h'",
    );
    yard.add_cuda_project();
    let cells = yard.run("run --cure --json", 1).cells();
    let cures =
        cells.iter().map(|cell| list(&cell["diagnosis"]["cures"]).last().unwrap()).collect_vec();
    assert!(cures.iter().all(|cure| cure["confirmed"] == true), "{cures:#?}");
    assert_eq!(cures[0]["components"][0], "cupti");
    assert_contains(text(&cures[1]["axes"]["compiler"]), "gcc-14.");
}

#[test]
fn a_removed_field_and_a_dropped_architecture_are_cured_by_the_last_release_that_has_them() {
    let yard = Yard::online(
        "axes = { cmake = '3.28', toolkit = 'cuda-13.2', fault = ['field', 'architecture'] }\n\
         [[override]]\nwhen = { fault = 'field' }\nenv.CUDAFLAGS = '-include ${source}/clock.h'\n\
         [[override]]\nwhen = { fault = 'architecture' }\nenv.CUDAARCHS = '70'",
    );
    yard.add_cuda_project();
    yard.write(
        "project/clock.h",
        "inline int clock_of(cudaDeviceProp& gpu) { return gpu.clockRate; }",
    );
    let cells = yard.run("run --cure --json", 1).cells();
    assert_eq!(
        cells.iter().map(|cell| text(&cell["diagnosis"]["summary"])).collect_vec(),
        [
            "`cudaDeviceProp::clockRate` was removed in CUDA 13.0",
            "the architecture compute_70 was dropped in CUDA 13"
        ]
    );
    assert_contains(text(&cells[0]["diagnosis"]["remedy"]), "cudaDevAttrClockRate");
    for command in ["show", "table", "table --format markdown", "table --format html"] {
        let page = yard.run(command, 0).stdout;
        assert!(page.matches("Works with cuda-12.9.").count() >= 2, "{page}");
    }
}

#[test]
fn a_package_that_the_toolkit_has_is_found_on_the_disk_and_cured() {
    let yard = Yard::online("axes = { cmake = '3.28', toolkit = 'cuda-12.9' }");
    yard.write(
        "project/CMakeLists.txt",
        "cmake_minimum_required(VERSION 3.18)\nproject(sorter CUDA CXX)\nfind_package(Thrust REQUIRED CONFIG)\n\
         add_library(sorter sort.cu)",
    );
    yard.write("project/sort.cu", "__global__ void sort() {}");
    let diagnosis = &yard.run("run --cure --json", 1).cells()[0]["diagnosis"];
    assert_eq!(diagnosis["cause"], "toolkit-layout");
    assert!(!text(&diagnosis["remedy"]).contains("nstall"), "{diagnosis:#}");
    assert_eq!(diagnosis["cures"][0]["confirmed"], true, "{diagnosis:#}");
}

#[test]
fn a_gate_reports_the_first_real_error_and_all_of_its_fix() {
    let fix = "Pass -DWAVES_FAST=OFF to go on.";
    let log = format!(
        "{}CMake Error at CMakeLists.txt:9 (message):\n  {}needs a licence.  {fix}\n",
        "Unable to find cublas_v2.h in either \"/a\" or \"/b\"\nFound Threads: TRUE\n",
        "The very fast solver ".repeat(20)
    );
    let yard = Yard::offline(&scripted("", "! grep . ${source}/error.txt"));
    yard.write("project/error.txt", "");
    commit(&yard);
    yard.write("project/error.txt", &log);
    let terminal = yard.run("gate --base main --markdown ../gate.md --junit ../gate.xml", 1).stdout;
    let [markdown, junit] =
        ["gate.md", "gate.xml"].map(|name| fs::read_to_string(yard.path(name)).unwrap());
    for report in [terminal, markdown, junit] {
        let summary = report.lines().find(|line| line.contains("needs a licence")).unwrap();
        assert_contains(summary, fix);
        assert!(!report.contains("cublas"), "{report}");
    }
}
