//! The CPU's quantized predictions, and the windows of long sequences.

#[path = "../fixtures/mod.rs"]
mod fixtures;

use std::collections::BTreeMap;

use stemloop_core::architecture::Precision;
use stemloop_model::{Engine, Evaluator, MIN_SCORE, PairScores, PredictionInput, Predictor, TaskContext};

#[test]
fn quantized_scores_are_close_to_those_of_float32() {
    let engine = Engine::open_cpu(1).unwrap();
    let to_map = |scores: &PairScores| scores.iter().map(|&(i, j, score)| ((i, j), score)).collect::<BTreeMap<_, _>>();
    for case in ["hybrid", "compact_constrained", "compact_logistic", "odd_sizes", "no_top", "no_blocks"] {
        let config = fixtures::load_config(case);
        let weights = fixtures::generate_weights_file(&config);
        let predictor = Predictor::new(&engine, &config.architecture, &weights).unwrap();
        let evaluator = Evaluator::new(&engine, &config.architecture, None, Precision::Float32, &weights).unwrap();
        for &example in fixtures::get_examples() {
            let batch = evaluator.get_encoder().encode_batch(0, &[example], None).unwrap();
            let expected = to_map(&evaluator.evaluate(&[batch], &TaskContext::default()).unwrap()[0][0].scores);
            let actual =
                to_map(&predictor.predict_scores(&[PredictionInput::from_sequence(example.sequence)], 0.0).unwrap()[0]);
            for pair in expected.keys().chain(actual.keys()) {
                let [actual, expected] = [&actual, &expected].map(|scores| *scores.get(pair).unwrap_or(&MIN_SCORE));
                assert!((actual - expected).abs() < 5e-3, "{case}, {pair:?}: got {actual}, expected {expected}");
            }
        }
    }
}

#[test]
fn windowed_scores_are_valid_and_bitwise_independent_of_other_sequences_and_threads() {
    let mut config = fixtures::load_config("odd_sizes");
    // The constraint layer would reduce the uniform scores of random weights to zero.
    config.architecture.constraint = false;
    let weights = fixtures::generate_weights_file(&config);
    let create_predictor = |thread_count| {
        let engine = Engine::open_cpu(thread_count).unwrap();
        Predictor::new(&engine, &config.architecture, &weights).unwrap()
    };
    let trna = fixtures::get_examples()[0].sequence;
    let sequences = [trna.repeat(7), trna.to_vec(), trna.repeat(8)];
    let inputs = sequences.each_ref().map(|sequence| PredictionInput::from_sequence(sequence));
    let batched_scores = create_predictor(3).predict_scores(&inputs, 0.0).unwrap();
    assert!(create_predictor(1).predict_scores(&inputs[2..], 0.0).unwrap() == batched_scores[2..]);
    for (sequence, scores) in sequences.iter().zip(batched_scores) {
        assert!(scores.is_sorted_by(|a, b| (a.0, a.1) < (b.0, b.1)));
        assert!(scores.iter().any(|&(_, j, _)| j as usize + 8 > sequence.len()));
        for (i, j, score) in scores {
            assert!(stemloop_rna::decode::is_allowed_pair(sequence, (i, j)) && (MIN_SCORE..=1.001).contains(&score));
        }
    }
}
