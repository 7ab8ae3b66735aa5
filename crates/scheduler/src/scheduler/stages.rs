//! The scheduler's operations on stages: their groups, phases and stored results.

use std::sync::Arc;
use std::time::Duration;

use stemloop_core::error::format_error_chain;
use stemloop_core::log::{LogEntry, LogLevel, WorkerEvent};
use stemloop_core::results::StageResult;
use stemloop_core::stage::StageKey;

use super::Scheduler;
use crate::command::Command;
use crate::event::CommandError;
use crate::stage_table::StagePhase;
use crate::worker_group::{EvictionReason, GroupContext, GroupEvent, WorkerGroup};
use crate::worker_registry::Assignment;

/// How long a worker gets no stage after its group has evicted it as unavailable.
const EVICTION_COOLDOWN: Duration = Duration::from_secs(15);

impl Scheduler {
    /// Applies `update` to the group of the stage `key` if that stage is active, and then handles the group's events.
    pub(super) fn update_group(&mut self, key: StageKey, update: impl FnOnce(&mut WorkerGroup, &mut GroupContext)) {
        let Some(group) = self.stages.get_group_mut(key) else { return };
        let nccl_fallback = self.workers.get_nccl_fallback_mut();
        update(
            group,
            &mut GroupContext { now: self.now, outbox: &mut self.outbox, nccl_fallback, prefixes: &self.prefixes },
        );
        let events = group.take_events();
        self.update_prefix_table(key);
        self.index_stage(key);
        for event in events {
            self.handle_group_event(key, event);
        }
    }

    pub(super) fn handle_group_event(&mut self, key: StageKey, event: GroupEvent) {
        match event {
            GroupEvent::WorkerEvicted { worker, reason, message } => match reason {
                EvictionReason::Stalled => self.disconnect_worker(worker, message, false),
                EvictionReason::Faulty => self.disconnect_worker(worker, message, true),
                EvictionReason::Unavailable => {
                    let mut entry = LogEntry::new(LogLevel::Warning, message).with_worker_event(WorkerEvent::Lost);
                    entry.worker = self.workers.get_worker(worker).map(|worker| worker.info.name.clone());
                    self.log_stage_event(Some(key), entry);
                    self.release_worker(worker, Assignment::Cooldown { end_time: self.now + EVICTION_COOLDOWN }, false);
                }
            },
            GroupEvent::WorkerReleased(worker) => self.release_worker(worker, Assignment::Idle, false),
            GroupEvent::Log(entry) => self.log_stage_event(Some(key), entry),
            GroupEvent::SizeLimitsChanged => self.allocation.request_assignment(),
            GroupEvent::Finished(result) => self.save_stage_result(key, *result),
            GroupEvent::Failed(reason) => self.fail_stage(key, reason),
            GroupEvent::CorruptInitialWeights(error) => self.recompute_parent_stage(key, error),
        }
    }

    pub(super) fn handle_loaded_result(
        &mut self,
        key: StageKey,
        result: Result<Option<Arc<StageResult>>, CommandError>,
    ) {
        let Some(stage) = self.stages.get_stage(key).filter(|stage| matches!(stage.phase, StagePhase::CacheLookup))
        else {
            return;
        };
        match result {
            Ok(Some(result)) => self.set_stage_phase(key, StagePhase::Done(result)),
            Ok(None) => {
                let group = WorkerGroup::new(&stage.name, stage.spec.clone(), self.config.checkpoint_interval);
                self.set_stage_phase(key, StagePhase::Active(Box::new(group)));
                self.update_prefix_table(key);
            }
            Err(error) => self.fail_stage(key, format_error_chain(&*error)),
        }
    }

    fn save_stage_result(&mut self, key: StageKey, mut result: StageResult) {
        let runs = self.stages.iter_runs(key).filter_map(|run| self.runs.get_run(run));
        result.computed_for = runs.map(|run| run.entry.submission_id.clone()).collect();
        let mut message = format!("done after {} steps", result.steps);
        for (split, scores) in [("validation", result.valid), ("test", result.test)] {
            message.extend(scores.map(|scores| format!(", {split} F1 {:.3}", scores.f1)));
        }
        self.log_stage_event(Some(key), LogEntry::new(LogLevel::Progress, message));
        let result = Arc::new(result);
        self.outbox.push(Command::SaveStageResult { key, result: result.clone() });
        self.set_stage_phase(key, StagePhase::Persisting(result));
    }

    pub(super) fn handle_saved_result(&mut self, key: StageKey, error: Option<CommandError>) {
        let Some(StagePhase::Persisting(result)) = self.stages.get_stage(key).map(|stage| &stage.phase) else { return };
        match error {
            None => self.set_stage_phase(key, StagePhase::Done(result.clone())),
            Some(error) => self.fail_stage(key, format_error_chain(&*error)),
        }
    }

    /// Handles corrupt initial weights of the stage `key`. If a stage in the table produced them, that stage is
    /// computed again; otherwise `key` fails with `error`.
    fn recompute_parent_stage(&mut self, key: StageKey, error: String) {
        let initial_weights = self.stages.get_stage(key).and_then(|stage| stage.spec.initial_weights.as_ref());
        let Some(parent) = initial_weights.and_then(|initial| self.stages.find_weights_producer(initial.weights))
        else {
            return self.fail_stage(key, error);
        };
        self.log_stage_event(Some(key), LogEntry::new(LogLevel::Warning, format!("{error}; computing it again")));
        self.outbox.push(Command::LoadStageResult { key: parent, skip_verification_for: None });
        self.set_stage_phase(parent, StagePhase::CacheLookup);
        // Remove the parent's other dependents now. If they reported the same error later, they would fail.
        self.update_graphs();
    }

    fn fail_stage(&mut self, key: StageKey, reason: String) {
        self.outbox.counters.stages_failed += 1;
        self.log_stage_event(Some(key), LogEntry::new(LogLevel::Progress, format!("failed: {reason}")));
        let progress = self.stages.get_group(key).map(WorkerGroup::get_progress).unwrap_or_default();
        self.set_stage_phase(key, StagePhase::Failed { reason, progress });
    }

    fn set_stage_phase(&mut self, key: StageKey, phase: StagePhase) {
        let Some(old_phase) = self.stages.replace_phase(key, phase) else { return };
        let stage = self.stages.get_stage(key).expect("the stage has just been modified");
        self.runs.index_stage(stage);
        if old_phase.is_terminal() || stage.phase.is_terminal() {
            self.runs.invalidate_stage(stage);
        }
        self.release_group(key, old_phase, false);
    }

    /// Releases the workers of the stage `key`, which has left `old_phase` or has been removed in it.
    pub(super) fn release_group(&mut self, key: StageKey, old_phase: StagePhase, save_checkpoint: bool) {
        self.allocation.request_assignment();
        if let StagePhase::Active(group) = old_phase {
            for id in group.iter_workers() {
                self.release_worker(id, Assignment::Idle, save_checkpoint);
            }
            if let Some(progress) = group.get_prefix_progress() {
                let changes = self.prefixes.remove_stage(key, progress.prefix.key);
                self.set_waiting_stages(changes);
            }
        }
    }

    fn update_prefix_table(&mut self, key: StageKey) {
        if let Some(progress) = self.stages.get_group(key).and_then(WorkerGroup::get_prefix_progress) {
            let changes = self.prefixes.update_stage(key, progress);
            self.set_waiting_stages(changes);
        }
    }

    fn set_waiting_stages(&mut self, changes: Vec<(StageKey, bool)>) {
        for (key, is_waiting) in changes {
            let group = self.stages.get_group_mut(key).expect("the prefix table has only active stages");
            group.set_waiting_for_prefix(is_waiting);
            self.index_stage(key);
            self.allocation.request_assignment();
        }
    }

    pub(super) fn index_stage(&mut self, key: StageKey) {
        if let Some(stage) = self.stages.get_stage(key) {
            self.runs.index_stage(stage);
        }
    }

    /// Logs `entry` for each run that needs the stage `key`, or for no run if there is no such stage.
    pub(super) fn log_stage_event(&mut self, key: Option<StageKey>, entry: LogEntry) {
        let entry = LogEntry { stage: key.and_then(|key| self.stages.get_stage_name(key)).map(str::to_owned), ..entry };
        self.outbox.log_entry(self.now, key.into_iter().flat_map(|key| self.stages.iter_runs(key)), entry);
    }

    // Runs.
}
