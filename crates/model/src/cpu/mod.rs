//! The CPU backend, on the SIMD kernels of `stemloop-kernels`.
//!
//! Nothing is padded, a micro-batch stays on one thread and mostly in its cache, and from the last convolution on only
//! the allowed pairs are computed. In a backward pass, `d_x` is the gradient of the loss with respect to `x`.

mod activation;
mod allowed_pairs;
mod constraint;
mod context;
mod gradient_sum;
mod inference;
mod loss;
mod muon;
mod ops;
mod optimizer;
mod pass;
mod tape;
mod training;
mod weights;

use stemloop_core::architecture::{Architecture, Precision};
use stemloop_core::optimizer::OptimizerConfig;
use stemloop_kernels::Cpu;
use stemloop_kernels::conv::QuantizedWeights;
use stemloop_kernels::matrix::{Matrix, multiply};

use self::inference::CpuInferenceBackend;
use self::training::CpuTrainingBackend;
use self::weights::Weights;
use crate::backend::{BackendContext, Device, InferenceBackend, SelfTestOutput, TrainingBackend};
use crate::batch::{PassPlan, Sample, SampleSizes};
use crate::error::Error;
use crate::model::Model;

/// The CPU backend with one instruction set.
#[derive(Clone, Copy)]
pub struct CpuDevice(Cpu);

impl CpuDevice {
    /// Returns one device per instruction set that this CPU supports, the fastest first. It is empty without AVX2.
    pub fn detect_available() -> Vec<Self> {
        Cpu::detect_available().into_iter().map(Self).collect()
    }

    /// Returns the CPU's vendor as device classes name it, such as `amd`.
    pub fn get_vendor() -> &'static str {
        Cpu::vendor()
    }
}

impl Device for CpuDevice {
    fn get_class(&self) -> String {
        format!("cpu/{}-{}", Self::get_vendor(), self.0.name())
    }

    fn get_fast_precision(&self) -> Precision {
        if self.0.has_bfloat16() { Precision::Bfloat16 } else { Precision::Float32 }
    }

    fn get_prediction_precision(&self, architecture: &Architecture) -> Precision {
        // Only convolutions of float32 maps are quantized.
        let widths = architecture.network.as_built_in().map(|config| &config.channels[..]).unwrap_or_default();
        let is_quantized = widths.iter().all(|&width| QuantizedWeights::supports_shape([width, 9, width]));
        if is_quantized { Precision::Float32 } else { self.get_fast_precision() }
    }

    fn run_self_test(&self) -> Result<SelfTestOutput, Error> {
        let ones = [1.0; 16 * 16];
        let product = multiply(self.0, Matrix::dense(&ones, [16; 2]), Matrix::dense(&ones, [16; 2]));
        Ok(SelfTestOutput { actual: vec![product.iter().sum()], expected: vec![4096.0] })
    }

    fn plan_pass(&self, model: &Model, samples: &[Sample], _has_dropout: bool, is_training: bool) -> PassPlan {
        let base_count = samples.iter().map(|sample| sample.sequence.len()).sum();
        let memory_bytes =
            model.get_memory_estimator(is_training).estimate_cpu_bytes(samples.count_cells(), base_count);
        PassPlan { memory_bytes, device_input: Box::new(()) }
    }

    fn create_training_backend(
        &self,
        context: &BackendContext,
        optimizer: OptimizerConfig,
        weights: &[f32],
    ) -> Result<Box<dyn TrainingBackend>, Error> {
        Ok(Box::new(CpuTrainingBackend::new(self.0, context, optimizer, weights)))
    }

    fn create_inference_backend(
        &self,
        context: &BackendContext,
        values: &[f32],
    ) -> Result<Box<dyn InferenceBackend>, Error> {
        let mut weights = Weights::allocate(&context.model, false);
        weights.set_values(self.0, context, values);
        Ok(Box::new(CpuInferenceBackend { cpu: self.0, context: context.clone(), weights }))
    }

    fn create_prediction_backend(
        &self,
        context: &BackendContext,
        values: &[f32],
    ) -> Result<Box<dyn InferenceBackend>, Error> {
        let weights = Weights::quantize(self.0, context, values);
        Ok(Box::new(CpuInferenceBackend { cpu: self.0, context: context.clone(), weights }))
    }
}
