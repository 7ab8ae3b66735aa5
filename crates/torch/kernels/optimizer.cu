// The fixed-point gradient sum, clipping, AdamW and Muon. All flat buffers start at the same block.

// The threads that share a block of a flat buffer, with four elements each.
constexpr int BLOCK_LANES = BLOCK_SIZE / 4;

// Adds the `row_count` rows of `partials`, and then scales, rounds and adds the result to `sums`. A row has a weight
// and optionally a bias, like a `PartialRow`. SLICES threads share the rows. A gradient that is not finite sets `loss`
// to NaN.
template <class T, int SLICES>
__global__ void __launch_bounds__(THREADS)
    accumulate_gradient(Input<T> partials, int row_count, int row_stride, int weight_count, int bias_count,
                        Input<float> scales, Output<int> sums, Output<float> max_gradients, float* loss) {
  __shared__ Vector<float, 4> slice_sums[THREADS];
  constexpr int WIDTH = THREADS / SLICES;
  const int index = (blockIdx.x * WIDTH + threadIdx.x % WIDTH) * 4, slice = threadIdx.x / WIDTH;
  const int bias_start = round_up(weight_count, BLOCK_SIZE);
  const int valid_count = index < bias_start ? weight_count - index : bias_start + bias_count - index;
  float gradient[4] = {};
  _Pragma("unroll 8") for (int row = slice; row < row_count && valid_count > 0; row += SLICES) {
    float values[4];
    load(values, partials + (Offset)row * row_stride + index);
    FOR_UNROLLED(i, 4) gradient[i] += i < valid_count ? values[i] : 0.f;
  }
  if (SLICES > 1) {
    store(slice_sums[threadIdx.x].values, gradient);
    __syncthreads();
    // The first warp continues as a whole, for its shuffles.
    if (threadIdx.x >= 32) return;
    for (int other = 1; other < SLICES && slice == 0; other++) {
      FOR_UNROLLED(i, 4) gradient[i] += slice_sums[other * WIDTH + threadIdx.x].values[i];
    }
  }
  float max_gradient = 0.f;
  if (slice == 0 && valid_count > 0) {
    const float scale = scales[index / BLOCK_SIZE];
    auto* destination = reinterpret_cast<Vector<unsigned, 4>*>(sums + index);
    auto values = *destination;
    FOR_UNROLLED(i, 4) {
      values.values[i] += __float2int_rn(gradient[i] * scale);
      max_gradient = fmaxf(max_gradient, fabsf(gradient[i]));
      if (gradient[i] * 0.f != 0.f) *loss = __uint_as_float(0x7fc00000u);
    }
    *destination = values;
  }
  UNROLL for (int mask = 1; mask < BLOCK_LANES; mask *= 2) max_gradient =
      fmaxf(max_gradient, shuffle_xor(max_gradient, mask));
  if (slice == 0 && valid_count > 0 && index % BLOCK_SIZE == 0) {
    max_gradients[index / BLOCK_SIZE] = fmaxf(max_gradients[index / BLOCK_SIZE], max_gradient);
  }
}

// One parameter's row of `FlatOptimizer::encode_coefficients`.
struct Coefficients {
  float gradient_scale, first_weight, second_weight, bias_correction, decay_factor, negative_step;
};

DEVICE const Coefficients& get_coefficients(const float* coefficients, int parameter) {
  return reinterpret_cast<const Coefficients*>(coefficients)[parameter];
}

// Computes one partial sum of the gradient's squared norm per block of threads.
__global__ void sum_squared_gradient(Input<int> sums, Input<int> parameter_indices, Input<float> coefficients,
                                     int vector_count, Output<float> partials) {
  float total[1] = {};
  _Pragma("unroll 4") for (int index = blockIdx.x * THREADS + threadIdx.x; index < vector_count;
                           index += gridDim.x * THREADS) {
    const float scale = get_coefficients(coefficients, parameter_indices[index / BLOCK_LANES]).gradient_scale;
    const auto values = reinterpret_cast<const Vector<int, 4>*>(sums)[index];
    FOR_UNROLLED(i, 4) total[0] += (values.values[i] * scale) * (values.values[i] * scale);
  }
  reduce_block<1>(total, [&](int, int, float sum) { partials[blockIdx.x] = sum; });
}

// Clips the gradient, and applies AdamW. For a parameter with `uses_muon`, it only updates the first moment, and writes
// the Nesterov momentum to `momenta`. The grid is that of `sum_squared_gradient`.
__global__ void apply_adam(Input<int> sums, Input<int> parameter_indices, Input<float> coefficients, int vector_count,
                           Input<float> partials, float max_norm, Input<unsigned char> uses_muon, Output<float> weights,
                           Output<float> first_moments, Output<float> second_moments, Output<float> momenta) {
  __shared__ float clip_factor;
  float total[1] = {};
  for (int index = threadIdx.x; index < gridDim.x; index += THREADS) total[0] += partials[index];
  reduce_block<1>(total,
                  [&](int, int, float sum) { clip_factor = fminf(max_norm / (sqrtf(sum) + CLIP_EPSILON), 1.f); });
  __syncthreads();
  for (int index = blockIdx.x * THREADS + threadIdx.x; index < vector_count; index += gridDim.x * THREADS) {
    const Offset offset = (Offset)index * 4;
    const auto fixed_point = reinterpret_cast<const Vector<int, 4>*>(sums)[index];
    float weight[4], first[4], second[4], momentum[4];
    load(weight, weights + offset);
    load(first, first_moments + offset);
    load(second, second_moments + offset);
    const int parameter = parameter_indices[index / BLOCK_LANES];
    const Coefficients row = get_coefficients(coefficients, parameter);
    FOR_UNROLLED(i, 4) {
      const float gradient = fixed_point.values[i] * row.gradient_scale * clip_factor;
      first[i] += row.first_weight * (gradient - first[i]);
      second[i] += row.second_weight * (gradient * gradient - second[i]);
      momentum[i] = gradient + MUON_MOMENTUM * (first[i] - gradient);
      const float direction = first[i] / (sqrtf(second[i]) * row.bias_correction + ADAM_EPSILON);
      weight[i] = weight[i] * row.decay_factor + row.negative_step * direction;
    }
    store(first_moments + offset, first);
    if (uses_muon[parameter]) {
      store(momenta + offset, momentum);
    } else {
      store(second_moments + offset, second);
      store(weights + offset, weight);
    }
  }
}
