//! The `kernelyard.v1` gRPC services and messages, and their conversion to and from our own types.

mod blobs;
mod codec;
mod connection;
mod twins;

pub use blobs::{join_pieces, split_into_pieces};
pub use codec::{Malformed, Numbered, decode_all, encode_all, required};
pub use connection::{Connection, MAX_MESSAGE_BYTES, describe, is_transient, persist};

/// The version of the link that this build speaks.
pub const PROTOCOL: u32 = 1;

#[allow(clippy::all, clippy::pedantic)]
pub mod v1 {
    tonic::include_proto!("kernelyard.v1");
}
