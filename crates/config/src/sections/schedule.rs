//! The `schedule` key of `pretrain` and `finetune`.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use stemloop_core::lr_schedule::{LinearSchedule, LrSchedule, PlateauSchedule, WsdSchedule};

use crate::error::ConfigError;
use crate::fields::combinators::ScalarOrSection;
use crate::fields::numbers::{Fraction, Integer, NonNegativeNumber, ReductionFactor};
use crate::node::Node;

/// The name of a schedule, which selects its defaults, or a section with its parameters.
pub type ScheduleField = ScalarOrSection<ScheduleName, ScheduleSection>;

#[derive(Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum ScheduleName {
    Constant,
    Linear,
    Wsd,
    Plateau,
}

#[derive(Default, Deserialize, Serialize, JsonSchema)]
#[schemars(extend("maxProperties" = 1))]
pub struct ScheduleSection {
    /// Raises the learning rate linearly from 0 at the start, and lowers it linearly to 0 at the end.
    linear: Option<LinearSection>,
    /// Warmup, stable and decay. Only the decay depends on the number of steps, so a longer stage reuses the steps
    /// before it.
    wsd: Option<WsdSection>,
    /// Reduces the learning rate when the validation loss stops improving.
    plateau: Option<PlateauSection>,
}

#[derive(Deserialize, Serialize, JsonSchema)]
struct LinearSection {
    /// The fraction of the steps over which the learning rate rises. Default: 0.05.
    warmup: Option<Fraction>,
    /// The fraction of the steps over which the learning rate falls. Default: 0.6.
    decay: Option<Fraction>,
}

#[derive(Deserialize, Serialize, JsonSchema)]
struct WsdSection {
    /// The number of steps over which the learning rate rises. Default: half an epoch, up to 32 steps.
    warmup_steps: Option<Integer<u64, 0, 1_000_000_000>>,
    /// The fraction of the steps over which the learning rate falls. Default: 0.5.
    decay: Option<Fraction>,
}

#[derive(Deserialize, Serialize, JsonSchema)]
struct PlateauSection {
    /// The minimum decrease of the validation loss that counts as an improvement. Default: 0.0004.
    min_delta: Option<NonNegativeNumber>,
    /// The number of epochs without improvement before each reduction. Default: 3.
    patience: Option<Integer<u32, 1, 10_000>>,
    /// The factor by which a reduction multiplies the learning rate. Default: 0.7.
    factor: Option<ReductionFactor>,
    /// The number of epochs without improvement after which training stops. Default: 30.
    stop_after: Option<Integer<u32, 1, 10_000>>,
}

impl ScheduleField {
    pub fn resolve(self, node: &Node) -> Result<LrSchedule, ConfigError> {
        match self {
            Self::Scalar(ScheduleName::Constant) => Ok(LrSchedule::Constant),
            Self::Scalar(ScheduleName::Linear) => Ok(LrSchedule::Linear(LinearSchedule::default())),
            Self::Scalar(ScheduleName::Wsd) => Ok(LrSchedule::Wsd(WsdSchedule::default())),
            Self::Scalar(ScheduleName::Plateau) => Ok(LrSchedule::Plateau(PlateauSchedule::default())),
            Self::Section(ScheduleSection { linear: Some(section), wsd: None, plateau: None }) => {
                let defaults = LinearSchedule::default();
                Ok(LrSchedule::Linear(LinearSchedule {
                    warmup: section.warmup.map_or(defaults.warmup, Fraction::get),
                    decay: section.decay.map_or(defaults.decay, Fraction::get),
                }))
            }
            Self::Section(ScheduleSection { linear: None, wsd: Some(section), plateau: None }) => {
                Ok(LrSchedule::Wsd(WsdSchedule {
                    warmup_steps: section.warmup_steps.map(Integer::get),
                    decay: section.decay.map_or(WsdSchedule::default().decay, Fraction::get),
                }))
            }
            Self::Section(ScheduleSection { linear: None, wsd: None, plateau: Some(section) }) => {
                let defaults = PlateauSchedule::default();
                Ok(LrSchedule::Plateau(PlateauSchedule {
                    min_delta: section.min_delta.map_or(defaults.min_delta, NonNegativeNumber::get),
                    patience: section.patience.map_or(defaults.patience, Integer::get),
                    factor: section.factor.map_or(defaults.factor, ReductionFactor::get),
                    stop_after: section.stop_after.map_or(defaults.stop_after, Integer::get),
                }))
            }
            Self::Section(_) => Err(node.create_error("give exactly one of `wsd`, `linear` and `plateau`")),
        }
    }

    pub fn from_config(schedule: LrSchedule) -> Self {
        match schedule {
            LrSchedule::Constant => Self::Scalar(ScheduleName::Constant),
            LrSchedule::Linear(LinearSchedule { warmup, decay }) => {
                let section = LinearSection { warmup: Some(Fraction(warmup)), decay: Some(Fraction(decay)) };
                Self::Section(ScheduleSection { linear: Some(section), ..ScheduleSection::default() })
            }
            LrSchedule::Wsd(WsdSchedule { warmup_steps, decay }) => {
                let section = WsdSection { warmup_steps: warmup_steps.map(Integer), decay: Some(Fraction(decay)) };
                Self::Section(ScheduleSection { wsd: Some(section), ..ScheduleSection::default() })
            }
            LrSchedule::Plateau(PlateauSchedule { min_delta, patience, factor, stop_after }) => {
                let section = PlateauSection {
                    min_delta: Some(NonNegativeNumber(min_delta)),
                    patience: Some(Integer(patience)),
                    factor: Some(ReductionFactor(factor)),
                    stop_after: Some(Integer(stop_after)),
                };
                Self::Section(ScheduleSection { plateau: Some(section), ..ScheduleSection::default() })
            }
        }
    }
}
