//! A sequence's scores depend only on that sequence and the weights.

use stemloop_model::{
    Engine, Evaluator, Example, ModelOutput, PredictionInput, Predictor, Replica, TaskContext, WeightsVersion,
};
use stemloop_rna::partition_function::{Parameters, compute_pair_probabilities};

use super::{compute_relative_error, encode_for_inference, evaluate_batches, fixtures, open_cpu_engines};

#[test]
fn padding_other_sequences_and_labels_do_not_change_scores() {
    open_cpu_engines(2).iter().for_each(assert_evaluation_is_independent);
}

#[test]
fn prediction_is_bitwise_independent_of_other_sequences() {
    open_cpu_engines(2).iter().for_each(assert_prediction_is_independent);
}

#[test]
fn blend_is_a_weighted_mean_of_scores_and_pair_probabilities() {
    open_cpu_engines(1).iter().for_each(assert_blend_is_a_weighted_mean);
}

#[test]
fn evaluator_matches_a_replica_with_the_same_weights() {
    open_cpu_engines(2).iter().for_each(assert_evaluator_matches_replica);
}

pub fn assert_blend_is_a_weighted_mean(engine: &Engine) {
    let &[trna, pseudoknot, ..] = fixtures::get_examples() else { panic!("the fixture has four examples") };
    let mut replica = Replica::new(engine, &fixtures::load_config("hybrid"), None).unwrap();
    let output = evaluate_batches(&mut replica, WeightsVersion::Current, &[vec![trna, pseudoknot]]).remove(0).remove(1);
    let probabilities = compute_pair_probabilities(pseudoknot.sequence, Parameters::turner_2004());
    let get_probability = |i: u32, j: u32| probabilities[i as usize * pseudoknot.sequence.len() + j as usize];
    assert_eq!(output.blend_scores(0.0), output.scores);
    assert!(output.blend_scores(1.0).iter().all(|&(i, j, score)| i < j && score == get_probability(i, j)));

    let blended_scores = output.blend_scores(0.25);
    let likely_cells: Vec<_> = output.scores.iter().filter(|&&(i, j, _)| get_probability(i, j) > 0.1).collect();
    assert!(!likely_cells.is_empty());
    for &(i, j, score) in likely_cells {
        assert!(blended_scores.contains(&(i, j, 0.75 * score + 0.25 * get_probability(i, j))), "({i}, {j})");
    }
}

pub fn assert_evaluation_is_independent(engine: &Engine) {
    let &[trna, pseudoknot, short, _] = fixtures::get_examples() else { panic!("the fixture has four examples") };
    let batches = [vec![pseudoknot], vec![short, pseudoknot, trna], vec![Example { pairs: &[], ..pseudoknot }]];
    let list_scores = |output: &ModelOutput| output.scores.iter().map(|&(_, _, score)| score).collect::<Vec<_>>();
    for case in ["compact", "odd_sizes", "no_top", "no_blocks"] {
        let label = format!("{case} on {}", engine.get_device_class());
        let mut config = fixtures::load_config(case);
        config.architecture.network.as_built_in_mut().unwrap().dropout = 0.5;
        let mut replica = Replica::new(engine, &config, Some(&fixtures::generate_weights_file(&config))).unwrap();
        let outputs = evaluate_batches(&mut replica, WeightsVersion::Current, &batches);
        let expected = &outputs[0][0];
        assert!(expected.scores.len() > 10);
        let padded = &outputs[1][1];
        assert!(compute_relative_error(&list_scores(padded), &list_scores(expected)) < 1e-4, "{label}");
        assert!(compute_relative_error(&[padded.loss], &[expected.loss]) < 1e-4, "{label}");
        let unlabelled = &outputs[2][0];
        assert!(unlabelled.scores == expected.scores && unlabelled.loss != expected.loss, "{label}");
    }
}

pub fn assert_prediction_is_independent(engine: &Engine) {
    let config = fixtures::load_config("compact_constrained");
    let predictor = Predictor::new(engine, &config.architecture, &fixtures::generate_weights_file(&config)).unwrap();
    let inputs: Vec<_> =
        fixtures::get_examples().iter().rev().map(|example| PredictionInput::from_sequence(example.sequence)).collect();
    let batched_scores = predictor.predict_scores(&inputs, 0.0).unwrap();
    assert!(batched_scores[0].is_empty() && !batched_scores[3].is_empty());
    for (&input, scores) in inputs.iter().zip(batched_scores) {
        assert_eq!(predictor.predict_scores(&[input], 0.0).unwrap(), [scores]);
    }
}

pub fn assert_evaluator_matches_replica(engine: &Engine) {
    let config = fixtures::load_config("hybrid");
    let weights = fixtures::generate_weights_file(&config);
    let batches = [fixtures::get_examples()[..1].to_vec(), fixtures::get_examples()[1..].to_vec()];
    let run_evaluator = |loss| {
        let evaluator = Evaluator::new(engine, &config.architecture, loss, config.precision, &weights).unwrap();
        evaluator.evaluate(&encode_for_inference(&evaluator.get_encoder(), &batches), &TaskContext::default()).unwrap()
    };
    let mut replica = Replica::new(engine, &config, Some(&weights)).unwrap();
    let mut expected = evaluate_batches(&mut replica, WeightsVersion::Best, &batches);
    assert_eq!(run_evaluator(Some(config.loss)), expected);
    expected.iter_mut().flatten().for_each(|output| output.loss = 0.0);
    assert_eq!(run_evaluator(None), expected);
}
