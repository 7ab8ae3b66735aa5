//! OpenID Connect, on `jsonwebtoken` and `oauth2`.
//!
//! - [`Provider`] makes the HTTP requests to one issuer, and discovers its endpoints.
//! - [`TokenVerifier`] checks that issuer's tokens against its cached signing keys.
//! - [`OAuthClient`] obtains and refreshes ID tokens, by the authorization code flow or the device flow.

mod error;
mod oauth_client;
mod provider;
mod signature;
mod verifier;

pub use error::Error;
pub use oauth_client::{AuthorizationRequest, DeviceAuthorization, OAuthClient, TokenSet};
pub use provider::{Provider, ProviderConfig};
pub use verifier::{TokenVerifier, VerifiedToken, read_unverified_issuer};
