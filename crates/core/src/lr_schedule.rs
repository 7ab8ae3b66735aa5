//! Learning-rate schedules.

use serde::{Deserialize, Serialize};

/// How the learning rate changes during a stage.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum LrSchedule {
    /// The learning rate does not change.
    Constant,
    /// Linear warmup, a constant phase, and linear decay.
    Linear(LinearSchedule),
    /// Like `Linear`, but only the decay depends on the stage's step count, so stages share the steps before it.
    Wsd(WsdSchedule),
    /// The learning rate is reduced when the validation loss stops improving.
    Plateau(PlateauSchedule),
}

/// The parameters of [`LrSchedule::Linear`].
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct LinearSchedule {
    /// The fraction of the stage's steps over which the learning rate rises from zero. Default: 0.05.
    pub warmup: f64,
    /// The fraction of the stage's steps over which it falls to zero. Default: 0.6.
    pub decay: f64,
}

impl Default for LinearSchedule {
    fn default() -> Self {
        Self { warmup: 0.05, decay: 0.6 }
    }
}

/// The parameters of [`LrSchedule::Wsd`], the warmup-stable-decay schedule.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct WsdSchedule {
    /// The number of steps over which the learning rate rises from zero; `None` for half an epoch, up to 32 steps.
    pub warmup_steps: Option<u64>,
    /// The fraction of the stage's steps over which it falls to zero. Default: 0.5.
    pub decay: f64,
}

impl Default for WsdSchedule {
    fn default() -> Self {
        Self { warmup_steps: None, decay: 0.5 }
    }
}

/// The parameters of [`LrSchedule::Plateau`].
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct PlateauSchedule {
    /// The smallest decrease of the validation loss that counts as an improvement. Default: 0.0004.
    pub min_delta: f64,
    /// The number of epochs without improvement after which the learning rate is reduced. Default: 3.
    pub patience: u32,
    /// The factor of each reduction. Default: 0.7.
    pub factor: f64,
    /// The number of epochs without improvement after which training stops. Default: 30.
    pub stop_after: u32,
}

impl Default for PlateauSchedule {
    fn default() -> Self {
        Self { min_delta: 4e-4, patience: 3, factor: 0.7, stop_after: 30 }
    }
}
