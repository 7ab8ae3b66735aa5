//! The inside pass, which selects the states of each column and computes their values.

use super::interior_loops::{InteriorLoops, LANES};
use super::{Column, Problem, Scales, State};
use crate::partition_function::MAX_SPAN;
use crate::partition_function::parameters::BASE_SCALE;

/// The first bases of a column's candidate pairs are marked in blocks of this size.
const BLOCK_SIZE: usize = LANES;
/// Smaller values are pruned even if the beam is not full, since subnormal arithmetic is slow.
const MIN_VALUE: f64 = 1e-100;

#[inline(always)]
pub fn run_inside_pass(problem: &Problem) -> (Vec<Column>, Scales) {
    let length = problem.sequence.len();
    let mut pass = InsidePass {
        problem,
        columns: Vec::with_capacity(length),
        scales: Scales::new(),
        loops: InteriorLoops::new(problem),
        is_block_marked: vec![false; length.div_ceil(BLOCK_SIZE)],
        sums: SparseSums { values: vec![0.0; length], starts: Vec::new() },
        candidates: Vec::new(),
    };
    for j in 0..length {
        let mut pairs = pass.compute_pairs(j);
        let get_exterior_weight =
            |state: &State| state.value * problem.energy_model.get_exterior_weight(state.start, j);
        let factor = (BASE_SCALE + pairs.iter().map(get_exterior_weight).sum::<f64>()).recip();
        pairs.iter_mut().for_each(|state| state.value *= factor);
        pass.scales.push_factor(factor);
        let [one_or_more, two_or_more] = pass.compute_multiloop_parts(j, &pairs);
        pass.columns.push(Column { pairs, one_or_more, two_or_more });
    }
    (pass.columns, pass.scales)
}

/// Between columns, `loops` and `sums` are zero and no block is marked.
struct InsidePass<'a> {
    problem: &'a Problem<'a>,
    columns: Vec<Column>,
    scales: Scales,
    loops: InteriorLoops,
    is_block_marked: Vec<bool>,
    sums: SparseSums,
    candidates: Vec<State>,
}

/// Sums by the first base of a subsequence, with a list of those that are not zero.
struct SparseSums {
    values: Vec<f64>,
    starts: Vec<usize>,
}

impl SparseSums {
    /// Adds `factor` times each of `states`.
    #[inline(always)]
    fn add_states(&mut self, states: &[State], factor: f64) {
        for state in states {
            self.add_value(state.start, factor * state.value);
        }
    }

    #[inline(always)]
    fn add_value(&mut self, start: usize, value: f64) {
        let sum = &mut self.values[start];
        if sum.to_bits() == 0 && value > 0.0 {
            self.starts.push(start);
        }
        *sum += value;
    }

    fn clear(&mut self) {
        self.starts.drain(..).for_each(|start| self.values[start] = 0.0);
    }
}

impl InsidePass<'_> {
    /// Returns the pairs of column `j`, without the scale factor of `j`.
    #[inline(always)]
    fn compute_pairs(&mut self, j: usize) -> Vec<State> {
        let Self { problem, columns, scales, loops, is_block_marked, sums, candidates } = self;
        let Some(previous) = columns.last() else { return Vec::new() };
        let energy_model = &problem.energy_model;

        is_block_marked[j.saturating_sub(MAX_SPAN) / BLOCK_SIZE..=j / BLOCK_SIZE].fill(true);
        let mut mark_start = |start: usize| {
            is_block_marked[start / BLOCK_SIZE] = true;
            is_block_marked[(start / BLOCK_SIZE).saturating_sub(1)] = true;
        };
        loops.add_loops(problem, scales, columns, &mut mark_start);
        previous.two_or_more.iter().for_each(|state| mark_start(state.start));
        problem.constraint.and_then(|constraint| constraint.get_forced_opening(j)).map(mark_start);
        sums.add_states(&previous.two_or_more, 1.0);

        // For the closing pair at `i`: the sum over its multiloops, and the product of the scale factors from `i` on.
        let mut enclosed_sum = 0.0;
        let mut hairpin_scale = 1.0;
        let mut previous_start = j;
        for (block, is_marked) in is_block_marked[..=j / BLOCK_SIZE].iter_mut().enumerate().rev() {
            if !std::mem::take(is_marked) {
                continue;
            }
            let bases = block * BLOCK_SIZE..j.min((block + 1) * BLOCK_SIZE);
            if bases.end < previous_start {
                enclosed_sum *= scales.compute_unpaired_weight(bases.end, previous_start);
            }
            previous_start = bases.start;
            for i in bases.clone().rev() {
                let is_hairpin = j - i <= MAX_SPAN;
                hairpin_scale = if is_hairpin { hairpin_scale * scales.factors[i] } else { 0.0 };
                if problem.allows_pair(i, j) {
                    let outer = energy_model.get_helix_end(i, j);
                    let mut total = loops.get_sum(problem, i, outer);
                    total += energy_model.get_multiloop_closing_weight(outer) * scales.factors[i] * enclosed_sum;
                    if is_hairpin {
                        total += energy_model.get_hairpin_weight(i, j, outer) * hairpin_scale;
                    }
                    candidates.push(State { start: i, value: total * problem.get_pair_weight(i, j), derivative: 0.0 });
                }
                enclosed_sum = enclosed_sum * scales.get_unpaired_weight(i) + sums.values[i];
            }
            loops.clear_range(bases);
        }
        sums.clear();
        select_beam(candidates, problem.beam_size)
    }

    /// Returns `one_or_more` and `two_or_more` of column `j`, whose scaled `pairs` are given.
    #[inline(always)]
    fn compute_multiloop_parts(&mut self, j: usize, pairs: &[State]) -> [Vec<State>; 2] {
        let Self { problem, columns, scales, sums, candidates, .. } = self;
        let Some(previous) = columns.last() else { return Default::default() };
        let get_branch = |pair: &State| pair.value * problem.get_branch_weight(pair.start, j);
        for pair in pairs.iter().filter(|pair| pair.start > 0) {
            sums.add_states(&columns[pair.start - 1].one_or_more, get_branch(pair));
        }
        let mut select_states = |sums: &mut SparseSums| {
            // Any other part would leave one base of a forced pair unpaired.
            let is_balanced =
                |&&start: &&usize| problem.constraint.is_none_or(|constraint| constraint.is_balanced(start, j));
            let make_state = |&start| State { start, value: sums.values[start], derivative: 0.0 };
            candidates.extend(sums.starts.iter().filter(is_balanced).map(make_state));
            sums.clear();
            select_beam(candidates, problem.beam_size)
        };
        let make_split = |&start| State { start, value: sums.values[start], derivative: 0.0 };
        let splits: Vec<State> = sums.starts.iter().map(make_split).collect();

        sums.add_states(&previous.two_or_more, scales.get_unpaired_weight(j));
        let two_or_more = select_states(sums);
        sums.add_states(&splits, 1.0);
        sums.add_states(&previous.one_or_more, scales.get_unpaired_weight(j));
        pairs.iter().for_each(|pair| sums.add_value(pair.start, get_branch(pair)));
        [select_states(sums), two_or_more]
    }
}

/// Empties `candidates`, and returns the `beam_size` largest in ascending order of `start`.
fn select_beam(candidates: &mut Vec<State>, beam_size: usize) -> Vec<State> {
    candidates.retain(|state| state.value >= MIN_VALUE);
    if candidates.len() > beam_size {
        // Positive floats have the order of their bits.
        candidates.select_nth_unstable_by_key(beam_size, |state| (!state.value.to_bits(), state.start));
        candidates.truncate(beam_size);
    }
    let mut states = candidates.to_vec();
    candidates.clear();
    states.sort_unstable_by_key(|state| state.start);
    states
}
