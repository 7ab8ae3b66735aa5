//! The audit log: [`RequestAudit`] decides what a request leaves in it, and [`AuditLog`] writes it to the store.

mod request;
mod writer;

pub(crate) use request::{AuditScope, RequestAudit};
pub(crate) use writer::AuditLog;
