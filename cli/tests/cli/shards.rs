//! Tests `shards` with the real CTest, on simulated GPUs.

use itertools::Itertools;
use serde_json::Value;

use crate::{
    manual::guide,
    yard::{Yard, assert_contains, check, list, text},
};

/// Returns a project whose tests each append their name and their GPU to the file `ran`.
fn project(axes: &str, names: &str, more: &str) -> Yard {
    let yard = Yard::online(&format!("{axes}\n{}", guide("gpu-tests", "shards")));
    let script = format!(
        "#!/bin/sh\necho \"$1@$CUDA_VISIBLE_DEVICES\" >>{}\n\
         case $1 in slow*) sleep 1;; bad*) exit 1;; setup) touch ready;; user) test -e ready;; esac",
        yard.path("ran").display()
    );
    yard.write("project/run", &script);
    let lists = format!(
        "cmake_minimum_required(VERSION 3.5)\nproject(own NONE)\nenable_testing()\nforeach(name {names})\n\
         add_test(NAME ${{name}} COMMAND ${{CMAKE_SOURCE_DIR}}/run ${{name}})\nendforeach()\n{more}"
    );
    yard.write("project/CMakeLists.txt", &lists);
    yard
}

/// Returns the tests that have run since the last call, each with its GPU.
fn take_runs(yard: &Yard) -> Vec<(String, String)> {
    let ran = yard.read("ran");
    yard.write("ran", "");
    let runs = ran.lines().map(|line| line.split_once('@').unwrap());
    runs.map(|(name, gpu)| (name.to_owned(), gpu.to_owned())).sorted().collect()
}

fn names_in(cell: &Value) -> Vec<&str> {
    list(&check(cell, "test")["tests"]).iter().map(|test| text(&test["name"])).sorted().collect()
}

#[test]
fn each_test_runs_once_and_the_cell_has_one_result() {
    let names =
        ["a", "a.b", "a+b", "aab", "bad-1", "bad-2", "c[1]"].into_iter().sorted().collect_vec();
    for cmake in ["3.10", "latest"] {
        let yard = project(&format!("axes.cmake = '{cmake}'"), &names.join(" "), "");
        let cell = yard.run("run --json", 1).cells().remove(0);
        assert_eq!(take_runs(&yard).into_iter().map(|(name, _)| name).collect_vec(), names);
        assert_eq!((list(&cell["checks"]).len(), names_in(&cell)), (3, names.clone()));
        assert_eq!(cell["reason"], "2 of 7 tests failed: bad-1, bad-2");
        assert_contains(&yard.run("show latest", 0).stdout, "2 of 7 tests failed: bad-1, bad-2");
    }
}

#[test]
fn related_tests_stay_together_and_spare_shards_pass() {
    let fixture = "set_tests_properties(setup PROPERTIES FIXTURES_SETUP f)\n\
                   set_tests_properties(user PROPERTIES FIXTURES_REQUIRED f)";
    let yard = project("axes.cmake = 'latest'", "other setup user", fixture);
    assert_eq!(names_in(&yard.run("run --json", 0).cells()[0]), ["other", "setup", "user"]);
    assert_eq!(take_runs(&yard).len(), 3);
    let empty = project("axes.cmake = 'latest'", "", "").run("run --json", 1);
    assert_eq!(empty.cells()[0]["reason"], "no tests were found");
}

#[test]
fn shards_get_their_own_gpus_and_are_balanced_by_earlier_times() {
    // Without times, the tests are dealt out in the order of their names.
    let names = "slow-a slow-b t1 t2 t3 t4 t5 t6";
    let yard = project("axes = { cmake = 'latest', vendor = 'nvidia' }", names, "");
    let yard = yard.with_gpus(&["1", "2", "3", "4"]);
    let companions = || {
        yard.run("run", 0);
        let runs = take_runs(&yard);
        let gpu = &runs.iter().find(|(name, _)| name == "slow-a").unwrap().1;
        runs.iter().filter(|(_, own)| own == gpu).count() - 1
    };
    assert_eq!([companions(), companions()], [1, 0]);
}

#[test]
fn a_shard_that_loses_tests_does_not_pass() {
    let yard = project("axes.cmake = 'latest'", "a b c d e f g h i", "");
    let file = yard.read("project/kernelyard.toml");
    yard.write("project/kernelyard.toml", &format!("{file}options = ['-I', '2,9']"));
    assert_contains(text(&yard.run("run --json", 1).cells()[0]["reason"]), "ran 1 of its 2 tests");
}
