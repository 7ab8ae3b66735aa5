// Layer normalization of cells or tokens, with the bias of the preceding convolution, an activation, a skip connection
// and the mask. The backward pass recomputes the statistics.

// The channels of one row that a thread holds. LANES adjacent threads share the row.
template <int CHANNELS>
struct RowSlice {
  static constexpr int WIDTH = CHANNELS % 8 == 0 ? 8 : 2;
  static constexpr int LANES = CHANNELS / WIDTH < 32 ? round_up_to_power_of_two(CHANNELS / WIDTH) : 32;
  static constexpr int VECTORS = (CHANNELS / WIDTH + LANES - 1) / LANES;
  static constexpr int COUNT = VECTORS * WIDTH;
  float values[COUNT];

  static DEVICE int get_channel(int lane, int i) { return (i / WIDTH * LANES + lane) * WIDTH + i % WIDTH; }
  static DEVICE bool has_channel(int i) {
    return COUNT * LANES == CHANNELS || get_channel(threadIdx.x % LANES, i) < CHANNELS;
  }

  // Loads the row at `base + offset`. Absent channels are zero.
  template <class T>
  DEVICE RowSlice(const T* base, Offset offset, bool is_valid = true) {
    FOR_UNROLLED(v, VECTORS) {
      float vector[WIDTH];
      load_or_zero(vector, base, offset + get_channel(threadIdx.x % LANES, v * WIDTH),
                   is_valid && has_channel(v * WIDTH));
      FOR_UNROLLED(i, WIDTH) values[v * WIDTH + i] = vector[i];
    }
  }

  template <class T>
  DEVICE void store_row(T* row) const {
    FOR_UNROLLED(v, VECTORS) {
      float vector[WIDTH];
      FOR_UNROLLED(i, WIDTH) vector[i] = values[v * WIDTH + i];
      if (has_channel(v * WIDTH)) store(row + get_channel(threadIdx.x % LANES, v * WIDTH), vector);
    }
  }

  // Adds `bias`, and converts the row to mean 0 and variance 1. Returns the reciprocal of its standard deviation.
  DEVICE float standardize(const RowSlice& bias) {
    float sum = 0.f;
    FOR_UNROLLED(i, COUNT) sum += values[i] += bias.values[i];
    const float mean = sum_lanes<LANES>(sum) * (1.f / CHANNELS);
    FOR_UNROLLED(i, COUNT) values[i] = has_channel(i) ? values[i] - mean : 0.f;
    const float factor = rsqrtf(sum_lanes<LANES>(dot<COUNT>(values, values)) * (1.f / CHANNELS) + NORM_EPSILON);
    FOR_UNROLLED(i, COUNT) values[i] *= factor;
    return factor;
  }
};

// Computes `leaky_relu(normalize(input + input_bias) * weight + bias) + skip`.
template <class T, int CHANNELS>
__global__ void __launch_bounds__(THREADS)
    normalize(Input<T> input, Input<float> input_bias, Input<float> weight, Input<float> bias, float negative_slope,
              int row_count, Input<int> lengths, int level, int size, Input<T> skip, Output<T> output) {
  using Slice = RowSlice<CHANNELS>;
  constexpr int ROWS = THREADS / Slice::LANES;
  const Slice input_biases(input_bias, 0), weights(weight, 0), biases(bias, 0);
  for (int first_row = blockIdx.x * ROWS; first_row < row_count; first_row += gridDim.x * ROWS) {
    const int row = first_row + threadIdx.x / Slice::LANES;
    const Offset offset = (Offset)row * CHANNELS;
    Slice x(input, offset, row < row_count);
    const Slice skipped(skip, offset, row < row_count);
    const bool is_kept = row < row_count && is_inside(lengths, row, size, level);
    x.standardize(input_biases);
    FOR_UNROLLED(i, Slice::COUNT) {
      const float y = x.values[i] * weights.values[i] + biases.values[i];
      x.values[i] = is_kept ? (y > 0.f ? y : y * negative_slope) + skipped.values[i] : 0.f;
    }
    if (row < row_count) x.store_row(output + offset);
  }
}

// The gradient of the output is the sum of `first` and `second`, which need not be masked. `addend` is added to the
// gradient of the input. `input_bias_partials` may be null.
template <class T, int CHANNELS>
__global__ void __launch_bounds__(THREADS)
    normalize_backward(Input<T> input, Input<float> input_bias, Input<float> weight, Input<float> bias,
                       float negative_slope, int row_count, Input<int> lengths, int level, int size, Input<T> first,
                       int first_stride, Input<T> second, int second_stride, Input<T> addend, int addend_stride,
                       Output<T> input_gradient, Output<float> partials, Output<float> input_bias_partials) {
  using Slice = RowSlice<CHANNELS>;
  constexpr int LANES = Slice::LANES, COUNT = Slice::COUNT, ROWS = THREADS / LANES;
  const Slice input_biases(input_bias, 0), weights(weight, 0), biases(bias, 0);
  // The gradients of the weight, the bias and the input bias.
  float sums[3 * COUNT] = {};
  for (int first_row = blockIdx.x * ROWS; first_row < row_count; first_row += gridDim.x * ROWS) {
    const int row = first_row + threadIdx.x / LANES;
    const bool is_kept = row < row_count && is_inside(lengths, row, size, level);
    Slice x(input, (Offset)row * CHANNELS, is_kept), d(first, (Offset)row * first_stride, is_kept);
    const Slice other(second, (Offset)row * second_stride, is_kept),
        added(addend, (Offset)row * addend_stride, is_kept);
    const float factor = x.standardize(input_biases);
    float sum = 0.f;
    FOR_UNROLLED(i, COUNT) {
      const bool is_positive = x.values[i] * weights.values[i] + biases.values[i] > 0.f;
      const float gradient = (d.values[i] + other.values[i]) * (is_positive ? 1.f : negative_slope);
      sums[i] += gradient * x.values[i];
      sums[COUNT + i] += gradient;
      sum += d.values[i] = gradient * weights.values[i];
    }
    const float mean = sum_lanes<LANES>(sum) * (1.f / CHANNELS);
    const float projection = sum_lanes<LANES>(dot<COUNT>(d.values, x.values)) * (1.f / CHANNELS);
    FOR_UNROLLED(i, COUNT) {
      const float gradient = factor * (d.values[i] - mean - x.values[i] * projection);
      sums[2 * COUNT + i] += gradient;
      d.values[i] = gradient + added.values[i];
    }
    if (row < row_count) d.store_row(input_gradient + (Offset)row * CHANNELS);
  }
  reduce_block<LANES>(sums, [&](int lane, int index, float sum) {
    const int channel = Slice::get_channel(lane, index % COUNT), part = index / COUNT;
    const PartialRow partial(partials, CHANNELS, CHANNELS);
    if (channel >= CHANNELS) return;
    if (part < 2) (part == 0 ? partial.weight : partial.bias)[channel] = sum;
    if (part == 2 && input_bias_partials) PartialRow(input_bias_partials, CHANNELS, 0).weight[channel] = sum;
  });
}

// Computes partial sums of each channel over all rows, which is the gradient of a convolution's bias.
template <class T, int CHANNELS>
__global__ void __launch_bounds__(THREADS) sum_rows(Input<T> input, int row_count, Output<float> partials) {
  using Slice = RowSlice<CHANNELS>;
  constexpr int ROWS = THREADS / Slice::LANES;
  float sums[Slice::COUNT] = {};
  _Pragma("unroll 4") for (int row = blockIdx.x * ROWS + threadIdx.x / Slice::LANES; row < row_count;
                           row += gridDim.x * ROWS) {
    const Slice x(input, (Offset)row * CHANNELS);
    FOR_UNROLLED(i, Slice::COUNT) sums[i] += x.values[i];
  }
  reduce_block<Slice::LANES>(sums, [&](int lane, int index, float sum) {
    const int channel = Slice::get_channel(lane, index);
    if (channel < CHANNELS) PartialRow(partials, CHANNELS, 0).weight[channel] = sum;
  });
}

// The epilogue of `convolve`, for a map that libtorch has convolved. Without its optional arguments it is a masked
// copy.
template <class T>
__global__ void apply_epilogue(Input<T> input, int cell_count, int channel_count, Input<float> bias, Input<T> addend,
                               int addend_stride, Input<T> gate, int has_relu, Input<int> lengths, int level, int size,
                               Output<T> output, int output_stride) {
  const Offset offset = ((Offset)blockIdx.x * THREADS + threadIdx.x) * 8, cell = offset / channel_count;
  if (cell >= cell_count) return;
  const int channel = offset - cell * channel_count;
  float values[8], biases[8], addends[8], gates[8];
  load(values, input + offset);
  load_or_zero(biases, bias, channel);
  load_or_zero(addends, addend, cell * addend_stride + channel);
  load_or_zero(gates, gate, offset);
  const bool is_kept = is_inside(lengths, cell, size, level);
  FOR_UNROLLED(i, 8) {
    const float value = values[i] + biases[i] + addends[i];
    values[i] = !is_kept || (has_relu && value < 0.f) || (gate && gates[i] <= 0.f) ? 0.f : value;
  }
  store(output + cell * output_stride + channel, values);
}
