//! Learning-rate reduction on a plateau of the validation loss, and early stopping.

use crate::lr_schedule::PlateauSchedule;

/// The decisions of a plateau schedule so far.
#[derive(Debug, Default, PartialEq)]
pub struct PlateauState {
    /// The indices of the losses after which the learning rate is reduced.
    pub lr_reductions: Vec<usize>,
    /// Whether training stops early.
    pub should_stop: bool,
}

/// Applies `schedule` to the validation `losses` so far, of which there is one per epoch.
pub fn evaluate_plateau(schedule: &PlateauSchedule, losses: impl IntoIterator<Item = f64>) -> PlateauState {
    let mut state = PlateauState::default();
    let mut best_loss = f64::INFINITY;
    let mut epochs_without_improvement = 0;
    for (index, loss) in losses.into_iter().enumerate() {
        if loss < best_loss - schedule.min_delta {
            best_loss = loss;
            epochs_without_improvement = 0;
            continue;
        }
        epochs_without_improvement += 1;
        if epochs_without_improvement >= schedule.stop_after {
            state.should_stop = true;
            break;
        }
        if epochs_without_improvement % schedule.patience == 0 {
            state.lr_reductions.push(index);
        }
    }
    state
}

#[cfg(test)]
mod tests {
    use super::*;

    fn list_lr_reductions(losses: &[f64]) -> Vec<usize> {
        evaluate_plateau(&PlateauSchedule::default(), losses.iter().copied()).lr_reductions
    }

    #[test]
    fn learning_rate_is_reduced_after_exactly_patience_epochs() {
        assert!(list_lr_reductions(&[1.0, 0.9, 0.9, 0.95]).is_empty());
        assert_eq!(list_lr_reductions(&[1.0, 0.9, 0.9, 0.95, 0.9]), [4]);
        assert_eq!(list_lr_reductions(&[1.0; 8]), [3, 6]);
    }

    #[test]
    fn improvement_resets_the_epoch_count() {
        assert!(list_lr_reductions(&[1.0, 1.0, 1.0, 0.9, 0.9, 0.9]).is_empty());
    }

    #[test]
    fn improvements_below_min_delta_count_only_cumulatively() {
        assert_eq!(list_lr_reductions(&[1.0, 0.9999, 0.9998, 0.9997]), [3]);
        assert!(list_lr_reductions(&[1.0, 0.9998, 0.9997, 0.9995]).is_empty());
    }

    #[test]
    fn training_stops_after_thirty_epochs_without_improvement() {
        assert!(!evaluate_plateau(&PlateauSchedule::default(), [1.0; 30]).should_stop);
        assert!(evaluate_plateau(&PlateauSchedule::default(), [1.0; 31]).should_stop);
    }
}
