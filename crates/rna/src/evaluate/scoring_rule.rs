//! The rules by which the literature counts a pair as correct.

use crate::Pair;
use crate::decode::can_pair;
use crate::metrics::PairCounts;

/// How a prediction is compared with its label. The default counts exact pairs, against the whole label.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct ScoringRule {
    /// The number of positions by which one of a pair's two bases may be shifted (Mathews 2019).
    pub tolerance: u32,
    /// Whether both structures are first reduced to their AU, GC and GU pairs.
    pub canonical_only: bool,
}

impl ScoringRule {
    /// Returns the `pairs` of `sequence` that are scored.
    pub(super) fn select_pairs(self, sequence: &[u8], pairs: &[Pair]) -> Vec<Pair> {
        let is_canonical = |&(i, j): &Pair| can_pair(sequence[i as usize], sequence[j as usize]);
        pairs.iter().copied().filter(|pair| !self.canonical_only || is_canonical(pair)).collect()
    }

    /// Returns the precision, the recall, the F1 and the MCC of two sorted lists of pairs.
    pub(super) fn compute_metrics(self, predicted: &[Pair], reference: &[Pair], length: usize) -> [f64; 4] {
        // With a tolerance, one pair can match several, so each side has its own count.
        let count_matches = |pairs: &[Pair], others: &[Pair]| PairCounts {
            correct: pairs.iter().filter(|&&pair| self.has_match(pair, others)).count(),
            predicted: predicted.len(),
            reference: reference.len(),
        };
        let (forward, backward) = (count_matches(predicted, reference), count_matches(reference, predicted));
        let (precision, recall) = (forward.precision(), backward.recall());
        let f1 = if forward == backward { forward.f1() } else { 2.0 * precision * recall / (precision + recall) };
        let mcc = PairCounts { correct: forward.correct.min(backward.correct), ..forward }.mcc(length);
        [precision, recall, f1, mcc]
    }

    fn has_match(self, (i, j): Pair, others: &[Pair]) -> bool {
        let list_neighbors = |index: u32| index.saturating_sub(self.tolerance)..=index + self.tolerance;
        let mut shifted_pairs = list_neighbors(i).map(|i| (i, j)).chain(list_neighbors(j).map(|j| (i, j)));
        shifted_pairs.any(|pair| others.binary_search(&pair).is_ok())
    }
}
