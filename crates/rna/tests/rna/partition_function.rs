//! Base-pair probabilities.

use proptest::prelude::*;
use stemloop_rna::decode::is_allowed_pair;
use stemloop_rna::partition_function::{
    MAX_SPAN, Parameters, compute_pair_probabilities, compute_unbanded_probabilities, estimate_pair_probabilities,
};

use crate::support::{generate_sequence, make_seeded_config};

/// A sequence, its expected number of pairs, and the probabilities of five of them.
type ReferenceCase = (&'static str, f32, [(usize, usize, f32); 5]);

/// From ViennaRNA 2.8.0, with `pf_smooth` off.
const REFERENCE_CASES: [ReferenceCase; 2] = [
    (
        "GCGGAUUUAGCUCAGUUGGGAGAGCGCCAGACUGAAGAUCUGGAGGUCCUGUGUUCGAUCCACAGAAUUCGCACCA",
        22.30182,
        [
            (1, 70, 9.78624e-01),
            (52, 60, 4.16133e-01),
            (26, 42, 2.64609e-01),
            (15, 29, 9.75011e-02),
            (45, 67, 1.86793e-03),
        ],
    ),
    (
        "GCACUGGCUUAGCUCAGCGGUUACUUCACCUCAAAUCAAAUCUGUUUGAUUACGUGGUCUCCUCCCAACCGGGAUCGAACCGCGGGCGCCGUCCAGUGUUUUC",
        31.28958,
        [
            (3, 95, 9.99938e-01),
            (37, 46, 9.61193e-01),
            (27, 57, 5.96502e-01),
            (57, 78, 2.55537e-02),
            (24, 77, 5.73373e-04),
        ],
    ),
];

#[test]
fn probabilities_match_vienna_rna() {
    for (sequence, expected_pair_count, probabilities) in REFERENCE_CASES {
        let matrix = compute_pair_probabilities(sequence.as_bytes(), Parameters::turner_2004());
        let length = sequence.len();
        let paired_count: f32 = matrix.iter().step_by(length + 1).map(|unpaired| 1.0 - unpaired).sum();
        assert!((paired_count / 2.0 - expected_pair_count).abs() < 1e-3, "{paired_count}");
        for (i, j, expected) in probabilities {
            let actual = matrix[i * length + j];
            assert!((actual / expected - 1.0).abs() < 1e-4, "({i}, {j}): {actual}");
        }
    }
}

/// The expected values come from the direct evaluation of every interior loop and multiloop split, without running
/// sums. The sequence is longer than `MAX_SPAN`, and the last pair has exactly that span.
#[test]
fn long_sequence_matches_the_direct_recurrences() {
    const LENGTH: usize = 520;
    let states = std::iter::successors(Some(1u32), |state| Some(state.wrapping_mul(1664525).wrapping_add(1013904223)));
    let sequence: Vec<u8> = states.skip(1).take(LENGTH).map(|state| b"ACGU"[(state >> 30) as usize]).collect();
    let matrix = compute_pair_probabilities(&sequence, Parameters::turner_2004());
    let paired_count: f64 = matrix.iter().step_by(LENGTH + 1).map(|&unpaired| 1.0 - f64::from(unpaired)).sum();
    assert!((paired_count / 2.0 - 167.905_443).abs() < 1e-5, "{paired_count}");
    for (i, j, expected) in [
        (26, 36, 0.99990237),
        (157, 497, 0.999634),
        (226, 234, 0.81423134),
        (389, 447, 0.06705698),
        (84, 503, 0.036600206),
        (337, 346, 3.8304942e-4),
        (179, 510, 1.6853553e-8),
        (68, 516, 2.1337111e-5),
    ] {
        let actual = matrix[i * LENGTH + j];
        assert!((actual / expected - 1.0).abs() < 1e-6, "({i}, {j}): {actual}");
    }
}

#[test]
fn least_and_most_stable_long_sequences_do_not_overflow() {
    for unit in ["A", "GC", &("G".repeat(MAX_SPAN / 2) + &"C".repeat(MAX_SPAN / 2))] {
        assert_is_distribution(unit.repeat(1400 / unit.len()).as_bytes());
    }
}

#[test]
fn unpruned_beam_matches_the_banded_computation() {
    let mut rng = fastrand::Rng::with_seed(1);
    for (length, parameters) in
        [0, 1, 4, 5, 33, 76, 200].into_iter().flat_map(|length| list_parameters().map(|set| (length, set)))
    {
        let sequence = generate_sequence(&mut rng, length).replacen("AC", "NC", 1).into_bytes();
        let mut matrix = compute_pair_probabilities(&sequence, parameters);
        for (i, j, actual) in estimate_pair_probabilities(&sequence, None, parameters, length) {
            let expected = std::mem::take(&mut matrix[i as usize * length + j as usize]);
            assert!((actual / expected - 1.0).abs() < 1e-5, "({i}, {j}) of {length}: {actual}, expected {expected}");
        }
        assert!((0..length).all(|i| (i + 1..length).all(|j| matrix[i * length + j] < 2e-10)), "length {length}");
    }
}

#[test]
fn unbanded_probabilities_are_correct_or_absent() {
    let hairpin = format!("GGCGCGAGGCCGGCAGGGCC{}GGCCCUGCCGGCCUCGCGCC", "GGGAAACCCA".repeat(47));
    assert!(
        compute_unbanded_probabilities(hairpin.as_bytes(), Parameters::turner_2004()).unwrap()[9 * 510 + 500] > 0.9
    );
    let most_stable = "G".repeat(256) + &"C".repeat(256);
    assert!(
        compute_unbanded_probabilities(most_stable.as_bytes(), Parameters::turner_2004())
            .is_none_or(|matrix| matrix[100 * 512 + 100] < 0.1)
    );
    let least_stable = format!("G{}C", "A".repeat(510));
    assert!(
        compute_unbanded_probabilities(least_stable.as_bytes(), Parameters::turner_2004())
            .is_none_or(|matrix| matrix[0] > 0.9)
    );
}

#[test]
fn beam_finds_a_helix_of_any_span_and_does_not_overflow() {
    let filler = generate_sequence(&mut fastrand::Rng::with_seed(1), 1200);
    let helix = format!("GGCGCGAGGCCGGCAGGGCC{filler}GGCCCUGCCGGCCUCGCGCC");
    let probabilities = estimate_pair_probabilities(helix.as_bytes(), None, Parameters::tempered_turner_2004(), 100);
    assert!(probabilities.iter().any(|&(i, j, probability)| (i, j) == (9, 1230) && probability > 0.9));

    for sequence in [helix, "GC".repeat(600), "A".repeat(1200), "G".repeat(600) + &"C".repeat(600)] {
        let mut totals = vec![0.0; sequence.len()];
        for (i, j, probability) in estimate_pair_probabilities(sequence.as_bytes(), None, Parameters::turner_2004(), 30)
        {
            totals[i as usize] += probability;
            totals[j as usize] += probability;
        }
        assert!(totals.iter().all(|total| (0.0..1.001).contains(total)));
        assert_eq!(totals.iter().sum::<f32>() > 500.0, sequence.contains('G'));
    }
}

proptest! {
    #![proptest_config(make_seeded_config(100))]

    #[test]
    fn each_row_is_a_distribution_over_allowed_partners(sequence in "[ACGUN]{1,70}") {
        assert_is_distribution(sequence.as_bytes());
    }
}

fn list_parameters() -> [&'static Parameters; 2] {
    [Parameters::turner_2004(), Parameters::learned_1()]
}

fn assert_is_distribution(sequence: &[u8]) {
    let matrices = list_parameters().map(|parameters| compute_pair_probabilities(sequence, parameters));
    for (row, i) in matrices.iter().flat_map(|matrix| matrix.chunks(sequence.len()).zip(0..)) {
        assert!((row.iter().sum::<f32>() - 1.0).abs() < 1e-4, "base {i}");
        assert!(
            row.iter().zip(0..).all(|(&p, j)| p == 0.0 || p > 0.0 && (i == j || is_allowed_pair(sequence, (i, j))))
        );
    }
}
