//! Tests that a diagnosis leads with the first real error, and that no other text decides its cause.

use kernelyard_model::Cause;

use super::explain;

/// The first lines of an error in each tool's format. No rule knows any of them.
const ERRORS: [&str; 16] = [
    "mesh.cpp:4:1: error: odd",
    "mesh.cu(4): error: odd",
    "C:\\Program Files\\waves\\mesh.cpp(4,9): error C2999: odd [C:\\b\\waves.vcxproj]",
    "\"mesh.cpp\", line 4: error: odd",
    "icpx: error: odd",
    "clang++-17: error: odd",
    "ptxas /tmp/mesh.ptx, line 80; error   : odd",
    "nvlink error   : odd",
    "ld.lld: error: odd",
    "mesh.obj : fatal error LNK1999: odd",
    "CMake Error at CMakeLists.txt:4 (odd):\n  odd",
    "make[2]: *** odd.  Stop.",
    "ninja: error: odd",
    "waves.errors.MeshError: odd",
    "mesh_test.cc:4: Failure\nodd",
    "E       ValueError: odd",
];

const OPENING_WRAPPERS: &str = "\
  error: subprocess-exited-with-error
  × Building wheel for waves (pyproject.toml) did not run successfully.
  │ exit code: 1
  ╰─> [40 lines of output]
[3/9] Building CXX object mesh.o
FAILED: mesh.o
";
const CLOSING_WRAPPERS: &str = "
collect2: error: ld returned 1 exit status
make[1]: *** [Makefile:4: mesh.o] Error 1
ninja: build stopped: subcommand failed.
Traceback (most recent call last):
  File \"setup.py\", line 4, in <module>
subprocess.CalledProcessError: Command '['ninja', '-v']' returned non-zero exit status 1.
RuntimeError: Error compiling objects for extension
ERROR: Failed building wheel for waves
";

#[test]
fn each_tools_error_leads_among_wrappers_and_later_errors_do_not_name_the_cause() {
    for error in ERRORS {
        let later = "nvcc fatal   : Unsupported gpu architecture 'compute_35'\n";
        let diagnosis = explain(&[OPENING_WRAPPERS, error, CLOSING_WRAPPERS, later].concat());
        assert_eq!(diagnosis.evidence[0], error.lines().next().unwrap());
        assert!(diagnosis.summary.contains("odd"), "{error}: {}", diagnosis.summary);
        assert_ne!(diagnosis.cause, Cause::ArchUnsupported, "{error}");
    }
}

#[test]
fn output_in_no_known_format_leads_and_not_its_wrappers() {
    let diagnosis = explain(&[OPENING_WRAPPERS, "the mesher gave up", CLOSING_WRAPPERS].concat());
    assert_eq!(
        (diagnosis.cause, diagnosis.evidence),
        (Cause::Unknown, vec!["the mesher gave up".to_owned()])
    );
}

#[test]
fn a_message_that_the_build_survived_is_not_its_error() {
    for harmless in [
        "Unable to find cublas_v2.h in either \"/a\" or \"/b\"",
        "sh: 1: nvcc: not found\n-- Found Threads: TRUE",
        "probe: CUDA error: no CUDA-capable device is detected\n[ 5%] Building CXX object mesh.o",
        "Traceback (most recent call last):\n  File \"probe.py\", line 1, in <module>\n\
         ImportError: libcuda.so.1: cannot open shared object file\n-- Found Threads: TRUE",
        "make: git: Command not found",
    ] {
        let diagnosis = explain(&format!("{harmless}\nmesh.cpp:4:1: error: expected ';'"));
        assert_eq!(diagnosis.cause, Cause::SourceError, "{harmless}");
        assert_eq!(diagnosis.evidence, ["mesh.cpp:4:1: error: expected ';'"]);
    }
}

#[test]
fn a_programs_own_report_comes_before_the_exception_that_it_causes() {
    let report = "gpu_init: CUDA error: no kernel image is available for execution on the device";
    let diagnosis = explain(&format!("{report}\nValueError: the model did not load"));
    assert_eq!((diagnosis.cause, diagnosis.evidence[0].as_str()), (Cause::ArchMismatch, report));
}

#[test]
fn the_first_exception_of_a_chain_leads_and_a_later_one_may_name_the_cause() {
    let diagnosis = explain(
        "Traceback (most recent call last):\n  File \"a.py\", line 1, in f\nKeyError: 'waves'\n\n\
         During handling of the above exception, another exception occurred:\n\n\
         Traceback (most recent call last):\n  File \"a.py\", line 3, in f\n\
         OSError: libcublas.so.12: cannot open shared object file",
    );
    assert_eq!(
        (diagnosis.cause, diagnosis.evidence[0].as_str()),
        (Cause::LibraryLoad, "KeyError: 'waves'")
    );
    assert!(diagnosis.evidence[1].contains("libcublas"));
}

#[test]
fn a_long_error_keeps_the_fix_at_its_end() {
    let (folder, words) = ("very/long/".repeat(30), "words and more ".repeat(100));
    let diagnosis =
        explain(&format!("/{folder}mesh.h:4:2: error: #error {words}Define WAVES_SLOW."));
    assert!(
        diagnosis.summary.starts_with("mesh.h:4:2: error: #error words"),
        "{}",
        diagnosis.summary
    );
    assert!(
        diagnosis.summary.ends_with("Define WAVES_SLOW.")
            && diagnosis.evidence[0].ends_with("WAVES_SLOW.")
    );
}

#[test]
fn a_log_that_goes_well_has_no_error() {
    for log in [
        "    Start 1: a\n1/1 Test #1: a ......   Passed    0.01 sec\n\n100% tests passed, 0 tests failed out of 1",
        "ninja: no work to do.",
        "hint: Using 'master' as the name for the initial branch.",
        "g++ main.o -o app -no-pie -Wl,--no-as-needed",
        "No checkpoint given, training from scratch",
        "test_gpu SKIPPED (CUDA not available)\n1 passed, 1 skipped",
        "/bin/sh: 1: git: not found\n[100%] Built target a",
    ] {
        assert_eq!(explain(log).cause, Cause::None, "{log}");
    }
}

#[test]
fn neither_quoted_source_nor_a_later_failure_names_the_cause() {
    for (log, cause) in [
        (
            "  File \"a.py\", line 2, in run\n    if \"CUDA out of memory\" in mesage: pass\nNameError: name 'mesage' is not defined",
            Cause::Unknown,
        ),
        (
            "    def test_sum():\n        # once a CUDA error: out of memory\n>       assert 3 == 4\nE       assert 3 == 4",
            Cause::TestFailure,
        ),
        (
            "a.cu:31: Failure\nValue of: ok\n[  FAILED  ] A.B\n[ RUN      ] A.C\nunknown file: Failure\nCUDA error: out of memory",
            Cause::TestFailure,
        ),
        (
            "a.cpp:3:5: error: expected ';'\n[2/9] Building b.o\nb.cpp:9:1: internal compiler error: in fold",
            Cause::SourceError,
        ),
    ] {
        assert_eq!(explain(log).cause, cause, "{log}");
    }
}

#[test]
fn a_failed_commands_exception_counts_although_other_commands_go_on() {
    let diagnosis = explain(
        "FAILED: table.h\npython table.py\nKeyError: 'sm'\n[4/9] Building a.o\na.cpp:1:1: error: odd",
    );
    assert_eq!(diagnosis.evidence[0], "KeyError: 'sm'");
}

const OUT_OF_MEMORY: &str = "Traceback (most recent call last):\n  File \"fit.py\", line 9, in step\n\
                             torch.OutOfMemoryError: CUDA out of memory.";

#[test]
fn an_unknown_error_that_the_program_survived_gives_way_to_a_known_one() {
    for harmless in [
        "./run.sh: line 2: module: command not found",
        "ERROR: No matching distribution found for extras\n+ true",
        "Traceback (most recent call last):\n  File \"a.py\", line 1, in f\nModuleNotFoundError: No module named 'fast'",
        "Traceback (most recent call last):\n  File \"a.py\", line 1, in f\nRuntimeError: Connection closed by peer",
    ] {
        let diagnosis = explain(&format!("{harmless}\nEpoch 1\n{OUT_OF_MEMORY}"));
        assert_eq!(diagnosis.cause, Cause::OutOfMemory, "{harmless}");
    }
}

#[test]
fn a_warning_names_the_cause_only_of_an_exception_about_the_gpu() {
    let with = |exception| {
        explain(&format!(
            "init.py:9: UserWarning: The NVIDIA driver on your system is too old\n{exception}"
        ))
    };
    let diagnosis = with("AssertionError: CUDA is not available");
    assert_eq!(
        (diagnosis.cause, diagnosis.evidence[0].as_str()),
        (Cause::DriverTooOld, "AssertionError: CUDA is not available")
    );
    assert_eq!(with("KeyError: 'epochs'").cause, Cause::Unknown);
}
