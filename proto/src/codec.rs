//! Converts each kind of field to and from its protobuf form, and validates it on the way in.

use std::{any::type_name, fmt::Display, marker::PhantomData, str::FromStr};

use kernelyard_matrix::FromStored;

/// A message that breaks the protocol.
#[derive(Debug, thiserror::Error)]
#[error("malformed message: {0}")]
pub struct Malformed(String);

impl Malformed {
    pub(crate) fn new(why: impl Display) -> Self {
        Self(format!("{why}"))
    }

    pub(crate) fn missing<M>() -> Self {
        Self(format!("a {} is missing", type_name::<M>()))
    }
}

impl From<Malformed> for tonic::Status {
    fn from(error: Malformed) -> Self {
        Self::invalid_argument(error.to_string())
    }
}

/// Converts a field that proto3 lets a sender leave out, and that we do not.
pub fn required<M, T: TryFrom<M, Error = Malformed>>(field: Option<M>) -> Result<T, Malformed> {
    field.ok_or_else(Malformed::missing::<M>)?.try_into()
}

pub fn encode_all<T, M: From<T>>(list: impl IntoIterator<Item = T>) -> Vec<M> {
    list.into_iter().map(M::from).collect()
}

pub fn decode_all<M, T: TryFrom<M, Error = Malformed>>(list: Vec<M>) -> Result<Vec<T>, Malformed> {
    list.into_iter().map(T::try_from).collect()
}

/// One of our enums that has a twin in the protocol, where it travels as a number.
pub trait Numbered: Sized {
    fn number(self) -> i32;
    fn from_number(number: i32) -> Result<Self, Malformed>;
}

pub(crate) trait Codec<Ours, Wire> {
    fn encode(value: Ours) -> Wire;
    fn decode(wire: Wire) -> Result<Ours, Malformed>;
}

/// The same type on both sides.
pub(crate) struct Same;

impl<T> Codec<T, T> for Same {
    fn encode(value: T) -> T {
        value
    }

    fn decode(wire: T) -> Result<T, Malformed> {
        Ok(wire)
    }
}

/// Spelt as in `kernelyard.toml`.
pub(crate) struct Text;

impl<T: Display + FromStr<Err: Display>> Codec<T, String> for Text {
    fn encode(value: T) -> String {
        value.to_string()
    }

    fn decode(wire: String) -> Result<T, Malformed> {
        wire.parse().map_err(|error| Malformed(format!("{wire:?}: {error}")))
    }
}

/// Likewise, for a name whose recipe may have been removed since it was stored.
pub(crate) struct Stored;

impl<T: Display + FromStored> Codec<T, String> for Stored {
    fn encode(value: T) -> String {
        value.to_string()
    }

    fn decode(wire: String) -> Result<T, Malformed> {
        T::from_stored(&wire).map_err(Malformed::new)
    }
}

pub(crate) struct Number;

impl<T: Numbered> Codec<T, i32> for Number {
    fn encode(value: T) -> i32 {
        value.number()
    }

    fn decode(wire: i32) -> Result<T, Malformed> {
        T::from_number(wire)
    }
}

/// A message of its own.
pub(crate) struct Twin;

impl<T: TryFrom<M, Error = Malformed>, M: From<T>> Codec<T, M> for Twin {
    fn encode(value: T) -> M {
        value.into()
    }

    fn decode(wire: M) -> Result<T, Malformed> {
        wire.try_into()
    }
}

/// Optional on the wire alone.
pub(crate) struct Required<C>(PhantomData<C>);

impl<T, M, C: Codec<T, M>> Codec<T, Option<M>> for Required<C> {
    fn encode(value: T) -> Option<M> {
        Some(C::encode(value))
    }

    fn decode(wire: Option<M>) -> Result<T, Malformed> {
        C::decode(wire.ok_or_else(Malformed::missing::<M>)?)
    }
}

impl<T, M, C: Codec<T, M>> Codec<Option<T>, Option<M>> for Option<C> {
    fn encode(value: Option<T>) -> Option<M> {
        value.map(C::encode)
    }

    fn decode(wire: Option<M>) -> Result<Option<T>, Malformed> {
        wire.map(C::decode).transpose()
    }
}

/// Any collection, as a repeated field.
impl<List, T, M, C> Codec<List, Vec<M>> for Vec<C>
where
    List: IntoIterator<Item = T> + FromIterator<T>,
    C: Codec<T, M>,
{
    fn encode(value: List) -> Vec<M> {
        value.into_iter().map(C::encode).collect()
    }

    fn decode(wire: Vec<M>) -> Result<List, Malformed> {
        wire.into_iter().map(C::decode).collect()
    }
}
