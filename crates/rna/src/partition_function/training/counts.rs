//! The expected number of uses of each table entry, which is the derivative of `ln Z` with respect to its log weight.

use std::ops::Mul;

use serde::Deserialize;

use crate::partition_function::energy_model::{EnergyModel, MAX_LOOP_SIZE};
use crate::partition_function::energy_tables::Factor;
use crate::partition_function::{Parameters, PartitionFunction, run_on_best_target};

/// Loops are enumerated only between pairs that have at least this probability.
const MIN_PROBABILITY: f64 = 1e-4;
/// A less likely interior loop is counted as a multiloop.
const MIN_LOOP_PROBABILITY: f64 = 1e-6;
/// More than the number of factors of any loop.
const MAX_ENTRY_COUNT: usize = 11;

/// The indices of the table entries whose product is a weight.
#[derive(Clone, Copy, Deserialize)]
#[serde(from = "u16")]
pub struct EntryList {
    length: u16,
    indices: [u16; MAX_ENTRY_COUNT],
}

impl EntryList {
    fn get_indices(&self) -> &[u16] {
        &self.indices[..usize::from(self.length)]
    }
}

impl From<u16> for EntryList {
    fn from(index: u16) -> Self {
        Self { length: 1, indices: [index; _] }
    }
}

impl Mul for EntryList {
    type Output = Self;

    #[expect(clippy::suspicious_arithmetic_impl, reason = "a product's entries are those of both factors")]
    fn mul(mut self, other: Self) -> Self {
        for &index in other.get_indices() {
            self.indices[usize::from(self.length)] = index;
            self.length += 1;
        }
        self
    }
}

impl Factor for EntryList {
    const ONE: Self = Self { length: 0, indices: [0; _] };

    fn scale(self, _constant: f64) -> Self {
        self
    }

    fn raise(self, exponent: usize) -> Self {
        (0..exponent).fold(Self::ONE, |product, _| product * self)
    }
}

/// A pair whose probability is at least [`MIN_PROBABILITY`].
struct LikelyPair {
    i: usize,
    /// The probability that the pair is a branch of a multiloop, once the other kinds of loop are subtracted.
    branch_probability: f64,
}

/// Adds `scale` times each entry's expected count under `partition_function` to `counts`.
pub fn add_expected_counts(
    sequence: &[u8],
    partition_function: &PartitionFunction,
    entry_lists: &Parameters<EntryList>,
    scale: f64,
    counts: &mut [f64],
) {
    let weights = &partition_function.energy_model;
    let entries = EnergyModel::new(sequence, partition_function.max_span, entry_lists);
    let [paired, derivatives] = run_on_best_target(partition_function);
    let exterior_derivatives = partition_function.differentiate_exterior_loop(&paired);
    let mut add_count = |list: EntryList, probability: f64| {
        list.get_indices().iter().for_each(|&index| counts[usize::from(index)] += scale * probability);
    };

    // Indexed by `j`, each in descending order of `i`.
    let mut likely_pairs: Vec<Vec<LikelyPair>> = Vec::new();
    for j in 0..sequence.len() {
        let mut row = Vec::new();
        for i in weights.get_upstream_partners(j) {
            let cell = [j, j - i];
            let probability = paired[cell] * derivatives[cell];
            if probability < MIN_PROBABILITY {
                continue;
            }
            let outer = weights.get_helix_end(i, j);
            add_count(entries.get_pair_weight(i, j, outer), probability);
            let exterior_probability = paired[cell] * exterior_derivatives[cell];
            add_count(entries.get_exterior_weight(i, j), exterior_probability);
            row.push(LikelyPair { i, branch_probability: probability - exterior_probability });

            let derivative = derivatives[cell] * partition_function.get_pair_weight(i, j, outer);
            let hairpin_probability = derivative * weights.get_hairpin_weight(i, j, outer);
            add_count(entries.get_hairpin_weight(i, j, outer), hairpin_probability);
            let mut multiloop_probability = probability - hairpin_probability;
            for (right, l) in (0..j).rev().take(MAX_LOOP_SIZE + 1).enumerate() {
                let inner_pairs = likely_pairs[l].iter_mut().take_while(|pair| pair.i > i);
                for pair in inner_pairs.filter(|pair| pair.i - i - 1 + right <= MAX_LOOP_SIZE) {
                    let sides = [pair.i - i - 1, right];
                    let inner = weights.get_helix_end(l, pair.i);
                    let loop_probability =
                        derivative * weights.get_interior_loop_weight(sides, outer, inner) * paired[[l, l - pair.i]];
                    if loop_probability >= MIN_LOOP_PROBABILITY {
                        add_count(entries.get_interior_loop_weight(sides, outer, inner), loop_probability);
                        multiloop_probability -= loop_probability;
                        pair.branch_probability -= loop_probability;
                    }
                }
            }
            add_count(entries.get_multiloop_closing_weight(outer), multiloop_probability);
        }
        likely_pairs.push(row);
    }
    for (j, row) in likely_pairs.iter().enumerate() {
        for pair in row {
            add_count(entries.get_multiloop_branch_weight(weights.get_helix_end(j, pair.i)), pair.branch_probability);
        }
    }
}
