//! Tests that a build which starts from a kept source or configuration ends as a clean build does.

use std::{collections::BTreeMap, fs};

use crate::yard::{Yard, assert_contains, scripted};

const REUSED: &str = "so its earlier output is reused";

const FILE: &str = "axes.cmake = '3.28'\ntest = [{ command = ['./program'] }]";
const LISTS: &str = r##"
    cmake_minimum_required(VERSION 3.18)
    project(warm C)
    include(flags.cmake)
    file(STRINGS version.txt VERSION)
    configure_file(config.h.in config.h)
    try_compile(PROBE ${CMAKE_BINARY_DIR}/probe ${CMAKE_SOURCE_DIR}/probe/main.c)
    add_custom_command(OUTPUT table.h DEPENDS table.txt
      COMMAND ${CMAKE_COMMAND} -E copy ${CMAKE_SOURCE_DIR}/table.txt table.h)
    file(GLOB sources src/*.c)
    add_executable(program main.c table.h ${sources})
    target_include_directories(program PRIVATE first second ${CMAKE_BINARY_DIR})
    target_compile_definitions(program PRIVATE PROBE="${PROBE}")
"##;
const MAIN: &str = r#"
    #include <stdio.h>
    #include <config.h>
    #include <table.h>
    #include <value.h>
    int needed(void), extra(void) __attribute__((weak));
    int main(void) {
      printf("values %d %d %d %d %d %d %d %s\n", FLAG, VERSION, CONFIG, TABLE, VALUE, needed(), extra ? extra() : 0, PROBE);
    }
"#;
/// The files that are edited, each with a text in which `N` stands for a value. The last two are absent at first.
const EDITED: [(&str, &str); 9] = [
    ("flags.cmake", "add_compile_definitions(FLAG=N)"),
    ("version.txt", "N"),
    ("config.h.in", "#define VERSION @VERSION@\n#define CONFIG N"),
    ("probe/option.h", "_Static_assert(N == 1, \"\");"),
    ("table.txt", "#define TABLE N"),
    ("second/value.h", "#define VALUE N"),
    ("src/needed.c", "int needed(void) { return N; }"),
    ("first/value.h", "#define VALUE (10 + N)"),
    ("src/extra.c", "int extra(void) { return N; }"),
];

type Files = BTreeMap<String, String>;

fn first_files() -> Files {
    let fixed = [
        ("kernelyard.toml", FILE),
        ("CMakeLists.txt", LISTS),
        ("main.c", MAIN),
        ("probe/main.c", "#include \"option.h\"\nint main(void) {}"),
    ];
    let edited = EDITED[..7].iter().map(|(name, text)| (*name, with_value(text, "1")));
    // A source is kept only if it has many files.
    let notes = (0..100).map(|number| (format!("notes/{number}.md"), String::new()));
    let named = fixed.map(|(name, text)| (name, text.to_owned())).into_iter().chain(edited);
    named.map(|(name, text)| (name.to_owned(), text)).chain(notes).collect()
}

fn with_value(text: &str, value: &str) -> String {
    regex::Regex::new(r"\bN\b").unwrap().replace(text, value).into_owned()
}

/// Changes, breaks, adds, deletes or renames one file, and describes what it did.
fn edit(files: &mut Files, random: &mut fastrand::Rng) -> String {
    let (name, text) = random.choice(EDITED).unwrap();
    let action = random.choice(["2", "3", "4", "1", "(", "delete", "rename"]).unwrap();
    match action {
        "delete" => drop(files.remove(name)),
        "rename" => {
            let moved = files.remove(name).map(|text| (name.replace('.', "2."), text));
            files.extend(moved);
        }
        value => drop(files.insert(name.to_owned(), with_value(text, value))),
    }
    format!("{name}: {action}")
}

/// Runs on `files`. Returns each check's outcome with what the program printed, and the log.
fn verdict(yard: &Yard, files: &Files, options: &str) -> (Vec<String>, String) {
    fs::remove_dir_all(yard.path("project")).unwrap();
    files.iter().for_each(|(name, text)| yard.write(&format!("project/{name}"), text));
    let output = yard.command(&format!("run --json{options}")).output().unwrap();
    let run: serde_json::Value = serde_json::from_slice(&output.stdout).unwrap();
    let (cell, log) = (&run["cells"][0], yard.log_of(&run["cells"][0]));
    let outcomes = (0..3).map(|step| cell["checks"][step]["outcome"].to_string());
    let printed = log.lines().filter(|line| line.starts_with("values ")).map(str::to_owned);
    (outcomes.chain(printed).collect(), log)
}

#[test]
fn after_random_edits_a_warm_build_ends_as_a_clean_one() {
    let (warm, mut random) = (Yard::online(""), fastrand::Rng::with_seed(24));
    let (mut good, mut failures, mut reuses) = (first_files(), 0, 0);
    assert_eq!(verdict(&warm, &good, " --fresh").0[3], "values 1 1 1 1 1 1 0 TRUE");
    for round in 0..30 {
        let mut files = good.clone();
        let edit = edit(&mut files, &mut random);
        let ((found, log), (expected, _)) = std::thread::scope(|scope| {
            let clean = scope.spawn(|| verdict(&Yard::online(""), &files, " --fresh"));
            (verdict(&warm, &files, ""), clean.join().unwrap())
        });
        assert_eq!(found, expected, "round {round}, {edit}\n{log}");
        reuses += usize::from(log.contains(REUSED));
        match expected.len() {
            4 => good = files,
            _ => failures += 1,
        }
    }
    assert!(failures >= 5 && reuses >= 5, "{failures} failures, {reuses} reused configurations");
}

fn c_project(lines: &str) -> Yard {
    let yard = Yard::online("axes.cmake = '3.28'\ndiscover.options = ['-DNODE=$YARD/node']");
    let lists = "cmake_minimum_required(VERSION 3.18)\nproject(one C)\nadd_library(one one.c)";
    yard.write("project/CMakeLists.txt", &format!("{lists}\n{lines}"));
    yard.write("project/one.c", "int one;");
    yard.write("node/setting", "good");
    yard
}

/// Edits the C file, and returns whether the next run reuses the configuration.
fn reuses_after_an_edit(yard: &Yard, options: &str, status: i32) -> bool {
    yard.write("project/one.c", &(yard.read("project/one.c") + " "));
    yard.run(&format!("run{options}"), status);
    yard.latest_log().contains(REUSED)
}

#[test]
fn a_configuration_is_reused_until_a_file_on_the_node_changes() {
    let yard = c_project(
        "file(READ ${NODE}/setting setting)\nif(NOT setting STREQUAL good)\nmessage(FATAL_ERROR)\nendif()",
    );
    assert!(!reuses_after_an_edit(&yard, "", 0));
    assert!(reuses_after_an_edit(&yard, "", 0));
    assert_contains(&yard.latest_log(), "-- Configuring done");
    assert!(!reuses_after_an_edit(&yard, " --fresh", 0));
    yard.write("node/setting", "bad");
    assert!(!reuses_after_an_edit(&yard, "", 1));
}

#[test]
fn a_configuration_with_unknown_inputs_or_effects_is_not_reused() {
    for lines in [
        "execute_process(COMMAND sh -c \"cat ${NODE}/setting\")",
        "file(WRITE ${CMAKE_SOURCE_DIR}/generated.h \"\")",
        "file(SIZE ${CMAKE_SOURCE_DIR}/one.c size)",
        "execute_process(COMMAND ${CMAKE_COMMAND} -E compare_files ${CMAKE_SOURCE_DIR}/one.c ${NODE}/setting)",
        "file(CREATE_LINK ${CMAKE_SOURCE_DIR}/one.c ${CMAKE_BINARY_DIR}/linked.c)",
    ] {
        let yard = c_project(lines);
        yard.run("run", 0);
        assert!(!reuses_after_an_edit(&yard, "", 0), "{lines}");
    }
}

#[test]
fn a_header_on_the_node_that_a_check_has_read_is_an_input_of_the_configuration() {
    for folder in [
        "set(CMAKE_C_FLAGS -I${NODE})",
        "set(CMAKE_REQUIRED_INCLUDES ${NODE})",
        "add_library(sdk INTERFACE IMPORTED)\nset(CMAKE_REQUIRED_LIBRARIES sdk)\n\
         set_target_properties(sdk PROPERTIES INTERFACE_INCLUDE_DIRECTORIES ${NODE})",
    ] {
        let yard = c_project(&format!(
            "{folder}\ninclude(CheckSymbolExists)\ncheck_symbol_exists(SDK sdk.h HAS_SDK)\n\
             if(NOT HAS_SDK)\nmessage(FATAL_ERROR)\nendif()"
        ));
        yard.write("node/sdk.h", "#define SDK 1");
        yard.run("run", 0);
        assert!(reuses_after_an_edit(&yard, "", 0), "{folder}");
        yard.write("node/sdk.h", "#define OLD 1");
        assert!(!reuses_after_an_edit(&yard, "", 1), "{folder}");
    }
}

#[test]
fn the_objects_of_a_compiler_wrapper_in_the_source_are_not_cached() {
    let yard = c_project("");
    let file = "axes.cmake = '3.28'\ndiscover.options = ['-DCMAKE_C_COMPILER=${source}/wrapper']";
    yard.write("project/kernelyard.toml", file);
    yard.write("project/wrapper", "#!/bin/sh\nexec cc $(cat \"${0%/*}/flags\") \"$@\"");
    yard.write("project/one.c", "#ifdef BAD\n#error\n#endif");
    for (flags, status) in [("-DGOOD", 0), ("-DBAD", 1)] {
        yard.write("project/flags", flags);
        yard.run("run", status);
    }
}

#[test]
fn what_a_job_did_to_its_source_is_gone_in_the_next_job() {
    let script = "cd ${source} && test ! -e left && test -f notes/2 && test ! -s notes/1 && \
        stat -c %i,%z other/3 >> $YARD/inodes && touch left && rm notes/2 && echo > notes/1";
    let yard = Yard::offline(&scripted("", script));
    for number in 0..100 {
        yard.write(&format!("project/notes/{number}"), "");
        yard.write(&format!("project/other/{number}"), "");
    }
    yard.run("run", 0);
    yard.run("run", 0);
    let inodes = yard.read("inodes");
    assert_eq!(
        inodes.lines().next(),
        inodes.lines().nth(1),
        "the untouched file was written again"
    );
}
