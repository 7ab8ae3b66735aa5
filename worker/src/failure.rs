//! Converts errors to the [`TaskFailure`]s from which the scheduler decides how to recover.

use stemloop_core::error::format_error_chain;
use stemloop_core::protocol::{FailureKind, TaskFailure};
use stemloop_model::Error as ModelError;
use stemloop_store::Error as StoreError;

/// The maximum number of record IDs in a message.
const MAX_LISTED_RECORDS: usize = 16;

/// Returns a failure that a retry would repeat.
pub(crate) fn from_internal_error(message: impl Into<String>) -> TaskFailure {
    TaskFailure::new(FailureKind::Internal, message)
}

pub(crate) fn from_store_error(error: StoreError) -> TaskFailure {
    let kind = match error {
        StoreError::Unreachable(_) => FailureKind::StoreUnreachable,
        StoreError::StorageFull(_) => FailureKind::DiskFull,
        _ => FailureKind::Internal,
    };
    TaskFailure::new(kind, format_error_chain(&error))
}

pub(crate) fn from_model_error(error: ModelError) -> TaskFailure {
    let kind = match error {
        ModelError::Aborted | ModelError::Collective(_) => FailureKind::Collective,
        ModelError::CorruptCollective(_) => FailureKind::CorruptCollective,
        ModelError::Device(_) => FailureKind::Device,
        ModelError::Diverged => FailureKind::Diverged,
        ModelError::NonFinite { .. } => FailureKind::NonFinite,
        ModelError::OutOfMemory { .. } => FailureKind::OutOfMemory,
        ModelError::InvalidArgument(_)
        | ModelError::InvalidCheckpoint(_)
        | ModelError::Setup(_)
        | ModelError::Backend(_) => FailureKind::Internal,
    };
    TaskFailure::new(kind, format_error_chain(&error))
}

/// Like [`from_model_error`], but names the records of the micro-batches that failed.
///
/// `phase` says when, as in `at step 3`. `list_record_ids` returns the IDs of the micro-batch with a given index.
pub(crate) fn from_micro_batch_error(
    error: ModelError,
    phase: &str,
    list_record_ids: impl Fn(usize) -> Vec<String>,
) -> TaskFailure {
    match error {
        ModelError::NonFinite { micro_batches } => {
            let record_ids: Vec<String> = micro_batches.into_iter().flat_map(list_record_ids).collect();
            from_non_finite_loss(phase, &record_ids)
        }
        ModelError::OutOfMemory { micro_batch, source } => {
            let records = format_record_ids(&micro_batch.map(list_record_ids).unwrap_or_default());
            let cause = format_error_chain(&source);
            let hint = "lower `data.length.max` or `micro_batch_cells`";
            TaskFailure::new(FailureKind::OutOfMemory, format!("out of memory {phase}{records}: {cause}; {hint}"))
        }
        other => from_model_error(other),
    }
}

pub(crate) fn from_non_finite_loss(phase: &str, record_ids: &[String]) -> TaskFailure {
    let records = format_record_ids(record_ids);
    let message = format!("the loss or its gradient is not finite {phase}{records}; lower `lr`");
    TaskFailure::new(FailureKind::NonFinite, message)
}

fn format_record_ids(ids: &[String]) -> String {
    match ids.len() {
        0 => String::new(),
        1..=MAX_LISTED_RECORDS => format!(", on records {}", ids.join(", ")),
        count => {
            format!(", on records {} and {} more", ids[..MAX_LISTED_RECORDS].join(", "), count - MAX_LISTED_RECORDS)
        }
    }
}
