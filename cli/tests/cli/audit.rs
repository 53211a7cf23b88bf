//! Tests the audit, which catches projects that configure and build but do not use what their cell
//! asked for.

use serde_json::Value;

use crate::yard::{Yard, assert_contains, list, scripted, text};

fn project(file: &str, lists: &str) -> Yard {
    let yard = Yard::online(file);
    yard.add_cuda_project();
    yard.write("project/CMakeLists.txt", &format!("cmake_minimum_required(VERSION 3.10)\n{lists}"));
    yard
}

fn entries(cell: &Value) -> String {
    let line = |entry: &Value| {
        format!("{} {}\n", text(&entry["subject"]), entry["version"].as_str().unwrap_or("-"))
    };
    list(&cell["facts"]["audit"]).iter().map(line).collect()
}

#[test]
fn another_toolkit_than_the_cells_fails_discover_and_both_are_shown() {
    let other = Yard::online(
        "axes.toolkit = 'cuda-12.9'\ndiscover.command = []\n\
         compile.command = ['sh', '-c', 'dirname $(dirname $(command -v nvcc)) > $YARD/root']",
    );
    other.run("run", 0);
    let root = other.read("root").trim().to_owned();
    let yard = project(
        &format!(
            "through = 'discover'\naxes = {{ cmake = '3.28', toolkit = 'cuda-13.2', case = ['right', 'wrong', 'known'] }}\n\
             [[override]]\nwhen.case = 'not right'\ndiscover.options = ['-DCUDAToolkit_ROOT={root}']\n\
             [[override]]\nwhen.case = 'known'\ndiscover.audit = 'warn'"
        ),
        "project(p CXX)\nfind_package(CUDAToolkit REQUIRED)\n\
         add_executable(host host.cpp)\ntarget_link_libraries(host CUDA::cudart)",
    );
    let defined = format!("axes.toolkit = 'cuda-13.2'\ndefine.toolkit.'cuda-13.2'.path = '{root}'");
    let outcome =
        Yard::offline(&scripted(&defined, "true")).run("run --json", 3).outcomes().remove(0);
    assert_contains(&outcome, "holds cuda-12.9, not cuda-13.2");

    let [right, wrong, known] = &yard.run("run --json", 1).cells()[..] else { panic!() };
    assert_eq!(
        [right, wrong, known].map(|cell| text(&cell["outcome"])),
        ["passed", "failed", "passed"]
    );
    for entry in ["CXX compiler GNU ", "cuda headers 13.2\n", "cuda library 13.2."] {
        assert_contains(&entries(right), entry);
    }
    assert_eq!(wrong["diagnosis"]["cause"], "mixed-toolkits");
    assert_contains(text(&wrong["reason"]), "the cell asks for cuda-13.2 at /");
    assert_contains(text(&wrong["reason"]), &format!(" at {root}/"));
    assert_contains(&yard.run("show 1", 0).stdout, "warning (1 cell): the cell asks for cuda-13.2");
}

#[test]
fn falling_back_to_the_cpu_or_to_another_compiler_is_no_pass() {
    let yard = project(
        "through = 'discover'\ndiscover.options = ['-DCASE=${case}']\n[axes]\n\
         cmake = '3.28'\ntoolkit = 'cuda-13.2'\ncompiler = 'gcc-14'\ncase = ['blind', 'forced', 'plain']",
        "if(CASE STREQUAL forced)\nset(CMAKE_CXX_COMPILER /usr/bin/c++)\nendif()\nproject(p CXX)\n\
         if(CASE STREQUAL blind)\nset(ENV{PATH} /usr/bin:/bin)\nset(CMAKE_FIND_ROOT_PATH /none)\n\
         set(CMAKE_FIND_ROOT_PATH_MODE_PROGRAM ONLY)\nfind_package(CUDAToolkit)\nendif()",
    );
    let [blind, forced, plain] = &yard.run("run --json", 1).cells()[..] else { panic!() };
    assert_eq!(blind["diagnosis"]["cause"], "toolkit-not-found");
    assert_contains(text(&forced["reason"]), "asks for gcc-14.");
    assert_contains(text(&forced["reason"]), " at /usr/bin/c++");
    assert_eq!(plain["outcome"], "passed");
    assert_eq!(plain["facts"]["mismatches"][0]["found"], "was not seen to look for it");
}

#[test]
fn an_arch_that_old_cmake_ignores_is_missed_in_the_binaries() {
    let yard = project(
        "[axes]\ncmake = ['3.10.2', '3.28']\ntoolkit = 'cuda-12.9'\ncompiler = 'gcc-12'\narch = 'sm_90a'",
        "project(p CUDA)\nadd_executable(kernel kernel.cu)",
    );
    let [old, new] = &yard.run("run --json", 1).cells()[..] else { panic!() };
    assert_eq!(
        old["checks"][1]["reason"],
        "the cell asks for sm_90a, but the project built for sm_52"
    );
    assert_eq!(old["diagnosis"]["cause"], "arch-mismatch");
    assert_eq!(new["outcome"], "passed");
    assert_contains(&entries(new), "GPU code sm_90");
}

/// Each case is a piece of CMake and the expected failure reason. An empty reason means that the
/// case passes with no warning.
#[track_caller]
fn check_cases(rest: &str, cases: &[(&str, &str)]) {
    let file = format!(
        "through = 'discover'\ndiscover.options = ['-DCASE=${{case}}']\n{rest}\ncase = {:?}",
        Vec::from_iter(0..cases.len())
    );
    let yard =
        project(&file, "project(p C CXX)\nadd_executable(host host.cpp)\ninclude(${CASE}.cmake)");
    for (case, (text, _)) in cases.iter().enumerate() {
        yard.write(&format!("project/{case}.cmake"), text);
    }
    yard.write("other/libcudart.so.11.8.89", "");
    std::os::unix::fs::symlink("libcudart.so.11.8.89", yard.path("other/libcudart.so")).unwrap();
    let run = yard.run("run --json", 1);
    for (cell, (case, reason)) in run.cells().iter().zip(cases) {
        match *reason {
            "" => assert!(
                cell["outcome"] == "passed" && list(&cell["facts"]["mismatches"]).is_empty(),
                "{case}\n{cell:#}"
            ),
            _ => assert_contains(&format!("{case}: {}", cell["reason"]), reason),
        }
    }
    let replay = format!("shell 1 {} -- true", text(&run.cells()[0]["id"]));
    assert_contains(&yard.run(&replay, 0).stderr, cases[0].1);
}

#[test]
fn a_search_that_half_succeeds_is_no_pass() {
    check_cases(
        "components = 'cupti'\ngenerator = 'Ninja'\nenv.OTHER = '$YARD/other'\n\
         [axes]\ncmake = '3.28'\ntoolkit = 'cuda-12.9'\ncompiler = 'gcc-14'",
        &[
            ("find_package(CUDAToolkit 13)", "without it: CUDAToolkit was not found"),
            (
                "find_package(CUDAToolkit)\nset(CMAKE_CUDA_COMPILER NOTFOUND CACHE FILEPATH \"\")",
                "without it: CMAKE_CUDA_COMPILER",
            ),
            (
                "find_package(CUDAToolkit)\nfind_path(CUPTI_INCLUDE absent.h)",
                "without it: CUPTI_INCLUDE",
            ),
            (
                "find_package(CUDAToolkit)\ntarget_link_libraries(host -L$ENV{OTHER} -lcudart)",
                "cuda library 11.8.89",
            ),
            (
                "set(CUDA_HOST_COMPILER /usr/bin/cc CACHE FILEPATH \"\")\nfind_package(CUDA)",
                "CUDA host compiler GNU",
            ),
            ("find_package(CUDA)\ntarget_link_libraries(host ${CUDA_LIBRARIES})", ""),
            ("find_package(CUDAToolkit)\ntarget_link_libraries(host CUDA::cupti CUDA::cudart)", ""),
        ],
    );
}

#[test]
fn audit_accepts_a_wheel_that_is_linked_or_included() {
    let start = "find_package(CUDAToolkit)\nset(wheel $ENV{PYTHONPATH}/nvidia/cuda_cupti)\n";
    check_cases(
        "components = 'cupti'\n[axes]\ncmake = '3.28'\ntoolkit = 'cuda-12.9'\nlayout = 'wheels'",
        &[
            (start, "asks for cupti, but the project went on without it"),
            (&format!("{start}target_link_libraries(host -L${{wheel}}/lib -l:libcupti.so.12)"), ""),
            (&format!("{start}target_include_directories(host PRIVATE ${{wheel}}/include)"), ""),
        ],
    );
}

#[test]
fn an_option_that_nothing_reads_and_a_build_of_nothing_get_a_warning() {
    let yard = Yard::online(
        "axes = { cmake = '3.28', toolkit = 'cuda-13.2' }\n\
         discover.options = ['-DEXAMPELS:BOOL=ON', '-DQUIET=ON', '-DCMAKE_POLICY_VERSION_MINIMUM=3.5']",
    );
    yard.write(
        "project/CMakeLists.txt",
        "cmake_minimum_required(VERSION 3.18)\nproject(headers CXX)\noption(QUIET \"\")\n\
         find_package(CUDAToolkit REQUIRED)\nadd_library(headers INTERFACE)",
    );
    let report = yard.run("run", 0).stdout;
    assert_contains(
        &report,
        "the cell asks for -DEXAMPELS, but the project never reads that option",
    );
    assert_contains(&report, "the cell asks for cuda-13.2, but the project has compiled nothing");
}

#[test]
fn a_component_that_was_found_under_another_name_is_not_missing() {
    let fallback = "find_package(CUDAToolkit)\nfind_path(NVTX_INCLUDE_DIR absent.h)\n";
    let found = "find_path(NVTX3_INCLUDE_DIR nvToolsExt.h HINTS ${CUDAToolkit_INCLUDE_DIRS}/nvtx3)";
    check_cases(
        "components = 'nvtx'\n[axes]\ncmake = '3.28'\ntoolkit = 'cuda-12.9'",
        &[(fallback, "without it: NVTX_INCLUDE_DIR"), (&format!("{fallback}{found}"), "")],
    );
}

#[test]
fn a_waiver_leaves_the_other_findings_fatal() {
    let yard = project(
        "through = 'discover'\ncomponents = 'nvtx'\naxes = { cmake = '3.28', toolkit = 'cuda-12.9', wanted = [12, 13] }\n\
         discover = { waive = ['missing:nvtx'], options = ['-DWANTED=${wanted}'] }",
        "project(p CXX)\nfind_package(CUDAToolkit ${WANTED})\nfind_path(NVTX_INCLUDE_DIR absent.h)",
    );
    let report = yard.run("run", 1).stdout;
    assert_contains(&report, "warning (2 cells): the cell asks for nvtx");
    assert_contains(&report, r#"waive = ["missing:cuda"]"#);
    assert_contains(&report, "Fail: 1 passed, 1 failed");
    assert_contains(
        &Yard::offline("discover.waive = ['nvtx']").run("plan", 2).stderr,
        "unknown audit finding",
    );
}

#[test]
fn a_library_that_is_written_over_one_in_the_source_counts_as_built() {
    let script = "nvcc -shared -Xcompiler -fPIC -arch=sm_90 ${source}/kernel.cu -o new.so && \
                  cp new.so ${source}/lib/libkernel.so && rm new.so";
    let axes = "axes = { toolkit = 'cuda-13.2', arch = 'sm_90' }";
    let yard = project(&scripted(axes, script), "");
    yard.write("project/lib/libkernel.so", "an earlier build");
    assert_contains(&entries(&yard.run("run --json", 0).cells()[0]), "GPU code sm_90");
}
