//! Errors in credential files, and the reasons for refusing a request.
//!
//! No message quotes a token file, since any field of an invalid line may be a secret.

use std::io;
use std::path::PathBuf;

use axum::http::StatusCode;
use stemloop_core::access::Role;
use tonic::{Code, Status};

/// The minimum length of a secret, in bytes.
pub(super) const MIN_SECRET_LENGTH: usize = 16;

/// A token file, an access file, a certificate or a private key cannot be loaded.
#[derive(Debug, thiserror::Error)]
pub enum CredentialError {
    /// A file cannot be read as UTF-8 text.
    #[error("cannot read {}", path.display())]
    Read {
        /// The path of the file.
        path: PathBuf,
        /// The operating system's error.
        source: io::Error,
    },
    /// A line of the token file is invalid.
    #[error("{}:{line_number}", path.display())]
    InvalidTokenLine {
        /// The path of the token file.
        path: PathBuf,
        /// The number of the line, from 1.
        line_number: usize,
        /// The rule that the line violates.
        source: TokenLineError,
    },
    /// The access file is invalid.
    #[error(transparent)]
    InvalidAccessFile(#[from] stemloop_config::ConfigError),
    /// The token file at this path has only comments and blank lines.
    #[error("{} has no tokens", .0.display())]
    NoTokens(PathBuf),
    /// The file at this path is not a PEM certificate chain.
    #[error("{} is not a PEM certificate", .0.display())]
    InvalidCertificate(PathBuf),
    /// The file at this path is not a PEM private key.
    #[error("{} is not a PEM private key", .0.display())]
    InvalidKey(PathBuf),
    /// The private key cannot be used with the certificate.
    #[error("the key {} does not match the certificate {}", key_path.display(), certificate_path.display())]
    KeyMismatch {
        /// The path of the certificate chain.
        certificate_path: PathBuf,
        /// The path of the private key.
        key_path: PathBuf,
        /// The TLS library's error.
        source: rustls::Error,
    },
}

/// The reason why a line of a token file is invalid.
#[derive(Debug, thiserror::Error)]
pub enum TokenLineError {
    /// The line does not have exactly three fields.
    #[error("expected a name, a role and a secret")]
    WrongFieldCount,
    /// The second field is not a role.
    #[error("the second field must be viewer, submitter, admin, worker or controller")]
    UnknownRole,
    /// The third field is not a valid secret.
    #[error(transparent)]
    InvalidSecret(#[from] InvalidSecretError),
    /// The secret is not unique within the file.
    #[error("an earlier line has the same secret")]
    DuplicateSecret,
}

/// A secret is too short, or has a character that is not printable ASCII.
#[derive(Debug, thiserror::Error)]
#[error("a secret needs at least {MIN_SECRET_LENGTH} ASCII characters; `openssl rand -hex 32` generates one")]
pub struct InvalidSecretError;

/// The reason that a request is refused.
#[derive(Debug, thiserror::Error)]
pub enum AccessError {
    /// The server has no tokens, and the request addresses another host.
    #[error("without tokens, the server answers only at a loopback address")]
    NonLoopbackHost,
    /// The request has no bearer token.
    #[error(
        "a token is needed; run `stemloop login`, set STEMLOOP_TOKEN, pass --token-file, or send `Authorization: Bearer TOKEN`"
    )]
    MissingToken,
    /// The server does not have the token.
    #[error("the token is invalid or has been revoked")]
    InvalidToken,
    /// The token is a JWT whose `iss` is not in the access file.
    #[error("the token's issuer is not accepted")]
    UnknownIssuer,
    /// The token is a JWT that does not verify, or whose issuer is unavailable.
    #[error(transparent)]
    Oidc(#[from] stemloop_oidc::Error),
    /// The token lacks a usable value for this claim, which names its principal.
    #[error("the token's `{0}` claim is missing, invalid or unverified")]
    InvalidNameClaim(String),
    /// The token of this principal is valid, but satisfies no rule of its issuer.
    #[error("no rule of the access file grants {0} a role")]
    NoMatchingRule(String),
    /// The request is made for a namespace whose name is not an identifier.
    #[error("the namespace's name is invalid")]
    InvalidNamespace,
    /// The token's role does not permit the request.
    #[error("this needs the {required} role, and the token's is {actual}")]
    InsufficientRole {
        /// A role that permits the request.
        required: Role,
        /// The token's role.
        actual: Role,
    },
}

impl AccessError {
    /// Returns the status of an HTTP response with this error.
    pub fn get_status(&self) -> StatusCode {
        match self {
            Self::Oidc(stemloop_oidc::Error::Unavailable { .. }) => StatusCode::SERVICE_UNAVAILABLE,
            Self::MissingToken
            | Self::InvalidToken
            | Self::UnknownIssuer
            | Self::Oidc(_)
            | Self::InvalidNameClaim(_) => StatusCode::UNAUTHORIZED,
            Self::NonLoopbackHost
            | Self::NoMatchingRule(_)
            | Self::InvalidNamespace
            | Self::InsufficientRole { .. } => StatusCode::FORBIDDEN,
        }
    }
}

impl From<AccessError> for Status {
    fn from(error: AccessError) -> Self {
        let code = match error.get_status() {
            StatusCode::UNAUTHORIZED => Code::Unauthenticated,
            StatusCode::FORBIDDEN => Code::PermissionDenied,
            _ => Code::Unavailable,
        };
        Self::new(code, error.to_string())
    }
}
