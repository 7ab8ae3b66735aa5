//! Winograd convolution of float32 maps with products of 16-bit integers, for prediction.
//!
//! An integer instruction multiplies twice as many values as a float32 one. The transforms are in float32. Each row of
//! tiles is scaled by its own largest magnitude, so no sum can overflow, and a map's result does not depend on others.

mod block;
mod map_scanner;
mod transforms;
mod weights;

use self::block::{BLOCK_SIZE, MapConvolution};
use self::transforms::{Scheme, TILE_SIZE};
use super::{Direction, Epilogue, Window, winograd};
use crate::memory::ArenaBuffer;
use crate::simd::dispatch;
use crate::{Activations, Cpu, DataType, LANES, MapLayout};

/// The number of 32-bit words that hold a *group* of `LANES` source channels.
const WORDS_PER_GROUP: usize = LANES / 2;

/// A convolution with stride 2 has four *phases*, one per parity of (i, j) at full resolution, with 2 × 2 taps each.
#[derive(Clone, Copy, PartialEq)]
enum Geometry {
    Stride1,
    /// The phases are further source channels.
    Downsample,
    /// The phases are further target channels.
    Upsample,
}

/// The weights of a convolution over whole maps, for one direction.
pub struct QuantizedWeights {
    geometry: Geometry,
    /// The source and the target channels.
    channel_counts: [usize; 2],
    /// The number of vectors of source channels, over all phases.
    group_count: usize,
    /// The number of vectors of target channels, over all phases.
    panel_count: usize,
    input_range: f32,
    /// `[panel][point][group][word]` vectors, with two integers in each lane.
    words: AlignedFloats,
    /// `[panel][point]` vectors, each the value of the integer 1 in the weights, times the gain of the input transform.
    scales: AlignedFloats,
}

/// Floats that start at a cache line.
struct AlignedFloats(Vec<CacheLine>);

#[derive(Clone, Copy)]
#[repr(C, align(64))]
struct CacheLine([f32; LANES]);

// SAFETY: it consists of floats, and its size equals its alignment, so it has no padding.
unsafe impl bytemuck::Zeroable for CacheLine {}
// SAFETY: as for `Zeroable`.
unsafe impl bytemuck::Pod for CacheLine {}

impl AlignedFloats {
    fn zeros(vector_count: usize) -> Self {
        Self(vec![CacheLine([0.0; LANES]); vector_count])
    }
}

impl std::ops::Deref for AlignedFloats {
    type Target = [f32];

    fn deref(&self) -> &[f32] {
        bytemuck::cast_slice(&self.0)
    }
}

impl std::ops::DerefMut for AlignedFloats {
    fn deref_mut(&mut self) -> &mut [f32] {
        bytemuck::cast_slice_mut(&mut self.0)
    }
}

impl QuantizedWeights {
    /// Whether weights of `shape` (output channels, taps, input channels) can be quantized, and are faster then.
    pub fn supports_shape(shape: [usize; 3]) -> bool {
        winograd::is_applicable(DataType::Float32, shape)
    }

    /// Quantizes `values`, which have `shape`. Panics unless the shape is supported, and for a transposed 3 × 3 kernel.
    pub fn new(cpu: Cpu, shape: [usize; 3], direction: Direction, values: &[f32]) -> Self {
        let [output_channels, tap_count, input_channels] = shape;
        assert_eq!(values.len(), shape.iter().product(), "`values` must have `shape`");
        let (geometry, channel_counts, phase_counts) = match (tap_count, direction) {
            (9, Direction::Forward) => (Geometry::Stride1, [input_channels, output_channels], [1, 1]),
            (16, Direction::Forward) => (Geometry::Downsample, [input_channels, output_channels], [4, 1]),
            (16, Direction::Transposed) => (Geometry::Upsample, [output_channels, input_channels], [1, 4]),
            _ => panic!("{tap_count} taps cannot be quantized for {direction:?}"),
        };
        let [group_count, panel_count] = [0, 1].map(|side| phase_counts[side] * channel_counts[side].div_ceil(LANES));
        let point_count = if tap_count == 9 { Scheme::<3>::POINT_COUNT } else { Scheme::<2>::POINT_COUNT }.pow(2);
        let mut weights = Self {
            geometry,
            channel_counts,
            group_count,
            panel_count,
            input_range: Self::select_input_range(group_count * LANES),
            words: AlignedFloats::zeros(panel_count * point_count * group_count * WORDS_PER_GROUP),
            scales: AlignedFloats::zeros(panel_count * point_count),
        };
        dispatch!(cpu, |V| match geometry {
            Geometry::Stride1 => weights.set_values::<V, 3>(values),
            Geometry::Downsample | Geometry::Upsample => weights.set_values::<V, 2>(values),
        });
        weights
    }

    /// Like [`convolve`](super::convolve), for float32 maps and a `window` that covers them whole.
    pub fn convolve(
        &self,
        cpu: Cpu,
        source: &Activations,
        window: Window,
        bias: &[f32],
        epilogue: Epilogue,
    ) -> Activations {
        let (source_layout, target_layout) = match (self.geometry, window) {
            (Geometry::Stride1, Window::Stride1(layout)) => (layout, layout),
            (Geometry::Downsample, Window::Stride2 { input, output }) => (input, output),
            (Geometry::Upsample, Window::Stride2 { input, output }) => (output, input),
            _ => panic!("`window` must match the weights"),
        };
        let descriptor = (DataType::Float32, target_layout.cell_count(), self.channel_counts[1]);
        let allocate_target = || Activations::uninitialized(descriptor.0, descriptor.1, descriptor.2);
        let (mut target, store_mode) = match epilogue {
            Epilogue::Store => (allocate_target(), StoreMode::Overwrite),
            Epilogue::Relu => (allocate_target(), StoreMode::Relu),
            Epilogue::Add(residual) => (residual.clone(), StoreMode::Accumulate),
            Epilogue::Accumulate(target) => (target, StoreMode::Accumulate),
        };
        assert_eq!(target.descriptor(), descriptor, "the residual must match the result");
        let stride = target.stride();
        self.convolve_maps(
            cpu,
            source,
            [source_layout, target_layout],
            bias,
            store_mode,
            (target.as_f32_mut(), stride),
        );
        target
    }

    /// Returns `relu(convolution + bias) · projection` for each cell of `layout`. The kernel must be 3 × 3.
    pub fn convolve_and_project(
        &self,
        cpu: Cpu,
        source: &Activations,
        layout: &MapLayout,
        bias: &[f32],
        projection: &[f32],
    ) -> Vec<f32> {
        assert!(self.geometry == Geometry::Stride1, "the kernel must be 3 × 3");
        let mut target = vec![0.0; layout.cell_count()];
        let projection = self.pad_target_channels(projection);
        self.convolve_maps(cpu, source, [layout; 2], bias, StoreMode::Project(&projection), (&mut target, 1));
        target
    }

    fn convolve_maps(
        &self,
        cpu: Cpu,
        source: &Activations,
        [source_layout, target_layout]: [&MapLayout; 2],
        bias: &[f32],
        store_mode: StoreMode,
        (target, target_stride): (&mut [f32], usize),
    ) {
        let expected_descriptor = (DataType::Float32, source_layout.cell_count(), self.channel_counts[0]);
        assert_eq!(source.descriptor(), expected_descriptor, "`source` must match the weights and the layout");
        let bias = self.pad_target_channels(bias);
        let source_stride = source.stride();
        for (&(source_start, source_side), &(target_start, target_side)) in
            source_layout.maps().iter().zip(target_layout.maps())
        {
            let source = &source.as_f32()[source_start * source_stride..][..source_side.pow(2) * source_stride];
            let target = &mut target[target_start * target_stride..][..target_side.pow(2) * target_stride];
            let sides = [source_side, target_side];
            let mut convolution = MapConvolution::new(self, source, target, sides, &bias, store_mode);
            // An upsampled tile starts one cell before an even coordinate.
            let extent = if self.geometry == Geometry::Upsample { target_side / 2 + 1 } else { target_side };
            let iter_coordinates = || (0..extent).step_by(TILE_SIZE);
            let origins: Vec<_> = iter_coordinates().flat_map(|i| iter_coordinates().map(move |j| [i, j])).collect();
            for origins in origins.chunks(BLOCK_SIZE) {
                dispatch!(cpu, |V| convolution.convolve_block::<V>(origins));
            }
        }
    }

    fn pad_target_channels(&self, values: &[f32]) -> ArenaBuffer {
        let mut padded = ArenaBuffer::zeros(self.channel_counts[1]);
        padded[..self.channel_counts[1]].copy_from_slice(values);
        padded
    }
}

/// What becomes of a cell's result.
#[derive(Clone, Copy)]
enum StoreMode<'a> {
    Overwrite,
    Relu,
    Accumulate,
    /// The target has one value per cell, to which the dot product of the ReLU with these padded weights is added.
    Project(&'a [f32]),
}
