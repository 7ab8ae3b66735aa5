//! The 32 bases around each position of a seed in a sequence.

use super::UNKNOWN_BASE;
use super::seeds::{Seed, WINDOW_LENGTH};

/// Equal windows are removed only from sequences that have more windows than this.
const MAX_UNSORTED_WINDOW_COUNT: usize = 1024;

/// [`WINDOW_LENGTH`] bases of a sequence.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Window {
    /// The high bits of the codes in the upper half, and the low bits in the lower half.
    planes: u64,
    /// The positions that are inside the sequence and have a known base.
    known_mask: u32,
    /// Twice the index of the sequence, plus its strand.
    pub strand_id: u32,
}

impl Window {
    /// Returns a hash of the bases at the positions of `seed`, whose high bits are uniform.
    #[inline(always)]
    pub fn hash_seed(&self, seed: Seed) -> u64 {
        let key = self.planes & (u64::from(seed.mask) << WINDOW_LENGTH | u64::from(seed.mask));
        (key ^ key >> 29).wrapping_mul(0x9e37_79b9_7f4a_7c15)
    }

    /// Whether `seed` is identical, and so are five eighths of the other positions that both windows have. About one
    /// in 2,000 random matches of the seed passes.
    #[inline(always)]
    pub fn matches(&self, other: &Self, seed: Seed) -> bool {
        let plane_differences = self.planes ^ other.planes;
        let differences = (plane_differences >> WINDOW_LENGTH | plane_differences) as u32;
        let compared = self.known_mask & other.known_mask & !seed.mask;
        // The seed's differences are part of the sum, since a separate test would be an unpredictable branch.
        let seed_penalty = 4 * WINDOW_LENGTH * (differences & seed.mask).count_ones();
        8 * (differences & compared).count_ones() + seed_penalty <= 3 * compared.count_ones()
    }
}

/// Replaces `windows` with those of `codes` in which `seed` has no unknown base.
pub fn list_windows(codes: &[u8], strand_id: u32, seed: Seed, windows: &mut Vec<Window>) {
    const LAST_LOW_BIT: u64 = 1 << (WINDOW_LENGTH - 1);
    const LAST_HIGH_BIT: u64 = LAST_LOW_BIT << WINDOW_LENGTH;
    const PLANE_BITS: [u64; 4] = [0, LAST_LOW_BIT, LAST_HIGH_BIT, LAST_HIGH_BIT | LAST_LOW_BIT];
    let padding = &[UNKNOWN_BASE; WINDOW_LENGTH as usize][..seed.mask.leading_zeros() as usize];
    windows.resize(codes.len() + padding.len(), Window::default());
    let mut window = Window { strand_id, ..Window::default() };
    let mut window_count = 0;
    for part in [codes, padding] {
        for &code in part {
            window.planes = window.planes >> 1 & !LAST_LOW_BIT | PLANE_BITS[usize::from(code & 3)];
            window.known_mask = window.known_mask >> 1 | u32::from(code != UNKNOWN_BASE) << (WINDOW_LENGTH - 1);
            windows[window_count] = window;
            window_count += usize::from(window.known_mask & seed.mask == seed.mask);
        }
    }
    windows.truncate(window_count);
    // A long sequence can have a repeat whose equal windows would fill a bucket.
    if window_count > MAX_UNSORTED_WINDOW_COUNT {
        windows.sort_unstable();
        windows.dedup();
    }
}
