//! Converts each of our types to and from the message or the enum of the same name.
//!
//! `build.rs` takes the names of the fields from the `.proto` files, and a field's Rust type decides
//! how it is converted. A field that only one side has is a compile error.

use std::{collections::BTreeMap, fmt::Display, path::PathBuf, time::Duration};

use jiff::Timestamp;
use kernelyard_model::{
    self as model, CellId, CellOutcome, FromStored, JobId, JobSpec, Template, Vendor,
};
use kernelyard_reports::{self as reports, Mark, RunLabel};

use crate::{Malformed, Numbered, codec::Field, v1};

/// Implements [`Field`] from the two types and the two functions that convert between them.
macro_rules! fields {
    ($($ours:ty, $wire:ty: $encode:expr, $decode:expr;)+) => {$(
        impl Field<$wire> for $ours {
            fn encode(self) -> $wire {
                let encode: fn($ours) -> $wire = $encode;
                encode(self)
            }

            fn decode(wire: $wire) -> Result<Self, Malformed> {
                let decode: fn($wire) -> Result<$ours, Malformed> = $decode;
                decode(wire)
            }
        }
    )+};
}

macro_rules! numbered {
    ($ours:ty, $name:ident { $($variant:ident),+ }) => {
        impl Numbered for $ours {
            fn number(self) -> i32 {
                match self { $(Self::$variant => v1::$name::$variant.into()),+ }
            }

            fn from_number(number: i32) -> Result<Self, Malformed> {
                match number.try_into().map_err(Malformed::new)? {
                    $(v1::$name::$variant => Ok(Self::$variant),)+
                    v1::$name::Unspecified => Err(Malformed::missing::<v1::$name>()),
                }
            }
        }

        fields! { $ours, i32: Numbered::number, Numbered::from_number; }
    };
}

macro_rules! message {
    ($ours:ty, $name:ident { $($field:ident),+ }) => {
        impl From<$ours> for v1::$name {
            fn from(value: $ours) -> Self {
                Self { $($field: value.$field.encode()),+ }
            }
        }

        impl TryFrom<v1::$name> for $ours {
            type Error = Malformed;

            fn try_from(wire: v1::$name) -> Result<Self, Malformed> {
                Ok(Self { $($field: Field::decode(wire.$field)?),+ })
            }
        }

        fields! {
            $ours, v1::$name: Into::into, TryInto::try_into;
            $ours, Option<v1::$name>: |value| Some(value.into()), present;
        }
    };
}

include!(concat!(env!("OUT_DIR"), "/conversions.rs"));

/// Lets these types travel unchanged.
macro_rules! unchanged {
    ($($type:ty),+) => { fields! { $($type, $type: |value| value, Ok;)+ } };
}

unchanged!(bool, u32, u64, i64, f64, String, BTreeMap<String, String>);

/// Lets these types travel as text, spelt as in `kernelyard.toml`.
macro_rules! as_text {
    ($read:path: $($type:ty),+) => { fields! { $(
        $type, String: |value| value.to_string(), |text| $read(&text).map_err(|why| unreadable(&text, why));
    )+ } };
}

as_text! {
    str::parse: model::Arch, model::ArchChoice, model::Audit, model::Backend, model::Better, model::Cause,
    model::Cmake, model::Compiler, model::CudaCompiler, model::Targets, model::MetricPattern, model::Format, model::Layout, model::Platform,
    model::BuildSystemKind, model::ConsumerMode, model::Sanitizer,
    model::RunId, model::Threshold, model::Throttle, model::Version, Mark, Template, Vendor
}

// The recipe for one of these names may have been removed since the name was stored.
as_text!(FromStored::from_stored: model::AuditFinding, model::Family, model::Os, model::Toolkit);

fn unreadable(text: &str, why: impl Display) -> Malformed {
    Malformed::new(format_args!("{text:?}: {why}"))
}

fields! {
    CellId, String: |id| id.0, |id| Ok(CellId(id));
    JobId, i64: |id| id.0, |id| Ok(JobId(id));
    RunLabel, String: |run| run.to_string(), |run| Ok(RunLabel::Text(run));
    Box<JobSpec>, Box<v1::JobSpec>:
        |spec| Box::new((*spec).into()),
        |spec| (*spec).try_into().map(Box::new);
    PathBuf, String: |path| path.display().to_string(), |path| Ok(path.into());

    (String, String), v1::AxisValue:
        |(axis, value)| v1::AxisValue { axis, value },
        |pair| Ok((pair.axis, pair.value));
    (String, Vec<String>), v1::AxisValues:
        |(axis, values)| v1::AxisValues { axis, values },
        |pair| Ok((pair.axis, pair.values));
    (String, Vec<String>), v1::LockedPackages:
        |(toolchain, packages)| v1::LockedPackages { toolchain, packages },
        |locked| Ok((locked.toolchain, locked.packages));
    model::Source, String:
        |source| serde_json::to_string(&source).expect("a source is plain data"),
        |text| serde_json::from_str(&text).map_err(Malformed::new);
    reports::SupportMap, String:
        |map| serde_json::to_string(&map).expect("a map is plain data"),
        |text| serde_json::from_str(&text).map_err(Malformed::new);
    (String, Template), v1::EnvVar:
        |(name, value)| v1::EnvVar { name, value: value.to_string() },
        |pair| Ok((pair.name, Field::decode(pair.value)?));
    (Vendor, String), v1::DriverFault:
        |(vendor, reason)| v1::DriverFault { vendor: vendor.to_string(), reason },
        |fault| Ok((Field::decode(fault.vendor)?, fault.reason));
    (CellOutcome, u32), v1::Count:
        |(outcome, cells)| v1::Count { outcome: outcome.number(), cells },
        |count| Ok((Field::decode(count.outcome)?, count.cells));
    (reports::Effect, u32), v1::EffectCount:
        |(effect, cells)| v1::EffectCount { effect: effect.number(), cells },
        |count| Ok((Field::decode(count.effect)?, count.cells));
    (Mark, u32), v1::MarkCount:
        |(mark, cells)| v1::MarkCount { outcome: mark.to_string(), cells },
        |count| Ok((Field::decode(count.outcome)?, count.cells));
    (String, Mark), v1::VersionMark:
        |(version, mark)| v1::VersionMark { version, outcome: mark.to_string() },
        |pair| Ok((pair.version, Field::decode(pair.outcome)?));
    Vec<String>, v1::Heading: |values| v1::Heading { values }, |heading| Ok(heading.values);
    Option<Vec<Template>>, Vec<String>:
        |command| command.unwrap_or_default().encode(),
        |command| (!command.is_empty()).then(|| Field::decode(command)).transpose();

    Timestamp, prost_types::Timestamp:
        |time| prost_types::Timestamp { seconds: time.as_second(), nanos: time.subsec_nanosecond() },
        |time| Timestamp::new(time.seconds, time.nanos).map_err(Malformed::new);
    Duration, prost_types::Duration:
        |time| time.try_into().unwrap_or(prost_types::Duration { seconds: i64::MAX, nanos: 0 }),
        |time| time.try_into().map_err(Malformed::new);
    Timestamp, Option<prost_types::Timestamp>: |time| Some(time.encode()), present;
    Duration, Option<prost_types::Duration>: |time| Some(time.encode()), present;
}

fn present<T: Field<Wire>, Wire>(wire: Option<Wire>) -> Result<T, Malformed> {
    T::decode(wire.ok_or_else(Malformed::missing::<Wire>)?)
}
