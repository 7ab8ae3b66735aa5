//! A Parzen estimator: a mixture of one kernel per observation, and a uniform prior.
//!
//! It uses `libm`, whose results are the same on every machine.

use std::f64::consts::{SQRT_2, TAU};

use crate::random::SplitMix64;

/// The kernel of one axis.
#[derive(Clone, Copy)]
pub enum Kernel {
    /// A normal distribution, truncated to the interval from 0 to 1.
    Normal { bandwidth: f64 },
    /// The observed index or, with probability `smoothing`, any of `value_count` indices.
    Categorical { value_count: usize, smoothing: f64 },
}

impl Kernel {
    /// Returns the density at `position`, relative to the uniform distribution and before truncation.
    fn compute_density(self, center: f64, position: f64) -> f64 {
        match self {
            Self::Normal { bandwidth } => {
                let distance = (position - center) / bandwidth;
                libm::exp(-0.5 * distance * distance) / (bandwidth * TAU.sqrt())
            }
            Self::Categorical { value_count, smoothing } if position == center => {
                smoothing + (1.0 - smoothing) * value_count as f64
            }
            Self::Categorical { smoothing, .. } => smoothing,
        }
    }

    /// Returns the probability that truncation retains.
    fn compute_retained_mass(self, center: f64) -> f64 {
        let Self::Normal { bandwidth } = self else { return 1.0 };
        let scale = bandwidth * SQRT_2;
        f64::midpoint(libm::erf((1.0 - center) / scale), libm::erf(center / scale))
    }

    /// Samples the kernel at `center`, or the uniform distribution if that is `None`.
    fn sample_position(self, center: Option<f64>, generator: &mut SplitMix64) -> f64 {
        match (self, center) {
            (Self::Normal { .. }, None) => generator.next_f64(),
            (Self::Normal { bandwidth }, Some(center)) => loop {
                // The Box-Muller transform.
                let radius = (-2.0 * libm::log(1.0 - generator.next_f64())).sqrt();
                let position = center + bandwidth * radius * libm::cos(TAU * generator.next_f64());
                if (0.0..=1.0).contains(&position) {
                    break position;
                }
            },
            (Self::Categorical { smoothing, .. }, Some(center)) if generator.next_f64() >= smoothing => center,
            (Self::Categorical { value_count, .. }, _) => generator.next_below(value_count) as f64,
        }
    }
}

struct Component<'a> {
    center: &'a [f64],
    probability: f64,
    retained_mass: f64,
}

/// A distribution over positions, which have one coordinate for each kernel.
pub struct ParzenEstimator<'a> {
    kernels: &'a [Kernel],
    components: Vec<Component<'a>>,
    prior_probability: f64,
}

impl<'a> ParzenEstimator<'a> {
    /// `observations` are positions with relative weights. The prior counts as one observation of average weight.
    pub fn new(kernels: &'a [Kernel], observations: &[(&'a [f64], f64)]) -> Self {
        let prior_probability = 1.0 / (observations.len() + 1) as f64;
        let total_weight: f64 = observations.iter().map(|(_, weight)| weight).sum();
        let create_component = |&(center, weight): &(&'a [f64], f64)| Component {
            center,
            probability: (1.0 - prior_probability) * weight / total_weight,
            retained_mass: kernels
                .iter()
                .zip(center)
                .map(|(kernel, &value)| kernel.compute_retained_mass(value))
                .product(),
        };
        Self { kernels, components: observations.iter().map(create_component).collect(), prior_probability }
    }

    /// Returns the density at `position`, relative to the uniform distribution.
    pub fn compute_density(&self, position: &[f64]) -> f64 {
        let compute_component_density = |component: &Component| {
            let axes = self.kernels.iter().zip(component.center).zip(position);
            let density: f64 = axes.map(|((kernel, &center), &value)| kernel.compute_density(center, value)).product();
            component.probability * density / component.retained_mass
        };
        self.prior_probability + self.components.iter().map(compute_component_density).sum::<f64>()
    }

    /// Returns a random position.
    pub fn sample_position(&self, generator: &mut SplitMix64) -> Vec<f64> {
        let mut remaining_probability = generator.next_f64();
        let component = self.components.iter().find(|component| {
            remaining_probability -= component.probability;
            remaining_probability < 0.0
        });
        let sample_axis = |(index, kernel): (usize, &Kernel)| {
            kernel.sample_position(component.map(|component| component.center[index]), generator)
        };
        self.kernels.iter().enumerate().map(sample_axis).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn density_integrates_to_one_and_matches_the_samples() {
        let kernels = [Kernel::Normal { bandwidth: 0.2 }, Kernel::Categorical { value_count: 3, smoothing: 0.3 }];
        let estimator = ParzenEstimator::new(&kernels, &[(&[0.05, 0.0], 3.0), (&[0.7, 2.0], 1.0)]);
        let integrate = |end: usize, index: f64| {
            let densities = (0..end).map(|step| estimator.compute_density(&[(step as f64 + 0.5) / 1000.0, index]));
            densities.sum::<f64>() / 3000.0
        };
        assert!((integrate(1000, 0.0) + integrate(1000, 1.0) + integrate(1000, 2.0) - 1.0).abs() < 1e-4);

        let mut generator = SplitMix64::new(1);
        let samples = (0..10_000).map(|_| estimator.sample_position(&mut generator));
        let hit_count = samples.filter(|position| position[0] < 0.25 && position[1] == 0.0).count();
        assert!((hit_count as f64 / 10_000.0 - integrate(250, 0.0)).abs() < 0.015, "{hit_count}");
    }
}
