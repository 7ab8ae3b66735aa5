//! Tests of both backends, and of process groups.
//!
//! A function named `assert_*` takes an engine. Its test runs it on every CPU backend, and `gpu` runs it on a GPU.

#[path = "../../../graph/fixtures/mod.rs"]
mod archives;
mod corruption;
mod determinism;
mod device_faults;
mod exported;
mod exported_checks;
mod failures;
mod features;
#[path = "../../../model/fixtures/mod.rs"]
pub mod fixtures;
pub mod fused;
mod gpu;
mod inference;
mod input_pipeline;
mod reference;
mod training;

use std::net::{IpAddr, Ipv4Addr};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, LazyLock};
use std::thread;

use stemloop_core::optimizer::TrainableLayers;
use stemloop_core::protocol::{CollectiveBackend, ProcessGroupConfig};
use stemloop_core::replica_config::ReplicaConfig;
use stemloop_model::backend::{BackendContext, GradientRequest};
use stemloop_model::{
    BatchEncoder, CpuDevice, Engine, Error, Example, MicroBatch, ModelOutput, ProcessGroup, Replica, StepMetrics,
    TaskContext, TrainingStep, WeightsVersion,
};

use crate::device_selection::create_engine;
use crate::{DeviceSelection, RendezvousServer, open_engine};

const LOOPBACK: IpAddr = IpAddr::V4(Ipv4Addr::LOCALHOST);

pub fn open_libtorch_cpu(thread_count: usize) -> Engine {
    open_engine(DeviceSelection::CpuLibtorch, thread_count).unwrap()
}

/// Returns an engine with the libtorch backend, followed by one per instruction set of the CPU backend.
fn open_cpu_engines(thread_count: usize) -> Vec<Engine> {
    let open_device = |device| create_engine(Arc::new(device), None, thread_count).unwrap();
    let cpu_engines = CpuDevice::detect_available().into_iter().map(open_device);
    [open_libtorch_cpu(thread_count)].into_iter().chain(cpu_engines).collect()
}

/// Returns the configuration of rank 0 of a new group.
///
/// All groups share one server that is never stopped. So the thread of an aborted initialization stays idle, instead of
/// reconnecting to a port that a later test may have bound.
fn make_group_config(world_size: usize, backend: CollectiveBackend) -> ProcessGroupConfig {
    static SERVER: LazyLock<RendezvousServer> = LazyLock::new(|| RendezvousServer::listen(LOOPBACK).unwrap());
    static GROUP_COUNT: AtomicU64 = AtomicU64::new(0);
    ProcessGroupConfig {
        name: format!("test-{}", GROUP_COUNT.fetch_add(1, Ordering::Relaxed)),
        rendezvous_address: SERVER.get_address().to_string(),
        rank: 0,
        world_size,
        backend,
    }
}

/// Runs `work` on one thread per rank of a new group, and returns the results in the order of the ranks.
fn run_on_ranks<T: Send>(
    engine: &Engine,
    world_size: usize,
    backend: CollectiveBackend,
    work: impl Fn(usize, ProcessGroup) -> T + Sync,
) -> Vec<T> {
    let config = make_group_config(world_size, backend);
    let run_rank = |rank| {
        let config = ProcessGroupConfig { rank, ..config.clone() };
        work(rank, engine.join_process_group(&config, LOOPBACK, &TaskContext::default()).unwrap())
    };
    thread::scope(|scope| {
        let threads: Vec<_> = (0..world_size).map(|rank| scope.spawn(move || run_rank(rank))).collect();
        threads.into_iter().map(|thread| thread.join().unwrap()).collect()
    })
}

/// Returns a step over `batches`, in which this rank has the micro-batches whose index satisfies `is_local`.
fn make_step<'a>(
    replica: &Replica,
    number: u64,
    batches: &[Vec<Example<'a>>],
    is_local: impl Fn(usize) -> bool,
) -> TrainingStep<'a> {
    let encode_batch = |index: usize| replica.get_encoder().encode_batch(index, &batches[index], Some(number)).unwrap();
    TrainingStep {
        number,
        learning_rate: 3e-3,
        trainable_layers: TrainableLayers::All,
        sequence_count: batches.iter().map(Vec::len).sum(),
        micro_batch_count: batches.len(),
        local_micro_batches: (0..batches.len()).filter(|&index| is_local(index)).map(encode_batch).collect(),
    }
}

/// Takes a step over all of `batches`, without other ranks.
fn train_single_rank(replica: &mut Replica, number: u64, batches: &[Vec<Example>]) -> Result<StepMetrics, Error> {
    let step = make_step(replica, number, batches, |_| true);
    replica.train_step(&step, &mut ProcessGroup::single_rank(), &TaskContext::default())
}

fn encode_for_inference<'a>(encoder: &BatchEncoder, batches: &[Vec<Example<'a>>]) -> Vec<MicroBatch<'a>> {
    batches.iter().enumerate().map(|(index, examples)| encoder.encode_batch(index, examples, None).unwrap()).collect()
}

fn evaluate_batches(replica: &mut Replica, version: WeightsVersion, batches: &[Vec<Example>]) -> Vec<Vec<ModelOutput>> {
    let micro_batches = encode_for_inference(&replica.get_encoder(), batches);
    replica.evaluate(version, &micro_batches, &TaskContext::default()).unwrap()
}

/// For an exported network, `engine` must have a libtorch device.
pub fn create_context(engine: &Engine, config: &ReplicaConfig) -> BackendContext {
    let model = match config.architecture.network.as_exported() {
        Some(network) => exported::build_model(engine, config, network.graph),
        None => fixtures::build_model(config),
    };
    engine.create_training_context(model).unwrap()
}

/// Returns the loss and the flat gradient of the fixture's examples, read back from the fixed-point sum.
fn compute_gradient(engine: &Engine, config: &ReplicaConfig, weights: &[f32], has_dropout: bool) -> (f32, Vec<f32>) {
    compute_examples_gradient(engine, config, weights, fixtures::get_examples(), has_dropout)
}

fn compute_examples_gradient(
    engine: &Engine,
    config: &ReplicaConfig,
    weights: &[f32],
    examples: &[Example],
    has_dropout: bool,
) -> (f32, Vec<f32>) {
    let context = create_context(engine, config);
    let layout = &context.model.layout;
    let mut backend = engine.get_device().create_training_backend(&context, config.optimizer, weights).unwrap();
    let encoder = BatchEncoder::new(engine, &context, config.seed);
    let micro_batches = [encoder.encode_batch(0, examples, has_dropout.then_some(0)).unwrap()];
    let mut accumulate_with_scales = |scales: &[f32]| {
        let request = GradientRequest { micro_batches: &micro_batches, trainable_layers: TrainableLayers::All, scales };
        backend.accumulate_gradients(&request, &TaskContext::default()).unwrap()
    };
    // The first pass finds the scales at which the second loses no precision.
    let max_gradients = accumulate_with_scales(&vec![1.0; layout.get_parameters().len()]).max_gradients;
    let scales: Vec<f32> = max_gradients.iter().map(|max_gradient| 1e8 / max_gradient.max(1e-20)).collect();
    let loss = accumulate_with_scales(&scales).losses[0];
    let sums = backend.read_gradient_sum().unwrap();
    let mut gradient = vec![0.0; layout.get_buffer_length()];
    for ((parameter, scale), reported_max) in layout.get_parameters().iter().zip(scales).zip(max_gradients) {
        parameter.get_range().for_each(|index| gradient[index] = sums[index] as f32 / scale);
        let actual_max = gradient[parameter.get_range()].iter().map(|value| value.abs()).fold(0.0, f32::max);
        assert!((actual_max - reported_max).abs() <= 1e-5 * reported_max + 1e-20, "the maximum of {}", parameter.name);
    }
    (loss, gradient)
}

/// Returns the Euclidean distance between the vectors, divided by the norm of `expected`.
pub fn compute_relative_error(actual: &[f32], expected: &[f32]) -> f32 {
    assert_eq!(actual.len(), expected.len());
    let squared_distance: f64 = actual.iter().zip(expected).map(|(a, b)| f64::from(a - b).powi(2)).sum();
    let squared_norm: f64 = expected.iter().map(|value| f64::from(*value).powi(2)).sum();
    (squared_distance / squared_norm.max(1e-30)).sqrt() as f32
}
