//! Tests how little a gate runs: the cells that a change touches, and the tests that failed.

use itertools::Itertools;

use crate::{
    manual::guide,
    yard::{Yard, assert_contains, commit, git, list, scripted, text},
};

#[test]
fn a_gate_runs_the_cells_whose_paths_the_change_touches() {
    let file = scripted(&guide("gating", "paths ="), "true");
    let yard = Yard::offline(&file);
    for name in ["README.md", "src/cpu/a.cpp", "src/cuda/a.cu"] {
        yard.write(&format!("project/{name}"), name);
    }
    commit(&yard);
    git(&yard, "project", "checkout -q -b change");
    let gate = || {
        let gate = yard.run("gate --base main --json", 0).json();
        git(&yard, "project", "reset -q --hard");
        let [run, left_out] = ["cells", "left_out"].map(|key| {
            list(&gate[key]).iter().map(|cell| text(&cell["axes"]["backend"])).join(" ")
        });
        (format!("{run} / {left_out}"), gate["notes"].to_string())
    };
    yard.write("project/src/cpu/a.cpp", "edited");
    let (cells, notes) = gate();
    assert_eq!(cells, "cpu / cuda");
    assert_contains(&notes, "1 cell was left out, because the change touches none of its `paths`");
    yard.write("project/README.md", "edited");
    assert_eq!(gate().0, " / cpu cuda");
    git(&yard, "project", "mv src/cuda/a.cu src/a.cu");
    assert_eq!(gate().0, "cpu cuda / ");
    // The change's own `paths` do not count.
    yard.write("project/kernelyard.toml", &file.replace("\"*\"", "\"README.md\""));
    assert_eq!(gate().0, "cpu cuda / ");
    assert_eq!(yard.run("run --json", 0).cells().len(), 2);
}

#[test]
fn a_cell_that_is_listed_twice_runs_if_either_entry_is_touched() {
    let file = "axes.n = [1]\ninclude = [{ n = [1, 2], paths = 'a' }, { n = 2, paths = 'b' }]";
    let yard = Yard::offline(&scripted(file, "true"));
    ["a", "b", "c"].iter().for_each(|name| yard.write(&format!("project/{name}"), "first"));
    commit(&yard);
    for (name, count) in [("a", 2), ("b", 2), ("c", 1)] {
        git(&yard, "project", "reset -q --hard");
        yard.write(&format!("project/{name}"), "second");
        assert_eq!(yard.run("gate --base main --json", 0).cells().len(), count, "{name}");
    }
}

/// Gates a change that makes the test `b` print `message` and fail. Returns how often `a`, `b` and
/// the fixture of `b` ran.
fn runs_to_block(message: &str) -> [usize; 3] {
    let yard = Yard::online("axes.cmake = 'latest'\n[[test]]");
    let note = format!("#!/bin/sh\necho $1 >>{}\n", yard.path("ran").display());
    yard.write("project/run", &note);
    yard.write(
        "project/CMakeLists.txt",
        "cmake_minimum_required(VERSION 3.18)\nproject(own NONE)\nenable_testing()\nforeach(name a b setup)\n\
         add_test(NAME ${name} COMMAND ${CMAKE_SOURCE_DIR}/run ${name})\nendforeach()\n\
         set_tests_properties(setup PROPERTIES FIXTURES_SETUP f)\n\
         set_tests_properties(b PROPERTIES FIXTURES_REQUIRED f)",
    );
    commit(&yard);
    git(&yard, "project", "checkout -q -b change");
    yard.write("project/run", &format!("{note}echo '{message}'\n[ $1 != b ]"));
    assert_eq!(yard.run("gate --base main --json", 1).cells()[0]["change"], "new");
    ["a", "b", "setup"].map(|name| yard.read("ran").lines().filter(|line| *line == name).count())
}

#[test]
fn a_gate_repeats_only_the_failed_test_and_its_fixture() {
    assert_eq!(runs_to_block("expected 3, got 4"), [2, 6, 6]);
}

#[test]
fn a_gate_does_not_repeat_a_test_that_fails_to_configure() {
    assert_eq!(runs_to_block("-- Configuring incomplete, errors occurred!"), [2, 2, 2]);
}
