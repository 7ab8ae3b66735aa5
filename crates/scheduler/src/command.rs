//! The scheduler's outputs.

use std::sync::Arc;

use stemloop_core::alias_policy::AliasPolicy;
use stemloop_core::attempt::RunId;
use stemloop_core::device_class::DeviceClass;
use stemloop_core::job::Job;
use stemloop_core::lineage::Lineage;
use stemloop_core::log::LogEntry;
use stemloop_core::model_set::ModelSet;
use stemloop_core::protocol::Task;
use stemloop_core::registry_target::RegistryTarget;
use stemloop_core::results::StageResult;
use stemloop_core::stage::StageKey;
use stemloop_core::status::RunStatus;
use stemloop_core::usage::DailyUsage;

use crate::worker_id::WorkerId;

/// An effect that the scheduler's caller must execute. Each `run` field is the key of an attempt.
#[derive(Clone, Debug)]
pub enum Command {
    /// Send a task to a worker.
    SendTask {
        /// The recipient.
        worker: WorkerId,
        /// The task, which aborts the worker's current one.
        task: Task,
    },
    /// Send a message for a worker's log.
    SendNotice {
        /// The recipient.
        worker: WorkerId,
        /// The message.
        notice: String,
    },
    /// End a worker's connection. The scheduler has already removed the worker.
    DisconnectWorker {
        /// The worker to disconnect.
        worker: WorkerId,
        /// The error message for the worker.
        reason: String,
        /// Whether the worker must exit instead of reconnecting.
        permanent: bool,
    },
    /// Read a stage's result and verify its weights. Respond with `Event::StageResultLoaded`.
    LoadStageResult {
        /// The stage to look up.
        key: StageKey,
        /// A submission ID. The weights of a result that was computed for it need not be verified.
        skip_verification_for: Option<String>,
    },
    /// Write a stage's result. Respond with `Event::StageResultSaved`.
    SaveStageResult {
        /// The completed stage.
        key: StageKey,
        /// Its result. A worker has already stored the weights.
        result: Arc<StageResult>,
    },
    /// Record an attempt's device class in the journal.
    PinDeviceClass {
        /// The attempt.
        run: RunId,
        /// The only class whose workers it uses from now on.
        device_class: DeviceClass,
    },
    /// Plan the gates of a trained model set. Respond with `Event::GatesPlanned`.
    PlanGates {
        /// The attempt that trained the set.
        run: RunId,
        /// The attempt's job, which defines the gates.
        job: Arc<Job>,
        /// The index in `job.pipelines` of the pipeline that produced the set, or of its template.
        pipeline_index: usize,
        /// The challenger.
        model_set: ModelSet,
    },
    /// Store a completed attempt. Respond with `Event::RunFinalized` or `Event::AliasChanged`.
    FinalizeRun(Box<RunCompletion>),
    /// Replace this process's stored totals for one day. A later command for the same day supersedes it.
    SaveUsage(DailyUsage),
    /// Append an entry to the logs of attempts.
    Log {
        /// The attempts; empty for an entry that concerns only a worker.
        runs: Vec<RunId>,
        /// The entry, with its timestamp set.
        entry: LogEntry,
    },
}

/// Everything to store for a completed attempt.
#[derive(Clone, Debug)]
pub struct RunCompletion {
    /// The attempt's job.
    pub job: Arc<Job>,
    /// The final status, with `ended_at` set.
    pub status: RunStatus,
    /// `None` if the attempt was stopped, trained no model, or is a rerun.
    pub artifacts: Option<RunArtifacts>,
}

/// The model set of a completed attempt, and how to publish it.
#[derive(Clone, Debug)]
pub struct RunArtifacts {
    /// The finished models. A failed run may have only some of its models.
    pub model_set: ModelSet,
    /// The set's content-addressed path in the store.
    pub model_set_path: String,
    /// Whether the experiment's name will resolve to the set.
    pub takes_experiment_name: bool,
    /// `None` unless every stage of the set's pipeline is done.
    pub lineage: Option<Lineage>,
    /// `None` unless the run has succeeded and has a registry target.
    pub promotion: Option<PromotionRequest>,
}

/// A request to register a model set, and possibly to point an alias at it.
#[derive(Clone, Debug)]
pub struct PromotionRequest {
    /// The model, and optionally the alias.
    pub target: RegistryTarget,
    /// The version that the alias must still have, with `Some(None)` for no version; `None` if there is no gate plan.
    pub expected_version: Option<Option<u32>>,
    /// The policy that the alias must still have; `None` if there is no gate plan.
    pub expected_policy: Option<AliasPolicy>,
}
