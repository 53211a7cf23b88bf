//! Tests that agents share compiled objects through the coordinator, and download only the source
//! files that they lack.

use std::fs;

use crate::yard::{Yard, assert_contains, scripted, shared_cache};

#[test]
fn an_agent_with_an_empty_cache_gets_the_objects_of_its_own_project_only() {
    let (yard, _server) = Yard::online("axes.cmake = '3.28'").in_a_fleet("");
    yard.write(
        "project/CMakeLists.txt",
        "cmake_minimum_required(VERSION 3.18)\nproject(two C)\nadd_library(two one.c two.c)",
    );
    yard.write("project/one.c", "int one;");
    let build = |agent: &str, project: &str, text: &str| {
        // The agent shares only the toolchains with the other agents.
        let cache = yard.path(&format!("cache-of-{agent}"));
        fs::create_dir(&cache).unwrap();
        for shared in fs::read_dir(shared_cache()).unwrap().flatten() {
            if shared.file_name() != "objects" {
                std::os::unix::fs::symlink(shared.path(), cache.join(shared.file_name())).unwrap();
            }
        }
        let _agent =
            yard.connect(agent, yard.agent_command(agent, "").env("KERNELYARD_CACHE", cache));
        yard.write("project/kernelyard.toml", &format!("name = '{project}'\naxes.cmake = '3.28'"));
        yard.write("project/two.c", text);
        yard.run("run", 0);
        yard.run(&format!("fleet drain {agent}"), 0);
        yard.latest_log()
    };
    assert_contains(&build("first", "ours", "int two;"), "the compiler cache had 0 of 2 files");
    assert_contains(&build("second", "ours", "int new;"), "the compiler cache had 1 of 2 files");
    assert_contains(&build("third", "theirs", "int new;"), "the compiler cache had 0 of 2 files");
}

#[test]
fn after_an_edit_an_agent_downloads_only_the_file_that_changed() {
    let script = "cat ${source}/edited ${source}/files/7";
    let (yard, _server) = Yard::offline(&scripted("", script)).in_a_fleet("");
    let _agent = yard.agent("node", "");
    (0..2000).for_each(|number| yard.write(&format!("project/files/{number}"), "unchanged"));
    yard.write("project/edited", "before ");
    yard.run("run", 0);

    // Damage the stored file without changing its size, so that only a download would notice.
    let digest = kernelyard_sources::Digest::of(b"unchanged").to_string();
    yard.write(&format!("home/objects/blobs/{}/{digest}", &digest[..2]), "UNCHANGED");
    yard.write("project/edited", "after ");
    yard.run("run", 0);
    assert_contains(&yard.latest_log(), "after unchanged");
}

#[test]
fn a_source_of_many_tiny_files_travels_without_an_interruption() {
    let yard = Yard::offline(&scripted("", "cat ${source}/files/19999"));
    (0..20_000)
        .for_each(|number| yard.write(&format!("project/files/{number}"), &number.to_string()));
    let run = yard.run("run", 0);
    assert!(!run.stderr.contains("WARN"), "{}", run.stderr);
}
