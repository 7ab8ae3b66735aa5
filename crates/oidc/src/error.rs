//! The errors of this crate. No message contains a token or a secret.

/// A token was not accepted, or could not be obtained.
#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    /// The provider is unreachable, or its response is invalid. A retry may succeed.
    #[error("the identity provider {issuer} is unavailable: {cause}")]
    Unavailable {
        /// The issuer's URL.
        issuer: String,
        /// The failure, with its chain of causes.
        cause: String,
    },
    /// The provider answered with this OAuth error.
    #[error("the identity provider refused the request: {0}")]
    Refused(String),
    /// The provider's metadata or response lacks this field.
    #[error("the identity provider does not supply `{0}`")]
    Unsupported(&'static str),
    /// The token's `exp` has passed.
    #[error("the token has expired")]
    Expired,
    /// The token is invalid for this reason.
    #[error("the token is invalid: {0}")]
    InvalidToken(String),
}
