//! Finds near-duplicate sequences, following CD-HIT-EST (Li and Godzik 2006).
//!
//! Two sequences are near-duplicates if, on either strand, their alignment has identical bases for at least the
//! fraction `identity_threshold` of the shorter sequence. Seed indexes propose candidate pairs, and a banded alignment
//! verifies them. No result depends on the number of threads.

mod align;
mod comparison;
mod kmer_index;
mod seed_index;
mod seeds;
mod window;

use std::cmp::Reverse;
use std::collections::{BTreeSet, HashSet};
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use rayon::prelude::*;

use comparison::{EncodedSequence, Query, Strand, count_bases};
use seed_index::{Candidate, SeedIndex};
use seeds::{Seed, plan_passes};

/// The lowest supported identity threshold. Below it, unrelated RNA matches too often for the index to be selective.
pub const MIN_IDENTITY: f64 = 0.75;

/// The number of seed matches that a pair at the threshold can expect. Leak detection is the more sensitive.
const DEDUPLICATION_MATCH_COUNT: f64 = 16.0;
const LEAK_DETECTION_MATCH_COUNT: f64 = 24.0;
/// The most bases in one index, which then takes 2.5 GiB.
const MAX_INDEXED_BASES: usize = 1 << 27;
/// A set in which a lookup reads more entries has so many similar sequences that it is divided.
const MAX_LOOKUP_SIZE: usize = 32;
/// A set of at most this many sequences is never divided.
const MAX_UNDIVIDED_COUNT: usize = 16;
/// The code of any base other than A, C, G and U. It matches no base, and does not count towards the length.
const UNKNOWN_BASE: u8 = 4;

/// Returns, for each sequence, whether to keep it so that no two kept sequences are near-duplicates. Longer sequences
/// take precedence, and then earlier ones.
pub fn select_representatives(sequences: &[&str], identity_threshold: f64) -> Vec<bool> {
    let mut seen = HashSet::new();
    let mut order: Vec<usize> = (0..sequences.len()).filter(|&index| seen.insert(sequences[index])).collect();
    order.sort_by_key(|&index| Reverse(sequences[index].len()));
    let encoded: Vec<EncodedSequence> = order.par_iter().map(|&index| EncodedSequence::new(sequences[index])).collect();
    let mut is_kept = vec![false; sequences.len()];
    for (index, is_selected) in order.into_iter().zip(select_in_order(&Vec::from_iter(&encoded), identity_threshold)) {
        is_kept[index] = is_selected;
    }
    is_kept
}

/// Returns, for each of `sequences`, whether it has no near-duplicate in `references`. If `identity_threshold` is
/// `None`, only exact duplicates count.
pub fn find_non_redundant(sequences: &[&str], references: &[&str], identity_threshold: Option<f64>) -> Vec<bool> {
    let references: BTreeSet<&str> = references.iter().copied().collect();
    let mut is_unique: Vec<bool> = sequences.iter().map(|sequence| !references.contains(sequence)).collect();
    let Some(threshold) = identity_threshold.filter(|_| !references.is_empty() && is_unique.contains(&true)) else {
        return is_unique;
    };
    let remaining: Vec<usize> = (0..sequences.len()).filter(|&index| is_unique[index]).collect();
    let queries: Vec<_> = remaining.par_iter().map(|&index| EncodedSequence::new(sequences[index])).collect();
    let references: Vec<_> = references.par_iter().map(|reference| EncodedSequence::new(reference)).collect();
    let is_redundant =
        mark_redundant(&Vec::from_iter(&queries), &Vec::from_iter(&references), threshold, LEAK_DETECTION_MATCH_COUNT);
    for (index, is_redundant) in remaining.into_iter().zip(is_redundant) {
        is_unique[index] = !is_redundant;
    }
    is_unique
}

/// Compares two sequences by alignment, without the seed index, which can miss a pair at the threshold.
pub fn are_near_duplicates(a: &str, b: &str, identity_threshold: f64) -> bool {
    let [a, b] = [a, b].map(EncodedSequence::new);
    let query = Query::new(&a, identity_threshold);
    Strand::BOTH.into_iter().any(|strand| query.matches(strand, &b))
}

/// Returns, for each of `sequences`, whether no earlier one that is selected is its near-duplicate.
fn select_in_order(sequences: &[&EncodedSequence], identity_threshold: f64) -> Vec<bool> {
    if let Some(candidates) = list_later_candidates(sequences, identity_threshold) {
        let mut is_selected = vec![true; sequences.len()];
        for (index, candidates) in candidates.into_iter().enumerate() {
            if is_selected[index] {
                let query = Query::new(sequences[index], identity_threshold);
                for (later_index, strand) in candidates {
                    let is_later_selected = &mut is_selected[later_index as usize];
                    *is_later_selected = *is_later_selected && !query.matches(strand, sequences[later_index as usize]);
                }
            }
        }
        return is_selected;
    }
    let (first_half, second_half) = sequences.split_at(sequences.len() / 2);
    let mut is_selected = select_in_order(first_half, identity_threshold);
    let representatives: Vec<_> =
        first_half.iter().zip(&is_selected).filter(|(_, is_selected)| **is_selected).map(|pair| *pair.0).collect();
    let is_redundant = mark_redundant(second_half, &representatives, identity_threshold, DEDUPLICATION_MATCH_COUNT);
    let remaining: Vec<_> =
        second_half.iter().zip(&is_redundant).filter(|(_, is_redundant)| !**is_redundant).map(|pair| *pair.0).collect();
    let mut is_remaining_selected = select_in_order(&remaining, identity_threshold).into_iter();
    is_selected
        .extend(is_redundant.iter().map(|is_redundant| !is_redundant && is_remaining_selected.next() == Some(true)));
    is_selected
}

/// Returns, for each of `sequences`, the later ones that may be its near-duplicates. They are in descending order of
/// length. Returns `None` if there would be too many candidates, or if the index would be too large.
fn list_later_candidates(sequences: &[&EncodedSequence], identity_threshold: f64) -> Option<Vec<Vec<(u32, Strand)>>> {
    let is_divisible = sequences.len() > MAX_UNDIVIDED_COUNT;
    if is_divisible && count_bases(sequences) > MAX_INDEXED_BASES {
        return None;
    }
    let candidate_lists: Vec<Mutex<Vec<_>>> = sequences.iter().map(|_| Mutex::default()).collect();
    let lengths = sequences.iter().map(|sequence| sequence.known_base_count).collect();
    for pass in plan_passes(lengths, usize::MAX, identity_threshold, DEDUPLICATION_MATCH_COUNT) {
        let indices = list_indices_up_to(sequences, pass.max_length);
        let index = SeedIndex::new(&select_sequences(sequences, &indices), pass.seed, count_bases(sequences));
        if is_divisible && index.compute_mean_lookup_size() > MAX_LOOKUP_SIZE {
            return None;
        }
        let query_indices = list_indices_up_to(sequences, pass.get_max_partner_length());
        let is_later = |candidate: Candidate| {
            indices[candidate.target_index as usize] > query_indices[candidate.query_index as usize]
        };
        index.find_candidates(&select_sequences(sequences, &query_indices), &is_later, &|candidates| {
            let list = &candidate_lists[query_indices[candidates[0].query_index as usize]];
            let mut list = list.lock().expect("no thread panics while it holds the lock");
            list.extend(candidates.iter().map(|found| (indices[found.target_index as usize] as u32, found.strand)));
            list.sort_unstable();
            list.dedup();
        });
    }
    candidate_lists.into_iter().map(|list| list.into_inner().ok()).collect()
}

/// Returns, for each of `queries`, whether it has a near-duplicate in `references`.
fn mark_redundant(
    queries: &[&EncodedSequence],
    references: &[&EncodedSequence],
    identity_threshold: f64,
    required_match_count: f64,
) -> Vec<bool> {
    let search = Search { queries, identity_threshold, is_redundant: queries.iter().map(|_| false.into()).collect() };
    let lengths = queries.iter().chain(references).map(|sequence| sequence.known_base_count).collect();
    let max_indexed_bases = count_bases(queries).min(count_bases(references));
    for pass in plan_passes(lengths, max_indexed_bases, identity_threshold, required_match_count) {
        let get_references = |max_length| select_sequences(references, &list_indices_up_to(references, max_length));
        let max_partner_length = pass.get_max_partner_length();
        let (short_indices, long_indices): (Vec<usize>, Vec<usize>) = list_indices_up_to(queries, max_partner_length)
            .into_iter()
            .filter(|&index| !search.is_redundant[index].load(Relaxed))
            .partition(|&index| queries[index].known_base_count <= pass.max_length);
        search.compare_sets(&short_indices, &get_references(max_partner_length), pass.seed);
        search.compare_sets(&long_indices, &get_references(pass.max_length), pass.seed);
    }
    search.is_redundant.into_iter().map(AtomicBool::into_inner).collect()
}

/// The state of [`mark_redundant`].
struct Search<'a> {
    queries: &'a [&'a EncodedSequence],
    identity_threshold: f64,
    is_redundant: Vec<AtomicBool>,
}

impl Search<'_> {
    /// Marks the queries at `indices` that have a near-duplicate in `references` with a match of `seed`. It indexes the
    /// smaller of the two sets.
    fn compare_sets(&self, indices: &[usize], references: &[&EncodedSequence], seed: Seed) {
        let queries = select_sequences(self.queries, indices);
        let indexes_queries = count_bases(&queries) < count_bases(references);
        let (indexed, scanned) = if indexes_queries { (&queries[..], references) } else { (references, &queries[..]) };
        let chunk_count = count_bases(indexed).div_ceil(MAX_INDEXED_BASES);
        for chunk_index in 0..chunk_count {
            // Every `chunk_count`-th sequence, so that the chunks of a sorted set have similar sizes.
            let chunk: Vec<_> = indexed.iter().copied().skip(chunk_index).step_by(chunk_count).collect();
            let index = SeedIndex::new(&chunk, seed, count_bases(scanned));
            let get_flag = |Candidate { query_index, target_index, .. }| {
                let position = if indexes_queries {
                    target_index as usize * chunk_count + chunk_index
                } else {
                    query_index as usize
                };
                &self.is_redundant[indices[position]]
            };
            let is_needed = |candidate| !get_flag(candidate).load(Relaxed);
            index.find_candidates(scanned, &is_needed, &|candidates| {
                let query = Query::new(scanned[candidates[0].query_index as usize], self.identity_threshold);
                for &candidate in candidates {
                    if is_needed(candidate) && query.matches(candidate.strand, chunk[candidate.target_index as usize]) {
                        get_flag(candidate).store(true, Relaxed);
                    }
                }
            });
        }
    }
}

fn list_indices_up_to(sequences: &[&EncodedSequence], max_length: usize) -> Vec<usize> {
    (0..sequences.len()).filter(|&index| sequences[index].known_base_count <= max_length).collect()
}

fn select_sequences<'a>(sequences: &[&'a EncodedSequence], indices: &[usize]) -> Vec<&'a EncodedSequence> {
    indices.iter().map(|&index| sequences[index]).collect()
}
