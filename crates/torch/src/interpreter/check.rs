//! Runs a graph at small sizes, to find the faults that its structure does not show.

use std::collections::HashMap;
use std::sync::Arc;

use stemloop_core::architecture::Precision;
use stemloop_graph::{Graph, GraphMemory, Module, ValueId};
use stemloop_model::checkpoint::read_graph_weights;
use stemloop_model::random::RngKey;
use tch::{Device, Kind, Tensor};

use super::memory::measure_memory;
use super::probe::{FEATURELESS_SEED, ProbeSequence, build_inputs, build_parameter};
use super::program::{PassInputs, Program};
use crate::catch_exception::catch_exception;
use crate::settings::{configure_process, configure_thread};
use crate::tensor::{compute_gradients, download_values};

/// The lengths of the checked sequences: an odd one, and one that needs no padding for three halvings.
const LENGTHS: [usize; 2] = [19, 24];
/// The number of padding tokens. It changes the parity of the length.
const PADDING_LENGTH: usize = 13;
/// The permitted difference of an element, as a fraction of its magnitude plus the median magnitude.
const TOLERANCE: f32 = 1e-4;

/// The reason for which [`check_graph`] refuses a network.
#[derive(Clone, Debug, thiserror::Error)]
pub enum CheckError {
    /// The weights do not match the graph, an operator fails, or the output has another shape than [B, L, L].
    #[error(transparent)]
    Execution(#[from] stemloop_model::Error),
    /// Padding changes a sequence's logits.
    #[error(
        "a sequence's logits depend on its padding, first at `{operator}` in {module}; mask the positions where \
         `tokens == 0` before every convolution, attention, pooling, normalization or sum over positions, and compute \
         lengths from `tokens`"
    )]
    DependsOnPadding {
        /// The module in which the difference arises.
        module: Module,
        /// The operator whose result differs although its inputs do not.
        operator: String,
    },
    /// Other sequences change a sequence's logits.
    #[error(
        "a sequence's logits depend on the other sequences in its batch, first at `{operator}` in {module}; do not \
         reduce over the batch axis, and set `batch_first=True` in attention and recurrent layers"
    )]
    DependsOnBatch {
        /// The module in which the difference arises.
        module: Module,
        /// The operator whose result differs although its inputs do not.
        operator: String,
    },
    /// A logit of a sequence is NaN.
    #[error("the logits are NaN, first at `{operator}` in {module}; avoid 0 / 0 and a softmax over a fully masked row")]
    NanOutput {
        /// The module in which NaN arises.
        module: Module,
        /// The operator that returns NaN although its inputs have none.
        operator: String,
    },
    /// A missing feature value makes a logit NaN, or a gradient not finite.
    #[error(
        "missing values of `features` are NaN, and they reach {0}; replace them first, with `torch.nan_to_num(features)`, \
         and allow for a sequence in which all are missing"
    )]
    MissingFeatures(String),
    /// The gradient of the parameter with this name is infinite or NaN.
    #[error(
        "the gradient of the parameter `{0}` is not finite in a padded batch; mask with a large finite number instead \
         of `-inf`, and add an epsilon before a division, `sqrt` or `log`"
    )]
    NonFiniteGradient(String),
}

/// The tensors of one inference pass.
struct Trace {
    output: Tensor,
    /// A copy of each node's results, by value index.
    values: HashMap<usize, Tensor>,
}

/// Runs `graph` on the CPU with the safetensors `weights`, and returns the memory of its passes.
///
/// Fails if a forward or backward pass fails, or if a sequence's logits depend on padding or on other sequences. Results
/// would then depend on the micro-batch size, and predictions would differ from validation.
pub fn check_graph(graph: &Arc<Graph>, weights: &[u8]) -> Result<GraphMemory, CheckError> {
    configure_process().map_err(stemloop_model::Error::from)?;
    configure_thread();
    catch_exception(|| Ok(run_checks(graph, weights)))?
}

fn run_checks(graph: &Arc<Graph>, weights: &[u8]) -> Result<GraphMemory, CheckError> {
    let program = Program::compile(graph, Device::Cpu, Precision::Float32)?;
    let parameters = load_parameters(graph, weights)?;
    let trace_pass = |sequences: &[ProbeSequence], padded_length: usize| {
        let mut values = HashMap::new();
        let inputs = build_inputs(graph, &parameters, sequences, padded_length, false);
        let output = program.trace_pass(inputs, &mut |id, tensor| drop(values.insert(id.0, tensor.copy())))?;
        Ok::<_, CheckError>(Trace { output, values })
    };
    let max_length = graph.get_max_length().map_or(usize::MAX, |max_length| max_length - PADDING_LENGTH);
    let [odd_sequence, even_sequence] =
        LENGTHS.map(|length| ProbeSequence { seed: 1, length: length.clamp(graph.get_min_length(), max_length) });

    if graph.get_feature_count() > 0 {
        check_missing_features(&program, &parameters, odd_sequence)?;
    }
    for sequence @ ProbeSequence { length, .. } in [odd_sequence, even_sequence] {
        let alone = trace_pass(&[sequence], length)?;
        let has_nan = |tensor: &Tensor| tensor.isnan().any().int64_value(&[]) != 0;
        if has_nan(&alone.output) {
            let (module, operator) = find_origin(graph, |id| alone.values.get(&id.0).is_some_and(has_nan));
            return Err(CheckError::NanOutput { module, operator });
        }
        let locate_difference = |other: &Trace| {
            find_origin(graph, |id| {
                alone.values.get(&id.0).is_some_and(|expected| has_difference(&other.values[&id.0], expected))
            })
        };
        let batched = trace_pass(&[sequence, ProbeSequence { seed: 2, length }, sequence], length)?;
        if has_difference(&batched.output, &alone.output)
            || has_difference(&batched.output.narrow(0, 2, 1), &alone.output)
        {
            let (module, operator) = locate_difference(&batched);
            return Err(CheckError::DependsOnBatch { module, operator });
        }
        let padded = trace_pass(&[sequence], length + PADDING_LENGTH)?;
        if has_difference(&padded.output, &alone.output) {
            let (module, operator) = locate_difference(&padded);
            return Err(CheckError::DependsOnPadding { module, operator });
        }
    }
    let padded_length = odd_sequence.length + PADDING_LENGTH;
    let inputs = build_inputs(graph, &parameters, &[odd_sequence; 2], padded_length, true);
    if let Some(name) = find_non_finite_gradient(&program, inputs, odd_sequence.length)? {
        return Err(CheckError::NonFiniteGradient(name));
    }
    drop(parameters);
    Ok(GraphMemory { training: measure_memory(&program, true)?, inference: measure_memory(&program, false)? })
}

/// A parameter that is initialized to zero would hide the layers before it until training changes it, so it is
/// replaced with noise.
fn load_parameters(graph: &Graph, weights: &[u8]) -> Result<Vec<Tensor>, stemloop_model::Error> {
    let mut tensors = Vec::new();
    for (parameter, mut values) in graph.get_parameters().iter().zip(read_graph_weights(graph, weights)?) {
        if values.iter().all(|&value| value == 0.0) {
            let key = RngKey::new(0).derive_named(&parameter.name);
            let fan_in: usize = parameter.shape.iter().skip(1).product();
            let bound = (fan_in as f32).sqrt().recip().min(0.5);
            values = (0..values.len() as u64).map(|index| bound * (2.0 * key.draw_uniform(index) - 1.0)).collect();
        }
        tensors.push(build_parameter(parameter, &values));
    }
    Ok(tensors)
}

/// Fails if a pass over `sequence` and a sequence without features is finite only when the missing values are replaced.
fn check_missing_features(program: &Program, parameters: &[Tensor], sequence: ProbeSequence) -> Result<(), CheckError> {
    let sequences = [sequence, ProbeSequence { seed: FEATURELESS_SEED, ..sequence }];
    let find_fault = |fill_value: f64| {
        let build_filled_inputs = |is_training| {
            let inputs = build_inputs(program.get_graph(), parameters, &sequences, sequence.length, is_training);
            let features = inputs.features.map(|features| features.masked_fill(&features.isnan(), fill_value));
            PassInputs { features, ..inputs }
        };
        if program.run_pass(build_filled_inputs(false))?.isnan().any().int64_value(&[]) != 0 {
            return Ok::<_, CheckError>(Some("the logits".to_owned()));
        }
        let name = find_non_finite_gradient(program, build_filled_inputs(true), sequence.length)?;
        Ok(name.map(|name| format!("the gradient of the parameter `{name}`")))
    };
    match find_fault(f64::NAN)? {
        Some(fault) if find_fault(0.5)?.is_none() => Err(CheckError::MissingFeatures(fault)),
        _ => Ok(()),
    }
}

/// Runs a training pass, and differentiates the logits of the first `length` bases. Returns the name of a parameter
/// whose gradient is not finite.
fn find_non_finite_gradient(
    program: &Program,
    inputs: PassInputs,
    length: usize,
) -> Result<Option<String>, CheckError> {
    let graph = program.get_graph();
    let leaves: Vec<Tensor> = inputs.parameters.iter().map(Tensor::shallow_clone).collect();
    let length = length as i64;
    let total = program.run_pass(inputs)?.narrow(1, 0, length).narrow(2, 0, length).sigmoid().sum(Kind::Float);
    let gradients = compute_gradients(&total, &leaves);
    for (parameter, gradient) in graph.get_parameters().iter().zip(gradients) {
        if parameter.requires_grad && gradient.defined() && gradient.isfinite().all().int64_value(&[]) == 0 {
            return Ok(Some(parameter.name.clone()));
        }
    }
    Ok(None)
}

/// Follows affected values back from the output, to a node that has no affected input. Returns its module and operator.
///
/// The first affected node in the order of execution may be unrelated: a value can differ because of its layout, such
/// as a flattened pair map, or in elements that are masked later.
fn find_origin(graph: &Graph, is_affected: impl Fn(ValueId) -> bool) -> (Module, String) {
    let mut origin = None;
    let mut next_value = Some(graph.get_output());
    while let Some(node) = next_value.and_then(|id| graph.find_producer(id)) {
        origin = Some(node);
        next_value = node.iter_inputs().filter(|&input| is_affected(input)).min_by_key(|input| input.0);
    }
    origin.map(|node| (node.module.clone(), node.operator.clone())).unwrap_or_default()
}

/// Compares `expected` with the leading elements of `actual` along each axis. NaN differs from everything.
fn has_difference(actual: &Tensor, expected: &Tensor) -> bool {
    let shape = expected.size();
    if actual.dim() != shape.len() || actual.size().iter().zip(&shape).any(|(size, expected_size)| size < expected_size)
    {
        // For example, the amount of padding up to a multiple. The nodes that read it are compared instead.
        return false;
    }
    let actual =
        shape.iter().zip(0..).fold(actual.shallow_clone(), |tensor, (&size, axis)| tensor.narrow(axis, 0, size));
    let [actual, expected] =
        [&actual, expected].map(|tensor| download_values::<f32>(&tensor.to_kind(Kind::Float).contiguous()));
    let mut magnitudes: Vec<f32> = expected.iter().map(|value| value.abs()).filter(|value| value.is_normal()).collect();
    magnitudes.sort_unstable_by(f32::total_cmp);
    let median = magnitudes.get(magnitudes.len() / 2).copied().unwrap_or(0.0);
    let is_close = |(&actual, &expected): (&f32, &f32)| {
        actual == expected || expected.is_finite() && (actual - expected).abs() <= TOLERANCE * (expected.abs() + median)
    };
    !actual.iter().zip(&expected).all(is_close)
}
