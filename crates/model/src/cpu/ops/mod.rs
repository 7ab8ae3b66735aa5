//! The network's operations on the CPU, each with its backward pass.

mod convolution;
mod encoder;
mod features;
mod layers;
mod logits;
mod pair_map;
mod separable;

use stemloop_kernels::elementwise::DropoutMask;

use self::convolution::Convolution;
use super::context::PassContext;
use super::tape::{Tape, Variable};
use crate::network::{Affine, Conv, Epilogue, Lstm, NetworkOps, ParameterId};

/// The mutable state of one pass.
pub struct CpuOps<'a> {
    context: &'a PassContext<'a>,
    tape: Tape<'a>,
    next_mask_index: usize,
}

impl<'a> CpuOps<'a> {
    pub fn new(context: &'a PassContext<'a>, tape: Tape<'a>) -> Self {
        Self { context, tape, next_mask_index: 0 }
    }

    pub fn into_tape(self) -> Tape<'a> {
        self.tape
    }

    /// Returns `None` if the pass has no dropout.
    fn create_next_mask(&mut self, column_count: usize) -> Option<DropoutMask<'a>> {
        let mask = self.context.create_dropout_mask(self.next_mask_index, column_count);
        self.next_mask_index += 1;
        mask
    }
}

impl NetworkOps for CpuOps<'_> {
    type Sequence = Variable;
    type Map = Variable;
    /// One channel, with one row per entry of [`PassContext::output_cells`], or the transpose of that in a
    /// quantized pass. The caller symmetrizes it.
    type Logits = Variable;

    fn embed_tokens(&mut self, table: ParameterId) -> Variable {
        encoder::embed_tokens(self, table)
    }

    fn add_features(&mut self, x: Variable, tables: &[ParameterId]) -> Variable {
        features::add_features(self, x, tables)
    }

    fn add_bilstm(&mut self, x: Variable, [forward, reverse]: [Lstm; 2]) -> Variable {
        let forward_output = encoder::apply_lstm(self, &x, forward, false);
        let reverse_output = encoder::apply_lstm(self, &x, reverse, true);
        let output = layers::concatenate_channels(self, forward_output, reverse_output);
        encoder::add_masked(self, x, output, None)
    }

    fn apply_linear(&mut self, x: &Variable, layer: Affine) -> Variable {
        layers::apply_convolution(self, x, Convolution::from_linear(layer, x.value.row_count()), Epilogue::None, 0)
    }

    fn normalize_sequence(&mut self, x: &Variable, norm: Affine) -> Variable {
        layers::apply_layer_norm(self, x, norm, 1.0, None)
    }

    fn apply_attention(&mut self, query_key_value: Variable) -> Variable {
        encoder::apply_attention(self, query_key_value)
    }

    fn apply_relu_dropout(&mut self, x: Variable) -> Variable {
        encoder::apply_relu_dropout(self, x)
    }

    fn add_residual(&mut self, x: Variable, residual: Variable) -> Variable {
        let mask = self.create_next_mask(residual.value.channel_count());
        encoder::add_masked(self, x, residual, mask)
    }

    fn build_pair_map(&mut self, row_and_column: [Variable; 2], priors: Option<([Variable; 2], Affine)>) -> Variable {
        pair_map::build_pair_map(self, row_and_column, priors)
    }

    fn convolve_concatenated_pairs(&mut self, x: Variable, down: Conv) -> Variable {
        separable::convolve_concatenated_pairs(self, x, down)
    }

    fn convolve_map(&mut self, x: &Variable, conv: Conv, epilogue: Epilogue<Variable>) -> Variable {
        layers::convolve_map(self, x, conv, epilogue)
    }

    fn normalize_map(&mut self, x: &Variable, norm: Affine, negative_slope: f32, skip: Option<Variable>) -> Variable {
        layers::apply_layer_norm(self, x, norm, negative_slope, skip)
    }

    fn concatenate_maps(&mut self, first: Variable, second: Variable) -> Variable {
        layers::concatenate_channels(self, first, second)
    }

    fn project_logits(&mut self, x: Variable, head: Conv, output: Affine) -> Variable {
        logits::project_logits(self, x, head, output)
    }

    fn upsample_logits(&mut self, x: Variable, up: Conv) -> Variable {
        logits::upsample_logits(self, x, up)
    }
}

fn add_elementwise(totals: &mut [f32], values: &[f32]) {
    totals.iter_mut().zip(values).for_each(|(total, value)| *total += value);
}
