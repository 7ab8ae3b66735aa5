//! Fits the energies to labelled structures by conditional likelihood, as CONTRAfold does (Do et al., 2006).
//!
//! A label is a noisy observation of the structure: it may omit pairs, and it may contain pairs that the model cannot
//! form. Its likelihood is therefore the ratio of two partition functions, of which one weights each pair by its
//! agreement with the label. The gradient is the difference of their expected loop counts. The result is bitwise
//! identical for any number of threads.

mod coefficients;
mod counts;
#[cfg(test)]
mod tests;

use rayon::prelude::*;
use serde_json::Value;

use super::{MAX_SPAN, Parameters, PartitionFunction};
use crate::Pair;
use crate::record::build_partner_table;
use coefficients::Coefficients;
use counts::{EntryList, add_expected_counts};

/// The factor of a pair that is in the label.
const LABELLED_PAIR_WEIGHT: f64 = 20.0;
/// The factor of a pair with a base that has another partner in the label.
const CONFLICTING_PAIR_WEIGHT: f64 = 0.05;
const BATCH_SIZE: usize = 32;
/// The number of examples whose counts are summed by one task.
const CHUNK_SIZE: usize = 4;

/// A sequence with its label.
#[derive(Clone, Copy)]
pub struct Example<'a> {
    /// The bases, in upper case.
    pub sequence: &'a [u8],
    /// The labelled pairs, each with the lower index first.
    pub pairs: &'a [Pair],
    /// The probability that the label omits a true pair of two otherwise unpaired bases.
    pub omission_probability: f64,
}

/// The settings of [`train_energies`].
#[derive(Clone, Copy)]
pub struct TrainingOptions {
    /// The number of passes over the examples.
    pub epoch_count: usize,
    /// Adam's initial step size, in units of RT. It falls linearly to zero.
    pub learning_rate: f64,
    /// The precision of the Gaussian prior of each coefficient, in units of RT⁻².
    pub prior_precision: f64,
}

/// The result of [`train_energies`].
pub struct LearnedEnergies {
    /// The energies, in the layout of the compiled-in files.
    pub document: Value,
    /// The Boltzmann weights of those energies, before rounding.
    pub parameters: Parameters,
}

/// Trains on `examples`, starting from the Turner 2004 energies.
pub fn train_energies(examples: &[Example], options: TrainingOptions) -> LearnedEnergies {
    let mut coefficients = Coefficients::new();
    let entry_lists = coefficients.create_entry_lists();
    let mut rng = fastrand::Rng::with_seed(0);
    let mut examples = examples.to_vec();
    let weight_decay = options.prior_precision / examples.len() as f64;
    let step_count = options.epoch_count * examples.len().div_ceil(BATCH_SIZE);
    let mut steps = 0..;
    for _ in 0..options.epoch_count {
        rng.shuffle(&mut examples);
        for (batch, step) in examples.chunks(BATCH_SIZE).zip(&mut steps) {
            let gradient =
                compute_gradient(batch, &coefficients.create_parameters(), &entry_lists, coefficients.count_entries());
            let learning_rate = options.learning_rate * (1.0 - f64::from(step) / step_count as f64);
            coefficients.apply_gradient(&gradient, learning_rate, weight_decay);
        }
    }
    LearnedEnergies { document: coefficients.create_document(), parameters: coefficients.create_parameters() }
}

/// Returns the derivative of the mean negative log-likelihood with respect to each entry's energy, in units of RT.
fn compute_gradient(
    batch: &[Example],
    parameters: &Parameters,
    entry_lists: &Parameters<EntryList>,
    entry_count: usize,
) -> Vec<f64> {
    let scale = 1.0 / BATCH_SIZE as f64;
    let sum_chunk = |chunk: &[Example]| {
        let mut gradient = vec![0.0; entry_count];
        for example in chunk {
            let mut partition_function = PartitionFunction::new(example.sequence, parameters, MAX_SPAN);
            add_expected_counts(example.sequence, &partition_function, entry_lists, -scale, &mut gradient);
            apply_label(&mut partition_function, example);
            add_expected_counts(example.sequence, &partition_function, entry_lists, scale, &mut gradient);
        }
        gradient
    };
    let gradients: Vec<Vec<f64>> = batch.par_chunks(CHUNK_SIZE).map(sum_chunk).collect();
    (0..entry_count).map(|index| gradients.iter().map(|gradient| gradient[index]).sum()).collect()
}

/// Weights each pair of `partition_function` by its agreement with the label of `example`.
fn apply_label(partition_function: &mut PartitionFunction, example: &Example) {
    let partners = build_partner_table(example.sequence.len(), example.pairs);
    let mut weights = partition_function.create_matrix();
    for j in 0..partners.len() {
        for i in partition_function.energy_model.get_upstream_partners(j) {
            weights[[j, j - i]] = match (partners[i], partners[j]) {
                (None, None) => example.omission_probability,
                (partner, _) if partner == Some(j) => LABELLED_PAIR_WEIGHT,
                _ => CONFLICTING_PAIR_WEIGHT,
            };
        }
    }
    partition_function.label_weights = Some(weights);
}
