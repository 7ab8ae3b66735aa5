// Muon's orthogonalization, for matrices whose shorter side is at most 64.
//
// A Newton-Schulz step multiplies X by a polynomial P of the Gram matrix G = X X^T, and so turns G into P G P. The
// iteration therefore runs on 64 x 64 matrices alone, and X is read only for the first G and for the final product.

constexpr int SIDE = 64;
// The row length of a tile that is written transposed, which reduces bank conflicts.
constexpr int PADDED_SIDE = SIDE + 4;

// A row of the table of matrices. A tall matrix is treated as its transpose.
struct Matrix {
  int offset, row_count, column_count, parameter;

  DEVICE int count_chunks() const { return (max(row_count, column_count) + SIDE - 1) / SIDE; }
  // Returns the index in a flat buffer of element (i, j) of chunk `blockIdx.x`, or -1 for padding.
  DEVICE int get_index(int i, int j) const {
    j += blockIdx.x * SIDE;
    const int row = row_count > column_count ? j : i, column = row_count > column_count ? i : j;
    return row < row_count && column < column_count ? offset + row * column_count + column : -1;
  }
};

// The 4 x 4 elements of a 64 x 64 matrix that a thread holds.
struct Fragment {
  float values[4][4] = {};

  static DEVICE int get_row(int i) { return threadIdx.x / 16 * 4 + i; }
  static DEVICE int get_column(int j) { return threadIdx.x % 16 * 4 + j; }

  // Returns transpose(a) * b.
  template <int PITCH>
  static DEVICE Fragment multiply(const float* a, const float* b) {
    Fragment product;
    _Pragma("unroll 8") for (int k = 0; k < SIDE; k++) {
      float left[4], right[4];
      load(left, a + k * PITCH + get_row(0));
      load(right, b + k * PITCH + get_column(0));
      FOR_UNROLLED(i, 4)
        FOR_UNROLLED(j, 4) product.values[i][j] += left[i] * right[j];
    }
    return product;
  }

  DEVICE void store_matrix(float* matrix) const {
    FOR_UNROLLED(i, 4) store(matrix + get_row(i) * SIDE + get_column(0), values[i]);
  }

  // Replaces a matrix in shared memory that other threads may still be reading.
  DEVICE void replace_matrix(float* matrix) const {
    __syncthreads();
    store_matrix(matrix);
    __syncthreads();
  }
};

// Computes the Gram matrix of each chunk of 64 columns. `grams` is [matrices, gridDim.x, 64, 64].
__global__ void compute_gram_matrices(Input<int> table, Input<float> momenta, Output<float> grams) {
  __shared__ Vector<float, SIDE * PADDED_SIDE> tile;
  const Matrix matrix = reinterpret_cast<const Matrix*>(table)[blockIdx.y];
  if ((int)blockIdx.x >= matrix.count_chunks()) return;
  FOR_UNROLLED(step, SIDE * SIDE / THREADS) {
    const int i = (step * THREADS + threadIdx.x) / SIDE, j = threadIdx.x % SIDE, index = matrix.get_index(i, j);
    tile.values[j * PADDED_SIDE + i] = index < 0 ? 0.f : momenta[index];
  }
  __syncthreads();
  const Fragment gram = Fragment::multiply<PADDED_SIDE>(tile.values, tile.values);
  gram.store_matrix(grams + (Offset)(blockIdx.y * gridDim.x + blockIdx.x) * SIDE * SIDE);
}

// Writes the transpose of the matrix that orthogonalizes X from the left, with one block per matrix.
__global__ void iterate_newton_schulz(Input<int> table, Input<float> grams, int max_chunk_count,
                                      Output<float> factors) {
  __shared__ Vector<float, SIDE * SIDE> buffers[3];
  float *gram = buffers[0].values, *polynomial = buffers[1].values, *factor = buffers[2].values;
  const int chunk_count = reinterpret_cast<const Matrix*>(table)[blockIdx.x].count_chunks();
  Fragment own_gram, own_factor;
  _Pragma("unroll 4") for (int chunk = 0; chunk < chunk_count; chunk++) FOR_UNROLLED(i, 4) {
    float values[4];
    load(values, grams + ((Offset)(blockIdx.x * max_chunk_count + chunk) * SIDE + Fragment::get_row(i)) * SIDE +
                     Fragment::get_column(0));
    FOR_UNROLLED(j, 4) own_gram.values[i][j] += values[j];
  }
  own_gram.replace_matrix(gram);
  float trace = 0.f;
  for (int i = 0; i < SIDE; i++) trace += gram[i * SIDE + i];
  const float scale = 1.f / (sqrtf(trace) + NEWTON_SCHULZ_EPSILON);
  FOR_UNROLLED(i, 4)
    FOR_UNROLLED(j, 4) {
      own_gram.values[i][j] *= scale * scale;
      own_factor.values[i][j] = Fragment::get_row(i) == Fragment::get_column(j) ? scale : 0.f;
    }
  _Pragma("unroll 1") for (int step = 0; step < NEWTON_SCHULZ_STEPS; step++) {
    own_gram.replace_matrix(gram);
    own_factor.store_matrix(factor);
    Fragment terms = Fragment::multiply<SIDE>(gram, gram);
    FOR_UNROLLED(i, 4)
      FOR_UNROLLED(j, 4) {
        const float constant = Fragment::get_row(i) == Fragment::get_column(j) ? NEWTON_SCHULZ_A : 0.f;
        terms.values[i][j] = constant + NEWTON_SCHULZ_B * own_gram.values[i][j] + NEWTON_SCHULZ_C * terms.values[i][j];
      }
    terms.replace_matrix(polynomial);
    own_factor = Fragment::multiply<SIDE>(polynomial, factor);
    if (step == NEWTON_SCHULZ_STEPS - 1) break;
    Fragment::multiply<SIDE>(gram, polynomial).replace_matrix(gram);
    own_gram = Fragment::multiply<SIDE>(polynomial, gram);
  }
  FOR_UNROLLED(i, 4)
    FOR_UNROLLED(j, 4) {
      factors[((Offset)blockIdx.x * SIDE + Fragment::get_column(j)) * SIDE + Fragment::get_row(i)] =
          own_factor.values[i][j];
    }
}

// Updates one chunk of a matrix's weights per block. `coefficients` has rows of `coefficient_count` values, which
// end with the decay factor and the negated step size.
__global__ void apply_muon(Input<int> table, Input<float> momenta, Input<float> factors, Input<float> coefficients,
                           int coefficient_count, Output<float> weights) {
  __shared__ Vector<float, SIDE * SIDE> factor, tile;
  const Matrix matrix = reinterpret_cast<const Matrix*>(table)[blockIdx.y];
  if ((int)blockIdx.x >= matrix.count_chunks()) return;
  FOR_UNROLLED(step, SIDE * SIDE / THREADS) {
    const int element = step * THREADS + threadIdx.x, index = matrix.get_index(element / SIDE, element % SIDE);
    tile.values[element] = index < 0 ? 0.f : momenta[index];
    factor.values[element] = factors[(Offset)blockIdx.y * SIDE * SIDE + element];
  }
  __syncthreads();
  Fragment result = Fragment::multiply<SIDE>(factor.values, tile.values);
  const float* row_end = coefficients + (matrix.parameter + 1) * coefficient_count;
  FOR_UNROLLED(i, 4)
    FOR_UNROLLED(j, 4) {
      const int index = matrix.get_index(Fragment::get_row(i), Fragment::get_column(j));
      result.values[i][j] = (index < 0 ? 0.f : weights[index]) * row_end[-2] + row_end[-1] * result.values[i][j];
    }
  FOR_UNROLLED(i, 4)
    FOR_UNROLLED(j, 4) {
      const int index = matrix.get_index(Fragment::get_row(i), Fragment::get_column(j));
      if (index >= 0) weights[index] = result.values[i][j];
    }
}
