//! A range of numbers that a sweep samples.

use serde::{Deserialize, Serialize};
use serde_json::Value;

/// The numbers from `low` to `high`, inclusive.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Range {
    /// The lower bound; above 0 if `is_logarithmic`.
    pub low: f64,
    /// The upper bound, above `low`.
    pub high: f64,
    /// Whether the logarithm is uniformly distributed, instead of the number.
    pub is_logarithmic: bool,
    /// Whether only integers are sampled.
    pub is_integer: bool,
}

impl Range {
    /// Returns the number at `fraction` of the distribution, from 0 to 1.
    pub fn get_value(&self, fraction: f64) -> f64 {
        let Self { low, high, .. } = *self;
        let end = self.get_end();
        let value =
            if self.is_logarithmic { low * libm::pow(end / low, fraction) } else { low + (end - low) * fraction };
        if self.is_integer {
            return value.min(high).floor();
        }
        // Four significant digits are easy to retype.
        format!("{value:.3e}").parse().unwrap_or(value).clamp(low, high)
    }

    /// Returns `value` as a setting.
    pub fn to_json(&self, value: f64) -> Value {
        if self.is_integer { (value as i64).into() } else { value.into() }
    }

    /// The inverse of [`Self::get_value`]. An integer is mapped to the center of its interval.
    pub(super) fn get_fraction(&self, value: f64) -> f64 {
        let scale = |value: f64| if self.is_logarithmic { libm::log(value) } else { value };
        let center = if self.is_integer { f64::midpoint(scale(value), scale(value + 1.0)) } else { scale(value) };
        ((center - scale(self.low)) / (scale(self.get_end()) - scale(self.low))).clamp(0.0, 1.0)
    }

    /// Each integer `n` has the interval from `n` to `n + 1`, so that `high` can be sampled.
    fn get_end(&self) -> f64 {
        if self.is_integer { self.high + 1.0 } else { self.high }
    }
}
