//! The messages between the coordinator and a worker, independent of their encoding.
//!
//! A session starts with [`RegisterWorker`], which the coordinator answers with [`WorkerRegistered`]. The coordinator
//! then sends [`Task`]s, and the worker sends their [`TaskResult`]s and periodic [`Heartbeat`]s. Gradients and weights
//! do not use this protocol: they travel through process groups and the store.

mod metric_sums;
mod result;
mod task;

use std::sync::Arc;
use std::time::Duration;

pub use metric_sums::MetricSums;
pub use result::{
    FailureKind, FinalizeResult, HealthCheckResult, ReplicaState, TaskFailure, TaskOutcome, TaskResult, TrainResult,
    ValidationResult,
};
pub use task::{
    CollectiveBackend, FinalizeStage, HealthCheck, InitProcessGroup, LoadStage, ProcessGroupConfig, SaveCheckpoint,
    SavePrefix, Task, TaskKind, TrainSteps, UnloadStage, Validate,
};

use crate::device_class::DeviceClass;
use crate::results::History;
use crate::stage::{NUMERICS, StageKey};
use crate::telemetry::DeviceUsage;

/// The time between two heartbeats of a worker.
pub const HEARTBEAT_INTERVAL: Duration = Duration::from_secs(1);

/// Returns the release and the numerics version. A coordinator accepts only workers and clients with its own.
pub fn get_version() -> String {
    format!("{} (numerics {NUMERICS})", env!("CARGO_PKG_VERSION"))
}

/// A message from a worker to the coordinator.
#[derive(Clone, Debug, PartialEq)]
pub enum WorkerMessage {
    /// The first message of a session.
    Register(RegisterWorker),
    /// Sent every [`HEARTBEAT_INTERVAL`].
    Heartbeat(Heartbeat),
    /// The response to a task.
    TaskResult(TaskResult),
}

/// A message from the coordinator to a worker.
#[derive(Clone, Debug, PartialEq)]
pub enum CoordinatorMessage {
    /// The first message of a session.
    Registered(WorkerRegistered),
    /// A task to execute.
    Task(Task),
    /// A text for the worker's log, such as why it is not eligible for a run.
    Notice(String),
}

/// A worker's request to join the cluster.
#[derive(Clone, Debug, PartialEq)]
pub struct RegisterWorker {
    /// The worker's [`get_version`].
    pub version: String,
    /// The worker's identity and capabilities.
    pub info: WorkerInfo,
}

/// The identity and capabilities of a worker.
#[derive(Clone, Debug, PartialEq)]
pub struct WorkerInfo {
    /// The name that logs and statuses show.
    pub name: String,
    /// The class of its device.
    pub device_class: DeviceClass,
    /// The UUID of its GPU; `None` on a CPU.
    pub gpu_uuid: Option<String>,
    /// False on a CPU and on a MIG instance, because NCCL rejects ranks with equal PCI bus IDs.
    pub supports_nccl: bool,
    /// Its worker pool.
    pub pool: Option<String>,
    /// The `IP:PORT` of its rendezvous server, which a process group uses when this worker is rank 0.
    pub rendezvous_address: String,
    /// The stage whose state it has in memory from a previous session.
    pub loaded_stage_key: Option<StageKey>,
}

impl WorkerInfo {
    /// Returns the GPU's UUID, or the name of a CPU worker.
    pub fn get_device_id(&self) -> &str {
        self.gpu_uuid.as_deref().unwrap_or(&self.name)
    }
}

/// The coordinator's acceptance of a worker.
#[derive(Clone, Debug, PartialEq)]
pub struct WorkerRegistered {
    /// The location of the store that the worker must use.
    pub store_url: String,
}

/// A worker's periodic liveness report.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Heartbeat {
    /// Increases whenever the worker makes progress on a task.
    pub progress_counter: u64,
    /// Whether the worker is waiting for its peers in a collective operation.
    pub blocked_on_collective: bool,
    /// The load on the worker's device, if it was measured.
    pub device_usage: Option<DeviceUsage>,
}

/// The scheduler's state for one stage. Workers keep it with their weights and return it in [`ReplicaState`], so that
/// a restarted coordinator can recover it.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct TrainingProgress {
    /// The step whose weights are the best so far.
    pub best_step: u64,
    /// The training history, from which `best_step` follows.
    pub history: Arc<History>,
}
