//! Plans the passes of a search, each with its own spaced seed.
//!
//! A larger set needs a seed with more bases, or random matches would take quadratic time. Such a seed also matches a
//! near-duplicate less often, so passes are added until every sequence expects enough matches. Only the shortest
//! sequences need the last passes.

use std::sync::OnceLock;

use super::MIN_IDENTITY;
use super::comparison::MIN_IDENTICAL_BASES;

/// The number of bases that are compared around a seed.
pub const WINDOW_LENGTH: u32 = u32::BITS;
const MIN_WEIGHT: usize = 6;
const MAX_WEIGHT: usize = 13;
/// The number of random matches per lookup at which a seed gets one more base.
const MAX_RANDOM_MATCH_COUNT: usize = 3;
/// Passes are planned for at most this identity, so that insertions are tolerated at any threshold.
const MAX_PLANNED_IDENTITY: f64 = 0.8;

/// The positions in a window that must be identical.
#[derive(Clone, Copy)]
pub struct Seed {
    /// One bit per position.
    pub mask: u32,
}

impl Seed {
    /// Returns seed `index` of those with `weight` bases, centered in the window.
    fn new(weight: usize, index: usize) -> Self {
        static MASKS: [OnceLock<Vec<u32>>; MAX_WEIGHT + 1] = [const { OnceLock::new() }; _];
        let masks = MASKS[weight].get_or_init(|| list_masks(weight));
        let mask = masks[index % masks.len()];
        Self { mask: mask << (mask.leading_zeros() / 2) }
    }

    /// The number of bases from the seed's first to its last.
    pub fn get_span(self) -> usize {
        (self.mask >> self.mask.trailing_zeros()).bit_width() as usize
    }
}

/// Lists the masks with `weight` bits in a span of one and a half times that, in a fixed pseudorandom order. The first
/// omits a residue modulo every period from 5 to its span, if any mask does, so that evenly spaced substitutions cannot
/// affect it at every position.
fn list_masks(weight: usize) -> Vec<u32> {
    let span = (3 * weight).div_ceil(2);
    let masks = (1u32 << (span - 1) | 1..1 << span).step_by(2);
    let mut masks: Vec<u32> = masks.filter(|mask| mask.count_ones() as usize == weight).collect();
    masks.sort_unstable_by_key(|mask| mask.wrapping_mul(0x9e37_79b9));
    let omits_residue = |mask: u32, period: usize| {
        (0..period).any(|residue| (residue..span).step_by(period).all(|offset| mask >> offset & 1 == 0))
    };
    let first = masks.iter().position(|&mask| (5..=span).all(|period| omits_residue(mask, period)));
    masks.swap(0, first.unwrap_or(0));
    masks
}

/// One search for the pairs whose shorter sequence has at most `max_length` known bases.
pub struct Pass {
    pub seed: Seed,
    pub max_length: usize,
}

impl Pass {
    /// The length of the longest sequence that can be in such a pair.
    pub fn get_max_partner_length(&self) -> usize {
        if self.max_length < MIN_IDENTICAL_BASES {
            (self.max_length as f64 / MIN_IDENTITY) as usize
        } else {
            usize::MAX
        }
    }
}

/// Returns passes in which a pair at `identity_threshold` expects `required_match_count` seed matches. `lengths` are
/// those of all sequences, of which at most `max_indexed_bases` bases are indexed at once.
pub fn plan_passes(
    mut lengths: Vec<usize>,
    max_indexed_bases: usize,
    identity_threshold: f64,
    required_match_count: f64,
) -> Vec<Pass> {
    /// A shorter sequence has no seed, and matches only an equal one.
    const MIN_LENGTH: usize = 5;
    let identity = identity_threshold.min(MAX_PLANNED_IDENTITY);
    lengths.retain(|&length| length >= MIN_LENGTH);
    lengths.sort_unstable();
    let mut passes: Vec<Pass> = Vec::new();
    while let Some(&max_length) = lengths.last() {
        let base_count = lengths.iter().sum::<usize>().min(max_indexed_bases);
        let weight = (base_count / MAX_RANDOM_MATCH_COUNT).bit_width().div_ceil(2) as usize;
        let weight = weight.clamp(MIN_WEIGHT, MAX_WEIGHT).min(max_length * 2 / 5);
        let earlier_count = passes.iter().filter(|pass| pass.seed.mask.count_ones() as usize == weight).count();
        passes.push(Pass { seed: Seed::new(weight, earlier_count), max_length });
        let estimate_match_count = |length: usize| {
            let estimate_for_seed = |seed: Seed| {
                (length + 1).saturating_sub(seed.get_span()) as f64 * libm::pow(identity, seed.mask.count_ones().into())
            };
            passes.iter().map(|pass| estimate_for_seed(pass.seed)).sum::<f64>()
        };
        lengths.truncate(lengths.partition_point(|&length| estimate_match_count(length) < required_match_count));
    }
    passes
}
