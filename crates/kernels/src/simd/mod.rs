//! The SIMD vector abstraction that the kernels are generic over.
//!
//! A kernel is generic over [`Vector`] and marked `#[inline(always)]`, so that it is compiled inside
//! [`Vector::run_with_features`], where the target features are enabled. It must not pass vectors to closures, because
//! they would be compiled without those features.

#[cfg(target_arch = "x86_64")]
mod avx2;
#[cfg(target_arch = "x86_64")]
mod avx512;
mod cpu;
mod element;

use std::ops::{Add, Div, Mul, Sub};

#[cfg(target_arch = "x86_64")]
pub(crate) use avx2::Avx2;
#[cfg(target_arch = "x86_64")]
pub(crate) use avx512::Avx512;
pub use cpu::Cpu;
pub(crate) use cpu::{InstructionSet, dispatch};
pub use element::DataType;
pub(crate) use element::Element;

/// The number of floats in a vector. Channels are zero-padded to a multiple of it.
pub const LANES: usize = 16;

/// The bits of a bfloat16 value, which are the upper half of a float32.
pub(crate) type Bfloat16 = u16;

/// Starts to load the cache line of `address` into the L2 cache. The address need not be valid.
#[inline(always)]
pub(crate) fn prefetch_line(address: *const f32) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a prefetch cannot fault, and every x86-64 CPU supports it.
    unsafe {
        std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T1 }>(address.cast());
    }
}

/// Sixteen 32-bit lanes. Only `dispatch!` names the implementing types, so their instructions are always supported.
///
/// A pointer argument must be valid for the lanes that the method accesses, and needs only the alignment of an element.
pub(crate) trait Vector:
    Copy + Add<Output = Self> + Sub<Output = Self> + Mul<Output = Self> + Div<Output = Self>
{
    /// Whether tiles are sized for a register file of 32 vectors instead of 8.
    const USES_LARGE_TILES: bool;

    /// Calls `body` in a separate function that has the target features enabled.
    fn run_with_features<R>(body: impl FnOnce() -> R) -> R;

    fn splat(value: f32) -> Self;
    unsafe fn load(source: *const f32) -> Self;
    unsafe fn store(self, target: *mut f32);
    /// Loads the first `count.min(LANES)` lanes, and sets the others to zero.
    unsafe fn load_partial(source: *const f32, count: usize) -> Self;
    /// Stores the first `count.min(LANES)` lanes.
    unsafe fn store_partial(self, target: *mut f32, count: usize);

    /// `self · factor + addend`, rounded once.
    fn mul_add(self, factor: Self, addend: Self) -> Self;
    /// Returns `other` if either operand is NaN.
    fn max(self, other: Self) -> Self;
    /// Returns `other` if either operand is NaN.
    fn min(self, other: Self) -> Self;
    fn sqrt(self) -> Self;
    /// Rounds to the nearest integer, with ties to even.
    fn round(self) -> Self;
    /// Two to the power of an integer from -126 to 127.
    fn exp2_integer(self) -> Self;
    /// Selects `if_positive` in the lanes where `self > 0`, and `otherwise` in the rest.
    fn select_by_sign(self, if_positive: Self, otherwise: Self) -> Self;
    fn reduce_sum(self) -> f32;
    fn reduce_max(self) -> f32;
    /// The sums of adjacent lanes: eight from `self`, then eight from `next`.
    fn add_adjacent(self, next: Self) -> Self;
    fn transpose(matrix: &mut [Self; LANES]);

    unsafe fn load_bfloat16(source: *const Bfloat16) -> Self;
    unsafe fn store_bfloat16(self, target: *mut Bfloat16);
    /// Converts to 32 bfloat16 values: those of `self`, then those of `next`.
    fn pack_bfloat16(self, next: Self) -> Self;
    /// Loads the two bfloat16 values `low[k]` and `high[k]` into lane `k`.
    unsafe fn load_interleaved(low: *const Bfloat16, high: *const Bfloat16) -> Self;
    /// Adds to each lane the dot product of that lane's two bfloat16 values in `a` and `b`.
    fn add_bfloat16_dot(self, a: Self, b: Self) -> Self;

    /// Requests the cache line of `address` for the L2 cache. The address need not be valid.
    fn prefetch(address: *const f32);

    fn abs(self) -> Self;
    /// The maximum of the lanes as unsigned integers. Among magnitudes, that of NaN is the largest.
    fn max_bits(self, other: Self) -> Self;
    /// Rounds to `LANES` 16-bit integers, with saturation. Their order depends on the instruction set.
    unsafe fn store_int16(self, target: *mut i16);
    /// Adds to the 32-bit integer in each lane the dot product of that lane's two 16-bit integers in `a` and `b`.
    fn add_int16_dot(self, a: Self, b: Self) -> Self;
    /// Converts the 32-bit integer in each lane to a float.
    fn convert_int32(self) -> Self;

    #[inline(always)]
    fn zero() -> Self {
        Self::splat(0.0)
    }

    /// Converts `self` and `high` to bfloat16, and interleaves them as `load_interleaved` does.
    #[inline(always)]
    fn interleave_bfloat16(self, high: Self) -> Self {
        let mut packed = [0.0; LANES];
        f32::write(self.pack_bfloat16(high), &mut packed, 0);
        let packed: &[Bfloat16] = bytemuck::cast_slice(&packed);
        // SAFETY: each half of `packed` has `LANES` elements.
        unsafe { Self::load_interleaved(packed.as_ptr(), packed[LANES..].as_ptr()) }
    }

    /// Propagates NaN, so that a numerical failure remains detectable.
    #[inline(always)]
    fn relu(self) -> Self {
        Self::zero().max(self)
    }

    /// Loads up to `LANES` values from the start of `source`, and sets the remaining lanes to zero.
    #[inline(always)]
    fn read_partial(source: &[f32]) -> Self {
        // SAFETY: no lane past the end of the slice is accessed.
        unsafe { Self::load_partial(source.as_ptr(), source.len()) }
    }

    /// Stores up to `LANES` values at the start of `target`.
    #[inline(always)]
    fn write_partial(self, target: &mut [f32]) {
        // SAFETY: no lane past the end of the slice is accessed.
        unsafe { self.store_partial(target.as_mut_ptr(), target.len()) }
    }

    /// Returns the vector whose lane `k` is the sum of the lanes of `vectors[k]`.
    #[inline(always)]
    fn reduce_sum_each(vectors: &[Self; LANES]) -> Self {
        let mut quarters = [Self::zero(); 4];
        for (quarter, [a, b, c, d]) in quarters.iter_mut().zip(vectors.as_chunks().0) {
            *quarter = a.add_adjacent(*b).add_adjacent(c.add_adjacent(*d));
        }
        quarters[0].add_adjacent(quarters[1]).add_adjacent(quarters[2].add_adjacent(quarters[3]))
    }

    /// Range reduction by a power of two, then a Taylor series. The relative error is about 1e-7.
    #[inline(always)]
    fn exp(self) -> Self {
        let x = Self::splat(87.0).min(Self::splat(-87.0).max(self));
        let exponent = (x * Self::splat(std::f32::consts::LOG2_E)).round();
        // x - exponent · ln 2, with ln 2 split into two constants for precision (Cody and Waite).
        let remainder = exponent.mul_add(Self::splat(2.121_944_4e-4), exponent.mul_add(Self::splat(-355.0 / 512.0), x));
        let mut series = Self::splat(1.0 / 5040.0);
        for factorial in [720.0, 120.0, 24.0, 6.0, 2.0, 1.0, 1.0] {
            series = series.mul_add(remainder, Self::splat(1.0 / factorial));
        }
        series * exponent.exp2_integer()
    }

    #[inline(always)]
    fn sigmoid(self) -> Self {
        Self::splat(1.0) / (Self::splat(1.0) + (Self::zero() - self).exp())
    }

    #[inline(always)]
    fn tanh(self) -> Self {
        (self + self).sigmoid().mul_add(Self::splat(2.0), Self::splat(-1.0))
    }
}

/// Defines inlined functions whose bodies call intrinsics. `@unsafe` marks a function as unsafe to call.
macro_rules! intrinsics {
    ($($(@$unsafety:tt)? fn $name:ident($($parameter:tt)*) $(-> $result:ty)? $body:block)*) => {$(
        #[inline(always)]
        $($unsafety)? fn $name($($parameter)*) $(-> $result)? {
            #[allow(unused_unsafe)]
            // SAFETY: a `Cpu` value shows that the instructions are supported, and the caller guarantees that any
            // pointer is valid.
            unsafe { $body }
        }
    )*};
}
use intrinsics;

#[cfg(test)]
mod tests {
    use super::*;

    #[inline(always)]
    fn round_to_bfloat16<V: Vector>(values: &mut [f32; LANES]) {
        let mut rounded = [0; LANES];
        Bfloat16::write(V::read_partial(values), &mut rounded, 0);
        Bfloat16::read::<V>(&rounded, 0).write_partial(values);
    }

    fn create_test_values() -> [f32; LANES] {
        let mut values: [f32; LANES] = std::array::from_fn(|lane| 9.7 * lane as f32 - 80.0);
        values[..3].copy_from_slice(&[f32::from_bits(u32::MAX), 1.0 + 1.0 / 256.0, 1.0 + 3.0 / 256.0]);
        values
    }

    #[test]
    fn exp_is_accurate_and_propagates_nan() {
        let values = create_test_values();
        for cpu in Cpu::detect_available() {
            let mut results = [0.0; LANES];
            dispatch!(cpu, |V| V::read_partial(&values).exp().write_partial(&mut results));
            assert!(results[0].is_nan());
            for (x, actual) in values.iter().zip(results).skip(1) {
                assert!((actual / x.exp() - 1.0).abs() < 3e-7, "exp({x}) = {actual} on {cpu:?}");
            }
        }
    }

    #[test]
    fn bfloat16_conversion_rounds_ties_to_even_and_propagates_nan() {
        for cpu in Cpu::detect_available() {
            let mut values = create_test_values();
            dispatch!(cpu, |V| round_to_bfloat16::<V>(&mut values));
            assert!(values[0].is_nan());
            assert_eq!(values[1..3], [1.0, 1.0 + 4.0 / 256.0]);
        }
    }
}
