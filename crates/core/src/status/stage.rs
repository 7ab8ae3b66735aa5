//! The status of a stage.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use strum::{Display, EnumString, IntoStaticStr, VariantArray};

use crate::Digest;
use crate::cost::CostEstimate;
use crate::metrics::Metrics;
use crate::optimizer::TrainableLayers;
use crate::results::{LossSample, Validation, is_zero};
use crate::stage::{StageKey, StageKind};
use crate::telemetry::{DeviceUsage, StepSeconds};

/// The status of one stage within one run.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct StageStatus {
    /// The stage's name within the run, as in `finetune/tRNA`.
    pub name: String,
    /// The stage's role.
    pub kind: StageKind,
    /// The stage's state.
    pub state: StageState,
    /// Whether its result existed before this submission.
    pub cached: bool,
    /// Its cache key; `None` until its dependencies are done.
    pub key: Option<StageKey>,
    /// The names of the stages whose results it needs.
    #[serde(rename = "after")]
    pub dependencies: Vec<String>,
    /// The family that it fine-tunes.
    pub family: Option<String>,
    /// The upper bound of its length bucket, in bases.
    pub max_length: usize,
    /// The weight of positive pairs, if its loss has one and the value is known.
    pub pw: Option<f64>,
    /// The interval of the search for `pw`: initially, and after each round.
    pub pw_intervals: Vec<[f64; 2]>,
    /// The layers that fine-tuning trains, once they are selected.
    pub strategy: Option<TrainableLayers>,
    /// The number of training records.
    pub train_records: usize,
    /// The number of steps without early stopping.
    pub planned_steps: u64,
    /// The number of completed steps.
    pub steps: u64,
    /// How many of those steps were restored from a prefix checkpoint. In a plan, how many are expected to be.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub reused_steps: u64,
    /// The number of training sequences in the completed steps that were not reused.
    pub sequences: u64,
    /// The wall-clock time of the training steps.
    pub train_seconds: f64,
    /// The time summed over workers, including loading and scoring.
    pub device_seconds: f64,
    /// The wall-clock time during which it had a worker, including loading and scoring.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub elapsed_seconds: Option<f64>,
    /// The estimated wall-clock time until it is done, with its current workers and without early stopping.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub remaining_seconds: Option<f64>,
    /// The mean seconds per training step in each phase, averaged over the ranks.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub step_seconds: Option<StepSeconds>,
    /// Its workers' mean utilization, and the peak memory of any one of them.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub device: Option<DeviceUsage>,
    /// The training loss of the latest steps, while it runs.
    pub loss: Option<f64>,
    /// The number of training sequences that each worker computed, by worker name.
    #[serde(rename = "workers")]
    pub sequences_by_worker: BTreeMap<String, u64>,
    /// The digest of its model's weights, once it is done.
    pub weights_sha256: Option<Digest>,
    /// The reference of its model, once it is done.
    pub model: Option<String>,
    /// Its model's [`crate::decoding::Decoding::threshold`], once it is done.
    pub threshold: Option<f32>,
    /// Its model's [`crate::decoding::Decoding::blend`], once it is done.
    pub blend: Option<f32>,
    /// Its model's scores, once it is done.
    pub metrics: Metrics,
    /// Every validation so far, in order.
    pub validations: Vec<Validation>,
    /// The training-loss curve.
    #[serde(rename = "curve")]
    pub loss_curve: Vec<LossSample>,
    /// The steps after which the plateau schedule reduced the learning rate.
    #[serde(rename = "rate_cuts")]
    pub lr_reduction_steps: Vec<u64>,
    /// The scheduler's decisions about the stage, with their reasons.
    pub notes: Vec<String>,
    /// Why it failed.
    pub error: Option<String>,
    /// The estimated cost, which only `stemloop plan` sets.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub estimate: Option<CostEstimate>,
}

impl StageStatus {
    /// Creates a status whose other fields are zero or empty.
    pub fn new(name: String, kind: StageKind, state: StageState) -> Self {
        Self {
            name,
            kind,
            state,
            cached: false,
            key: None,
            dependencies: Vec::new(),
            family: None,
            max_length: 0,
            pw: None,
            pw_intervals: Vec::new(),
            strategy: None,
            train_records: 0,
            planned_steps: 0,
            steps: 0,
            reused_steps: 0,
            sequences: 0,
            train_seconds: 0.0,
            device_seconds: 0.0,
            elapsed_seconds: None,
            remaining_seconds: None,
            step_seconds: None,
            device: None,
            loss: None,
            sequences_by_worker: BTreeMap::new(),
            weights_sha256: None,
            model: None,
            threshold: None,
            blend: None,
            metrics: Metrics::default(),
            validations: Vec::new(),
            loss_curve: Vec::new(),
            lr_reduction_steps: Vec::new(),
            notes: Vec::new(),
            error: None,
            estimate: None,
        }
    }
}

/// The state of a stage.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, Display, EnumString, IntoStaticStr, VariantArray,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum StageState {
    /// It is waiting for the result of another stage.
    Blocked,
    /// It is waiting for a worker.
    Queued,
    /// It has workers.
    Running,
    /// Its result exists.
    Done,
    /// It ended with an error.
    Failed,
    /// The run ended first. Another attempt resumes it from its checkpoint.
    Cancelled,
}
