//! Tests `[[prepare]]`, `[[dependency]]` and the sharing of downloads, with the examples of their guide.

use std::{
    fs,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
};

use itertools::Itertools;

use crate::{
    manual::guide,
    sites::http::{self, Answer},
    yard::{Yard, assert_contains, check, git, list, scripted, text},
};

const START: &str = "cmake_minimum_required(VERSION 3.15)\nproject(own CXX)\n";

impl Yard {
    /// Writes a library called `name`, whose one function returns `value`.
    fn add_library(&self, folder: &str, name: &str, value: u32) {
        let lists = format!(
            "{START}add_library({name} code.cpp)\ninstall(TARGETS {name} EXPORT {name}Config DESTINATION lib)\n\
             install(EXPORT {name}Config DESTINATION lib/cmake/{name})"
        );
        self.write(&format!("{folder}/CMakeLists.txt"), &lists);
        self.write(&format!("{folder}/code.cpp"), &format!("int {name}() {{ return {value}; }}"));
    }

    /// Makes a repository with the library `fmt`, and returns its URL and its commit.
    fn add_fmt(&self) -> (String, String) {
        self.add_library("fmt", "fmt", 1);
        for arguments in ["init -q -b main", "add .", "commit -q -m first", "tag v1"] {
            git(self, "fmt", arguments);
        }
        (format!("file://{}", self.path("fmt").display()), git(self, "fmt", "rev-parse HEAD"))
    }

    /// Adds a project whose test passes if `fmt` and `units` return 1 and 2.
    fn add_user(&self, lookup: &str) {
        let lists = format!(
            "{START}{lookup}\nadd_executable(user main.cpp)\ntarget_link_libraries(user fmt units)\n\
             enable_testing()\nadd_test(NAME user COMMAND user)"
        );
        self.write("project/CMakeLists.txt", &lists);
        let main = "int fmt(), units();\nint main() { return fmt() != 1 || units() != 2; }";
        self.write("project/main.cpp", main);
    }
}

#[test]
fn dependencies_are_built_first_and_again_only_when_they_change() {
    // The name keeps other tests' cached dependencies apart.
    let yard = Yard::online("");
    let (url, commit) = yard.add_fmt();
    let listed = guide("dependencies", "[[dependency]]")
        .replace("https://github.com/fmtlib/fmt", &url)
        .replace("0c9fce2", &commit[..7]);
    let file = format!("name = '{commit}'\naxes.cmake = 'latest'\n{listed}[[test]]");
    yard.write("project/kernelyard.toml", &file);
    yard.add_library("project/third_party/units", "units", 2);
    yard.add_user("find_package(fmt REQUIRED)\nfind_package(units REQUIRED)");
    // The dependency stays at its commit when its branch moves on.
    yard.add_library("fmt", "fmt", 9);
    git(&yard, "fmt", "commit -q -am second");
    let builds = |command, status| {
        let cell = yard.run(command, status).cells().remove(0);
        let log = yard.log_of(&cell);
        ["fmt", "units"]
            .into_iter()
            .filter(|name| log.contains(&format!("Built target {name}")))
            .join(" ")
    };
    assert_eq!(builds("run --json", 0), "fmt units");
    yard.write("project/README", "An edit elsewhere.");
    assert_eq!(builds("run --json", 0), "");
    yard.add_library("project/third_party/units", "units", 3);
    assert_eq!(builds("run --json", 1), "units");
    assert_eq!(builds("run --json --fresh", 1), "fmt units");

    yard.write("project/kernelyard.toml", &file.replace(&commit[..7], "0000000"));
    let cell = yard.run("run --json", 3).cells().remove(0);
    assert_contains(text(&cell["reason"]), "0000000");
}

#[test]
fn a_command_prepares_the_source() {
    let prepare = guide("dependencies", "[[prepare]]");
    let yard = Yard::offline(&scripted(&prepare, "test -e ${source}/generated"));
    yard.write("project/bootstrap.sh", "#!/bin/sh\ntouch generated");
    yard.run("run", 0);
    assert!(!yard.path("project/generated").exists());
    yard.write("project/bootstrap.sh", "#!/bin/sh\nexit 4");
    let cell = yard.run("run --json", 1).cells().remove(0);
    let outcomes = list(&cell["checks"]).iter().map(|check| text(&check["outcome"]));
    assert_eq!(outcomes.collect_vec(), ["failed", "not-run"]);
}

#[test]
fn a_run_downloads_once_for_all_its_cells() {
    let yard = Yard::online("axes.cmake = ['3.15', '3.18', '3.28', 'latest']\n[[test]]");
    yard.add_fmt();
    git(&yard, "fmt", "update-server-info");
    yard.add_library("units", "units", 2);
    for arguments in ["init -q", "add .", "commit -q -m first", "archive -o units.tar HEAD"] {
        git(&yard, "units", arguments);
    }
    let ((listener, url), root) = (http::listen(), yard.path(""));
    let fetches = Arc::new([AtomicUsize::new(0), AtomicUsize::new(0)]);
    let counts = fetches.clone();
    let _server = http::serve(listener, move |request| {
        let path = request.uri.path();
        for (ending, count) in ["info/refs", "units.tar"].iter().zip(counts.iter()) {
            count.fetch_add(path.ends_with(ending).into(), Ordering::SeqCst);
        }
        match fs::read(root.join(&path[1..])) {
            Ok(body) => Answer { status: 200, body, ..Answer::default() },
            Err(_) => Answer::text(404, ""),
        }
    });
    yard.add_user(&format!(
        "include(FetchContent)\nFetchContent_Declare(fmt GIT_REPOSITORY {url}/fmt/.git GIT_TAG v1)\n\
         FetchContent_Declare(units URL {url}/units/units.tar)\nFetchContent_MakeAvailable(fmt units)"
    ));
    for runs in [1, 2] {
        let cells = yard.run("run --json", 0).cells();
        assert!(cells.iter().all(|cell| check(cell, "test")["outcome"] == "passed"));
        assert_eq!(fetches.each_ref().map(|count| count.load(Ordering::SeqCst)), [runs; 2]);
    }
}
