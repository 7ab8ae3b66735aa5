//! The gRPC API: generated clients, servers and messages, and their conversions to and from the domain types.
//!
//! A message has the name of the `stemloop_core` or `stemloop_store` type that it mirrors. It is built with
//! `From<&T>`, and converted back with `TryFrom`, which fails with a [`ConversionError`]. Round trips are bitwise
//! exact. [`Connection`] opens a channel to a coordinator, and [`select_page`] implements the paging of lists.

mod connection;
mod convert;
mod failover;
mod paging;
mod request_metadata;
mod session;
mod transport;

#[allow(clippy::large_enum_variant, reason = "messages are short-lived, so boxing would only add allocations")]
mod generated {
    tonic::include_proto!("stemloop.v1");
}

pub use connection::{Channel, Connection, ConnectionError};
pub use convert::error::{ConversionError, ConversionErrorKind};
pub use convert::field::{convert_list, convert_required, parse_attempt_id, parse_field};
pub use generated::*;
pub use paging::{DEFAULT_PAGE_SIZE, MAX_PAGE_SIZE, Page, PageItem, select_page};
pub use request_metadata::{NAMESPACE_HEADER, RequestMetadata, TEAM_HEADER, Token};
pub use session::check_worker_method;
pub use transport::{CHUNK_BYTES, MAX_MESSAGE_BYTES, describe_status, split_into_chunks};

/// The `.proto` files as an encoded `FileDescriptorSet`, for gRPC reflection.
pub const DESCRIPTORS: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/descriptors.bin"));
