//! Expands a sweep into one pipeline for each trial, rung and seed.

mod distribution;
mod search;
mod trials;

use stemloop_core::redaction::redact_url;
use stemloop_core::sweep::{Sweep, TrialSettings, format_trial_name};

use crate::error::ConfigError;
use crate::fields::numbers::Integer;
use crate::node::Node;
use crate::overrides::Override;
use crate::sections::pipeline::{PipelineConfig, read_pipeline};
use crate::sections::sweep::SweepSection;
use crate::source_map::SourceMap;
use crate::value::{Value, is_within};
use search::SearchSpace;
use trials::generate_trials;

/// A value that a sweep sets in a pipeline.
#[derive(Clone)]
struct Assignment {
    /// The dotted key to set, such as `finetune.lr`.
    key: String,
    value: Value,
    /// The key that causes the assignment, such as `sweep.grid.finetune.lr`.
    sweep_key: String,
}

impl Assignment {
    fn new(key: &str, value: Value, sweep_node: &Node) -> Self {
        Self { key: key.to_owned(), value, sweep_key: sweep_node.key.clone() }
    }
}

/// Returns the sweep and its pipelines, in the order of [`Sweep::get_pipeline_index`].
pub fn expand_sweep(mut section: SweepSection, node: &Node) -> Result<(Sweep, Vec<PipelineConfig>), ConfigError> {
    let mut base = node.source_map.clone();
    base.remove_section(&node.key);

    let mut sweep = Sweep {
        metric: section.resolve_metric(node)?,
        trials: Vec::new(),
        seeds: section.seeds.clone().map(|seeds| seeds.map_items(Integer::get)).unwrap_or_default(),
        halving: section.halving.take().map(|halving| halving.resolve(&node.get("halving"))).transpose()?,
        search: None,
    };
    let pipelines_per_trial = sweep.count_trial_pipelines();
    let base_bytes = base.root().estimate_size();
    let mut pipelines = Vec::new();
    if let Some(search_section) = &section.search {
        let space = SearchSpace::read(&section, search_section, node, pipelines_per_trial, base_bytes)?;
        let create_pipelines =
            |trial: &[Assignment]| create_trial_pipelines(&base, trial, &sweep, node, "in the search");
        let (search, templates) = space.create_templates(create_pipelines, &mut pipelines)?;
        sweep.trials = templates;
        sweep.search = Some(search);
        return Ok((sweep, pipelines));
    }
    let trials = generate_trials(&section, node, pipelines_per_trial, base_bytes)?;
    sweep.trials = trials.iter().map(|trial| convert_to_trial_settings(trial)).collect();
    for (trial_index, trial) in trials.iter().enumerate() {
        pipelines.extend(create_trial_pipelines(&base, trial, &sweep, node, &format_trial_name(trial_index))?);
    }
    Ok((sweep, pipelines))
}

/// Returns the pipeline of `trial` for each rung and seed of `sweep`, whose section is `node`.
fn create_trial_pipelines(
    base: &SourceMap,
    trial: &[Assignment],
    sweep: &Sweep,
    node: &Node,
    trial_name: &str,
) -> Result<Vec<PipelineConfig>, ConfigError> {
    let mut pipelines = Vec::new();
    for rung in 0..sweep.count_rungs() {
        let budget = sweep.halving.as_ref().map(|halving| {
            Assignment::new(&halving.key, Value::Integer(halving.budgets[rung].into()), &node.get("halving"))
        });
        for repeat in 0..sweep.count_repeats() {
            let seed = sweep.seeds.get(repeat).map(|&seed| Value::Integer(seed.into()));
            let seed = seed.map(|seed| Assignment::new("seed", seed, &node.get("seeds")));
            let assignments: Vec<&Assignment> = trial.iter().chain(&budget).chain(&seed).collect();
            pipelines.push(create_pipeline(base, &assignments, trial_name)?);
        }
    }
    Ok(pipelines)
}

/// Applies `assignments` to a copy of `base`, and resolves the result.
fn create_pipeline(
    base: &SourceMap,
    assignments: &[&Assignment],
    trial_name: &str,
) -> Result<PipelineConfig, ConfigError> {
    let mut source_map = base.clone();
    for (index, assignment) in assignments.iter().enumerate() {
        let Assignment { key, value, sweep_key } = assignment;
        if let Some(earlier) = assignments[..index].iter().find(|earlier| is_within(&earlier.key, key)) {
            return Err(base.create_error(sweep_key, format!("would undo `{}`; keep one", earlier.sweep_key)));
        }
        check_overrides_are_kept(base, assignment)?;
        check_section_is_enabled(&source_map, assignment)?;
        let trial_override = Override {
            key: key.clone(),
            location: format!("{}, {trial_name}", base.find_location(sweep_key)),
            base_directory: base.find_base_directory(sweep_key).to_owned(),
        };
        source_map
            .apply_override(trial_override, value.clone())
            .map_err(|error| base.create_error(sweep_key, error.to_string()))?;
    }
    read_pipeline(&source_map)
}

/// Fails if `assignment` would discard a `--set`.
fn check_overrides_are_kept(
    base: &SourceMap,
    Assignment { key, sweep_key, .. }: &Assignment,
) -> Result<(), ConfigError> {
    // A `--set` of an enclosing section conflicts only if it disables the section or includes the swept key.
    let is_conflict = |override_key: &str| {
        let disables_section = matches!(base.root().find_value(override_key), Some(Value::Null | Value::Bool(false)));
        let includes_key = base.root().find_value(key).is_some();
        is_within(override_key, key) || is_within(key, override_key) && (disables_section || includes_key)
    };
    match base.overrides().iter().rfind(|candidate| is_conflict(&candidate.key)) {
        Some(conflicting) => {
            let message = format!(
                "conflicts with `{sweep_key}`, which sets `{key}` in every trial; \
                 override `{sweep_key}` instead, or remove it with --set {sweep_key}=null"
            );
            Err(ConfigError { location: conflicting.location.clone(), key: conflicting.key.clone(), message })
        }
        None => Ok(()),
    }
}

/// Fails if `assignment` sets a key inside a section that is explicitly disabled.
fn check_section_is_enabled(
    source_map: &SourceMap,
    Assignment { key, sweep_key, .. }: &Assignment,
) -> Result<(), ConfigError> {
    let (section_name, _) = key.split_once('.').unwrap_or_default();
    let is_disabled = match source_map.root().get(section_name) {
        Some(Value::Bool(false)) => true,
        // `null` selects the default, which disables only `finetune`.
        Some(Value::Null) => section_name == "finetune",
        _ => false,
    };
    if is_disabled {
        let message = format!("is disabled, but `{sweep_key}` sets `{key}`; remove one");
        return Err(source_map.create_error(section_name, message));
    }
    Ok(())
}

fn convert_to_trial_settings(trial: &[Assignment]) -> TrialSettings {
    trial.iter().map(|assignment| (assignment.key.clone(), convert_to_redacted_json(&assignment.value))).collect()
}

/// Removes the credentials and the query of every URL, since trial settings are stored and displayed.
fn convert_to_redacted_json(value: &Value) -> serde_json::Value {
    match value {
        Value::Null | Value::Blank => serde_json::Value::Null,
        Value::Bool(value) => (*value).into(),
        Value::Integer(value) => serde_json::json!(value),
        Value::Float(value) => (*value).into(),
        Value::Text(text) => redact_url(text).into(),
        Value::List(items) => items.iter().map(convert_to_redacted_json).collect(),
        Value::Section(section) => {
            section.iter().map(|(name, value)| (name.as_str(), convert_to_redacted_json(value))).collect()
        }
    }
}
