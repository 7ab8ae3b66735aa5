//! The scheduler's inputs.

use std::sync::Arc;

use stemloop_core::access::LimitsByTeam;
use stemloop_core::attempt::RunId;
use stemloop_core::device_class::DeviceClass;
use stemloop_core::job::Job;
use stemloop_core::protocol::{Heartbeat, TaskResult, WorkerInfo};
use stemloop_core::results::StageResult;
use stemloop_core::stage::StageKey;
use stemloop_core::usage::DailyUsage;

use crate::policy::gates::GatePlan;
use crate::worker_id::WorkerId;

/// The permanent failure of a command. The scheduler reports its whole chain of sources to the user.
pub type CommandError = Arc<dyn std::error::Error + Send + Sync>;

/// An input of the scheduler. Each `run` field is the key of an attempt, from `AttemptId::to_key`.
#[derive(Clone, Debug)]
pub enum Event {
    /// An attempt is in the journal: newly submitted, or found there at startup.
    RunSubmitted {
        /// What to train.
        job: Arc<Job>,
        /// The attempt's journal entry.
        entry: QueueEntry,
    },
    /// A user has cancelled an attempt.
    RunCancelled {
        /// The attempt to stop.
        run: RunId,
        /// The user's name, for the run's status.
        cancelled_by: String,
    },
    /// The response to `Command::FinalizeRun`, unless that is [`Event::AliasChanged`].
    RunFinalized {
        /// The finalized attempt.
        run: RunId,
        /// Set if the final status could not be stored.
        error: Option<CommandError>,
    },
    /// The response to `Command::PlanGates`.
    GatesPlanned {
        /// The attempt whose gates were planned.
        run: RunId,
        /// The plan. An error fails the run.
        plan: Result<Arc<GatePlan>, CommandError>,
    },
    /// The response to a `Command::FinalizeRun` whose alias has a different version or policy than in its gate plan.
    AliasChanged {
        /// The attempt whose gates must be evaluated again.
        run: RunId,
    },
    /// A worker has registered.
    WorkerConnected {
        /// An ID that no earlier connection has had.
        worker: WorkerId,
        /// What the worker reported about itself.
        info: Arc<WorkerInfo>,
    },
    /// A worker's connection has ended.
    WorkerDisconnected {
        /// The worker. An unknown ID is ignored.
        worker: WorkerId,
        /// Whether the worker closed its session, as it does on SIGTERM. A killed worker's connection breaks instead.
        is_graceful: bool,
    },
    /// A worker has sent a heartbeat.
    Heartbeat {
        /// The sender.
        worker: WorkerId,
        /// The message. Invalid device measurements in it are discarded.
        heartbeat: Heartbeat,
    },
    /// A worker has completed a task, successfully or not.
    TaskCompleted {
        /// The sender.
        worker: WorkerId,
        /// The task's ID and outcome.
        result: TaskResult,
    },
    /// The response to `Command::LoadStageResult`.
    StageResultLoaded {
        /// The stage that was looked up.
        key: StageKey,
        /// `None` if the store has no valid result. An error fails the stage.
        result: Result<Option<Arc<StageResult>>, CommandError>,
    },
    /// The response to `Command::SaveStageResult`.
    StageResultSaved {
        /// The stage whose result was written.
        key: StageKey,
        /// Set if the write failed, which fails the stage.
        error: Option<CommandError>,
    },
    /// Replaces the limits of all teams.
    TeamsChanged(LimitsByTeam),
    /// The stored usage of earlier processes, which counts toward the monthly limits. Send it before any run.
    UsageRestored(Vec<DailyUsage>),
    /// Starts a timed all-reduce among the workers without a stage, unless one is in progress.
    HealthCheckRequested,
    /// Checks timeouts and rebalances workers. Send it several times per second.
    Tick,
}

/// The state of an active attempt that the journal preserves across coordinator restarts.
#[derive(Clone, Debug, PartialEq)]
pub struct QueueEntry {
    /// Identifies the submission. A stage result that was computed for another one is reported as cached.
    pub submission_id: String,
    /// The submission order, which breaks ties between runs. Lower values are served first.
    pub queue_position: u64,
    /// The device class that the attempt is pinned to; `None` until an eligible worker has connected.
    pub device_class: Option<DeviceClass>,
}
