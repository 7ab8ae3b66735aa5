//! Compares the tensor-core kernels with libtorch on small integers, whose sums are exact in any order.

use stemloop_core::architecture::{ModelConfig, Precision};
use stemloop_core::replica_config::ReplicaConfig;
use stemloop_model::network::ParameterId;
use stemloop_model::random::RngKey;
use tch::{Kind, Tensor};

use super::convolution::{Convolution, KernelShape};
use super::maps::MapEpilogue;
use super::pass::Pass;
use crate::backend::TorchDevice;
use crate::backend::device_input::PaddedShape;
use crate::backend::pass::Weights;
use crate::cuda::Gpu;
use crate::settings::configure_process;
use crate::tensor::upload_values;
use crate::tests::fixtures;

#[test]
fn tensor_core_convolutions_are_exact() {
    configure_process().unwrap();
    let config = ModelConfig { dim: 10, channels: vec![32], top: 0, priors: false, ..ModelConfig::compact() };
    assert_convolutions_are_exact(&TorchDevice::with_emulator(), &config, &[35, 6]);
}

#[test]
#[ignore = "slow"]
fn tensor_core_convolutions_of_the_presets_are_exact() {
    configure_process().unwrap();
    for config in [ModelConfig::compact(), ModelConfig { channels: vec![64, 16], ..ModelConfig::paper() }] {
        assert_convolutions_are_exact(&TorchDevice::with_emulator(), &config, &[35, 6]);
    }
}

#[test]
#[ignore = "needs a GPU"]
fn gpu_tensor_core_convolutions_are_exact() {
    let device = TorchDevice::new(Some(Gpu::open(0).unwrap()));
    configure_process().unwrap();
    assert!(device.kernels.is_some(), "the fused kernels are disabled");
    for config in [ModelConfig::compact(), ModelConfig::paper()] {
        assert_convolutions_are_exact(&device, &config, &[[203, 150, 0, 77]; 4].concat());
    }
}

/// Checks each distinct kernel shape of `config` that fits the tensor-core kernels, on sequences of `lengths`.
fn assert_convolutions_are_exact(device: &TorchDevice, config: &ModelConfig, lengths: &[usize]) {
    let torch_device = device.prepare_thread().unwrap();
    let mut replica_config = fixtures::load_config("compact");
    replica_config.architecture.network = config.clone().into();
    let models = [Precision::Bfloat16, Precision::Float32]
        .map(|precision| fixtures::build_model(&ReplicaConfig { precision, ..replica_config.clone() }));
    let layout = &models[0].layout;
    let values = fixtures::generate_buffer(layout, "", |_, noise| (1.5 * noise).round());
    let weights = Weights::upload(&values, torch_device);
    let (sequence_count, length) = (lengths.len(), lengths[0]);
    let shape = PaddedShape {
        sequence_count,
        length,
        pair_capacity: 0,
        has_probabilities: false,
        feature_count: 0,
        dropout_shape: None,
    };
    let tokens: Vec<i32> = lengths.iter().flat_map(|&end| (0..length).map(move |i| i32::from(i < end))).collect();
    let buffer = upload_values(&tokens, torch_device);

    let mut shapes: Vec<_> = layout.get_parameters().iter().map(|parameter| &parameter.shape).zip(0..).collect();
    shapes.retain(|(shape, _)| shape.len() == 4);
    shapes.sort();
    shapes.dedup_by_key(|(shape, _)| *shape);
    let comparisons = device.kernels.as_ref().unwrap().run_work(format!("{config:?}"), torch_device, |launcher| {
        let [actual, expected] =
            [0, 1].map(|index| Pass::new(launcher, &models[index], &weights, shape, &buffer, None));
        launcher.join_streams();
        let mut comparisons = Vec::new();
        for &(sizes, index) in &shapes {
            let shape = KernelShape { outer_count: sizes[0], inner_count: sizes[1], stride: sizes[2] - 2 };
            if shape.fits_tensor_core_kernels(launcher.get_max_shared_bytes()) {
                let convolution =
                    Convolution { weight: ParameterId(index), shape, is_transposed: false, inner_level: 0 };
                comparisons
                    .extend(run_both_passes(&actual, &expected, convolution).into_iter().map(|pair| (sizes, pair)));
            }
        }
        comparisons
    });
    assert!(comparisons.len() >= 6);
    for (index, (sizes, [actual, expected])) in comparisons.into_iter().enumerate() {
        // cuDNN may use an inexact transform.
        let expected = expected.round().to_kind(actual.kind());
        assert!(actual.equal(&expected) && expected.any().int64_value(&[]) == 1, "comparison {index}, of {sizes:?}");
    }
}

/// Returns both passes' results for each direction of `convolution`, and for its kernel's and its bias's gradient.
fn run_both_passes(actual: &Pass, expected: &Pass, convolution: Convolution) -> Vec<[Tensor; 2]> {
    let generate_maps = |direction: Convolution, seed: u64| {
        let (level, channel_count) = direction.get_output();
        let draw_value = |index| (RngKey::new(seed).draw_u64(index as u64) % 3) as f32 - 1.0;
        let values: Vec<f32> = (0..actual.count_cells(level) * channel_count).map(draw_value).collect();
        let map = upload_values(&values, actual.buffer.device()).view([-1, channel_count as i64]);
        [map.to_kind(Kind::BFloat16), map]
    };
    let mut comparisons = Vec::new();
    for direction in [convolution, convolution.transpose()] {
        let (inputs, addends, gates) =
            (generate_maps(direction.transpose(), 0), generate_maps(direction, 1), generate_maps(direction, 2));
        let bias = addends[1].get(0).copy();
        let [actual_epilogue, expected_epilogue] = [0, 1].map(|index| MapEpilogue {
            bias: Some(&bias),
            addend: Some(&addends[index]),
            gate: direction.is_transposed.then_some(&gates[index]),
            has_relu: !direction.is_transposed,
        });
        let cells = expected.convolve_with_library(&inputs[1], direction);
        let output = expected.allocate_like(&cells);
        expected.apply_epilogue(&cells, direction.get_output().0, expected_epilogue, &output);
        comparisons.push([actual.convolve_on_tensor_cores(&inputs[0], direction, actual_epilogue), output]);
    }
    let [outer, inner] = [generate_maps(convolution, 3), generate_maps(convolution.transpose(), 4)];
    let bias = (convolution.shape.stride == 1).then_some(ParameterId(convolution.weight.0 + 1));
    let partials = actual.compute_kernel_gradient_on_tensor_cores(convolution, [&outer[0], &inner[0]], bias);
    let mut gradient = expected.compute_kernel_gradient_with_library(convolution, [&outer[1], &inner[1]]).rows.view(-1);
    if bias.is_some() {
        gradient = Tensor::cat(&[gradient, outer[1].sum_dim_intlist(0, false, Kind::Float)], 0);
    }
    let sums = partials.rows.sum_dim_intlist(0, false, Kind::Float).narrow(0, 0, gradient.size()[0]);
    comparisons.push([sums, gradient]);
    comparisons
}
