//! The S3 client: its configuration, its errors and multipart uploads.

mod credentials;
mod error;
mod multipart;
mod transfer;

use std::sync::Arc;
use std::time::Duration;

use object_store::aws::{AmazonS3, AmazonS3Builder, AmazonS3ConfigKey};
use object_store::path::Path;
use object_store::prefix::PrefixStore;
use object_store::{ClientConfigKey, RetryConfig};

pub use error::{classify_error, is_missing_bucket};
pub use multipart::{PART_BYTES, abort_stale_uploads, upload_in_parts};
pub use transfer::S3Bucket;

use super::FlattenedError;
use crate::error::{Error, InvalidConfigError};

/// A client whose paths are relative to the store's prefix.
pub type Client = PrefixStore<AmazonS3>;

/// Installs the process-wide cryptography provider of rustls. Call it before creating any HTTP or gRPC client.
#[expect(deprecated, reason = "ring lacks post-quantum key exchange, but builds in a fraction of aws-lc's time")]
pub fn install_crypto_provider() {
    // It fails only if a provider is already installed.
    let _ = rustls::crypto::ring::default_provider().install_default();
}

/// Creates a client from the `AWS_*` variables, without sending a request.
pub fn create_client(bucket: &str, prefix: Path) -> Result<Client, Error> {
    install_crypto_provider();
    let builder = read_environment();
    credentials::check_credentials(&builder)?;
    // An `http://` endpoint is an explicit request for plain HTTP.
    let allow_http = [AmazonS3ConfigKey::S3Endpoint, AmazonS3ConfigKey::Endpoint]
        .iter()
        .find_map(|key| builder.get_config_value(key))
        .is_some_and(|endpoint| endpoint.starts_with("http://"));
    let client = builder
        .with_bucket_name(bucket)
        .with_allow_http(allow_http)
        .with_config(AmazonS3ConfigKey::Client(ClientConfigKey::Timeout), "1h")
        .with_config(AmazonS3ConfigKey::Client(ClientConfigKey::ReadTimeout), "60s")
        .with_retry(RetryConfig { max_retries: 8, retry_timeout: Duration::from_secs(10), ..Default::default() })
        .build()
        .map_err(|error| InvalidConfigError::Client(Arc::new(FlattenedError::from_message(&error))))?;
    Ok(PrefixStore::new(client, prefix))
}

/// Like [`AmazonS3Builder::from_env`], but an empty variable is unset, since CI passes a missing secret that way.
fn read_environment() -> AmazonS3Builder {
    let settings = std::env::vars_os().filter_map(|(name, value)| {
        let key = name.to_str().filter(|name| name.starts_with("AWS_"))?.to_ascii_lowercase().parse().ok()?;
        Some((key, value.into_string().ok().filter(|value| !value.is_empty())?))
    });
    settings.fold(AmazonS3Builder::new(), |builder, (key, value)| builder.with_config(key, value))
}
