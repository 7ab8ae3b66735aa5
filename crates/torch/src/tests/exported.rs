//! Training and inference with exported networks.

use std::assert_matches;
use std::sync::Arc;

use safetensors::SafeTensors;
use stemloop_core::Digest;
use stemloop_core::architecture::{ExportedNetwork, NetworkConfig, Precision};
use stemloop_core::optimizer::TrainableLayers;
use stemloop_core::protocol::CollectiveBackend;
use stemloop_core::replica_config::ReplicaConfig;
use stemloop_graph::{GraphNetwork, read_archive};
use stemloop_model::error::ArgumentError;
use stemloop_model::model::Model;
use stemloop_model::{
    Engine, Error, Evaluator, Example, PredictionInput, Predictor, ProcessGroup, Replica, TaskContext, TrainingStep,
    WeightsVersion,
};

use super::archives::get_archive;
use super::{
    compute_gradient, compute_relative_error, create_context, encode_for_inference, evaluate_batches, fixtures,
    make_step, open_libtorch_cpu, reference, run_on_ranks, train_single_rank,
};
use crate::{DeviceSelection, get_torch_version, open_engine};

/// An archive, with the loss and optimizer of a reference case.
struct Setup {
    config: ReplicaConfig,
    network: GraphNetwork,
    weights: Vec<u8>,
}

impl Setup {
    fn load(archive_name: &str, case: &str) -> Self {
        let model = read_archive(get_archive(archive_name)).unwrap();
        let mut config = fixtures::load_config(case);
        config.architecture.network = NetworkConfig::Exported(ExportedNetwork {
            graph: model.graph.compute_digest(),
            initial_weights: model.compute_weights_digest(),
            parameter_count: model.graph.count_parameters() as u64,
            reads_pair_probabilities: model.graph.reads_pair_probabilities(),
        });
        Self { config, network: GraphNetwork::new(Arc::new(model.graph), &[], &[]).unwrap(), weights: model.weights }
    }

    fn create_replica(&self, engine: &Engine) -> Replica {
        Replica::from_graph(engine, &self.config, &self.network, &self.weights).unwrap()
    }
}

/// Builds the model whose graph has the digest `graph`.
pub fn build_model(engine: &Engine, config: &ReplicaConfig, graph: Digest) -> Model {
    let mut networks = ["compact", "attention"].into_iter().map(|name| Setup::load(name, "compact").network);
    let network = networks.find(|network| network.get_graph().compute_digest() == graph).unwrap();
    Model::from_graph(engine.get_device(), &config.architecture, Some(config.loss), config.precision, &network, true)
        .unwrap()
}

/// Returns micro-batches with padding, and one that has a single base.
fn make_batches() -> Vec<Vec<Example<'static>>> {
    let &[_, pseudoknot, short, single] = fixtures::get_examples() else { unreachable!() };
    let hairpin = Example::new(b"GGGAAAUCCC", &[(0, 9), (1, 8), (2, 7)]);
    vec![vec![pseudoknot, hairpin], vec![hairpin, short], vec![hairpin], vec![single], vec![hairpin; 3]]
}

#[test]
fn exported_compact_matches_the_reference() {
    assert_compact_matches_reference(&open_libtorch_cpu(1));
}

#[test]
fn bfloat16_is_close_to_float32() {
    assert_bfloat16_is_close_to_float32(&open_libtorch_cpu(1));
}

#[test]
fn result_with_dropout_is_independent_of_the_world_size_and_the_thread_count() {
    assert_world_size_changes_no_result(&open_engine(DeviceSelection::Cpu, 3).unwrap());
}

#[test]
fn only_trainable_parameters_change() {
    assert_only_trainable_parameters_change(&open_libtorch_cpu(1));
}

#[test]
fn dropout_depends_on_the_seed_the_step_and_the_micro_batch() {
    let engine = open_libtorch_cpu(1);
    let compute_loss = |seed, number, index| {
        let mut setup = Setup::load("attention", "compact");
        setup.config.seed = seed;
        let mut replica = setup.create_replica(&engine);
        // A single base has a loss of zero.
        let mut batches = vec![make_batches()[3].clone(); 2];
        batches[index] = make_batches()[0].clone();
        train_single_rank(&mut replica, number, &batches).unwrap().loss
    };
    let expected = compute_loss(1, 0, 0);
    assert_eq!(compute_loss(1, 0, 0), expected);
    assert!([compute_loss(2, 0, 0), compute_loss(1, 1, 0), compute_loss(1, 0, 1)].iter().all(|&loss| loss != expected));
}

#[test]
fn restored_replica_continues_identically_and_the_loss_decreases() {
    let engine = open_libtorch_cpu(1);
    let setup = Setup::load("attention", "compact");
    let batches = make_batches();
    let compute_loss = |replica: &mut Replica| -> f32 {
        evaluate_batches(replica, WeightsVersion::Current, &batches).iter().flatten().map(|output| output.loss).sum()
    };
    let mut original = setup.create_replica(&engine);
    let initial_loss = compute_loss(&mut original);
    for number in 0..10 {
        train_single_rank(&mut original, number, &batches).unwrap();
    }
    assert!(compute_loss(&mut original) < 0.9 * initial_loss);

    let mut restored = setup.create_replica(&engine);
    restored.restore_state(&original.export_state().unwrap()).unwrap();
    train_single_rank(&mut original, 10, &batches).unwrap();
    train_single_rank(&mut restored, 10, &batches).unwrap();
    assert!(restored.export_state().unwrap() == original.export_state().unwrap());
}

#[test]
fn replica_evaluator_and_predictor_compute_equal_scores_without_dropout() {
    let engine = open_engine(DeviceSelection::Cpu, 2).unwrap();
    let setup @ Setup { config, network, weights } = &Setup::load("attention", "compact_constrained");
    let example = fixtures::get_examples()[1];
    let batches = [vec![example]];
    let expected =
        evaluate_batches(&mut setup.create_replica(&engine), WeightsVersion::Best, &batches).remove(0).remove(0);
    assert!(!expected.scores.is_empty() && !expected.pair_probabilities.is_empty());

    let evaluator =
        Evaluator::from_graph(&engine, &config.architecture, None, config.precision, network, weights).unwrap();
    let micro_batches = encode_for_inference(&evaluator.get_encoder(), &batches);
    assert_eq!(evaluator.evaluate(&micro_batches, &TaskContext::default()).unwrap()[0][0].scores, expected.scores);
    let predictor = Predictor::from_graph(&engine, &config.architecture, network, weights).unwrap();
    assert_eq!(
        predictor.predict_scores(&[PredictionInput::from_sequence(example.sequence)], 0.0).unwrap(),
        [expected.blend_scores(0.0)]
    );
}

#[test]
fn sequence_above_the_exported_length_is_read_in_windows() {
    let engine = open_engine(DeviceSelection::Cpu, 2).unwrap();
    // It was exported for at most 128 bases. With the sigmoid, an untrained network scores every pair that it reads.
    let Setup { config, network, weights } = &Setup::load("attention", "compact_logistic");
    let predictor = Predictor::from_graph(&engine, &config.architecture, network, weights).unwrap();
    let long_sequence = [&b"GGCGCGAGGCCGGCAGGGCC"[..], &[b'A'; 200], b"GGCCCUGCCGGCCUCGCGCC"].concat();
    let scores = predictor.predict_scores(&[PredictionInput::from_sequence(&long_sequence)], 0.0).unwrap().remove(0);
    assert!(scores.iter().any(|&(i, j, _)| j - i > 200));
}

#[test]
fn exported_network_requires_libtorch_and_its_own_graph() {
    let Setup { config, network, weights } = Setup::load("attention", "compact");
    let engine = open_engine(DeviceSelection::Cpu, 1).unwrap();
    let expected_class = format!("{}/libtorch-{}", engine.get_device_class(), get_torch_version());
    assert_eq!(engine.get_graph_device_class(), Some(expected_class));
    let libtorch_engine = open_libtorch_cpu(1);
    assert_eq!(libtorch_engine.get_graph_device_class(), Some(libtorch_engine.get_device_class()));

    let error = Replica::from_graph(&Engine::open_cpu(1).unwrap(), &config, &network, &weights).err();
    assert_matches!(error, Some(Error::InvalidArgument(ArgumentError::GraphsUnavailable)));
    let error = Replica::new(&engine, &config, Some(&weights)).err();
    assert_matches!(error, Some(Error::InvalidArgument(ArgumentError::GraphMissing)));
    let error = Replica::from_graph(&engine, &config, &Setup::load("minimal", "compact").network, &weights).err();
    assert_matches!(error, Some(Error::InvalidArgument(ArgumentError::GraphMismatch(_))));
}

pub fn assert_compact_matches_reference(engine: &Engine) {
    let cases = ["compact", "compact_constrained", "compact_logistic", "compact_pr_auc"].into_iter();
    let cases = cases.map(|case| (case, Setup::load("compact", case).config));
    reference::assert_cases_match_reference(std::slice::from_ref(engine), cases);
}

pub fn assert_bfloat16_is_close_to_float32(engine: &Engine) {
    // A CPU without bfloat16 instructions is too slow for the convolutions of `compact`.
    let gpu_case = engine.is_gpu().then_some(("compact", false));
    for (archive_name, has_dropout) in [("attention", true)].into_iter().chain(gpu_case) {
        let config = Setup::load(archive_name, "compact").config;
        let weights = fixtures::generate_weights(&create_context(engine, &config).model.layout);
        let (expected_loss, expected_gradient) = compute_gradient(engine, &config, &weights, true);
        let config = ReplicaConfig { precision: Precision::Bfloat16, ..config };
        let (loss, gradient) = compute_gradient(engine, &config, &weights, true);
        let loss_error = compute_relative_error(&[loss], &[expected_loss]);
        let gradient_error = compute_relative_error(&gradient, &expected_gradient);
        // An error of zero would mean that the precision is ignored. A GPU's dropout masks depend on the data type.
        let is_close = loss_error < 0.02 && gradient_error < 0.15 || has_dropout && engine.is_gpu();
        assert!(is_close && gradient_error > 0.0, "{archive_name}: {loss_error}, {gradient_error}");
    }
}

pub fn assert_world_size_changes_no_result(engine: &Engine) {
    let setup = Setup::load("attention", "compact_constrained");
    let batches = make_batches();
    let run_training = |mut group: ProcessGroup| {
        let mut replica = setup.create_replica(engine);
        for number in 0..3 {
            let step =
                make_step(&replica, number, &batches, |index| index % group.get_world_size() == group.get_rank());
            replica.train_step(&step, &mut group, &TaskContext::default()).unwrap();
        }
        replica.export_state().unwrap()
    };
    let expected = run_training(ProcessGroup::single_rank());
    for world_size in 1..=3 {
        let states = run_on_ranks(engine, world_size, CollectiveBackend::Gloo, |_, group| run_training(group));
        assert!(states.iter().all(|state| *state == expected), "{world_size} ranks");
    }
}

pub fn assert_only_trainable_parameters_change(engine: &Engine) {
    let mut setup = Setup::load("attention", "compact");
    let frozen = ["encoder.*.weight".to_owned(), "embedding".to_owned()];
    setup.network = GraphNetwork::new(setup.network.get_graph().clone(), &frozen, &[]).unwrap();
    let batches = make_batches();
    let train_one_step = |trainable_layers| {
        let mut replica = setup.create_replica(engine);
        assert!(replica.export_weights(WeightsVersion::Current).unwrap() == setup.weights);
        let step = TrainingStep { trainable_layers, ..make_step(&replica, 0, &batches, |_| true) };
        replica.train_step(&step, &mut ProcessGroup::single_rank(), &TaskContext::default()).unwrap();
        replica.export_weights(WeightsVersion::Current).unwrap()
    };
    let [all_weights, head_weights] = [TrainableLayers::All, TrainableLayers::Head].map(train_one_step);
    let [initial, all, head] =
        [&setup.weights, &all_weights, &head_weights].map(|bytes| SafeTensors::deserialize(bytes).unwrap());
    for (name, tensor) in initial.iter() {
        let is_frozen = matches!(name, "embedding.weight" | "right.bias" | "unused")
            || name.starts_with("encoder.") && name.ends_with(".weight");
        assert_eq!(all.tensor(name).unwrap().data() != tensor.data(), !is_frozen, "{name}");
        assert_eq!(head.tensor(name).unwrap().data() != tensor.data(), name.starts_with("output."), "{name}");
    }
    // Muon's update is independent of the gradient's norm, which the clipping changes.
    let [initial, all, head] = [initial, all, head]
        .map(|file| bytemuck::pod_collect_to_vec::<u8, f32>(file.tensor("output.weight").unwrap().data()));
    let [all_update, head_update] =
        [all, head].map(|values| Vec::from_iter(values.iter().zip(&initial).map(|(a, b)| a - b)));
    assert!(compute_relative_error(&head_update, &all_update) < 1e-2);
}
