//! Tests `[[consumer]]` and `with`, with the real CMake and the examples of their guide.

use itertools::Itertools;
use serde_json::Value;

use crate::{
    manual::guide,
    yard::{Yard, assert_contains, can_make_roots, check, commit, git, list, text},
};

const LATEST: &str = "axes.cmake = 'latest'\n";
const LISTS: &str = r#"
    cmake_minimum_required(VERSION 3.18)
    project(waves CXX)
    find_package(Threads REQUIRED)
    add_library(core SHARED core.cpp)
    add_library(waves SHARED waves.cpp)
    target_link_libraries(waves PRIVATE core PUBLIC Threads::Threads)
    target_include_directories(waves PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include> $<INSTALL_INTERFACE:include>)
    set_target_properties(waves PROPERTIES INSTALL_RPATH "$ORIGIN")
    set(headers include/waves.hpp include/detail.hpp)
    set(config "include(CMakeFindDependencyMacro)\nfind_dependency(Threads)\n")
    set(targets "include(\${CMAKE_CURRENT_LIST_DIR}/targets.cmake)\n")
    set(package lib/cmake/waves)
    include(${PROJECT_SOURCE_DIR}/fault.cmake)
    file(WRITE ${PROJECT_BINARY_DIR}/wavesConfig.cmake "${config}${targets}")
    install(TARGETS core waves EXPORT targets DESTINATION lib)
    install(FILES ${headers} DESTINATION include)
    install(EXPORT targets NAMESPACE waves:: DESTINATION lib/cmake/waves)
    if(package)
      install(FILES ${PROJECT_BINARY_DIR}/wavesConfig.cmake DESTINATION ${package})
    endif()
    add_executable(own main.cpp)
    target_link_libraries(own waves)
    enable_testing()
    add_test(NAME own COMMAND own)
"#;
const MAIN: &str = "#include <waves.hpp>\nint main() { return height() != 7; }";

/// Adds a component, in a subfolder, that only a request loads and whose dependency is not found.
const COMPONENT: &str = r#"
    add_library(other::other INTERFACE IMPORTED)
    add_library(extra INTERFACE)
    target_link_libraries(extra INTERFACE other::other)
    install(TARGETS extra EXPORT waves-extra)
    install(EXPORT waves-extra DESTINATION lib/cmake/waves/parts)
    string(APPEND targets [[
      foreach(part ${waves_FIND_COMPONENTS})
        include(${CMAKE_CURRENT_LIST_DIR}/parts/waves-${part}.cmake)
      endforeach()]])
"#;
/// A correct package in `lib64`, whose component `a` must be loaded after `b`.
const ORDERED_COMPONENTS: &str = r#"
    add_library(a INTERFACE)
    add_library(b INTERFACE)
    target_link_libraries(a INTERFACE b)
    set(package lib64/cmake/waves)
    foreach(part a b)
      install(TARGETS ${part} EXPORT waves-${part})
      install(EXPORT waves-${part} NAMESPACE waves:: DESTINATION ${package})
    endforeach()
    set(targets [[
      foreach(part ${waves_FIND_COMPONENTS})
        include(${CMAKE_CURRENT_LIST_DIR}/waves-${part}.cmake)
      endforeach()]])
"#;
const GENERATED_HEADER: &str = r##"
    file(WRITE ${PROJECT_BINARY_DIR}/made.h "")
    file(WRITE ${PROJECT_BINARY_DIR}/top.h "#include <made.h>")
    list(APPEND headers ${PROJECT_BINARY_DIR}/top.h)
"##;

/// Returns a library that installs a package. `fault` is CMake code that may spoil the package.
fn library(file: &str, fault: &str) -> Yard {
    let yard = Yard::online(file);
    for (name, text) in [
        ("CMakeLists.txt", LISTS),
        ("fault.cmake", fault),
        ("core.cpp", "int depth() { return 7; }"),
        ("waves.cpp", "int depth();\nint height() { return depth(); }"),
        ("include/waves.hpp", "#include \"detail.hpp\"\nint height();"),
        ("include/detail.hpp", "\n"),
        ("main.cpp", MAIN),
    ] {
        yard.write(&format!("project/{name}"), text);
    }
    yard
}

#[test]
fn the_generated_consumer_catches_each_kind_of_fault() {
    let include = "target_include_directories(waves INTERFACE";
    let faults = [
        ("none", String::new()),
        ("missing-find-dependency", "set(config \"\")".into()),
        ("targets-not-included", "set(targets \"\")".into()),
        ("headers-not-exported", "set_property(TARGET waves PROPERTY INTERFACE_INCLUDE_DIRECTORIES $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)".into()),
        ("missing-find-dependency-2", COMPONENT.into()),
        ("link-error", "add_library(part STATIC waves.cpp)\ninstall(TARGETS part EXPORT targets DESTINATION lib)".into()),
        ("header-not-installed-2", GENERATED_HEADER.into()),
        ("none-2", ORDERED_COMPONENTS.into()),
        ("no-package", "set(package \"\")".into()),
        ("header-not-installed", "set(headers include/waves.hpp)".into()),
        ("fixed-path", format!("{include} /opt)")),
        (
            "fixed-path-2",
            "set(config \"${config}set(DATA \\\"${PROJECT_BINARY_DIR}\\\")\\n\")".into(),
        ),
        (
            "installed-library-not-loaded",
            "set_target_properties(waves PROPERTIES INSTALL_RPATH ${CMAKE_INSTALL_PREFIX}/lib)"
                .into(),
        ),
    ];
    let names = faults.iter().map(|(name, _)| *name).collect_vec();
    let code = faults.iter().map(|(name, code)| {
        format!("if(\"$ENV{{MATRIX_FAULT}}\" STREQUAL {name})\n{code}\nendif()\n")
    });
    let consumer = guide("consumers", "[[consumer]]");
    let file = format!("{LATEST}axes.fault = {names:?}\n{consumer}[[test]]");
    let cells = library(&file, &code.collect::<String>()).run("run --json", 1).cells();
    assert_eq!(cells.len(), faults.len());
    for cell in cells {
        let rule = cell["diagnosis"]["rule"].as_str().unwrap_or("none");
        assert_eq!(rule, text(&cell["axes"]["fault"]).trim_end_matches("-2"), "{cell:#}");
        assert_eq!(cell["outcome"], if rule == "none" { "passed" } else { "failed" });
        assert_eq!(check(&cell, "test")["outcome"], "passed");
    }
}

#[test]
fn a_projects_own_consumer_is_tested_without_the_source() {
    let yard = library(&format!("{LATEST}{}", guide("consumers", "source =")), "");
    yard.write(
        "project/tests/downstream/CMakeLists.txt",
        "cmake_minimum_required(VERSION 3.18)\nproject(user CXX)\nfind_package(waves REQUIRED)\n\
         add_executable(user main.cpp)\ntarget_link_libraries(user waves::waves)\n\
         enable_testing()\nadd_test(NAME user COMMAND user)",
    );
    let attempt = |main: &str, status| {
        yard.write("project/tests/downstream/main.cpp", main);
        yard.run("run --json", status).cells().remove(0)
    };
    assert_eq!(check(&attempt(MAIN, 0), "consumer")["label"], "tests/downstream");
    assert_contains(&yard.log_of(&attempt("int main() { return 1; }", 1)), "1 tests failed");
    let cell = attempt("#include \"../../main.cpp\"", 1);
    assert_contains(&yard.log_of(&cell), "../../main.cpp: No such file");
    let shell = yard.run(&format!("shell latest {} -- true", text(&cell["id"])), 0);
    assert_contains(&shell.stderr, "../../main.cpp: No such file");
}

#[test]
fn a_subdirectory_must_not_take_itself_for_the_top() {
    let yard = library(&format!("{LATEST}{}", guide("consumers", "mode =")), "");
    // Neither a C library nor a helper that needs the project's own program is a fault.
    yard.write("project/helper.c", "int hook(void);\nint help(void) { return hook(); }");
    yard.write(
        "project/fault.cmake",
        "enable_language(C)\nadd_library(helper STATIC helper.c)\ntarget_compile_features(helper PUBLIC c_std_11)",
    );
    let cell = yard.run("run --json", 0).cells().remove(0);
    let names = list(&cell["checks"]).iter().map(|check| text(&check["name"])).join(" ");
    assert_eq!(names, "discover compile consumer");
    yard.write("project/fault.cmake", "target_sources(core PRIVATE ${CMAKE_SOURCE_DIR}/core.cpp)");
    let cell = yard.run("run --json", 1).cells().remove(0);
    assert_eq!(check(&cell, "consumer")["outcome"], "failed");
    yard.write(
        "project/fault.cmake",
        "add_library(headers INTERFACE)\ntarget_include_directories(headers INTERFACE ${CMAKE_SOURCE_DIR}/include)",
    );
    assert_eq!(
        yard.run("run --json", 1).cells()[0]["diagnosis"]["rule"],
        "takes-itself-for-the-top"
    );
}

#[test]
fn a_static_cuda_library_must_be_linkable_from_cxx() {
    let axes = "axes = { cmake = 'latest', toolkit = 'cuda-13.2', separable = [false, true] }";
    let code = "enable_language(CUDA)\nadd_library(kernel STATIC kernel.cu)\n\
                set_target_properties(kernel PROPERTIES CUDA_SEPARABLE_COMPILATION $ENV{MATRIX_SEPARABLE})\n\
                install(TARGETS kernel EXPORT targets DESTINATION lib)";
    let yard = library(&format!("{axes}\n[[consumer]]"), code);
    yard.write("project/kernel.cu", "__global__ void nothing() {}");
    let cells = yard.run("run --json", 1).cells();
    let rules = cells.iter().map(|cell| text(&cell["diagnosis"]["rule"]));
    assert_eq!(rules.collect_vec(), ["runtime-not-exported", "device-code-not-linked"]);

    // The project is not to blame for a library that kernelyard's CUDA lacks.
    let exported = r#"enable_language(CUDA)
                      add_library(kernel kernel.cu)
                      target_link_libraries(waves INTERFACE $<INSTALL_INTERFACE:CUDA::cufft_static>)
                      string(APPEND config "find_dependency(CUDAToolkit)\n")"#;
    yard.write("project/fault.cmake", exported);
    let cell = yard.run("run --where separable=false --json", 0).cells().remove(0);
    assert_contains(
        &yard.log_of(&cell),
        "waves::waves is not linked, because the cell's CUDA has no",
    );
}

#[test]
fn one_build_is_used_with_several_cmakes() {
    let yard = library(&guide("consumers", "with = { cmake"), "");
    commit(&yard);
    git(&yard, "project", "checkout -q -b change");
    let fault = r#"set(config "${config}cmake_path(SET here .)\n")"#;
    yard.write("project/fault.cmake", fault);
    let cells = yard.run("run --json", 1).cells();
    let line = |cell: &Value| format!("{} {}", cell["axes"]["with.cmake"], cell["outcome"]);
    let expected = [r#"null "passed""#, r#""3.18" "failed""#, r#""latest" "passed""#];
    assert_eq!(cells.iter().map(line).collect_vec(), expected);
    let compile = |cell| check(cell, "compile")["seconds"].to_string();
    assert!(cells.iter().map(compile).all_equal());

    let entries = yard.run("table --rows cmake --columns with.cmake --json", 0).cells();
    let failed = entries.iter().filter(|entry| entry["outcome"] == "failed");
    assert_eq!(failed.map(|entry| text(&entry["column"])).collect_vec(), ["3.18"]);
    assert_eq!(yard.run("run --where with.cmake=3.18 --json", 1).cells().len(), 1);
    let gate = yard.run("gate --base main --json", 1).cells();
    assert_eq!(gate.iter().map(|cell| text(&cell["change"])).join(" "), "none new none");
    // Removing the consumer does not get the change through.
    yard.write("project/kernelyard.toml", "axes.cmake = 'latest'");
    let gate = yard.run("gate --base main --json", 1).cells();
    assert_eq!(gate.iter().map(|cell| text(&cell["change"])).join(" "), "none new none");
    assert_eq!(list(&gate[1]["removed_checks"]), ["install", "consumer"]);
}

#[test]
fn the_audit_covers_a_consumer() {
    let file = "axes = { cmake = 'latest', compiler = 'gcc-13' }\n\
                [[consumer]]\noptions = ['-DCMAKE_CXX_COMPILER=/usr/bin/c++']";
    let cell = library(file, "").run("run --json", 1).cells().remove(0);
    let mismatch = &cell["facts"]["mismatches"][0];
    assert_eq!([&mismatch["check"], &mismatch["finding"]], ["consumer", "compiler"]);
}

#[test]
fn a_build_is_used_with_another_toolkit_and_on_another_system() {
    if !can_make_roots() {
        return;
    }
    let yard = library(&format!("{}gpus = 0", guide("consumers", "with = { toolkit")), "");
    yard.write("project/kernel.cu", "__global__ void nothing() {}");
    yard.write(
        "project/fault.cmake",
        r#"enable_language(CUDA)
           add_library(kernel SHARED kernel.cu)
           set(config "${config}find_dependency(CUDAToolkit 12.9 EXACT)\n")
           add_test(NAME system COMMAND grep -q bookworm /etc/os-release)"#,
    );
    let cells = yard.run("run --json", 1).cells();
    let line = |cell: &Value| {
        let axes = cell["axes"].as_object().unwrap().iter();
        let with = axes.filter(|(axis, _)| axis.starts_with("with.")).map(|(_, value)| text(value));
        with.chain([text(&cell["outcome"])]).join(" ")
    };
    let expected = ["passed", "cuda-13.2 failed", "debian-12 passed", "debian-13 failed"];
    assert_eq!(cells.iter().map(line).collect_vec(), expected);
    assert_contains(&yard.log_of(&cells[1]), "Found unsuitable version \"13.2");
    assert_eq!(cells[3]["reason"], "1 of 2 tests failed: system");
}
