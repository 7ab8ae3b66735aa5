//! Winograd's transforms along one axis, at the points 0, ±a, ±b and infinity.
//!
//! The points are chosen to minimize the rounding error of the products. A kernel of two taps omits the point 0, and
//! its five inputs have the indices 1 to 5.

use crate::simd::Vector;

/// The number of outputs of a tile along one axis.
pub const TILE_SIZE: usize = 4;
/// The number of points along one axis, with the point 0.
pub const MAX_POINTS: usize = 6;

/// The Winograd algorithm F(4, `TAPS`), for 2 or 3 taps.
pub struct Scheme<const TAPS: usize>;

impl<const TAPS: usize> Scheme<TAPS> {
    /// The index of the first point, and of the first input.
    pub const FIRST: usize = 3 - TAPS;
    pub const POINT_COUNT: usize = MAX_POINTS - Self::FIRST;
    const A: f32 = if TAPS == 3 { 0.625 } else { 0.3125 };
    const B: f32 = if TAPS == 3 { 1.625 } else { 1.375 };
    const FINITE_POINTS: [f32; MAX_POINTS - 1] = [0.0, Self::A, -Self::A, Self::B, -Self::B];

    #[inline(always)]
    pub fn transform_input<V: Vector>(inputs: [V; MAX_POINTS]) -> [V; MAX_POINTS] {
        let [d0, d1, d2, d3, d4, d5] = inputs;
        let [a, b] = [Self::A, Self::B];
        let zero = V::splat(a * a * b * b).mul_add(d0, V::splat(-a * a - b * b).mul_add(d2, d4));
        let even_a = V::splat(-b * b).mul_add(d2, d4);
        let even_b = V::splat(-a * a).mul_add(d2, d4);
        let infinity = V::splat(a * a * b * b).mul_add(d1, V::splat(-a * a - b * b).mul_add(d3, d5));
        let odd_a = V::splat(-b * b).mul_add(d1, d3);
        let odd_b = V::splat(-a * a).mul_add(d1, d3);
        [
            zero,
            V::splat(a).mul_add(odd_a, even_a),
            V::splat(-a).mul_add(odd_a, even_a),
            V::splat(b).mul_add(odd_b, even_b),
            V::splat(-b).mul_add(odd_b, even_b),
            infinity,
        ]
    }

    /// Returns the largest magnitude of [`Self::transform_input`] at `point`, for inputs from −1 to 1.
    pub const fn get_input_gain(point: usize) -> f32 {
        let [a, b] = [Self::A, Self::B];
        match point {
            1 | 2 => (1.0 + b * b) * (1.0 + a),
            3 | 4 => (1.0 + a * a) * (1.0 + b),
            _ => (1.0 + a * a) * (1.0 + b * b),
        }
    }

    /// Returns the coefficient of each tap in the transformed weight at `point`.
    pub fn get_weight_coefficients(point: usize) -> [f32; TAPS] {
        let Some(&x) = Self::FINITE_POINTS.get(point) else {
            return std::array::from_fn(|tap| f32::from(tap == TAPS - 1));
        };
        let other_points = Self::FINITE_POINTS[Self::FIRST..].iter().filter(|&&other| other != x);
        let divisor: f32 = other_points.map(|other| x - other).product();
        std::array::from_fn(|tap| [1.0, x, x * x][tap] / divisor)
    }

    #[inline(always)]
    pub fn transform_output<V: Vector>(products: [V; MAX_POINTS]) -> [V; TILE_SIZE] {
        let [zero, plus_a, minus_a, plus_b, minus_b, infinity] = products;
        let [a, b] = [Self::A, Self::B];
        let even_a = plus_a + minus_a;
        let odd_a = plus_a - minus_a;
        let even_b = plus_b + minus_b;
        let odd_b = plus_b - minus_b;
        [
            if TAPS == 3 { even_a + even_b + zero } else { even_a + even_b },
            V::splat(a).mul_add(odd_a, V::splat(b) * odd_b),
            V::splat(a * a).mul_add(even_a, V::splat(b * b) * even_b),
            V::splat(a * a * a).mul_add(odd_a, V::splat(b * b * b).mul_add(odd_b, infinity)),
        ]
    }
}
