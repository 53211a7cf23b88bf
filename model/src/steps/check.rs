//! The kinds of step, what each kind does, and which kinds must pass before it.
//!
//! The kinds form a graph, and have no order. Other code asks a kind for a property, so that a new
//! kind needs only a variant and its row in [`Check::properties`].

use serde::{Deserialize, Serialize};
use strum::VariantArray;

use crate::JobKind;

#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    Hash,
    Serialize,
    Deserialize,
    strum::Display,
    strum::EnumString,
    strum::IntoStaticStr,
    strum::VariantNames,
    VariantArray,
)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum Check {
    Prepare,
    Dependency,
    Discover,
    Compile,
    Install,
    Consumer,
    Test,
    Bench,
}

struct Properties {
    /// The kinds that must pass first. What those kinds need is implied.
    needs: &'static [Check],
    /// A kind that counts as less deep than this one, although this one does not wait for it.
    follows: Option<Check>,
    job: JobKind,
    yields: Option<Output>,
}

/// What kernelyard reads from a step, beside its exit status and its log.
#[derive(PartialEq)]
enum Output {
    Configuration,
    Binaries,
    Tests,
    Metrics,
}

impl Check {
    fn properties(self) -> Properties {
        use JobKind::{Build, Device};
        let (needs, follows, job, yields): (&[_], _, _, _) = match self {
            Self::Prepare => (&[], None, Build, None),
            Self::Dependency => (&[Self::Prepare], None, Build, None),
            Self::Discover => (&[Self::Dependency], None, Build, Some(Output::Configuration)),
            Self::Compile => (&[Self::Discover], None, Build, Some(Output::Binaries)),
            Self::Install => (&[Self::Compile], None, Build, None),
            Self::Consumer => (&[Self::Install], None, Device, None),
            Self::Test => (&[Self::Install], Some(Self::Consumer), Device, Some(Output::Tests)),
            Self::Bench => (&[Self::Test], None, Device, Some(Output::Metrics)),
        };
        Properties { needs, follows, job, yields }
    }

    pub fn all() -> impl Iterator<Item = Self> + Clone {
        Self::VARIANTS.iter().copied()
    }

    /// Whether a step of this kind waits for the steps of kind `other`, directly or indirectly.
    pub fn needs(self, other: Self) -> bool {
        self.properties().needs.iter().any(|&needed| needed == other || needed.needs(other))
    }

    /// Whether a cell that is taken through this kind also does the steps of kind `other`. It does
    /// all that are no deeper, so that one kind is enough to say how far a cell has passed.
    pub fn includes(self, other: Self) -> bool {
        other.depth() <= self.depth()
    }

    /// The length of the longest chain of kinds that come first. Steps that are sorted by depth
    /// come after all that they need.
    pub fn depth(self) -> usize {
        let Properties { needs, follows, .. } = self.properties();
        needs.iter().chain(&follows).map(|earlier| earlier.depth() + 1).max().unwrap_or(0)
    }

    /// Whether the step builds something rather than runs it, so that its result is repeatable
    /// and its log comes from build tools.
    pub fn is_build(self) -> bool {
        !self.yields_tests() && !self.yields_metrics()
    }

    /// Whether the step is part of the build job, which needs no GPU and may be reused.
    pub fn is_in_build_job(self) -> bool {
        self.properties().job == JobKind::Build
    }

    /// Whether the step only supplies what the project's own build needs, and so tests nothing.
    pub fn is_preliminary(self) -> bool {
        Self::Discover.needs(self)
    }

    /// Whether `--discover-online` gives the step the network in an untrusted run.
    pub fn may_download(self) -> bool {
        self.configures() || self.is_preliminary()
    }

    pub fn job_kind(self) -> JobKind {
        self.properties().job
    }

    /// Whether the step finds the project's compilers and libraries.
    pub fn configures(self) -> bool {
        self.properties().yields == Some(Output::Configuration)
    }

    pub fn compiles(self) -> bool {
        self.properties().yields == Some(Output::Binaries)
    }

    pub fn yields_tests(self) -> bool {
        self.properties().yields == Some(Output::Tests)
    }

    pub fn yields_metrics(self) -> bool {
        self.properties().yields == Some(Output::Metrics)
    }
}
