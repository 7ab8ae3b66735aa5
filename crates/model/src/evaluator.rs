//! Inference on labelled micro-batches, without a training state.

use stemloop_core::architecture::{Architecture, Precision};
use stemloop_core::loss::Loss;
use stemloop_graph::GraphNetwork;

use crate::backend::{BackendContext, InferenceBackend};
use crate::batch::{MicroBatch, SampleSizes};
use crate::checkpoint::deserialize_weights;
use crate::engine::Engine;
use crate::error::Error;
use crate::input::BatchEncoder;
use crate::model::Model;
use crate::output::ModelOutput;
use crate::task_context::TaskContext;

/// Fixed weights on a device. Its outputs are bitwise identical to those of a replica with the same weights.
pub struct Evaluator {
    engine: Engine,
    context: BackendContext,
    backend: Box<dyn InferenceBackend>,
}

impl Evaluator {
    /// Loads `weights` from safetensors. Without a `loss`, every output has a loss of 0.
    pub fn new(
        engine: &Engine,
        architecture: &Architecture,
        loss: Option<Loss>,
        precision: Precision,
        weights: &[u8],
    ) -> Result<Self, Error> {
        Self::from_model(engine, Model::new(architecture, loss, precision)?, weights)
    }

    /// Like [`Self::new`], for an exported network. It runs on the engine's libtorch device.
    pub fn from_graph(
        engine: &Engine,
        architecture: &Architecture,
        loss: Option<Loss>,
        precision: Precision,
        network: &GraphNetwork,
        weights: &[u8],
    ) -> Result<Self, Error> {
        let engine = engine.select_graph_device()?;
        let model = Model::from_graph(engine.get_device(), architecture, loss, precision, network, false)?;
        Self::from_model(&engine, model, weights)
    }

    fn from_model(engine: &Engine, model: Model, weights: &[u8]) -> Result<Self, Error> {
        let context = engine.create_inference_context(model, u64::MAX)?;
        let weights = deserialize_weights(&context.model.layout, weights)?;
        let backend = engine.get_device().create_inference_backend(&context, &weights)?;
        Ok(Self { engine: engine.clone(), context, backend })
    }

    /// Returns the encoder of this evaluator's micro-batches.
    pub fn get_encoder(&self) -> BatchEncoder {
        // The seed affects only training.
        BatchEncoder::new(&self.engine, &self.context, 0)
    }

    /// Returns the output of each sample of each micro-batch. The labels affect only the loss.
    pub fn evaluate(&self, micro_batches: &[MicroBatch], task: &TaskContext) -> Result<Vec<Vec<ModelOutput>>, Error> {
        evaluate_micro_batches(&self.engine, &self.context, &*self.backend, micro_batches, task)
    }
}

/// Runs a forward pass of `backend` over each micro-batch, on the compute threads.
pub(crate) fn evaluate_micro_batches(
    engine: &Engine,
    context: &BackendContext,
    backend: &dyn InferenceBackend,
    micro_batches: &[MicroBatch],
    task: &TaskContext,
) -> Result<Vec<Vec<ModelOutput>>, Error> {
    let run_pass = |batch: &MicroBatch| {
        task.check_aborted()?;
        let outputs = backend.run_forward_pass(batch).map_err(|error| error.with_micro_batch(batch.index))?;
        task.record_progress();
        Ok(outputs)
    };
    let results = context.compute_pool.map_by_cost(micro_batches, |batch| batch.samples.count_cells(), run_pass);
    let outputs = results.into_iter().collect::<Result<_, Error>>()?;
    engine.check_allocations()?;
    Ok(outputs)
}
