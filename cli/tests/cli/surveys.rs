//! Tests `survey`, and the tables, sites and `doctor --against` that read its map.

use itertools::Itertools;
use serde_json::{Value, json};

use crate::{
    packages::{FileServer, publish_conda},
    site::follow_all_links,
    yard::{
        Yard, assert_contains, can_build_with_cuda_12, commit, example, list, scripted,
        shared_cache, text,
    },
};

/// Publishes a release of CMake that does nothing but say its version.
pub(crate) fn publish_cmake(yard: &Yard, version: &str) {
    let program = format!("#!/bin/sh\necho cmake version {version}");
    let channel = yard.path("no-channel/conda-forge");
    publish_conda(&channel, &format!("cmake={version}=0"), &[], &[("bin/cmake", &program)]);
}

/// Returns a project with 8 releases of CMake, 12 sizes and 2 modes. It needs CMake 9.2, and the
/// largest sizes need 9.5.
fn project() -> Yard {
    let rest = format!(
        "name = 'demo'\nplans.all.only.cmake = '>=9'\naxes = {{ cmake = '9.7', size = {:?}, mode = ['a', 'b'] }}",
        Vec::from_iter(1..=12)
    );
    let script = "minor=$(cmake | cut -d. -f2); : $MATRIX_MODE
        [ $minor -ge 2 ] || { echo 'error: too <old>'; exit 1; }
        [ $minor -ge 5 -o $MATRIX_SIZE -lt 10 ] || { echo 'error: too large'; exit 1; }";
    let yard = Yard::offline(&scripted(&rest, script));
    (0..8).for_each(|minor| publish_cmake(&yard, &format!("9.{minor}.0")));
    commit(&yard);
    yard
}

const STATEMENT: &str = "CMake 9.2 or newer; with size 10 or higher, CMake 9.5 or newer";

#[test]
fn a_survey_is_stated_and_answers_for_cells_that_it_has_not_run() {
    let yard = project();
    let first = yard.run("survey --budget 6 --json", 0).json();
    assert_eq!(json!([first["builds"], first["priority"]]), json!([6, "low"]));
    assert_contains(text(&first["note"]), "used up its budget of 6 builds");

    let survey = yard.run("survey --json", 0).json();
    assert_eq!(json!([survey["support"]["statement"], survey["reused"]]), json!([STATEMENT, 6]));
    assert!(survey["builds"].as_u64().unwrap() < 192 / 4);
    let findings = list(&survey["findings"])
        .iter()
        .map(|own| json!([own["when"], own["cell_count"], own["confirmed"]]));
    let large =
        json!({"cmake": ["9.0.0", "9.1.0", "9.2.0", "9.3.0", "9.4.0"], "size": ["10", "11", "12"]});
    assert_eq!(
        findings.collect_vec(),
        [json!([{"cmake": ["9.0.0", "9.1.0"]}, 48, true]), json!([large, 30, true])]
    );
    let shown = yard.run("show", 0).stdout;
    for part in [STATEMENT, "CMake before 9.2 fails in compile", "9 of 9 random checks agreed"] {
        assert_contains(&shown, part);
    }
    let failed = &survey["support"]["limits"][1]["failed"];
    let run = failed["earlier"]["run"].as_str().unwrap_or("2");
    assert_contains(
        &yard.run(&format!("logs {run} {}", text(&failed["id"])), 0).stdout,
        "too large",
    );

    let table = yard.run("table --rows size,mode --columns cmake --json", 0).json();
    let (expected, run): (Vec<_>, Vec<_>) =
        list(&table["cells"]).iter().partition(|entry| entry["outcome"] == "expected");
    assert_eq!(
        (run.len(), expected.len() + run.len()),
        (list(&survey["support"]["results"]).len(), 192)
    );
    let badge = yard.run("table --run 2 --format badge", 0).stdout;
    assert_contains(&badge, &format!(" of {} failed", run.len()));
    assert_contains(&yard.run("table --format badge", 0).stdout, "untested");
    for works in [true, false] {
        let entry = expected.iter().find(|entry| entry["inference"]["works"] == works).unwrap();
        let confirm = text(&entry["inference"]["confirm"]);
        let ask = format!("table {}", &confirm[confirm.find("--where").unwrap()..]);
        let answer = yard.run(&ask, 0).stdout;
        assert_contains(
            &answer,
            if works { "expected to work through compile" } else { "expected to fail in compile" },
        );
        assert_contains(&answer, "Inferred from cmake=9.");
        assert_eq!(
            yard.run(&format!("{} --json", &confirm["kernelyard ".len()..]), 0).json()["builds"],
            1
        );
        let confirmed = yard.run(&format!("{ask} --json"), 0).json();
        assert_eq!(confirmed["cells"][0]["outcome"], if works { "passed" } else { "failed" });
    }

    // The results of a plan come first, and the map still answers for every other set-up.
    yard.run("run --where size=1", 0);
    assert_eq!(list(&yard.run("table --json", 0).json()["cells"]).len(), 2);
    assert_contains(
        &yard.run("table --where cmake=9.3.7 --where size=11 --where mode=a", 0).stdout,
        "expected to fail",
    );
    assert_contains(
        &yard.run("table --where cmake=12.0 --where size=1", 0).stdout,
        "No such set-up has been run.",
    );

    let file = yard.read("project/kernelyard.toml") + text(&survey["support"]["guard_plan"]);
    yard.write("project/kernelyard.toml", &file);
    assert!(yard.run("run --plan boundaries --json", 0).cells().len() <= 5);
}

#[test]
fn doctor_holds_this_machine_against_a_published_map() {
    let yard = project();
    yard.run("survey", 0);
    yard.run("site ../site", 0);
    if let Some(pages) = follow_all_links(&yard, "site") {
        assert_contains(&pages, STATEMENT);
        assert_contains(&pages, "too <old>");
    }
    let site = FileServer::start(yard.path("site"));
    let doctor = |version: &str, arguments: &str, status| {
        let user = Yard::offline("");
        user.write("bin/cmake", &format!("#!/bin/sh\necho cmake version {version}"));
        let path = format!("{}:/usr/bin:/bin", user.path("bin").display());
        user.env("PATH", path).run(&format!("doctor --against {arguments}"), status)
    };
    assert_contains(&doctor("9.6.2", &site.url, 0).stdout, "It is expected to build here.");
    let file = yard.path("site/support.json").display().to_string();
    let refusal = doctor("9.1.4", &format!("{file} --where size=3"), 1).stdout;
    assert_contains(&refusal, "CMake before 9.2 fails");
    assert_contains(&refusal, "use CMake 9.2.0");
    let partly = doctor("9.3.0", &format!("{}/support.json --json", site.url), 3).json();
    assert_eq!(
        json!([partly["change"], partly["depends_on"]]),
        json!([{"cmake": "9.5.0"}, ["size"]])
    );
    doctor("10.0.0", &file, 3);
    assert_contains(&doctor("9.6.2", &format!("{}/other/", site.url), 2).stderr, "404");
    let page = yard.path("site/index.html").display().to_string();
    assert_contains(&doctor("9.6.2", &page, 2).stderr, "it is not a survey's map");
}

#[test]
fn time_and_downloads_limit_a_survey_too() {
    let yard = project();
    let late = yard.run("survey --budget 1ms --json", 0).json();
    assert_contains(text(&late["note"]), "used up its time");
    assert!(late["builds"].as_u64().unwrap() <= 4);
    // Nothing may be downloaded, so only the release that is installed by now is surveyed.
    let frugal = yard.run("survey --budget 0B --json", 0).json();
    assert_eq!(frugal["support"]["statement"], "CMake 9.7.0");
    assert_eq!(list(&frugal["skipped"]).len(), 7);
    assert_eq!(
        yard.list("cache/toolchains").iter().filter(|name| name.starts_with("cmake")).count(),
        1
    );
}

#[test]
fn a_survey_refuses_what_it_cannot_do() {
    let yard = project();
    for (arguments, message) in [
        ("--budget 5G", "`5G` is not a budget"),
        (
            "--where cmake=9.3.1",
            "no source has a release with cmake=9.3.1 and cmake>=9 (nearest: 9.3.0 and 9.4.0)",
        ),
        ("--where sise=1", "did you mean `size`?"),
    ] {
        assert_contains(&yard.run(&format!("survey {arguments}"), 2).stderr, message);
    }
    let axes =
        ["a", "b", "c", "d"].map(|axis| format!("{axis} = {:?}", Vec::from_iter(0..40))).join("\n");
    for (file, message) in [
        (scripted("", "true"), "has no axis to survey; give --axis cmake"),
        (scripted(&format!("[axes]\n{axes}"), "true"), "more than a million cells"),
        ("plans.a.survey = true".to_owned(), "`survey` does nothing without a schedule"),
        ("plans.a = { schedule = '@daily', survey = ['os'] }".to_owned(), "axis to widen"),
    ] {
        assert_contains(&Yard::offline(&file).run("survey", 2).stderr, message);
    }
}

#[test]
fn a_survey_finds_the_cmake_releases_that_cannot_find_cublas() {
    if !can_build_with_cuda_12() {
        return;
    }
    let yard =
        Yard::with_own_cache("").env("KERNELYARD_CACHE", shared_cache().display().to_string());
    let example = example("discovery");
    let arguments = "--axis cmake --where probe=cublas --where cmake<=3.12.3 --json";
    let survey = yard.run(&format!("survey {} {arguments}", example.display()), 0).json();
    assert_eq!(
        survey["support"]["statement"],
        "CMake 3.5.0 to 3.12.3, except 3.6.3 to 3.12.0; CUDA 12.9; gcc 12.4.0; tried only with probe cublas"
    );
    let [finding] = list(&survey["findings"]) else { panic!("{survey:#}") };
    assert_contains(text(&finding["summary"]), "CUDA_cublas_device_LIBRARY");
}

#[test]
fn a_minimum_that_is_too_low_or_needlessly_high_is_reported() {
    // `include_guard` came with CMake 3.10.
    let yard = Yard::online("axes.cmake = '3.12'");
    let claim = |minimum: &str| -> Value {
        yard.write(
            "project/CMakeLists.txt",
            &format!("cmake_minimum_required(VERSION {minimum})\nproject(a NONE)\ninclude_guard()"),
        );
        let survey =
            yard.run("survey --where cmake>=3.8,<=3.12.3 --through discover --json", 0).json();
        let claim = &survey["support"]["claims"][0];
        json!([claim["verdict"], claim["works_from"]])
    };
    assert_eq!(claim("3.8"), json!(["too-low", "3.10.2"]));
    assert_eq!(claim("3.10"), json!(["holds", null]));
    assert_eq!(claim("3.12"), json!(["too-high", "3.10.2"]));
}
