//! Authentication and authorization: TLS, bearer tokens, OIDC, roles, teams, and the table of who may call what.
//!
//! Every request passes through one middleware. It refuses any path that has no entry in the table.

mod access_file;
mod authenticator;
mod claims;
mod data_access;
mod error;
mod middleware;
mod permissions;
mod principal;
mod reloading;
mod request_headers;
mod teams;
mod tls;
mod tokens;

pub use access_file::AccessFile;
pub(crate) use authenticator::Authenticator;
pub(crate) use data_access::DataAccess;
pub use error::{AccessError, CredentialError, InvalidSecretError, TokenLineError};
pub use middleware::authorize_http_request;
pub(crate) use middleware::authorize_request;
pub(crate) use principal::Principal;
pub use stemloop_core::access::Role;
pub(crate) use teams::Team;
pub use tls::TlsConfig;
pub use tokens::{Tokens, generate_secret};
