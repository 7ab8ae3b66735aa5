//! Per-base input features, as the networks receive them.

use stemloop_rna::Features;

use crate::error::ArgumentError;
use crate::random::RngKey;

/// The number of inputs that the built-in network derives from each feature; see [`encode_value`].
pub const CHANNELS_PER_FEATURE: usize = 2;
/// Multiplies a value before `asinh`, which is linear below 1 and logarithmic above. Normalized reactivities therefore
/// span both ranges, and no outlier dominates the embedding.
pub const VALUE_SCALE: f32 = 4.0;
/// The prefix of the name of each feature's parameter in the built-in network. The feature's index follows it.
pub(crate) const PARAMETER_PREFIX: &str = "encoder.features.";
/// The probability that training hides all features of a sample, so that a model also predicts well without them.
const DROPOUT_PROBABILITY: f32 = 0.1;

/// Returns the built-in network's inputs for one value: whether it is present, and its compressed magnitude. Both are 0
/// for a missing value, which therefore leaves the embedding unchanged.
pub(crate) fn encode_value(value: f32) -> [f32; CHANNELS_PER_FEATURE] {
    if value.is_nan() {
        return [0.0; CHANNELS_PER_FEATURE];
    }
    [1.0, libm::asinh(f64::from(VALUE_SCALE) * f64::from(value)) as f32]
}

/// Returns the matrix of `length` rows with one column for each of `names`. An absent feature's column is NaN.
pub(crate) fn build_matrix(features: &Features, names: &[String], length: usize) -> Result<Vec<f32>, ArgumentError> {
    let mut matrix = vec![f32::NAN; length * names.len()];
    for (column, name) in names.iter().enumerate() {
        let Some(values) = features.get(name) else { continue };
        if values.len() != length {
            return Err(ArgumentError::FeatureLength { name: name.clone(), value_count: values.len(), length });
        }
        if values.iter().any(|value| value.is_infinite()) {
            return Err(ArgumentError::InfiniteFeature(name.clone()));
        }
        matrix.iter_mut().skip(column).step_by(names.len()).zip(values).for_each(|(cell, &value)| *cell = value);
    }
    Ok(matrix)
}

/// Returns whether the features of a record are hidden in a training step. It does not depend on the worker.
pub(crate) fn is_dropped(seed: u64, step: u64, record_index: usize) -> bool {
    RngKey::new(seed).derive_named("features").derive(step).draw_uniform(record_index as u64) < DROPOUT_PROBABILITY
}
