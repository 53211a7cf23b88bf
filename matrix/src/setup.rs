//! The tools that a cell is built with, as types.

use std::{fmt, str::FromStr, sync::LazyLock};

use regex::Regex;
use serde::{Deserialize, Serialize};

use crate::{
    BadValue, Version,
    spelling::{serde_as_text, word, words},
};

/// Everything that an agent needs in order to make a cell's environment.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Setup {
    pub cmake: Cmake,
    pub toolkit: Toolkit,
    pub components: Vec<String>,
    pub compiler: Compiler,
    pub vendor: Vendor,
    pub arch: Option<Arch>,
}

words! {
    pub enum Vendor { Nvidia, Amd, Cpu }
}

impl Vendor {
    /// The name as it stands in a sentence.
    pub fn title(self) -> &'static str {
        match self {
            Self::Nvidia => "NVIDIA",
            Self::Amd => "AMD",
            Self::Cpu => "CPU",
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Cmake {
    System,
    Latest,
    Version(Version),
}

impl FromStr for Cmake {
    type Err = BadValue;

    fn from_str(text: &str) -> Result<Self, BadValue> {
        match text {
            "system" => Ok(Self::System),
            "latest" => Ok(Self::Latest),
            _ => text.parse().map(Self::Version).map_err(|_| {
                BadValue::new(
                    format!("`{text}` is not a CMake version"),
                    "write \"3.28.3\", \"3.28\" for its newest patch, \"latest\" or \"system\"",
                )
            }),
        }
    }
}

impl fmt::Display for Cmake {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::System => f.write_str("system"),
            Self::Latest => f.write_str("latest"),
            Self::Version(version) => version.fmt(f),
        }
    }
}

words! {
    /// A kind of toolkit. `System` installs and demands nothing.
    pub enum Family { Cuda, Rocm, Pocl, Oneapi, System }
}

impl Family {
    /// The only vendor that this family runs on, if it does not accept any.
    pub(crate) fn vendor(self) -> Option<Vendor> {
        match self {
            Self::Cuda => Some(Vendor::Nvidia),
            Self::Rocm => Some(Vendor::Amd),
            Self::Pocl => Some(Vendor::Cpu),
            Self::Oneapi | Self::System => None,
        }
    }
}

/// A toolkit. Without a version, it is whichever of its family the node has.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Toolkit {
    pub family: Family,
    pub version: Option<Version>,
}

impl FromStr for Toolkit {
    type Err = BadValue;

    fn from_str(text: &str) -> Result<Self, BadValue> {
        let (name, version) = Version::split(text);
        if name.is_empty() || !name.chars().all(char::is_alphabetic) {
            return Err(BadValue::new(
                format!("`{text}` is not a toolkit"),
                "write a name, a dash and a version, as in \"cuda-12.9\" or \"rocm-5.7\"",
            ));
        }
        match (word("toolkit", name)?, version) {
            (Family::System, Some(_)) => {
                Err(BadValue::new("`system` has no version", "write \"system\""))
            }
            (Family::Pocl, None) => {
                Err(BadValue::new("`pocl` needs a version", "write \"pocl-7.1\""))
            }
            (family, version) => Ok(Self { family, version }),
        }
    }
}

impl fmt::Display for Toolkit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.version {
            Some(version) => write!(f, "{}-{version}", self.family),
            None => self.family.fmt(f),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Compiler {
    /// The OS's own if the toolkit accepts it, else the newest gcc that it does.
    Auto,
    System,
    Gcc(Version),
    Clang(Version),
}

impl FromStr for Compiler {
    type Err = BadValue;

    fn from_str(text: &str) -> Result<Self, BadValue> {
        match Version::split(text) {
            ("auto", None) => Ok(Self::Auto),
            ("system", None) => Ok(Self::System),
            ("gcc", Some(version)) => Ok(Self::Gcc(version)),
            ("clang", Some(version)) => Ok(Self::Clang(version)),
            _ => Err(BadValue::new(
                format!("`{text}` is not a compiler"),
                "write \"auto\", \"system\", or a name and a version, as in \"gcc-12\"",
            )),
        }
    }
}

impl fmt::Display for Compiler {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Auto => f.write_str("auto"),
            Self::System => f.write_str("system"),
            Self::Gcc(version) => write!(f, "gcc-{version}"),
            Self::Clang(version) => write!(f, "clang-{version}"),
        }
    }
}

/// A GPU architecture: `sm_90` or `gfx90a`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Arch(String);

impl Arch {
    /// What to build for when no node has a GPU: targets that every supported toolkit knows.
    pub(crate) fn default_for(vendor: Vendor) -> Option<Self> {
        match vendor {
            Vendor::Nvidia => Some(Self("sm_75".to_owned())),
            Vendor::Amd => Some(Self("gfx90a".to_owned())),
            Vendor::Cpu => None,
        }
    }

    pub fn vendor(&self) -> Vendor {
        if self.0.starts_with("sm_") { Vendor::Nvidia } else { Vendor::Amd }
    }

    /// The spelling in `CMAKE_<LANG>_ARCHITECTURES`.
    pub fn for_cmake(&self) -> &str {
        self.0.trim_start_matches("sm_")
    }

    /// Plain NVIDIA targets carry PTX, which newer GPUs compile. All others need their very GPU.
    pub(crate) fn runs_on(&self, gpu: &Self) -> bool {
        match (self.for_cmake().parse::<u32>(), gpu.for_cmake().parse::<u32>()) {
            (Ok(built), Ok(present)) => built <= present,
            (Err(_), Ok(_)) => self.0.trim_end_matches(['a', 'f']) == gpu.0,
            _ => self == gpu,
        }
    }
}

impl FromStr for Arch {
    type Err = BadValue;

    fn from_str(text: &str) -> Result<Self, BadValue> {
        static SHAPE: LazyLock<Regex> = LazyLock::new(|| {
            Regex::new("^(sm_[0-9]{2,3}[af]?|gfx[0-9a-f]{3,4})$").expect("a valid pattern")
        });
        SHAPE.is_match(text).then(|| Self(text.to_owned())).ok_or_else(|| {
            BadValue::new(
                format!("`{text}` is not a GPU architecture"),
                "write \"sm_90\" for NVIDIA or \"gfx90a\" for AMD",
            )
        })
    }
}

impl fmt::Display for Arch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

serde_as_text!(Cmake, Toolkit, Compiler, Arch);
