//! The sums over bulges and interior loops other than [`SMALL_LOOPS`](super::energy_model::SMALL_LOOPS), in
//! O(`MAX_LOOP_SIZE`) per cell.
//!
//! A generic interior loop's weight depends on its size and on the difference of its sides. Moving the closing pair out
//! by one base on each side preserves that difference, so the sum for one size is the previous row's sum for
//! `size - 2`, plus the two loops whose shorter side has two bases (Lyngsø's recurrence).
//!
//! The outside pass has the same recurrence, with rows in descending order and `max_span - span` as the column.

use std::ops::Range;

use super::banded_matrix::{BandedMatrix, LANES, Lanes, add_scaled};
use super::energy_model::{LARGE_KIND_COUNT, MAX_LOOP_SIZE};
use super::parameters::LargeLoopWeights;

/// The rows of each ring buffer: the current one, and the `MAX_LOOP_SIZE + 1` that a loop can reach.
const RING_SIZE: usize = MAX_LOOP_SIZE + 2;
const BULGE: usize = 0;
const ONE_BY_MANY: usize = 1;
const GENERIC: usize = 2;

pub struct LargeLoops<'a> {
    weights: &'a LargeLoopWeights,
    /// The number of rows started.
    row: usize,
    /// For each kind, a ring buffer of each recorded pair's value times its end's weight.
    ends: [BandedMatrix; LARGE_KIND_COUNT],
    /// The generic loops' sums for each size, updated in place. The column is that of the recorded pair.
    running_sums: BandedMatrix,
    /// For each kind, the current row's sums by column.
    sums: [Vec<f64>; LARGE_KIND_COUNT],
}

impl<'a> LargeLoops<'a> {
    pub fn new(weights: &'a LargeLoopWeights, max_span: usize) -> Self {
        let width = max_span + LANES;
        let create_ring = || BandedMatrix::zeros(RING_SIZE, width, MAX_LOOP_SIZE + 2);
        Self {
            weights,
            row: 0,
            ends: std::array::from_fn(|_| create_ring()),
            running_sums: create_ring(),
            sums: std::array::from_fn(|_| vec![0.0; width]),
        }
    }

    /// Starts the next row, and computes its sums for `columns`. Each bound may grow by at most one per row.
    #[inline(always)]
    pub fn start_row(&mut self, columns: Range<usize>) {
        self.row += 1;
        for ends in &mut self.ends {
            ends.get_row_mut(self.row % RING_SIZE).fill(0.0);
        }
        for size in [4, 5] {
            let slot = self.get_slot(size);
            self.running_sums.get_row_mut(slot).fill(0.0);
        }
        self.sum_kind(BULGE, columns.clone());
        self.sum_kind(ONE_BY_MANY, columns.clone());
        self.sum_kind(GENERIC, columns);
    }

    /// The sum over the large loops of the pair at `column`, whose end has `end_weights`.
    #[inline(always)]
    pub fn get_sum(&self, column: usize, end_weights: [f64; LARGE_KIND_COUNT]) -> f64 {
        let [bulge, one_by_many, generic] = end_weights;
        bulge * self.sums[BULGE][column]
            + one_by_many * self.sums[ONE_BY_MANY][column]
            + generic * self.sums[GENERIC][column]
    }

    /// Makes the pair at `column` available to later rows as the opposite end of their loops.
    #[inline(always)]
    pub fn record_pair(&mut self, column: usize, value: f64, end_weights: [f64; LARGE_KIND_COUNT]) {
        for (ends, weight) in self.ends.iter_mut().zip(end_weights) {
            ends[[self.row % RING_SIZE, column]] = value * weight;
        }
    }

    /// The row of `running_sums` for `size`, which is that of `size - 2` in the previous row.
    #[inline(always)]
    fn get_slot(&self, size: usize) -> usize {
        (size + (RING_SIZE - 2) * self.row) % RING_SIZE
    }

    /// `kind` is also the length of the shorter side of the two loops that each size adds.
    #[inline(always)]
    fn sum_kind(&mut self, kind: usize, columns: Range<usize>) {
        let ends = &self.ends[kind];
        let weights = &self.weights[kind];
        let min_size = if kind == BULGE { 2 } else { 4 };
        let get_offset = |side: usize| ends.get_offset((self.row + RING_SIZE - 1 - side) % RING_SIZE, 0);
        let mut offsets = [[0; 3]; MAX_LOOP_SIZE + 1];
        for (size, offsets) in offsets.iter_mut().enumerate().skip(min_size) {
            let running_offset = self.running_sums.get_offset(self.get_slot(size), 0);
            let shift = size + 2;
            *offsets = [get_offset(kind) - shift, get_offset(size - kind) - shift, running_offset - shift];
        }
        for column in columns.step_by(LANES) {
            let mut totals: Lanes = [0.0; LANES];
            // A loop of `size` reaches the column `size + 2` lower, and negative columns are zero.
            for size in min_size..(column + LANES - 2).min(MAX_LOOP_SIZE + 1) {
                let [first_offset, second_offset, running_offset] = offsets[size];
                let mut terms = *ends.get_lanes(first_offset + column);
                add_scaled(&mut terms, 1.0, ends.get_lanes(second_offset + column));
                if kind == GENERIC {
                    let running_sum = self.running_sums.get_lanes_mut(running_offset + column);
                    add_scaled(running_sum, weights[size].asymmetry, &terms);
                    terms = *running_sum;
                }
                add_scaled(&mut totals, weights[size].total, &terms);
            }
            self.sums[kind][column..column + LANES].copy_from_slice(&totals);
        }
    }
}
