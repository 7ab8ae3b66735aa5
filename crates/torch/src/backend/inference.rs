//! Forward passes with fixed weights.

use std::sync::{Mutex, PoisonError};

use stemloop_model::backend::{BackendContext, InferenceBackend};
use stemloop_model::{Error, MIN_SCORE, MicroBatch, ModelOutput, PairScores};
use tch::Tensor;

use super::TorchDevice;
use super::device_input::{DeviceInput, PaddedShape};
use super::pass::Weights;
use crate::catch_exception::catch_exception;
use crate::tensor::download_values;

pub struct TorchInferenceBackend {
    device: TorchDevice,
    context: BackendContext,
    /// The mutex only makes the tensors `Sync`.
    weights: Mutex<Weights>,
}

impl TorchInferenceBackend {
    pub fn new(device: &TorchDevice, context: &BackendContext, weights: Weights) -> Self {
        Self { device: device.clone(), context: context.clone(), weights: Mutex::new(weights) }
    }
}

impl InferenceBackend for TorchInferenceBackend {
    fn run_forward_pass(&self, batch: &MicroBatch) -> Result<Vec<ModelOutput>, Error> {
        catch_exception(|| {
            let device = self.device.prepare_thread()?;
            let _reservation = self.context.reserve_memory(batch)?;
            let weights = self.weights.lock().unwrap_or_else(PoisonError::into_inner).shallow_clone();
            let (shape, buffer) = DeviceInput::get_or_upload(batch, device)?;
            let model = &self.context.model;
            let logits =
                self.device.fuse_network(model).map(|network| network.compute_logits(&weights, shape, &buffer));
            let (scores, losses) = weights.run_inference_pass(model, shape, &buffer, logits)?;
            let losses = losses.map_or_else(|| vec![0.0; shape.sequence_count], |losses| download_values(&losses));
            let samples = batch.samples.iter().zip(losses).zip(download_sparse_scores(&scores, shape));
            Ok(samples.map(|((sample, loss), scores)| sample.make_output(loss, scores)).collect())
        })
    }
}

/// Returns, for each padded sequence, the cells `i < j` of `scores` that are at least [`MIN_SCORE`].
fn download_sparse_scores(scores: &Tensor, shape: PaddedShape) -> Vec<PairScores> {
    let cell_indices = scores.ge(f64::from(MIN_SCORE)).triu(1).view(-1).nonzero().view(-1);
    let values = download_values::<f32>(&scores.reshape(-1).index_select(0, &cell_indices));
    let mut sparse_scores = vec![PairScores::new(); shape.sequence_count];
    for (cell_index, score) in download_values::<i64>(&cell_indices).into_iter().zip(values) {
        let row = cell_index as usize / shape.length;
        let i = row % shape.length;
        let j = cell_index as usize % shape.length;
        sparse_scores[row / shape.length].push((i as u32, j as u32, score));
    }
    sparse_scores
}
