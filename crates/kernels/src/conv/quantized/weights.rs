//! Transforms weights to the Winograd domain, and rounds them to 16-bit integers.

use super::transforms::{MAX_POINTS, Scheme};
use super::{Geometry, QuantizedWeights, WORDS_PER_GROUP};
use crate::LANES;
use crate::simd::{Element, Vector};

/// The limit of the sum of the magnitudes of one output's weights, times the range of the inputs. No accumulator can
/// overflow below it.
const MAX_ACCUMULATOR: f32 = 2.14e9;

impl QuantizedWeights {
    /// Returns the largest magnitude of a rounded input. It balances the rounding errors of inputs and weights, whose
    /// ranges must share the 31 bits of a sum over `depth` products.
    pub(super) fn select_input_range(depth: usize) -> f32 {
        (2f32.powi(36) / depth as f32).sqrt().min(32_000.0)
    }

    /// `values` are `[output channel][tap][input channel]`, in the sense of [`Direction::Forward`](super::Direction).
    #[inline(always)]
    pub(super) fn set_values<V: Vector, const TAPS: usize>(&mut self, values: &[f32]) {
        let first = Scheme::<TAPS>::FIRST;
        let point_count = Scheme::<TAPS>::POINT_COUNT.pow(2);
        let depth = self.group_count * LANES;
        let points = (first..MAX_POINTS).flat_map(|u| (first..MAX_POINTS).map(move |v| [u, v]));
        let mut kernels = vec![[[[0.0; LANES]; TAPS]; TAPS]; depth];
        let mut transformed = vec![0.0; depth * LANES];
        for panel in 0..self.panel_count {
            self.gather_kernels(values, panel, &mut kernels);
            for (point_index, [u, v]) in points.clone().enumerate() {
                let [row_coefficients, column_coefficients] = [u, v].map(Scheme::<TAPS>::get_weight_coefficients);
                let mut magnitude_sum = V::zero();
                let mut max_magnitude = V::splat(f32::MIN_POSITIVE.sqrt());
                for (index, kernel) in kernels.iter().enumerate() {
                    let mut weight = V::zero();
                    for (row, row_coefficient) in kernel.iter().zip(row_coefficients) {
                        for (tap, column_coefficient) in row.iter().zip(column_coefficients) {
                            weight = V::splat(row_coefficient * column_coefficient).mul_add(f32::read(tap, 0), weight);
                        }
                    }
                    magnitude_sum = magnitude_sum + weight.abs();
                    max_magnitude = max_magnitude.max(weight.abs());
                    f32::write(weight, &mut transformed, index * LANES);
                }
                // Rounding adds at most one half to each magnitude.
                let max_sum = MAX_ACCUMULATOR / self.input_range - 0.5 * depth as f32;
                // `max` returns its argument if that is NaN, so a weight that is not finite spoils the result.
                let step = (max_magnitude / V::splat(32_000.0)).max(magnitude_sum / V::splat(max_sum));
                let gain = Scheme::<TAPS>::get_input_gain(u) * Scheme::<TAPS>::get_input_gain(v);
                let index = panel * point_count + point_index;
                f32::write(step * V::splat(gain), &mut self.scales, index * LANES);
                let words = &mut self.words[index * depth / 2 * LANES..][..depth / 2 * LANES];
                round_weights(&transformed, V::splat(1.0) / step, words);
            }
        }
    }

    /// Sets `kernels[source index][tap][tap]` to the weights of the target channels of `panel`.
    fn gather_kernels<const TAPS: usize>(
        &self,
        values: &[f32],
        panel: usize,
        kernels: &mut [[[[f32; LANES]; TAPS]; TAPS]],
    ) {
        let [source_channels, target_channels] = self.channel_counts;
        let (target_phase, first_target) = split_phase(panel * LANES, target_channels);
        kernels.fill([[[0.0; LANES]; TAPS]; TAPS]);
        for (index, kernel) in kernels.iter_mut().enumerate() {
            let (source_phase, source) = split_phase(index, source_channels);
            if source >= source_channels {
                continue;
            }
            for (a, b) in (0..TAPS).flat_map(|a| (0..TAPS).map(move |b| (a, b))) {
                let (first_offset, target_stride) = match self.geometry {
                    Geometry::Stride1 => ((a * 3 + b) * source_channels + source, 9 * source_channels),
                    Geometry::Downsample => {
                        let tap = (2 * a + source_phase / 2) * 4 + 2 * b + source_phase % 2;
                        (tap * source_channels + source, 16 * source_channels)
                    }
                    Geometry::Upsample => {
                        let tap = (2 - 2 * a + target_phase / 2) * 4 + 2 - 2 * b + target_phase % 2;
                        ((source * 16 + tap) * target_channels, 1)
                    }
                };
                for (weight, target) in kernel[a][b].iter_mut().zip(first_target..target_channels) {
                    *weight = values[first_offset + target * target_stride];
                }
            }
        }
    }
}

/// Splits an index over the padded channels of all phases into the phase and the channel.
fn split_phase(index: usize, channel_count: usize) -> (usize, usize) {
    let stride = channel_count.next_multiple_of(LANES);
    (index / stride, index % stride)
}

/// Rounds `weights`, which have one vector per source channel, and stores two source channels in each word.
#[inline(always)]
fn round_weights<V: Vector>(weights: &[f32], scale: V, words: &mut [f32]) {
    // The inputs are in the order in which `store_int16` writes the channels.
    let mut channel_order = [0i16; LANES];
    let lane_indices: [f32; LANES] = std::array::from_fn(|lane| lane as f32);
    // SAFETY: the array has `LANES` elements.
    unsafe { f32::read::<V>(&lane_indices, 0).store_int16(channel_order.as_mut_ptr()) };

    let halves: &mut [i16] = bytemuck::cast_slice_mut(words);
    let mut rounded = [0.0; LANES];
    for (weights, halves) in weights.chunks(LANES * LANES).zip(halves.chunks_mut(2 * WORDS_PER_GROUP * LANES)) {
        for (position, &channel) in channel_order.iter().enumerate() {
            f32::write((f32::read::<V>(weights, channel as usize * LANES) * scale).round(), &mut rounded, 0);
            for (lane, &weight) in rounded.iter().enumerate() {
                halves[(position / 2 * LANES + lane) * 2 + position % 2] = weight as i16;
            }
        }
    }
}
