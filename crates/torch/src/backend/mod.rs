//! The libtorch backend, which is the one for GPUs. It pads the sequences of a micro-batch to one length.
//!
//! In the shapes of tensors, B is the padded number of sequences and L their padded length.

mod constraint;
mod device_input;
mod exported;
mod fused;
mod gradient_sum;
mod graphs;
mod inference;
mod input_tensors;
mod input_views;
mod loss;
mod muon;
mod ops;
mod optimizer;
mod output;
mod pass;
mod training;

use std::sync::Arc;

use stemloop_core::architecture::Precision;
use stemloop_core::optimizer::OptimizerConfig;
use stemloop_graph::Graph;
use stemloop_model::backend::{BackendContext, Device, GpuMonitor, InferenceBackend, SelfTestOutput, TrainingBackend};
use stemloop_model::batch::{PassPlan, Sample};
use stemloop_model::model::Model;
use stemloop_model::network::CompiledGraph;
use stemloop_model::{CpuDevice, Error, MicroBatch};
use tch::{Kind, Tensor};

use self::device_input::{DeviceInput, PaddedShape};
use self::fused::FusedNetwork;
use self::inference::TorchInferenceBackend;
use self::pass::Weights;
use self::training::TorchTrainingBackend;
use crate::catch_exception::catch_exception;
use crate::cuda::Gpu;
use crate::kernels::KernelLibrary;
use crate::settings::{configure_thread, get_torch_version};
use crate::tensor::download_values;

/// A GPU or the CPU, with libtorch's operators.
#[derive(Clone)]
pub struct TorchDevice {
    gpu: Option<Gpu>,
    kernels: Option<Arc<KernelLibrary>>,
}

impl TorchDevice {
    /// Without a `gpu`, the device is the CPU.
    pub fn new(gpu: Option<Gpu>) -> Self {
        Self { kernels: gpu.as_ref().and_then(|gpu| gpu.kernels.clone()), gpu }
    }

    /// Returns the CPU, on which the fused kernels run in the emulator.
    #[cfg(test)]
    pub fn with_emulator() -> Self {
        Self { gpu: None, kernels: Some(Arc::new(KernelLibrary::new(crate::kernels::emulator::Emulator))) }
    }

    /// Returns `None` if `model` runs on libtorch's operators.
    fn fuse_network<'a>(&'a self, model: &'a Model) -> Option<FusedNetwork<'a>> {
        FusedNetwork::new(self.kernels.as_ref()?, model)
    }

    fn get_torch_device(&self) -> tch::Device {
        self.gpu.as_ref().map_or(tch::Device::Cpu, Gpu::get_torch_device)
    }

    /// Prepares the calling thread to run operators on this device.
    fn prepare_thread(&self) -> Result<tch::Device, Error> {
        configure_thread();
        if let Some(gpu) = &self.gpu {
            gpu.use_compute_stream()?;
        }
        Ok(self.get_torch_device())
    }
}

impl Device for TorchDevice {
    fn get_class(&self) -> String {
        let hardware = match &self.gpu {
            Some(gpu) => format!("cuda/{}", gpu.class),
            None => format!("cpu/{}-generic", CpuDevice::get_vendor()),
        };
        format!("{hardware}/torch-{}", get_torch_version())
    }

    fn get_fast_precision(&self) -> Precision {
        let has_fast_bfloat16 = self.gpu.as_ref().is_some_and(|gpu| gpu.has_fast_bfloat16);
        if has_fast_bfloat16 { Precision::Bfloat16 } else { Precision::Float32 }
    }

    fn get_gpu_monitor(&self) -> Option<&dyn GpuMonitor> {
        self.gpu.as_ref().map(|gpu| gpu as &dyn GpuMonitor)
    }

    /// Runs a reduction, a matrix product and a convolution, which on a GPU use ATen, cuBLAS and cuDNN.
    fn run_self_test(&self) -> Result<SelfTestOutput, Error> {
        catch_exception(|| {
            let ones = Tensor::ones([1, 16, 16, 16], (Kind::Float, self.prepare_thread()?));
            let convolved = ones.conv2d(&ones, None::<Tensor>, 1, 0, 1, 1);
            let sums = [&ones, &ones.matmul(&ones), &convolved].map(|result| result.sum(Kind::Float));
            let actual = download_values(&Tensor::stack(&sums, 0));
            Ok(SelfTestOutput { actual, expected: vec![4096.0, 65536.0, 4096.0] })
        })
    }

    fn compile_graph(
        &self,
        graph: &Arc<Graph>,
        precision: Precision,
        is_training: bool,
    ) -> Result<CompiledGraph, Error> {
        catch_exception(|| exported::compile_graph(graph, self.prepare_thread()?, precision, is_training))
    }

    fn plan_pass(&self, model: &Model, samples: &[Sample], has_dropout: bool, is_training: bool) -> PassPlan {
        let shape = PaddedShape::new(model, samples, has_dropout, self.get_torch_device());
        let graph_bytes = model.get_exported_network().map_or(0, |network| {
            let memory = network.compiled.memory;
            let pass_memory = if is_training { memory.training } else { memory.inference };
            pass_memory.estimate_bytes(shape.count_cells(), shape.length)
        });
        let estimated_bytes = model.get_memory_estimator(is_training).estimate_torch_bytes(shape.count_cells());
        PassPlan {
            memory_bytes: estimated_bytes.saturating_add(graph_bytes),
            device_input: Box::new(DeviceInput::new(shape)),
        }
    }

    fn upload_input(&self, batch: &mut MicroBatch) -> Result<(), Error> {
        catch_exception(|| {
            if let Some(gpu) = &self.gpu {
                gpu.use_upload_stream()?;
            }
            DeviceInput::prefetch(batch, self.get_torch_device())
        })
    }

    fn create_training_backend(
        &self,
        context: &BackendContext,
        optimizer: OptimizerConfig,
        weights: &[f32],
    ) -> Result<Box<dyn TrainingBackend>, Error> {
        Ok(Box::new(catch_exception(|| TorchTrainingBackend::new(self, context, &optimizer, weights))?))
    }

    fn create_inference_backend(
        &self,
        context: &BackendContext,
        weights: &[f32],
    ) -> Result<Box<dyn InferenceBackend>, Error> {
        let weights = catch_exception(|| Ok(Weights::upload(weights, self.prepare_thread()?)))?;
        Ok(Box::new(TorchInferenceBackend::new(self, context, weights)))
    }
}
