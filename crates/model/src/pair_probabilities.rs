//! A sequence's base-pair probabilities (McCaskill) in sparse form, and their cache.

use std::convert::Infallible;
use std::sync::Arc;

use quick_cache::Weighter;
use quick_cache::sync::{Cache, DefaultLifecycle};
use stemloop_core::architecture::EnergySet;
use stemloop_rna::partition_function::{MAX_SPAN, Parameters, compute_pair_probabilities};

use crate::output::{MIN_SCORE, PairScores};

/// Returns the parameters of `energies`.
pub fn get_parameters(energies: EnergySet) -> &'static Parameters {
    match energies {
        EnergySet::Turner2004 => Parameters::turner_2004(),
        EnergySet::Learned1 => Parameters::learned_1(),
    }
}

/// Like [`get_parameters`], for a sequence that is too long for a single pass.
pub(crate) fn get_long_range_parameters(energies: EnergySet) -> &'static Parameters {
    match energies {
        EnergySet::Turner2004 => Parameters::tempered_turner_2004(),
        // Fitting by likelihood has already weakened them.
        EnergySet::Learned1 => Parameters::learned_1(),
    }
}

/// The nonzero cells `i <= j` of [`compute_pair_probabilities`], stored without loss in compressed sparse rows.
#[derive(Debug)]
pub struct PairProbabilities {
    /// For each row, the index after its last cell.
    row_ends: Box<[u32]>,
    /// For each cell, `j - i`.
    spans: Box<[u16]>,
    values: Box<[f32]>,
}

const _: () = assert!(MAX_SPAN <= u16::MAX as usize);

impl PairProbabilities {
    pub(crate) fn compute(sequence: &[u8], energies: EnergySet) -> Self {
        Self::from_matrix(&compute_pair_probabilities(sequence, get_parameters(energies)), sequence.len(), MAX_SPAN)
    }

    /// Converts the cells of the dense `matrix` whose span is at most `max_span`, which must be less than 65,536.
    pub(crate) fn from_matrix(matrix: &[f32], length: usize, max_span: usize) -> Self {
        let mut row_ends = Vec::new();
        let mut spans = Vec::new();
        let mut values = Vec::new();
        for (i, row) in matrix.chunks(length).enumerate() {
            for (span, &value) in row[i..].iter().take(max_span + 1).enumerate().filter(|(_, value)| **value != 0.0) {
                spans.push(span as u16);
                values.push(value);
            }
            row_ends.push(values.len() as u32);
        }
        Self { row_ends: row_ends.into(), spans: spans.into(), values: values.into() }
    }

    /// Converts the sorted pairs `i < j` of a sequence of `length` bases, which must be at most 65,536. A base's
    /// probability of being unpaired is what those pairs leave.
    pub(crate) fn from_pairs(length: usize, pairs: &[(u32, u32, f32)]) -> Self {
        let mut unpaired = vec![1.0; length];
        for &(i, j, probability) in pairs {
            unpaired[i as usize] -= probability;
            unpaired[j as usize] -= probability;
        }
        let mut row_ends = Vec::new();
        let mut spans = Vec::new();
        let mut values = Vec::new();
        let mut pairs = pairs.iter().peekable();
        for (unpaired, row) in unpaired.into_iter().zip(0..) {
            spans.push(0);
            values.push(f32::max(unpaired, 0.0));
            while let Some(&(i, j, probability)) = pairs.next_if(|pair| pair.0 == row) {
                spans.push(u16::try_from(j - i).expect("`length` is at most 65,536"));
                values.push(probability);
            }
            row_ends.push(values.len() as u32);
        }
        Self { row_ends: row_ends.into(), spans: spans.into(), values: values.into() }
    }

    /// Writes both triangles into a zeroed `matrix` whose rows have `row_stride` cells.
    pub fn write_dense(&self, matrix: &mut [f32], row_stride: usize) {
        self.iter_cells().for_each(|(i, j, value)| {
            matrix[i * row_stride + j] = value;
            matrix[j * row_stride + i] = value;
        });
    }

    /// Returns the pairs whose probability is at least [`MIN_SCORE`].
    pub fn list_likely_pairs(&self) -> PairScores {
        let likely_cells = self.iter_cells().filter(|&(i, j, value)| i < j && value >= MIN_SCORE);
        likely_cells.map(|(i, j, value)| (i as u32, j as u32, value)).collect()
    }

    /// Returns for each base whether it is in a pair that has at least `min_probability` and is not in
    /// `labelled_pairs`.
    pub(crate) fn mark_competing_bases(&self, labelled_pairs: &[(u32, u32)], min_probability: f32) -> Vec<bool> {
        let mut is_competing = vec![false; self.row_ends.len()];
        self.iter_cells().filter(|&(i, j, value)| value >= min_probability && i < j).for_each(|(i, j, _)| {
            if !labelled_pairs.contains(&(i as u32, j as u32)) {
                is_competing[i] = true;
                is_competing[j] = true;
            }
        });
        is_competing
    }

    fn iter_cells(&self) -> impl Iterator<Item = (usize, usize, f32)> {
        let row_starts = [&0].into_iter().chain(&self.row_ends);
        row_starts.zip(&self.row_ends).enumerate().flat_map(|(i, (&start, &end))| {
            let cells = start as usize..end as usize;
            let row = self.spans[cells.clone()].iter().zip(&self.values[cells]);
            row.map(move |(&span, &value)| (i, i + usize::from(span), value))
        })
    }
}

type CacheKey = (Vec<u8>, EnergySet);

/// Probabilities by sequence and energies, shared by epochs, validation, stages and trials.
pub(crate) struct ProbabilityCache(Cache<CacheKey, Arc<PairProbabilities>, ByteWeighter>);

impl ProbabilityCache {
    pub fn new(capacity_bytes: u64) -> Self {
        /// The entry of a sequence of about 150 bases. It only sizes the hash table.
        const TYPICAL_ENTRY_BYTES: u64 = 32 << 10;
        let entry_count = (capacity_bytes / TYPICAL_ENTRY_BYTES).max(1) as usize;
        // With one shard, a single entry can use all of the capacity.
        let mut options = quick_cache::OptionsBuilder::new();
        options.shards(1).estimated_items_capacity(entry_count).weight_capacity(capacity_bytes);
        let options = options.build().expect("both capacities are set");
        Self(Cache::with_options(options, ByteWeighter, Default::default(), DefaultLifecycle::default()))
    }

    /// Concurrent calls for one sequence compute it once.
    pub fn get_or_compute(&self, sequence: &[u8], energies: EnergySet) -> Arc<PairProbabilities> {
        let compute_entry = || Ok::<_, Infallible>(Arc::new(PairProbabilities::compute(sequence, energies)));
        let Ok(probabilities) = self.0.get_or_insert_with(&(sequence.to_vec(), energies), compute_entry);
        probabilities
    }
}

#[derive(Clone)]
struct ByteWeighter;

impl Weighter<CacheKey, Arc<PairProbabilities>> for ByteWeighter {
    fn weight(&self, (sequence, _): &CacheKey, probabilities: &Arc<PairProbabilities>) -> u64 {
        /// The entry itself and the headers of its five allocations.
        const OVERHEAD_BYTES: usize = 256;
        let PairProbabilities { row_ends, spans, values } = &**probabilities;
        let payload_bytes = size_of_val(&**row_ends) + size_of_val(&**spans) + size_of_val(&**values);
        (OVERHEAD_BYTES + sequence.len() + payload_bytes) as u64
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::random::RngKey;

    fn draw_sequence(seed: u64, length: usize) -> Vec<u8> {
        (0..length as u64).map(|index| b"ACGU"[RngKey::new(seed).draw_u64(index) as usize % 4]).collect()
    }

    #[test]
    fn sparse_form_is_lossless() {
        for length in [1, 5, 80, MAX_SPAN + 20] {
            let sequence = draw_sequence(1, length);
            let mut matrix = vec![0.0; length * length];
            PairProbabilities::compute(&sequence, EnergySet::Turner2004).write_dense(&mut matrix, length);
            assert!(matrix == compute_pair_probabilities(&sequence, Parameters::turner_2004()), "length {length}");
        }
    }

    #[test]
    fn cache_reuses_entries_within_its_capacity() {
        const CAPACITY_BYTES: u64 = 64 << 10;
        let cache = ProbabilityCache::new(CAPACITY_BYTES);
        let first = cache.get_or_compute(&draw_sequence(0, 60), EnergySet::Turner2004);
        assert!(Arc::ptr_eq(&first, &cache.get_or_compute(&draw_sequence(0, 60), EnergySet::Turner2004)));
        assert_ne!(first.values, cache.get_or_compute(&draw_sequence(0, 60), EnergySet::Learned1).values);
        for seed in 1..100 {
            cache.get_or_compute(&draw_sequence(seed, 60), EnergySet::Turner2004);
            assert!(cache.0.weight() <= CAPACITY_BYTES);
        }
        assert!((8..20).contains(&cache.0.len()), "{} entries", cache.0.len());
    }
}
