//! Reads the archives that `torch.export.save` writes. The pickle of the sample inputs is never opened.

mod entries;
mod nodes;
mod schema;
mod signature;
mod tensors;

use safetensors::Dtype;
use safetensors::tensor::TensorView;
use stemloop_core::Digest;

use self::entries::{Entries, PROGRAM_ENTRY};
use self::nodes::{NodeConverter, Scope};
use self::schema::{ExportedProgram, InputSpec, VersionedProgram, parse_document};
use self::tensors::TensorReader;
use crate::definition::{Definition, FORMAT_VERSION, Parameter};
use crate::error::Error;
use crate::graph::Graph;
use crate::limits::{MAX_TENSORS, check_limit};
use crate::node::{Argument, ValueId, find_producer};
use crate::tensor::{Constant, DataType};

/// The major version of the export schema of torch 2.11 to 2.16.
const SCHEMA_VERSION: u32 = 8;

/// The contents of a `.pt2` archive.
#[derive(Clone)]
pub struct ExportedModel {
    /// The network.
    pub graph: Graph,
    /// The initial weights: float32 safetensors with PyTorch's names and shapes, as trained weights are.
    pub weights: Vec<u8>,
}

impl ExportedModel {
    /// Returns the digest of the initial weights. It depends only on the parameters' names, shapes and values.
    pub fn compute_weights_digest(&self) -> Digest {
        Digest::from_content(&self.weights)
    }
}

impl std::fmt::Debug for ExportedModel {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(formatter, "graph {:?} with weights {:?}", self.graph.compute_digest(), self.compute_weights_digest())
    }
}

/// Reads and validates a `.pt2` archive of torch 2.11 to 2.16.
pub fn read_archive(bytes: &[u8]) -> Result<ExportedModel, Error> {
    let mut entries = Entries::open(bytes)?;
    let program = read_program(&mut entries)?;
    let argument_names = signature::list_arguments(&program)?;
    let mut scope: Scope =
        argument_names.iter().zip(0..).map(|(&name, index)| (name, Argument::Value(ValueId(index)))).collect();

    let specs = &program.graph_module.signature.input_specs;
    check_limit("number of tensors", specs.len().saturating_sub(argument_names.len()), MAX_TENSORS)?;
    let mut reader = TensorReader::new(entries)?;
    let (parameters, weights) = read_parameters(specs, &mut reader, &mut scope, argument_names.len())?;
    let first_constant = argument_names.len() + parameters.len();
    let constants = read_constants(specs, &mut reader, &mut scope, first_constant)?;
    drop(reader);

    let input_count = first_constant + constants.len();
    let mut converter = NodeConverter::new(input_count);
    converter.convert_graph(&program.graph_module.graph, &mut scope, &[])?;
    let nodes = converter.nodes;
    let (min_length, max_length) = signature::get_length_range(&program, &argument_names, &nodes)?;
    let find_value = |name: &str| scope.get(name)?.iter_values().next();
    let find_module = |name: &str| {
        find_value(name).and_then(|id| Some(find_producer(&nodes, input_count, id)?.module.clone())).unwrap_or_default()
    };
    let output_name = signature::get_output(&program, find_module)?;
    let output = find_value(output_name).ok_or_else(|| Error::Malformed("the output is not defined".into()))?;

    let graph = Graph::new(Definition {
        version: FORMAT_VERSION,
        reads_pair_probabilities: argument_names[1..].contains(&signature::PAIR_PROBABILITIES),
        feature_count: signature::count_features(&program, &argument_names)?,
        min_length,
        max_length,
        parameters,
        constants,
        nodes,
        output,
    })?;
    let mut views = Vec::new();
    for (parameter, data) in graph.get_parameters().iter().zip(&weights) {
        views.push((&*parameter.name, TensorView::new(Dtype::F32, parameter.shape.clone(), data)?));
    }
    let weights = safetensors::serialize(views, None)?;
    Ok(ExportedModel { graph, weights })
}

fn read_program(entries: &mut Entries) -> Result<ExportedProgram, Error> {
    match entries.read_document("byteorder") {
        Ok(byte_order) if byte_order != b"little" => return Err(Error::Malformed("it is not little-endian".into())),
        Ok(_) | Err(Error::MissingEntry(_)) => {}
        Err(error) => return Err(error),
    }
    let document = entries.read_document(PROGRAM_ENTRY)?;
    let actual = parse_document::<VersionedProgram>(PROGRAM_ENTRY, &document)?.schema_version.major;
    if actual != SCHEMA_VERSION {
        return Err(Error::UnsupportedVersion { format: "export schema", actual, expected: SCHEMA_VERSION });
    }
    parse_document(PROGRAM_ENTRY, &document)
}

/// Returns the parameters with their bytes, and adds them to `scope` as the values from `first_value`.
fn read_parameters<'a>(
    specs: &'a [InputSpec],
    reader: &mut TensorReader,
    scope: &mut Scope<'a>,
    first_value: usize,
) -> Result<(Vec<Parameter>, Vec<Vec<u8>>), Error> {
    let mut parameters: Vec<Parameter> = Vec::new();
    let mut weights = Vec::new();
    for spec in specs {
        let InputSpec::Parameter { arg, parameter_name } = spec else { continue };
        let tied_index = reader.find_tied_tensor(parameter_name, parameters.len());
        scope.insert(&arg.name, Argument::Value(ValueId(first_value + tied_index.unwrap_or(parameters.len()))));
        if tied_index.is_none() {
            let (Constant { name, data_type, shape, data }, requires_grad) = reader.read_tensor(parameter_name)?;
            if data_type != DataType::Float32 {
                return Err(Error::ParameterType { name: name.escape_debug().to_string(), actual: data_type });
            }
            parameters.push(Parameter { name, shape, requires_grad });
            weights.push(data);
        }
    }
    Ok((parameters, weights))
}

/// Returns the buffers and constants, and adds them to `scope` as the values from `first_value`.
fn read_constants<'a>(
    specs: &'a [InputSpec],
    reader: &mut TensorReader,
    scope: &mut Scope<'a>,
    first_value: usize,
) -> Result<Vec<Constant>, Error> {
    let mut constants = Vec::new();
    for spec in specs {
        match spec {
            InputSpec::Buffer { arg, buffer_name } => {
                scope.insert(&arg.name, Argument::Value(ValueId(first_value + constants.len())));
                constants.push(reader.read_tensor(buffer_name)?.0);
            }
            InputSpec::CustomObj { custom_obj_name } => {
                return Err(Error::PickledTensor(custom_obj_name.escape_debug().to_string()));
            }
            _ => {}
        }
    }
    Ok(constants)
}
