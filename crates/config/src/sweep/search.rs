//! Expands `sweep.search` into the templates from which the scheduler derives its trials.

use serde_json::Value as Json;
use stemloop_core::search::{Axis, Domain, Range, Search};
use stemloop_core::sweep::{MAX_PIPELINES, TrialSettings};

use super::distribution::{DISTRIBUTION_KEYS, Distribution, convert_number};
use super::trials::{check_limits, collect_axes, estimate_trial_bytes, multiply_trials};
use super::{Assignment, convert_to_trial_settings};
use crate::error::ConfigError;
use crate::fields::numbers::Integer;
use crate::node::Node;
use crate::sections::pipeline::PipelineConfig;
use crate::sections::sweep::{SearchSection, SweepSection};
use crate::value::{Value, is_within};

/// The keys on which prepared data depends, so that each value needs a template.
const DATA_KEYS: [&str; 2] = ["data", "pretrain.buckets"];
/// The limit on the pipelines that are resolved to check the bounds of the ranges.
const MAX_CHECKED_PIPELINES: usize = 20 * MAX_PIPELINES;

/// The searched keys.
pub(super) struct SearchSpace<'a> {
    /// The `fields` of its axes are still empty.
    search: Search,
    /// The node and the distribution of each axis.
    sources: Vec<(Node<'a>, Distribution)>,
}

impl<'a> SearchSpace<'a> {
    /// Reads `section`, whose node is `node`. `base_bytes` is the size of the settings that each pipeline copies.
    pub fn read(
        section: &SweepSection,
        search_section: &SearchSection,
        node: &Node<'a>,
        pipelines_per_trial: usize,
        base_bytes: usize,
    ) -> Result<Self, ConfigError> {
        let (trial_count, batch_size) = search_section.resolve(section, node)?;
        check_limits(node, trial_count.saturating_mul(pipelines_per_trial), 0)?;
        let mut axes = Vec::new();
        let mut sources = Vec::new();
        for (key, axis_node) in collect_axes(&node.get("random"), &DISTRIBUTION_KEYS)? {
            let distribution = Distribution::from_node(&axis_node)?;
            axes.push(Axis { domain: select_domain(&key, &distribution, &axis_node)?, key });
            sources.push((axis_node, distribution));
        }
        if axes.is_empty() {
            return Err(node.get("random").create_error("has no key to search"));
        }
        let search = Search { trial_count, batch_size, seed: section.draw_seed.map_or(0, Integer::get), axes };
        let pipeline_count = search.count_templates().saturating_mul(pipelines_per_trial);
        let range_count = search.axes.iter().filter(|axis| is_substituted(axis)).count();
        let max_pipeline_count = MAX_PIPELINES.min(MAX_CHECKED_PIPELINES / (range_count + 1));
        if pipeline_count > max_pipeline_count {
            return Err(node.get("random").create_error(format!(
                "the combinations of its choices and of its integers under `data` and `model`, times seeds times \
                 rungs, are {pipeline_count}, and may be at most {max_pipeline_count}"
            )));
        }
        let listed_values = search.axes.iter().zip(&sources).map(|(axis, source)| (&axis.key, source.1.get_choices()));
        check_limits(node, pipeline_count, base_bytes + estimate_trial_bytes(listed_values))?;
        Ok(Self { search, sources })
    }

    /// Appends the pipelines of each template to `pipelines`, and returns the search and the templates' settings.
    ///
    /// A template has the lower bound of each range. Raising one range at a time to its upper bound validates the most
    /// extreme combinations of two keys, and shows which fields of the resolved settings take its value.
    pub fn create_templates(
        mut self,
        create_pipelines: impl Fn(&[Assignment]) -> Result<Vec<PipelineConfig>, ConfigError>,
        pipelines: &mut Vec<PipelineConfig>,
    ) -> Result<(Search, Vec<TrialSettings>), ConfigError> {
        let mut template_settings = Vec::new();
        for template in self.list_templates() {
            let template_pipelines = create_pipelines(&template)?;
            let mut settings = convert_to_trial_settings(&template);
            for (axis_index, axis) in self.search.axes.iter_mut().enumerate() {
                let Domain::Substituted { range, fields } = &mut axis.domain else { continue };
                settings.remove(&axis.key);
                let mut raised = template.clone();
                raised[axis_index].value = convert_number(range, range.high);
                for (low, high) in template_pipelines.iter().zip(create_pipelines(&raised)?) {
                    match find_range_fields(low, &high, range) {
                        Some(found) if fields.is_empty() || *fields == found => *fields = found,
                        _ => {
                            let message = "cannot take every number of a range; add `whole: true`, or give a `choice`";
                            return Err(self.sources[axis_index].0.create_error(message));
                        }
                    }
                }
            }
            template_settings.push(settings);
            pipelines.extend(template_pipelines);
        }
        Ok((self.search, template_settings))
    }

    /// Returns one assignment per axis for each template, in the order of [`Search::get_template_index`].
    fn list_templates(&self) -> Vec<Vec<Assignment>> {
        let mut templates = vec![Vec::new()];
        for (axis, (node, distribution)) in self.search.axes.iter().zip(&self.sources) {
            let create_point = |index: usize| {
                let value: Value = match distribution {
                    Distribution::Choice(values) => values[index].clone(),
                    Distribution::Range(range) => convert_number(range, range.low + index as f64),
                };
                vec![Assignment::new(&axis.key, value, node)]
            };
            templates =
                multiply_trials(templates, &Vec::from_iter((0..axis.domain.count_templates()).map(create_point)));
        }
        templates
    }
}

fn is_substituted(axis: &Axis) -> bool {
    matches!(axis.domain, Domain::Substituted { .. })
}

fn select_domain(key: &str, distribution: &Distribution, node: &Node) -> Result<Domain, ConfigError> {
    let &Distribution::Range(range) = distribution else { return Ok(Domain::Choice(distribution.get_choices().len())) };
    let affects_data = DATA_KEYS.iter().any(|data_key| is_within(key, data_key));
    if !range.is_integer && affects_data {
        return Err(node.create_error("data is prepared before the search starts; give a `choice`, or `whole: true`"));
    }
    if range.is_integer && (range.low.fract() != 0.0 || range.high.fract() != 0.0) {
        return Err(node.create_error("with `whole`, both bounds must be integers"));
    }
    // An integer between two valid sizes of a network may be invalid, so each one is validated as a template.
    if range.is_integer && (affects_data || is_within(key, "model")) {
        return Ok(Domain::Enumerated(range));
    }
    Ok(Domain::Substituted { range, fields: Vec::new() })
}

/// Returns the JSON pointers of the fields that differ between the pipelines at the two bounds of `range`. Returns
/// `None` unless there is such a field, and each one equals the bound and can hold every number between.
fn find_range_fields(low: &PipelineConfig, high: &PipelineConfig, range: &Range) -> Option<Vec<String>> {
    let low = serde_json::to_value(&low.experiment).ok()?;
    let high = serde_json::to_value(&high.experiment).ok()?;
    let mut fields = Vec::new();
    let mut pending = vec![String::new()];
    while let Some(pointer) = pending.pop() {
        match (low.pointer(&pointer)?, high.pointer(&pointer)?) {
            (low, high) if low == high => {}
            (Json::Object(low), Json::Object(high)) if low.len() == high.len() => {
                pending.extend(low.keys().map(|name| format!("{pointer}/{name}")));
            }
            (Json::Array(low), Json::Array(high)) if low.len() == high.len() => {
                pending.extend((0..low.len()).map(|index| format!("{pointer}/{index}")));
            }
            (low, _) if !range.is_integer && !low.is_f64() => return None,
            (low, high) if low.as_f64() == Some(range.low) && high.as_f64() == Some(range.high) => fields.push(pointer),
            _ => return None,
        }
    }
    (!fields.is_empty()).then_some(fields)
}
