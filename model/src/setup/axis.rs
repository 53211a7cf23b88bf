//! The built-in axes: their names, and which values they take.

use crate::{
    BadValue, Cmake, Compiler, CudaCompiler, Layout, Platform, Targets, Toolkit, Vendor, Version,
    word,
};

pub const OS: &str = "os";
pub const CMAKE: &str = "cmake";
pub const TOOLKIT: &str = "toolkit";
pub const VENDOR: &str = "vendor";
pub const COMPILER: &str = "compiler";
pub const CUDA_COMPILER: &str = "cuda_compiler";
pub const LAYOUT: &str = "layout";
pub const ARCH: &str = "arch";
pub const GPU: &str = "gpu";
pub const DRIVER: &str = "driver";
pub const PLATFORM: &str = "platform";

pub const BUILT_IN: [&str; 11] =
    [OS, CMAKE, TOOLKIT, VENDOR, COMPILER, CUDA_COMPILER, LAYOUT, ARCH, GPU, DRIVER, PLATFORM];
pub const PYTHON: &str = "python";
pub const TORCH: &str = "torch";

/// The axes that are built in only for a Python project.
pub const OF_PYTHON: [&str; 2] = [PYTHON, TORCH];

/// The prefix of an axis whose value applies only after the build, as in `with.cmake`.
pub const WITH: &str = "with.";

/// The axes whose values are ordered from old to new.
pub const VERSIONED: [&str; 5] = [OS, CMAKE, TOOLKIT, COMPILER, DRIVER];

/// The default value of the `gpu` and `driver` axes.
pub const ANY: &str = "any";
/// The default value of the `compiler` and `arch` axes.
pub const AUTO: &str = "auto";

/// Returns the default value of a built-in axis. `vendor` and `platform` have no fixed default: the
/// vendor follows from the toolkit, and the platform from the nodes.
pub fn default(axis: &str) -> Option<&'static str> {
    match axis {
        OS => Some("host"),
        CMAKE | TOOLKIT => Some("system"),
        COMPILER | ARCH => Some(AUTO),
        CUDA_COMPILER => Some("nvcc"),
        LAYOUT => Some("standard"),
        PYTHON => Some("3.12"),
        GPU | DRIVER => Some(ANY),
        _ => None,
    }
}

/// Checks that `value` is well formed for `axis`, but not that it is available.
pub fn validate(axis: &str, value: &str) -> Result<(), BadValue> {
    if value.is_empty() || value.contains(char::is_control) {
        return Err(BadValue::new(
            "an axis value must be one line of text, and not empty",
            "give the value a name, such as \"none\"",
        ));
    }
    match axis {
        CMAKE => value.parse::<Cmake>().map(drop),
        TOOLKIT => Toolkit::all_in(value).map(drop),
        VENDOR => word::<Vendor>("vendor", value).map(drop),
        COMPILER => value.parse::<Compiler>().map(drop),
        CUDA_COMPILER => word::<CudaCompiler>("CUDA compiler", value).map(drop),
        LAYOUT => word::<Layout>("layout", value).map(drop),
        PLATFORM => word::<Platform>("platform", value).map(drop),
        ARCH if value != AUTO => value.parse::<Targets>().map(drop),
        PYTHON | TORCH => value.parse::<Version>().map(drop),
        DRIVER if value != ANY => value.parse::<Version>().map(drop),
        _ => Ok(()),
    }
}

/// Returns the name of the environment variable that holds a cell's value for `axis`.
pub fn variable(axis: &str) -> String {
    format!("MATRIX_{}", axis.to_uppercase().replace('-', "_"))
}
