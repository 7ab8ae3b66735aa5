//! The interpreter's results, and the faults that [`check_graph`] finds.

use std::assert_matches;
use std::sync::Arc;

use serde_json::{Value, from_value};
use stemloop_core::architecture::Precision;
use stemloop_core::error::format_error_chain;
use stemloop_graph::{GraphMemory, read_archive};
use stemloop_model::checkpoint::read_graph_weights;
use tch::{Device, Tensor};

use super::archives::get_archive;
use super::compute_relative_error;
use crate::interpreter::{PassInputs, Program};
use crate::settings::configure_process;
use crate::tensor::download_values;
use crate::{CheckError, check_graph};

fn check_archive(name: &str) -> Result<GraphMemory, CheckError> {
    let model = read_archive(get_archive(name)).unwrap();
    check_graph(&Arc::new(model.graph), &model.weights)
}

#[test]
fn logits_equal_those_of_pytorch_for_archives_of_both_versions() {
    configure_process().unwrap();
    let expected: Value = serde_json::from_str(include_str!("../../../graph/fixtures/attention.json")).unwrap();
    let get_floats = |name: &str| from_value::<Vec<f32>>(expected[name].clone()).unwrap();
    for name in ["attention", "attention_torch_2_11"] {
        let model = read_archive(get_archive(name)).unwrap();
        let graph = Arc::new(model.graph);
        let weights = graph.get_parameters().iter().zip(read_graph_weights(&graph, &model.weights).unwrap());
        let parameters = weights.map(|(parameter, values)| {
            Tensor::from_slice(&values).reshape(Vec::from_iter(parameter.shape.iter().map(|&size| size as i64)))
        });
        let tokens: Vec<i64> = from_value(expected["tokens"].clone()).unwrap();
        let length = tokens.len() as i64;
        let inputs = PassInputs {
            tokens: Tensor::from_slice(&tokens).view([1, length]),
            pair_probabilities: Some(Tensor::from_slice(&get_floats("pair_probabilities")).view([1, length, length])),
            features: None,
            parameters: parameters.collect(),
            dropout_key: None,
        };
        let logits = Program::compile(&graph, Device::Cpu, Precision::Float32).unwrap().run_pass(inputs).unwrap();
        let error = compute_relative_error(&download_values(&logits), &get_floats("logits"));
        assert!(error < 1e-5, "{name}: {error}");
    }
}

#[test]
fn valid_networks_pass_and_their_memory_is_measured() {
    let GraphMemory { training, inference } = check_archive("compact").unwrap();
    // The pair map alone has 16 float32 channels.
    assert!(inference.bytes_per_cell > 64.0 && training.bytes_per_cell > 2.0 * inference.bytes_per_cell);
    assert!(training.bytes_per_cell < 8192.0, "{training:?}");
    assert_eq!([training.bytes_per_cell_and_base, inference.bytes_per_cell_and_base], [0.0; 2]);
    check_archive("attention").unwrap();
}

#[test]
fn dependence_on_padding_is_found_behind_a_zero_initialized_layer() {
    let Err(CheckError::DependsOnPadding { module, operator }) = check_archive("padding_dependence") else { panic!() };
    assert_eq!([module.name, module.class, operator], ["layer.convolution", "Conv1d", "aten.conv1d.default"]);
}

#[test]
fn dependence_on_other_sequences_is_refused() {
    let Err(CheckError::DependsOnBatch { module, operator }) = check_archive("batch_dependence") else { panic!() };
    assert_eq!([module.name, operator], ["layer", "aten.mean.dim"]);
}

#[test]
fn wrong_output_size_is_refused() {
    let message = format_error_chain(&check_archive("wrong_length").unwrap_err());
    assert!(message.contains("the top-level module returns [1, 18, 18] for 1 sequences of 19 bases"), "{message}");
}

#[test]
fn nan_logits_and_infinite_gradients_are_refused() {
    assert_matches!(check_archive("nan_output"), Err(CheckError::NanOutput { operator, .. }) if operator == "aten.log.default");
    assert_matches!(check_archive("infinite_gradient"), Err(CheckError::NonFiniteGradient(name)) if name == "embedding.weight");
}

#[test]
fn cubic_memory_is_measured() {
    // Two float32 tensors of [B, L, L, L] are live at once.
    let inference = check_archive("cubic_memory").unwrap().inference;
    assert!((7.5..8.5).contains(&inference.bytes_per_cell_and_base), "{inference:?}");
}
