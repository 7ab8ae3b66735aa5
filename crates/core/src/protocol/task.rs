//! The tasks that the coordinator sends to workers.

use std::sync::Arc;

use strum::{Display, EnumString, IntoStaticStr, VariantArray};

use super::TrainingProgress;
use crate::decoding::Decoding;
use crate::optimizer::TrainableLayers;
use crate::prediction::PredictShard;
use crate::stage::StageSpec;

/// A command to one worker. It cancels the worker's previous task.
#[derive(Clone, Debug, PartialEq)]
pub struct Task {
    /// Increases within a session. A worker ignores a task whose ID does not exceed the previous one.
    pub id: u64,
    /// The operation.
    pub kind: TaskKind,
}

/// The operation of a task. Each variant names the [`super::TaskOutcome`] of its success.
#[derive(Clone, Debug, PartialEq)]
pub enum TaskKind {
    /// Returns `ReplicaState`, with `weights_sha256`.
    LoadStage(LoadStage),
    /// Returns `ReplicaState`.
    InitProcessGroup(InitProcessGroup),
    /// Returns `Train`.
    TrainSteps(TrainSteps),
    /// Returns `Validation`.
    Validate(Validate),
    /// Returns `Finalize`.
    FinalizeStage(FinalizeStage),
    /// Returns `ReplicaState`.
    SaveCheckpoint(SaveCheckpoint),
    /// Returns `ReplicaState`.
    SavePrefix(SavePrefix),
    /// Returns nothing.
    UnloadStage(UnloadStage),
    /// Returns `HealthCheck`.
    HealthCheck(HealthCheck),
    /// Returns `Shard`.
    PredictShard(PredictShard),
}

/// Leaves any process group, loads the stage unless it is already loaded, and reports the replica's state.
#[derive(Clone, Debug, PartialEq)]
pub struct LoadStage {
    /// The stage to load.
    pub spec: Arc<StageSpec>,
}

/// One worker's membership of a process group.
#[derive(Clone, Debug, PartialEq)]
pub struct ProcessGroupConfig {
    /// The name of the group, which is unique to this generation.
    pub name: String,
    /// The `IP:PORT` of rank 0's rendezvous server.
    pub rendezvous_address: String,
    /// This worker's rank, counted from 0.
    pub rank: usize,
    /// The number of ranks.
    pub world_size: usize,
    /// The library that implements the collectives.
    pub backend: CollectiveBackend,
}

/// A library of collective operations.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Display, EnumString, IntoStaticStr, VariantArray)]
#[strum(serialize_all = "snake_case")]
pub enum CollectiveBackend {
    /// Gloo, which works on every device through host memory.
    Gloo,
    /// NCCL, which requires a distinct GPU for each rank.
    Nccl,
}

/// Joins a new process group, and synchronizes the replica's state with that of `source_rank`.
#[derive(Clone, Debug, PartialEq)]
pub struct InitProcessGroup {
    /// The group to join.
    pub group: ProcessGroupConfig,
    /// The rank whose state every rank adopts.
    pub source_rank: usize,
    /// Whether the ranks' states differ, so that the source must broadcast its own.
    pub broadcast_state: bool,
    /// Whether the source first loads the latest checkpoint of the stage or of its prefix, if that has a later step.
    pub load_checkpoint: bool,
    /// Whether the state in memory may be corrupt, so that each rank first resets it to step 0.
    pub reset_state: bool,
}

/// Checks access to the store, and times an all-reduce.
#[derive(Clone, Debug, PartialEq)]
pub struct HealthCheck {
    /// A temporary group that belongs to no stage.
    pub group: ProcessGroupConfig,
}

/// Runs consecutive training steps.
#[derive(Clone, Debug, PartialEq)]
pub struct TrainSteps {
    /// The scheduler's state before these steps.
    pub progress: TrainingProgress,
    /// The number of steps that the replica must have completed.
    pub first_step: u64,
    /// The learning rate of each step to run.
    pub learning_rates: Vec<f64>,
    /// The throughput of each rank, by which micro-batches are assigned.
    pub relative_throughputs: Vec<f64>,
    /// The layers that the steps update.
    pub trainable_layers: TrainableLayers,
    /// Whether rank 0 saves a checkpoint of the state before these steps, in the background.
    pub save_checkpoint: bool,
}

/// Scores this rank's shard of the validation records with the current weights.
#[derive(Clone, Debug, PartialEq)]
pub struct Validate {
    /// The throughput of each rank, by which micro-batches are assigned.
    pub relative_throughputs: Vec<f64>,
}

/// Scores this rank's shard of the test records with the best weights. Rank 0 also stores those weights.
#[derive(Clone, Debug, PartialEq)]
pub struct FinalizeStage {
    /// The scheduler's final state.
    pub progress: TrainingProgress,
    /// The throughput of each rank, by which micro-batches are assigned.
    pub relative_throughputs: Vec<f64>,
    /// The decoding with which the test records are scored.
    pub decoding: Decoding,
}

/// Makes rank 0 store a checkpoint before it responds.
#[derive(Clone, Debug, PartialEq)]
pub struct SaveCheckpoint {
    /// The scheduler's state, which the checkpoint includes.
    pub progress: TrainingProgress,
}

/// Compares the ranks' states, and makes rank 0 store them as a checkpoint of the stage's [`crate::prefix::Prefix`].
#[derive(Clone, Debug, PartialEq)]
pub struct SavePrefix {
    /// The scheduler's state, without any decision that depends on the stage's step count.
    pub progress: TrainingProgress,
    /// The steps whose prefix checkpoints active stages need, and which must not be deleted.
    pub retained_steps: Vec<u64>,
    /// Whether rank 0 responds only after the upload. Otherwise `FinalizeStage` waits for it.
    pub wait_for_upload: bool,
}

/// Frees the loaded stage.
#[derive(Clone, Debug, PartialEq)]
pub struct UnloadStage {
    /// Whether rank 0 first starts to upload a checkpoint of any unsaved steps.
    pub save_checkpoint: bool,
}
