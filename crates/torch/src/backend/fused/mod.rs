//! The built-in network and the optimizers in terms of the [fused kernels](crate::kernels), with an explicit backward
//! pass. libtorch allocates the tensors, convolves wide or float32 maps, and differentiates the losses that read scores.

mod convolution;
#[cfg(test)]
mod convolution_tests;
mod encoder;
#[allow(unsafe_code)]
mod library_convolution;
mod loss;
mod maps;
mod ops;
mod optimizer;
#[cfg(test)]
mod padding_tests;
mod pass;
mod tensor_core_convolution;

use stemloop_core::optimizer::TrainableLayers;
use stemloop_model::model::{Model, NetworkKind};
use stemloop_model::network::Network;
use tch::Tensor;

pub use self::optimizer::FusedOptimizer;
use self::pass::{Pass, Training};
use super::device_input::PaddedShape;
use super::gradient_sum::GradientSum;
use super::pass::Weights;
use crate::kernels::KernelLibrary;

/// The widest encoder, and the widest attention head, whose vectors fit in a thread's registers.
const MAX_DIM: usize = 64;
const MAX_HEAD_DIM: usize = 32;
/// The widest level of the U-Net.
const MAX_CHANNEL_COUNT: usize = 512;

/// A model that the fused kernels can run.
#[derive(Clone, Copy)]
pub struct FusedNetwork<'a> {
    library: &'a KernelLibrary,
    model: &'a Model,
    network: &'a Network,
}

impl<'a> FusedNetwork<'a> {
    /// Returns `None` for an exported network, and for sizes that the kernels do not support.
    pub fn new(library: &'a KernelLibrary, model: &'a Model) -> Option<Self> {
        let NetworkKind::BuiltIn(network) = &model.network else { return None };
        let config = model.get_config();
        let is_supported = config.dim <= MAX_DIM
            && (config.layers == 0 || config.dim / config.heads <= MAX_HEAD_DIM)
            && [0, 16, 32].contains(&config.top)
            && config.channels.iter().all(|&count| count % 16 == 0 && count <= MAX_CHANNEL_COUNT);
        is_supported.then_some(Self { library, model, network })
    }

    /// Returns the logits, [B, L, L], without dropout.
    pub fn compute_logits(self, weights: &Weights, shape: PaddedShape, buffer: &Tensor) -> Tensor {
        self.library.run_work(self.format_key(None), buffer.device(), |launcher| {
            let mut pass = Pass::new(launcher, self.model, weights, shape, buffer, None);
            self.network.compute_logits(&mut pass).value.shallow_clone()
        })
    }

    /// Adds the gradient of the sum of the sequences' losses to `sum`, and sets its `last_loss`.
    pub fn accumulate_gradient(
        self,
        weights: &Weights,
        trainable_layers: TrainableLayers,
        shape: PaddedShape,
        buffer: &Tensor,
        sum: &GradientSum,
    ) {
        self.library.run_work(self.format_key(Some(trainable_layers)), buffer.device(), |launcher| {
            let training = Training { sum, trainable_layers };
            let mut pass = Pass::new(launcher, self.model, weights, shape, buffer, Some(training));
            let logits = self.network.compute_logits(&mut pass);
            logits.push_gradient(pass.compute_loss(&logits.value));
            pass.run_backward();
        });
    }

    /// Names everything that selects the kernels of a pass.
    fn format_key(self, trainable_layers: Option<TrainableLayers>) -> String {
        format!("{:?}", (&self.model.architecture, self.model.loss, self.model.precision, trainable_layers))
    }
}
