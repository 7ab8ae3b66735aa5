//! The implementations of [`crate::Backend`].

mod dry_run;
mod object_store_backend;
mod s3;

pub(crate) use dry_run::DryRunBackend;
pub(crate) use object_store_backend::ObjectStoreBackend;
pub use s3::{S3Bucket, install_crypto_provider};

/// The message of an `object_store` error, without its sources. That message already includes them, and an S3
/// response body among them can contain a session token.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
struct FlattenedError(String);

impl FlattenedError {
    fn from_message(error: &dyn std::error::Error) -> Self {
        Self(error.to_string())
    }
}
