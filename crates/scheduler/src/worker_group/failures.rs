//! Decides what follows a failure: a retry, a fallback to Gloo, a smaller group, or the failure of the stage.

use std::collections::BTreeSet;
use std::time::Duration;

use stemloop_core::log::{LogEntry, LogLevel, WorkerEvent};
use stemloop_core::protocol::{FailureKind, ReplicaState, TaskFailure};

use super::{EvictionReason, GroupContext, GroupEvent, Phase, WorkerGroup};
use crate::worker_id::WorkerId;

/// The stage fails when this many workers have died on one step.
const MAX_WORKER_DEATHS: usize = 20;
/// The stage fails at this many device failures on one step, unless faulty hardware can explain them.
const MAX_DEVICE_FAILURES: usize = 5;
/// The stage fails at this many allocation failures on one step. Another process may occupy a GPU's memory briefly.
const MAX_GPU_ALLOCATION_FAILURES: usize = 3;
/// A member is removed after this many consecutive collective failures while all members are alive.
const MAX_CONNECTION_FAILURES: u32 = 2;
/// The same limit for checksum mismatches, which are usually transient.
const MAX_CORRUPT_COLLECTIVES: u32 = 8;
const RETRY_DELAY: Duration = Duration::from_secs(2);

/// The failures that a group has not yet recovered from.
#[derive(Default)]
pub struct FailureHistory {
    /// Each failure, with the step count that proves recovery. Replaying earlier steps does not reach it.
    step_failures: Vec<(u64, StepFailure)>,
    /// It is classified once every member has completed the next `LoadStage`. By then each member has reported its
    /// own error or has been removed.
    pending_collective_failure: Option<CollectiveFailure>,
    connection_failure_count: u32,
    corrupt_collective_count: u32,
    /// The first member of the current process group that reported a checksum mismatch.
    corruption_reporter: Option<WorkerId>,
}

#[derive(PartialEq)]
enum StepFailure {
    WorkerDeath,
    Allocation,
    /// A `concurrent` failure was reported after the round had already been aborted, so it is not another attempt.
    Device {
        device_id: String,
        concurrent: bool,
    },
}

struct CollectiveFailure {
    error: String,
    timed_out: bool,
}

impl FailureHistory {
    /// Records that the group has advanced, and has completed `step_count` steps.
    pub fn record_progress(&mut self, step_count: u64) {
        self.step_failures.retain(|&(recovery_step, _)| recovery_step > step_count);
        self.connection_failure_count = 0;
    }

    /// Records that a member has left, which explains its peers' collective errors but not an earlier timeout.
    pub fn record_member_removal(&mut self) {
        self.pending_collective_failure.take_if(|failure| !failure.timed_out);
    }
}

/// Returns the eviction message for a worker that reported the device error `error`.
pub fn describe_device_failure(error: &str) -> String {
    format!("its device failed: {error}")
}

/// Returns the level, the event and the verb of the log entry for a member whose connection has ended.
pub fn describe_disconnection(is_graceful: bool) -> (LogLevel, WorkerEvent, &'static str) {
    if is_graceful {
        (LogLevel::Info, WorkerEvent::Disconnected, "disconnected")
    } else {
        (LogLevel::Warning, WorkerEvent::Lost, "was lost")
    }
}

impl WorkerGroup {
    /// Evicts worker `id`, and fails the stage if the step rather than a device appears to be the cause.
    /// `eligible_devices` are those of all connected workers that could run this stage.
    pub fn handle_device_failure(
        &mut self,
        id: WorkerId,
        task_id: u64,
        error: &str,
        eligible_devices: &BTreeSet<String>,
        context: &mut GroupContext,
    ) {
        let Some(member) = self.iter_all_members().find(|member| member.id == id) else { return };
        let device_id = member.info.get_device_id().to_owned();
        let concurrent = member.pending_task_id != Some(task_id);
        let is_joining = self.find_member(id).is_none();
        self.evict_worker(id, EvictionReason::Faulty, describe_device_failure(error));
        if is_joining {
            return;
        }
        self.record_step_failure(StepFailure::Device { device_id, concurrent });
        let mut attempt_count = 0;
        let mut failed_devices = BTreeSet::new();
        for (_, failure) in &self.failures.step_failures {
            if let StepFailure::Device { device_id, concurrent } = failure {
                attempt_count += usize::from(!concurrent);
                failed_devices.insert(device_id.clone());
            }
        }
        let is_device_independent =
            failed_devices.len() >= MAX_DEVICE_FAILURES || failed_devices.is_superset(eligible_devices);
        if attempt_count >= MAX_DEVICE_FAILURES && is_device_independent {
            let step = self.step;
            self.fail_stage(format!("{attempt_count} consecutive device failures at step {step}; the last: {error}"));
        } else {
            self.reconfigure_group(context);
        }
    }

    /// Handles `failure`, the outcome of the current task of worker `id`.
    pub(super) fn handle_failure(&mut self, id: WorkerId, failure: TaskFailure, context: &mut GroupContext) {
        let TaskFailure { kind, message } = failure;
        let joining_member = self.joining_members.iter().find(|member| member.id == id);
        let is_on_gpus = self.members.iter().any(|member| member.info.device_class.is_gpu);
        match (kind, joining_member) {
            (FailureKind::CorruptInitialWeights, _) => self.events.push(GroupEvent::CorruptInitialWeights(message)),
            // A joining worker is not in the process group, so the members continue whatever its error is.
            (_, Some(member)) => {
                let message = format!("worker {} cannot join: {message}", member.info.name);
                self.evict_worker(id, EvictionReason::Unavailable, message);
            }
            (FailureKind::Collective | FailureKind::CorruptCollective, None) => {
                self.handle_collective_failure(message, false, context);
            }
            (FailureKind::Diverged, None) => self.handle_divergence(context),
            (FailureKind::StoreUnreachable, None) => {
                self.schedule_retry(&message, context.now);
                self.last_store_error = Some(message);
            }
            // A GPU allocation is retried, because another process may hold the memory temporarily. On CPU workers,
            // an out-of-memory error fails the stage, like the remaining kinds.
            (FailureKind::OutOfMemory, None) if is_on_gpus => self.handle_allocation_failure(id, message, context.now),
            _ => self.fail_stage(message),
        }
    }

    /// Reconfigures the group after a checksum mismatch. `LoadStage` then identifies the diverged replicas.
    pub(super) fn handle_divergence(&mut self, context: &mut GroupContext) {
        let message = format!("the workers' weights differ near step {}", self.step);
        self.log_event(LogEntry::new(LogLevel::Warning, message));
        self.divergence_detected = true;
        self.reconfigure_group(context);
    }

    /// Logs and counts a corrupt collective, once per process group. The report may arrive after its task was
    /// superseded, since the reporter closes its connections to its peers before it replies.
    pub(super) fn record_corruption(&mut self, id: WorkerId, error: &str, context: &mut GroupContext) {
        let Some(member) = self.find_member(id) else { return };
        if self.failures.corruption_reporter.is_some() {
            return;
        }
        let name = &member.info.name;
        let message = format!("worker {name} discarded a corrupt collective near step {}: {error}", self.step);
        self.log_event(LogEntry::new(LogLevel::Warning, message).with_worker(name));
        self.failures.corruption_reporter = Some(id);
        context.outbox.counters.corrupt_collectives += 1;
    }

    /// Records the death of a member. Returns whether the stage has failed as a result.
    pub(super) fn record_worker_death(&mut self) -> bool {
        let is_fatal = self.record_step_failure(StepFailure::WorkerDeath) >= MAX_WORKER_DEATHS;
        if is_fatal {
            let step = self.step;
            self.fail_stage(format!(
                "{MAX_WORKER_DEATHS} workers in a row died at step {step}; they may have exceeded their memory limit"
            ));
        }
        is_fatal
    }

    /// Reconfigures the group after a collective has returned `error` or has `timed_out`.
    pub(super) fn handle_collective_failure(&mut self, error: String, timed_out: bool, context: &mut GroupContext) {
        tracing::debug!("{}: reconfiguring the group: {error}", self.stage_name);
        // A single rank has no peer to remove, so its retries need another bound.
        if self.members.len() == 1 && self.record_step_failure(StepFailure::WorkerDeath) >= MAX_WORKER_DEATHS {
            return self.fail_stage(error);
        }
        self.failures.pending_collective_failure = Some(CollectiveFailure { error, timed_out });
        self.reconfigure_group(context);
    }

    /// Acts on a collective failure that no member's removal explains: repeated failures move the group from NCCL to
    /// Gloo, and then shrink it. `replicas` are indexed by rank. Returns whether a member was removed.
    pub(super) fn resolve_collective_failure(&mut self, replicas: &[ReplicaState], context: &mut GroupContext) -> bool {
        let corruption_reporter = self.failures.corruption_reporter.take();
        let Some(CollectiveFailure { error, .. }) = self.failures.pending_collective_failure.take() else {
            return false;
        };
        if corruption_reporter.is_some() {
            self.failures.corrupt_collective_count += 1;
            if self.failures.corrupt_collective_count < MAX_CORRUPT_COLLECTIVES {
                return false;
            }
        }
        if self.nccl_gpus.is_some() {
            self.record_nccl_failure(&error, context);
            return false;
        }
        let (reporter_rank, cause) = match corruption_reporter {
            Some(id) => (self.members.iter().position(|member| member.id == id), "collectives are repeatedly corrupt"),
            None => {
                self.failures.connection_failure_count += 1;
                if self.failures.connection_failure_count < MAX_CONNECTION_FAILURES {
                    return false;
                }
                (None, "the group cannot connect")
            }
        };
        self.failures.connection_failure_count = 0;
        self.failures.corrupt_collective_count = 0;
        // Evict the reporter, or else the newest member, but never the only replica of the latest state.
        let is_replicated =
            |&rank: &usize| replicas.iter().filter(|replica| replica.step >= replicas[rank].step).count() > 1;
        let Some(rank) = reporter_rank.into_iter().chain((0..replicas.len()).rev()).find(is_replicated) else {
            return false;
        };
        let member = &self.members[rank];
        let message = format!("continuing without worker {}, as {cause}: {error}", member.info.name);
        self.evict_worker(member.id, EvictionReason::Unavailable, message);
        // Gloo failed too, so NCCL may work among the remaining members.
        context.nccl_fallback.clear_failures(self.members.iter().flat_map(|member| &member.info.gpu_uuid));
        true
    }

    /// Records that every rank has completed a round that contains collectives.
    pub(super) fn record_collective_success(&mut self, context: &mut GroupContext) {
        self.failures.corrupt_collective_count = 0;
        context.nccl_fallback.clear_failures(self.nccl_gpus.iter().flatten());
    }

    fn record_nccl_failure(&mut self, error: &str, context: &mut GroupContext) {
        let Some(gpus) = &self.nccl_gpus else { return };
        context.nccl_fallback.record_failure(gpus, context.now);
        let Some(retry_time) = context.nccl_fallback.get_retry_time(gpus, context.now) else { return };
        context.outbox.counters.nccl_fallbacks += 1;
        self.failures.corrupt_collective_count = 0;
        let minutes = (retry_time - context.now).as_secs() / 60;
        let message = format!("falling back to Gloo for {minutes} min, as NCCL failed repeatedly: {error}");
        self.log_event(LogEntry::new(LogLevel::Warning, message));
    }

    fn handle_allocation_failure(&mut self, id: WorkerId, error: String, now: Duration) {
        if self.record_step_failure(StepFailure::Allocation) >= MAX_GPU_ALLOCATION_FAILURES {
            return self.fail_stage(error);
        }
        // Except during reconfiguration, every member holds the latest state, so the others can retry without `id`.
        let is_replicated = self.members.len() > 1 && !self.phase.is_reconfiguring();
        self.schedule_retry(&error, now);
        if is_replicated {
            let message = "retrying without the worker that ran out of memory".to_owned();
            self.evict_worker(id, EvictionReason::Unavailable, message);
        }
    }

    fn schedule_retry(&mut self, error: &str, now: Duration) {
        self.log_event(LogEntry::new(LogLevel::Warning, format!("{error}; retrying in {} s", RETRY_DELAY.as_secs())));
        self.enter_phase(Phase::Backoff { end_time: now + RETRY_DELAY }, now);
    }

    /// Attributes `failure` to the current round. Returns the number of equal failures without recovery.
    fn record_step_failure(&mut self, failure: StepFailure) -> usize {
        let recovery_step = if let Phase::TrainSteps { end_step } = self.phase { end_step } else { self.step + 1 };
        let earlier_count = self.failures.step_failures.iter().filter(|(_, earlier)| *earlier == failure).count();
        self.failures.step_failures.push((recovery_step, failure));
        earlier_count + 1
    }
}
