//! Converts the statuses of stages.

use stemloop_core::cost::CostEstimate;
use stemloop_core::status::{StageState, StageStatus};

use super::error::ConversionError;
use super::field::{
    Result, WireEnum, build_list, convert_enum, convert_field, convert_list, convert_optional, convert_optional_enum,
    convert_required, parse_field, parse_optional, require_field,
};
use crate::generated as proto;

impl From<&StageStatus> for proto::StageStatus {
    fn from(value: &StageStatus) -> Self {
        let StageStatus {
            ref name,
            ref kind,
            state,
            cached,
            ref key,
            ref dependencies,
            ref family,
            max_length,
            pw,
            ref pw_intervals,
            strategy,
            train_records,
            planned_steps,
            steps,
            reused_steps,
            sequences,
            train_seconds,
            device_seconds,
            elapsed_seconds,
            remaining_seconds,
            ref step_seconds,
            ref device,
            loss,
            ref sequences_by_worker,
            ref weights_sha256,
            ref model,
            threshold,
            blend,
            ref metrics,
            ref validations,
            ref loss_curve,
            ref lr_reduction_steps,
            ref notes,
            ref error,
            ref estimate,
        } = *value;
        Self {
            name: name.clone(),
            kind: kind.to_string(),
            state: state.to_wire(),
            cached,
            key: key.as_ref().map(ToString::to_string),
            dependencies: dependencies.clone(),
            family: family.clone(),
            max_length: max_length as u64,
            pw,
            pw_intervals: build_list(pw_intervals),
            strategy: strategy.map(WireEnum::to_wire),
            train_records: train_records as u64,
            planned_steps,
            steps,
            reused_steps,
            sequences,
            train_seconds: Some(train_seconds),
            device_seconds: Some(device_seconds),
            elapsed_seconds,
            remaining_seconds,
            step_seconds: step_seconds.as_ref().map(Into::into),
            device: device.as_ref().map(Into::into),
            loss,
            sequences_by_worker: sequences_by_worker.clone(),
            weights_sha256: weights_sha256.as_ref().map(ToString::to_string),
            model: model.clone(),
            threshold,
            blend,
            metrics: Some(metrics.into()),
            validations: build_list(validations),
            loss_curve: Some(loss_curve.as_slice().into()),
            lr_reduction_steps: lr_reduction_steps.clone(),
            notes: notes.clone(),
            error: error.clone(),
            estimate: estimate.as_ref().map(Into::into),
        }
    }
}

impl TryFrom<proto::StageStatus> for StageStatus {
    type Error = ConversionError;

    fn try_from(message: proto::StageStatus) -> Result<Self> {
        Ok(Self {
            name: message.name,
            kind: parse_field("kind", &message.kind)?,
            state: convert_enum("state", message.state)?,
            cached: message.cached,
            key: parse_optional("key", message.key)?,
            dependencies: message.dependencies,
            family: message.family,
            max_length: convert_field("max_length", message.max_length)?,
            pw: message.pw,
            pw_intervals: convert_list("pw_intervals", message.pw_intervals)?,
            strategy: convert_optional_enum("strategy", message.strategy)?,
            train_records: convert_field("train_records", message.train_records)?,
            planned_steps: message.planned_steps,
            steps: message.steps,
            reused_steps: message.reused_steps,
            sequences: message.sequences,
            train_seconds: require_field("train_seconds", message.train_seconds)?,
            device_seconds: require_field("device_seconds", message.device_seconds)?,
            elapsed_seconds: message.elapsed_seconds,
            remaining_seconds: message.remaining_seconds,
            step_seconds: convert_optional("step_seconds", message.step_seconds)?,
            device: convert_optional("device", message.device)?,
            loss: message.loss,
            sequences_by_worker: message.sequences_by_worker,
            weights_sha256: parse_optional("weights_sha256", message.weights_sha256)?,
            model: message.model,
            threshold: message.threshold,
            blend: message.blend,
            metrics: convert_required("metrics", message.metrics)?,
            validations: convert_list("validations", message.validations)?,
            loss_curve: convert_required("loss_curve", message.loss_curve)?,
            lr_reduction_steps: message.lr_reduction_steps,
            notes: message.notes,
            error: message.error,
            estimate: convert_optional("estimate", message.estimate)?,
        })
    }
}

impl WireEnum for StageState {
    fn to_wire(self) -> i32 {
        let value = match self {
            Self::Blocked => proto::StageState::Blocked,
            Self::Queued => proto::StageState::Queued,
            Self::Running => proto::StageState::Running,
            Self::Done => proto::StageState::Done,
            Self::Failed => proto::StageState::Failed,
            Self::Cancelled => proto::StageState::Cancelled,
        };
        value.into()
    }
}

impl From<&[f64; 2]> for proto::Interval {
    fn from(&[low, high]: &[f64; 2]) -> Self {
        Self { low: Some(low), high: Some(high) }
    }
}

impl TryFrom<proto::Interval> for [f64; 2] {
    type Error = ConversionError;

    fn try_from(message: proto::Interval) -> Result<Self> {
        Ok([require_field("low", message.low)?, require_field("high", message.high)?])
    }
}

impl From<&CostEstimate> for proto::CostEstimate {
    fn from(value: &CostEstimate) -> Self {
        let CostEstimate { train_seconds, input_seconds, seconds, bytes, max_workers } = *value;
        Self {
            train_seconds: Some(train_seconds),
            input_seconds: Some(input_seconds),
            seconds: Some(seconds),
            bytes,
            max_workers: max_workers as u64,
        }
    }
}

impl TryFrom<proto::CostEstimate> for CostEstimate {
    type Error = ConversionError;

    fn try_from(message: proto::CostEstimate) -> Result<Self> {
        Ok(Self {
            train_seconds: require_field("train_seconds", message.train_seconds)?,
            input_seconds: require_field("input_seconds", message.input_seconds)?,
            seconds: require_field("seconds", message.seconds)?,
            bytes: message.bytes,
            max_workers: convert_field("max_workers", message.max_workers)?,
        })
    }
}
