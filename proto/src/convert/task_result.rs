//! Converts the results that workers return to the coordinator.

use stemloop_core::protocol::{
    FailureKind, FinalizeResult, HealthCheckResult, MetricSums, ReplicaState, TaskFailure, TaskOutcome, TaskResult,
    TrainResult, ValidationResult,
};

use super::error::ConversionError;
use super::field::{
    Result, WireEnum, build_list, build_map, convert_enum, convert_field, convert_list, convert_map, convert_required,
    parse_field, parse_optional, require_field,
};
use crate::generated as proto;
use crate::generated::task_result::Outcome;

impl From<&TaskResult> for proto::TaskResult {
    fn from(value: &TaskResult) -> Self {
        let TaskResult { task_id, ref outcome } = *value;
        let outcome = match outcome {
            TaskOutcome::ReplicaState(state) => Outcome::ReplicaState(state.into()),
            TaskOutcome::Train(result) => Outcome::Train(result.into()),
            TaskOutcome::Validation(result) => Outcome::Validation(result.into()),
            TaskOutcome::Finalize(result) => Outcome::Finalize(result.into()),
            TaskOutcome::HealthCheck(result) => Outcome::HealthCheck(result.into()),
            TaskOutcome::Shard(result) => Outcome::Shard(result.into()),
            TaskOutcome::Failure(failure) => Outcome::Failure(failure.into()),
        };
        Self { task_id, outcome: Some(outcome) }
    }
}

impl TryFrom<proto::TaskResult> for TaskResult {
    type Error = ConversionError;

    fn try_from(message: proto::TaskResult) -> Result<Self> {
        let outcome = match require_field("outcome", message.outcome)? {
            Outcome::ReplicaState(state) => TaskOutcome::ReplicaState(convert_field("replica_state", state)?),
            Outcome::Train(result) => TaskOutcome::Train(convert_field("train", result)?),
            Outcome::Validation(result) => TaskOutcome::Validation(convert_field("validation", result)?),
            Outcome::Finalize(result) => TaskOutcome::Finalize(convert_field("finalize", result)?),
            Outcome::HealthCheck(result) => TaskOutcome::HealthCheck(convert_field("health_check", result)?),
            Outcome::Shard(result) => TaskOutcome::Shard(result.into()),
            Outcome::Failure(failure) => TaskOutcome::Failure(convert_field("failure", failure)?),
        };
        Ok(Self { task_id: message.task_id, outcome })
    }
}

impl From<&ReplicaState> for proto::ReplicaState {
    fn from(value: &ReplicaState) -> Self {
        let ReplicaState { step, ref progress, ref weights_sha256, divergence_detected } = *value;
        Self {
            step,
            progress: Some(progress.into()),
            weights_sha256: weights_sha256.as_ref().map(ToString::to_string),
            divergence_detected,
        }
    }
}

impl TryFrom<proto::ReplicaState> for ReplicaState {
    type Error = ConversionError;

    fn try_from(message: proto::ReplicaState) -> Result<Self> {
        Ok(Self {
            step: message.step,
            progress: convert_required("progress", message.progress)?,
            weights_sha256: parse_optional("weights_sha256", message.weights_sha256)?,
            divergence_detected: message.divergence_detected,
        })
    }
}

impl From<&TrainResult> for proto::TrainResult {
    fn from(value: &TrainResult) -> Self {
        let TrainResult {
            loss,
            sequence_count,
            cost,
            compute_seconds,
            input_wait_seconds,
            all_reduce_seconds,
            update_seconds,
        } = *value;
        Self {
            loss: Some(loss),
            sequence_count,
            cost: Some(cost),
            compute_seconds: Some(compute_seconds),
            input_wait_seconds: Some(input_wait_seconds),
            all_reduce_seconds: Some(all_reduce_seconds),
            update_seconds: Some(update_seconds),
        }
    }
}

impl TryFrom<proto::TrainResult> for TrainResult {
    type Error = ConversionError;

    fn try_from(message: proto::TrainResult) -> Result<Self> {
        Ok(Self {
            loss: require_field("loss", message.loss)?,
            sequence_count: message.sequence_count,
            cost: require_field("cost", message.cost)?,
            compute_seconds: require_field("compute_seconds", message.compute_seconds)?,
            input_wait_seconds: require_field("input_wait_seconds", message.input_wait_seconds)?,
            all_reduce_seconds: require_field("all_reduce_seconds", message.all_reduce_seconds)?,
            update_seconds: require_field("update_seconds", message.update_seconds)?,
        })
    }
}

impl From<&ValidationResult> for proto::ValidationResult {
    fn from(value: &ValidationResult) -> Self {
        let ValidationResult { ref sums_by_decoding, ref weights_sha256 } = *value;
        Self { sums_by_decoding: build_list(sums_by_decoding), weights_sha256: weights_sha256.to_string() }
    }
}

impl TryFrom<proto::ValidationResult> for ValidationResult {
    type Error = ConversionError;

    fn try_from(message: proto::ValidationResult) -> Result<Self> {
        Ok(Self {
            sums_by_decoding: convert_list("sums_by_decoding", message.sums_by_decoding)?,
            weights_sha256: parse_field("weights_sha256", &message.weights_sha256)?,
        })
    }
}

impl From<&FinalizeResult> for proto::FinalizeResult {
    fn from(value: &FinalizeResult) -> Self {
        let FinalizeResult { ref weights_sha256, ref sums_by_family } = *value;
        Self { weights_sha256: weights_sha256.to_string(), sums_by_family: build_map(sums_by_family) }
    }
}

impl TryFrom<proto::FinalizeResult> for FinalizeResult {
    type Error = ConversionError;

    fn try_from(message: proto::FinalizeResult) -> Result<Self> {
        Ok(Self {
            weights_sha256: parse_field("weights_sha256", &message.weights_sha256)?,
            sums_by_family: convert_map("sums_by_family", message.sums_by_family)?,
        })
    }
}

impl From<&HealthCheckResult> for proto::HealthCheckResult {
    fn from(value: &HealthCheckResult) -> Self {
        let HealthCheckResult { bytes, seconds } = *value;
        Self { bytes, seconds: Some(seconds) }
    }
}

impl TryFrom<proto::HealthCheckResult> for HealthCheckResult {
    type Error = ConversionError;

    fn try_from(message: proto::HealthCheckResult) -> Result<Self> {
        Ok(Self { bytes: message.bytes, seconds: require_field("seconds", message.seconds)? })
    }
}

impl From<&MetricSums> for proto::MetricSums {
    fn from(value: &MetricSums) -> Self {
        let MetricSums { record_count, loss, f1, precision, recall } = *value;
        Self { record_count, loss, f1, precision, recall }
    }
}

impl TryFrom<proto::MetricSums> for MetricSums {
    type Error = ConversionError;

    fn try_from(message: proto::MetricSums) -> Result<Self> {
        Ok(Self {
            record_count: message.record_count,
            loss: message.loss,
            f1: message.f1,
            precision: message.precision,
            recall: message.recall,
        })
    }
}

impl From<&TaskFailure> for proto::TaskFailure {
    fn from(value: &TaskFailure) -> Self {
        let TaskFailure { kind, ref message } = *value;
        Self { kind: kind.to_wire(), message: message.clone() }
    }
}

impl TryFrom<proto::TaskFailure> for TaskFailure {
    type Error = ConversionError;

    fn try_from(message: proto::TaskFailure) -> Result<Self> {
        Ok(Self { kind: convert_enum("kind", message.kind)?, message: message.message })
    }
}

impl WireEnum for FailureKind {
    fn to_wire(self) -> i32 {
        let value = match self {
            Self::Internal => proto::FailureKind::Internal,
            Self::Collective => proto::FailureKind::Collective,
            Self::Diverged => proto::FailureKind::Diverged,
            Self::StoreUnreachable => proto::FailureKind::StoreUnreachable,
            Self::CorruptInitialWeights => proto::FailureKind::CorruptInitialWeights,
            Self::NonFinite => proto::FailureKind::NonFinite,
            Self::OutOfMemory => proto::FailureKind::OutOfMemory,
            Self::DiskFull => proto::FailureKind::DiskFull,
            Self::Device => proto::FailureKind::Device,
            Self::CorruptCollective => proto::FailureKind::CorruptCollective,
        };
        value.into()
    }
}
