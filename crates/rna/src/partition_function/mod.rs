//! Equilibrium base-pair probabilities, from McCaskill's (1990) partition function over structures without pseudoknots.
//!
//! The inside pass sums the Boltzmann weights of each subsequence's structures. The outside pass computes the
//! derivative of `ln Z` with respect to those sums, and a pair's probability is the product of the two. The result is
//! bitwise identical on every machine and SIMD target.
//!
//! Both passes process one row at a time: the subsequences `i..=j` with the same `j`, indexed by `span = j - i`. A pair
//! depends only on earlier rows, so the sums over loops are vectorized along the span, and table lookups run only for
//! the bases that can pair with `j`.

mod banded_matrix;
mod beam;
mod energy_model;
mod energy_tables;
mod large_loops;
mod multiloops;
mod parameters;
#[cfg(test)]
mod tests;
pub mod training;

use banded_matrix::{BandedMatrix, LANES};
pub use beam::{estimate_beam_bytes, estimate_pair_probabilities};
use energy_model::{EnergyModel, HelixEnd, SMALL_LOOPS};
use large_loops::LargeLoops;
use multiloops::{MultiloopDerivatives, MultiloopSums};
use parameters::BASE_SCALE;
pub use parameters::Parameters;

/// The maximum `j - i` of a pair. It keeps the sums in the range of `f64`, and the time linear in longer sequences.
pub const MAX_SPAN: usize = 448;
const MIN_SPAN: usize = crate::decode::MIN_SPAN as usize;

/// Returns the symmetric `length × length` matrix of pair probabilities in row-major order. The diagonal holds each
/// base's probability of being unpaired.
pub fn compute_pair_probabilities(sequence: &[u8], parameters: &Parameters) -> Vec<f32> {
    compute_banded_probabilities(sequence, parameters, MAX_SPAN)
}

/// Like [`compute_pair_probabilities`], for pairs of any span. Returns `None` if the sequence has more than 512 bases,
/// or if its sums exceed the range of `f64`, which requires an extreme stability.
pub fn compute_unbanded_probabilities(sequence: &[u8], parameters: &Parameters) -> Option<Vec<f32>> {
    const MAX_LENGTH: usize = 512;
    let matrix =
        (sequence.len() <= MAX_LENGTH).then(|| compute_banded_probabilities(sequence, parameters, sequence.len()))?;
    matrix.iter().all(|probability| probability.is_finite()).then_some(matrix)
}

fn compute_banded_probabilities(sequence: &[u8], parameters: &Parameters, max_span: usize) -> Vec<f32> {
    let length = sequence.len();
    let partition_function = PartitionFunction::new(sequence, parameters, max_span);
    let [paired, derivatives] = run_on_best_target(&partition_function);
    let mut matrix = vec![0.0; length * length];
    let mut unpaired = vec![1.0; length];
    for j in 0..length {
        for i in partition_function.energy_model.get_upstream_partners(j) {
            let probability = paired[[j, j - i]] * derivatives[[j, j - i]];
            matrix[i * length + j] = probability as f32;
            matrix[j * length + i] = probability as f32;
            unpaired[i] -= probability;
            unpaired[j] -= probability;
        }
    }
    for (cell, probability) in matrix.iter_mut().step_by(length + 1).zip(unpaired) {
        *cell = probability.max(0.0) as f32;
    }
    matrix
}

#[multiversion::multiversion(targets("x86_64+avx512f", "x86_64+avx2"))]
fn run_on_best_target(partition_function: &PartitionFunction) -> [BandedMatrix; 2] {
    partition_function.run_passes()
}

struct PartitionFunction<'a> {
    energy_model: EnergyModel<'a>,
    length: usize,
    max_span: usize,
    /// In training, a further factor for each pair.
    label_weights: Option<BandedMatrix>,
}

/// Runs `$body` for each of [`SMALL_LOOPS`], unrolled so that each selects its table at compile time.
macro_rules! for_each_small_loop {
    ($sides:ident => $body:block) => { for_each_small_loop!($sides, $body, 0 1 2 3 4 5 6 7 8) };
    ($sides:ident, $body:block, $($index:literal)*) => {
        $({
            let $sides = SMALL_LOOPS[$index];
            $body
        })*
    };
}

impl<'a> PartitionFunction<'a> {
    fn new(sequence: &'a [u8], parameters: &'a Parameters, max_span: usize) -> Self {
        let length = sequence.len();
        let max_span = length.saturating_sub(1).min(max_span);
        Self { energy_model: EnergyModel::new(sequence, max_span, parameters), length, max_span, label_weights: None }
    }

    #[inline(always)]
    fn get_pair_weight(&self, i: usize, j: usize, end: HelixEnd) -> f64 {
        self.energy_model.get_pair_weight(i, j, end)
            * self.label_weights.as_ref().map_or(1.0, |weights| weights[[j, j - i]])
    }

    /// Returns each pair's inside sum, and the derivative of `ln Z` with respect to it.
    #[inline(always)]
    fn run_passes(&self) -> [BandedMatrix; 2] {
        let (paired, multiloops) = self.run_inside_pass();
        let derivatives = self.run_outside_pass(&paired, &multiloops);
        [paired, derivatives]
    }

    /// Returns the sum over each subsequence's structures in which its ends pair, and the sums for multiloops.
    #[inline(always)]
    fn run_inside_pass(&self) -> (BandedMatrix, MultiloopSums) {
        let energy_model = &self.energy_model;
        let mut paired = self.create_matrix();
        let mut large_loops = LargeLoops::new(&energy_model.parameters.large_loop_weights, self.max_span);
        let mut multiloops = MultiloopSums::new(self.create_matrix(), self.max_span);
        for j in MIN_SPAN..self.length {
            let last_span = j.min(self.max_span);
            large_loops.start_row(MIN_SPAN..last_span + 1);
            for i in energy_model.get_upstream_partners(j) {
                let span = j - i;
                let outer = energy_model.get_helix_end(i, j);
                let inner = energy_model.get_helix_end(j, i);
                let mut total = energy_model.get_hairpin_weight(i, j, outer);
                total += energy_model.get_multiloop_closing_weight(outer) * multiloops.get_enclosed_sum(span);
                total += large_loops.get_sum(span, energy_model.get_large_loop_weights(outer));
                for_each_small_loop!(sides => {
                    let k = i + 1 + sides[0];
                    let l = j - 1 - sides[1];
                    if k < l {
                        let enclosed = energy_model.get_helix_end(l, k);
                        total += energy_model.get_small_loop_weight(sides, outer, enclosed) * paired[[l, l - k]];
                    }
                });
                total *= self.get_pair_weight(i, j, outer);
                paired[[j, span]] = total;
                large_loops.record_pair(span, total, energy_model.get_large_loop_weights(inner));
                multiloops.add_branch(span, total * energy_model.get_multiloop_branch_weight(inner));
            }
            multiloops.finish_row(j, last_span);
        }
        (paired, multiloops)
    }

    /// Returns the derivative of `ln Z` with respect to `paired`. It is valid only where the ends can pair.
    #[inline(always)]
    fn run_outside_pass(&self, paired: &BandedMatrix, sums: &MultiloopSums) -> BandedMatrix {
        let Self { ref energy_model, length, max_span, .. } = *self;
        let mut derivatives = self.differentiate_exterior_loop(paired);
        let mut large_loops = LargeLoops::new(&energy_model.parameters.large_loop_weights, max_span);
        let mut multiloops = MultiloopDerivatives::new(self.create_matrix(), max_span);
        for j in (MIN_SPAN..length).rev() {
            let last_span = j.min(max_span);
            large_loops.start_row(max_span - last_span..max_span - MIN_SPAN + 1);
            let next_branches = energy_model.get_downstream_partners(j + 1).map(|l| {
                let span = l - (j + 1);
                (
                    span,
                    paired[[l, span]] * energy_model.get_multiloop_branch_weight(energy_model.get_helix_end(l, j + 1)),
                )
            });
            multiloops.start_row(j, last_span, next_branches);
            for i in energy_model.get_upstream_partners(j) {
                let span = j - i;
                let outer = energy_model.get_helix_end(i, j);
                let inner = energy_model.get_helix_end(j, i);
                let mut total = derivatives[[j, span]];
                total +=
                    energy_model.get_multiloop_branch_weight(inner) * multiloops.differentiate_branch(sums, j, span);
                total += large_loops.get_sum(max_span - span, energy_model.get_large_loop_weights(inner));
                derivatives[[j, span]] = total;
                total *= self.get_pair_weight(i, j, outer);
                for_each_small_loop!(sides => {
                    let k = i + 1 + sides[0];
                    let l = j - 1 - sides[1];
                    if k < l {
                        let enclosed = energy_model.get_helix_end(l, k);
                        derivatives[[l, l - k]] += energy_model.get_small_loop_weight(sides, outer, enclosed) * total;
                    }
                });
                large_loops.record_pair(max_span - span, total, energy_model.get_large_loop_weights(outer));
                multiloops.add_closing_pair(span, total * energy_model.get_multiloop_closing_weight(outer));
            }
        }
        derivatives
    }

    /// Returns the part of the derivative from the structures in which no other pair encloses the pair.
    #[inline(always)]
    fn differentiate_exterior_loop(&self, paired: &BandedMatrix) -> BandedMatrix {
        let mut derivatives = self.create_matrix();
        // A long prefix's partition function Z[j] overflows `f64`, so only ratios are stored:
        // `ratios[i]` is Z[i] / Z[j] for the current j, and `inverse_growth[j]` is Z[j] / Z[j + 1].
        let mut ratios = vec![1.0; self.length];
        let mut inverse_growth = vec![0.0; self.length];
        for j in 0..self.length {
            let mut growth = BASE_SCALE;
            for i in self.energy_model.get_upstream_partners(j) {
                let weight = self.energy_model.get_exterior_weight(i, j) * ratios[i];
                derivatives[[j, j - i]] = weight;
                growth += weight * paired[[j, j - i]];
            }
            inverse_growth[j] = growth.recip();
            for ratio in &mut ratios[j.saturating_sub(self.max_span)..=j] {
                *ratio *= inverse_growth[j];
            }
        }
        // For each prefix length, the probability that no pair crosses the end of the prefix.
        let mut boundary_probabilities = vec![0.0; self.length + 1];
        boundary_probabilities[self.length] = 1.0;
        for j in (0..self.length).rev() {
            let factor = boundary_probabilities[j + 1] * inverse_growth[j];
            boundary_probabilities[j] += factor * BASE_SCALE;
            for i in self.energy_model.get_upstream_partners(j) {
                derivatives[[j, j - i]] *= factor;
                boundary_probabilities[i] += derivatives[[j, j - i]] * paired[[j, j - i]];
            }
        }
        derivatives
    }

    fn create_matrix(&self) -> BandedMatrix {
        BandedMatrix::zeros(self.length, self.max_span + 1, LANES)
    }
}
