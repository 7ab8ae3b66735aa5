//! Activations: one vector of channels per base or cell of a micro-batch, with no padding between sequences.

use std::ops::Range;

use crate::memory::ArenaBuffer;
use crate::simd::{Bfloat16, Element, prefetch_line};
use crate::{DataType, LANES};

/// A row-major matrix in the calling thread's arena. Each row has [`stride`](Self::stride) elements: its channels,
/// then zero padding.
///
/// Two internal rows follow the last. The *zero row*, at index `row_count`, is what a convolution reads for a position
/// outside a map. The *scratch row*, at index `row_count + 1`, receives the unused rows of a tile.
pub struct Activations {
    data_type: DataType,
    row_count: usize,
    channel_count: usize,
    buffer: ArenaBuffer,
}

impl Activations {
    /// Allocates a matrix of zeros. `channel_count` must be positive, and `row_count` less than `i32::MAX`.
    pub fn zeros(data_type: DataType, row_count: usize, channel_count: usize) -> Self {
        let mut activations = Self::uninitialized(data_type, row_count, channel_count);
        activations.buffer.fill(0.0);
        activations
    }

    /// Allocates zeros with the shape and data type of `self`.
    pub fn zeros_like(&self) -> Self {
        Self::zeros(self.data_type, self.row_count, self.channel_count)
    }

    /// The type of the elements.
    pub fn data_type(&self) -> DataType {
        self.data_type
    }

    /// The number of rows, excluding the internal ones.
    pub fn row_count(&self) -> usize {
        self.row_count
    }

    /// The number of channels in a row, excluding padding.
    pub fn channel_count(&self) -> usize {
        self.channel_count
    }

    /// The number of elements in a row: the channel count, rounded up to a multiple of [`LANES`].
    #[inline(always)]
    pub fn stride(&self) -> usize {
        self.channel_count.next_multiple_of(LANES)
    }

    /// All rows, including their padding. Panics unless the data type is float32.
    pub fn as_f32(&self) -> &[f32] {
        &self.elements()[..self.row_count * self.stride()]
    }

    /// The mutable form of [`as_f32`](Self::as_f32). The padding must remain zero.
    pub fn as_f32_mut(&mut self) -> &mut [f32] {
        let length = self.row_count * self.stride();
        &mut self.elements_mut()[..length]
    }

    /// The channels of one row. Panics unless the data type is float32.
    pub fn row(&self, row: usize) -> &[f32] {
        &self.as_f32()[row * self.stride()..][..self.channel_count]
    }

    /// The mutable form of [`row`](Self::row).
    pub fn row_mut(&mut self, row: usize) -> &mut [f32] {
        let start = row * self.stride();
        let channel_count = self.channel_count;
        &mut self.as_f32_mut()[start..][..channel_count]
    }

    /// Returns one element, converted to float32.
    #[inline]
    pub fn get(&self, row: usize, channel: usize) -> f32 {
        let index = row * self.stride() + channel;
        match self.data_type {
            DataType::Float32 => self.elements()[index],
            DataType::Bfloat16 => f32::from_bits(u32::from(self.elements::<Bfloat16>()[index]) << 16),
        }
    }

    /// Sets one element. Conversion to bfloat16 rounds to nearest, with ties to even.
    #[inline]
    pub fn set(&mut self, row: usize, channel: usize, value: f32) {
        let index = row * self.stride() + channel;
        let bits = value.to_bits();
        match self.data_type {
            DataType::Float32 => self.elements_mut()[index] = value,
            DataType::Bfloat16 if value.is_nan() => self.elements_mut()[index] = Bfloat16::MAX,
            DataType::Bfloat16 => self.elements_mut()[index] = ((bits + 0x7fff + (bits >> 16 & 1)) >> 16) as Bfloat16,
        }
    }

    /// Concatenates a range of channels from each of `parts`, which must have equal row counts and data types.
    pub fn concat_channels(parts: &[(&Self, Range<usize>)]) -> Self {
        let Self { data_type, row_count, .. } = *parts[0].0;
        for (part, channels) in parts {
            assert!(
                part.data_type == data_type && part.row_count == row_count && channels.end <= part.channel_count,
                "`parts` must have equal data types and row counts, and each must contain its channel range"
            );
        }
        let channel_count = parts.iter().map(|(_, channels)| channels.len()).sum();
        let mut output = Self::uninitialized(data_type, row_count, channel_count);
        let element_size = size_of::<f32>() / data_type.elements_per_word();
        for (row, mut remaining) in output.byte_rows_mut().enumerate() {
            for (part, channels) in parts {
                let target = remaining.split_off_mut(..channels.len() * element_size).expect("a row holds all parts");
                target.copy_from_slice(&part.byte_row(row)[channels.start * element_size..channels.end * element_size]);
            }
            remaining.fill(0);
        }
        output
    }

    /// Returns `row_count` rows of zeros, with the rows of `self` copied to `target_rows` in order.
    pub fn scatter_rows(&self, row_count: usize, target_rows: impl Iterator<Item = usize>) -> Self {
        let mut output = Self::zeros(self.data_type, row_count, self.channel_count);
        let row_words = self.words_per_row();
        // Excluding the internal rows makes an out-of-range index panic instead of overwriting the zero row.
        let output_words = &mut output.buffer[..row_count * row_words];
        for (row, target_row) in self.buffer.chunks(row_words).take(self.row_count).zip(target_rows) {
            output_words[target_row * row_words..][..row_words].copy_from_slice(row);
        }
        output
    }

    /// Allocates rows with unspecified values. The caller must write every row, including its padding.
    pub(crate) fn uninitialized(data_type: DataType, row_count: usize, channel_count: usize) -> Self {
        // These limits also keep the size computations here and in the kernels from overflowing.
        assert!(row_count < i32::MAX as usize, "`row_count` must be less than i32::MAX, got {row_count}");
        assert!((1..i32::MAX as usize).contains(&channel_count), "`channel_count` is out of range: {channel_count}");
        let row_words = channel_count.next_multiple_of(LANES) / data_type.elements_per_word();
        let mut buffer = ArenaBuffer::new((row_count + 2) * row_words);
        buffer[row_count * row_words..].fill(0.0);
        Self { data_type, row_count, channel_count, buffer }
    }

    /// Allocates rows with unspecified values, and the shape and data type of `self`.
    pub(crate) fn uninitialized_like(&self) -> Self {
        Self::uninitialized(self.data_type, self.row_count, self.channel_count)
    }

    /// The data type, row count and channel count, for comparison in assertions.
    pub(crate) fn descriptor(&self) -> (DataType, usize, usize) {
        (self.data_type, self.row_count, self.channel_count)
    }

    /// All elements, including the internal rows.
    #[inline(always)]
    pub(crate) fn elements<E: Element>(&self) -> &[E] {
        assert_eq!(E::PER_WORD, self.data_type.elements_per_word());
        bytemuck::cast_slice(&self.buffer)
    }

    #[inline(always)]
    pub(crate) fn elements_mut<E: Element>(&mut self) -> &mut [E] {
        assert_eq!(E::PER_WORD, self.data_type.elements_per_word());
        bytemuck::cast_slice_mut(&mut self.buffer)
    }

    fn words_per_row(&self) -> usize {
        self.stride() / self.data_type.elements_per_word()
    }

    fn byte_row(&self, row: usize) -> &[u8] {
        bytemuck::cast_slice(&self.buffer[row * self.words_per_row()..][..self.words_per_row()])
    }

    fn byte_rows_mut(&mut self) -> impl Iterator<Item = &mut [u8]> {
        let row_words = self.words_per_row();
        self.buffer.chunks_mut(row_words).take(self.row_count).map(bytemuck::cast_slice_mut)
    }
}

impl Clone for Activations {
    fn clone(&self) -> Self {
        let mut copy = self.uninitialized_like();
        copy.buffer.copy_from_slice(&self.buffer);
        copy
    }
}

/// Prefetches activations ahead of a kernel that reads them sequentially. Activations saved by the forward pass have
/// been evicted from the cache when the backward pass reads them.
pub(crate) struct Prefetcher<'a> {
    words: &'a [f32],
    prefetched_length: usize,
}

impl<'a> Prefetcher<'a> {
    pub fn new(activations: &'a Activations) -> Self {
        Self { words: &activations.buffer, prefetched_length: 0 }
    }

    /// Extends the prefetched prefix to the fraction `position / total` of the buffer.
    #[inline(always)]
    pub fn advance_to(&mut self, position: usize, total: usize) {
        let end = self.words.len().min((self.words.len() as f32 * position as f32 / total as f32) as usize);
        while self.prefetched_length < end {
            prefetch_line(self.words.as_ptr().wrapping_add(self.prefetched_length));
            self.prefetched_length += LANES;
        }
    }
}
