//! Prepares micro-batches on background threads, ahead of the device.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::mpsc::sync_channel;
use std::time::{Duration, Instant};

use rayon::ThreadPool;
use rayon::prelude::*;
use stemloop_core::memory_estimate::PROBABILITY_CACHE_BYTES;

use super::encoder::BatchEncoder;
use crate::batch::{Example, MicroBatch, Sample};
use crate::engine::Engine;
use crate::error::Error;
use crate::memory::read_host_memory_limit;
use crate::pair_probabilities::ProbabilityCache;
use crate::task_context::TaskContext;
use crate::thread_pool::start_thread_pool;

/// The maximum number of requests that are queued or being prepared.
const MAX_PREFETCH_COUNT: usize = 8;
/// Prefetching stops once the queued requests have this many padded cells: 128 MiB of probabilities. A larger request
/// is not uploaded ahead, but one micro-batch at a time as the device needs it.
const MAX_PREFETCH_CELLS: usize = 1 << 25;

/// The background threads of a worker, and the base-pair probabilities that they have computed for any stage.
pub struct InputPipeline {
    pool: ThreadPool,
    cache: ProbabilityCache,
}

/// The records and settings that the requests of one call refer to.
pub struct InputSource<'s, 'a> {
    /// The encoder of the replica or evaluator that reads the micro-batches.
    pub encoder: &'s BatchEncoder,
    /// Returns the example that has a record index.
    pub get_example: &'s (dyn Fn(usize) -> Example<'a> + Sync),
    /// The maximum fraction of a sequence's bases to mutate in training, from 0 to 1.
    pub mutation_rate: f64,
}

/// The micro-batches that the device takes in one call.
pub struct InputRequest {
    /// `None` for inference, which has no augmentation and no dropout.
    pub training_step: Option<u64>,
    /// The index of each micro-batch, with the indices of its records.
    pub micro_batches: Vec<(usize, Vec<usize>)>,
}

impl InputPipeline {
    /// Starts as many threads as `engine` was opened with.
    pub fn new(engine: &Engine) -> Result<Self, Error> {
        let pool = start_thread_pool("input", engine.get_thread_count())?;
        let cache = ProbabilityCache::new(PROBABILITY_CACHE_BYTES.min(read_host_memory_limit() / 4));
        Ok(Self { pool, cache })
    }

    /// Calls `consume` on this thread for each request, in order, while later requests are being prepared. It receives
    /// the value that is paired with the request, the micro-batches, and the time that was spent waiting for them.
    pub fn run_requests<'a, T, E>(
        &self,
        source: &InputSource<'_, 'a>,
        mut requests: impl Iterator<Item = (T, InputRequest)>,
        task: &TaskContext,
        mut consume: impl FnMut(T, Result<Vec<MicroBatch<'a>>, Error>, Duration) -> Result<(), E>,
    ) -> Result<(), E> {
        let has_consumer_failed = AtomicBool::new(false);
        let check_cancelled =
            &|| if has_consumer_failed.load(Relaxed) { Err(Error::Aborted) } else { task.check_aborted() };
        self.pool.in_place_scope_fifo(|scope| {
            let mut queue = VecDeque::new();
            let mut queued_cell_count = 0;
            loop {
                let start_time = Instant::now();
                while queue.len() < MAX_PREFETCH_COUNT
                    && queued_cell_count < MAX_PREFETCH_CELLS
                    && let Some((value, request)) = requests.next()
                {
                    let cell_count = count_padded_cells(source, &request);
                    let should_upload = cell_count <= MAX_PREFETCH_CELLS;
                    let (sender, receiver) = sync_channel(1);
                    scope.spawn_fifo(move |_| {
                        // The receiver is gone if the consumer has failed.
                        let _ = sender.send(self.prepare_request(source, &request, should_upload, check_cancelled));
                    });
                    queued_cell_count += cell_count;
                    queue.push_back((value, receiver, cell_count));
                }
                let Some((value, receiver, cell_count)) = queue.pop_front() else { return Ok(()) };
                queued_cell_count -= cell_count;
                // The sender is dropped only by a panic, which the scope propagates when it ends.
                let batches = receiver.recv().unwrap_or(Err(Error::Aborted));
                task.record_progress();
                consume(value, batches, start_time.elapsed())
                    .inspect_err(|_| has_consumer_failed.store(true, Relaxed))?;
            }
        })
    }

    /// Applies `work` to all `items` on the background threads. Results keep their order.
    pub fn map_parallel<T: Sync, R: Send>(&self, items: &[T], work: impl Fn(&T) -> R + Send + Sync) -> Vec<R> {
        self.pool.install(|| items.par_iter().map(work).collect())
    }

    fn prepare_request<'a>(
        &self,
        source: &InputSource<'_, 'a>,
        request: &InputRequest,
        should_upload: bool,
        check_cancelled: &(dyn Fn() -> Result<(), Error> + Sync),
    ) -> Result<Vec<MicroBatch<'a>>, Error> {
        let &InputSource { encoder, get_example, mutation_rate } = source;
        let complete_sample = |(sample, &record_index): (&mut Sample, &usize)| {
            check_cancelled()?;
            encoder.attach_features(sample, Some(&self.cache));
            if let Some(step) = request.training_step.filter(|_| mutation_rate > 0.0) {
                encoder.mutate_sample(sample, mutation_rate, step, record_index);
            }
            if let Some(step) = request.training_step {
                encoder.apply_feature_dropout(sample, step, record_index);
            }
            Ok::<_, Error>(())
        };
        let prepare_batch = |(index, record_indices): &(usize, Vec<usize>)| {
            let examples: Vec<_> = record_indices.iter().copied().map(get_example).collect();
            let mut batch = encoder.plan_batch(*index, &examples, request.training_step)?;
            batch.samples.par_iter_mut().zip(record_indices).try_for_each(complete_sample)?;
            if should_upload {
                encoder.upload_batch(&mut batch)?;
            }
            Ok(batch)
        };
        // All results are collected first, so that the error is that of the first failing micro-batch for any timing.
        let results: Vec<_> = request.micro_batches.par_iter().map(prepare_batch).collect();
        results.into_iter().collect()
    }
}

fn count_padded_cells(source: &InputSource, request: &InputRequest) -> usize {
    let count_batch_cells = |(_, record_indices): &(usize, Vec<usize>)| {
        let lengths = record_indices.iter().map(|&index| (source.get_example)(index).sequence.len());
        record_indices.len() * lengths.max().unwrap_or(0).pow(2)
    };
    request.micro_batches.iter().map(count_batch_cells).sum()
}
