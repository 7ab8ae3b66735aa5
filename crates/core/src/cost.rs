//! The cost model: the time and memory of a stage, from its network, its dataset and coefficients for each device type.
//! `docs/performance.md` gives the fit and its error.

use serde::{Deserialize, Serialize};

use crate::architecture::{ModelConfig, NetworkConfig, Precision};
use crate::memory_estimate::{MemoryEstimator, PROBABILITY_CACHE_BYTES, estimate_state_bytes};
use crate::optimizer::OptimizerKind;
use crate::stage::{StageSpec, StageTask, TrainTask};

/// The resident memory of a worker that has no stage loaded.
const IDLE_PROCESS_BYTES: u64 = 130 << 20;
/// The time to score a record, as a fraction of the time to train on it.
const FORWARD_FRACTION: f64 = 0.4;
/// The time of one core to compute base-pair probabilities, per cell of a sequence.
const FOLD_SECONDS_PER_CELL: f64 = 6e-8;
/// The time of one core to prepare a training example whose probabilities are cached, per cell.
const ENCODE_SECONDS_PER_CELL: f64 = 2e-9;
/// The cached probabilities of a sequence, per cell: 6 bytes for each of the 3 in 16 cells that can pair.
const CACHED_BYTES_PER_CELL: f64 = 6.0 * 3.0 / 16.0;
/// The input threads of a GPU worker, which is what the chart requests.
const CORES_PER_GPU: usize = 4;

/// The workers that are available to a stage.
#[derive(Clone, Copy, Debug)]
pub enum Hardware {
    /// CPU workers.
    Cpus {
        /// The number of workers.
        worker_count: usize,
        /// The number of compute threads of each worker.
        thread_count: usize,
    },
    /// This many workers with one GPU each.
    Gpus(usize),
}

/// The estimated cost of a stage. Times are wall-clock times.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct CostEstimate {
    /// The time of the training steps, without early stopping.
    pub train_seconds: f64,
    /// The part of `train_seconds` that the input pipeline adds, if no earlier stage has filled its cache.
    #[serde(default)]
    pub input_seconds: f64,
    /// The total time, including validation and testing.
    pub seconds: f64,
    /// The peak memory of each worker, without the activations of an exported network.
    pub bytes: u64,
    /// The maximum number of workers that the stage can use.
    pub max_workers: usize,
}

impl CostEstimate {
    /// Returns the estimate for the stage `spec` if it restores its first `reused_steps` steps from a checkpoint.
    pub fn exclude_reused_steps(self, spec: &StageSpec, reused_steps: u64) -> Self {
        let computed_fraction = 1.0 - reused_steps as f64 / spec.get_max_steps().max(1) as f64;
        Self {
            train_seconds: self.train_seconds * computed_fraction,
            input_seconds: self.input_seconds * computed_fraction,
            seconds: self.seconds * computed_fraction,
            ..self
        }
    }
}

/// Estimates the cost of `spec` on `hardware`. Only training is modelled: any other task has zero time and memory.
pub fn estimate_stage_cost(spec: &StageSpec, hardware: Hardware) -> CostEstimate {
    match &spec.task {
        StageTask::Train(task) => estimate_training_cost(spec, task, hardware),
        _ => CostEstimate {
            train_seconds: 0.0,
            input_seconds: 0.0,
            seconds: 0.0,
            bytes: 0,
            max_workers: spec.count_max_workers(),
        },
    }
}

fn estimate_training_cost(spec: &StageSpec, task: &TrainTask, hardware: Hardware) -> CostEstimate {
    let size = match &spec.architecture.network {
        NetworkConfig::BuiltIn(config) => ModelSize::new(config),
        NetworkConfig::Exported(network) => ModelSize::from_parameter_count(network.parameter_count),
    };
    let (coefficients, worker_count, thread_count) = match (hardware, spec.precision) {
        (Hardware::Cpus { worker_count, thread_count }, Precision::Bfloat16) => (CPU, worker_count, thread_count),
        (Hardware::Cpus { worker_count, thread_count }, Precision::Float32) => {
            (CPU_FLOAT32, worker_count, thread_count)
        }
        (Hardware::Gpus(gpu_count), _) => (GPU, gpu_count, 1),
    };
    let worker_count = worker_count.min(spec.count_max_workers()) as f64;
    let thread_count = thread_count as f64;
    let batch_size = task.batch_size.min(spec.dataset.train_count) as f64;
    let mean_cells = spec.dataset.train_cells as f64 / spec.dataset.train_count as f64;
    let mean_length = mean_cells.sqrt();
    let macs_per_sequence = mean_cells * size.macs_per_cell + mean_length * size.macs_per_base;
    let sequence_seconds = mean_cells * coefficients.per_cell + coefficients.per_mac * macs_per_sequence;

    let capacity = task.get_micro_batch_limits(spec.micro_batch_cells).get_capacity(mean_length.ceil() as usize);
    let micro_batch_count = (batch_size / capacity as f64).ceil();
    let parallelism = (worker_count * thread_count).min(micro_batch_count);
    let micro_batch_overhead = coefficients.per_micro_batch + coefficients.per_micro_batch_weight * size.weight_count;
    let compute_seconds = batch_size * sequence_seconds + micro_batch_count * micro_batch_overhead;
    // A ring all-reduce makes 2 (n - 1) transfers, each of 1 / n of the 4-byte sums.
    let transfer_seconds = 4.0 * size.weight_count / worker_count / coefficients.link_bytes_per_second;
    let all_reduce_seconds = 2.0 * (worker_count - 1.0) * (coefficients.link_latency + transfer_seconds);
    let muon_seconds = match task.optimizer.kind {
        OptimizerKind::Muon => coefficients.per_muon_mac * size.gram_macs,
        OptimizerKind::Adam => 0.0,
    };
    let update_seconds = (coefficients.per_updated_weight * size.weight_count + muon_seconds) / thread_count;
    let device_seconds = task.max_steps as f64 * (compute_seconds / parallelism + all_reduce_seconds + update_seconds);

    let input = InputCost::estimate(spec, worker_count);
    let (input_thread_count, input_seconds) = match hardware {
        Hardware::Cpus { .. } => (thread_count, input.fold_seconds / thread_count),
        // Encoding overlaps the device's work. Folding is concentrated in the first epochs, where the device waits.
        Hardware::Gpus(_) => {
            let core_count = CORES_PER_GPU as f64;
            let encode_wait_seconds = (input.encode_seconds / core_count - device_seconds).max(0.0);
            (core_count, input.fold_seconds / core_count + encode_wait_seconds)
        }
    };
    let train_seconds = device_seconds + input_seconds;
    let scoring_seconds = FORWARD_FRACTION * count_scored_records(spec) as f64 * sequence_seconds / parallelism;
    CostEstimate {
        train_seconds,
        input_seconds,
        seconds: train_seconds + input.held_out_fold_seconds / input_thread_count + scoring_seconds,
        bytes: IDLE_PROCESS_BYTES
            + estimate_state_bytes(size.weight_count as usize)
            + estimate_working_bytes(spec, task, hardware, &input),
        max_workers: spec.count_max_workers(),
    }
}

/// Returns the number of forward passes over single records in validation and testing.
fn count_scored_records(spec: &StageSpec) -> usize {
    let periodic_count = spec.get_max_steps().div_ceil(spec.get_validation_interval().max(1)) as usize;
    let validation_count = periodic_count + usize::from(spec.initial_weights.is_some());
    let test_count = if spec.kind.scores_test_split() { spec.dataset.test_count } else { 0 };
    spec.dataset.valid_count * validation_count + test_count
}

/// Returns the number of cells in the largest training micro-batch of `spec`, the stage of `task`.
pub fn count_max_micro_batch_cells(spec: &StageSpec, task: &TrainTask) -> usize {
    let limits = task.get_micro_batch_limits(spec.micro_batch_cells);
    let sequence_cells = spec.dataset.max_length.pow(2);
    (limits.max_cells as usize).min(limits.max_sequences * sequence_cells).max(sequence_cells)
}

/// Returns the peak memory of a worker's concurrent micro-batches and of its probability cache.
fn estimate_working_bytes(spec: &StageSpec, task: &TrainTask, hardware: Hardware, input: &InputCost) -> u64 {
    let estimator = MemoryEstimator {
        architecture: &spec.architecture,
        loss: Some(task.loss),
        precision: spec.precision,
        is_training: true,
    };
    let max_length = spec.dataset.max_length;
    let cell_count = count_max_micro_batch_cells(spec, task);
    match hardware {
        Hardware::Cpus { thread_count, .. } => {
            let micro_batch_bytes = estimator.estimate_cpu_bytes(cell_count, cell_count / max_length);
            thread_count as u64 * micro_batch_bytes + input.cache_bytes as u64
        }
        // A GPU's estimate is of device memory, which does not hold the cache.
        Hardware::Gpus(_) => estimator.estimate_torch_bytes(cell_count),
    }
}

/// The cost of each worker's input pipeline in a stage. Times are those of one core.
#[derive(Default)]
struct InputCost {
    /// The time to compute the base-pair probabilities of the training records.
    fold_seconds: f64,
    /// The same for the validation and test records.
    held_out_fold_seconds: f64,
    encode_seconds: f64,
    cache_bytes: f64,
}

impl InputCost {
    fn estimate(spec: &StageSpec, worker_count: f64) -> Self {
        if !spec.architecture.network.reads_pair_probabilities() {
            return Self::default();
        }
        let dataset = spec.dataset;
        let dataset_cells = dataset.train_cells as f64;
        let epoch_count = spec.get_max_steps() as f64 / spec.count_steps_per_epoch() as f64;
        let trained_cells = spec.count_total_cells() / worker_count;
        // In each epoch a record goes to a random worker, which folds it unless it has done so before.
        let unseen_fraction =
            (1.0 - 1.0 / worker_count).powf(epoch_count.floor()) * (1.0 - epoch_count.fract() / worker_count);
        let distinct_cells = dataset_cells * (1.0 - unseen_fraction);
        let cache_bytes = (distinct_cells * CACHED_BYTES_PER_CELL).min(PROBABILITY_CACHE_BYTES as f64);
        let hit_rate = cache_bytes / (distinct_cells * CACHED_BYTES_PER_CELL).max(1.0);
        let folded_cells = distinct_cells + (trained_cells - distinct_cells).max(0.0) * (1.0 - hit_rate);
        let held_out_count = dataset.valid_count + dataset.test_count;
        let held_out_cells = dataset_cells * held_out_count as f64 / dataset.train_count.max(1) as f64;
        Self {
            fold_seconds: folded_cells * FOLD_SECONDS_PER_CELL,
            held_out_fold_seconds: held_out_cells / worker_count * FOLD_SECONDS_PER_CELL,
            encode_seconds: trained_cells * ENCODE_SECONDS_PER_CELL,
            cache_bytes,
        }
    }
}

/// The seconds of one core or one GPU per unit of training work, for the forward and backward passes together.
#[derive(Clone, Copy)]
struct CostCoefficients {
    per_cell: f64,
    /// Per multiply-accumulate operation (MAC) of the forward pass.
    per_mac: f64,
    per_micro_batch: f64,
    /// Per weight and micro-batch.
    per_micro_batch_weight: f64,
    per_updated_weight: f64,
    /// Per MAC of [`ModelSize::gram_macs`].
    per_muon_mac: f64,
    /// The latency of a transfer between two workers, in seconds.
    link_latency: f64,
    link_bytes_per_second: f64,
}

/// Fitted on AMD EPYC cores with AVX-512 bfloat16. The link values are assumed.
const CPU: CostCoefficients = CostCoefficients {
    per_cell: 0.0,
    per_mac: 2.7e-11,
    per_micro_batch: 0.0,
    per_micro_batch_weight: 1.1e-9,
    per_updated_weight: 4.9e-9,
    per_muon_mac: 5.7e-10,
    link_latency: 2e-4,
    link_bytes_per_second: 1e9,
};

/// A SIMD register holds half as many float32 values as bfloat16 values.
const CPU_FLOAT32: CostCoefficients = CostCoefficients { per_mac: 2.0 * CPU.per_mac, ..CPU };

/// Assumed, not measured: an H100 at a tenth of its peak arithmetic and two thirds of its memory bandwidth, with
/// 1,500 kernels per micro-batch, and links of 200 Gbit/s.
const GPU: CostCoefficients = CostCoefficients {
    per_cell: 4e-9,
    per_mac: 6e-14,
    per_micro_batch: 4e-3,
    per_micro_batch_weight: 1.5e-11,
    per_updated_weight: 3e-11,
    per_muon_mac: 1e-12,
    link_latency: 5e-6,
    link_bytes_per_second: 25e9,
};

/// A network's weight count and forward multiply-accumulate operations (MACs), without the lower-order terms.
struct ModelSize {
    weight_count: f64,
    macs_per_cell: f64,
    macs_per_base: f64,
    /// The MACs to multiply each weight matrix by its transpose.
    gram_macs: f64,
}

impl ModelSize {
    /// Assumes that each weight is applied once per cell, as in a convolution at full resolution, and that the weight
    /// matrices have 64 rows.
    fn from_parameter_count(parameter_count: u64) -> Self {
        let weight_count = parameter_count as f64;
        Self { weight_count, macs_per_cell: weight_count, macs_per_base: 0.0, gram_macs: 64.0 * weight_count }
    }

    fn new(config: &ModelConfig) -> Self {
        let dim = config.dim as f64;
        let top_width = config.top as f64;
        let macs_per_base = 6.0 * dim * dim + config.layers as f64 * (4.0 * dim * dim + 2.0 * dim * config.ffn as f64);
        let mut size = Self {
            weight_count: macs_per_base + 9.0 * top_width * top_width,
            macs_per_cell: 0.0,
            macs_per_base,
            gram_macs: macs_per_base * dim,
        };
        let mut outer_width = top_width;
        let mut cell_fraction = 1.0;
        for (level, width) in config.channels.iter().map(|&width| width as f64).enumerate() {
            let concatenates_skip = config.blocks == 0 && level + 1 < config.channels.len();
            let upsampled_width = if concatenates_skip { 2.0 * width } else { width };
            let level_weight_count =
                16.0 * outer_width * (width + upsampled_width) + 36.0 * config.blocks as f64 * width * width;
            outer_width = width;
            cell_fraction /= 4.0;
            size.weight_count += level_weight_count;
            size.gram_macs += level_weight_count * width;
            size.macs_per_cell += level_weight_count * cell_fraction;
        }
        size
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn weight_counts_of_the_presets_match_their_known_sizes() {
        let count_millions = |config| ModelSize::new(&config).weight_count / 1e6;
        assert!((count_millions(ModelConfig::compact()) - 0.47).abs() < 0.02);
        assert!((count_millions(ModelConfig::paper()) - 42.0).abs() < 1.0);
    }
}
