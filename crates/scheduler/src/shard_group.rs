//! The workers of a distributed prediction, and its queue of shards.
//!
//! Unlike the members of a `WorkerGroup`, these workers are independent. Each gets the first shard in the queue, and a
//! failure returns only its own shard. The group has no durable state: after a coordinator restart every shard is sent
//! again, and a worker that finds a shard's output in the store returns without computing it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use stemloop_core::job::Job;
use stemloop_core::log::{LogEntry, LogLevel, WorkerEvent};
use stemloop_core::prediction::{PredictShard, PredictionJob, ShardResult};
use stemloop_core::protocol::{FailureKind, TaskFailure, TaskKind, TaskOutcome, TaskResult, WorkerInfo};
use stemloop_core::stage::{StageKey, StageKind};
use stemloop_core::status::{StageState, StageStatus};

use crate::remaining_time::estimate_stage_seconds;
use crate::worker_group::{EvictionReason, GroupContext, GroupEvent, MemberHeartbeat, describe_disconnection};
use crate::worker_id::WorkerId;

/// The name of a prediction's only stage.
pub const STAGE_NAME: &str = "predict";

/// The prediction fails when one shard has been interrupted this many times.
const MAX_SHARD_FAILURES: u32 = 20;
/// How long a worker may make no progress on a shard. It doubles with each failure of that shard, in case one of its
/// sequences is only slow.
const STALL_TIMEOUT: Duration = Duration::from_mins(3);
const MAX_TIMEOUT_DOUBLINGS: u32 = 8;

/// The state of one prediction.
pub struct ShardGroup {
    job: Arc<Job>,
    /// The key under which the outputs are stored.
    output_key: StageKey,
    /// The indices of the shards that are neither done nor assigned. The lowest goes first, so that the client, which
    /// writes in input order, waits as little as possible.
    queue: BTreeSet<usize>,
    members: BTreeMap<WorkerId, Member>,
    /// By shard index, for the shards that are not done.
    failure_counts: BTreeMap<usize, u32>,
    cached_shard_count: usize,
    record_count: u64,
    /// The number of records that each worker has computed, by worker name.
    records_by_worker: BTreeMap<String, u64>,
    device_seconds: f64,
    /// The wall-clock time during which it has had a worker.
    elapsed_seconds: f64,
    /// The time up to which `device_seconds` is counted.
    last_update_time: Duration,
    error: Option<String>,
    events: Vec<GroupEvent>,
}

/// A worker, which always has exactly one shard.
struct Member {
    info: Arc<WorkerInfo>,
    shard_index: usize,
    task_id: u64,
    last_progress_time: Duration,
    release_requested: bool,
}

/// Returns the status of the stage of `prediction` before it has started.
pub fn build_queued_status(prediction: &PredictionJob) -> StageStatus {
    StageStatus {
        planned_steps: prediction.shards.len() as u64,
        ..StageStatus::new(STAGE_NAME.into(), StageKind::Predict, StageState::Queued)
    }
}

fn get_prediction(job: &Job) -> &PredictionJob {
    job.prediction.as_ref().expect("the job of a shard group has a prediction")
}

impl ShardGroup {
    /// Creates a group without workers for the prediction of `job`.
    pub fn new(job: Arc<Job>, output_key: StageKey) -> Self {
        Self {
            queue: (0..get_prediction(&job).shards.len()).collect(),
            job,
            output_key,
            members: BTreeMap::new(),
            failure_counts: BTreeMap::new(),
            cached_shard_count: 0,
            record_count: 0,
            records_by_worker: BTreeMap::new(),
            device_seconds: 0.0,
            elapsed_seconds: 0.0,
            last_update_time: Duration::ZERO,
            error: None,
            events: Vec::new(),
        }
    }

    /// Returns the number of workers.
    pub fn get_size(&self) -> usize {
        self.members.len()
    }

    /// Returns the number of shards that wait for a worker.
    pub fn count_queued_shards(&self) -> usize {
        self.queue.len()
    }

    /// Returns the IDs of the workers.
    pub fn iter_workers(&self) -> impl Iterator<Item = WorkerId> {
        self.members.keys().copied()
    }

    /// Returns the total time of the workers, in seconds.
    pub fn get_device_seconds(&self) -> f64 {
        self.device_seconds
    }

    /// Returns why the prediction has failed, if it has.
    pub fn get_error(&self) -> Option<&str> {
        self.error.as_deref()
    }

    /// Returns the state of the stage.
    pub fn get_state(&self) -> StageState {
        match (&self.error, self.members.is_empty(), self.queue.is_empty()) {
            (Some(_), ..) => StageState::Failed,
            (None, false, _) => StageState::Running,
            (None, true, false) => StageState::Queued,
            (None, true, true) => StageState::Done,
        }
    }

    /// Returns the status of the stage. Its steps are shards, and its sequences are their records.
    pub fn build_status(&self) -> StageStatus {
        let prediction = get_prediction(&self.job);
        let status = StageStatus {
            state: self.get_state(),
            cached: self.cached_shard_count == prediction.shards.len(),
            key: Some(self.output_key),
            steps: (prediction.shards.len() - self.queue.len() - self.members.len()) as u64,
            sequences: self.record_count,
            train_seconds: self.elapsed_seconds,
            device_seconds: self.device_seconds,
            elapsed_seconds: Some(self.elapsed_seconds),
            sequences_by_worker: self.records_by_worker.clone(),
            error: self.error.clone(),
            ..build_queued_status(prediction)
        };
        let progress = StageStatus { reused_steps: self.cached_shard_count as u64, ..status.clone() };
        StageStatus { remaining_seconds: estimate_stage_seconds(&progress, self.members.len()), ..status }
    }

    /// Adds the workers' time up to `now`. Call it before every other update.
    pub fn record_elapsed_time(&mut self, now: Duration) {
        let seconds = (now - self.last_update_time).as_secs_f64();
        self.device_seconds += seconds * self.members.len() as f64;
        self.elapsed_seconds += seconds * f64::from(!self.members.is_empty());
        self.last_update_time = now;
    }

    /// Removes and returns the events since the previous call.
    pub fn take_events(&mut self) -> Vec<GroupEvent> {
        std::mem::take(&mut self.events)
    }

    /// Adds worker `id`, and sends it a shard.
    pub fn add_worker(&mut self, id: WorkerId, info: Arc<WorkerInfo>, context: &mut GroupContext) {
        self.log_worker_event(LogLevel::Progress, &info, "joins", WorkerEvent::Joined);
        self.assign_next_shard(id, info, context);
    }

    /// Removes worker `id`, whose connection has ended, and returns its shard to the queue.
    pub fn remove_worker(&mut self, id: WorkerId, is_graceful: bool) {
        let Some(member) = self.members.remove(&id) else { return };
        let (level, event, verb) = describe_disconnection(is_graceful);
        let message = format!("{verb} during shard {}, which is queued again", member.shard_index + 1);
        self.log_worker_event(level, &member.info, &message, event);
        self.retry_shard(member.shard_index, "its worker disconnected, and may have exceeded its memory limit");
    }

    /// Releases worker `id` when its shard ends. Logs `worker NAME {reason}`.
    pub fn request_release(&mut self, id: WorkerId, reason: &str) {
        let Some(member) = self.members.get_mut(&id) else { return };
        member.release_requested = true;
        let info = member.info.clone();
        self.log_worker_event(LogLevel::Info, &info, reason, WorkerEvent::Preempted);
    }

    /// Records a heartbeat of worker `id`.
    pub fn handle_heartbeat(&mut self, id: WorkerId, heartbeat: MemberHeartbeat, now: Duration) {
        if let Some(member) = self.members.get_mut(&id).filter(|_| heartbeat.has_progressed) {
            member.last_progress_time = now;
        }
    }

    /// Handles `result` from worker `id`. The result of a superseded task is ignored.
    pub fn handle_task_result(&mut self, id: WorkerId, result: TaskResult, context: &mut GroupContext) {
        if self.members.get(&id).is_none_or(|member| member.task_id != result.task_id) {
            return;
        }
        let member = self.members.remove(&id).expect("the member has just been found");
        match result.outcome {
            TaskOutcome::Shard(result) => self.complete_shard(id, member, result, context),
            TaskOutcome::Failure(failure) => self.handle_failure(id, &member, failure),
            _ => {
                let message = format!("the result of worker {} does not match its task", member.info.name);
                self.handle_failure(id, &member, TaskFailure::new(FailureKind::Internal, message));
            }
        }
    }

    /// Evicts the workers that have made no progress within their timeout.
    pub fn check_timeouts(&mut self, context: &mut GroupContext) {
        let is_stalled = |_: &WorkerId, member: &mut Member| {
            let failure_count = self.failure_counts.get(&member.shard_index).copied().unwrap_or(0);
            context.now - member.last_progress_time > STALL_TIMEOUT * (1 << failure_count.min(MAX_TIMEOUT_DOUBLINGS))
        };
        let stalled_members: Vec<_> = self.members.extract_if(.., is_stalled).collect();
        for (worker, member) in stalled_members {
            let seconds = (context.now - member.last_progress_time).as_secs();
            let message = format!("it made no progress for {seconds} s on shard {}", member.shard_index + 1);
            self.retry_shard(member.shard_index, "its worker made no progress");
            self.events.push(GroupEvent::WorkerEvicted { worker, reason: EvictionReason::Stalled, message });
        }
    }

    /// Sends worker `id`, which is not a member, the first shard in the queue. If there is none, releases the worker.
    fn assign_next_shard(&mut self, id: WorkerId, info: Arc<WorkerInfo>, context: &mut GroupContext) {
        let Some(shard_index) = self.queue.pop_first() else { return self.events.push(GroupEvent::WorkerReleased(id)) };
        let PredictionJob { model, options, ref shards, .. } = *get_prediction(&self.job);
        let submitter = self.job.provenance.submitter.clone();
        let task = PredictShard { submitter, model, options, input: shards[shard_index], key: self.output_key };
        let task_id = context.outbox.send_task(id, TaskKind::PredictShard(task));
        let member = Member { info, shard_index, task_id, last_progress_time: context.now, release_requested: false };
        self.members.insert(id, member);
    }

    fn complete_shard(&mut self, id: WorkerId, member: Member, result: ShardResult, context: &mut GroupContext) {
        self.failure_counts.remove(&member.shard_index);
        self.record_count += result.record_count;
        if result.is_cached {
            self.cached_shard_count += 1;
        } else {
            *self.records_by_worker.entry(member.info.name.clone()).or_default() += result.record_count;
        }
        if member.release_requested {
            self.events.push(GroupEvent::WorkerReleased(id));
        } else {
            self.assign_next_shard(id, member.info, context);
        }
    }

    /// A worker whose failure may be its own goes into cooldown, so that another worker gets its shard.
    fn handle_failure(&mut self, worker: WorkerId, member: &Member, TaskFailure { kind, message }: TaskFailure) {
        let shard_index = member.shard_index;
        match kind {
            // An outage of any length is retried.
            FailureKind::StoreUnreachable => _ = self.queue.insert(shard_index),
            // The task was aborted.
            FailureKind::Collective => self.retry_shard(shard_index, &message),
            // Another process may hold a GPU's memory temporarily.
            FailureKind::OutOfMemory if member.info.device_class.is_gpu => self.retry_shard(shard_index, &message),
            _ => {
                self.queue.insert(shard_index);
                self.error = Some(format!("shard {}: {message}", shard_index + 1));
                return self.events.push(GroupEvent::WorkerReleased(worker));
            }
        }
        let message = format!("worker {} cannot predict shard {}: {message}", member.info.name, shard_index + 1);
        self.events.push(GroupEvent::WorkerEvicted { worker, reason: EvictionReason::Unavailable, message });
    }

    /// Returns a shard to the queue after a failure with the given `cause`.
    fn retry_shard(&mut self, shard_index: usize, cause: &str) {
        self.queue.insert(shard_index);
        let failure_count = self.failure_counts.entry(shard_index).or_default();
        *failure_count += 1;
        if *failure_count >= MAX_SHARD_FAILURES {
            self.error = Some(format!("shard {} failed {failure_count} times; the last: {cause}", shard_index + 1));
        }
    }

    fn log_worker_event(&mut self, level: LogLevel, info: &WorkerInfo, message: &str, event: WorkerEvent) {
        let entry = LogEntry::new(level, format!("worker {} {message}", info.name));
        self.events.push(GroupEvent::Log(entry.with_worker(&info.name).with_worker_event(event)));
    }
}
