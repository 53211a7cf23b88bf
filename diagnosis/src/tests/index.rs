//! Tests the diagnoses that come from the index of the toolkits' releases.

use std::collections::BTreeMap;

use kernelyard_model::Cause;

use super::explain;
use crate::index::Known;

#[test]
fn every_compilers_wording_gets_the_release_that_changed_the_name() {
    const CLOCK: &str = "`cudaDeviceProp::clockRate` was removed in CUDA 13.0";
    const SYNC: &str = "`cudaThreadSynchronize` was removed in CUDA 13.0";
    const MAX: &str = "`cub::Max` was removed in CUDA 13.0 (CCCL 3.0)";
    for (message, summary) in [
        ("‘struct cudaDeviceProp’ has no member named ‘clockRate’", CLOCK),
        (
            "'const Props' {aka 'const struct cudaDeviceProp'} has no member named 'clockRate'",
            CLOCK,
        ),
        ("class \"cudaDeviceProp\" has no member \"clockRate\"", CLOCK),
        ("no member named 'clockRate' in 'cudaDeviceProp'", CLOCK),
        ("'clockRate': is not a member of 'cudaDeviceProp'", CLOCK),
        ("identifier \"cudaThreadSynchronize\" is undefined", SYNC),
        ("use of undeclared identifier 'cudaThreadSynchronize'", SYNC),
        ("'cudaThreadSynchronize' was not declared in this scope", SYNC),
        ("'cudaThreadSynchronize': identifier not found", SYNC),
        ("'Max' is not a member of 'cub'", MAX),
        ("namespace \"cub::CUB_300001_SM_800\" has no member \"Max\"", MAX),
        ("cuda_fp4.h: No such file or directory", "`cuda_fp4.h` was added in CUDA 12.8"),
        ("identifier \"ncclCommSplit\" is undefined", "`ncclCommSplit` was added in NCCL 2.18"),
        (
            "unknown type name 'hipblasDatatype_t'",
            "`hipblasDatatype_t` is in ROCm 6.4, but not in ROCm 7.2",
        ),
    ] {
        let diagnosis = explain(&format!("a.cu:1:1: error: {message}"));
        assert_eq!((diagnosis.cause, diagnosis.summary.as_str()), (Cause::ApiMismatch, summary));
    }
}

#[test]
fn the_release_in_use_decides_which_change_is_meant() {
    let with = |release: &str| {
        let found = format!("-- The CUDA compiler identification is NVIDIA {release}.89");
        explain(&format!(
            "{found}\na.cu(1): error: identifier \"PFN_cuTensorMapEncodeTiled\" is undefined"
        ))
    };
    assert!(with("11.8").summary.ends_with("was added in CUDA 12.0"));
    assert!(with("13.0").summary.ends_with("was removed in CUDA 13.0"));
    assert_eq!(with("12.4").cause, Cause::SourceError);
}

#[test]
fn a_name_that_only_looks_like_cudas_is_the_projects() {
    for name in ["cudaMemcpyTiles", "cudaStreamPool", "cudaDeviceTable"] {
        let diagnosis = explain(&format!("a.cu(1): error: identifier \"{name}\" is undefined"));
        assert_eq!(diagnosis.cause, Cause::SourceError, "{name}");
    }
}

#[test]
fn a_missing_header_or_symbol_is_traced_to_its_component() {
    let header = explain("a.cu:1:10: fatal error: cusolverDn.h: No such file or directory");
    assert_eq!(header.cures[0].change.components, ["cusolver"]);
    let symbol = explain("a.o: undefined reference to `cusparseSpMV'.");
    assert!(symbol.remedy.unwrap().contains("cusparseSpMV belongs to cusparse."));
}

#[test]
fn every_replacement_is_for_a_name_that_was_removed() {
    let replacements: BTreeMap<String, String> =
        toml::from_str(include_str!("../../index/replacements.toml")).unwrap();
    let is_removed = |name: &str| {
        let kinds = ["symbol", "field", "header", "library"].into_iter();
        let mut found =
            kinds.filter_map(|kind| Known::find(kind, name.trim_start_matches("CUDA::"), "cuda"));
        found.any(|known| known.boundary(None).is_some_and(|boundary| boundary.is_removal()))
    };
    let kept = replacements.keys().filter(|name| !name.ends_with('*') && !is_removed(name));
    assert_eq!(kept.collect::<Vec<_>>(), [""; 0]);
}

#[test]
fn a_plain_mistake_is_not_blamed_on_a_release() {
    for message in [
        "'current_path' was not declared in this scope",
        "'cudaProfilerStart' was not declared in this scope",
        "'__half' does not name a type",
        "'struct cudaDeviceProp' has no member named 'multiProcesorCount'; did you mean 'multiProcessorCount'?",
        "no matching function for call to 'hipMemcpy'",
    ] {
        assert_eq!(
            explain(&format!("a.cpp:1:1: error: {message}")).cause,
            Cause::SourceError,
            "{message}"
        );
    }
}

#[test]
fn a_name_that_macros_declare_is_not_said_to_have_changed() {
    for (kind, name) in [
        ("symbol", "thrust::max"),
        ("symbol", "cuda::mr"),
        ("field", "CUDA_MEM_ALLOC_NODE_PARAMS::bytesize"),
    ] {
        assert!(
            Known::find(kind, name, "cuda").is_none_or(|known| known.boundary(None).is_none()),
            "{name}"
        );
    }
}

#[test]
fn an_architecture_gets_the_release_that_dropped_or_added_it() {
    for (target, clause, toolkits) in [
        ("compute_70", "was dropped in CUDA 13", "cuda <13"),
        ("compute_120a", "needs CUDA 12.8 or newer", "cuda >=12.8"),
    ] {
        let diagnosis = explain(&format!("nvcc fatal   : Unsupported gpu architecture '{target}'"));
        assert_eq!(diagnosis.summary, format!("the architecture {target} {clause}"));
        assert_eq!(diagnosis.cures[0].change.axes["toolkit"], toolkits);
    }
}

#[test]
fn a_removed_field_is_recognised_in_a_derived_class() {
    for message in [
        "identifier \"computeMode\" is undefined",
        "class \"properties\" has no member \"computeMode\"",
    ] {
        let with = |release| {
            explain(&format!(
                "/usr/local/cuda-{release}/bin/nvcc -c a.cu\na.cu(1): error: {message}"
            ))
        };
        assert_eq!(with("13.2").summary, "`cudaDeviceProp::computeMode` was removed in CUDA 13.0");
        assert_eq!(with("12.9").cause, Cause::SourceError);
    }
}
