//! The scheduler's operations on workers: registration, removal, task results and assignment.

use std::collections::BTreeSet;
use std::sync::Arc;

use stemloop_core::log::{LogEntry, LogLevel, WorkerEvent};
use stemloop_core::protocol::{FailureKind, TaskOutcome, TaskResult, WorkerInfo};
use stemloop_core::stage::StageKey;

use super::Scheduler;
use crate::allocation::{MoveReason, plan_assignments, plan_preemptions};
use crate::command::Command;
use crate::worker_group::describe_device_failure;
use crate::worker_id::WorkerId;
use crate::worker_registry::Assignment;

impl Scheduler {
    pub(super) fn register_worker(&mut self, id: WorkerId, info: Arc<WorkerInfo>) {
        let WorkerInfo { name, device_class, .. } = &*info;
        let entry = LogEntry::new(LogLevel::Progress, format!("worker {name} connected: {}", device_class.name));
        self.outbox.log_entry(self.now, [], entry.with_worker(name).with_worker_event(WorkerEvent::Connected));
        self.workers.register_worker(id, info.clone(), self.now);
        self.allocation.request_assignment();
        self.pin_device_classes();
        for run in self.runs.iter_active_runs().filter(|run| run.accepts_pool_of(&info)) {
            let Some(required_class) = run.get_device_class_name().filter(|_| !run.accepts_device_class(device_class))
            else {
                continue;
            };
            let notice = format!(
                "worker {name} is rejected by run {}: the run is pinned to device class {required_class}, and {} \
                 would give different results",
                run.id,
                device_class.get_name(run.needs_libtorch)
            );
            self.outbox.log_entry(self.now, [&run.id], LogEntry::new(LogLevel::Warning, &notice).with_worker(name));
            self.outbox.push(Command::SendNotice { worker: id, notice });
        }
    }

    pub(super) fn disconnect_worker(&mut self, id: WorkerId, reason: String, permanent: bool) {
        let Some(worker) = self.workers.get_worker(id) else { return };
        let entry = LogEntry::new(LogLevel::Warning, format!("worker {} was evicted: {reason}", worker.info.name));
        let entry = entry.with_worker(&worker.info.name).with_worker_event(WorkerEvent::Lost);
        self.log_stage_event(worker.get_stage_key(), entry);
        self.outbox.push(Command::DisconnectWorker { worker: id, reason, permanent });
        self.remove_worker(id, false);
    }

    pub(super) fn remove_worker(&mut self, id: WorkerId, is_graceful: bool) {
        let Some(worker) = self.workers.remove_worker(id) else { return };
        if let Some(key) = worker.get_stage_key() {
            self.outbox.counters.workers_lost += 1;
            self.update_group(key, |group, context| group.remove_worker(id, is_graceful, context));
            self.update_prediction(key, |group, _| group.remove_worker(id, is_graceful));
            self.allocation.request_assignment();
        } else {
            let entry = LogEntry::new(LogLevel::Progress, format!("worker {} disconnected", worker.info.name));
            let entry = entry.with_worker(&worker.info.name).with_worker_event(WorkerEvent::Disconnected);
            self.outbox.log_entry(self.now, [], entry);
        }
    }

    pub(super) fn release_worker(&mut self, id: WorkerId, assignment: Assignment, save_checkpoint: bool) {
        self.workers.release_worker(id, assignment, save_checkpoint, &mut self.outbox);
        self.allocation.request_assignment();
    }

    pub(super) fn handle_task_result(&mut self, id: WorkerId, result: TaskResult) {
        if self.workers.complete_health_check(id, &result, &mut self.outbox) {
            self.allocation.request_assignment();
        }
        let Some(worker) = self.workers.get_worker(id) else { return };
        match (&result.outcome, worker.get_stage_key()) {
            // A device failure matters even if its task has been superseded.
            (TaskOutcome::Failure(failure), stage_key) if failure.kind == FailureKind::Device => {
                self.handle_device_failure(id, stage_key, result.task_id, &failure.message);
            }
            (_, Some(key)) if self.stages.get_prediction(key).is_some() => {
                self.update_prediction(key, |group, context| group.handle_task_result(id, result, context));
            }
            (_, Some(key)) => self.update_group(key, |group, context| group.handle_task_result(id, result, context)),
            (_, None) => {}
        }
    }

    fn handle_device_failure(&mut self, id: WorkerId, stage_key: Option<StageKey>, task_id: u64, error: &str) {
        self.outbox.counters.device_failures += 1;
        self.workers.record_device_failure(id, self.now);
        let Some(key) = stage_key.filter(|&key| self.stages.get_prediction(key).is_none()) else {
            return self.disconnect_worker(id, describe_device_failure(error), true);
        };
        let runs: Vec<_> = self.stages.iter_runs(key).filter_map(|run| self.runs.get_run(run)).collect();
        let eligible_devices: BTreeSet<String> = self
            .workers
            .iter_workers()
            .filter(|(_, worker)| runs.iter().any(|run| run.can_use_worker(&worker.info)))
            .map(|(_, worker)| worker.info.get_device_id().to_owned())
            .collect();
        self.update_group(key, |group, context| {
            group.handle_device_failure(id, task_id, error, &eligible_devices, context);
        });
    }

    pub(super) fn assign_idle_workers(&mut self) {
        self.stop_runs_over_quota();
        let mut plan = plan_assignments(&self.workers, &self.runs, &self.stages, &self.teams).into_iter();
        while let Some((id, key)) = plan.next() {
            let info = self.workers.assign_worker(id, key);
            self.allocation.request_metering();
            self.update_prediction(key, |group, context| group.add_worker(id, info.clone(), context));
            self.update_group(key, |group, context| group.add_worker(id, info, context));
            // The assignment may have made stages of the same prefix wait, which invalidates the rest of the plan.
            if self.allocation.take_assignment_request() {
                plan = plan_assignments(&self.workers, &self.runs, &self.stages, &self.teams).into_iter();
            }
        }
    }

    pub(super) fn preempt_workers(&mut self) {
        for planned in plan_preemptions(&self.workers, &self.runs, &self.stages, &self.teams) {
            let message = match planned.reason {
                MoveReason::Surplus => {
                    self.outbox.counters.scale_downs += 1;
                    "moves to another stage, as it does not make these steps faster".to_owned()
                }
                MoveReason::FairShare => {
                    self.outbox.counters.preemptions += 1;
                    format!("is pre-empted for run {}", planned.recipient)
                }
            };
            self.workers.mark_preempted(planned.worker, planned.recipient);
            self.update_group(planned.stage_key, |group, _| group.request_release(planned.worker, &message));
            self.update_prediction(planned.stage_key, |group, _| group.request_release(planned.worker, &message));
        }
    }

    // Stages.
}
