// The instructions that C++ cannot express. `emulator.h` defines the same functions for the host.

#define DEVICE __device__ __forceinline__

// Returns the dynamic shared memory of the block.
template <class T>
DEVICE T* get_shared_memory() {
  extern __shared__ __align__(16) unsigned char shared_memory[];
  return reinterpret_cast<T*>(shared_memory);
}

// Rounds both values to the nearest bfloat16.
DEVICE unsigned pack_bfloat16(float low, float high) {
  unsigned packed;
  asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(packed) : "f"(high), "f"(low));
  return packed;
}

// Returns the `value` of the lane whose index is this lane's XOR `mask`. The whole warp must call it.
DEVICE float shuffle_xor(float value, int mask) { return __shfl_xor_sync(0xffffffffu, value, mask); }

DEVICE unsigned get_shared_address(const void* pointer) { return (unsigned)__cvta_generic_to_shared(pointer); }

// Starts to copy 16 bytes from global to shared memory. Unless `is_valid`, it writes zeros and does not read `source`.
DEVICE void copy_async(void* destination, const void* source, bool is_valid) {
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(get_shared_address(destination)),
               "l"(__cvta_generic_to_global(source)), "r"(is_valid ? 16 : 0)
               : "memory");
}

// Waits for the calling thread's `copy_async` calls.
DEVICE void wait_for_copies() { asm volatile("cp.async.wait_all;" ::: "memory"); }

// Loads four 8 x 8 matrices of 16-bit elements from shared memory. Lane `8 * q + r` passes the address of row `r` of
// matrix `q`. Lane `4 * g + t` receives the elements (g, 2t) and (g, 2t + 1) of each matrix.
DEVICE void load_matrices(unsigned (&fragments)[4], const void* row) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(fragments[0]), "=r"(fragments[1]), "=r"(fragments[2]), "=r"(fragments[3])
               : "r"(get_shared_address(row))
               : "memory");
}

// Like `load_matrices`, but lane `4 * g + t` receives the elements (2t, g) and (2t + 1, g).
DEVICE void load_transposed_matrices(unsigned (&fragments)[4], const void* row) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(fragments[0]), "=r"(fragments[1]), "=r"(fragments[2]), "=r"(fragments[3])
               : "r"(get_shared_address(row))
               : "memory");
}

// C += A B on the tensor cores, for A of 16 x 16 and B of 16 x 8 in bfloat16. Lane `4 * g + t` holds pairs of elements:
// of A, those that start at (g, 2t), (g + 8, 2t), (g, 2t + 8) and (g + 8, 2t + 8); of B, at (2t, g) and (2t + 8, g);
// of C, at (g, 2t) and (g + 8, 2t).
DEVICE void multiply_accumulate(float (&c)[4], const unsigned (&a)[4], unsigned b0, unsigned b1) {
  asm volatile(
      "mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 "
      "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
      : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
}
