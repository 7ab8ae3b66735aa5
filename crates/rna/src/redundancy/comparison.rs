//! Decides whether two sequences are near-duplicates.

use std::cell::OnceCell;

use super::kmer_index::KmerIndex;
use super::{UNKNOWN_BASE, align};

/// A short sequence matches part of a long one by chance. With fewer identical bases than this, the threshold must
/// therefore hold for the longer sequence too.
pub const MIN_IDENTICAL_BASES: usize = 24;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Strand {
    Forward,
    Reverse,
}

impl Strand {
    pub const BOTH: [Self; 2] = [Self::Forward, Self::Reverse];
}

pub struct EncodedSequence {
    /// The forward strand and then the reverse strand, with A, C, G and U as 0 to 3, and any other base as
    /// `UNKNOWN_BASE`.
    codes: Box<[u8]>,
    pub known_base_count: usize,
}

impl EncodedSequence {
    pub fn new(sequence: &str) -> Self {
        const CODES: [u8; 256] = {
            let mut codes = [UNKNOWN_BASE; 256];
            codes[b'A' as usize] = 0;
            codes[b'C' as usize] = 1;
            codes[b'G' as usize] = 2;
            codes[b'U' as usize] = 3;
            codes
        };
        let forward = sequence.bytes().map(|base| CODES[usize::from(base)]);
        let reverse = forward.clone().rev().map(|code| if code == UNKNOWN_BASE { code } else { 3 - code });
        let known_base_count = forward.clone().filter(|&code| code != UNKNOWN_BASE).count();
        Self { codes: forward.chain(reverse).collect(), known_base_count }
    }

    pub fn get_codes(&self, strand: Strand) -> &[u8] {
        let length = self.codes.len() / 2;
        &self.codes[strand as usize * length..][..length]
    }
}

pub fn count_bases(sequences: &[&EncodedSequence]) -> usize {
    sequences.iter().map(|sequence| sequence.known_base_count).sum()
}

/// A sequence that is compared with several others.
pub struct Query<'a> {
    sequence: &'a EncodedSequence,
    identity_threshold: f64,
    /// For each strand.
    kmers: [OnceCell<KmerIndex>; 2],
}

impl<'a> Query<'a> {
    pub fn new(sequence: &'a EncodedSequence, identity_threshold: f64) -> Self {
        Self { sequence, identity_threshold, kmers: Default::default() }
    }

    /// Whether `strand` of the query is a near-duplicate of the forward strand of `target`.
    pub fn matches(&self, strand: Strand, target: &EncodedSequence) -> bool {
        // The tolerance keeps 0.8 * 60 from rounding up to 49.
        let apply_threshold = |base_count: usize| (self.identity_threshold * base_count as f64 - 1e-9).ceil() as usize;
        let min_length = self.sequence.known_base_count.min(target.known_base_count);
        let max_length = self.sequence.known_base_count.max(target.known_base_count);
        let required_count =
            apply_threshold(min_length).max(apply_threshold(max_length).min(MIN_IDENTICAL_BASES)).max(1);
        let query = self.sequence.get_codes(strand);
        let target = target.get_codes(Strand::Forward);
        required_count <= min_length
            && self.kmers[strand as usize]
                .get_or_init(|| KmerIndex::new(query))
                .select_band(target, min_length, required_count)
                .filter(|band| align::bound_identical_bases(query, target, band) >= required_count)
                .is_some_and(|band| align::count_identical_bases(query, target, band) >= required_count)
    }
}
