// The embedding, linear layers and the feed-forward network of the encoder, in float32.

// Writes each sequence's length, with one warp per sequence.
__global__ void count_bases(Input<int> tokens, int size, Output<int> lengths) {
  float count = 0.f;
  for (int i = threadIdx.x; i < size; i += 32) count += tokens[blockIdx.x * size + i] != PADDING_TOKEN;
  count = sum_lanes<32>(count);
  if (threadIdx.x == 0) lengths[blockIdx.x] = (int)count;
}

// Also writes the tokens as `one_hot`, with which the table's gradient is that of a linear layer.
__global__ void embed_tokens(Input<int> tokens, Input<float> table, int token_count, int dim, Output<float> output,
                             Output<float> one_hot) {
  const int index = blockIdx.x * THREADS + threadIdx.x;
  if (index < token_count * dim) output[index] = table[tokens[index / dim] * dim + index % dim];
  if (index < token_count * TOKEN_COUNT) one_hot[index] = tokens[index / TOKEN_COUNT] == index % TOKEN_COUNT;
}

// Computes `dropout(input * transpose(weight) + bias) + addend`, or if IS_BACKWARD `dropout(input) * weight + addend`.
// A block covers 32 tokens and 32 outputs.
template <int INPUTS, bool IS_BACKWARD>
__global__ void __launch_bounds__(THREADS)
    apply_linear(Input<float> input, Input<float> weight, Input<float> bias, Input<float> addend, Dropout dropout,
                 int token_count, int output_count, Output<float> output) {
  auto* inputs = get_shared_memory<float[36]>();
  auto* weights = reinterpret_cast<float (*)[33]>(inputs + INPUTS);
  const int first_token = blockIdx.x * 32, first_output = blockIdx.y * 32;
  _Pragma("unroll 6") for (int index = threadIdx.x; index < 32 * INPUTS; index += THREADS) {
    const int token = first_token + index / INPUTS, k = index % INPUTS;
    const bool has_token = token < token_count;
    const float factor = IS_BACKWARD && has_token ? dropout.get_factor_at(token, k) : 1.f;
    inputs[k][index / INPUTS] = has_token ? input[(Offset)token * INPUTS + k] * factor : 0.f;
    const int row = IS_BACKWARD ? index / 32 : k, column = IS_BACKWARD ? index % 32 : index / INPUTS;
    const int n = first_output + column;
    weights[row][column] = n < output_count ? weight[IS_BACKWARD ? row * output_count + n : n * INPUTS + row] : 0.f;
  }
  __syncthreads();
  const int lane = threadIdx.x % 32, row = threadIdx.x / 32 * 4, n = first_output + lane;
  if (n >= output_count) return;
  float sums[4], addends[4];
  FOR_UNROLLED(i, 4) {
    const int token = first_token + row + i;
    sums[i] = bias ? bias[n] : 0.f;
    addends[i] = addend && token < token_count ? addend[(Offset)token * output_count + n] : 0.f;
  }
  _Pragma("unroll 8") for (int k = 0; k < INPUTS; k++) {
    float values[4];
    load(values, &inputs[k][row]);
    FOR_UNROLLED(i, 4) sums[i] += values[i] * weights[k][lane];
  }
  FOR_UNROLLED(i, 4) {
    const int token = first_token + row + i;
    if (token >= token_count) break;
    const float factor = IS_BACKWARD ? 1.f : dropout.get_factor_at(token, n);
    output[(Offset)token * output_count + n] = sums[i] * factor + addends[i];
  }
}

// Computes the gradients of a linear layer over `chunk_size` tokens per block, with one thread per weight.
__global__ void compute_linear_gradient(Input<float> input, Input<float> gradient, Dropout dropout, int token_count,
                                        int chunk_size, int input_count, int output_count, int bias_count,
                                        Output<float> partials) {
  const int index = blockIdx.y * THREADS + threadIdx.x, n = index / input_count, k = index % input_count;
  if (n >= output_count) return;
  const unsigned column_key = dropout.get_column_key(n);
  const int first_token = blockIdx.x * chunk_size, end_token = min(first_token + chunk_size, token_count);
  float weight_sum = 0.f, bias_sum = 0.f;
  _Pragma("unroll 8") for (int token = first_token; token < end_token; token++) {
    const float factor = dropout.get_factor(dropout.get_row_key(token), column_key);
    const float d = gradient[(Offset)token * output_count + n] * factor;
    weight_sum += d * input[(Offset)token * input_count + k];
    bias_sum += d;
  }
  const PartialRow partial(partials, output_count * input_count, bias_count);
  partial.weight[index] = weight_sum;
  if (k == 0 && n < bias_count) partial.bias[n] = bias_sum;
}

// Two vectors of DIM values, a scalar and a dropout key, aligned for vector loads from shared memory.
template <int DIM>
struct alignas(16) FeedForwardRow {
  static constexpr int PADDED = round_up(DIM, 4);
  float first[PADDED];
  float second[PADDED];
  float bias;
  unsigned key;
};

// Computes `other + dropout(linear(dropout(relu(linear(input)))))` without storing the hidden layer. If IS_BACKWARD,
// `other` is the gradient of that result, and `output` receives the gradient of `input`. A block has one token per
// lane, and its warps share the hidden units.
template <int DIM, int WARPS, bool IS_BACKWARD>
__global__ void __launch_bounds__(32 * WARPS)
    apply_feed_forward(Input<float> input, Input<float> first_weight, Input<float> first_bias,
                       Input<float> second_weight, Dropout hidden_dropout, Dropout output_dropout, int token_count,
                       int hidden_count, Input<float> second_bias, Input<float> other, Output<float> output) {
  using Unit = FeedForwardRow<DIM>;
  constexpr int CHUNK = 30000 / sizeof(Unit) / WARPS * WARPS;
  __shared__ Unit units[CHUNK];
  const int token = min((int)(blockIdx.x * 32 + threadIdx.x % 32), token_count - 1);
  const unsigned row_key = hidden_dropout.get_row_key(token);
  float x[DIM], d[DIM], sums[DIM] = {};
  load(x, input + (Offset)token * DIM);
  if (IS_BACKWARD) {
    load(d, other + (Offset)token * DIM);
    FOR_UNROLLED(c, DIM) d[c] *= output_dropout.get_factor(row_key, output_dropout.get_column_key(c));
  }
  for (int first_unit = 0; first_unit < hidden_count; first_unit += CHUNK) {
    const int unit_count = min(CHUNK, hidden_count - first_unit);
    __syncthreads();
    _Pragma("unroll 5") for (int index = threadIdx.x; index < unit_count * DIM; index += 32 * WARPS) {
      const int unit = index / DIM, c = index % DIM;
      units[unit].first[c] = first_weight[first_unit * DIM + index];
      units[unit].second[c] = second_weight[c * hidden_count + first_unit + unit];
    }
    for (int unit = threadIdx.x; unit < unit_count; unit += 32 * WARPS) {
      units[unit].bias = first_bias[first_unit + unit];
      units[unit].key = hidden_dropout.get_column_key(first_unit + unit);
    }
    __syncthreads();
    for (int index = threadIdx.x / 32; index < unit_count; index += WARPS) {
      const Unit& unit = units[index];
      const float activation = dot<DIM>(x, unit.first) + unit.bias,
                  factor = hidden_dropout.get_factor(row_key, unit.key);
      const float hidden = factor * (!IS_BACKWARD       ? relu(activation)
                                     : activation > 0.f ? dot<DIM>(d, unit.second)
                                                        : 0.f);
      FOR_UNROLLED(c, DIM) sums[c] += hidden * (IS_BACKWARD ? unit.first[c] : unit.second[c]);
    }
  }
  reduce_block<32, WARPS>(sums, [&](int lane, int c, float sum) {
    if ((int)blockIdx.x * 32 + lane >= token_count) return;
    const Offset offset = (Offset)token * DIM + c;
    output[offset] =
        IS_BACKWARD ? sum : other[offset] + (sum + second_bias[c]) * output_dropout.get_factor_at(token, c);
  });
}

// Computes the gradients of both layers over `chunk_size` tokens per block. Each of 128 threads has one hidden unit.
template <int DIM>
__global__ void __launch_bounds__(128)
    compute_feed_forward_gradient(Input<float> input, Input<float> first_weight, Input<float> first_bias,
                                  Input<float> second_weight, Dropout hidden_dropout, Dropout output_dropout,
                                  int token_count, int hidden_count, Input<float> gradient, int chunk_size,
                                  Output<float> first_partials, Output<float> second_partials) {
  __shared__ FeedForwardRow<DIM> rows[32];
  const int unit = min((int)(blockIdx.y * 128 + threadIdx.x), hidden_count - 1);
  const unsigned column_key = hidden_dropout.get_column_key(unit);
  const float bias = first_bias[unit];
  float first[DIM], second[DIM], first_sums[DIM] = {}, second_sums[DIM] = {}, first_bias_sum = 0.f,
                                 second_bias_sum = 0.f;
  load(first, first_weight + unit * DIM);
  FOR_UNROLLED(c, DIM) second[c] = second_weight[c * hidden_count + unit];
  const int end_token = min((int)(blockIdx.x + 1) * chunk_size, token_count);
  for (int first_token = blockIdx.x * chunk_size; first_token < end_token; first_token += 32) {
    const int row_count = min(32, end_token - first_token);
    __syncthreads();
    _Pragma("unroll 4") for (int index = threadIdx.x; index < row_count * DIM; index += 128) {
      const int row = index / DIM, c = index % DIM, token = first_token + row;
      rows[row].first[c] = input[(Offset)token * DIM + c];
      rows[row].second[c] = gradient[(Offset)token * DIM + c] * output_dropout.get_factor_at(token, c);
      if (c == 0) rows[row].key = hidden_dropout.get_row_key(token);
    }
    __syncthreads();
    for (int index = 0; index < row_count; index++) {
      const auto& row = rows[index];
      const float activation = dot<DIM>(first, row.first) + bias,
                  factor = hidden_dropout.get_factor(row.key, column_key);
      const float hidden = relu(activation) * factor,
                  d = activation > 0.f ? dot<DIM>(second, row.second) * factor : 0.f;
      FOR_UNROLLED(c, DIM) {
        first_sums[c] += d * row.first[c];
        second_sums[c] += hidden * row.second[c];
      }
      first_bias_sum += d;
      if (threadIdx.x < DIM) second_bias_sum += row.second[threadIdx.x];
    }
  }
  const PartialRow first_partial(first_partials, hidden_count * DIM, hidden_count);
  const PartialRow second_partial(second_partials, DIM * hidden_count, DIM);
  if (blockIdx.y == 0 && threadIdx.x < DIM) second_partial.bias[threadIdx.x] = second_bias_sum;
  if ((int)(blockIdx.y * 128 + threadIdx.x) >= hidden_count) return;
  store(first_partial.weight + unit * DIM, first_sums);
  first_partial.bias[unit] = first_bias_sum;
  FOR_UNROLLED(c, DIM) second_partial.weight[c * hidden_count + unit] = second_sums[c];
}
