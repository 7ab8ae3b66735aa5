// Convolutions of narrow bfloat16 maps on the tensor cores, as implicit matrix products.
//
// A kernel is [outer channels, taps, inner channels]. The direct convolution maps inner to outer channels, and the
// transposed one maps them back, so each is the other's input gradient. A tile is 16 cells wide.

// SAME is 3 x 3 in either direction. DOWN is 4 x 4 with stride 2, and UP is its transpose.
enum Geometry { SAME, DOWN, UP };

// The cells of a map that a tile reads, in shared memory. With stride 2 the even columns precede the odd ones. That
// and the padding of each cell keep `load_matrices` free of bank conflicts.
template <int STRIDE, int BORDER, int CHANNELS, int HEIGHT>
struct InputTile {
  static constexpr int WIDTH = 16 * STRIDE + 2 * BORDER;
  static constexpr int CELL_COUNT = (HEIGHT * STRIDE + 2 * BORDER) * WIDTH;
  static constexpr int PITCH = CHANNELS + 8;
  static constexpr int SIZE = CELL_COUNT * PITCH;

  static DEVICE int get_offset(int row, int column) {
    return (row * WIDTH + column % STRIDE * (WIDTH / STRIDE) + column / STRIDE) * PITCH;
  }

  // Starts to copy the input of the tile at (`top`, `left`) from one sequence's `map`, with zeros outside it.
  template <int THREAD_COUNT, int MAP_CHANNELS>
  static DEVICE void start_copy(bf16* tile, const bf16* map, int size, int top, int left) {
    constexpr unsigned VECTORS = CHANNELS / 8;
    for (unsigned index = threadIdx.x; index < CELL_COUNT * VECTORS; index += THREAD_COUNT) {
      const unsigned channel = index % VECTORS * 8, row = index / VECTORS / WIDTH, column = index / VECTORS % WIDTH;
      const unsigned y = top * STRIDE + row - BORDER, x = left * STRIDE + column - BORDER;
      const bool is_valid = y < (unsigned)size && x < (unsigned)size;
      const Offset offset = is_valid ? (Offset)(y * size + x) * MAP_CHANNELS + channel : 0;
      copy_async(tile + get_offset(row, column) + channel, map + offset, is_valid);
    }
  }
};

// The position of a tile among those that cover maps of `size` x `size` cells.
template <int HEIGHT>
struct TilePosition {
  int sequence, top, left;

  DEVICE TilePosition(unsigned index, unsigned size) {
    const unsigned column_count = (size + 15) / 16, row_count = (size + HEIGHT - 1) / HEIGHT;
    left = index % column_count * 16;
    top = index / column_count % row_count * HEIGHT;
    sequence = index / column_count / row_count;
  }
};

// Writes `weight` as the B fragments of `convolve`: [2 directions, taps, inputs / 16, outputs / 16, 32 lanes, 8]. The
// output channels are permuted so that each lane accumulates four adjacent ones. Inner channels are padded with zeros.
__global__ void pack_kernel(Input<float> weight, Output<bf16> packed, int outer_count, int tap_count, int inner_count) {
  const int padded_count = round_up(inner_count, 16), vector_count = outer_count * tap_count * padded_count / 8;
  const int index = blockIdx.x * THREADS + threadIdx.x;
  if (index >= vector_count) return;
  const bool is_transposed = blockIdx.y == 1;
  const int input_groups = (is_transposed ? outer_count : padded_count) / 16;
  const int output_groups = (is_transposed ? padded_count : outer_count) / 16;
  const int g = index % 32 / 4, t = index % 4, group = index / 32;
  const int tap = group / output_groups / input_groups;
  const int source_tap = is_transposed && tap_count == 9 ? 8 - tap : tap;
  float values[8];
  FOR_UNROLLED(i, 8) {
    const int input = group / output_groups % input_groups * 16 + 2 * t + i / 2 % 2 * 8 + i % 2;
    const int output = group % output_groups * 16 + g / 2 * 4 + i / 4 * 2 + g % 2;
    const int outer = is_transposed ? input : output, inner = is_transposed ? output : input;
    values[i] = inner < inner_count ? weight[(outer * tap_count + source_tap) * inner_count + inner] : 0.f;
  }
  store(packed + ((Offset)blockIdx.y * vector_count + index) * 8, values);
}

// Computes `relu?(convolution + bias + addend)`, and writes zero outside the sequence and where `gate` is not positive.
// Each warp computes ROWS rows of a tile. The tiles cover the smaller of the two maps.
template <Geometry GEOMETRY, int INPUTS, int OUTPUTS, int WARPS, int ROWS, bool HAS_ADDEND, bool HAS_GATE>
__global__ void __launch_bounds__(32 * WARPS)
    convolve(Input<bf16> input, Input<bf16> packed, int input_size, int tile_count, Input<float> bias,
             Input<bf16> addend, int addend_stride, Input<bf16> gate, int has_relu, Input<int> lengths, int level,
             int size, Output<bf16> output) {
  constexpr int STRIDE = GEOMETRY == DOWN ? 2 : 1, SCALE = GEOMETRY == UP ? 2 : 1;
  constexpr int KERNEL_SIZE = GEOMETRY == SAME ? 3 : 4, WINDOW = KERNEL_SIZE / SCALE, GROUPS = OUTPUTS / 16;
  constexpr int WEIGHT_COUNT = KERNEL_SIZE * KERNEL_SIZE * INPUTS * OUTPUTS;
  using Tile = InputTile<STRIDE, 1, INPUTS, WARPS * ROWS>;
  bf16* weights = get_shared_memory<bf16>();
  bf16* tile = weights + WEIGHT_COUNT;
  const int lane = threadIdx.x % 32, first_row = threadIdx.x / 32 * ROWS, g = lane / 4, t = lane % 4;
  const bf16* lane_tile = tile + lane % 16 * Tile::PITCH + lane / 16 * 8;
  for (int i = threadIdx.x * 8; i < WEIGHT_COUNT; i += 32 * WARPS * 8) copy_async(weights + i, packed + i, true);

  for (int tile_index = blockIdx.x; tile_index < tile_count; tile_index += gridDim.x) {
    const TilePosition<WARPS * ROWS> position(tile_index, GEOMETRY == UP ? input_size : size);
    const bf16* map = input + (Offset)position.sequence * input_size * input_size * INPUTS;
    __syncthreads();
    Tile::template start_copy<32 * WARPS, INPUTS>(tile, map, input_size, position.top, position.left);
    const int length = get_level_length(lengths, position.sequence, level);

    // UP computes the four parities of the output's row and column in turn, each from 2 x 2 taps.
    _Pragma("unroll 1") for (int phase = 0; phase < SCALE * SCALE; phase++) {
      const int phase_y = phase / 2, phase_x = phase % 2;
      const int top = (position.top + first_row) * SCALE + phase_y, left = (position.left + g) * SCALE + phase_x;
      const Offset first_cell = ((Offset)position.sequence * size + top) * size + left;
      // These loads precede the products, which hide their latency.
      Vector<unsigned, 2> addends[ROWS][2][GROUPS] = {}, gates[ROWS][2][GROUPS] = {};
      FOR_UNROLLED(row, ROWS)
        FOR_UNROLLED(half, 2)
          FOR_UNROLLED(group, GROUPS) {
            if (top + row * SCALE >= length || left + 8 * half * SCALE >= length) continue;
            const Offset cell = first_cell + (row * size + 8 * half) * SCALE;
            const int channel = 16 * group + 4 * t;
            using Packed = const Vector<unsigned, 2>*;
            if (HAS_ADDEND)
              addends[row][half][group] = *reinterpret_cast<Packed>(addend + cell * addend_stride + channel);
            if (HAS_GATE) gates[row][half][group] = *reinterpret_cast<Packed>(gate + cell * OUTPUTS + channel);
          }
      float sums[ROWS][2 * GROUPS][4];
      FOR_UNROLLED(group, GROUPS) {
        float biases[4];
        load_or_zero(biases, bias, 16 * group + 4 * t);
        FOR_UNROLLED(row, ROWS)
          FOR_UNROLLED(i, 8) sums[row][2 * group + i / 4][i % 4] = biases[i / 4 * 2 + i % 2];
      }
      if (phase == 0) {
        wait_for_copies();
        __syncthreads();
      }

      _Pragma("unroll 1") for (int dy = 0; dy < WINDOW; dy++) FOR_UNROLLED(dx, WINDOW) {
        const int tap = GEOMETRY == UP ? (1 - phase_y + 2 * dy) * 4 + 1 - phase_x + 2 * dx : dy * KERNEL_SIZE + dx;
        const int y = GEOMETRY == UP ? 1 + phase_y - dy : dy, x = GEOMETRY == UP ? 1 + phase_x - dx : dx;
        const bf16* cells = lane_tile + Tile::get_offset(first_row * STRIDE + y, x);
        const auto* fragments = reinterpret_cast<const Vector<unsigned, 4>*>(weights + tap * INPUTS * OUTPUTS) + lane;
        FOR_UNROLLED(k, INPUTS / 16) {
          unsigned a[ROWS][4];
          FOR_UNROLLED(row, ROWS) load_matrices(a[row], cells + Tile::get_offset(row * STRIDE, 0) + 16 * k);
          FOR_UNROLLED(group, GROUPS) {
            const auto b = fragments[(k * GROUPS + group) * 32];
            FOR_UNROLLED(row, ROWS) {
              multiply_accumulate(sums[row][2 * group], a[row], b.values[0], b.values[1]);
              multiply_accumulate(sums[row][2 * group + 1], a[row], b.values[2], b.values[3]);
            }
          }
        }
      }

      FOR_UNROLLED(row, ROWS)
        FOR_UNROLLED(half, 2)
          FOR_UNROLLED(group, GROUPS) {
            const int y = top + row * SCALE, x = left + 8 * half * SCALE;
            float values[4], addend_values[4], gate_values[4];
            unpack<2>(addend_values, addends[row][half][group]);
            unpack<2>(gate_values, gates[row][half][group]);
            FOR_UNROLLED(i, 4) {
              float value = sums[row][2 * group + i / 2][2 * half + i % 2];
              if (HAS_ADDEND) value += addend_values[i];
              const bool is_zero = (has_relu && value < 0.f) || (HAS_GATE && gate_values[i] <= 0.f);
              values[i] = y < length && x < length && !is_zero ? value : 0.f;
            }
            const Offset cell = first_cell + (row * size + 8 * half) * SCALE;
            if (y < size && x < size) store(output + cell * OUTPUTS + 16 * group + 4 * t, values);
          }
    }
  }
}

// Computes partial sums of a kernel's gradient from the maps with its outer and its inner channels. Each warp has one
// tap, and `blockIdx.y` selects SLICE outer channels. For SAME, it also sums `outer_map`, which is the bias's gradient.
template <Geometry GEOMETRY, int OUTER, int SLICE, int INNER, int HEIGHT>
__global__ void __launch_bounds__(GEOMETRY == SAME ? 9 * 32 : 16 * 32)
    compute_kernel_gradient(Input<bf16> outer_map, Input<bf16> inner_map, int outer_size, int inner_size,
                            int tile_count, Output<float> partials) {
  constexpr int STRIDE = GEOMETRY == SAME ? 1 : 2, KERNEL_SIZE = 2 + STRIDE, TAPS = KERNEL_SIZE * KERNEL_SIZE;
  constexpr int PADDED = round_up(INNER, 16);
  constexpr unsigned ONES = 0x3f803f80u;
  using OuterTile = InputTile<1, 0, SLICE, HEIGHT>;
  using InnerTile = InputTile<STRIDE, 1, PADDED, HEIGHT>;
  bf16* outer_tile = get_shared_memory<bf16>();
  bf16* inner_tile = outer_tile + OuterTile::SIZE;
  const int lane = threadIdx.x % 32, tap = threadIdx.x / 32, first_channel = blockIdx.y * SLICE;
  const bf16* outer_cells = outer_tile + (lane % 8 + lane / 16 * 8) * OuterTile::PITCH + lane / 8 % 2 * 8;
  const bf16* inner_cells = inner_tile + InnerTile::get_offset(tap / KERNEL_SIZE, tap % KERNEL_SIZE) +
                            lane % 16 * InnerTile::PITCH + lane / 16 * 8;
  // Warp m also sums the outer channels 16 * m to 16 * m + 15.
  float sums[SLICE / 16][PADDED / 8][4] = {}, bias_sums[4] = {};

  for (int tile_index = blockIdx.x; tile_index < tile_count; tile_index += gridDim.x) {
    const TilePosition<HEIGHT> position(tile_index, outer_size);
    const bf16* outer = outer_map + (Offset)position.sequence * outer_size * outer_size * OUTER + first_channel;
    const bf16* inner = inner_map + (Offset)position.sequence * inner_size * inner_size * PADDED;
    __syncthreads();
    OuterTile::template start_copy<32 * TAPS, OUTER>(outer_tile, outer, outer_size, position.top, position.left);
    InnerTile::template start_copy<32 * TAPS, PADDED>(inner_tile, inner, inner_size, position.top, position.left);
    wait_for_copies();
    __syncthreads();
    _Pragma("unroll 2") for (int row = 0; row < HEIGHT; row++) {
      unsigned b[PADDED / 16][4];
      FOR_UNROLLED(n, PADDED / 16) {
        load_transposed_matrices(b[n], inner_cells + InnerTile::get_offset(row * STRIDE, 0) + 16 * n);
      }
      FOR_UNROLLED(m, SLICE / 16) {
        unsigned a[4];
        load_transposed_matrices(a, outer_cells + OuterTile::get_offset(row, 0) + 16 * m);
        FOR_UNROLLED(n, PADDED / 8) multiply_accumulate(sums[m][n], a, b[n / 2][n % 2 * 2], b[n / 2][n % 2 * 2 + 1]);
        if (GEOMETRY == SAME && tap == m) multiply_accumulate(bias_sums, a, ONES, ONES);
      }
    }
  }

  const PartialRow partial(partials, OUTER * TAPS * INNER, GEOMETRY == SAME ? OUTER : 0);
  FOR_UNROLLED(m, SLICE / 16)
    FOR_UNROLLED(half, 2) {
      const int outer = first_channel + 16 * m + 8 * half + lane / 4;
      FOR_UNROLLED(n, PADDED / 8) {
        const int inner = 8 * n + lane % 4 * 2;
        float* destination = partial.weight + (outer * TAPS + tap) * INNER + inner;
        const float pair[2] = {sums[m][n][2 * half], sums[m][n][2 * half + 1]};
        if (INNER % 2 == 0 && inner < INNER) store(destination, pair);
        FOR_UNROLLED(i, 2)
          if (INNER % 2 == 1 && inner + i < INNER) destination[i] = pair[i];
      }
      if (GEOMETRY == SAME && tap == m && lane % 4 == 0) partial.bias[outer] = bias_sums[2 * half];
    }
}
