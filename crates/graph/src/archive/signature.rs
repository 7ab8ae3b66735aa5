//! Checks the inputs and the output of an exported program.

use super::schema::{Argument, ExportedProgram, InputSpec, OutputSpec, TensorMetadata, decode_data_type};
use crate::error::{Dimension, Error, InputKind};
use crate::node::{Module, Node};
use crate::tensor::DataType;
use crate::validation::describe_pinned_size;

/// The exporter assumes that a dynamic size is at least this, although the graph is usually valid for 1 as well.
const MIN_DYNAMIC_SIZE: i64 = 2;
/// A graph whose maximum batch size is below this is refused, since a micro-batch may have as many sequences.
const REQUIRED_BATCH_SIZE: i64 = 1024;

pub const PAIR_PROBABILITIES: &str = "pair_probabilities";
const FEATURES: &str = "features";
/// The axis of `features` that is neither the batch nor the length.
const FEATURE_AXIS: usize = 2;

/// Returns the name of `tokens`, followed by `pair_probabilities` and then `features` if the module takes them.
pub fn list_arguments(program: &ExportedProgram) -> Result<Vec<&str>, Error> {
    let mut names = Vec::new();
    for spec in &program.graph_module.signature.input_specs {
        if let InputSpec::UserInput { arg } = spec {
            names.extend(arg.list_names());
        }
    }
    if let [_, FEATURES, PAIR_PROBABILITIES] = names[..] {
        names.swap(1, 2);
    }
    if !matches!(names[..], [_] | [_, PAIR_PROBABILITIES | FEATURES] | [_, PAIR_PROBABILITIES, FEATURES]) {
        return Err(Error::Signature(format!("the module takes the tensors {names:?}")));
    }
    for (name, (data_type, rank)) in
        names.iter().zip([(DataType::Int64, 2), (DataType::Float32, 3), (DataType::Float32, 3)])
    {
        let metadata = get_metadata(program, name)?;
        if decode_data_type(metadata.dtype) != Some(data_type) || metadata.sizes.len() != rank {
            return Err(Error::Signature(format!("the input `{}` is {}", name.escape_debug(), metadata.describe())));
        }
    }
    Ok(names)
}

/// Returns the size of the last axis of `features`, or 0 if that is not among `argument_names`.
pub fn count_features(program: &ExportedProgram, argument_names: &[&str]) -> Result<usize, Error> {
    if !argument_names[1..].contains(&FEATURES) {
        return Ok(0);
    }
    let size = get_metadata(program, FEATURES)?.sizes[FEATURE_AXIS].get_constant();
    size.and_then(|size| usize::try_from(size).ok()).filter(|&size| size > 0).ok_or(Error::FeatureCount)
}

/// Returns the minimum and maximum length. Fails if an axis of an argument is constant or the batch size is restricted.
pub fn get_length_range(
    program: &ExportedProgram,
    argument_names: &[&str],
    nodes: &[Node],
) -> Result<(usize, Option<usize>), Error> {
    let mut min_length = MIN_DYNAMIC_SIZE;
    let mut max_length = i64::MAX;
    for name in argument_names {
        for (axis, size) in get_metadata(program, name)?.sizes.iter().enumerate() {
            if *name == FEATURES && axis == FEATURE_AXIS {
                continue;
            }
            let dimension = if axis == 0 { Dimension::Batch } else { Dimension::Length };
            let Some(symbol) = size.get_symbol() else {
                let sizes = size.get_constant().map_or("the values of a formula".into(), |size| size.to_string());
                return Err(describe_pinned_size(dimension, sizes, nodes));
            };
            let Some(range) = program.range_constraints.get(symbol) else { continue };
            let min_size = range.min_val.unwrap_or(0);
            let max_size = range.max_val.unwrap_or(i64::MAX);
            if dimension == Dimension::Length {
                min_length = min_length.max(min_size);
                max_length = max_length.min(max_size);
            } else if min_size > MIN_DYNAMIC_SIZE {
                return Err(describe_pinned_size(dimension, format!("at least {min_size}"), nodes));
            } else if max_size < REQUIRED_BATCH_SIZE {
                return Err(describe_pinned_size(dimension, format!("at most {max_size}"), nodes));
            }
        }
    }
    // Slicing with an open end gives a bound near the maximum integer, which restricts nothing.
    Ok((min_length as usize, (max_length < i32::MAX.into()).then_some(max_length.max(0) as usize)))
}

/// Returns the logits. `find_module` returns the module that computes the value with a name.
pub fn get_output(program: &ExportedProgram, find_module: impl Fn(&str) -> Module) -> Result<&str, Error> {
    let mut outputs = Vec::new();
    for spec in &program.graph_module.signature.output_specs {
        let (kind, value, name) = match spec {
            OutputSpec::UserOutput { arg } => {
                outputs.push(arg);
                continue;
            }
            OutputSpec::Token(_) => continue,
            OutputSpec::BufferMutation { arg, buffer_name } => (InputKind::Buffer, arg, buffer_name),
            OutputSpec::ParameterMutation { arg, parameter_name } => (InputKind::Parameter, arg, parameter_name),
            OutputSpec::UserInputMutation { arg, user_input_name } => (InputKind::Input, arg, user_input_name),
        };
        return Err(Error::Mutation { module: find_module(&value.name), kind, name: name.escape_debug().to_string() });
    }
    let [Argument::AsTensor(output)] = outputs[..] else {
        let actual = if outputs.len() == 1 { "no tensor".into() } else { format!("{} values", outputs.len()) };
        return Err(Error::OutputShape { module: Module::default(), actual });
    };
    // Symbolic sizes can be equal without having equal expressions, so each pass compares the actual ones.
    let metadata = get_metadata(program, &output.name)?;
    let has_dynamic_shape =
        metadata.sizes.len() == 3 && metadata.sizes.iter().all(|size| size.get_constant().is_none());
    if !has_dynamic_shape || !decode_data_type(metadata.dtype).is_some_and(DataType::is_floating_point) {
        return Err(Error::OutputShape { module: find_module(&output.name), actual: metadata.describe() });
    }
    Ok(&output.name)
}

fn get_metadata<'a>(program: &'a ExportedProgram, name: &str) -> Result<&'a TensorMetadata, Error> {
    let metadata = program.graph_module.graph.tensor_values.get(name);
    metadata.ok_or_else(|| Error::Malformed(format!("the tensor {name:?} has no metadata")))
}
