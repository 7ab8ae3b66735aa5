//! Selects the test records with the best, the median and the worst F1, and predicts their structures for display.

use stemloop_core::decoding::Decoding;
use stemloop_core::protocol::{MetricSums, TaskFailure};
use stemloop_core::sample_predictions::{Quantile, SamplePrediction, SamplePredictions};
use stemloop_model::TaskContext;
use stemloop_rna::decode::decode_structure;
use stemloop_rna::pseudoknot::find_crossing_pairs;

use crate::evaluation::SplitEvaluator;

/// The fixed-point representation of an F1 of 1. Ranks exchange F1 values through an integer all-reduce.
const F1_SCALE: f64 = 1e6;
/// Bounds the size of a sample's `pair_scores`, even for an untrained model.
const MAX_SCORES_PER_BASE: usize = 8;

/// Returns the F1 of one record in fixed point.
pub(crate) fn quantize_f1(sums: &MetricSums) -> i32 {
    sums.to_scores().map_or(0, |scores| (scores.f1 * F1_SCALE).round() as i32)
}

/// `f1_by_record` has the [`quantize_f1`] of every record of the evaluator's split, and is not empty.
pub(crate) fn predict_samples(
    evaluator: &mut SplitEvaluator,
    f1_by_record: &[i32],
    decoding: Decoding,
    context: &TaskContext,
) -> Result<SamplePredictions, TaskFailure> {
    let split = evaluator.split;
    let mut by_f1: Vec<usize> = (0..f1_by_record.len()).collect();
    // Among records with equal F1, the longer one is the more informative.
    by_f1.sort_by_key(|&index| (f1_by_record[index], split.lengths[index]));
    let last = by_f1.len() - 1;
    let mut selected =
        vec![(Quantile::Best, by_f1[last]), (Quantile::Median, by_f1[last / 2]), (Quantile::Worst, by_f1[0])];
    if by_f1.len() < 3 {
        selected.remove(1);
        selected.truncate(by_f1.len());
    }

    let micro_batches: Vec<&[usize]> = selected.iter().map(|(_, index)| std::slice::from_ref(index)).collect();
    let records = split.load_records(&micro_batches.concat(), evaluator.pipeline)?;
    let mut outputs = Vec::new();
    evaluator.compute_outputs(&micro_batches, context, |_, chunk| outputs.extend(chunk))?;

    let mut samples = Vec::new();
    for (&(quantile, _), (record_index, output)) in selected.iter().zip(outputs) {
        let record = records.get_record(record_index);
        let mut scores = output.blend_scores(decoding.blend);
        let predicted_pairs = decode_structure(record.sequence.as_bytes(), &scores, decoding.threshold);
        let labelled_pairs = record.pairs.clone().unwrap_or_default();
        scores.sort_by(|(.., a), (.., b)| b.total_cmp(a));
        scores.truncate(MAX_SCORES_PER_BASE * record.sequence.len());
        samples.push(SamplePrediction {
            quantile,
            id: record.id.clone(),
            family: record.family.clone(),
            sequence: record.sequence.clone(),
            f1: f64::from(f1_by_record[record_index]) / F1_SCALE,
            pseudoknot_pairs: [find_crossing_pairs(&labelled_pairs), find_crossing_pairs(&predicted_pairs)],
            labelled_pairs,
            predicted_pairs,
            pair_scores: scores.into_iter().map(|(i, j, score)| (i, j, (100.0 * score).round() as u8)).collect(),
        });
    }
    Ok(SamplePredictions(samples))
}
