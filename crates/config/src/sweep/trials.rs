//! Generates the trials of a sweep: every point of the grid, combined with every random sample.

use indexmap::IndexMap;
use stemloop_core::search::create_draw_generator;
use stemloop_core::suggestion::suggest_closest;
use stemloop_core::sweep::MAX_PIPELINES;

use super::Assignment;
use super::distribution::{DISTRIBUTION_KEYS, Distribution, read_candidate_values};
use crate::error::ConfigError;
use crate::fields::numbers::Integer;
use crate::node::Node;
use crate::sections::pipeline::PipelineSection;
use crate::sections::sweep::SweepSection;
use crate::value::Value;

/// The limit on the memory of the settings, summed over all pipelines.
const MAX_EXPANDED_BYTES: usize = 256 << 20;
/// The limit on the keys of `grid`, and on those of `random`. Checking the keys for conflicts takes quadratic time.
const MAX_AXES: usize = 128;

/// Maps each swept dotted key to the node that gives its values, in the order of the file.
pub(super) type Axes<'a> = IndexMap<String, Node<'a>>;

/// Returns the assignments of each trial. `base_bytes` is the size of the settings that each pipeline copies.
pub(super) fn generate_trials(
    section: &SweepSection,
    node: &Node,
    pipelines_per_trial: usize,
    base_bytes: usize,
) -> Result<Vec<Vec<Assignment>>, ConfigError> {
    let grid = section.grid.as_ref().map_or(Ok(Axes::new()), |_| collect_axes(&node.get("grid"), &[]))?;
    let random =
        section.random.as_ref().map_or(Ok(Axes::new()), |_| collect_axes(&node.get("random"), &DISTRIBUTION_KEYS))?;
    let draw_count = section.resolve_draw_count(node, !grid.is_empty(), !random.is_empty())?;
    let grid_values: Vec<Vec<Value>> = grid.values().map(read_candidate_values).collect::<Result<_, _>>()?;
    let distributions: Vec<Distribution> = random.values().map(Distribution::from_node).collect::<Result<_, _>>()?;

    let axis_lengths = grid_values.iter().map(Vec::len);
    let pipeline_count = axis_lengths.fold(pipelines_per_trial.saturating_mul(draw_count), usize::saturating_mul);
    let value_lists = grid_values.iter().map(Vec::as_slice).chain(distributions.iter().map(Distribution::get_choices));
    check_limits(
        node,
        pipeline_count,
        base_bytes + estimate_trial_bytes(grid.keys().chain(random.keys()).zip(value_lists)),
    )?;

    let mut trials = vec![Vec::new()];
    for ((key, axis_node), values) in grid.iter().zip(grid_values) {
        let points: Vec<_> = values.into_iter().map(|value| vec![Assignment::new(key, value, axis_node)]).collect();
        trials = multiply_trials(trials, &points);
    }
    let draw_seed = section.draw_seed.map_or(0, Integer::get);
    let sample_axes = |draw_index: usize| -> Vec<Assignment> {
        let assignments = random.iter().zip(&distributions).map(|((key, axis_node), distribution)| {
            let mut generator = create_draw_generator(draw_seed, key, draw_index);
            Assignment::new(key, distribution.sample_value(&mut generator), axis_node)
        });
        assignments.collect()
    };
    let samples: Vec<_> = (0..draw_count).map(sample_axes).collect();
    Ok(multiply_trials(trials, &samples))
}

/// Estimates the memory of the assignments of one trial. `axes` has each key with its listed values.
pub(super) fn estimate_trial_bytes<'a>(axes: impl Iterator<Item = (&'a String, &'a [Value])>) -> usize {
    let estimate_axis_bytes = |(key, values): (&String, &[Value])| {
        size_of::<Assignment>() + 2 * key.len() + values.iter().map(Value::estimate_size).max().unwrap_or(0)
    };
    axes.map(estimate_axis_bytes).sum()
}

/// Returns the Cartesian product, in which `points` vary fastest.
pub(super) fn multiply_trials(trials: Vec<Vec<Assignment>>, points: &[Vec<Assignment>]) -> Vec<Vec<Assignment>> {
    let mut product = Vec::new();
    for trial in trials {
        for (mut extended_trial, point) in std::iter::repeat_n(trial, points.len()).zip(points) {
            extended_trial.extend_from_slice(point);
            product.push(extended_trial);
        }
    }
    product
}

pub(super) fn check_limits(node: &Node, pipeline_count: usize, bytes_per_pipeline: usize) -> Result<(), ConfigError> {
    if pipeline_count > MAX_PIPELINES {
        let message = format!("trials times seeds times rungs is {pipeline_count}, and may be at most {MAX_PIPELINES}");
        return Err(node.create_error(message));
    }
    let expanded_bytes = pipeline_count * bytes_per_pipeline;
    if expanded_bytes > MAX_EXPANDED_BYTES {
        let expanded_mib = expanded_bytes >> 20;
        let limit_mib = MAX_EXPANDED_BYTES >> 20;
        return Err(
            node.create_error(format!("its settings expand to {expanded_mib} MiB; the limit is {limit_mib} MiB"))
        );
    }
    Ok(())
}

/// Collects the axes of `grid` or `random`. A key may be dotted or, as `--set` creates it, nested. Nesting ends at a
/// value that is not a section, or at a section that contains one of `leaf_keys`.
pub(super) fn collect_axes<'a>(node: &Node<'a>, leaf_keys: &[&str]) -> Result<Axes<'a>, ConfigError> {
    if !node.is_section() {
        return Err(node.create_value_error("a section whose keys are those to sweep, as in {finetune.lr: ...}"));
    }
    let sweepable_names = node.list_declared_keys::<PipelineSection>();
    let list_children_reversed = |parent: &Node<'a>| parent.list_entries().into_iter().rev().map(|(_, child)| child);
    let mut axes = Axes::new();
    let mut stack: Vec<Node> = list_children_reversed(node).collect();
    while let Some(current) = stack.pop() {
        if current.is_section() && !leaf_keys.iter().any(|leaf_key| current.get(leaf_key).is_present()) {
            stack.extend(list_children_reversed(&current));
            continue;
        }
        let key = current.key[node.key.len() + 1..].to_owned();
        let top_level_name = key.split('.').next().unwrap_or_default();
        if !sweepable_names.contains(&top_level_name) {
            let suggestion = suggest_closest(top_level_name, &sweepable_names);
            return Err(current.create_error(format!("only what changes training can be swept; {suggestion}")));
        }
        axes.insert(key, current);
        if axes.len() > MAX_AXES {
            return Err(node.create_error(format!("may have at most {MAX_AXES} keys")));
        }
    }
    Ok(axes)
}
