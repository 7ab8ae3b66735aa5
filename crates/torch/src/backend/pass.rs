//! A pass over one micro-batch.

use stemloop_core::optimizer::TrainableLayers;
use stemloop_model::Error;
use stemloop_model::dropout::Dropout;
use stemloop_model::model::{Model, NetworkKind};
use stemloop_model::network::{BLOCK_SIZE, Parameter};
use tch::{Device, Kind, Tensor};

use super::device_input::PaddedShape;
use super::exported;
use super::input_tensors::{InputTensors, LookupTables};
use super::loss::compute_losses;
use super::ops::TorchOps;
use super::output::NetworkOutput;
use crate::tensor::{compute_gradients, upload_values};

/// The tensors that every pass reads. A `Tensor` is not `Sync`, so each compute thread takes a shallow clone.
pub struct Weights {
    pub flat: Tensor,
    pub tables: LookupTables,
}

impl Weights {
    pub fn upload(values: &[f32], device: Device) -> Self {
        Self { flat: upload_values(values, device), tables: LookupTables::upload(device) }
    }

    pub fn shallow_clone(&self) -> Self {
        Self { flat: self.flat.shallow_clone(), tables: self.tables.shallow_clone() }
    }

    /// Returns the sum of the sequences' losses, and its gradient as the trainable part of a flat buffer.
    pub fn run_training_pass(
        &self,
        model: &Model,
        trainable_layers: TrainableLayers,
        shape: PaddedShape,
        buffer: &Tensor,
        dropout: Option<Dropout>,
    ) -> Result<(Tensor, Tensor), Error> {
        let first_index = model.layout.get_first_trainable_index(trainable_layers);
        let make_leaf = |(index, view): (usize, Tensor)| view.detach().set_requires_grad(index >= first_index);
        let parameters: Vec<Tensor> = self.view_parameters(model).enumerate().map(make_leaf).collect();
        let inputs = InputTensors::decode(shape, buffer, &self.tables);
        let output = run_network(model, &parameters, &inputs, dropout)?;
        let loss = model.loss.expect("a model in training has a loss");
        let total_loss = compute_losses(loss, &output, || output.compute_scores()).sum(Kind::Float);
        let gradients = compute_gradients(&total_loss, &parameters[first_index..]);

        let zeros = Tensor::zeros([BLOCK_SIZE as i64], (Kind::Float, total_loss.device()));
        let mut segments = Vec::new();
        for (parameter, gradient) in model.layout.get_parameters()[first_index..].iter().zip(gradients) {
            // The loss may not depend on a parameter, as for the constraint layer with a loss that reads the logits.
            let expand_zero = || zeros.narrow(0, 0, 1).expand(parameter.count_elements() as i64, false);
            segments.push(if gradient.defined() { gradient.reshape(-1) } else { expand_zero() });
            let padding = parameter.get_padded_range().len() - parameter.count_elements();
            if padding > 0 {
                segments.push(zeros.narrow(0, 0, padding as i64));
            }
        }
        Ok((total_loss.detach(), Tensor::cat(&segments, 0)))
    }

    /// Returns the scores, [B, L, L], and each sequence's loss if the model has a loss function. It runs the network
    /// unless it is given `fused_logits`.
    pub fn run_inference_pass(
        &self,
        model: &Model,
        shape: PaddedShape,
        buffer: &Tensor,
        fused_logits: Option<Tensor>,
    ) -> Result<(Tensor, Option<Tensor>), Error> {
        let parameters: Vec<Tensor> = self.view_parameters(model).collect();
        let inputs = InputTensors::decode(shape, buffer, &self.tables);
        let output = match fused_logits {
            Some(logits) => NetworkOutput { model, parameters: &parameters, inputs: &inputs, logits },
            None => run_network(model, &parameters, &inputs, None)?,
        };
        let scores = output.compute_scores();
        let losses = model.loss.map(|loss| compute_losses(loss, &output, || scores.shallow_clone()));
        Ok((scores, losses))
    }

    /// Returns one view per parameter. A convolution kernel is channels-last.
    pub fn view_parameters(&self, model: &Model) -> impl Iterator<Item = Tensor> {
        let view_parameter = |parameter: &Parameter| {
            let mut shape: Vec<i64> = parameter.shape.iter().map(|&size| size as i64).collect();
            if shape.len() == 4 {
                shape[1..].rotate_left(1);
            }
            let range = parameter.get_range();
            self.flat.narrow(0, range.start as i64, range.len() as i64).view(shape.as_slice())
        };
        model.layout.get_parameters().iter().map(view_parameter)
    }
}

/// The built-in network takes its dropout keys from `inputs`, so that a CUDA graph can replay it with others.
fn run_network<'a>(
    model: &'a Model,
    parameters: &'a [Tensor],
    inputs: &'a InputTensors,
    dropout: Option<Dropout>,
) -> Result<NetworkOutput<'a>, Error> {
    let logits = match &model.network {
        NetworkKind::BuiltIn(network) => network.compute_logits(&mut TorchOps::new(model, parameters, inputs)),
        NetworkKind::Exported(network) => {
            exported::compute_logits(network, model.architecture.activation, parameters, inputs, dropout)?
        }
    };
    Ok(NetworkOutput { model, parameters, inputs, logits })
}

#[cfg(test)]
mod tests {
    use stemloop_core::loss::Loss;
    use stemloop_model::BatchEncoder;

    use super::*;
    use crate::tensor::download_values;
    use crate::tests::{compute_relative_error, create_context, fixtures, open_libtorch_cpu};

    #[test]
    fn padding_for_a_gpu_changes_no_gradient() {
        let engine = open_libtorch_cpu(1);
        let examples = [fixtures::get_examples(), &fixtures::get_examples()[1..2]].concat();
        for (case, loss) in [("compact", None), ("odd_sizes", None), ("no_top", Some(Loss::PrAuc))] {
            let mut config = fixtures::load_config(case);
            config.loss = loss.unwrap_or(config.loss);
            let model_config = config.architecture.network.as_built_in_mut().unwrap();
            model_config.thermodynamics = model_config.priors;
            model_config.dropout = 0.2;
            let context = create_context(&engine, &config);
            let model = &context.model;
            let weights = Weights::upload(&fixtures::generate_weights(&model.layout), Device::Cpu);
            let batch = BatchEncoder::new(&engine, &context, 1).encode_batch(0, &examples, Some(0)).unwrap();

            let shapes =
                [Device::Cpu, Device::Cuda(0)].map(|device| PaddedShape::new(model, &batch.samples, true, device));
            assert!(shapes[1].sequence_count > shapes[0].sequence_count && shapes[1].length > shapes[0].length);
            let [(cpu_loss, cpu_gradient), (gpu_loss, gpu_gradient)] = shapes.map(|shape| {
                let buffer = shape.upload_batch(&batch, Device::Cpu);
                let (loss, gradient) =
                    weights.run_training_pass(model, TrainableLayers::All, shape, &buffer, batch.dropout).unwrap();
                (download_values::<f32>(&loss), download_values::<f32>(&gradient))
            });
            let loss_error = compute_relative_error(&gpu_loss, &cpu_loss);
            let gradient_error = compute_relative_error(&gpu_gradient, &cpu_gradient);
            assert!(loss_error < 1e-5 && gradient_error < 1e-2, "{case}: {loss_error}, {gradient_error}");
        }
    }
}
