//! Evaluates predictions against labels. Every metric is a mean over sequences, with a bootstrap confidence interval.

mod bootstrap;
mod matching;
mod scoring_rule;

use std::collections::BTreeMap;

use rayon::prelude::*;
use serde::Serialize;

pub use bootstrap::BootstrapConfig;
pub use matching::{MatchError, MatchedPredictions, match_predictions};
pub use scoring_rule::ScoringRule;

#[cfg(doc)]
use crate::metrics::PairCounts;
use crate::pseudoknot::find_crossing_pairs;
use crate::{Pair, Record, decode};

/// The maximum length of each length group except the last.
const LENGTH_GROUP_BOUNDS: [usize; 5] = [64, 128, 256, 512, 1024];

/// The result of [`evaluate_predictions`].
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Evaluation {
    /// The metrics over all labels.
    #[serde(flatten)]
    pub all: GroupMetrics,
    /// The number of labels without a prediction. They score 0.
    #[serde(rename = "missing")]
    pub missing_count: usize,
    /// The number of predictions with a pair that [`decode::is_allowed_pair`] rejects. They are scored unchanged.
    #[serde(rename = "invalid")]
    pub invalid_count: usize,
    /// The metrics of each family, by [`Record::family_name`].
    pub families: BTreeMap<String, GroupMetrics>,
    /// The metrics of each length range that has a label, in ascending order.
    pub lengths: Vec<LengthGroup>,
    /// The metrics of the crossing pairs, over the labels that have any.
    pub pseudoknots: Option<GroupMetrics>,
}

/// The metrics of the sequences in one length range.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct LengthGroup {
    /// The inclusive lower bound, in bases.
    #[serde(rename = "min")]
    pub min_length: usize,
    /// The inclusive upper bound, in bases, or `None` for the last range.
    #[serde(rename = "max")]
    pub max_length: Option<usize>,
    /// The metrics of the range.
    #[serde(flatten)]
    pub metrics: GroupMetrics,
}

/// The metrics of a set of sequences.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct GroupMetrics {
    /// The number of sequences.
    #[serde(rename = "records")]
    pub record_count: usize,
    /// The mean of each metric over the sequences.
    #[serde(flatten)]
    pub mean: Metrics<f64>,
    /// The 95% confidence interval of each mean: the 2.5th and 97.5th percentiles of the resampled means.
    pub interval: Metrics<[f64; 2]>,
}

/// One value for each metric of [`PairCounts`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
pub struct Metrics<T> {
    /// See [`PairCounts::precision`].
    pub precision: T,
    /// See [`PairCounts::recall`].
    pub recall: T,
    /// See [`PairCounts::f1`].
    pub f1: T,
    /// See [`PairCounts::mcc`].
    pub mcc: T,
}

impl<T> From<[T; 4]> for Metrics<T> {
    fn from([precision, recall, f1, mcc]: [T; 4]) -> Self {
        Metrics { precision, recall, f1, mcc }
    }
}

/// Scores `predictions`, which has one entry per label in the same order. A label without a structure counts as
/// unpaired.
pub fn evaluate_predictions(
    labels: &[Record],
    predictions: &[Option<Vec<Pair>>],
    rule: ScoringRule,
    bootstrap: BootstrapConfig,
) -> Evaluation {
    assert_eq!(labels.len(), predictions.len(), "`predictions` must have one entry per label");
    let mut all_samples = Vec::new();
    let mut pseudoknot_samples = Vec::new();
    let mut samples_by_family: BTreeMap<&str, Vec<Sample>> = BTreeMap::new();
    let mut samples_by_length: BTreeMap<usize, Vec<Sample>> = BTreeMap::new();
    let mut invalid_count = 0;
    for (label, prediction) in labels.iter().zip(predictions) {
        let sequence = label.sequence.as_bytes();
        let length = sequence.len();
        let reference = rule.select_pairs(sequence, label.pairs.as_deref().unwrap_or_default());
        let scored_pairs = rule.select_pairs(sequence, prediction.as_deref().unwrap_or_default());
        let sample = prediction.as_ref().map_or([0.0; 4], |_| rule.compute_metrics(&scored_pairs, &reference, length));
        all_samples.push(sample);
        samples_by_family.entry(label.family_name()).or_default().push(sample);
        let group_index = LENGTH_GROUP_BOUNDS.partition_point(|&bound| bound < length);
        samples_by_length.entry(group_index).or_default().push(sample);

        let predicted = prediction.as_deref().unwrap_or_default();
        invalid_count += usize::from(predicted.iter().any(|&pair| !decode::is_allowed_pair(sequence, pair)));
        let crossing_pairs = find_crossing_pairs(&reference);
        if !crossing_pairs.is_empty() {
            pseudoknot_samples.push(rule.compute_metrics(&find_crossing_pairs(&scored_pairs), &crossing_pairs, length));
        }
    }

    let build_length_group = |(group_index, samples): (usize, Vec<Sample>)| LengthGroup {
        min_length: group_index.checked_sub(1).map_or(0, |previous| LENGTH_GROUP_BOUNDS[previous]) + 1,
        max_length: LENGTH_GROUP_BOUNDS.get(group_index).copied(),
        metrics: bootstrap.summarize_samples(&samples),
    };
    Evaluation {
        all: bootstrap.summarize_samples(&all_samples),
        missing_count: predictions.iter().filter(|pairs| pairs.is_none()).count(),
        invalid_count,
        families: samples_by_family
            .par_iter()
            .map(|(&name, samples)| (name.to_owned(), bootstrap.summarize_samples(samples)))
            .collect(),
        lengths: samples_by_length.into_iter().map(build_length_group).collect(),
        pseudoknots: (!pseudoknot_samples.is_empty()).then(|| bootstrap.summarize_samples(&pseudoknot_samples)),
    }
}

/// The metrics of one sequence, in the order of the fields of [`Metrics`].
type Sample = [f64; 4];
