//! Checks an exported network, and measures its training speed on the CPU.
//!
//! `cargo run --release -p stemloop-torch --example exported_throughput -- MODEL.pt2 LENGTH BATCH MICRO_BATCH THREADS STEPS`
//!
//! `BATCH` and `MICRO_BATCH` count sequences.

use std::error::Error;
use std::sync::Arc;
use std::time::Instant;
use std::{env, fs};

use stemloop_core::architecture::{Architecture, ExportedNetwork, NetworkConfig, OutputActivation, Precision};
use stemloop_core::error::format_error_chain;
use stemloop_core::loss::Loss;
use stemloop_core::optimizer::{OptimizerConfig, OptimizerKind, TrainableLayers};
use stemloop_core::replica_config::ReplicaConfig;
use stemloop_graph::{GraphNetwork, read_archive};
use stemloop_model::random::RngKey;
use stemloop_model::{Example, ProcessGroup, Replica, TaskContext, TrainingStep};
use stemloop_torch::{DeviceSelection, check_graph, open_engine};

fn main() -> Result<(), String> {
    measure_throughput().map_err(|error| format_error_chain(&*error))
}

fn measure_throughput() -> Result<(), Box<dyn Error>> {
    let usage = "expected the arguments MODEL.pt2 LENGTH BATCH MICRO_BATCH THREADS STEPS";
    let path = env::args().nth(1).ok_or(usage)?;
    let numbers: Vec<usize> = env::args().skip(2).map(|argument| argument.parse()).collect::<Result<_, _>>()?;
    let [length, batch_size, micro_batch_size, thread_count, step_count] = numbers[..] else {
        return Err(usage.into());
    };

    let engine = open_engine(DeviceSelection::Cpu, thread_count)?;
    let model = read_archive(&fs::read(path)?)?;
    let exported = ExportedNetwork {
        graph: model.graph.compute_digest(),
        initial_weights: model.compute_weights_digest(),
        parameter_count: model.graph.count_parameters() as u64,
        reads_pair_probabilities: model.graph.reads_pair_probabilities(),
    };
    let network = GraphNetwork::new(Arc::new(model.graph), &[], &[])?;
    println!("{:.0?}", check_graph(network.get_graph(), &model.weights)?);
    let config = ReplicaConfig {
        architecture: Architecture {
            network: NetworkConfig::Exported(exported),
            activation: OutputActivation::PartnerSoftmax,
            constraint: false,
            features: Vec::new(),
        },
        loss: Loss::PartnerSoftmax,
        optimizer: OptimizerConfig {
            kind: OptimizerKind::Adam,
            betas: [0.9, 0.98],
            weight_decay: 0.0,
            max_gradient_norm: 1.0,
        },
        precision: Precision::Float32,
        seed: 0,
    };
    let mut replica = Replica::from_graph(&engine, &config, &network, &model.weights)?;

    let sequence: Vec<u8> =
        (0..length as u64).map(|index| b"ACGU"[RngKey::new(0).draw_u64(index) as usize % 4]).collect();
    let examples = vec![Example::new(&sequence, &[]); batch_size];
    let encoder = replica.get_encoder();
    let mut step_seconds = Vec::new();
    for number in 0..step_count.max(1) as u64 {
        let chunks = examples.chunks(micro_batch_size.max(1)).enumerate();
        let micro_batches: Vec<_> =
            chunks.map(|(index, chunk)| encoder.encode_batch(index, chunk, Some(number))).collect::<Result<_, _>>()?;
        let step = TrainingStep {
            number,
            learning_rate: 1e-3,
            trainable_layers: TrainableLayers::All,
            sequence_count: batch_size,
            micro_batch_count: micro_batches.len(),
            local_micro_batches: micro_batches,
        };
        let start_time = Instant::now();
        replica.train_step(&step, &mut ProcessGroup::single_rank(), &TaskContext::default())?;
        step_seconds.push(start_time.elapsed().as_secs_f64());
    }
    step_seconds.sort_by(f64::total_cmp);
    println!("{:.1} sequences per second in the median step", batch_size as f64 / step_seconds[step_seconds.len() / 2]);
    Ok(())
}
