//! Runs a model on held-out records, and scores its predictions.

use stemloop_core::decoding::Decoding;
use stemloop_core::protocol::{MetricSums, TaskFailure};
use stemloop_core::sharding::{MicroBatchLimits, split_micro_batches};
use stemloop_model::{
    Error, InputPipeline, InputRequest, InputSource, MicroBatch, ModelOutput, TaskContext, WeightsVersion,
};
use stemloop_rna::Record;
use stemloop_rna::decode::decode_scored_pairs;
use stemloop_rna::metrics::PairCounts;

use crate::failure;
use crate::records::{LoadedRecords, Shard, SplitRecords, take_load_group};
use crate::stage_model::StageModel;

/// The maximum number of micro-batches whose outputs are in memory at once.
const MAX_CHUNK_SIZE: u64 = 32;
/// The limit on that number times `micro_batch_cells`.
const MAX_CHUNK_CELLS: u64 = 1 << 22;

/// Forward passes of one version of a model's weights over the records of one split.
pub(crate) struct SplitEvaluator<'a> {
    pub(crate) model: &'a mut StageModel,
    pub(crate) weights_version: WeightsVersion,
    pub(crate) split: &'a SplitRecords,
    pub(crate) micro_batch_cells: u64,
    pub(crate) pipeline: &'a InputPipeline,
    /// When the passes run, for error messages: `in testing`, for example.
    pub(crate) phase: &'a str,
}

impl SplitEvaluator<'_> {
    /// Calls `on_record` with the index of each record of `shard`, the record, and its metrics for each of `decodings`,
    /// which are sorted by blend and then by threshold. The micro-batches do not depend on the number of ranks.
    pub(crate) fn score_shard(
        &mut self,
        shard: Shard,
        decodings: &[Decoding],
        context: &TaskContext,
        mut on_record: impl FnMut(usize, &Record, &[MetricSums]),
    ) -> Result<(), TaskFailure> {
        let lengths = &self.split.lengths;
        let mut by_length: Vec<usize> = (0..lengths.len()).collect();
        by_length.sort_by_key(|&index| lengths[index]);
        let limits = MicroBatchLimits { max_cells: self.micro_batch_cells, max_sequences: usize::MAX };
        let micro_batches = split_micro_batches(&by_length, lengths, limits);
        let local_indices = self.split.select_local_indices(&micro_batches, shard, 0);
        let local_micro_batches: Vec<&[usize]> = local_indices.iter().map(|&index| micro_batches[index]).collect();
        let pipeline = self.pipeline;
        self.compute_outputs(&local_micro_batches, context, |records, outputs| {
            let metrics = pipeline.map_parallel(&outputs, |(record_index, output)| {
                let by_blend = decodings.chunk_by(|a, b| a.blend == b.blend);
                let score_blend = |decodings| score_thresholds(records.get_record(*record_index), output, decodings);
                (*record_index, by_blend.flat_map(score_blend).collect::<Vec<_>>())
            });
            for (record_index, sums) in metrics {
                on_record(record_index, records.get_record(record_index), &sums);
            }
        })
    }

    /// Runs the model on `micro_batches`, each a list of record indices, through the input pipeline. Calls `on_chunk`
    /// with the index and the output of each record, in order, a bounded number at a time.
    pub(crate) fn compute_outputs(
        &mut self,
        micro_batches: &[&[usize]],
        context: &TaskContext,
        mut on_chunk: impl FnMut(&LoadedRecords, Vec<(usize, ModelOutput)>),
    ) -> Result<(), TaskFailure> {
        let Self { model, weights_version, split, micro_batch_cells, pipeline, phase } = self;
        let chunk_size = (MAX_CHUNK_CELLS / *micro_batch_cells).clamp(1, MAX_CHUNK_SIZE) as usize;
        let encoder = model.get_encoder();
        let mut chunks = micro_batches.chunks(chunk_size);
        while let Some(group) = take_load_group(&mut chunks, |chunk| split.count_bases(&chunk.concat())) {
            let records = split.load_records(&group.concat().concat(), pipeline)?;
            let requests = group.into_iter().map(|chunk| {
                let micro_batches = chunk.iter().map(|record_indices| record_indices.to_vec()).enumerate().collect();
                (chunk, InputRequest { training_step: None, micro_batches })
            });
            let source =
                InputSource { encoder: &encoder, get_example: &|index| records.get_example(index), mutation_rate: 0.0 };
            let evaluate_chunk = |chunk: &[&[usize]], input: Result<Vec<MicroBatch>, Error>, _| {
                let list_ids = |index: usize| split.list_ids(chunk[index], pipeline);
                let outputs = input
                    .and_then(|encoded| model.evaluate(*weights_version, &encoded, context))
                    .map_err(|error| failure::from_micro_batch_error(error, phase, list_ids))?;
                let record_indices = chunk.iter().copied().flatten().copied();
                let outputs: Vec<(usize, ModelOutput)> = record_indices.zip(outputs.into_iter().flatten()).collect();
                if let Some(&(record_index, _)) = outputs.iter().find(|(_, output)| !output.loss.is_finite()) {
                    return Err(failure::from_non_finite_loss(phase, &split.list_ids(&[record_index], pipeline)));
                }
                on_chunk(&records, outputs);
                Ok(())
            };
            pipeline.run_requests(&source, requests, context, evaluate_chunk)?;
        }
        Ok(())
    }
}

/// Returns the metrics of one record for each of `decodings`, which have one blend and ascending thresholds. It decodes
/// once, because the pairs of a higher threshold are a prefix of those of a lower one.
fn score_thresholds(record: &Record, output: &ModelOutput, decodings: &[Decoding]) -> Vec<MetricSums> {
    let labelled_pairs = record.pairs.as_deref().unwrap_or_default();
    let scores = output.blend_scores(decodings[0].blend);
    let scored_pairs = decode_scored_pairs(record.sequence.as_bytes(), &scores, decodings[0].threshold);
    let is_correct: Vec<bool> =
        scored_pairs.iter().map(|(pair, _)| labelled_pairs.binary_search(pair).is_ok()).collect();
    let score_threshold = |decoding: &Decoding| {
        let predicted = scored_pairs.partition_point(|&(_, score)| score >= decoding.threshold);
        let correct = is_correct[..predicted].iter().filter(|&&is_correct| is_correct).count();
        let counts = PairCounts { correct, predicted, reference: labelled_pairs.len() };
        MetricSums::from_record(output.loss.into(), counts.f1(), counts.precision(), counts.recall())
    };
    decodings.iter().map(score_threshold).collect()
}
