//! The inputs of one pass.

use std::iter::successors;
use std::ops::Range;

use stemloop_kernels::conv::{Cell, PackedWeights, QuantizedWeights};
use stemloop_kernels::elementwise::DropoutMask;
use stemloop_kernels::{Cpu, MapLayout};

use super::allowed_pairs::AllowedPairs;
use super::weights::Weights;
use crate::batch::Sample;
use crate::dropout::Dropout;
use crate::model::Model;
use crate::network::ParameterId;

/// Everything that is constant during a pass.
pub struct PassContext<'a> {
    pub cpu: Cpu,
    pub model: &'a Model,
    /// One entry per sequence.
    pub allowed_pairs: Vec<AllowedPairs>,
    /// For each sequence, its rows in an activation that has one row per base.
    pub sequence_ranges: Vec<Range<usize>>,
    /// The rows of [`Sample::features`], over all sequences.
    pub features: Vec<f32>,
    /// One entry per level, starting at full resolution.
    pub map_layouts: Vec<MapLayout>,
    /// The cells whose logits are computed. For each sequence: its allowed pairs `(i, j)`, its diagonal, and the
    /// transposed pairs `(j, i)`.
    pub output_cells: Vec<Cell>,
    weights: &'a Weights,
    /// With the row key of each base.
    dropout: Option<(Dropout, Vec<i32>)>,
}

impl<'a> PassContext<'a> {
    pub fn new(cpu: Cpu, model: &'a Model, weights: &'a Weights, samples: &[Sample], dropout: Option<Dropout>) -> Self {
        let allowed_pairs: Vec<AllowedPairs> = samples.iter().map(AllowedPairs::new).collect();
        let full_resolution = MapLayout::new(allowed_pairs.iter().map(AllowedPairs::get_sequence_length));
        let sequence_ranges = full_resolution.sequence_ranges().collect();
        let level_count = model.get_config().channels.len() + 1;
        let map_layouts = successors(Some(full_resolution), |layout| Some(layout.downsample())).take(level_count);
        Self {
            cpu,
            model,
            sequence_ranges,
            features: samples.iter().flat_map(|sample| &sample.features).copied().collect(),
            map_layouts: map_layouts.collect(),
            output_cells: list_output_cells(&allowed_pairs),
            weights,
            dropout: dropout.map(|dropout| (dropout, list_row_keys(&dropout, &allowed_pairs))),
            allowed_pairs,
        }
    }

    pub fn get_values(&self, id: ParameterId) -> &[f32] {
        &self.weights.flat[self.model.layout[id].get_range()]
    }

    pub fn get_packed_weights(&self, id: ParameterId) -> &PackedWeights {
        self.weights.packed[id.0].as_ref().expect("matrices and kernels are packed")
    }

    /// Returns `None` unless the pass is a prediction, and the parameter is a kernel that can be quantized.
    pub fn get_quantized_weights(&self, id: ParameterId) -> Option<&QuantizedWeights> {
        self.weights.quantized.get(id.0)?.as_ref()
    }

    pub fn get_max_length(&self) -> usize {
        self.allowed_pairs.iter().map(AllowedPairs::get_sequence_length).max().unwrap_or(0)
    }

    /// Returns `None` if the pass has no dropout.
    pub fn create_dropout_mask(&self, mask_index: usize, column_count: usize) -> Option<DropoutMask<'_>> {
        let (dropout, row_keys) = self.dropout.as_ref()?;
        Some(DropoutMask {
            row_keys,
            column_keys: dropout.generate_column_keys(mask_index, column_count).collect(),
            threshold: dropout.rate.get_threshold(),
            scale: dropout.rate.get_scale(),
        })
    }
}

fn list_output_cells(allowed_pairs: &[AllowedPairs]) -> Vec<Cell> {
    let cell_count = allowed_pairs.iter().map(|pairs| 2 * pairs.cells.len() + pairs.get_sequence_length()).sum();
    let mut cells = Vec::with_capacity(cell_count);
    for (pairs, map_index) in allowed_pairs.iter().zip(0..) {
        cells.extend(pairs.cells.iter().map(|&[i, j]| Cell { map_index, i, j }));
        cells.extend((0..pairs.get_sequence_length() as u32).map(|i| Cell { map_index, i, j: i }));
        cells.extend(pairs.cells.iter().map(|&[j, i]| Cell { map_index, i, j }));
    }
    cells
}

fn list_row_keys(dropout: &Dropout, allowed_pairs: &[AllowedPairs]) -> Vec<i32> {
    let generate_keys = |(sequence_index, pairs): (usize, &AllowedPairs)| {
        (0..pairs.get_sequence_length()).map(move |position| dropout.get_row_key(sequence_index, position))
    };
    allowed_pairs.iter().enumerate().flat_map(generate_keys).collect()
}
