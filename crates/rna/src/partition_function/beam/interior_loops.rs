//! The sums over the stacks, bulges and interior loops that the pairs of one column close, and their derivatives.
//!
//! Each pair of the previous columns contributes to the closing pairs that start in the [`LANES`] bases before it.

use super::{Column, Problem, Scales, State};
use crate::partition_function::energy_model::{HelixEnd, LARGE_KIND_COUNT, MAX_LOOP_SIZE, SMALL_LOOPS};
use crate::partition_function::parameters::LargeLoopWeights;

pub const LANES: usize = MAX_LOOP_SIZE + 2;
/// One value for each of the bases before an inner pair. The last lane is the base next to it.
pub type Lanes = [f64; LANES];
/// The number of lanes that are processed together.
const CHUNK_SIZE: usize = 4;
const GENERIC: usize = 2;

/// The sums of one column by the first base of the closing pair, or their derivatives.
pub struct InteriorLoops {
    /// For each kind of large loop, without the factor of the closing pair. The base `i` is at `i + LANES`.
    large: [Vec<f64>; LARGE_KIND_COUNT],
    small: Vec<f64>,
    /// The factors that depend on the loop's sides, by the number of unpaired bases on the right.
    size_weights: [Lanes; MAX_LOOP_SIZE + 1],
}

impl InteriorLoops {
    pub fn new(problem: &Problem) -> Self {
        let length = problem.sequence.len();
        let list_weights = |right| {
            std::array::from_fn(|lane| compute_size_weight(problem.large_loop_weights, LANES - 1 - lane, right))
        };
        Self {
            large: std::array::from_fn(|_| vec![0.0; length + LANES]),
            small: vec![0.0; length],
            size_weights: std::array::from_fn(list_weights),
        }
    }

    /// Adds the loops that end at `j`, which is the number of `columns`. The result lacks the scale factor of `j`.
    /// `mark_start` receives the first base of each inner pair.
    #[inline(always)]
    pub fn add_loops(
        &mut self,
        problem: &Problem,
        scales: &Scales,
        columns: &[Column],
        mut mark_start: impl FnMut(usize),
    ) {
        let j = columns.len();
        let mut right_product = 1.0;
        for (right, (l, column)) in columns.iter().enumerate().rev().take(MAX_LOOP_SIZE + 1).enumerate() {
            let size_weights = &self.size_weights[right];
            for state in &column.pairs {
                let k = state.start;
                mark_start(k);
                let value = state.value * right_product;
                let inner = problem.energy_model.get_helix_end(l, k);
                let end_weights = problem.energy_model.get_large_loop_weights(inner);
                let left_products = &scales.left_products[k];
                for_each_small_loop(problem, [k, j], right, inner, left_products, |i, weight| {
                    self.small[i] += value * weight;
                });
                let main_kind = right.min(GENERIC);
                for kind in 0..main_kind {
                    let lane = LANES - 1 - kind;
                    self.large[kind][k + lane] += value
                        * end_weights[kind]
                        * left_products[lane]
                        * get_minor_weight(problem.large_loop_weights, kind, right);
                }
                let factor = value * end_weights[main_kind];
                let sums = self.large[main_kind][k..k + LANES].as_chunks_mut::<CHUNK_SIZE>().0;
                for (chunk, sums) in sums.iter_mut().enumerate().skip(get_first_chunk(right)) {
                    let weights = multiply_chunk(left_products, size_weights, chunk);
                    *sums = std::array::from_fn(|lane| sums[lane] + factor * weights[lane]);
                }
            }
            right_product *= scales.factors[l];
        }
    }

    /// Returns the sum over the loops of the pair that starts at `i` and has the helix end `outer`.
    #[inline(always)]
    pub fn get_sum(&self, problem: &Problem, i: usize, outer: HelixEnd) -> f64 {
        let end_weights = problem.energy_model.get_large_loop_weights(outer);
        (0..LARGE_KIND_COUNT).fold(self.small[i], |sum, kind| sum + end_weights[kind] * self.large[kind][i + LANES])
    }

    /// Sets the values for the closing pairs that start in `bases` to zero.
    #[inline(always)]
    pub fn clear_range(&mut self, bases: std::ops::Range<usize>) {
        self.large.iter_mut().for_each(|sums| sums[bases.start + LANES..bases.end + LANES].fill(0.0));
        self.small[bases].fill(0.0);
    }

    /// Records the derivative with respect to [`Self::get_sum`].
    #[inline(always)]
    pub fn set_derivative(&mut self, problem: &Problem, i: usize, outer: HelixEnd, derivative: f64) {
        self.small[i] = derivative;
        for (derivatives, weight) in self.large.iter_mut().zip(problem.energy_model.get_large_loop_weights(outer)) {
            derivatives[i + LANES] = derivative * weight;
        }
    }

    /// The backward pass of [`Self::add_loops`].
    #[inline(always)]
    pub fn propagate_derivatives(&self, problem: &Problem, scales: &Scales, columns: &mut [Column]) {
        let j = columns.len();
        let mut right_product = 1.0;
        for (right, (l, column)) in columns.iter_mut().enumerate().rev().take(MAX_LOOP_SIZE + 1).enumerate() {
            let size_weights = &self.size_weights[right];
            for State { start, derivative, .. } in &mut column.pairs {
                let k = *start;
                let inner = problem.energy_model.get_helix_end(l, k);
                let end_weights = problem.energy_model.get_large_loop_weights(inner);
                let left_products = &scales.left_products[k];
                let mut total = 0.0;
                for_each_small_loop(problem, [k, j], right, inner, left_products, |i, weight| {
                    total += self.small[i] * weight;
                });
                let main_kind = right.min(GENERIC);
                for (kind, derivatives) in self.large.iter().enumerate().take(main_kind) {
                    let lane = LANES - 1 - kind;
                    total += derivatives[k + lane]
                        * end_weights[kind]
                        * left_products[lane]
                        * get_minor_weight(problem.large_loop_weights, kind, right);
                }
                let derivatives = self.large[main_kind][k..k + LANES].as_chunks::<CHUNK_SIZE>().0;
                let mut sums = [0.0; CHUNK_SIZE];
                for (chunk, derivatives) in derivatives.iter().enumerate().skip(get_first_chunk(right)) {
                    let weights = multiply_chunk(left_products, size_weights, chunk);
                    sums = std::array::from_fn(|lane| sums[lane] + derivatives[lane] * weights[lane]);
                }
                total += end_weights[main_kind] * ((sums[0] + sums[2]) + (sums[1] + sums[3]));
                *derivative += total * right_product;
            }
            right_product *= scales.factors[l];
        }
    }
}

/// Calls `visit` with the first base and the weight of each pair that ends at `j` and closes one of [`SMALL_LOOPS`]
/// with the `inner` pair, which starts at `k` and is followed by `right` unpaired bases.
#[inline(always)]
fn for_each_small_loop(
    problem: &Problem,
    [k, j]: [usize; 2],
    right: usize,
    inner: HelixEnd,
    left_products: &Lanes,
    mut visit: impl FnMut(usize, f64),
) {
    if right > 3 {
        return;
    }
    for sides in SMALL_LOOPS {
        if sides[1] == right
            && let Some(i) = k.checked_sub(sides[0] + 1)
        {
            let outer = problem.energy_model.get_helix_end(i, j);
            let weight = problem.energy_model.get_small_loop_weight(sides, outer, inner);
            visit(i, weight * left_products[LANES - 1 - sides[0]]);
        }
    }
}

/// The first chunk of lanes in which a loop with `right` unpaired bases can have a weight.
#[inline(always)]
fn get_first_chunk(right: usize) -> usize {
    (right + 1) / CHUNK_SIZE
}

#[inline(always)]
fn multiply_chunk(first: &Lanes, second: &Lanes, chunk: usize) -> [f64; CHUNK_SIZE] {
    let [first, second] = [first.as_chunks::<CHUNK_SIZE>().0[chunk], second.as_chunks::<CHUNK_SIZE>().0[chunk]];
    std::array::from_fn(|lane| first[lane] * second[lane])
}

/// The size factor of a bulge or a 1 × n loop whose left side is the shorter one, and has `left` bases.
#[inline(always)]
fn get_minor_weight(table: &LargeLoopWeights, left: usize, right: usize) -> f64 {
    table[left].get(left + right).map_or(0.0, |weights| weights.total)
}

/// The size factor of a large loop, or 0 if [`get_minor_weight`] covers it.
fn compute_size_weight(table: &LargeLoopWeights, left: usize, right: usize) -> f64 {
    let kind = right.min(GENERIC);
    let Some(weights) = table[kind].get(left + right).filter(|_| left >= kind) else { return 0.0 };
    match left.abs_diff(right) {
        difference if kind == GENERIC && difference > 0 => {
            weights.total * table[GENERIC][2 * GENERIC + difference].asymmetry
        }
        _ => weights.total,
    }
}
