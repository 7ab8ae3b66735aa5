// Multi-head self-attention that never stores the attention weights.
//
// `query_key_value` is [tokens, 3, heads, DIM]. A block has one head, and one of 32 consecutive tokens per lane. Its
// warps share the sequence's other tokens, which it stages in shared memory. The dropout mask of head `h` has the
// column keys at `h * key_stride`.

constexpr int WARPS = THREADS / 32;
constexpr int CHUNK = 96;

// A key and its value, or a query and the gradient of its output.
template <int DIM>
struct alignas(16) AttentionRow {
  float first[round_up(DIM, 4)];
  float second[round_up(DIM, 4)];
  // Of a query: the logarithm of its softmax's denominator, and the dot product of its output and that output's
  // gradient.
  float log_total;
  float projection;
  unsigned dropout_key;
};

// The tokens and the head of a block.
template <int DIM>
struct AttentionBlock {
  int head, head_count, first_token, length, position;

  DEVICE AttentionBlock(const int* lengths, int size) : head(blockIdx.y), head_count(gridDim.y) {
    const int tile_count = (size + 31) / 32, sequence = blockIdx.x / tile_count;
    first_token = sequence * size;
    length = lengths[sequence];
    position = blockIdx.x % tile_count * 32 + threadIdx.x % 32;
  }
  DEVICE Offset get_index(int at) const { return (Offset)(first_token + at) * head_count + head; }
  // `part` is 0 for the query, 1 for the key and 2 for the value.
  DEVICE Offset get_offset(int at, int part) const {
    return (((Offset)(first_token + at) * 3 + part) * head_count + head) * DIM;
  }

  DEVICE void load_key(AttentionRow<DIM>& row, const float* query_key_value, Dropout dropout, int key_stride,
                       int at) const {
    float key[DIM], value[DIM];
    load(key, query_key_value + get_offset(at, 1));
    load(value, query_key_value + get_offset(at, 2));
    FOR_UNROLLED(c, DIM) {
      row.first[c] = key[c];
      row.second[c] = value[c];
    }
    row.dropout_key = dropout.get_column_key(head * key_stride + at);
  }
};

// `output` is [tokens, heads, DIM], and zero for padding. `log_totals` is [tokens, heads].
template <int DIM>
__global__ void __launch_bounds__(THREADS)
    apply_attention(Input<float> query_key_value, Input<int> lengths, int size, Dropout dropout, int key_stride,
                    Output<float> output, Output<float> log_totals) {
  __shared__ AttentionRow<DIM> rows[CHUNK];
  __shared__ float warp_maxima[WARPS][32], warp_totals[WARPS][32];
  const AttentionBlock<DIM> block(lengths, size);
  const int warp = threadIdx.x / 32, lane = threadIdx.x % 32, position = min(block.position, size - 1);
  const unsigned row_key = dropout.get_row_key(block.first_token + position);
  float query[DIM], sums[DIM] = {}, max_logit = MIN_LOGIT, total = 0.f;
  load(query, query_key_value + block.get_offset(position, 0));
  FOR_UNROLLED(c, DIM) query[c] *= rsqrtf((float)DIM);
  for (int first = 0; first < block.length; first += CHUNK) {
    const int row_count = min(CHUNK, block.length - first);
    __syncthreads();
    if ((int)threadIdx.x < row_count)
      block.load_key(rows[threadIdx.x], query_key_value, dropout, key_stride, first + threadIdx.x);
    __syncthreads();
    for (int index = warp; index < row_count; index += WARPS) {
      const auto& row = rows[index];
      const float logit = dot<DIM>(query, row.first);
      if (logit > max_logit) {
        const float factor = __expf(max_logit - logit);
        FOR_UNROLLED(c, DIM) sums[c] *= factor;
        total *= factor;
        max_logit = logit;
      }
      const float weight = __expf(logit - max_logit),
                  kept_weight = weight * dropout.get_factor(row_key, row.dropout_key);
      total += weight;
      FOR_UNROLLED(c, DIM) sums[c] += kept_weight * row.second[c];
    }
  }
  warp_maxima[warp][lane] = max_logit;
  warp_totals[warp][lane] = total;
  __syncthreads();
  float block_max = MIN_LOGIT, block_total = 0.f;
  FOR_UNROLLED(other, WARPS) block_max = fmaxf(block_max, warp_maxima[other][lane]);
  FOR_UNROLLED(other, WARPS) block_total += warp_totals[other][lane] * __expf(warp_maxima[other][lane] - block_max);
  const bool is_base = block.position < block.length;
  const float factor = is_base ? __expf(max_logit - block_max) / block_total : 0.f;
  FOR_UNROLLED(c, DIM) sums[c] *= factor;
  if (warp == 0 && block.position < size)
    log_totals[block.get_index(position)] = is_base ? block_max + logf(block_total) : 0.f;
  reduce_block<32>(sums, [&](int, int c, float sum) {
    if (block.position < size) output[block.get_index(position) * DIM + c] = sum;
  });
}

// Computes the gradients of the block's keys and values if IS_KEY, and otherwise those of its queries.
template <int DIM, bool IS_KEY>
DEVICE void compute_attention_gradient(AttentionRow<DIM>* rows, const float* query_key_value, const int* lengths,
                                       int size, Dropout dropout, int key_stride, const float* output,
                                       const float* log_totals, const float* gradient, float* input_gradient) {
  const AttentionBlock<DIM> block(lengths, size);
  const auto load_row = [&](AttentionRow<DIM>& row, int at, bool is_key) {
    if (is_key) return block.load_key(row, query_key_value, dropout, key_stride, at);
    float query[DIM], result[DIM], d[DIM];
    load(query, query_key_value + block.get_offset(at, 0));
    load(result, output + block.get_index(at) * DIM);
    load(d, gradient + block.get_index(at) * DIM);
    FOR_UNROLLED(c, DIM) {
      row.first[c] = query[c];
      row.second[c] = d[c];
    }
    row.log_total = log_totals[block.get_index(at)];
    row.projection = dot<DIM>(result, d);
    row.dropout_key = dropout.get_row_key(block.first_token + at);
  };
  const float scale = rsqrtf((float)DIM);
  AttentionRow<DIM> own;
  load_row(own, min(block.position, size - 1), IS_KEY);
  float sums[IS_KEY ? 2 * DIM : DIM] = {};
  for (int first = 0; first < block.length; first += CHUNK) {
    const int row_count = min(CHUNK, block.length - first);
    __syncthreads();
    if ((int)threadIdx.x < row_count) load_row(rows[threadIdx.x], first + threadIdx.x, !IS_KEY);
    __syncthreads();
    for (int index = threadIdx.x / 32; index < row_count; index += WARPS) {
      const auto& row = rows[index];
      const float weight = __expf(scale * dot<DIM>(own.first, row.first) - (IS_KEY ? row.log_total : own.log_total));
      const float factor = dropout.get_factor(own.dropout_key, row.dropout_key);
      const float projection = IS_KEY ? row.projection : own.projection;
      const float d = scale * weight * (factor * dot<DIM>(own.second, row.second) - projection);
      FOR_UNROLLED(c, DIM) {
        sums[c] += d * row.first[c];
        if constexpr (IS_KEY) sums[DIM + c] += weight * factor * row.second[c];
      }
    }
  }
  reduce_block<32>(sums, [&](int, int i, float sum) {
    if (block.position >= size) return;
    input_gradient[block.get_offset(block.position, IS_KEY + i / DIM) + i % DIM] =
        block.position < block.length ? sum : 0.f;
  });
}

// `blockIdx.z` is 0 for the queries, and 1 for the keys and values.
template <int DIM>
__global__ void __launch_bounds__(THREADS)
    apply_attention_backward(Input<float> query_key_value, Input<int> lengths, int size, Dropout dropout,
                             int key_stride, Input<float> output, Input<float> log_totals, Input<float> gradient,
                             Output<float> input_gradient) {
  __shared__ AttentionRow<DIM> rows[CHUNK];
  if (blockIdx.z == 0) {
    compute_attention_gradient<DIM, false>(rows, query_key_value, lengths, size, dropout, key_stride, output,
                                           log_totals, gradient, input_gradient);
  } else {
    compute_attention_gradient<DIM, true>(rows, query_key_value, lengths, size, dropout, key_stride, output, log_totals,
                                          gradient, input_gradient);
  }
}
