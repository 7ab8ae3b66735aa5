//! The tile sizes and launches of `convolution.cu`.

use stemloop_model::network::ParameterId;
use tch::{Kind, Tensor};

use super::convolution::{Convolution, KernelShape};
use super::maps::MapEpilogue;
use super::pass::{Partials, Pass};
use crate::kernels::{SourceFile, THREAD_COUNT, arguments};

/// Each block copies the whole kernel to shared memory, so cuDNN is faster for a larger one.
const MAX_WEIGHT_COUNT: usize = 48 << 10;
const MAX_CHANNEL_COUNT: usize = 128;
/// The most sums that a thread of `compute_kernel_gradient` keeps in registers.
const MAX_SUM_COUNT: usize = 72;
/// The least number of tiles per row of partial sums, which amortizes writing and adding that row.
const MIN_TILES_PER_BLOCK: usize = 5;
const TILE_WIDTH: usize = 16;

/// The template arguments of `convolve` that a kernel's shape and direction determine.
struct ConvolutionTiling {
    geometry: &'static str,
    input_count: usize,
    output_count: usize,
    warp_count: usize,
    rows_per_warp: usize,
    shared_bytes: usize,
}

/// The template arguments of `compute_kernel_gradient`.
struct GradientTiling {
    /// The outer channels per block.
    slice_size: usize,
    height: usize,
    shared_bytes: usize,
}

impl KernelShape {
    pub fn fits_tensor_core_kernels(self, max_shared_bytes: usize) -> bool {
        self.count_padded_weights() <= MAX_WEIGHT_COUNT
            && self.outer_count.max(self.inner_count) <= MAX_CHANNEL_COUNT
            && [false, true]
                .iter()
                .all(|&is_transposed| self.select_tiling(is_transposed).shared_bytes <= max_shared_bytes)
            && self.select_gradient_tiling().shared_bytes <= max_shared_bytes
    }

    fn count_padded_weights(self) -> usize {
        self.outer_count * self.count_taps() * self.count_padded_inner()
    }

    fn select_tiling(self, is_transposed: bool) -> ConvolutionTiling {
        let (outer, inner) = (self.outer_count, self.count_padded_inner());
        let (input_count, output_count) = if is_transposed { (outer, inner) } else { (inner, outer) };
        let (geometry, input_stride) = match (self.stride, is_transposed) {
            (1, _) => ("SAME", 1),
            (_, false) => ("DOWN", 2),
            (_, true) => ("UP", 1),
        };
        // More rows per warp share each load of weights, but need more registers and shared memory.
        let rows_per_warp = if input_stride == 1 && outer.max(inner) <= 32 { 4 } else { 2 };
        let warp_count = 4;
        let tile_bytes = count_tile_bytes(input_stride, 1, input_count, warp_count * rows_per_warp);
        let shared_bytes = 2 * self.count_padded_weights() + tile_bytes;
        ConvolutionTiling { geometry, input_count, output_count, warp_count, rows_per_warp, shared_bytes }
    }

    fn select_gradient_tiling(self) -> GradientTiling {
        let inner_count = self.count_padded_inner();
        let is_valid =
            |size: &usize| self.outer_count.is_multiple_of(*size) && size * inner_count / 32 <= MAX_SUM_COUNT;
        let slice_size = (16..=self.outer_count).rev().step_by(16).find(is_valid).unwrap_or(16);
        let height = 8 * (if inner_count == 16 { 2 } else { 1 }) / self.stride;
        let shared_bytes =
            count_tile_bytes(1, 0, slice_size, height) + count_tile_bytes(self.stride, 1, inner_count, height);
        GradientTiling { slice_size, height, shared_bytes }
    }
}

impl Pass<'_> {
    /// Returns [2, weights]: the fragments of the direct and of the transposed convolution.
    pub fn pack_kernel(&self, weight: &Tensor, shape: KernelShape) -> Tensor {
        let packed = self.launcher.allocate([2, shape.count_padded_weights()], Kind::BFloat16);
        self.launcher.launch(
            &SourceFile::Convolution.get_kernel("pack_kernel"),
            [shape.count_padded_weights().div_ceil(8 * THREAD_COUNT), 2],
            arguments![weight, &packed, shape.outer_count, shape.count_taps(), shape.inner_count],
        );
        packed
    }

    pub fn convolve_on_tensor_cores(&self, input: &Tensor, convolution: Convolution, epilogue: MapEpilogue) -> Tensor {
        let ConvolutionTiling { geometry, input_count, output_count, warp_count, rows_per_warp, shared_bytes } =
            convolution.shape.select_tiling(convolution.is_transposed);
        let (has_addend, has_gate) = (epilogue.addend.is_some(), epilogue.gate.is_some());
        let name = format!(
            "convolve<{geometry}, {input_count}, {output_count}, {warp_count}, {rows_per_warp}, {has_addend}, {has_gate}>"
        );
        let kernel = SourceFile::Convolution.get_kernel(name).with_warps(warp_count).with_shared_bytes(shared_bytes);
        let (level, _) = convolution.get_output();
        let input_size = self.get_map_size(convolution.transpose().get_output().0);
        let tile_count = self.count_tiles(convolution, warp_count * rows_per_warp);
        let packed = self.convolution_kernels[&convolution.weight.0].get(convolution.is_transposed.into());
        let output = self.allocate_map(level, output_count);
        let arguments = [
            &arguments![input, &packed, input_size, tile_count][..],
            &self.list_epilogue_arguments(level, epilogue),
            arguments![&output],
        ]
        .concat();
        self.launcher.launch(&kernel, [self.launcher.count_blocks(&kernel, tile_count)], &arguments);
        output
    }

    /// `bias` must be set exactly if the stride is 1.
    pub fn compute_kernel_gradient_on_tensor_cores(
        &self,
        convolution: Convolution,
        [outer_map, inner_map]: [&Tensor; 2],
        bias: Option<ParameterId>,
    ) -> Partials {
        let shape @ KernelShape { outer_count, inner_count, stride } = convolution.shape;
        assert_eq!(bias.is_some(), stride == 1, "the kernel writes a bias's gradient exactly for stride 1");
        let GradientTiling { slice_size, height, shared_bytes } = shape.select_gradient_tiling();
        let geometry = shape.select_tiling(false).geometry;
        let name = format!("compute_kernel_gradient<{geometry}, {outer_count}, {slice_size}, {inner_count}, {height}>");
        let kernel =
            SourceFile::Convolution.get_kernel(name).with_warps(shape.count_taps()).with_shared_bytes(shared_bytes);
        let (tile_count, slice_count) = (self.count_tiles(convolution, height), outer_count / slice_size);
        let max_block_count = slice_count * tile_count.div_ceil(MIN_TILES_PER_BLOCK);
        let row_count = (self.launcher.count_blocks(&kernel, max_block_count) / slice_count).max(1);
        let partials = self.allocate_partials(row_count, convolution.weight, bias);
        let [outer_size, inner_size] =
            [convolution.get_outer_level(), convolution.inner_level].map(|level| self.get_map_size(level));
        let arguments = arguments![outer_map, inner_map, outer_size, inner_size, tile_count, &partials.rows];
        self.launcher.launch(&kernel, [row_count, slice_count], arguments);
        partials
    }

    /// Returns the number of tiles of `height` rows that cover the outer map.
    fn count_tiles(&self, convolution: Convolution, height: usize) -> usize {
        let size = self.get_map_size(convolution.get_outer_level());
        self.shape.sequence_count * size.div_ceil(height) * size.div_ceil(TILE_WIDTH)
    }
}

/// Returns the size of an `InputTile`.
fn count_tile_bytes(stride: usize, border: usize, channel_count: usize, height: usize) -> usize {
    2 * (height * stride + 2 * border) * (TILE_WIDTH * stride + 2 * border) * (channel_count + 8)
}
