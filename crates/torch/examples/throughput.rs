//! Times training steps or predictions on one device, without a coordinator, and prints one line of JSON.
//!
//!     cargo run --release -p stemloop-torch --example throughput -- data=bprna.csv.gz preset=compact max=128
//!
//! `data` is a file of records with structures. The other settings and their defaults are in `DEFAULT_SETTINGS`.

use std::collections::HashMap;
use std::error::Error;
use std::fs;
use std::ops::ControlFlow;
use std::time::Instant;

use stemloop_core::architecture::{Architecture, ModelConfig, OutputActivation};
use stemloop_core::loss::Loss;
use stemloop_core::optimizer::{OptimizerConfig, OptimizerKind, TrainableLayers};
use stemloop_core::replica_config::ReplicaConfig;
use stemloop_model::{Engine, Example, Predictor, ProcessGroup, Replica, TaskContext, TrainingStep, WeightsVersion};
use stemloop_rna::{Record, read};
use stemloop_torch::{DeviceSelection, open_engine};

/// `min` and `max` are sequence lengths, `cells` limits a micro-batch, and each of `passes` repeats all `steps`.
const DEFAULT_SETTINGS: &str =
    "preset=compact finetune=0 predict=0 min=1 max=128 batch=32 cells=16384 steps=12 passes=1 threads=1";

/// The duration of one run over all steps, in seconds.
struct Timing {
    wall_seconds: f64,
    thread_seconds: f64,
}

fn main() -> Result<(), Box<dyn Error>> {
    let arguments: Vec<String> =
        DEFAULT_SETTINGS.split(' ').map(String::from).chain(std::env::args().skip(1)).collect();
    let settings: HashMap<&str, &str> = arguments.iter().filter_map(|argument| argument.split_once('=')).collect();
    let parse_setting = |name: &str| settings[name].parse::<usize>();
    let batch_size = parse_setting("batch")?;
    let step_count = parse_setting("steps")?;
    let max_cells = parse_setting("cells")?;
    let repetition_count = parse_setting("passes")?;
    let length_range = parse_setting("min")?..=parse_setting("max")?;

    let mut records = read_records(settings.get("data").ok_or("expected the setting data=FILE")?)?;
    records.retain(|record| length_range.contains(&record.sequence.len()));
    records.sort_by_key(|record| record.sequence.len());
    let max_start = records.len().checked_sub(batch_size).ok_or("there are fewer records than `batch`")?;
    // Steps are spread evenly over the lengths, so a short run has the length distribution of a whole epoch.
    let select_batch = |index: usize| &records[(2 * index + 1) * max_start / (2 * step_count)..][..batch_size];
    let batches: Vec<&[Record]> = (0..step_count).map(select_batch).collect();

    let engine = open_engine(DeviceSelection::Auto { slot: 0 }, parse_setting("threads")?)?;
    let config = make_config(&engine, settings["preset"], parse_setting("finetune")? > 0);
    let mut replica = Replica::new(&engine, &config, None)?;
    let steps = batches.iter().map(|batch| make_step(&replica, batch, max_cells)).collect::<Result<Vec<_>, _>>()?;
    let predictor = match parse_setting("predict")? {
        0 => None,
        _ => Some(Predictor::new(&engine, &config.architecture, &replica.export_weights(WeightsVersion::Current)?)?),
    };
    let task = TaskContext::default();
    let mut time_steps = || -> Result<Timing, Box<dyn Error>> {
        let start_time = Instant::now();
        let start_thread_seconds = read_thread_seconds();
        for (step, batch) in steps.iter().zip(&batches) {
            let inputs = batch.iter().map(|record| record.as_input());
            match &predictor {
                Some(predictor) => _ = predictor.predict_scores(&inputs.collect::<Vec<_>>(), 0.0)?,
                None => _ = replica.train_step(step, &mut ProcessGroup::single_rank(), &task)?,
            }
        }
        let thread_seconds = read_thread_seconds() - start_thread_seconds;
        Ok(Timing { wall_seconds: start_time.elapsed().as_secs_f64(), thread_seconds })
    };
    let warm_up_seconds = time_steps()?.wall_seconds;
    let timings = (0..repetition_count).map(|_| time_steps()).collect::<Result<Vec<_>, _>>()?;

    let wall_seconds = timings.iter().map(|timing| timing.wall_seconds).sum::<f64>() / repetition_count as f64;
    let thread_seconds = timings.iter().map(|timing| timing.thread_seconds).sum::<f64>() / repetition_count as f64;
    let round_to_tenths = |value: f64| (10.0 * value).round() / 10.0;
    let sequence_count = (step_count * batch_size) as f64;
    let planned_pass_count = (1 + repetition_count) * steps.iter().map(|step| step.micro_batch_count).sum::<usize>();
    let report = serde_json::json!({
        "class": engine.get_device_class(),
        "sequences_per_second": round_to_tenths(sequence_count / wall_seconds),
        "sequences_per_main_thread_second": round_to_tenths(sequence_count / thread_seconds),
        "warm_up_extra_seconds": round_to_tenths(warm_up_seconds - wall_seconds),
        "micro_batches_redone": (task.get_progress_count() as usize).saturating_sub(planned_pass_count),
        "peak_rss_mib": read_peak_rss_kib().map(|kib| kib >> 10),
    });
    println!("{report}");
    Ok(())
}

fn make_config(engine: &Engine, preset: &str, is_finetuning: bool) -> ReplicaConfig {
    let (model_config, activation, loss, kind) = match preset {
        "paper" => {
            (ModelConfig::paper(), OutputActivation::Sigmoid, Loss::WeightedLogistic { pw: 256.0 }, OptimizerKind::Adam)
        }
        _ => (ModelConfig::compact(), OutputActivation::PartnerSoftmax, Loss::PartnerSoftmax, OptimizerKind::Muon),
    };
    let (loss, kind) = if is_finetuning { (Loss::NegativeF1, OptimizerKind::Adam) } else { (loss, kind) };
    ReplicaConfig {
        architecture: Architecture {
            network: model_config.into(),
            activation,
            constraint: is_finetuning,
            features: Vec::new(),
        },
        loss,
        optimizer: OptimizerConfig { kind, betas: [0.9, 0.98], weight_decay: 0.05, max_gradient_norm: 1.0 },
        precision: engine.get_fast_precision(),
        seed: 0,
    }
}

/// Splits `records`, which are sorted by length, into micro-batches of at most `max_cells` padded cells.
fn make_step<'a>(
    replica: &Replica,
    records: &'a [Record],
    max_cells: usize,
) -> Result<TrainingStep<'a>, Box<dyn Error>> {
    let mut micro_batches: Vec<Vec<Example>> = Vec::new();
    for Record { sequence, pairs, .. } in records {
        let example = Example::new(sequence.as_bytes(), pairs.as_deref().unwrap_or_default());
        match micro_batches.last_mut().filter(|last| (last.len() + 1) * sequence.len().pow(2) <= max_cells) {
            Some(last) => last.push(example),
            None => micro_batches.push(vec![example]),
        }
    }
    let encoder = replica.get_encoder();
    let encode_batch = |(index, examples): (usize, &Vec<_>)| encoder.encode_batch(index, examples, Some(0));
    Ok(TrainingStep {
        number: 0,
        learning_rate: 2e-4,
        trainable_layers: TrainableLayers::All,
        sequence_count: records.len(),
        micro_batch_count: micro_batches.len(),
        local_micro_batches: micro_batches.iter().enumerate().map(encode_batch).collect::<Result<_, _>>()?,
    })
}

fn read_records(path: &str) -> Result<Vec<Record>, read::Error> {
    let mut records = Vec::new();
    read::read_path(path.as_ref(), path, &read::Options::default(), &mut |event| {
        if let read::Event::Record(record) = event {
            records.push(record);
        }
        ControlFlow::Continue(())
    })?;
    Ok(records)
}

/// Returns the CPU time of this thread, which other processes affect less than the wall-clock time.
fn read_thread_seconds() -> f64 {
    let statistics = fs::read_to_string("/proc/thread-self/schedstat").unwrap_or_default();
    let nanoseconds = statistics.split(' ').next().and_then(|field| field.parse::<f64>().ok());
    nanoseconds.map_or(f64::NAN, |nanoseconds| nanoseconds / 1e9)
}

fn read_peak_rss_kib() -> Option<u64> {
    let status = fs::read_to_string("/proc/self/status").ok()?;
    status.lines().find_map(|line| line.strip_prefix("VmHWM:")?.split_whitespace().next()?.parse().ok())
}
