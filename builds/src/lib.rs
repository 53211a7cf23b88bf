//! What kernelyard needs to know of a build system, and the implementations for CMake and Python.
//!
//! No other crate builds a CMake command line, or reads a file that CMake reads or writes. This
//! crate starts no process, and its I/O blocks.

mod build_system;
mod built;
mod cell_files;
mod cmake;
mod configuration;
mod file_patterns;
mod junit;
mod python;
mod sanitizer;
mod test_report;
mod test_runner;
mod tree_paths;
mod variables;

use kernelyard_model::BuildSystemKind;

pub use crate::{
    build_system::{
        BadProject, BuildSystem, Claim, CommandLine, FileNames, Inputs, NoInputs, Role, StepContext,
    },
    built::Built,
    cell_files::CellFiles,
    cmake::ERROR_IN_SOURCE,
    cmake::other_projects::inherited_options,
    configuration::{Configuration, Lookup, UsedCompiler, library_name},
    file_patterns::FilePatterns,
    junit::read_junit,
    sanitizer::SanitizerRun,
    test_report::BadReport,
    test_runner::TestRunner,
    tree_paths::{TreePaths, read_text},
    variables::append,
};

pub fn build_system(kind: BuildSystemKind) -> &'static dyn BuildSystem {
    match kind {
        BuildSystemKind::Cmake => &cmake::Cmake,
        BuildSystemKind::Python => &python::Python,
    }
}

/// Returns the build systems, in the order in which `init` looks for their projects.
pub fn build_systems() -> [&'static dyn BuildSystem; 2] {
    [&python::Python, &cmake::Cmake]
}
