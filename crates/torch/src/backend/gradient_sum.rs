//! The fixed-point gradient sum on the device.

use std::ops::Range;

use stemloop_model::backend::METADATA_CAPACITY;
use stemloop_model::collective::checksum::{OFFSET_WEIGHTS, get_block_weight};
use stemloop_model::network::{BLOCK_SIZE, ParameterLayout};
use tch::{Device, Kind, Tensor};

use crate::tensor::upload_values_async;

/// Its tensors are modified in place, so that CUDA graphs can write to them.
pub struct GradientSum {
    /// A flat `int32` buffer, followed by slots for the step's metadata.
    pub values: Tensor,
    /// [1]: the loss of the last micro-batch that was added, or NaN if its gradient was not finite.
    pub last_loss: Tensor,
    /// [blocks, 1]: the factors that convert a gradient to fixed point.
    pub scales: Tensor,
    /// [blocks]: the maximum absolute gradient so far.
    pub max_gradients: Tensor,
    /// [parameters + 1]: the index of each parameter's first block, and the number of blocks.
    block_offsets: Tensor,
    /// [BLOCK_SIZE]: the checksum's weight of each offset within a block.
    offset_weights: Tensor,
    /// [blocks]: the checksum's weight of each block.
    block_weights: Tensor,
}

impl GradientSum {
    pub fn new(layout: &ParameterLayout, device: Device) -> Self {
        let buffer_length = layout.get_buffer_length();
        let block_count = buffer_length / BLOCK_SIZE;
        let allocate_floats = |length: usize| Tensor::zeros([length as i64], (Kind::Float, device));
        let offsets =
            layout.get_parameters().iter().map(|parameter| parameter.get_range().start).chain([buffer_length]);
        let block_offsets: Vec<i64> = offsets.map(|offset| (offset / BLOCK_SIZE) as i64).collect();
        let block_weights: Vec<i64> = (0..block_count).map(get_block_weight).collect();
        Self {
            values: Tensor::zeros([(buffer_length + METADATA_CAPACITY) as i64], (Kind::Int, device)),
            last_loss: allocate_floats(1),
            scales: allocate_floats(block_count).unsqueeze(1),
            max_gradients: allocate_floats(block_count),
            block_offsets: upload_values_async(&block_offsets, device),
            offset_weights: upload_values_async(&*OFFSET_WEIGHTS, device),
            block_weights: upload_values_async(&block_weights, device),
        }
    }

    /// Clears the sum, and sets the scale of each block.
    pub fn reset(&mut self, block_scales: &Tensor) {
        let _ = self.values.zero_();
        let _ = self.max_gradients.zero_();
        self.scales.copy_(&block_scales.unsqueeze(1));
    }

    /// Scales, rounds and adds `gradient`, which covers the end of the layout. An overflow shows in the maxima.
    pub fn add_gradient(&self, loss: Tensor, gradient: Tensor) {
        let mut gradient = gradient.view([-1, BLOCK_SIZE as i64]);
        let trainable_block_count = gradient.size()[0];
        let block_count = self.max_gradients.size()[0];
        let view_trainable =
            |blocks: &Tensor| blocks.narrow(0, block_count - trainable_block_count, trainable_block_count);
        let block_maxima = gradient.norm_scalaropt_dim(f64::INFINITY, [1], false);
        let _ = view_trainable(&self.max_gradients).clamp_min_tensor_(&block_maxima);
        // Zero times infinity or NaN is NaN.
        self.last_loss.shallow_clone().copy_(&(loss + block_maxima.max() * 0.0));
        gradient *= view_trainable(&self.scales);
        let blocks = self.values.narrow(0, 0, block_count * BLOCK_SIZE as i64).view([block_count, -1]);
        let mut sums = view_trainable(&blocks);
        sums += gradient.round_().to_kind(Kind::Int);
    }

    /// Computes the [checksum](stemloop_model::collective::checksum) of `range`, which is aligned to blocks.
    pub fn compute_checksum(&self, range: Range<usize>) -> i64 {
        let blocks = self.values.slice(0, range.start as i64, range.end as i64, 1).view([-1, BLOCK_SIZE as i64]);
        let block_sums = (&blocks * &self.offset_weights).sum_dim_intlist(1, false, Kind::Int64);
        (block_sums * self.block_weights.narrow(0, 0, blocks.size()[0])).sum(Kind::Int64).int64_value(&[])
    }

    /// Returns [parameters]: each parameter's maximum absolute gradient so far.
    pub fn compute_max_gradients(&self) -> Tensor {
        Tensor::segment_reduce(&self.max_gradients, "max", None, None, Some(&self.block_offsets), 0, true, 0.0)
    }
}
