//! Compares the fused kernels with libtorch's operators on the CPU. Without a GPU, the kernels run in the emulator.

use std::sync::Arc;

use stemloop_core::architecture::{ModelConfig, Precision};
use stemloop_core::loss::Loss;
use stemloop_core::optimizer::{OptimizerKind, TrainableLayers};
use stemloop_core::replica_config::ReplicaConfig;
use stemloop_model::backend::{GradientRequest, StateBuffer};
use stemloop_model::optimizer::UpdateCoefficients;
use stemloop_model::random::RngKey;
use stemloop_model::{BatchEncoder, Engine, Example, TaskContext};
use stemloop_rna::Features;

use super::{compute_relative_error, create_context, failures, fixtures, open_libtorch_cpu, reference};
use crate::backend::TorchDevice;
use crate::cuda::Nvrtc;
use crate::device_selection::create_engine;
use crate::kernels::SourceFile;

/// Sequence lengths that fill no tile exactly. The first of `LONG_LENGTHS` also exceeds a chunk of attention's keys.
const SHORT_LENGTHS: &[usize] = &[21, 10, 1];
pub const LONG_LENGTHS: &[usize] = &[101, 70, 33, 4, 1];

#[test]
fn fused_gradients_match_libtorch_in_float32() {
    assert_float32_gradients_match(&open_emulator(), SHORT_LENGTHS);
}

#[test]
fn fused_updates_match_libtorch() {
    assert_updates_match(&open_emulator());
}

#[test]
fn each_kernel_file_compiles_with_nvrtc() {
    let kernels = [
        SourceFile::Attention.get_kernel("apply_attention<5>"),
        SourceFile::Convolution.get_kernel("convolve<SAME, 16, 16, 4, 1, false, false>"),
        SourceFile::Convolution.get_kernel("compute_kernel_gradient<SAME, 16, 16, 16, 4>"),
        SourceFile::Linear.get_kernel("count_bases"),
        SourceFile::Loss.get_kernel("sum_losses"),
        SourceFile::Lstm.get_kernel("run_lstm<1>"),
        SourceFile::Muon.get_kernel("compute_gram_matrices"),
        SourceFile::Normalization.get_kernel("normalize<bf16, 16>"),
        SourceFile::Optimizer.get_kernel("sum_squared_gradient"),
        SourceFile::PairMap.get_kernel("symmetrize"),
    ];
    let nvrtc = Nvrtc::load_once().unwrap();
    for kernel in kernels {
        assert!(nvrtc.compile_kernel(&kernel, (8, 0)).unwrap().cubin.starts_with(b"\x7fELF"));
    }
    let error = nvrtc.compile_kernel(&SourceFile::Loss.get_kernel("absent"), (8, 0)).err().unwrap().to_string();
    assert!(error.contains("\"absent\" is undefined"), "{error}");
}

#[test]
#[ignore = "slow"]
fn fused_kernels_match_the_reference_at_full_size() {
    let engine = open_emulator();
    assert_float32_gradients_match(&engine, LONG_LENGTHS);
    assert_bfloat16_gradients_match(&engine, SHORT_LENGTHS);
    let cases = ["hybrid", "compact_constrained", "paper"].map(|case| (case, fixtures::load_config(case)));
    reference::assert_cases_match_reference(std::slice::from_ref(&engine), cases.into_iter());
    reference::assert_optimizers_match_reference(&engine);
    failures::assert_non_finite_loss_is_reported(&engine);
}

pub fn assert_float32_gradients_match(engine: &Engine, lengths: &[usize]) {
    assert_gradients_match(engine, lengths, Precision::Float32, 1e-3);
}

pub fn assert_bfloat16_gradients_match(engine: &Engine, lengths: &[usize]) {
    assert_gradients_match(engine, lengths, Precision::Bfloat16, 0.2);
}

/// Applies the same gradients on `engine` and on libtorch. The last has rank 1, the hardest case for Muon.
pub fn assert_updates_match(engine: &Engine) {
    let [mut config, ..] = list_configs();
    for (kind, layers) in [(OptimizerKind::Muon, TrainableLayers::All), (OptimizerKind::Adam, TrainableLayers::Head)] {
        config.optimizer.kind = kind;
        let layout = fixtures::build_model(&config).layout;
        let weights = fixtures::generate_weights(&layout);
        let noise = fixtures::generate_buffer(&layout, "gradient", |_, noise| 1e6 * noise);
        for sums in [noise, fixtures::generate_buffer(&layout, "", |_, _| 1e3)] {
            let [actual, expected] = [engine, &open_libtorch_cpu(1)].map(|engine| {
                let context = create_context(engine, &config);
                let mut backend =
                    engine.get_device().create_training_backend(&context, config.optimizer, &weights).unwrap();
                backend.write_gradient_sum(&sums.iter().map(|&sum| sum as i32).collect::<Vec<_>>()).unwrap();
                for (gradient_scale, number) in [(1e-6, 1), (1e-9, 2)] {
                    let compute_row =
                        |parameter| UpdateCoefficients::new(&config.optimizer, parameter, 0.01, number, gradient_scale);
                    backend
                        .update_weights(layers, &layout.get_parameters().iter().map(compute_row).collect::<Vec<_>>())
                        .unwrap();
                }
                let buffers = [StateBuffer::Weights, StateBuffer::FirstMoment, StateBuffer::SecondMoment];
                let mut state = buffers.map(|buffer| backend.read_buffer(buffer).unwrap().into_owned());
                state[0].iter_mut().zip(&weights).for_each(|(weight, initial)| *weight -= initial);
                state
            });
            for ((actual, expected), parameter) in actual
                .iter()
                .zip(&expected)
                .flat_map(|buffers| layout.get_parameters().iter().map(move |parameter| (buffers, parameter)))
            {
                let range = parameter.get_padded_range();
                let error = compute_relative_error(&actual[range.clone()], &expected[range]);
                assert!(error < 1e-3, "{kind:?}: {} has a relative error of {error}", parameter.name);
            }
        }
    }
}

fn open_emulator() -> Engine {
    create_engine(Arc::new(TorchDevice::with_emulator()), None, 1).unwrap()
}

/// Returns small networks like `hybrid`, like `paper`, and with the constraint layer. They share most kernels.
pub fn list_configs() -> [ReplicaConfig; 3] {
    let hybrid = ModelConfig { dim: 10, ffn: 20, channels: vec![16, 48], dropout: 0.2, ..ModelConfig::hybrid() };
    let paper = ModelConfig { layers: 2, ffn: 300, channels: vec![16, 48], ..ModelConfig::paper() };
    let cases = [("hybrid", hybrid.clone()), ("paper", paper), ("compact_constrained", hybrid)];
    let mut configs = cases.map(|(case, network)| {
        let mut config = fixtures::load_config(case);
        config.architecture.network = network.into();
        config
    });
    configs[0].architecture.features = vec!["shape".into()];
    assert_eq!(configs[2].loss, Loss::NegativeF1);
    configs
}

fn assert_gradients_match(engine: &Engine, lengths: &[usize], precision: Precision, tolerance: f32) {
    let draw_sequence = |&length: &usize| {
        let key = RngKey::new(length as u64);
        let sequence: Vec<u8> = (0..length as u64).map(|i| b"ACGUGCN"[key.draw_u64(i) as usize % 7]).collect();
        let pairs: Vec<_> = (0..length as u32 / 3).map(|i| (i, length as u32 - 1 - i)).collect();
        let values = (0..length as u64).map(|i| if i % 5 == 0 { f32::NAN } else { key.draw_uniform(i) }).collect();
        (sequence, pairs, Features::from_iter([("shape".to_owned(), values)]))
    };
    let records: Vec<_> = lengths.iter().map(draw_sequence).collect();
    let examples: Vec<_> =
        records.iter().map(|(sequence, pairs, features)| Example { sequence, pairs, features }).collect();
    let [hybrid, paper, constrained] = list_configs();
    let (all, head) = (TrainableLayers::All, TrainableLayers::Head);
    for (config, layers) in [(&hybrid, all), (&paper, all), (&paper, head), (&constrained, head)] {
        let (expected_loss, expected) = compute_gradient(&open_libtorch_cpu(1), config, layers, &examples);
        let (loss, actual) =
            compute_gradient(engine, &ReplicaConfig { precision, ..config.clone() }, layers, &examples);
        assert!(compute_relative_error(&[loss], &[expected_loss]) < tolerance / 10.0, "{loss} and {expected_loss}");
        let compute_norm = |values: &[f32]| values.iter().map(|value| value * value).sum::<f32>().sqrt();
        // Some gradients are zero up to rounding, such as that of a bias before a softmax.
        let min_norm = 1e-3 * compute_norm(&expected);
        let mut mismatches = Vec::new();
        for parameter in fixtures::build_model(config).layout.get_parameters() {
            let differences: Vec<f32> = parameter.get_padded_range().map(|i| actual[i] - expected[i]).collect();
            let error = compute_norm(&differences) / compute_norm(&expected[parameter.get_range()]).max(min_norm);
            if error > tolerance || error.is_nan() {
                mismatches.push(format!("{}: {error}", parameter.name));
            }
        }
        assert!(mismatches.is_empty(), "{:?}, {layers:?}, {precision}: {mismatches:#?}", config.loss);
    }
}

/// Returns the loss and the gradient of one micro-batch with dropout, and checks the reported maxima.
fn compute_gradient(
    engine: &Engine,
    config: &ReplicaConfig,
    layers: TrainableLayers,
    examples: &[Example],
) -> (f32, Vec<f32>) {
    const SCALE: f32 = (1 << 23) as f32;
    let context = create_context(engine, config);
    let layout = &context.model.layout;
    let weights = fixtures::generate_weights(layout);
    let mut backend = engine.get_device().create_training_backend(&context, config.optimizer, &weights).unwrap();
    let encoder = BatchEncoder::new(engine, &context, config.seed);
    let micro_batches = [encoder.encode_batch(0, examples, Some(0)).unwrap()];
    let scales = vec![SCALE; layout.get_parameters().len()];
    let request = GradientRequest { micro_batches: &micro_batches, trainable_layers: layers, scales: &scales };
    let stats = backend.accumulate_gradients(&request, &TaskContext::default()).unwrap();
    let gradient: Vec<f32> = backend.read_gradient_sum().unwrap().iter().map(|&sum| sum as f32 / SCALE).collect();
    for (parameter, reported_max) in layout.get_parameters().iter().zip(stats.max_gradients) {
        let max_gradient = gradient[parameter.get_range()].iter().map(|value| value.abs()).fold(0.0, f32::max);
        assert!(
            (max_gradient - reported_max).abs() <= 1.0 / SCALE,
            "the maximum of {}: {reported_max}",
            parameter.name
        );
    }
    (stats.losses[0], gradient)
}
