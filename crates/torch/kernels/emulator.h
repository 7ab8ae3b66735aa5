// Runs the kernels on the host, for tests. It replaces `ptx.cuh` and CUDA's built-in functions.
//
// Each thread is a fiber. A warp runs alone until its next barrier, so that a missing barrier changes the result.
// Dynamic shared memory starts as NaN, and an asynchronous copy happens only when it is awaited. A divergent warp, a
// misaligned or out-of-range access to shared memory, or an argument of the wrong type aborts the process.
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <ucontext.h>

#define DEVICE inline
#define __global__ static
#define __shared__ static
#define __launch_bounds__(...)
#define __expf expf
#define __log2f log2f

struct Index {
  unsigned x, y, z;
};
static Index threadIdx, blockIdx, gridDim;

namespace emulator {

enum State { AT_WARP_OPERATION, AT_BARRIER, FINISHED };
constexpr int MAX_THREADS = 512, STACK_BYTES = 1 << 16, MAX_COPIES = 256;

struct Copy {
  void* destination;
  const void* source;
};

struct Fiber {
  void* context[5];
  State state;
  // The pending warp operation, and this lane's operands.
  void (*operation)(Fiber* lanes);
  void* result;
  const void* operand;
  unsigned scalars[2];
  Copy* copies;
  int copy_count;
};

static Fiber fibers[MAX_THREADS];
static void* scheduler_context[5];
static void (*run_thread)();
static const char* kernel_name;
static void** arguments;
static const char* argument_types;
alignas(16) static char shared_memory[256 << 10];
static unsigned shared_bytes;

static void check(bool condition, const char* message) {
  if (condition) return;
  fprintf(stderr, "%s: %s, in thread %u of block %u\n", kernel_name, message, threadIdx.x, blockIdx.x);
  abort();
}

static void check_shared_vector(const void* pointer) {
  const size_t offset = (const char*)pointer - shared_memory;
  check(offset % 16 == 0 && offset < shared_bytes, "invalid address in shared memory");
}

__attribute__((noinline)) static void jump(void** context) { __builtin_longjmp(context, 1); }

__attribute__((noinline)) static void switch_context(void** current, void** next) {
  if (__builtin_setjmp(current) == 0) jump(next);
}

static void suspend(State state) {
  fibers[threadIdx.x].state = state;
  switch_context(fibers[threadIdx.x].context, scheduler_context);
}

static void run_warp_operation(void (*operation)(Fiber*), void* result, const void* operand, unsigned first,
                               unsigned second) {
  Fiber& fiber = fibers[threadIdx.x];
  fiber.operation = operation;
  fiber.result = result;
  fiber.operand = operand;
  fiber.scalars[0] = first;
  fiber.scalars[1] = second;
  suspend(AT_WARP_OPERATION);
}

static void run_fiber() {
  for (;;) {
    suspend(FINISHED);
    run_thread();
  }
}

// Runs a new fiber until it waits for its first kernel.
__attribute__((noinline)) static void create_fiber(Fiber& fiber) {
  static ucontext_t context;
  fiber.copies = (Copy*)malloc(MAX_COPIES * sizeof(Copy));
  getcontext(&context);
  context.uc_stack.ss_sp = malloc(STACK_BYTES);
  context.uc_stack.ss_size = STACK_BYTES;
  makecontext(&context, run_fiber, 0);
  if (__builtin_setjmp(scheduler_context) == 0) setcontext(&context);
}

// Runs the warp that starts at `first_thread` until it reaches a barrier or finishes.
static State run_warp(int first_thread) {
  for (Fiber* lanes = fibers + first_thread;; lanes->operation(lanes)) {
    for (int lane = 0; lane < 32; lane++) {
      threadIdx.x = first_thread + lane;
      if (!lanes[lane].copies) create_fiber(lanes[lane]);
      switch_context(scheduler_context, lanes[lane].context);
      check(lanes[lane].state == lanes->state, "the warp has diverged");
    }
    if (lanes->state != AT_WARP_OPERATION) return lanes->state;
  }
}

static void run_block(int thread_count) {
  memset(shared_memory, 0xff, shared_bytes + 16);
  for (State state = AT_BARRIER; state != FINISHED;) {
    state = run_warp(0);
    for (int first = 32; first < thread_count; first += 32)
      check(run_warp(first) == state, "a warp has skipped a barrier");
  }
  for (int i = 0; i < 16; i++) check(shared_memory[shared_bytes + i] == (char)0xff, "shared memory has overflowed");
}

// The codes of `get_type_code` in `emulator.rs`. The only struct that is passed by value is `Dropout`.
template <class T>
constexpr char TYPE_CODE = 'd';
template <class T>
constexpr char TYPE_CODE<T*> = sizeof(T) == 1   ? 'B'
                               : sizeof(T) == 2 ? 'H'
                                                : 'I';
template <>
constexpr char TYPE_CODE<float*> = 'F';
template <>
constexpr char TYPE_CODE<const float*> = 'F';
template <>
constexpr char TYPE_CODE<int> = 'i';
template <>
constexpr char TYPE_CODE<float> = 'f';

template <int... INDICES>
struct Indices {};

template <class... Parameters, int... INDICES>
void call_kernel(void (*kernel)(Parameters...), Indices<INDICES...>) {
  kernel(*(Parameters*)arguments[INDICES]...);
}

template <class... Parameters>
void call_kernel(void (*kernel)(Parameters...)) {
  if (threadIdx.x == 0) {
    const char expected[] = {TYPE_CODE<Parameters>..., 0};
    check(strlen(expected) == strlen(argument_types), "wrong number of arguments");
    for (int i = 0; expected[i]; i++) {
      const bool is_null = argument_types[i] == '0' && expected[i] <= 'Z';
      check(argument_types[i] == expected[i] || is_null, "wrong type of argument");
    }
  }
  call_kernel(kernel, Indices<__integer_pack(sizeof...(Parameters))...>());
}

}  // namespace emulator

// `sizes` has the grid's three dimensions, the thread count, and the bytes of dynamic shared memory.
extern "C" void launch_kernel(void (*run_thread)(), const char* name, const unsigned* sizes, void** arguments,
                              const char* types) {
  emulator::run_thread = run_thread;
  emulator::kernel_name = name;
  emulator::arguments = arguments;
  emulator::argument_types = types;
  emulator::shared_bytes = sizes[4];
  gridDim = {sizes[0], sizes[1], sizes[2]};
  emulator::check(sizes[0] && sizes[1] && sizes[2] && sizes[1] < 65536, "invalid grid");
  emulator::check(sizes[3] % 32 == 0 && sizes[3] <= emulator::MAX_THREADS, "invalid thread count");
  for (blockIdx.z = 0; blockIdx.z < gridDim.z; blockIdx.z++) {
    for (blockIdx.y = 0; blockIdx.y < gridDim.y; blockIdx.y++) {
      for (blockIdx.x = 0; blockIdx.x < gridDim.x; blockIdx.x++) emulator::run_block(sizes[3]);
    }
  }
}

inline int min(int a, int b) { return a < b ? a : b; }
inline int max(int a, int b) { return a > b ? a : b; }
inline float rsqrtf(float value) { return 1.f / sqrtf(value); }
inline float __fdividef(float a, float b) { return a / b; }
inline float __uint_as_float(unsigned bits) { return __builtin_bit_cast(float, bits); }
inline int __float2int_rn(float value) {
  return value != value ? 0 : (int)fmin(fmax(rintf(value), -0x1p31), 0x1p31 - 1);
}
inline void __syncthreads() { emulator::suspend(emulator::AT_BARRIER); }

template <class T>
T* get_shared_memory() {
  return reinterpret_cast<T*>(emulator::shared_memory);
}

inline unsigned pack_bfloat16(float low, float high) {
  const auto round = [](float value) {
    const unsigned bits = __builtin_bit_cast(unsigned, value);
    return value != value ? 0x7fffu : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
  };
  return round(low) | round(high) << 16;
}

static float shuffle_xor(float value, int mask) {
  const auto operation = [](emulator::Fiber* lanes) {
    for (int lane = 0; lane < 32; lane++)
      *(float*)lanes[lane].result = *(const float*)lanes[lane ^ lanes[lane].scalars[0]].operand;
  };
  float result;
  emulator::run_warp_operation(operation, &result, &value, mask, 0);
  return result;
}

static void copy_async(void* destination, const void* source, bool is_valid) {
  emulator::Fiber& fiber = emulator::fibers[threadIdx.x];
  emulator::check_shared_vector(destination);
  emulator::check((size_t)source % 16 == 0 && fiber.copy_count < emulator::MAX_COPIES, "invalid asynchronous copy");
  memset(destination, 0xff, 16);
  fiber.copies[fiber.copy_count++] = {destination, is_valid ? source : nullptr};
}

static void wait_for_copies() {
  for (emulator::Fiber& fiber = emulator::fibers[threadIdx.x]; fiber.copy_count > 0;) {
    const emulator::Copy copy = fiber.copies[--fiber.copy_count];
    copy.source ? memcpy(copy.destination, copy.source, 16) : memset(copy.destination, 0, 16);
  }
}

static void load_matrices(unsigned (&fragments)[4], const void* row, bool is_transposed = false) {
  const auto operation = [](emulator::Fiber* lanes) {
    for (int lane = 0; lane < 32; lane++) {
      for (int i = 0; i < 8; i++) {
        const int g = lane / 4, k = lane % 4 * 2 + i % 2;
        const bool is_transposed = lanes[lane].scalars[0];
        ((short*)lanes[lane].result)[i] =
            ((const short*)lanes[i / 2 * 8 + (is_transposed ? k : g)].operand)[is_transposed ? g : k];
      }
    }
  };
  emulator::check_shared_vector(row);
  emulator::run_warp_operation(operation, fragments, row, is_transposed, 0);
}

inline void load_transposed_matrices(unsigned (&fragments)[4], const void* row) { load_matrices(fragments, row, true); }

static void multiply_accumulate(float (&c)[4], const unsigned (&a)[4], unsigned b0, unsigned b1) {
  const auto operation = [](emulator::Fiber* lanes) __attribute__((optimize("O3"))) {
    float a[16][16], b[16][8], c[16][8] = {};
    for (int lane = 0; lane < 32; lane++) {
      for (int i = 0; i < 8; i++) {
        const int g = lane / 4, k = lane % 4 * 2 + i % 2;
        a[g + i / 2 % 2 * 8][k + i / 4 * 8] =
            __builtin_bit_cast(float, ((const unsigned short*)lanes[lane].operand)[i] << 16);
        if (i < 4)
          b[k + i / 2 * 8][g] = __builtin_bit_cast(float, ((const unsigned short*)lanes[lane].scalars)[i] << 16);
      }
    }
    for (int m = 0; m < 16; m++) {
      for (int k = 0; k < 16; k++) {
        for (int n = 0; n < 8; n++) c[m][n] += a[m][k] * b[k][n];
      }
    }
    for (int lane = 0; lane < 32; lane++) {
      for (int i = 0; i < 4; i++) ((float*)lanes[lane].result)[i] += c[lane / 4 + i / 2 * 8][lane % 4 * 2 + i % 2];
    }
  };
  emulator::run_warp_operation(operation, c, a, b0, b1);
}
