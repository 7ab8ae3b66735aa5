//! Convolutions and linear layers, as matrix products that read their rows through an indirection table.
//!
//! Weights have the shape `[output channels][taps][input channels]`, where *input* and *output* always refer to
//! [`Direction::Forward`]. The rows that an operation reads and writes in either direction are its *source* and
//! *target*. [`Direction::Transposed`] maps output rows to input rows, so each direction is the other's backward pass.

mod gemm;
mod gradient;
mod indirection;
mod pack;
mod quantized;
#[cfg(test)]
mod tests;
mod winograd;

pub use gemm::{Epilogue, convolve};
pub use gradient::compute_weight_gradient;
pub use pack::PackedWeights;
pub use quantized::QuantizedWeights;

use crate::MapLayout;

/// The direction in which weights are applied.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    /// A convolution: each output row is computed from a window of input rows.
    Forward,
    /// The transposed convolution, from output rows to input rows.
    Transposed,
}

impl Direction {
    /// Returns the direction that computes the backward pass of this one.
    pub fn reverse(self) -> Self {
        match self {
            Self::Forward => Self::Transposed,
            Self::Transposed => Self::Forward,
        }
    }
}

/// The input rows that each output row depends on. Maps are zero-padded.
#[derive(Clone, Copy)]
pub enum Window<'a> {
    /// A linear layer over the given number of rows.
    Pointwise(usize),
    /// A 3 × 3 kernel with stride 1 and padding 1.
    Stride1(&'a MapLayout),
    /// A 4 × 4 kernel with stride 2 and padding 1.
    Stride2 {
        /// The layout at full resolution.
        input: &'a MapLayout,
        /// The layout at half resolution, `input.downsample()`.
        output: &'a MapLayout,
    },
    /// As `Stride1`, with one output row per listed cell. It does not support [`Direction::Transposed`].
    Sparse(&'a MapLayout, &'a [Cell]),
}

/// A position in one of the maps of a [`MapLayout`].
#[derive(Clone, Copy, Debug)]
pub struct Cell {
    /// The index of the map in the layout.
    pub map_index: u32,
    /// The first coordinate, from 0.
    pub i: u32,
    /// The second coordinate, from 0.
    pub j: u32,
}

impl Cell {
    /// Returns the index of this cell's row in activations with `layout`.
    pub fn get_row_index(self, layout: &MapLayout) -> usize {
        let (start, side) = layout.maps()[self.map_index as usize];
        start + self.i as usize * side + self.j as usize
    }
}

impl Window<'_> {
    fn tap_count(self) -> usize {
        match self {
            Self::Pointwise(_) => 1,
            Self::Stride1(_) | Self::Sparse(..) => 9,
            Self::Stride2 { .. } => 16,
        }
    }

    /// Returns the number of source rows and the number of target rows.
    fn get_row_counts(self, direction: Direction) -> (usize, usize) {
        let (input_rows, output_rows) = match self {
            Self::Pointwise(row_count) => (row_count, row_count),
            Self::Stride1(layout) => (layout.cell_count(), layout.cell_count()),
            Self::Stride2 { input, output } => (input.cell_count(), output.cell_count()),
            Self::Sparse(layout, cells) => (layout.cell_count(), cells.len()),
        };
        match direction {
            Direction::Forward => (input_rows, output_rows),
            Direction::Transposed => (output_rows, input_rows),
        }
    }
}
