//! Tests when a cached build from an earlier run is reused, and what invalidates it.

use std::{fs, os::unix::fs::symlink};

use crate::yard::{
    Process, Yard, assert_contains, can_make_roots, commit, git, has_gpu, list, shared_cache,
    skip_for_gpu, text,
};

const FILE: &str = "axes.cmake = '3.28.4'\ndiscover.options = ['-DOWN=$YARD/own']\n";
const LISTS: &str = "cmake_minimum_required(VERSION 3.10)\nproject(one C)\n\
    include(${OWN}/own.cmake)\nadd_executable(one one.c)\n\
    target_include_directories(one PRIVATE \"${OWN}/my include\")\n\
    enable_testing()\nadd_test(NAME one COMMAND one)\n";

/// Returns a project that also reads a CMake script and a header from the node, outside its source.
fn project(file: &str) -> Yard {
    let yard = Yard::online(file);
    yard.write("project/CMakeLists.txt", LISTS);
    yard.write("project/one.c", "#include <deep/own.h>\nint main(void) { return STATUS; }");
    yard.write("own/own.cmake", "");
    yard.write("own/my include/deep/own.h", "#define STATUS 0");
    yard
}

impl Yard {
    /// Runs `command`, and returns the run whose cached build the first cell reused, if any.
    #[track_caller]
    pub(crate) fn reused_from(&self, command: &str) -> Option<String> {
        self.run(command, 0);
        let run = self.run("show latest --json", 0).json();
        let [discover, compile] = [0, 1].map(|at| &run["cells"][0]["checks"][at]["reused_from"]);
        assert_eq!(discover, compile);
        compile.as_str().map(str::to_owned)
    }

    #[track_caller]
    pub(crate) fn assert_builds_once(&self, after: &str) {
        assert_eq!(self.reused_from("run"), None, "after {after}");
        assert!(self.reused_from("run").is_some(), "after {after}: {}", self.latest_log());
    }

    pub(crate) fn latest_log(&self) -> String {
        let cell = self.run("show latest --json", 0).cells().remove(0);
        self.run(&format!("logs latest {}", text(&cell["id"])), 0).stdout
    }
}

#[test]
fn a_reused_build_says_so_and_keeps_its_log_and_facts() {
    let yard = project(FILE);
    let first = yard.run("run --json", 0).cells().remove(0);
    let second = yard.run("run", 0);
    assert_contains(&second.stdout, "reused (1 cell): nothing has changed since run 1 built it");
    assert_contains(&second.stderr, "cmake=3.28.4  reused");
    let third = yard.run("run --json", 0).cells().remove(0);
    assert_eq!([&third["outcome"], &third["facts"]], [&first["outcome"], &first["facts"]]);
    assert_contains(&yard.run("show 3", 0).stdout, "build reused from run 1");
    let run = yard.run("show 3 --json", 0).json();
    assert_eq!([&run["builds"], &run["reused"]], [0, 1]);
    assert_contains(&yard.latest_log(), "[reused from run 1, whose log this is]");
    assert_contains(&yard.latest_log(), "Built target one");
    let mut query = yard.command("query --json");
    let rows =
        query.arg("SELECT run FROM checks WHERE reused_from = 1 AND name = 'compile' ORDER BY run");
    let rows = Process::piped(rows).finish(0).json();
    assert_eq!(rows, serde_json::json!([{ "run": 2 }, { "run": 3 }]));
}

#[test]
fn each_input_that_changes_makes_it_build_again() {
    let yard = project(FILE);
    // Ignore `kernelyard.toml`, or else each edit of it would also change the source.
    yard.write("project/.gitignore", "kernelyard.toml");
    yard.write("own/cc", "#!/bin/sh\nexec cc \"$@\"");
    yard.assert_builds_once("nothing");

    let mut file = FILE.to_owned();
    for line in [
        "compile.command = ['cmake', '--build', '.', '--target', 'one']",
        "compile.options = ['--verbose']",
        "env.CC = '$YARD/own/cc'",
        "axes.vendor = 'nvidia'\naxes.arch = 'sm_80'\ndiscover.audit = 'warn'",
        "generator = 'Ninja'",
    ] {
        file += &format!("{line}\n");
        yard.write("project/kernelyard.toml", &file);
        yard.assert_builds_once(line);
    }
    for (from, to) in [("sm_80", "sm_90"), ("3.28.4", "3.18.4"), ("Ninja", "Unix Makefiles")] {
        file = file.replace(from, to);
        yard.write("project/kernelyard.toml", &file);
        yard.assert_builds_once(to);
    }
    for path in ["project/one.c", "own/cc", "own/own.cmake"] {
        yard.write(path, &(yard.read(path) + "\n"));
        yard.assert_builds_once(path);
    }
}

#[test]
fn a_header_on_the_node_is_a_build_input_with_any_generator() {
    for way in ["", "generator = 'Ninja'", "axes.cmake = '3.18.4'"] {
        let cmake = if way.contains("cmake") { "" } else { "axes.cmake = '3.28.4'" };
        let yard = project(&format!("{way}\n{cmake}\ndiscover.options = ['-DOWN=$YARD/own']"));
        yard.assert_builds_once(way);
        yard.write("own/my include/deep/own.h", "#error it has changed");
        assert_contains(&yard.run("run", 1).stdout, "it has changed");
    }
}

#[test]
fn another_build_of_a_package_makes_it_build_again() {
    let yard = project(FILE);
    let toolchains = yard.run("cache fill --json", 0).json();
    let cmake = list(&toolchains["toolchains"])
        .iter()
        .find(|toolchain| toolchain["title"] == "cmake-3.28.4");
    let folder = format!("toolchains/{}", text(&cmake.unwrap()["name"]));
    let (shared, manifest) =
        (shared_cache().join(&folder), format!("cache/{folder}/toolchain.json"));
    yard.write(&manifest, &fs::read_to_string(shared.join("toolchain.json")).unwrap());
    symlink(shared.join("root"), yard.path(&format!("cache/{folder}/root"))).unwrap();

    // The build and its reuse must also work without the network or ccache.
    let [cache, nowhere] =
        ["cache", "no-channel"].map(|name| yard.path(name).display().to_string());
    let yard =
        yard.env("KERNELYARD_CACHE", cache).env("CONDA_CHANNEL_ALIAS", format!("file://{nowhere}"));
    assert_contains(&yard.run("run", 0).stderr, "building without a compiler cache");
    assert_eq!(yard.reused_from("run").as_deref(), Some("1"));
    yard.write(&manifest, &yard.read(&manifest).replace("cmake=3.28.4=", "cmake=3.28.4=x"));
    yard.assert_builds_once("the package");
}

#[test]
fn another_os_or_trust_makes_it_build_again() {
    if !can_make_roots() {
        return;
    }
    let yard = Yard::online("axes.cmake = '3.28.4'");
    yard.write("project/CMakeLists.txt", "cmake_minimum_required(VERSION 3.10)\nproject(one NONE)");
    commit(&yard);
    yard.write("project/change", "");
    yard.assert_builds_once("nothing");
    assert!(yard.reused_from("gate --base main").is_some());
    assert_eq!(yard.reused_from("gate --base main --untrusted"), None);

    yard.write(
        "other.toml",
        "name = 'project'\nsource = 'project'\naxes = { cmake = '3.28.4', os = 'debian-12' }",
    );
    assert_eq!(yard.reused_from("run ../other.toml"), None);
    assert!(yard.reused_from("run ../other.toml").is_some());
}

#[test]
fn a_fresh_run_begins_anew_and_a_retry_reuses_nothing() {
    let yard = project(FILE);
    let cell = yard.run("run --json", 0).cells().remove(0);
    assert_eq!(yard.reused_from("run --fresh"), None);
    assert_contains(&yard.latest_log(), "the compiler cache had 0 of 1 files");
    assert_eq!(yard.reused_from(&format!("retry 1 {}", text(&cell["id"]))), None);
    assert!(!yard.latest_log().contains("compiler cache"));
    assert_eq!(yard.reused_from("run").as_deref(), Some("2"));
}

#[test]
fn neither_a_failure_nor_a_test_is_ever_reused() {
    let yard = project(&format!("{FILE}[[test]]"));
    for _ in 0..2 {
        let cell = yard.run("run --json", 0).cells().remove(0);
        let after_discover = &list(&cell["checks"])[1..];
        assert!(after_discover.iter().all(|check| check["seconds"].as_f64() > Some(0.0)));
    }
    assert_contains(&yard.latest_log(), "the compiler cache had 1 of 1 files");

    yard.write("project/kernelyard.toml", FILE);
    yard.write("project/one.c", "no C");
    for _ in 0..2 {
        assert!(yard.run("run --json", 1).cells()[0]["checks"][0]["reused_from"].is_null());
    }
}

#[test]
fn a_build_whose_tests_find_no_gpu_is_reused() {
    if has_gpu("nvidia") {
        return skip_for_gpu("this machine has an NVIDIA GPU");
    }
    let yard = project(&format!("axes.vendor = 'nvidia'\n{FILE}[[test]]"));
    yard.assert_builds_once("nothing");
    assert_eq!(yard.run("show 2 --json", 0).cells()[0]["outcome"], "built");
}

#[test]
fn a_build_that_downloads_is_not_reused() {
    let fetch = |source: &str| {
        format!(
            "include(FetchContent)\nFetchContent_Declare(dep {source})\nFetchContent_MakeAvailable(dep)"
        )
    };
    for (lines, sign) in [
        (
            "file(DOWNLOAD file://${OWN}/own.cmake ${CMAKE_BINARY_DIR}/got)".to_owned(),
            "source/CMakeLists.txt",
        ),
        (fetch("GIT_REPOSITORY file://${OWN}/dep GIT_TAG main"), "dep-src/.git"),
    ] {
        let yard = project(FILE);
        yard.write("own/dep/file", "");
        for arguments in ["init -q -b main", "add .", "commit -q -m first"] {
            git(&yard, "own/dep", arguments);
        }
        yard.write("project/CMakeLists.txt", &format!("{LISTS}{lines}"));
        assert_eq!([yard.reused_from("run"), yard.reused_from("run")], [None, None]);
        assert_contains(&yard.latest_log(), "will not be reused: it may have downloaded something");
        assert_contains(&yard.latest_log(), sign);
    }
}

#[test]
fn a_missing_package_and_a_link_target_are_build_inputs() {
    let yard = project(&format!("{FILE}env.CMAKE_PREFIX_PATH = '$YARD/prefix'"));
    yard.write("project/CMakeLists.txt", &format!("{LISTS}find_package(Extra QUIET)"));
    yard.write("project/one.c", "#include \"linked/x.h\"\nint main(void) {}");
    yard.write("elsewhere/x.h", "");
    yard.write("prefix/lib/cmake/Other/OtherConfig.cmake", "");
    symlink(yard.path("elsewhere"), yard.path("project/linked")).unwrap();
    yard.assert_builds_once("nothing");
    for path in ["elsewhere/x.h", "prefix/lib/cmake/Extra/ExtraConfig.cmake"] {
        yard.write(path, "\n");
        yard.assert_builds_once(path);
    }
}

#[test]
fn a_pass_is_not_reused_once_the_same_build_has_failed() {
    let yard = project(FILE);
    // The input fingerprint does not record the files that a compiler wrapper reads.
    yard.write(
        "own/cc",
        &format!(
            "#!/bin/sh\ntest ! -e {} && exec cc \"$@\"",
            yard.path("own/deep/down/no").display()
        ),
    );
    let lists = format!("set(CMAKE_C_COMPILER ${{OWN}}/cc)\n{LISTS}");
    yard.write("project/CMakeLists.txt", &lists);
    yard.write("own/deep/down/other", "");
    let cell = yard.run("run --json", 0).cells().remove(0);
    yard.write("own/deep/down/no", "");
    assert!(yard.reused_from("run").is_some());
    yard.run(&format!("retry 1 {}", text(&cell["id"])), 1);
    yard.run("run", 1);
}

#[test]
fn a_build_during_which_an_input_changed_is_not_reused() {
    let yard = project(FILE);
    yard.write("own/library", "");
    let replace =
        "add_custom_command(TARGET one POST_BUILD COMMAND touch -d 2001-01-01 ${OWN}/library)";
    yard.write("project/CMakeLists.txt", &format!("{LISTS}{replace}"));
    assert_eq!([yard.reused_from("run"), yard.reused_from("run")], [None, None]);
    assert_contains(&yard.latest_log(), "own/library changed meanwhile");
}

#[test]
fn a_build_during_which_a_program_was_installed_is_not_reused() {
    let yard = project(&format!("{FILE}axes.kit = 'own'\ndefine.kit.own.path = '$YARD/kit'"));
    yard.write("kit/bin/old", "");
    let install = format!(
        "add_custom_command(TARGET one POST_BUILD COMMAND cmake -E make_directory {})",
        yard.path("kit/bin/new").display()
    );
    yard.write("project/CMakeLists.txt", &format!("{LISTS}{install}"));
    assert_eq!(yard.reused_from("run"), None);
    assert_contains(&yard.latest_log(), "something was installed on the node meanwhile");
    yard.assert_builds_once("it has been installed");
}

#[test]
fn a_build_whose_log_is_gone_is_done_again() {
    let yard = project(FILE);
    yard.assert_builds_once("nothing");
    yard.run("prune --older-than 0s", 0);
    yard.assert_builds_once("pruning");
}
