// The gradient of a convolution's kernel, for which `tch` has no function.
#include <ATen/core/Tensor.h>
#include <ATen/ops/convolution_backward.h>

#include "exception.h"

// The convolution has a padding of 1 and no bias. Only the shape and the memory format of `weight` are read.
extern "C" char* stemloop_compute_kernel_gradient(const at::Tensor* output_gradient, const at::Tensor* input,
                                                  const at::Tensor* weight, int64_t stride, at::Tensor** result) {
  return catch_exception([&] {
    const auto gradients = at::convolution_backward(*output_gradient, *input, *weight, std::nullopt, {stride, stride},
                                                    {1, 1}, {1, 1}, false, {0, 0}, 1, {false, true, false});
    *result = new at::Tensor(std::get<1>(gradients));
  });
}
