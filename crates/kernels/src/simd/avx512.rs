//! The vector type for AVX-512 with bfloat16 instructions.

use std::arch::x86_64::*;
use std::mem::transmute;
use std::ops::{Add, Div, Mul, Sub};

use super::{Bfloat16, LANES, Vector, intrinsics};

#[derive(Clone, Copy)]
pub(crate) struct Avx512(__m512);

impl Vector for Avx512 {
    const USES_LARGE_TILES: bool = true;

    #[inline(always)]
    fn run_with_features<R>(body: impl FnOnce() -> R) -> R {
        #[inline(never)]
        #[target_feature(enable = "avx2,fma,avx512f,avx512bw,avx512dq,avx512vl,avx512bf16,avx512vnni")]
        fn call_with_features<R>(body: impl FnOnce() -> R) -> R {
            body()
        }
        // SAFETY: a `Cpu` value shows that the instructions are supported.
        unsafe { call_with_features(body) }
    }

    intrinsics! {
        fn splat(value: f32) -> Self { Self(_mm512_set1_ps(value)) }
        @unsafe fn load(source: *const f32) -> Self { Self(_mm512_loadu_ps(source)) }
        @unsafe fn store(self, target: *mut f32) { _mm512_storeu_ps(target, self.0) }
        @unsafe fn load_partial(source: *const f32, count: usize) -> Self {
            Self(_mm512_maskz_loadu_ps(make_prefix_mask(count), source))
        }

        @unsafe fn store_partial(self, target: *mut f32, count: usize) {
            _mm512_mask_storeu_ps(target, make_prefix_mask(count), self.0)
        }

        fn mul_add(self, factor: Self, addend: Self) -> Self { Self(_mm512_fmadd_ps(self.0, factor.0, addend.0)) }
        fn max(self, other: Self) -> Self { Self(_mm512_max_ps(self.0, other.0)) }
        fn min(self, other: Self) -> Self { Self(_mm512_min_ps(self.0, other.0)) }
        fn sqrt(self) -> Self { Self(_mm512_sqrt_ps(self.0)) }
        fn round(self) -> Self { Self(_mm512_roundscale_ps::<{ _MM_FROUND_NO_EXC }>(self.0)) }
        fn exp2_integer(self) -> Self { Self(_mm512_scalef_ps(_mm512_set1_ps(1.0), self.0)) }
        fn reduce_sum(self) -> f32 { _mm512_reduce_add_ps(self.0) }
        fn reduce_max(self) -> f32 { _mm512_reduce_max_ps(self.0) }

        fn select_by_sign(self, if_positive: Self, otherwise: Self) -> Self {
            let mask = _mm512_cmp_ps_mask::<_CMP_GT_OQ>(self.0, _mm512_setzero_ps());
            Self(_mm512_mask_blend_ps(mask, otherwise.0, if_positive.0))
        }

        fn add_adjacent(self, next: Self) -> Self {
            let even = _mm512_setr_epi32(0, 2, 4, 6, 8, 10, 12, 14, 16, 18, 20, 22, 24, 26, 28, 30);
            let odd = _mm512_add_epi32(even, _mm512_set1_epi32(1));
            Self(_mm512_permutex2var_ps(self.0, even, next.0)) + Self(_mm512_permutex2var_ps(self.0, odd, next.0))
        }

        // Four perfect shuffles of the 256 values swap the four bits of the row index with those of the column index.
        fn transpose(matrix: &mut [Self; LANES]) {
            let low = _mm512_setr_epi32(0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23);
            let high = _mm512_add_epi32(low, _mm512_set1_epi32(8));
            for _ in 0..4 {
                let rows = *matrix;
                for k in 0..8 {
                    matrix[2 * k] = Self(_mm512_permutex2var_ps(rows[k].0, low, rows[k + 8].0));
                    matrix[2 * k + 1] = Self(_mm512_permutex2var_ps(rows[k].0, high, rows[k + 8].0));
                }
            }
        }

        @unsafe fn load_bfloat16(source: *const Bfloat16) -> Self {
            Self(_mm512_castsi512_ps(_mm512_slli_epi32::<16>(_mm512_cvtepu16_epi32(_mm256_loadu_si256(source.cast())))))
        }

        @unsafe fn store_bfloat16(self, target: *mut Bfloat16) {
            target.cast::<__m256bh>().write_unaligned(_mm512_cvtneps_pbh(self.0))
        }

        fn pack_bfloat16(self, next: Self) -> Self {
            Self(transmute::<__m512bh, __m512>(_mm512_cvtne2ps_pbh(next.0, self.0)))
        }

        @unsafe fn load_interleaved(low: *const Bfloat16, high: *const Bfloat16) -> Self {
            let lane = _mm512_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15);
            // The 16-bit indices of lane k are k, which selects from `low`, and 32 + k, which selects from `high`.
            let repeated_lane = _mm512_mullo_epi32(lane, _mm512_set1_epi32(0x1_0001));
            let indices = _mm512_add_epi32(repeated_lane, _mm512_set1_epi32(32 << 16));
            let low = _mm512_castsi256_si512(_mm256_loadu_si256(low.cast()));
            let high = _mm512_castsi256_si512(_mm256_loadu_si256(high.cast()));
            Self(_mm512_castsi512_ps(_mm512_permutex2var_epi16(low, indices, high)))
        }

        fn prefetch(address: *const f32) { _mm_prefetch::<_MM_HINT_T1>(address.cast()) }
        fn abs(self) -> Self { Self(_mm512_abs_ps(self.0)) }

        fn max_bits(self, other: Self) -> Self {
            Self(_mm512_castsi512_ps(_mm512_max_epu32(_mm512_castps_si512(self.0), _mm512_castps_si512(other.0))))
        }

        @unsafe fn store_int16(self, target: *mut i16) {
            _mm256_storeu_si256(target.cast(), _mm512_cvtsepi32_epi16(_mm512_cvtps_epi32(self.0)))
        }

        fn add_int16_dot(self, a: Self, b: Self) -> Self {
            let sums = _mm512_castps_si512(self.0);
            Self(_mm512_castsi512_ps(_mm512_dpwssd_epi32(sums, _mm512_castps_si512(a.0), _mm512_castps_si512(b.0))))
        }

        fn convert_int32(self) -> Self { Self(_mm512_cvtepi32_ps(_mm512_castps_si512(self.0))) }

        fn add_bfloat16_dot(self, a: Self, b: Self) -> Self {
            Self(_mm512_dpbf16_ps(self.0, transmute::<__m512, __m512bh>(a.0), transmute::<__m512, __m512bh>(b.0)))
        }
    }
}

macro_rules! impl_operators {
    ($($operator:ident $method:ident $intrinsic:ident),*) => {$(
        impl $operator for Avx512 {
            type Output = Self;
            intrinsics! { fn $method(self, other: Self) -> Self { Self($intrinsic(self.0, other.0)) } }
        }
    )*};
}
impl_operators!(Add add _mm512_add_ps, Sub sub _mm512_sub_ps, Mul mul _mm512_mul_ps, Div div _mm512_div_ps);

/// The mask of the first `count.min(LANES)` lanes.
#[inline(always)]
fn make_prefix_mask(count: usize) -> __mmask16 {
    ((1u32 << count.min(LANES)) - 1) as __mmask16
}
