//! The results of a stage: its model, its scores and its training history.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::Digest;
use crate::architecture::Architecture;
use crate::dataset::DatasetRef;
use crate::decoding::Decoding;
use crate::metrics::Scores;
use crate::telemetry::StageTelemetry;

/// A trained model, which refers to its weights by digest.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TrainedModel {
    /// The network.
    pub architecture: Architecture,
    /// The digest of the blob that holds the weights.
    pub weights: Digest,
    /// The decoding that validation selected.
    #[serde(flatten)]
    pub decoding: Decoding,
    /// The F1 on the model's own validation records; `None` if it had none.
    pub valid_f1: Option<f64>,
    /// The blobs of the datasets of the model's ancestors, followed by its own.
    pub trained_on: Vec<Digest>,
}

impl TrainedModel {
    /// Iterates over the blobs that inference needs: the weights, and the graph of an exported network.
    pub fn iter_inference_blobs(&self) -> impl Iterator<Item = Digest> {
        std::iter::once(self.weights).chain(self.architecture.network.as_exported().map(|network| network.graph))
    }
}

/// The result of one pass over the validation records.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Validation {
    /// The number of completed steps.
    pub step: u64,
    /// The candidate decoding with the highest F1.
    #[serde(flatten)]
    pub decoding: Decoding,
    /// The scores with that decoding.
    pub scores: Scores,
}

/// One point of the training-loss curve. The steps at which the curve is sampled depend on timing.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct LossSample {
    /// The number of completed steps.
    pub step: u64,
    /// The mean training loss of the steps that ended at `step`.
    pub loss: f32,
    /// The learning rate of those steps.
    #[serde(rename = "rate")]
    pub learning_rate: f32,
}

/// The training history of a stage, which is replicated and checkpointed with the weights. Every decision of the
/// scheduler about the stage's training is a pure function of `validations`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct History {
    /// Every validation so far, in order.
    pub validations: Vec<Validation>,
    /// The training-loss curve.
    #[serde(rename = "curve")]
    pub loss_curve: Vec<LossSample>,
    /// The wall-clock time of the training steps.
    pub train_seconds: f64,
    /// The time summed over workers, including loading and scoring.
    pub device_seconds: f64,
    /// The number of training sequences that each worker has computed, by worker name.
    #[serde(rename = "shares")]
    pub sequences_by_worker: BTreeMap<String, u64>,
    /// Step times and device usage.
    #[serde(default, skip_serializing_if = "StageTelemetry::is_empty")]
    pub telemetry: StageTelemetry,
    /// The number of steps that were restored from a prefix checkpoint. The times and counts above exclude them.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub reused_steps: u64,
}

/// The result of a completed stage, which is cached under the stage's key.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct StageResult {
    /// The model with the best validation F1.
    pub model: TrainedModel,
    /// The family that was fine-tuned.
    pub family: Option<String>,
    /// The stage's records.
    #[serde(rename = "data")]
    pub dataset: DatasetRef,
    /// The number of steps that ran.
    pub steps: u64,
    /// The training history.
    pub history: History,
    /// The model's scores on the validation records, if there are any.
    pub valid: Option<Scores>,
    /// The model's scores on the test records, if any were scored.
    pub test: Option<Scores>,
    /// The test scores of each family.
    pub test_by_family: BTreeMap<String, Scores>,
    /// The IDs of the submissions that were waiting for this result. For any other it is a cache hit.
    pub computed_for: Vec<String>,
}

impl StageResult {
    /// Returns whether the stage ran for `submission_id`, as opposed to being cached already.
    pub fn was_computed_for(&self, submission_id: &str) -> bool {
        self.computed_for.iter().any(|candidate| candidate == submission_id)
    }
}

/// Returns whether `count` is 0, so that a document omits it.
pub(crate) fn is_zero(count: &u64) -> bool {
    *count == 0
}
