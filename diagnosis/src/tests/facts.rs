//! Tests of diagnoses that use more than the log: the cell, what is installed on the node, and the
//! results of sibling cells.

use itertools::Itertools;
use kernelyard_model::{
    Axes, Cause, Cell, CellResult, Check, CheckResult, Diagnosis, Facts, Installation, Outcome,
};

use crate::{RuleSet, compare, diagnose};

fn cell(values: &[(&str, &str)]) -> Cell {
    let axes: Axes = values.iter().map(|&(axis, value)| (axis.into(), value.into())).collect();
    let defaults = ["os", "cmake", "toolkit", "compiler", "layout", "arch"]
        .map(|axis| (axis.into(), "system".into()));
    Cell::new(axes.clone(), defaults.into_iter().chain(axes).collect())
}

fn failed(check: Check) -> CheckResult {
    CheckResult::pending(check, None).ended(Outcome::Failed, "it exited with status 1")
}

fn installed(part: &str, root: &str, library: &str) -> Installation {
    Installation {
        part: part.into(),
        root: root.into(),
        include: Some(format!("{root}/include")),
        libraries: vec![format!("{root}/lib/{library}")],
        ..Installation::default()
    }
}

fn of_build(facts: &Facts, log: &str) -> Diagnosis {
    diagnose(&RuleSet::new([]), &cell(&[]), &failed(Check::Discover), facts, log)
}

fn cures(diagnosis: &Diagnosis) -> Vec<String> {
    diagnosis.cures.iter().map(|cure| cure.change.to_string()).collect()
}

const NO_NCCL: &str = "CMake Error at x.cmake:1 (message):\n  Could NOT find NCCL (missing: NCCL_INCLUDE_DIR NCCL_LIBRARY)";

#[test]
fn an_installed_component_gets_different_cures_than_a_missing_one() {
    let unfound =
        ["NCCL_INCLUDE_DIR", "NCCL_LIBRARY", "NCCL_ROOT_DIR", "CUDA_nppc_LIBRARY"].map(Into::into);
    let with = |on_disk| {
        of_build(&Facts { on_disk, unfound: unfound.to_vec(), ..Facts::default() }, NO_NCCL)
    };
    assert_eq!(cures(&with(Vec::new())), ["the component nccl"]);
    assert_eq!(
        cures(&with(vec![installed("nccl", "/conda", "libnccl.so")]))[0],
        "the option -DNCCL_ROOT_DIR=/conda"
    );
    // A search by name cannot find a wheel's versioned library, so no root or prefix is offered as
    // a cure.
    assert_eq!(
        cures(&with(vec![installed("nccl", "/pip", "libnccl.so.2")])),
        ["the options -DNCCL_INCLUDE_DIR=/pip/include -DNCCL_LIBRARY=/pip/lib/libnccl.so.2"]
    );
}

#[test]
fn an_installed_toolkit_changes_the_cause_from_not_found_to_layout() {
    let log = "main.cpp:1:10: fatal error: cuda_runtime.h: No such file or directory";
    let cuda = Installation {
        compiler: Some("/cuda/bin/nvcc".into()),
        ..installed("cuda", "/cuda", "libcudart.so")
    };
    let there = of_build(&Facts { on_disk: vec![cuda], ..Facts::default() }, log);
    assert_eq!(
        [of_build(&Facts::default(), log).cause, there.cause],
        [Cause::ToolkitNotFound, Cause::ToolkitLayout]
    );
    assert!(there.remedy.unwrap().contains("/cuda/include"));
}

#[test]
fn a_missing_hip_header_on_nvidia_is_not_blamed_on_a_package() {
    let facts =
        Facts { on_disk: vec![installed("rocm", "/usr", "libamdhip64.so")], ..Facts::default() };
    let log = "main.hip:1:10: fatal error: hip/hip_runtime.h: No such file or directory";
    let nvidia = cell(&[("vendor", "nvidia")]);
    let diagnosis = diagnose(&RuleSet::new([]), &nvidia, &failed(Check::Compile), &facts, log);
    assert_eq!(
        (diagnosis.rule.as_str(), diagnosis.summary.as_str()),
        (
            "hip-headers-on-nvidia",
            "the compiler does not see hip/hip_runtime.h, though HIP is installed"
        )
    );
}

#[test]
fn a_path_in_a_cure_stays_text_and_follows_the_source() {
    let facts = Facts {
        on_disk: vec![installed("nccl", "/job/source/${build}", "libnccl.so")],
        unfound: vec!["NCCL_ROOT".into()],
        source_folder: Some("/job/source".into()),
        ..Facts::default()
    };
    let option = &of_build(&facts, NO_NCCL).cures[0].change.options[0];
    assert_eq!(
        option.render(|variable| format!("<{variable:?}>")),
        "-DNCCL_ROOT=<Source>/${build}"
    );
}

#[test]
fn a_test_has_failed_unless_its_output_shows_a_sure_cause() {
    let cause = |log| {
        diagnose(&RuleSet::new([]), &cell(&[]), &failed(Check::Test), &Facts::default(), log).cause
    };
    assert_eq!(cause("check.cpp:7:1: error: expected 1, got 2"), Cause::TestFailure);
    assert_eq!(
        cause("CUDA error: no kernel image is available for execution on the device"),
        Cause::ArchMismatch
    );
}

#[test]
fn the_echoed_command_is_not_diagnosed() {
    let log = "$ sh -c 'false || echo No space left on device'\nsomething else";
    assert_eq!(of_build(&Facts::default(), log).cause, Cause::Unknown);
}

#[test]
fn a_failure_without_an_error_is_unknown_and_shows_the_end_of_its_log() {
    let log: String =
        (1..=100).map(|line| format!("\x1b[1;31mline {line}\x1b[0m\r\n\r\n")).collect();
    let diagnosis = of_build(&Facts::default(), &log);
    assert_eq!(
        (diagnosis.cause, diagnosis.summary.as_str()),
        (Cause::Unknown, "it exited with status 1")
    );
    assert_eq!(diagnosis.evidence, (89..=100).map(|line| format!("line {line}")).collect_vec());
}

/// Diagnoses the first of `cells`, which fails with `log`, given that all the other cells pass.
fn beside(log: &str, cells: &[&[(&str, &str)]]) -> Diagnosis {
    let check = CheckResult {
        diagnosis: Some(of_build(&Facts::default(), log)),
        ..failed(Check::Discover)
    };
    let passed = CheckResult {
        outcome: Some(Outcome::Passed),
        ..CheckResult::pending(Check::Discover, None)
    };
    let checks = [check].into_iter().chain(std::iter::repeat(passed));
    let results = cells
        .iter()
        .zip(checks)
        .map(|(values, check)| CellResult::new(cell(values), vec![check]))
        .collect_vec();
    compare(&results.iter().collect_vec()).swap_remove(0).unwrap()
}

#[test]
fn passing_siblings_refine_the_cause() {
    let (odd, typo) = (
        "CMake Error at x:1 (odd):\n  Odd.",
        "a.cu(1): error: identifier \"warp_sum\" is undefined",
    );
    let newer =
        beside(odd, &[&[("cmake", "3.20.0")], &[("cmake", "4.0.0")], &[("cmake", "3.22.0")]]);
    assert_eq!((newer.cause, cures(&newer)), (Cause::CmakeTooOld, vec!["CMake 3.22.0".to_owned()]));
    assert_eq!(
        beside(odd, &[&[("cmake", "4.0.0")], &[("cmake", "3.22.0")]]).cause,
        Cause::CmakeTooNew
    );
    assert_eq!(
        beside(typo, &[&[("toolkit", "cuda-13.0")], &[("toolkit", "cuda-12.9")]]).cause,
        Cause::ApiMismatch
    );
    // Another vendor's toolkit builds different code, and a cell that differs in two axes
    // implicates neither.
    assert_eq!(
        beside(typo, &[&[("toolkit", "cuda-13.0")], &[("toolkit", "rocm-5.7")]]).cause,
        Cause::SourceError
    );
    assert_eq!(
        beside(odd, &[&[("cmake", "3.20.0"), ("x", "1")], &[("cmake", "4.0.0"), ("x", "2")]]).cause,
        Cause::Unknown
    );
}
