//! Shared prefixes: the first steps of a training stage, which do not depend on its step count or on its decay.
//!
//! Batches, dropout and augmentation are functions of the seed and the step. Two stages with equal [`PrefixKey`]s
//! therefore have the same weights, optimizer state and validations until the shorter of their prefixes ends, and
//! either can continue from a checkpoint of the other.

use std::fmt;

use crate::Digest;
use crate::lr_schedule::{LrSchedule, PlateauSchedule};
use crate::plateau::evaluate_plateau;
use crate::results::Validation;
use crate::stage::{StageSpec, StageTask, TrainTask};

/// Identifies every input of a stage, except those that determine only when it decays and ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct PrefixKey(pub Digest);

impl fmt::Display for PrefixKey {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(formatter)
    }
}

/// The steps of a stage before its decay.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Prefix {
    /// Equal for all stages that can share these steps.
    pub key: PrefixKey,
    /// The number of steps, unless the plateau schedule stops training early.
    pub step_count: u64,
}

impl Prefix {
    /// Returns the steps at which the stage saves a prefix checkpoint: the last for longer stages, and the middle one
    /// for stages that are shorter or decay earlier.
    pub fn list_checkpoint_steps(&self) -> [u64; 2] {
        [self.step_count / 2, self.step_count]
    }
}

impl StageSpec {
    /// Returns the stage's prefix, or `None` if it does not train or must compute every step, as a rerun does.
    pub fn compute_prefix(&self) -> Option<Prefix> {
        let task = self.get_train_task().filter(|_| self.rerun.is_none())?;
        let ramps = task.schedule.get_ramps(task.max_steps, self.count_steps_per_epoch());
        let schedule = match task.schedule {
            LrSchedule::Plateau(plateau) => LrSchedule::Plateau(PlateauSchedule { stop_after: 0, ..plateau }),
            LrSchedule::Constant | LrSchedule::Linear(_) | LrSchedule::Wsd(_) => LrSchedule::Constant,
        };
        let unbounded_spec =
            Self { task: StageTask::Train(TrainTask { schedule, max_steps: 0, ..*task }), ..self.clone() };
        let warmup_bits = ramps.get_warmup_steps().map(f64::to_bits);
        let key = PrefixKey(Digest::from_json(&("prefix", unbounded_spec.compute_key(), warmup_bits)));
        Some(Prefix { key, step_count: ramps.count_steps_before_decay() })
    }

    /// Returns whether early stopping ends the stage before `step`, given the `validations` of a checkpoint of its
    /// prefix at that step.
    pub fn stops_before(&self, step: u64, validations: &[Validation]) -> bool {
        let Some(LrSchedule::Plateau(schedule)) = self.get_train_task().map(|task| &task.schedule) else {
            return false;
        };
        let earlier_validations = validations.iter().filter(|validation| validation.step < step);
        evaluate_plateau(schedule, earlier_validations.map(|validation| validation.scores.loss)).should_stop
    }
}
