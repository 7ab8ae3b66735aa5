//! The sums over segments of multiloops, and their derivatives.
//!
//! A segment is split at its last branch, so the cubic term iterates only over the bases that can pair:
//!
//! ```text
//! split(i, j)       = Σ_k one_or_more(i, k - 1) × branch(k, j)
//! single(i, j)      = BASE_SCALE × single(i + 1, j) + branch(i, j)
//! two_or_more(i, j) = BASE_SCALE × two_or_more(i, j - 1) + split(i, j)
//! one_or_more(i, j) = BASE_SCALE × one_or_more(i, j - 1) + split(i, j) + single(i, j)
//! ```

use super::MIN_SPAN;
use super::banded_matrix::{BandedMatrix, LANES, add_scaled, reduce_lanes};
use super::parameters::BASE_SCALE;

/// The state of the inside pass. Vectors are indexed by span.
pub struct MultiloopSums {
    one_or_more: BandedMatrix,
    /// The values of the last finished row.
    two_or_more: Vec<f64>,
    /// The current row's branches as `(span, weight)`, in ascending order of span.
    branches: Vec<(usize, f64)>,
    split: Vec<f64>,
    single: Vec<f64>,
}

impl MultiloopSums {
    /// `storage` is zeroed storage with a row for each base.
    pub fn new(storage: BandedMatrix, max_span: usize) -> Self {
        let [two_or_more, split, single] = std::array::from_fn(|_| vec![0.0; max_span + LANES]);
        Self { one_or_more: storage, two_or_more, branches: Vec::new(), split, single }
    }

    /// The sum over the multiloops that the current row's pair of `span` closes.
    #[inline(always)]
    pub fn get_enclosed_sum(&self, span: usize) -> f64 {
        self.two_or_more[span - 2]
    }

    /// Call in ascending order of `span`.
    #[inline(always)]
    pub fn add_branch(&mut self, span: usize, weight: f64) {
        self.branches.push((span, weight));
        self.single[span] = weight;
    }

    /// Computes row `j` up to `last_span` from the branches that were added.
    #[inline(always)]
    pub fn finish_row(&mut self, j: usize, last_span: usize) {
        for start in (2 * MIN_SPAN + 1..last_span + 1).step_by(LANES) {
            let span_limit = (start + LANES).min(last_span + 1) - MIN_SPAN - 1;
            let mut totals = [0.0; LANES];
            for &(span, weight) in self.branches.iter().take_while(|(span, _)| *span < span_limit) {
                let offset = self.one_or_more.get_offset(j - span - 1, start) - span - 1;
                add_scaled(&mut totals, weight, self.one_or_more.get_lanes(offset));
            }
            self.split[start..start + LANES].copy_from_slice(&totals);
        }
        let mut single = 0.0;
        let mut previous_two_or_more = 0.0;
        for span in MIN_SPAN..last_span + 1 {
            single = BASE_SCALE * single + std::mem::take(&mut self.single[span]);
            let split = self.split[span];
            let two_or_more = BASE_SCALE * previous_two_or_more + split;
            previous_two_or_more = std::mem::replace(&mut self.two_or_more[span], two_or_more);
            self.one_or_more[[j, span]] = BASE_SCALE * self.one_or_more[[j - 1, span - 1]] + split + single;
        }
        self.branches.clear();
    }
}

/// The state of the outside pass. Each field named after a sum is the derivative of `ln Z` with respect to that sum.
pub struct MultiloopDerivatives {
    split: BandedMatrix,
    one_or_more: Vec<f64>,
    two_or_more: Vec<f64>,
    single: Vec<f64>,
    /// The contribution to the next row's `two_or_more` from the current row's closing pairs.
    closing: Vec<f64>,
    /// The contribution to `one_or_more` from the later rows' `split`.
    from_split: Vec<f64>,
    branches: Vec<(usize, f64)>,
    last_span: usize,
}

impl MultiloopDerivatives {
    /// `storage` is zeroed storage with a row for each base.
    pub fn new(storage: BandedMatrix, max_span: usize) -> Self {
        let [one_or_more, two_or_more, single, closing, from_split] =
            std::array::from_fn(|_| vec![0.0; max_span + LANES]);
        Self {
            split: storage,
            one_or_more,
            two_or_more,
            single,
            closing,
            from_split,
            branches: Vec::new(),
            last_span: 0,
        }
    }

    /// Computes row `j` up to `last_span`. `next_branches` has the `(span, weight)` of each branch that starts at
    /// `j + 1`, in ascending order of span.
    #[inline(always)]
    pub fn start_row(&mut self, j: usize, last_span: usize, next_branches: impl Iterator<Item = (usize, f64)>) {
        let max_span = self.single.len() - LANES;
        self.last_span = last_span;
        self.branches.clear();
        for branch in next_branches {
            self.branches.push(branch);
        }
        for start in (MIN_SPAN..last_span + 1).step_by(LANES) {
            let mut totals = [0.0; LANES];
            for &(span, weight) in self.branches.iter().take_while(|(span, _)| start + span < max_span) {
                let offset = self.split.get_offset(j + 1 + span, start + span + 1);
                add_scaled(&mut totals, weight, self.split.get_lanes(offset));
            }
            self.from_split[start..start + LANES].copy_from_slice(&totals);
        }
        let split = self.split.get_row_mut(j);
        for span in MIN_SPAN..last_span + 1 {
            self.one_or_more[span] = BASE_SCALE * self.one_or_more[span + 1] + self.from_split[span];
            self.two_or_more[span] = BASE_SCALE * self.two_or_more[span + 1] + std::mem::take(&mut self.closing[span]);
            split[span] = self.one_or_more[span] + self.two_or_more[span];
        }
        let mut single = 0.0;
        for span in (MIN_SPAN..last_span + 1).rev() {
            single = BASE_SCALE * single + self.one_or_more[span];
            self.single[span] = single;
        }
    }

    /// The derivative with respect to the weight of the branch of `span` in the current row `j`.
    #[inline(always)]
    pub fn differentiate_branch(&self, sums: &MultiloopSums, j: usize, span: usize) -> f64 {
        let mut totals = [0.0; LANES];
        for start in (MIN_SPAN..self.last_span - span).step_by(LANES) {
            let prefixes = sums.one_or_more.get_lanes(sums.one_or_more.get_offset(j - span - 1, start));
            let splits = self.split.get_lanes(self.split.get_offset(j, start + span + 1));
            for lane in 0..LANES {
                totals[lane] += prefixes[lane] * splits[lane];
            }
        }
        self.single[span] + reduce_lanes(totals)
    }

    /// Records the derivative with respect to the sum that the current row's pair of `span` encloses.
    #[inline(always)]
    pub fn add_closing_pair(&mut self, span: usize, derivative: f64) {
        self.closing[span - 2] = derivative;
    }
}
