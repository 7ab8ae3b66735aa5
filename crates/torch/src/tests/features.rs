//! Per-base features in the built-in network.

use stemloop_core::replica_config::ReplicaConfig;
use stemloop_model::random::RngKey;
use stemloop_model::{Engine, Example, Features, PredictionInput, Predictor};

use super::{compute_examples_gradient, compute_relative_error, fixtures, open_cpu_engines};

fn add_features(mut config: ReplicaConfig) -> ReplicaConfig {
    config.architecture.features = vec!["shape".into(), "dms".into()];
    config
}

/// Returns values from -1 to 3, of which a fifth are missing. The example with index 1 has no `dms`.
fn generate_features(example_index: usize, length: usize) -> Features {
    let names = if example_index == 1 { &["shape", "unused"] } else { &["shape", "dms"] };
    let generate_values = |&name: &&str| {
        let key = RngKey::new(example_index as u64).derive_named(name);
        let uniform_values = (0..length as u64).map(|index| key.draw_uniform(index));
        (name.to_owned(), uniform_values.map(|value| if value < 0.2 { f32::NAN } else { 5.0 * value - 2.0 }).collect())
    };
    names.iter().map(generate_values).collect()
}

#[test]
fn gradients_with_features_match_autograd() {
    // The first engine is libtorch's. The Python tests compare the forward pass with the PyTorch definition.
    let engines = open_cpu_engines(1);
    for case in ["odd_sizes", "no_top"] {
        let config = add_features(fixtures::load_config(case));
        let layout = fixtures::build_model(&config).layout;
        let weights = fixtures::generate_weights(&layout);
        let examples = fixtures::get_examples().iter();
        let features: Vec<Features> = examples
            .clone()
            .enumerate()
            .map(|(index, example)| generate_features(index, example.sequence.len()))
            .collect();
        let examples: Vec<Example> =
            examples.zip(&features).map(|(example, features)| Example { features, ..*example }).collect();
        let compute = |engine| compute_examples_gradient(engine, &config, &weights, &examples, false);
        let (expected_loss, expected_gradient) = compute(&engines[0]);
        for engine in &engines[1..] {
            let (loss, gradient) = compute(engine);
            assert!(compute_relative_error(&[loss], &[expected_loss]) <= 1e-4, "{case}: {loss}, {expected_loss}");
            for name in ["encoder.embed.weight", "encoder.features.0", "encoder.features.1"] {
                let range =
                    layout.get_parameters().iter().find(|parameter| parameter.name == name).unwrap().get_range();
                let expected = &expected_gradient[range.clone()];
                let error = compute_relative_error(&gradient[range], expected);
                assert!(error <= 5e-3 && expected.iter().any(|&value| value != 0.0), "{case}, {name}: {error}");
            }
        }
    }
}

#[test]
fn added_features_do_not_change_a_trained_network() {
    open_cpu_engines(1).iter().for_each(assert_added_features_change_nothing);
}

fn assert_added_features_change_nothing(engine: &Engine) {
    let config = fixtures::load_config("odd_sizes");
    let weights = fixtures::generate_weights_file(&config);
    let sequence = fixtures::get_examples()[0].sequence;
    let predict = |config: &ReplicaConfig, features: &Features| {
        let predictor = Predictor::new(engine, &config.architecture, &weights).unwrap();
        predictor.predict_scores(&[PredictionInput { features, ..PredictionInput::from_sequence(sequence) }], 0.0)
    };
    let expected = predict(&config, Features::NONE).unwrap();
    let config = add_features(config);
    assert!(!expected[0].is_empty());
    assert_eq!(predict(&config, &generate_features(0, sequence.len())).unwrap(), expected);

    let message = predict(&config, &generate_features(0, 9)).unwrap_err().to_string();
    assert!(message.contains("`shape` has 9 values for"), "{message}");
    let infinite = Features::from_iter([("dms", vec![f32::INFINITY; sequence.len()])]);
    assert!(predict(&config, &infinite).unwrap_err().to_string().contains("`dms` has an infinite value"));
}
