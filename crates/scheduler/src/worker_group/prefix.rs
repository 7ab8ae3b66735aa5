//! When a group saves prefix checkpoints, and how it accounts for the steps that it restores from one.

use std::sync::Arc;

use stemloop_core::log::{LogEntry, LogLevel};
use stemloop_core::prefix::Prefix;
use stemloop_core::protocol::{ReplicaState, SavePrefix, TaskKind, TrainingProgress};
use stemloop_core::stage::StageSpec;

use super::{GroupContext, WorkerGroup};
use crate::policy::training_schedule::{NextAction, TrainingSchedule};
use crate::prefix_table::PrefixProgress;

/// A group's state that concerns its stage's prefix.
pub(super) struct PrefixState {
    /// `None` if the stage shares no steps.
    prefix: Option<Prefix>,
    /// The step of the latest prefix checkpoint that the group has saved or restored.
    pub checkpoint_step: u64,
    /// See [`PrefixProgress::settled_step`].
    pub settled_step: u64,
    is_waiting: bool,
}

impl PrefixState {
    pub fn new(spec: &StageSpec) -> Self {
        Self { prefix: spec.compute_prefix(), checkpoint_step: 0, settled_step: 0, is_waiting: false }
    }
}

impl WorkerGroup {
    /// Returns the group's entry in the prefix table, or `None` if its stage shares no steps.
    pub fn get_prefix_progress(&self) -> Option<PrefixProgress> {
        let PrefixState { prefix, settled_step, .. } = self.prefix_state;
        Some(PrefixProgress { prefix: prefix?, settled_step, is_running: self.get_size() > 0 })
    }

    /// Returns whether another stage is computing this stage's next steps, so that it needs no worker yet.
    pub fn is_waiting_for_prefix(&self) -> bool {
        self.prefix_state.is_waiting
    }

    /// Applies a decision of the prefix table.
    pub fn set_waiting_for_prefix(&mut self, is_waiting: bool) {
        self.prefix_state.is_waiting = is_waiting;
    }

    /// Returns the first step after the current one at which a prefix checkpoint is due, or else the last step.
    pub(super) fn find_next_prefix_step(&self, context: &GroupContext) -> u64 {
        let later_steps = self.list_prefix_steps(context).into_iter().filter(|&step| step > self.step);
        later_steps.min().unwrap_or(self.spec.get_max_steps())
    }

    /// Returns the task that saves a prefix checkpoint, if one is due before the next action of `schedule`.
    ///
    /// The checkpoint must not depend on where this stage ends. It therefore follows the validation at the end of an
    /// epoch, which every stage of the prefix has, and precedes a validation that only ends this stage.
    pub(super) fn build_prefix_task(&self, schedule: &TrainingSchedule, context: &GroupContext) -> Option<TaskKind> {
        let prefix = self.prefix_state.prefix?;
        if self.step == 0 || self.step == self.prefix_state.checkpoint_step {
            return None;
        }
        let action = schedule.get_next_action(self.step);
        let has_stopped_early = action == NextAction::Finalize && self.step < prefix.step_count;
        let is_due = has_stopped_early || self.list_prefix_steps(context).contains(&self.step);
        let has_shared_validation =
            self.spec.kind.validates_every_epoch() && self.step.is_multiple_of(self.spec.count_steps_per_epoch());
        let is_state_shared = if has_shared_validation {
            action != NextAction::Validate
        } else {
            self.history.validations.last().is_none_or(|latest| latest.step < self.step)
        };
        (is_due && is_state_shared).then(|| {
            let best_step = schedule.get_best_validation().map_or(0, |best| best.step);
            let retained_steps = context.prefixes.list_end_steps(prefix.key);
            TaskKind::SavePrefix(SavePrefix {
                progress: TrainingProgress { best_step, history: self.history.clone() },
                wait_for_upload: retained_steps.len() > 1,
                retained_steps,
            })
        })
    }

    /// Counts the steps that `source`, the state of a new process group, has from a prefix checkpoint. Steps that this
    /// group had already computed do not count.
    pub(super) fn record_reused_steps(&mut self, source: &ReplicaState) {
        let source_history = &source.progress.history;
        if source_history.reused_steps == source.step {
            self.prefix_state.checkpoint_step = source.step;
        }
        let source_computed_steps = source.step.saturating_sub(source_history.reused_steps);
        let computed_steps = source_computed_steps.max(self.step - self.history.reused_steps);
        let gained_steps = source.step.saturating_sub(computed_steps + self.history.reused_steps);
        let history = Arc::make_mut(&mut self.history);
        history.reused_steps = (history.reused_steps + gained_steps).min(source.step);
        if gained_steps > 0 {
            let stride = Self::get_loss_sample_stride(&self.spec);
            history.loss_curve.clone_from(&source_history.loss_curve);
            history.loss_curve.dedup_by_key(|sample| sample.step / stride);
            let message = format!("reusing {gained_steps} steps from a prefix checkpoint");
            self.log_event(LogEntry::new(LogLevel::Progress, message));
        }
    }

    /// Lists the stage's own checkpoint steps, and those at which other active stages leave its prefix.
    fn list_prefix_steps(&self, context: &GroupContext) -> Vec<u64> {
        let Some(prefix) = self.prefix_state.prefix else { return Vec::new() };
        let mut steps = context.prefixes.list_end_steps(prefix.key);
        steps.retain(|&step| step < prefix.step_count);
        steps.extend(prefix.list_checkpoint_steps());
        steps
    }
}
