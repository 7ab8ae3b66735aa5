//! The linear warmup and decay of a learning rate.

use crate::lr_schedule::{LinearSchedule, LrSchedule, WsdSchedule};

/// The default warmup of [`LrSchedule::Wsd`] is half an epoch, up to this many steps.
const MAX_DEFAULT_WARMUP_STEPS: f64 = 32.0;

/// The warmup and the decay of one stage. Either has no effect if its length is 0.
#[derive(Clone, Copy, Debug)]
pub struct LrRamps {
    warmup_steps: f64,
    decay_steps: f64,
    max_steps: u64,
}

impl LrSchedule {
    /// Returns the schedule's ramps in a stage of `max_steps` steps.
    pub fn get_ramps(&self, max_steps: u64, steps_per_epoch: u64) -> LrRamps {
        let (warmup_steps, decay) = match *self {
            Self::Constant | Self::Plateau(_) => (0.0, 0.0),
            Self::Linear(LinearSchedule { warmup, decay }) => (warmup * max_steps as f64, decay),
            Self::Wsd(WsdSchedule { warmup_steps, decay }) => {
                let default_steps = (steps_per_epoch as f64 / 2.0).min(MAX_DEFAULT_WARMUP_STEPS);
                (warmup_steps.map_or(default_steps, |steps| steps as f64), decay)
            }
        };
        LrRamps { warmup_steps, decay_steps: decay * max_steps as f64, max_steps }
    }
}

impl LrRamps {
    /// Returns the learning rate of `step`, counted from 0, as a fraction of the peak.
    pub fn get_factor(&self, step: u64) -> f64 {
        let decay_factor = (self.max_steps as f64 - step as f64) / self.decay_steps;
        self.get_warmup_factor(step).min(decay_factor)
    }

    /// Returns the length of the warmup, or `None` if the first step already has the peak learning rate.
    pub fn get_warmup_steps(&self) -> Option<f64> {
        (self.get_warmup_factor(0) < 1.0).then_some(self.warmup_steps)
    }

    /// Returns the number of first steps whose learning rate the decay does not reduce.
    pub fn count_steps_before_decay(&self) -> u64 {
        // The warmup factor never falls and the decay factor never rises, so a binary search finds their crossing.
        let mut candidates = 0..self.max_steps;
        while !candidates.is_empty() {
            let step = candidates.start.midpoint(candidates.end);
            if self.get_factor(step) == self.get_warmup_factor(step) {
                candidates.start = step + 1;
            } else {
                candidates.end = step;
            }
        }
        candidates.start
    }

    fn get_warmup_factor(&self, step: u64) -> f64 {
        ((step as f64 + 1.0) / self.warmup_steps).min(1.0)
    }
}
