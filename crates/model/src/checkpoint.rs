//! Weights and training state in the safetensors format.

use std::borrow::Cow;
use std::sync::Arc;

use bytemuck::Pod;
use safetensors::tensor::TensorView;
use safetensors::{Dtype, SafeTensors};
use stemloop_graph::Graph;

use crate::error::CheckpointError;
use crate::features;
use crate::fixed_point::GradientExponents;
use crate::network::{Initializer, Parameter, ParameterLayout};

/// Serializes the flat buffer `weights` with PyTorch's tensor names and shapes. Equal weights give equal bytes.
pub fn serialize_weights(layout: &ParameterLayout, weights: &[f32]) -> Vec<u8> {
    let parameters = layout.get_parameters();
    let convert_parameter = |parameter: &Parameter| parameter.to_channels_first(&weights[parameter.get_range()]);
    let tensors: Vec<_> = parameters.iter().map(convert_parameter).collect();
    let views = parameters.iter().zip(&tensors);
    serialize_tensors(
        views.map(|(parameter, values)| (&*parameter.name, make_view(Dtype::F32, &parameter.shape, values))),
    )
}

/// Returns the flat buffer of the serialized weights in `bytes`.
///
/// The constraint layer's scalars take their initial values if the file has none, and are ignored if the model has
/// none. The table of a per-base feature that the file lacks is zero.
pub(crate) fn deserialize_weights(layout: &ParameterLayout, bytes: &[u8]) -> Result<Vec<f32>, CheckpointError> {
    let file = parse_file(bytes)?;
    let is_optional = |name: &str| name.starts_with("constraint.");
    let is_parameter = |name: &str| layout.get_parameters().iter().any(|parameter| parameter.name == name);
    if let Some(name) = file.names().into_iter().filter(|name| !is_optional(name) && !is_parameter(name)).min() {
        return Err(CheckpointError::UnexpectedTensor(name.to_owned()));
    }
    let may_be_absent = |name: &str| is_optional(name) || name.starts_with(features::PARAMETER_PREFIX);
    let mut weights = vec![0.0; layout.get_buffer_length()];
    for parameter in layout.get_parameters() {
        let name = &parameter.name;
        let values = &mut weights[parameter.get_range()];
        match parameter.initializer {
            Initializer::Constant(value) if may_be_absent(name) && file.tensor(name).is_err() => values.fill(value),
            _ => parameter.copy_to_channels_last(values, &read_tensor(&file, name, Dtype::F32, &parameter.shape)?),
        }
    }
    Ok(weights)
}

/// Returns the values of each parameter of `graph` from the serialized weights in `bytes`, in PyTorch's order.
pub fn read_graph_weights(graph: &Graph, bytes: &[u8]) -> Result<Vec<Vec<f32>>, CheckpointError> {
    let file = parse_file(bytes)?;
    let parameters = graph.get_parameters().iter();
    parameters
        .map(|parameter| Ok(read_tensor(&file, &parameter.name, Dtype::F32, &parameter.shape)?.into_owned()))
        .collect()
}

/// The state of a replica. The float32 fields are flat buffers.
pub(crate) struct TrainingState<'a> {
    pub weights: Cow<'a, [f32]>,
    pub best_weights: Cow<'a, [f32]>,
    pub first_moment: Cow<'a, [f32]>,
    pub second_moment: Cow<'a, [f32]>,
    pub exponents: GradientExponents,
    /// The number of updates of each parameter.
    pub update_counts: Vec<u64>,
}

impl<'a> TrainingState<'a> {
    /// The tensor names are part of the stored format.
    pub fn serialize(&self) -> Vec<u8> {
        let flat_shape = [self.weights.len()];
        let per_parameter_shape = [self.update_counts.len()];
        serialize_tensors([
            ("weights", make_view(Dtype::F32, &flat_shape, &self.weights)),
            ("best", make_view(Dtype::F32, &flat_shape, &self.best_weights)),
            ("first_moment", make_view(Dtype::F32, &flat_shape, &self.first_moment)),
            ("second_moment", make_view(Dtype::F32, &flat_shape, &self.second_moment)),
            ("magnitudes", make_view(Dtype::I32, &per_parameter_shape, &self.exponents.0)),
            ("counts", make_view(Dtype::U64, &per_parameter_shape, &self.update_counts)),
        ])
    }

    pub fn deserialize(layout: &ParameterLayout, bytes: &'a [u8]) -> Result<Self, CheckpointError> {
        let file = parse_file(bytes)?;
        let per_parameter_shape = [layout.get_parameters().len()];
        let read_flat_buffer = |name| read_tensor(&file, name, Dtype::F32, &[layout.get_buffer_length()]);
        let exponents = read_tensor(&file, "magnitudes", Dtype::I32, &per_parameter_shape)?;
        let exponents = GradientExponents(exponents.into_owned());
        if !exponents.is_valid() {
            return Err(CheckpointError::ExponentsOutOfRange);
        }
        Ok(Self {
            weights: read_flat_buffer("weights")?,
            best_weights: read_flat_buffer("best")?,
            first_moment: read_flat_buffer("first_moment")?,
            second_moment: read_flat_buffer("second_moment")?,
            exponents,
            update_counts: read_tensor(&file, "counts", Dtype::U64, &per_parameter_shape)?.into_owned(),
        })
    }
}

fn make_view<'a, T: Pod>(dtype: Dtype, shape: &[usize], values: &'a [T]) -> TensorView<'a> {
    TensorView::new(dtype, shape.to_vec(), bytemuck::cast_slice(values)).expect("the length matches the shape")
}

fn serialize_tensors<'a>(tensors: impl IntoIterator<Item = (&'a str, TensorView<'a>)>) -> Vec<u8> {
    safetensors::serialize(tensors, None).expect("the tensors are well formed")
}

fn parse_file(bytes: &[u8]) -> Result<SafeTensors<'_>, CheckpointError> {
    SafeTensors::deserialize(bytes).map_err(|error| CheckpointError::Malformed(Arc::new(error)))
}

/// Borrows the tensor's values if they are aligned, and copies them otherwise.
fn read_tensor<'a, T: Pod>(
    file: &SafeTensors<'a>,
    name: &str,
    dtype: Dtype,
    shape: &[usize],
) -> Result<Cow<'a, [T]>, CheckpointError> {
    let tensor = file.tensor(name).map_err(|_| CheckpointError::MissingTensor(name.to_owned()))?;
    if tensor.dtype() != dtype || tensor.shape() != shape {
        return Err(CheckpointError::TensorMismatch {
            name: name.to_owned(),
            actual: (tensor.dtype(), tensor.shape().to_vec()),
            expected: (dtype, shape.to_vec()),
        });
    }
    Ok(match bytemuck::try_cast_slice(tensor.data()) {
        Ok(values) => Cow::Borrowed(values),
        Err(_) => Cow::Owned(bytemuck::pod_collect_to_vec(tensor.data())),
    })
}
