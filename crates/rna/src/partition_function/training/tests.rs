use super::*;
use crate::partition_function::energy_tables::{EnergyTables, compute_boltzmann_weight};
use crate::partition_function::parameters::BASE_SCALE;
use crate::partition_function::{compute_pair_probabilities, run_on_best_target};

fn draw_sequence(rng: &mut fastrand::Rng, length: usize) -> Vec<u8> {
    (0..length).map(|_| b"ACGU"[rng.usize(..4)]).collect()
}

/// Returns `ln Z`, up to a constant that depends only on the length.
fn compute_log_partition_function(sequence: &[u8], parameters: &Parameters) -> f64 {
    let partition_function = PartitionFunction::new(sequence, parameters, MAX_SPAN);
    let [paired, _] = run_on_best_target(&partition_function);
    let model = &partition_function.energy_model;
    let mut prefix_sums = vec![1.0];
    for j in 0..sequence.len() {
        let get_term = |i: usize| prefix_sums[i] * model.get_exterior_weight(i, j) * paired[[j, j - i]];
        prefix_sums.push(BASE_SCALE * prefix_sums[j] + model.get_upstream_partners(j).map(get_term).sum::<f64>());
    }
    prefix_sums[sequence.len()].ln()
}

#[test]
fn expected_counts_match_finite_differences() {
    const STEP: f64 = 1e-5;
    let mut rng = fastrand::Rng::with_seed(1);
    let coefficients = Coefficients::new();
    let document = coefficients.create_document();
    let entry_lists = coefficients.create_entry_lists();
    let entry_count = coefficients.count_entries();
    let noise: Vec<f64> = (0..entry_count).map(|_| 0.8 + 0.4 * rng.f64()).collect();
    for length in [30, 70, 120] {
        let sequence = draw_sequence(&mut rng, length);
        let direction: Vec<f64> = (0..entry_count).map(|_| 2.0 * rng.f64() - 1.0).collect();
        let create_parameters = |step: f64| {
            let mut factors = noise.iter().zip(&direction).map(|(noise, slope)| noise * (step * slope).exp());
            let convert_energy = |energy| (compute_boltzmann_weight(energy) * factors.next().unwrap()).into();
            Parameters::new(EnergyTables::from_document(document.clone(), convert_energy))
        };
        let [lower, upper] =
            [-STEP, STEP].map(|step| compute_log_partition_function(&sequence, &create_parameters(step)));
        let expected = (upper - lower) / (2.0 * STEP);

        let parameters = create_parameters(0.0);
        let mut counts = vec![0.0; entry_count];
        add_expected_counts(
            &sequence,
            &PartitionFunction::new(&sequence, &parameters, MAX_SPAN),
            &entry_lists,
            1.0,
            &mut counts,
        );
        let actual: f64 = counts.iter().zip(&direction).map(|(count, slope)| count * slope).sum();
        assert!((actual - expected).abs() < 0.05, "length {length}: {actual}, expected {expected}");
    }
}

#[test]
fn training_learns_a_hairpin_that_is_thermodynamically_unstable() {
    let sequence = b"CCAUAUUCCCCAAUAUCC";
    let pairs: Vec<Pair> = (2..7).map(|i| (i, 17 - i)).collect();
    let examples = vec![Example { sequence, pairs: &pairs, omission_probability: 0.05 }; BATCH_SIZE];
    let get_probability = |parameters| compute_pair_probabilities(sequence, parameters)[4 * sequence.len() + 13];
    assert!(get_probability(Parameters::turner_2004()) < 0.5);
    let options = TrainingOptions { epoch_count: 10, learning_rate: 0.02, prior_precision: 1.0 };
    assert!(get_probability(&train_energies(&examples, options).parameters) > 0.9);
}
