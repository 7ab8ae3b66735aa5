//! The workers of one stage, as a state machine.
//!
//! A group advances in rounds: every member gets a task, and the last result starts the next round. All recoverable
//! failures are handled alike. Each member gets `LoadStage`, which aborts its current task, and a new process group is
//! initialized from the state of the rank that is furthest ahead. Steps are deterministic, so it does not matter which
//! ranks had completed the interrupted step.

mod failures;
mod member;
mod preemption;
mod prefix;
mod recovery_source;
mod size_search;
mod step_timer;
mod timeouts;
mod transitions;

use std::sync::Arc;
use std::time::Duration;

use stemloop_core::log::{LogEntry, LogLevel, WorkerEvent};
use stemloop_core::protocol::{FailureKind, LoadStage, TaskKind, TaskOutcome, TaskResult, WorkerInfo};
use stemloop_core::results::{History, StageResult};
use stemloop_core::stage::StageSpec;
use stemloop_core::telemetry::{DeviceUsage, StepSeconds};

use crate::outbox::Outbox;
use crate::policy::nccl::{GpuSet, NcclFallback};
use crate::prefix_table::PrefixTable;
use crate::worker_id::WorkerId;
use failures::FailureHistory;
pub use failures::{describe_device_failure, describe_disconnection};
use member::Member;
use prefix::PrefixState;
use size_search::SizeSearch;
use step_timer::StepTimer;

/// The workers of one stage, and the stage's progress.
pub struct WorkerGroup {
    stage_name: String,
    spec: Arc<StageSpec>,
    /// The number of steps that are known to be complete.
    step: u64,
    /// Copy-on-write, because tasks and status snapshots share it.
    history: Arc<History>,
    /// The training loss of the latest round.
    loss: Option<f64>,
    /// The members of the process group, in rank order.
    members: Vec<Member>,
    /// New workers, which load the stage while `members` continue to train.
    joining_members: Vec<Member>,
    phase: Phase,
    /// The start of the current round, or the time up to which it has been added to `history`.
    round_start_time: Duration,
    last_progress_time: Duration,
    step_timer: StepTimer,
    checkpoint_interval: Duration,
    last_checkpoint_time: Option<Duration>,
    /// Whether a process group has looked for a checkpoint in the store.
    checkpoint_checked: bool,
    prefix_state: PrefixState,
    /// Whether weight checksums have differed since the latest process group was initialized.
    divergence_detected: bool,
    /// Whether replicas have diverged with no majority, so that all state in memory must be discarded.
    rollback_required: bool,
    rollback_count: u32,
    failures: FailureHistory,
    size_search: SizeSearch,
    /// The GPUs of the latest process group, if it uses NCCL.
    nccl_gpus: Option<GpuSet>,
    /// When to try NCCL again, if the latest process group has fallen back to Gloo.
    nccl_retry_time: Option<Duration>,
    /// Whether the latest process group has completed a training round.
    has_trained: bool,
    /// The store error that has blocked the stage since its latest progress.
    last_store_error: Option<String>,
    events: Vec<GroupEvent>,
}

/// The task of the current round.
#[derive(Clone, Copy, PartialEq)]
enum Phase {
    /// Also the phase of a group without members.
    LoadStage,
    InitProcessGroup {
        source_rank: usize,
    },
    TrainSteps {
        end_step: u64,
    },
    Validate,
    FinalizeStage,
    SaveCheckpoint,
    SavePrefix,
    /// No task is outstanding. `LoadStage` follows at `end_time`.
    Backoff {
        end_time: Duration,
    },
}

impl Phase {
    /// Returns whether the process group is being rebuilt, so that some members may lack the latest state.
    fn is_reconfiguring(self) -> bool {
        matches!(self, Self::LoadStage | Self::InitProcessGroup { .. })
    }
}

/// The scheduler state that all groups share.
pub struct GroupContext<'a> {
    /// The current time, since the Unix epoch.
    pub now: Duration,
    /// Receives tasks and counter increments.
    pub outbox: &'a mut Outbox,
    /// The recent NCCL failures of every GPU.
    pub nccl_fallback: &'a mut NcclFallback,
    /// The active stages of every prefix.
    pub prefixes: &'a PrefixTable,
}

/// A change in a group that the scheduler must act on.
pub enum GroupEvent {
    /// The group has removed `worker`. `message` is for the log and the worker.
    WorkerEvicted { worker: WorkerId, reason: EvictionReason, message: String },
    /// A worker whose release was requested has left the group.
    WorkerReleased(WorkerId),
    /// An entry for the log of each run that needs the stage.
    Log(LogEntry),
    /// The number of workers that the stage can use has changed.
    SizeLimitsChanged,
    /// The stage is complete.
    Finished(Box<StageResult>),
    /// The stage has failed, for the given reason.
    Failed(String),
    /// The stage's initial weights are missing or corrupt, with the worker's error message.
    CorruptInitialWeights(String),
}

/// Why a group evicts a worker, which determines whether the worker may return.
#[derive(Clone, Copy)]
pub enum EvictionReason {
    /// It made no progress. It is disconnected, and may reconnect.
    Stalled,
    /// Its weights diverged or its device failed. It is disconnected permanently.
    Faulty,
    /// It cannot load the stage, reach its peers or allocate memory. It stays connected, in cooldown.
    Unavailable,
}

/// The progress of a stage that has no result.
#[derive(Clone, Default)]
pub struct StageProgress {
    /// The number of completed steps.
    pub step: u64,
    /// The validations and measurements so far.
    pub history: Arc<History>,
    /// The training loss of the latest round.
    pub loss: Option<f64>,
    /// The number of members of the process group.
    pub worker_count: usize,
}

impl WorkerGroup {
    /// Creates a group without workers. It saves a checkpoint about once per `checkpoint_interval`.
    pub fn new(stage_name: &str, spec: Arc<StageSpec>, checkpoint_interval: Duration) -> Self {
        Self {
            stage_name: stage_name.to_owned(),
            step_timer: StepTimer::new(&spec),
            prefix_state: PrefixState::new(&spec),
            spec,
            step: 0,
            history: Arc::default(),
            loss: None,
            members: Vec::new(),
            joining_members: Vec::new(),
            phase: Phase::LoadStage,
            round_start_time: Duration::ZERO,
            last_progress_time: Duration::ZERO,
            checkpoint_interval,
            last_checkpoint_time: None,
            checkpoint_checked: false,
            divergence_detected: false,
            rollback_required: false,
            rollback_count: 0,
            failures: FailureHistory::default(),
            size_search: SizeSearch::default(),
            nccl_gpus: None,
            nccl_retry_time: None,
            has_trained: false,
            last_store_error: None,
            events: Vec::new(),
        }
    }

    /// Returns the number of workers, including those that are joining.
    pub fn get_size(&self) -> usize {
        self.members.len() + self.joining_members.len()
    }

    /// Returns the largest size that the group may have.
    pub fn get_max_size(&self) -> usize {
        self.size_search.get_limits().hard.unwrap_or_else(|| self.spec.count_max_workers())
    }

    /// Returns the largest size at which every member makes steps faster, as far as has been measured. It is at most
    /// [`Self::get_max_size`].
    pub fn get_useful_size(&self) -> usize {
        self.size_search.get_limits().soft.unwrap_or_else(|| self.spec.count_max_workers())
    }

    /// Returns the IDs of the workers, including those that are joining.
    pub fn iter_workers(&self) -> impl Iterator<Item = WorkerId> {
        self.iter_all_members().map(|member| member.id)
    }

    /// Returns the moving average of member `id`'s seconds per step in each phase.
    pub fn get_step_seconds(&self, id: WorkerId) -> Option<StepSeconds> {
        self.find_member(id)?.step_seconds
    }

    /// Returns the moving average of member `id`'s throughput, in cost units per second.
    pub fn get_throughput(&self, id: WorkerId) -> Option<f64> {
        self.find_member(id)?.throughput
    }

    /// Returns the fraction of the stage's training sequences so far that the worker `worker_name` has computed.
    pub fn get_sequence_fraction(&self, worker_name: &str) -> Option<f64> {
        let counts = &self.history.sequences_by_worker;
        Some(*counts.get(worker_name)? as f64 / counts.values().sum::<u64>().max(1) as f64)
    }

    /// Returns the cost of the remaining steps, in pair-map cells.
    pub fn estimate_remaining_cells(&self) -> f64 {
        self.spec.count_total_cells() * (1.0 - self.step as f64 / self.spec.get_max_steps() as f64)
    }

    /// Returns the stage's progress. The history is shared, not copied.
    pub fn get_progress(&self) -> StageProgress {
        StageProgress {
            step: self.step,
            history: self.history.clone(),
            loss: self.loss,
            worker_count: self.members.len(),
        }
    }

    /// Returns the total time of the stage's workers, in seconds.
    pub fn get_device_seconds(&self) -> f64 {
        self.history.device_seconds
    }

    /// Returns the store error that has blocked the stage since its latest progress.
    pub fn get_last_store_error(&self) -> Option<&str> {
        self.last_store_error.as_deref()
    }

    /// Removes and returns the events since the previous call.
    pub fn take_events(&mut self) -> Vec<GroupEvent> {
        std::mem::take(&mut self.events)
    }

    /// Adds worker `id`. Unless the group is loading the stage, the worker becomes a member between two rounds.
    pub fn add_worker(&mut self, id: WorkerId, info: Arc<WorkerInfo>, context: &mut GroupContext) {
        let task_id = context.outbox.send_task(id, self.build_load_task());
        let entry = LogEntry::new(LogLevel::Progress, format!("worker {} joins at step {}", info.name, self.step));
        self.log_event(entry.with_worker(&info.name).with_worker_event(WorkerEvent::Joined));
        let member = Member::new(id, info, task_id);
        if self.phase == Phase::LoadStage {
            self.record_elapsed_time(context.now);
            self.last_progress_time = context.now;
            self.members.push(member);
        } else {
            self.joining_members.push(member);
        }
    }

    /// Removes worker `id`, whose connection has ended. `is_graceful` affects only the log.
    pub fn remove_worker(&mut self, id: WorkerId, is_graceful: bool, context: &mut GroupContext) {
        self.joining_members.retain(|member| member.id != id);
        let Some(rank) = self.members.iter().position(|member| member.id == id) else { return };
        let info = self.members.remove(rank).info;
        let (level, event, verb) = describe_disconnection(is_graceful);
        let message = format!("worker {} {verb} near step {}; {} remain", info.name, self.step, self.get_size());
        self.log_event(LogEntry::new(level, message).with_worker(&info.name).with_worker_event(event));
        self.failures.record_member_removal();
        // Many members leave at once when a pool shrinks. Only the first interrupts a round.
        let is_new_failure = self.members.is_empty() || !self.phase.is_reconfiguring();
        if is_new_failure && self.record_worker_death() {
            return;
        }
        if self.phase == Phase::LoadStage && !self.members.is_empty() {
            self.end_round_if_complete(context);
        } else {
            self.reconfigure_group(context);
        }
    }

    /// Records a heartbeat of worker `id`, unless that worker is still joining.
    pub fn handle_heartbeat(&mut self, id: WorkerId, heartbeat: MemberHeartbeat, now: Duration) {
        let Some(member) = self.members.iter_mut().find(|member| member.id == id) else { return };
        member.blocked_on_collective = heartbeat.blocked_on_collective;
        if heartbeat.has_progressed {
            self.last_progress_time = now;
        }
        if let Some(usage) = heartbeat.device_usage {
            Arc::make_mut(&mut self.history).telemetry.record_device_usage(usage);
        }
    }

    /// Handles `result` from worker `id`. The result of a superseded task does not advance the group.
    pub fn handle_task_result(&mut self, id: WorkerId, result: TaskResult, context: &mut GroupContext) {
        if let TaskOutcome::Failure(failure) = &result.outcome
            && failure.kind == FailureKind::CorruptCollective
        {
            self.record_corruption(id, &failure.message, context);
        }
        let mut all_members = self.members.iter_mut().chain(&mut self.joining_members);
        let is_sender = |member: &&mut Member| member.id == id && member.pending_task_id == Some(result.task_id);
        let Some(member) = all_members.find(is_sender) else { return };
        member.pending_task_id = None;
        if let TaskOutcome::Failure(failure) = result.outcome {
            return self.handle_failure(id, failure, context);
        }
        member.outcome = Some(result.outcome);
        if self.find_member(id).is_some() {
            self.last_progress_time = context.now;
            self.end_round_if_complete(context);
        }
    }

    fn iter_all_members(&self) -> impl Iterator<Item = &Member> {
        self.members.iter().chain(&self.joining_members)
    }

    /// Returns `None` for a worker that is still joining.
    fn find_member(&self, id: WorkerId) -> Option<&Member> {
        self.members.iter().find(|member| member.id == id)
    }

    /// Aborts the current round and starts `LoadStage`. Joining workers become members if they have loaded the stage,
    /// or if there is no other member to delay.
    fn reconfigure_group(&mut self, context: &mut GroupContext) {
        let has_no_members = self.members.is_empty();
        self.members.extend(self.joining_members.extract_if(.., |member| has_no_members || member.outcome.is_some()));
        let task = self.build_load_task();
        self.start_round(Phase::LoadStage, context, |_| task.clone());
    }

    fn build_load_task(&self) -> TaskKind {
        TaskKind::LoadStage(LoadStage { spec: self.spec.clone() })
    }

    /// Enters `phase`, and sends each member the task that `build_task` returns for its rank.
    fn start_round(&mut self, phase: Phase, context: &mut GroupContext, build_task: impl Fn(usize) -> TaskKind) {
        self.enter_phase(phase, context.now);
        for (rank, member) in self.members.iter_mut().enumerate() {
            member.pending_task_id = Some(context.outbox.send_task(member.id, build_task(rank)));
        }
    }

    /// Enters `phase`. The results of the members' earlier tasks are then ignored.
    fn enter_phase(&mut self, phase: Phase, now: Duration) {
        self.record_elapsed_time(now);
        self.phase = phase;
        self.last_progress_time = now;
        self.members.iter_mut().for_each(Member::reset_round_state);
    }

    /// Adds the time from `round_start_time` to `now` to the history, and sets `round_start_time` to `now`.
    fn record_elapsed_time(&mut self, now: Duration) {
        let seconds = (now - self.round_start_time).as_secs_f64();
        self.round_start_time = now;
        let history = Arc::make_mut(&mut self.history);
        history.device_seconds += seconds * self.members.len() as f64;
        if !self.members.is_empty() {
            *history.telemetry.elapsed_seconds.get_or_insert_default() += seconds;
        }
        if matches!(self.phase, Phase::TrainSteps { .. }) {
            history.train_seconds += seconds;
        }
    }

    fn log_event(&mut self, entry: LogEntry) {
        self.events.push(GroupEvent::Log(entry));
    }

    fn evict_worker(&mut self, id: WorkerId, reason: EvictionReason, message: String) {
        if self.find_member(id).is_some() {
            self.failures.record_member_removal();
        }
        self.members.retain(|member| member.id != id);
        self.joining_members.retain(|member| member.id != id);
        self.events.push(GroupEvent::WorkerEvicted { worker: id, reason, message });
    }

    fn fail_stage(&mut self, reason: String) {
        self.events.push(GroupEvent::Failed(reason));
    }
}

/// The content of a heartbeat that concerns the worker's group.
#[derive(Clone, Copy)]
pub struct MemberHeartbeat {
    /// Whether the worker's progress counter has changed since its previous heartbeat.
    pub has_progressed: bool,
    /// Whether the worker is waiting for its peers.
    pub blocked_on_collective: bool,
    /// The valid measurements of its device, if there are any.
    pub device_usage: Option<DeviceUsage>,
}
