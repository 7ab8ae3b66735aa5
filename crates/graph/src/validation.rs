//! The rules that every graph satisfies, whether it comes from an archive or from the store.

use std::collections::HashSet;

use stemloop_core::architecture::MAX_FEATURE_COUNT;

use crate::definition::{Definition, FORMAT_VERSION, Parameter};
use crate::error::{Dimension, Error, InputKind};
use crate::limits::{
    MAX_DECOMPRESSED_BYTES, MAX_NAME_BYTES, MAX_NODES, MAX_PARAMETER_ELEMENTS, MAX_RANK, MAX_TENSORS, MAX_VALUES,
    check_limit,
};
use crate::node::{Argument, Module, Node};
use crate::operators::{OperatorKind, find_operator_kind, suggest_replacement};
use crate::tensor::{Constant, DataType, count_elements};

/// The largest minimum length that a graph may have. Shorter sequences are padded to the minimum.
const MAX_MIN_LENGTH: usize = 64;
/// The minimum difference between the largest and the smallest length of a graph.
const MIN_LENGTH_RANGE: usize = 16;

/// What the validator knows about a value.
#[derive(Clone, Copy)]
enum ValueType<'a> {
    Scalar,
    /// A tensor, with the input of the graph whose memory it may share.
    Tensor(Option<(InputKind, &'a str)>),
}

pub(crate) fn validate_definition(definition: &Definition) -> Result<(), Error> {
    if definition.version != FORMAT_VERSION {
        let actual = definition.version;
        return Err(Error::UnsupportedVersion { format: "stored graph", actual, expected: FORMAT_VERSION });
    }
    check_limit("number of nodes", definition.nodes.len(), MAX_NODES)?;
    check_limit("number of tensors", definition.parameters.len() + definition.constants.len(), MAX_TENSORS)?;
    check_limit("number of features", definition.feature_count, MAX_FEATURE_COUNT as u64)?;
    validate_parameters(&definition.parameters)?;
    validate_constants(&definition.constants)?;

    let mut types: Vec<ValueType> = definition.iter_inputs().map(|input| ValueType::Tensor(Some(input))).collect();
    for node in &definition.nodes {
        let output_type = validate_node(node, &types)?;
        let value_count = types.len().saturating_add(node.output_count);
        check_limit("number of values", value_count, MAX_VALUES)?;
        types.resize(value_count, output_type);
    }
    if !matches!(types.get(definition.output.0), Some(ValueType::Tensor(_))) {
        return Err(Error::OutputShape { module: Module::default(), actual: "a value that is not a tensor".into() });
    }
    validate_length_range(definition)
}

fn validate_length_range(&Definition { min_length, max_length, ref nodes, .. }: &Definition) -> Result<(), Error> {
    if (1..=MAX_MIN_LENGTH).contains(&min_length) && max_length.is_none_or(|max| max >= min_length + MIN_LENGTH_RANGE) {
        return Ok(());
    }
    let sizes = match max_length {
        Some(max_length) if max_length == min_length => min_length.to_string(),
        Some(max_length) => format!("{min_length} to {max_length}"),
        None => format!("at least {min_length}"),
    };
    Err(describe_pinned_size(Dimension::Length, sizes, nodes))
}

/// Returns the error for a graph that is valid only for `sizes`. The exporter does not record the cause.
pub(crate) fn describe_pinned_size(dimension: Dimension, sizes: String, nodes: &[Node]) -> Error {
    let (module, fix) = match nodes.iter().find(|node| is_recurrent(node)) {
        Some(node) if dimension == Dimension::Length => (
            node.module.clone(),
            "export with `stemloop.torch.export_model`, which keeps it dynamic in recurrent layers",
        ),
        _ => (
            Module::default(),
            "export with `stemloop.torch.export_model` or with `Dim.AUTO` for both axes, and do not loop over a size, \
             branch on it or convert it with `int()`",
        ),
    };
    Error::PinnedSize { dimension, sizes, module, fix }
}

fn is_recurrent(node: &Node) -> bool {
    matches!(&*node.operator, "aten.lstm.input" | "aten.gru.input")
}

fn validate_parameters(parameters: &[Parameter]) -> Result<(), Error> {
    let mut names = HashSet::new();
    let mut element_count = 0_usize;
    for Parameter { name, shape, .. } in parameters {
        check_limit("length of a parameter's name", name.len(), MAX_NAME_BYTES)?;
        check_limit("number of axes of a parameter", shape.len(), MAX_RANK)?;
        element_count = element_count.saturating_add(count_elements(shape));
        check_limit("number of parameter elements", element_count, MAX_PARAMETER_ELEMENTS)?;
        let problem = if name.starts_with("constraint.") {
            "has the prefix of the constraint layer; rename the module `constraint`"
        } else if name.is_empty() || name == "__metadata__" || name.contains(char::is_control) {
            "has an invalid name; rename it"
        } else if !names.insert(name) {
            "is defined twice; export the module again"
        } else if shape.contains(&0) {
            "has no elements; remove it"
        } else {
            continue;
        };
        return Err(Error::InvalidParameter { name: name.escape_debug().to_string(), problem });
    }
    Ok(())
}

fn validate_constants(constants: &[Constant]) -> Result<(), Error> {
    let total_bytes = constants.iter().map(|constant| constant.data.len()).sum();
    check_limit("size of the buffers in bytes", total_bytes, MAX_DECOMPRESSED_BYTES)?;
    for constant @ Constant { name, data_type, shape, data } in constants {
        check_limit("length of a buffer's name", name.len(), MAX_NAME_BYTES)?;
        check_limit("number of axes of a buffer", shape.len(), MAX_RANK)?;
        let has_invalid_boolean = *data_type == DataType::Bool && data.iter().any(|&byte| byte > 1);
        if count_elements(shape).saturating_mul(data_type.get_element_size()) != data.len() || has_invalid_boolean {
            return Err(Error::Malformed(format!("the {} bytes of the buffer {constant:?} are invalid", data.len())));
        }
    }
    Ok(())
}

/// Returns the type of the node's results. `types` has the values that precede them.
fn validate_node<'a>(node: &Node, types: &[ValueType<'a>]) -> Result<ValueType<'a>, Error> {
    let Node { operator, module, .. } = node;
    check_limit("length of a module's name", module.name.len().max(module.class.len()), MAX_NAME_BYTES)?;
    let Some(kind) = find_operator_kind(operator).filter(|&kind| kind != OperatorKind::Skip) else {
        let fix = suggest_replacement(operator);
        return Err(Error::UnsupportedOperator { module: module.clone(), operator: operator.clone(), fix });
    };
    let malformed = |problem: &str| Error::Malformed(format!("the call of `{operator}` in {module} {problem}"));
    let mut names = HashSet::new();
    for (name, argument) in &node.arguments {
        if !names.insert(name) || argument.get_elements().iter().any(|element| matches!(element, Argument::List(_))) {
            return Err(malformed(&format!("has a repeated or nested argument {name:?}")));
        }
    }
    if let Some(input) = node.iter_inputs().find(|input| input.0 >= types.len()) {
        return Err(malformed(&format!("reads value {}, which is not computed before it", input.0)));
    }
    if node.output_count == 0 || (kind == OperatorKind::Scalar && node.output_count != 1) {
        return Err(malformed(&format!("has {} results", node.output_count)));
    }
    if kind == OperatorKind::Scalar {
        return Ok(ValueType::Scalar);
    }
    validate_special_arguments(node)?;

    let mut aliased_types = node.iter_aliased_inputs().map(|input| types[input.0]).peekable();
    // libtorch accepts a number in place of a tensor, and all passes would share a constant one.
    let reads_literal = ["self", "input", "tensors"]
        .into_iter()
        .filter_map(|name| node.find_argument(name))
        .any(|argument| argument.get_elements().iter().any(|element| !matches!(element, Argument::Value(_))));
    if kind != OperatorKind::Pure && reads_literal || kind == OperatorKind::Write && aliased_types.peek().is_none() {
        return Err(malformed("has no tensor to refer to"));
    }
    let aliased_input = aliased_types.find_map(|value_type| match value_type {
        ValueType::Tensor(input) => input,
        ValueType::Scalar => None,
    });
    match aliased_input {
        Some((input_kind, name)) if kind == OperatorKind::Write => {
            Err(Error::Mutation { module: module.clone(), kind: input_kind, name: name.escape_debug().to_string() })
        }
        _ => Ok(ValueType::Tensor(aliased_input)),
    }
}

/// Checks the arguments that would make an allowed operator stateful, random or sparse.
fn validate_special_arguments(node: &Node) -> Result<(), Error> {
    let require = |name: &str, is_valid: &dyn Fn(Option<&Argument>) -> bool, fix: &'static str| {
        if is_valid(node.find_argument(name)) {
            return Ok(());
        }
        let module = node.module.clone();
        Err(Error::UnsupportedArgument { module, operator: node.operator.clone(), argument: name.into(), fix })
    };
    let is_unset =
        |argument: Option<&Argument>| matches!(argument, None | Some(Argument::None | Argument::Bool(false)));
    let is_probability = |argument: Option<&Argument>| {
        argument.is_none_or(|argument| argument.to_f64().is_some_and(|value| (0.0..=1.0).contains(&value)))
    };
    let probability_fix = "use a constant probability from 0 to 1";
    require("pin_memory", &is_unset, "remove it")?;
    match &*node.operator {
        "aten.embedding.default" => require("sparse", &is_unset, "set `sparse=False`"),
        "aten.gather.default" => require("sparse_grad", &is_unset, "set `sparse_grad=False`"),
        "aten.batch_norm.default" => require(
            "training",
            &is_unset,
            "batch statistics depend on the other sequences; use LayerNorm, or put the module in `eval()` mode",
        ),
        "aten.instance_norm.default" if !is_unset(node.find_argument("use_input_stats")) => {
            let fix = "set `track_running_stats=False`, since a pass must not modify buffers";
            require("running_mean", &is_unset, fix).and(require("running_var", &is_unset, fix))
        }
        "aten.scaled_dot_product_attention.default" => require("dropout_p", &is_probability, probability_fix),
        operator if operator.contains("dropout") => require("p", &is_probability, probability_fix),
        _ if is_recurrent(node) && node.find_argument("num_layers") != Some(&Argument::Int(1)) => require(
            "dropout",
            &|argument| argument.and_then(Argument::to_f64) == Some(0.0),
            "use one recurrent module per layer, with `nn.Dropout` between them",
        ),
        _ => Ok(()),
    }
}
