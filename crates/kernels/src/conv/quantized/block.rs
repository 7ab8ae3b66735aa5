//! Convolves a block of tiles, whose intermediate values stay in the L1 cache.

use std::hint::select_unpredictable;
use std::mem::MaybeUninit;

use super::map_scanner::{MapPrefetcher, RowMaxima};
use super::transforms::{MAX_POINTS, Scheme, TILE_SIZE};
use super::{Geometry, QuantizedWeights, StoreMode, WORDS_PER_GROUP};
use crate::LANES;
use crate::memory::ArenaBuffer;
use crate::simd::Vector;

/// The number of tiles in a block.
pub const BLOCK_SIZE: usize = 8;
const MAX_TILE_POINTS: usize = MAX_POINTS * MAX_POINTS;
/// The distances in `inputs` between consecutive points and groups, in words.
const POINT_STRIDE: usize = BLOCK_SIZE * WORDS_PER_GROUP;
const GROUP_STRIDE: usize = MAX_TILE_POINTS * POINT_STRIDE;
/// The distance in `sums` between consecutive tiles.
const TILE_STRIDE: usize = MAX_TILE_POINTS * LANES;

/// A row of a tile with each element initialized by an expression. A closure would lack the target features.
macro_rules! build_row {
    ($first:expr, |$index:ident| $element:expr) => { build_row!($first, $index, $element, 0 1 2 3 4 5) };
    ($first:expr, $index:ident, $element:expr, $($value:literal)*) => {
        [$({
            let $index: usize = $value;
            if $index < $first { V::zero() } else { $element }
        }),*]
    };
}

/// The convolution of one map.
pub struct MapConvolution<'a> {
    weights: &'a QuantizedWeights,
    source: &'a [f32],
    target: &'a mut [f32],
    source_side: usize,
    target_side: usize,
    source_stride: usize,
    bias: &'a [f32],
    store_mode: StoreMode<'a>,
    row_maxima: RowMaxima,
    /// For the source and the target.
    prefetchers: [MapPrefetcher; 2],
    /// The value of the integer 1 in the current row of tiles, before the gain of the transform.
    input_step: f32,
    /// Converts a transformed input of the current row of tiles to an integer, at each point.
    input_scales: [[f32; MAX_POINTS]; MAX_POINTS],
    /// The `input_step` of each tile of the block.
    tile_steps: [f32; BLOCK_SIZE],
    /// `[group][point][tile][word]`, with two integers in each word.
    inputs: ArenaBuffer,
    /// `[tile][point]` vectors of 32-bit integers, for one panel.
    sums: ArenaBuffer,
}

// Indices show the rows and columns of a tile more clearly than zipped iterators.
#[allow(clippy::needless_range_loop)]
impl<'a> MapConvolution<'a> {
    /// `source` and `target` are square maps with `sides`. `bias` has the padded target channels.
    pub fn new(
        weights: &'a QuantizedWeights,
        source: &'a [f32],
        target: &'a mut [f32],
        [source_side, target_side]: [usize; 2],
        bias: &'a [f32],
        store_mode: StoreMode<'a>,
    ) -> Self {
        let [source_stride, target_stride] = weights.channel_counts.map(|count| count.next_multiple_of(LANES));
        let is_projected = matches!(store_mode, StoreMode::Project(projection) if projection.len() == target_stride);
        assert_eq!(source.len(), source_side.pow(2) * source_stride);
        assert_eq!(target.len(), target_side.pow(2) * if is_projected { 1 } else { target_stride });
        assert_eq!(bias.len(), target_stride);
        let (point_count, source_step, target_step) = match weights.geometry {
            Geometry::Stride1 => (Scheme::<3>::POINT_COUNT, 1, 1),
            Geometry::Downsample => (Scheme::<2>::POINT_COUNT, 2, 1),
            Geometry::Upsample => (Scheme::<2>::POINT_COUNT, 1, 2),
        };
        // The prefetchers advance once per point, panel and block.
        let tiles_per_row = source_side.min(target_side).div_ceil(TILE_SIZE);
        let step_count = (point_count.pow(2) * weights.panel_count * tiles_per_row / BLOCK_SIZE).max(1);
        let prefetchers = [
            MapPrefetcher::new(source, source_side, source_step * TILE_SIZE, step_count),
            MapPrefetcher::new(target, target_side, target_step * TILE_SIZE, step_count),
        ];
        Self {
            weights,
            source,
            target,
            source_side,
            target_side,
            source_stride,
            bias,
            store_mode,
            row_maxima: RowMaxima::default(),
            prefetchers,
            input_step: 0.0,
            input_scales: Default::default(),
            tile_steps: Default::default(),
            inputs: ArenaBuffer::new(weights.group_count * GROUP_STRIDE),
            sums: ArenaBuffer::new(BLOCK_SIZE * TILE_STRIDE),
        }
    }

    /// Computes up to [`BLOCK_SIZE`] tiles. An origin is a tile's first cell in the map that has fewer cells. The tiles
    /// of all calls must be in row-major order.
    #[inline(always)]
    pub fn convolve_block<V: Vector>(&mut self, origins: &[[usize; 2]]) {
        assert!(origins.len() <= BLOCK_SIZE);
        match self.weights.geometry {
            Geometry::Stride1 => self.run_steps::<V, 3, 1, 1>(origins),
            Geometry::Downsample => self.run_steps::<V, 2, 2, 1>(origins),
            Geometry::Upsample => self.run_steps::<V, 2, 1, 2>(origins),
        }
    }

    /// Each step is a separate function, so that its registers are allocated separately.
    #[inline(always)]
    fn run_steps<V: Vector, const TAPS: usize, const SOURCE_STEP: usize, const TARGET_STEP: usize>(
        &mut self,
        origins: &[[usize; 2]],
    ) {
        V::run_with_features(
            #[inline(always)]
            || self.transform_inputs::<V, TAPS, SOURCE_STEP, TARGET_STEP>(origins),
        );
        let point_count = Scheme::<TAPS>::POINT_COUNT.pow(2);
        for panel in 0..self.weights.panel_count {
            V::run_with_features(
                #[inline(always)]
                || match V::USES_LARGE_TILES {
                    true => self.multiply_panel::<V, BLOCK_SIZE>(panel, point_count, origins.len()),
                    false => self.multiply_panel::<V, 4>(panel, point_count, origins.len()),
                },
            );
            V::run_with_features(
                #[inline(always)]
                || self.transform_outputs::<V, TAPS, TARGET_STEP>(panel, origins),
            );
        }
    }

    /// Fills `inputs`. Each step is the distance between the cells of one phase.
    #[inline(always)]
    fn transform_inputs<V: Vector, const TAPS: usize, const SOURCE_STEP: usize, const TARGET_STEP: usize>(
        &mut self,
        origins: &[[usize; 2]],
    ) {
        let patch_side = SOURCE_STEP * Scheme::<TAPS>::POINT_COUNT;
        for (tile_index, origin) in origins.iter().enumerate() {
            // The source cells of a tile start one cell before its origin.
            let [i, j] = origin.map(|coordinate| SOURCE_STEP * coordinate);
            if j == 0 {
                let rows = i.saturating_sub(1)..i + patch_side - 1;
                self.prefetchers[0].select_rows(rows.end..rows.end + SOURCE_STEP * TILE_SIZE);
                let next_target_row = TARGET_STEP * (origin[0] + TILE_SIZE);
                self.prefetchers[1].select_rows(next_target_row - 1..next_target_row + TARGET_STEP * TILE_SIZE);
                let bound = self.row_maxima.find_bound::<V>(self.source, self.source_side * self.source_stride, rows);
                self.set_input_step::<TAPS>(bound / self.weights.input_range);
            }
            self.tile_steps[tile_index] = self.input_step;
            let corner = [i.wrapping_sub(1), j.wrapping_sub(1)];
            // SAFETY: `convolve_block` has checked the number of tiles, and the condition excludes the border.
            unsafe {
                if i > 0 && j > 0 && i.max(j) - 1 + patch_side <= self.source_side {
                    self.transform_tile::<V, TAPS, SOURCE_STEP, false>(tile_index, corner);
                } else {
                    self.transform_tile::<V, TAPS, SOURCE_STEP, true>(tile_index, corner);
                }
            }
        }
    }

    #[inline(always)]
    fn set_input_step<const TAPS: usize>(&mut self, step: f32) {
        self.input_step = step;
        for (u, scales) in self.input_scales.iter_mut().enumerate() {
            for (v, scale) in scales.iter_mut().enumerate() {
                *scale = (Scheme::<TAPS>::get_input_gain(u) * Scheme::<TAPS>::get_input_gain(v) * step).recip();
            }
        }
    }

    /// Transforms the source cells from `[i, j]` on, where −1 is `usize::MAX`. `tile_index` must be less than
    /// `BLOCK_SIZE`. Unless `IS_AT_BORDER` is set, all of the cells must be in the map.
    #[inline(always)]
    unsafe fn transform_tile<V: Vector, const TAPS: usize, const STEP: usize, const IS_AT_BORDER: bool>(
        &mut self,
        tile_index: usize,
        [i, j]: [usize; 2],
    ) {
        static ZEROS: [f32; LANES] = [0.0; LANES];
        let first = Scheme::<TAPS>::FIRST;
        let point_count = Scheme::<TAPS>::POINT_COUNT;
        let (side, stride) = (self.source_side, self.source_stride);
        let mut inputs = self.inputs.as_mut_ptr().wrapping_add(tile_index * WORDS_PER_GROUP);
        for phase in 0..STEP * STEP {
            let first_column = j.wrapping_add(phase % STEP);
            for channel in (0..stride).step_by(LANES) {
                // SAFETY: a cell outside the map is replaced by `ZEROS`. The phases and channels are the groups of
                // `inputs`. The second loop reads the entries of `columns` that the first has written.
                unsafe {
                    let mut columns = [[const { MaybeUninit::<V>::uninit() }; MAX_POINTS]; MAX_POINTS];
                    for a in first..MAX_POINTS {
                        let row = i.wrapping_add(phase / STEP + (a - first) * STEP);
                        let offset = row.wrapping_mul(side).wrapping_add(first_column).wrapping_mul(stride);
                        let cells = self.source.as_ptr().wrapping_add(offset).wrapping_add(channel);
                        let values = Scheme::<TAPS>::transform_input(build_row!(first, |b| {
                            let distance = (b - first) * STEP;
                            let is_inside =
                                !IS_AT_BORDER || (row < side) & (first_column.wrapping_add(distance) < side);
                            V::load(select_unpredictable(
                                is_inside,
                                cells.wrapping_add(distance * stride),
                                ZEROS.as_ptr(),
                            ))
                        }));
                        for v in first..MAX_POINTS {
                            columns[v][a].write(values[v]);
                        }
                    }
                    for v in first..MAX_POINTS {
                        let column =
                            Scheme::<TAPS>::transform_input(build_row!(first, |a| columns[v][a].assume_init()));
                        for u in first..MAX_POINTS {
                            let point = (u - first) * point_count + v - first;
                            let scaled = column[u] * V::splat(self.input_scales[u][v]);
                            scaled.store_int16(inputs.add(point * POINT_STRIDE).cast());
                        }
                    }
                }
                inputs = inputs.wrapping_add(GROUP_STRIDE);
            }
        }
    }

    /// Fills `sums`, for `ROWS` tiles at a time. Tiles after `tile_count` have unspecified inputs and sums.
    #[inline(always)]
    fn multiply_panel<V: Vector, const ROWS: usize>(&mut self, panel: usize, point_count: usize, tile_count: usize) {
        const { assert!(BLOCK_SIZE.is_multiple_of(ROWS)) };
        let group_count = self.weights.group_count;
        let point_length = group_count * WORDS_PER_GROUP * LANES;
        let panel_words = &self.weights.words[panel * point_count * point_length..][..point_count * point_length];
        let all_inputs = self.inputs.as_ptr();
        let all_sums = self.sums.as_mut_ptr();
        for point in 0..point_count {
            self.prefetchers[0].advance::<V>();
            self.prefetchers[1].advance::<V>();
            let mut first_tile = 0;
            while first_tile < tile_count {
                // SAFETY: the point, the tiles and the groups are within the dimensions of the three buffers.
                unsafe {
                    let mut words = panel_words.as_ptr().add(point * point_length);
                    let mut inputs = all_inputs.add(point * POINT_STRIDE + first_tile * WORDS_PER_GROUP);
                    let mut sums = [V::zero(); ROWS];
                    for _ in 0..group_count {
                        for word in 0..WORDS_PER_GROUP {
                            let weights = V::load(words.add(word * LANES));
                            for m in 0..ROWS {
                                sums[m] =
                                    sums[m].add_int16_dot(weights, V::splat(*inputs.add(m * WORDS_PER_GROUP + word)));
                            }
                        }
                        words = words.add(WORDS_PER_GROUP * LANES);
                        inputs = inputs.wrapping_add(GROUP_STRIDE);
                    }
                    for m in 0..ROWS {
                        sums[m].store(all_sums.add((first_tile + m) * TILE_STRIDE + point * LANES));
                    }
                }
                first_tile += ROWS;
            }
        }
    }

    /// Stores the results of `sums`. `STEP` is the distance between the target cells of one phase.
    #[inline(always)]
    fn transform_outputs<V: Vector, const TAPS: usize, const STEP: usize>(
        &mut self,
        panel: usize,
        origins: &[[usize; 2]],
    ) {
        let first = Scheme::<TAPS>::FIRST;
        let point_count = Scheme::<TAPS>::POINT_COUNT;
        let stride = self.bias.len();
        let side = self.target_side;
        let phase = panel * LANES / stride;
        let channel = panel * LANES % stride;
        let scales = self.weights.scales[panel * point_count.pow(2) * LANES..][..point_count.pow(2) * LANES].as_ptr();
        let bias = V::read_partial(&self.bias[channel..]);
        let target = self.target.as_mut_ptr();
        for (tile_index, origin) in origins.iter().enumerate() {
            let output_scale = V::splat(self.tile_steps[tile_index]);
            // The first cell of the first phase of an upsampled map is at -1.
            let i = (STEP * origin[0] + phase / STEP).wrapping_sub(STEP - 1);
            let j = (STEP * origin[1] + phase % STEP).wrapping_sub(STEP - 1);
            // SAFETY: the points are within `sums` and `scales`. `new` has checked the size of the target, and each
            // cell's coordinates are compared with its side.
            unsafe {
                let sums = self.sums.as_ptr().add(tile_index * TILE_STRIDE);
                let mut rows = [[const { MaybeUninit::<V>::uninit() }; MAX_POINTS]; TILE_SIZE];
                for v in first..MAX_POINTS {
                    let column = build_row!(first, |u| {
                        let offset = ((u - first) * point_count + v - first) * LANES;
                        V::load(sums.add(offset)).convert_int32() * V::load(scales.add(offset))
                    });
                    let column = Scheme::<TAPS>::transform_output(column);
                    for a in 0..TILE_SIZE {
                        rows[a][v].write(column[a]);
                    }
                }
                macro_rules! for_each_cell {
                    (|$value:ident, $a:ident, $b:ident| $body:expr) => {
                        for $a in 0..TILE_SIZE {
                            let row =
                                Scheme::<TAPS>::transform_output(build_row!(first, |v| rows[$a][v].assume_init()));
                            for $b in 0..TILE_SIZE {
                                let $value = row[$b].mul_add(output_scale, bias);
                                $body;
                            }
                        }
                    };
                }
                macro_rules! store_cells {
                    (|$value:ident, $cell:ident| $result:expr) => {
                        for_each_cell!(|$value, a, b| {
                            let [row, column] = [i.wrapping_add(STEP * a), j.wrapping_add(STEP * b)];
                            if row < side && column < side {
                                let $cell = target.add((row * side + column) * stride + channel);
                                $result.store($cell);
                            }
                        })
                    };
                }
                match self.store_mode {
                    StoreMode::Overwrite => store_cells!(|value, cell| value),
                    StoreMode::Relu => store_cells!(|value, cell| value.relu()),
                    StoreMode::Accumulate => store_cells!(|value, cell| (value + V::load(cell))),
                    StoreMode::Project(projection) => {
                        let projection = V::read_partial(&projection[channel..]);
                        let mut products = [V::zero(); LANES];
                        for_each_cell!(|value, a, b| products[a * TILE_SIZE + b] = value.relu() * projection);
                        let mut totals = [[0.0; TILE_SIZE]; TILE_SIZE];
                        V::reduce_sum_each(&products).store(totals.as_mut_ptr().cast());
                        for (row, totals) in (i..side).zip(totals) {
                            (j..side).zip(totals).for_each(|(column, total)| *target.add(row * side + column) += total);
                        }
                    }
                }
            }
        }
    }
}
