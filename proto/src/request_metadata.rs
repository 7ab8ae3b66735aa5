//! The metadata that a client adds to each request: its token, and for whom it acts.

use std::path::PathBuf;
use std::sync::Arc;

use stemloop_core::error::format_error_chain;
use tonic::metadata::AsciiMetadataValue;
use tonic::service::Interceptor;
use tonic::{Request, Status};

use crate::connection::{ConnectionError, read_file};

/// Selects the team of a submission, for a principal that has several.
pub const TEAM_HEADER: &str = "stemloop-team";
/// Makes a controller's request that of a Kubernetes namespace.
pub const NAMESPACE_HEADER: &str = "stemloop-namespace";

/// The source of a bearer token. It does not implement `Debug`, so that the secret cannot be logged.
#[derive(Clone, Default)]
pub enum Token {
    /// No token, for a coordinator without authentication.
    #[default]
    None,
    /// The secret itself.
    Text(String),
    /// A file that holds the secret. It is read for each request, so that the secret can be rotated.
    File(PathBuf),
    /// A function that returns the current short-lived token. It is called for each request, and may block to renew it.
    Renewable(Arc<dyn Fn() -> Result<String, Status> + Send + Sync>),
}

impl Token {
    /// Checks the token as far as is possible without a request.
    pub(crate) fn validate(&self) -> Result<(), ConnectionError> {
        match self {
            Self::None | Self::Renewable(_) => Ok(()),
            Self::Text(text) => build_header(text).map(drop),
            Self::File(path) => build_header(&read_file(path)?).map(drop),
        }
    }

    fn get_header(&self) -> Result<Option<AsciiMetadataValue>, Status> {
        let result = match self {
            Self::None => return Ok(None),
            Self::Text(text) => build_header(text),
            Self::File(path) => read_file(path).and_then(|text| build_header(&text)),
            Self::Renewable(get_token) => build_header(&get_token()?),
        };
        result.map(Some).map_err(|error| Status::unauthenticated(format_error_chain(&error)))
    }
}

/// Builds the value of the `authorization` header, ignoring a byte order mark and surrounding whitespace.
fn build_header(text: &str) -> Result<AsciiMetadataValue, ConnectionError> {
    let secret = text.trim_start_matches('\u{feff}').trim();
    let mut header: AsciiMetadataValue =
        format!("Bearer {secret}").parse().map_err(|_| ConnectionError::InvalidToken)?;
    header.set_sensitive(true);
    Ok(header)
}

/// The interceptor of a [`Channel`](crate::Channel).
#[derive(Clone)]
pub struct RequestMetadata {
    pub(crate) token: Token,
    pub(crate) headers: Vec<(&'static str, AsciiMetadataValue)>,
}

impl Interceptor for RequestMetadata {
    fn call(&mut self, mut request: Request<()>) -> Result<Request<()>, Status> {
        let authorization = self.token.get_header()?.map(|header| ("authorization", header));
        for (name, value) in self.headers.iter().cloned().chain(authorization) {
            request.metadata_mut().insert(name, value);
        }
        Ok(request)
    }
}
