// The recurrence of the bidirectional LSTM. A block is one warp, with one hidden unit per lane and its weights in
// registers. `blockIdx.x` is the sequence, and `blockIdx.y` the direction.

// The number of steps by which loads precede their use, so that no step waits for global memory.
constexpr int PREFETCH = 4;
// Per unit and step: the four gates, the previous cell state, and the tanh of the new one.
constexpr int SAVED = 6;

DEVICE float fast_tanh(float value) { return 2.f * sigmoid(2.f * value) - 1.f; }

// The tokens of a block in the order of its steps.
struct LstmSequence {
  int first_token, length, direction_offset;

  DEVICE LstmSequence(const int* lengths, int size)
      : first_token(blockIdx.x * size), length(lengths[blockIdx.x]), direction_offset(blockIdx.y * gridDim.x * size) {}
  // A `step` outside the sequence gives a valid token, so that prefetching needs no branch.
  DEVICE Offset get_token(int step) const {
    return first_token + max(min(blockIdx.y == 0 ? step : length - 1 - step, length - 1), 0);
  }
};

// `gates` is [2, tokens, 4 * HIDDEN], the result of the input layers. `output` is `input` plus the hidden states.
// `previous_states` is [2, tokens, HIDDEN], and `saved` is [2, tokens, SAVED, HIDDEN].
template <int HIDDEN>
__global__ void __launch_bounds__(32)
    run_lstm(Input<float> input, Input<float> gates, Input<float> forward_weight, Input<float> forward_bias,
             Input<float> reverse_weight, Input<float> reverse_bias, Input<int> lengths, int size, Output<float> output,
             Output<float> previous_states, Output<float> saved) {
  __shared__ Vector<float, 32> states[2];
  const LstmSequence sequence(lengths, size);
  const int unit = min((int)threadIdx.x, HIDDEN - 1), channel = blockIdx.y * HIDDEN + unit;
  const bool has_unit = threadIdx.x < HIDDEN;
  float weights[4][HIDDEN], biases[4], prefetched[PREFETCH][5], state = 0.f, cell = 0.f;
  FOR_UNROLLED(gate, 4) {
    load(weights[gate], (blockIdx.y == 0 ? forward_weight : reverse_weight) + (gate * HIDDEN + unit) * HIDDEN);
    biases[gate] = (blockIdx.y == 0 ? forward_bias : reverse_bias)[gate * HIDDEN + unit];
  }
  const auto prefetch = [&](float (&values)[5], int step) {
    const Offset token = sequence.get_token(step);
    FOR_UNROLLED(gate, 4) values[gate] = gates[((sequence.direction_offset + token) * 4 + gate) * HIDDEN + unit];
    values[4] = input[token * 2 * HIDDEN + channel];
  };
  FOR_UNROLLED(slot, PREFETCH) prefetch(prefetched[slot], slot);
  for (int first_step = 0; first_step < sequence.length; first_step += PREFETCH)
    FOR_UNROLLED(slot, PREFETCH) {
      const int step = first_step + slot;
      const Offset token = sequence.get_token(step), row = sequence.direction_offset + token;
      states[slot % 2].values[threadIdx.x] = state;
      __syncthreads();
      float previous[round_up(HIDDEN, 4)], z[SAVED];
      load(previous, states[slot % 2].values);
      FOR_UNROLLED(gate, 4) {
        const float sum = dot<HIDDEN>(weights[gate], previous) + (prefetched[slot][gate] + biases[gate]);
        z[gate] = gate == 2 ? fast_tanh(sum) : sigmoid(sum);
      }
      z[4] = cell;
      cell = z[1] * cell + z[0] * z[2];
      z[5] = fast_tanh(cell);
      if (has_unit && step < sequence.length) {
        previous_states[row * HIDDEN + unit] = state;
        FOR_UNROLLED(i, SAVED) saved[(row * SAVED + i) * HIDDEN + unit] = z[i];
        output[token * 2 * HIDDEN + channel] = prefetched[slot][4] + z[3] * z[5];
      }
      state = z[3] * z[5];
      prefetch(prefetched[slot], step + PREFETCH);
    }
  for (Offset token = sequence.first_token + sequence.length; has_unit && token < sequence.first_token + size;
       token++) {
    previous_states[(sequence.direction_offset + token) * HIDDEN + unit] = 0.f;
    output[token * 2 * HIDDEN + channel] = 0.f;
  }
}

// Converts the `gradient` of the output to that of `gates`.
template <int HIDDEN>
__global__ void __launch_bounds__(32)
    run_lstm_backward(Input<float> gradient, Input<float> saved, Input<float> forward_weight,
                      Input<float> reverse_weight, Input<int> lengths, int size, Output<float> gate_gradients) {
  __shared__ Vector<float, 32> shared_gradients[2][4];
  const LstmSequence sequence(lengths, size);
  const int unit = min((int)threadIdx.x, HIDDEN - 1), last_step = sequence.length - 1;
  const bool has_unit = threadIdx.x < HIDDEN;
  float weights[4][HIDDEN], prefetched[PREFETCH][SAVED + 1], d_state = 0.f, d_cell = 0.f;
  FOR_UNROLLED(gate, 4)
    FOR_UNROLLED(other, HIDDEN) {
      weights[gate][other] =
          (blockIdx.y == 0 ? forward_weight : reverse_weight)[(gate * HIDDEN + other) * HIDDEN + unit];
    }
  const auto prefetch = [&](float (&values)[SAVED + 1], int step) {
    const Offset token = sequence.get_token(step);
    FOR_UNROLLED(i, SAVED) values[i] = saved[((sequence.direction_offset + token) * SAVED + i) * HIDDEN + unit];
    values[SAVED] = gradient[(token * 2 + blockIdx.y) * HIDDEN + unit];
  };
  FOR_UNROLLED(slot, PREFETCH) prefetch(prefetched[slot], last_step - slot);
  for (int first_step = last_step; first_step >= 0; first_step -= PREFETCH)
    FOR_UNROLLED(slot, PREFETCH) {
      const int step = first_step - slot;
      const Offset row = sequence.direction_offset + sequence.get_token(step);
      const float (&z)[SAVED + 1] = prefetched[slot];
      d_state += z[SAVED];
      d_cell += d_state * (z[3] * (1.f - z[5] * z[5]));
      const float d[4] = {d_cell * (z[2] * z[0] * (1.f - z[0])), d_cell * (z[4] * z[1] * (1.f - z[1])),
                          d_cell * (z[0] * (1.f - z[2] * z[2])), d_state * (z[5] * z[3] * (1.f - z[3]))};
      d_cell *= z[1];
      FOR_UNROLLED(gate, 4) {
        shared_gradients[slot % 2][gate].values[threadIdx.x] = d[gate];
        if (has_unit && step >= 0) gate_gradients[(row * 4 + gate) * HIDDEN + unit] = d[gate];
      }
      prefetch(prefetched[slot], step - PREFETCH);
      __syncthreads();
      float sums[4];
      FOR_UNROLLED(gate, 4) {
        float others[round_up(HIDDEN, 4)];
        load(others, shared_gradients[slot % 2][gate].values);
        sums[gate] = dot<HIDDEN>(weights[gate], others);
      }
      d_state = (sums[0] + sums[1]) + (sums[2] + sums[3]);
    }
  for (Offset token = sequence.first_token + sequence.length; has_unit && token < sequence.first_token + size;
       token++) {
    FOR_UNROLLED(gate, 4) gate_gradients[((sequence.direction_offset + token) * 4 + gate) * HIDDEN + unit] = 0.f;
  }
}
