//! Converts the job, the task and the result of a distributed prediction.

use stemloop_core::prediction::{PredictShard, PredictionJob, ShardResult};

use super::error::ConversionError;
use super::field::{Result, format_list, parse_field, parse_list};
use crate::generated as proto;

impl From<&PredictionJob> for proto::PredictionJob {
    fn from(value: &PredictionJob) -> Self {
        let PredictionJob { model, options, ref shards, needs_libtorch } = *value;
        Self { model: model.to_string(), options: options.to_string(), shards: format_list(shards), needs_libtorch }
    }
}

impl TryFrom<proto::PredictionJob> for PredictionJob {
    type Error = ConversionError;

    fn try_from(message: proto::PredictionJob) -> Result<Self> {
        Ok(Self {
            model: parse_field("model", &message.model)?,
            options: parse_field("options", &message.options)?,
            shards: parse_list("shards", message.shards)?,
            needs_libtorch: message.needs_libtorch,
        })
    }
}

impl From<&PredictShard> for proto::PredictShard {
    fn from(value: &PredictShard) -> Self {
        let PredictShard { ref submitter, model, options, input, key } = *value;
        Self {
            submitter: submitter.clone(),
            model: model.to_string(),
            options: options.to_string(),
            input: input.to_string(),
            key: key.to_string(),
        }
    }
}

impl TryFrom<proto::PredictShard> for PredictShard {
    type Error = ConversionError;

    fn try_from(message: proto::PredictShard) -> Result<Self> {
        Ok(Self {
            submitter: message.submitter,
            model: parse_field("model", &message.model)?,
            options: parse_field("options", &message.options)?,
            input: parse_field("input", &message.input)?,
            key: parse_field("key", &message.key)?,
        })
    }
}

impl From<&ShardResult> for proto::ShardResult {
    fn from(value: &ShardResult) -> Self {
        let ShardResult { record_count, is_cached } = *value;
        Self { record_count, is_cached }
    }
}

impl From<proto::ShardResult> for ShardResult {
    fn from(message: proto::ShardResult) -> Self {
        Self { record_count: message.record_count, is_cached: message.is_cached }
    }
}
