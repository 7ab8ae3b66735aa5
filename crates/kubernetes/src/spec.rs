//! The `spec` of an `Experiment`: an experiment file with two additional keys.

use kube::ResourceExt;
use kube::api::DynamicObject;
use serde_json::Value;
use stemloop_config::ExperimentFile;

use crate::schedule::Schedule;

pub(crate) const SCHEDULE_KEY: &str = "schedule";
pub(crate) const TIME_ZONE_KEY: &str = "timeZone";

/// An invalid `spec`, displayed with the path of the field.
#[derive(Debug, thiserror::Error)]
#[error("{path}: {message}")]
pub(crate) struct SpecError {
    path: String,
    message: String,
}

impl SpecError {
    /// `key` is relative to `spec`, and may be empty.
    pub fn new(key: &str, message: impl Into<String>) -> Self {
        let path = if key.is_empty() { "spec".to_owned() } else { format!("spec.{key}") };
        Self { path, message: message.into() }
    }
}

/// A validated `spec`.
pub(crate) struct ExperimentSpec {
    /// The experiment file, as JSON, which is valid YAML.
    pub file_text: String,
    pub schedule: Option<Schedule>,
}

impl ExperimentSpec {
    /// Checks everything that does not depend on the data or the coordinator.
    pub fn parse(experiment: &DynamicObject) -> Result<Self, SpecError> {
        let mut spec = experiment.data["spec"].as_object().cloned().unwrap_or_default();
        let [expression, time_zone] = [SCHEDULE_KEY, TIME_ZONE_KEY].map(|key| spec.remove(key));
        let time_zone = time_zone.as_ref().and_then(Value::as_str);
        let schedule = match expression.as_ref().and_then(Value::as_str) {
            Some(expression) => Some(Schedule::parse(expression, time_zone)?),
            None if time_zone.is_some() => return Err(SpecError::new(TIME_ZONE_KEY, "it needs `schedule`")),
            None => None,
        };
        spec.entry("name").or_insert_with(|| experiment.name_any().into());
        let file_text = Value::from(spec).to_string();
        ExperimentFile::parse("experiment.yaml".as_ref(), &file_text, &[])
            .map_err(|error| SpecError::new(&error.key, error.message))?;
        Ok(Self { file_text, schedule })
    }
}
