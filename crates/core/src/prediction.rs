//! Distributed prediction: a job that predicts the structures of stored shards of records, and its worker task.
//!
//! The client stores the model set, the options and the shards as objects that only the submitter and workers can read.
//! A worker stores the output of each shard beside its input, under the key from [`PredictionJob::compute_key`].

use serde::{Deserialize, Serialize};

use crate::Digest;
use crate::device_class::DeviceClass;
use crate::protocol::get_version;
use crate::stage::StageKey;

/// The maximum number of shards of a job.
pub const MAX_SHARDS: usize = 100_000;

/// The inputs of a distributed prediction, each as the digest of an object of the job's submitter.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PredictionJob {
    /// The model set, as an export file.
    pub model: Digest,
    /// The options of `predict` that affect the output. Only workers read them.
    pub options: Digest,
    /// The shards of records, in input order.
    pub shards: Vec<Digest>,
    /// Whether the model set has an exported network.
    pub needs_libtorch: bool,
}

impl PredictionJob {
    /// Returns the key of the outputs that workers of `device_class` compute. Shards with equal inputs and equal keys
    /// have bitwise identical outputs.
    pub fn compute_key(&self, device_class: &DeviceClass) -> StageKey {
        let class_name = device_class.get_name(self.needs_libtorch);
        let precision: &str = device_class.precision.into();
        StageKey(Digest::from_json(&("predict", get_version(), self.model, self.options, class_name, precision)))
    }
}

/// Predicts one shard and stores its output, unless the store already has a valid one.
#[derive(Clone, Debug, PartialEq)]
pub struct PredictShard {
    /// The submitter whose objects the digests name.
    pub submitter: String,
    /// See [`PredictionJob::model`].
    pub model: Digest,
    /// See [`PredictionJob::options`].
    pub options: Digest,
    /// The shard.
    pub input: Digest,
    /// The key under which the output is stored.
    pub key: StageKey,
}

/// The result of [`PredictShard`]. The output is in the store.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct ShardResult {
    /// The number of records in the shard.
    pub record_count: u64,
    /// Whether the output was already in the store.
    pub is_cached: bool,
}
