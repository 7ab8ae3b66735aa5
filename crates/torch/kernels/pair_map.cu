// The map of all pairs of bases, and the projection of a map to logits.

// A cell's features, its span bins, zeros, and a final 1 for the bias.
constexpr int FEATURE_SLOTS = 16;

// Computes the features of cell (i, j), as `stemloop_model::network::pair_features` defines them. FEATURES excludes the
// span bins. `tokens` belongs to the cell's sequence.
template <int FEATURES>
DEVICE void compute_features(float (&features)[FEATURE_SLOTS], const int* tokens, int size, int i, int j,
                             const float* probabilities, Offset cell) {
  FOR_UNROLLED(slot, FEATURE_SLOTS) features[slot] = slot == FEATURE_SLOTS - 1 ? 1.f : 0.f;
  if (FEATURES > 5) {
    features[5] = probabilities[cell];
    features[6] = sqrtf(sqrtf(features[5]));
  }
  const int strength = get_strength(tokens, size, i, j);
  FOR_UNROLLED(type, 3) features[type] = strength == type + 1 ? 1.f : 0.f;
  FOR_UNROLLED(side, 2) {
    int total = 0;
    for (int distance = 1, last = strength; distance <= STEM_WINDOW && last > 0; distance++) {
      const int shift = side == 0 ? distance : -distance;
      total += last = get_strength(tokens, size, i - shift, j + shift);
    }
    features[3 + side] = total * (1.f / STEM_WINDOW);
  }
  const float position = __log2f(1.f + (i > j ? i - j : j - i));
  FOR_UNROLLED(bin, SPAN_BIN_COUNT) features[FEATURES + bin] = fmaxf(1.f - fabsf(position - (bin + 2)), 0.f);
}

// Computes `relu?(rows[i] + columns[j] + left[i] * right[j] + linear(features))`, with one thread per cell. If FEATURES
// is 0, the last two terms are omitted.
template <class T, int CHANNELS, int FEATURES>
__global__ void __launch_bounds__(THREADS)
    build_pair_map(Input<float> rows, Input<float> columns, Input<float> left, Input<float> right, Input<float> weight,
                   Input<float> bias, Input<int> tokens, Input<float> probabilities, Input<int> lengths, int size,
                   int cell_count, int has_relu, Output<T> output) {
  constexpr int INPUTS = FEATURES + SPAN_BIN_COUNT;
  __shared__ Vector<float, 8> weights[FEATURE_SLOTS][CHANNELS / 8];
  if (FEATURES > 0) {
    for (int index = threadIdx.x; index < FEATURE_SLOTS * CHANNELS; index += THREADS) {
      const int slot = index / CHANNELS, channel = index % CHANNELS;
      const float value = slot == FEATURE_SLOTS - 1 ? bias[channel]
                          : slot < INPUTS           ? weight[channel * INPUTS + slot]
                                                    : 0.f;
      weights[slot][channel / 8].values[channel % 8] = value;
    }
    __syncthreads();
  }
  const int cell = blockIdx.x * THREADS + threadIdx.x;
  if (cell >= cell_count) return;
  const int row = cell / size, j = cell - row * size, sequence = row / size, i = row - sequence * size;
  const Offset row_offset = (Offset)row * CHANNELS, column_offset = (Offset)(sequence * size + j) * CHANNELS;
  const bool is_kept = i < lengths[sequence] && j < lengths[sequence];
  float features[FEATURE_SLOTS];
  if (FEATURES > 0) compute_features<FEATURES>(features, tokens + sequence * size, size, i, j, probabilities, cell);
  FOR_UNROLLED(vector, CHANNELS / 8) {
    float values[8], a[8], b[8];
    load(values, rows + row_offset + 8 * vector);
    load(a, columns + column_offset + 8 * vector);
    FOR_UNROLLED(c, 8) values[c] += a[c];
    if (FEATURES > 0) {
      load(a, left + row_offset + 8 * vector);
      load(b, right + column_offset + 8 * vector);
      FOR_UNROLLED(c, 8) values[c] += a[c] * b[c];
      FOR_UNROLLED(slot, FEATURE_SLOTS) {
        if (slot >= INPUTS && slot < FEATURE_SLOTS - 1) continue;
        load(a, weights[slot][vector].values);
        FOR_UNROLLED(c, 8) values[c] += features[slot] * a[c];
      }
    }
    FOR_UNROLLED(c, 8) values[c] = !is_kept ? 0.f : has_relu ? relu(values[c]) : values[c];
    store(output + (Offset)cell * CHANNELS + 8 * vector, values);
  }
}

// Sums one row of `gradient` per warp, or one column if `blockIdx.y` is 1. `sums` is [2, tokens, CHANNELS], and has the
// gradients of `rows` and `columns`. If `left` is not null, `products` likewise has those of `left` and `right`.
template <class T, int CHANNELS>
__global__ void __launch_bounds__(THREADS)
    reduce_pair_map(Input<T> gradient, Input<float> left, Input<float> right, int size, int token_count,
                    Output<float> sums, Output<float> products) {
  constexpr int LANES = round_up_to_power_of_two(CHANNELS / 8);
  const int token = blockIdx.x * (THREADS / 32) + threadIdx.x / 32, lane = threadIdx.x % 32, channel = lane % LANES * 8;
  if (token >= token_count) return;
  const bool is_column = blockIdx.y == 1;
  const int first_token = token / size * size, step = is_column ? size : 1;
  const Offset first_cell = is_column ? (Offset)first_token * size + token - first_token : (Offset)token * size;
  float sum[8] = {}, product[8] = {};
  _Pragma("unroll 4") for (int other = lane / LANES; other < size && channel < CHANNELS; other += 32 / LANES) {
    float values[8], factors[8];
    load(values, gradient + (first_cell + (Offset)other * step) * CHANNELS + channel);
    load_or_zero(factors, is_column ? left : right, (Offset)(first_token + other) * CHANNELS + channel);
    FOR_UNROLLED(c, 8) {
      sum[c] += values[c];
      product[c] += values[c] * factors[c];
    }
  }
  FOR_UNROLLED(c, 8) UNROLL for (int mask = LANES; mask < 32; mask *= 2) {
      sum[c] += shuffle_xor(sum[c], mask);
      product[c] += shuffle_xor(product[c], mask);
    }
  if (lane >= LANES || channel >= CHANNELS) return;
  const Offset offset = ((Offset)blockIdx.y * token_count + token) * CHANNELS + channel;
  store(sums + offset, sum);
  if (left) store(products + offset, product);
}

// Computes partial sums of the gradient of the features' linear layer. A thread accumulates 4 channels by 4 slots.
template <class T, int CHANNELS, int FEATURES>
__global__ void __launch_bounds__(THREADS)
    compute_feature_gradient(Input<T> gradient, Input<int> tokens, Input<float> probabilities, int size, int cell_count,
                             Output<float> partials) {
  constexpr int INPUTS = FEATURES + SPAN_BIN_COUNT, LANES = CHANNELS / 4 * (FEATURE_SLOTS / 4);
  __shared__ Vector<float, 4> features[THREADS][FEATURE_SLOTS / 4 + 1];
  const int lane = threadIdx.x % LANES;
  float sums[16] = {};
  for (int first_cell = blockIdx.x * THREADS; first_cell < cell_count; first_cell += gridDim.x * THREADS) {
    const int cell = first_cell + threadIdx.x, row = cell / size, first_token = row / size * size;
    float own[FEATURE_SLOTS] = {};
    if (cell < cell_count) {
      compute_features<FEATURES>(own, tokens + first_token, size, row - first_token, cell - row * size, probabilities,
                                 cell);
    }
    __syncthreads();
    store(features[threadIdx.x][0].values, own);
    __syncthreads();
    _Pragma("unroll 8") for (int step = 0; step < LANES; step++) {
      const int index = step * (THREADS / LANES) + threadIdx.x / LANES;
      float values[4], slots[4];
      load_or_zero(values, gradient, (Offset)(first_cell + index) * CHANNELS + lane / 4 * 4,
                   first_cell + index < cell_count);
      load(slots, features[index][lane % 4].values);
      FOR_UNROLLED(i, 16) sums[i] += values[i / 4] * slots[i % 4];
    }
  }
  reduce_block<LANES>(sums, [&](int lane, int i, float sum) {
    const int channel = lane / 4 * 4 + i / 4, slot = lane % 4 * 4 + i % 4;
    const PartialRow partial(partials, CHANNELS * INPUTS, CHANNELS);
    if (slot < INPUTS) partial.weight[channel * INPUTS + slot] = sum;
    if (slot == FEATURE_SLOTS - 1) partial.bias[channel] = sum;
  });
}

// Applies a linear layer with one output to each cell.
template <class T, int CHANNELS>
__global__ void project_cells(Input<T> input, Input<float> weight, Input<float> bias, int cell_count,
                              Output<float> output) {
  const int cell = blockIdx.x * THREADS + threadIdx.x;
  if (cell >= cell_count) return;
  float sum = bias[0];
  FOR_UNROLLED(vector, CHANNELS / 8) {
    float values[8], weights[8];
    load(values, input + (Offset)cell * CHANNELS + 8 * vector);
    load(weights, weight + 8 * vector);
    sum += dot<8>(values, weights);
  }
  output[cell] = sum;
}

// `input` is the result of a ReLU, and `input_gradient` receives the gradient of that ReLU's argument.
template <class T, int CHANNELS>
__global__ void __launch_bounds__(THREADS)
    project_cells_backward(Input<T> input, Input<float> weight, Input<float> gradient, int cell_count,
                           Output<T> input_gradient, Output<float> partials) {
  constexpr int LANES = CHANNELS / 8, CELLS = THREADS / LANES;
  const int channel = threadIdx.x % LANES * 8;
  // The last sum is the gradient of the bias.
  float weights[8], sums[9] = {};
  load(weights, weight + channel);
  _Pragma("unroll 2") for (int cell = blockIdx.x * CELLS + threadIdx.x / LANES; cell < cell_count;
                           cell += gridDim.x * CELLS) {
    float values[8];
    load(values, input + (Offset)cell * CHANNELS + channel);
    const float d = gradient[cell];
    sums[8] += d;
    FOR_UNROLLED(c, 8) {
      sums[c] += d * values[c];
      values[c] = values[c] <= 0.f ? 0.f : d * weights[c];
    }
    store(input_gradient + (Offset)cell * CHANNELS + channel, values);
  }
  reduce_block<LANES>(sums, [&](int lane, int i, float sum) {
    const PartialRow partial(partials, CHANNELS, 1);
    if (i < 8) partial.weight[8 * lane + i] = sum;
    if (i == 8 && lane == 0) partial.bias[0] = sum;
  });
}

// Averages each [size, size] matrix with its transpose. A block covers 16 x 16 elements. It is its own backward pass.
__global__ void symmetrize(Input<float> input, int size, Output<float> output) {
  const int tile_count = (size + 15) / 16, tile_row = blockIdx.x / tile_count;
  const int i = tile_row % tile_count * 16 + threadIdx.x / 16, j = blockIdx.x % tile_count * 16 + threadIdx.x % 16;
  const Offset matrix = (Offset)(tile_row / tile_count) * size * size;
  if (i < size && j < size)
    output[matrix + i * size + j] = 0.5f * (input[matrix + i * size + j] + input[matrix + j * size + i]);
}

// Writes `values` to the first channel of a map, and zeros to the others.
template <class T, int CHANNELS>
__global__ void expand_first_channel(Input<float> values, int cell_count, Output<T> output) {
  const Offset offset = ((Offset)blockIdx.x * THREADS + threadIdx.x) * 8, cell = offset / CHANNELS;
  if (cell >= cell_count) return;
  const float vector[8] = {offset % CHANNELS == 0 ? values[cell] : 0.f};
  store(output + offset, vector);
}
