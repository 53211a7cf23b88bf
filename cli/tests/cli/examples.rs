//! Tests the examples with real CMake, nvcc, PoCL and hipcc, and with real GPUs if the machine has
//! any.

use itertools::Itertools;
use serde_json::Value;

use crate::yard::{
    Yard, assert_contains, can_build_with_cuda_12, can_make_roots, check, example, has_gpu, list,
    skip, skip_for_gpu, text,
};

/// Asserts that a saxpy cell passed, with its four tests and two metrics.
#[track_caller]
fn assert_ran(cell: &Value) {
    assert_eq!(cell["outcome"], "passed", "{cell:#}");
    assert_eq!(list(&check(cell, "test")["tests"]).len(), 4);
    let metrics = list(&check(cell, "bench")["measurements"]);
    assert_eq!(metrics.iter().map(|metric| text(&metric["unit"])).collect_vec(), ["s", "B/s"]);
    assert!(metrics.iter().all(|metric| metric["value"].as_f64() > Some(0.0)));
}

#[test]
fn saxpy_runs_on_opencl_and_builds_for_cuda() {
    let (filter, count) =
        if can_build_with_cuda_12() { ("", 6) } else { (" --where toolkit!=cuda-12", 3) };
    let cells = Yard::online("")
        .run(&format!("run {} --json{filter}", example("saxpy").display()), 0)
        .cells();
    let (opencl, cuda): (Vec<_>, Vec<_>) =
        cells.into_iter().partition(|cell| cell["resolved"]["vendor"] == "cpu");
    assert_eq!((opencl.len(), cuda.len()), (3, count));
    opencl.iter().for_each(assert_ran);
    if has_gpu("nvidia") {
        return cuda.iter().for_each(assert_ran);
    }
    skip_for_gpu("running its CUDA kernels, as this machine has no NVIDIA GPU");
    for cell in cuda {
        assert_eq!(cell["outcome"], "built", "{cell:#}");
        assert_eq!(check(&cell, "consumer")["outcome"], "passed");
        assert_contains(text(&cell["reason"]), "no NVIDIA GPU");
    }
}

/// Runs an example's plan `faults`, and returns each cell's fault, failed check and rule.
fn faults(name: &str) -> Vec<String> {
    let command = format!("run {} --plan faults --json", example(name).display());
    let line = |cell: &Value| {
        let failed = list(&cell["checks"]).iter().filter(|check| check["outcome"] == "failed");
        let failed = failed.map(|check| text(&check["name"])).join(" ");
        let rule = text(&cell["diagnosis"]["rule"]);
        format!("{}: {failed}, {rule}", text(&cell["axes"]["fault"]))
    };
    Yard::online("").run(&command, 1).cells().iter().map(line).sorted().collect()
}

#[test]
fn saxpys_consumer_catches_each_fault() {
    let expected = [
        "fixed-path: consumer, fixed-path",
        "missing-dependency: consumer, missing-find-dependency",
        "missing-header: consumer, header-not-installed",
    ];
    assert_eq!(faults("saxpy"), expected);
}

#[test]
fn the_wheels_faults_are_caught() {
    let expected = [
        "cpu-only: compile, toolkit-not-found",
        "library-left-out: install, wheel-library-not-loaded",
    ];
    assert_eq!(faults("wheel"), expected);
}

#[test]
fn saxpy_builds_with_the_nodes_own_hipcc() {
    // Use the example unchanged, plus one test that inspects the library and needs no GPU.
    let file = std::fs::read_to_string(example("saxpy/kernelyard.toml")).unwrap();
    let look = "[[test]]\ngpus = 0\ncommand = ['grep', '-q', 'amdhsa--${arch}', 'libsaxpy.a']";
    let yard = Yard::online(&format!("source = '{}'\n{file}\n{look}", example("saxpy").display()));
    if text(&yard.run("plan --plan hip --json", 0).cells()[0]["resolved"]["toolkit"]) == "rocm" {
        return skip("this machine has no hipcc");
    }
    for cell in yard.run("run --plan hip --where cmake=3.28,latest --json", 0).cells() {
        let outcomes = [&check(&cell, "consumer")["outcome"], &cell["checks"][5]["outcome"]];
        assert_eq!(outcomes, ["passed"; 2], "{cell:#}");
        if has_gpu("amd") {
            assert_eq!(cell["outcome"], "passed");
        } else {
            assert_eq!([&cell["outcome"], &cell["resolved"]["arch"]], ["built", "gfx90a"]);
        }
    }
}

#[test]
fn discovery_is_not_monotonic_in_cmake() {
    let yard = Yard::online("");
    let run = yard.run(&format!("run {} --json", example("discovery").display()), 1);
    let squares =
        yard.run("table --rows probe --columns cmake --where toolkit=cuda --json", 0).cells();
    let row = |probe| {
        squares
            .iter()
            .filter(|square| square["row"] == probe)
            .map(|square| text(&square["outcome"]))
            .join(" ")
    };
    // The columns are CMake 3.5.0, 3.10.2, 3.12.3, 3.17.0, 3.18.4 and the latest.
    assert_eq!(row("findcuda"), "passed passed passed passed passed passed");
    assert_eq!(row("cublas"), "passed failed passed passed passed passed");
    assert_eq!(row("language"), "failed passed passed failed passed passed");
    assert_eq!(row("module"), "passed passed passed passed passed passed");
    assert_eq!(row("findcudatoolkit"), "failed failed failed passed passed passed");

    let cells = run.cells();
    let cublas = cells
        .iter()
        .find(|cell| cell["axes"]["probe"] == "cublas" && cell["outcome"] == "failed")
        .unwrap();
    assert_eq!(
        [&cublas["checks"][0]["outcome"], &cublas["facts"]["tools"]["cmake"]],
        ["failed", "3.10.2"]
    );
    assert_contains(text(&cublas["diagnosis"]["summary"]), "CUDA_cublas_device_LIBRARY");
}

#[test]
fn each_reference_failure_gets_its_cause_and_a_confirmed_cure() {
    let (filter, count) = if can_make_roots() { ("os!=debian-14", 11) } else { ("os=host", 8) };
    check_reference_failures(filter, count);
}

#[test]
#[ignore = "installs 6 GB for MIOpen; scripts/test --all runs it"]
fn the_reference_failure_with_miopen_gets_its_cause_and_a_confirmed_cure() {
    if can_make_roots() {
        check_reference_failures("os=debian-14", 2);
    }
}

fn check_reference_failures(filter: &str, count: usize) {
    let discovery = example("discovery");
    let command =
        format!("run {} --plan failures --cure --json --where {filter}", discovery.display());
    let cells = Yard::online("").run(&command, 1).cells();
    assert_eq!(cells.len(), count);
    for cell in cells {
        let values =
            ["probe", "layout", "cmake", "toolkit"].map(|axis| text(&cell["resolved"][axis]));
        let (cause, shown, cured) = match values {
            ["findcuda", "split", ..] => ("toolkit-layout", "CUDA_INCLUDE_DIRS", "/include/cuda"),
            ["cublas", _, "3.10.2", _] => ("cmake-too-old", "cublas_device", "3.12.3"),
            ["hip-host", .., "cuda-12.9"] => {
                ("toolkit-not-found", "hipConfig", "rocm-5.7+cuda-12.6")
            }
            ["hip-host", .., "rocm-5.2+cuda-12.9"] => {
                ("wrong-platform", "libamdhip64", "rocm-5.7+cuda-12.6")
            }
            ["cupti", "wheels", ..] => {
                ("component-missing", "CUDA_CUPTI_INCLUDE_DIR", "${cupti.root}/lib/libcupti.so.12")
            }
            ["miopen", ..] => ("component-missing", "went on without it", "-DMIOPEN_ROOT_DIR=/usr"),
            ["nccl", "wheels", ..] => ("component-missing", "NCCL_LIBRARY", "libnccl.so.2"),
            _ => {
                assert_eq!(cell["outcome"], "passed", "{cell:#}");
                continue;
            }
        };
        let diagnosis = &cell["diagnosis"];
        assert_eq!([&cell["outcome"], &diagnosis["cause"]], ["failed", cause], "{diagnosis:#}");
        assert_contains(&format!("{} {}", diagnosis["summary"], diagnosis["evidence"]), shown);
        // The first cure must be the confirmed one, so that no cure known to fail is suggested
        // before it.
        assert_eq!(diagnosis["cures"][0]["confirmed"], true, "{diagnosis:#}");
        assert_contains(&diagnosis["cures"][0].to_string(), cured);
        assert!(!diagnosis["cures"].to_string().contains("/toolchains/"), "{diagnosis:#}");
    }
}

#[test]
fn bisecting_cmake_finds_where_cublas_device_was_fixed() {
    let (yard, discovery) = (Yard::online(""), example("discovery"));
    let span = "--axis cmake --from 3.10.2 --to latest --where probe=cublas --slots 1 --json";
    let bisect = || yard.run(&format!("bisect {} {span}", discovery.display()), 0).json();
    let (first, second) = (bisect(), bisect());
    let [boundary] = list(&first["boundaries"]) else { panic!("{first:#}") };
    assert_eq!([&boundary["before"], &boundary["after"]], ["3.12.0", "3.12.3"]);
    assert!(first["builds"].as_u64().unwrap() <= 10);
    assert_eq!((&second["boundaries"], &second["builds"]), (&first["boundaries"], &0.into()));
}

fn saxpy(plan: &str) -> Vec<Value> {
    let command = format!("run {} --plan {plan} --json", example("saxpy").display());
    Yard::online("").run(&command, 0).cells()
}

#[test]
#[ignore = "makes four Debian roots; scripts/test --all runs it"]
fn saxpy_builds_on_two_systems_for_two_cudas_and_two_rocms() {
    if !can_make_roots() {
        return;
    }
    let cells = saxpy("systems");
    assert_eq!(cells.len(), 18);
    for cell in cells {
        if [&cell["axes"]["os"], &cell["axes"]["toolkit"]] == ["debian-13", "cuda-12.9"] {
            assert_contains(&cell["diagnosis"].to_string(), "cospi");
        } else {
            assert_eq!(check(&cell, "consumer")["outcome"], "passed", "{cell:#}");
        }
    }
}

#[test]
#[ignore = "installs 9 GB of toolkits; scripts/test --all runs it"]
fn saxpy_builds_with_cuda_11_to_13_with_rocm_5_and_6_and_with_clang() {
    if !can_make_roots() || !can_build_with_cuda_12() {
        return;
    }
    let cells = [saxpy("releases"), saxpy("clang")].concat();
    assert_eq!(cells.len(), 6);
    for cell in &cells {
        assert_eq!(check(cell, "consumer")["outcome"], "passed", "{cell:#}");
        assert_eq!(list(&cell["facts"]["mismatches"]).len(), 0, "{cell:#}");
    }
    assert_eq!(list(&cells[4]["facts"]["architectures"]), ["gfx1201", "gfx942"]);
}

#[test]
#[ignore = "makes a Debian root with ROCm; scripts/test --all runs it"]
fn saxpy_builds_with_hip_on_nvidia() {
    for cell in if can_make_roots() { saxpy("hip-on-nvidia") } else { Vec::new() } {
        assert_eq!(
            [&check(&cell, "consumer")["outcome"], &cell["resolved"]["vendor"]],
            ["passed", "nvidia"]
        );
        assert_eq!(list(&cell["facts"]["mismatches"]).len(), 0);
    }
}

#[test]
#[ignore = "installs 3 GB of oneAPI; scripts/test --all runs it"]
fn saxpy_runs_on_the_cpu_with_sycl() {
    let cells = saxpy("sycl");
    assert_eq!(cells.len(), 3);
    cells.iter().for_each(assert_ran);
}
