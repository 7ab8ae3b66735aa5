//! The errors of this crate, and the classification of every crate's errors.

use serde::{Deserialize, Serialize};
use stemloop_client::{ConnectionError, Error as ClientError};
use stemloop_core::attempt::AttemptId;
use stemloop_core::error::format_error_chain;
use stemloop_core::model_set::ModelSelectionError;
use stemloop_store::Error as StoreError;

/// A failed operation.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// An operation on the store failed.
    #[error(transparent)]
    Store(#[from] StoreError),
    /// A call to the coordinator failed.
    #[error(transparent)]
    Client(#[from] ClientError),
    /// The coordinator's address or credentials are invalid.
    #[error(transparent)]
    Connection(#[from] ConnectionError),
    /// The latest run was requested, and there is none.
    #[error("there are no runs yet")]
    NoRuns,
    /// The attempt was deleted, or a restarted coordinator lost it.
    #[error("attempt {0} no longer exists")]
    AttemptMissing(AttemptId),
    /// An experiment's name refers to these active runs.
    #[error("name one of {}", .0.join(", "))]
    AmbiguousRun(Vec<String>),
    /// The model has no lineage in the store.
    #[error("{reference}")]
    LineageMissing {
        /// The model's reference.
        reference: String,
        /// The store's error.
        source: StoreError,
    },
    /// The run reached another terminal state than `Cancelled`.
    #[error("the run ended before it could be cancelled")]
    EndedBeforeCancellation,
}

/// What a user can do about an error.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum ErrorKind {
    /// An argument, an experiment or a data file is invalid.
    InvalidInput,
    /// A run, a model or a version does not exist.
    NotFound,
    /// A concurrent change invalidated the request.
    Conflict,
    /// The credentials are missing, or do not permit the request.
    AccessDenied,
    /// The coordinator or the store is unreachable.
    Unavailable,
    /// Any other failure.
    Failed,
}

/// An error in the form in which it crosses into another language or process.
#[derive(Debug, Serialize, Deserialize)]
pub struct ErrorReport {
    /// The kind of the outermost cause that has one.
    pub kind: ErrorKind,
    /// The messages of the error and of its sources.
    pub message: String,
}

impl ErrorReport {
    /// Classifies and formats `error`.
    pub fn from_error(error: &(dyn std::error::Error + 'static)) -> Self {
        let kind = std::iter::successors(Some(error), |&cause| cause.source()).find_map(classify_error);
        Self { kind: kind.unwrap_or(ErrorKind::Failed), message: format_error_chain(error) }
    }
}

/// Returns the kind of `error` itself, or `None` if that is determined by one of its sources.
///
/// A transparent variant does not yield the error that it contains as a source, so those are matched explicitly.
pub fn classify_error(error: &(dyn std::error::Error + 'static)) -> Option<ErrorKind> {
    if let Some(error) = error.downcast_ref() {
        return Some(classify_store_error(error));
    }
    if let Some(error) = error.downcast_ref() {
        return Some(classify_client_error(error));
    }
    if let Some(error) = error.downcast_ref() {
        return Some(classify_operation_error(error));
    }
    if let Some(stemloop_data::Error::Store(error)) = error.downcast_ref() {
        return Some(classify_store_error(error));
    }
    if let Some(stemloop_inference::Error::Store(error)) = error.downcast_ref() {
        return Some(classify_store_error(error));
    }
    let is_invalid_input = error.downcast_ref().is_some_and(stemloop_data::Error::is_invalid_input)
        || error.downcast_ref().is_some_and(stemloop_inference::Error::is_invalid_input)
        || error.is::<ConnectionError>()
        || error.is::<stemloop_config::ConfigError>()
        || error.is::<stemloop_config::LoadError>()
        || error.is::<stemloop_rna::evaluate::MatchError>()
        || error.is::<stemloop_rna::read::Error>()
        || error.is::<ModelSelectionError>();
    is_invalid_input.then_some(ErrorKind::InvalidInput)
}

fn classify_operation_error(error: &Error) -> ErrorKind {
    match error {
        Error::Store(error) | Error::LineageMissing { source: error, .. } => classify_store_error(error),
        Error::Client(error) => classify_client_error(error),
        Error::Connection(_) | Error::AmbiguousRun(_) => ErrorKind::InvalidInput,
        Error::NoRuns => ErrorKind::NotFound,
        Error::AttemptMissing(_) | Error::EndedBeforeCancellation => ErrorKind::Conflict,
    }
}

fn classify_store_error(error: &StoreError) -> ErrorKind {
    match error {
        StoreError::Unreachable(_) => ErrorKind::Unavailable,
        StoreError::Rejected(_) => ErrorKind::AccessDenied,
        StoreError::NotFound(_) => ErrorKind::NotFound,
        StoreError::Conflict(_) => ErrorKind::Conflict,
        _ if error.is_invalid_input() => ErrorKind::InvalidInput,
        _ => ErrorKind::Failed,
    }
}

fn classify_client_error(error: &ClientError) -> ErrorKind {
    match error {
        ClientError::InvalidRequest(_) | ClientError::JobTooLarge { .. } | ClientError::InvalidStoreUrl(_) => {
            ErrorKind::InvalidInput
        }
        ClientError::NotFound(_) => ErrorKind::NotFound,
        ClientError::Conflict(_) => ErrorKind::Conflict,
        ClientError::ResourceExhausted(_) | ClientError::InvalidResponse(_) => ErrorKind::Failed,
        ClientError::AccessDenied(_) => ErrorKind::AccessDenied,
        ClientError::Unavailable(_) | ClientError::Unsupported(_) => ErrorKind::Unavailable,
    }
}
