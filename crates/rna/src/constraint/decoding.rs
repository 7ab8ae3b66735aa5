//! Applies a constraint to pair scores, and decodes them to a structure that satisfies it.

use super::matching::Matching;
use super::{ConstraintError, FoldingConstraint};
use crate::Pair;
use crate::decode::decode_structure;
use crate::dot_bracket::limit_bracket_levels;
use crate::record::build_partner_table;

type ScoredPair = (u32, u32, f32);

impl FoldingConstraint {
    /// Returns `scores` without the pairs that are excluded, sorted by `(i, j)`. A forced pair scores 1. Any other pair
    /// with a base that must be paired scores at least its entry in the constrained base-pair `probabilities`.
    pub fn adjust_scores(&self, mut scores: Vec<ScoredPair>, probabilities: &[ScoredPair]) -> Vec<ScoredPair> {
        scores.extend(probabilities.iter().filter(|pair| self.has_required_base(pair)));
        scores.extend(self.forced_pairs.iter().map(|&(i, j)| (i, j, 1.0)));
        scores.retain(|&(i, j, _)| self.allows_pair(i as usize, j as usize));
        scores.sort_unstable_by(|a, b| (a.0, a.1).cmp(&(b.0, b.1)).then(b.2.total_cmp(&a.2)));
        scores.dedup_by_key(|&mut (i, j, _)| (i, j));
        scores
    }

    /// Like [`decode_structure`], for the result of [`Self::adjust_scores`]. The bases that must be paired select their
    /// partners first, whatever the threshold. Dot-bracket notation can express the result.
    pub fn decode_structure(
        &self,
        sequence: &[u8],
        scores: &[ScoredPair],
        threshold: f32,
    ) -> Result<Vec<Pair>, ConstraintError> {
        let required_scores: Vec<_> = scores.iter().copied().filter(|pair| self.has_required_base(pair)).collect();
        let mut pairs = decode_structure(sequence, &required_scores, 0.0);
        let partners = build_partner_table(sequence.len(), &pairs);
        let is_available = |&(i, j, _): &ScoredPair| partners[i as usize].or(partners[j as usize]).is_none();
        let remaining_scores: Vec<_> = scores.iter().copied().filter(is_available).collect();
        pairs.extend(decode_structure(sequence, &remaining_scores, threshold));
        let pairs = limit_bracket_levels(sequence.len(), Matching::new(self, sequence, &pairs).pair_required_bases()?);
        if self.is_satisfied_by(&pairs) { Ok(pairs) } else { Err(ConstraintError::TooComplex) }
    }

    fn has_required_base(&self, &(i, j, _): &ScoredPair) -> bool {
        self.requires_partner(i as usize) || self.requires_partner(j as usize)
    }
}
