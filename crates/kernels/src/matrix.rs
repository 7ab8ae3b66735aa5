//! Small float32 matrix products on strided operands, without packing.

use std::ops::Range;

use crate::simd::{Vector, dispatch, prefetch_line};
use crate::{Cpu, LANES};

/// The block size along the inner dimension. One panel of the right operand stays cached for all rows of the left.
const DEPTH_BLOCK: usize = 256;
/// The prefetch distance in the right operand, in floats.
const PREFETCH_DISTANCE: usize = DEPTH_BLOCK * LANES;

/// A strided view of a non-empty matrix.
#[derive(Clone, Copy)]
pub struct Matrix<'a> {
    /// Element (i, j) is `values[i · strides[0] + j · strides[1]]`. The constructors check that it is in bounds.
    values: &'a [f32],
    shape: [usize; 2],
    strides: [usize; 2],
}

impl<'a> Matrix<'a> {
    /// Views `values` as a row-major matrix of `shape` (rows, columns) whose rows are `row_stride` apart.
    pub fn new(values: &'a [f32], shape: [usize; 2], row_stride: usize) -> Self {
        assert_in_bounds(values.len(), shape, row_stride);
        Self { values, shape, strides: [row_stride, 1] }
    }

    /// Views `values` as a contiguous row-major matrix of `shape` (rows, columns).
    pub fn dense(values: &'a [f32], shape: [usize; 2]) -> Self {
        Self::new(values, shape, shape[1])
    }

    /// Returns the transpose without copying. It is valid only as the left operand of a product.
    pub fn transposed_view(self) -> Self {
        Self { shape: [self.shape[1], self.shape[0]], strides: [self.strides[1], self.strides[0]], ..self }
    }
}

/// Panics unless a slice of `length` holds a non-empty matrix of `shape` with `row_stride`.
#[inline(always)]
fn assert_in_bounds(length: usize, [row_count, column_count]: [usize; 2], row_stride: usize) {
    let extent =
        row_count.checked_sub(1).and_then(|last_row| last_row.checked_mul(row_stride)?.checked_add(column_count));
    assert!(
        column_count > 0 && extent.is_some_and(|extent| extent <= length),
        "a {row_count} × {column_count} matrix with row stride {row_stride} is empty or exceeds {length} elements"
    );
}

/// Adds `left · right` to `output`, whose rows are `output_stride` apart.
pub fn add_product(cpu: Cpu, output: &mut [f32], output_stride: usize, left: Matrix, right: Matrix) {
    run_gemm(cpu, output, output_stride, [left, right], true);
}

/// Overwrites `output`, whose rows are `output_stride` apart, with `left · right`.
pub(crate) fn store_product(cpu: Cpu, output: &mut [f32], output_stride: usize, left: Matrix, right: Matrix) {
    run_gemm(cpu, output, output_stride, [left, right], false);
}

/// Returns `left · right` as a contiguous row-major matrix.
pub fn multiply(cpu: Cpu, left: Matrix, right: Matrix) -> Vec<f32> {
    let mut output = vec![0.0; left.shape[0] * right.shape[1]];
    add_product(cpu, &mut output, right.shape[1], left, right);
    output
}

/// Returns the transpose as a contiguous row-major matrix.
pub fn transpose(cpu: Cpu, matrix: Matrix) -> Vec<f32> {
    assert_eq!(matrix.strides[1], 1, "`matrix` must be row-major");
    let mut output = vec![0.0; matrix.shape[0] * matrix.shape[1]];
    dispatch!(cpu, |V| transpose_into::<V>(&mut output, matrix));
    output
}

#[inline(always)]
fn run_gemm(cpu: Cpu, output: &mut [f32], output_stride: usize, [left, right]: [Matrix; 2], accumulates: bool) {
    let [row_count, depth] = left.shape;
    let column_count = right.shape[1];
    assert_eq!(depth, right.shape[0], "the inner dimensions of `left` and `right` must be equal");
    assert_eq!(right.strides[1], 1, "`right` must be row-major");
    assert_in_bounds(output.len(), [row_count, column_count], output_stride);
    for depth_start in (0..depth).step_by(DEPTH_BLOCK) {
        let mut first_column = 0;
        while first_column < column_count {
            let panel = Panel {
                left,
                right,
                first_column,
                depth_bounds: [depth_start, depth.min(depth_start + DEPTH_BLOCK)],
                output_stride,
                accumulates: accumulates || depth_start > 0,
            };
            let panel_width: usize =
                dispatch!(cpu, |V| match (V::USES_LARGE_TILES, (column_count - first_column).div_ceil(LANES)) {
                    (false, _) if column_count - first_column >= LANES => {
                        // Tiles of six rows followed by up to two tiles of four cover any even row count of at least 4.
                        let four_row_tile_rows = [0, 8, 4][row_count.div_ceil(2) % 3];
                        let split_row = row_count.next_multiple_of(2).saturating_sub(four_row_tile_rows).min(row_count);
                        panel.compute_tiles::<V, 6, 1, true>(output, 0..split_row);
                        panel.compute_tiles::<V, 4, 1, true>(output, split_row..row_count)
                    }
                    (false, _) => panel.compute_tiles::<V, 4, 1, false>(output, 0..row_count),
                    (true, 1) => panel.compute_tiles::<V, 8, 1, false>(output, 0..row_count),
                    (true, 2) => panel.compute_tiles::<V, 8, 2, false>(output, 0..row_count),
                    (true, 3) => panel.compute_tiles::<V, 4, 3, false>(output, 0..row_count),
                    (true, _) => panel.compute_tiles::<V, 4, 4, false>(output, 0..row_count),
                });
            first_column += panel_width;
        }
    }
}

/// The part of a product for one block of the inner dimension and one tile width of columns.
struct Panel<'a> {
    left: Matrix<'a>,
    right: Matrix<'a>,
    first_column: usize,
    /// The start and the end of the block of the inner dimension.
    depth_bounds: [usize; 2],
    output_stride: usize,
    accumulates: bool,
}

impl Panel<'_> {
    /// Computes `rows` in tiles of `ROWS` rows by `WIDTH` vectors, and returns the tile width in columns.
    ///
    /// `IS_FULL_WIDTH` states that the last vector is not partial, which frees the registers of a mask.
    #[inline(always)]
    #[allow(clippy::needless_range_loop)]
    fn compute_tiles<V: Vector, const ROWS: usize, const WIDTH: usize, const IS_FULL_WIDTH: bool>(
        &self,
        output: &mut [f32],
        rows: Range<usize>,
    ) -> usize {
        let Self { left, right, first_column, depth_bounds, output_stride, accumulates } = *self;
        let end_row = rows.end;
        let remaining_columns = right.shape[1] - first_column;
        for first_row in rows.step_by(ROWS) {
            // SAFETY: `Matrix::new` and `run_gemm` have checked the extents. Only the last vector can be partial. A
            // tile that extends past `end_row` recomputes the last row and does not store the duplicates.
            unsafe {
                let mut sums = [[V::zero(); WIDTH]; ROWS];
                let mut left_rows = [left.values.as_ptr(); ROWS];
                for m in 0..ROWS {
                    left_rows[m] = left_rows[m].add((first_row + m).min(end_row - 1) * left.strides[0]);
                }
                for k in depth_bounds[0]..depth_bounds[1] {
                    let mut right_vectors = [V::zero(); WIDTH];
                    let right_row = right.values.as_ptr().add(k * right.strides[0] + first_column);
                    // In Winograd weights the next panel follows this one, and is usually not cached.
                    prefetch_line(right_row.wrapping_add(PREFETCH_DISTANCE));
                    for n in 0..WIDTH {
                        let source = right_row.add(n * LANES);
                        right_vectors[n] = if IS_FULL_WIDTH || n + 1 < WIDTH {
                            V::load(source)
                        } else {
                            V::load_partial(source, remaining_columns - n * LANES)
                        };
                    }
                    for m in 0..ROWS {
                        let left_value = V::splat(*left_rows[m].add(k * left.strides[1]));
                        for n in 0..WIDTH {
                            sums[m][n] = left_value.mul_add(right_vectors[n], sums[m][n]);
                        }
                    }
                }
                for m in 0..ROWS {
                    for n in 0..WIDTH {
                        if first_row + m < end_row {
                            let target =
                                output.as_mut_ptr().add((first_row + m) * output_stride + first_column + n * LANES);
                            let count = remaining_columns - n * LANES;
                            match (IS_FULL_WIDTH, accumulates) {
                                (true, true) => (sums[m][n] + V::load(target)).store(target),
                                (true, false) => sums[m][n].store(target),
                                (false, true) => {
                                    (sums[m][n] + V::load_partial(target, count)).store_partial(target, count)
                                }
                                (false, false) => sums[m][n].store_partial(target, count),
                            }
                        }
                    }
                }
            }
        }
        WIDTH * LANES
    }
}

#[inline(always)]
fn transpose_into<V: Vector>(output: &mut [f32], matrix: Matrix) {
    let Matrix { values, shape: [row_count, column_count], strides } = matrix;
    for first_row in (0..row_count).step_by(LANES) {
        for first_column in (0..column_count).step_by(LANES) {
            let mut tile = [V::zero(); LANES];
            for (row, vector) in (first_row..row_count).zip(&mut tile) {
                *vector = V::read_partial(&values[row * strides[0]..][first_column..column_count]);
            }
            V::transpose(&mut tile);
            for (column, vector) in (first_column..column_count).zip(tile) {
                vector.write_partial(&mut output[column * row_count..][first_row..row_count]);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::PageBuffer;

    /// Returns small integers, for which every sum is exact. They end at a guard page.
    fn create_values(length: usize, seed: usize) -> PageBuffer<f32> {
        let mut values = PageBuffer::zeros(length);
        for (index, value) in values.iter_mut().enumerate() {
            *value = ((index * index + seed) % 11) as f32 - 5.0;
        }
        values
    }

    #[test]
    fn product_and_transpose_match_the_definition_for_every_partial_tile() {
        for row_count in (1..=13).chain([34]) {
            for column_count in [1, 4, 15, 16, 17, 32, 34, 48, 49, 64, 65, 76, 112] {
                for depth in [1, 4, DEPTH_BLOCK + 1] {
                    check_product(row_count, depth, column_count);
                }
            }
        }
    }

    fn check_product(row_count: usize, depth: usize, column_count: usize) {
        let left_values = create_values(row_count * depth, 1);
        let right_values = create_values(depth * column_count, 2);
        let right = Matrix::dense(&right_values, [depth, column_count]);
        let row_major = Matrix::dense(&left_values, [row_count, depth]);
        let column_major = Matrix::dense(&left_values, [depth, row_count]).transposed_view();
        let get_element = |matrix: Matrix, i, j| matrix.values[i * matrix.strides[0] + j * matrix.strides[1]];
        for cpu in Cpu::detect_available() {
            let context = format!("{row_count} × {depth} × {column_count} on {cpu:?}");
            for left in [row_major, column_major] {
                let compute_element = |index: usize| -> f32 {
                    let i = index / column_count;
                    let j = index % column_count;
                    (0..depth).map(|k| get_element(left, i, k) * get_element(right, k, j)).sum()
                };
                let mut output = create_values(row_count * column_count, 3);
                store_product(cpu, &mut output, column_count, left, right);
                add_product(cpu, &mut output, column_count, left, right);
                let expected: Vec<f32> = (0..output.len()).map(|index| 2.0 * compute_element(index)).collect();
                assert_eq!(output[..], expected, "product: {context}");
            }
            let expected: Vec<f32> =
                (0..depth * column_count).map(|index| get_element(right, index % depth, index / depth)).collect();
            assert_eq!(transpose(cpu, right), expected, "transpose: {context}");
        }
    }

    #[test]
    #[should_panic(expected = "exceeds 4 elements")]
    fn extent_that_overflows_usize_is_rejected() {
        Matrix::new(&[0.0; 4], [3, 2], 1 << 63);
    }
}
