//! Writes one trial of a sweep as an experiment file.

use std::io;
use std::path::Path;

use serde::{Serialize, Serializer};
use stemloop_core::sweep::TrialSettings;

use crate::experiment::ExperimentFile;
use crate::node::Node;
use crate::overrides::set_value;
use crate::sections::pipeline::PipelineConfig;
use crate::source_map::is_local_path;
use crate::value::Value;

/// Selects a trial, and says where its file will be.
pub struct TrialFileOptions<'a> {
    /// The settings of the trial, as in the leaderboard.
    pub settings: &'a TrialSettings,
    /// The existing directory to which the paths in the file will be relative.
    pub directory: &'a Path,
    /// Returns whether a value of `pretrain.from` is a path, and not the name of a model.
    pub is_model_path: &'a dyn Fn(&str) -> bool,
}

impl ExperimentFile {
    /// Returns the YAML of a file without `sweep` and `extends` that trains one trial, with the last budget and the
    /// first seed. It has this file's name, gates and other options. Returns `None` if there is no such trial.
    pub fn format_trial_file(&self, options: &TrialFileOptions) -> io::Result<Option<String>> {
        let Some(sweep) = &self.sweep else { return Ok(None) };
        let is_template =
            |template: &TrialSettings| template.iter().all(|(key, value)| options.settings.get(key) == Some(value));
        let Some(template_index) = sweep.trials.iter().position(is_template) else { return Ok(None) };
        let pipeline = &self.pipelines[sweep.get_pipeline_index(template_index, sweep.count_rungs() - 1, 0)];

        let mut root = pipeline.source_map.root().clone();
        let mut assign = |key: &str, value| set_value(&mut root, key, value, &[]).map_err(io::Error::other);
        for (key, number) in options.settings.iter().filter(|(key, _)| !sweep.trials[template_index].contains_key(*key))
        {
            let integer = number.as_i64().map(|integer| Value::Integer(integer.into()));
            let Some(value) = integer.or_else(|| number.as_f64().map(Value::Float)) else { return Ok(None) };
            assign(key, value)?;
        }
        let output_directory = Path::new(".").join(options.directory).canonicalize()?;
        for (key, path) in list_relative_paths(pipeline, options.is_model_path) {
            let base_directory = Path::new(".").join(pipeline.source_map.find_base_directory(&key)).canonicalize()?;
            let prefix = pathdiff::diff_paths(&base_directory, &output_directory).unwrap_or(base_directory);
            assign(&key, Value::Text(prefix.join(path).to_string_lossy().into_owned()))?;
        }
        if let Value::Section(section) = &mut root {
            section.shift_insert(0, "name".into(), Value::Text(self.name.clone()));
        }
        serde_saphyr::to_string(&root).map(Some).map_err(io::Error::other)
    }
}

/// Returns each key of `pipeline` whose value is a relative path, with that value.
fn list_relative_paths<'a>(
    pipeline: &'a PipelineConfig,
    is_model_path: &dyn Fn(&str) -> bool,
) -> Vec<(String, &'a str)> {
    let source_keys = pipeline.sources.iter().map(|source| source.key.clone());
    let gates = Node::from_root(&pipeline.source_map).get("gates").list_items();
    let gate_keys = gates.iter().map(|gate| gate.get("data").key);
    let has_model_path = pipeline.experiment.pretrain.get_base_model().is_some_and(is_model_path);
    let model_keys = has_model_path.then_some("pretrain.from").into_iter().chain(["model.path"]).map(str::to_owned);
    let find_path = |key: String| match pipeline.source_map.root().find_value(&key)? {
        Value::Text(path) if is_local_path(path) && Path::new(path).is_relative() => Some((key, path.as_str())),
        _ => None,
    };
    source_keys.chain(gate_keys).chain(model_keys).filter_map(find_path).collect()
}

impl Serialize for Value {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self {
            Self::Null | Self::Blank => serializer.serialize_none(),
            Self::Bool(value) => serializer.serialize_bool(*value),
            Self::Integer(value) => serializer.serialize_i128(*value),
            Self::Float(value) => serializer.serialize_f64(*value),
            Self::Text(text) => serializer.serialize_str(text),
            Self::List(items) => serializer.collect_seq(items.iter().filter(|item| **item != Self::Null)),
            Self::Section(section) => serializer.collect_map(section.iter().filter(|(_, value)| **value != Self::Null)),
        }
    }
}
