//! The work that runs ahead of the tiles: prefetching a map's rows, and finding their largest magnitudes.

use std::ops::Range;

use crate::LANES;
use crate::simd::{Element, Vector};

/// A smaller map is likely to be in the L2 cache already. It is in floats.
const MIN_PREFETCHED_LENGTH: usize = 16 << 10;

/// Prefetches a map sequentially, a few cache lines at a time, so that the transfers overlap with arithmetic.
pub struct MapPrefetcher {
    values: Range<*const f32>,
    row_length: usize,
    /// The number of floats that have been prefetched, and the number up to which [`Self::advance`] continues.
    position: usize,
    limit: usize,
    step_length: usize,
}

impl MapPrefetcher {
    /// `values` has `side` rows, and `step_count` steps must cover `rows_per_sweep` of them.
    pub fn new(values: &[f32], side: usize, rows_per_sweep: usize, step_count: usize) -> Self {
        let row_length = values.len() / side.max(1);
        let step_length = (rows_per_sweep * row_length).div_ceil(step_count).next_multiple_of(LANES);
        let values = if values.len() < MIN_PREFETCHED_LENGTH { &values[..0] } else { values }.as_ptr_range();
        Self { values, row_length, position: 0, limit: 0, step_length }
    }

    /// Selects the rows that are prefetched from now on.
    pub fn select_rows(&mut self, rows: Range<usize>) {
        let length = (self.values.end.addr() - self.values.start.addr()) / size_of::<f32>();
        self.position = self.position.max(rows.start * self.row_length);
        self.limit = length.min(rows.end * self.row_length);
    }

    #[inline(always)]
    pub fn advance<V: Vector>(&mut self) {
        let end = self.limit.min(self.position + self.step_length);
        while self.position < end {
            V::prefetch(self.values.start.wrapping_add(self.position));
            self.position += LANES;
        }
    }
}

/// The largest magnitude in each row of a map that has been read so far, as the bits of a float.
#[derive(Default)]
pub struct RowMaxima(Vec<u32>);

impl RowMaxima {
    /// Returns a positive bound on the magnitudes in `rows` of the map `values`, which is NaN if one of them is.
    #[inline(always)]
    pub fn find_bound<V: Vector>(&mut self, values: &[f32], row_length: usize, rows: Range<usize>) -> f32 {
        for row in values.chunks(row_length).take(rows.end).skip(self.0.len()) {
            let mut maxima = V::zero();
            for vector in row.as_chunks::<LANES>().0 {
                maxima = maxima.max_bits(f32::read::<V>(vector, 0).abs());
            }
            let mut lanes = [0.0; LANES];
            f32::write(maxima, &mut lanes, 0);
            self.0.push(lanes.into_iter().map(f32::to_bits).fold(0, u32::max));
        }
        let maxima = self.0.iter().copied().take(rows.end).skip(rows.start);
        f32::from_bits(maxima.fold(f32::MIN_POSITIVE.sqrt().to_bits(), u32::max))
    }
}
