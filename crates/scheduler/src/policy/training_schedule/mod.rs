//! The schedule of one stage: when to validate, the learning rate, when to stop, and which weights to keep.

#[cfg(test)]
mod tests;

use stemloop_core::decoding::Decoding;
use stemloop_core::lr_schedule::{LrSchedule, PlateauSchedule};
use stemloop_core::optimizer::TrainableLayers;
use stemloop_core::plateau::{PlateauState, evaluate_plateau};
use stemloop_core::protocol::MetricSums;
use stemloop_core::results::Validation;
use stemloop_core::stage::{StageSpec, TrainTask};

use super::finetune_strategy::select_trainable_layers;

/// The decisions that follow from a stage's spec and its validations so far.
pub struct TrainingSchedule<'a> {
    spec: &'a StageSpec,
    validations: &'a [Validation],
    plateau: PlateauState,
}

/// What a worker group does next.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum NextAction {
    /// Train. No decision is due before `end_step` steps are complete.
    Train { end_step: u64 },
    /// Score the validation records.
    Validate,
    /// Score the test records with the best weights, and store those weights.
    Finalize,
}

impl<'a> TrainingSchedule<'a> {
    /// Replays the decisions of the stage `spec` on `validations`, which are in step order.
    pub fn new(spec: &'a StageSpec, validations: &'a [Validation]) -> Self {
        let losses = validations.iter().map(|validation| validation.scores.loss);
        let plateau = get_plateau_schedule(spec).map(|(_, schedule)| evaluate_plateau(schedule, losses));
        Self { spec, validations, plateau: plateau.unwrap_or_default() }
    }

    /// Returns the action that follows when `step` steps are complete.
    pub fn get_next_action(&self, step: u64) -> NextAction {
        let max_steps = self.spec.get_max_steps();
        let interval = self.spec.get_validation_interval();
        let is_validation_step = match step {
            0 => self.spec.initial_weights.is_some(),
            _ => step == max_steps || step.is_multiple_of(interval),
        };
        let is_validated = self.validations.last().is_some_and(|latest| latest.step >= step);
        if is_validation_step && self.spec.dataset.valid_count > 0 && !is_validated {
            NextAction::Validate
        } else if step == max_steps || self.plateau.should_stop {
            NextAction::Finalize
        } else {
            NextAction::Train { end_step: max_steps.min((step / interval + 1) * interval) }
        }
    }

    /// Returns the learning rate of `step`, which must not precede a validation. It is 0 if the stage does not train.
    pub fn get_learning_rate(&self, step: u64) -> f64 {
        let Some(task) = self.spec.get_train_task() else { return 0.0 };
        match &task.schedule {
            LrSchedule::Constant | LrSchedule::Linear(_) | LrSchedule::Wsd(_) => {
                let ramps = task.schedule.get_ramps(task.max_steps, self.spec.count_steps_per_epoch());
                task.learning_rate * ramps.get_factor(step)
            }
            LrSchedule::Plateau(schedule) => reduce_learning_rate(task, schedule, self.plateau.lr_reductions.len()),
        }
    }

    /// Returns the validations after which the learning rate was reduced. No step follows the last validation.
    pub fn iter_lr_reductions(&self) -> impl Iterator<Item = &'a Validation> {
        let validations = self.plateau.lr_reductions.iter().map(|&index| &self.validations[index]);
        validations.filter(|validation| validation.step < self.spec.get_max_steps())
    }

    /// Returns the validation with the highest F1, then the lowest loss, then the earliest step. The initial weights
    /// are therefore kept unless an epoch improves on them.
    pub fn get_best_validation(&self) -> Option<&'a Validation> {
        let get_sort_key = |validation: &Validation| (validation.scores.f1, -validation.scores.loss);
        self.validations.iter().reduce(|best, next| if get_sort_key(next) > get_sort_key(best) { next } else { best })
    }

    /// Returns the step whose weights to keep when `step` steps are complete. Without validation, it is the last.
    pub fn get_best_step(&self, step: u64) -> u64 {
        match self.get_best_validation() {
            Some(best) => best.step,
            None if step == self.spec.get_max_steps() => step,
            None => 0,
        }
    }

    /// Returns the decoding for the test records and for the stage's model.
    pub fn get_decoding(&self) -> Decoding {
        self.spec.select_decoding(self.get_best_validation().map(|best| best.decoding))
    }

    /// Returns the layers that the stage trains.
    pub fn get_trainable_layers(&self) -> TrainableLayers {
        self.select_layers_with_reason().0
    }

    /// Describes the decisions so far. Later validations only append to the list.
    pub fn list_notes(&self, is_done: bool) -> Vec<String> {
        let get_epoch = |validation: &Validation| validation.step.div_ceil(self.spec.count_steps_per_epoch());
        let has_validation_records = self.spec.dataset.valid_count > 0;
        let mut notes = Vec::new();
        if !has_validation_records && self.spec.get_max_steps() > 0 {
            notes.push("no validation records: the last weights are kept, with a default threshold".to_owned());
        }
        if !has_validation_records || !self.validations.is_empty() {
            notes.extend(self.select_layers_with_reason().1);
        }
        if let Some((task, schedule)) = get_plateau_schedule(self.spec) {
            let describe_plateau = |epoch_count| {
                format!("validation loss did not improve by {} for {epoch_count} epochs", schedule.min_delta)
            };
            for (index, validation) in self.iter_lr_reductions().enumerate() {
                let learning_rate = reduce_learning_rate(task, schedule, index + 1);
                let reason = describe_plateau(schedule.patience);
                let epoch = get_epoch(validation);
                notes.push(format!("learning rate reduced to {learning_rate:.2e} after epoch {epoch}: {reason}"));
            }
            if let Some(latest) = self.validations.last().filter(|_| self.plateau.should_stop) {
                let reason = describe_plateau(schedule.stop_after);
                notes.push(format!("stopped early after epoch {}: {reason}", get_epoch(latest)));
            }
        }
        match self.get_best_validation().filter(|_| is_done && self.validations.len() > 1) {
            Some(best) if best.step == 0 => notes.push("kept the initial weights: no epoch improved on them".into()),
            Some(best) => notes.push(format!("kept epoch {}, the best on validation", get_epoch(best))),
            None => {}
        }
        notes
    }

    fn select_layers_with_reason(&self) -> (TrainableLayers, Option<String>) {
        let Some(task) = self.spec.get_train_task() else { return (TrainableLayers::All, None) };
        let initial_f1 = self.validations.first().filter(|first| first.step == 0).map(|first| first.scores.f1);
        let pretrain_f1 = self.spec.initial_weights.as_ref().and_then(|weights| weights.valid_f1);
        select_trainable_layers(task.strategy, self.spec.dataset.train_count, initial_f1, pretrain_f1)
    }
}

fn get_plateau_schedule(spec: &StageSpec) -> Option<(&TrainTask, &PlateauSchedule)> {
    let task = spec.get_train_task()?;
    if let LrSchedule::Plateau(schedule) = &task.schedule { Some((task, schedule)) } else { None }
}

fn reduce_learning_rate(task: &TrainTask, schedule: &PlateauSchedule, reduction_count: usize) -> f64 {
    // Repeated multiplication, because the rounding of `powi` may differ between machines.
    (0..reduction_count).fold(task.learning_rate, |learning_rate, _| learning_rate * schedule.factor)
}

/// Returns the validation at `step` with the decoding of the highest F1, or `None` if there are no records. `sums` has
/// one entry for each of `candidates`. Ties go to the smallest blend, and then to the median threshold.
pub fn build_validation(step: u64, candidates: &[Decoding], sums: &[MetricSums]) -> Option<Validation> {
    let best_f1 = sums.iter().map(|sums| sums.f1).max()?;
    let tied: Vec<_> = sums.iter().zip(candidates).filter(|(sums, _)| sums.f1 == best_f1).collect();
    let smallest_blend = tied.chunk_by(|(_, left), (_, right)| left.blend == right.blend).next()?;
    let (sums, &decoding) = smallest_blend[smallest_blend.len() / 2];
    Some(Validation { step, decoding, scores: sums.to_scores()? })
}
