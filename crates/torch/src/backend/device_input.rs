//! A micro-batch as one `int32` buffer, and its upload to the device.
//!
//! The buffer has, in order: the tokens; the row and column of each labelled pair; the bits of each cell's base-pair
//! probability; the bits of each base's features; dropout's row keys; and dropout's column keys.

use std::sync::{Mutex, PoisonError};

use stemloop_model::batch::{Sample, SampleSizes};
use stemloop_model::error::ArgumentError;
use stemloop_model::model::Model;
use stemloop_model::network::pair_features::{PADDING_TOKEN, encode_base};
use stemloop_model::{Error, MicroBatch};
use tch::{Device, Tensor};

use crate::tensor::upload_values;

/// The dropout masks of a Transformer layer, apart from one per attention head: one for each of the two residuals, and
/// one for the hidden layer of the feed-forward network.
const MASKS_PER_LAYER: usize = 3;

/// The sizes of a pass's tensors. They are a function of the micro-batch alone, since kernel selection depends on them.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct PaddedShape {
    /// B.
    pub sequence_count: usize,
    /// L.
    pub length: usize,
    /// The number of slots for the labelled pairs of all sequences.
    pub pair_capacity: usize,
    pub has_probabilities: bool,
    /// F: the number of per-base features.
    pub feature_count: usize,
    /// The number of the built-in network's dropout masks, and the number of column keys of each.
    pub dropout_shape: Option<[usize; 2]>,
}

impl PaddedShape {
    /// On a GPU the sizes are rounded up to few distinct values, since each shape costs a CUDA graph and a selection of
    /// cuDNN algorithms.
    pub fn new(model: &Model, samples: &[Sample], has_dropout: bool, device: Device) -> Self {
        let mut sequence_count = samples.len();
        let mut length = samples.get_max_length();
        if device.is_cuda() {
            sequence_count = sequence_count.next_multiple_of((sequence_count.next_power_of_two() / 4).max(1));
            length = length.next_multiple_of((length.next_power_of_two() / 16).max(16));
        }
        if let Some(network) = model.get_exported_network() {
            // A sequence of padding alone could make the gradient NaN. A pass rejects lengths above the maximum.
            sequence_count = samples.len();
            let max_length = network.graph.get_max_length().unwrap_or(usize::MAX).max(samples.get_max_length());
            length = length.clamp(network.graph.get_min_length(), max_length);
        }
        let pair_count = samples.iter().map(|sample| sample.pairs.len()).sum::<usize>();
        let dropout_config = model.architecture.network.as_built_in().filter(|config| has_dropout && config.layers > 0);
        Self {
            sequence_count,
            length,
            pair_capacity: pair_count.max(1).next_multiple_of(sequence_count * length.div_ceil(2)),
            has_probabilities: model.reads_pair_probabilities(),
            feature_count: model.architecture.features.len(),
            dropout_shape: dropout_config.map(|config| {
                [config.layers * (config.heads + MASKS_PER_LAYER), length.max(config.dim).max(config.ffn)]
            }),
        }
    }

    pub fn count_cells(&self) -> usize {
        self.sequence_count * self.length.pow(2)
    }

    /// Returns the number of probabilities in the buffer.
    pub fn count_probabilities(&self) -> usize {
        if self.has_probabilities { self.count_cells() } else { 0 }
    }

    /// Encodes `batch`, and waits until the calling thread's stream has copied it to `device`.
    pub fn upload_batch(&self, batch: &MicroBatch, device: Device) -> Tensor {
        upload_values(&self.encode_batch(batch), device)
    }

    fn encode_batch(&self, batch: &MicroBatch) -> Vec<i32> {
        let length = self.length;
        let base_count = self.sequence_count * length;
        let mut buffer =
            vec![i32::from(PADDING_TOKEN); base_count + 2 * self.pair_capacity + self.count_probabilities()];
        let (tokens, remainder) = buffer.split_at_mut(base_count);
        let (pairs, probabilities) = remainder.split_at_mut(2 * self.pair_capacity);
        // An unused slot refers to the first cell, which is on the diagonal and is cleared on the device.
        let mut pair_slots = pairs.chunks_mut(2);
        for (sequence_index, (sample, tokens)) in batch.samples.iter().zip(tokens.chunks_mut(length)).enumerate() {
            tokens.iter_mut().zip(&*sample.sequence).for_each(|(token, &base)| *token = encode_base(base).into());
            for (&(i, j), slot) in sample.pairs.iter().zip(&mut pair_slots) {
                slot.copy_from_slice(&[(sequence_index * length) as i32 + i as i32, j as i32]);
            }
        }
        for (matrix, sample) in probabilities.chunks_mut(length.pow(2)).zip(&batch.samples) {
            let probabilities = sample.probabilities.as_ref().expect("the encoder computes them for this network");
            probabilities.write_dense(bytemuck::cast_slice_mut(matrix), length);
        }
        let feature_offset = buffer.len();
        buffer.resize(feature_offset + base_count * self.feature_count, 0);
        for (sequence_index, sample) in batch.samples.iter().enumerate() {
            let slots = &mut buffer[feature_offset + sequence_index * length * self.feature_count..];
            slots[..sample.features.len()].copy_from_slice(bytemuck::cast_slice(&sample.features));
        }
        if let (Some(dropout), Some([mask_count, column_count])) = (batch.dropout, self.dropout_shape) {
            buffer.extend((0..base_count).map(|index| dropout.get_row_key(index / length, index % length)));
            buffer
                .extend((0..mask_count).flat_map(|mask_index| dropout.generate_column_keys(mask_index, column_count)));
        }
        buffer
    }
}

/// What this backend stores in the plan of a micro-batch.
pub struct DeviceInput {
    shape: PaddedShape,
    /// Set if a background thread has uploaded the buffer. The mutex only makes the tensor `Sync`.
    ///
    /// The allocator may reuse its memory on the upload stream as soon as it is dropped. So it must outlive the kernels
    /// that read it, which holds because every pass ends by waiting for the device.
    prefetched_buffer: Option<Mutex<Tensor>>,
}

impl DeviceInput {
    pub fn new(shape: PaddedShape) -> Self {
        Self { shape, prefetched_buffer: None }
    }

    /// Uploads the buffer of `batch`, and stores it in the batch's plan.
    pub fn prefetch(batch: &mut MicroBatch, device: Device) -> Result<(), Error> {
        let (shape, buffer) = Self::get_or_upload(batch, device)?;
        batch.plan.device_input = Box::new(Self { shape, prefetched_buffer: Some(Mutex::new(buffer)) });
        Ok(())
    }

    /// Returns the shape and the buffer of `batch`, which is uploaded now unless it was prefetched.
    pub fn get_or_upload(batch: &MicroBatch, device: Device) -> Result<(PaddedShape, Tensor), Error> {
        let input: &Self = batch.plan.device_input.downcast_ref().ok_or(ArgumentError::DeviceMismatch)?;
        let buffer = match &input.prefetched_buffer {
            Some(buffer) => buffer.lock().unwrap_or_else(PoisonError::into_inner).shallow_clone(),
            None => input.shape.upload_batch(batch, device),
        };
        Ok((input.shape, buffer))
    }
}
