// The losses that read the logits, together with their gradients. Each warp has one row, and writes its share of the
// sequence's loss to `row_losses`.

// Sets both cells of each labelled pair in `targets`, which is zero. An unused slot of `pairs` is (0, 0).
__global__ void mark_targets(Input<int> pairs, int pair_count, int size, Output<unsigned char> targets) {
  const int index = blockIdx.x * THREADS + threadIdx.x;
  if (index >= pair_count) return;
  const int row = pairs[2 * index], j = pairs[2 * index + 1], i = row % size;
  if (i == j) return;
  targets[(Offset)row * size + j] = 1;
  targets[(Offset)(row - i + j) * size + i] = 1;
}

// The mean cross-entropy of each base's choice of one partner or none.
__global__ void compute_partner_softmax(Input<float> logits, Input<unsigned char> targets, Input<int> tokens,
                                        Input<int> lengths, int size, int row_count, Output<float> row_losses,
                                        Output<float> gradient) {
  const int row = blockIdx.x * (THREADS / 32) + threadIdx.x / 32, lane = threadIdx.x % 32;
  if (row >= row_count) return;
  const int i = row % size, length = lengths[row / size];
  const Offset offset = (Offset)row * size;
  const auto is_choice = [&](int j) { return j == i || get_strength(tokens + row - i, size, i, j) > 0; };
  float max_logit = MIN_LOGIT, total = 0.f, partner_count = 0.f, partner_logits = 0.f;
  for (int j = lane; j < size; j += 32) max_logit = fmaxf(max_logit, is_choice(j) ? logits[offset + j] : MIN_LOGIT);
  UNROLL for (int mask = 1; mask < 32; mask *= 2) max_logit = fmaxf(max_logit, shuffle_xor(max_logit, mask));
  for (int j = lane; j < size; j += 32) {
    if (!is_choice(j)) continue;
    const float logit = logits[offset + j] - max_logit;
    total += __expf(logit);
    partner_count += targets[offset + j];
    partner_logits += targets[offset + j] * logit;
  }
  total = sum_lanes<32>(total);
  partner_logits = sum_lanes<32>(partner_logits);
  const float unpaired = 1.f - sum_lanes<32>(partner_count), weight = i < length ? 1.f / length : 0.f;
  if (lane == 0)
    row_losses[row] = weight * (logf(total) - partner_logits - unpaired * (logits[offset + i] - max_logit));
  for (int j = lane; j < size; j += 32) {
    const float target = j == i ? unpaired : targets[offset + j];
    gradient[offset + j] = is_choice(j) ? weight * (__expf(logits[offset + j] - max_logit) / total - target) : 0.f;
  }
}

// Counts the allowed cells of each row.
__global__ void count_allowed_cells(Input<int> tokens, int size, int row_count, Output<float> counts) {
  const int row = blockIdx.x * (THREADS / 32) + threadIdx.x / 32, lane = threadIdx.x % 32;
  if (row >= row_count) return;
  const int i = row % size;
  float count = 0.f;
  for (int j = lane; j < size; j += 32) count += get_strength(tokens + row - i, size, i, j) > 0;
  count = sum_lanes<32>(count);
  if (lane == 0) counts[row] = count;
}

// The mean binary cross-entropy of the allowed cells, with labelled pairs weighted by `positive_weight`.
__global__ void compute_weighted_logistic(Input<float> logits, Input<unsigned char> targets, Input<int> tokens,
                                          Input<float> allowed_counts, float positive_weight, int size, int row_count,
                                          Output<float> row_losses, Output<float> gradient) {
  const int row = blockIdx.x * (THREADS / 32) + threadIdx.x / 32, lane = threadIdx.x % 32;
  if (row >= row_count) return;
  const int i = row % size;
  const Offset offset = (Offset)row * size;
  float count = 0.f, loss = 0.f;
  for (int j = lane; j < size; j += 32) count += allowed_counts[row - i + j];
  const float cell_weight = 1.f / fmaxf(sum_lanes<32>(count), 1.f);
  for (int j = lane; j < size; j += 32) {
    const bool is_allowed = get_strength(tokens + row - i, size, i, j) > 0, is_pair = targets[offset + j];
    const float sign = is_pair ? -1.f : 1.f, error = sign * logits[offset + j];
    const float weight = is_pair ? cell_weight * positive_weight : cell_weight;
    if (is_allowed) loss += weight * (relu(error) + log1pf(__expf(-fabsf(error))));
    gradient[offset + j] = is_allowed ? weight * sign * sigmoid(error) : 0.f;
  }
  loss = sum_lanes<32>(loss);
  if (lane == 0) row_losses[row] = loss;
}

// Runs as one block.
__global__ void sum_losses(Input<float> losses, int count, Output<float> total) {
  float sum[1] = {};
  _Pragma("unroll 8") for (int index = threadIdx.x; index < count; index += THREADS) sum[0] += losses[index];
  reduce_block<1>(sum, [&](int, int, float value) { *total = value; });
}
