//! Converts metrics, training histories and telemetry.

use stemloop_core::metrics::{EvaluationSplit, Metric, MetricName, Metrics, Scores};
use stemloop_core::results::{History, LossSample, Validation};
use stemloop_core::telemetry::{DeviceUsage, StageTelemetry, StepSeconds};

use super::error::ConversionError;
use super::field::{
    Result, WireEnum, build_list, build_map, check_length, check_optional_finite, convert_enum, convert_list,
    convert_map, convert_optional, convert_required, require_field,
};
use crate::generated as proto;

impl From<&Scores> for proto::Scores {
    fn from(value: &Scores) -> Self {
        let Scores { record_count, loss, f1, precision, recall } = *value;
        Self { record_count, loss: Some(loss), f1: Some(f1), precision: Some(precision), recall: Some(recall) }
    }
}

impl TryFrom<proto::Scores> for Scores {
    type Error = ConversionError;

    fn try_from(message: proto::Scores) -> Result<Self> {
        Ok(Self {
            record_count: message.record_count,
            loss: require_field("loss", message.loss)?,
            f1: require_field("f1", message.f1)?,
            precision: require_field("precision", message.precision)?,
            recall: require_field("recall", message.recall)?,
        })
    }
}

impl From<&Metrics> for proto::Metrics {
    fn from(value: &Metrics) -> Self {
        let Metrics { ref valid, ref test, ref test_by_family } = *value;
        Self {
            valid: valid.as_ref().map(Into::into),
            test: test.as_ref().map(Into::into),
            test_by_family: build_map(test_by_family),
        }
    }
}

impl TryFrom<proto::Metrics> for Metrics {
    type Error = ConversionError;

    fn try_from(message: proto::Metrics) -> Result<Self> {
        Ok(Self {
            valid: convert_optional("valid", message.valid)?,
            test: convert_optional("test", message.test)?,
            test_by_family: convert_map("test_by_family", message.test_by_family)?,
        })
    }
}

impl From<&Metric> for proto::Metric {
    fn from(value: &Metric) -> Self {
        let Metric { split, name } = *value;
        Self { split: split.to_wire(), name: name.to_wire() }
    }
}

impl TryFrom<proto::Metric> for Metric {
    type Error = ConversionError;

    fn try_from(message: proto::Metric) -> Result<Self> {
        Ok(Self { split: convert_enum("split", message.split)?, name: convert_enum("name", message.name)? })
    }
}

impl WireEnum for EvaluationSplit {
    fn to_wire(self) -> i32 {
        let value = match self {
            Self::Valid => proto::EvaluationSplit::Valid,
            Self::Test => proto::EvaluationSplit::Test,
        };
        value.into()
    }
}

impl WireEnum for MetricName {
    fn to_wire(self) -> i32 {
        let value = match self {
            Self::F1 => proto::MetricName::F1,
            Self::Precision => proto::MetricName::Precision,
            Self::Recall => proto::MetricName::Recall,
        };
        value.into()
    }
}

impl From<&Validation> for proto::Validation {
    fn from(value: &Validation) -> Self {
        let Validation { step, ref decoding, ref scores } = *value;
        Self { step, decoding: Some(decoding.into()), scores: Some(scores.into()) }
    }
}

impl TryFrom<proto::Validation> for Validation {
    type Error = ConversionError;

    fn try_from(message: proto::Validation) -> Result<Self> {
        Ok(Self {
            step: message.step,
            decoding: convert_required("decoding", message.decoding)?,
            scores: convert_required("scores", message.scores)?,
        })
    }
}

impl From<&[LossSample]> for proto::LossCurve {
    fn from(samples: &[LossSample]) -> Self {
        let (steps, losses, learning_rates) =
            samples.iter().map(|&LossSample { step, loss, learning_rate }| (step, loss, learning_rate)).collect();
        Self { steps, losses, learning_rates }
    }
}

impl TryFrom<proto::LossCurve> for Vec<LossSample> {
    type Error = ConversionError;

    fn try_from(message: proto::LossCurve) -> Result<Self> {
        let proto::LossCurve { steps, losses, learning_rates } = message;
        check_length("losses", losses.len(), steps.len())?;
        check_length("learning_rates", learning_rates.len(), steps.len())?;
        let rows = steps.into_iter().zip(losses).zip(learning_rates);
        Ok(rows.map(|((step, loss), learning_rate)| LossSample { step, loss, learning_rate }).collect())
    }
}

impl From<&History> for proto::History {
    fn from(value: &History) -> Self {
        let History {
            ref validations,
            ref loss_curve,
            train_seconds,
            device_seconds,
            ref sequences_by_worker,
            ref telemetry,
            reused_steps,
        } = *value;
        Self {
            validations: build_list(validations),
            loss_curve: Some(loss_curve.as_slice().into()),
            train_seconds: Some(train_seconds),
            device_seconds: Some(device_seconds),
            sequences_by_worker: sequences_by_worker.clone(),
            telemetry: Some(telemetry.into()),
            reused_steps,
        }
    }
}

impl TryFrom<proto::History> for History {
    type Error = ConversionError;

    fn try_from(message: proto::History) -> Result<Self> {
        Ok(Self {
            validations: convert_list("validations", message.validations)?,
            loss_curve: convert_required("loss_curve", message.loss_curve)?,
            train_seconds: require_field("train_seconds", message.train_seconds)?,
            device_seconds: require_field("device_seconds", message.device_seconds)?,
            sequences_by_worker: message.sequences_by_worker,
            telemetry: convert_required("telemetry", message.telemetry)?,
            reused_steps: message.reused_steps,
        })
    }
}

impl From<&StageTelemetry> for proto::StageTelemetry {
    fn from(value: &StageTelemetry) -> Self {
        let StageTelemetry { ref step_seconds, step_count, ref device, utilization_sample_count, elapsed_seconds } =
            *value;
        Self {
            step_seconds: step_seconds.as_ref().map(Into::into),
            step_count,
            device: device.as_ref().map(Into::into),
            utilization_sample_count,
            elapsed_seconds,
        }
    }
}

impl TryFrom<proto::StageTelemetry> for StageTelemetry {
    type Error = ConversionError;

    fn try_from(message: proto::StageTelemetry) -> Result<Self> {
        Ok(Self {
            step_seconds: convert_optional("step_seconds", message.step_seconds)?,
            step_count: message.step_count,
            device: convert_optional("device", message.device)?,
            utilization_sample_count: message.utilization_sample_count,
            elapsed_seconds: check_optional_finite("elapsed_seconds", message.elapsed_seconds)?,
        })
    }
}

impl From<&StepSeconds> for proto::StepSeconds {
    fn from(value: &StepSeconds) -> Self {
        let StepSeconds { input_wait, compute, all_reduce, update } = *value;
        Self {
            input_wait: Some(input_wait),
            compute: Some(compute),
            all_reduce: Some(all_reduce),
            update: Some(update),
        }
    }
}

impl TryFrom<proto::StepSeconds> for StepSeconds {
    type Error = ConversionError;

    fn try_from(message: proto::StepSeconds) -> Result<Self> {
        Ok(Self {
            input_wait: require_field("input_wait", message.input_wait)?,
            compute: require_field("compute", message.compute)?,
            all_reduce: require_field("all_reduce", message.all_reduce)?,
            update: require_field("update", message.update)?,
        })
    }
}

impl From<&DeviceUsage> for proto::DeviceUsage {
    fn from(value: &DeviceUsage) -> Self {
        let DeviceUsage { utilization, memory_used_bytes, memory_total_bytes } = *value;
        Self { utilization, memory_used_bytes, memory_total_bytes }
    }
}

impl TryFrom<proto::DeviceUsage> for DeviceUsage {
    type Error = ConversionError;

    fn try_from(message: proto::DeviceUsage) -> Result<Self> {
        Ok(Self {
            utilization: message.utilization,
            memory_used_bytes: message.memory_used_bytes,
            memory_total_bytes: message.memory_total_bytes,
        })
    }
}
