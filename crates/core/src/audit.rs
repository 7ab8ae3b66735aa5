//! The records of the audit log.

use serde::{Deserialize, Serialize};

/// One change or refusal.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct AuditRecord {
    /// When it happened, as a Unix timestamp in microseconds.
    pub timestamp_micros: u64,
    /// Who did what, and with which outcome.
    #[serde(flatten)]
    pub event: AuditEvent,
    /// The number of identical events that were written together. The timestamp is that of the first.
    pub count: u64,
}

/// The content of an [`AuditRecord`].
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct AuditEvent {
    /// The authenticated name; `None` if the caller had none, or the coordinator acted by itself.
    pub actor: Option<String>,
    /// The team for which the actor acted.
    pub team: Option<String>,
    /// The IP address of the connection's peer, which may be a proxy.
    pub address: Option<String>,
    /// The kind of change, as in `promote`, or the path of a refused read.
    pub action: String,
    /// The run, model or object that it applies to.
    pub target: Option<String>,
    /// Whether it took effect.
    pub outcome: AuditOutcome,
    /// Its result, or why it did not take effect.
    pub detail: Option<String>,
}

/// The outcome of an [`AuditEvent`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, strum::Display, strum::EnumString)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum AuditOutcome {
    /// It took effect.
    #[default]
    Succeeded,
    /// The caller lacked a valid token or a permission, or exceeded a limit of its team.
    Refused,
    /// The request was invalid, or could not be executed.
    Failed,
    /// The caller disconnected before the response, so it may have taken effect.
    Interrupted,
}
