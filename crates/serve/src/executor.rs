//! The threads that predict.
//!
//! Short and long sequences have separate queues and threads. A pass cannot be interrupted, so with shared threads a
//! short sequence could wait for the whole pass of a long one.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use stemloop_inference::{Input, Prediction, count_cells};
use stemloop_rna::Record;
use tokio::sync::mpsc;

use crate::error::{Error, RequestError};
use crate::metrics::Metrics;
use crate::model::ServedModel;
use crate::queue::{BatchQueue, Item};

/// The maximum length of a short sequence, in bases.
const MAX_SHORT_LENGTH: usize = 512;
/// About five tRNAs. A larger batch adds latency, and on a CPU no throughput.
const MAX_CPU_BATCH_CELLS: usize = 32 << 10;
const MAX_GPU_BATCH_CELLS: usize = 1 << 20;

/// The sequences of one request.
pub(crate) struct PredictionRequest {
    pub model: Arc<ServedModel>,
    pub records: Vec<Record>,
    pub threshold: Option<f32>,
    /// Whether the predictions keep their scores, which need much more memory than their pairs.
    pub keeps_scores: bool,
}

struct Job {
    request: PredictionRequest,
    /// Receives each record's index with its prediction, or else an error.
    results: mpsc::UnboundedSender<Result<(usize, Prediction), RequestError>>,
}

/// Dropping it stops its threads after their current batches.
pub(crate) struct Executor {
    short_queue: Arc<BatchQueue<Job>>,
    long_queue: Arc<BatchQueue<Job>>,
}

impl Executor {
    /// Starts `thread_count` threads for each queue, or one if the device is a GPU.
    pub fn start(thread_count: usize, is_gpu: bool, metrics: &Arc<Metrics>) -> Result<Self, Error> {
        let (thread_count, max_batch_cells) =
            if is_gpu { (1, MAX_GPU_BATCH_CELLS) } else { (thread_count, MAX_CPU_BATCH_CELLS) };
        let create_queue = || Arc::new(BatchQueue::new(max_batch_cells, thread_count));
        let executor = Self { short_queue: create_queue(), long_queue: create_queue() };
        for (name, queue) in [("short", &executor.short_queue), ("long", &executor.long_queue)] {
            for index in 0..thread_count {
                let (queue, metrics) = (queue.clone(), metrics.clone());
                let builder = std::thread::Builder::new().name(format!("predict-{name}-{index}"));
                builder.spawn(move || process_batches(&queue, &metrics)).map_err(Error::Thread)?;
            }
        }
        Ok(executor)
    }

    /// Returns a prediction for each record, in order. Dropping the future cancels the records that have not started.
    pub async fn predict(&self, request: PredictionRequest) -> Result<Vec<Prediction>, RequestError> {
        let (sender, mut receiver) = mpsc::unbounded_channel();
        let job = Arc::new(Job { request, results: sender });
        let records = &job.request.records;
        let (short_items, long_items) = (0..records.len())
            .map(|index| Item { index, cell_count: count_cells(records[index].sequence.len()) })
            .partition(|item| is_short(&records[item.index].sequence));
        self.short_queue.push_items(&job, short_items);
        self.long_queue.push_items(&job, long_items);

        let mut predictions = Vec::with_capacity(records.len());
        while predictions.len() < records.len() {
            predictions.push(receiver.recv().await.expect("`job` holds the sender")?);
        }
        predictions.sort_unstable_by_key(|(index, _)| *index);
        Ok(predictions.into_iter().map(|(_, prediction)| prediction).collect())
    }
}

impl Drop for Executor {
    fn drop(&mut self) {
        self.short_queue.close();
        self.long_queue.close();
    }
}

fn is_short(sequence: &str) -> bool {
    sequence.len() <= MAX_SHORT_LENGTH
}

fn process_batches(queue: &BatchQueue<Job>, metrics: &Metrics) {
    while let Some(batch) = queue.pop_batch() {
        let is_compatible = |(first, _): &(Arc<Job>, usize), (second, _): &(Arc<Job>, usize)| {
            Arc::ptr_eq(&first.request.model, &second.request.model)
                && first.request.threshold == second.request.threshold
        };
        batch.chunk_by(is_compatible).for_each(|items| predict_items(items, metrics));
    }
}

/// Predicts `items`, which have the same model and threshold, and sends each result to its job.
fn predict_items(items: &[(Arc<Job>, usize)], metrics: &Metrics) {
    let (first_job, first_index) = &items[0];
    let PredictionRequest { model, threshold, .. } = &first_job.request;
    let inputs: Vec<Input> = items.iter().map(|(job, index)| Input::from(&job.request.records[*index])).collect();
    let predictor = if is_short(inputs[0].sequence) { &model.short_predictor } else { &model.long_predictor };
    let result = match catch_unwind(AssertUnwindSafe(|| predictor.predict(&inputs, *threshold))) {
        Ok(result) => result.map_err(|source| RequestError::Prediction { index: *first_index, source }),
        Err(_) => Err(RequestError::Panicked),
    };
    // Sending fails only if the request was cancelled.
    match result {
        Ok(predictions) => {
            metrics.record_batch(&inputs);
            for ((job, index), mut prediction) in items.iter().zip(predictions) {
                if !job.request.keeps_scores {
                    prediction.scores = Vec::new();
                }
                let _ = job.results.send(Ok((*index, prediction)));
            }
        }
        Err(error) if items.len() == 1 => drop(first_job.results.send(Err(error))),
        // One request's error must not fail the others in its batch.
        Err(_) => items.chunks(1).for_each(|item| predict_items(item, metrics)),
    }
}
