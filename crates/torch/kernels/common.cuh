// Vector loads, masks, dropout and reductions. Every reduction has a fixed order, and no kernel uses atomics.
//
// A map is [sequences, size, size, channels], and a sequence tensor is [tokens, channels]. A kernel that computes a
// parameter's gradient writes one row of partial sums per block, which `accumulate_gradient` adds.

#define UNROLL _Pragma("unroll")
// A loop over 0..count whose index is a compile-time constant, so that the arrays that it indexes stay in registers.
#define FOR_UNROLLED(index, count) UNROLL for (int index = 0; index < (count); index++)

template <class T>
using Input = const T* __restrict__;
template <class T>
using Output = T* __restrict__;
using Offset = long long;

// The block size of every kernel that does not state another.
constexpr int THREADS = 256;
// Below any logit, and finite, so that the difference of two is not NaN.
constexpr float MIN_LOGIT = -1e30f;

struct bf16 {
  unsigned short bits;
};

template <class T, int N>
struct alignas(sizeof(T) * N < 16 ? sizeof(T) * N : 16) Vector {
  T values[N];
};

DEVICE constexpr int round_up(int value, int multiple) { return (value + multiple - 1) / multiple * multiple; }

DEVICE constexpr int round_up_to_power_of_two(int value) {
  return value <= 1 ? 1 : 2 * round_up_to_power_of_two((value + 1) / 2);
}

template <int N>
DEVICE void unpack(float (&values)[2 * N], const Vector<unsigned, N>& packed) {
  FOR_UNROLLED(i, N) {
    values[2 * i] = __uint_as_float(packed.values[i] << 16);
    values[2 * i + 1] = __uint_as_float(packed.values[i] & 0xffff0000u);
  }
}

// Loads N values from an offset that is a multiple of N, or of 4.
template <int N>
DEVICE void load(float (&values)[N], const float* source) {
  constexpr int WIDTH = N % 4 == 0 ? 4 : N % 2 == 0 ? 2 : 1;
  FOR_UNROLLED(i, N / WIDTH) {
    const auto vector = reinterpret_cast<const Vector<float, WIDTH>*>(source)[i];
    FOR_UNROLLED(j, WIDTH) values[i * WIDTH + j] = vector.values[j];
  }
}

template <int N>
DEVICE void load(float (&values)[N], const bf16* source) {
  const auto packed = *reinterpret_cast<const Vector<unsigned, N / 2>*>(source);
  unpack<N / 2>(values, packed);
}

// Loads `base[offset..]` if `is_valid` and `base` is not null, and otherwise zeros.
template <class T, int N>
DEVICE void load_or_zero(float (&values)[N], const T* base, Offset offset, bool is_valid = true) {
  FOR_UNROLLED(i, N) values[i] = 0.f;
  if (is_valid && base) load(values, base + offset);
}

template <int N>
DEVICE void store(float* destination, const float (&values)[N]) {
  constexpr int WIDTH = N % 4 == 0 ? 4 : N % 2 == 0 ? 2 : 1;
  FOR_UNROLLED(i, N / WIDTH) {
    Vector<float, WIDTH> vector;
    FOR_UNROLLED(j, WIDTH) vector.values[j] = values[i * WIDTH + j];
    reinterpret_cast<Vector<float, WIDTH>*>(destination)[i] = vector;
  }
}

template <int N>
DEVICE void store(bf16* destination, const float (&values)[N]) {
  Vector<unsigned, N / 2> packed;
  FOR_UNROLLED(i, N / 2) packed.values[i] = pack_bfloat16(values[2 * i], values[2 * i + 1]);
  *reinterpret_cast<Vector<unsigned, N / 2>*>(destination) = packed;
}

// Returns the dot product of the first N elements.
template <int N, int A, int B>
DEVICE float dot(const float (&a)[A], const float (&b)[B]) {
  float sum = 0.f;
  FOR_UNROLLED(i, N) sum += a[i] * b[i];
  return sum;
}

// Unlike `fmaxf`, it propagates NaN.
DEVICE float relu(float value) { return value < 0.f ? 0.f : value; }

DEVICE float sigmoid(float value) { return __fdividef(1.f, 1.f + __expf(-value)); }

// Returns the number of rows that a sequence occupies in a map at `level` of the U-Net.
DEVICE int get_level_length(const int* lengths, int sequence, int level) {
  return (lengths[sequence] + (1 << level) - 1) >> level;
}

// Whether `cell` of a map lies within its sequence. Without `lengths`, every cell does.
DEVICE bool is_inside(const int* lengths, unsigned cell, unsigned size, int level) {
  if (!lengths) return true;
  const unsigned row = cell / size, sequence = row / size;
  const unsigned length = get_level_length(lengths, sequence, level);
  return cell - row * size < length && row - sequence * size < length;
}

// One dropout mask, as `stemloop_model::dropout` defines it. Without `row_keys` it keeps every value.
struct Dropout {
  const int* row_keys;
  const int* column_keys;
  int threshold;
  float scale;

  DEVICE unsigned get_row_key(int token) const { return row_keys ? row_keys[token] : 0; }
  DEVICE unsigned get_column_key(int column) const { return row_keys ? column_keys[column] : 0; }
  DEVICE float get_factor(unsigned row_key, unsigned column_key) const {
    return !row_keys ? 1.f : (int)(row_key * column_key) >= threshold ? scale : 0.f;
  }
  DEVICE float get_factor_at(int token, int column) const {
    return get_factor(get_row_key(token), get_column_key(column));
  }
};

// A block's row of partial sums for a weight and its bias. Each is padded as in a flat buffer.
struct PartialRow {
  float* weight;
  float* bias;

  DEVICE PartialRow(float* partials, int weight_count, int bias_count) {
    weight = partials + (Offset)blockIdx.x * (round_up(weight_count, BLOCK_SIZE) + round_up(bias_count, BLOCK_SIZE));
    bias = weight + round_up(weight_count, BLOCK_SIZE);
  }
};

// Returns the sum of `value` over each group of LANES adjacent lanes.
template <int LANES>
DEVICE float sum_lanes(float value) {
  UNROLL for (int mask = 1; mask < LANES; mask *= 2) value += shuffle_xor(value, mask);
  return value;
}

// Sums `values[i]` over the threads with equal `threadIdx.x % LANES`, and calls `write(lane, i, sum)` on one thread for
// each sum. The block has WARPS warps, at least 8.
template <int LANES, int WARPS = THREADS / 32, int COUNT, class Write>
DEVICE void reduce_block(float (&values)[COUNT], Write write) {
  constexpr int ROUND_SIZE = THREADS / LANES < COUNT ? THREADS / LANES : COUNT;
  __shared__ float sums[WARPS][ROUND_SIZE * LANES];
  const int warp = threadIdx.x / 32, lane = threadIdx.x % 32;
  FOR_UNROLLED(i, COUNT) {
    UNROLL for (int mask = LANES; mask < 32; mask *= 2) values[i] += shuffle_xor(values[i], mask);
  }
  UNROLL for (int first = 0; first < COUNT; first += ROUND_SIZE) {
    __syncthreads();
    FOR_UNROLLED(i, ROUND_SIZE) {
      if (first + i < COUNT && lane < LANES) sums[warp][i * LANES + lane] = values[(first + i) % COUNT];
    }
    __syncthreads();
    const int i = first + threadIdx.x / LANES;
    if (threadIdx.x < ROUND_SIZE * LANES && i < COUNT) {
      float sum = 0.f;
      FOR_UNROLLED(other, WARPS) sum += sums[other][threadIdx.x];
      write((int)threadIdx.x % LANES, i, sum);
    }
  }
}

// Returns `get_pair_strength` for the bases `i` and `j` of one padded sequence, or 0 if they may not pair.
DEVICE int get_strength(const int* tokens, int size, int i, int j) {
  if (i < 0 || j < 0 || i >= size || j >= size || (i > j ? i - j : j - i) < MIN_SPAN) return 0;
  const int index = tokens[i] * TOKEN_COUNT + tokens[j];
  return index < 32 ? (int)(PAIR_STRENGTH_BITS >> (2 * index)) & 3 : 0;
}
