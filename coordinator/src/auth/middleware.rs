//! The middleware that authenticates each request, applies the authorization table, and writes the audit log.

use axum::body::Body;
use axum::extract::{Request, State};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use stemloop_core::Digest;
use stemloop_core::access::Role;
use stemloop_core::identifier::is_valid_identifier;
use stemloop_core::protocol::get_version;
use stemloop_proto::{NAMESPACE_HEADER, TEAM_HEADER};
use tonic::Status;

use super::authenticator::Authenticator;
use super::error::AccessError;
use super::permissions::{AccessRule, find_access_rule};
use super::principal::{Credential, Principal};
use super::request_headers::{check_loopback_host, get_bearer_token, get_header, is_cross_origin, is_grpc_request};
use super::tokens::Tokens;
use crate::audit::{AuditLog, AuditScope, RequestAudit};
use crate::http::HttpError;

/// Checks that the token of `request` includes `role`. Without `tokens`, it checks that the host is a loopback address.
pub fn authorize_http_request(tokens: Option<&Tokens>, request: &Request, role: Role) -> Result<(), AccessError> {
    let Some(tokens) = tokens else { return check_loopback_host(request) };
    let digest = Digest::from_content(get_bearer_token(request)?.as_bytes());
    check_role(&tokens.find_principal(digest).ok_or(AccessError::InvalidToken)?, &[role])
}

/// Passes an authorized request on, with its [`AuditScope`], and its [`Principal`] unless the path is public.
///
/// Without authentication, every gRPC client is an admin, and so is every HTTP client that addresses a loopback host.
pub(crate) async fn authorize_request(
    State((authenticator, audit_log)): State<(Authenticator, AuditLog)>,
    mut request: Request,
    next: Next,
) -> Response {
    let audit = RequestAudit::new(audit_log, &request);
    request.extensions_mut().insert(audit.get_scope().clone());
    // The body is not `Sync`, so it cannot be borrowed across an `await`.
    let (parts, body) = request.into_parts();
    let mut head = Request::from_parts(parts, ());
    let response = match check_access(&authenticator, &head, audit.get_scope()).await {
        Ok(principal) => {
            if let Some(principal) = principal {
                head.extensions_mut().insert(principal);
            }
            next.run(head.map(|()| body)).await
        }
        Err(status) if is_grpc_request(&head) => status.into_http::<Body>(),
        Err(status) => HttpError::from(status).into_response(),
    };
    audit.record_response(response).await
}

/// Returns `None` for a public path.
async fn check_access(
    authenticator: &Authenticator,
    request: &Request<()>,
    audit: &AuditScope,
) -> Result<Option<Principal>, Status> {
    if !request.method().is_safe() && is_cross_origin(request) {
        return Err(Status::permission_denied("a web page of another origin may not change anything"));
    }
    let rule = find_access_rule(request.uri().path());
    if rule == Some(AccessRule::Public) {
        if !authenticator.is_enabled() && !request.method().is_safe() && !is_grpc_request(request) {
            check_loopback_host(request)?;
        }
        return Ok(None);
    }
    // Authentication comes first, so that an anonymous client cannot tell which paths exist.
    let mut principal = authenticate_request(authenticator, request).await?;
    audit.set_actor(principal.name.as_deref(), principal.role);
    if let Some(namespace) = get_header(request, NAMESPACE_HEADER) {
        principal = authenticator.impersonate_namespace(&principal, namespace)?;
        audit.set_actor(principal.name.as_deref(), principal.role);
    }
    let Some(AccessRule::AnyRole(roles)) = rule else {
        let message = format!("the coordinator, version {}, has no such method or path", get_version());
        return Err(Status::unimplemented(message));
    };
    check_role(&principal, roles)?;
    let requested_team = get_header(request, TEAM_HEADER).map(str::to_owned);
    if requested_team.as_deref().is_some_and(|name| !is_valid_identifier(name)) {
        return Err(Status::invalid_argument("the team's name must consist of letters, digits, `.`, `_` and `-`"));
    }
    Ok(Some(Principal { requested_team, audit: audit.clone(), ..principal }))
}

async fn authenticate_request(authenticator: &Authenticator, request: &Request<()>) -> Result<Principal, AccessError> {
    if authenticator.is_enabled() {
        return authenticator.authenticate_token(get_bearer_token(request)?).await;
    }
    if !is_grpc_request(request) {
        check_loopback_host(request)?;
    }
    Ok(Principal::new(None, Role::Admin, Credential::None))
}

fn check_role(principal: &Principal, roles: &[Role]) -> Result<(), AccessError> {
    if !roles.iter().any(|&role| principal.role.includes(role)) {
        return Err(AccessError::InsufficientRole { required: roles[0], actual: principal.role });
    }
    Ok(())
}
