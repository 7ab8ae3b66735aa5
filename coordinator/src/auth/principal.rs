//! The authenticated identity of a request.

use std::collections::BTreeSet;
use std::time::Duration;

use stemloop_core::Digest;
use stemloop_core::access::Role;
use tonic::Status;

use crate::audit::AuditScope;

/// The maximum length in characters of a name that a client states for itself.
const MAX_CLAIMED_NAME_LENGTH: usize = 100;

/// The identity that the authorization middleware attaches to a request.
#[derive(Clone)]
pub(crate) struct Principal {
    /// The name in the token file, `ISSUER:CLAIM` or `namespace:NAME`. `None` if the tokens have no names.
    pub name: Option<String>,
    pub role: Role,
    /// The teams for which it may submit.
    pub teams: BTreeSet<String>,
    /// The teams whose training data it may read.
    pub data_teams: BTreeSet<String>,
    /// The team that the request names, which need not be one of `teams`.
    pub requested_team: Option<String>,
    /// Lets the handler describe the request in the audit log.
    pub audit: AuditScope,
    pub(super) credential: Credential,
}

/// What a principal was authenticated with.
#[derive(Clone, Copy)]
pub(super) enum Credential {
    /// The coordinator has no authentication.
    None,
    /// The secret with this digest.
    Secret(Digest),
    /// A JWT that is valid until this Unix time.
    Jwt { expiry_time: Duration },
}

impl Principal {
    pub(super) fn new(name: Option<String>, role: Role, credential: Credential) -> Self {
        let (teams, data_teams) = Default::default();
        Self { name, role, teams, data_teams, requested_team: None, audit: AuditScope::default(), credential }
    }

    pub fn from_request<T>(request: &tonic::Request<T>) -> Result<Self, Status> {
        request.extensions().get().cloned().ok_or_else(|| Status::unauthenticated("the request has no principal"))
    }

    /// Returns the token's name, or `claimed_name` if the coordinator has no token file.
    pub fn get_name_or(&self, claimed_name: &str) -> String {
        self.name.clone().unwrap_or_else(|| claimed_name.chars().take(MAX_CLAIMED_NAME_LENGTH).collect())
    }

    /// Returns the name under which the registry and logs list this principal's operations.
    pub fn get_audit_name(&self) -> String {
        self.get_name_or("an admin")
    }

    /// Whether this principal may cancel or delete the attempts of `submitter`.
    pub fn can_modify_attempts_of(&self, submitter: &str) -> bool {
        self.role == Role::Admin || self.name.as_deref() == Some(submitter)
    }
}
