//! Tests that no diagnosis contradicts what its log shows.

use kernelyard_model::Cause;

use super::explain;
use crate::RuleSet;

fn remedy(log: &str) -> String {
    explain(log).remedy.unwrap_or_default()
}

#[test]
fn nothing_that_the_log_shows_is_to_be_installed() {
    for (shown, error) in [
        (
            "-- Found NCCL: /opt/nccl/include",
            "a.cu:1:10: fatal error: nccl.h: No such file or directory",
        ),
        ("-- Found CUDNN: /usr/lib/libcudnn.so", "/usr/bin/ld: cannot find -lcudnn"),
        (
            "-- The CUDA compiler identification is NVIDIA 12.4.131",
            "OSError: CUDA_HOME environment variable is not set.",
        ),
        (
            "-- Found CUDAToolkit: /opt/cuda/include",
            "CMake Error at a:1 (enable_language):\n  No CMAKE_CUDA_COMPILER could be found.",
        ),
        (
            "-- The HIP compiler identification is Clang 18.0.0",
            "CMake Error at a:1 (find_package):\n  By not providing \"Findhip.cmake\" in",
        ),
        (
            "-- Found HIP: /opt/rocm",
            "CMake Error at a:1 (hip_add_library):\n  Unknown CMake command \"hip_add_library\".",
        ),
    ] {
        assert!(remedy(error).contains("Install"), "{error}");
        let diagnosis = explain(&format!("{shown}\n{error}"));
        assert!(!diagnosis.remedy.unwrap().contains("Install"), "{error}");
        assert!(diagnosis.cures.iter().all(|cure| cure.change.components.is_empty()), "{error}");
    }
}

#[test]
fn every_built_in_remedy_asks_before_it_says_to_install_a_toolkits_part() {
    let rule_set = RuleSet::new([]);
    for rule in rule_set.rule_groups()[1].entries.iter().map(|entry| &entry.rule) {
        let is_about_a_part = matches!(
            rule.cause,
            Cause::ToolkitNotFound | Cause::ToolkitLayout | Cause::ComponentMissing
        );
        for sentence in
            rule.remedy.iter().filter(|sentence| is_about_a_part && sentence.contains("Install "))
        {
            assert!(sentence.contains(".absent}"), "{}: {sentence}", rule.name);
        }
    }
}

#[test]
fn a_setting_that_was_passed_is_not_advised_again() {
    for (command, error, setting) in [
        (
            "$ cmake -DCUDAToolkit_ROOT=/x ..",
            "CMake Error at a:1 (message):\n  Could not find nvcc, please set CUDAToolkit_ROOT.",
            "CUDAToolkit_ROOT",
        ),
        (
            "export HIP_PLATFORM=amd",
            "nvcc fatal   : Unknown option '--offload-arch=gfx90a'",
            "Set HIP_PLATFORM",
        ),
        (
            "+ CUDA_HOME=/x pip install .",
            "OSError: CUDA_HOME environment variable is not set.",
            "CUDA_HOME",
        ),
        (
            "g++ -fsycl -c a.cpp",
            "a.cpp:1:10: fatal error: sycl/sycl.hpp: No such file or directory",
            "-fsycl",
        ),
        (
            "$ cmake -DCMAKE_POLICY_VERSION_MINIMUM=3.5 ..",
            "CMake Error at a:1 (b):\n  Compatibility with CMake < 3.5 has been removed from CMake.",
            "POLICY_VERSION",
        ),
        (
            "$ pip install --no-build-isolation .",
            "RuntimeError: The detected CUDA version (11.8) mismatches the version that was used to compile PyTorch (12.8).",
            "--no-build-isolation",
        ),
    ] {
        let advice = |log: &str| {
            let diagnosis = explain(log);
            format!("{:?} {:?}", diagnosis.remedy, diagnosis.cures)
        };
        assert!(advice(error).contains(setting), "{error}");
        assert!(!advice(&format!("{command}\n{error}")).contains(setting), "{error}");
    }
    // Another value is new advice.
    assert!(
        remedy("export HIP_PLATFORM=nvidia\nnvcc fatal : Unknown option '--hip-link'")
            .contains("Set HIP_PLATFORM=amd")
    );
}

#[test]
fn two_prefixes_are_mixed_toolkits_unless_they_may_be_one_installation() {
    let cause = |compiler: &str, header: &str| {
        explain(&format!(
            "{compiler} -c a.cu -o a.o\na.cu:3:1: error: odd\n{header}:9:1: note: declared here"
        ))
        .cause
    };
    for (compiler, header, is_mixed) in [
        ("/usr/local/cuda-12.4/bin/nvcc", "/usr/include/cuda_runtime_api.h", true),
        ("/usr/local/cuda-12.4/bin/nvcc", "/usr/local/cuda-11.8/include/crt/host_defines.h", true),
        ("/opt/rocm-7.0.1/lib/llvm/bin/clang++", "/opt/rocm-6.4.3/include/hip/hip_runtime.h", true),
        (
            "/usr/local/cuda/bin/nvcc",
            "/usr/local/cuda-12.4/bin/../targets/x86_64-linux/include/cuda.h",
            false,
        ),
        (
            "/opt/rocm/bin/hipcc",
            "/opt/rocm-6.4.3/lib/llvm/bin/../../../include/hip/hip_runtime.h",
            false,
        ),
        ("/usr/bin/hipcc", "/opt/rocm/include/hip/hip_runtime.h", false),
        ("/opt/rocm/bin/hipcc", "/usr/local/cuda/include/cuda_runtime.h", false),
    ] {
        assert_eq!(
            cause(compiler, header) == Cause::MixedToolkits,
            is_mixed,
            "{compiler} {header}"
        );
    }
}

#[test]
fn a_compilers_crash_is_not_the_sources_fault() {
    let error = "gemm.hip:9:6: error: something odd";
    assert_eq!(explain(error).cause, Cause::SourceError);
    let crash =
        explain(&format!("{error}\nfatal error: error in backend: Cannot scavenge register"));
    assert_eq!((crash.cause, crash.evidence[0].as_str()), (Cause::Unknown, error));
}

#[test]
fn a_component_that_is_switched_off_is_not_installed_for_that() {
    for status in
        ["-- Using NCCL: OFF", "-- NCCL found: FALSE", "-- Found NCCL: NCCL_LIBRARY-NOTFOUND"]
    {
        assert!(
            remedy(&format!("{status}\n/usr/bin/ld: cannot find -lnccl"))
                .starts_with("Install nccl"),
            "{status}"
        );
    }
}
