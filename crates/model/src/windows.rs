//! Divides a long sequence into windows that a network reads as separate sequences, and merges their scores.
//!
//! Overlapping windows cover the pairs of nearby bases. A likely pair that none of them covers gets a window of two
//! segments, one around each of its bases.

use std::collections::BTreeMap;
use std::ops::Range;

use crate::output::PairScores;

/// The length of each segment of a two-segment window, in bases.
const SEGMENT_LENGTH: usize = 64;
/// A pair with at least this base-pair probability is covered by some window.
const MIN_CANDIDATE_PROBABILITY: f32 = 0.1;

/// One or two ranges of a sequence, which a network reads concatenated.
#[derive(Clone, Debug, PartialEq)]
pub struct Window {
    first: Range<usize>,
    /// It starts after `first` ends. With it, the window scores only pairs that have one base in each segment.
    second: Option<Range<usize>>,
}

impl Window {
    /// Returns the window of a whole sequence.
    pub fn covering(length: usize) -> Self {
        Self { first: 0..length, second: None }
    }

    /// Returns the number of bases.
    pub fn count_bases(&self) -> usize {
        self.iter_segments().map(|segment| segment.len()).sum()
    }

    /// Returns the window's entries of `values`, which has one per base of the sequence.
    pub fn gather_values<T: Copy>(&self, values: &[T]) -> Vec<T> {
        self.iter_segments().flat_map(|segment| &values[segment]).copied().collect()
    }

    /// Returns the entries of the sorted `pairs` that have both bases in the window, with indices within the window.
    pub fn gather_pairs(&self, pairs: &[(u32, u32, f32)]) -> PairScores {
        let find_row = |index: usize| pairs.partition_point(|pair| (pair.0 as usize) < index);
        let rows = self.iter_segments().flat_map(|segment| &pairs[find_row(segment.start)..find_row(segment.end)]);
        rows.filter_map(|&(i, j, value)| Some((self.to_local(i)?, self.to_local(j)?, value))).collect()
    }

    fn iter_segments(&self) -> impl Iterator<Item = Range<usize>> {
        std::iter::once(self.first.clone()).chain(self.second.clone())
    }

    fn to_local(&self, index: u32) -> Option<u32> {
        let index = index as usize;
        let local = match &self.second {
            _ if self.first.contains(&index) => index - self.first.start,
            Some(second) if second.contains(&index) => index - second.start + self.first.len(),
            _ => return None,
        };
        Some(local as u32)
    }

    fn to_global(&self, index: u32) -> u32 {
        let index = index as usize;
        let global = match &self.second {
            Some(second) if index >= self.first.len() => index - self.first.len() + second.start,
            _ => index + self.first.start,
        };
        global as u32
    }

    /// Returns 0 if the window does not score the pair `i < j`. Otherwise it returns the distance, from 1, to the
    /// nearest end of a segment at which the sequence of `length` bases continues.
    fn get_margin(&self, (i, j): (u32, u32), length: usize) -> usize {
        let get_base_margin = |index: usize, segment: &Range<usize>| {
            if !segment.contains(&index) {
                return 0;
            }
            let before = if segment.start > 0 { index - segment.start + 1 } else { segment.len() };
            let after = if segment.end < length { segment.end - index } else { segment.len() };
            before.min(after)
        };
        let second = self.second.as_ref().unwrap_or(&self.first);
        get_base_margin(i as usize, &self.first).min(get_base_margin(j as usize, second))
    }
}

/// The windows of one sequence.
pub struct WindowPlan {
    length: usize,
    window_length: usize,
    /// In ascending order of their first base.
    windows: Vec<Window>,
}

impl WindowPlan {
    /// Plans windows of at most `window_length` bases, which must be from 2 to `length`. `probabilities` are the
    /// base-pair probabilities of the whole sequence.
    pub fn new(length: usize, window_length: usize, probabilities: &[(u32, u32, f32)]) -> Self {
        let last_start = length - window_length;
        let step_count = last_start.div_ceil(window_length / 2).max(1);
        let make_window = |step| {
            let start = last_start * step / step_count;
            Window { first: start..start + window_length, second: None }
        };
        let mut plan = Self { length, window_length, windows: (0..=step_count).map(make_window).collect() };

        let segment_length = SEGMENT_LENGTH.min(window_length / 2);
        let mut candidates: Vec<_> = probabilities.iter().filter(|pair| pair.2 >= MIN_CANDIDATE_PROBABILITY).collect();
        candidates.sort_by(|a, b| b.2.total_cmp(&a.2));
        for &(i, j, _) in candidates {
            if plan.iter_margins((i, j)).all(|margin| margin <= segment_length / 4) {
                plan.add_window([i as usize, j as usize], segment_length);
            }
        }
        plan
    }

    /// Returns the windows.
    pub fn get_windows(&self) -> &[Window] {
        &self.windows
    }

    /// Returns each pair's mean score over the windows that cover it, weighted by their margins. `scores` has the
    /// scores of each window, with indices within the window.
    pub fn merge_scores(&self, scores: impl Iterator<Item = PairScores>) -> PairScores {
        let mut sums: BTreeMap<(u32, u32), f32> = BTreeMap::new();
        for (window, window_scores) in self.windows.iter().zip(scores) {
            for (i, j, score) in window_scores {
                let pair = (window.to_global(i), window.to_global(j));
                let margin = window.get_margin(pair, self.length);
                if margin > 0 {
                    *sums.entry(pair).or_default() += margin as f32 * score;
                }
            }
        }
        let get_mean = |(pair @ (i, j), sum)| (i, j, sum / self.iter_margins(pair).sum::<usize>() as f32);
        sums.into_iter().map(get_mean).collect()
    }

    /// Iterates over the margins of `pair` in all windows that may cover it.
    fn iter_margins(&self, pair: (u32, u32)) -> impl Iterator<Item = usize> {
        let i = pair.0 as usize;
        let first_index = self.windows.partition_point(|window| window.first.start + self.window_length <= i);
        let nearby_windows = self.windows[first_index..].iter().take_while(move |window| window.first.start <= i);
        nearby_windows.map(move |window| window.get_margin(pair, self.length))
    }

    /// Adds a window with a segment around each of two bases. Segments that would touch are joined.
    fn add_window(&mut self, bases: [usize; 2], segment_length: usize) {
        let [first, second] = bases.map(|index| {
            let start = index.saturating_sub(segment_length / 2).min(self.length - segment_length);
            start..start + segment_length
        });
        let window = if first.end < second.start {
            Window { first, second: Some(second) }
        } else {
            Window { first: first.start..second.end, second: None }
        };
        let index = self.windows.partition_point(|other| other.first.start <= window.first.start);
        self.windows.insert(index, window);
    }
}
