//! The audit record of one request.

use std::net::IpAddr;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use axum::extract::Request;
use axum::response::Response;
use stemloop_core::access::Role;
use stemloop_core::audit::{AuditEvent, AuditOutcome};
use tonic::transport::server::{TcpConnectInfo, TlsConnectInfo};
use tonic::{Code, Status};

use super::writer::AuditLog;

/// Longer text is truncated, since a client chooses much of it.
const MAX_TEXT_LENGTH: usize = 500;

/// The action of each gRPC method and HTTP route that changes something, by the last segment of its path.
fn find_action(path: &str) -> Option<&'static str> {
    Some(match path.rsplit('/').next()? {
        "Submit" | "SubmitExperiment" => "submit",
        "CancelRun" | "cancel" => "cancel",
        "DeleteRun" => "delete_run",
        "DeleteModel" => "delete_model",
        "Promote" | "promote" => "promote",
        "RollBack" | "rollback" => "rollback",
        "SetPolicy" => "set_policy",
        "PutObject" => UPLOAD_ACTION,
        "DeleteObject" => "delete_object",
        "OpenSession" => "connect_worker",
        "redeem" => "sign_in",
        _ => return None,
    })
}

const UPLOAD_ACTION: &str = "upload";

#[derive(Default)]
struct ScopeState {
    event: AuditEvent,
    role: Option<Role>,
}

/// Lets the middleware and the handler fill in the record of a request. Clones share their state.
#[derive(Clone, Default)]
pub(crate) struct AuditScope(Arc<Mutex<ScopeState>>);

impl AuditScope {
    pub fn set_actor(&self, name: Option<&str>, role: Role) {
        let mut state = self.lock_state();
        state.event.actor = name.map(str::to_owned);
        state.role = Some(role);
    }

    pub fn set_team(&self, team: &str) {
        self.lock_state().event.team = Some(team.to_owned());
    }

    pub fn set_target(&self, target: &str) {
        self.lock_state().event.target = Some(truncate_text(target));
    }

    /// Describes the result. A failure's message replaces it.
    pub fn set_detail(&self, detail: &str) {
        self.lock_state().event.detail = Some(truncate_text(detail));
    }

    fn lock_state(&self) -> MutexGuard<'_, ScopeState> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Records a request if it is refused or changes something, even if it is dropped before its response.
pub(crate) struct RequestAudit {
    log: AuditLog,
    scope: AuditScope,
    path: String,
    address: Option<IpAddr>,
    has_response: bool,
}

impl RequestAudit {
    pub fn new(log: AuditLog, request: &Request) -> Self {
        let extensions = request.extensions();
        let tls_connection = extensions.get::<TlsConnectInfo<TcpConnectInfo>>().map(TlsConnectInfo::get_ref);
        let peer = tls_connection.or(extensions.get()).and_then(TcpConnectInfo::remote_addr);
        let address = peer.map(|peer| peer.ip().to_canonical());
        Self {
            log,
            scope: AuditScope::default(),
            path: truncate_text(request.uri().path()),
            address,
            has_response: false,
        }
    }

    pub fn get_scope(&self) -> &AuditScope {
        &self.scope
    }

    /// Returns `response`. If it confirms a change other than an upload, the record is in the store by then.
    pub async fn record_response(mut self, response: Response) -> Response {
        self.has_response = true;
        let status =
            response.extensions().get::<Status>().cloned().or_else(|| Status::from_header_map(response.headers()));
        let outcome = match status.as_ref().map_or(Code::Ok, Status::code) {
            Code::Unauthenticated | Code::PermissionDenied => AuditOutcome::Refused,
            Code::Ok if response.status().is_success() => AuditOutcome::Succeeded,
            _ => AuditOutcome::Failed,
        };
        if let Some(status) = status.filter(|_| outcome != AuditOutcome::Succeeded) {
            self.scope.set_detail(status.message());
        }
        let is_worker = self.scope.lock_state().role == Some(Role::Worker);
        match self.create_event(outcome) {
            Some(event) if outcome == AuditOutcome::Succeeded && event.action != UPLOAD_ACTION && !is_worker => {
                self.log.record_durably(event).await;
            }
            Some(event) => self.log.record_event(event),
            None => {}
        }
        response
    }

    /// Returns `None` for a permitted read, and for the checkpoints and weights that workers write and delete.
    fn create_event(&self, outcome: AuditOutcome) -> Option<AuditEvent> {
        let state = self.scope.lock_state();
        let is_worker_storage = state.role == Some(Role::Worker) && self.path.ends_with("Object");
        let action = match find_action(&self.path) {
            action if outcome == AuditOutcome::Refused => action.unwrap_or(&self.path),
            action => action.filter(|_| !is_worker_storage)?,
        };
        let address = self.address.map(|address| address.to_string());
        Some(AuditEvent { action: action.to_owned(), address, outcome, ..state.event.clone() })
    }
}

impl Drop for RequestAudit {
    fn drop(&mut self) {
        if !self.has_response
            && let Some(event) = self.create_event(AuditOutcome::Interrupted)
        {
            self.log.record_event(event);
        }
    }
}

fn truncate_text(text: &str) -> String {
    text.chars().take(MAX_TEXT_LENGTH).collect()
}
