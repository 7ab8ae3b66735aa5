//! Jobs: experiments whose datasets are prepared and stored.

mod search_validation;
mod validation;

use std::borrow::Cow;

use serde::{Deserialize, Serialize};
pub use validation::{JobError, MAX_NAME_LENGTH, MAX_STAGES};

use crate::Digest;
use crate::attempt::{AttemptId, RunId};
use crate::pipeline::{Bucket, Pipeline};
use crate::prediction::PredictionJob;
use crate::provenance::Provenance;
use crate::run_options::RunOptions;
use crate::search::Point;
use crate::sweep::Sweep;

/// Everything that a coordinator needs to execute a run.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Job {
    /// The experiment's name, which is the prefix of the run ID.
    pub name: String,
    /// Resources, gates, registration and notifications.
    #[serde(rename = "terms")]
    pub options: RunOptions,
    /// One pipeline, or those of the sweep in the order of [`Sweep::get_pipeline_index`]. Those of a search are
    /// templates.
    pub pipelines: Vec<Pipeline>,
    /// The sweep, if the experiment has one.
    pub sweep: Option<Sweep>,
    /// A nonce that changes every stage key but no weight, which bypasses the cache. Such a run saves no model set.
    pub rerun: Option<String>,
    /// The metadata of the submission.
    pub provenance: Provenance,
    /// The distributed prediction of a job that has no pipelines.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub prediction: Option<PredictionJob>,
}

impl Job {
    /// Creates a job with one pipeline and default options.
    pub fn from_pipeline(name: &str, pipeline: Pipeline) -> Self {
        Self { pipelines: vec![pipeline], ..Self::from_name(name) }
    }

    /// Creates a job that runs `prediction`, with default options.
    pub fn from_prediction(name: &str, prediction: PredictionJob) -> Self {
        Self { prediction: Some(prediction), ..Self::from_name(name) }
    }

    fn from_name(name: &str) -> Self {
        Self {
            name: name.to_owned(),
            options: RunOptions::default(),
            pipelines: Vec::new(),
            sweep: None,
            rerun: None,
            provenance: Provenance::default(),
            prediction: None,
        }
    }

    /// Returns the run ID, by hashing the whole job except `provenance`, so that resubmitting a job resumes its run.
    pub fn compute_run_id(&self) -> RunId {
        let digest = match &self.prediction {
            None => Digest::from_json(&(&self.options, &self.pipelines, &self.sweep, &self.rerun)),
            Some(prediction) => Digest::from_json(&(&self.options, prediction)),
        };
        RunId(format!("{}-{}", self.name, digest.to_short_hex()))
    }

    /// Returns the attempt's ID, which is valid once the coordinator has set `provenance.attempt`.
    pub fn get_attempt_id(&self) -> AttemptId {
        AttemptId { run_id: self.compute_run_id(), number: self.provenance.attempt }
    }

    /// Returns the index in `pipelines` from which the pipeline with `pipeline_index` is derived. `points` are the
    /// trials that the search has chosen; without a search, the result is `pipeline_index`.
    pub fn get_template_pipeline_index(&self, pipeline_index: usize, points: &[Point]) -> usize {
        let Some(sweep @ Sweep { search: Some(search), .. }) = &self.sweep else { return pipeline_index };
        let stride = sweep.count_trial_pipelines();
        search.get_template_index(&points[pipeline_index / stride]) * stride + pipeline_index % stride
    }

    /// Returns the pipeline with `pipeline_index` of a validated job. `points` are as in
    /// [`Self::get_template_pipeline_index`].
    pub fn resolve_pipeline(&self, pipeline_index: usize, points: &[Point]) -> Cow<'_, Pipeline> {
        let template = &self.pipelines[self.get_template_pipeline_index(pipeline_index, points)];
        let Some(sweep @ Sweep { search: Some(search), .. }) = &self.sweep else { return Cow::Borrowed(template) };
        let point = &points[pipeline_index / sweep.count_trial_pipelines()];
        let experiment = search.substitute_point(&template.experiment, point).expect("the fields were validated");
        Cow::Owned(Pipeline { experiment, ..template.clone() })
    }

    /// Returns whether any pipeline trains an exported network, or the prediction uses one.
    pub fn has_exported_network(&self) -> bool {
        self.pipelines.iter().any(|pipeline| pipeline.experiment.network.is_exported())
            || self.prediction.as_ref().is_some_and(|prediction| prediction.needs_libtorch)
    }

    /// Iterates over the buckets of all pipelines.
    pub fn iter_buckets(&self) -> impl Iterator<Item = &Bucket> {
        self.pipelines.iter().flat_map(|pipeline| &pipeline.buckets)
    }
}
