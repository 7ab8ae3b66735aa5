//! A GPU pads a micro-batch with empty sequences and with further bases, which the CPU's shapes do not have.

use stemloop_core::optimizer::TrainableLayers;
use stemloop_model::{BatchEncoder, Example};
use tch::{Device, Kind, Tensor};

use crate::backend::TorchDevice;
use crate::backend::device_input::PaddedShape;
use crate::backend::gradient_sum::GradientSum;
use crate::backend::pass::Weights;
use crate::tensor::download_values;
use crate::tests::fused::list_configs;
use crate::tests::{compute_relative_error, create_context, fixtures, open_libtorch_cpu};

#[test]
fn padding_for_a_gpu_changes_no_fused_gradient() {
    let engine = open_libtorch_cpu(1);
    let device = TorchDevice::with_emulator();
    let examples = [Example::new(b"GGGAAAUCCC", &[(0, 9), (1, 8)]); 5];
    for config in &list_configs()[..2] {
        let context = create_context(&engine, config);
        let model = &context.model;
        let weights = Weights::upload(&fixtures::generate_weights(&model.layout), Device::Cpu);
        let batch = BatchEncoder::new(&engine, &context, 1).encode_batch(0, &examples, Some(0)).unwrap();
        let shapes = [Device::Cpu, Device::Cuda(0)].map(|device| PaddedShape::new(model, &batch.samples, true, device));
        assert!(shapes[1].sequence_count > shapes[0].sequence_count && shapes[1].length > shapes[0].length);
        let [expected, actual] = shapes.map(|shape| {
            let mut sum = GradientSum::new(&model.layout, Device::Cpu);
            sum.reset(&Tensor::from_slice(&[1e5_f32]));
            let buffer = shape.upload_batch(&batch, Device::Cpu);
            let network = device.fuse_network(model).unwrap();
            network.accumulate_gradient(&weights, TrainableLayers::All, shape, &buffer, &sum);
            [sum.last_loss, sum.values].map(|tensor| download_values::<f32>(&tensor.to_kind(Kind::Float)))
        });
        for (actual, expected) in actual.iter().zip(&expected) {
            let error = compute_relative_error(actual, expected);
            assert!(error < 1e-4 && expected.iter().any(|&value| value != 0.0), "{:?}: {error}", config.loss);
        }
    }
}
