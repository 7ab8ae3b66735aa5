//! The flat weights, with a copy of each matrix and convolution kernel that is packed for the matrix products.

use std::iter::successors;

use stemloop_core::architecture::Precision;
use stemloop_kernels::conv::{Direction, PackedWeights, QuantizedWeights};
use stemloop_kernels::{Cpu, DataType, PageBuffer};

use crate::backend::BackendContext;
use crate::model::Model;
use crate::network::ParameterId;

pub struct Weights {
    pub flat: PageBuffer<f32>,
    /// One entry per parameter.
    pub packed: Vec<Option<PackedWeights>>,
    /// For prediction, one entry per parameter, which replaces the packed one if present. Otherwise it is empty.
    pub quantized: Vec<Option<QuantizedWeights>>,
}

impl Weights {
    /// Allocates zeros. For training, each matrix is also packed for the backward pass.
    pub fn allocate(model: &Model, is_training: bool) -> Self {
        let ids = (0..model.layout.get_parameters().len()).map(ParameterId);
        let packed = ids.map(|id| allocate_packed_weights(model, id, is_training)).collect();
        Self { flat: PageBuffer::zeros(model.layout.get_buffer_length()), packed, quantized: Vec::new() }
    }

    /// Returns the weights for prediction, with every convolution quantized that can be.
    pub fn quantize(cpu: Cpu, context: &BackendContext, values: &[f32]) -> Self {
        let model = &context.model;
        let ids = (0..model.layout.get_parameters().len()).map(ParameterId);
        let quantize_parameter = |id| {
            let (data_type, shape, direction) = describe_matrix(model, id)?;
            let is_supported = data_type == DataType::Float32 && QuantizedWeights::supports_shape(shape);
            is_supported.then(|| QuantizedWeights::new(cpu, shape, direction, &values[model.layout[id].get_range()]))
        };
        let get_size = |&id: &ParameterId| model.layout[id].get_range().len();
        let quantized = context.compute_pool.map_by_cost(ids.clone(), get_size, quantize_parameter);
        let allocate_packed = |id: ParameterId| match quantized[id.0] {
            Some(_) => None,
            None => allocate_packed_weights(model, id, false),
        };
        let packed = ids.map(allocate_packed).collect();
        let mut weights = Self { flat: PageBuffer::zeros(model.layout.get_buffer_length()), packed, quantized };
        weights.set_values(cpu, context, values);
        weights
    }

    /// Copies and packs the flat buffer `values`.
    pub fn set_values(&mut self, cpu: Cpu, context: &BackendContext, values: &[f32]) {
        self.flat.copy_from_slice(values);
        let parameters = context.model.layout.get_parameters().iter().zip(&mut self.packed);
        let matrices =
            parameters.filter_map(|(parameter, packed)| Some((&values[parameter.get_range()], packed.as_mut()?)));
        let pack_matrix = |(values, packed)| pack_weights(cpu, packed, values);
        context.compute_pool.map_by_cost(matrices, |(values, _)| values.len(), pack_matrix);
    }
}

pub fn pack_weights(cpu: Cpu, packed: &mut PackedWeights, values: &[f32]) {
    for (panel_index, panel) in values.chunks(packed.panel_length()).enumerate() {
        packed.pack_panel(cpu, panel_index, panel);
    }
}

/// Returns the data type of the pair maps. The encoder is float32 in either precision, since its cost is small.
pub fn get_map_data_type(model: &Model) -> DataType {
    match model.precision {
        Precision::Float32 => DataType::Float32,
        Precision::Bfloat16 => DataType::Bfloat16,
    }
}

fn allocate_packed_weights(model: &Model, id: ParameterId, is_training: bool) -> Option<PackedWeights> {
    let (data_type, shape, direction) = describe_matrix(model, id)?;
    let directions: &[Direction] = if is_training { &[direction, direction.reverse()] } else { &[direction] };
    Some(PackedWeights::new(data_type, shape, directions))
}

/// Returns the data type, the shape and the direction of a parameter in the forward pass, or `None` if no convolution
/// or linear layer reads it in packed form.
fn describe_matrix(model: &Model, id: ParameterId) -> Option<(DataType, [usize; 3], Direction)> {
    let unet = &model.get_built_in_network().unet;
    let full_resolution = model.get_built_in_network().full_resolution.as_ref();
    let map_data_type = get_map_data_type(model);
    // Each packed shape is [output channels, taps, input channels], as seen by `Direction::Forward`.
    let (data_type, shape) = match model.layout[id].shape[..] {
        // `convolve_concatenated_pairs` reads the flat kernel.
        [..] if full_resolution.is_none() && id == unet.down.weight => return None,
        // `upsample_logits` applies the kernel as a linear layer with one channel per tap.
        [outputs, _, height, width] if full_resolution.is_none() && id == unet.up.weight => {
            (map_data_type, [outputs, 1, height * width])
        }
        [outputs, inputs, height, width] => (map_data_type, [outputs, height * width, inputs]),
        [outputs, inputs] if full_resolution.is_some_and(|stage| id == stage.output.weight) => {
            (map_data_type, [outputs, 1, inputs])
        }
        [outputs, inputs] => (DataType::Float32, [outputs, 1, inputs]),
        _ => return None,
    };
    let mut levels = successors(Some(unet), |level| level.inner.as_ref().map(|(inner, _)| &**inner));
    let is_upsampling = levels.any(|level| level.up.weight == id);
    Some((data_type, shape, if is_upsampling { Direction::Transposed } else { Direction::Forward }))
}
