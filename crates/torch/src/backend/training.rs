//! The training state in tensors.

use std::borrow::Cow;
use std::sync::{Mutex, PoisonError};

use stemloop_core::memory_estimate::estimate_state_bytes;
use stemloop_core::optimizer::{OptimizerConfig, TrainableLayers};
use stemloop_model::backend::{
    BackendContext, GradientRequest, GradientStats, InferenceBackend, METADATA_CAPACITY, StateBuffer, TrainingBackend,
};
use stemloop_model::batch::SampleSizes;
use stemloop_model::optimizer::UpdateCoefficients;
use stemloop_model::{Error, MicroBatch, ProcessGroup, TaskContext};
use tch::{Kind, Tensor};

use super::TorchDevice;
use super::device_input::{DeviceInput, PaddedShape};
use super::fused::FusedOptimizer;
use super::gradient_sum::GradientSum;
use super::graphs::GraphCache;
use super::inference::TorchInferenceBackend;
use super::optimizer::FlatOptimizer;
use super::pass::Weights;
use crate::catch_exception::catch_exception;
use crate::cuda::Timer;
use crate::tensor::{TensorBuffer, download_values, upload_values_async};

/// It stays on the thread that created it, so all its operators run on one stream.
pub struct TorchTrainingBackend {
    device: TorchDevice,
    context: BackendContext,
    /// Declared before the tensors that the graphs refer to, so that it is dropped first.
    graphs: GraphCache<GraphKind>,
    weights: Weights,
    optimizer: FlatOptimizer,
    /// If it is set, it updates the moments of `optimizer`.
    fused_optimizer: Option<FusedOptimizer>,
    gradient_sum: GradientSum,
    /// Set after a failed all-reduce, which may still write to the sum. The next step then allocates another.
    is_gradient_sum_poisoned: bool,
    /// Measures the last update on a GPU, until the next step has waited for the device.
    update_timer: Option<Timer>,
}

/// Identifies a CUDA graph.
#[derive(PartialEq, Eq, Hash)]
enum GraphKind {
    Pass { shape: PaddedShape, trains_all_layers: bool },
    Update { trains_all_layers: bool },
}

impl TorchTrainingBackend {
    pub fn new(
        device: &TorchDevice,
        context: &BackendContext,
        optimizer: &OptimizerConfig,
        weights: &[f32],
    ) -> Result<Self, Error> {
        let torch_device = device.prepare_thread()?;
        let layout = &context.model.layout;
        Ok(Self {
            device: device.clone(),
            context: context.clone(),
            graphs: GraphCache::new(device.gpu.clone(), context.memory_budget.get_available_bytes()),
            weights: Weights::upload(weights, torch_device),
            optimizer: FlatOptimizer::new(layout, optimizer, torch_device),
            fused_optimizer: (device.kernels.clone())
                .and_then(|library| FusedOptimizer::new(library, layout, optimizer, torch_device)),
            gradient_sum: GradientSum::new(layout, torch_device),
            is_gradient_sum_poisoned: false,
            update_timer: None,
        })
    }

    /// Launches the passes in order on this thread's stream, as CUDA graphs where possible. Returns their losses.
    fn run_gpu_passes(&mut self, request: &GradientRequest, task: &TaskContext) -> Result<Vec<Tensor>, Error> {
        let Self { device, context, graphs, weights, gradient_sum, .. } = self;
        let trainable_layers = request.trainable_layers;
        let mut run_pass = |batch: &MicroBatch| {
            let _reservation = context.reserve_memory(batch)?;
            let (shape, buffer) = DeviceInput::get_or_upload(batch, device.get_torch_device())?;
            let kind = GraphKind::Pass { shape, trains_all_layers: trainable_layers == TrainableLayers::All };
            let accumulate_gradient = |buffer: &Tensor| {
                if let Some(network) = device.fuse_network(&context.model) {
                    network.accumulate_gradient(weights, trainable_layers, shape, buffer, gradient_sum);
                    return Ok(());
                }
                let result = weights.run_training_pass(&context.model, trainable_layers, shape, buffer, batch.dropout);
                result.map(|(loss, gradient)| gradient_sum.add_gradient(loss, gradient))
            };
            if context.model.get_exported_network().is_some() {
                // Its dropout seeds would be fixed at the capture, and its operators may wait for the device.
                graphs.evict_if_needed(batch.plan.memory_bytes)?;
                accumulate_gradient(&buffer)?;
            } else {
                graphs.run_or_replay(kind, &buffer, batch.plan.memory_bytes, |buffer| {
                    accumulate_gradient(buffer).expect("the built-in network fails only by an exception");
                })?;
            }
            Ok(gradient_sum.last_loss.copy())
        };
        request.micro_batches.iter().map(|batch| track_pass(batch, task, || run_pass(batch))).collect()
    }

    /// Runs the passes on the compute threads. Returns their losses.
    fn run_cpu_passes(&mut self, request: &GradientRequest, task: &TaskContext) -> Result<Vec<Tensor>, Error> {
        let Self { device, context, weights, gradient_sum, .. } = self;
        let gradient_sum = Mutex::new(gradient_sum);
        let run_pass = |batch: &MicroBatch, weights: Weights| {
            let torch_device = device.prepare_thread()?;
            let _reservation = context.reserve_memory(batch)?;
            let (shape, buffer) = DeviceInput::get_or_upload(batch, torch_device)?;
            let (loss, gradient) =
                weights.run_training_pass(&context.model, request.trainable_layers, shape, &buffer, batch.dropout)?;
            let gradient_sum = gradient_sum.lock().unwrap_or_else(PoisonError::into_inner);
            gradient_sum.add_gradient(loss, gradient);
            Ok(gradient_sum.last_loss.copy())
        };
        let results = context.compute_pool.map_by_cost(
            request.micro_batches.iter().map(|batch| (batch, weights.shallow_clone())),
            |(batch, _)| batch.samples.count_cells(),
            |(batch, weights)| track_pass(batch, task, || run_pass(batch, weights)),
        );
        results.into_iter().collect()
    }

    /// Downloads all statistics in one copy. In a group of one rank, this is where a step waits for the device.
    fn download_stats(&mut self, losses: Vec<Tensor>) -> Result<GradientStats, Error> {
        let loss_count = losses.len();
        // The wrapping sum of the weights' bits, reinterpreted as a float so that it can be concatenated.
        let weights_checksum = self.weights.flat.view_dtype(Kind::Int).sum(Kind::Int).view(1).view_dtype(Kind::Float);
        let mut segments = losses;
        segments.extend([weights_checksum, self.gradient_sum.compute_max_gradients()]);
        let values: Vec<f32> = download_values(&Tensor::cat(&segments, 0));
        Ok(GradientStats {
            losses: values[..loss_count].to_vec(),
            weights_checksum: values[loss_count].to_bits(),
            max_gradients: values[loss_count + 1..].to_vec(),
            deferred_update_time: self.update_timer.take().map(Timer::read_elapsed).transpose()?.unwrap_or_default(),
        })
    }

    fn get_buffer(&self, buffer: StateBuffer) -> &Tensor {
        match buffer {
            StateBuffer::Weights => &self.weights.flat,
            StateBuffer::FirstMoment => &self.optimizer.first_moment,
            StateBuffer::SecondMoment => &self.optimizer.second_moment,
        }
    }
}

impl TrainingBackend for TorchTrainingBackend {
    fn accumulate_gradients(&mut self, request: &GradientRequest, task: &TaskContext) -> Result<GradientStats, Error> {
        catch_exception(|| {
            let device = self.device.prepare_thread()?;
            if self.is_gradient_sum_poisoned {
                self.graphs.clear()?;
                self.gradient_sum = GradientSum::new(&self.context.model.layout, device);
                self.is_gradient_sum_poisoned = false;
            }
            self.gradient_sum.reset(&self.optimizer.expand_to_blocks(&upload_values_async(request.scales, device)));
            // The emulator of the fused kernels stands in for a GPU.
            let losses = if device.is_cuda() || self.device.kernels.is_some() {
                self.run_gpu_passes(request, task)?
            } else {
                self.run_cpu_passes(request, task)?
            };
            self.download_stats(losses)
        })
    }

    fn all_reduce_gradients(
        &mut self,
        trainable_layers: TrainableLayers,
        metadata: &[i32],
        group: &mut ProcessGroup,
        task: &TaskContext,
    ) -> Result<Vec<i32>, Error> {
        catch_exception(|| {
            let gradient_range = self.context.model.layout.get_trainable_range(trainable_layers);
            let metadata_start = gradient_range.end as i64;
            let metadata_length = metadata.len() as i64;
            let metadata_end = metadata_start + metadata_length;
            let values = &mut self.gradient_sum.values;
            let missing_slot_count = metadata_end - values.size()[0];
            if missing_slot_count > 0 {
                self.graphs.clear()?;
                *values = values.constant_pad_nd([0, missing_slot_count + METADATA_CAPACITY as i64]);
            }
            let mut metadata_slots = values.narrow(0, metadata_start, metadata_length);
            // This copy waits for the device, so the buffer is complete before the group's stream reads it.
            metadata_slots.copy_(&Tensor::from_slice(metadata));
            let buffer = TensorBuffer(values.slice(0, gradient_range.start as i64, metadata_end, 1));
            group.all_reduce_buffer(buffer, task).inspect_err(|_| self.is_gradient_sum_poisoned = true)?;
            Ok(download_values(&metadata_slots))
        })
    }

    fn compute_gradient_checksum(&self, trainable_layers: TrainableLayers) -> Result<i64, Error> {
        let range = self.context.model.layout.get_trainable_range(trainable_layers);
        catch_exception(|| Ok(self.gradient_sum.compute_checksum(range)))
    }

    fn update_weights(
        &mut self,
        trainable_layers: TrainableLayers,
        coefficients: &[UpdateCoefficients],
    ) -> Result<(), Error> {
        catch_exception(|| {
            let Self {
                device, context, graphs, weights, optimizer, fused_optimizer, gradient_sum, update_timer, ..
            } = self;
            let layout = &context.model.layout;
            let coefficients = FlatOptimizer::encode_coefficients(coefficients);
            let coefficients = upload_values_async(&coefficients, device.get_torch_device());
            let kind = GraphKind::Update { trains_all_layers: trainable_layers == TrainableLayers::All };
            // The temporaries of the update are about as large as the state.
            let required_bytes = estimate_state_bytes(layout.get_buffer_length());
            let run_update = || {
                graphs.run_or_replay(kind, &coefficients, required_bytes, |coefficients| {
                    let (sum, weights) = (&gradient_sum.values, &weights.flat);
                    match fused_optimizer.as_ref() {
                        Some(fused) => {
                            fused.apply_update(optimizer, layout, trainable_layers, coefficients, sum, weights)
                        }
                        None => optimizer.apply_update(layout, trainable_layers, coefficients, sum, weights),
                    }
                })
            };
            let Some(gpu) = &device.gpu else { return Ok(run_update()?) };
            let (timer, result) = Timer::measure_work(gpu, run_update)?;
            *update_timer = Some(timer);
            Ok(result?)
        })
    }

    fn free_cached_memory(&mut self, required_bytes: u64) -> Result<(), Error> {
        Ok(self.graphs.evict_if_needed(required_bytes)?)
    }

    fn borrow_for_inference(&self) -> Box<dyn InferenceBackend + '_> {
        Box::new(TorchInferenceBackend::new(&self.device, &self.context, self.weights.shallow_clone()))
    }

    fn read_buffer(&self, buffer: StateBuffer) -> Result<Cow<'_, [f32]>, Error> {
        catch_exception(|| Ok(download_values(self.get_buffer(buffer)).into()))
    }

    fn write_buffer(&mut self, buffer: StateBuffer, values: &[f32]) -> Result<(), Error> {
        catch_exception(|| {
            self.get_buffer(buffer).shallow_clone().copy_(&Tensor::from_slice(values));
            Ok(())
        })
    }

    fn read_gradient_sum(&self) -> Result<Vec<i32>, Error> {
        catch_exception(|| Ok(download_values(&self.gradient_sum.values)))
    }

    fn write_gradient_sum(&mut self, values: &[i32]) -> Result<(), Error> {
        catch_exception(|| {
            self.gradient_sum.values.narrow(0, 0, values.len() as i64).copy_(&Tensor::from_slice(values));
            Ok(())
        })
    }
}

/// Runs `run_pass` unless the task is aborted, records its progress, and attributes its errors to `batch`.
fn track_pass(
    batch: &MicroBatch,
    task: &TaskContext,
    run_pass: impl FnOnce() -> Result<Tensor, Error>,
) -> Result<Tensor, Error> {
    task.check_aborted()?;
    let loss = catch_exception(run_pass).map_err(|error| error.with_micro_batch(batch.index))?;
    task.record_progress();
    Ok(loss)
}
