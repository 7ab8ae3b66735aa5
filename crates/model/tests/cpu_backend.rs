//! Tests that need only this crate. The tests of `stemloop-torch` run the CPU backend against the PyTorch reference,
//! against the libtorch backend, and in process groups.

#[path = "../fixtures/mod.rs"]
mod fixtures;

use std::assert_matches;
use std::net::Ipv4Addr;
use std::sync::Arc;

use safetensors::SafeTensors;
use stemloop_core::error::format_error_chain;
use stemloop_core::optimizer::TrainableLayers;
use stemloop_core::protocol::{CollectiveBackend, ProcessGroupConfig};
use stemloop_model::error::ArgumentError;
use stemloop_model::{
    Engine, Error, Example, InputPipeline, InputRequest, InputSource, MicroBatch, PredictionInput, Predictor,
    ProcessGroup, Replica, TaskContext, TrainingStep, WeightsVersion,
};

/// The index of the pseudoknot in the fixture's examples.
const PSEUDOKNOT_INDEX: usize = 1;

#[test]
fn predictor_reproduces_the_structure_that_a_replica_has_learned() {
    let engine = Engine::open_cpu(2).unwrap();
    engine.run_self_test().unwrap();
    let config = fixtures::load_config("hybrid");
    let hairpin = Example::new(b"GGGGAAAACCCC", &[(0, 11), (1, 10), (2, 9), (3, 8)]);
    let mut replica = Replica::new(&engine, &config, None).unwrap();
    for number in 0..30 {
        let step = make_step(&replica, number, hairpin, 1);
        replica.train_step(&step, &mut ProcessGroup::single_rank(), &TaskContext::default()).unwrap();
    }
    let weights = replica.export_weights(WeightsVersion::Current).unwrap();
    let predictor = Predictor::new(&engine, &config.architecture, &weights).unwrap();
    let scores = predictor.predict_scores(&[PredictionInput::from_sequence(hairpin.sequence)], 0.0).unwrap().remove(0);
    let pairs: Vec<_> = scores.into_iter().filter(|&(_, _, score)| score > 0.5).map(|(i, j, _)| (i, j)).collect();
    assert_eq!(pairs, hairpin.pairs);
}

#[test]
fn device_class_does_not_name_libtorch() {
    let class = Engine::open_cpu(1).unwrap().get_device_class();
    assert!(class.starts_with("cpu/") && class.contains("-avx") && class.matches('/').count() == 1, "{class}");
}

#[test]
fn engine_without_a_collective_library_cannot_join_a_group() {
    let config = ProcessGroupConfig {
        name: "test".into(),
        rendezvous_address: String::new(),
        rank: 0,
        world_size: 2,
        backend: CollectiveBackend::Gloo,
    };
    let engine = Engine::open_cpu(1).unwrap();
    let error = engine.join_process_group(&config, Ipv4Addr::LOCALHOST.into(), &TaskContext::default()).err();
    assert_matches!(error, Some(Error::InvalidArgument(ArgumentError::CollectivesUnavailable)));
}

#[test]
fn pretrained_weights_gain_a_constraint_layer_with_initial_values() {
    let pretrained = fixtures::generate_weights_file(&fixtures::load_config("compact"));
    let config = fixtures::load_config("compact_constrained");
    let replica = Replica::new(&Engine::open_cpu(1).unwrap(), &config, Some(&pretrained)).unwrap();
    let weights = replica.export_weights(WeightsVersion::Best).unwrap();
    let [before, after] = [&pretrained, &weights].map(|bytes| SafeTensors::deserialize(bytes).unwrap());
    assert!(before.iter().all(|(name, tensor)| after.tensor(name).unwrap() == tensor));
    assert_eq!(after.tensor("constraint.p.alpha").unwrap().data(), 0.005f32.to_le_bytes());
    assert_eq!(after.tensor("unet.up.weight").unwrap().shape(), [32, 16, 4, 4]);
}

#[test]
fn invalid_step_or_state_is_reported_and_leaves_the_state_unchanged() {
    let mut replica = Replica::new(&Engine::open_cpu(1).unwrap(), &fixtures::load_config("no_blocks"), None).unwrap();
    let initial_state = replica.export_state().unwrap();

    let out_of_range = Example::new(b"GGGAAACCC", &[(0, 9)]);
    assert_error_contains(replica.get_encoder().encode_batch(0, &[out_of_range], Some(0)), "(0, 9)");
    let incomplete_step = make_step(&replica, 0, fixtures::get_examples()[0], 2);
    let result = replica.train_step(&incomplete_step, &mut ProcessGroup::single_rank(), &TaskContext::default());
    assert_error_contains(result, "micro-batch 1 was assigned 0 times");
    assert_error_contains(replica.restore_state(b"invalid"), "safetensors");
    assert!(replica.export_state().unwrap() == initial_state);
}

#[test]
fn invalid_model_or_sequence_is_reported() {
    let engine = Engine::open_cpu(1).unwrap();
    let mut config = fixtures::load_config("compact");
    let weights = fixtures::generate_weights_file(&config);
    let predictor = Predictor::new(&engine, &config.architecture, &weights).unwrap();
    assert_error_contains(predictor.predict_scores(&[PredictionInput::from_sequence(b"")], 0.0), "empty");
    config.architecture.network.as_built_in_mut().unwrap().ffn = 8;
    assert_error_contains(Replica::new(&engine, &config, Some(&weights)), "linear1");
    config.architecture.network.as_built_in_mut().unwrap().heads = 5;
    assert_error_contains(Replica::new(&engine, &config, None), "`model.heads` must divide `model.dim`, got 5");
}

#[test]
fn mutated_sequences_share_the_probabilities_of_their_original() {
    let mut samples = Vec::new();
    run_pipeline(1.0, |_, batches| {
        samples.push(batches?.remove(0).samples.remove(0));
        Ok(())
    })
    .unwrap();
    assert!(samples.iter().any(|sample| sample.sequence != samples[0].sequence));
    let probabilities = samples[0].probabilities.as_ref().unwrap();
    assert!(samples.iter().all(|sample| Arc::ptr_eq(sample.probabilities.as_ref().unwrap(), probabilities)));

    let original = fixtures::get_examples()[PSEUDOKNOT_INDEX];
    let mut competing_pairs = probabilities.list_likely_pairs();
    competing_pairs.retain(|&(i, j, probability)| probability >= 0.05 && !original.pairs.contains(&(i, j)));
    assert!(!competing_pairs.is_empty());
    for index in competing_pairs.into_iter().flat_map(|(i, j, _)| [i as usize, j as usize]) {
        assert!(samples.iter().all(|sample| sample.sequence[index] == original.sequence[index]), "base {index}");
    }
}

#[test]
fn consumer_error_stops_the_input_pipeline() {
    let mut consumed_steps = Vec::new();
    let result = run_pipeline(0.0, |number, _| {
        consumed_steps.push(number);
        if number == 2 { Err(Error::Diverged) } else { Ok(()) }
    });
    assert_matches!(result, Err(Error::Diverged));
    assert_eq!(consumed_steps, [0, 1, 2]);
}

/// Returns a step of `micro_batch_count` micro-batches, in which this rank has only the first, with `example`.
fn make_step<'a>(replica: &Replica, number: u64, example: Example<'a>, micro_batch_count: usize) -> TrainingStep<'a> {
    TrainingStep {
        number,
        learning_rate: 3e-3,
        trainable_layers: TrainableLayers::All,
        sequence_count: micro_batch_count,
        micro_batch_count,
        local_micro_batches: vec![replica.get_encoder().encode_batch(0, &[example], Some(number)).unwrap()],
    }
}

/// Passes the input of 12 training steps to `consume`. Each starts with a micro-batch of the pseudoknot.
fn run_pipeline(
    mutation_rate: f64,
    mut consume: impl FnMut(u64, Result<Vec<MicroBatch<'static>>, Error>) -> Result<(), Error>,
) -> Result<(), Error> {
    let engine = Engine::open_cpu(2)?;
    let encoder = Replica::new(&engine, &fixtures::load_config("hybrid"), None)?.get_encoder();
    let source =
        InputSource { encoder: &encoder, get_example: &|index| fixtures::get_examples()[index], mutation_rate };
    let requests = (0..12).map(|number| {
        let micro_batches = vec![(0, vec![PSEUDOKNOT_INDEX]), (1, vec![2, PSEUDOKNOT_INDEX])];
        (number, InputRequest { training_step: Some(number), micro_batches })
    });
    let pipeline = InputPipeline::new(&engine)?;
    pipeline.run_requests(&source, requests, &TaskContext::default(), |number, batches, _| consume(number, batches))
}

#[track_caller]
fn assert_error_contains<T>(result: Result<T, Error>, expected_fragment: &str) {
    let message = format_error_chain(&result.err().expect("the call fails"));
    assert!(message.contains(expected_fragment), "{message}");
}
