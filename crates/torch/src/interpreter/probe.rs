//! Synthetic inputs on the CPU, with which a graph is checked and measured.

use stemloop_graph::{Graph, Parameter};
use stemloop_model::network::pair_features::{PADDING_TOKEN, TOKEN_COUNT};
use stemloop_model::random::RngKey;
use tch::Tensor;

use super::program::PassInputs;

/// The fraction of a sequence's feature values that are missing.
const MISSING_FRACTION: f32 = 0.2;
/// The sequence with this seed has no feature value at all.
pub const FEATURELESS_SEED: u64 = 3;

/// A random sequence. Its tokens, probabilities and features are a function of the two fields.
#[derive(Clone, Copy)]
pub struct ProbeSequence {
    pub seed: u64,
    pub length: usize,
}

/// Returns the inputs for `sequences`, padded to `padded_length`. In training, the parameters require gradients.
pub fn build_inputs(
    graph: &Graph,
    parameters: &[Tensor],
    sequences: &[ProbeSequence],
    padded_length: usize,
    is_training: bool,
) -> PassInputs {
    let mut tokens = vec![i64::from(PADDING_TOKEN); sequences.len() * padded_length];
    let mut probabilities = vec![0.0_f32; tokens.len() * padded_length];
    let feature_count = graph.get_feature_count();
    let mut features = vec![0.0_f32; tokens.len() * feature_count];
    for (index, &ProbeSequence { seed, length }) in sequences.iter().enumerate() {
        let key = RngKey::new(seed);
        for i in 0..length {
            let row = index * padded_length + i;
            tokens[row] = 1 + (key.draw_u64(i as u64) % (TOKEN_COUNT as u64 - 1)) as i64;
            for (value, column) in features[row * feature_count..][..feature_count].iter_mut().zip(0..) {
                let uniform = key.derive_named("features").derive(column).draw_uniform(i as u64);
                *value = if seed == FEATURELESS_SEED || uniform < MISSING_FRACTION { f32::NAN } else { uniform };
            }
            for j in 0..length {
                probabilities[row * padded_length + j] =
                    key.derive(i.min(j) as u64).draw_uniform(i.max(j) as u64) / 8.0;
            }
        }
    }
    let length = padded_length as i64;
    PassInputs {
        tokens: Tensor::from_slice(&tokens).view([-1, length]),
        pair_probabilities: graph
            .reads_pair_probabilities()
            .then(|| Tensor::from_slice(&probabilities).view([-1, length, length])),
        features: (feature_count > 0).then(|| Tensor::from_slice(&features).view([-1, length, feature_count as i64])),
        parameters: parameters.iter().map(|parameter| parameter.detach().set_requires_grad(is_training)).collect(),
        dropout_key: is_training.then(|| RngKey::new(0)),
    }
}

/// Converts `values` in PyTorch's order to a tensor with the shape of `parameter`.
pub fn build_parameter(parameter: &Parameter, values: &[f32]) -> Tensor {
    let shape: Vec<i64> = parameter.shape.iter().map(|&size| size as i64).collect();
    Tensor::from_slice(values).view(shape.as_slice())
}
