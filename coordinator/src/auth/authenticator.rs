//! Turns bearer tokens into principals.

use std::sync::{Arc, LazyLock};

use stemloop_config::access::{AccessConfig, NAMESPACE_PRINCIPAL_PREFIX, SignInConfig};
use stemloop_core::Digest;
use stemloop_core::access::Role;
use stemloop_core::identifier::is_valid_identifier;
use stemloop_oidc::{Provider, read_unverified_issuer};
use tonic::Status;

use super::access_file::AccessFile;
use super::claims::map_claims;
use super::error::AccessError;
use super::principal::{Credential, Principal};
use super::tokens::Tokens;
use crate::clock::get_unix_time;

/// The token file and the access file of a coordinator. Clones share their state.
#[derive(Clone)]
pub(crate) struct Authenticator {
    tokens: Option<Tokens>,
    access_file: Option<Arc<AccessFile>>,
}

impl Authenticator {
    pub fn new(tokens: Option<Tokens>, access_file: Option<AccessFile>) -> Self {
        Self { tokens, access_file: access_file.map(Arc::new) }
    }

    /// Whether callers need a token. Otherwise each is an admin.
    pub fn is_enabled(&self) -> bool {
        self.tokens.is_some() || self.access_file.is_some()
    }

    /// Returns the current contents of the access file. Without one, there are no teams and no issuers.
    pub fn get_config(&self) -> Arc<AccessConfig> {
        static EMPTY_CONFIG: LazyLock<Arc<AccessConfig>> = LazyLock::new(Arc::default);
        self.access_file.as_ref().map_or_else(|| EMPTY_CONFIG.clone(), |file| file.get_config())
    }

    /// Returns the number of times that the token file has been reloaded.
    pub fn get_token_revision(&self) -> u64 {
        self.tokens.as_ref().map_or(0, Tokens::get_revision)
    }

    /// Returns the provider with which people sign in, and its clients.
    pub fn find_sign_in_provider(&self) -> Option<(Arc<Provider>, SignInConfig)> {
        let file = self.access_file.as_ref()?;
        let config = file.get_config();
        let (issuer, sign_in) = config.issuers.iter().find_map(|issuer| Some((issuer, issuer.sign_in.clone()?)))?;
        Some((file.get_verifier(issuer).get_provider().clone(), sign_in))
    }

    /// Accepts a secret of the token file, or a JWT of one of the issuers.
    pub async fn authenticate_token(&self, token: &str) -> Result<Principal, AccessError> {
        let config = self.get_config();
        let digest = Digest::from_content(token.as_bytes());
        if let Some(principal) = self.tokens.as_ref().and_then(|tokens| tokens.find_principal(digest)) {
            return Ok(add_listed_teams(principal, &config));
        }
        let Some((file, url)) = self.access_file.as_ref().zip(read_unverified_issuer(token)) else {
            return Err(AccessError::InvalidToken);
        };
        let issuer = config.issuers.iter().find(|issuer| issuer.url == url).ok_or(AccessError::UnknownIssuer)?;
        let verified_token = file.get_verifier(issuer).verify_token(token, &issuer.audiences).await?;
        Ok(add_listed_teams(map_claims(issuer, &verified_token)?, &config))
    }

    /// Returns the principal of the Kubernetes `namespace`, on whose behalf `controller` makes a request.
    pub fn impersonate_namespace(&self, controller: &Principal, namespace: &str) -> Result<Principal, AccessError> {
        if !controller.role.includes(Role::Controller) {
            return Err(AccessError::InsufficientRole { required: Role::Controller, actual: controller.role });
        }
        if !is_valid_identifier(namespace) {
            return Err(AccessError::InvalidNamespace);
        }
        let config = self.get_config();
        let owners = config.teams.iter().filter(|(_, team)| team.namespaces.iter().any(|name| name == namespace));
        let name = format!("{NAMESPACE_PRINCIPAL_PREFIX}:{namespace}");
        Ok(Principal {
            teams: owners.map(|(name, _)| name.clone()).collect(),
            ..Principal::new(Some(name), Role::Submitter, controller.credential)
        })
    }

    /// Fails if the token of `principal` is no longer valid. Streams call this, since they outlive their request.
    pub fn check_not_revoked(&self, principal: &Principal) -> Result<(), Status> {
        match principal.credential {
            Credential::Secret(digest) => {
                let current = self.tokens.as_ref().and_then(|tokens| tokens.find_principal(digest));
                if current.is_none_or(|current| current.role != principal.role) {
                    return Err(Status::unauthenticated("the token has been revoked"));
                }
            }
            // With this code, the client reconnects, and sends its current token.
            Credential::Jwt { expiry_time } if get_unix_time() > expiry_time => {
                return Err(Status::unavailable("the stream's token has expired"));
            }
            Credential::Jwt { .. } | Credential::None => {}
        }
        Ok(())
    }
}

/// Adds the teams that list the name of `principal` in `members` or `data_readers`.
fn add_listed_teams(mut principal: Principal, config: &AccessConfig) -> Principal {
    let Some(name) = &principal.name else { return principal };
    for (team_name, team) in &config.teams {
        principal.teams.extend(team.members.contains(name).then(|| team_name.clone()));
        principal.data_teams.extend(team.data_readers.contains(name).then(|| team_name.clone()));
    }
    principal
}
