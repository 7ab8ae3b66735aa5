//! AdamW and Muon on whole flat buffers, so that the number of kernels does not grow with the number of parameters.

use stemloop_core::optimizer::{OptimizerConfig, TrainableLayers};
use stemloop_model::network::{BLOCK_SIZE, Parameter, ParameterLayout};
use stemloop_model::optimizer::{ADAM_EPSILON, CLIP_EPSILON, MUON_MOMENTUM, UpdateCoefficients};
use tch::{Device, Kind, Tensor};

use super::muon::MuonBatches;
use crate::tensor::upload_values_async;

/// The number of values per parameter in the result of [`FlatOptimizer::encode_coefficients`].
pub const COEFFICIENT_COUNT: usize = 6;

pub struct FlatOptimizer {
    pub first_moment: Tensor,
    pub second_moment: Tensor,
    pub max_gradient_norm: f64,
    /// For each block, the index of its parameter.
    pub parameter_indices: Tensor,
    /// For [`TrainableLayers::All`].
    muon_batches: Option<MuonBatches>,
    /// For [`TrainableLayers::Head`].
    head_muon_batches: Option<MuonBatches>,
}

impl FlatOptimizer {
    pub fn new(layout: &ParameterLayout, config: &OptimizerConfig, device: Device) -> Self {
        let allocate_moment = || Tensor::zeros([layout.get_buffer_length() as i64], (Kind::Float, device));
        let repeat_index = |(parameter, index): (&Parameter, i32)| {
            std::iter::repeat_n(index, parameter.get_padded_range().len() / BLOCK_SIZE)
        };
        let parameter_indices: Vec<i32> = layout.get_parameters().iter().zip(0..).flat_map(repeat_index).collect();
        Self {
            parameter_indices: upload_values_async(&parameter_indices, device),
            muon_batches: MuonBatches::new(layout, config, TrainableLayers::All, device),
            head_muon_batches: MuonBatches::new(layout, config, TrainableLayers::Head, device),
            first_moment: allocate_moment(),
            second_moment: allocate_moment(),
            max_gradient_norm: config.max_gradient_norm,
        }
    }

    /// Converts one row per parameter to one row per block.
    pub fn expand_to_blocks(&self, rows: &Tensor) -> Tensor {
        rows.index_select(0, &self.parameter_indices)
    }

    /// Returns the values of the tensor that [`Self::apply_update`] takes. The step size is negated.
    pub fn encode_coefficients(coefficients: &[UpdateCoefficients]) -> Vec<f32> {
        let encode_row = |row: &UpdateCoefficients| -> [f32; COEFFICIENT_COUNT] {
            let [first_weight, second_weight] = row.one_minus_betas;
            [row.gradient_scale, first_weight, second_weight, row.bias_correction, row.decay_factor, -row.step_size]
        };
        coefficients.iter().flat_map(encode_row).collect()
    }

    /// Clips `gradient_sum`, and updates the moments and `weights` in place.
    pub fn apply_update(
        &self,
        layout: &ParameterLayout,
        trainable_layers: TrainableLayers,
        coefficients: &Tensor,
        gradient_sum: &Tensor,
        weights: &Tensor,
    ) {
        let range = layout.get_trainable_range(trainable_layers);
        let first_block = (range.start / BLOCK_SIZE) as i64;
        let block_count = (range.len() / BLOCK_SIZE) as i64;
        let view_trainable =
            |buffer: &Tensor| buffer.narrow(0, range.start as i64, range.len() as i64).view([block_count, -1]);
        let coefficients = self.expand_to_blocks(&coefficients.view([-1, COEFFICIENT_COUNT as i64]));
        let columns = coefficients.narrow(0, first_block, block_count).split(1, 1);
        let [gradient_scale, first_weight, second_weight, bias_correction, decay_factor, negative_step] = &columns[..]
        else {
            unreachable!("each parameter has {COEFFICIENT_COUNT} coefficients")
        };

        let mut gradient = view_trainable(gradient_sum) * gradient_scale;
        gradient *= ((gradient.norm() + CLIP_EPSILON).reciprocal() * self.max_gradient_norm).clamp_max(1.0);
        // No state changes before the last allocation, which may fail.
        let first_moment = view_trainable(&self.first_moment).lerp_tensor(&gradient, first_weight);
        let second_moment = view_trainable(&self.second_moment).lerp_tensor(&gradient.square(), second_weight);
        let mut direction = second_moment.sqrt();
        direction *= bias_correction;
        direction += f64::from(ADAM_EPSILON);
        direction = &first_moment / direction;
        let muon_batches = match trainable_layers {
            TrainableLayers::All => &self.muon_batches,
            TrainableLayers::Head => &self.head_muon_batches,
        };
        if let Some(batches) = muon_batches {
            direction = batches.orthogonalize(&gradient.lerp(&first_moment, f64::from(MUON_MOMENTUM)), &direction);
        }
        view_trainable(&self.first_moment).copy_(&first_moment);
        view_trainable(&self.second_moment).copy_(&second_moment);
        let mut weights = view_trainable(weights);
        weights *= decay_factor;
        let _ = weights.addcmul_(&direction, negative_step);
    }
}
