//! The vector type for AVX2 with FMA. It emulates the bfloat16 operations.

use std::arch::x86_64::*;
use std::mem::transmute;
use std::ops::{Add, Div, Mul, Sub};

use super::{Bfloat16, LANES, Vector, intrinsics};

/// The low and the high eight lanes. `USES_LARGE_TILES` is true only in tests.
#[derive(Clone, Copy)]
#[repr(C)]
pub(crate) struct Avx2<const USES_LARGE_TILES: bool>(__m256, __m256);

/// Applies an intrinsic to both halves of its arguments.
macro_rules! map_halves {
    ($intrinsic:expr, $($argument:expr),*) => { Self($intrinsic($($argument.0),*), $intrinsic($($argument.1),*)) };
}

impl<const USES_LARGE_TILES: bool> Vector for Avx2<USES_LARGE_TILES> {
    const USES_LARGE_TILES: bool = USES_LARGE_TILES;

    #[inline(always)]
    fn run_with_features<R>(body: impl FnOnce() -> R) -> R {
        #[inline(never)]
        #[target_feature(enable = "avx2,fma")]
        fn call_with_features<R>(body: impl FnOnce() -> R) -> R {
            body()
        }
        // SAFETY: a `Cpu` value shows that the instructions are supported.
        unsafe { call_with_features(body) }
    }

    intrinsics! {
        fn splat(value: f32) -> Self { Self(_mm256_set1_ps(value), _mm256_set1_ps(value)) }
        @unsafe fn load(source: *const f32) -> Self { source.cast::<Self>().read_unaligned() }
        @unsafe fn store(self, target: *mut f32) { target.cast::<Self>().write_unaligned(self) }

        @unsafe fn load_partial(source: *const f32, count: usize) -> Self {
            let (low, high) = make_prefix_mask(count);
            Self(_mm256_maskload_ps(source, low), _mm256_maskload_ps(source.wrapping_add(8), high))
        }

        // A masked store is very slow on some processors.
        @unsafe fn store_partial(self, target: *mut f32, count: usize) {
            if count >= LANES {
                self.store(target)
            } else {
                target.copy_from_nonoverlapping((&raw const self).cast(), count)
            }
        }

        fn mul_add(self, factor: Self, addend: Self) -> Self { map_halves!(_mm256_fmadd_ps, self, factor, addend) }
        fn max(self, other: Self) -> Self { map_halves!(_mm256_max_ps, self, other) }
        fn min(self, other: Self) -> Self { map_halves!(_mm256_min_ps, self, other) }
        fn sqrt(self) -> Self { map_halves!(_mm256_sqrt_ps, self) }
        fn round(self) -> Self { map_halves!(_mm256_round_ps::<_MM_FROUND_NO_EXC>, self) }
        fn exp2_integer(self) -> Self { map_halves!(exp2_integer, self) }

        fn select_by_sign(self, if_positive: Self, otherwise: Self) -> Self {
            let mask = map_halves!(_mm256_cmp_ps::<_CMP_GT_OQ>, self, Self::zero());
            map_halves!(_mm256_blendv_ps, otherwise, if_positive, mask)
        }

        fn reduce_sum(self) -> f32 { transmute::<__m256, [f32; 8]>(_mm256_add_ps(self.0, self.1)).into_iter().sum() }

        fn reduce_max(self) -> f32 {
            transmute::<__m256, [f32; 8]>(_mm256_max_ps(self.0, self.1)).into_iter().fold(f32::NEG_INFINITY, f32::max)
        }

        fn add_adjacent(self, next: Self) -> Self {
            Self(add_adjacent(self.0, self.1), add_adjacent(next.0, next.1))
        }

        // Four perfect shuffles of the 256 values swap the four bits of the row index with those of the column index.
        fn transpose(matrix: &mut [Self; LANES]) {
            for _ in 0..4 {
                let rows = *matrix;
                for k in 0..8 {
                    matrix[2 * k] = Self::interleave_lanes(rows[k].0, rows[k + 8].0);
                    matrix[2 * k + 1] = Self::interleave_lanes(rows[k].1, rows[k + 8].1);
                }
            }
        }

        @unsafe fn load_bfloat16(source: *const Bfloat16) -> Self {
            Self(load_bfloat16(source), load_bfloat16(source.add(8)))
        }

        @unsafe fn store_bfloat16(self, target: *mut Bfloat16) {
            target.cast::<__m256>().write_unaligned(pack_bfloat16(self.0, self.1))
        }

        fn pack_bfloat16(self, next: Self) -> Self {
            Self(pack_bfloat16(self.0, self.1), pack_bfloat16(next.0, next.1))
        }

        @unsafe fn load_interleaved(low: *const Bfloat16, high: *const Bfloat16) -> Self {
            let low = map_halves!(shift_right_16, Self::load_bfloat16(low));
            map_halves!(_mm256_or_ps, low, Self::load_bfloat16(high))
        }

        fn prefetch(address: *const f32) { _mm_prefetch::<_MM_HINT_T1>(address.cast()) }
        fn abs(self) -> Self { map_halves!(_mm256_andnot_ps, Self::splat(-0.0), self) }
        fn max_bits(self, other: Self) -> Self { map_halves!(max_bits, self, other) }

        @unsafe fn store_int16(self, target: *mut i16) {
            _mm256_storeu_si256(target.cast(), _mm256_packs_epi32(_mm256_cvtps_epi32(self.0), _mm256_cvtps_epi32(self.1)))
        }

        fn add_int16_dot(self, a: Self, b: Self) -> Self { map_halves!(add_int16_dot, self, a, b) }

        fn convert_int32(self) -> Self {
            Self(_mm256_cvtepi32_ps(_mm256_castps_si256(self.0)), _mm256_cvtepi32_ps(_mm256_castps_si256(self.1)))
        }

        fn add_bfloat16_dot(self, a: Self, b: Self) -> Self {
            let high_mask = Self::splat(f32::from_bits(0xffff_0000));
            let sum = map_halves!(_mm256_and_ps, a, high_mask).mul_add(map_halves!(_mm256_and_ps, b, high_mask), self);
            map_halves!(shift_left_16, a).mul_add(map_halves!(shift_left_16, b), sum)
        }
    }
}

impl<const USES_LARGE_TILES: bool> Avx2<USES_LARGE_TILES> {
    intrinsics! {
        // Returns a[0], b[0], a[1], b[1], and so on.
        fn interleave_lanes(a: __m256, b: __m256) -> Self {
            let low = _mm256_unpacklo_ps(a, b);
            let high = _mm256_unpackhi_ps(a, b);
            Self(_mm256_permute2f128_ps::<0x20>(low, high), _mm256_permute2f128_ps::<0x31>(low, high))
        }
    }
}

macro_rules! impl_operators {
    ($($operator:ident $method:ident $intrinsic:ident),*) => {$(
        impl<const USES_LARGE_TILES: bool> $operator for Avx2<USES_LARGE_TILES> {
            type Output = Self;
            intrinsics! { fn $method(self, other: Self) -> Self { map_halves!($intrinsic, self, other) } }
        }
    )*};
}
impl_operators!(Add add _mm256_add_ps, Sub sub _mm256_sub_ps, Mul mul _mm256_mul_ps, Div div _mm256_div_ps);

intrinsics! {
    // The two halves of the mask of the first `count.min(LANES)` lanes.
    fn make_prefix_mask(count: usize) -> (__m256i, __m256i) {
        let count = count.min(LANES) as i32;
        let lane = _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7);
        (_mm256_cmpgt_epi32(_mm256_set1_epi32(count), lane), _mm256_cmpgt_epi32(_mm256_set1_epi32(count - 8), lane))
    }

    fn exp2_integer(exponent: __m256) -> __m256 {
        let biased_exponent = _mm256_add_epi32(_mm256_cvtps_epi32(exponent), _mm256_set1_epi32(127));
        _mm256_castsi256_ps(_mm256_slli_epi32::<23>(biased_exponent))
    }

    fn add_adjacent(low: __m256, high: __m256) -> __m256 {
        _mm256_castpd_ps(_mm256_permute4x64_pd::<0b11_01_10_00>(_mm256_castps_pd(_mm256_hadd_ps(low, high))))
    }

    fn max_bits(a: __m256, b: __m256) -> __m256 {
        _mm256_castsi256_ps(_mm256_max_epu32(_mm256_castps_si256(a), _mm256_castps_si256(b)))
    }

    fn shift_left_16(words: __m256) -> __m256 {
        _mm256_castsi256_ps(_mm256_slli_epi32::<16>(_mm256_castps_si256(words)))
    }

    fn shift_right_16(words: __m256) -> __m256 {
        _mm256_castsi256_ps(_mm256_srli_epi32::<16>(_mm256_castps_si256(words)))
    }

    @unsafe fn load_bfloat16(source: *const Bfloat16) -> __m256 {
        shift_left_16(_mm256_castsi256_ps(_mm256_cvtepu16_epi32(_mm_loadu_si128(source.cast()))))
    }

    // Rounds to the nearest bfloat16, with ties to even. The result is in the low half of each lane.
    fn round_bfloat16(value: __m256) -> __m256i {
        let bits = _mm256_castps_si256(value);
        let odd = _mm256_and_si256(_mm256_srli_epi32::<16>(bits), _mm256_set1_epi32(1));
        let rounded = _mm256_add_epi32(bits, _mm256_add_epi32(odd, _mm256_set1_epi32(0x7fff)));
        let nan = _mm256_castps_si256(_mm256_cmp_ps::<_CMP_UNORD_Q>(value, value));
        _mm256_srli_epi32::<16>(_mm256_or_si256(rounded, nan))
    }

    fn pack_bfloat16(low: __m256, high: __m256) -> __m256 {
        let packed = _mm256_packus_epi32(round_bfloat16(low), round_bfloat16(high));
        _mm256_castsi256_ps(_mm256_permute4x64_epi64::<0b11_01_10_00>(packed))
    }
}

/// With intrinsics, the compiler reassociates the integer sums of an unrolled loop, and runs out of registers.
#[inline]
#[target_feature(enable = "avx2")]
fn add_int16_dot(mut sums: __m256, a: __m256, b: __m256) -> __m256 {
    // SAFETY: the instructions are supported, and access only these registers.
    unsafe {
        std::arch::asm!(
            "vpmaddwd {products}, {a}, {b}",
            "vpaddd {sums}, {sums}, {products}",
            sums = inout(ymm_reg) sums,
            a = in(ymm_reg) a,
            b = in(ymm_reg) b,
            products = out(ymm_reg) _,
            options(nomem, nostack, preserves_flags),
        );
    }
    sums
}
