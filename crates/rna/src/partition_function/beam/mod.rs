//! Base-pair probabilities of any span in linear time, by beam pruning, as in LinearPartition (Zhang et al., 2020).
//!
//! A *column* holds the sums over the subsequences `i..=j` that end at one base `j`. Each sum is multiplied by
//! `Z[i] / Z[j + 1]`, the ratio of the partition functions of two prefixes. It then says how well the subsequence
//! competes with the other structures of the prefix, so each column keeps only its largest values. This scaling is a
//! product of one factor per base, so the recurrences keep their form, and no value overflows at any length.
//!
//! ```text
//! split(i, j)       = Σ_k one_or_more(i, k - 1) × branch(k, j)
//! two_or_more(i, j) = unpaired(j) × two_or_more(i, j - 1) + split(i, j)
//! one_or_more(i, j) = unpaired(j) × one_or_more(i, j - 1) + split(i, j) + branch(i, j)
//! ```

mod inside;
mod interior_loops;
mod outside;

use super::energy_model::EnergyModel;
use super::parameters::{BASE_SCALE, LargeLoopWeights, Parameters};
use crate::constraint::FoldingConstraint;
use crate::decode::is_allowed_pair;

/// Smaller probabilities are omitted from the result.
const MIN_PROBABILITY: f64 = 1e-10;
/// The factor of a pair for each of its bases that must be paired, which equals 10 kcal/mol. With an infinite factor,
/// a beam could lose every structure.
const REQUIRED_BASE_WEIGHT: f64 = 1e7;

/// Returns `(i, j, probability)` for the pairs `i < j` in the beam, sorted by `(i, j)`. A `constraint` must have the
/// length of `sequence`. The result is bitwise identical on every machine.
///
/// Time and memory are proportional to the length. If `beam_size` is at least the length, the result is exact, except
/// that a hairpin loop has fewer than [`MAX_SPAN`](super::MAX_SPAN) bases.
pub fn estimate_pair_probabilities(
    sequence: &[u8],
    constraint: Option<&FoldingConstraint>,
    parameters: &Parameters,
    beam_size: usize,
) -> Vec<(u32, u32, f32)> {
    let energy_model = EnergyModel::new(sequence, sequence.len(), parameters);
    let large_loop_weights = &parameters.large_loop_weights;
    let problem = Problem { sequence, energy_model, large_loop_weights, constraint, beam_size };
    let mut probabilities = Vec::new();
    for (column, j) in run_passes(&problem).iter().zip(0..) {
        let pairs = column.pairs.iter().map(|state| (state.start as u32, state.value * state.derivative));
        probabilities.extend(pairs.filter(|pair| pair.1 >= MIN_PROBABILITY).map(|(i, value)| (i, j, value as f32)));
    }
    probabilities.sort_unstable_by_key(|&(i, j, _)| (i, j));
    probabilities
}

/// Returns an upper bound on the memory of [`estimate_pair_probabilities`], in bytes.
pub fn estimate_beam_bytes(length: usize, beam_size: usize) -> u64 {
    /// The scratch arrays and the factors of one base.
    const BYTES_PER_BASE: usize = 600;
    let bytes_per_entry = 3 * size_of::<State>() + 2 * size_of::<(u32, u32, f32)>();
    (length * (BYTES_PER_BASE + beam_size.min(length) * bytes_per_entry)) as u64
}

#[multiversion::multiversion(targets("x86_64+avx2"))]
fn run_passes(problem: &Problem) -> Vec<Column> {
    let (mut columns, scales) = inside::run_inside_pass(problem);
    outside::run_outside_pass(problem, &scales, &mut columns);
    columns
}

struct Problem<'a> {
    sequence: &'a [u8],
    energy_model: EnergyModel<'a>,
    large_loop_weights: &'a LargeLoopWeights,
    constraint: Option<&'a FoldingConstraint>,
    beam_size: usize,
}

impl Problem<'_> {
    #[inline(always)]
    fn allows_pair(&self, i: usize, j: usize) -> bool {
        is_allowed_pair(self.sequence, (i as u32, j as u32))
            && self.constraint.is_none_or(|constraint| constraint.allows_pair(i, j))
    }

    #[inline(always)]
    fn get_pair_weight(&self, i: usize, j: usize) -> f64 {
        let get_weight = |index| match self.constraint {
            Some(constraint) if constraint.requires_partner(index) => REQUIRED_BASE_WEIGHT,
            _ => 1.0,
        };
        get_weight(i) * get_weight(j) * self.energy_model.get_pair_weight(i, j, self.energy_model.get_helix_end(i, j))
    }

    #[inline(always)]
    fn get_branch_weight(&self, i: usize, j: usize) -> f64 {
        self.energy_model.get_multiloop_branch_weight(self.energy_model.get_helix_end(j, i))
    }
}

/// The scaled sum over the structures of one kind on one subsequence.
#[derive(Clone, Copy)]
struct State {
    /// The index of the subsequence's first base.
    start: usize,
    value: f64,
    /// The derivative of `ln Z` with respect to `value`.
    derivative: f64,
}

/// The states that end at one base, each list in ascending order of `start`.
#[derive(Default)]
struct Column {
    /// The first and the last base pair with each other.
    pairs: Vec<State>,
    /// Parts of a multiloop that start with a branch, by their number of branches.
    one_or_more: Vec<State>,
    two_or_more: Vec<State>,
}

/// The scaling of the columns that are complete.
struct Scales {
    /// For each base `j`, `Z[j] / Z[j + 1]`.
    factors: Vec<f64>,
    /// For each prefix length, the logarithm of the weight of that many unpaired bases.
    log_unpaired: Vec<f64>,
    /// For each base, the products of the factors before it. It has one more entry than `factors`.
    left_products: Vec<interior_loops::Lanes>,
}

impl Scales {
    fn new() -> Self {
        Self { factors: Vec::new(), log_unpaired: vec![0.0], left_products: vec![Default::default()] }
    }

    fn push_factor(&mut self, factor: f64) {
        let j = self.factors.len();
        self.factors.push(factor);
        self.log_unpaired.push(self.log_unpaired[j] + libm::log(BASE_SCALE * factor));
        let previous = &self.left_products[j];
        self.left_products.push(std::array::from_fn(|lane| factor * previous.get(lane + 1).unwrap_or(&1.0)));
    }

    #[inline(always)]
    fn get_unpaired_weight(&self, index: usize) -> f64 {
        BASE_SCALE * self.factors[index]
    }

    /// The weight of the unpaired bases `start..end`.
    fn compute_unpaired_weight(&self, start: usize, end: usize) -> f64 {
        libm::exp(self.log_unpaired[end] - self.log_unpaired[start])
    }
}
