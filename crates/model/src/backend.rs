//! The traits that a device implements.
//!
//! Weights, optimizer moments and gradients cross these traits as flat buffers in the order of a
//! [`ParameterLayout`](crate::network::ParameterLayout). So callers do not depend on how a backend evaluates a network.

use std::borrow::Cow;
use std::sync::Arc;
use std::time::Duration;

use stemloop_core::architecture::{Architecture, Precision};
use stemloop_core::optimizer::{OptimizerConfig, TrainableLayers};
use stemloop_graph::Graph;

use crate::batch::{MicroBatch, PassPlan, Sample, SampleSizes};
use crate::collective::ProcessGroup;
use crate::error::{ArgumentError, Error, ErrorSource};
use crate::memory::{MemoryBudget, Reservation};
use crate::model::Model;
use crate::network::CompiledGraph;
use crate::optimizer::UpdateCoefficients;
use crate::output::ModelOutput;
use crate::task_context::TaskContext;
use crate::thread_pool::ComputePool;

/// The number of `i32` slots that a backend allocates after the gradient sum, for the step's metadata. A backend
/// enlarges its buffer if a step requires more.
pub const METADATA_CAPACITY: usize = 1 << 14;

/// A processor together with the library that computes on it.
pub trait Device: Send + Sync {
    /// Returns the device class. Results are bitwise identical on all devices of one class.
    fn get_class(&self) -> String;

    /// Returns `Bfloat16` if the device has instructions for it, and otherwise `Float32`.
    fn get_fast_precision(&self) -> Precision;

    /// Returns the precision in which [`Self::create_prediction_backend`] is fastest for `architecture`.
    fn get_prediction_precision(&self, _architecture: &Architecture) -> Precision {
        self.get_fast_precision()
    }

    /// Returns `None` for a CPU.
    fn get_gpu_monitor(&self) -> Option<&dyn GpuMonitor> {
        None
    }

    /// Runs a small computation whose exact result is known.
    fn run_self_test(&self) -> Result<SelfTestOutput, Error>;

    /// Prepares an exported network for this device, and measures its memory for inference and, if `is_training` is
    /// set, for training.
    fn compile_graph(
        &self,
        _graph: &Arc<Graph>,
        _precision: Precision,
        _is_training: bool,
    ) -> Result<CompiledGraph, Error> {
        Err(ArgumentError::GraphsUnavailable.into())
    }

    /// Plans a pass from the lengths and labels of `samples`. Augmentation and features are applied afterwards.
    fn plan_pass(&self, model: &Model, samples: &[Sample], has_dropout: bool, is_training: bool) -> PassPlan;

    /// Copies the input of `batch` to the device ahead of its pass. It is called on a background thread, and not for
    /// every micro-batch.
    fn upload_input(&self, _batch: &mut MicroBatch) -> Result<(), Error> {
        Ok(())
    }

    /// Allocates the training state, with the flat buffer `weights` and moments of zero.
    fn create_training_backend(
        &self,
        context: &BackendContext,
        optimizer: OptimizerConfig,
        weights: &[f32],
    ) -> Result<Box<dyn TrainingBackend>, Error>;

    /// Allocates a copy of the flat buffer `weights` for inference.
    fn create_inference_backend(
        &self,
        context: &BackendContext,
        weights: &[f32],
    ) -> Result<Box<dyn InferenceBackend>, Error>;

    /// Like [`Self::create_inference_backend`], for a model without a loss. Its scores may be less precise than those
    /// of a replica, by up to the error of bfloat16.
    fn create_prediction_backend(
        &self,
        context: &BackendContext,
        weights: &[f32],
    ) -> Result<Box<dyn InferenceBackend>, Error> {
        self.create_inference_backend(context, weights)
    }
}

/// The identity, health and load of a GPU.
pub trait GpuMonitor {
    /// Returns the UUID as `nvidia-smi` prints it.
    fn get_uuid(&self) -> &str;

    /// Returns the total memory, in bytes.
    fn get_memory_bytes(&self) -> u64;

    /// Waits for the calling thread's stream. After a sticky error it always fails.
    fn synchronize(&self) -> Result<(), ErrorSource>;

    /// Returns the number of failed allocations in this process, including those that a library handled.
    fn count_failed_allocations(&self) -> Result<u64, Error>;

    /// Returns the recent fraction of time in which a kernel of any process ran, if it can be measured.
    fn read_utilization(&self) -> Option<f64>;

    /// Returns the memory that all processes have allocated, in bytes, if it can be measured.
    fn read_used_memory(&self) -> Option<u64>;
}

/// Holds the weights, the optimizer's moments and the fixed-point gradient sum of one replica.
pub trait TrainingBackend {
    /// Sets the gradient sum to the sum of the micro-batches' gradients, each of which is scaled and rounded first.
    fn accumulate_gradients(&mut self, request: &GradientRequest, task: &TaskContext) -> Result<GradientStats, Error>;

    /// Sums the trainable part of the gradient sum and `metadata` over the ranks, in one collective. Returns the
    /// reduced metadata. Neither is verified.
    fn all_reduce_gradients(
        &mut self,
        trainable_layers: TrainableLayers,
        metadata: &[i32],
        group: &mut ProcessGroup,
        task: &TaskContext,
    ) -> Result<Vec<i32>, Error>;

    /// Returns the [checksum](crate::collective::checksum) of the trainable part of the gradient sum.
    fn compute_gradient_checksum(&self, trainable_layers: TrainableLayers) -> Result<i64, Error>;

    /// Clips the gradient sum and updates the trainable weights. `coefficients` has one entry per parameter.
    fn update_weights(
        &mut self,
        trainable_layers: TrainableLayers,
        coefficients: &[UpdateCoefficients],
    ) -> Result<(), Error>;

    /// Frees cached device memory if a pass that requires `required_bytes` would not fit beside it.
    fn free_cached_memory(&mut self, _required_bytes: u64) -> Result<(), Error> {
        Ok(())
    }

    /// Returns an inference backend that reads the current weights without copying them.
    fn borrow_for_inference(&self) -> Box<dyn InferenceBackend + '_>;

    /// Returns the contents of `buffer`.
    fn read_buffer(&self, buffer: StateBuffer) -> Result<Cow<'_, [f32]>, Error>;

    /// Replaces the contents of `buffer`.
    fn write_buffer(&mut self, buffer: StateBuffer, values: &[f32]) -> Result<(), Error>;

    /// Returns the gradient sum, so that gradients can be compared with a reference.
    fn read_gradient_sum(&self) -> Result<Vec<i32>, Error>;

    /// Replaces the gradient sum, so that the optimizer can be compared with a reference.
    fn write_gradient_sum(&mut self, values: &[i32]) -> Result<(), Error>;
}

/// Runs forward passes with fixed weights.
pub trait InferenceBackend: Send + Sync {
    /// Returns one output per sample. The labels affect only the loss.
    fn run_forward_pass(&self, batch: &MicroBatch) -> Result<Vec<ModelOutput>, Error>;
}

/// What the backends and the encoder of one model share.
#[derive(Clone)]
pub struct BackendContext {
    /// The definition of the model.
    pub model: Arc<Model>,
    /// The threads on which a CPU runs its passes. For a GPU it has only the calling thread.
    pub compute_pool: Arc<ComputePool>,
    /// The memory for passes.
    pub memory_budget: Arc<MemoryBudget>,
}

impl BackendContext {
    /// Reserves the estimated memory of a pass over `batch`. Blocks while concurrent passes leave too little.
    pub fn reserve_memory(&self, batch: &MicroBatch) -> Result<Reservation<'_>, Error> {
        self.memory_budget.reserve(batch.plan.memory_bytes, batch.samples.get_max_length())
    }
}

/// A float32 buffer of the training state.
#[derive(Clone, Copy, Debug)]
pub enum StateBuffer {
    /// The current weights.
    Weights,
    /// Adam's first moment, or Muon's momentum.
    FirstMoment,
    /// Adam's second moment.
    SecondMoment,
}

/// One attempt to compute a rank's contribution to a step's gradient.
pub struct GradientRequest<'a> {
    /// This rank's micro-batches. There may be none.
    pub micro_batches: &'a [MicroBatch<'a>],
    /// The parameters whose gradients are required.
    pub trainable_layers: TrainableLayers,
    /// For each parameter, the factor that converts its gradient to fixed point.
    pub scales: &'a [f32],
}

/// The result of a [`GradientRequest`], apart from the gradient sum.
pub struct GradientStats {
    /// For each micro-batch, the sum of its sequences' losses, or NaN if its gradient is not finite.
    pub losses: Vec<f32>,
    /// For each parameter, the maximum absolute gradient in any micro-batch, before scaling.
    pub max_gradients: Vec<f32>,
    /// A checksum of the weights, which is comparable between ranks of one device class.
    pub weights_checksum: u32,
    /// The device time of the previous update, if that ran asynchronously, and otherwise zero.
    pub deferred_update_time: Duration,
}

/// The result of [`Device::run_self_test`].
pub struct SelfTestOutput {
    /// What the device computed.
    pub actual: Vec<f32>,
    /// The exact values, which are integers.
    pub expected: Vec<f32>,
}
