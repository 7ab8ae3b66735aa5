//! The responses of workers to tasks.

use std::collections::BTreeMap;

use strum::{Display, EnumString, IntoStaticStr, VariantArray};

use super::{MetricSums, TrainingProgress};
use crate::Digest;
use crate::prediction::ShardResult;

/// A worker's response to one task.
#[derive(Clone, Debug, PartialEq)]
pub struct TaskResult {
    /// The [`super::Task::id`] of the task.
    pub task_id: u64,
    /// The task's output or failure.
    pub outcome: TaskOutcome,
}

/// The output or failure of a task.
#[derive(Clone, Debug, PartialEq)]
pub enum TaskOutcome {
    /// The output of [`super::LoadStage`], [`super::InitProcessGroup`], [`super::SaveCheckpoint`] and
    /// [`super::SavePrefix`].
    ReplicaState(ReplicaState),
    /// The output of [`super::TrainSteps`].
    Train(TrainResult),
    /// The output of [`super::Validate`].
    Validation(ValidationResult),
    /// The output of [`super::FinalizeStage`].
    Finalize(FinalizeResult),
    /// The output of [`super::HealthCheck`].
    HealthCheck(HealthCheckResult),
    /// The output of [`crate::prediction::PredictShard`].
    Shard(ShardResult),
    /// The task failed, and the worker has left its process group.
    Failure(TaskFailure),
}

/// The state of a worker's replica of a stage.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct ReplicaState {
    /// The number of completed steps.
    pub step: u64,
    /// The scheduler's state, as the worker last received it.
    pub progress: TrainingProgress,
    /// The digest of the current weights. It is expensive, so only [`super::LoadStage`] computes it.
    pub weights_sha256: Option<Digest>,
    /// Whether a step found these weights to differ from a peer's, and the scheduler has not resolved that yet.
    pub divergence_detected: bool,
}

/// One rank's measurements of a sequence of training steps. Times are totals over the steps.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct TrainResult {
    /// The mean training loss over the steps, which is equal on every rank.
    pub loss: f64,
    /// The number of sequences that this rank computed.
    pub sequence_count: u64,
    /// The [`crate::sharding::estimate_micro_batch_cost`] of those sequences.
    pub cost: f64,
    /// The time of the forward and backward passes.
    pub compute_seconds: f64,
    /// The time blocked on the input pipeline.
    pub input_wait_seconds: f64,
    /// The time of summing gradients, including the wait for slower ranks.
    pub all_reduce_seconds: f64,
    /// The time of the optimizer's updates.
    pub update_seconds: f64,
}

/// The scores of one rank's shard of the validation records.
#[derive(Clone, Debug, PartialEq)]
pub struct ValidationResult {
    /// The sums for each of [`crate::decoding::Decoding::list_candidates`].
    pub sums_by_decoding: Vec<MetricSums>,
    /// The digest of the weights that were scored.
    pub weights_sha256: Digest,
}

/// The scores of one rank's shard of the test records.
#[derive(Clone, Debug, PartialEq)]
pub struct FinalizeResult {
    /// The digest of the best weights.
    pub weights_sha256: Digest,
    /// The sums for each family. Records without a family have the empty name.
    pub sums_by_family: BTreeMap<String, MetricSums>,
}

/// The measurement of a health check's all-reduce.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct HealthCheckResult {
    /// The size of the buffer.
    pub bytes: u64,
    /// The duration of the all-reduce.
    pub seconds: f64,
}

/// The failure of a task.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct TaskFailure {
    /// The category, from which the scheduler decides how to recover.
    pub kind: FailureKind,
    /// The whole cause, for users.
    pub message: String,
}

impl TaskFailure {
    /// Creates a failure.
    pub fn new(kind: FailureKind, message: impl Into<String>) -> Self {
        Self { kind, message: message.into() }
    }
}

/// The category of a task's failure.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Display, EnumString, IntoStaticStr, VariantArray,
)]
#[strum(serialize_all = "snake_case")]
pub enum FailureKind {
    /// A permanent error, which a retry would repeat.
    Internal,
    /// A collective operation failed or was cancelled, usually because of another rank.
    Collective,
    /// The ranks' weight checksums differ.
    Diverged,
    /// The store is temporarily unavailable.
    StoreUnreachable,
    /// The blob of the stage's initial weights is corrupt.
    CorruptInitialWeights,
    /// A loss or a gradient is infinite or NaN.
    NonFinite,
    /// A micro-batch does not fit in memory.
    OutOfMemory,
    /// The store has no free space.
    DiskFull,
    /// The device's results can no longer be trusted in this process. The worker exits after this response.
    Device,
    /// The result of a collective operation failed its checksum and was discarded.
    CorruptCollective,
}
