//! Convolutions through libtorch, which uses cuDNN on a GPU.

use std::ffi::c_void;
use std::ptr::null_mut;

use tch::Tensor;

use super::convolution::{Convolution, KernelShape};
use super::pass::{Partials, Pass, count_columns};
use crate::catch_exception::raise_exception;
use crate::ffi::{Handle, Status};

impl Pass<'_> {
    /// Returns the kernel in the maps' data type, with padded inner channels and PyTorch's order of axes.
    pub fn cast_kernel(&self, weight: &Tensor, shape: KernelShape) -> Tensor {
        let size = shape.stride as i64 + 2;
        let kernel = weight.view([shape.outer_count as i64, size, size, -1]).to_kind(self.map_kind);
        let padding = (shape.count_padded_inner() - shape.inner_count) as i64;
        move_channels_forward(&if padding > 0 { kernel.constant_pad_nd([0, padding]) } else { kernel })
    }

    /// The result is not masked.
    pub fn convolve_with_library(&self, input: &Tensor, convolution: Convolution) -> Tensor {
        let Convolution { weight, shape, is_transposed, .. } = convolution;
        let input = if is_transposed {
            self.view_outer_map(input, convolution)
        } else {
            self.view_inner_map(input, convolution)
        };
        let kernel = &self.convolution_kernels[&weight.0];
        let stride = [shape.stride as i64; 2];
        let output = input.convolution(kernel, None::<Tensor>, stride, [1; 2], [1; 2], is_transposed, [0; 2], 1);
        let (level, channel_count) = convolution.get_output();
        let size = self.get_map_size(level) as i64;
        let cells = output.permute([0, 2, 3, 1]).narrow(1, 0, size).narrow(2, 0, size);
        cells.contiguous().view([-1, channel_count as i64])
    }

    pub fn compute_kernel_gradient_with_library(&self, convolution: Convolution, maps: [&Tensor; 2]) -> Partials {
        let Convolution { weight, shape, .. } = convolution;
        let kernel = &self.convolution_kernels[&weight.0];
        maps.into_iter().chain([kernel]).for_each(|tensor| self.launcher.retain_tensor(tensor));
        let tensors = [&self.view_outer_map(maps[0], convolution), &self.view_inner_map(maps[1], convolution), kernel];
        let [outer_map, inner_map, kernel] = tensors.map(|tensor| tensor.as_ptr().cast());
        let mut result = null_mut();
        // SAFETY: the three tensors are alive.
        let status =
            unsafe { stemloop_compute_kernel_gradient(outer_map, inner_map, kernel, shape.stride as i64, &mut result) };
        status.into_result().unwrap_or_else(|error| raise_exception(&error.to_string()));
        // SAFETY: the shim has allocated the tensor with `new`, as `tch` does, and transfers its ownership.
        let gradient = unsafe { Tensor::from_ptr(result.cast()) };
        let rows = gradient.permute([0, 2, 3, 1]).narrow(3, 0, shape.inner_count as i64).contiguous().view([1, -1]);
        Partials { rows, weight, bias: None }
    }

    fn view_outer_map(&self, cells: &Tensor, convolution: Convolution) -> Tensor {
        move_channels_forward(&self.view_map(cells, convolution.get_outer_level()))
    }

    /// An odd size is padded for stride 2, so that the outer map's size rounds up.
    fn view_inner_map(&self, cells: &Tensor, convolution: Convolution) -> Tensor {
        let map = self.view_map(cells, convolution.inner_level);
        let is_padded = !self.get_map_size(convolution.inner_level).is_multiple_of(convolution.shape.stride);
        move_channels_forward(&if is_padded { map.constant_pad_nd([0, 0, 0, 1, 0, 1]) } else { map })
    }

    fn view_map(&self, cells: &Tensor, level: usize) -> Tensor {
        let size = self.get_map_size(level) as i64;
        cells.view([-1, size, size, count_columns(cells) as i64])
    }
}

/// Converts [count, height, width, channels] to PyTorch's order of axes. On a GPU it stays channels-last in memory. On a
/// CPU, where only tests run this, that would select kernels of oneDNN that have out-of-bounds accesses.
fn move_channels_forward(tensor: &Tensor) -> Tensor {
    let permuted = tensor.permute([0, 3, 1, 2]);
    if tensor.device().is_cuda() { permuted } else { permuted.contiguous() }
}

unsafe extern "C" {
    fn stemloop_compute_kernel_gradient(
        output_gradient: *const c_void,
        input: *const c_void,
        weight: *const c_void,
        stride: i64,
        result: &mut Handle,
    ) -> Status;
}
