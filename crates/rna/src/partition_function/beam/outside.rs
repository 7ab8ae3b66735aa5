//! The outside pass, which computes the derivative of `ln Z` for each state. The scale factors count as constants.

use super::interior_loops::InteriorLoops;
use super::{Column, Problem, Scales, State};

#[inline(always)]
pub fn run_outside_pass(problem: &Problem, scales: &Scales, columns: &mut [Column]) {
    let length = columns.len();
    let mut loops = InteriorLoops::new(problem);
    // For each prefix length, the probability that no pair crosses the end of the prefix.
    let mut boundary_probabilities = vec![0.0; length + 1];
    boundary_probabilities[length] = 1.0;
    let mut dense_derivatives = vec![0.0; length];
    for j in (1..length).rev() {
        let (earlier, [column, ..]) = columns.split_at_mut(j) else { unreachable!("`j` is less than `length`") };
        let boundary_probability = boundary_probabilities[j + 1];
        boundary_probabilities[j] += boundary_probability * scales.get_unpaired_weight(j);
        for pair in &mut column.pairs {
            let derivative = boundary_probability * problem.energy_model.get_exterior_weight(pair.start, j);
            pair.derivative += derivative;
            boundary_probabilities[pair.start] += derivative * pair.value;
        }
        differentiate_multiloop_parts(problem, scales, earlier, column, &mut dense_derivatives);

        let mut closing_pairs = Vec::with_capacity(column.pairs.len());
        for &State { start: i, derivative, .. } in &column.pairs {
            let derivative = derivative * scales.factors[j] * problem.get_pair_weight(i, j);
            let outer = problem.energy_model.get_helix_end(i, j);
            loops.set_derivative(problem, i, outer, derivative);
            let closing_weight = problem.energy_model.get_multiloop_closing_weight(outer) * scales.factors[i];
            closing_pairs.push((i, derivative * closing_weight));
        }
        if !closing_pairs.is_empty() {
            loops.propagate_derivatives(problem, scales, earlier);
            differentiate_enclosed_sums(scales, &closing_pairs, &mut earlier[j - 1].two_or_more);
        }
        closing_pairs.iter().for_each(|&(i, _)| loops.clear_range(i..i + 1));
    }
}

/// Propagates the derivatives of the multiloop parts of `column`. `dense` is zero before and after.
#[inline(always)]
fn differentiate_multiloop_parts(
    problem: &Problem,
    scales: &Scales,
    earlier: &mut [Column],
    column: &mut Column,
    dense: &mut [f64],
) {
    let j = earlier.len();
    let unpaired_weight = scales.get_unpaired_weight(j);
    let clear_states = |dense: &mut [f64], states: &[State]| states.iter().for_each(|state| dense[state.start] = 0.0);
    let add_states =
        |dense: &mut [f64], states: &[State]| states.iter().for_each(|state| dense[state.start] += state.derivative);
    let extend_states = |dense: &[f64], states: &mut [State]| {
        states.iter_mut().for_each(|state| state.derivative += unpaired_weight * dense[state.start]);
    };

    add_states(dense, &column.two_or_more);
    extend_states(dense, &mut earlier[j - 1].two_or_more);
    clear_states(dense, &column.two_or_more);
    add_states(dense, &column.one_or_more);
    extend_states(dense, &mut earlier[j - 1].one_or_more);
    for pair in &mut column.pairs {
        pair.derivative += dense[pair.start] * problem.get_branch_weight(pair.start, j);
    }

    // `split` is a term of both parts.
    add_states(dense, &column.two_or_more);
    for pair in column.pairs.iter_mut().filter(|pair| pair.start > 0) {
        let branch_weight = problem.get_branch_weight(pair.start, j);
        let branch = pair.value * branch_weight;
        let mut branch_derivative = 0.0;
        for prefix in &mut earlier[pair.start - 1].one_or_more {
            prefix.derivative += dense[prefix.start] * branch;
            branch_derivative += dense[prefix.start] * prefix.value;
        }
        pair.derivative += branch_derivative * branch_weight;
    }
    clear_states(dense, &column.one_or_more);
    clear_states(dense, &column.two_or_more);
}

/// Adds to each of `enclosed` the derivatives of the `closing_pairs` that start before it, with the unpaired bases
/// between them. Both lists are in ascending order of their first base.
fn differentiate_enclosed_sums(scales: &Scales, closing_pairs: &[(usize, f64)], enclosed: &mut [State]) {
    let mut closing_pairs = closing_pairs.iter().peekable();
    // The derivative for a part that starts at `position`.
    let mut total = 0.0;
    let mut position = 0;
    for state in enclosed {
        while let Some(&(i, derivative)) = closing_pairs.next_if(|(i, _)| *i < state.start) {
            total = total * scales.compute_unpaired_weight(position, i + 1) + derivative;
            position = i + 1;
        }
        state.derivative += total * scales.compute_unpaired_weight(position, state.start);
    }
}
